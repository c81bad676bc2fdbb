"""A forest's quantile predictions are weighted quantiles of the pooled targets in a row's leaves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from treecore._core.forest.leaf_quantiles import compute_leaf_quantiles

QUANTILES = np.array([0.001, 0.1, 0.5, 0.77, 0.999])
NO_LEAF = -1


def compute_pooled_quantiles(leaf_targets):
    """Return the QUANTILES of one output, given its targets in each leaf. Every leaf has the same total weight."""
    values = np.concatenate(leaf_targets)
    weights = np.concatenate([np.full(len(targets), 1 / len(targets) / len(leaf_targets)) for targets in leaf_targets])
    order = values.argsort()
    return np.interp(QUANTILES, weights[order].cumsum() - weights[order] / 2, values[order])


def test_leaf_quantiles_match_weighted_interpolation(rng):
    leaf_starts = np.append(0, rng.integers(1, 6, 40).cumsum())
    targets = rng.normal(size=(leaf_starts[-1], 2))
    leaves = rng.integers(NO_LEAF, 40, (150, 7))
    row_without_leaves = 3
    leaves[row_without_leaves] = NO_LEAF

    actual = compute_leaf_quantiles(leaves, leaf_starts, targets, QUANTILES, thread_count=3)

    assert actual.shape == (150, 2, len(QUANTILES))
    assert np.isnan(actual[row_without_leaves]).all()
    for row in np.delete(np.arange(150), row_without_leaves):
        slices = [slice(leaf_starts[leaf], leaf_starts[leaf + 1]) for leaf in leaves[row] if leaf != NO_LEAF]
        expected = [compute_pooled_quantiles([column[leaf_slice] for leaf_slice in slices]) for column in targets.T]
        assert_allclose(actual[row], expected)


@pytest.fixture(scope="module")
def fully_grown_forest():
    """Return a forest with one distinct training row in each leaf, and its X."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    return tc.RandomForestRegressor(n_estimators=30, random_state=0).fit(X, rng.normal(size=300)), X


def test_fully_grown_forest_predicts_quantiles_of_tree_predictions(fully_grown_forest):
    forest, X = fully_grown_forest
    tree_predictions = [tree.predict(X + 0.1) for tree in forest.estimators_]
    expected = np.quantile(tree_predictions, QUANTILES, axis=0, method="hazen").T
    assert_allclose(forest.predict_quantiles(X + 0.1, QUANTILES), expected, atol=1e-12)


def test_scalar_quantile_drops_last_axis(fully_grown_forest):
    forest, X = fully_grown_forest
    assert_array_equal(forest.predict_quantiles(X, 0.5), forest.predict_quantiles(X, [0.5])[:, 0], strict=True)


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_large_leaves_preserve_target_distribution(rng, bootstrap, is_weighted):
    X = rng.integers(0, 2, (6000, 1))
    y = rng.exponential(size=6000) * (1 + 9 * X[:, 0])
    weights = np.where(y > np.median(y), 5, 1) if is_weighted else np.ones(6000, int)
    forest = tc.RandomForestRegressor(bootstrap=bootstrap, random_state=0).fit(X, y, weights)
    quantiles = [0.1, 0.5, 0.9]
    for feature_value, predictions in enumerate(forest.predict_quantiles([[0], [1]], quantiles)):
        rows = X[:, 0] == feature_value
        fractions_below = np.average(y[rows, None] < predictions, axis=0, weights=weights[rows])
        assert_allclose(fractions_below, quantiles, atol=0.025)


def test_quantiles_are_bitwise_identical_across_threads_and_after_loading(rng, many_cpus, tmp_path):
    X = rng.normal(size=(3000, 4))
    y = rng.normal(size=(3000, 2))
    serial_forest = tc.RandomForestRegressor(max_depth=6, random_state=0, n_jobs=1).fit(X, y)
    parallel_forest = tc.RandomForestRegressor(max_depth=6, random_state=0, n_jobs=3).fit(X, y)
    parallel_forest.save(tmp_path / "forest")
    expected = serial_forest.predict_quantiles(X, QUANTILES)
    assert expected.shape == (3000, 2, 5)
    assert_array_equal(parallel_forest.predict_quantiles(X, QUANTILES), expected)
    assert_array_equal(tc.load(tmp_path / "forest").predict_quantiles(X, QUANTILES), expected)
