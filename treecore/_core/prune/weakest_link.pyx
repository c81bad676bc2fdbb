"""Computes the exact path of Breiman's minimal cost-complexity (weakest-link) pruning, in one bottom-up pass.

As alpha increases, the optimal subtree below a node loses leaves at a few values of alpha: its *breakpoints*. The
node's own breakpoint is alpha = cost_decrease / added_leaves, both summed over the splits of its subtree that still
exist at that alpha. The sums start with the node's own split. While the largest breakpoint of a descendant is at least
the current ratio, that breakpoint is removed, and its cost_decrease and added_leaves are added to the sums.
"""

import numpy as np

from libc.stdint cimport int32_t
from libcpp.algorithm cimport pop_heap, push_heap, sort_heap
from libcpp.vector cimport vector

from treecore._core.tree.nodes cimport LEAF, count_children
from treecore._core.tree.validated_tree cimport ValidatedTree

cdef double TIE_TOLERANCE = 1e-12  # alphas within this relative tolerance are one breakpoint


cdef struct Breakpoint:
    double alpha
    double cost_decrease
    double added_leaves


cdef bint _has_smaller_alpha(const Breakpoint& a, const Breakpoint& b) noexcept nogil:
    return a.alpha < b.alpha


def find_weakest_links(tree, const double[::1] costs not None, const int32_t[::1] branch_counts not None):
    """Return the alpha from which each node is a leaf, and the alpha and cost increase of each pruning step.

    `costs` holds the cost of each node as a leaf. `branch_counts` includes empty branches. A leaf's alpha is zero.
    """
    cdef ValidatedTree validated = ValidatedTree(tree)
    cdef int index, child, node_count = validated.buffers.node_count
    if not np.isfinite(costs).all():
        raise ValueError("Cost-complexity pruning needs finite node impurities. Rescale y or sample_weight.")
    cdef double[::1] alphas = np.zeros(node_count)
    cdef vector[vector[Breakpoint]] heaps = vector[vector[Breakpoint]](node_count)  # a max-heap for each subtree
    with nogil:
        # Children follow their parent, so heaps[child] already holds all breakpoints of the subtree of `child`.
        for index in range(node_count - 1, -1, -1):
            node = &validated.buffers.nodes[index]
            if node.kind == LEAF:
                continue
            heap = &heaps[index]
            point = Breakpoint(0, costs[index], max(1, branch_counts[index] - 1))
            for child in range(node.first_child, node.first_child + count_children(node)):
                point.cost_decrease -= costs[child]
                _merge_heaps(&heaps[child], heap)
            point.cost_decrease = max(0.0, point.cost_decrease)
            while heap.size() and heap.front().alpha >= point.cost_decrease / point.added_leaves * (1 - TIE_TOLERANCE):
                point.cost_decrease += heap.front().cost_decrease
                point.added_leaves += heap.front().added_leaves
                pop_heap(heap.begin(), heap.end(), &_has_smaller_alpha)
                heap.pop_back()
            alphas[index] = point.alpha = point.cost_decrease / point.added_leaves
            heap.push_back(point)
            push_heap(heap.begin(), heap.end(), &_has_smaller_alpha)
        for index in range(node_count):  # a node is pruned no later than its parent
            node = &validated.buffers.nodes[index]
            for child in range(node.first_child, node.first_child + count_children(node)):
                alphas[child] = min(alphas[child], alphas[index])
        sort_heap(heaps[0].begin(), heaps[0].end(), &_has_smaller_alpha)
    cdef double[:, ::1] path = np.empty((2, heaps[0].size()))
    for index in range(path.shape[1]):
        path[0, index], path[1, index] = heaps[0][index].alpha, heaps[0][index].cost_decrease
    return alphas.base, *path.base


cdef int _merge_heaps(vector[Breakpoint]* source, vector[Breakpoint]* heap) except -1 nogil:
    """Move all of `source` to `heap`. Merging the smaller heap into the larger moves an item O(log n) times."""
    cdef vector[Breakpoint] smaller
    smaller.swap(source[0])
    if smaller.size() > heap.size():
        smaller.swap(heap[0])
    for point in smaller:
        heap.push_back(point)
        push_heap(heap.begin(), heap.end(), &_has_smaller_alpha)
    return 0
