# Temporary memory for a call that must not use Python. Allocate all blocks, check `failed` once, and call free_all.

from libc.stdlib cimport free, malloc
from libc.string cimport memset


cdef struct Allocator:
    void** last_block  # the head of a linked list: each block starts with the address of the previous one
    bint failed


cdef enum:
    HEADER_BYTES = 16  # This preserves the alignment of malloc.


cdef inline void* allocate(Allocator* allocator, Py_ssize_t count, Py_ssize_t item_size) noexcept nogil:
    cdef void** block = <void**>malloc(HEADER_BYTES + count * item_size)
    if not block:
        allocator.failed = True
        return NULL
    block[0] = allocator.last_block
    allocator.last_block = block
    return <char*>block + HEADER_BYTES


cdef inline void* allocate_zeros(Allocator* allocator, Py_ssize_t count, Py_ssize_t item_size) noexcept nogil:
    cdef void* block = allocate(allocator, count, item_size)
    if block:
        memset(block, 0, count * item_size)
    return block


cdef inline void free_all(Allocator* allocator) noexcept nogil:
    while allocator.last_block:
        block = allocator.last_block
        allocator.last_block = <void**>block[0]
        free(block)
