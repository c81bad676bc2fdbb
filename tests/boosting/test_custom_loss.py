"""A custom loss matches the built-in losses, converges when its hessians vanish, and has its results validated."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers.oracles.losses import compute_row_losses
from helpers.samples import make_mixed_dataset

# Each function maps raw - y to the gradients and the hessians.
VANISHING_HESSIAN_DERIVATIVES = {
    "log_cosh": lambda error: (np.tanh(error), 1 - np.tanh(error) ** 2),
    "pseudo_huber": lambda error: (error / np.hypot(1, error), np.hypot(1, error) ** -3),
    "huber": lambda error: (error.clip(-1, 1), abs(error) < 1),
    "underestimated_hessian": lambda error: (error, 1e-3),
}


class PoissonLoss:
    def gradients(self, y, raw):
        return np.exp(raw) - y, np.exp(raw)

    def loss(self, y, raw):
        return compute_row_losses("tweedie", 1, y, raw[None])

    def link(self, raw):
        return np.exp(raw)


class LogLoss:
    """The binary or multiclass log loss, without the optional `loss` method."""

    def gradients(self, y, raw):
        if raw.ndim == 1:
            probabilities = 1 / (1 + np.exp(-raw))
            indicators = y
        else:
            probabilities = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
            indicators = np.eye(raw.shape[1])[y]
        return probabilities - indicators, probabilities * (1 - probabilities)


@pytest.mark.parametrize("loss_name", VANISHING_HESSIAN_DERIVATIVES)
@pytest.mark.parametrize("target_scale", [3, 30])
def test_loss_with_vanishing_hessians_converges_under_monotonic_constraint(rng, loss_name, target_scale):
    X = rng.uniform(-1, 1, (400, 2))
    y = target_scale * X[:, 0]
    loss = SimpleNamespace(gradients=lambda y, raw: VANISHING_HESSIAN_DERIVATIVES[loss_name](raw - y))
    model = tc.GradientBoostingRegressor(loss=loss, monotonic_cst={0: 1}).fit(X, y)
    assert model.score(X, y) > 0.98
    grid = np.column_stack([np.linspace(-1, 1, 99), np.zeros(99)])
    assert np.diff(model.predict(grid)).min() >= 0


def test_custom_softmax_loss_does_not_diverge_on_rare_classes(rng):
    def compute_derivatives(y, raw):
        probabilities = np.exp(raw - raw.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities - np.eye(12)[y], probabilities * (1 - probabilities)

    X = rng.normal(size=(1500, 2))
    rare_labels = 2 + np.arange(30) % 10
    common_labels = X[30:, 0] + 0.3 * rng.normal(size=1470) > 0
    y = np.concatenate([rare_labels, common_labels])
    loss = SimpleNamespace(gradients=compute_derivatives)
    model = tc.GradientBoostingClassifier(loss=loss, n_estimators=15, learning_rate=0.3).fit(X, y)
    likelihoods = model.predict_proba(X)[np.arange(len(y)), y]
    prior_likelihoods = np.bincount(y)[y] / len(y)
    assert np.log(likelihoods + 1e-15).mean() > np.log(prior_likelihoods).mean()


@pytest.mark.parametrize("target_scale", [1, 1e6])
def test_poisson_iteration_equals_custom_loss_iteration_rescaled_to_observed_total(rng, target_scale):
    X, signal, _ = make_mixed_dataset(rng, 500)
    y = target_scale * rng.poisson(np.exp(signal / 2))
    weights = rng.uniform(1, 3, len(X))
    built_in = tc.GradientBoostingRegressor(auto_tune=False, loss="poisson", n_estimators=10).fit(X, y, weights)
    # The built-in loss halves the Newton step and clips it at 2. These parameters have the same effect.
    custom = tc.GradientBoostingRegressor(
        auto_tune=False, loss=PoissonLoss(), n_estimators=1, learning_rate=0.05, max_leaf_step=4
    )
    stages = list(built_in.staged_predict(X))
    assert len(stages) == 10
    previous = np.full(len(y), np.average(y, weights=weights))
    for actual in stages:
        offset = np.log(previous)
        custom.fit(X, y, weights, offset=offset, X_val=X, y_val=y, offset_val=offset)
        unscaled = pickle.loads(pickle.dumps(custom)).predict(X, offset)
        assert_allclose(actual, unscaled * (weights @ y) / (weights @ unscaled))
        assert_allclose(custom.validation_loss_, compute_row_losses("tweedie", 1, y, np.log(unscaled)[None]).mean())
        previous = actual


@pytest.mark.parametrize("labels", [["a", "b"], ["a", "b", "c"]], ids=["binary", "multiclass"])
def test_custom_log_loss_matches_built_in_log_loss(rng, labels):
    X = rng.normal(size=(300, 2))
    y = rng.choice(labels, 300)
    params = {"auto_tune": False, "n_estimators": 5, "max_leaf_step": 5}
    custom = tc.GradientBoostingClassifier(loss=LogLoss(), **params).fit(X, y)
    built_in = tc.GradientBoostingClassifier(loss="log_loss", **params).fit(X, y)
    assert_allclose(custom.predict_proba(X), built_in.predict_proba(X))
    assert_array_equal(custom.predict(X), built_in.predict(X))


@pytest.mark.parametrize("labels", [["a", "b"], ["a", "b", "c"]], ids=["binary", "multiclass"])
def test_early_stopping_requires_loss_method(rng, labels):
    model = tc.GradientBoostingClassifier(auto_tune=False, loss=LogLoss(), early_stopping=True)
    with pytest.raises(ValueError, match=r"method loss\(y, raw\)"):
        model.fit(rng.normal(size=(300, 2)), rng.choice(labels, 300))


def test_start_method_sets_base_score():
    loss = SimpleNamespace(start=lambda y, weights: 7, gradients=lambda y, raw: (raw - y, 1))
    model = tc.GradientBoostingRegressor(auto_tune=False, loss=loss, n_estimators=1, learning_rate=0.5)
    # One iteration moves the prediction halfway from the base score 7 to the target 9.
    assert model.fit([[0]], [9]).predict([[0]]).tolist() == [8]


@pytest.mark.parametrize("estimator_class", [tc.GradientBoostingRegressor, tc.GradientBoostingClassifier])
def test_negated_gradient_raises(estimator_class):
    loss = SimpleNamespace(gradients=lambda y, raw: (y - raw, 1))
    with pytest.raises(ValueError, match="not its negative"):
        estimator_class(loss=loss).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("gradients", "error_type", "message"),
    [
        pytest.param(lambda y, raw: raw, TypeError, r"return \(gradients, hessians\)", id="no_hessians"),
        pytest.param(lambda y, raw: (raw[:1], 1), ValueError, r"the shape \(1,\)", id="wrong_shape"),
        pytest.param(lambda y, raw: (raw * np.nan, 1), ValueError, "not finite", id="nan_gradients"),
        pytest.param(lambda y, raw: (1, 0), ValueError, "all zero", id="zero_hessians"),
        pytest.param(lambda y, raw: raw.fill(0), ValueError, "read-only", id="mutates_argument"),
    ],
)
def test_invalid_gradients_method_raises(gradients, error_type, message):
    model = tc.GradientBoostingRegressor(auto_tune=False, loss=SimpleNamespace(gradients=gradients))
    with pytest.raises(error_type, match=message):
        model.fit([[0], [1], [2]], [0, 1, 2])
