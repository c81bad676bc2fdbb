from treecore._core.split.criteria cimport NodeStats
from treecore._core.split.search_types cimport NodeFeatures, SplitInfo, SplitWorkspace


# Return whether the node has enough weight to split, and non-negligible weight outside the majority class.
cdef bint has_enough_weight(const NodeStats* node, double min_split_size, double min_leaf_size) noexcept nogil

# Write the best split on features.indices[i] to splits[i], with score = node.base_score + gain.
cdef void find_multiway_splits(
    const NodeStats* node, const NodeFeatures* features, SplitWorkspace* workspace, SplitInfo* splits
) noexcept nogil

# Return the split with the highest gain ratio among those of at least average gain. The average excludes the
# features that is_high_cardinality flags.
cdef SplitInfo select_by_gain_ratio(
    const NodeStats* node, const SplitInfo* splits, int split_count, const char* is_high_cardinality
) noexcept nogil
