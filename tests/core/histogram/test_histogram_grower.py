"""The histogram grower matches reference implementations for every histogram format and feature storage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers.oracles.boosting import compute_reference_predictions
from helpers.oracles.cart import compute_feature_gains
from helpers.oracles.traversal import get_rows_by_node
from helpers.samples import discretize, get_trees, hash_model, make_mixed_dataset
from treecore.tree import NodeKind


def make_regressor(**params):
    return tc.GradientBoostingRegressor(auto_tune=False, **params)


def assert_fit_matches_reference(model, X, y):
    model.fit(X, y)
    assert_allclose(model.predict(X), compute_reference_predictions(model, X, y), atol=1e-9)


@pytest.mark.parametrize("class_count", [None, 2, 3], ids=["regression", "binary", "multiclass"])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"l1_regularization": 1.5, "l2_regularization": 4},
        {"max_leaf_step": 0.8, "l2_regularization": 0.1},
        {"max_bins": 600},
    ],
    ids=str,
)
def test_raw_predictions_match_float64_reference(rng, class_count, is_weighted, params):
    X, y, _ = make_mixed_dataset(rng, 1500, missing_fraction=0)
    weights = rng.lognormal(size=len(X)) if is_weighted else None
    params = {"auto_tune": False, "n_estimators": 4, "max_leaf_nodes": 7, "learning_rate": 0.3} | params
    if class_count is None:
        model = tc.GradientBoostingRegressor(**params).fit(X, y, weights)
        actual = model.predict(X)
    else:
        y = discretize(y, class_count)
        model = tc.GradientBoostingClassifier(**params).fit(X, y, weights)
        actual = model.decision_function(X)
    assert_allclose(actual, compute_reference_predictions(model, X, y, weights), atol=1e-10)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_splits_with_missing_values_and_categories_are_optimal(rng, is_weighted):
    X, y, categorical_indices = make_mixed_dataset(rng, 400, category_counts=(4, 6), missing_fraction=0.2)
    X[:, 0] = X[:, 0].round(1)  # Each distinct value gets a separate bin.
    weights = rng.lognormal(size=len(X)) if is_weighted else np.ones(len(X))
    model = make_regressor(
        n_estimators=1, learning_rate=1, min_samples_leaf=1, categorical_features=categorical_indices
    )
    (tree,) = get_trees(model.fit(X, y, weights))
    assert set(tree.nodes["kind"]) == {NodeKind.LEAF, NodeKind.THRESHOLD, NodeKind.SUBSET}
    for index, rows in get_rows_by_node(tree, X).items():
        node = tree.nodes[index]
        assert node["n_rows"] == len(rows)
        assert_allclose(node["weight"], weights[rows].sum())
        if node["kind"] == NodeKind.LEAF:
            assert_allclose(model.predict(X[rows]), np.average(y[rows], weights=weights[rows]))
        else:
            gains = compute_feature_gains(X[rows], y[rows], weights[rows], "squared_error", categorical_indices)
            assert_allclose(node["gain"], gains.max() / 2, rtol=1e-7)  # The boosting loss is half the squared error.


@pytest.mark.parametrize("cache_bytes", [0, 100_000])
def test_model_is_bitwise_identical_with_small_histogram_cache(rng, monkeypatch, cache_bytes):
    X, y, categorical_indices = make_mixed_dataset(rng, 3000, category_counts=(7, 400))
    model = make_regressor(n_estimators=3, max_leaf_nodes=90, categorical_features=categorical_indices)
    expected = hash_model(model.fit(X, y), X)
    monkeypatch.setattr("treecore._boosting.growers._HISTOGRAM_CACHE_BYTES", cache_bytes)
    assert hash_model(model.fit(X, y), X) == expected


def test_out_of_bag_rows_receive_leaf_values(rng):
    """The first tree fits y exactly, so the second has nonzero values only if some residuals were not updated."""
    X = rng.integers(0, 2, (5000, 1))
    y = X[:, 0]
    model = make_regressor(n_estimators=3, learning_rate=1, subsample=0.3, random_state=0).fit(X, y)
    trees = get_trees(model)
    assert_allclose(model.predict(X), y, atol=1e-12)
    assert_allclose([tree.nodes["n_rows"][0] for tree in trees], 0.3 * 5000, rtol=0.1)
    assert abs(trees[1].values).max() < 1e-12


@pytest.mark.parametrize(
    ("feature_count", "density"), [(12, 0.05), (60, 0.1)], ids=["few nonzeros per row", "many nonzeros per row"]
)
def test_features_with_dominant_value_match_reference(rng, many_cpus, feature_count, density):
    shape = (4000, feature_count)
    X = np.where(rng.random(shape) < density, rng.normal(size=shape).round(1), 0.3)
    X[:, 1] = rng.normal(size=4000)
    X[:, 2] = 7
    y = X[:, 0] + X[:, 3] * X[:, 1] + X[:, 5:9].sum(axis=1) + 0.1 * rng.normal(size=4000)
    assert_fit_matches_reference(make_regressor(n_estimators=2, max_leaf_nodes=20, min_samples_leaf=5, n_jobs=3), X, y)


def test_sparse_and_dense_storage_agree_when_dominant_value_is_missing_or_category(rng):
    """Sparse storage needs a minimum number of eligible features, so adding ten constant features enables it."""
    dominant_values = [np.nan, np.nan, 0, 4]
    X = np.where(rng.random((5000, 4)) < 0.1, rng.integers(1, 9, (5000, 4)), dominant_values)
    y = np.nan_to_num(X, nan=3) % 3 @ [1, 2, 3, 4] + rng.normal(size=5000)
    X_padded = np.column_stack([X, np.zeros((5000, 10))])
    model = make_regressor(n_estimators=3, categorical_features=[1, 2], subsample=0.8, random_state=0)
    assert hash_model(model.fit(X_padded, y), X_padded) == hash_model(model.fit(X, y), X)


def test_uncached_small_node_histograms_match_reference(rng, many_cpus):
    """With this many features, the histograms of small nodes are recomputed instead of stored."""
    X = rng.normal(size=(900, 150))
    y = X[:, 0] * X[:, 149] + X[:, 70] + rng.normal(size=900)
    assert_fit_matches_reference(make_regressor(n_estimators=1, max_leaf_nodes=16, min_samples_leaf=10, n_jobs=3), X, y)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_packed_child_histograms_of_wide_parent_match_reference(rng, many_cpus, n_jobs):
    """The root has too many rows for the packed format, and is summed in several chunks. Most features are sparse."""
    X = np.where(rng.random((30_000, 12)) < 0.08, rng.integers(1, 6, (30_000, 12)), 0.0)
    X[:, :2] = rng.integers(0, 30, (30_000, 2))
    y = np.sin(X[:, 0]) * X[:, 1] / 10 + X[:, 2:6] @ [2, 1, 1, 0.5] + rng.normal(size=30_000)
    assert_fit_matches_reference(make_regressor(n_estimators=2, max_leaf_nodes=40, n_jobs=n_jobs), X, y)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_row_counts_are_exact_when_category_bins_exceed_packed_capacity(rng, many_cpus, n_jobs):
    """Three bins have too many rows for a packed word: category 7, missing values, and the merged rare categories."""
    rare_categories = 1000 + np.arange(10_000)
    x = np.concatenate([rng.integers(0, 500, 20_000), np.full(20_000, 7), np.full(10_000, np.nan), rare_categories])
    X = rng.permutation(x)[:, None]
    y = rng.normal(size=len(X)) + np.nan_to_num(X[:, 0], nan=1) % 5
    model = make_regressor(n_estimators=1, categorical_features=[0], n_jobs=n_jobs).fit(X, y)
    (tree,) = get_trees(model)
    leaves, row_counts = np.unique(model.apply(X), return_counts=True)
    assert len(leaves) > 4
    assert_array_equal(tree.nodes["n_rows"][leaves], row_counts)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("min_samples_leaf", [1, 5])
def test_out_of_bag_missing_values_and_categories_take_same_path_in_fit_and_predict(rng, is_weighted, min_samples_leaf):
    X, y, categorical_indices = make_mixed_dataset(rng, 1000, category_counts=(6, 25), missing_fraction=0.02)
    weights = rng.lognormal(0, 2, len(X)) if is_weighted else None
    model = make_regressor(
        n_estimators=20,
        subsample=0.5,
        random_state=0,
        min_samples_leaf=min_samples_leaf,
        categorical_features=categorical_indices,
    ).fit(X, y, weights)
    assert_allclose(model.train_loss_[-1], np.average((model.predict(X) - y) ** 2 / 2, weights=weights))


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_max_thresholds_selects_best_of_evenly_spaced_thresholds_with_random_offset(rng, missing_fraction):
    """The feature has 40 thresholds, so max_thresholds=4 gives a stride of 10, and 10 possible offsets."""
    x = np.tile(np.arange(41.0), 30)
    x[rng.random(len(x)) < missing_fraction] = np.nan
    y = np.nan_to_num(np.sin(x / 6)) + 0.1 * rng.normal(size=len(x))

    def compute_gain(threshold):
        left_masks = [x <= threshold, (x <= threshold) | np.isnan(x)]
        return max((y - y.mean())[left].sum() ** 2 / left.sum() / (~left).sum() * len(y) / 2 for left in left_masks)

    offsets = set()
    for seed in range(60):
        model = make_regressor(n_estimators=1, max_depth=1, max_thresholds=4, random_state=seed).fit(x[:, None], y)
        root = get_trees(model)[0].nodes[0]
        offset = root["threshold"] % 10
        offsets.add(offset)
        assert_allclose(root["gain"], max(compute_gain(threshold) for threshold in offset + 10 * np.arange(4)))
    assert len(offsets) == 10
