"""The split search of ID3 and C4.5, whose criterion is always entropy.

A categorical feature gets a branch for each category, and a numeric feature gets a threshold. The gain is the entropy
removed from the rows with a non-missing value, divided by the weight of the whole node. ID3 selects the highest gain.
C4.5 (release 8) subtracts an MDL penalty for the number of candidate thresholds, and selects the highest gain ratio
among the splits of at least average gain.

A row with a missing value is distributed over all branches, so only a *fraction* of it reaches each child. The *size*
of a branch is what min_leaf_size limits: its weight with size_is_weight, and otherwise the sum of its row fractions.
`known` holds the statistics of the rows with a non-missing value, which C4.5 calls known cases. search_types.pxd
describes `entries` and `records`.
"""

from treecore._core.data.sorting cimport RankedRow
from treecore._core.runtime.portable_math cimport portable_log2
from treecore._core.runtime.primitives cimport double_to_bits
from treecore._core.runtime.views cimport view_matrix
from treecore._core.split.category_variance cimport discount_split
from treecore._core.split.classification_stats cimport compute_class_impurity
from treecore._core.split.criteria cimport Entropy, compute_entropy_term
from treecore._core.split.search_types cimport DISCOUNTED_FEATURE, NUMERIC_FEATURE, make_empty_split, view_entries
from treecore._core.split.subset_scan cimport sum_groups
from treecore._core.split.threshold_scan cimport count_non_missing, count_ranks_below, scan_positions

# C4.5's absolute tolerances. They apply to bits and case counts, which do not depend on the units of the data.
cdef double EPSILON = 1e-6
cdef double AVERAGE_GAIN_TOLERANCE = 1e-3
# Each child of a C4.5 threshold split needs a weight of at least
# min(MIN_CHILD_WEIGHT_FRACTION * known.unscaled_weight / class_count, MIN_CHILD_WEIGHT_CAP).
cdef double MIN_CHILD_WEIGHT_FRACTION = 0.1
cdef double MIN_CHILD_WEIGHT_CAP = 25
cdef size_t MAX_UNCHECKED_BRANCH_COUNT = 64  # a split with more branches needs a mean branch size of at least 1


cdef bint has_enough_weight(const NodeStats* node, double min_split_size, double min_leaf_size) noexcept nogil:
    cdef double majority_fraction = 0, weight = node.unscaled_weight
    for k in range(node.value_count):
        majority_fraction = max(majority_fraction, node.values[k])
    return weight * (1 - majority_fraction) >= EPSILON and weight + EPSILON >= max(min_split_size, 2 * min_leaf_size)


cdef void find_multiway_splits(
    const NodeStats* node, const NodeFeatures* features, SplitWorkspace* workspace, SplitInfo* splits
) noexcept nogil:
    cdef const RankedRow[::1] entries
    cdef int i, feature
    for i in range(features.count):
        feature = features.indices[i]
        entries = view_entries(features.entries + feature * features.stride, node.row_count)
        splits[i] = _find_feature_split(node, entries, feature, features.kinds[feature] == NUMERIC_FEATURE, workspace)
        if features.kinds[feature] == DISCOUNTED_FEATURE and splits[i].feature >= 0:
            discount_split(node, entries, workspace, &splits[i])


cdef SplitInfo select_by_gain_ratio(
    const NodeStats* node, const SplitInfo* splits, int split_count, const char* is_high_cardinality
) noexcept nogil:
    cdef double best_ratio = 0, total_gain = 0
    cdef int averaged_count = 0
    cdef SplitInfo best = make_empty_split()
    for i in range(split_count):
        if splits[i].feature >= 0 and not is_high_cardinality[splits[i].feature]:
            total_gain += _compute_penalized_gain(&splits[i], node)
            averaged_count += 1
    if not averaged_count:
        return best
    for i in range(split_count):
        if splits[i].feature >= 0:
            gain = _compute_penalized_gain(&splits[i], node)
            if gain >= total_gain / averaged_count - AVERAGE_GAIN_TOLERANCE:
                ratio = gain / (splits[i].split_information / node.weight)
                if ratio > best_ratio + EPSILON:
                    best, best_ratio = splits[i], ratio
    return best


cdef inline double _compute_penalized_gain(const SplitInfo* split, const NodeStats* node) noexcept nogil:
    """Return the gain minus the penalty, in bits."""
    return (split.score - node.base_score) / node.weight - split.penalty


cdef inline SplitInfo _find_feature_split(
    const NodeStats* node, const RankedRow[::1] entries, int feature, bint is_numeric, SplitWorkspace* workspace
) noexcept nogil:
    cdef const double[:, ::1] records = view_matrix(node.records, node.start + node.row_count, 2)
    cdef NodeStats known = _exclude_missing(node, entries, records, workspace.buffer + 3 * node.output_count)
    if entries[0].rank == entries[known.row_count - 1].rank:
        return make_empty_split()
    # Both searches leave the sum of the branches' entropy terms in split_information.
    if is_numeric:
        split = _find_threshold_split(&known, node, entries, records, workspace)
    else:
        split = _evaluate_category_split(&known, entries, records, workspace)
    split.score += node.base_score - known.base_score
    cdef bint is_zero_gain = split.score <= node.base_score + node.tolerance
    if split.feature < 0 or (is_zero_gain and not workspace.params.policy.use_gain_ratio):
        return make_empty_split()
    # The split information counts the missing values as one more branch.
    split.split_information = (
        _compute_term(node.weight, node) - split.split_information - _compute_term(node.weight - known.weight, node)
    )
    split.feature = feature
    return split


cdef inline SplitInfo _evaluate_category_split(
    const NodeStats* known, const RankedRow[::1] entries, const double[:, ::1] records, SplitWorkspace* workspace
) noexcept nogil:
    """Return the split with a branch for each category, if at least two branches reach min_leaf_size.

    Unless size_is_weight is set, every branch must also have min_leaf_size rows.
    """
    cdef bint size_is_weight = workspace.params.policy.size_is_weight
    cdef double min_size = workspace.params.min_leaf_size, class_terms = 0, branch_terms = 0
    cdef int large_branch_count = 0
    sum_groups(<Entropy*>NULL, known, entries, known.row_count, workspace)
    # Rows with tiny fractions can bring every category to every node, and a branch per category would then square the
    # node count. So a split with over MAX_UNCHECKED_BRANCH_COUNT branches needs a mean branch size of at least 1.
    if not size_is_weight and known.fractions and workspace.groups.size() > MAX_UNCHECKED_BRANCH_COUNT:
        if not _count_rows_for_size(known, entries, records, 0, known.row_count, 1, workspace.groups.size(), False):
            return make_empty_split()
    for i in range(workspace.groups.size()):
        group = &workspace.groups[i]
        if not size_is_weight and group.row_count < min_size:
            return make_empty_split()
        if _count_rows_for_size(known, entries, records, group.start, group.row_count, 1, min_size, size_is_weight):
            large_branch_count += 1
        branch_terms += _compute_term(group.weight, known)
    if large_branch_count < 2:
        return make_empty_split()
    for i in range(workspace.output_sums.size()):
        class_terms += _compute_term(workspace.output_sums[i].total, known)
    return SplitInfo(class_terms - branch_terms, 0, 0, False, 0, branch_terms)


cdef inline SplitInfo _find_threshold_split(
    NodeStats* known, const NodeStats* node, const RankedRow[::1] entries, const double[:, ::1] records,
    SplitWorkspace* workspace,
) noexcept nogil:
    cdef bint size_is_weight = workspace.params.policy.size_is_weight
    cdef int i, row_count = known.row_count, threshold_count = 0
    cdef double left_weight = 0, min_size = workspace.params.min_leaf_size
    if size_is_weight:
        min_child_weight = MIN_CHILD_WEIGHT_FRACTION * known.unscaled_weight / workspace.params.class_count
        min_size = max(min_size, min(min_child_weight, MIN_CHILD_WEIGHT_CAP))
    if workspace.params.policy.use_gain_ratio:
        known.tolerance = EPSILON * node.weight
    cdef int start = _count_rows_for_size(known, entries, records, 0, row_count, 1, min_size, size_is_weight)
    cdef int min_right_rows = _count_rows_for_size(
        known, entries, records, row_count - 1, row_count, -1, min_size, size_is_weight
    )
    if not (start and min_right_rows):
        return make_empty_split()
    cdef int stop = min(row_count - min_right_rows, count_ranks_below(entries, entries[row_count - 1].rank)) + 1
    cdef SplitInfo split = SplitInfo(known.base_score, -1, 0, False, 0, 0)
    scan_positions(<Entropy*>NULL, known, entries, records, start, stop, 0, 0, workspace, &split)
    if split.feature < 0 or not workspace.params.policy.use_gain_ratio:
        return split

    for i in range(start, stop):
        threshold_count += entries[i - 1].rank != entries[i].rank
    split.penalty = portable_log2(threshold_count) / node.unscaled_weight
    if (split.score - known.base_score) / node.weight - split.penalty < EPSILON:
        return make_empty_split()
    if known.entropy_table:  # all weights are 1
        left_weight = split.position
    else:
        for i in range(split.position):
            left_weight += records[entries[i].row, 0]
    split.split_information = _compute_term(left_weight, known) + _compute_term(known.weight - left_weight, known)
    return split


cdef inline NodeStats _exclude_missing(
    const NodeStats* node, const RankedRow[::1] entries, const double[:, ::1] records, double* class_totals
) noexcept nogil:
    """Return the statistics of the rows with a non-missing value, using class_totals as storage for their totals."""
    cdef NodeStats known = node[0]
    known.row_count = count_non_missing(entries)
    if known.row_count == node.row_count:
        return known
    known.totals = class_totals
    for i in range(node.output_count):
        class_totals[i] = node.totals[i]
    for i in range(known.row_count, node.row_count):
        class_totals[double_to_bits(records[entries[i].row, 1])] -= records[entries[i].row, 0]
        known.weight -= records[entries[i].row, 0]
    known.unscaled_weight = known.weight * node.gain_scale
    compute_class_impurity(&known)
    known.tolerance = node.tolerance
    return known


cdef inline int _count_rows_for_size(
    const NodeStats* node, const RankedRow[::1] entries, const double[:, ::1] records, int start, int count, int step,
    double min_size, bint size_is_weight,
) noexcept nogil:
    """Return how many of entries[start], entries[start + step], ... are needed for a total size of min_size.

    Return 0 if the first `count` of these entries have a smaller total size.
    """
    cdef double size = 0
    cdef Py_ssize_t row
    cdef int i
    for i in range(count):
        row = entries[start + i * step].row
        if size_is_weight:
            size += records[row, 0] * node.gain_scale
        else:
            size += node.fractions[row] if node.fractions else 1
        if size + EPSILON > min_size:
            return i + 1
    return 0


cdef inline double _compute_term(double weight, const NodeStats* node) noexcept nogil:
    """Return weight * log2(weight)."""
    return compute_entropy_term(weight, node.entropy_table)
