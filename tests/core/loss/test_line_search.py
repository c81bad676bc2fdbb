"""The line search for absolute error, quantile and Huber losses finds the optimal value of each leaf."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import treecore as tc
from helpers.oracles.losses import compute_row_losses
from helpers.samples import make_mixed_dataset
from treecore._core.loss.quantiles import QuantileFinder

QUANTILES = [1e-9, 0.03125, 0.25, 0.5, 0.875, 1 - 1e-9]
VALUE_GENERATORS = {
    "continuous": lambda rng, size: rng.normal(size=size),
    "low cardinality": lambda rng, size: rng.integers(0, 3, size).astype(float),
    "constant": lambda rng, size: np.ones(size),
    "sorted": lambda rng, size: np.arange(size, dtype=float),
}


@pytest.mark.parametrize("distribution", VALUE_GENERATORS)
@pytest.mark.parametrize("row_count", [1, 2, 10, 129, 4000, 40_000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_weighted_quantiles_match_quantiles_of_repeated_values(rng, distribution, row_count, is_weighted):
    values = VALUE_GENERATORS[distribution](rng, row_count)
    repeats = rng.geometric(0.3, row_count) ** 2 if is_weighted else np.ones(row_count, int)
    # Division by 3 gives the sums of the weights rounding errors, which must not affect ties.
    finder = QuantileFinder(row_count, repeats / 3 if is_weighted else None, thread_count=2)
    raw = np.zeros(row_count)
    actual = [finder.compute_residual_quantile(values, raw, quantile, absolute=False) for quantile in QUANTILES]
    expected = np.quantile(values.repeat(repeats), QUANTILES, method="averaged_inverted_cdf")
    assert_allclose(actual, expected, rtol=0, atol=1e-15)


def compute_huber_delta(residuals, weights, huber_quantile):
    """Return the weighted quantile of the absolute residuals."""
    magnitudes = abs(residuals)
    order = magnitudes.argsort()
    return magnitudes[order][np.searchsorted(weights[order].cumsum(), huber_quantile * weights.sum())]


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "huber"])
@pytest.mark.parametrize("row_count", [600, 70_000])
def test_each_leaf_value_minimizes_loss(rng, loss, row_count):
    X, signal, _ = make_mixed_dataset(rng, row_count)
    y = np.exp(signal)
    weights = rng.lognormal(size=row_count)
    model = tc.GradientBoostingRegressor(
        auto_tune=False, loss=loss, quantile=0.8, huber_quantile=0.6, n_estimators=2, max_leaf_nodes=6, learning_rate=1
    )
    first_predictions, second_predictions = model.fit(X, y, weights).staged_predict(X)
    parameter = compute_huber_delta(y - first_predictions, weights, 0.6) if loss == "huber" else 0.8

    def compute_leaf_loss(leaf_value, rows):
        return weights[rows] @ compute_row_losses(loss, parameter, y[rows], first_predictions[None, rows] + leaf_value)

    second_tree_leaves = model.apply(X)[:, 1]
    assert len(np.unique(second_tree_leaves)) == 6
    for leaf in np.unique(second_tree_leaves):
        rows = np.flatnonzero(second_tree_leaves == leaf)
        leaf_value = second_predictions[rows[0]] - first_predictions[rows[0]]
        minimum_loss = minimize_scalar(compute_leaf_loss, args=(rows,), tol=1e-12).fun
        assert_allclose(compute_leaf_loss(leaf_value, rows), minimum_loss, rtol=1e-9)
