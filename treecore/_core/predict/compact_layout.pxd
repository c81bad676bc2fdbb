# The arrays that compact_traversal.pxd traverses. That file describes the 8-byte nodes and defines the structs.

from libc.stdint cimport int32_t, uint8_t
from libcpp.vector cimport vector

from treecore._core.predict.compact_traversal cimport CompactNode, CompactTrees
from treecore._core.predict.flat_trees cimport FlatNode, FlatTrees
from treecore._core.runtime.memory cimport Arena
from treecore._core.tree.nodes cimport Node


cdef class CompactLayout:
    cdef CompactTrees trees  # Points into the attributes below.
    cdef Arena arena
    cdef vector[uint8_t] branch_tables
    cdef vector[Node] full_nodes
    cdef vector[int32_t] category_ranks

    cdef CompactNode _encode_node(self, FlatTrees flat, FlatNode node) except *
    cdef int _add_branch_table(self, const Node* node, const int32_t* ranks, Py_ssize_t rank_count) except -1
    cdef CompactNode _add_full_node(self, FlatTrees flat, FlatNode node) except *
