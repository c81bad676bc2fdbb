"""Chooses the bin edges of numeric features.

The edges are weighted quantiles of a *summary*: the sorted distinct values, each with its exact total weight. If a
feature has few distinct values, its summary covers all rows, so that no rare value is lost. Otherwise the summary
covers a sample of rows that depends only on row indices. In both cases, merging the summaries of a distributed
dataset's partitions gives the summary of the entire dataset.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL, FeatureMatrix
from treecore._core.data.sorting cimport RankedRow
from treecore._core.data.value_summary cimport (
    HASH_TABLE_SIZE, MAX_DISTINCT_VALUES, SummaryWorkspace, ValueCount, choose_sample_size, compute_edges,
    compute_weight_scale, count_value, extract_value_counts, get_integer_weight, sample_row,
)
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.thread_pool cimport choose_thread_count, is_cancelled, parallel_for


cdef enum:
    BLOCK_ROWS = 1024  # the number of distinct values is checked after each block, so the hash table cannot fill up
    MIN_VALUES_PER_THREAD = 4096

MAX_COUNTED_VALUES = MAX_DISTINCT_VALUES


def find_bin_edges(FeatureMatrix matrix not None, const double[::1] weights, int max_bins, int thread_count):
    """Return the increasing bin edges of each feature. A value belongs to the first bin whose edge is >= the value.

    A categorical feature gets an empty array. `weights` are positive, or None. Requires max_bins >= 2.
    """
    cdef double max_weight = 1 if weights is None else np.max(weights)
    cdef _EdgeFinder finder = _EdgeFinder(matrix, weights, max_weight, matrix.row_count, max_bins, thread_count)
    finder.set_sample_rows(sample_rows_for_binning(matrix.row_count, max_bins))
    return finder.find_all_edges()


def sample_rows_for_binning(Py_ssize_t row_count, int max_bins):
    """Return the increasing indices of the rows from which features with many distinct values are summarized."""
    cdef Py_ssize_t i, sample_size = choose_sample_size(row_count, max_bins)
    cdef int64_t[::1] rows = np.empty(sample_size, np.int64)
    for i in range(sample_size):
        rows[i] = sample_row(i, row_count, sample_size)
    return rows.base


cdef class _EdgeFinder:
    """Summarizes the features of `matrix`, and chooses their bin edges.

    If `matrix` is one partition of a dataset, `max_weight` and `row_count` describe the entire dataset.
    """

    cdef FeatureMatrix matrix, sample
    cdef double[::1] sample_weights
    cdef const double[::1] weights_array  # owns the memory of `weights`
    cdef const double* weights  # NULL if all are 1
    cdef double weight_scale
    cdef double total_weight  # computed only for a sparse matrix
    cdef Py_ssize_t sample_size
    cdef int max_bins, thread_count
    cdef double[::1] edges  # the concatenated edges of all features
    cdef int64_t[::1] edge_starts
    cdef int[::1] edge_counts
    cdef Arena arena
    cdef SummaryWorkspace* workspaces  # one for each thread

    def __init__(
        self, FeatureMatrix matrix not None, const double[::1] weights, double max_weight, Py_ssize_t row_count,
        int max_bins, int thread_count=1,
    ):
        cdef Py_ssize_t i, sample_size = choose_sample_size(row_count, max_bins)
        self.matrix = matrix
        self.weights_array = weights
        self.sample_size = sample_size
        self.max_bins = min(max_bins, row_count)
        if weights is not None:
            self.weights = &weights[0]
            self.weight_scale = compute_weight_scale(max_weight, row_count)
        if matrix.has_sparse:
            for i in range(matrix.row_count):
                self.total_weight += self.get_weight(i)
        thread_count = choose_thread_count(sample_size * matrix.feature_count, MIN_VALUES_PER_THREAD, thread_count)
        self.thread_count = min(matrix.feature_count, thread_count)
        self.arena = Arena()
        self.workspaces = <SummaryWorkspace*>self.arena.allocate(self.thread_count, sizeof(SummaryWorkspace))
        for i in range(self.thread_count):
            self.workspaces[i] = SummaryWorkspace(
                <ValueCount*>self.arena.allocate(HASH_TABLE_SIZE, sizeof(ValueCount)),
                <double*>self.arena.allocate(sample_size, sizeof(double)),
                <double*>self.arena.allocate(MAX_DISTINCT_VALUES, sizeof(double)),
                <RankedRow*>self.arena.allocate(sample_size, sizeof(RankedRow)),
                <uint64_t*>self.arena.allocate(2 * sample_size, sizeof(uint64_t)),
                <ValueCount*>self.arena.allocate(sample_size, sizeof(ValueCount)),
            )

    def set_sample_rows(self, const int64_t[::1] rows):
        """Set the increasing rows of `matrix` from which features with many distinct values are summarized."""
        self.sample = self.matrix.take(rows) if rows.shape[0] < self.matrix.row_count else self.matrix
        self.sample_weights = np.empty(rows.shape[0])
        for i in range(rows.shape[0]):
            self.sample_weights[i] = self.get_weight(rows[i])

    cdef list find_all_edges(self):
        cdef Py_ssize_t feature, nonzero_count, feature_count = self.matrix.feature_count
        self.edge_starts = np.zeros(feature_count + 1, np.int64)
        for feature in range(feature_count):  # a sparse feature has at most one edge for each nonzero
            nonzero_count = self.matrix.get_nonzero_count(feature)
            self.edge_starts[feature + 1] = self.edge_starts[feature] + (
                nonzero_count if 0 <= nonzero_count < self.max_bins else self.max_bins)
        self.edges = edges = np.empty(self.edge_starts[feature_count] + 1)
        self.edge_counts = np.zeros(feature_count, np.intc)
        with nogil:
            parallel_for(_find_edges_task, <void*>self, feature_count, self.thread_count)
        no_edges = np.empty(0)
        return [edges[i:i + count] if count else no_edges for i, count in zip(self.edge_starts, self.edge_counts)]

    cdef inline double get_weight(self, Py_ssize_t row) noexcept nogil:
        return get_integer_weight(self.weights, row, self.weight_scale)

    cdef void find_feature_edges(self, int feature, SummaryWorkspace* workspace) noexcept nogil:
        if self.matrix.columns[feature].category_count != NOT_CATEGORICAL:
            return
        cdef const double* weights = workspace.weights
        cdef double* edges = &self.edges[self.edge_starts[feature]]
        cdef Py_ssize_t count = -1
        if 0 <= self.matrix.get_nonzero_count(feature) < min(MAX_DISTINCT_VALUES, self.matrix.row_count):
            count = self.read_sparse_values(feature, workspace)
        elif self.matrix.row_count > MAX_DISTINCT_VALUES:
            count = self.count_distinct_values(feature, workspace)
        if count < 0:
            count = self.sample.row_count
            weights = &self.sample_weights[0]
            self.sample.read_range(feature, 0, count, workspace.values)
        self.edge_counts[feature] = compute_edges(
            workspace.values, weights, count, workspace, True, self.max_bins, edges)

    cdef Py_ssize_t read_sparse_values(self, int feature, SummaryWorkspace* workspace) noexcept nogil:
        """Write the feature's nonzeros to the workspace, then one zero with the total weight of all other rows.

        Return the number of values written.
        """
        cdef int32_t[MAX_DISTINCT_VALUES] rows
        cdef Py_ssize_t i, count = self.matrix.get_nonzero_count(feature)
        count = self.matrix.read_nonzeros(feature, 0, count, rows, workspace.values)
        workspace.values[count], workspace.weights[count] = 0, self.total_weight
        for i in range(count):
            workspace.weights[i] = self.get_weight(rows[i])
            workspace.weights[count] -= workspace.weights[i]
        return count + 1

    cdef Py_ssize_t count_distinct_values(self, int feature, SummaryWorkspace* workspace) noexcept nogil:
        """Write the distinct values and their weights to the workspace.

        Return the number of distinct values, or -1 if it exceeds MAX_DISTINCT_VALUES.
        """
        cdef Py_ssize_t i, count, start = 0, distinct_count = 0, nonzero_count = self.matrix.get_nonzero_count(feature)
        cdef bint is_sparse = nonzero_count >= 0
        cdef Py_ssize_t stop = nonzero_count if is_sparse else self.matrix.row_count
        cdef int32_t[BLOCK_ROWS] rows
        cdef double weight, zero_weight = self.total_weight
        memset(workspace.hash_table, 0, HASH_TABLE_SIZE * sizeof(ValueCount))
        while start < stop and distinct_count <= MAX_DISTINCT_VALUES and not is_cancelled():
            count = min(BLOCK_ROWS, stop - start)
            if is_sparse:
                count = self.matrix.read_nonzeros(feature, start, count, rows, workspace.values)
            else:
                self.matrix.read_range(feature, start, count, workspace.values)
            for i in range(count):
                weight = self.get_weight(rows[i] if is_sparse else start + i)
                zero_weight -= weight
                distinct_count += count_value(workspace.hash_table, workspace.values[i], weight)
            start += BLOCK_ROWS
        if is_sparse and zero_weight:
            distinct_count += count_value(workspace.hash_table, 0, zero_weight)
        return extract_value_counts(workspace) if distinct_count <= MAX_DISTINCT_VALUES else -1


cdef void _find_edges_task(void* finder, Py_ssize_t feature, int thread) noexcept nogil:
    (<_EdgeFinder>finder).find_feature_edges(feature, &(<_EdgeFinder>finder).workspaces[thread])


cdef class PartitionSummarizer(_EdgeFinder):
    """Summarizes one worker's partition of a dataset of `row_count` rows whose largest weight is `max_weight`.

    Here a summary is an array of shape (2, value_count) that holds values and their weights. The values may be unsorted
    and repeated, so the summaries of partitions are merged by concatenation.
    """

    def summarize_all_rows(self, int feature):
        """Return the summary of all rows, or None if they have more than MAX_COUNTED_VALUES distinct values."""
        with nogil:
            count = self.count_distinct_values(feature, self.workspaces)
        if count <= 0:
            return None if count else np.empty((2, 0))
        return np.array([<double[:count]>self.workspaces.values, <double[:count]>self.workspaces.weights])

    def summarize_sample(self, int feature):
        """Return the summary of the rows passed to set_sample_rows, or an empty summary if none were passed."""
        if self.sample is None:
            return np.empty((2, 0))
        return np.array([self.sample.read_column(feature), self.sample_weights])

    def choose_edges(self, summary not None):
        """Return the bin edges for the merged summary of all partitions."""
        cdef const double[:, ::1] merged = np.require(summary, np.float64, "CA")  # a received array may be unaligned
        cdef Py_ssize_t count = merged.shape[1]
        if merged.shape[0] != 2 or count > self.sample_size:
            raise ValueError(f"summary must have shape (2, n) with n <= {self.sample_size}, got {np.shape(summary)}.")
        cdef double[::1] edges = np.empty(self.max_bins)
        if count:
            with nogil:
                count = compute_edges(
                    &merged[0, 0], &merged[1, 0], count, self.workspaces, False, self.max_bins, &edges[0])
        return edges.base[:count].copy()
