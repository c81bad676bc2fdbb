"""Splits ignore differences due to rounding error, and a cast to or from float32 moves no value across a threshold."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treecore as tc
from helpers.samples import get_trees
from treecore import kernels
from treecore._core.data.bin_edges import find_bin_edges
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.data.sorting import presort_features

ANGLES = 2 * np.pi * np.arange(24) / 24
# Each array contains values that are mathematically equal but differ by rounding error.
NOISY_VALUES = {
    "sine of hour of day": np.sin(ANGLES),
    "cosine of hour of day": np.cos(ANGLES),
    "sine of quarter of year": np.sin(ANGLES[::6]),
    "cosine of quarter of year": np.cos(ANGLES[::6]),
    "sine of day of year": np.sin(2 * np.pi * np.arange(366) / 365),
    "sine of hour of day for one year": np.sin(2 * np.pi * np.arange(8760) / 24),
    "sine cast to float32": np.sin(ANGLES).astype(np.float32).astype(float),
    "sums": np.array([0.1 + 0.2, 0.3, 1]),
    "zero": np.array([0, np.sin(np.pi), 1]),
    "prices": np.r_[np.arange(1000) * 0.01, np.arange(1000) / 100],
    "sine with infinities": np.r_[-np.inf, np.sin(ANGLES), np.inf],
}
# Each array contains small differences that are not rounding error.
DISTINCT_VALUES = {
    "microsecond timestamps and zero": np.r_[0, 1.7e15 + np.arange(3)],
    "integers up to 2**53": np.r_[0, 2.0**53 - 1, 2.0**53, 1e300],
    "float timestamps and zero": np.r_[0, 1.7e9 + 1e-6 * np.arange(40)],
    "adjacent floats": 5 + np.spacing(5.0) * np.arange(4),
    "large offset": np.r_[-1, 1e9 + 1e-4 * np.arange(5), 1e30],
    "p-values": np.r_[0, np.logspace(-300, 0, 61)],
    "few p-values": np.array([0, 1e-300, 1e-100, 1e-17, 0.05, 0.5, 1]),
    "p-values in two clusters": np.r_[1e-18, 1e-17, 1e-16, np.linspace(0.1, 1, 20)],
    "signed logarithmic": np.r_[-np.logspace(-40, 0, 21), np.logspace(-40, 0, 21)],
    "fill value": np.array([0, 0.1, 0.2, 0.3, 1e15]),
    "small difference": np.array([0, 1, 1 + 1e-12, 2, 3]),
}
MODEL_FACTORIES = {
    "cart": tc.CARTClassifier,
    "id3": tc.ID3Classifier,
    "c45": partial(tc.C45Classifier, confidence=None, min_samples_leaf=1),
    "forest": partial(tc.RandomForestClassifier, n_estimators=5, random_state=0),
    "extra-trees": partial(tc.RandomForestClassifier, n_estimators=20, splitter="random", random_state=0),
    "bagging": partial(tc.BaggingClassifier, n_estimators=3, random_state=0),
    "boosting": partial(tc.GradientBoostingClassifier, auto_tune=False, n_estimators=10, min_samples_leaf=1),
}


def compute_ranks(values):
    rows, ranks = presort_features(FeatureMatrix([values]), 1).presorted[0].T
    return ranks[np.argsort(rows)]


def get_thresholds(model):
    nodes = np.concatenate([tree.nodes for tree in get_trees(model)])
    return np.unique(nodes["threshold"][nodes["kind"] == tc.tree.NodeKind.THRESHOLD])


@pytest.mark.parametrize("scale", [1, 1e-100, 1e6])
@pytest.mark.parametrize("values", NOISY_VALUES.values(), ids=NOISY_VALUES)
def test_values_that_differ_by_rounding_error_have_same_rank(values, scale):
    assert_array_equal(compute_ranks(values * scale), np.unique(values.round(9), return_inverse=True)[1])


@pytest.mark.parametrize("copy_count", [1, 50])
@pytest.mark.parametrize("value", [-0.5, 0.03, 0.5, 1.7])
@pytest.mark.parametrize("offset", [0, 1000])
def test_single_pair_of_adjacent_floats_among_continuous_values_has_same_rank(rng, value, copy_count, offset):
    pair = np.array([offset + value, np.nextafter(offset + value, 0)]).repeat(copy_count)
    ranks = compute_ranks(np.r_[pair, offset + np.linspace(-2, 2, 300) + rng.uniform(0, 1e-3, 300)])
    assert len(np.unique(ranks[: len(pair)])) == 1
    assert ranks.max() == 300


@pytest.mark.parametrize("values", DISTINCT_VALUES.values(), ids=DISTINCT_VALUES)
def test_distinct_values_have_distinct_ranks(values):
    assert_array_equal(compute_ranks(values), np.unique(values, return_inverse=True)[1])


@pytest.mark.parametrize(
    "values", [*NOISY_VALUES.values(), *DISTINCT_VALUES.values()], ids=[*NOISY_VALUES, *DISTINCT_VALUES]
)
def test_bin_indices_equal_ranks(values):
    [edges] = find_bin_edges(FeatureMatrix([values]), None, 10_000, 1)
    assert_array_equal(np.searchsorted(edges, values), compute_ranks(values))


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("make_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_estimator_does_not_split_on_rounding_error(make_model, container):
    """The label is whether the hour is after noon. The cosine is symmetric about noon, except for rounding error."""
    hours = np.r_[np.tile(np.arange(24), 10), np.tile([6, 18], 10)]
    X = np.r_[np.cos(ANGLES)[hours], np.zeros(5000)][:, None]  # The zeros make a forest keep sparse input sparse.
    y = np.r_[hours > 12, np.zeros(5000, bool)]
    probabilities = make_model().fit(container(X), y).predict_proba(np.cos(ANGLES)[:, None])
    assert_array_equal(probabilities[1:12], probabilities[:12:-1])


def test_scan_thresholds_does_not_split_on_rounding_error():
    split = kernels.scan_thresholds(np.array([0.3, 0.1 + 0.2, 1]), np.array([0.0, 9, 9]), "squared_error")
    assert split.threshold == pytest.approx(0.65)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_training_rows_with_rounding_error_reach_same_leaves_in_predict_as_in_fit(rng, splitter):
    X = np.sin(2 * np.pi * np.arange(600) / 24)[:, None]
    forest = tc.RandomForestRegressor(n_estimators=300, splitter=splitter, bootstrap=False, random_state=0)
    forest.fit(X, rng.normal(size=600))
    for tree, leaves in zip(get_trees(forest), forest.apply(X).T, strict=True):
        expected = np.where(tree.n_children == 0, tree.nodes["n_rows"], 0)
        assert_array_equal(np.bincount(leaves, minlength=len(expected)), expected)


@pytest.mark.parametrize("fit_dtype", [np.float64, np.float32])
@pytest.mark.parametrize("spacing", ["decimal", "random", "adjacent", "integer"])
@pytest.mark.parametrize("make_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_float32_cast_moves_no_training_value_across_threshold(rng, make_model, spacing, fit_dtype):
    values = {
        "decimal": np.arange(-10, 10) / 10,
        "random": np.sort(rng.normal(size=20)),
        "adjacent": 5 + 2.0**-21 * (np.arange(1, 21) + rng.uniform(-0.49, 0.49, 20)),
        "integer": 2.0**25 + 4 * np.arange(20) + np.tile([2, -1, 1, 0], 5),
    }[spacing]
    X, y = values.repeat(60)[:, None], (np.arange(20) // 3 % 2).repeat(60)
    thresholds = get_thresholds(make_model().fit(X.astype(fit_dtype), y))
    assert len(thresholds) >= 6
    assert_array_equal(values.astype(np.float32)[:, None] <= thresholds, values[:, None] <= thresholds)


def test_float32_cast_moves_no_value_across_bin_edges_computed_from_subsample(rng):
    values = rng.normal(size=600_000)  # With this many rows, the bin edges are computed from a subsample.
    [edges] = find_bin_edges(FeatureMatrix([values.astype(np.float32)]), None, 255, 1)
    assert len(edges) > 200
    assert_array_equal(np.searchsorted(edges, values), np.searchsorted(edges, values.astype(np.float32)))


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.1, "0.1"), (-0.7, "-0.7"), (3, "3"), (np.float32(0.7), "0.7"), (123456.789012, "123456.789012")],
)
def test_c45_to_text_prints_training_value_as_threshold(value, expected):
    model = tc.C45Classifier().fit(np.array([value, value + 1]).repeat(3)[:, None], [0, 0, 0, 1, 1, 1])
    assert model.to_text().startswith(f"x0 <= {expected}:")


@pytest.mark.parametrize(
    "model", [tc.CARTRegressor(), tc.RandomForestRegressor(), tc.GradientBoostingRegressor(auto_tune=False)], ids=repr
)
def test_score_on_cyclical_features_of_large_angles_is_unaffected_by_float32_cast(rng, model):
    hours = 480_000 + np.arange(1500)  # Hours since 1970 give large angles, and therefore large rounding errors.
    X = np.c_[np.sin(2 * np.pi * hours / 24), np.cos(2 * np.pi * hours / 24)]
    y = rng.normal(size=24)[hours % 24]
    assert model.fit(X, y).score(X.astype(np.float32), y) > 0.999
