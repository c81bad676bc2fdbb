# Counter-based random numbers. Each is a pure function of a key and a counter, so thread scheduling cannot change it.

from libc.stdint cimport uint32_t, uint64_t


cdef inline uint64_t random_uint64(uint64_t rng_key, uint64_t counter) noexcept nogil:
    """Return 64 random bits (SplitMix64), which can serve as the key of another stream."""
    cdef uint64_t x = rng_key + (counter + 1) * 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline uint32_t random_below(uint64_t rng_key, uint64_t counter, uint32_t stop) noexcept nogil:
    """Return a random integer in [0, stop)."""
    return (random_uint64(rng_key, counter) >> 32) * stop >> 32


cdef inline double random_uniform(uint64_t rng_key, uint64_t counter) noexcept nogil:
    """Return a random double in [0, 1)."""
    return (random_uint64(rng_key, counter) >> 32) / 4294967296.0


cdef inline uint32_t random_uint32(uint32_t rng_key, uint32_t counter) noexcept nogil:
    """Return 32 random bits, using only 32-bit multiplications so that a loop over `counter` vectorizes."""
    cdef uint32_t x = (rng_key + counter) * 0x9E3779B1U
    x = (x ^ (x >> 15)) * 0x85EBCA6BU
    x = (x ^ (x >> 13)) * 0xC2B2AE35U
    return x ^ (x >> 16)


cdef inline int shuffle_next(int* items, int item_count, int index, uint64_t rng_key) noexcept nogil:
    """Do one Fisher-Yates step: swap a random item of items[index:item_count] into items[index], and return it."""
    cdef int swap_index = index + random_below(rng_key, index, item_count - index)
    items[index], items[swap_index] = items[swap_index], items[index]
    return items[index]
