"""Computes weighted quantiles of the residuals of all rows.

If row_count >= MIN_FILTERED_ROWS, a narrow range [low, high] around the quantile is estimated from a sample, and
threads first discard the residuals outside that range.
"""

import numpy as np

from libc.math cimport fabs
from libcpp.vector cimport vector

from treecore._core.loss.selection cimport RangeWeights, WeightedValues, filter_range, find_quantile
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.thread_pool cimport parallel_for


cdef enum:
    BLOCK_ROWS = 2048
    MIN_SAMPLE_SIZE = 2048
    MIN_FILTERED_ROWS = 16 * MIN_SAMPLE_SIZE

# The fraction of the sample on each side of the quantile that the range includes: about three standard deviations.
cdef double RANGE_MARGIN = 0.03


cdef struct FilteredBlock:
    RangeWeights weights
    Py_ssize_t count


cdef class QuantileFinder:
    """Finds weighted quantiles of residuals, and reuses its buffers for arrays of row_count rows."""

    cdef const double[::1] weights, targets, raw
    cdef double[::1] values, value_weights  # each includes the workspace of find_quantile
    cdef Py_ssize_t row_count
    cdef int thread_count
    cdef double total_weight, low, high
    cdef bint absolute
    cdef vector[FilteredBlock] blocks

    def __init__(self, Py_ssize_t row_count, const double[::1] weights, int thread_count=1):
        if row_count < 1 or (weights is not None and weights.shape[0] != row_count):
            raise ValueError(f"row_count={row_count} must be positive and equal to the length of weights.")
        self.row_count = row_count
        self.weights = weights
        self.thread_count = thread_count
        self.total_weight = row_count if weights is None else np.sum(weights)
        self.values, self.value_weights = np.empty((2, 3 * (row_count + 2)))
        self.blocks.resize(ceil_divide(row_count, BLOCK_ROWS))

    def compute_residual_quantile(
        self, const double[::1] targets not None, const double[::1] raw not None, double quantile, bint absolute
    ):
        """Return the weighted quantile of targets - raw or, with `absolute`, of its absolute values."""
        cdef WeightedValues data = WeightedValues(&self.values[0], &self.value_weights[0], 0)
        if targets.shape[0] != self.row_count or raw.shape[0] != self.row_count:
            raise ValueError(f"targets and raw must each have {self.row_count} rows.")
        self.targets, self.raw = targets, raw
        self.absolute = absolute
        if self.row_count >= MIN_FILTERED_ROWS:
            data.count = self._filter_residuals(quantile)
        if not data.count:
            _compute_residuals(targets, raw, absolute, 0, self.row_count, data.values)
            data.count = self.row_count
            if self.weights is None:
                data.weights = NULL
            else:
                self.value_weights[:self.row_count] = self.weights
        with nogil:
            result = find_quantile(data, quantile)
        return result

    cdef Py_ssize_t _filter_residuals(self, double quantile) except -1:
        """Estimate the range [low, high] from a sample, and store the residuals inside it in self.values.

        `low` is appended with the total weight of the residuals below it, and `high` with that of those above it.
        Return the number of stored values, or 0 if the range does not contain the quantile.
        """
        cdef Py_ssize_t block, i, count = 0, step = self.row_count // MIN_SAMPLE_SIZE
        cdef double below = 0, inside = 0, total = self.total_weight
        sample = np.subtract(self.targets[::step], self.raw[::step])
        sample = np.sort(abs(sample) if self.absolute else sample)
        self.low = sample[max(0, <int>((quantile - RANGE_MARGIN) * len(sample)))]
        self.high = sample[min(len(sample) - 1, <int>((quantile + RANGE_MARGIN) * len(sample)))]
        with nogil:
            parallel_for(_filter_task, <void*>self, self.blocks.size(), self.thread_count)
        for block in range(<Py_ssize_t>self.blocks.size()):
            for i in range(block * BLOCK_ROWS, block * BLOCK_ROWS + self.blocks[block].count):
                self.values[count] = self.values[i]
                self.value_weights[count] = 1 if self.weights is None else self.value_weights[i]
                count += 1
            below += self.blocks[block].weights.below
            inside += self.blocks[block].weights.inside
        if not below < (quantile - 1e-9) * total < (quantile + 1e-9) * total < below + inside:
            return 0
        self.values[count], self.value_weights[count] = self.low, below
        self.values[count + 1], self.value_weights[count + 1] = self.high, max(0.0, total - below - inside)
        return count + 2

    cdef void _filter_block(self, Py_ssize_t block) noexcept nogil:
        cdef double[BLOCK_ROWS] residuals
        cdef Py_ssize_t start = block * BLOCK_ROWS, stop = min(start + BLOCK_ROWS, self.row_count)
        cdef WeightedValues data = WeightedValues(&residuals[0], NULL, stop - start)
        cdef WeightedValues kept = WeightedValues(&self.values[start], &self.value_weights[start], 0)
        if self.weights is not None:
            data.weights = <double*>&self.weights[start]
        _compute_residuals(self.targets, self.raw, self.absolute, start, stop, residuals)
        self.blocks[block].weights = filter_range(data, self.low, self.high, False, &kept)
        self.blocks[block].count = kept.count


cdef inline void _compute_residuals(
    const double[::1] targets, const double[::1] raw, bint absolute, Py_ssize_t start, Py_ssize_t stop, double* out
) noexcept nogil:
    """Write the residuals of rows [start, stop) to out[:stop - start]."""
    cdef Py_ssize_t row
    for row in range(start, stop):
        out[row - start] = fabs(targets[row] - raw[row]) if absolute else targets[row] - raw[row]


cdef void _filter_task(void* finder, Py_ssize_t block, int thread) noexcept nogil:
    (<QuantileFinder>finder)._filter_block(block)
