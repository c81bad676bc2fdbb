"""The public kernels for gradients and prediction updates match their NumPy formulas."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from treecore import kernels


def compute_tweedie_derivatives(y, raw, power):
    mean_term = np.exp((2 - power) * raw)
    target_term = y * np.exp((1 - power) * raw)
    return mean_term - target_term, (2 - power) * mean_term + (power - 1) * target_term


@pytest.mark.parametrize(
    ("loss", "parameter", "compute_derivatives"),
    [
        ("squared_error", None, lambda y, raw: (raw - y, 1)),
        ("absolute_error", None, lambda y, raw: (np.sign(raw - y), 1)),
        ("quantile", 0.8, lambda y, raw: ((raw > y) - 0.8, 1)),
        ("huber", 0.5, lambda y, raw: (np.clip(raw - y, -0.5, 0.5), 1)),
        ("poisson", None, partial(compute_tweedie_derivatives, power=1)),
        ("gamma", None, partial(compute_tweedie_derivatives, power=2)),
        ("tweedie", 1.3, partial(compute_tweedie_derivatives, power=1.3)),
        ("log_loss", None, lambda y, raw: (1 / (1 + np.exp(-raw)) - y, 1 / (2 + 2 * np.cosh(raw)))),
        ("exponential", None, lambda y, raw: ((1 - 2 * y) * np.exp((1 - 2 * y) * raw), np.exp((1 - 2 * y) * raw))),
    ],
)
@pytest.mark.parametrize("row_count", [0, 5, 2500])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_derivatives_match_formula(rng, loss, parameter, compute_derivatives, row_count, is_weighted):
    y = rng.integers(0, 2, row_count)
    raw = rng.normal(size=row_count)
    weights = rng.integers(0, 4, row_count) / 2 if is_weighted else None
    effective_weights = weights if is_weighted else np.ones(row_count)
    expected = [effective_weights * derivative for derivative in compute_derivatives(y, raw)]
    actual = kernels.compute_gradients(y, raw, loss, parameter=parameter, weights=weights)
    assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)


def test_multiclass_derivatives_match_softmax_formula(rng):
    y = rng.integers(0, 4, 2500)
    raw = rng.normal(size=(4, 2500))
    weights = rng.random(2500)
    probabilities = np.exp(raw) / np.exp(raw).sum(axis=0)
    gradients, hessians = kernels.compute_gradients(y, raw, "log_loss", weights=weights)
    assert_allclose(gradients, weights * (probabilities - np.eye(4)[:, y]), rtol=1e-12)
    assert_allclose(hessians, weights * probabilities * (1 - probabilities), rtol=1e-12)


@pytest.fixture
def raw(rng):
    return rng.normal(size=3000)


@pytest.fixture
def rows(rng):
    """Return row indices with duplicates."""
    return rng.integers(0, 3000, 2000)


def test_add_step_returns_updated_copy(raw, rows):
    original, expected = raw.copy(), raw.copy()
    np.add.at(expected, rows, 0.3)
    assert_array_equal(kernels.add_step(raw, rows, 0.3), expected)
    assert_array_equal(raw, original)


def test_add_step_updates_in_place(raw, rows):
    expected = raw.copy()
    np.add.at(expected, rows, 0.3)
    assert kernels.add_step(raw, rows, 0.3, out=raw) is raw
    assert_array_equal(raw, expected)


def test_add_step_leaves_out_unchanged_if_last_row_is_invalid(raw, rows):
    original = raw.copy()
    with pytest.raises(ValueError, match=r"rows\[2000\] is 3000"):
        kernels.add_step(raw, [*rows, 3000], 0.3, out=raw)
    assert_array_equal(raw, original)
