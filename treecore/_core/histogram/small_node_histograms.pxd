# Builds the histogram of a small node directly from its rows, a batch of features at a time.
#
# For such a node, flushing every thread's accumulator would cost more than adding the rows. Instead, the thread that
# will scan a feature also sums it. Both methods give identical sums.
#
# An *accumulator* holds one thread's partial histogram sums (accumulator.pxd). The matrix stores bins both by column
# and by row: a *record* holds one row's bins of all dense features (data/binned_matrix.pxd). A *packed* histogram has
# one 64-bit word per bin, and an unpacked one has two (data/quantized_gradients.pxd).

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from treecore._core.data.binned_matrix cimport MAX_BYTE_BINS, BinnedMatrix
from treecore._core.data.quantized_gradients cimport HistogramBin
from treecore._core.histogram.data_partition cimport BinIndex
from treecore._core.histogram.histogram_builder cimport HistogramBuilder
from treecore._core.runtime.views cimport view_int32s
from treecore._core.split.histogram_view cimport HistogramView, get_bins, get_words, read_bin


cdef enum:
    MAX_SMALL_NODE_ROWS = 1024
    FEATURES_PER_BATCH = 4
    # A node with at least 1 / MAX_MEAN_ROW_STRIDE of all rows uses each cache line of a column several times, so it
    # reads the columns and not the records.
    MAX_MEAN_ROW_STRIDE = 16


cdef struct GatheredRows:
    int32_t* rows  # the node's sampled rows, as indices into the matrix
    HistogramView values  # the quantized gradient and hessian of each of `rows`; its bin_count is the row count
    # Always 1, but stored as a runtime value so that the compiler cannot merge the two 64-bit adds to a bin into one
    # vector add. A vector add would wait for the previous row's add whenever consecutive rows share a bin.
    Py_ssize_t second_word_offset


cdef inline void gather_node_rows(
    HistogramBuilder builder, Py_ssize_t node, bint negate, bint is_packed, GatheredRows* out
) noexcept nogil:
    """Copy the rows of `node` and their values to `out`. `is_packed` is the format of the target histogram."""
    cdef Py_ssize_t shard, i, first_row, count = 0
    cdef int32_t[::1] rows = view_int32s(out.rows, MAX_SMALL_NODE_ROWS)
    for shard in range(builder.shard_count):
        first_row = shard * builder.shard_size
        row_range = builder.row_ranges[node, shard]
        for i in range(row_range.sampled_stop - row_range.start):
            rows[count + i] = first_row + builder.rows[row_range.start + i]
        count += row_range.sampled_stop - row_range.start
    out.values = HistogramView(out.values.data, count, is_packed)
    cdef uint64_t[::1] words = get_words(out.values), all_words = get_words(builder.quantized)
    cdef HistogramBin[::1] bins = get_bins(out.values)
    if is_packed:
        for i in range(count):
            words[i] = all_words[rows[i]]
    else:
        for i in range(count):
            bins[i] = read_bin(builder.quantized, rows[i], builder.scales)
    if negate:
        for i in range(words.shape[0]):
            words[i] = -words[i]


cdef inline void add_gathered_rows(
    BinnedMatrix matrix, const GatheredRows* node, const int* features, int count, const HistogramView* histograms
) noexcept nogil:
    """Add the rows of `node` to histograms[i], for each of the `count` features[i] in a batch."""
    cdef HistogramView[FEATURES_PER_BATCH] targets
    cdef (uint8_t*)[FEATURES_PER_BATCH] columns
    # node.values has one element per row, so its bin_count is the node's row count.
    cdef bint by_record = node.values.bin_count * MAX_MEAN_ROW_STRIDE < matrix.row_count
    cdef int i, column_count = 0
    for i in range(count):  # The records hold no bins of sparse features or of features in a group.
        by_record &= not (matrix.features[features[i]].nonzero_rows or matrix.features[features[i]].codes_by_bin)
    for i in range(count):
        feature = &matrix.features[features[i]]
        if feature.bin_count > MAX_BYTE_BINS:
            _add_features(node, <uint32_t**>&feature.column, 1, 1, &histograms[i])
        else:
            targets[column_count] = histograms[i]
            columns[column_count] = matrix.records + feature.record_offset if by_record else <uint8_t*>feature.column
            column_count += 1
    cdef Py_ssize_t stride = matrix.record_size if by_record else 1
    if column_count == FEATURES_PER_BATCH:
        _add_features(node, columns, stride, FEATURES_PER_BATCH, targets)
    else:
        for i in range(column_count):
            _add_features(node, &columns[i], stride, 1, &targets[i])


cdef inline void _add_features(
    const GatheredRows* node, BinIndex** columns, Py_ssize_t stride, int count, const HistogramView* histograms
) noexcept nogil:
    """Call _add_words with a constant `words_per_bin`, so that the compiler specializes it."""
    cdef int32_t[::1] rows = view_int32s(node.rows, node.values.bin_count)  # Here, bin_count is the row count.
    if node.values.is_packed:
        _add_words(rows, get_words(node.values), 1, 0, columns, stride, count, histograms)
    else:
        _add_words(rows, get_words(node.values), 2, node.second_word_offset, columns, stride, count, histograms)


cdef inline void _add_words(
    const int32_t[::1] rows,  # IN, (row_count,)
    const uint64_t[::1] values,  # IN, (row_count * words_per_bin,)
    Py_ssize_t words_per_bin, Py_ssize_t second_word_offset, BinIndex** columns, Py_ssize_t stride, int count,
    const HistogramView* histograms,  # IN and OUT, (count,)
) noexcept nogil:
    """Add the value of each row to bin columns[j][row * stride] of histograms[j], for each j below `count`."""
    cdef Py_ssize_t i, j, offset
    cdef uint64_t first_word, last_word
    cdef uint64_t* bin_words
    for i in range(rows.shape[0]):
        offset = rows[i] * stride
        first_word, last_word = values[i * words_per_bin], values[(i + 1) * words_per_bin - 1]
        for j in range(count):
            bin_words = &get_words(histograms[j])[columns[j][offset] * words_per_bin]
            bin_words[0] += first_word
            if words_per_bin == 2:
                bin_words[second_word_offset] += last_word
