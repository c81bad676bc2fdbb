# Builds the histograms of sparse features in time proportional to their *nonzeros*, which are the values outside a
# feature's most frequent bin. A *shard* is a range of consecutive matrix rows (see histogram_builder.pyx).
#
# Each task has a range of features, [start, stop), and all rows of the node. A large node reads each column and a small
# node reads its own rows. Either way, the nonzeros are added to `bins` and subtracted from `sibling_bins`, which holds
# the parent's histogram on entry. The most frequent bin is filled in when the feature is scanned.
#
# `bins` and `sibling_bins` have shape (bin_count,). `counts` and `sibling_counts` have shape (feature_count,), and hold
# the number of nonzeros in the node. A feature with fewer than `min_count` nonzeros cannot be split, so its bins may be
# left stale. The sibling's arrays are empty if there is no sibling.

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from treecore._core.data.binned_matrix cimport BinnedFeature, NonzeroBin
from treecore._core.data.counting cimport find_lower_bound
from treecore._core.data.quantized_gradients cimport HistogramBin, add_bins, get_row_count, subtract_bins
from treecore._core.histogram.data_partition cimport RowRange
from treecore._core.histogram.histogram_builder cimport HistogramBuilder
from treecore._core.runtime.primitives cimport prefetch
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.split.histogram_view cimport HistogramView, read_bin, slice_histogram, sum_bins, view_sums


cdef enum:
    # A nonzero costs about this many times more to read by row than by column. A node with at least
    # 1 / ROW_ACCESS_COST of all rows is therefore summed by column.
    ROW_ACCESS_COST = 12
    PREFETCH_DISTANCE = 8  # in rows
    MAX_PREFETCHED_LINES = 16  # the maximum number of cache lines prefetched per row
    NONZEROS_PER_LINE = 8


cdef struct SparseRow:  # the part of a row that is in a task's feature range
    NonzeroBin* nonzeros
    Py_ssize_t count
    HistogramBin value


cdef inline void scatter_node_values(
    HistogramBuilder builder, Py_ssize_t node, Py_ssize_t shard, HistogramBin[::1] row_gradients
) noexcept nogil:
    """Set `row_gradients` to the quantized gradient and hessian of the rows of `shard`, or to zero outside `node`."""
    cdef Py_ssize_t i, row, first_row = shard * builder.shard_size
    cdef RowRange row_range = builder.row_ranges[node, shard]
    cdef Py_ssize_t row_count = min(builder.shard_size, row_gradients.shape[0] - first_row)
    memset(&row_gradients[first_row], 0, row_count * sizeof(HistogramBin))
    for i in range(row_range.start, row_range.sampled_stop):
        row = first_row + builder.rows[i]
        row_gradients[row] = read_bin(builder.quantized, row, builder.scales)


cdef inline void sum_sparse_columns(
    HistogramBuilder builder, const HistogramBin[::1] row_gradients, Py_ssize_t start, Py_ssize_t stop,
    int64_t min_count, HistogramBin[::1] bins, int32_t[::1] counts, HistogramBin[::1] sibling_bins,
    int32_t[::1] sibling_counts,
) noexcept nogil:
    """Sum the `row_gradients` from scatter_node_values over each sparse column."""
    cdef Py_ssize_t index, i
    for index in range(start, stop):
        feature = &builder.matrix.features[index]
        if not feature.nonzero_rows:
            continue
        total = _sum_column(feature, row_gradients, view_sums(&bins[feature.first_bin], feature.bin_count))
        counts[index] = get_row_count(total, builder.scales.count_bits)
        if sibling_counts.shape[0]:
            sibling_counts[index] -= counts[index]
            if sibling_counts[index] >= min_count:
                for i in range(feature.first_bin, feature.first_bin + feature.bin_count):
                    sibling_bins[i] = subtract_bins(sibling_bins[i], bins[i])


cdef inline HistogramBin _sum_column(
    const BinnedFeature* feature, const HistogramBin[::1] row_gradients, HistogramBin[::1] bins
) noexcept nogil:
    """Write the histogram of the nonzeros of `feature` to `bins`, and return its total."""
    cdef const int32_t* rows = feature.nonzero_rows
    cdef const uint32_t* row_bins = feature.nonzero_bins
    cdef HistogramBin value, total = HistogramBin(0, 0)
    cdef Py_ssize_t i, count = feature.nonzero_count
    memset(&bins[0], 0, bins.shape[0] * sizeof(HistogramBin))
    if feature.has_single_nonzero_bin:  # such as a one-hot column: a register sum avoids store-to-load latency
        for i in range(count):
            total = add_bins(total, row_gradients[rows[i]])
        bins[row_bins[0] if count else 0] = total
        return total
    # `row_gradients` has shape (row_count,) and is zero outside the node, so the loop needs no membership test.
    for i in range(count):
        value = row_gradients[rows[i]]
        bins[row_bins[i]], total = add_bins(bins[row_bins[i]], value), add_bins(total, value)
    return total


cdef inline void sum_sparse_rows(
    HistogramBuilder builder, Py_ssize_t node, Py_ssize_t start, Py_ssize_t stop, int64_t min_count,
    HistogramBin[::1] bins, int32_t[::1] counts, HistogramBin[::1] sibling_bins, int32_t[::1] sibling_counts,
    TaskVector[SparseRow]& rows,  # workspace
) noexcept nogil:
    """Sum the rows of `node`. A first pass counts the nonzeros, so that only splittable features are cleared."""
    rows.resize(builder.count_sampled_rows(node))
    _gather_sparse_rows(builder, node, start, stop, rows.data())
    for i in range(start, stop):
        if builder.matrix.features[i].nonzero_rows:
            counts[i] = 0
    for row in rows.data()[:rows.size()]:
        for nonzero in row.nonzeros[:row.count]:
            counts[nonzero.feature] += 1
    for i in range(start, stop):
        feature = &builder.matrix.features[i]
        if feature.nonzero_rows and sibling_counts.shape[0]:
            sibling_counts[i] -= counts[i]
        if feature.nonzero_rows and counts[i] >= min_count:
            memset(&bins[feature.first_bin], 0, feature.bin_count * sizeof(HistogramBin))
    for row in rows.data()[:rows.size()]:
        for nonzero in row.nonzeros[:row.count]:
            if counts[nonzero.feature] >= min_count:
                bins[nonzero.bin] = add_bins(bins[nonzero.bin], row.value)
            if sibling_counts.shape[0] and sibling_counts[nonzero.feature] >= min_count:
                sibling_bins[nonzero.bin] = subtract_bins(sibling_bins[nonzero.bin], row.value)


cdef inline void _gather_sparse_rows(
    HistogramBuilder builder, Py_ssize_t node, Py_ssize_t start, Py_ssize_t stop, SparseRow* rows
) noexcept nogil:
    """Write one SparseRow for each sampled row of `node`. Two passes let the cache misses of several rows overlap."""
    cdef const int64_t* row_starts = builder.matrix.row_starts
    cdef Py_ssize_t shard, i, line, row, skipped_count, count = 0
    for shard in range(builder.shard_count):
        for i in range(builder.row_ranges[node, shard].start, builder.row_ranges[node, shard].sampled_stop):
            row = shard * builder.shard_size + builder.rows[i]
            rows[count] = SparseRow(
                builder.matrix.nonzeros_by_row + row_starts[row], row_starts[row + 1] - row_starts[row],
                read_bin(builder.quantized, row, builder.scales),
            )
            count += 1
    for i in range(count):
        if i + PREFETCH_DISTANCE < count:
            for line in range(min(rows[i + PREFETCH_DISTANCE].count // NONZEROS_PER_LINE + 2, MAX_PREFETCHED_LINES)):
                prefetch(rows[i + PREFETCH_DISTANCE].nonzeros + NONZEROS_PER_LINE * line)
        skipped_count = _count_nonzeros_before(rows[i], start) if start else 0
        if stop < builder.matrix.feature_count:
            rows[i].count = _count_nonzeros_before(rows[i], stop)
        rows[i].nonzeros += skipped_count
        rows[i].count -= skipped_count


cdef inline Py_ssize_t _count_nonzeros_before(SparseRow row, int feature) noexcept nogil:
    """Return the number of nonzeros with a feature index below `feature`. row.nonzeros is sorted by feature."""
    return find_lower_bound(&row.nonzeros.feature, sizeof(NonzeroBin) // sizeof(int32_t), row.count, feature)


cdef inline HistogramBin compute_node_total(
    HistogramBuilder builder, Py_ssize_t node, HistogramView histogram
) noexcept nogil:
    """Return the sums of `node`, from the bins of a dense feature if there is one, and otherwise from its rows."""
    cdef HistogramBin total = HistogramBin(0, 0)
    cdef Py_ssize_t shard, i, row
    if not builder.matrix.dense_features.empty():
        feature = &builder.matrix.features[builder.matrix.dense_features[0]]
        return sum_bins(slice_histogram(histogram, feature.first_bin, feature.bin_count), builder.scales)
    for shard in range(builder.shard_count):
        for i in range(builder.row_ranges[node, shard].start, builder.row_ranges[node, shard].sampled_stop):
            row = shard * builder.shard_size + builder.rows[i]
            total = add_bins(total, read_bin(builder.quantized, row, builder.scales))
    return total


cdef inline void fill_most_frequent_bin(HistogramBin[::1] bins, int index, HistogramBin total) noexcept nogil:
    """Set bins[index] so that the `bins` of one feature add up to `total`."""
    bins[index] = HistogramBin(0, 0)
    for i in range(bins.shape[0]):
        total = subtract_bins(total, bins[i])
    bins[index] = total
