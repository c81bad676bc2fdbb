"""Computes final predictions from encoded rows in one native call."""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libcpp.algorithm cimport fill_n

from treecore._core.data.dtype_conversion cimport read_dense
from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL, ColumnView, FeatureMatrix
from treecore._core.predict.predictor cimport BlockSchedule
from treecore._core.runtime.thread_pool cimport parallel_for


cdef enum:
    MAX_STACK_FEATURES = 128
    MAX_STACK_OUTPUTS = 512
    MAX_ROWWISE_ROWS = 32
    # A traversal is one row in one tree.
    MAX_ROWWISE_TRAVERSALS = 1 << 14  # This many traversals take well under a millisecond.
    MIN_TRAVERSALS_TO_RELEASE_GIL = 1 << 9  # A shorter call ends before another thread could acquire and use the GIL.

cdef object ndarray = np.ndarray
cdef dict DTYPE_KINDS = {np.dtype(code): ord(np.dtype(code).kind) for code in "?bhilqBHILQefd"}


cdef struct PredictionTask:
    void* predictor
    void* matrix
    Py_ssize_t block_size
    PredictionWorkspace* workspaces
    double* result


cdef class OutputPredictor:
    """Predicts link((base_score + the sums of `predictor`) / divisor). `base_score` has one value for each output."""

    def __init__(self, Predictor predictor not None, base_score, double divisor, Link link not None):
        self.predictor = predictor
        self.divisor = divisor
        self.link = link
        self.base_score = np.array(base_score, np.float64)
        if not self.base_score.shape[0] == predictor.output_count == link.output_count:
            raise ValueError(f"base_score and link must have the predictor's {predictor.output_count} outputs.")
        self.fits_stack = predictor.output_count <= MAX_STACK_OUTPUTS
        if self.fits_stack:
            self.max_rowwise_count = max(1, min(MAX_ROWWISE_ROWS, MAX_ROWWISE_TRAVERSALS // (1 + predictor.tree_count)))

    def predict(self, FeatureMatrix matrix not None, int thread_count):
        cdef BlockSchedule schedule = self.predictor.schedule_blocks(matrix, thread_count)
        cdef Arena arena = Arena()
        cdef PredictionTask task = PredictionTask(<void*>self, <void*>matrix, schedule.block_size, NULL, NULL)
        task.workspaces = <PredictionWorkspace*>arena.allocate(schedule.thread_count, sizeof(PredictionWorkspace))
        for thread in range(schedule.thread_count):
            task.workspaces[thread] = self.allocate_workspace(arena, schedule.block_size)
        predictions = self.link.allocate_predictions(matrix.row_count, &task.result)
        with nogil:
            parallel_for(_run_block_task, &task, schedule.block_count, schedule.thread_count)
        return predictions

    def predict_small_array(self, X):
        """Predict encoded rows without a FeatureMatrix or threads.

        Return None unless X is a numeric ndarray with feature_count columns and 1 to max_rowwise_count rows.
        """
        cdef Py_buffer view
        cdef double[MAX_STACK_FEATURES] stack_row
        cdef double* result
        cdef double* row = stack_row
        if type(X) is not ndarray:
            return None
        cdef char kind = DTYPE_KINDS.get(X.dtype, 0)
        if not kind:
            return None
        PyObject_GetBuffer(X, &view, PyBUF_STRIDES)
        try:
            if view.ndim != 2 or view.shape[1] != self.predictor.feature_count:
                return None
            if not 0 < view.shape[0] <= self.max_rowwise_count:
                return None
            predictions = self.link.allocate_predictions(view.shape[0], &result)
            if kind == b"f" and view.itemsize == view.strides[1] == 8 and not (<size_t>view.buf | view.strides[0]) % 8:
                row = NULL  # Aligned, contiguous float64 rows are read in place.
            elif view.shape[1] > MAX_STACK_FEATURES:
                arena = Arena()
                row = <double*>arena.allocate(view.shape[1], sizeof(double))
            if view.shape[0] * self.predictor.tree_count < MIN_TRAVERSALS_TO_RELEASE_GIL:
                self._predict_rows(&view, kind, row, result)
            else:
                with nogil:
                    self._predict_rows(&view, kind, row, result)
            return predictions
        finally:
            PyBuffer_Release(&view)

    cdef void _predict_rows(self, const Py_buffer* array, char dtype_kind, double* row, double* result) noexcept nogil:
        """Predict each row of `array` after converting it to float64 in `row`, or in place if `row` is NULL."""
        cdef ColumnView source = ColumnView(
            NULL, array.strides[1], dtype_kind, array.itemsize, False, NOT_CATEGORICAL, NULL, 0
        )
        cdef Py_ssize_t i
        for i in range(array.shape[0]):
            source.data = <const char*>array.buf + i * array.strides[0]
            if row:
                read_dense(&source, NULL, array.shape[1], row)
            self.predict_row(row if row else <double*>source.data, result + i * self.link.prediction_width)

    cdef PredictionWorkspace allocate_workspace(self, Arena arena, Py_ssize_t block_size) except *:
        cdef double* sums = <double*>arena.allocate(block_size * self.predictor.output_count, sizeof(double))
        return PredictionWorkspace(self.predictor.allocate_workspace(arena, block_size), sums)

    cdef void predict_block(self, RowBlock block, const PredictionWorkspace* workspace, double* result) noexcept nogil:
        """Write the predictions of `block` to its rows of `result`, which has shape (all rows, prediction_width)."""
        cdef Py_ssize_t output
        block.sums, block.stride = workspace.sums, block.row_count
        for output in range(self.base_score.shape[0]):
            fill_n(block.sums + output * block.row_count, block.row_count, self.base_score[output])
        self.predictor.predict_block(block, &workspace.traversal)
        self._transform_sums(block.sums, block.row_count, result + block.start * self.link.prediction_width)

    cdef void predict_row(self, const double* row, double* result) noexcept nogil:
        """Predict one row without allocating memory. `fits_stack` must be true."""
        cdef double[MAX_STACK_OUTPUTS] sums, tree_values
        for output in range(self.base_score.shape[0]):
            sums[output] = self.base_score[output]
        self.predictor.predict_row(row, sums, tree_values)
        self._transform_sums(sums, 1, result)

    cdef void _transform_sums(self, double* sums, Py_ssize_t row_count, double* result) noexcept nogil:
        cdef double divisor = self.divisor
        if divisor != 1:
            for i in range(row_count * self.base_score.shape[0]):
                sums[i] /= divisor
        self.link.transform_rows(sums, row_count, row_count, result)


cdef void _run_block_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef PredictionTask* task = <PredictionTask*>context
    cdef Py_ssize_t start = index * task.block_size
    cdef Py_ssize_t row_count = min(task.block_size, (<FeatureMatrix>task.matrix).row_count - start)
    cdef RowBlock block = RowBlock(task.matrix, NULL, start, row_count, NULL, 0, NULL)
    (<OutputPredictor>task.predictor).predict_block(block, &task.workspaces[thread], task.result)
