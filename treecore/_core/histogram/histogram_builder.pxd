# The declarations of HistogramBuilder, which partitions rows and sums their gradients for the histogram grower.
#
# A *shard* is a range of consecutive matrix rows with its own list of row indices. An *accumulator* holds one thread's
# partial histogram sums, in *slots* (accumulator.pxd). *Sampled* rows are those in the tree's subsample.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from treecore._core.data.binned_matrix cimport BinnedMatrix
from treecore._core.data.quantized_gradients cimport MagnitudeStats, QuantizationScales
from treecore._core.histogram.accumulator cimport Accumulator
from treecore._core.histogram.data_partition cimport RowRange
from treecore._core.runtime.exact_sums cimport ExactSum, ExactSumScale
from treecore._core.runtime.memory cimport Arena
from treecore._core.split.histogram_view cimport HistogramView


cdef enum:
    NO_NODE = -1
    ALL_THREADS = -1
    WORK_PER_ROW = 3  # the cost per row of a pass that builds no histogram, where adding to one bin costs 1

cdef enum Quantity:  # a per-row value that is summed in each leaf
    GRADIENT
    HESSIAN
    WEIGHT
    QUANTITY_COUNT

cdef enum BuilderPhase:
    COMPUTE_STATS
    START_TREE
    PARTITION_ROWS
    SUM_LEAVES
    ADD_LEAF_VALUES


cdef struct GradientStats:
    int64_t row_count
    MagnitudeStats gradients
    MagnitudeStats hessians
    MagnitudeStats weights


cdef struct RowPartition:  # the arguments of HistogramBuilder.partition_node
    int parent  # NO_NODE to partition no node
    int parent_row_count  # This and accumulated_row_count only determine the thread count.
    int first_child
    int feature
    const uint8_t* goes_left  # (bins of the feature,)
    int accumulated_node  # the node whose rows are then added to the accumulators, or NO_NODE
    int accumulated_row_count


cdef struct BuilderWorkspace:  # the buffers of one thread
    Accumulator accumulator
    GradientStats stats
    int64_t square_sum
    double* squares  # (shard_size,)
    uint16_t* right_rows  # (shard_size,)
    uint8_t* row_goes_left  # (shard_size,)
    ExactSum* leaf_sums  # (max_leaves, QUANTITY_COUNT)
    char[128] padding  # prevents false sharing


cdef class HistogramBuilder:
    cdef BinnedMatrix matrix
    cdef Arena arena
    cdef int thread_count, shard_count, shard_size
    cdef int updates_per_row  # the mean number of accumulator slots to which a row is added
    # A row's random numbers depend on its index in the full training set. In a distributed fit, the matrix may hold
    # several *segments*, which are ranges of consecutive rows of that set.
    cdef vector[int32_t] segment_starts  # (segment_count + 1,)
    cdef vector[uint32_t] segment_offsets  # (segment_count,): maps a matrix row index to a training set row index
    cdef double l2_per_row
    cdef bint sums_squares  # whether start_tree sums the squared gradients, which the categorical gain discount needs
    cdef double category_weight, subsample  # copies of the GrowerParams fields in histogram_grower.pxd
    cdef const double[::1] weights  # (row_count,), or None if all are 1
    cdef MagnitudeStats weight_stats
    cdef uint16_t[::1] rows  # the row lists of all shards, each followed by padding
    cdef RowRange[:, ::1] row_ranges  # (max_node_count, shard_count): ranges of `rows`
    cdef BuilderWorkspace* workspaces
    # The state of the current tree:
    cdef const double[::1] gradients, hessians  # (row_count,). `hessians` is None if all are 1.
    cdef double[::1] raw  # (row_count,)
    cdef HistogramView quantized  # the quantized gradient and hessian of each row
    cdef QuantizationScales scales
    cdef ExactSumScale[3] sum_scales  # indexed by Quantity
    cdef ExactSumScale square_scale
    cdef double square_sum  # the sum of the squared gradients in quantized units, or 0 unless sums_squares
    cdef uint32_t rounding_key, sampling_key
    cdef vector[int] leaves
    # The arguments of the current parallel phase:
    cdef BuilderPhase phase
    cdef RowPartition partition
    cdef const double[::1] node_values

    # DataParallelBuilder overrides these two methods.
    cdef int compute_stats(self, GradientStats* stats) except -1 nogil
    cdef int allreduce_sum(self, void* data, Py_ssize_t byte_count) except -1 nogil

    cdef int allocate_row_ranges(self, Py_ssize_t node_count) except -1
    cdef int start_tree(self, uint64_t tree_index, uint64_t rng_key, bint accumulate) except -1 nogil
    cdef int partition_node(self, RowPartition partition, int thread) except -1 nogil
    cdef void merge_children(self, Py_ssize_t first_child, bint restore_row_order) noexcept nogil
    cdef int renumber_nodes(self, vector[int]& nodes) except -1 nogil
    cdef void flush_feature(self, int feature, HistogramView histogram, int thread) noexcept nogil
    cdef void flush_all_features(self, HistogramView histogram) noexcept nogil
    cdef void reset_accumulators(self, int thread) noexcept nogil
    cdef const ExactSum* sum_leaves(self) except NULL nogil
    cdef int add_leaf_values(self, const double[::1] node_values) except -1 nogil

    cdef int _run_phase(self, BuilderPhase phase, Py_ssize_t work) except -1 nogil
    cdef void _start_shard(self, Py_ssize_t shard, int start, int stop, BuilderWorkspace* workspace) noexcept nogil
    cdef void _partition_shard(self, Py_ssize_t shard, RowPartition partition, int thread) noexcept nogil

    cdef inline Py_ssize_t estimate_work(self, Py_ssize_t row_count, Py_ssize_t accumulated_row_count) noexcept nogil:
        """Return the cost of a pass over `row_count` rows that also adds some to the accumulators."""
        return row_count * WORK_PER_ROW + accumulated_row_count * self.updates_per_row

    cdef inline Py_ssize_t count_sampled_rows(self, Py_ssize_t node) noexcept nogil:
        cdef Py_ssize_t shard, row_count = 0
        for shard in range(self.shard_count):
            row_count += self.row_ranges[node, shard].sampled_stop - self.row_ranges[node, shard].start
        return row_count
