from treecore._core.split.criteria cimport NodeStats
from treecore._core.split.search_types cimport NodeFeatures, SplitInfo, SplitWorkspace


# Write the best binary split on `features` to `split`. The earlier feature wins a tie.
cdef void find_binary_split(
    const NodeStats* node, const NodeFeatures* features, SplitWorkspace* workspace, SplitInfo* split
) noexcept nogil

# Fill workspace.groups with one CategoryGroup per category of the subset split `split`, and set their goes_left flags.
cdef void mark_subset_groups(
    const NodeStats* node, const NodeFeatures* features, SplitWorkspace* workspace, SplitInfo split
) noexcept nogil
