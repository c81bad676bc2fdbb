# The declarations for predictor.pyx. compact_traversal.pxd and bitmask_traversal.pxd describe the two tree layouts.
# feature_ranks.pxd defines inputs (the features that the splits use) and ranks (the integer codes of their values).

from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from treecore._core.predict.bitmask_layout cimport BitmaskLayout
from treecore._core.predict.bitmask_traversal cimport BitmaskWorkspace
from treecore._core.predict.compact_layout cimport CompactLayout
from treecore._core.predict.compact_traversal cimport CompactNode, Cursor
from treecore._core.predict.feature_ranks cimport ModelInput
from treecore._core.predict.flat_trees cimport FractionalNode, OutputValue
from treecore._core.predict.leaf_values cimport LeafValueTable
from treecore._core.runtime.memory cimport Arena


cdef struct RowBlock:  # The rows [start, start + row_count) of X, and the destination of their results.
    void* matrix  # A FeatureMatrix, which only thread pool tasks may read, or NULL.
    const double* dense  # If `matrix` is NULL: (all rows, feature_count), C-contiguous
    Py_ssize_t start
    Py_ssize_t row_count
    double* sums  # (output_count, stride): predictions are added to it. If NULL, node_indices is filled instead.
    Py_ssize_t stride
    int32_t* node_indices  # (row_count, tree_count)


cdef struct TraversalWorkspace:  # The buffers of one thread.
    double* values  # (rows,): one feature of the block
    uint32_t* ranks  # (rows,): the ranks of `values`
    uint32_t* row_ranks  # (rows, inputs): 2 * rank, as compact_traversal.pxd describes
    Cursor* cursors
    const CompactNode** results  # The node at which each cursor stopped.
    double* tree_values  # (output_count,): one tree's prediction, for voting
    BitmaskWorkspace masks


cdef struct BlockSchedule:
    int thread_count
    Py_ssize_t block_count
    Py_ssize_t block_size


cdef class Predictor:
    cdef readonly int feature_count, output_count
    cdef Py_ssize_t tree_count
    cdef Py_ssize_t unranked_block_size, ranked_block_size  # Maximum rows per block, for raw values and for ranks.
    cdef Py_ssize_t max_block_size
    cdef double mean_path_length  # The mean number of splits that a row passes, summed over the trees.
    cdef vector[uint32_t] zero_ranks  # (inputs,): 2 * rank of the value 0
    cdef vector[Py_ssize_t] roots
    cdef vector[ModelInput] inputs
    cdef vector[OutputValue] values
    cdef vector[FractionalNode] fractional_nodes
    cdef Arena lookup_arena  # Owns the lookup tables of `inputs`.
    cdef LeafValueTable value_table
    cdef CompactLayout compact
    cdef BitmaskLayout bitmask
    cdef const double[::1] votes
    cdef const Py_ssize_t[::1] tie_order

    cdef BlockSchedule schedule_blocks(self, matrix, int thread_count) except *
    cdef TraversalWorkspace allocate_workspace(self, Arena arena, Py_ssize_t block_size) except *
    cdef void predict_block(self, RowBlock block, const TraversalWorkspace* workspace) noexcept nogil
    cdef void predict_row(self, const double* row, double* sums, double* tree_values) noexcept nogil
    cdef int _predict_parallel(self, RowBlock all_rows, int thread_count) except -1
    cdef void _add_bitmask_trees(self, const RowBlock* block, BitmaskWorkspace masks) noexcept nogil
    cdef bint _precomputes_ranks(self, bint is_sparse) noexcept nogil
