"""The loss kernels match finite differences of the reference losses, and stay accurate for extreme inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from helpers.oracles.boosting import compute_derivatives
from helpers.oracles.losses import compute_row_losses
from treecore._core.loss import links
from treecore._core.loss.gradients import compute_loss_and_gradients
from treecore._core.loss.multinomial import MultinomialKernel

ROW_COUNT = 9001
STEP_SIZE = 1e-4  # This is the step of the finite differences.
# Each case is a loss, its parameter and its number of outputs.
CONSTANT_HESSIAN_CASES = [("squared_error", 0, 1), ("absolute_error", 0, 1), ("quantile", 0.2, 1), ("huber", 0.7, 1)]
VARIABLE_HESSIAN_CASES = [
    ("tweedie", 1, 1),
    ("tweedie", 1.3, 1),
    ("tweedie", 2, 1),
    ("exponential", 0, 1),
    ("log_loss", 0, 1),
    ("log_loss", 0, 4),
]


@pytest.fixture(params=[False, True], ids=["unweighted", "weighted"])
def weights(request, rng):
    return rng.lognormal(size=ROW_COUNT) if request.param else None


def run_loss_kernel(loss, parameter, y, raw, weights):
    """Return the total loss, the gradients and the hessians. The arrays have the shape of `raw`."""
    if len(raw) == 1:
        gradients, hessians = np.empty((2, *raw.shape))
        total_loss = compute_loss_and_gradients(loss, parameter, y, raw, weights, gradients, hessians, thread_count=2)
    else:
        kernel = MultinomialKernel(y, weights, len(raw), 2)
        total_loss = kernel.compute_loss(raw)
        gradients, hessians = np.stack([kernel.compute_gradients(output) for output in range(len(raw))], axis=1)
    return total_loss, gradients, hessians


def make_targets_and_predictions(rng, loss, output_count):
    if loss in ("log_loss", "exponential"):
        y = rng.integers(0, max(2, output_count), ROW_COUNT, np.int32)
    else:
        y = rng.gamma(2, 1, ROW_COUNT)
    raw = rng.normal(size=(output_count, ROW_COUNT))
    if loss in ("absolute_error", "quantile"):
        raw += 0.01 * np.sign(raw - y)  # These losses are not differentiable at raw == y.
    return y, raw


def compute_weighted_losses(loss, parameter, y, raw, weights):
    losses = compute_row_losses(loss, parameter, y, raw)
    return losses if weights is None else weights * losses


def compute_shifted_losses(loss, parameter, y, raw, weights, shift):
    """Return the weighted row losses after adding `shift` to each output in turn, with the shape of `raw`."""
    output_shifts = shift * np.eye(len(raw))[:, :, None]
    return np.array([compute_weighted_losses(loss, parameter, y, raw + shifts, weights) for shifts in output_shifts])


@pytest.mark.parametrize(("loss", "parameter", "output_count"), CONSTANT_HESSIAN_CASES + VARIABLE_HESSIAN_CASES)
def test_total_loss_matches_reference_up_to_constant(rng, weights, loss, parameter, output_count):
    y, raw = make_targets_and_predictions(rng, loss, output_count)
    perturbed_raw = raw + rng.normal(size=raw.shape)
    total_loss, _, _ = run_loss_kernel(loss, parameter, y, raw, weights)
    perturbed_total_loss, _, _ = run_loss_kernel(loss, parameter, y, perturbed_raw, weights)
    row_losses = compute_weighted_losses(loss, parameter, y, raw, weights)
    perturbed_row_losses = compute_weighted_losses(loss, parameter, y, perturbed_raw, weights)
    assert_allclose(perturbed_total_loss - total_loss, (perturbed_row_losses - row_losses).sum())


@pytest.mark.parametrize(("loss", "parameter", "output_count"), CONSTANT_HESSIAN_CASES + VARIABLE_HESSIAN_CASES)
def test_gradients_match_finite_differences(rng, weights, loss, parameter, output_count):
    y, raw = make_targets_and_predictions(rng, loss, output_count)
    above, below = (
        compute_shifted_losses(loss, parameter, y, raw, weights, shift) for shift in (STEP_SIZE, -STEP_SIZE)
    )
    _, gradients, _ = run_loss_kernel(loss, parameter, y, raw, weights)
    assert_allclose(gradients, (above - below) / (2 * STEP_SIZE), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("loss", "parameter", "output_count"), VARIABLE_HESSIAN_CASES)
def test_hessians_match_finite_differences(rng, weights, loss, parameter, output_count):
    y, raw = make_targets_and_predictions(rng, loss, output_count)
    above, center, below = (
        compute_shifted_losses(loss, parameter, y, raw, weights, shift) for shift in (STEP_SIZE, 0, -STEP_SIZE)
    )
    _, _, hessians = run_loss_kernel(loss, parameter, y, raw, weights)
    assert_allclose(hessians, (above + below - 2 * center) / STEP_SIZE**2, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("output_count", "raw_scale", "absolute_tolerance"), [(1, 100, 0), (5, 5, 1e-13)])
def test_log_loss_derivatives_are_accurate_for_large_raw_predictions(
    rng, weights, output_count, raw_scale, absolute_tolerance
):
    y = rng.integers(0, max(2, output_count), ROW_COUNT, np.int32)
    raw = rng.normal(0, raw_scale, (output_count, ROW_COUNT))
    expected = np.array(compute_derivatives("log_loss", y, raw))
    if weights is not None:
        expected *= weights
    _, gradients, hessians = run_loss_kernel("log_loss", 0, y, raw, weights)
    assert_allclose([gradients, hessians], expected, rtol=1e-13, atol=absolute_tolerance)


@pytest.mark.parametrize(
    ("link", "raw", "expected"),
    [
        ("logistic", [[-1e300, 0, 1e300]], [[1, 0], [0.5, 0.5], [0, 1]]),
        ("softmax", [[1e6], [1e6], [-1e6]], [[0.5, 0.5, 0]]),
    ],
)
def test_probabilities_do_not_overflow_for_extreme_raw_predictions(link, raw, expected):
    assert_allclose(links.Link(link, len(raw))(np.array(raw)), expected, atol=1e-300)


def test_portable_log_and_exp_match_numpy(rng):
    x = np.concatenate([10.0 ** rng.uniform(-299, 299, ROW_COUNT), rng.uniform(0.5, 1, ROW_COUNT), [1.0]])
    assert_allclose(links.log(x), np.log(x), rtol=2e-15)
    assert_allclose(links.exp(np.log(x)), np.exp(np.log(x)), rtol=2e-15)


@pytest.mark.parametrize(
    ("loss", "gradient_shape"), [("huber", (1, 2)), ("tweedie", (1, 3))], ids=["short gradients", "missing hessians"]
)
def test_invalid_output_arrays_raise(loss, gradient_shape):
    with pytest.raises(ValueError, match="shape"):
        compute_loss_and_gradients(
            loss, 1, np.zeros(3), np.zeros((1, 3)), None, np.zeros(gradient_shape), hessians=None, thread_count=1
        )
