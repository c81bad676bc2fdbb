"""Sampling of rows by weight, for forests and bagging.

A row's sampling rate is proportional to min(weight, limit), and the weight of each of its draws, the *multiplier*, to
max(1, weight / limit). So the expected weight of a row in a sample is always proportional to its sample weight.
`RowSampler.from_weights` computes `limit`.
"""

import math
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from treecore._core.forest.bootstrap import MAX_RATE, draw_sample_counts
from treecore._core.loss import links
from treecore._utils.arrays import FloatArray

type Sampling = dict[str, int]  # seed, n_draws and replace, as in _core/forest/bootstrap.pxd

# An outlier is a row whose weight would take most of the draws. Its sampling rate is at most 1 / _OUTLIER_RATIO of the
# total rate of the rows below the limit. With k outliers, those rows therefore still get 16 / (16 + k) of the draws.
_OUTLIER_RATIO = 16
# With replacement, a row's expected count in a sample is limited to _MAX_EXPECTED_COUNT. Without replacement, its
# inclusion probability is limited to _MAX_INCLUSION_PROBABILITY = 1 - exp(-_MAX_EXPECTED_COUNT).
# So every row is out of bag for about 13.5% of the samples or more.
_MAX_EXPECTED_COUNT = 2
_MAX_INCLUSION_PROBABILITY = 0.865
_MAX_EXTRA_COPIES_PER_ROW = 4  # the limit on the mean number of extra copies when multipliers become repeated rows
_ROUNDING_TOLERANCE = 1e-9  # a relative tolerance, so that the scale of the weights cannot break a tie


@dataclass(frozen=True, eq=False, repr=False)
class RowSampler:
    """Draws the sample of each sub-estimator, as a function of the seed and the sub-estimator's index.

    Attributes
    ----------
    sampling : dict
        The seed, `n_draws` and `replace`. `n_draws` can be below `max_samples` if some weights exceed the limit,
        because such rows get larger multipliers instead of more draws.
    row_count : int
    multipliers : ndarray of shape (row_count,) or None
        The weight of one draw of each row. None means one.
    rates : ndarray of shape (row_count,) or None
        The relative probability of each row, up to MAX_RATE. None means uniform.
    """

    sampling: Sampling
    row_count: int
    multipliers: FloatArray | None = None
    rates: NDArray[np.uint32] | None = None

    @classmethod
    def from_weights(cls, sampling: Sampling, row_count: int, weights: FloatArray | None) -> Self:
        """Return the sampler for positive `weights`. It is uniform if they are all equal, or if all rows are used."""
        if weights is None or weights.min() == weights.max() or uses_all_rows(sampling, row_count):
            return cls(sampling, row_count, weights)
        outlier_limit = _find_outlier_limit(weights)
        mean_weight = np.minimum(weights, outlier_limit).mean()
        mean_count = sampling["n_draws"] / row_count
        max_count = _MAX_EXPECTED_COUNT if sampling["replace"] else _MAX_INCLUSION_PROBABILITY
        limit = min(outlier_limit, mean_weight * max(1, max_count / mean_count))
        limited_weights = np.minimum(weights, limit)
        draw_count = math.ceil(limited_weights.sum() / mean_weight * mean_count * (1 - _ROUNDING_TOLERANCE))
        multipliers = np.maximum(mean_weight, weights * (mean_weight / limit))
        rates = np.maximum(1, np.rint(limited_weights / limited_weights.max() * MAX_RATE)).astype(np.uint32)
        return cls(sampling | {"n_draws": draw_count}, row_count, multipliers, rates)

    def compute_checksum(self) -> int | None:
        """Return the CRC-32 of `rates`, or None for uniform sampling."""
        return None if self.rates is None else zlib.crc32(self.rates.tobytes())

    def draw_counts(self, estimator_index: int) -> NDArray[np.uint32]:
        """Return the number of times that each row is drawn."""
        return draw_sample_counts(self.sampling, estimator_index, self.row_count, self.rates)

    def find_out_of_bag_rows(self, estimator_index: int) -> NDArray[np.intp]:
        return np.flatnonzero(self.draw_counts(estimator_index) == 0)

    def compute_out_of_bag_weights(self, rows: NDArray[np.intp]) -> FloatArray:
        """Return the inverse probability that each of `rows` is out of bag, or ones for uniform sampling."""
        if self.rates is None:
            return np.ones(len(rows))
        expected_counts = self.rates[rows] * (self.sampling["n_draws"] / int(self.rates.sum(dtype=np.uint64)))
        if self.sampling["replace"]:
            return np.asarray(links.exp(expected_counts))
        return 1 / np.maximum(1 - expected_counts, 1 / self.row_count)

    def expand_to_rows(self, counts: NDArray[np.uint32]) -> NDArray[np.intp]:
        """Return the sample as row indices for a fit without weights. Multipliers become repeated rows."""
        rows = np.arange(self.row_count).repeat(counts)
        if self.multipliers is None:
            return rows
        extra_copies = np.minimum(self.multipliers[rows], self.multipliers.min() * self.row_count)
        extra_copies = extra_copies / self.multipliers.min() - 1
        extra_copies /= max(1, extra_copies.sum() / (_MAX_EXTRA_COPIES_PER_ROW * self.row_count))
        return rows.repeat(1 + np.diff(np.rint(extra_copies.cumsum()), prepend=0).astype(np.intp))


def uses_all_rows(sampling: Sampling, row_count: int) -> bool:
    """Return whether every sample consists of all rows."""
    return not sampling["replace"] and sampling["n_draws"] == row_count


def _find_outlier_limit(weights: FloatArray) -> float:
    """Return the weight above which rows would take most of the draws of a sample. It is at least the median."""
    sorted_weights = np.sort(weights)
    median_index = (len(weights) - 1) // 2
    limits = np.maximum(sorted_weights.cumsum() / _OUTLIER_RATIO, sorted_weights)[median_index:]
    is_outlier = sorted_weights[median_index + 1 :] > limits[:-1] * (1 + _ROUNDING_TOLERANCE)
    return float(limits[is_outlier.argmax()] if is_outlier.any() else sorted_weights[-1])
