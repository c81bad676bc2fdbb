"""One trial of `auto_tune`, which cross-validates fixed parameters until more iterations are of no use."""

import math
from typing import NamedTuple

from treecore._boosting.cross_validation import CrossValidator
from treecore._boosting.params import BoostingParams
from treecore._utils.progress import ProgressBar

# A trial stops after this many iterations without improvement, or this fraction of its best iteration count if larger.
_MIN_ITERATIONS_NO_CHANGE = 10
_FRACTION_NO_CHANGE = 0.3
# An improvement is ignored if it is below this fraction of both the loss and its decrease since the first iteration.
_RELATIVE_TOLERANCE = 1e-3
# A model underfits if the second half of the trial gained more than this fraction, in the same sense.
_MIN_UNDERFIT_GAIN = 0.01
_MIN_EXTRAPOLATED_ITERATIONS = 20  # Earlier, the loss can fall faster with each doubling of the iteration count.


class TrialResult(NamedTuple):
    loss: float
    iteration_count: int
    underfits: bool  # whether the loss was lowest at the iteration limit, and still decreasing significantly
    extrapolated_loss: float  # the estimated loss after twice as many iterations

    def is_better_than(self, other: TrialResult) -> bool:
        """Compare the losses. If both models underfit, the final fit is much longer, so extrapolate them."""
        if self.underfits and other.underfits:
            return self.extrapolated_loss < other.extrapolated_loss
        return self.loss < other.loss


def run_trial(
    validator: CrossValidator,
    params: BoostingParams,
    use_last_iteration: bool,
    loss_to_beat: float,
    progress: ProgressBar,
) -> TrialResult | None:
    """Cross-validate `params`, and return the result of its best iteration, or of its last one.

    The trial ends early if it is not expected to reach `loss_to_beat`. Return None if the loss is not finite, or if it
    is constant because the folds are too small to split or rounding hides every change.
    """
    losses: dict[int, float] = {}
    previous_count = best_count = 0
    for count, loss in validator.iter_losses(params):
        progress.advance(count - previous_count, validation_loss=loss)
        previous_count = count
        if math.isfinite(loss):
            losses[count] = loss
            if not best_count or loss < losses[best_count] - _RELATIVE_TOLERANCE * _get_loss_scale(losses, loss):
                best_count = count
        has_stalled = count - best_count >= max(_MIN_ITERATIONS_NO_CHANGE, _FRACTION_NO_CHANGE * best_count)
        if not use_last_iteration and (has_stalled or _extrapolate_loss(losses, params.n_estimators) > loss_to_beat):
            break
    count = params.n_estimators if use_last_iteration else best_count
    if count not in losses or (len(losses) > 1 and max(losses.values()) <= min(losses.values()) * (1 + 1e-12)):
        return None
    loss, extrapolated_loss = losses[count], _extrapolate_loss(losses, 2 * count)
    is_decreasing = loss - extrapolated_loss > _MIN_UNDERFIT_GAIN * _get_loss_scale(losses, loss)
    return TrialResult(loss, count, best_count == params.n_estimators and is_decreasing, extrapolated_loss)


def _get_loss_scale(losses: dict[int, float], loss: float) -> float:
    """Return the smaller of `loss` and its decrease since the first checkpoint, to which tolerances are relative."""
    return max(0, min(next(iter(losses.values())) - loss, abs(loss)))


def _extrapolate_loss(losses: dict[int, float], final_count: int) -> float:
    """Return an optimistic estimate of the loss after `final_count` iterations, given the losses by iteration count.

    It assumes that each further doubling of the iteration count gains as much as the last one did.
    """
    count = max(losses, default=0)
    earlier_count = max((checkpoint for checkpoint in losses if 2 * checkpoint <= count), default=0)
    if count < _MIN_EXTRAPOLATED_ITERATIONS or not earlier_count:
        return -math.inf
    slope = (losses[count] - losses[earlier_count]) / math.log(count / earlier_count)
    return losses[count] + slope * math.log(final_count / count)
