cdef enum:
    CACHE_LINE_BYTES = 64


cdef class Arena:
    cdef list blocks  # the NumPy arrays that own the memory

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t item_size) except NULL
    cdef void* allocate_zeros(self, Py_ssize_t count, Py_ssize_t item_size) except NULL
    cdef void* _allocate_block(self, array_factory, Py_ssize_t size) except NULL
