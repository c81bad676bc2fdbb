# Converts feature values to the integer ranks that both prediction layouts, compact and bitmask, compare.
#
# A rank is relative to all the thresholds, or all the categories, that the model's splits use for the feature:
#
#     0                 a missing value
#     1                 an unknown category
#     2 + i             a numeric value above exactly i thresholds, or the i-th category that some split lists
#     rank_count - 1    a numeric value above all thresholds, or a known category that no split lists

from libc.stdint cimport int32_t, uint32_t

from treecore._core.data.bin_lookup cimport BinLookupTable, count_edges_below, count_edges_below_batch


cdef enum:
    MISSING_VALUE_RANK = 0
    UNKNOWN_CATEGORY_RANK = 1
    FIRST_VALUE_RANK = 2


cdef struct ModelInput:  # An input: a feature that at least one split uses.
    BinLookupTable lookup
    int32_t feature
    uint32_t rank_count
    bint is_categorical
    double category_count  # Codes >= category_count are unknown categories.


cdef inline uint32_t compute_rank(const ModelInput* input, double value) noexcept nogil:
    cdef uint32_t index = count_edges_below(&input.lookup, value)
    return _get_category_rank(input, value, index) if input.is_categorical else _get_numeric_rank(value, index)


cdef inline void compute_ranks(
    ModelInput input, const double* values, Py_ssize_t count, uint32_t* ranks
) noexcept nogil:
    count_edges_below_batch(input.lookup, values, count, ranks)
    if input.is_categorical:
        for i in range(count):
            ranks[i] = _get_category_rank(&input, values[i], ranks[i])
    else:
        for i in range(count):
            ranks[i] = _get_numeric_rank(values[i], ranks[i])


cdef inline uint32_t _get_numeric_rank(double value, uint32_t index) noexcept nogil:
    return (FIRST_VALUE_RANK + index) & -<uint32_t>(value == value)  # The mask maps NaN to 0 without a branch.


cdef inline uint32_t _get_category_rank(const ModelInput* input, double code, uint32_t index) noexcept nogil:
    cdef uint32_t unlisted_rank = input.rank_count - 1, is_listed = input.lookup.edges[index] == code
    cdef uint32_t rank = unlisted_rank + ((FIRST_VALUE_RANK + index - unlisted_rank) & -is_listed)
    # For an out-of-range code, `code == code` is MISSING_VALUE_RANK for NaN and UNKNOWN_CATEGORY_RANK otherwise.
    return rank if (code >= 0) & (code < input.category_count) else code == code
