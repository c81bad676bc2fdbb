from treecore._core.loss.links cimport Link
from treecore._core.predict.predictor cimport Predictor, RowBlock, TraversalWorkspace
from treecore._core.runtime.memory cimport Arena


cdef struct PredictionWorkspace:  # The buffers with which one thread predicts a block.
    TraversalWorkspace traversal
    double* sums  # (output_count, rows)


cdef class OutputPredictor:
    cdef readonly Predictor predictor
    cdef readonly Link link
    cdef const double[::1] base_score
    cdef double divisor
    cdef Py_ssize_t max_rowwise_count  # Up to this many rows, predict_row is faster than predict_block.
    cdef bint fits_stack  # Whether one row's sums fit on the C stack, which predict_row requires.

    cdef PredictionWorkspace allocate_workspace(self, Arena arena, Py_ssize_t block_size) except *
    cdef void predict_block(self, RowBlock block, const PredictionWorkspace* workspace, double* result) noexcept nogil
    cdef void predict_row(self, const double* row, double* result) noexcept nogil
    cdef void _transform_sums(self, double* sums, Py_ssize_t row_count, double* result) noexcept nogil
    cdef void _predict_rows(self, const Py_buffer* array, char dtype_kind, double* row, double* result) noexcept nogil
