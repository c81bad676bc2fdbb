# The node struct of every tree, and the evaluation of its split condition.
#
# `treecore.Tree` documents each field. The field names are those that model files store: "gap" is a missing value,
# "unseen" is an unknown category, and "level" is a category. `row_count` is stored as "n_rows".

from libc.stdint cimport int8_t, int32_t, uint8_t


cdef enum NodeKind:  # model files store these values
    LEAF
    THRESHOLD  # the first child if x <= threshold, otherwise the second
    SUBSET  # the first child if the category is listed, otherwise the second
    MULTIWAY  # one child for each listed category


cdef enum:
    # As gap_branch: a row with a missing value goes to all children, with fractional weights.
    # As unseen_branch: a row with an unknown category stops at this node.
    NO_BRANCH = -1


cdef struct Node:  # 64 bytes, which is one cache line
    double threshold
    double weight
    double impurity
    double gain
    int32_t feature
    int32_t first_child
    int32_t row_count
    int32_t first_level
    int32_t n_levels
    int32_t first_value
    int32_t n_values
    uint8_t kind
    int8_t gap_branch
    int8_t unseen_branch
    uint8_t precision


cdef inline Node make_empty_leaf() noexcept nogil:
    return Node(0, 0, 0, 0, -1, -1, 0, 0, 0, 0, 0, LEAF, NO_BRANCH, NO_BRANCH, 0)


cdef inline Node convert_to_leaf(Node node) noexcept nogil:
    """Return a leaf with the statistics and the values of `node`."""
    cdef Node leaf = make_empty_leaf()
    leaf.weight, leaf.impurity, leaf.row_count = node.weight, node.impurity, node.row_count
    leaf.first_value, leaf.n_values = node.first_value, node.n_values
    return leaf


cdef inline int count_children(const Node* node) noexcept nogil:
    if node.kind == LEAF:
        return 0
    return node.n_levels if node.kind == MULTIWAY else 2


cdef inline int choose_branch(const Node* node, const int32_t* categories, double value) noexcept nogil:
    """Return the child that `value` goes to, as an offset from node.first_child, or NO_BRANCH.

    `categories` is the category array of the whole tree. For a categorical feature, `value` is the category code,
    which is negative for an unknown category. A missing value is NaN.
    """
    cdef int half, index = 0, count = node.n_levels
    if value != value:
        return node.gap_branch
    if node.kind == THRESHOLD:
        return value > node.threshold
    if value < 0:
        return node.unseen_branch
    categories += node.first_level
    while count > 1:  # branchless binary search for the last category <= value
        half = count // 2
        index += half if categories[index + half] <= value else 0
        count -= half
    cdef bint is_listed = count > 0 and categories[index] == value
    if node.kind == SUBSET:
        return not is_listed
    return index if is_listed else node.unseen_branch
