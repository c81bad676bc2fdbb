# The rows of each feature in sorted order, which is preserved while nodes are split.
#
# An *entry* pairs a row with its *rank*, the index of its value among the feature's sorted distinct values. A node owns
# the same slice of every feature's entries, and its rows are numbered by the positions in that slice, their *local
# indices*. Each split reassigns the local indices, so all data of a node is contiguous: small nodes fit in the L1
# cache, and threads that work on different nodes share no cache lines.
#
# One SortedRows serves a whole tree, unless a split distributes missing values among its branches. Then each child
# gets its own SortedRows, merged from its slice and the slice of the rows with a missing value.

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from treecore._core.data.sorting cimport RankedRow
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.runtime.views cimport view_uint32s
from treecore._core.split.search_types cimport view_entries


cdef cppclass SortedRows:
    Py_ssize_t row_count
    RankedRow* entries  # (features, rows); entry.row is a local index
    # For each local index:
    uint32_t* matrix_rows  # the row of the FeatureMatrix
    double* fractions  # the fraction of the row that reaches the node; NULL if all are 1
    double* records  # the row's weight and target statistics (see split/criteria.pxd)
    uint32_t* new_indices  # the local index after the current split
    uint32_t* branches  # the branch index, after a split with more than two branches
    # The storage of these arrays, except at the root, which uses an Arena.
    TaskVector[double] row_storage
    TaskVector[RankedRow] entry_storage


cdef struct RowSlice:
    int start
    int count


cdef inline Py_ssize_t get_row_storage_size(Py_ssize_t row_count, int record_size) noexcept nogil:
    """Return the number of doubles that set_row_storage needs."""
    return row_count * (record_size + 3)


cdef inline void set_row_storage(
    SortedRows* rows, double* storage, Py_ssize_t row_count, int record_size
) noexcept nogil:
    rows.row_count = row_count
    rows.records = storage
    rows.fractions = storage + row_count * record_size
    rows.matrix_rows = <uint32_t*>(rows.fractions + row_count)
    rows.new_indices = rows.matrix_rows + row_count
    rows.branches = rows.new_indices + row_count


cdef inline RankedRow[::1] get_entries(const SortedRows* rows, int feature, RowSlice node) noexcept nogil:
    return view_entries(rows.entries + feature * rows.row_count + node.start, node.count)


cdef inline bint is_constant(const RankedRow[::1] entries) noexcept nogil:
    return entries[0].rank == entries[entries.shape[0] - 1].rank


cdef inline int assign_indices(
    SortedRows* rows, const RankedRow[::1] entries, int start, int stop, int next_index
) noexcept nogil:
    """Assign consecutive new indices to the rows of entries[start:stop], and return the next unassigned index."""
    cdef uint32_t* new_indices = rows.new_indices
    cdef int i
    for i in range(start, stop):
        new_indices[entries[i].row] = next_index + (i - start)
    return next_index + (stop - start)


cdef inline void reindex_rows(SortedRows* rows, const int* offsets, int branch_count, void* buffer) noexcept nogil:
    """Move a node's rows to their new indices. Its entries keep the old indices until partition_entries runs.

    Branch b gets the indices [offsets[b], offsets[b + 1]).
    """
    cdef int i, branch, start = offsets[0], count = offsets[branch_count] - start
    cdef const uint32_t* new_indices = rows.new_indices + start
    for i in range(count):
        (<uint32_t*>buffer)[new_indices[i] - start] = rows.matrix_rows[start + i]
    memcpy(rows.matrix_rows + start, buffer, count * sizeof(uint32_t))
    if rows.fractions:
        for i in range(count):
            (<double*>buffer)[new_indices[i] - start] = rows.fractions[start + i]
        memcpy(rows.fractions + start, buffer, count * sizeof(double))
    if branch_count > 2:
        for branch in range(branch_count):
            for i in range(offsets[branch], offsets[branch + 1]):
                rows.branches[i] = branch


cdef inline void partition_entries(
    SortedRows* rows, int feature, const int* offsets, int branch_count, RankedRow* buffer
) noexcept nogil:
    """Stably partition a feature's entries by branch. `buffer` has one element per entry, two if branch_count > 2."""
    cdef RankedRow[::1] entries = get_entries(rows, feature, RowSlice(offsets[0], offsets[branch_count] - offsets[0]))
    if is_constant(entries):  # the feature is constant in every descendant, so no search reads its entry.row again
        return
    if branch_count == 2:
        _partition_binary(entries, view_uint32s(rows.new_indices, rows.row_count), offsets[1], buffer)
    else:
        _partition_multiway(rows, entries, offsets, branch_count, buffer)


cdef inline void _partition_binary(
    RankedRow[::1] entries, const uint32_t[::1] new_indices, uint32_t right_start, RankedRow* right_entries
) noexcept nogil:
    cdef Py_ssize_t i, left_count = 0, count = entries.shape[0]
    # Invariant: entries[:left_count] and right_entries[:i - left_count] partition the first i entries. To avoid a
    # branch, each entry is written to both sides, and only one side advances.
    for i in range(count):
        entry = RankedRow(new_indices[entries[i].row], entries[i].rank)
        entries[left_count] = entry
        right_entries[i - left_count] = entry
        left_count += entry.row < right_start
    memcpy(&entries[0] + left_count, right_entries, (count - left_count) * sizeof(RankedRow))


cdef inline void _partition_multiway(
    const SortedRows* rows, RankedRow[::1] entries, const int* offsets, int branch_count, RankedRow* buffer
) noexcept nogil:
    cdef Py_ssize_t i, count = entries.shape[0]
    cdef RankedRow* cursors = buffer + count  # cursors[b].row is the next position of branch b in `buffer`
    for i in range(branch_count):
        cursors[i].row = offsets[i] - offsets[0]
    for i in range(count):
        entry = RankedRow(rows.new_indices[entries[i].row], entries[i].rank)
        cursor = &cursors[rows.branches[entry.row]]
        buffer[cursor.row] = entry
        cursor.row += 1
    memcpy(&entries[0], buffer, count * sizeof(RankedRow))


cdef inline void merge_rows(
    const SortedRows* source, RowSlice known, RowSlice missing, double missing_fraction, int record_size,
    SortedRows* out,
) noexcept nogil:
    """Fill the per-row arrays of `out` with the rows of `known`, and then a fraction of each row of `missing`."""
    cdef int i, index, row_count = known.count + missing.count
    out.row_storage.resize(get_row_storage_size(row_count, record_size))
    set_row_storage(out, out.row_storage.data(), row_count, record_size)
    for i in range(row_count):
        index = known.start + i if i < known.count else missing.start + i - known.count
        out.matrix_rows[i] = source.matrix_rows[index]
        fraction = source.fractions[index] if source.fractions else 1
        out.fractions[i] = fraction * (1 if i < known.count else missing_fraction)


cdef inline void merge_entries(
    const SortedRows* source, int feature, RowSlice known, RowSlice missing, SortedRows* out
) noexcept nogil:
    """Merge one feature's sorted entries of both slices into `out`, with the local indices of merge_rows."""
    cdef const RankedRow[::1] first = get_entries(source, feature, known)
    cdef const RankedRow[::1] second = get_entries(source, feature, missing)
    cdef RankedRow[::1] merged = get_entries(out, feature, RowSlice(0, known.count + missing.count))
    cdef uint32_t first_shift = -known.start, second_shift = known.count - missing.start
    cdef Py_ssize_t k, i = 0, j = 0
    cdef uint32_t use_second
    while i < known.count and j < missing.count:  # bit masks replace an unpredictable branch
        use_second = second[j].rank < first[i].rank
        merged[i + j] = RankedRow(
            (second[j].row + second_shift & -use_second) | (first[i].row + first_shift & use_second - 1),
            min(first[i].rank, second[j].rank),
        )
        i, j = i + 1 - use_second, j + use_second
    for k in range(i, known.count):
        merged[k + j] = RankedRow(first[k].row + first_shift, first[k].rank)
    for k in range(j, missing.count):
        merged[known.count + k] = RankedRow(second[k].row + second_shift, second[k].rank)
