"""Adapters that run a user-defined loss object, validate its results, and keep its Newton steps from diverging."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, override

import numpy as np

from treecore._boosting.losses import Loss, RankingLoss, compute_log_priors, count_raw_outputs
from treecore._boosting.params import BoostingParams
from treecore._core.predict.predictor import Predictor
from treecore._data.dataset import Dataset
from treecore._data.targets import MAX_MAGNITUDE
from treecore._utils.arrays import FloatArray, to_row_major
from treecore.tree import Tree

type _Derivatives = tuple[Any, Any]  # the gradients and hessians that the user's method returned, before validation

_EXTREME_LOG_ODDS = 30
_RELATIVE_TOLERANCE = 1e-6


def is_custom_loss(loss: object) -> bool:
    return not isinstance(loss, type) and callable(getattr(loss, "gradients", None))


class CustomLoss(Loss):
    """A loss that calls the methods of `params.custom_loss`. In ranking, its value defaults to 1 - NDCG."""

    hessians: FloatArray

    def __init__(self, dataset: Dataset, params: BoostingParams) -> None:
        super().__init__(dataset, params, count_raw_outputs(dataset))
        self.y = _view_read_only(self.y)
        self._user_loss = params.custom_loss
        self._ranking_loss = None if dataset.query_codes is None else RankingLoss(dataset, params)
        self.has_loss_value = self._ranking_loss is not None or hasattr(self._user_loss, "loss")
        self._is_probing = False
        takes_qid = self._ranking_loss and "qid" in inspect.signature(self._user_loss.gradients).parameters
        self._keyword_arguments = {"qid": _view_read_only(dataset.query_codes)} if takes_qid else {}

    @override
    def compute_base_scores(self) -> FloatArray:
        if not self._ranking_loss:
            self._check_gradient_sign()
        if hasattr(self._user_loss, "start"):
            weights = _view_read_only(np.ones(len(self.y)) if self.weights is None else self.weights)
            return self._check_result(self._user_loss.start(self.y, weights), "start", (self.output_count,)).copy()
        if self._ranking_loss:
            return np.zeros(1)
        if self.output_count > 1:
            return compute_log_priors(self.targets)
        with self._allow_overflow():
            return super().compute_base_scores()

    @override
    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        self._store_derivatives(self._call_gradients(raw))
        return self._compute_mean_loss(raw)

    @contextmanager
    def _allow_overflow(self) -> Iterator[None]:
        """Accept non-finite results, while the loss is probed at raw predictions that the model may never make."""
        self._is_probing = True
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            self._is_probing = False

    def _check_gradient_sign(self) -> None:
        """Reject a loss that returns the negative gradient, as in textbooks. Every iteration would increase it."""
        extreme = _EXTREME_LOG_ODDS if self.targets.classes is not None else 2 * abs(self.y).max() + 1
        raw = np.zeros_like(self.gradients)
        gradient_sums = []
        with self._allow_overflow():
            for value in (-extreme, extreme):
                raw[0] = value
                self._store_derivatives(self._call_gradients(raw))
                gradient_sums.append(self.gradients[0].sum())
        if gradient_sums[0] > 0 > gradient_sums[1]:
            raise ValueError(
                "loss.gradients decreases as raw increases, so the fit would diverge. Return the gradient of the loss, "
                "such as raw - y, and not its negative."
            )

    def _compute_mean_loss(self, raw: FloatArray) -> float:
        if not hasattr(self._user_loss, "loss"):
            return self._ranking_loss.compute_loss(raw) if self._ranking_loss else math.nan
        row_losses = self._user_loss.loss(self.y, _view_read_only(to_row_major(raw)))
        if not np.ndim(row_losses):
            raise ValueError("loss.loss returned a scalar. Return one loss per row, so that weights can be applied.")
        return float(np.average(self._check_result(row_losses, "loss", self.y.shape), weights=self.weights))

    def _call_gradients(self, raw: FloatArray) -> _Derivatives:
        result = self._user_loss.gradients(self.y, _view_read_only(to_row_major(raw)), **self._keyword_arguments)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"loss.gradients returned type {type(result).__name__}; return (gradients, hessians).")
        return result[0], result[1]

    def _store_derivatives(self, derivatives: _Derivatives) -> None:
        """Validate `derivatives`, and store their products with the sample weights."""
        gradients, hessians = derivatives
        shape = self.gradients.T.shape if self.output_count > 1 else self.y.shape
        weights = 1 if self.weights is None else self.weights
        np.multiply(self._check_result(gradients, "gradients", shape).T, weights, out=self.gradients)
        # Where the loss is concave, the absolute value of the hessian still gives a descent direction.
        np.multiply(abs(self._check_result(hessians, "gradients", shape).T), weights, out=self.hessians)
        if not self._is_probing and self.gradients.any() and not self.hessians.any():
            raise ValueError("loss.gradients returned hessians that are all zero. Return 1 for a loss that has none.")

    def _check_result(self, result: Any, method_name: str, shape: tuple[int, ...]) -> FloatArray:
        """Return the result of one of the user's methods as a float64 array of the given shape."""
        values = np.asarray(result, np.float64)
        if values.shape not in (shape, ()):
            raise ValueError(f"loss.{method_name} returned the shape {values.shape}. Return {shape}, or a scalar.")
        if not (self._is_probing or np.isfinite(values).all()):
            raise ValueError(
                f"loss.{method_name} returned a value that is not finite. Correct it, or decrease learning_rate."
            )
        return np.broadcast_to(values, shape)


class DampedCustomLoss(CustomLoss):
    """A custom loss that stays stable when its hessians vanish.

    It clips the leaf values of an iteration that overshoots the minimum, and then inflates the hessians so that later
    iterations rarely overshoot.
    """

    _previous_raw: FloatArray  # the argument of the last update_gradients call

    def __init__(self, dataset: Dataset, params: BoostingParams) -> None:
        super().__init__(dataset, params)
        self._matrix = dataset.matrix
        is_regression = dataset.classes is None and not self._ranking_loss
        self._target_range = max(1.0, float(np.ptp(self.y))) if is_regression else None  # bounds a useful leaf value
        self._has_overshot = False
        self._damping = 1.0  # multiplies the hessians
        self._cached_derivatives: _Derivatives | None = None  # the next update_gradients reuses the overshoot test's

    @override
    def update_gradients(self, raw: FloatArray, iteration: int) -> float:
        self._previous_raw = raw.copy()
        self._store_derivatives(self._cached_derivatives or self._call_gradients(raw))
        self._cached_derivatives = None
        if not self._is_probing:
            self._inflate_hessians()
        return self._compute_mean_loss(raw)

    @override
    def finish_iteration(self, trees: list[Tree], raw: FloatArray) -> list[Tree]:
        """Clip the leaf values until the directional derivative at the updated `raw` is not positive.

        A convex loss has then decreased. Unlike scaling, clipping leaves small leaf values unchanged, and it preserves
        the order of the leaf values.
        """
        previous_gradients = self.gradients.copy()
        initial_bound = bound = min(max(abs(tree.values).max() for tree in trees), MAX_MAGNITUDE)
        # If the gradients are bounded, one huge leaf value may not show in the directional derivative. No leaf value
        # needs to exceed the largest residual.
        max_bound = math.inf
        if self._target_range:
            max_bound = max(self._target_range, 1.01 * abs(self.y - self._previous_raw).max())
        while bound > max_bound or (self._is_overshooting(previous_gradients, raw) and bound):
            # Stay well below max_bound, because later trees cannot undo an update under a monotonic constraint.
            bound = min(bound / 4, max_bound / 16)
            self._has_overshot = True
            trees = [replace(tree, values=tree.values.clip(-bound, bound)) for tree in trees]
            raw[:] = self._previous_raw
            predictor = Predictor(trees, self._matrix.feature_count, self.output_count, self.thread_count)
            predictor.add_values(self._matrix, raw, self.thread_count)
        if bound < initial_bound:
            self._damping = min(2 * self._damping, 1 / _RELATIVE_TOLERANCE)
        else:
            self._damping = max(1.0, 0.8 * self._damping)
        return trees

    def _inflate_hessians(self) -> None:
        if self._target_range:
            # Rows with a zero hessian would never be updated, so they always get the floor. Rows with a small hessian
            # dominate the split gains, which matters only once an iteration has overshot.
            floor = abs(self.gradients) / self._target_range
            threshold = floor if self._has_overshot else _RELATIVE_TOLERANCE * floor
            np.copyto(self.hessians, floor, where=self.hessians < threshold)
        self.hessians *= self._damping

    def _is_overshooting(self, previous_gradients: FloatArray, raw: FloatArray) -> bool:
        with self._allow_overflow():
            self._cached_derivatives = self._call_gradients(raw)
            self._store_derivatives(self._cached_derivatives)
            update = raw - self._previous_raw
            initial_slope = (previous_gradients * update).sum()
            final_slope = (self.gradients * update).sum()
        # Clipping cannot repair an update that is no descent direction. A NaN initial_slope is reported by
        # update_gradients, and a NaN final_slope counts as overshooting.
        return bool(initial_slope < 0 and not final_slope <= -_RELATIVE_TOLERANCE * initial_slope)


def _view_read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view
