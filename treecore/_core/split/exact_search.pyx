"""The search for the best binary split of a node, as in CART. It dispatches to the scan of the node's criterion."""

from treecore._core.data.sorting cimport RankedRow
from treecore._core.runtime.thread_pool cimport is_cancelled
from treecore._core.split.category_variance cimport discount_split
from treecore._core.split.criteria cimport (
    ABSOLUTE_ERROR, GINI, POISSON, SQUARED_ERROR, SUMMED_SQUARED_ERROR, AbsoluteError, CriterionTag, Entropy, Gini,
    Poisson, SquaredError, SummedSquaredError,
)
from treecore._core.split.search_types cimport DISCOUNTED_FEATURE, NUMERIC_FEATURE, make_empty_split, view_entries
from treecore._core.split.subset_scan cimport prepare_groups, scan_subsets
from treecore._core.split.threshold_scan cimport scan_thresholds


cdef enum:
    CANCELLATION_CHECK_MIN_OUTPUTS = 64  # a node with this many outputs checks for cancellation after each feature


cdef void find_binary_split(
    const NodeStats* node, const NodeFeatures* features, SplitWorkspace* workspace, SplitInfo* split
) noexcept nogil:
    split[0] = make_empty_split()
    _dispatch_criterion(node, features, workspace, split)


cdef void mark_subset_groups(
    const NodeStats* node, const NodeFeatures* features, SplitWorkspace* workspace, SplitInfo split
) noexcept nogil:
    _dispatch_criterion(node, features, workspace, &split)


cdef inline void _dispatch_criterion(
    const NodeStats* node, const NodeFeatures* features, SplitWorkspace* workspace, SplitInfo* split
) noexcept nogil:
    if node.kind == SQUARED_ERROR:
        _search_or_mark_groups(<SquaredError*>NULL, node, features, workspace, split)
    elif node.kind == SUMMED_SQUARED_ERROR:
        _search_or_mark_groups(<SummedSquaredError*>NULL, node, features, workspace, split)
    elif node.kind == ABSOLUTE_ERROR:
        _search_or_mark_groups(<AbsoluteError*>NULL, node, features, workspace, split)
    elif node.kind == POISSON:
        _search_or_mark_groups(<Poisson*>NULL, node, features, workspace, split)
    elif node.kind == GINI:
        _search_or_mark_groups(<Gini*>NULL, node, features, workspace, split)
    else:
        _search_or_mark_groups(<Entropy*>NULL, node, features, workspace, split)


cdef inline void _search_or_mark_groups(
    CriterionTag* tag, const NodeStats* node, const NodeFeatures* features, SplitWorkspace* workspace, SplitInfo* best
) noexcept nogil:
    """Search `features` if best.feature < 0. Otherwise, set goes_left in workspace.groups for the subset split."""
    cdef const RankedRow[::1] entries
    cdef int i, feature
    if best.feature >= 0:
        entries = view_entries(features.entries + best.feature * features.stride, node.row_count)
        is_sorted = prepare_groups(tag, node, entries, workspace)
        for i in range(<int>workspace.groups.size()):
            workspace.groups[i].goes_left = i < best.position if is_sorted else best.position >> i & 1
        return
    for i in range(features.count):
        feature = features.indices[i]
        entries = view_entries(features.entries + feature * features.stride, node.row_count)
        if features.kinds[feature] == NUMERIC_FEATURE:
            scan_thresholds(tag, node, entries, feature, workspace, best)
        else:
            candidate = best[0]
            scan_subsets(tag, node, entries, feature, workspace, &candidate)
            if candidate.feature == feature and features.kinds[feature] == DISCOUNTED_FEATURE:
                discount_split(node, entries, workspace, &candidate)
            if candidate.score > best.score + node.tolerance:
                best[0] = candidate
        if best.score + node.tolerance >= node.max_score:
            return
        if node.output_count >= CANCELLATION_CHECK_MIN_OUTPUTS and node.is_interruptible and is_cancelled():
            return
