"""Removes subtrees, and sums values over them."""

import numpy as np

from libc.stdint cimport uint8_t
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from treecore._core.tree.builder cimport TreeBuilder
from treecore._core.tree.nodes cimport LEAF, convert_to_leaf, count_children
from treecore._core.tree.validated_tree cimport TreeBuffers, ValidatedTree


def prune_nodes(tree, const uint8_t[::1] is_pruned not None):
    """Return the arrays of a copy of `tree` in which the nodes in the mask `is_pruned` are leaves."""
    cdef ValidatedTree validated = ValidatedTree(tree)
    cdef TreeBuffers source = validated.buffers
    cdef TreeBuilder pruned = TreeBuilder()
    cdef vector[pair[int, int]] stack  # a node's indices in `source` and in `pruned`
    cdef int child, old_index, index
    with nogil:
        stack.push_back(pair[int, int](0, pruned.add_leaf()))
        while not stack.empty():
            old_index, index = stack.back().first, stack.back().second
            stack.pop_back()
            node = convert_to_leaf(source.nodes[old_index]) if is_pruned[old_index] else source.nodes[old_index]
            pruned.nodes[index] = node
            pruned.set_values(index, source.outputs + node.first_value, source.values + node.first_value, node.n_values)
            if node.kind != LEAF:
                pruned.set_categories(index, source.categories + node.first_level, node.n_levels)
                pruned.add_children(index)
                for child in range(count_children(&node) - 1, -1, -1):
                    stack.push_back(pair[int, int](node.first_child + child, pruned.nodes[index].first_child + child))
    return pruned.release_arrays()


def sum_over_leaves(tree, const double[::1] values not None):
    """Return, for each node, the sum of the per-node `values` over the leaves of its subtree."""
    cdef ValidatedTree validated = ValidatedTree(tree)
    cdef double[::1] sums = np.array(values)
    cdef int index, child
    for index in range(validated.buffers.node_count - 1, -1, -1):  # bottom-up, because children follow their parent
        node = &validated.buffers.nodes[index]
        if node.kind != LEAF:
            sums[index] = 0
            for child in range(node.first_child, node.first_child + count_children(node)):
                sums[index] += sums[child]
    return sums.base
