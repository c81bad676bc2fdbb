"""Validates a Tree before a kernel reads it, because user code can modify its arrays."""

import numpy as np

from libc.stdint cimport INT32_MAX
from libcpp.vector cimport vector

from treecore._core.runtime.views cimport get_data_pointer
from treecore._core.tree.nodes cimport LEAF, MULTIWAY, NO_BRANCH, count_children

from treecore._core.tree.builder import NODE_DTYPE


cdef class ValidatedTree:
    """A private copy of a Tree in which every traversal stays in bounds, terminates and visits no node twice."""

    def __init__(self, tree, int feature_count=INT32_MAX, int output_count=INT32_MAX):
        cdef unsigned char[::1] node_bytes = np.ascontiguousarray(tree.nodes, NODE_DTYPE).view(np.uint8).copy()
        cdef const int32_t[::1] categories = np.array(tree.levels, np.int32), outputs = np.array(tree.outputs, np.int32)
        cdef const double[::1] values = np.array(tree.values, np.float64)
        cdef Py_ssize_t i, node_count = node_bytes.shape[0] // sizeof(Node)
        cdef bint is_valid = 0 < node_count <= INT32_MAX and outputs.shape[0] == values.shape[0]
        for i in range(outputs.shape[0]):
            is_valid &= 0 <= outputs[i] < output_count
        check_tree_invariant(is_valid)
        cdef Node* nodes = <Node*>&node_bytes[0]
        _check_nodes(nodes, node_count, feature_count, categories.shape[0], values.shape[0])
        self.arrays = (node_bytes, categories, outputs, values)
        self.buffers = TreeBuffers(
            nodes, get_data_pointer(categories), get_data_pointer(outputs), get_data_pointer(values), node_count
        )


cdef void _check_nodes(
    const Node* nodes, Py_ssize_t node_count, int feature_count, Py_ssize_t category_count, Py_ssize_t value_count
):
    """Check that each index is in range, that children follow their parent, and that no node has two parents."""
    cdef vector[char] has_parent = vector[char](node_count)
    cdef Py_ssize_t i, child, child_count
    for i in range(node_count):
        node = &nodes[i]
        child_count = count_children(node)
        check_tree_invariant(node.n_values >= 0 and 0 <= node.first_value <= value_count - node.n_values)
        check_tree_invariant(node.kind == LEAF or (
            node.kind <= MULTIWAY
            and 0 <= node.feature < feature_count
            and i < node.first_child <= node_count - child_count
            and node.n_levels >= 0 and 0 <= node.first_level <= category_count - node.n_levels
            and NO_BRANCH <= node.gap_branch < child_count
            and NO_BRANCH <= node.unseen_branch < child_count
        ))
        for child in range(node.first_child, node.first_child + child_count):
            check_tree_invariant(not has_parent[child])
            has_parent[child] = True
