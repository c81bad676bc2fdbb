"""Sample weights are equivalent to repeated rows, and a row with zero weight is equivalent to a removed row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import treecore as tc
from helpers.samples import (
    ENSEMBLES,
    ESTIMATOR_FACTORIES,
    get_trees,
    hash_model,
    make_mixed_dataset,
    make_target,
    predict_response,
)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("model", "category_counts", "missing_fraction"),
    [
        (tc.CARTRegressor(), (5, 9, 70), 0.1),
        (tc.CARTClassifier(), (5, 9, 70), 0.1),
        (tc.C45Classifier(), (5, 9, 70), 0.1),
        # ID3 divides a row with a missing value among the children, and a fraction violates min_samples_leaf=1.
        (tc.ID3Classifier(), (5, 9, 70), 0),
        # Ensembles get fewer categories, because their gain discount for high cardinality counts rows, not weights.
        (tc.BoostingTreeRegressor(n_estimators=10), (5, 9, 31), 0.1),
        (tc.GradientBoostingRegressor(n_estimators=10, auto_tune=False), (5, 9, 31), 0.1),
        (tc.GradientBoostingClassifier(n_estimators=10, auto_tune=False), (5, 9, 31), 0.1),
        (tc.RandomForestRegressor(n_estimators=10, bootstrap=False, max_features=None, random_state=0), (5, 8), 0.1),
        (tc.RandomForestClassifier(n_estimators=10, bootstrap=False, max_features=None, random_state=0), (5, 8), 0.1),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else str(value),
)
def test_integer_weights_are_equivalent_to_repeated_rows(model, category_counts, missing_fraction, seed):
    rng = np.random.default_rng(seed)
    X, signal, categorical_indices = make_mixed_dataset(rng, 400, category_counts, missing_fraction)
    y = make_target(model, signal)
    weights = rng.integers(0, 5, len(X))
    repeated_rows = rng.permutation(np.arange(len(X)).repeat(weights))
    model.set_params(min_samples_leaf=1, max_depth=5, categorical_features=categorical_indices)
    actual = predict_response(model.fit(X, y, weights), X)
    expected = predict_response(model.fit(X[repeated_rows], y[repeated_rows]), X)
    assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("name", ESTIMATOR_FACTORIES)
def test_zero_weight_is_equivalent_to_removing_row(rng, name):
    make_model = ESTIMATOR_FACTORIES[name]
    row_count = 300 if name in ENSEMBLES else 2000
    towns = ["b", "c", None] if name in ENSEMBLES else ["b", "c"]
    X, signal, _ = make_mixed_dataset(rng, row_count)
    frame = pd.DataFrame(X).assign(town=rng.choice(towns, row_count))
    y = make_target(make_model(), signal).astype(float)
    is_included = rng.random(row_count) < 0.7
    expected = hash_model(make_model().fit(frame[is_included], y[is_included]), frame[is_included])

    # The excluded rows get a new category, a new numeric value and an invalid target.
    frame.loc[~is_included, "town"] = "a"
    frame.loc[~is_included, 0] = 0.123
    y[~is_included] = np.nan
    assert hash_model(make_model().fit(frame, y, is_included), frame[is_included]) == expected


def test_values_in_rows_with_zero_weight_are_not_validated(regressor_class):
    # The excluded rows contain strings, and an integer that equals 2**60 in float64.
    model = regressor_class(min_samples_leaf=1).fit([[1], ["?"], [2**60], [2**60 + 1]], [0, "?", 9, 9], [1, 0, 1, 0])
    assert_allclose(model.predict([[1], [2**60]]), [0, 9], atol=1e-3)


@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_ensemble_predictions_are_invariant_to_weight_scale(rng, make_ensemble, scale):
    X, signal, _ = make_mixed_dataset(rng, 300)
    frame = pd.DataFrame(X).assign(town=rng.choice(["b", "c", None], 300))
    y = make_target(make_ensemble(), signal)
    weights = rng.uniform(1, 3, 300)
    expected = predict_response(make_ensemble().fit(frame, y, weights), frame)
    assert_allclose(predict_response(make_ensemble().fit(frame, y, weights * scale), frame), expected)


@pytest.mark.parametrize(
    "make_weights",
    [lambda rng: np.r_[1000, np.ones(4999)], lambda rng: rng.lognormal(0, 2, 5000), lambda rng: 1e-9],
    ids=["one large weight", "log-normal", "small scalar"],
)
def test_high_cardinality_feature_is_learned_with_extreme_weights(rng, make_weights):
    X = np.arange(100).repeat(50)[:, None]
    y = X[:, 0] % 2
    model = tc.GradientBoostingRegressor(auto_tune=False, categorical_features="all").fit(X, y, make_weights(rng))
    assert model.score(X, y) > 0.999


def test_min_samples_leaf_counts_rows_except_in_c45_which_counts_weight(rng, estimator_class):
    X, signal, _ = make_mixed_dataset(rng, 500)
    model = estimator_class(min_samples_leaf=30).fit(X, make_target(estimator_class, signal), np.full(len(X), 100))
    min_row_count = min(tree.nodes["n_rows"].min() for tree in get_trees(model))
    if estimator_class is tc.C45Classifier:
        assert min_row_count < 30
    else:
        assert min_row_count >= 30
        assert min_row_count < len(X)


@pytest.mark.parametrize("large_weight", [1e6, 1e9])
def test_one_very_large_weight_does_not_prevent_fitting_other_rows(regressor_class, large_weight):
    y = np.arange(400) % 4
    X = y[:, None]
    model = regressor_class().fit(X, y, np.where(np.arange(400) == 5, large_weight, 1))
    assert_allclose(model.predict(X), y, atol=0.01)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf, None])
def test_negative_or_non_finite_weight_raises(estimator_class, weight):
    with pytest.raises(ValueError, match=r"sample_weight is .* in row 1"):
        estimator_class().fit([[0], [1]], [0, 1], [1, weight])


def test_all_zero_weights_raise(estimator_class):
    with pytest.raises(ValueError, match="weight of zero"):
        estimator_class().fit([[0], [1]], [0, 1], [0, 0])
