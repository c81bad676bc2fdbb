# Branchless functions that count the integer keys below a given key.

from libc.stdint cimport INT32_MIN, INT64_MIN, int32_t, int64_t


cdef enum:
    VECTOR_LANES = 8  # the number of 32-bit elements in an AVX2 register
    # The limits on key_count in count_smaller_keys.
    MAX_INT32_KEYS = 32
    MAX_INT64_KEYS = 256


ctypedef fused IntegerKey:
    int32_t
    int64_t


cdef inline Py_ssize_t round_up_to_lanes(Py_ssize_t count) noexcept nogil:
    return (count + VECTOR_LANES - 1) & -VECTOR_LANES  # the mask rounds down to a multiple of VECTOR_LANES


cdef inline void count_smaller_keys(IntegerKey* keys, int32_t key_count, IntegerKey* counts) noexcept nogil:
    """Set counts[i] to the number of keys[:key_count] below keys[i]. It compares all pairs, so it suits a few keys."""
    # IN: keys. OUT: counts. Both are padded to round_up_to_lanes(key_count), and the padding gets counts too.
    cdef int32_t[MAX_INT32_KEYS] buffer32
    cdef int64_t[MAX_INT64_KEYS] buffer64
    cdef IntegerKey* masked_keys = <IntegerKey*>buffer32 if IntegerKey is int32_t else <IntegerKey*>buffer64
    cdef IntegerKey key, smaller_count, min_key = INT32_MIN if IntegerKey is int32_t else INT64_MIN
    cdef Py_ssize_t block, i, j, stop = round_up_to_lanes(key_count)
    cdef int32_t index
    # The second argument of max() is the largest IntegerKey if index >= key_count, and min_key otherwise, so padding is
    # never counted as smaller. If this is written as a comparison, GCC splits the loop and copies the keys with
    # `rep movs`, whose startup latency exceeds the cost of this function.
    for index in range(<int32_t>stop):
        key = max(keys[index], ((key_count - 1 - index) >> 31) ^ min_key)
        if IntegerKey is int32_t:  # indexing the array, not the pointer, gives GCC the bound to unroll this loop
            buffer32[index] = key
        else:
            buffer64[index] = key
        counts[index] = 0
    for block in range(stop // VECTOR_LANES):
        for i in range(stop):  # vectorized, with the loop over a block's keys unrolled
            smaller_count = counts[i]
            for j in range(VECTOR_LANES):
                smaller_count += masked_keys[block * VECTOR_LANES + j] < keys[i]
            counts[i] = smaller_count


cdef inline Py_ssize_t find_lower_bound(
    const int32_t* sorted_keys, Py_ssize_t stride, Py_ssize_t key_count, int64_t key
) noexcept nogil:
    """Return the index of the first of `sorted_keys` that is >= `key`. Consecutive keys are `stride` elements apart."""
    cdef Py_ssize_t half, index = 0
    while key_count > 1:
        half = key_count // 2
        index += half if sorted_keys[(index + half - 1) * stride] < key else 0
        key_count -= half
    return index + (key_count > 0 and sorted_keys[index * stride] < key)
