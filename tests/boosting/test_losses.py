"""The built-in losses are as accurate as those of other libraries, and have the expected invariances."""

import lightgbm
import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose

import treecore as tc
from helpers.oracles.losses import compute_row_losses
from helpers.samples import LOSSES, make_boosting_task, make_mixed_dataset

QUANTILE_BASED_LOSSES = ["absolute_error", "huber", "quantile"]
LOG_LINK_LOSSES = ["poisson", "gamma", "tweedie"]


def make_smooth_signal(rng, row_count):
    """Return X and a noise-free target."""
    X = rng.uniform(-1, 1, (row_count, 4))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]


def predict_raw(model, X):
    """Return the predictions before the link function. A model with the identity link has no `decision_function`."""
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize(
    ("loss", "loss_parameter"), [("absolute_error", None), ("huber", 1), ("quantile", 0.9), ("exponential", None)]
)
def test_loss_is_as_accurate_as_scikit_learn(rng, loss, loss_parameter):
    X, signal = make_smooth_signal(rng, 24_000)
    y = signal + 0.5 * rng.standard_t(3, len(X))
    params = {"loss": loss, "max_depth": 3, "min_samples_leaf": 20}
    if loss == "exponential":
        y = (y > 0).astype(int)
        model = tc.GradientBoostingClassifier(auto_tune=False, **params)
        baseline = sklearn.ensemble.GradientBoostingClassifier(**params)
    else:
        model = tc.GradientBoostingRegressor(auto_tune=False, quantile=0.9, **params)
        baseline = sklearn.ensemble.GradientBoostingRegressor(alpha=0.9, **params)

    def compute_test_loss(estimator):
        raw = predict_raw(estimator.fit(X[:4000], y[:4000]), X[4000:])
        return compute_row_losses(loss, loss_parameter, y[4000:], raw[None]).mean()

    assert compute_test_loss(model) < 1.01 * compute_test_loss(baseline)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("gamma", 2), ("tweedie", 1.5)])
@pytest.mark.parametrize("train_row_count", [3000, 40_000])
@pytest.mark.parametrize("has_low_mean", [False, True], ids=["moderate_mean", "low_mean"])
def test_log_link_loss_is_as_accurate_as_lightgbm(rng, loss, power, train_row_count, has_low_mean):
    X, log_mean = make_smooth_signal(rng, 70_000)
    if has_low_mean:
        log_mean = 2 * X[:, 0] - 1.5  # Most of the counts are then zero.
    counts = rng.poisson(np.exp(log_mean))
    y = {"poisson": counts, "gamma": rng.gamma(2, np.exp(log_mean)), "tweedie": rng.gamma(2 * counts, 1)}[loss]

    def compute_test_loss(estimator):
        predictions = estimator.fit(X[:train_row_count], y[:train_row_count]).predict(X[40_000:])
        return compute_row_losses("tweedie", power, y[40_000:], np.log(predictions)[None]).mean()

    model = tc.GradientBoostingRegressor(auto_tune=False, loss=loss)
    baseline = lightgbm.LGBMRegressor(objective=loss, verbose=-1, n_jobs=1)
    assert compute_test_loss(model) < 1.01 * compute_test_loss(baseline)


@pytest.mark.parametrize("loss", LOSSES)
def test_loss_supports_sampling_weights_early_stopping_and_monotonic_constraints_together(rng, loss):
    X, signal, categorical_indices = make_mixed_dataset(rng, 1500, category_counts=(5, 50))
    model, y, fit_params = make_boosting_task(loss, signal - 0.4 * np.nan_to_num(X[:, 1]) ** 1.3)
    weights = rng.lognormal(size=len(X))
    weights[rng.random(len(X)) >= 0.9] = 0
    monotonic_cst = {0: 1, 1: -1}
    model.set_params(
        n_estimators=400,
        learning_rate=0.3,
        subsample=0.7,
        max_features=0.8,
        monotonic_cst=monotonic_cst,
        early_stopping=True,
        categorical_features=categorical_indices,
        random_state=0,
    )
    model.fit(X, y, weights, **fit_params)
    assert model.n_estimators_ > 1
    assert model.n_estimators_ == model.validation_loss_.argmin() + 1
    assert len(model.validation_loss_) == model.n_estimators_ + model.n_iter_no_change
    assert model.train_loss_[-1] < model.train_loss_[0]
    for feature, sign in monotonic_cst.items():
        # The grid varies one feature over 120 values for each of 150 rows.
        grid = X[:150, None].repeat(120, axis=1)
        grid[:, :, feature] = np.linspace(-4, 6, 120)
        scores = predict_raw(model, grid.reshape(-1, 5)).reshape(150, 120, -1)
        increments = sign * np.diff(scores, axis=1)
        assert increments.min() >= 0
        assert increments.max() > 0


@pytest.mark.parametrize("loss", QUANTILE_BASED_LOSSES + LOG_LINK_LOSSES)
@pytest.mark.parametrize("target_scale", [2.0**-60, 2.0**60])
def test_predictions_are_equivariant_to_target_scale(rng, loss, target_scale):
    X, signal, _ = make_mixed_dataset(rng, 500)
    model, y, _ = make_boosting_task(loss, signal)
    expected = model.set_params(n_estimators=10).fit(X, y).predict(X)
    assert_allclose(model.fit(X, y * target_scale).predict(X) / target_scale, expected, rtol=1e-6)


@pytest.mark.parametrize("loss", [*QUANTILE_BASED_LOSSES, *LOG_LINK_LOSSES, "exponential"])
def test_integer_weights_are_equivalent_to_repeated_rows(rng, loss):
    X, signal, _ = make_mixed_dataset(rng, 300)
    model, y, _ = make_boosting_task(loss, signal)
    weights = rng.integers(0, 4, len(X))
    model.set_params(n_estimators=4, min_samples_leaf=1, max_leaf_nodes=4)
    expected = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).train_loss_
    assert_allclose(model.fit(X, y, weights).train_loss_, expected)


@pytest.mark.parametrize("loss", QUANTILE_BASED_LOSSES)
def test_quantile_based_loss_learns_mostly_constant_target(loss):
    X = np.arange(2000)[:, None]
    model = tc.GradientBoostingRegressor(auto_tune=False, loss=loss).fit(X, X[:, 0] > 1900)
    assert_allclose(model.predict([[9], [1990]]), [0, 1], atol=0.01)


def test_huber_validation_loss_is_comparable_across_iterations(rng):
    X = rng.normal(size=(3000, 4))
    y = np.where(X[:, 0] > 1.5, 100 + rng.normal(size=3000), 0)
    model = tc.GradientBoostingRegressor(auto_tune=False, loss="huber", early_stopping=True)
    model.fit(X[:2000], y[:2000], X_val=X[2000:], y_val=y[2000:])
    # An iteration reduces each residual by at most 10%. With a fixed delta, it reduces the loss by less than 20%.
    assert (model.validation_loss_[1:] / model.validation_loss_[:-1]).min() > 0.8
    assert model.n_estimators_ > 50


def test_poisson_loss_does_not_overflow_on_rare_large_counts():
    y = np.where(np.arange(3000) < 20, 1e9, 0)
    model = tc.GradientBoostingRegressor(auto_tune=False, loss="poisson", learning_rate=0.5).fit(y[:, None], y)
    assert_allclose(model.predict([[1e9], [0]]), [1e9, 0], rtol=1e-6, atol=1e-3)


@pytest.mark.parametrize("auto_tune", [False, True])
@pytest.mark.parametrize(("loss", "power"), [("poisson", 1.5), ("tweedie", 1.2), ("tweedie", 1.8), ("gamma", 1.5)])
def test_log_link_predictions_sum_to_observed_total(rng, loss, power, auto_tune):
    X = rng.normal(size=(800, 4))
    weights = rng.uniform(0.5, 2, 800)
    offset = rng.normal(size=800)
    y = np.exp(X[:, 0] + offset) * rng.lognormal(0, 1, 800)
    if loss != "gamma":  # The gamma loss requires positive targets.
        y[rng.random(800) >= 0.2] = 0
    model = tc.GradientBoostingRegressor(loss=loss, tweedie_power=power, auto_tune=auto_tune, n_estimators=20)
    totals = [weights @ stage for stage in model.fit(X, y, weights, offset=offset).staged_predict(X, offset)]
    assert_allclose(totals, np.full(20, weights @ y))


def test_multiple_quantiles_have_nominal_coverage_and_never_cross(rng):
    X, signal = make_smooth_signal(rng, 16_000)
    y = 1e4 * (signal + (1.2 + X[:, 3]) * rng.normal(size=len(X)))
    quantiles = [0.9, 0.1, 0.5, 0.52]  # The list is unsorted, and its last two values are close enough to cross.
    model = tc.GradientBoostingRegressor(auto_tune=False, loss="quantile", quantile=quantiles, max_depth=3)
    predictions = model.fit(X[:8000], y[:8000]).predict(X[8000:])
    assert_allclose((y[8000:, None] <= predictions).mean(axis=0), quantiles, atol=0.025)
    order = np.argsort(quantiles)
    assert np.diff(predictions[:, order]).min() >= 0
    assert np.diff(np.vstack(list(model.staged_predict(X[:50])))[:, order]).min() >= 0
    assert model.score(X[8000:], y[8000:]) > 0.2


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -2], "y is -2 in row 1, but loss='poisson' needs targets >= 0"),
        ("tweedie", [0, 0], "y is all zero"),
        ("gamma", [1, 0], "y is 0 in row 1, but loss='gamma' needs targets > 0"),
    ],
)
def test_target_outside_domain_of_loss_raises(loss, y, message):
    with pytest.raises(ValueError, match=message):
        tc.GradientBoostingRegressor(auto_tune=False, loss=loss).fit([[0], [1]], y)


def test_exponential_loss_rejects_multiclass_target():
    with pytest.raises(ValueError, match="y has 3 classes"):
        tc.GradientBoostingClassifier(auto_tune=False, loss="exponential").fit([[0], [1], [2]], [0, 1, 2])


def test_exponential_loss_predicts_class_priors_for_constant_feature():
    model = tc.GradientBoostingClassifier(auto_tune=False, loss="exponential").fit(np.zeros((4, 1)), [0, 1, 1, 1])
    assert_allclose(model.predict_proba([[0]]), [[0.25, 0.75]])
