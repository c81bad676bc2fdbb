"""Gradient boosting adds the `offset` argument to the raw predictions in fitting, validation and prediction."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import treecore as tc
from helpers.oracles.losses import compute_row_losses
from helpers.samples import make_boosting_task, make_mixed_dataset

# This maps each loss to the name and the parameter that `compute_row_losses` takes for it.
ORACLE_ARGUMENTS = {
    "squared_error": ("squared_error", None),
    "absolute_error": ("absolute_error", None),
    "log_loss": ("log_loss", None),
    "exponential": ("exponential", None),
    "poisson": ("tweedie", 1),
    "tweedie": ("tweedie", 1.5),
    "gamma": ("tweedie", 2),
    "quantile": ("quantile", 0.5),
}


def make_offset_task(rng, loss):
    """Return an estimator, X, y, sample weights and offsets for 700 rows."""
    X, signal, _ = make_mixed_dataset(rng, 700)
    model, y, _ = make_boosting_task(loss, signal)
    model.set_params(n_estimators=3)
    if loss == "quantile":
        model.set_params(quantile=0.5)
    weights = rng.uniform(1, 3, 700)
    return model, X, y, weights, rng.normal(size=700)


@pytest.fixture
def exposure_dataset(rng):
    """Return X, counts and exposures. The exposure explains most of the variance of the counts."""
    X = rng.integers(0, 2, (3000, 1))
    exposure = rng.uniform(1, 365, 3000)
    return X, rng.poisson(exposure * (1 + X[:, 0])), exposure


@pytest.fixture
def poisson_regressor():
    return tc.GradientBoostingRegressor(auto_tune=False, loss="poisson")


@pytest.mark.parametrize("loss", ORACLE_ARGUMENTS)
def test_predictions_and_reported_losses_include_offset(rng, loss):
    model, X, y, weights, offset = make_offset_task(rng, loss)
    validation = {"X_val": X[500:], "y_val": y[500:], "sample_weight_val": weights[500:], "offset_val": offset[500:]}
    model.fit(X[:500], y[:500], weights[:500], offset=offset[:500], **validation)
    predict_raw = getattr(model, "decision_function", model.predict)
    raw = predict_raw(X, offset)
    assert_allclose(raw, predict_raw(X, 0) + offset, atol=1e-12)
    losses = compute_row_losses(*ORACLE_ARGUMENTS[loss], y, raw[None])
    assert_allclose(model.train_loss_[-1], np.average(losses[:500], weights=weights[:500]))
    assert_allclose(model.validation_loss_[-1], np.average(losses[500:], weights=weights[500:]))


@pytest.mark.parametrize("loss", ORACLE_ARGUMENTS)
def test_base_score_minimizes_weighted_loss_with_offset(rng, loss):
    model, X, y, weights, offset = make_offset_task(rng, loss)
    model.set_params(min_samples_leaf=1.0).fit(X, y, weights, offset=offset)  # No split is possible.
    base_score = model._state.model.ensemble.base_scores

    def compute_total_loss(score):
        return weights @ compute_row_losses(*ORACLE_ARGUMENTS[loss], y, score + offset[None])

    assert compute_total_loss(base_score) < compute_total_loss(base_score - 1e-4)
    assert compute_total_loss(base_score) < compute_total_loss(base_score + 1e-4)


def test_log_exposure_offset_scales_predicted_counts(rng, poisson_regressor):
    X = rng.integers(0, 2, (20_000, 1))
    exposure = rng.uniform(0.1, 5, 20_000)
    poisson_regressor.fit(X, rng.poisson(exposure * (1 + X[:, 0])), offset=np.log(exposure))
    assert_allclose(poisson_regressor.predict([[0], [1]], offset=np.log(10)), [10, 20], rtol=0.02)


def test_exposure_passed_without_logarithm_raises(exposure_dataset, poisson_regressor):
    X, y, exposure = exposure_dataset
    with pytest.raises(ValueError, match="Pass the log of an exposure"):
        poisson_regressor.fit(X, y, offset=exposure)


def test_score_requires_offset_after_fit_with_offset(exposure_dataset, poisson_regressor):
    X, y, exposure = exposure_dataset
    poisson_regressor.fit(X, y, offset=np.log(exposure))
    with pytest.raises(ValueError, match="offset is required because it was passed to fit"):
        poisson_regressor.score(X, y)


def test_metadata_routing_passes_offset_to_fit_score_and_predict(exposure_dataset, poisson_regressor):
    X, y, exposure = exposure_dataset
    offset = np.log(exposure)
    model = poisson_regressor.fit(X, y, offset=offset)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(offset=True).set_score_request(offset=True).set_predict_request(offset=True)
        assert cross_val_score(model, X, y, params={"offset": offset}).min() > 0.98
        assert_array_equal(make_pipeline(model).predict(X, offset=offset), model.predict(X, offset))


@pytest.mark.parametrize(
    ("task_name", "offset_shape"),
    [
        ("poisson", (200,)),
        ("custom", (200,)),
        ("log_loss", (200,)),
        ("three classes", (200, 3)),
        ("lambdamart", (200,)),
    ],
    ids=["poisson", "custom", "binary", "multiclass", "lambdamart"],
)
def test_every_prediction_method_requires_offset_after_fit_with_offset(rng, task_name, offset_shape):
    X, signal, _ = make_mixed_dataset(rng, 200)
    model, y, fit_params = make_boosting_task(task_name, signal)
    model.set_params(n_estimators=2).fit(X, y, offset=0.5, **fit_params)
    if isinstance(model, tc.GradientBoostingRegressor):
        model.calibrate(X, y, offset=0.5)
    # The methods are found by introspection, so that the test also covers new ones.
    prefixes = ("predict", "staged_", "decision")
    method_names = {name for name in dir(model) if name.startswith(prefixes) and hasattr(model, name)}
    assert {"predict", "staged_predict"} <= method_names
    for name in sorted(method_names):
        method = getattr(model, name)
        assert_array_equal(list(method(X, offset=0)), list(method(X, offset=np.zeros(offset_shape))), err_msg=name)
        with pytest.raises(ValueError, match="offset=0"):
            method(X)


def test_named_scorer_raises_instead_of_dropping_offset(rng, poisson_regressor):
    X, y = rng.normal(size=(100, 1)), rng.poisson(20, 100)
    poisson_regressor.set_params(n_estimators=2)
    with pytest.raises(ValueError, match="named scorer"):
        cross_val_score(poisson_regressor, X, y, params={"offset": np.ones(100)}, scoring="r2", error_score="raise")


@pytest.mark.parametrize(
    ("offset", "message"), [([0, np.inf], "offset is inf in row 1"), ([[0, 0], [0, 0]], "offset has 2 columns")]
)
def test_invalid_offset_raises(offset, message):
    with pytest.raises(ValueError, match=message):
        tc.GradientBoostingRegressor(auto_tune=False).fit([[0], [1]], [0, 1], offset=offset)
