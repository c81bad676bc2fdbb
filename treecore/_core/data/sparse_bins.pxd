# Finds and stores the nonzeros of the sparse features of a BinnedMatrix: the rows outside the most frequent bin.
#
# A *byte feature* has at most MAX_BYTE_BINS bins, so its column is an array of uint8_t.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from treecore._core.data.bin_lookup cimport bin_numeric_values
from treecore._core.data.binned_matrix cimport READ_BLOCK_ROWS, MAX_BYTE_BINS, BinnedFeature, BinnedMatrix, NonzeroBin
from treecore._core.data.counting cimport find_lower_bound
from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.random cimport random_below


cdef enum:
    MODE_SAMPLE_ROWS = 32  # enough to find a bin that holds 7/8 of the rows


cdef inline void find_most_frequent_bin(BinnedMatrix matrix, int index) noexcept nogil:
    """Set most_frequent_bin and nonzero_count of a byte feature, if one bin holds at least half of a random sample."""
    cdef BinnedFeature* feature = &matrix.features[index]
    cdef const uint8_t* column = <uint8_t*>feature.column
    cdef uint8_t[MAX_BYTE_BINS] sample_counts
    cdef uint8_t bin, most_frequent_bin = 0
    cdef Py_ssize_t i, row_count = matrix.row_count
    cdef int32_t nonzero_count = 0
    if feature.bin_count > MAX_BYTE_BINS:
        return
    memset(sample_counts, 0, sizeof(sample_counts))
    for i in range(MODE_SAMPLE_ROWS):
        bin = column[random_below(0, i, row_count)]
        sample_counts[bin] += 1
        most_frequent_bin = bin if sample_counts[bin] > sample_counts[most_frequent_bin] else most_frequent_bin
    if 2 * sample_counts[most_frequent_bin] >= MODE_SAMPLE_ROWS:
        for i in range(row_count):
            nonzero_count += column[i] != most_frequent_bin
        feature.most_frequent_bin, feature.nonzero_count = most_frequent_bin, nonzero_count


cdef inline void collect_nonzeros(BinnedMatrix matrix, int index) noexcept nogil:
    """Fill nonzero_rows and nonzero_bins of one sparse feature, and set has_single_nonzero_bin."""
    cdef BinnedFeature* feature = &matrix.features[index]
    if feature.column:
        _collect_from_column(feature[0])
    else:
        _collect_from_sparse_matrix(feature, matrix.source, index)
    feature.has_single_nonzero_bin = True
    for i in range(1, feature.nonzero_count):
        feature.has_single_nonzero_bin &= feature.nonzero_bins[i] == feature.nonzero_bins[0]


cdef inline void _collect_from_column(BinnedFeature feature) noexcept nogil:
    """Fill nonzero_rows and nonzero_bins, of shape (nonzero_count,), from feature.column, of shape (row_count,)."""
    cdef const uint8_t* column = <uint8_t*>feature.column
    cdef Py_ssize_t row = 0, count = 0
    while count < feature.nonzero_count:  # branchless compaction: a row in the most frequent bin is overwritten
        feature.nonzero_rows[count], feature.nonzero_bins[count] = row, column[row]
        count += column[row] != feature.most_frequent_bin
        row += 1


cdef inline void _collect_from_sparse_matrix(BinnedFeature* feature, FeatureMatrix source, int index) noexcept nogil:
    """Bin the nonzeros of a sparse matrix's feature. Its most frequent bin is the bin of zero."""
    cdef double[READ_BLOCK_ROWS] values
    cdef uint32_t zero_bin, missing_bin = feature.bin_count - 1
    cdef Py_ssize_t block, start, count, total = 0, stored_count = source.get_nonzero_count(index)
    values[0] = 0
    bin_numeric_values(feature.lookup, missing_bin, values, 1, &zero_bin)
    for block in range(ceil_divide(stored_count, READ_BLOCK_ROWS)):
        start = block * READ_BLOCK_ROWS
        count = min(READ_BLOCK_ROWS, stored_count - start)
        count = source.read_nonzeros(index, start, count, feature.nonzero_rows + total, values)
        bin_numeric_values(feature.lookup, missing_bin, values, count, feature.nonzero_bins + total)
        total += count
    feature.most_frequent_bin, feature.nonzero_count = zero_bin, total


cdef inline void transpose_nonzeros(BinnedMatrix matrix, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Fill row_starts, has_nonzeros and nonzeros_by_row for the rows [start, stop), with a counting sort."""
    # cursors[row] is first the row's nonzero count, and then its start offset in nonzeros_by_row. It advances as the
    # row is filled, and ends at the start offset of row + 1.
    cdef int64_t* cursors = matrix.row_starts + 1
    cdef const BinnedFeature* feature
    cdef int64_t count, position, total = 0
    cdef Py_ssize_t i, first
    for index in matrix.sparse_features:
        feature = &matrix.features[index]
        first = _count_nonzeros_before(feature, start)
        total += first
        for i in range(first, _count_nonzeros_before(feature, stop)):
            cursors[feature.nonzero_rows[i]] += 1
    for i in range(start, stop):
        count, cursors[i] = cursors[i], total
        matrix.has_nonzeros[i] = count > 0
        total += count
    for index in matrix.sparse_features:
        feature = &matrix.features[index]
        for i in range(_count_nonzeros_before(feature, start), _count_nonzeros_before(feature, stop)):
            position = cursors[feature.nonzero_rows[i]]
            matrix.nonzeros_by_row[position] = NonzeroBin(index, feature.first_bin + feature.nonzero_bins[i])
            cursors[feature.nonzero_rows[i]] = position + 1


cdef inline Py_ssize_t _count_nonzeros_before(const BinnedFeature* feature, Py_ssize_t row) noexcept nogil:
    return find_lower_bound(feature.nonzero_rows, 1, feature.nonzero_count, row)
