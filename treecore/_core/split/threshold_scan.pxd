# The exact threshold scan of a numeric feature. search_types.pxd describes `entries` and `records`.
#
# A split's *position* is the number of entries below its threshold.

from libc.stdint cimport int32_t

from treecore._core.data.counting cimport find_lower_bound
from treecore._core.data.sorting cimport MISSING_RANK, RankedRow
from treecore._core.runtime.primitives cimport prefetch
from treecore._core.runtime.thread_pool cimport is_cancelled
from treecore._core.runtime.views cimport view_matrix
from treecore._core.split.criteria cimport (
    CriterionState, CriterionTag, NodeStats, compute_score_denominator, compute_score_numerator, count_row_statistics,
    create_criterion_state, is_expensive, move_row_left, move_row_totals_left, refresh_sums, swap_children,
)
from treecore._core.split.search_types cimport SplitInfo, SplitWorkspace


cdef enum:
    MIN_BINARY_SEARCH_ROWS = 32  # in a smaller node, skipping a run of equal ranks saves less than it costs
    MIN_MEAN_RUN_ROWS = 8  # from this mean length, plus one row per output, runs of equal ranks are moved whole
    CANCELLATION_INTERVAL_ROWS = 1 << 12  # the number of rows between cancellation checks of an expensive criterion
    MAX_CPU_CACHE_ROWS = 1 << 16  # 1 MB of 16-byte records; a node with more rows prefetches its records
    PREFETCH_DISTANCE_ROWS = 64


cdef inline int count_ranks_below(const RankedRow[::1] entries, unsigned rank) noexcept nogil:
    return find_lower_bound(<int32_t*>&entries[0].rank, sizeof(RankedRow) // sizeof(int32_t), entries.shape[0], rank)


cdef inline int count_non_missing(const RankedRow[::1] entries) noexcept nogil:
    cdef int row_count = entries.shape[0]
    return count_ranks_below(entries, MISSING_RANK) if entries[row_count - 1].rank == MISSING_RANK else row_count


cdef inline void scan_thresholds(
    CriterionTag* tag, const NodeStats* node, const RankedRow[::1] entries, int feature, SplitWorkspace* workspace,
    SplitInfo* best,
) noexcept nogil:
    """Replace `best` if a threshold scores higher by more than node.tolerance, with missing values on either side."""
    cdef int row_count = node.row_count, min_rows = <int>workspace.params.min_leaf_size
    cdef const double[:, ::1] records = view_matrix(
        node.records, node.start + row_count, 1 + count_row_statistics(tag, node.value_count)
    )
    # No threshold lies inside the last run of equal ranks, which may be the missing values.
    cdef int last_run_start = row_count - 1
    if entries[row_count - 2].rank == entries[row_count - 1].rank:
        last_run_start = count_ranks_below(entries, entries[row_count - 1].rank)
    cdef SplitInfo missing_left = best[0]
    cdef int missing_count = row_count - last_run_start, stop = min(last_run_start, row_count - min_rows) + 1
    scan_positions(tag, node, entries, records, min_rows, stop, 0, feature, workspace, best)
    if entries[row_count - 1].rank == MISSING_RANK:
        scan_positions(
            tag, node, entries, records, max(1, min_rows - missing_count), last_run_start - min_rows + 1, missing_count,
            feature, workspace, &missing_left,
        )
        if missing_left.feature == feature and (
            missing_left.score > best.score + node.tolerance
            or best.feature != feature
            or (missing_left.score >= best.score - node.tolerance and missing_left.position < best.position)
        ):
            best[0] = missing_left


cdef inline void scan_positions(
    CriterionTag* tag, const NodeStats* node, const RankedRow[::1] entries, const double[:, ::1] records,
    Py_ssize_t start, Py_ssize_t stop, int left_missing_count, int feature, SplitWorkspace* workspace, SplitInfo* best,
) noexcept nogil:
    """Update `best` with the positions in [start, stop). The last left_missing_count entries go to the left child."""
    cdef Py_ssize_t i, run_stop, row_count = node.row_count, missing_start = row_count - left_missing_count
    cdef Py_ssize_t prefetch_stop = row_count - PREFETCH_DISTANCE_ROWS if row_count > MAX_CPU_CACHE_ROWS else 0
    cdef double min_score = best.score + node.tolerance
    cdef SplitInfo split = SplitInfo(0, feature, 0, left_missing_count > 0, 0, 0)
    cdef bint is_boundary
    if row_count >= MIN_BINARY_SEARCH_ROWS and entries[0].rank == entries[row_count // 8].rank:
        start = max(start, count_ranks_below(entries, entries[0].rank + 1))  # skip the first run of equal ranks
    if start >= stop:
        return
    cdef CriterionState state = create_criterion_state(tag, node, workspace.buffer)
    # If most rows start in the left child, as in a column of mostly zeros, it is faster to move the remaining rows
    # left and then swap the children.
    if start + left_missing_count > row_count // 2 >= MIN_BINARY_SEARCH_ROWS:
        if not _move_rows_left(tag, node, &state, entries, records, start - 1, missing_start):
            return
        swap_children(tag, &state)
    elif not (
        _move_rows_left(tag, node, &state, entries, records, missing_start, row_count)
        and _move_rows_left(tag, node, &state, entries, records, 0, start - 1)
    ):
        return

    # With long runs of equal ranks, it is faster to move one run at a time and to score only its end.
    cdef Py_ssize_t max_run_count = entries[stop - 2].rank - entries[start - 1].rank + 1
    if max_run_count * (MIN_MEAN_RUN_ROWS + node.output_count) <= stop - start:
        i = start - 1
        while i < stop - 1 and (run_stop := count_ranks_below(entries, entries[i].rank + 1)) < stop:
            if not _move_rows_left(tag, node, &state, entries, records, i, run_stop):
                return
            i = split.position = run_stop
            split.score = compute_score_numerator(tag, &state) / compute_score_denominator(tag, &state)
            if split.score > best.score + node.tolerance:
                best[0] = split
        return

    # entries: (row_count,) IN. records: (rows, 1 + statistics) IN.
    # Invariant: after the move, the left child holds entries[:i] and entries[missing_start:row_count].
    for i in range(start, stop):
        if _is_scan_cancelled(tag, node, i):
            return
        if i < prefetch_stop:
            prefetch(&records[entries[i + PREFETCH_DISTANCE_ROWS].row, 0])
        move_row_left(tag, &state, &records[entries[i - 1].row, 0])
        is_boundary = entries[i - 1].rank != entries[i].rank
        if is_expensive(tag) and not is_boundary:
            continue
        # is_boundary is unpredictable, so the cheap criteria combine it with `&` instead of branching on it.
        if is_boundary & (compute_score_numerator(tag, &state) > min_score * compute_score_denominator(tag, &state)):
            split.position = i
            split.score = compute_score_numerator(tag, &state) / compute_score_denominator(tag, &state)
            best[0] = split
            min_score = split.score + node.tolerance


cdef inline bint _move_rows_left(
    CriterionTag* tag, const NodeStats* node, CriterionState* state, const RankedRow[::1] entries,
    const double[:, ::1] records, Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """Move the rows of entries[start:stop] to the left child. Return False if the fit was cancelled."""
    for i in range(start, stop):
        if _is_scan_cancelled(tag, node, i):
            return False
        move_row_totals_left(tag, state, &records[entries[i].row, 0])
    if start < stop:
        refresh_sums(tag, state)
    return True


cdef inline bint _is_scan_cancelled(CriterionTag* tag, const NodeStats* node, Py_ssize_t i) noexcept nogil:
    cdef bint is_check_due = is_expensive(tag) and i % CANCELLATION_INTERVAL_ROWS == CANCELLATION_INTERVAL_ROWS - 1
    return is_check_due and node.is_interruptible and is_cancelled()
