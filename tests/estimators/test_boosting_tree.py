"""BoostingTreeRegressor fits each tree to the residuals of the previous trees, as in the textbook algorithm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers.samples import get_trees, make_mixed_dataset

# This is the dataset of example 8.2 in Li Hang, Statistical Learning Methods.
TEXTBOOK_X = np.arange(1, 11)[:, None]
TEXTBOOK_Y = [5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05]


def test_textbook_example():
    """The book rounds its intermediate results, and the expected values here do not."""
    model = tc.BoostingTreeRegressor(n_estimators=6).fit(TEXTBOOK_X, TEXTBOOK_Y)
    assert [tree.nodes["threshold"][0] for tree in get_trees(model)] == [6.5, 3.5, 6.5, 4.5, 6.5, 2.5]
    left_values, right_values = np.transpose([stump.predict([[1], [10]]) for stump in model.estimators_])
    assert left_values.round(6).tolist() == [6.236667, -0.513333, 0.146667, -0.160833, 0.071481, -0.150648]
    assert right_values.round(6).tolist() == [8.9125, 0.22, -0.22, 0.107222, -0.107222, 0.037662]
    assert model.train_loss_.round(6).tolist() == [1.930008, 0.800675, 0.478008, 0.305559, 0.228915, 0.172178]
    expected_predictions = [5.63, 5.63, 5.81831, 6.551644, 6.819699, 6.819699, 8.950162, 8.950162, 8.950162, 8.950162]
    assert model.predict(TEXTBOOK_X).round(6).tolist() == expected_predictions


@pytest.mark.parametrize(("params", "expected_count"), [({"tol": 0.5}, 3), ({"tol": 9}, 1), ({"n_estimators": 7}, 7)])
def test_fit_stops_at_tol_or_n_estimators(params, expected_count):
    assert tc.BoostingTreeRegressor(**params).fit(TEXTBOOK_X, TEXTBOOK_Y).n_estimators_ == expected_count


def test_fit_stops_when_residuals_are_zero():
    assert tc.BoostingTreeRegressor(max_depth=None).fit(TEXTBOOK_X, TEXTBOOK_Y).train_loss_.tolist() == [0]


def test_stages_match_reference_residual_loop(rng):
    # The features have too few categories for the gain discount, which applies only to trees in an ensemble.
    X, y, categorical_indices = make_mixed_dataset(rng, 300, category_counts=(5, 8))
    weights = rng.integers(0, 4, 300)
    params = {"max_depth": 2, "min_samples_leaf": 9, "categorical_features": categorical_indices}
    predictions = np.zeros(300)
    expected_stages = []
    for _ in range(5):
        predictions = predictions + tc.CARTRegressor(**params).fit(X, y - predictions, weights).predict(X)
        expected_stages.append(predictions)

    model = tc.BoostingTreeRegressor(n_estimators=5, **params).fit(X, y, weights)
    actual_stages = list(model.staged_predict(X))
    assert_allclose(actual_stages, expected_stages)
    assert_array_equal(model.predict(X), actual_stages[-1])
    assert_allclose(model.train_loss_, [weights @ (y - stage) ** 2 for stage in expected_stages])


def test_multi_output_train_loss_is_in_original_target_units(rng):
    X, signal, _ = make_mixed_dataset(rng, 300)
    y = np.column_stack([signal, 50 * signal**2])
    weights = rng.integers(0, 4, 300)
    model = tc.BoostingTreeRegressor(n_estimators=5).fit(X, y, weights)
    assert model.n_estimators_ == 5
    assert_allclose(model.train_loss_, [weights @ ((y - stage) ** 2).sum(axis=1) for stage in model.staged_predict(X)])
