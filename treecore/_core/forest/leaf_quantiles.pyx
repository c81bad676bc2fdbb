"""Quantile regression forests: weighted quantiles of the training targets in the leaves that a row reaches."""

import numpy as np

from libc.math cimport NAN
from libc.stdint cimport int64_t
from libcpp.algorithm cimport sort

from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.thread_pool cimport TaskVector, parallel_for


cdef enum:
    ROWS_PER_TASK = 64


cdef struct WeightedTarget:
    double value
    double weight


def compute_leaf_quantiles(
    const int64_t[:, ::1] leaves not None, const int64_t[::1] leaf_starts not None,
    const double[:, ::1] targets not None, const double[::1] quantiles not None, int thread_count,
):
    """Return the weighted quantiles of the training targets in all the leaves that each row reaches.

    A target has the weight 1 / (number of targets in its leaf), so that every tree has the same total weight.

    Parameters
    ----------
    leaves : ndarray of shape (row_count, tree_count)
        An index into `leaf_starts`, or -1 to skip the tree.
    leaf_starts : ndarray of shape (leaf_count + 1,)
        Non-decreasing offsets: leaf i has targets[leaf_starts[i]:leaf_starts[i + 1]].
    targets : ndarray of shape (target_count, output_count)
        The training targets, grouped by leaf. They must not be NaN.
    quantiles : ndarray of shape (quantile_count,)
        Values in [0, 1].
    thread_count : int

    Returns
    -------
    ndarray of shape (row_count, output_count, quantile_count)
        NaN for a row without leaves.
    """
    cdef Py_ssize_t leaf_count = leaf_starts.shape[0] - 1
    if np.max(leaves) >= leaf_count or leaf_starts[0] or leaf_starts[leaf_count] != targets.shape[0]:
        raise ValueError(f"leaves must be below {leaf_count}, and leaf_starts must run from 0 to {targets.shape[0]}.")
    cdef _LeafQuantileTask task = _LeafQuantileTask()
    task.leaves, task.leaf_starts = leaves, leaf_starts
    task.targets = targets
    task.quantiles = quantiles
    task.result = np.empty((leaves.shape[0], targets.shape[1], quantiles.shape[0]))
    with nogil:
        parallel_for(_run_block_task, <void*>task, ceil_divide(leaves.shape[0], ROWS_PER_TASK), thread_count)
    return task.result.base


cdef class _LeafQuantileTask:
    cdef const int64_t[:, ::1] leaves
    cdef const int64_t[::1] leaf_starts
    cdef const double[:, ::1] targets
    cdef const double[::1] quantiles
    cdef double[:, :, ::1] result

    cdef void compute_row(self, Py_ssize_t row, Py_ssize_t output, TaskVector[WeightedTarget]* pool) noexcept nogil:
        cdef Py_ssize_t tree, i, leaf, tree_count = 0
        pool.clear()
        for tree in range(self.leaves.shape[1]):
            leaf = self.leaves[row, tree]
            if leaf >= 0 and self.leaf_starts[leaf] < self.leaf_starts[leaf + 1]:
                tree_count += 1
                weight = 1. / (self.leaf_starts[leaf + 1] - self.leaf_starts[leaf])
                for i in range(self.leaf_starts[leaf], self.leaf_starts[leaf + 1]):
                    pool.push_back(WeightedTarget(self.targets[i, output], weight))
        sort(pool.data(), pool.data() + pool.size(), &_is_less)
        for i in range(self.quantiles.shape[0]):
            self.result[row, output, i] = _interpolate_target(pool.data(), pool.size(), self.quantiles[i] * tree_count)


cdef void _run_block_task(void* task, Py_ssize_t block, int thread) noexcept nogil:
    cdef TaskVector[WeightedTarget] pool
    cdef Py_ssize_t start = block * ROWS_PER_TASK
    for row in range(start, min(start + ROWS_PER_TASK, (<_LeafQuantileTask>task).leaves.shape[0])):
        for output in range((<_LeafQuantileTask>task).targets.shape[1]):
            (<_LeafQuantileTask>task).compute_row(row, output, &pool)


cdef inline bint _is_less(const WeightedTarget& a, const WeightedTarget& b) noexcept nogil:
    return a.value < b.value or (a.value == b.value and a.weight < b.weight)


cdef inline double _interpolate_target(const WeightedTarget* pool, Py_ssize_t count, double position) noexcept nogil:
    """Interpolate the sorted values of `pool` linearly at the cumulative weight `position`.

    pool[i].value is located at sum(pool[:i].weight) + pool[i].weight / 2.
    """
    if not count:
        return NAN
    cdef Py_ssize_t i
    cdef double cumulative_weight = pool[0].weight / 2
    for i in range(1, count):
        interval = (pool[i - 1].weight + pool[i].weight) / 2
        if position < cumulative_weight + interval:
            increment = max(0.0, position - cumulative_weight) / interval * (pool[i].value - pool[i - 1].value)
            return min(pool[i - 1].value + increment, pool[i].value)
        cumulative_weight += interval
    return pool[count - 1].value
