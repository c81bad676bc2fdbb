# The exact search for the best subset of a feature's categories. Missing values count as one more category.
#
# A *group* is the node's rows of one category. search_types.pxd describes `entries`, and criteria.pxd defines records,
# statistics, outputs and scores.

from libc.math cimport fabs
from libcpp.algorithm cimport sort

from treecore._core.data.sorting cimport MISSING_RANK, RankedRow
from treecore._core.runtime.primitives cimport count_trailing_zeros
from treecore._core.runtime.random cimport random_below
from treecore._core.runtime.views cimport view_doubles, view_matrix
from treecore._core.split.criteria cimport (
    ABSOLUTE_ERROR, ENTROPY, CriterionState, CriterionTag, Gini, NodeStats, SquaredError, compute_score_denominator,
    compute_score_numerator, count_row_statistics, create_criterion_state, get_output, get_statistic,
    move_statistic_left, move_weight_left, refresh_sums,
)
from treecore._core.split.search_types cimport CategoryGroup, OutputSum, SplitInfo, SplitWorkspace


cdef enum:
    MAX_EXHAUSTIVE_CATEGORIES = 12
    MAX_EXHAUSTIVE_MEDIAN_CATEGORIES = 8  # With absolute error, moving a category costs as much as moving its rows.
    POWER_ITERATION_COUNT = 16


cdef inline void scan_subsets(
    CriterionTag* tag, const NodeStats* node, const RankedRow[::1] entries, int feature, SplitWorkspace* workspace,
    SplitInfo* best,
) noexcept nogil:
    """Replace `best` if a subset of categories scores higher by more than node.tolerance."""
    cdef bint is_sorted = prepare_groups(tag, node, entries, workspace)
    cdef CriterionState state = create_criterion_state(tag, node, workspace.buffer)
    cdef int i, left_row_count = 0, group_count = workspace.groups.size()
    # Invariant: after the move, the left child holds the first i sorted groups. In an exhaustive search it holds the
    # groups in the Gray code of i, which visits every subset of all groups but the last with one move per subset.
    for i in range(1, group_count if is_sorted else 1 << (group_count - 1)):
        left_row_count += _move_group(tag, &state, i - 1 if is_sorted else count_trailing_zeros(i), workspace)
        if CriterionTag is Gini and not is_sorted:
            refresh_sums(tag, &state)
        if workspace.params.min_leaf_size <= left_row_count <= node.row_count - workspace.params.min_leaf_size:
            score = compute_score_numerator(tag, &state) / compute_score_denominator(tag, &state)
            if score > best.score + node.tolerance:
                best[0] = SplitInfo(score, feature, i if is_sorted else i ^ (i >> 1), False, 0, 0)


cdef inline int _move_group(
    CriterionTag* tag, CriterionState* state, int group_index, SplitWorkspace* workspace
) noexcept nogil:
    """Move a group to the other child, and return the change in the row count of the left child."""
    cdef CategoryGroup* group = &workspace.groups[group_index]
    cdef int sign = -1 if group.goes_left else 1
    cdef Py_ssize_t i
    group.goes_left = not group.goes_left
    for i in range(group.first_sum, group.first_sum + group.sum_count):
        move_statistic_left(tag, state, workspace.output_sums[i].output, sign * workspace.output_sums[i].total)
    move_weight_left(tag, state, sign * group.weight)
    return sign * group.row_count


cdef inline bint prepare_groups(
    CriterionTag* tag, const NodeStats* node, const RankedRow[::1] entries, SplitWorkspace* workspace
) noexcept nogil:
    """Fill workspace.groups. Return True if their prefixes are the subsets to try, and False to try all subsets."""
    sum_groups(tag, node, entries, node.row_count, workspace)
    cdef bint is_one_dimensional = node.output_count <= (2 if node.kind == ENTROPY else 1)
    cdef int category_count = workspace.groups.size() - (entries[node.row_count - 1].rank == MISSING_RANK)
    cdef int limit = MAX_EXHAUSTIVE_MEDIAN_CATEGORIES if node.kind == ABSOLUTE_ERROR else MAX_EXHAUSTIVE_CATEGORIES
    # In one dimension, the best subset is a prefix of the order by mean (Breiman), unless min_leaf_size excludes it.
    if category_count <= limit and workspace.params.is_multidimensional:
        if not is_one_dimensional or workspace.params.min_leaf_size > 1:
            return False
    _compute_sort_keys(node, is_one_dimensional, workspace)
    sort(workspace.groups.data(), workspace.groups.data() + workspace.groups.size(), &_has_lower_key)
    return True


cdef inline void _compute_sort_keys(
    const NodeStats* node, bint is_one_dimensional, SplitWorkspace* workspace
) noexcept nogil:
    # `axis` is not created in prepare_groups, where the exception handler of `sort` would force it onto the stack.
    cdef double[::1] axis = view_doubles(workspace.buffer, node.output_count)
    cdef int k
    if is_one_dimensional:
        for k in range(node.output_count):
            axis[k] = k == 0
    elif node.kind == ABSOLUTE_ERROR:  # sort by mean target rank
        for k in range(node.output_count):
            axis[k] = k % (node.row_count + 1)
    else:
        _find_principal_axis(node, workspace, axis)
    _project_groups(axis, workspace)


cdef inline bint _has_lower_key(const CategoryGroup& a, const CategoryGroup& b) noexcept nogil:
    return a.sort_key < b.sort_key or (a.sort_key == b.sort_key and a.start < b.start)


cdef inline void sum_groups(
    CriterionTag* tag, const NodeStats* node, const RankedRow[::1] entries, int stop, SplitWorkspace* workspace
) noexcept nogil:
    """Fill workspace.groups and workspace.output_sums with one group for each run of equal ranks in entries[:stop]."""
    cdef int i, k, output, position = 0, statistic_count = count_row_statistics(tag, node.value_count)
    cdef const double[:, ::1] records = view_matrix(node.records, node.start + entries.shape[0], 1 + statistic_count)
    cdef double[::1] totals = view_doubles(workspace.buffer, node.output_count)
    cdef const double* record
    cdef Py_ssize_t group_statistic_count
    workspace.groups.clear()
    workspace.output_sums.clear()
    for k in range(1 if CriterionTag is SquaredError else node.output_count):
        totals[k] = 0
    # Invariant: `totals` is zero at the start of each group.
    while position < stop:
        group = CategoryGroup(position, 0, workspace.output_sums.size(), 0, False, 0, 0)
        while position < stop and entries[position].rank == entries[group.start].rank:
            record = &records[entries[position].row, 0]
            group.weight += record[0]
            for k in range(statistic_count):
                totals[get_output(tag, record, k)] += get_statistic(tag, record, k)
            position += 1
        group.row_count = position - group.start
        # Visit every output, or only the outputs of the group's rows if those are fewer.
        group_statistic_count = <Py_ssize_t>group.row_count * statistic_count
        for i in range(min(node.output_count, group_statistic_count)):
            output = i
            if group_statistic_count < node.output_count:
                record = &records[entries[group.start + i // statistic_count].row, 0]
                output = get_output(tag, record, i % statistic_count)
            if totals[output]:
                workspace.output_sums.push_back(OutputSum(output, totals[output]))
                totals[output] = 0
        group.sum_count = workspace.output_sums.size() - group.first_sum
        workspace.groups.push_back(group)


cdef inline void _project_groups(const double[::1] axis, SplitWorkspace* workspace) noexcept nogil:
    """Set each group's sort_key to the projection of its mean onto `axis`."""
    cdef Py_ssize_t i
    cdef double total
    for group_index in range(workspace.groups.size()):
        group = &workspace.groups[group_index]
        total = 0
        for i in range(group.first_sum, group.first_sum + group.sum_count):
            total += axis[workspace.output_sums[i].output] * workspace.output_sums[i].total
        group.sort_key = total / group.weight


cdef inline void _find_principal_axis(
    const NodeStats* node, SplitWorkspace* workspace, double[::1] axis  # OUT
) noexcept nogil:
    """Find the first principal component of the group means by power iteration.

    Sorting categories along it is the heuristic of Coppersmith, Hong and Hosking.
    """
    cdef double center, max_component
    cdef Py_ssize_t i
    for k in range(node.output_count):
        axis[k] = random_below(0, k, 1 << 20)
    for _ in range(POWER_ITERATION_COUNT):
        _project_groups(axis, workspace)
        center = max_component = 0
        for k in range(node.output_count):
            center += axis[k] * node.totals[k] / node.weight
            axis[k] = 0
        for group_index in range(workspace.groups.size()):
            group = &workspace.groups[group_index]
            for i in range(group.first_sum, group.first_sum + group.sum_count):
                axis[workspace.output_sums[i].output] += (group.sort_key - center) * workspace.output_sums[i].total
        for k in range(node.output_count):
            max_component = max(max_component, fabs(axis[k]))
        for k in range(node.output_count):
            axis[k] = axis[k] / max_component if max_component else 0
