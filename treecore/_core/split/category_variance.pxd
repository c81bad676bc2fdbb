# Applies the gain discount of category_discount.pxd to the result of an exact categorical search.
#
# A *group* is the node's rows of one category. search_types.pxd describes `entries`, and criteria.pxd defines
# `records`, statistics and outputs.

from libc.string cimport memset

from treecore._core.data.sorting cimport RankedRow
from treecore._core.runtime.primitives cimport double_to_bits
from treecore._core.runtime.views cimport view_matrix
from treecore._core.split.category_discount cimport CategorySums, add_category, compute_gain_factor
from treecore._core.split.criteria cimport ABSOLUTE_ERROR, ENTROPY, GINI, NodeStats
from treecore._core.split.search_types cimport CategoryGroup, SplitInfo, SplitWorkspace, make_empty_split


cdef inline void discount_split(
    const NodeStats* node, const RankedRow[::1] entries, SplitWorkspace* workspace, SplitInfo* split
) noexcept nogil:
    """Set split.penalty, or clear `split` if the gain factor is 0. workspace.groups must hold its feature's groups."""
    cdef CategorySums sums = _sum_categories(node, entries, workspace)
    cdef double gain_factor = compute_gain_factor(&sums, workspace.params.is_boosted)
    if not workspace.params.is_boosted:  # a fully grown tree still needs the feature when all others are constant
        gain_factor = max(gain_factor, 1e-6)
    cdef double penalty = (1 - gain_factor) * max(0.0, split.score - node.base_score)
    split.penalty = penalty / node.weight
    if not gain_factor:
        split[0] = make_empty_split()
    elif not workspace.params.policy.use_gain_ratio:
        split.score -= penalty


cdef inline CategorySums _sum_categories(
    const NodeStats* node, const RankedRow[::1] entries, SplitWorkspace* workspace
) noexcept nogil:
    """Return the sums of squares of workspace.groups. This overwrites workspace.buffer."""
    cdef bint has_classes = node.kind in (GINI, ENTROPY)
    cdef int output_count = node.value_count if node.kind == ABSOLUTE_ERROR else node.output_count
    cdef const double[:, ::1] records = view_matrix(
        node.records, node.start + node.row_count, 2 if has_classes else 1 + output_count
    )
    cdef double* node_totals = workspace.buffer
    cdef double squared_weights, weight
    cdef Py_ssize_t i, k
    cdef CategorySums sums = CategorySums(0, 0, 0, 0, 0, 0, 0, 0)
    memset(node_totals, 0, output_count * sizeof(double))
    for group_index in range(workspace.groups.size()):
        group = &workspace.groups[group_index]
        squared_weights = 0
        for i in range(group.start, group.start + group.row_count):
            weight = records[entries[i].row, 0]
            squared_weights += weight * weight
        sums.row_count += group.row_count
        add_category(&sums, group.weight, squared_weights)
        if has_classes:  # the targets are one-hot
            sums.row_squares += group.weight
            for i in range(group.first_sum, group.first_sum + group.sum_count):
                class_sum = workspace.output_sums[i]
                sums.category_squares += class_sum.total * class_sum.total / group.weight
                node_totals[class_sum.output] += class_sum.total
        else:
            for k in range(output_count):
                node_totals[k] += _add_target_squares(&sums, node, entries, records, group, k)
    for k in range(output_count):
        sums.node_squares += node_totals[k] * node_totals[k] / sums.weight
    return sums


cdef inline double _add_target_squares(
    CategorySums* sums, const NodeStats* node, const RankedRow[::1] entries, const double[:, ::1] records,
    const CategoryGroup* group, Py_ssize_t target,
) noexcept nogil:
    """Add the squares of one numeric target in one group to `sums`, and return the group's total statistic."""
    cdef double weight, statistic, total = 0
    cdef Py_ssize_t i
    for i in range(group.start, group.start + group.row_count):
        weight = records[entries[i].row, 0]
        statistic = records[entries[i].row, 1 + target]
        if node.kind == ABSOLUTE_ERROR:  # use the gradient, which is the sign of the residual from the median
            residual = node.distinct_values[double_to_bits(statistic)]
            statistic = weight * ((residual > 0) - <int>(residual < 0))
        sums.row_squares += statistic * statistic / weight
        total += statistic
    sums.category_squares += total * total / group.weight
    return total
