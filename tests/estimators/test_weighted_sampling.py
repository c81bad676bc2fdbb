"""Forests and bagging sample rows in proportion to their weights."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

import treecore as tc
from helpers.samples import hash_model
from treecore._core.forest.bootstrap import draw_sample_counts
from treecore._model.row_sampler import RowSampler

ROW_COUNT = 200
WEIGHT_PATTERNS = {
    "linear": np.linspace(1, 3, ROW_COUNT),
    "two_values": np.where(np.arange(ROW_COUNT) < 20, 9.0, 1),
    "outliers": np.where(np.arange(ROW_COUNT) < 3, 1e9, 1),
}

parametrize_weights = pytest.mark.parametrize("weights", WEIGHT_PATTERNS.values(), ids=WEIGHT_PATTERNS)
parametrize_sampling = pytest.mark.parametrize(
    ("replace", "draw_count"), [(True, ROW_COUNT), (True, 60), (True, 700), (False, 60), (False, 190)]
)

make_forest = partial(tc.RandomForestClassifier, n_estimators=20, random_state=0)
make_bagging = partial(tc.BaggingClassifier, random_state=0)


def make_sampler(weights, replace=True, draw_count=ROW_COUNT):
    return RowSampler.from_weights({"seed": 3, "n_draws": draw_count, "replace": replace}, len(weights), weights)


def draw_samples(sampler):
    """Return how often each of 3000 samples contains each row, with shape (3000, row_count)."""
    return np.array([sampler.draw_counts(index) for index in range(3000)])


def make_imbalanced_dataset(rng, row_count):
    """Return X and binary labels, of which about 10% are positive."""
    X = rng.normal(size=(row_count, 4))
    return X, (rng.random(row_count) < expit(X[:, 0] + 0.7 * X[:, 1] - 2.8)).astype(int)


@parametrize_sampling
@parametrize_weights
def test_expected_weight_is_proportional_and_every_row_can_be_out_of_bag(weights, replace, draw_count):
    sampler = make_sampler(weights, replace, draw_count)
    counts = draw_samples(sampler)
    assert_allclose(counts.mean(axis=0) * sampler.multipliers, weights * draw_count / ROW_COUNT, rtol=0.2)
    assert_array_equal(counts.sum(axis=1), sampler.sampling["n_draws"])
    has_repeated_rows = counts.max() > 1
    assert has_repeated_rows == replace

    out_of_bag_fractions = (counts == 0).mean(axis=0)
    assert_allclose(out_of_bag_fractions, 1 / sampler.compute_out_of_bag_weights(np.arange(ROW_COUNT)), atol=0.04)
    unweighted_fraction = np.exp(-draw_count / ROW_COUNT) if replace else 1 - draw_count / ROW_COUNT
    # The sampler limits a row to two expected draws, so the row is out of bag with probability exp(-2) = 0.135.
    assert out_of_bag_fractions.min() > 0.5 * min(0.135, unweighted_fraction)


@pytest.mark.parametrize("outlier_count", [1, 4, 16])
def test_rows_with_outlier_weights_get_limited_fraction_of_draws(outlier_count):
    counts = draw_samples(make_sampler(np.where(np.arange(ROW_COUNT) < outlier_count, 1e9, 1)))
    # Each outlier is drawn 1/16 as often as all non-outlier rows together.
    expected_non_outlier_draws = ROW_COUNT * 16 / (16 + outlier_count)
    assert counts[:, outlier_count:].sum(axis=1).mean() == pytest.approx(expected_non_outlier_draws, rel=0.02)


@pytest.mark.parametrize("scale", [1e-90, 0.1, 3, 1e80])
@parametrize_sampling
@parametrize_weights
def test_sample_is_invariant_to_weight_scale(weights, replace, draw_count, scale):
    expected = make_sampler(weights, replace, draw_count).draw_counts(0)
    assert_array_equal(make_sampler(weights * scale, replace, draw_count).draw_counts(0), expected)


def test_equal_weights_give_uniform_sample():
    sampler = make_sampler(np.full(ROW_COUNT, 1000.0))
    assert_array_equal(sampler.draw_counts(2), draw_sample_counts(sampler.sampling, 2, ROW_COUNT))


@pytest.mark.parametrize(
    "rates", [[0, 0, 0], [2**30, 1], [2**31, 1, 1]], ids=["all_zero", "wrong_length", "above_maximum"]
)
def test_invalid_sampling_rates_raise(rates):
    with pytest.raises(ValueError, match="rates must have 3 elements"):
        draw_sample_counts({"seed": 0, "n_draws": 3, "replace": True}, 0, 3, np.array(rates, np.uint32))


@pytest.mark.parametrize(
    ("make_model", "balancing_mode"),
    [
        pytest.param(make_forest, "balanced", id="forest"),
        pytest.param(make_forest, "balanced_subsample", id="forest_balanced_subsample"),
        pytest.param(partial(make_forest, max_samples=0.5), "balanced", id="forest_half_sample"),
        pytest.param(partial(make_forest, max_samples=0.5, bootstrap=False), "balanced", id="forest_no_replacement"),
        pytest.param(partial(make_forest, splitter="random"), "balanced", id="extra_trees"),
        pytest.param(make_bagging, "balanced", id="bagging"),
        pytest.param(
            partial(make_bagging, estimator=DecisionTreeClassifier(), max_samples=0.5, bootstrap=False),
            "balanced",
            id="bagging_scikit_learn_tree",
        ),
        pytest.param(
            partial(make_bagging, estimator=KNeighborsClassifier(), n_estimators=3), "balanced", id="bagging_neighbors"
        ),
    ],
)
def test_class_weight_increases_minority_recall(rng, make_model, balancing_mode):
    X, y = make_imbalanced_dataset(rng, 2000)
    X_test, y_test = make_imbalanced_dataset(rng, 8000)

    def compute_recall(class_weight):
        return make_model(class_weight=class_weight).fit(X, y).predict(X_test[y_test == 1]).mean()

    unweighted_recall = compute_recall(None)
    balanced_recall = compute_recall(balancing_mode)
    overweighted_recall = compute_recall({0: 1, 1: 100})
    assert balanced_recall - unweighted_recall > 0.02
    assert overweighted_recall - balanced_recall > 0.02
    assert overweighted_recall > 0.5


@pytest.mark.parametrize(
    "model",
    [
        tc.RandomForestRegressor(n_estimators=10),
        tc.RandomForestRegressor(n_estimators=10, bootstrap=False, max_samples=0.5),
        tc.BaggingRegressor(),
        tc.BaggingRegressor(estimator=KNeighborsRegressor(1)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("outlier_count", [1, 8])
def test_non_outlier_rows_are_learned_despite_outlier_weights(model, outlier_count):
    y = np.arange(1000) % 20
    X = y[:, None]
    weights = np.where(np.arange(1000) < outlier_count, 1e9, 1)
    assert_allclose(model.fit(X, y, weights).predict(X), y)


def test_out_of_bag_score_includes_rows_with_large_weight(rng):
    X, y = make_imbalanced_dataset(rng, 2000)
    forest = make_forest(n_estimators=100, class_weight={0: 1, 1: 100}, oob_score=True).fit(X, y)
    assert np.isfinite(forest.oob_decision_function_).all()
    assert forest.oob_score_ == pytest.approx(forest.score(*make_imbalanced_dataset(rng, 4000)), abs=0.04)


def test_out_of_bag_importance_uses_sample_weights(rng):
    """Feature 0 is the target in one group of rows, and feature 1 in the other. The groups have equal total weight."""
    X = rng.integers(0, 2, (3000, 2))
    is_in_first_group = np.arange(3000) < 300
    y = np.where(is_in_first_group, X[:, 0], X[:, 1])
    forest = tc.RandomForestRegressor(n_estimators=30, oob_importance=True, random_state=0)
    forest.fit(np.column_stack([X, is_in_first_group]), y, sample_weight=np.where(is_in_first_group, 9, 1))
    assert_allclose(forest.oob_importances_[:2], 0.25, atol=0.03)


def test_quantiles_use_sample_weights_and_intervals_keep_unweighted_coverage(rng):
    X, y = rng.normal(size=(2000, 1)), rng.random(2000)
    forest = tc.RandomForestRegressor(min_samples_leaf=20, random_state=0).fit(X, y, sample_weight=y)
    # The weighted density of y is 2y, whose median is sqrt(0.5).
    assert forest.predict_quantiles(X[:300] + 0.1, 0.5).mean() == pytest.approx(np.sqrt(0.5), abs=0.05)
    X_test, y_test = rng.normal(size=(2000, 1)), rng.random(2000)
    lower, upper = forest.predict_interval(X_test, coverage=0.8).T
    assert np.mean((lower <= y_test) & (y_test <= upper)) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    "sampling_params", [{}, {"bootstrap": False, "max_samples": 0.5}], ids=["bootstrap", "without_replacement"]
)
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_weighted_warm_start_after_pickling_matches_single_fit(rng, sampling_params, class_weight):
    X, y = make_imbalanced_dataset(rng, 300)
    params = {"class_weight": class_weight, "oob_score": True, **sampling_params}
    expected = make_forest(n_estimators=20, **params).fit(X, y)
    initial_forest = make_forest(n_estimators=8, warm_start=True, **params).fit(X, y)
    actual = pickle.loads(pickle.dumps(initial_forest)).set_params(n_estimators=20).fit(X, y)
    assert hash_model(actual, X) == hash_model(expected, X)
    assert_array_equal(actual.oob_decision_function_, expected.oob_decision_function_)


def test_warm_start_with_oob_score_rejects_changed_weights(rng):
    X, y = make_imbalanced_dataset(rng, 300)
    forest = make_forest(class_weight="balanced", oob_score=True, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="same sample_weight and class_weight"):
        forest.set_params(n_estimators=30, class_weight={0: 1, 1: 2}).fit(X, y)


def test_uniformly_sampled_tree_keeps_out_of_bag_rows_in_weighted_warm_start(rng):
    """The tree of an unweighted fit has no checksum of sampling rates, like a tree from a format 1 file."""
    X, y = make_imbalanced_dataset(rng, 300)
    forest = make_forest(n_estimators=1, oob_score=True, warm_start=True).fit(X, y)
    is_out_of_bag_in_first_tree = ~np.isnan(forest.oob_decision_function_[:, 0])
    weights = np.where(y, 5.0, 1)
    forest.set_params(n_estimators=2).fit(X, y, weights)
    sampler = RowSampler.from_weights({"seed": 0, "n_draws": 300, "replace": True}, 300, weights)
    expected = is_out_of_bag_in_first_tree | (sampler.draw_counts(1) == 0)
    assert_array_equal(~np.isnan(forest.oob_decision_function_[:, 0]), expected)
