# Converts between pointers and typed memoryviews without the GIL.

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t


# Borrowed views: they have no owner, so they must not outlive `data` or reach Python.
cdef extern from "views.h" nogil:
    double[::1] view_doubles "treecore_borrow_view"(const double* data, Py_ssize_t count) noexcept
    float[::1] view_floats "treecore_borrow_view"(const float* data, Py_ssize_t count) noexcept
    uint8_t[::1] view_uint8s "treecore_borrow_view"(const uint8_t* data, Py_ssize_t count) noexcept
    int32_t[::1] view_int32s "treecore_borrow_view"(const int32_t* data, Py_ssize_t count) noexcept
    uint32_t[::1] view_uint32s "treecore_borrow_view"(const uint32_t* data, Py_ssize_t count) noexcept
    int64_t[::1] view_int64s "treecore_borrow_view"(const int64_t* data, Py_ssize_t count) noexcept
    uint64_t[::1] view_uint64s "treecore_borrow_view"(const uint64_t* data, Py_ssize_t count) noexcept
    Py_ssize_t[::1] view_indices "treecore_borrow_view"(const Py_ssize_t* data, Py_ssize_t count) noexcept
    double[:, ::1] view_matrix "treecore_borrow_matrix"(const double* data, Py_ssize_t rows, Py_ssize_t width) noexcept


ctypedef fused Item:
    uint8_t
    int32_t
    Py_ssize_t
    double


cdef inline const Item* get_data_pointer(const Item[::1] view) noexcept nogil:
    """Return the address of the first item. Unlike `&view[0]`, this passes bounds checks if `view` is empty."""
    with cython.boundscheck(False):
        return &view[0]
