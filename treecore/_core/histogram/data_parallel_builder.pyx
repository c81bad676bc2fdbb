"""The HistogramBuilder of one worker in a distributed fit. Its statistics and leaf sums cover all workers' rows."""

import numpy as np

from libc.stdint cimport int64_t
from libcpp.algorithm cimport copy_n

from treecore._core.data.quantized_gradients cimport HistogramBin, merge_magnitude_stats
from treecore._core.histogram.data_partition cimport RowRange
from treecore._core.histogram.histogram_builder cimport GradientStats
from treecore._core.histogram.sparse_histograms cimport compute_node_total, fill_most_frequent_bin
from treecore._core.split.histogram_view cimport get_bins, slice_histogram


cdef class DataParallelBuilder(HistogramBuilder):
    def __init__(self, matrix, weights, int max_leaves, int thread_count, double l2_per_row, communicator):
        HistogramBuilder.__init__(self, matrix, weights, max_leaves, thread_count, l2_per_row)
        global_starts, lengths = np.transpose(communicator.partition_extents)
        if self.matrix.sums_sparse_separately or lengths.min() < 1 or lengths.sum() != matrix.row_count:
            raise ValueError(f"Expected a dense matrix, and non-empty partitions with {matrix.row_count} rows in all.")
        local_starts = np.cumsum(lengths) - lengths
        self.segment_starts = [*local_starts.tolist(), matrix.row_count]
        self.segment_offsets = (global_starts - local_starts).tolist()
        self.reducer = _BufferedReducer(communicator)

    cdef int compute_stats(self, GradientStats* stats) except -1 nogil:
        HistogramBuilder.compute_stats(self, stats)
        with gil:
            stats[0] = self.reducer.communicator.allreduce(stats[0], _merge_stats)
        return 0

    cdef int allreduce_sum(self, void* data, Py_ssize_t byte_count) except -1 nogil:
        with gil:
            values = np.asarray(<int64_t[:byte_count // 8]><int64_t*>data)
            values[:] = self.reducer.allreduce_sum(values)
        return 0

    cdef void fill_most_frequent_bins(self, int node, HistogramView histogram) noexcept nogil:
        """Fill in each sparse feature's most frequent bin before the allreduce, as sparsity varies by worker."""
        if self.matrix.sparse_features.empty():
            return
        cdef HistogramBin total = compute_node_total(self, node, histogram)
        for index in self.matrix.sparse_features:
            feature = &self.matrix.features[index]
            feature_histogram = slice_histogram(histogram, feature.first_bin, feature.bin_count)
            fill_most_frequent_bin(get_bins(feature_histogram), feature.most_frequent_bin, total)

    cdef int reserve_nodes(self, Py_ssize_t node_count) except -1 nogil:
        cdef RowRange* old_ranges = &self.row_ranges[0, 0]
        cdef Py_ssize_t old_node_count = self.row_ranges.shape[0]
        if node_count > old_node_count:
            with gil:
                self.allocate_row_ranges(2 * node_count)
            copy_n(old_ranges, old_node_count * self.shard_count, &self.row_ranges[0, 0])
        return 0


class _BufferedReducer:
    """Sums int64 arrays over all workers in reused buffers, because page faults cost as much as the network transfer.

    Another worker may read a buffer until that worker joins the next allreduce, so a buffer is reused two calls later.
    """

    def __init__(self, communicator):
        self.communicator = communicator
        self.free, self.current, self.previous = [], [], []

    def allreduce_sum(self, values):
        self.free, self.previous, self.current = self.free + self.previous, self.current, []
        message = self._acquire_buffer(len(values))
        message[:] = values
        return self.communicator.allreduce(message, lambda a, b: np.add(a, b, self._acquire_buffer(len(values))))

    def _acquire_buffer(self, size):
        buffer = self.free.pop() if self.free else ()
        if len(buffer) < size:
            buffer = np.empty(2 * size, np.int64)
        self.current.append(buffer)
        return buffer[:size]


def _merge_stats(GradientStats total, GradientStats other):
    total.row_count += other.row_count
    merge_magnitude_stats(&total.gradients, other.gradients)
    merge_magnitude_stats(&total.hessians, other.hessians)
    merge_magnitude_stats(&total.weights, other.weights)
    return total
