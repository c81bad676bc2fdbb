# Lists of row indices in which the rows of each node are contiguous, and the kernels that partition and read them.
#
# Each *shard* (a range of consecutive matrix rows) has its own list, whose 16-bit entries count from its first row.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from treecore._core.runtime.primitives cimport HAS_BYTE_SHUFFLE, prefetch, shuffle_bytes
from treecore._core.runtime.random cimport random_uint32


cdef extern from "views.h" nogil:
    uint16_t[::1] view_rows "treecore_borrow_view"(uint16_t*, Py_ssize_t) noexcept


cdef enum:
    # A node with fewer than MAX_PREFETCHED_ROWS rows in a shard has about one row per cache line of a column, so its
    # bins are prefetched. For a larger node, the hardware prefetcher follows the mostly ascending rows.
    MAX_PREFETCHED_ROWS = 512
    ROWS_PER_SHUFFLE = 8


# A node's part of a list. The rows in [start, sampled_stop) are in the tree's subsample, and those in
# [sampled_stop, stop) are not.
cdef struct RowRange:
    uint32_t start
    uint32_t sampled_stop
    uint32_t stop


cdef struct ShuffleTable:  # a lookup table, indexed by a bit mask over ROWS_PER_SHUFFLE rows
    uint8_t[256][16] orders  # the byte shuffle that moves the selected rows to the front
    uint8_t[256] counts  # the number of selected rows


ctypedef fused BinIndex:
    uint8_t
    uint32_t

ctypedef fused RowIndex:
    uint16_t  # a row index in a shard
    uint32_t  # a row index in a matrix


cdef inline void append_root_rows(
    uint16_t[::1] rows, RowRange* root, int start, int stop, uint32_t rng_key, double subsample
) noexcept nogil:
    """Add the shard's rows [start, stop) to `root`, each to the subsample with probability `subsample`.

    The rows before `start` must have been added. Sampled rows fill `root` from its start, the others from its end.
    """
    cdef uint64_t threshold = <uint64_t>(subsample * 4294967296.0)
    cdef Py_ssize_t offset = root.start, last_row = root.stop - root.start - 1, sampled_stop = root.sampled_stop
    cdef int row
    if subsample >= 1:
        for row in range(start, stop):
            rows[offset + row] = row
        sampled_stop = offset + stop
    else:
        for row in range(start, stop):
            rows[sampled_stop] = rows[sampled_stop + last_row - row] = row
            sampled_stop += random_uint32(rng_key, row) < threshold
    root.sampled_stop = sampled_stop


cdef inline void fill_shuffle_table(ShuffleTable* table) noexcept nogil:
    cdef int mask, i, count
    for mask in range(1 << ROWS_PER_SHUFFLE):
        count = 0
        for i in range(ROWS_PER_SHUFFLE):
            table.orders[mask][2 * count], table.orders[mask][2 * count + 1] = 2 * i, 2 * i + 1
            count += mask >> i & 1
        table.counts[mask] = count


cdef inline RowRange partition_rows(
    uint16_t[::1] rows,  # IN and OUT
    RowRange parent,
    const BinIndex[::1] column,  # IN, (rows in the shard,): the bins of the split feature
    const uint8_t[::1] goes_left,  # IN, (bin_count,)
    uint16_t[::1] right_rows,  # workspace, (rows in the shard,)
    const ShuffleTable* table,
) noexcept nogil:
    """Partition the range `parent` stably, and return the range of the left child."""
    cdef Py_ssize_t i, part, stop, mask, start = parent.start, left_stop = start, left_sampled_stop = start
    cdef uint16_t row
    if parent.stop - parent.start < MAX_PREFETCHED_ROWS:
        for i in range(parent.start, parent.stop):
            prefetch(&column[rows[i]])
    # Invariant: of the rows before `start`, the left ones end at rows[left_stop], and the right ones are
    # right_rows[:start - left_stop]. Every row is written to both arrays, which avoids a branch.
    for part in range(2):  # the sampled rows, and then the others
        left_sampled_stop = left_stop
        stop = parent.stop if part else parent.sampled_stop
        while HAS_BYTE_SHUFFLE and start + ROWS_PER_SHUFFLE <= stop:
            mask = 0
            for i in range(ROWS_PER_SHUFFLE):
                mask = 2 * mask + goes_left[column[rows[start + ROWS_PER_SHUFFLE - 1 - i]]]
            shuffle_bytes(&right_rows[start - left_stop], &rows[start], table.orders[mask ^ 0xFF])
            shuffle_bytes(&rows[left_stop], &rows[start], table.orders[mask])
            start += ROWS_PER_SHUFFLE
            left_stop += table.counts[mask]
        for i in range(start, stop):
            row = rows[i]
            rows[left_stop] = right_rows[i - left_stop] = row
            left_stop += goes_left[column[row]]
        start = stop
    memcpy(&rows[left_stop], &right_rows[0], (parent.stop - left_stop) * sizeof(uint16_t))
    return RowRange(parent.start, left_sampled_stop, left_stop)


cdef inline RowRange get_right_range(RowRange parent, RowRange left) noexcept nogil:
    return RowRange(left.stop, left.stop + parent.sampled_stop - left.sampled_stop, parent.stop)


cdef inline void add_leaf_value(
    double[::1] raw, const RowIndex[::1] rows, Py_ssize_t start, Py_ssize_t stop, double value
) noexcept nogil:
    """Add `value` to the raw predictions of rows[start:stop]."""
    for i in range(start, stop):
        raw[rows[i]] += value
