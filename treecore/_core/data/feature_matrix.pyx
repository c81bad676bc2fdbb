"""Reads the caller's columns in place, a block at a time, in any dtype and memory layout."""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint8_t

from treecore._core.data.counting cimport find_lower_bound
from treecore._core.data.dtype_conversion cimport MISSING_CATEGORY, UNKNOWN_CATEGORY, read_dense, read_sparse
from treecore._core.runtime.views cimport get_data_pointer

MISSING_CODE = MISSING_CATEGORY
UNKNOWN_CODE = UNKNOWN_CATEGORY
MAX_ROW_COUNT = 2**30  # This limit keeps the node indices of a tree within int32.


cdef class FeatureMatrix:
    """A zero-copy view of the features, which kernels read as doubles, with NaN for a missing value.

    Parameters
    ----------
    arrays : list of ndarray or of SciPy CSC matrices
        Real or boolean arrays with equal row counts. Each is one feature, or a matrix of features. A sparse matrix
        must have sorted indices and no duplicates.
    category_counts : dict, optional
        The number of categories of each categorical feature, by feature index. The array of such a feature holds
        category codes, MISSING_CODE and UNKNOWN_CODE.
    """

    def __init__(self, arrays, category_counts=None):
        self.arrays = list(arrays)
        self.row_count = arrays[0].shape[0] if arrays else 0
        if self.row_count > MAX_ROW_COUNT:
            raise ValueError(f"X has {self.row_count:,} rows, but one call accepts at most {MAX_ROW_COUNT:,}.")
        for array in arrays:
            if isinstance(array, np.ndarray):
                self._add_dense_columns(array)
            else:
                self._add_sparse_columns(array)
        self.feature_count = self.columns.size()
        if not (self.row_count and self.feature_count):
            raise ValueError(f"X has shape {(self.row_count, self.feature_count)}, but needs a row and a feature.")
        for feature, count in (category_counts or {}).items():
            if count < 0:
                raise ValueError(f"category_counts[{feature}] must be non-negative, got {count}.")
            self.columns[self.check_feature(feature)].category_count = count

    cdef void _add_dense_columns(self, array):
        cdef Py_buffer view
        cdef Py_ssize_t i
        cdef ColumnView column = _describe_dtype(array, self.row_count)
        PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
        try:
            column.stride = view.strides[0]
            for i in range(view.shape[1] if view.ndim == 2 else 1):
                column.data = <const char*>view.buf + i * view.strides[view.ndim - 1]
                self.columns.push_back(column)
        finally:
            PyBuffer_Release(&view)

    cdef void _add_sparse_columns(self, csc_matrix):
        cdef ColumnView column = _describe_dtype(csc_matrix, self.row_count)
        cdef const int64_t[::1] indptr = np.ascontiguousarray(csc_matrix.indptr, np.int64)
        cdef const int32_t[::1] indices = np.require(csc_matrix.indices, np.int32, "CA")
        cdef const uint8_t[::1] data = np.ascontiguousarray(csc_matrix.data).view(np.uint8)
        cdef Py_ssize_t i, feature, nonzero_count = min(indices.shape[0], data.shape[0] // column.item_size)
        cdef bint is_valid = csc_matrix.format == "csc" and indptr.shape[0] == csc_matrix.shape[1] + 1
        self.arrays.append((indices, data))
        self.has_sparse = True
        column.stride = column.item_size
        for feature in range(indptr.shape[0] - 1):
            is_valid &= 0 <= indptr[feature] <= indptr[feature + 1] <= nonzero_count
            if not is_valid:
                break
            column.data = <const char*>get_data_pointer(data) + indptr[feature] * column.item_size
            column.nonzero_rows = get_data_pointer(indices) + indptr[feature]
            column.nonzero_count = indptr[feature + 1] - indptr[feature]
            for i in range(column.nonzero_count):
                is_valid &= (column.nonzero_rows[i - 1] if i else -1) < column.nonzero_rows[i] < self.row_count
            self.columns.push_back(column)
        if not is_valid:
            raise ValueError("The sparse matrix X is corrupt: its indices are out of range or unsorted. Rebuild it.")

    cdef int check_feature(self, int feature) except -1:
        """Return `feature`, after checking that it is a valid index."""
        if not 0 <= feature < self.feature_count:
            raise ValueError(f"A feature index must be from 0 to {self.feature_count - 1}, got {feature}.")
        return feature

    cdef FeatureMatrix copy(self):
        """Return a shallow copy without `inverse_rows` and `presorted`."""
        cdef FeatureMatrix matrix = FeatureMatrix.__new__(FeatureMatrix)
        matrix.row_count, matrix.feature_count = self.row_count, self.feature_count
        matrix.has_sparse = self.has_sparse
        matrix.arrays, matrix.columns = self.arrays, self.columns
        matrix.source_rows_array, matrix.source_rows = self.source_rows_array, self.source_rows
        return matrix

    def take(self, rows):
        """Return a matrix of the given rows, without copying their values."""
        cdef FeatureMatrix subset = self.copy()
        cdef const int32_t[::1] source_rows, inverse_rows
        rows = np.asarray(rows)
        if rows.ndim != 1 or not 0 < len(rows) <= MAX_ROW_COUNT or rows.min() < 0 or rows.max() >= self.row_count:
            raise ValueError(f"rows must be a non-empty 1-D array of indices from 0 to {self.row_count - 1}.")
        subset.row_count = len(rows)
        subset.source_rows_array = self.source_rows_array[rows] if self.source_rows else rows.astype(np.int32)
        source_rows = subset.source_rows_array
        subset.source_rows = &source_rows[0]
        if (self.presorted is not None or self.has_sparse) and (np.diff(subset.source_rows_array) > 0).all():
            subset.presorted = self.presorted
            inverse_rows = subset.inverse_rows_array = np.full(self.arrays[0].shape[0], -1, np.int32)
            subset.inverse_rows_array[subset.source_rows_array] = np.arange(subset.row_count)
            subset.inverse_rows = &inverse_rows[0]
        return subset

    def with_constant_feature(self, int feature, double value):
        """Return a matrix in which `feature` has `value` in every row."""
        cdef FeatureMatrix matrix = self.copy()
        cdef const double[::1] constant = np.array([value])
        matrix.arrays = [*self.arrays, constant]
        self.check_feature(feature)
        matrix.columns[feature] = ColumnView(<const char*>&constant[0], 0, b"f", 8, False, NOT_CATEGORICAL, NULL, 0)
        return matrix

    def read_column(self, int feature):
        """Return the values of one feature as a float64 array."""
        cdef double[::1] values = np.empty(self.row_count)
        self.check_feature(feature)
        with nogil:
            self.read_range(feature, 0, self.row_count, &values[0])
        return values.base

    cdef void read_range(self, int feature, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        """Write the values of the rows [start, start + count) to out[:count]."""
        cdef ColumnView column = self.columns[feature]
        cdef const int32_t* rows = self.source_rows + start if self.source_rows else NULL
        if column.nonzero_rows:
            read_sparse(&column, rows, start, count, out)
            return
        if not rows:
            column.data += start * column.stride
        read_dense(&column, rows, count, out)

    cdef void gather_rows(self, int feature, int32_t* rows, Py_ssize_t count, double* out) noexcept nogil:
        """Write the values of rows[:count] to out[:count]. `rows` may be overwritten."""
        if self.source_rows:
            for i in range(count):
                rows[i] = self.source_rows[rows[i]]
        if self.columns[feature].nonzero_rows:
            read_sparse(&self.columns[feature], rows, 0, count, out)
        else:
            read_dense(&self.columns[feature], rows, count, out)

    cdef Py_ssize_t read_nonzeros(
        self, int feature, Py_ssize_t start, Py_ssize_t count, int32_t* rows, double* out
    ) noexcept nogil:
        """Write the nonzeros [start, start + count) of a sparse feature to `rows` and `out`, and return their number.

        Explicit zeros and unselected rows are skipped. Requires start + count <= get_nonzero_count(feature).
        """
        cdef ColumnView column = self.columns[feature]
        cdef Py_ssize_t i, out_count = 0
        column.data += start * column.stride
        column.nonzero_rows += start
        read_dense(&column, NULL, count, out)
        for i in range(count):  # branchless compaction: a skipped item is overwritten by the next one
            rows[out_count] = self.inverse_rows[column.nonzero_rows[i]] if self.inverse_rows else column.nonzero_rows[i]
            out[out_count] = out[i]
            out_count += rows[out_count] >= 0 and out[i] != 0
        return out_count

    cdef Py_ssize_t read_nonzeros_in_rows(
        self, int feature, Py_ssize_t start, Py_ssize_t count, const int32_t** rows, double* out
    ) noexcept nogil:
        """Write the nonzeros of the rows [start, start + count) to `out`, and point rows[0] to their row indices.

        Return their number, or -1 if the feature is dense or the matrix is a selection of rows.
        """
        cdef ColumnView column = self.columns[feature]
        if not column.nonzero_rows or self.source_rows:
            return -1
        cdef Py_ssize_t first = find_lower_bound(column.nonzero_rows, 1, column.nonzero_count, start)
        rows[0] = column.nonzero_rows + first
        column.data += first * column.stride
        count = find_lower_bound(rows[0], 1, min(count, column.nonzero_count - first), start + count)
        read_dense(&column, NULL, count, out)
        return count


cdef ColumnView _describe_dtype(array, Py_ssize_t row_count) except *:
    """Validate the dtype and shape of `array`, and return a ColumnView with only its dtype fields set."""
    dtype = array.dtype
    if dtype.kind not in "biuf" or array.ndim not in (1, 2) or array.shape[0] != row_count:
        raise ValueError(f"Expected {row_count} rows of real numbers, got dtype {dtype} and shape {array.shape}.")
    return ColumnView(NULL, 0, ord(dtype.kind), dtype.itemsize, not dtype.isnative, NOT_CATEGORICAL, NULL, 0)
