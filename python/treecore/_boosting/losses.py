"""The built-in loss functions. Raw predictions, gradients and hessians have the shape (output_count, row_count)."""

import math
from dataclasses import replace
from typing import ClassVar, override

import numpy as np

from treecore._boosting.params import BoostingParams
from treecore._core.loss import links
from treecore._core.loss.gradients import compute_loss_and_gradients
from treecore._core.loss.line_search import LineSearch
from treecore._core.loss.log_link_totals import PendingUpdates
from treecore._core.loss.multinomial import MultinomialKernel
from treecore._core.loss.quantiles import QuantileFinder
from treecore._core.loss.ranking import QueryGroups
from treecore._data.dataset import TargetData
from treecore._utils.arrays import FloatArray
from treecore.tree import Tree

_MAX_ROOT_FINDING_ITERATIONS = 400  # enough for doubling to reach 1e100, and then to bisect to float64 precision


class Loss:
    """A loss function bound to the targets of one dataset, with buffers for its gradients and hessians."""

    has_constant_hessian: ClassVar = False  # if True, the hessians are the sample weights
    default_max_leaf_step = math.inf  # the value of max_leaf_step="auto"
    newton_step_scale = 1.0  # multiplies each leaf's Newton step
    has_loss_value = True  # if False, update_gradients and compute_loss return NaN

    def __init__(self, targets: TargetData, params: BoostingParams, output_count: int = 1) -> None:
        self.targets = targets
        self.params = params
        self.output_count = output_count
        self.thread_count = params.thread_count
        self.communicator = communicator = targets.communicator
        self.y = targets.y[:, 0] if targets.classes is None else targets.y
        self.weights = weights = targets.weights
        self.total_weight = (
            communicator.allreduce_sum(len(self.y)) if weights is None else communicator.sum_rows(weights)
        )
        self.offset = np.zeros(len(self.y)) if targets.offset is None else targets.offset[0]
        self.gradients = np.empty((output_count, len(self.y)))
        self.hessians = None if self.has_constant_hessian else np.empty_like(self.gradients)

    def compute_base_scores(self) -> FloatArray:
        """Return, for each output, the constant raw prediction that minimizes the loss given the offsets."""
        return np.array([self._find_gradient_root()])

    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        """Compute the weighted gradients and hessians for the 0-based `iteration`. Return the weighted mean loss."""
        return self._run_kernel(raw)

    def compute_loss(self, raw: FloatArray) -> float:
        """Return the weighted mean loss, for a validation set. This may overwrite the gradients and hessians."""
        return self.update_gradients(raw, 0)

    def get_derivatives(self, output: int) -> tuple[FloatArray, FloatArray | None]:
        """Return one output's gradients and hessians as of the last update. The hessians are None if all are 1."""
        return self.gradients[output], self.weights if self.hessians is None else self.hessians[output]

    def compute_hessian_scale(self) -> float:
        """Return the typical hessian of a row of weight 1 if it depends on the unit of the target, and otherwise 1."""
        return 1.0

    def create_line_search(self, output: int) -> LineSearch | None:
        """Return the line search that computes the leaf values, or None if they are Newton steps."""
        return None

    def get_update_buffer(self, raw: FloatArray) -> FloatArray:
        """Return the array, of the same shape as `raw`, to which the growers add the leaf values of an iteration."""
        return raw

    def finish_iteration(self, trees: list[Tree], raw: FloatArray) -> list[Tree]:
        """Return the final trees of an iteration, and ensure that `raw` includes their leaf values."""
        return trees

    def _run_kernel(self, raw: FloatArray, parameter: float = 0) -> float:
        name = "tweedie" if self.params.tweedie_power else self.params.loss
        total = compute_loss_and_gradients(
            name, parameter, self.y, raw, self.weights, self.gradients, self.hessians, self.thread_count
        )
        return self.communicator.allreduce_sum(total) / self.total_weight

    def _find_gradient_root(self) -> float:
        """Return the constant raw prediction at which the gradients sum to zero, or 0 if there is none.

        The search doubles its step until it brackets the root. It then uses Newton's method, and bisects whenever a
        Newton step leaves the bracket.
        """
        estimate = 0.0
        lower, upper = -math.inf, math.inf
        for _ in range(_MAX_ROOT_FINDING_ITERATIONS):
            self.update_gradients(self.offset[None] + estimate, 0)
            gradients, hessians = self.get_derivatives(0)
            gradient_sum = self.communicator.sum_rows(gradients)
            hessian_sum = self.total_weight if hessians is None else self.communicator.sum_rows(hessians)
            if abs(gradient_sum) <= 1e-12 * self.communicator.sum_rows(abs(gradients)):
                return estimate
            lower, upper = (lower, estimate) if gradient_sum > 0 else (estimate, upper)
            if math.isinf(upper - lower):
                estimate = 2 * estimate - math.copysign(1, gradient_sum)
                continue
            newton_estimate = estimate - gradient_sum / hessian_sum if hessian_sum else lower
            estimate = newton_estimate if lower < newton_estimate < upper else lower / 2 + upper / 2
            if upper - lower <= 1e-15 * abs(estimate):
                break
        return estimate if math.isfinite(upper - lower) else 0.0


class SquaredErrorLoss(Loss):
    """Half the squared error."""

    has_constant_hessian = True

    @override
    def compute_base_scores(self) -> FloatArray:
        residuals = self.y - self.offset
        origin = self.communicator.get_first_value(residuals)  # centering makes the mean of a constant target exact
        return np.array([origin + self.communicator.average_rows(residuals - origin, self.weights)])


class QuantileLoss(Loss):
    """The pinball loss, with one output for each quantile. Its value is the mean over the quantiles."""

    has_constant_hessian = True

    def __init__(self, targets: TargetData, params: BoostingParams) -> None:
        self.quantiles = params.quantile if isinstance(params.quantile, tuple) else (params.quantile,)
        super().__init__(targets, params, len(self.quantiles))

    @override
    def compute_base_scores(self) -> FloatArray:
        finder = QuantileFinder(len(self.y), self.weights, self.thread_count)
        return np.array(
            [finder.compute_residual_quantile(self.y, self.offset, q, absolute=False) for q in self.quantiles]
        )

    @override
    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        total = sum(
            compute_loss_and_gradients(
                "quantile", q, self.y, raw[i : i + 1], self.weights, self.gradients[i : i + 1], None, self.thread_count
            )
            for i, q in enumerate(self.quantiles)
        )
        return total / self.total_weight / len(self.quantiles)

    @override
    def create_line_search(self, output: int) -> LineSearch:
        return LineSearch(self.y, self.quantiles[output])


class AbsoluteErrorLoss(QuantileLoss):
    """The absolute error. Its base score and its leaf values are medians."""

    @override
    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        return self._run_kernel(raw)


class HuberLoss(QuantileLoss):
    """The Huber loss, which is quadratic for residuals up to `delta` and linear beyond.

    Each iteration sets `delta` to a quantile of the absolute residuals. The reported loss always uses the initial
    `delta`, so that the losses of different iterations are comparable.
    """

    def __init__(self, targets: TargetData, params: BoostingParams) -> None:
        super().__init__(targets, params)
        self._finder = QuantileFinder(len(self.y), self.weights, self.thread_count)
        self._delta = self._initial_delta = self._compute_delta(self.compute_base_scores() + self.offset)

    @override
    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        value = self.compute_loss(raw)
        self._delta = self._compute_delta(raw[0])
        self._run_kernel(raw, self._delta)
        return value

    @override
    def compute_loss(self, raw: FloatArray) -> float:
        return self._run_kernel(raw, self._initial_delta)

    @override
    def create_line_search(self, output: int) -> LineSearch:
        return LineSearch(self.y, 0.5, self._delta)

    def _compute_delta(self, raw: FloatArray) -> float:
        delta = self._finder.compute_residual_quantile(self.y, raw, self.params.huber_quantile, absolute=True)
        # If most residuals are zero, so is the quantile, and a delta of zero would make every gradient zero.
        return delta or float(np.average(abs(self.y - raw), weights=self.weights))


class TweedieLoss(Loss):
    """Half the Tweedie deviance with a log link. A `power` of 1 is the Poisson loss, and 2 is the gamma loss.

    Newton steps through a log link do not preserve the mean prediction, so each iteration also recalibrates it.
    """

    def __init__(self, targets: TargetData, params: BoostingParams) -> None:
        super().__init__(targets, params)
        assert params.tweedie_power is not None
        self._power = power = params.tweedie_power
        # For 1 < power < 2, a leaf whose targets are all zero gets a large negative Newton step. Without clipping, its
        # predictions approach zero so fast that a positive target that later falls in that region dominates the loss.
        self.default_max_leaf_step = 0.7 if 1 < power < 2 else 2.0
        # For a target of r times the mean, the Poisson Newton step is about r, but the optimum is log(r). LightGBM
        # also halves it.
        self.newton_step_scale = 0.5 if power == 1 else 1.0

        # The deviance is relative to the saturated model, raw = log(y), to which zero targets contribute nothing.
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        positive_weights = np.where(self.y > 0, weights, 0.0)
        log_y = links.log(self.y)[None]
        saturated_loss = compute_loss_and_gradients(
            "tweedie", power, self.y, log_y, positive_weights, self.gradients, self.hessians, self.thread_count
        )
        self._saturated_loss = self.communicator.allreduce_sum(saturated_loss)
        self._log_mean = float(links.log([self.communicator.average_rows(self.y, self.weights)])[0])
        self._updates = PendingUpdates(weights / self.total_weight, self.thread_count)

    @override
    def compute_base_scores(self) -> FloatArray:
        observed = self.communicator.average_rows(self.y * links.exp((1 - self._power) * self.offset), self.weights)
        if not observed:
            raise ValueError("y is all zero in the training rows, but a loss with a log link needs a positive target.")
        expected = self.communicator.average_rows(links.exp((2 - self._power) * self.offset), self.weights)
        return links.log([observed]) - links.log([expected])

    @override
    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        return self._run_kernel(raw, self._power) - self._saturated_loss / self.total_weight

    @override
    def compute_hessian_scale(self) -> float:
        hessians = links.exp((2 - self._power) * (self.compute_base_scores() + self.offset))
        return float(np.average(hessians, weights=self.weights))

    @override
    def get_update_buffer(self, raw: FloatArray) -> FloatArray:
        return self._updates.values

    @override
    def finish_iteration(self, trees: list[Tree], raw: FloatArray) -> list[Tree]:
        """Add to every leaf value the constant with which the weighted predictions sum to the weighted targets."""
        predicted_over_observed = self.communicator.allreduce_sum(self._updates.compute_mean(raw[0], -self._log_mean))
        shift = -float(links.log([float(predicted_over_observed)])[0])
        self._updates.flush(raw[0], shift)
        return [replace(tree, values=tree.values + shift) for tree in trees]


class BinaryLogLoss(Loss):
    """The log loss of two classes. Its single output is the log odds of the second class."""

    default_max_leaf_step = 5.0  # the hessians of a rare class are close to zero

    @override
    def compute_base_scores(self) -> FloatArray:
        if self.targets.offset is not None and self.communicator.sum_by_class(self.y, None, 2).all():
            return super().compute_base_scores()
        return compute_log_priors(self.targets)


class ExponentialLoss(BinaryLogLoss):
    """AdaBoost's loss for two classes. Its single output is half the log odds of the second class."""

    @override
    def compute_base_scores(self) -> FloatArray:
        return compute_log_priors(self.targets) / 2 if self.targets.offset is None else super().compute_base_scores()


class MultinomialLogLoss(Loss):
    """The log loss of more than two classes, with one output for each class."""

    default_max_leaf_step = BinaryLogLoss.default_max_leaf_step

    def __init__(self, targets: TargetData, params: BoostingParams) -> None:
        # No buffers are needed: the kernel stores the probabilities, and derives one class's gradients on demand.
        super().__init__(targets, params, 0)
        self.output_count = targets.output_count
        self._kernel = MultinomialKernel(self.y, self.weights, targets.output_count, self.thread_count)

    @override
    def compute_base_scores(self) -> FloatArray:
        return compute_log_priors(self.targets)

    @override
    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        return self.communicator.allreduce_sum(self._kernel.compute_loss(raw)) / self.total_weight

    @override
    def get_derivatives(self, output: int) -> tuple[FloatArray, FloatArray]:
        gradients, hessians = self._kernel.compute_gradients(output)
        return gradients, hessians


class RankingLoss(Loss):
    """The pairwise loss of LambdaMART or RankNet. Its reported value is 1 - NDCG."""

    default_max_leaf_step = 5.0  # the hessian of a badly misordered pair is close to zero

    def __init__(self, targets: TargetData, params: BoostingParams) -> None:
        super().__init__(targets, params)
        assert targets.query_codes is not None
        is_linear = params.ndcg_gain == "linear"
        self._queries = QueryGroups(targets.query_codes, self.y, self.weights, params.ndcg_at, is_linear)

    @override
    def compute_base_scores(self) -> FloatArray:
        return np.zeros(1)

    @override
    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        seed = (self.params.seed + (iteration << 32)) % 2**64
        arguments = raw[0], self.params.loss, *self.get_derivatives(0), seed, self.thread_count
        return 1 - self._queries.compute_ndcg_and_gradients(*arguments)

    @override
    def compute_loss(self, raw: FloatArray) -> float:
        return 1 - self._queries.compute_ndcg_and_gradients(raw[0], None, None, None, 0, self.thread_count)


def count_raw_outputs(targets: TargetData) -> int:
    """Return the number of raw outputs: the class count if there are more than two classes, and otherwise 1."""
    return targets.output_count if targets.output_count > 2 else 1


def compute_log_priors(targets: TargetData) -> FloatArray:
    """Return the log of each class's fraction of the total weight, or the log odds if there are two classes."""
    class_totals = targets.communicator.sum_by_class(targets.y, targets.weights, max(2, targets.output_count))
    log_priors = links.log(class_totals / class_totals.sum())
    return log_priors if len(log_priors) > 2 else np.diff(log_priors)
