# Declares the functions that sort a feature's values and convert them to ranks.

from libc.stdint cimport uint32_t, uint64_t

from treecore._core.data.feature_matrix cimport FeatureMatrix


cdef struct RankedRow:
    uint32_t row
    uint32_t rank  # the dense rank of the row's value: its index among the distinct values


cdef enum:
    MISSING_RANK = 0x7FFFFFFF


# Overwrite the `count` doubles in `values` with their RankedRows, stably sorted by value, with missing values last.
# `workspace` holds 2 * count words. If `is_cancellable` is true, which is the default, call this only inside a task
# of parallel_for.
cdef void rank_values(void* values, Py_ssize_t count, uint64_t* workspace, bint is_cancellable=*) noexcept nogil

# Like rank_values, but values that differ only by rounding noise get the same rank (see rounding_noise.pxd).
# Rows with the same rank are still sorted by value.
cdef void rank_feature_values(void* values, Py_ssize_t count, uint64_t* workspace, bint is_cancellable=*) noexcept nogil

# Fill `sorted_rows`, of shape (feature_count, row_count), with the result of rank_feature_values for each feature.
cdef int rank_all_features(FeatureMatrix matrix, RankedRow* sorted_rows, int thread_count) except -1
