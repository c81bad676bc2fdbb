"""These tests run the Dask estimators on a local cluster of three worker processes."""

import datetime as dt
import logging
import pickle
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import cycle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn.base import clone

import dask
import treecore as tc
import treecore.dask as td
from helpers.samples import discretize, hash_model, make_mixed_dataset
from treecore.dask import launcher

FEATURE_NAMES = ["continuous", "discrete", "sparse", "text", "categorical"]
PARTITION_BOUNDARIES = [3, 400, 400, 1700, 1800]  # The repeated boundary creates an empty partition.
REGRESSOR_CLASSES = [td.GradientBoostingRegressor, td.RandomForestRegressor]
TIMEOUT_SECONDS = 30


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(
            n_workers=3,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard, the scheduler would bind its HTTP server to a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def pandas_frame():
    """Return the features and both targets, sorted by target so that partitions lack some classes and categories."""
    X, signal, _ = make_mixed_dataset(np.random.default_rng(0), 3000)
    frame = pd.DataFrame(X, columns=FEATURE_NAMES).assign(signal=signal).sort_values("signal", ignore_index=True)
    frame["text"] = frame["text"].map("category {:g}".format, na_action="ignore").astype("string")
    frame["categorical"] = pd.Categorical(frame["categorical"], np.arange(12.0)[::-1])
    frame["label"] = pd.array(np.array(["low", "mid", "high"])[discretize(frame["signal"], 3)], "string")
    return frame


@pytest.fixture
def make_dask_frame(client, monkeypatch):
    """Return a function that partitions a frame unevenly, and makes a fit assign the partitions round-robin."""

    def partition_frame(frame, worker_count):
        workers = cycle(list(client.nthreads())[:worker_count])

        def compute_round_robin(partitions):
            if not isinstance(partitions, list):
                return Client.compute(client, partitions)
            return [Client.compute(client, partition, workers=next(workers)) for partition in partitions]

        monkeypatch.setattr(client, "compute", compute_round_robin)
        return dd.from_map(frame.take, np.split(np.arange(len(frame)), PARTITION_BOUNDARIES), meta=frame[:0])

    return partition_frame


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met within {TIMEOUT_SECONDS} seconds."
        time.sleep(0.05)


def make_local_estimator(model):
    """Return an unfitted in-memory estimator with the parameters of a Dask estimator."""
    return getattr(tc, type(model).__name__)(**model.get_params())


@pytest.mark.parametrize("worker_count", [1, 2, 3])
@pytest.mark.parametrize(
    ("estimator_class", "target_name"),
    [(td.GradientBoostingClassifier, "label"), (td.GradientBoostingRegressor, "signal")],
)
def test_boosting_is_bitwise_identical_to_local_fit(
    estimator_class, target_name, worker_count, make_dask_frame, pandas_frame, monkeypatch
):
    group_by_worker = launcher._group_by_worker
    used_worker_counts = []

    def record_worker_count(*args):
        partitions_by_worker = group_by_worker(*args)
        used_worker_counts.append(len(partitions_by_worker))
        return partitions_by_worker

    monkeypatch.setattr(launcher, "_group_by_worker", record_worker_count)
    frame = make_dask_frame(pandas_frame, worker_count)
    model = estimator_class(n_estimators=2, subsample=0.9, random_state=0)
    model.fit(frame[FEATURE_NAMES], frame[target_name], frame["discrete"].isna() + 1)

    X = pandas_frame[FEATURE_NAMES]
    local_model = make_local_estimator(model).fit(X, pandas_frame[target_name], pandas_frame["discrete"].isna() + 1)
    assert hash_model(model, X) == hash_model(local_model, X)
    assert used_worker_counts == [worker_count]


def test_arrays_with_mismatched_chunks_and_zero_weight_rows_match_local_fit(client, rng, capsys):
    X, y, _ = make_mixed_dataset(rng, 1000)
    weights = rng.integers(0, 3, 1000)
    # The rows of the first chunk have zero weight, so their missing targets must be ignored.
    weights[:100] = 0
    y[:100] = np.nan
    dask_X = da.from_array(X, chunks=((100, 0, 650, 250), 2))
    dask_y = da.from_array(y, chunks=300)
    dask_weights = da.from_array(weights)

    model = td.GradientBoostingRegressor(n_estimators=3, verbose=True).fit(dask_X, dask_y, dask_weights, offset=2)
    progress_output = capsys.readouterr().err
    assert "3/3" in progress_output
    assert f"train_loss={model.train_loss_[-1]:.5g}" in progress_output

    local_model = make_local_estimator(model).fit(X, y, weights, offset=2)
    assert np.array_equal(model.predict(dask_X, offset=2).compute(), local_model.predict(X, offset=2))
    assert model.predict(dask_X, offset=0).shape == (1000,)
    assert model.score(dask_X, dask_y, dask_weights, offset=2) == local_model.score(X, y, weights, offset=2)


def test_categorical_dtype_that_differs_between_partitions_matches_local_fit(make_dask_frame, pandas_frame):
    # After astype("category"), each partition has only the categories that occur in its rows.
    frame = make_dask_frame(pandas_frame.assign(rounded=pandas_frame["signal"].round()), 2)
    frame = frame.astype({"rounded": "category", "text": "category"})
    dask_X = frame[["rounded", "text"]]
    model = td.GradientBoostingRegressor(n_estimators=2).fit(dask_X, frame["discrete"].fillna(0))

    X = dask_X.compute()
    local_model = make_local_estimator(model).fit(X, pandas_frame["discrete"].fillna(0))
    assert hash_model(model, X) == hash_model(local_model, X)


@pytest.mark.parametrize(
    ("estimator_class", "target_name"), [(td.RandomForestClassifier, "label"), (td.RandomForestRegressor, "signal")]
)
def test_warm_started_forest_is_bitwise_identical_to_local_fit(
    estimator_class, target_name, make_dask_frame, pandas_frame, monkeypatch
):
    monkeypatch.setattr(td.forest, "_TREES_PER_THREAD", 2)  # This divides the trees among several tasks.
    frame = make_dask_frame(pandas_frame, 3)
    model = estimator_class(n_estimators=2, oob_score=True, warm_start=True, random_state=0)
    model.fit(frame[FEATURE_NAMES], frame[target_name])
    model.set_params(n_estimators=9).fit(frame[FEATURE_NAMES], frame[target_name])

    X = pandas_frame[FEATURE_NAMES]
    local_model = make_local_estimator(model).fit(X, pandas_frame[target_name])
    assert hash_model(model, X) == hash_model(local_model, X)
    assert model.oob_score_ == local_model.oob_score_
    assert model.score(frame[FEATURE_NAMES], frame[target_name]) == local_model.score(X, pandas_frame[target_name])


def test_weighted_forest_is_bitwise_identical_to_local_fit(make_dask_frame, pandas_frame):
    pandas_frame = pandas_frame.assign(weight=1 + pandas_frame["signal"].abs())
    frame = make_dask_frame(pandas_frame, 3)
    model = td.RandomForestClassifier(n_estimators=5, class_weight="balanced_subsample", oob_score=True, random_state=0)
    model.fit(frame[FEATURE_NAMES], frame["label"], frame["weight"])

    X = pandas_frame[FEATURE_NAMES]
    local_model = make_local_estimator(model).fit(X, pandas_frame["label"], pandas_frame["weight"])
    assert hash_model(model, X) == hash_model(local_model, X)
    assert model.oob_score_ == local_model.oob_score_


@pytest.fixture(scope="module", params=[td.GradientBoostingClassifier, td.RandomForestClassifier])
def fitted_classifier(request, pandas_frame):
    """Return a Dask estimator that was fitted on in-memory data."""
    return request.param(n_estimators=2, max_depth=3, random_state=0).fit(
        pandas_frame[FEATURE_NAMES], pandas_frame["label"]
    )


@pytest.mark.parametrize("method_name", ["predict", "predict_proba", "shap_values", "apply"])
def test_prediction_method_returns_dask_array_that_matches_loaded_model(
    method_name, fitted_classifier, make_dask_frame, pandas_frame, tmp_path
):
    X = pandas_frame[FEATURE_NAMES]
    fitted_classifier.save(tmp_path / "model")
    expected = getattr(tc.load(tmp_path / "model"), method_name)(X)
    method = getattr(fitted_classifier, method_name)

    actual = method(make_dask_frame(pandas_frame, 3))
    assert isinstance(actual, da.Array)
    assert actual.dtype == expected.dtype
    assert actual.shape[1:] == expected.shape[1:]
    assert np.array_equal(actual.compute(), expected)
    assert np.array_equal(method(X), expected)


def test_predict_does_not_compute_its_input(fitted_classifier, make_dask_frame, pandas_frame):
    failing_frame = make_dask_frame(pandas_frame, 3).map_partitions(lambda _: 1 / 0, meta=pandas_frame)
    predictions = fitted_classifier.predict(failing_frame)
    with pytest.raises(ZeroDivisionError):
        predictions.compute()


def test_score_of_several_quantiles_in_memory_matches_local_estimator(rng):
    X, y, _ = make_mixed_dataset(rng, 300)
    model = td.GradientBoostingRegressor(loss="quantile", quantile=[0.1, 0.5], n_estimators=3).fit(X, y)
    assert model.score(X, y) == model.to_local().score(X, y)


def test_pickle_preserves_dask_estimator_class(fitted_classifier):
    assert type(pickle.loads(pickle.dumps(fitted_classifier))) is type(fitted_classifier)


def test_pickle_references_dask_only_before_to_local(fitted_classifier):
    assert b"dask" in pickle.dumps(fitted_classifier)
    assert b"dask" not in pickle.dumps(fitted_classifier.to_local())


@pytest.mark.parametrize("estimator_class", REGRESSOR_CLASSES)
def test_object_columns_that_dask_converts_to_strings_keep_their_order(estimator_class, client, rng):
    X = pd.DataFrame(
        {
            "date": [dt.date(2024, 1, 1) + dt.timedelta(index % 10) for index in range(120)],
            "time": [dt.time(*divmod(minute, 60)) for minute in range(120)],
            "price": [Decimal(value) / 4 for value in rng.permutation(120).tolist()],
        }
    )
    y = pd.Series(rng.normal(size=120))
    dask_X = dd.from_pandas(X, npartitions=3)
    model = estimator_class(n_estimators=2, random_state=0).fit(dask_X, dd.from_pandas(y, npartitions=3))

    expected = make_local_estimator(model).fit(X, y).predict(X)
    np.testing.assert_array_equal(model.predict(dask_X).compute(), expected)
    np.testing.assert_array_equal(model.predict(X), expected)


QUERIES = {
    "filter": lambda frame, keys: frame[frame["x"] > 0],
    "merge": lambda frame, keys: frame.merge(keys, on="key"),
    "drop_duplicates": lambda frame, keys: frame.drop_duplicates("key"),
    "shuffle": lambda frame, keys: frame.shuffle("key"),
    "sort_values": lambda frame, keys: frame[["x", "key", "group"]].sort_values("group"),
    "groupby": lambda frame, keys: frame.groupby("key").max(split_out=True).reset_index(),
}


@pytest.fixture
def make_query(client, rng, tmp_path):
    """Return a function that builds a lazy query on Parquet files, whose partitioning depends on the projection."""
    frame = pd.DataFrame({"key": np.arange(400), "x": rng.normal(size=400), "group": rng.integers(0, 5, 400)})
    # Dask fuses partitions if a query selects only a small fraction of the columns.
    frame = frame.assign(**{f"unused_{index}": 1.0 for index in range(5)})
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path / "table")
    keys = dd.from_pandas(pd.DataFrame({"key": rng.permutation(400)}), npartitions=6)
    return lambda query_name: QUERIES[query_name](dd.read_parquet(tmp_path / "table"), keys)


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("query_name", QUERIES)
def test_predictions_follow_row_order_of_compute(query_name, has_offset, make_query):
    frame = make_query(query_name)
    dask_X = frame if query_name == "sort_values" else frame[["x"]]
    X = dask_X.compute()
    model = td.GradientBoostingRegressor(n_estimators=5).fit(X[["x"]], X["x"])

    # The offset equals x but reads a second column, so that its query plan differs from that of X.
    dask_offset = frame["x"] + 0 * frame["group"] if has_offset else None
    expected = model.predict(X, offset=X["x"] if has_offset else None)
    np.testing.assert_array_equal(model.predict(dask_X, offset=dask_offset).compute(), expected)


@pytest.mark.parametrize("query_name", ["merge", "drop_duplicates"])
def test_fit_and_score_align_rows_of_arguments_after_shuffle(query_name, make_query):
    def get_arguments(frame):
        weights = (frame["group"] > 0) * 1.0
        return {"X": frame[["x"]], "y": frame["x"] + frame["key"], "sample_weight": weights, "offset": frame["key"]}

    frame = make_query(query_name)
    model = td.GradientBoostingRegressor(n_estimators=3).fit(**get_arguments(frame))

    local_arguments = get_arguments(frame.compute())
    expected = make_local_estimator(model).fit(**local_arguments).score(**local_arguments)
    assert model.score(**get_arguments(frame)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("class_name", td.__all__)
def test_default_parameters_match_local_estimator_except_auto_tune(class_name):
    expected = getattr(tc, class_name)().get_params()
    if "auto_tune" in expected:
        expected["auto_tune"] = False
    assert clone(getattr(td, class_name)()).get_params() == expected


CONSTANT_X = da.ones((40, 2), chunks=20)
CONSTANT_Y = da.ones(40, chunks=20)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"auto_tune": True}, "auto_tune=True cannot"),
        ({"loss": "huber"}, "loss='huber' cannot"),
        ({"early_stopping": True}, "early_stopping without X_val"),
        ({"max_bins": 0}, "max_bins is 0"),
    ],
)
def test_unsupported_or_invalid_parameter_raises(params, message, client):
    with pytest.raises(ValueError, match=message):
        td.GradientBoostingRegressor(**params).fit(CONSTANT_X, CONSTANT_Y)


@pytest.mark.parametrize(
    ("arguments", "error_class", "message"),
    [
        ({"callback": print}, ValueError, "callback cannot"),
        ({"X_val": CONSTANT_X, "y_val": CONSTANT_Y}, ValueError, "as X_val"),
        ({"y": np.ones(40)}, TypeError, "y has type ndarray"),
        ({"y": CONSTANT_Y[:30]}, ValueError, "y has length 30,"),
        ({"y": dd.from_pandas(pd.Series(np.ones(40)), npartitions=4)}, ValueError, "y has 4 partitions"),
        (
            {
                "X": dd.from_pandas(pd.DataFrame({"a": range(40)}), npartitions=4),
                "y": dd.from_pandas(pd.Series(np.ones(40))[::-1], npartitions=4, sort=False),
            },
            ValueError,
            "a different index from X",
        ),
        ({"X": CONSTANT_X.map_blocks(sparse.csr_matrix)}, TypeError, "sparse partitions"),
        ({"sample_weight": 0}, ValueError, "0 rows of positive weight"),
    ],
)
def test_unsupported_or_invalid_fit_argument_raises(arguments, error_class, message, client):
    with pytest.raises(error_class, match=message):
        td.GradientBoostingRegressor().fit(**({"X": CONSTANT_X, "y": CONSTANT_Y} | arguments))


def test_exception_on_one_worker_propagates_to_client(make_dask_frame, pandas_frame):
    frame = make_dask_frame(pandas_frame.assign(signal=pandas_frame["signal"].mask(pandas_frame.index == 1000)), 3)
    with pytest.raises(ValueError, match="y is missing"):
        td.GradientBoostingRegressor().fit(frame[["continuous"]], frame["signal"])


@pytest.mark.parametrize("estimator_class", REGRESSOR_CLASSES)
def test_client_warns_once_about_identifier_column(estimator_class, client):
    pandas_frame = pd.DataFrame({"name": [f"n{index}" for index in range(90)], "x": np.arange(90)})
    frame = dd.from_pandas(pandas_frame, npartitions=3)
    with pytest.warns(UserWarning, match=r"identifiers.*\['name'\]") as warnings:
        estimator_class(n_estimators=2).fit(frame, frame["x"])
    assert [warning.filename for warning in warnings] == [__file__]


@pytest.mark.parametrize("estimator_class", REGRESSOR_CLASSES)
def test_failed_and_successful_fits_release_all_scheduler_tasks(estimator_class, client, pandas_frame, monkeypatch):
    monkeypatch.setattr(launcher, "_STATUS_POLL_SECONDS", 0.01)
    frame = dd.from_pandas(pandas_frame, npartitions=3)
    initial_task_keys = set(client.cluster.scheduler.tasks)

    with pytest.raises(ValueError, match="y contains text") as exception_info:
        estimator_class().fit(frame[["continuous"]], frame["label"])
    estimator_class(n_estimators=2).fit(frame[["continuous"]], frame["signal"])

    wait_until(lambda: client.cluster.scheduler.tasks.keys() <= initial_task_keys)
    # The traceback is still alive, as in a notebook, so garbage collection cannot have released the futures.
    assert exception_info.tb is not None


def test_concurrent_fits_from_two_threads_do_not_deadlock(make_dask_frame, pandas_frame):
    frame = make_dask_frame(pandas_frame, 3)
    models = [td.GradientBoostingRegressor(n_estimators=1), td.GradientBoostingRegressor(n_estimators=2)]
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(model.fit, frame[["continuous"]], frame["signal"]) for model in models]
    assert [future.result().n_estimators_ for future in futures] == [1, 2]


# This test is last, because the cluster is slow to replace the worker.
def test_lost_worker_fails_fit_and_cancels_tasks_on_other_workers(client, make_dask_frame, pandas_frame, monkeypatch):
    # The functions that run on workers are local, so that they are pickled by value. Workers cannot import this module.
    def get_iteration_count():
        from treecore.dask.communicator import _LOCAL_ACTORS

        return max((len(actor.train_losses) for actor in _LOCAL_ACTORS.values() if not actor.is_closed), default=0)

    def count_running_fit_tasks():
        stacks = map(traceback.walk_stack, sys._current_frames().values())
        return sum(stack_frame.f_code is launcher._run_task.__code__ for stack in stacks for stack_frame, _ in stack)

    task_counts_before_kill = []

    def kill_worker_during_fit():
        try:
            wait_until(lambda: min(client.run(get_iteration_count).values()) >= 3)
            task_counts_before_kill.extend(client.run(count_running_fit_tasks).values())
        finally:  # The fit would never end if the worker were not killed.
            nanny = next(iter(client.cluster.workers.values()))
            nanny.process.process._process.kill()

    frame = make_dask_frame(pandas_frame, 3)
    model = td.GradientBoostingRegressor(n_estimators=10**6)
    kill_thread = threading.Thread(target=kill_worker_during_fit)
    kill_thread.start()
    with pytest.raises(RuntimeError, match="was lost during the fit"):
        model.fit(frame[["continuous"]], frame["signal"])
    kill_thread.join()

    assert task_counts_before_kill == [1, 1, 1]
    assert not hasattr(model, "estimators_")
    wait_until(lambda: set(client.run(count_running_fit_tasks).values()) == {0})

    # The cluster remains usable. The round-robin assignment is removed because it includes the lost worker.
    monkeypatch.undo()
    frame = dd.from_pandas(pandas_frame, npartitions=4)
    model.set_params(n_estimators=1).fit(frame[["continuous"]], frame["signal"])
    assert model.n_estimators_ == 1
