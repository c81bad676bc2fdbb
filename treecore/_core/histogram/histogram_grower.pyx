"""Grows the trees of gradient boosting in best-first order.

The grower reads no rows. It works only with the sums that HistogramBuilder and HistogramSplitter return.

Subclasses split some leaves *speculatively*, before the best-first order reaches them. A split is *selected* when that
order does reach it. Its children then get their *final indices*, which are their node indices in the finished tree.
Unselected splits are undone at the end.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int8_t
from libc.string cimport memset
from libcpp.algorithm cimport is_sorted, upper_bound

from treecore._core.data.binned_matrix cimport BinnedFeature
from treecore._core.data.quantized_gradients cimport MAX_PACKED_ROWS, get_hessian, get_row_count, subtract_bins
from treecore._core.histogram.grower_node cimport get_sibling
from treecore._core.histogram.histogram_builder cimport NO_NODE, RowPartition
from treecore._core.histogram.histogram_splitter cimport FROM_ACCUMULATORS, FROM_ROWS, PRECOMPUTED
from treecore._core.histogram.interaction_constraints cimport mark_allowed_features
from treecore._core.histogram.sparse_histograms cimport compute_node_total
from treecore._core.histogram.tree_finalization cimport finalize_leaf_values, write_split_condition
from treecore._core.runtime.random cimport random_uint64
from treecore._core.split.histogram_search cimport HistogramSplitInfo, SplitParams, compute_node_value
from treecore._core.split.newton cimport compute_child_bounds, make_infinite_bounds
from treecore._core.tree.nodes cimport NO_BRANCH, Node


cdef class HistogramGrower:
    """Grows one tree after another on the same binned matrix.

    Parameters
    ----------
    matrix : BinnedMatrix
    weights : ndarray of shape (row_count,) or None
    params : dict
        The fields of GrowerParams, which the caller must have validated.
    seed, thread_count : int
    monotonic_constraints : int8 ndarray of shape (feature_count,), default=None
        1 if leaf values must not decrease as the feature increases, -1 if they must not increase, and otherwise 0.
    interaction_groups : list of list of int, default=()
        If there are any groups, the features on a path from the root must all be in one of them.
    """

    def __init__(
        self, BinnedMatrix matrix not None, weights, GrowerParams params, uint64_t seed, int thread_count,
        const int8_t[::1] monotonic_constraints=None, interaction_groups=(),
    ):
        self.matrix = matrix
        self.params = params
        self.seed = seed
        self.builder = self.create_builder(weights, params.penalties.l2 / params.min_samples_leaf, thread_count)
        self.builder.sums_squares = matrix.max_category_count > params.trusted_levels
        self.builder.category_weight = params.category_weight
        self.builder.subsample = params.subsample
        self.splitter = HistogramSplitter(self.builder, params.max_features, monotonic_constraints, thread_count)
        # The first root histogram is built before _set_split_params runs, and needs min_leaf_rows.
        self.splitter.params.min_leaf_rows = params.min_samples_leaf
        self.tree = TreeBuilder()
        self.arena = Arena()
        self.interactions.groups = [sorted(group) for group in interaction_groups]
        self.interactions.max_features_per_path = params.max_features_per_path
        self.has_interaction_constraints = (
            bool(interaction_groups) or params.max_features_per_path < matrix.feature_count
        )
        self.allocate_histograms(2)  # A split needs two histograms, even if they exceed params.histogram_memory.
        # Only leaves that may still be split cache a histogram, and there are at most max_leaf_nodes // 2 of them.
        self.allocate_cache(self.params.max_leaf_nodes // 2)

    def grow(
        self, const double[::1] gradients not None, const double[::1] hessians, double[::1] raw not None,
        int output, uint64_t tree_index, LineSearch line_search=None,
    ):
        """Grow a tree for `output`, add its leaf values to the raw predictions `raw`, and return the tree's arrays.

        `hessians` is None if all are 1. Leaf values come from `line_search` if given, and otherwise from Newton's
        method. `tree_index` selects the tree's random numbers. A grower is not thread-safe, and must be discarded if
        this method raises.
        """
        cdef Py_ssize_t count = self.matrix.row_count
        if not gradients.shape[0] == raw.shape[0] == count or (hessians is not None and hessians.shape[0] != count):
            raise ValueError(f"gradients, hessians and raw must have length {count}, one value per row.")
        if line_search is not None and line_search.targets.shape[0] != count:
            raise ValueError(f"line_search must have {count} targets, one per row.")
        self.builder.gradients, self.builder.hessians, self.builder.raw = gradients, hessians, raw
        with nogil:
            self._start_tree(tree_index, line_search is None)
            self.split_leaves()
            self._discard_unselected_splits(line_search is not None)
            self._finalize_tree(output, line_search)
        self.builder.gradients, self.builder.hessians, self.builder.raw = None, None, None
        return self.tree.release_arrays()

    cdef HistogramBuilder create_builder(self, weights, double l2_per_row, int thread_count):
        max_leaves = self.limit_leaf_count(self.matrix.row_count)
        return HistogramBuilder(self.matrix, weights, max_leaves, thread_count, l2_per_row)

    cdef int limit_leaf_count(self, Py_ssize_t row_count) noexcept:
        """Lower params.max_leaf_nodes to what max_depth and min_samples_leaf allow, and return it."""
        cdef int max_leaves = min(self.params.max_leaf_nodes, 1 << min(self.params.max_depth, 30))
        self.params.max_leaf_nodes = max(1, min(max_leaves, row_count // self.params.min_samples_leaf))
        return self.params.max_leaf_nodes

    cdef int allocate_cache(self, Py_ssize_t count) except -1:
        """Add up to `count` histograms to the pool, and deduct their size from params.histogram_memory."""
        cdef Py_ssize_t size = self.matrix.histogram_size * sizeof(HistogramBin)
        count = min(count, self.params.histogram_memory // size)
        self.params.histogram_memory -= count * size
        return self.allocate_histograms(count) if count else 0

    cdef int allocate_histograms(self, Py_ssize_t count) except -1:
        cdef Py_ssize_t i, size = self.matrix.histogram_size * sizeof(HistogramBin)
        cdef char* storage = <char*>self.arena.allocate(count, size)
        for i in range(count - 1, -1, -1):
            self.free_histograms.push_back(storage + i * size)
        return 0

    cdef HistogramView acquire_histogram(self, Py_ssize_t row_count) noexcept nogil:
        """Take a histogram from the pool. It is packed (64 bits per bin) if the sums of `row_count` rows fit."""
        if self.free_histograms.empty():
            self._evict_histogram()
        cdef void* data = self.free_histograms.back()
        cdef bint fits_words = self.builder.scales.is_packed and row_count <= MAX_PACKED_ROWS
        self.free_histograms.pop_back()
        return HistogramView(data, self.matrix.bin_count, fits_words and not self.matrix.sums_sparse_separately)

    cdef int _start_tree(self, uint64_t tree_index, bint is_newton) except -1 nogil:
        """Quantize the gradients, build the root's histogram and find the root's split."""
        self.rng_key = random_uint64(self.seed, tree_index)
        cdef HistogramSource source = self.splitter.choose_source(self.matrix.row_count)
        self.builder.start_tree(tree_index, self.rng_key, source == FROM_ACCUMULATORS)
        # The search needs the root's total, so the first call to find_splits only builds the histogram.
        cdef SplitTask* root = &self.splitter.tasks[0]
        self.set_tasks(self.splitter, NO_NODE, NO_NODE, source)
        root.node = 0
        root.histogram = self.acquire_histogram(self.matrix.row_count)
        self.splitter.find_splits()
        self.compute_root_total(root.histogram, &root.total)
        self._set_split_params(root.total, is_newton)
        self.nodes.clear()
        self.category_bins.clear()
        self._add_node(root.total, NO_NODE, 0, make_infinite_bounds())
        self.nodes[0].histogram = root.histogram
        self.search_histograms(0, NO_NODE)
        return self.reset_selection()

    cdef int compute_root_total(self, HistogramView histogram, HistogramBin* total) except -1 nogil:
        total[0] = compute_node_total(self.builder, 0, histogram)
        return 0

    cdef void _set_split_params(self, HistogramBin total, bint is_newton) noexcept nogil:
        """Convert the parameters to the quantized units of the current tree."""
        cdef Regularization penalties = self.params.penalties
        cdef SplitParams* params = &self.splitter.params
        params.scales = scales = self.builder.scales
        params.bounds = make_infinite_bounds()
        params.min_category_rows = self.matrix.min_category_rows
        params.max_undiscounted_categories = self.params.trusted_levels
        params.max_thresholds = self.params.max_thresholds
        params.penalties.l1 = penalties.l1 * scales.gradient
        # The extra half unit keeps the score finite for a leaf whose hessians all rounded to zero.
        params.penalties.l2 = min(penalties.l2 * scales.hessian + 0.5, 1e100)
        # With a line search, max_step is in the unit of the targets and does not apply to Newton values.
        params.penalties.max_step = penalties.max_step * scales.gradient / scales.hessian if is_newton else INFINITY
        # If a category has no effect, the variance of its gradient sum is the sum of its squared weighted gradients.
        # That holds for any scale of the sample weights, and for both exposure weights and importance weights.
        cdef double hessian = get_hessian(total, scales.count_bits)
        params.noise_gain = self.params.subsample * self.builder.square_sum / (hessian + 1)
        self.splitter.min_gain = 2 * self.params.min_split_gain * scales.gradient / scales.hessian * scales.gradient

    cdef int split_leaves(self) except -1 nogil:
        while self.select_finished_splits():
            self.split_best_leaf()
        return 0

    cdef int reset_selection(self) except -1 nogil:
        self.final_nodes.clear()
        self.selected_splits.clear()
        self.queue.clear()
        return self._append_final_node(0)

    cdef int select_best_split(self) except -1 nogil:
        """Move the best entry of `queue` to `selected_splits`, and enqueue the children of its node, if it has any."""
        cdef int first_child = self.tree.nodes[self.get_queued_node(0)].first_child
        self.selected_splits.push_back(-self.queue.back().second)
        self.queue.pop_back()
        if first_child >= 0:
            self._append_final_node(first_child)
            self._append_final_node(first_child + 1)
        return 0

    cdef int _append_final_node(self, int node) except -1 nogil:
        cdef QueueEntry entry = QueueEntry(self.get_gain(node), -<int>self.final_nodes.size())
        if self.nodes[node].split.score:
            self.queue.insert(upper_bound(self.queue.begin(), self.queue.end(), entry), entry)
        self.final_nodes.push_back(node)
        return 0

    cdef bint select_finished_splits(self) except -1 nogil:
        """Select splits until the best queued node is a leaf or is being split. Return False if none is queued."""
        cdef int node
        while True:
            # The remaining splits are too few to select the lowest-gain nodes, so remove those nodes from the queue.
            while <int>self.queue.size() > self.count_remaining_splits():
                self.release_histogram(self.get_queued_node(self.queue.size() - 1))
                self.queue.erase(self.queue.begin())
            if self.queue.empty():
                return False
            node = self.get_queued_node(0)
            if self.tree.nodes[node].first_child < 0 or self.nodes[node].is_being_split:
                return True
            self.select_best_split()

    cdef int split_best_leaf(self) except -1 nogil:
        """Split the best queued leaf on all threads. If its histogram was evicted, build both child histograms."""
        cdef int node = self.get_queued_node(0)
        cdef bint is_cached = self.nodes[node].histogram.data != NULL
        self.start_split(node, self.splitter)
        self.splitter.partition_and_search()
        self.store_splits(self.splitter)
        cdef int smaller = self.splitter.tasks[0].node
        if is_cached or smaller == NO_NODE:
            return 0
        self.splitter.partition.parent = NO_NODE
        self._start_search(self.splitter, get_sibling(smaller), NO_NODE)
        self.splitter.partition_and_search()
        return self.store_splits(self.splitter)

    cdef int start_split(self, int node, HistogramSplitter splitter) except -1 nogil:
        """Add the children of `node`, and set the arguments of splitter.partition_and_search."""
        cdef int smaller = self.add_children(node, splitter), larger = get_sibling(smaller)
        if self.count_remaining_splits() > 1 and self.can_split(larger):
            return self._start_search(splitter, smaller, larger if self.nodes[larger].histogram.data else NO_NODE)
        self.release_histogram(larger)
        return self.set_tasks(splitter, NO_NODE, NO_NODE, PRECOMPUTED)

    cdef int _start_search(self, HistogramSplitter splitter, int node, int sibling) except -1 nogil:
        cdef int row_count = self.get_row_count(node)
        cdef HistogramSource source = splitter.choose_source(row_count)
        splitter.partition.accumulated_node = node if source == FROM_ACCUMULATORS else NO_NODE
        splitter.partition.accumulated_row_count = row_count
        self.nodes[node].histogram = self.acquire_histogram(row_count)
        self.set_tasks(splitter, node, sibling, source)
        splitter.tasks[0].is_uncached = source == FROM_ROWS and row_count <= splitter.max_uncached_rows
        return 0

    cdef int _discard_unselected_splits(self, bint restore_row_order) except -1 nogil:
        """Undo the splits that are not selected, and give the remaining nodes their final indices."""
        cdef vector[GrowerNode] grower_nodes
        cdef vector[Node] tree_nodes
        cdef int node, rank
        grower_nodes.reserve(self.nodes.capacity())
        tree_nodes.reserve(self.nodes.capacity())
        for node in self.final_nodes:
            grower_nodes.push_back(self.nodes[node])
            tree_nodes.push_back(self.tree.nodes[node])
            tree_nodes[tree_nodes.size() - 1].first_child = -1
        for rank in range(<int>self.selected_splits.size()):
            tree_nodes[self.selected_splits[rank]].first_child = 2 * rank + 1
            self.tree.nodes[self.final_nodes[self.selected_splits[rank]]].first_child = -1
        # In self.tree, only the unselected splits still have children.
        for node in range(<int>self.nodes.size() - 1, -1, -1):
            self.release_histogram(node)
            if self.tree.nodes[node].first_child >= 0:
                self.builder.merge_children(self.tree.nodes[node].first_child, restore_row_order)
        self.nodes.swap(grower_nodes)
        self.tree.nodes.swap(tree_nodes)
        cdef bint is_identity = self.nodes.size() == grower_nodes.size() and is_sorted(
            self.final_nodes.begin(), self.final_nodes.end()
        )
        return 0 if is_identity else self.builder.renumber_nodes(self.final_nodes)

    cdef int _finalize_tree(self, int output, LineSearch line_search) except -1 nogil:
        cdef double gradient_scale = self.builder.scales.gradient, hessian_scale = self.builder.scales.hessian
        cdef int node
        finalize_leaf_values(
            self.tree, self.builder, self.params.penalties, self.params.learning_rate, self.nodes.data(), line_search,
            self.residual_buffers, output,
        )
        for node in range(<int>self.nodes.size() - 1, -1, -1):
            if self.tree.nodes[node].first_child >= 0:
                split = self.nodes[node].split
                self.tree.nodes[node].gain = self.get_gain(node) / 2 / gradient_scale * hessian_scale / gradient_scale
                write_split_condition(
                    self.tree, node, split, &self.matrix.features[split.feature],
                    self.category_bins.data() + self.nodes[node].category_start, self.params.subsample < 1,
                )
        self.tree.set_default_branches()
        return 0

    cdef int search_histograms(self, int node, int sibling) except -1 nogil:
        """Find the splits of `node` and of `sibling`, which may be NO_NODE, from their histograms."""
        self.set_tasks(self.splitter, node, sibling, PRECOMPUTED)
        self.splitter.find_splits()
        return self.store_splits(self.splitter)

    cdef int set_tasks(self, HistogramSplitter splitter, int node, int sibling, HistogramSource source) except -1 nogil:
        """Set the arguments of splitter.find_splits. Either node may be NO_NODE."""
        cdef int[2] nodes = [node, sibling]
        splitter.source = source
        for i in range(2):
            task = &splitter.tasks[i]
            memset(task, 0, sizeof(SplitTask))  # The histogram is null, and needs_split is False.
            task.node = node = nodes[i]
            if node == NO_NODE:
                continue
            grower_node = &self.nodes[node]
            task[0] = SplitTask(
                node, grower_node.histogram, grower_node.total, self.can_split(node), grower_node.rng_key,
                grower_node.bounds, NULL, False,
            )
            if self.has_interaction_constraints:
                task.allowed_features = mask = splitter.results[i].is_allowed
                mark_allowed_features(&self.interactions, self.nodes.data(), node, self.matrix.feature_count, mask)
        return 0

    cdef int store_splits(self, HistogramSplitter splitter) except -1 nogil:
        """Copy the best splits from `splitter` to its nodes, and release the histograms that are of no further use."""
        for i in range(2):
            node = splitter.tasks[i].node
            if node == NO_NODE:
                continue
            category_bins = splitter.get_best_split(i, &self.nodes[node].split)
            if category_bins:
                self.nodes[node].category_start = self.category_bins.size()
                category_count = self.nodes[node].split.category_count
                self.category_bins.insert(self.category_bins.end(), category_bins, &category_bins[category_count])
            if not category_bins or splitter.tasks[i].is_uncached:
                self.release_histogram(node)
        return 0

    cdef void _evict_histogram(self) noexcept nogil:
        """Release the cached histogram of the queued leaf with the fewest rows, which is the cheapest to rebuild."""
        cdef int rank, leaf, smallest = NO_NODE
        for rank in range(<int>self.queue.size()):
            leaf = self.get_queued_node(rank)
            if self.nodes[leaf].histogram.data and (
                smallest == NO_NODE or self.get_row_count(leaf) < self.get_row_count(smallest)
            ):
                smallest = leaf
        self.release_histogram(smallest)

    cdef int add_children(self, int node, HistogramSplitter splitter) except -1 nogil:
        """Add the children of `node`, set splitter.partition to partition its rows, and return the smaller child.

        The histogram of `node` moves to the larger child.
        """
        cdef GrowerNode parent = self.nodes[node]
        cdef const BinnedFeature* feature = &self.matrix.features[parent.split.feature]
        cdef HistogramBin left = parent.split.left_sums, right = subtract_bins(parent.total, left)
        cdef int side, first_child = self.nodes.size()
        cdef double left_value = compute_node_value(left, &self.splitter.params)
        cdef double right_value = compute_node_value(right, &self.splitter.params)
        if parent.split.position != feature.bin_count - 2:  # A missing vs. non-missing split is unconstrained.
            self.nodes[node].constraint = self.splitter.get_constraint(parent.split.feature)
        for side in range(2):
            bounds = compute_child_bounds(parent.bounds, self.nodes[node].constraint, side, left_value, right_value)
            self._add_node(right if side else left, node, side, bounds)
        self.tree.nodes[node].first_child = first_child
        cdef bint is_left_larger = self.get_row_count(first_child) > self.get_row_count(first_child + 1)
        self.nodes[first_child if is_left_larger else first_child + 1].histogram = parent.histogram
        self.nodes[node].histogram = make_null_histogram()
        cdef const int32_t* category_bins = self.category_bins.data() + parent.category_start
        _mark_left_bins(parent.split, feature, category_bins, is_left_larger, splitter.goes_left)
        splitter.partition = RowPartition(
            node, self.get_row_count(node), first_child, parent.split.feature, splitter.goes_left, NO_NODE, 0
        )
        return first_child + is_left_larger

    cdef int _add_node(self, HistogramBin total, int parent, int side, ValueBounds bounds) except -1 nogil:
        """Append a leaf. Its rng_key depends only on its path, so the order of the splits changes no random number."""
        cdef int depth = 0 if parent == NO_NODE else self.nodes[parent].depth + 1
        cdef uint64_t rng_key = random_uint64(self.rng_key if parent == NO_NODE else ~self.nodes[parent].rng_key, side)
        cdef HistogramSplitInfo no_split = HistogramSplitInfo(0, total, 0, 0, 0, 0)
        self.nodes.push_back(
            GrowerNode(total, depth, parent, rng_key, bounds, make_null_histogram(), no_split, 0, 0, False)
        )
        cdef int node = self.tree.add_leaf()
        self.tree.nodes[node].row_count = get_row_count(total, self.builder.scales.count_bits)
        return 0


cdef inline void _mark_left_bins(
    HistogramSplitInfo split, const BinnedFeature* feature, const int32_t* category_bins, bint default_left,
    uint8_t* goes_left,
) noexcept nogil:
    """Write to `goes_left` whether each bin of `feature` goes to the left child.

    `default_left` routes the categories and missing values that occur only in rows outside the tree's subsample.
    """
    if feature.is_categorical:
        memset(goes_left, default_left and split.category_count > split.position, feature.bin_count)
        for i in range(split.category_count):
            goes_left[category_bins[i]] = i < split.position
    else:
        memset(goes_left, False, feature.bin_count)
        memset(goes_left, True, split.position + 1)
    goes_left[feature.bin_count - 1] = default_left if split.missing_branch == NO_BRANCH else split.missing_branch == 0
