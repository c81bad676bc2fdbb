# Runs a line search on the residuals of each leaf's sampled rows, with one parallel task per leaf.

from libcpp.vector cimport vector

from treecore._core.histogram.histogram_builder cimport HistogramBuilder
from treecore._core.loss.line_search cimport LineSearch, ResidualBuffer, resize_residual_buffer
from treecore._core.runtime.thread_pool cimport choose_thread_count, parallel_for
from treecore._core.runtime.views cimport view_doubles


cdef enum:
    MIN_ROWS_PER_THREAD = 2048


cdef struct LineSearchTask:
    void* builder
    void* line_search
    ResidualBuffer* buffers  # (thread_count,)
    double* node_values  # OUT


cdef inline int search_leaf_values(
    HistogramBuilder builder, LineSearch line_search, vector[ResidualBuffer]& buffers, double[::1] node_values
) except -1 nogil:
    """Write the value that minimizes the loss to node_values[leaf], for each leaf in `builder.leaves`."""
    buffers.resize(choose_thread_count(builder.matrix.row_count, MIN_ROWS_PER_THREAD, builder.thread_count))
    cdef LineSearchTask task = LineSearchTask(<void*>builder, <void*>line_search, buffers.data(), &node_values[0])
    return parallel_for(_search_leaf, &task, builder.leaves.size(), buffers.size())


cdef inline void _search_leaf(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef LineSearchTask* task = <LineSearchTask*>context
    cdef ResidualBuffer* buffer = &task.buffers[thread]
    cdef int leaf = (<HistogramBuilder>task.builder).leaves[index]
    _gather_residuals(<HistogramBuilder>task.builder, leaf, (<LineSearch>task.line_search).targets, buffer)
    task.node_values[leaf] = (<LineSearch>task.line_search).compute_leaf_value(buffer) if buffer.count else 0


cdef inline void _gather_residuals(
    HistogramBuilder builder, Py_ssize_t leaf, const double[::1] targets, ResidualBuffer* out
) noexcept nogil:
    """Copy the residuals and weights of `leaf` to `out` in row order, which does not depend on the shard size."""
    cdef Py_ssize_t shard, first_row, i, offset, count = 0
    resize_residual_buffer(out, builder.count_sampled_rows(leaf), builder.weights is not None)
    cdef double[::1] residuals = view_doubles(out.values, out.count)
    for shard in range(builder.shard_count):
        first_row = shard * builder.shard_size
        row_range = builder.row_ranges[leaf, shard]
        offset = count - row_range.start
        for i in range(row_range.start, row_range.sampled_stop):
            residuals[offset + i] = targets[first_row + builder.rows[i]] - builder.raw[first_row + builder.rows[i]]
        if out.weights:
            for i in range(row_range.start, row_range.sampled_stop):
                out.weights[offset + i] = builder.weights[first_row + builder.rows[i]]
        count = offset + row_range.sampled_stop
