# The binned training data of gradient boosting.
#
# record        the bins of one row for all dense features, stored contiguously
# byte feature  a dense feature with at most MAX_BYTE_BINS bins; any other dense feature is *wide*
# group         several byte features that share one byte of the record, which holds a *code* (feature_groups.pxd)
# slot          the position of a bin or a code in a thread's histogram accumulator
# accumulator   a thread's array of partial histogram sums, which is periodically added to the histogram. A *packed*
#               accumulator holds each bin's sums in one 64-bit word (see quantized_gradients.pxd).
# nonzero       a row of a sparse feature that is not in the feature's most frequent bin

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from treecore._core.data.bin_lookup cimport BinLookupTable
from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.thread_pool cimport TaskFunction


cdef enum:
    READ_BLOCK_ROWS = 1024  # a block of a row-major matrix stays in L2 while each of its features is binned
    MAX_BYTE_BINS = 256
    # The distance between the first slots of consecutive byte features. The 8 extra slots, one cache line of packed
    # words, keep the low bins of different features from mapping to the same cache sets.
    BYTE_FEATURE_SLOT_STRIDE = MAX_BYTE_BINS + 8


# A numeric feature has a bin for each interval between its edges. A categorical feature has a bin for each frequent
# category, and then one for all rare and unknown categories. In both, the last bin holds the missing values.
cdef struct BinnedFeature:
    int bin_count
    bint is_categorical
    Py_ssize_t first_bin  # the feature's offset in a histogram, which concatenates the bins of all features
    Py_ssize_t first_slot
    Py_ssize_t record_offset  # in bytes
    # The bin of each row: uint8_t up to MAX_BYTE_BINS bins, otherwise uint32_t. NULL if only nonzeros are stored.
    void* column
    int used_bin_count  # the highest bin in `column`, plus one
    # A feature in a group contributes bin * code_stride to the code, and its first_slot is that of the code 0.
    uint8_t* codes_by_bin  # (used_bin_count, code_count // used_bin_count); NULL if the feature is in no group
    int code_stride
    int code_count
    BinLookupTable lookup  # The edges of this table are followed by infinity.
    int32_t* bin_to_category
    int32_t* category_to_bin
    uint8_t* is_frequent  # a user-specified flag for each category. If NULL, category counts decide.
    # The bins that may have over MAX_PACKED_ROWS rows, and so could overflow a packed accumulator. NULL unless the
    # feature has over MAX_BYTE_BINS categories. If it is NULL, any bin may overflow.
    int32_t* large_bins
    int large_bin_count
    # A feature is sparse if most rows are in one bin, whether X is a sparse matrix or not. The records omit it.
    int32_t* nonzero_rows  # the row indices in increasing order; NULL for a dense feature
    uint32_t* nonzero_bins
    int nonzero_count
    int most_frequent_bin
    bint has_single_nonzero_bin


cdef struct NonzeroBin:
    int32_t feature
    int32_t bin  # an index into the histogram of all features


cdef class BinnedMatrix:
    cdef readonly Py_ssize_t row_count, bin_count
    cdef readonly int feature_count
    cdef FeatureMatrix source
    cdef vector[BinnedFeature] features
    cdef vector[int] dense_features, sparse_features
    cdef Py_ssize_t slot_count, min_category_rows
    cdef Py_ssize_t histogram_size  # the size in bins: bin_count, plus space for one count per feature
    cdef int max_bin_count, max_category_count  # the maxima over all features; "missing" counts as a category
    cdef bint has_all_columns  # whether every feature has a non-NULL `column`
    # A record holds one byte for each group and each other byte feature. From wide_offset, it holds one uint32_t for
    # each wide feature, which is the slot of the row's bin minus first_wide_slot.
    cdef uint8_t* records  # (row_count, record_size)
    cdef Py_ssize_t record_size, wide_offset, first_wide_slot
    cdef int record_byte_count  # the number of bytes before wide_offset, without padding
    cdef int wide_feature_count
    cdef Py_ssize_t group_slot_count  # The slots of the groups come first.
    # If accumulates_sparse is true, sparse features are summed in the accumulators like dense ones, and histogram bin b
    # has the slot first_sparse_slot + b. That is the case if has_all_columns is true or there are few bins per nonzero
    # (see _build_nonzeros). Otherwise sparse features are summed outside the accumulators.
    cdef bint accumulates_sparse, sums_sparse_separately
    cdef Py_ssize_t first_sparse_slot
    cdef double density  # the fraction of nonzeros among the values of the sparse features
    cdef NonzeroBin* nonzeros_by_row  # the nonzeros in CSR format
    cdef int64_t* row_starts  # (row_count + 1,)
    cdef uint8_t* has_nonzeros  # (row_count,); reading it takes 1/8 of the bandwidth of row_starts
    cdef Arena arena
    cdef int thread_count
    cdef Py_ssize_t task_count  # the number of tasks in the current _run_tasks call

    cdef void _define_bins(self, edges, frequent_categories)
    cdef void _build_columns(self)
    cdef void _select_sparse_features(self)
    cdef void _build_records(self)
    cdef void _build_nonzeros(self)
    cdef void _run_tasks(self, TaskFunction task, Py_ssize_t task_count, Py_ssize_t value_count)
    cdef void _assign_category_bins(self, int index) noexcept nogil
    cdef void _fill_columns(self, Py_ssize_t start) noexcept nogil
    cdef void _fill_records(self, Py_ssize_t start) noexcept nogil
