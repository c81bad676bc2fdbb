# Compiler intrinsics, bit casts and integer helpers.

from libc.stdint cimport int32_t, int64_t, uint64_t


cdef extern from "primitives.h" nogil:
    void prefetch(const void* address) noexcept
    void force_load(const void* address) noexcept  # a volatile load: unlike a prefetch, the CPU cannot drop it
    int bit_length(uint64_t x) noexcept
    int count_trailing_zeros(uint64_t x) noexcept  # Requires x != 0.
    const bint HAS_BYTE_SHUFFLE
    # Set out[i] = source[indices[i]] for 16 bytes. Requires HAS_BYTE_SHUFFLE.
    void shuffle_bytes(void* out, const void* source, const void* indices) noexcept
    void spin_pause() noexcept
    bint cpu_has_avx2() noexcept
    int64_t double_to_bits(double x) noexcept
    double bits_to_double(int64_t bits) noexcept
    int32_t float_to_bits(float x) noexcept
    float bits_to_float(int32_t bits) noexcept


cdef inline Py_ssize_t ceil_divide(Py_ssize_t dividend, Py_ssize_t divisor) noexcept nogil:
    return (dividend + divisor - 1) // divisor
