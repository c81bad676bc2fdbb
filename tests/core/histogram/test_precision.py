"""With quantized gradients, the loss is at most 1% higher than that of a float64 reference implementation.

The datasets are large enough for the packed histogram format to be used wherever the gradients allow it. The first
half of each dataset is the training set, and the second half is the test set.
"""

import numpy as np
import pytest

import treecore as tc
from helpers.oracles.boosting import compute_reference_predictions
from helpers.oracles.losses import compute_row_losses

ROW_COUNT = 40_000


@pytest.fixture
def dataset(rng):
    """Return X and a noise-free target."""
    X = rng.uniform(-1, 1, (ROW_COUNT, 3))
    return X, 2 * X[:, 0] + np.sin(3 * X[:, 1]) * X[:, 2]


def make_regressor():
    return tc.GradientBoostingRegressor(auto_tune=False, n_estimators=60, max_leaf_nodes=12)


def make_classifier(n_estimators=60, max_leaf_nodes=12, **params):
    return tc.GradientBoostingClassifier(
        auto_tune=False, n_estimators=n_estimators, max_leaf_nodes=max_leaf_nodes, **params
    )


def assert_loss_matches_reference(model, X, y, weights=None, **extra_subsets):
    """Fit `model`, and compare its loss on the training set, on the test set and on each extra subset of the rows."""
    train_rows = slice(len(X) // 2)
    test_rows = slice(len(X) // 2, None)
    train_weights = None if weights is None else weights[train_rows]
    model.fit(X[train_rows], y[train_rows], train_weights)
    raw = model.predict(X) if model.loss == "squared_error" else model.decision_function(X)
    reference_raw = compute_reference_predictions(model, X[train_rows], y[train_rows], train_weights, X[test_rows])
    row_losses = [compute_row_losses(model.loss, None, y, predictions[None]) for predictions in (raw, reference_raw)]
    for name, rows in {"train": train_rows, "test": test_rows, **extra_subsets}.items():
        subset_weights = None if weights is None else weights[rows]
        loss, reference_loss = (np.average(losses[rows], weights=subset_weights) for losses in row_losses)
        assert loss <= 1.01 * reference_loss, name


def test_loss_matches_reference_with_balanced_classes(rng, dataset):
    X, signal = dataset
    y = (signal > rng.logistic(size=ROW_COUNT)).astype(int)
    assert_loss_matches_reference(make_classifier(), X, y)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_loss_matches_reference_with_lognormal_target(rng, dataset, is_weighted):
    X, signal = dataset
    standardized_target = signal / signal.std() * 0.95 + 0.31 * rng.normal(size=ROW_COUNT)
    weights = rng.uniform(1, 2, ROW_COUNT) if is_weighted else None
    assert_loss_matches_reference(make_regressor(), X, np.exp(3 * standardized_target), weights)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_loss_matches_reference_with_extreme_target_outlier(rng, dataset, is_weighted):
    X, signal = dataset
    y = signal + 0.1 * rng.normal(size=ROW_COUNT)
    X[0] = 0.99
    y[0] = 1e6
    weights = rng.uniform(1, 2, ROW_COUNT) if is_weighted else None
    # The outlier dominates the total loss, which would hide a loss of precision in the other rows.
    assert_loss_matches_reference(make_regressor(), X, y, weights, far_from_outlier=(X < 0.5).all(axis=1))


@pytest.mark.parametrize("make_model", [make_regressor, make_classifier])
def test_loss_matches_reference_with_weights_over_12_orders_of_magnitude(rng, dataset, make_model):
    X, signal = dataset
    model = make_model()
    y = signal + rng.logistic(size=ROW_COUNT)
    if model.loss == "log_loss":
        y = (y > 0).astype(int)
    assert_loss_matches_reference(model, X, y, 10.0 ** rng.uniform(-6, 6, ROW_COUNT))


def test_loss_matches_reference_with_one_positive_in_10000_rows(rng):
    X = rng.normal(size=(400_000, 2))
    score = X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=len(X))
    y = (score > np.quantile(score, 0.9999)).astype(int)
    assert_loss_matches_reference(make_classifier(n_estimators=30, max_leaf_nodes=6), X, y)


def test_loss_matches_reference_with_separable_classes_after_1000_iterations(rng):
    X = rng.integers(0, 16, (ROW_COUNT, 2)).astype(float)
    y = (X[:, 0] + X[:, 1] > 15).astype(int)
    assert_loss_matches_reference(make_classifier(n_estimators=1000, max_leaf_nodes=4), X, y)


@pytest.mark.parametrize("l2_regularization", [0.1, 1, 100])
def test_loss_matches_reference_with_nearly_separable_classes_and_l2_regularization(rng, l2_regularization):
    X = rng.integers(0, 16, (ROW_COUNT, 2)).astype(float)
    y = (X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=ROW_COUNT) > 25).astype(int)
    model = make_classifier(n_estimators=300, max_leaf_nodes=4, l2_regularization=l2_regularization)
    assert_loss_matches_reference(model, X, y)


def test_loss_matches_reference_with_few_rows_and_many_features(rng):
    X = rng.integers(0, 16, (6000, 50)).astype(float)
    y = (X[:, :4].sum(axis=1) - 30 > 3 * rng.logistic(size=len(X))).astype(int)
    assert_loss_matches_reference(make_classifier(n_estimators=30, max_leaf_nodes=6), X, y)
