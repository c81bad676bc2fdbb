# Adds a tree's prediction to a row's sums, given the node at which the row stopped.
#
# A row stops at a split that has no branch for its value. For an unknown category, the prediction is the split's own
# value. A row with a missing value is distributed over the children in proportion to their weights.

from libc.stdint cimport int32_t

from treecore._core.predict.compact_traversal cimport (
    CompactNode, CompactTrees, RowSource, find_next_node, get_doubled_rank, get_first_value, is_leaf,
)
from treecore._core.predict.flat_trees cimport FractionalNode, OutputValue


cdef enum:
    MAX_PENDING_SPLITS = 32  # Each pending split has at most half as many descendants as the previous one.


cdef struct LeafValueTable:
    const OutputValue* values
    const FractionalNode* fractional_nodes
    bint is_scalar  # Whether there is one output, and every row stops at a leaf with one value.


cdef struct PendingSplit:  # A split that distributes a row over its children, some of which remain to be visited.
    const CompactNode* node
    double fraction
    int32_t visited_count


cdef inline void _add_values(const OutputValue* item, double fraction, double* sums, Py_ssize_t stride) noexcept nogil:
    while True:
        sums[item.output * stride] += fraction * item.value
        if not item.has_next:
            return
        item += 1


cdef inline void add_prediction(
    CompactTrees trees, LeafValueTable table, RowSource rows, size_t row, const CompactNode* node, double* sums,
    Py_ssize_t stride,
) noexcept nogil:
    if is_leaf(node):
        _add_values(table.values + get_first_value(node), 1, sums, stride)
    else:
        _add_weighted_mean(trees, table, rows, row, node, sums, stride)


cdef inline void _add_weighted_mean(
    CompactTrees trees, LeafValueTable table, RowSource rows, size_t row, const CompactNode* node, double* sums,
    Py_ssize_t stride,
) noexcept nogil:
    """Follow every fraction of a row that stopped at a split, and add the values of the nodes that they reach.

    The child with the most descendants is visited last, after its parent is popped. The stack therefore holds at most
    log2(node count) splits, for any depth of tree.
    """
    cdef PendingSplit[MAX_PENDING_SPLITS] stack
    cdef const FractionalNode* fractional
    cdef const CompactNode* previous
    cdef int child, stack_size = 0
    cdef double fraction = 1
    while True:
        fractional = table.fractional_nodes + (node - trees.nodes)
        if is_leaf(node):
            _add_values(table.values + get_first_value(node), fraction, sums, stride)
        elif get_doubled_rank(rows, row, 4 * fractional.input):  # Not missing, so it is an unknown category.
            _add_values(table.values + fractional.first_value, fraction, sums, stride)
        elif fractional.fractional_child_count:
            stack[stack_size] = PendingSplit(node, fraction, 0)
            stack_size += 1
        if not stack_size:
            return
        split = &stack[stack_size - 1]
        fractional = table.fractional_nodes + (split.node - trees.nodes)
        child = split.visited_count + (split.visited_count >= fractional.largest_child)
        split.visited_count += 1
        if split.visited_count == fractional.fractional_child_count:
            child = fractional.largest_child
            stack_size -= 1
        node = split.node + fractional.child_offset + child
        fraction = split.fraction * fractional[fractional.child_offset + child].fraction
        previous = NULL
        while node != previous:
            previous, node = node, find_next_node(trees, rows, row, node)
