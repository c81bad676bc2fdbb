"""Data-parallel gradient boosting is bitwise identical to a local fit.

The workers are threads that use the real communicator, which is fast enough to test many partitionings.
"""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.samples import discretize, hash_model, make_boosting_task, make_mixed_dataset
from treecore._core.runtime.rational_sum import compute_rational_sum
from treecore._data.passthrough import take_rows
from treecore._estimators.tree_model import get_fitted_model
from treecore.dask.boosting import _fit_on_worker
from treecore.dask.communicator import DaskCommunicator, FitCancelledError, MessageActor
from treecore.dask.partitions import _summarize_partition, concatenate_partitions

BOOSTING_TASKS = ["squared_error", "poisson", "gamma", "tweedie", "log_loss", "exponential", "three classes"]


class FakeActorHandle:
    """A substitute for Dask's actor handle, which runs the actor's coroutine on an event loop in this process."""

    def __init__(self, actor, loop):
        self._actor = actor
        self._loop = loop

    def receive(self, sequence_number, recipient):
        return asyncio.run_coroutine_threadsafe(self._actor.receive(sequence_number, recipient), self._loop)


@pytest.fixture(scope="module")
def run_workers():
    """Return a function that calls `worker_function(communicator)` in one thread per rank, and returns the results."""
    loop = asyncio.new_event_loop()
    loop_thread = threading.Thread(target=loop.run_forever)
    loop_thread.start()

    def run_in_threads(worker_function, partition_extents_by_rank):
        worker_count = len(partition_extents_by_rank)
        actor_names = [uuid.uuid4().hex for _ in range(worker_count)]
        actors = [MessageActor(name) for name in actor_names]
        handles = [FakeActorHandle(actor, loop) for actor in actors]

        def run_worker(rank):
            communicator = DaskCommunicator(rank, handles, actor_names[rank], partition_extents_by_rank[rank])
            try:
                return worker_function(communicator)
            except BaseException:
                actors[rank].is_closed = True
                raise

        with ThreadPoolExecutor(worker_count) as pool:
            futures = [pool.submit(run_worker, rank) for rank in range(worker_count)]
        # If a worker failed, raise its exception instead of the resulting FitCancelledError of another worker.
        for future in sorted(futures, key=lambda future: isinstance(future.exception(), FitCancelledError)):
            future.result()
        return [future.result() for future in futures]

    yield run_in_threads
    loop.call_soon_threadsafe(loop.stop)
    loop_thread.join()
    loop.close()


def assert_matches_local_fit(run_workers, model, boundaries, ranks, validation_arguments=None, **train_arguments):
    """Assert that each worker fits the same model as `model.fit`, and return the number of allreduce calls.

    `train_arguments` are split at the row indices in `boundaries`, and partition i goes to worker `ranks[i]`.
    Afterwards, `model` is fitted on all rows.
    """
    validation_arguments = validation_arguments or {}
    partitions = [
        {name: take_rows(values, row_indices) for name, values in train_arguments.items()}
        for row_indices in np.split(np.arange(len(train_arguments["y"])), boundaries)
    ]
    row_counts, metas = zip(*map(_summarize_partition, partitions), strict=True)
    partition_indices_by_rank = [np.flatnonzero(np.equal(ranks, rank)) for rank in range(max(ranks) + 1)]
    partition_extents_by_rank = [
        [(sum(row_counts[:index]), row_counts[index]) for index in indices] for indices in partition_indices_by_rank
    ]

    def fit_local_partitions(communicator):
        local_partitions = [partitions[index] for index in partition_indices_by_rank[communicator.rank]]
        meta = concatenate_partitions(list(metas))
        worker_model = _fit_on_worker(model, meta, validation_arguments, communicator, local_partitions, thread_count=2)
        return worker_model, communicator._sequence_number

    worker_models, allreduce_counts = zip(*run_workers(fit_local_partitions, partition_extents_by_rank), strict=True)
    model.fit(**train_arguments, **validation_arguments)
    expected_hash = hash_model(model, train_arguments["X"], offset=0)
    for worker_model in worker_models:
        assert hash_model(worker_model, train_arguments["X"], offset=0) == expected_hash
        assert get_fitted_model(worker_model).schema == get_fitted_model(model).schema
        np.testing.assert_allclose(worker_model.train_loss_, model.train_loss_, rtol=1e-9)
    return allreduce_counts[0]


def make_estimator(estimator_class=tc.GradientBoostingRegressor, **params):
    return estimator_class(**({"auto_tune": False, "n_estimators": 3, "random_state": 0} | params))


@pytest.mark.parametrize("worker_count", [*range(1, 9), 13])
def test_allreduce_merges_values_in_rank_order_on_every_worker(worker_count, run_workers):
    # The sum of lists is their concatenation, which reveals the order of the merges.
    def run_three_allreduces(communicator):
        return [communicator.allreduce_sum([communicator.rank * factor]) for factor in range(3)]

    expected = [[rank * factor for rank in range(worker_count)] for factor in range(3)]
    assert run_workers(run_three_allreduces, [()] * worker_count) == [expected] * worker_count


def test_rational_sum_is_exact_over_entire_float64_range(rng):
    values = np.r_[rng.normal(size=500) * 10.0 ** rng.integers(-320, 300, 500), 5e-324, -0.0, 1.7e308, 1.7e308]
    assert compute_rational_sum(values[::-1]) == sum(map(Fraction, values.tolist()))


@pytest.mark.parametrize(("values", "expected"), [([1, -np.inf], -np.inf), ([np.inf, -np.inf], np.nan)])
def test_rational_sum_of_infinite_values_follows_ieee_754(values, expected):
    np.testing.assert_equal(compute_rational_sum(np.array(values)), expected)


@pytest.mark.parametrize("seed", range(24))
def test_random_parameters_and_partitioning_match_local_fit(seed, run_workers):
    rng = np.random.default_rng(seed)
    row_count = rng.choice([60, 900, 6000, 20_000])
    worker_count = rng.integers(2, 5)
    X, signal, categorical_indices = make_mixed_dataset(rng, row_count, category_counts=(4, 40, 700))
    task = BOOSTING_TASKS[seed % len(BOOSTING_TASKS)]
    is_multiclass = task == "three classes"
    model, y, _ = make_boosting_task(task, signal)
    param_choices = {
        "max_leaf_nodes": [2, 7, 31, 100],
        "max_depth": [None, None, 3],
        "min_samples_leaf": [1, 20, 0.02],
        "max_bins": [7, 255, 500],
        "subsample": [1, 0.5],
        "max_features": [None, 0.6],
        "max_thresholds": [None, 5],
        "l2_regularization": [0, 3],
        "interaction_cst": [None, "pairwise"],
        "monotonic_cst": [None, None if is_multiclass else {0: 1}],
    }
    model.set_params(**{name: choices[rng.integers(len(choices))] for name, choices in param_choices.items()})
    model.set_params(n_estimators=2, categorical_features=categorical_indices, random_state=seed)

    train_arguments = {"X": X, "y": y}
    if seed % 2 == 1:
        train_arguments["sample_weight"] = rng.lognormal(0, seed / 6, row_count)
    if seed % 3 == 0 and not is_multiclass:
        train_arguments["offset"] = rng.normal(size=row_count)
    boundaries = np.sort(rng.choice(np.arange(1, row_count), 2 * worker_count, replace=False))
    ranks = rng.permutation(np.arange(len(boundaries) + 1) % worker_count)
    assert_matches_local_fit(run_workers, model, boundaries, ranks, **train_arguments)


def test_bin_edges_from_row_sample_and_merged_value_counts_match_local_fit(rng, run_workers):
    # A feature with more than 4096 distinct values gets its bin edges from a sample of rows. Column 0 exceeds that
    # limit on a single worker, column 1 only after the value counts are merged, and column 2 stays below it.
    row_count = 140_000
    row_indices = np.arange(row_count)
    X = np.column_stack(
        [rng.normal(size=row_count), row_indices // 25, row_indices // 40, rng.integers(0, 9, row_count)]
    )
    y = X[:, 0] + np.sin(X[:, 1] / 99) + np.sin(X[:, 2] / 7)
    weights = rng.uniform(1, 2, row_count)
    model = make_estimator(n_estimators=2)
    assert_matches_local_fit(run_workers, model, [1, 70_000], [2, 0, 1], X=X, y=y, sample_weight=weights)


def test_values_that_differ_by_rounding_error_are_merged_across_workers(rng, run_workers):
    hours = np.arange(960)
    X = np.sin(2 * np.pi * hours / 24)[:, None]
    y = rng.normal(size=24)[hours % 24]
    assert_matches_local_fit(run_workers, make_estimator(), [12, 500], [0, 1, 2], X=X, y=y)


@pytest.mark.parametrize("dense_column_count", [0, 1])
def test_columns_whose_sparsity_differs_between_workers_match_local_fit(dense_column_count, rng, run_workers):
    # The most frequent value is 5 on the first worker and 0 on the second, and the third worker's rows are dense.
    densities = np.repeat([0.03, 0.03, 0.03, 0.9], 1000)[:, None]
    X = rng.normal(size=(4000, 12)) * (rng.random((4000, 12)) < densities)
    X[:1500] += 5
    X = np.column_stack([X, rng.normal(size=(4000, dense_column_count))])
    y = (X**2).sum(axis=1)
    assert_matches_local_fit(run_workers, make_estimator(subsample=0.8), [1500, 3000], [0, 1, 2], X=X, y=y)


def test_workers_with_different_classes_categories_and_missing_values_match_local_fit(rng, run_workers):
    row_count = 600
    is_first_partition = np.arange(row_count) < 200
    hours_per_unit = np.where(is_first_partition, 24, 7)
    X = pd.DataFrame(
        {
            "text": np.where(is_first_partition, "z", rng.choice(["a", "b", None], row_count)),
            "categorical": pd.Categorical(
                np.where(is_first_partition, "low", rng.choice(["mid", "top"], row_count)),
                categories=["top", "unused", "mid", "low"],
            ),
            "partly missing": np.where(is_first_partition, np.nan, rng.normal(size=row_count)),
            "datetime": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(hours_per_unit * rng.integers(0, 9, row_count), "h"),
            "numbers as text": np.where(np.arange(row_count) == 500, "?", rng.integers(0, 9, row_count).astype(str)),
            "codes as text": np.where(is_first_partition, "007", rng.choice(["?", "1", "2"], row_count)),
            "unique within partition": [f"id{index % 300}" for index in range(row_count)],
        }
    )
    y = np.where(is_first_partition, "c", np.where((X["text"] == "a") ^ (X["partly missing"] > 0), "a", "b"))
    weights = np.where(is_first_partition, 1, rng.integers(0, 3, row_count) / 3)
    model = make_estimator(tc.GradientBoostingClassifier, class_weight="balanced", min_samples_leaf=3)
    assert_matches_local_fit(run_workers, model, [200, 350], [0, 1, 2], X=X, y=y, sample_weight=weights)


@pytest.mark.parametrize("boundary", [1, 200])
def test_workers_with_fewer_rows_than_declared_categories_match_local_fit(boundary, run_workers):
    X = pd.DataFrame({"a": pd.Categorical(np.repeat([7, 3, 900, 5], 100), categories=np.arange(1000)[::-1])})
    y = np.repeat([0.0, 10, 20, 30], 100)
    assert_matches_local_fit(run_workers, make_estimator(categorical_features=["a"]), [boundary], [0, 1], X=X, y=y)


def test_early_stopping_followed_by_warm_start_matches_local_fit(rng, run_workers):
    X, y, _ = make_mixed_dataset(rng, 500)
    train_arguments = {"X": X[:400], "y": y[:400]}
    validation_arguments = {"X_val": X[400:], "y_val": y[400:]}
    model = make_estimator(n_estimators=50, learning_rate=0.9, early_stopping=True, n_iter_no_change=2)
    assert_matches_local_fit(run_workers, model, [100], [0, 1], validation_arguments, **train_arguments)
    assert model.n_estimators_ < 20

    model.set_params(n_estimators=model.n_estimators_ + 2, early_stopping=False, warm_start=True)
    assert_matches_local_fit(run_workers, model, [300], [1, 0], **train_arguments)


def test_warm_start_with_reordered_columns_matches_local_fit(rng, run_workers):
    X = pd.DataFrame(
        {"a": rng.normal(size=200), "b": pd.Categorical(rng.choice(["u", "v", "w"], 200), categories=["w", "v", "u"])}
    )
    y = X["a"] + (X["b"] == "u")
    model = make_estimator(n_estimators=2, warm_start=True).fit(X, y)
    model.set_params(n_estimators=4)
    assert_matches_local_fit(run_workers, model, [100], [0, 1], X=X[["b", "a"]], y=y)


def test_allreduce_count_grows_with_tree_depth_and_not_with_split_count(rng, run_workers):
    X, signal, _ = make_mixed_dataset(rng, 5000)
    train_arguments = {"X": X, "y": discretize(signal, 2)}
    one_tree_model = make_estimator(tc.GradientBoostingClassifier, n_estimators=1, max_leaf_nodes=63)
    six_tree_model = make_estimator(tc.GradientBoostingClassifier, n_estimators=6, max_leaf_nodes=63)
    one_tree_allreduce_count = assert_matches_local_fit(run_workers, one_tree_model, [2000], [0, 1], **train_arguments)
    six_tree_allreduce_count = assert_matches_local_fit(run_workers, six_tree_model, [2000], [0, 1], **train_arguments)

    # Each of the five additional trees may use one allreduce per tree level, plus five.
    max_additional_count = sum(estimator.tree_.depth + 5 for estimator in six_tree_model.estimators_[1:])
    assert 0 < six_tree_allreduce_count - one_tree_allreduce_count <= max_additional_count
    # This bound is far below one allreduce for each of a tree's 62 splits.
    assert max_additional_count < 5 * 25


def test_column_with_different_types_in_different_partitions_raises(run_workers):
    X = pd.DataFrame({"size": [1, 2, "S", "M"]})
    with pytest.raises(ValueError, match="Column 'size' of X contains different value types"):
        assert_matches_local_fit(run_workers, make_estimator(), [2], [0, 1], X=X, y=np.arange(4.0))


@pytest.mark.filterwarnings("ignore:.* ignored as identifiers")
def test_feature_types_are_inferred_from_rows_of_all_workers(rng, run_workers):
    row_indices = np.arange(360)
    dates = pd.Series(pd.date_range("2020-01-01", periods=360)).astype(str)
    X = pd.DataFrame(
        {
            # The towns are unique within a partition of 60 rows, but are not identifiers in the full table.
            "town": [f"town {index % 60}" for index in row_indices],
            "code": (row_indices % 60).astype(str),
            "amount": np.where(row_indices < 60, "?", rng.permutation(360).astype(str)),
            "date": dates.where(row_indices >= 60),
            "email": [f"user{index}@example.org" for index in row_indices],
            "grade": pd.Categorical(row_indices // 40, np.arange(12)[::-1], ordered=True),
        }
    )
    y = row_indices // 40 + rng.normal(size=360)
    model = make_estimator(min_samples_leaf=2)
    assert_matches_local_fit(run_workers, model, [60, 120], [0, 1, 2], X=X, y=y)
    assert model.native().codings == {
        "town": "level",
        "code": "level",
        "amount": "number",
        "date": "microseconds since 1970",
        "email": "unused",
        "grade": "ordered level",
    }
