"""The public threshold scan and histogram split search match an exhaustive search and the estimators."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.oracles.cart import compute_impurity
from treecore import kernels


class ReferenceSplit(NamedTuple):
    gain: float
    feature: int
    goes_left: np.ndarray  # This covers only the rows with a positive weight.


@pytest.fixture(params=["gini", "entropy", "squared_error"])
def criterion(request):
    return request.param


def find_split_exhaustively(X, y, weights, criterion, min_samples_leaf):
    """Return the first split with the highest gain, or None if no gain exceeds rounding error."""
    X, y, weights = (array[weights > 0] for array in (X, y, weights))

    def compute_weighted_impurity(rows):
        return weights[rows].sum() * compute_impurity(y[rows], weights[rows], criterion)

    parent_impurity = compute_weighted_impurity(slice(None))
    best_split = None
    best_gain = 0
    for feature, x in enumerate(X.T):
        for threshold in np.unique(x[~np.isnan(x)]):
            for goes_left in (x <= threshold, (x <= threshold) | np.isnan(x)):
                if not min_samples_leaf <= goes_left.sum() <= len(x) - min_samples_leaf:
                    continue
                gain = parent_impurity - (compute_weighted_impurity(goes_left) + compute_weighted_impurity(~goes_left))
                if gain > best_gain + 1e-9 * parent_impurity:
                    best_gain = gain
                    best_split = ReferenceSplit(gain, feature, goes_left)
    return best_split


def make_random_problem(seed, criterion, max_row_count=60):
    """Return X, y, weights and min_samples_leaf, possibly with ties, missing values, infinities and zero weights."""
    rng = np.random.default_rng(seed)
    row_count = rng.integers(2, max_row_count)
    X = rng.integers(0, rng.integers(2, 12), (row_count, 3)).astype(float)
    X[rng.random(X.shape) < rng.choice([0, 0.2])] = np.nan
    X[X == 9] = np.inf
    y = rng.integers(0, rng.integers(2, 6), row_count)
    weight_variants = [np.ones(row_count), rng.integers(0, 4, row_count).astype(float), rng.lognormal(size=row_count)]
    weights = weight_variants[seed % 3]
    weights[0] = 1
    if criterion == "squared_error" and seed % 2 == 1:
        y = y + rng.normal(size=row_count)
    min_samples_leaf = rng.integers(1, 5)
    return X, y, weights, min_samples_leaf


def build_histogram(bins, y, weights, criterion, rows=None):
    """Return the kind of histogram that `criterion` needs. By default it covers the rows with a positive weight."""
    if criterion == "squared_error":
        return kernels.gradient_histogram(bins, weights * y, weights, rows=weights > 0 if rows is None else rows)
    return kernels.class_histogram(bins, y, 6, weights=weights, rows=rows)


def bin_features(X):
    return kernels.bin_values(X, kernels.find_edges(X))


def test_best_split_matches_exhaustive_search(criterion):
    split_count = 0
    for seed in range(150):
        X, y, weights, min_samples_leaf = make_random_problem(seed, criterion)
        bins = bin_features(X)
        histogram = build_histogram(bins, y, weights, criterion)
        expected = find_split_exhaustively(X, y, weights, criterion, min_samples_leaf)
        actual = kernels.best_split(histogram, criterion, min_samples_leaf=min_samples_leaf)
        if expected is None:
            assert actual is None, f"{seed=}"
            continue
        split_count += 1
        assert actual.feature == expected.feature, f"{seed=}"
        assert actual.gain == pytest.approx(expected.gain, rel=1e-9), f"{seed=}"
        assert_array_equal(actual.goes_left(bins, weights > 0), expected.goes_left, f"{seed=}")
    assert split_count > 100


def test_scan_thresholds_matches_exhaustive_search(criterion):
    split_count = 0
    for seed in range(150):
        X, y, weights, min_samples_leaf = make_random_problem(seed, criterion)
        expected = find_split_exhaustively(X[:, :1], y, weights, criterion, min_samples_leaf)
        actual = kernels.scan_thresholds(X[:, 0], y, criterion, weights=weights, min_samples_leaf=min_samples_leaf)
        if expected is None:
            # Like CART, the scan may return a split whose gain is zero.
            actual_gain = 0 if actual is None else actual.gain
            assert actual_gain == pytest.approx(0, abs=1e-12), f"{seed=}"
            continue
        split_count += 1
        assert actual.gain == pytest.approx(expected.gain, rel=1e-9, abs=1e-12), f"{seed=}"
        x = X[weights > 0, 0]
        goes_left = np.where(np.isnan(x), actual.gaps_left, x <= actual.threshold)
        assert_array_equal(goes_left, expected.goes_left, f"{seed=}")
    assert split_count > 100


def test_scan_thresholds_is_bitwise_identical_to_cart_stump(criterion):
    estimator_class = tc.CARTRegressor if criterion == "squared_error" else tc.CARTClassifier
    split_count = 0
    for seed in range(120):
        max_row_count = 20 if seed % 4 == 0 else 3000
        X, y, weights, min_samples_leaf = make_random_problem(seed, criterion, max_row_count)
        x = X[:, 0]
        if seed % 5 > 1:  # Three in five features are continuous.
            x = x + np.random.default_rng(seed).normal(size=len(y))
        stump = estimator_class(criterion=criterion, max_depth=1, min_samples_leaf=min_samples_leaf)
        root = stump.fit(x[:, None], y, weights).tree_.nodes[0]
        expected = None
        if stump.get_depth() == 1:
            split_count += 1
            expected = (root["threshold"], root["gap_branch"] == 0, root["gain"])
        actual = kernels.scan_thresholds(x, y, criterion, weights=weights, min_samples_leaf=min_samples_leaf)
        assert actual == expected, f"{seed=}"
    assert split_count > 80


@pytest.mark.parametrize("l2_regularization", [0, 300])
def test_best_split_matches_gradient_boosting_stump(rng, l2_regularization):
    X = rng.normal(size=(5000, 5))
    y = np.sin(X[:, 2]) + X[:, 4] ** 2 + rng.normal(size=5000)
    X[rng.random(X.shape) < 0.1] = np.nan
    params = {"min_samples_leaf": 20, "l2_regularization": l2_regularization}
    model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=1, max_depth=1, **params).fit(X, y)
    root = model.estimators_[0].tree_.nodes[0]

    edges = kernels.find_edges(X)
    histogram = kernels.gradient_histogram(kernels.bin_values(X, edges), y.mean() - y)
    split = kernels.best_split(histogram, "squared_error", **params)

    assert split.feature == root["feature"]
    assert edges[split.feature, split.bin] == root["threshold"]
    assert split.gaps_left == (root["gap_branch"] == 0)
    parent_sums = histogram[0].sum(axis=0)
    left_sums = histogram[split.feature, : split.bin + 1].sum(axis=0)
    if split.gaps_left:
        left_sums += histogram[split.feature, kernels.GAP_BIN]
    left_score, right_score, parent_score = (
        gradient_sum**2 / (hessian_sum + l2_regularization)
        for gradient_sum, hessian_sum, _ in (left_sums, parent_sums - left_sums, parent_sums)
    )
    assert split.gain == pytest.approx(left_score + right_score - parent_score)


def test_ties_go_to_lowest_feature_and_lowest_threshold(criterion):
    x = np.array([0, 1, 2, 3])
    y = np.array([1, 0, 0, 1])
    bins = np.column_stack([np.zeros_like(x), 3 - x, x])
    split = kernels.best_split(build_histogram(bins, y, np.full(4, 0.1), criterion), criterion)
    assert (split.feature, split.bin) == (1, 0)
    assert kernels.scan_thresholds(x, y, criterion).threshold == 0.5


def test_split_of_missing_from_non_missing_values_has_infinite_threshold(criterion):
    X = np.array([[1], [2], [np.nan]])
    y = np.array([0, 0, 1])
    histogram_split = kernels.best_split(build_histogram(bin_features(X), y, np.ones(3), criterion), criterion)
    # The threshold is infinite even under the edges of data that has one more distinct value.
    assert kernels.find_edges([[1], [2], [3]])[0, histogram_split.bin] == np.inf
    assert not histogram_split.gaps_left
    scan_split = kernels.scan_thresholds(X[:, 0], y, criterion)
    assert scan_split.threshold == np.inf
    assert not scan_split.gaps_left


@pytest.mark.parametrize(
    ("y", "expected_missing_left"),
    [([0, 0, 0, 1], True), ([0, 0, 1, 1], False), ([0, 1, 1, 1], False)],
    ids=["larger left", "tie", "larger right"],
)
def test_missing_values_absent_from_histogram_go_to_larger_child(criterion, y, expected_missing_left):
    histogram = build_histogram(np.arange(4)[:, None], np.array(y), np.ones(4), criterion)
    assert kernels.best_split(histogram, criterion).gaps_left == expected_missing_left


@pytest.mark.parametrize(
    ("target_scale", "target_offset", "weight_scale"), [(1e-90, 0, 1), (1e90, 0, 1), (1, 1e8, 1), (1, 0, 1e-90)]
)
def test_split_is_invariant_to_scale_and_offset(rng, criterion, target_scale, target_offset, weight_scale):
    bins = rng.integers(0, 30, (500, 3))
    weights = rng.random(500) * weight_scale
    y = (bins[:, 1] > 9) + rng.integers(0, 2, 500)
    if criterion == "squared_error":
        y = y * target_scale + target_offset
    split = kernels.best_split(build_histogram(bins, y, weights, criterion), criterion)
    assert (split.feature, split.bin) == (1, 9)
    assert kernels.scan_thresholds(bins[:, 1], y, criterion, weights=weights).threshold == 9.5


def test_best_split_is_unchanged_if_its_gain_underflows(rng):
    bins = rng.integers(0, 30, (500, 3))
    gradients = (bins[:, 1] > 9) + rng.random(500)
    expected = kernels.best_split(kernels.gradient_histogram(bins, gradients), "squared_error")
    actual = kernels.best_split(kernels.gradient_histogram(bins, gradients * 2.0**-600), "squared_error")
    assert actual == expected._replace(gain=0)


@pytest.mark.parametrize("row_count", [0, 1, 7, 100_000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_pure_node_has_no_split(rng, criterion, row_count, is_weighted):
    bins = rng.integers(0, 3, (row_count, 4))
    y = np.full(row_count, 0.1 if criterion == "squared_error" else 2)  # Sums of 0.1 have rounding errors.
    weights = rng.random(row_count) if is_weighted else np.ones(row_count)
    assert kernels.best_split(build_histogram(bins, y, weights, criterion), criterion) is None
    assert kernels.scan_thresholds(bins[:, 0], y, criterion, weights=weights) is None


def test_repeatedly_subtracted_histogram_gives_same_split_as_direct_histogram(rng, criterion):
    bins = rng.integers(0, 256, (4000, 4))
    y = rng.integers(0, 4, 4000)
    weights = rng.lognormal(size=4000)
    rows = np.arange(4000)
    histogram = build_histogram(bins, y, weights, criterion)
    while len(rows) > 30:
        removed_rows, rows = np.array_split(rng.permutation(rows), 2)
        removed_histogram = build_histogram(bins, y, weights, criterion, removed_rows)
        kernels.subtract_histogram(histogram, removed_histogram, out=histogram)
        expected = kernels.best_split(build_histogram(bins, y, weights, criterion, rows), criterion)
        assert expected is not None
        assert kernels.best_split(histogram, criterion) == pytest.approx(expected)


def test_zero_hessians_allow_split_only_with_l2_regularization():
    histogram = kernels.gradient_histogram([[0], [1]], gradients=[1, -1], hessians=[0, 0])
    assert kernels.best_split(histogram, "squared_error") is None
    assert kernels.best_split(histogram, "squared_error", l2_regularization=2).gain == pytest.approx(1)
