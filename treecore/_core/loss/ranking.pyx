"""Computes NDCG and the gradients of RankNet and LambdaMART, query by query."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from treecore._core.data.counting cimport count_smaller_keys
from treecore._core.data.sorting cimport RankedRow, rank_values
from treecore._core.loss.pairwise_gradients cimport (
    EXP_SCORE, GAIN, GRADIENT, HALF_WEIGHT, HESSIAN, QUERY_FIELD_COUNT, SAMPLED_PAIRS_PER_ROW, SCORE, add_all_pairs,
    add_sampled_pairs,
)
from treecore._core.runtime.portable_math cimport get_magnitude_bits, portable_exp, portable_log2, sum_in_fixed_order
from treecore._core.runtime.random cimport random_uint64, shuffle_next
from treecore._core.runtime.thread_pool cimport TaskVector, choose_thread_count, parallel_for
from treecore._core.runtime.views cimport view_matrix


cdef enum:
    TRUNCATION_LEVEL = 32  # each LambdaMART pair has a row in the top max(TRUNCATION_LEVEL, ndcg_at) positions
    MAX_ALL_PAIRS_ROWS = 256  # in a larger query, RankNet samples pairs
    MAX_PAIRWISE_SORT_ROWS = 256  # up to this size, comparing all pairs is faster than a radix sort
    ROWS_PER_TASK = 256


cdef cppclass RankingWorkspace:  # The buffers of one thread.
    TaskVector[double] query  # (QUERY_FIELD_COUNT, rows + SAMPLED_PAIRS_PER_ROW); see pairwise_gradients.pxd
    TaskVector[int32_t] order
    char[128] padding  # prevents false sharing


cdef struct RankingTask:
    void* groups
    const double* raw
    double* gradients  # NULL to compute only NDCG
    double* hessians
    bint use_ndcg
    uint64_t seed
    RankingWorkspace* workspaces
    double* ndcg  # the NDCG of each query


cdef class QueryGroups:
    """The rows of a ranking dataset, grouped by query.

    Parameters
    ----------
    queries : ndarray of int
        The query of each row.
    relevance : ndarray
        The non-negative relevance of each row.
    weights : ndarray or None
        The weight of each row. The weight of a query is the mean weight of its rows.
    ndcg_at : int
        The number of top positions that NDCG includes.
    linear_gain : bool, default=False
        Whether the gain of a row is its relevance instead of 2**relevance - 1.
    """

    cdef Py_ssize_t[::1] rows  # sorted by query, then by ascending relevance, as are `gains` and `weights`
    cdef Py_ssize_t[::1] query_starts, task_starts
    cdef double[::1] gains, weights, discounts, ideal_dcgs
    cdef object query_weights
    cdef Py_ssize_t ndcg_at
    cdef bint linear_gain

    def __init__(self, queries, relevance, weights, Py_ssize_t ndcg_at, bint linear_gain=False):
        cdef Py_ssize_t i, row_count = len(queries)
        self.ndcg_at = ndcg_at
        self.linear_gain = linear_gain
        self.rows = rows = np.lexsort([relevance, queries])
        self.query_starts = starts = np.r_[0, np.flatnonzero(np.diff(queries[rows])) + 1, row_count]
        sizes = np.diff(starts)
        self.task_starts = np.unique(np.searchsorted(starts, np.r_[0:row_count:ROWS_PER_TASK, row_count]))
        self.gains = np.array(relevance[rows], np.float64)
        self.weights = np.ones(row_count) if weights is None else np.array(weights[rows], np.float64)
        self.discounts = np.empty(sizes.max() + SAMPLED_PAIRS_PER_ROW)
        for i in range(self.discounts.shape[0]):
            self.discounts[i] = 1 / portable_log2(i + 2)
        self.ideal_dcgs = np.empty(len(sizes))
        for i in range(self.ideal_dcgs.shape[0]):
            self.ideal_dcgs[i] = self._convert_to_gains(self.query_starts[i], self.query_starts[i + 1])
        self.query_weights = np.add.reduceat(self.weights, starts[:len(sizes)]) / sizes * np.sign(self.ideal_dcgs)

    cdef double _convert_to_gains(self, Py_ssize_t start, Py_ssize_t stop) noexcept:
        """Replace the relevances in gains[start:stop] by gains, scaled to prevent overflow. Return their ideal DCG."""
        cdef double highest = self.gains[stop - 1], ln2 = 0.6931471805599453, ideal_dcg = 0
        cdef Py_ssize_t i
        for i in range(start, stop):
            if self.linear_gain or highest < 1e-6:  # near zero, 2**relevance - 1 is linear and suffers cancellation
                self.gains[i] = self.gains[i] / highest if highest else 0
            else:
                self.gains[i] = max(0.0, portable_exp((self.gains[i] - highest) * ln2) - portable_exp(-highest * ln2))
        for i in range(min(stop - start, self.ndcg_at)):
            ideal_dcg += self.gains[stop - 1 - i] * self.discounts[i]
        return ideal_dcg

    def compute_ndcg_and_gradients(
        self, const double[::1] raw not None, name, double[::1] gradients, double[::1] hessians, uint64_t seed,
        int thread_count,
    ):
        """Return the weighted mean NDCG of the queries that have a relevant row, or 0 if there are none.

        If `name` is "lambdamart" or "ranknet", also write `gradients` and `hessians`. `seed` selects RankNet's pairs.
        """
        cdef Py_ssize_t row_count = self.rows.shape[0]
        if raw.shape[0] != row_count or (name and not len(gradients) == len(hessians) == row_count):
            raise ValueError(f"raw, gradients and hessians must each have {row_count} rows.")
        cdef double[::1] ndcg = np.zeros(self.ideal_dcgs.shape[0])
        cdef vector[RankingWorkspace] workspaces
        workspaces.resize(choose_thread_count(row_count, ROWS_PER_TASK, thread_count))
        cdef RankingTask task = RankingTask(
            <void*>self, &raw[0], NULL, NULL, name == "lambdamart", seed, workspaces.data(), &ndcg[0]
        )
        if name:
            task.gradients, task.hessians = &gradients[0], &hessians[0]
        with nogil:
            parallel_for(_run_query_task, &task, self.task_starts.shape[0] - 1, workspaces.size())
        return float((self.query_weights * ndcg).sum() / (self.query_weights.sum() or 1))

    cdef void _evaluate_query(
        self, Py_ssize_t index, const RankingTask* task, RankingWorkspace* workspace
    ) noexcept nogil:
        """Write task.ndcg[index] and, unless task.gradients is NULL, the gradients and hessians of query `index`."""
        cdef Py_ssize_t i, start = self.query_starts[index], row_count = self.query_starts[index + 1] - start
        cdef const Py_ssize_t* rows = &self.rows[start]
        if self.gains[start] == self.gains[start + row_count - 1]:  # every order is ideal
            task.ndcg[index] = 1
            if task.gradients:
                for i in range(row_count):
                    task.gradients[rows[i]] = task.hessians[rows[i]] = 0
            return
        cdef Py_ssize_t padded_count = row_count + SAMPLED_PAIRS_PER_ROW
        if <Py_ssize_t>workspace.order.size() < row_count:
            workspace.order.resize(row_count)
            workspace.query.resize(QUERY_FIELD_COUNT * padded_count)
        cdef int32_t* order = workspace.order.data()
        cdef double[:, ::1] query = view_matrix(workspace.query.data(), QUERY_FIELD_COUNT, padded_count)
        for i in range(row_count):
            query[SCORE, i] = -task.raw[rows[i]]
        _argsort(&query[SCORE, 0], row_count, order)  # among equal scores, the least relevant row is first
        for i in range(row_count):
            query[SCORE, i], query[GAIN, i] = task.raw[rows[order[i]]], self.gains[start + order[i]]
        task.ndcg[index] = _compute_dcg(query, self.discounts, row_count, self.ndcg_at) / self.ideal_dcgs[index]
        if not task.gradients:
            return

        cdef bint use_sampling = not task.use_ndcg and row_count > MAX_ALL_PAIRS_ROWS
        cdef double scale, highest = query[SCORE, 0]
        if use_sampling:
            for i in range(row_count):
                shuffle_next(<int*>order, row_count, i, random_uint64(task.seed, index))
                query[SCORE, i], query[GAIN, i] = task.raw[rows[order[i]]], self.gains[start + order[i]]
        for i in range(row_count):
            query[HALF_WEIGHT, i] = 0.5 * self.weights[start + order[i]]
        for i in range(row_count):
            query[EXP_SCORE, i] = portable_exp(query[SCORE, i] - highest)
        memset(&query[GRADIENT, 0], 0, 2 * padded_count * sizeof(double))  # the hessians follow the gradients
        if use_sampling:
            scale = add_sampled_pairs(query, self.discounts, row_count) / row_count
        elif task.use_ndcg:
            add_all_pairs(query, self.discounts, row_count, max(TRUNCATION_LEVEL, self.ndcg_at), True)
            _average_tied_rows(query, row_count)
            scale = _compute_normalization(query, row_count, self.ideal_dcgs[index]) / self.ideal_dcgs[index]
        else:
            add_all_pairs(query, self.discounts, row_count, row_count, False)
            scale = 1.0 / row_count
        for i in range(row_count):
            task.gradients[rows[order[i]]] = scale * query[GRADIENT, i]
            task.hessians[rows[order[i]]] = scale * query[HESSIAN, i]


cdef void _run_query_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef RankingTask* task = <RankingTask*>context
    cdef const Py_ssize_t* task_starts = &(<QueryGroups>task.groups).task_starts[0]
    for query_index in range(task_starts[index], task_starts[index + 1]):
        (<QueryGroups>task.groups)._evaluate_query(query_index, task, &task.workspaces[thread])


cdef inline void _argsort(double* values, Py_ssize_t count, int32_t* order) noexcept nogil:
    """Write the stable ascending order of values[:count] to `order`. This may overwrite values[:3 * count]."""
    cdef int64_t[MAX_PAIRWISE_SORT_ROWS] keys, ranks
    cdef int32_t[MAX_PAIRWISE_SORT_ROWS] tie_counts
    cdef Py_ssize_t i
    if count > MAX_PAIRWISE_SORT_ROWS:
        rank_values(values, count, <uint64_t*>(values + count))
        for i in range(count):
            order[i] = (<RankedRow*>values)[i].row
        return
    for i in range(count):
        keys[i] = -get_magnitude_bits(values[i]) if values[i] < 0 else get_magnitude_bits(values[i])
        tie_counts[i] = 0
    count_smaller_keys(keys, count, ranks)
    for i in range(count):
        order[ranks[i] + tie_counts[ranks[i]]] = i
        tie_counts[ranks[i]] += 1


cdef inline double _compute_dcg(
    const double[:, ::1] query, const double[::1] discounts, Py_ssize_t row_count, Py_ssize_t ndcg_at
) noexcept nogil:
    """Return the DCG. Rows with equal scores get their mean gain, so that their order in X has no effect."""
    cdef Py_ssize_t i, stop, start = 0, depth = min(row_count, ndcg_at)
    cdef double dcg = 0, mean_gain
    while start < depth:
        stop = start + 1
        while stop < row_count and query[SCORE, stop] == query[SCORE, start]:
            stop += 1
        mean_gain = sum_in_fixed_order(&query[GAIN, start], stop - start) / (stop - start)
        for i in range(start, min(stop, depth)):
            dcg += mean_gain * discounts[i]
        start = stop
    return dcg


cdef inline double _compute_normalization(
    const double[:, ::1] query, Py_ssize_t row_count, double ideal_dcg
) noexcept nogil:
    """Return log2(1 + s) / s for the sum s of absolute gradients, so that queries with many pairs do not dominate."""
    cdef double total = 0, mean_weight = 2 * sum_in_fixed_order(&query[HALF_WEIGHT, 0], row_count) / row_count
    for i in range(row_count):
        total += abs(query[GRADIENT, i])
    total = max(1e-6, total / ideal_dcg / mean_weight)
    return portable_log2(1 + total) / total


cdef inline void _average_tied_rows(double[:, ::1] query, Py_ssize_t row_count) noexcept nogil:
    """Average the derivatives of rows with equal score and gain, whose positions depend only on their order in X."""
    cdef Py_ssize_t i, field, stop, start = 0
    for stop in range(1, row_count + 1):
        if stop < row_count and query[SCORE, stop] == query[SCORE, start] and query[GAIN, stop] == query[GAIN, start]:
            continue
        if stop - start > 1:
            for field in range(GRADIENT, HESSIAN + 1):
                mean = sum_in_fixed_order(&query[field, start], stop - start) / (stop - start)
                for i in range(start, stop):
                    query[field, i] = mean
        start = stop
