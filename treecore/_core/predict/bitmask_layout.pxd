# The arrays that bitmask_traversal.pxd evaluates. That file describes the algorithm and defines the structs.

from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from treecore._core.predict.bitmask_traversal cimport BitmaskTrees, MaskCondition, MaskSplit, TreeOutput
from treecore._core.predict.flat_trees cimport FlatNode, FlatTrees


cdef class BitmaskLayout:
    cdef BitmaskTrees trees  # Points into the attributes below.
    cdef vector[MaskCondition] conditions
    cdef vector[uint32_t] category_ranks
    cdef vector[MaskSplit] splits
    cdef vector[TreeOutput] outputs
    cdef vector[double] values
    cdef vector[Py_ssize_t] condition_starts, category_starts, split_starts, output_starts

    cdef int _add_conditions(self, FlatTrees flat, uint32_t* condition_ids) except -1
    cdef int _add_condition(self, FlatTrees flat, FlatNode node) except -1
    cdef int _add_tree(self, FlatTrees flat, int tree, uint32_t* condition_ids, int32_t* last_output_indices) except -1
    cdef void _estimate_min_row_count(self, FlatTrees flat) noexcept
