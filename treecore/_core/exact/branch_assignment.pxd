# Applies a split: writes the node's split condition, and assigns new local indices to its rows, branch by branch.
#
# A *local index* is a row's position in the arrays of SortedRows (sorted_rows.pxd). `entries` has the node's
# (local index, rank) pairs of the split feature, sorted by value with missing values last.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs

from treecore._core.data.cast_safety cimport make_cast_safe
from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.data.sorting cimport MISSING_RANK, RankedRow
from treecore._core.exact.pending_nodes cimport NodeStore, PendingNode, append_category
from treecore._core.exact.sorted_rows cimport SortedRows, assign_indices
from treecore._core.runtime.portable_math cimport compute_midpoint, count_significant_bits
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.split.search_types cimport SplitInfo, SplitPolicy, SplitWorkspace
from treecore._core.split.threshold_scan cimport count_non_missing
from treecore._core.tree.nodes cimport MULTIWAY, SUBSET, THRESHOLD


cdef cppclass BranchAssignment:
    PendingNode* pending  # the node being split; pending.node.feature is the split feature
    SortedRows* rows
    TaskVector[int] offsets  # branch b gets the local indices [offsets[b], offsets[b + 1]); initially only offsets[0]
    bint has_missing_branch  # whether the last branch is not a child, but holds the rows with a missing value


cdef inline void assign_by_threshold(
    BranchAssignment* assignment, const RankedRow[::1] entries, SplitInfo split, SplitPolicy policy,
    FeatureMatrix matrix,
) noexcept nogil:
    cdef PendingNode* pending = assignment.pending
    cdef int row_count = entries.shape[0], missing_start = count_non_missing(entries)
    pending.node.kind = THRESHOLD
    pending.node.threshold = INFINITY
    if split.position < missing_start:
        low = _read_value(assignment, entries[split.position - 1], matrix)
        high = _read_value(assignment, entries[split.position], matrix)
        pending.node.threshold = _compute_threshold(low, high, policy.snap_thresholds)
        pending.node.precision = count_significant_bits(pending.node.threshold, pending.node.threshold - low)
    cdef int right_stop = missing_start if split.missing_go_left else row_count
    cdef int next_index = assign_indices(assignment.rows, entries, 0, split.position, assignment.offsets[0])
    assignment.offsets.push_back(assign_indices(assignment.rows, entries, right_stop, row_count, next_index))
    if policy.fractional_missing:
        _add_branch(assignment, entries, split.position, missing_start)
        _add_missing_branch(assignment, entries, missing_start)
    else:
        _add_branch(assignment, entries, split.position, right_stop)
        if missing_start < row_count:
            pending.node.gap_branch = not split.missing_go_left


cdef inline void assign_by_category(
    BranchAssignment* assignment, const RankedRow[::1] entries, FeatureMatrix matrix, NodeStore* store
) noexcept nogil:
    """Create a branch for each category in the node. Any other category is predicted with the node's own value."""
    cdef int stop, start = 0, missing_start = count_non_missing(entries)
    assignment.pending.node.kind = MULTIWAY
    for stop in range(1, missing_start + 1):
        if stop == missing_start or entries[stop].rank != entries[start].rank:
            append_category(assignment.pending, <int>_read_value(assignment, entries[start], matrix), store)
            _add_branch(assignment, entries, start, stop)
            start = stop
    _add_missing_branch(assignment, entries, missing_start)


cdef inline void assign_by_subset(
    BranchAssignment* assignment, const RankedRow[::1] entries, SplitWorkspace* workspace, FeatureMatrix matrix,
    NodeStore* store,
) noexcept nogil:
    """Apply the goes_left flags of workspace.groups. Branch 0 has the smaller weight, and its categories are stored."""
    cdef SortedRows* rows = assignment.rows
    cdef double left_excess = 0  # the left weight minus the right weight
    cdef int branch, next_index = assignment.offsets[0]
    assignment.pending.node.kind = SUBSET
    for i in range(workspace.groups.size()):
        group = &workspace.groups[i]
        left_excess += group.weight if group.goes_left else -group.weight
    for branch in range(2):
        for i in range(workspace.groups.size()):
            group = &workspace.groups[i]
            if branch != (group.goes_left == (left_excess > 0)):
                continue
            next_index = assign_indices(rows, entries, group.start, group.start + group.row_count, next_index)
            if entries[group.start].rank == MISSING_RANK:
                assignment.pending.node.gap_branch = branch
            elif branch == 0:
                append_category(assignment.pending, <int>_read_value(assignment, entries[group.start], matrix), store)
        assignment.offsets.push_back(next_index)


cdef inline double _compute_threshold(double low, double high, bint snap_thresholds) noexcept nogil:
    cdef double midpoint = compute_midpoint(low, high)
    # With snap_thresholds, the caller lowers the threshold to a training value. The margin in `padded` keeps rounding
    # error from excluding a training value that equals the midpoint in exact arithmetic.
    cdef double padded = midpoint + max(1e-9 * (high - midpoint), 2 * DBL_EPSILON * fabs(midpoint))
    return make_cast_safe(padded if snap_thresholds and padded < high else midpoint, low, high)


cdef inline void _add_branch(
    BranchAssignment* assignment, const RankedRow[::1] entries, int start, int stop
) noexcept nogil:
    assignment.offsets.push_back(assign_indices(assignment.rows, entries, start, stop, assignment.offsets.back()))


cdef inline void _add_missing_branch(
    BranchAssignment* assignment, const RankedRow[::1] entries, int missing_start
) noexcept nogil:
    if missing_start < entries.shape[0]:
        assignment.has_missing_branch = True
        _add_branch(assignment, entries, missing_start, entries.shape[0])


cdef inline double _read_value(
    const BranchAssignment* assignment, RankedRow entry, FeatureMatrix matrix
) noexcept nogil:
    return matrix.read_value(assignment.pending.node.feature, assignment.rows.matrix_rows[entry.row])
