"""Estimators keep the full precision of their input, and use no absolute tolerances that depend on its scale."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers.samples import get_trees, make_mixed_dataset, make_query_params, make_target, predict_response

FLOAT_MAX = np.finfo(float).max
parametrize_models_with_validation = pytest.mark.parametrize(
    "make_model",
    [
        partial(tc.CARTRegressor, ccp_alpha="cv", random_state=0),
        partial(tc.GradientBoostingRegressor, early_stopping=True, auto_tune=False, random_state=0),
    ],
    ids=["ccp_alpha", "early_stopping"],
)


@pytest.fixture
def regression_data(rng):
    X = rng.normal(size=(200, 2))
    return X, X[:, 0] + rng.normal(size=200) / 3


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(5 + np.spacing(5.0) * np.arange(4), id="float64"),
        pytest.param(np.float32(5) + np.spacing(np.float32(5)) * np.arange(4, dtype=np.float32), id="float32"),
        pytest.param(5e-324 * np.arange(-1, 3), id="subnormal"),
        pytest.param(np.array([-FLOAT_MAX, FLOAT_MAX / 2, np.nextafter(FLOAT_MAX, 0), FLOAT_MAX]), id="largest floats"),
        pytest.param(np.array([-np.inf, -FLOAT_MAX, FLOAT_MAX, np.inf]), id="infinities"),
        pytest.param(2**53 - np.arange(4), id="int64"),
        pytest.param(np.datetime64("2200-01-01", "us") + np.arange(4).astype("m8[us]"), id="datetime64"),
        pytest.param(np.arange(4).astype("m8[ns]"), id="timedelta64"),
    ],
)
def test_adjacent_representable_values_are_separated(classifier_class, values):
    X, y = np.tile(values, 30)[:, None], np.tile([0, 1], 60)
    assert_array_equal(classifier_class().fit(X, y).predict(X), y)


@pytest.mark.parametrize(
    "values", [[1.75e9, 1.75e9 + 1], [1e-10, 2e-10], [5, np.nextafter(5, 6)], [1e308, np.inf], [-np.inf, 0]], ids=str
)
def test_values_that_rounding_or_clipping_would_merge_are_separated(make_estimator, values):
    y = np.arange(200) % 2
    X = np.take(values, y)[:, None]
    model = make_estimator()
    model.fit(X, y, **make_query_params(model, len(y)))
    scores = predict_response(model, X).reshape(len(y), -1)[:, -1]
    assert scores[y == 0].max() < scores[y == 1].min()


def test_training_rows_reach_same_nodes_in_predict_as_in_fit(rng, estimator_class):
    X, signal, categorical_indices = make_mixed_dataset(rng, 3000, category_counts=(6, 90, 900))
    X[:, 0] = 1 + np.spacing(1.0) * rng.integers(0, 600, len(X))
    model = estimator_class(categorical_features=categorical_indices).fit(X, make_target(estimator_class, signal))
    if estimator_class in (tc.ID3Classifier, tc.C45Classifier):
        # These trees divide the weight of a row with a missing value among the children.
        assert_allclose(model.decision_path(X).sum(axis=0).A1, model.tree_.nodes["weight"])
    else:
        for tree, leaves in zip(get_trees(model), model.apply(X).reshape(len(X), -1).T, strict=True):
            expected = np.where(tree.n_children == 0, tree.nodes["n_rows"], 0)
            assert_array_equal(np.bincount(leaves, minlength=len(tree.nodes)), expected)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-200), (0, 1e90), (2e9, 1), (-1e12, 0.5)])
def test_target_is_learned_at_any_scale_and_offset(regressor_class, offset, scale):
    y = np.arange(400) % 4
    X = y[:, None]
    predictions = regressor_class().fit(X, offset + scale * y).predict(X)
    assert_allclose((predictions - offset) / scale, y, atol=0.01)


@pytest.mark.parametrize("scale", [1e-200, 1e-6, 1e90])
def test_predictions_are_invariant_to_feature_and_weight_scale(rng, estimator_class, scale):
    X, signal, _ = make_mixed_dataset(rng, 300)
    y = make_target(estimator_class, signal)
    weights = rng.uniform(1, 3, len(X))
    expected = predict_response(estimator_class(max_depth=3).fit(X, y, weights), X)
    X_scaled = (X + 1000) * scale
    weight_scale = 1 if estimator_class is tc.C45Classifier else scale  # C4.5 treats weights as row counts.
    model = estimator_class(max_depth=3).fit(X_scaled, y, weights * weight_scale)
    assert_allclose(predict_response(model, X_scaled), expected, atol=1e-7)


def test_outlier_target_does_not_prevent_split_with_small_gain(rng):
    X = rng.permutation(1000)[:, None]
    y = np.where(X[:, 0] == 999, 1e30, 1e-9 * (X[:, 0] > 400))
    model = tc.CARTRegressor().fit(X, y)
    assert model.get_n_leaves() == 3
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize(("scale", "weight"), [(1e-200, 1), (1e-160, 1), (1e-90, 1e-200), (1, 5e-324), (1e99, 1e99)])
def test_r_squared_is_invariant_to_target_and_weight_scale(scale, weight):
    X, y = np.arange(4)[:, None], np.arange(4)
    weights = np.full(4, weight)
    model = tc.CARTRegressor(max_depth=1).fit(X, np.c_[y * scale, y])
    assert model.score(X, np.c_[y * scale, y], weights) == pytest.approx(0.8)
    # A constant target that is not predicted exactly scores 0, which halves the mean over the two targets.
    assert model.score(X, np.c_[np.full(4, scale), y], weights) == pytest.approx(0.4)


def test_r_squared_overflows_to_negative_infinity():
    assert tc.CARTRegressor().fit([[0], [1]], [1, 2]).score([[0], [1]], [0, 1e-200]) == -np.inf


@parametrize_models_with_validation
def test_selection_by_validation_loss_is_invariant_to_target_scale(regression_data, make_model):
    X, y = regression_data
    scale = 2.0**-460
    assert_allclose(make_model().fit(X, y * scale).predict(X), make_model().fit(X, y).predict(X) * scale)


@parametrize_models_with_validation
@pytest.mark.parametrize(("scale", "weight"), [(1e-200, 1), (1e-200, 1e99), (1e-90, 1e-200)])
def test_selection_by_validation_loss_raises_if_loss_would_underflow(regression_data, make_model, scale, weight):
    X, y = regression_data
    with pytest.raises(ValueError, match=r"y spans only .* cannot compare its losses"):
        make_model().fit(X, y * scale, weight)


@pytest.mark.parametrize("scale", [2.0**-660, 2.0**-535, 2.0**320])
def test_oob_score_is_invariant_to_target_scale(regression_data, scale):
    X, y = regression_data
    forest = tc.RandomForestRegressor(n_estimators=10, oob_score=True, random_state=0)
    expected = forest.fit(X, y).oob_score_
    assert forest.fit(X, y * scale).oob_score_ == pytest.approx(expected)


@pytest.mark.parametrize("scale", [2.0**-660, 2.0**-535, 2.0**320])
def test_reduced_error_pruning_is_invariant_to_target_scale(regression_data, scale):
    X, y = regression_data

    def count_leaves_after_pruning(target):
        return tc.CARTRegressor().fit(X[:100], target[:100]).prune(X[100:], target[100:]).get_n_leaves()

    assert count_leaves_after_pruning(y * scale) == count_leaves_after_pruning(y)
