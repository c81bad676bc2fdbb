# A pointer-based tree, in which error-based pruning can move and add branches, and its conversion from and to arrays.

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from treecore._core.prune.row_routing cimport RowSpan
from treecore._core.runtime.portable_math cimport portable_log2
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.tree.builder cimport TreeBuilder
from treecore._core.tree.nodes cimport LEAF, MULTIWAY, THRESHOLD, Node, count_children
from treecore._core.tree.validated_tree cimport TreeBuffers


cdef cppclass LinkedNode:
    Node data
    TaskVector[int32_t] branches  # for each child: its category, or 0 or 1 at a threshold split
    TaskVector[LinkedNode*] children
    TaskVector[int32_t] labels  # the classes of the node's rows
    TaskVector[double] class_weights  # the weight of each class in `labels`
    RowSpan span_in_parent  # the range of the node's rows, relative to the start of its parent's rows
    bint has_missing  # whether any row has a missing value for the split feature
    double leaf_errors  # the estimated errors if the node were a leaf
    double subtree_errors  # the sum of the estimated errors of the subtree's leaves


cdef struct UnwrittenNode:
    LinkedNode* source
    int index  # the node's index in the TreeBuilder


cdef inline void link_nodes(TreeBuffers tree, TaskVector[LinkedNode]* linked_nodes) noexcept nogil:
    """Fill `linked_nodes` with the nodes of `tree`, in the same order."""
    cdef int i, child
    linked_nodes.resize(tree.node_count)
    for i in range(tree.node_count):
        node = &tree.nodes[i]
        linked = linked_nodes.data() + i
        linked.data = node[0]
        for child in range(count_children(node)):
            linked.children.push_back(linked_nodes.data() + node.first_child + child)
            linked.branches.push_back(child if node.kind == THRESHOLD else tree.categories[node.first_level + child])


cdef inline int write_nodes(LinkedNode* root, TreeBuilder tree) except -1 nogil:
    """Append the nodes under `root` to the empty `tree`, with their class probabilities, entropies and gains."""
    cdef vector[UnwrittenNode] stack
    cdef int i, index, category_count
    stack.push_back(UnwrittenNode(root, tree.add_leaf()))
    while not stack.empty():
        linked, index = stack.back().source, stack.back().index
        stack.pop_back()
        linked.data.impurity = 0
        for i in range(<int>linked.labels.size()):
            linked.class_weights[i] /= linked.data.weight
            linked.data.impurity -= linked.class_weights[i] * portable_log2(linked.class_weights[i])
        tree.nodes[index] = linked.data
        tree.set_values(index, linked.labels.data(), linked.class_weights.data(), linked.labels.size())
        if linked.data.kind != LEAF:
            category_count = linked.branches.size() if linked.data.kind == MULTIWAY else 0
            tree.set_categories(index, linked.branches.data(), category_count)
            tree.add_children(index)
            for i in range(<int>linked.children.size() - 1, -1, -1):
                stack.push_back(UnwrittenNode(linked.children[i], tree.nodes[index].first_child + i))
    for index in range(<int>tree.nodes.size()):
        node = &tree.nodes[index]
        node.gain = node.weight * node.impurity if node.kind != LEAF else 0
        for i in range(node.first_child, node.first_child + count_children(node)):
            node.gain = max(0.0, node.gain - tree.nodes[i].weight * tree.nodes[i].impurity)
    return 0
