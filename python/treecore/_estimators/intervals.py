"""Prediction intervals by split conformal prediction.

A model predicts *bands*: pairs of quantiles, or a point prediction as a band of zero width. The *nonconformity score*
of a row is the distance by which its target lies outside a band. With d = max(lower - y, y - upper), the score
is d / scale outside the band, and d / ((upper - lower) / 2) inside it, which ranges from 0 at a bound to -1 at the
midpoint. An interval contains the targets whose score is at most a quantile of the scores of the calibration rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from treecore._data.dataset import read_regression_targets
from treecore._estimators.base import MixinBase, check_target_count
from treecore._utils.arrays import FloatArray
from treecore._utils.snapshots import take_snapshot, use_snapshot
from treecore._utils.validation import check_fraction

_BOUND_TOLERANCE = 2.0**-50  # a relative tolerance that keeps integer targets on a bound inside the interval


class Bands(NamedTuple):
    """The uncalibrated bounds that a model predicts for some rows."""

    lower: FloatArray  # (row_count, target_count, band_count)
    upper: FloatArray
    miscoverages: Sequence[float]  # the nominal fraction of targets outside each band
    scale: FloatArray | float = 1.0  # the unit of the scores outside a band
    min_target: float = -math.inf

    @classmethod
    def from_quantiles(cls, values: FloatArray, quantiles: Sequence[float]) -> Bands:
        """Pair the lowest quantile with the highest, and so on. `values` is (row_count, target_count, quantiles)."""
        order = np.argsort(quantiles)
        band_count = max(1, len(quantiles) // 2)
        lower, upper = order[:band_count], order[::-1][:band_count]
        miscoverages = [1 - quantiles[j] + quantiles[i] for i, j in zip(lower, upper, strict=True)]
        return cls(values[..., lower], values[..., upper], miscoverages)

    @classmethod
    def from_predictions(cls, values: FloatArray) -> Bands:
        return cls.from_quantiles(values.reshape(len(values), -1, 1), [0.5])

    def compute_scores(self, y: FloatArray) -> FloatArray:
        """Return the nonconformity scores, of shape (row_count, target_count, band_count), sorted along the rows."""
        distances = np.maximum(self.lower - y[..., None], y[..., None] - self.upper)
        return np.sort(distances / self._get_score_units(distances), axis=0)

    def compute_bounds(self, scores: FloatArray) -> FloatArray:
        """Return the targets at which the score equals `scores`, of shape (target_count, band_count).

        The result has the shape of `lower` plus a last axis of length 2, for the lower and the upper bound.
        """
        margins = scores * self._get_score_units(scores)
        margins += _BOUND_TOLERANCE * (abs(self.lower) + abs(self.upper) + abs(margins))
        return np.maximum(np.stack([self.lower - margins, self.upper + margins], axis=-1), self.min_target)

    def _get_score_units(self, scores: FloatArray) -> FloatArray:
        return np.where(scores < 0, self.upper / 2 - self.lower / 2, self.scale)


class IntervalMixin(MixinBase):
    """Adds conformal prediction intervals to a regressor."""

    _calibration_hint: ClassVar = "Call calibrate(X, y) first, with rows that were not used in fit."

    def calibrate(self, X: Any, y: Any) -> Self:
        """Calibrate `predict_interval` on rows that were not used in `fit`. The next `fit` discards the calibration."""
        return self._calibrate(X, y)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> FloatArray:
        """Return a prediction interval for each row of X.

        Parameters
        ----------
        X : table
            The rows to predict.
        coverage : float, default=0.9
            The fraction of new targets that the intervals contain, if new rows come from the same distribution as
            those passed to `calibrate`.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_outputs, 2)
            The lower and the upper bounds.

        Examples
        --------
        >>> import treecore as tc
        >>> model = tc.BoostingTreeRegressor().fit([[0], [1]], [10, 20])
        >>> model.calibrate([[0]] * 9, range(6, 15)).predict_interval([[1]], coverage=0.7)
        array([[17., 23.]])
        """
        return self._predict_interval(X, coverage)

    def _predict_bands(self, X: Any) -> Bands:
        return Bands.from_predictions(self.predict(X))  # type: ignore[attr-defined]

    def _calibrate(self, X: Any, y: Any, **kwargs: Any) -> Self:
        """Store the nonconformity scores. `kwargs` go to `_predict_bands`."""
        snapshot = take_snapshot(self)  # it shares the attributes of self until a concurrent fit replaces them
        bands = snapshot._predict_bands(X, **kwargs)
        row_count, target_count, _ = bands.lower.shape
        targets = read_regression_targets(X, y, None, row_count)
        check_target_count("y", targets.output_count, target_count)
        snapshot._state = replace(snapshot._state, calibration_scores=bands.compute_scores(targets.y))
        return self

    @use_snapshot
    def _predict_interval(self, /, X: Any, coverage: float, **kwargs: Any) -> FloatArray:
        """Return the bounds. `kwargs` go to `_predict_bands`."""
        bands = self._predict_bands(X, **kwargs)
        coverage = check_fraction("coverage", coverage)
        scores = self._state.get_calibration_scores()
        if scores is None:
            raise ValueError(f"This {type(self).__name__} is not calibrated. {self._calibration_hint}")
        if scores.shape[1:] != bands.lower.shape[1:]:
            raise ValueError("The calibration scores do not match the outputs of this model. Call calibrate again.")
        band = int(np.argmin(abs(np.log(np.divide(bands.miscoverages, 1 - coverage)))))  # the nearest on a log scale
        bounds = bands.compute_bounds(scores[_compute_conformal_rank(coverage, len(scores)) - 1])[:, :, band]
        return np.ascontiguousarray(bounds[:, 0] if bounds.shape[1] == 1 else bounds)


def _compute_conformal_rank(coverage: float, calibration_row_count: int) -> int:
    """Return ceil(coverage * (calibration_row_count + 1)), the 1-based rank of the nonconformity score to use."""
    coverage *= 1 - 1e-15  # the float nearest to a decimal such as 0.9 may be slightly larger than it
    rank = math.ceil(coverage * (calibration_row_count + 1))
    if rank > calibration_row_count:
        raise ValueError(
            f"coverage={coverage:.12g} needs at least {math.ceil(coverage / (1 - coverage)):,} calibration rows, but "
            f"there are {calibration_row_count:,}. Call calibrate with more rows, or decrease coverage."
        )
    return rank
