# Declares FeatureMatrix, a zero-copy view of the caller's dense or sparse columns, which kernels read as doubles.

from libc.stdint cimport int32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from treecore._core.runtime.primitives cimport prefetch


cdef struct ColumnView:  # one feature in the caller's memory
    const char* data
    Py_ssize_t stride  # in bytes
    char dtype_kind  # NumPy's dtype.kind: "b", "i", "u" or "f"
    int item_size
    bint is_byte_swapped
    int category_count  # NOT_CATEGORICAL for a numeric feature
    const int32_t* nonzero_rows  # NULL for a dense column. Otherwise the increasing rows whose values `data` holds.
    Py_ssize_t nonzero_count


cdef enum:
    NOT_CATEGORICAL = -1


# A *source row* is a row of the caller's arrays. After `take`, the matrix has a selection of the source rows.
cdef class FeatureMatrix:
    cdef readonly Py_ssize_t row_count
    cdef readonly int feature_count
    cdef readonly bint has_sparse
    cdef vector[ColumnView] columns
    cdef list arrays  # owns the memory that `columns` points to
    cdef const int32_t* source_rows  # the source row of each row, or NULL if row i is source row i
    # The row of each source row, or -1 if it is not selected. NULL unless source_rows is increasing and the matrix is
    # sparse or presorted.
    cdef const int32_t* inverse_rows
    cdef object source_rows_array, inverse_rows_array  # own the memory of source_rows and inverse_rows
    cdef readonly object presorted  # None, or the result of presort_features: (features, rows, 2), by source row

    cdef void _add_dense_columns(self, array)
    cdef void _add_sparse_columns(self, csc_matrix)
    cdef FeatureMatrix copy(self)
    cdef int check_feature(self, int feature) except -1
    cdef void read_range(self, int feature, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil
    cdef void gather_rows(self, int feature, int32_t* rows, Py_ssize_t count, double* out) noexcept nogil
    cdef Py_ssize_t read_nonzeros(
        self, int feature, Py_ssize_t start, Py_ssize_t count, int32_t* rows, double* out
    ) noexcept nogil
    cdef Py_ssize_t read_nonzeros_in_rows(
        self, int feature, Py_ssize_t start, Py_ssize_t count, const int32_t** rows, double* out
    ) noexcept nogil

    cdef inline Py_ssize_t get_nonzero_count(self, int feature) noexcept nogil:
        """Return the number of nonzeros in all source rows, or -1 if read_nonzeros cannot read the feature."""
        cdef const ColumnView* column = &self.columns[feature]
        return column.nonzero_count if column.nonzero_rows and (self.inverse_rows or not self.source_rows) else -1

    cdef inline void prefetch_value(self, int feature, Py_ssize_t row) noexcept nogil:
        """Prefetch one value, unless computing its address needs a search or an indirection."""
        if not (self.has_sparse or self.source_rows):
            prefetch(self.columns[feature].data + row * self.columns[feature].stride)

    cdef inline double read_value(self, int feature, Py_ssize_t row) noexcept nogil:
        """Return one value. A dense, numeric float32 or float64 column is read without a function call."""
        cdef const ColumnView* column = &self.columns[feature]
        cdef double value
        cdef float value32
        cdef bint is_float = column.dtype_kind == b"f" and column.item_size in (4, 8) and not column.is_byte_swapped
        if not is_float or column.category_count != NOT_CATEGORICAL or column.nonzero_rows or self.source_rows:
            self.read_range(feature, row, 1, &value)
        elif column.item_size == sizeof(double):
            memcpy(&value, column.data + row * column.stride, sizeof(double))
        else:
            memcpy(&value32, column.data + row * column.stride, sizeof(float))
            return value32
        return value
