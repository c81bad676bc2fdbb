# The declarations of HistogramGrower, which grows the trees of gradient boosting in best-first order.
#
# Subclasses split some leaves speculatively. A split is *selected* once the best-first order reaches it. Its children
# then get their *final indices*, which are their node indices in the finished tree. Unselected splits are undone.

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from treecore._core.data.binned_matrix cimport BinnedMatrix
from treecore._core.data.quantized_gradients cimport HistogramBin
from treecore._core.histogram.grower_node cimport GrowerNode
from treecore._core.histogram.histogram_builder cimport HistogramBuilder
from treecore._core.histogram.histogram_splitter cimport HistogramSource, HistogramSplitter, SplitTask
from treecore._core.histogram.interaction_constraints cimport InteractionConstraints
from treecore._core.loss.line_search cimport LineSearch, ResidualBuffer
from treecore._core.runtime.memory cimport Arena
from treecore._core.split.histogram_search cimport compute_node_score
from treecore._core.split.histogram_view cimport HistogramView, make_null_histogram
from treecore._core.split.newton cimport Regularization, ValueBounds
from treecore._core.tree.builder cimport TreeBuilder


cdef struct GrowerParams:
    int max_leaf_nodes
    int max_depth
    int min_samples_leaf
    int max_features
    int max_thresholds  # 0 to try all thresholds
    int trusted_levels  # the number of categories above which the gain of a categorical split is discounted
    double category_weight  # the mean total weight of a category, in the feature with the most categories
    int max_features_per_path  # the maximum number of distinct features on a path
    double subsample
    double learning_rate
    double min_split_gain
    Regularization penalties
    Py_ssize_t histogram_memory  # the cache limit in bytes. Histograms beyond it are evicted, and rebuilt when needed.


# (gain, -final index). The gain has single precision, so gains that differ only by rounding error compare equal. The
# node with the lower final index wins such a tie.
ctypedef pair[float, int] QueueEntry


cdef class HistogramGrower:
    cdef BinnedMatrix matrix
    cdef HistogramBuilder builder
    cdef HistogramSplitter splitter
    cdef GrowerParams params
    cdef uint64_t seed
    cdef Arena arena
    cdef vector[void*] free_histograms
    cdef InteractionConstraints interactions
    cdef bint has_interaction_constraints
    cdef vector[ResidualBuffer] residual_buffers
    # The state of the current tree:
    cdef uint64_t rng_key
    cdef TreeBuilder tree
    cdef vector[GrowerNode] nodes  # parallel to tree.nodes
    cdef vector[int32_t] category_bins  # the concatenated bins of all categorical splits
    cdef vector[int] final_nodes  # maps a final index to an index of `nodes`
    cdef vector[int] selected_splits  # the final indices of the internal nodes, in best-first order
    cdef vector[QueueEntry] queue  # the nodes that have a final index and an unselected split, by ascending gain

    # Subclasses override these four methods.
    cdef HistogramBuilder create_builder(self, weights, double l2_per_row, int thread_count)
    cdef HistogramView acquire_histogram(self, Py_ssize_t row_count) noexcept nogil
    cdef int compute_root_total(self, HistogramView histogram, HistogramBin* total) except -1 nogil
    cdef int split_leaves(self) except -1 nogil

    cdef int limit_leaf_count(self, Py_ssize_t row_count) noexcept
    cdef int allocate_cache(self, Py_ssize_t count) except -1
    cdef int allocate_histograms(self, Py_ssize_t count) except -1
    cdef int reset_selection(self) except -1 nogil
    cdef int select_best_split(self) except -1 nogil
    cdef bint select_finished_splits(self) except -1 nogil
    cdef int split_best_leaf(self) except -1 nogil
    cdef int start_split(self, int node, HistogramSplitter splitter) except -1 nogil
    cdef int add_children(self, int node, HistogramSplitter splitter) except -1 nogil
    cdef int search_histograms(self, int node, int sibling) except -1 nogil
    cdef int set_tasks(self, HistogramSplitter splitter, int node, int sibling, HistogramSource source) except -1 nogil
    cdef int store_splits(self, HistogramSplitter splitter) except -1 nogil

    cdef int _start_tree(self, uint64_t tree_index, bint is_newton) except -1 nogil
    cdef void _set_split_params(self, HistogramBin total, bint is_newton) noexcept nogil
    cdef int _append_final_node(self, int node) except -1 nogil
    cdef int _start_search(self, HistogramSplitter splitter, int node, int sibling) except -1 nogil
    cdef int _discard_unselected_splits(self, bint restore_row_order) except -1 nogil
    cdef int _finalize_tree(self, int output, LineSearch line_search) except -1 nogil
    cdef void _evict_histogram(self) noexcept nogil
    cdef int _add_node(self, HistogramBin total, int parent, int side, ValueBounds bounds) except -1 nogil

    cdef inline int get_queued_node(self, int rank) noexcept nogil:
        """Return the index in `nodes` of the queued node at `rank`, where rank 0 has the highest gain."""
        return self.final_nodes[-self.queue[self.queue.size() - 1 - rank].second]

    cdef inline int count_remaining_splits(self) noexcept nogil:
        return self.params.max_leaf_nodes - 1 - self.selected_splits.size()

    cdef inline int get_row_count(self, int node) noexcept nogil:
        return self.tree.nodes[node].row_count

    cdef inline double get_gain(self, int node) noexcept nogil:
        return self.nodes[node].split.score - compute_node_score(self.nodes[node].total, &self.splitter.params)

    cdef inline bint can_split(self, int node) noexcept nogil:
        cdef bint has_enough_rows = self.get_row_count(node) // 2 >= self.params.min_samples_leaf
        return has_enough_rows and self.nodes[node].depth < self.params.max_depth

    cdef inline int release_histogram(self, int node) except -1 nogil:
        """Return the histogram of `node` to the pool, if it has one."""
        if self.nodes[node].histogram.data:
            self.free_histograms.push_back(self.nodes[node].histogram.data)
        self.nodes[node].histogram = make_null_histogram()
        return 0
