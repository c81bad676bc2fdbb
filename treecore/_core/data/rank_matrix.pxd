# The training data of forests, with each value encoded as its rank.
#
# rank     the index of a value among its feature's sorted distinct values
# record   the ranks of one row for all dense features, stored contiguously
# nonzero  a row of a sparse feature whose rank is not zero_rank, the rank of the value 0

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.data.sorting cimport RankedRow
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.thread_pool cimport TaskVector


# Each rank of a feature takes 1 to 4 bytes. It is loaded as a little-endian int32 and then masked.
# The rank of a category is its code.
cdef struct RankedFeature:
    const uint8_t* column  # (row_count * rank_size,)
    Py_ssize_t record_offset  # in bytes
    int rank_size  # in bytes
    int32_t missing_rank  # a rank greater than all others, which is also the bit mask for reading a rank
    int category_count  # NOT_CATEGORICAL for a numeric feature
    # A sparse feature has these instead of `column` and `record_offset`:
    const RankedRow* nonzeros  # sorted by rank; NULL for a dense feature
    int nonzero_count
    int32_t zero_rank


cdef struct NonzeroRank:
    int32_t feature
    int32_t rank


cdef struct SparseRankRows:  # the nonzeros of all sparse features, in CSR format
    const int64_t* row_starts  # (row_count + 1,), or NULL if no feature is sparse
    const NonzeroRank* nonzeros


cdef class RankMatrix:
    cdef FeatureMatrix source
    cdef vector[RankedFeature] features, dense_features
    cdef vector[TaskVector[uint8_t]] columns  # owns each feature's `column` or `nonzeros`
    cdef uint8_t* records  # (row_count, record_size): the ranks of the dense features in row-major order
    cdef Py_ssize_t record_size  # in bytes
    cdef SparseRankRows sparse_rows
    cdef Arena arena
    # Used only during construction:
    cdef double* sort_workspace  # (thread_count, 3 * row_count)
    cdef Py_ssize_t block_rows

    cdef void _rank_feature(self, int index, int thread) noexcept nogil
    cdef void _rank_sparse_feature(self, int index, double* values) noexcept nogil
    cdef void _build_sparse_rows(self)
    cdef void _fill_records(self, Py_ssize_t block) noexcept nogil


cdef inline int32_t load_unmasked(const uint8_t* address) noexcept nogil:
    """Load 4 unaligned bytes. The caller masks them with `missing_rank` to get the rank."""
    cdef int32_t word
    memcpy(&word, address, 4)
    return word
