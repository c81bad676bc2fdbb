from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from treecore._core.tree.nodes cimport Node


cdef class TreeBuilder:
    cdef vector[Node] nodes
    cdef vector[int32_t] categories  # becomes Tree.levels
    cdef vector[int32_t] outputs
    cdef vector[double] values

    cdef int reserve(self, size_t node_count, size_t value_count) except -1 nogil
    cdef int add_leaf(self) except -1 nogil
    cdef int add_children(self, int node) except -1 nogil
    cdef int set_categories(self, int node, const int32_t* categories, int count) except -1 nogil
    cdef int set_values(self, int node, const int32_t* outputs, const double* values, int count) except -1 nogil
    cdef void set_default_branches(self) noexcept nogil
    cdef tuple release_arrays(self)
