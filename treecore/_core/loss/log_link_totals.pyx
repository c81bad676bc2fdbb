"""Recalibrates a boosting iteration with a log link, so that the predicted total equals the observed total."""

from fractions import Fraction

import numpy as np

from libc.stdint cimport int64_t

from treecore._core.runtime.portable_math cimport portable_exp, round_half_even, round_to_int64
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.thread_pool cimport TaskFunction, choose_thread_count, parallel_for


cdef enum:
    BLOCK_ROWS = 1 << 11
    MIN_ROWS_PER_THREAD = 1 << 12
    # A term is summed as an integer in units of 2**-40, and a remainder in units of 2**-80. With terms clipped to
    # 2**10, which only a diverging fit reaches, a block's sums stay below 2**62.
    FRACTION_BITS = 40
    MAX_TERM = 1 << 10


cdef class PendingUpdates:
    """Holds each row's leaf value of the current iteration until it is added to the raw prediction.

    Parameters
    ----------
    weight_fractions : ndarray of shape (rows,)
        Each row's fraction of the total weight of all workers.
    thread_count : int
        The maximum number of threads.

    Attributes
    ----------
    values : ndarray of shape (1, rows)
        The pending leaf values, which are zero between iterations.
    """

    cdef readonly object values
    cdef double[::1] updates, raw
    cdef const double[::1] weight_fractions
    cdef int64_t[:, ::1] block_sums  # (blocks, 2): the integer parts and the remainders
    cdef double shift
    cdef int thread_count

    def __init__(self, const double[::1] weight_fractions not None, int thread_count):
        cdef Py_ssize_t row_count = weight_fractions.shape[0]
        self.values = np.zeros((1, row_count))
        self.updates = self.values[0]
        self.weight_fractions = weight_fractions
        self.block_sums = np.empty((ceil_divide(row_count, BLOCK_ROWS), 2), np.int64)
        self.thread_count = choose_thread_count(row_count, MIN_ROWS_PER_THREAD, thread_count)

    def compute_mean(self, double[::1] raw not None, double shift):
        """Return the weighted mean of exp(raw + values + shift) as a Fraction.

        The terms are summed in fixed point, so the sum of the results of the workers in a distributed fit does not
        depend on how the rows are partitioned among the workers.
        """
        self._run_blocks(_sum_task, raw, shift)
        integers, remainders = self.block_sums.base.T.tolist()
        return Fraction((sum(integers) << FRACTION_BITS) + sum(remainders), <object>1 << 2 * FRACTION_BITS)

    def flush(self, double[::1] raw not None, double shift):
        """Add (values + shift) to `raw`, with the rounding of a tree that has those leaf values, and clear `values`."""
        self._run_blocks(_flush_task, raw, shift)

    cdef int _run_blocks(self, TaskFunction function, double[::1] raw, double shift) except -1:
        if raw.shape[0] != self.updates.shape[0]:
            raise ValueError(f"raw has {raw.shape[0]} rows; expected {self.updates.shape[0]}.")
        self.raw = raw
        self.shift = shift
        with nogil:
            return parallel_for(function, <void*>self, self.block_sums.shape[0], self.thread_count)

    cdef void _sum_block(self, Py_ssize_t block) noexcept nogil:
        """Write the integer part and the remainder of the block's weighted sum to block_sums[block]."""
        cdef double term, scale = <int64_t>1 << FRACTION_BITS
        cdef int64_t integer = 0, remainder = 0
        for row in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, self.raw.shape[0])):
            term = self.weight_fractions[row] * portable_exp(self.raw[row] + self.updates[row] + self.shift)
            term = min(term, <double>MAX_TERM) * scale
            integer += round_to_int64(term)
            remainder += round_to_int64((term - round_half_even(term)) * scale)
        self.block_sums[block, 0], self.block_sums[block, 1] = integer, remainder

    cdef void _flush_block(self, Py_ssize_t block) noexcept nogil:
        cdef double shift = self.shift  # a local copy, which the stores below cannot alias
        for row in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, self.raw.shape[0])):
            self.raw[row] += self.updates[row] + shift
            self.updates[row] = 0


cdef void _sum_task(void* updates, Py_ssize_t block, int thread) noexcept nogil:
    (<PendingUpdates>updates)._sum_block(block)


cdef void _flush_task(void* updates, Py_ssize_t block, int thread) noexcept nogil:
    (<PendingUpdates>updates)._flush_block(block)
