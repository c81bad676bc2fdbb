"""Sorts and ranks values with an LSD radix sort.

Each value is converted to an int64 *key* that has the same order. The sort moves 64-bit *items*: the high half holds
the 32 most significant bits in which the keys differ, and the low half holds the row. The keys of most columns differ
in at most 32 bits. In the other columns, each range of items with equal high halves is sorted again on the remaining
bits.
"""

import numpy as np

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t
from libc.string cimport memcpy, memset

from treecore._core.data.rounding_noise cimport (
    MAX_SPACING_EXPONENT, RELATIVE_SPACING_EXPONENT, SPACING_EXPONENT, merge_noise_clusters,
)
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.portable_math cimport get_magnitude_bits
from treecore._core.runtime.primitives cimport bit_length, bits_to_double, ceil_divide, count_trailing_zeros
from treecore._core.runtime.thread_pool cimport choose_thread_count, is_cancelled, parallel_for
from treecore._core.runtime.views cimport view_doubles


cdef enum:
    DIGIT_BITS = 11  # 2,048 counters fit in L1, and three passes cover 32 bits
    SHORT_DIGIT_BITS = 8  # the digit width below SHORT_COLUMN_ROWS, where clearing 2,048 counters outweighs a pass
    SHORT_COLUMN_ROWS = 1024
    MAX_INSERTION_SORT_ROWS = 32
    MIN_CANCELLABLE_ROWS = 1 << 18  # a sort of at least this many rows checks for cancellation between passes
    BLOCK_ROWS = 256  # a block of a row-major matrix stays in cache while each of its features is read
    MIN_VALUES_PER_THREAD = 4096
    # A *noise cluster* is a range of values that differ only by rounding noise (see rounding_noise.pxd). One that does
    # not contain zero has two keys that differ by less than 2**CLOSE_KEY_BITS. The reason is that a key difference
    # counts ulps, and |x| < 2**53 * ulp(x) <= 2**54 * ulp(y) for a neighbor y whose exponent is at most 1 lower.
    CLOSE_KEY_BITS = 54 + RELATIVE_SPACING_EXPONENT


cdef struct SortResult:
    Py_ssize_t non_missing_count
    int64_t key_offset  # subtracted from the bits of each magnitude to make its key
    bint may_have_noise  # False for most features, which then skip the random reads of _merge_noise_ranks


cdef void rank_values(void* values, Py_ssize_t count, uint64_t* workspace, bint is_cancellable=True) noexcept nogil:
    _rank_exactly(values, count, workspace, is_cancellable)


cdef void rank_feature_values(
    void* values, Py_ssize_t count, uint64_t* workspace, bint is_cancellable=True
) noexcept nogil:
    cdef SortResult result = _rank_exactly(values, count, workspace, is_cancellable)
    if result.may_have_noise:
        _merge_noise_ranks(<RankedRow*>values, result, <int64_t*>workspace, <double*>(workspace + count))


cdef void _merge_noise_ranks(RankedRow* sorted_rows, SortResult result, int64_t* keys, double* values) noexcept nogil:
    """Give each noise cluster in `sorted_rows` one rank. `keys` is overwritten, and `values` is a workspace."""
    cdef uint32_t* merged_ranks = <uint32_t*>keys
    cdef Py_ssize_t i, distinct_count = 0
    cdef int64_t key, key_offset = result.key_offset
    for i in range(result.non_missing_count):  # decodes the distinct values from their keys
        if sorted_rows[i].rank == distinct_count:
            key = keys[sorted_rows[i].row]
            values[distinct_count] = bits_to_double((max(key, -key) + key_offset) | (key & INT64_MIN)) if key else 0
            distinct_count += 1
    if merge_noise_clusters(view_doubles(values, distinct_count), merged_ranks):
        for i in range(result.non_missing_count):
            sorted_rows[i].rank = merged_ranks[sorted_rows[i].rank]


cdef SortResult _rank_exactly(void* values, Py_ssize_t count, uint64_t* workspace, bint is_cancellable) noexcept nogil:
    """Give each distinct value its own rank, and leave the key of each row in workspace[:count]."""
    cdef int64_t* keys = <int64_t*>workspace
    cdef uint64_t* items = <uint64_t*>values
    cdef uint64_t* buffer = workspace + count
    cdef Py_ssize_t i, missing_count = 0
    cdef double value
    cdef int64_t magnitude, key_offset = _compute_key_offset(items, count)
    for i in range(count):  # vectorized
        memcpy(&value, &items[i], sizeof(double))
        magnitude = max(0, get_magnitude_bits(value) - key_offset)
        keys[i] = -magnitude if value < 0 else magnitude  # -0.0 and 0.0 get the same key
        items[i] = i + (<uint64_t>(value != value) << 32)
        missing_count += value != value
    cdef Py_ssize_t stop = count - missing_count
    if missing_count:
        _radix_sort(items, buffer, count, 1, False)  # moves the missing values to the end
    cdef SortResult result = SortResult(stop, key_offset, False)
    cdef bint has_full_keys = _sort_items(keys, items, buffer, stop, is_cancellable, &result.may_have_noise)
    result.may_have_noise |= _write_ranks(keys, items, stop, has_full_keys)
    for i in range(stop, count):
        _write_ranked_row(&items[i], MISSING_RANK)
    return result


cdef inline int64_t _compute_key_offset(const uint64_t* value_bits, Py_ssize_t count) noexcept nogil:
    """Return the unused exponent range between zero and the smallest nonzero magnitude, as float64 bits.

    With this range subtracted, the keys of float32 values usually differ in at most 32 bits.
    """
    cdef int64_t min_bits = INT64_MAX
    for i in range(count):
        min_bits = min(min_bits, <int64_t>((value_bits[i] & INT64_MAX) - 1 & INT64_MAX))  # zero wraps to INT64_MAX
    return max(0, (min_bits >> 52) - 1) << 52


cdef inline void _write_ranked_row(uint64_t* item, uint32_t rank) noexcept nogil:
    cdef RankedRow ranked_row = RankedRow(<uint32_t>item[0], rank)
    memcpy(item, &ranked_row, sizeof(RankedRow))


cdef bint _write_ranks(const int64_t* keys, uint64_t* items, Py_ssize_t count, bint has_full_keys) noexcept nogil:
    """Convert the sorted `items` to RankedRows in place, and return whether there may be a noise cluster.

    A noise cluster is possible if some value is nearly zero, or if two items with equal or adjacent high halves have
    nearly equal keys.
    """
    if not count:
        return False
    cdef uint64_t item, high_difference, key_difference, previous = items[0]
    cdef uint32_t rank = 0
    cdef int64_t key, max_exponent = max(-keys[<uint32_t>items[0]], keys[<uint32_t>items[count - 1]]) >> 52
    # The exponents of keys are relative to the smallest nonzero magnitude. If max_exponent is large, that magnitude may
    # be noise around zero, because it is tiny relative to the *spread*: the distinct values' interquartile range.
    cdef bint may_have_noise = max_exponent >= -MAX_SPACING_EXPONENT - 1
    for i in range(count):
        item = items[i]
        high_difference = (item >> 32) - (previous >> 32)
        if has_full_keys or high_difference > 1:  # avoids a random read of `keys`
            rank += high_difference != 0
        else:
            key = keys[<uint32_t>item]
            key_difference = <uint64_t>key - <uint64_t>keys[<uint32_t>previous]
            rank += key_difference != 0
            if key_difference - 1 < 1 << CLOSE_KEY_BITS:  # 0 < key_difference <= 2**CLOSE_KEY_BITS
                # Compare the spacing with spread * 2**SPACING_EXPONENT, in ulps of `key`. 56 is 52 mantissa bits,
                # plus 2 because the spread is below 2**(max_exponent + 2), plus a margin of 2.
                may_have_noise |= (
                    bit_length(key_difference) <= 56 + SPACING_EXPONENT + max_exponent - (max(key, -key) >> 52)
                )
        previous = item
        _write_ranked_row(&items[i], rank)
    return may_have_noise


cdef bint _sort_items(
    const int64_t* keys, uint64_t* items, uint64_t* buffer, Py_ssize_t count, bint is_cancellable, bint* may_have_noise
) noexcept nogil:
    """Sort `items` stably by key, and return whether their high halves distinguish all distinct keys.

    may_have_noise[0] is set if close keys may have high halves that are not adjacent.
    """
    if count <= MAX_INSERTION_SORT_ROWS:
        _insertion_sort(keys, items, count)
        return False
    cdef Py_ssize_t i, start = 0
    cdef int64_t key, min_key = INT64_MAX, max_key = INT64_MIN, first_key = keys[<uint32_t>items[0]]
    cdef uint64_t differing_bits = 0
    for i in range(count):
        key = keys[<uint32_t>items[i]]
        min_key, max_key = min(min_key, key), max(max_key, key)
        differing_bits |= key ^ first_key
    if not differing_bits:
        return False
    cdef int stop_bit = bit_length(<uint64_t>max_key - <uint64_t>min_key)
    cdef int start_bit = count_trailing_zeros(differing_bits), shift = max(start_bit, stop_bit - 32)
    may_have_noise[0] |= shift < CLOSE_KEY_BITS
    for i in range(count):
        items[i] = (<uint64_t>keys[<uint32_t>items[i]] - <uint64_t>min_key) >> shift << 32 | <uint32_t>items[i]
    if not _radix_sort(items, buffer, count, stop_bit - shift, is_cancellable) or shift == start_bit:
        return True

    for i in range(1, count + 1):  # items[start:i] have equal high halves
        if i == count or items[i] >> 32 != items[start] >> 32:
            # These keys differ in at most 32 bits, so the recursion depth is 1.
            if i - start > 1 and _sort_items(keys, items + start, buffer, i - start, is_cancellable, may_have_noise):
                may_have_noise[0] = True  # the recursion replaced the high halves, so _write_ranks may miss close keys
            start = i
    return False


cdef void _insertion_sort(const int64_t* keys, uint64_t* items, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(1, count):
        item, j = items[i], i
        while j and keys[<uint32_t>items[j - 1]] > keys[<uint32_t>item]:
            items[j] = items[j - 1]
            j -= 1
        items[j] = item


cdef bint _radix_sort(
    uint64_t* items, uint64_t* buffer, Py_ssize_t count, int bit_count, bint is_cancellable
) noexcept nogil:
    """Sort `items` by the lowest `bit_count` bits of their high halves. Return False if cancelled."""
    cdef uint32_t[1 << DIGIT_BITS] offsets
    cdef int pass_count = ceil_divide(bit_count, SHORT_DIGIT_BITS if count < SHORT_COLUMN_ROWS else DIGIT_BITS)
    cdef int pass_index, shift, digit_bits = ceil_divide(bit_count, pass_count)
    cdef uint32_t digit, total, mask = (1 << digit_bits) - 1
    cdef uint64_t* source = items
    cdef uint64_t* destination = buffer
    cdef uint64_t item
    for pass_index in range(pass_count):  # each pass is a counting sort by one digit
        if count >= MIN_CANCELLABLE_ROWS and is_cancellable and is_cancelled():
            return False
        shift = 32 + pass_index * digit_bits
        memset(offsets, 0, sizeof(uint32_t) << digit_bits)
        for i in range(count):
            offsets[source[i] >> shift & mask] += 1
        total = 0
        for digit in range(mask + 1):
            offsets[digit], total = total, total + offsets[digit]
        for i in range(count):
            item = source[i]
            digit = item >> shift & mask
            destination[offsets[digit]] = item
            offsets[digit] += 1
        source, destination = destination, source
    if source != items:
        memcpy(items, source, count * sizeof(uint64_t))
    return True


cdef struct SortContext:
    void* matrix  # FeatureMatrix
    Py_ssize_t row_count
    RankedRow* sorted_rows  # OUT (feature_count, row_count). It holds the values as doubles until they are sorted.
    uint64_t* workspace  # (thread_count, 2 * row_count)
    const RankedRow* presorted  # (feature_count, presorted_count)
    Py_ssize_t presorted_count


cdef int rank_all_features(FeatureMatrix matrix, RankedRow* sorted_rows, int thread_count) except -1:
    cdef SortContext context = SortContext(<void*>matrix, matrix.row_count, sorted_rows, NULL, NULL, 0)
    cdef const uint32_t[:, :, ::1] presorted = matrix.presorted
    thread_count = choose_thread_count(matrix.row_count * matrix.feature_count, MIN_VALUES_PER_THREAD, thread_count)
    if presorted is not None:
        context.presorted, context.presorted_count = <RankedRow*>&presorted[0, 0, 0], presorted.shape[1]
        with nogil:
            return parallel_for(_copy_presorted_task, &context, matrix.feature_count, thread_count)
    cdef Arena arena = Arena()
    cdef int sort_thread_count = min(thread_count, matrix.feature_count)
    context.workspace = <uint64_t*>arena.allocate(2 * matrix.row_count * sort_thread_count, sizeof(uint64_t))
    with nogil:
        parallel_for(_read_block_task, &context, ceil_divide(matrix.row_count, BLOCK_ROWS), thread_count)
        return parallel_for(_rank_feature_task, &context, matrix.feature_count, sort_thread_count)


cdef void _read_block_task(void* task_context, Py_ssize_t block, int thread) noexcept nogil:
    cdef SortContext* context = <SortContext*>task_context
    cdef Py_ssize_t start = block * BLOCK_ROWS, count = min(BLOCK_ROWS, context.row_count - start)
    cdef double* values = <double*>context.sorted_rows + start
    cdef int feature
    for feature in range((<FeatureMatrix>context.matrix).feature_count):
        (<FeatureMatrix>context.matrix).read_range(feature, start, count, values + feature * context.row_count)


cdef void _rank_feature_task(void* task_context, Py_ssize_t feature, int thread) noexcept nogil:
    cdef SortContext* context = <SortContext*>task_context
    cdef uint64_t* workspace = context.workspace + 2 * context.row_count * thread
    rank_feature_values(context.sorted_rows + feature * context.row_count, context.row_count, workspace)


cdef void _copy_presorted_task(void* task_context, Py_ssize_t feature, int thread) noexcept nogil:
    """Copy one feature's presorted order. Omit the rows that the matrix does not select, and renumber the others."""
    cdef SortContext* context = <SortContext*>task_context
    cdef const int32_t* inverse_rows = (<FeatureMatrix>context.matrix).inverse_rows
    cdef const RankedRow* source = context.presorted + feature * context.presorted_count
    cdef RankedRow* destination = context.sorted_rows + feature * context.row_count
    cdef RankedRow* stop = destination + context.row_count
    cdef int32_t row
    if not inverse_rows:
        memcpy(destination, source, context.row_count * sizeof(RankedRow))
        return
    while destination < stop:  # branchless compaction: an unselected row is overwritten by the next one
        row = inverse_rows[source.row]
        destination[0] = RankedRow(row, source.rank)
        source, destination = source + 1, destination + (row >= 0)


def presort_features(FeatureMatrix matrix not None, int thread_count):
    """Return a copy of `matrix` that caches its sort order in `presorted`, which rank_all_features then reuses.

    `take` preserves the cache if its rows are increasing.
    """
    cdef FeatureMatrix result = matrix.copy()
    cdef uint32_t[:, :, ::1] sorted_rows = np.empty((matrix.feature_count, matrix.row_count, 2), np.uint32)
    rank_all_features(matrix, <RankedRow*>&sorted_rows[0, 0, 0], thread_count)
    result.presorted = sorted_rows.base
    if not matrix.source_rows:
        return result
    for feature_rows in result.presorted:
        feature_rows[:, 0] = matrix.source_rows_array[feature_rows[:, 0]]
    return result.take(np.arange(matrix.row_count))
