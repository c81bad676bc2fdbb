"""An arena allocator for the workspaces of kernels."""

import numpy as np


cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    // The red zone also keeps a block out of NumPy's small-allocation cache, where it would stay poisoned.
    enum { RED_ZONE_BYTES = 1024 };
    #else
    enum { RED_ZONE_BYTES = 0 };
    #define ASAN_POISON_MEMORY_REGION(start, size)
    #endif
    """
    const Py_ssize_t RED_ZONE_BYTES
    void ASAN_POISON_MEMORY_REGION(void* start, size_t size)  # AddressSanitizer then reports any access to the region


cdef class Arena:
    """Allocates blocks that are aligned to a cache line, share no cache line, and are freed with the arena.

    The memory comes from NumPy, which requests huge pages and raises MemoryError on failure.
    """

    def __cinit__(self):
        self.blocks = []

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t item_size) except NULL:
        return self._allocate_block(np.empty, count * item_size)

    cdef void* allocate_zeros(self, Py_ssize_t count, Py_ssize_t item_size) except NULL:
        return self._allocate_block(np.zeros, count * item_size)

    cdef void* _allocate_block(self, array_factory, Py_ssize_t size) except NULL:
        cdef unsigned char[::1] block = array_factory(size + 2 * CACHE_LINE_BYTES + RED_ZONE_BYTES, np.uint8)
        cdef Py_ssize_t start = CACHE_LINE_BYTES - <size_t>&block[0] % CACHE_LINE_BYTES
        self.blocks.append(block.base)
        ASAN_POISON_MEMORY_REGION(&block[0], start)
        ASAN_POISON_MEMORY_REGION(&block[start + size], block.shape[0] - start - size)
        return &block[start]
