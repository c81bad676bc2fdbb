# The per-thread accumulators to which rows are added. Gradient boosting spends most of its time in these loops.
#
# An accumulator has one *slot* per bin, or per code of a feature group (data/feature_groups.pxd). The kernels add
# values[rows[i]] to the slots of row rows[i], for i in [start, stop). Row indices have 16 bits and count from the
# matrix row `first_row`, at which `values` starts. Other threads may be writing `rows` outside [start, stop).
# A group is added like a single feature.
# `values` holds the quantized gradient, hessian and count of each row.
#
# A *record* holds one row's bins of all dense features, and a *nonzero* is a value of a sparse feature outside its most
# frequent bin (data/binned_matrix.pxd). A packed *word* holds a gradient sum, a hessian sum and a row count in 64 bits
# (data/quantized_gradients.pxd). To *spill* a word is to move its sums to a 128-bit HistogramBin before they overflow.

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from treecore._core.data.binned_matrix cimport (
    BYTE_FEATURE_SLOT_STRIDE, MAX_BYTE_BINS, BinnedFeature, BinnedMatrix, NonzeroBin,
)
from treecore._core.data.counting cimport find_lower_bound
from treecore._core.data.quantized_gradients cimport (
    MAX_PACKED_ROWS, HistogramBin, QuantizationScales, QuantizedSum, add_bins, unpack_word,
)
from treecore._core.runtime.primitives cimport ceil_divide, prefetch
from treecore._core.runtime.views cimport view_int32s, view_int64s, view_uint8s
from treecore._core.split.histogram_view cimport HistogramView, get_bins, get_words, view_sums


cdef enum:
    PREFETCH_DISTANCE = 48  # Adding this many rows takes as long as loading a record from memory.
    # A *tile* is the features of one pass over the rows, and spans one cache line of each record. Smaller tiles, whose
    # slots would fit in L1, are no faster.
    FEATURES_PER_TILE = 64
    ROWS_PER_CHUNK = 4096  # The records of a chunk stay in L2 from one tile to the next.
    MAX_SHORT_ROW_NONZEROS = 3  # Up to this mean row length, a mispredicted loop exit costs more than the additions.
    SHORT_ROWS_PER_BATCH = 512
    MIN_COLUMN_NONZEROS = 16  # Adding this many nonzeros of a chunk costs as much as the search for the first one.


cdef struct GradientSums:  # a bin of the public gradient_histogram
    double gradient
    double hessian
    double count

cdef struct ClassSums:  # the sums of the public class_histogram
    double weight
    double count

ctypedef fused Sum:
    uint64_t
    HistogramBin
    GradientSums
    ClassSums


cdef extern from "views.h" nogil:
    uint64_t[:, ::1] view_sum_matrix "treecore_borrow_matrix"(uint64_t*, Py_ssize_t, Py_ssize_t) noexcept
    HistogramBin[:, ::1] view_sum_matrix "treecore_borrow_matrix"(HistogramBin*, Py_ssize_t, Py_ssize_t) noexcept
    double[:, ::1] view_sum_matrix "treecore_borrow_matrix"(double*, Py_ssize_t, Py_ssize_t) noexcept
    GradientSums[:, ::1] view_sum_matrix "treecore_borrow_matrix"(GradientSums*, Py_ssize_t, Py_ssize_t) noexcept
    ClassSums[:, ::1] view_sum_matrix "treecore_borrow_matrix"(ClassSums*, Py_ssize_t, Py_ssize_t) noexcept
    const uint8_t[:, ::1] view_records "treecore_borrow_matrix"(const uint8_t*, Py_ssize_t, Py_ssize_t) noexcept
    const NonzeroBin[::1] view_nonzeros "treecore_borrow_view"(const NonzeroBin*, Py_ssize_t) noexcept


cdef struct Accumulator:
    int32_t* cursors  # (feature_count,): the nonzero of each sparse feature at which the previous chunk stopped
    # The remaining fields are all zero between two histograms, except for the slots of the feature groups. Several
    # threads may flush the features of one group, so those slots are cleared before their next use instead.
    uint64_t* words  # (slot_count,)
    HistogramBin* bins  # (slot_count,)
    int packed_row_count  # rows added to `words` since the last spill
    bint has_bin_sums  # whether `bins` holds sums of the current histogram


cdef inline void accumulate_rows(
    Accumulator* accumulator, BinnedMatrix matrix, QuantizationScales scales, Py_ssize_t first_row,
    HistogramView values, const uint16_t[::1] rows, Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """Add rows[start:stop] to `accumulator`, one chunk at a time."""
    cdef uint64_t[::1] words = view_sums(accumulator.words, matrix.slot_count)
    cdef HistogramBin[::1] bins = view_sums(accumulator.bins, matrix.slot_count)
    cdef int32_t[::1] cursors = view_int32s(accumulator.cursors, matrix.feature_count)
    cdef Py_ssize_t count
    while start < stop:
        count = min(stop - start, ROWS_PER_CHUNK)
        if not accumulator.has_bin_sums and (not scales.is_packed or accumulator.packed_row_count == MAX_PACKED_ROWS):
            memset(accumulator.bins, 0, matrix.group_slot_count * sizeof(HistogramBin))
            accumulator.has_bin_sums = True
        if scales.is_packed:
            if not accumulator.packed_row_count:
                memset(accumulator.words, 0, matrix.group_slot_count * sizeof(uint64_t))
            elif accumulator.packed_row_count == MAX_PACKED_ROWS:
                _spill_words(words, bins, matrix, scales)
                accumulator.packed_row_count = 0
            count = min(count, MAX_PACKED_ROWS - accumulator.packed_row_count)
            accumulator.packed_row_count += count
            _add_chunk(words, matrix, first_row, get_words(values), rows, start, start + count, cursors)
        else:
            _add_chunk(bins, matrix, first_row, get_bins(values), rows, start, start + count, cursors)
        start += count


cdef inline void flush_accumulator(
    Accumulator* accumulator, const BinnedFeature* feature, QuantizationScales scales, HistogramView histogram
) noexcept nogil:
    """Add the slots of `feature` to its `histogram`, and zero them unless it is in a group.

    A packed `histogram` belongs to a node with at most MAX_PACKED_ROWS rows, so no word has been spilled.
    """
    cdef uint64_t[::1] words = view_sums(accumulator.words + feature.first_slot, feature.bin_count)
    cdef HistogramBin[::1] bins = view_sums(accumulator.bins + feature.first_slot, feature.bin_count)
    cdef uint64_t[MAX_BYTE_BINS] marginal_words
    cdef HistogramBin[MAX_BYTE_BINS] marginal_bins
    cdef int32_t large_bin
    if feature.codes_by_bin and accumulator.packed_row_count:
        words = view_sums(&marginal_words[0], feature.bin_count)
        _sum_codes(view_sums(accumulator.words + feature.first_slot, feature.code_count), feature, words, <uint64_t>0)
    if feature.codes_by_bin and accumulator.has_bin_sums:
        bins = view_sums(&marginal_bins[0], feature.bin_count)
        _sum_codes(
            view_sums(accumulator.bins + feature.first_slot, feature.code_count), feature, bins, HistogramBin(0, 0)
        )
    if accumulator.packed_row_count and histogram.is_packed:
        _move_sums(words, 0, feature.bin_count, get_words(histogram), <uint64_t>0)
    elif accumulator.packed_row_count:
        _unpack_and_move(words, 0, feature.bin_count, get_bins(histogram), scales)
    if accumulator.has_bin_sums and scales.is_packed and feature.large_bins and not feature.codes_by_bin:
        for large_bin in feature.large_bins[:feature.large_bin_count]:
            _move_sums(bins, large_bin, large_bin + 1, get_bins(histogram), HistogramBin(0, 0))
    elif accumulator.has_bin_sums:
        _move_sums(bins, 0, feature.bin_count, get_bins(histogram), HistogramBin(0, 0))


cdef inline void _sum_codes(
    QuantizedSum[::1] joint_sums,  # IN, (feature.code_count,)
    const BinnedFeature* feature,
    QuantizedSum[::1] sums,  # OUT, (feature.bin_count,)
    QuantizedSum zero,
) noexcept nogil:
    """Compute the histogram of `feature` from the joint histogram of its group."""
    cdef Py_ssize_t i, bin_index, codes_per_bin = feature.code_count // feature.used_bin_count
    cdef QuantizedSum total
    for bin_index in range(feature.bin_count):
        total = zero
        if bin_index < feature.used_bin_count:
            for i in range(bin_index * codes_per_bin, (bin_index + 1) * codes_per_bin):
                _add_value(&total, joint_sums[feature.codes_by_bin[i]])
        sums[bin_index] = total


cdef inline void _spill_words(
    uint64_t[::1] words, HistogramBin[::1] bins, BinnedMatrix matrix, QuantizationScales scales
) noexcept nogil:
    """Add to `bins`, and then zero, each of the `words` that could overflow if more rows were added."""
    cdef Py_ssize_t slot
    cdef int large_bin
    _unpack_and_move(words, 0, matrix.group_slot_count, bins, scales)
    for index in range(matrix.feature_count):
        feature = &matrix.features[index]
        if feature.codes_by_bin or (feature.nonzero_rows and matrix.sums_sparse_separately):
            continue
        if feature.large_bins:
            for large_bin in feature.large_bins[:feature.large_bin_count]:
                slot = feature.first_slot + large_bin
                _unpack_and_move(words, slot, slot + 1, bins, scales)
        else:
            _unpack_and_move(words, feature.first_slot, feature.first_slot + feature.bin_count, bins, scales)


cdef inline void _move_sums(
    QuantizedSum[::1] sums, Py_ssize_t start, Py_ssize_t stop, QuantizedSum[::1] totals, QuantizedSum zero
) noexcept nogil:
    """Add sums[start:stop] to totals[start:stop], and reset them to `zero`."""
    for i in range(start, stop):
        _add_value(&totals[i], sums[i])
        sums[i] = zero


cdef inline void _unpack_and_move(
    uint64_t[::1] words, Py_ssize_t start, Py_ssize_t stop, HistogramBin[::1] totals, QuantizationScales scales
) noexcept nogil:
    """Unpack words[start:stop], add them to totals[start:stop], and reset them to 0."""
    for i in range(start, stop):
        totals[i] = add_bins(totals[i], unpack_word(words[i], scales))
        words[i] = 0


cdef inline void _add_value(Sum* total, Sum value) noexcept nogil:
    if Sum is HistogramBin:
        total[0] = add_bins(total[0], value)
    elif Sum is GradientSums:
        total[0] = GradientSums(
            total.gradient + value.gradient, total.hessian + value.hessian, total.count + value.count
        )
    elif Sum is ClassSums:
        total[0] = ClassSums(total.weight + value.weight, total.count + value.count)
    else:
        total[0] += value


cdef inline void _add_chunk(
    QuantizedSum[::1] slots, BinnedMatrix matrix, Py_ssize_t first_row, QuantizedSum[::1] values,
    const uint16_t[::1] rows, Py_ssize_t start, Py_ssize_t stop, int32_t[::1] cursors,
) noexcept nogil:
    """Add rows[start:stop] to the slots of the byte (at most 256 bins), wide (over 256 bins) and sparse features."""
    cdef Py_ssize_t i, feature, feature_count, row_count = values.shape[0], count = stop - start
    cdef const uint8_t* records = matrix.records + first_row * matrix.record_size
    for i in range(ceil_divide(matrix.record_byte_count, FEATURES_PER_TILE)):
        feature = i * FEATURES_PER_TILE
        feature_count = min(FEATURES_PER_TILE, matrix.record_byte_count - feature)
        add_byte_features(
            view_sum_matrix(&slots[feature * BYTE_FEATURE_SLOT_STRIDE], feature_count, BYTE_FEATURE_SLOT_STRIDE),
            view_records(records + feature, row_count, matrix.record_size), values, rows, start, stop,
        )
    if matrix.wide_feature_count:
        _add_wide_features(
            view_sums(&slots[matrix.first_wide_slot], matrix.slot_count - matrix.first_wide_slot),
            view_records(records + matrix.wide_offset, row_count, matrix.record_size), matrix.wide_feature_count,
            values, rows, start, stop,
        )
    if not matrix.accumulates_sparse:
        return
    if rows[stop - 1] - rows[start] == count - 1 and count * matrix.density > MIN_COLUMN_NONZEROS:
        i = first_row + rows[start]
        _add_sparse_columns(slots, matrix, view_sums(&values[rows[start]], count), i, i + count, cursors)
        return
    cdef QuantizedSum[::1] sparse_slots = view_sums(&slots[matrix.first_sparse_slot], matrix.bin_count)
    cdef const NonzeroBin[::1] nonzeros = view_nonzeros(matrix.nonzeros_by_row, matrix.row_starts[matrix.row_count])
    cdef const int64_t[::1] row_starts = view_int64s(matrix.row_starts + first_row, row_count + 1)
    if nonzeros.shape[0] > MAX_SHORT_ROW_NONZEROS * matrix.row_count:
        _add_sparse_rows(sparse_slots, nonzeros, row_starts, values, rows, start, stop)
        return
    while start < stop:
        _add_short_rows(
            sparse_slots, nonzeros, row_starts, view_uint8s(matrix.has_nonzeros + first_row, row_count), values,
            rows, start, min(start + SHORT_ROWS_PER_BATCH, stop),
        )
        start += SHORT_ROWS_PER_BATCH


cdef inline void add_byte_features(
    Sum[:, ::1] slots,  # IN and OUT, (feature_count, BYTE_FEATURE_SLOT_STRIDE)
    const uint8_t[:, ::1] records,  # IN, (row_count, record_size)
    const Sum[::1] values,  # IN, (row_count,)
    const uint16_t[::1] rows, Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """Add values[row] to slots[j, records[row, j]], for each row in rows[start:stop] and each feature j."""
    cdef const uint8_t* record
    cdef Sum* block
    cdef Sum value
    cdef Py_ssize_t i, _, count = slots.shape[0]
    for i in range(start, min(stop, start + PREFETCH_DISTANCE)):
        prefetch(&records[rows[i], 0])
        prefetch(&values[rows[i]])
    for i in range(start, stop):
        if i + PREFETCH_DISTANCE < stop:
            prefetch(&records[rows[i + PREFETCH_DISTANCE], 0])
            prefetch(&values[rows[i + PREFETCH_DISTANCE]])
        # Blocks of 8, 4, 2 and 1 features have a constant length, so each unrolls to one load and one add per feature.
        # `block` is a pointer because GCC emits a third instruction per feature for slots[j, record[j]].
        record, block, value = &records[rows[i], 0], &slots[0, 0], values[rows[i]]
        for _ in range(count >> 3):
            _add_block(block, record, 8, value)
            record += 8
            block += 8 * BYTE_FEATURE_SLOT_STRIDE
        if count & 4:
            _add_block(block, record, 4, value)
        if count & 2:
            _add_block(block + (count & 4) * BYTE_FEATURE_SLOT_STRIDE, record + (count & 4), 2, value)
        if count & 1:
            _add_block(block + (count & 6) * BYTE_FEATURE_SLOT_STRIDE, record + (count & 6), 1, value)


cdef inline void _add_block(Sum* slots, const uint8_t* record, Py_ssize_t feature_count, Sum value) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(feature_count):
        _add_value(slots + j * BYTE_FEATURE_SLOT_STRIDE + record[j], value)


cdef inline void _add_wide_features(
    QuantizedSum[::1] slots, const uint8_t[:, ::1] records, Py_ssize_t feature_count,
    const QuantizedSum[::1] values, const uint16_t[::1] rows, Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """Add the features with over 256 bins. A record holds a 32-bit slot index for each."""
    cdef const uint32_t* record
    cdef QuantizedSum value
    cdef Py_ssize_t i, j
    for i in range(start, stop):
        if i + PREFETCH_DISTANCE < stop:
            prefetch(&records[rows[i + PREFETCH_DISTANCE], 0])
        record, value = <const uint32_t*>&records[rows[i], 0], values[rows[i]]
        for j in range(feature_count):
            _add_value(&slots[record[j]], value)


cdef inline void _add_sparse_columns(
    QuantizedSum[::1] slots, BinnedMatrix matrix, const QuantizedSum[::1] values, Py_ssize_t start, Py_ssize_t stop,
    int32_t[::1] cursors,
) noexcept nogil:
    """Add the sparse features of the consecutive matrix rows [start, stop), such as the root's, column by column."""
    cdef const int32_t* rows
    cdef Py_ssize_t i
    for index in matrix.sparse_features:
        feature = matrix.features[index]
        i, rows = cursors[index], feature.nonzero_rows
        if (i and rows[i - 1] >= start) or (i < feature.nonzero_count and rows[i] < start):
            i = find_lower_bound(rows, 1, feature.nonzero_count, start)
        while i < feature.nonzero_count and rows[i] < stop:
            _add_value(&slots[feature.first_slot + feature.nonzero_bins[i]], values[rows[i] - start])
            i += 1
        cursors[index] = i


cdef inline void _add_sparse_rows(
    QuantizedSum[::1] slots, const NonzeroBin[::1] nonzeros, const int64_t[::1] row_starts,
    const QuantizedSum[::1] values, const uint16_t[::1] rows, Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """Add the sparse features row by row. `nonzeros` and `row_starts` are in CSR format."""
    cdef QuantizedSum value
    cdef Py_ssize_t i, j
    for i in range(start, stop):
        if i + PREFETCH_DISTANCE < stop:
            prefetch(&row_starts[rows[i + PREFETCH_DISTANCE]])
            prefetch(&values[rows[i + PREFETCH_DISTANCE]])
        with cython.boundscheck(False):  # These addresses may lie past the end of `nonzeros`.
            j = row_starts[rows[min(i + PREFETCH_DISTANCE // 4, stop - 1)]]
            prefetch(&nonzeros[j])
            prefetch(&nonzeros[j + 8])  # the next cache line
        value = values[rows[i]]
        for j in range(row_starts[rows[i]], row_starts[rows[i] + 1]):
            _add_value(&slots[nonzeros[j].bin], value)


cdef inline void _add_short_rows(
    QuantizedSum[::1] slots, const NonzeroBin[::1] nonzeros, const int64_t[::1] row_starts,
    const uint8_t[::1] has_nonzeros, const QuantizedSum[::1] values, const uint16_t[::1] rows, Py_ssize_t start,
    Py_ssize_t stop,
) noexcept nogil:
    """Add the sparse features of up to SHORT_ROWS_PER_BATCH rows, without branching on the length of a row."""
    cdef uint16_t[SHORT_ROWS_PER_BATCH] pending_rows
    cdef Py_ssize_t i, count, pending_count = 0, added_count = 0
    cdef uint16_t row
    for i in range(start, stop):
        row = pending_rows[pending_count] = rows[i]
        pending_count += has_nonzeros[row]
    # Invariant: pending_rows lists the rows with more than `added_count` nonzeros. Each pass adds one nonzero per row.
    while pending_count:
        count, pending_count = pending_count, 0
        for i in range(count):
            row = pending_rows[pending_count] = pending_rows[i]
            _add_value(&slots[nonzeros[row_starts[row] + added_count].bin], values[row])
            pending_count += row_starts[row] + added_count + 1 < row_starts[row + 1]
        added_count += 1
