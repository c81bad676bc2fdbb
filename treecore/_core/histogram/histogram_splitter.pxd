# The declarations of HistogramSplitter, which builds the histograms of two sibling nodes and finds their best splits.
#
# split/newton.pxd defines the *score* of a split. An *accumulator* holds one thread's partial histogram sums
# (accumulator.pxd). A *batch* is up to FEATURES_PER_BATCH features that are built and scanned together. Sparse features
# are *summed separately* if sparse_histograms.pxd builds their bins, without the accumulators.

from libc.stdint cimport int8_t, int32_t, uint8_t, uint64_t
from libcpp.vector cimport vector

from treecore._core.data.binned_matrix cimport BinnedMatrix
from treecore._core.data.quantized_gradients cimport HistogramBin
from treecore._core.histogram.histogram_builder cimport HistogramBuilder, RowPartition
from treecore._core.histogram.small_node_histograms cimport GatheredRows
from treecore._core.histogram.sparse_histograms cimport SparseRow
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.split.histogram_search cimport HistogramSplitInfo, ScanWorkspace, SplitParams
from treecore._core.split.histogram_view cimport HistogramView
from treecore._core.split.newton cimport ValueBounds


cdef struct SplitTask:  # one of the two nodes that find_splits evaluates
    int node
    HistogramView histogram  # null if there is no node
    HistogramBin total
    bint needs_split  # False if only the histogram is needed
    uint64_t rng_key  # the key for sampling features and thresholds
    ValueBounds bounds
    const uint8_t* allowed_features  # (feature_count,): 1 where the interaction constraints allow a split, or NULL
    bint is_uncached  # whether the bins are built in a workspace, a batch of features at a time, and then discarded


cdef enum HistogramSource:
    PRECOMPUTED
    FROM_ACCUMULATORS
    FROM_ROWS


cdef cppclass SplitterWorkspace:  # the buffers of one thread
    ScanWorkspace scan
    GatheredRows rows
    Py_ssize_t call_index  # the index of the find_splits call for which `rows` was gathered
    HistogramBin* uncached_bins  # the bins of one batch of features
    HistogramBin* unpacked_bins  # the bins of one feature
    TaskVector[SparseRow] sparse_rows
    char[128] padding  # prevents false sharing


cdef struct FeatureRange:  # the features of one parallel task
    int start
    int stop
    double[2] best_scores  # the best scores among these features, for the node and for its sibling
    char[104] padding  # prevents false sharing


cdef struct SplitResults:  # the search parameters and per-feature results of one node
    SplitParams params
    double min_score  # the score that a split must exceed
    uint8_t* is_allowed  # (feature_count,): a buffer for SplitTask.allowed_features
    uint8_t* is_sampled  # (feature_count,)
    HistogramSplitInfo* splits  # (feature_count,)
    int32_t* category_bins  # (bin_count,), laid out like the histogram


cdef class HistogramSplitter:
    cdef BinnedMatrix matrix
    cdef HistogramBuilder builder
    cdef Arena arena
    cdef int max_features, thread_count, range_count
    cdef int thread  # the thread whose accumulator the splitter uses, or ALL_THREADS
    cdef uint8_t* goes_left  # (max_bin_count,): a buffer for partition.goes_left
    cdef Py_ssize_t max_small_node_rows  # the row count up to which a histogram is built FROM_ROWS
    cdef Py_ssize_t max_uncached_rows
    cdef FeatureRange* feature_ranges
    cdef int* shuffled_features
    cdef const int8_t[::1] monotonic_constraints  # (feature_count,), or None
    cdef vector[SplitterWorkspace] workspaces
    cdef HistogramBin[::1] row_gradients  # (row_count,); set only if sparse features are summed separately
    # The state of the current tree:
    cdef SplitParams params
    cdef double min_gain
    # The arguments, which the caller sets. Task index 0 is a node, and 1 is its sibling.
    cdef RowPartition partition
    cdef HistogramSource source
    cdef SplitTask[2] tasks
    # The state of the current find_splits call:
    cdef bint sums_by_column  # whether sparse features are summed by column
    cdef Py_ssize_t call_index
    cdef SplitResults[2] results

    cdef int partition_and_search(self) except -1 nogil
    cdef int find_splits(self) except -1 nogil
    cdef const int32_t* get_best_split(self, int task_index, HistogramSplitInfo* split) noexcept nogil

    cdef int _assign_feature_ranges(self) except -1
    cdef void _prepare_search(self, int task_index) noexcept nogil
    cdef void _search_feature_range(self, FeatureRange* features, SplitterWorkspace* workspace) noexcept nogil
    cdef void _sum_sparse_features(self, int start, int stop, SplitterWorkspace* workspace) noexcept nogil
    cdef bint _inherit_feature_count(self, int feature) noexcept nogil
    cdef void _build_and_search_batch(
        self, const int* features, int count, double* best_scores, SplitterWorkspace* workspace
    ) noexcept nogil
    cdef void _build_batch(
        self, const int* features, int count, const HistogramView* histograms, SplitterWorkspace* workspace
    ) noexcept nogil
    cdef double _search_feature(
        self, int task_index, int feature_index, HistogramView histogram, double min_score,
        const SplitterWorkspace* workspace,
    ) noexcept nogil

    cdef inline HistogramSource choose_source(self, Py_ssize_t row_count) noexcept nogil:
        return FROM_ROWS if row_count <= self.max_small_node_rows else FROM_ACCUMULATORS

    cdef inline int get_constraint(self, int feature) noexcept nogil:
        return self.monotonic_constraints[feature] if self.params.is_constrained else 0

    cdef inline bint _is_subtraction_only(self) noexcept nogil:
        """Return whether tasks[0] needs no histogram, so that its rows are only subtracted from tasks[1].histogram."""
        return self.source == FROM_ROWS and not self.tasks[0].needs_split and self.tasks[1].histogram.data != NULL

    cdef inline bint _is_built_in_batch(self, int feature) noexcept nogil:
        return self.source != PRECOMPUTED and not (
            self.matrix.sums_sparse_separately and self.matrix.features[feature].nonzero_rows
        )
