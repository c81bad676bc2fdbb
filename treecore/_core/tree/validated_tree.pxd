from libc.stdint cimport int32_t

from treecore._core.tree.nodes cimport Node


cdef struct TreeBuffers:  # pointers to the arrays of a Tree
    Node* nodes
    const int32_t* categories
    const int32_t* outputs
    const double* values
    int node_count


cdef class ValidatedTree:
    cdef TreeBuffers buffers
    cdef tuple arrays  # owns the memory of `buffers`


cdef inline int check_tree_invariant(bint is_valid) except -1:
    if not is_valid:
        raise ValueError("The tree is corrupt: an index in its arrays is out of range. Fit the model again.")
    return 0
