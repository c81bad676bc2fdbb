"""Rebuilds the arrays of a Tree from a PackedTree, the compact form that packed_tree.pxd describes."""

import numpy as np

from libc.stdint cimport INT32_MAX
from libcpp.vector cimport vector

from treecore._core.runtime.views cimport get_data_pointer
from treecore._core.split.criteria cimport ENTROPY, GINI, CriterionKind, compute_divergence, get_target_scale
from treecore._core.tree.builder cimport TreeBuilder
from treecore._core.tree.nodes cimport SUBSET, THRESHOLD, Node, make_empty_leaf
from treecore._core.tree.validated_tree cimport check_tree_invariant

# The layouts of PackedSplit and PackedLeaf. Model files store these field names.
SPLIT_DTYPE = np.dtype(
    [("threshold", "f8"), ("node", "i4"), ("feature", "i4"), ("n_levels", "i4")]
    + [("gap_branch", "i1"), ("precision", "u1")]
)
LEAF_DTYPE = np.dtype([("weight", "f8"), ("impurity", "f8"), ("node", "i4"), ("n_rows", "i4"), ("n_values", "i4")])


def unpack_tree(
    const PackedSplit[::1] splits, const PackedLeaf[::1] leaves, const int32_t[::1] categories,
    const int32_t[::1] outputs, const double[::1] values, CriterionKind criterion, const double[::1] target_scales,
):
    """Return the arguments of the Tree constructor. `target_scales` is None if no target is scaled."""
    cdef TreeBuilder tree = TreeBuilder()
    cdef vector[int32_t] output_buffer
    cdef vector[double] value_buffer
    cdef Py_ssize_t i, start = 0, split_count = splits.shape[0], node_count = 2 * split_count + 1
    cdef Node* node
    check_tree_invariant(leaves.shape[0] == split_count + 1 <= INT32_MAX // 2 and outputs.shape[0] == values.shape[0])
    check_tree_invariant(target_scales is None or 0 <= np.min(outputs) <= np.max(outputs) < target_scales.shape[0])
    cdef const double* scales = <const double*>NULL if target_scales is None else &target_scales[0]
    tree.reserve(node_count, 3 * values.shape[0])
    tree.nodes.assign(node_count, make_empty_leaf())
    for i in range(split_count + 1):
        check_tree_invariant(0 <= leaves[i].node < node_count and 0 < leaves[i].n_values <= values.shape[0] - start)
        node = &tree.nodes[leaves[i].node]
        node.weight, node.impurity, node.row_count = leaves[i].weight, leaves[i].impurity, leaves[i].row_count
        tree.set_values(leaves[i].node, &outputs[start], &values[start], leaves[i].n_values)
        start += leaves[i].n_values
    start = categories.shape[0]
    for i in range(split_count - 1, -1, -1):  # reverse order completes the children before their parent
        check_tree_invariant(0 <= splits[i].node <= 2 * i and splits[i].n_levels <= start)
        node = &tree.nodes[splits[i].node]
        node.kind = THRESHOLD if splits[i].n_levels < 0 else SUBSET
        node.first_child = 2 * i + 1
        node.feature, node.threshold = splits[i].feature, splits[i].threshold
        node.gap_branch, node.precision = splits[i].gap_branch, splits[i].precision
        if node.kind == SUBSET:
            start -= splits[i].n_levels
            tree.set_categories(splits[i].node, get_data_pointer(categories) + start, splits[i].n_levels)
        _merge_children(tree, node, criterion, scales, &output_buffer, &value_buffer)
        tree.set_values(splits[i].node, output_buffer.data(), value_buffer.data(), value_buffer.size())
    tree.set_default_branches()
    return tree.release_arrays()


cdef void _merge_children(
    TreeBuilder tree, Node* node, CriterionKind criterion, const double* target_scales,
    vector[int32_t]* merged_outputs, vector[double]* merged_values,  # OUT: the sparse prediction of `node`
):
    """Compute the statistics and values of `node` from its children.

    The gain is the sum over both children of child.weight * divergence(child's values, node's values).
    """
    cdef const Node* left = &tree.nodes[node.first_child]
    cdef const Node* right = left + 1
    cdef const int32_t* outputs = tree.outputs.data()
    cdef const double* values = tree.values.data()
    cdef Py_ssize_t i = left.first_value, j = right.first_value
    cdef Py_ssize_t left_stop = i + left.n_values, right_stop = j + right.n_values
    cdef bint is_in_left, is_in_right
    cdef double left_value, right_value, mean, scale, gain = 0
    node.weight, node.row_count = left.weight + right.weight, left.row_count + right.row_count
    cdef double left_fraction = left.weight / node.weight, right_fraction = right.weight / node.weight
    merged_outputs.clear()
    merged_values.clear()
    while i < left_stop or j < right_stop:  # merges two sorted lists of outputs; an absent output has the value 0
        is_in_left = j == right_stop or (i < left_stop and outputs[i] <= outputs[j])
        is_in_right = i == left_stop or (j < right_stop and outputs[j] <= outputs[i])
        left_value, right_value = values[i] if is_in_left else 0, values[j] if is_in_right else 0
        mean = left_value if left_value == right_value else left_fraction * left_value + right_fraction * right_value
        merged_outputs.push_back(outputs[i if is_in_left else j])
        merged_values.push_back(mean)
        scale = get_target_scale(target_scales, merged_outputs.back())
        gain += (left_fraction * compute_divergence(criterion, left_value, mean, scale)
                 + right_fraction * compute_divergence(criterion, right_value, mean, scale))
        i, j = i + is_in_left, j + is_in_right
    gain = max(0.0, gain) / (1 if criterion == GINI or criterion == ENTROPY else merged_values.size())
    node.gain = gain * node.weight
    node.impurity = gain + left_fraction * left.impurity + right_fraction * right.impurity
