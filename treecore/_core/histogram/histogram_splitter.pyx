"""Finds the best splits of two sibling nodes.

Building a node's histogram, subtracting it from the parent's and scanning both happen a few features at a time, while
the bins are in L1.

A feature that cannot leave min_leaf_rows rows in both children of a node cannot do so in any descendant, so its bins
are no longer updated. To track this, each histogram is followed by one int32 *count* per feature, and a feature with a
count below min_leaf_rows is skipped. For a sparse feature that is summed separately (by sparse_histograms.pxd), the
count is its number of *nonzeros* in the node: the rows outside its most frequent bin. For any other feature, the count
is INT32_MAX. A scan that finds no valid threshold sets the count to 0.
"""

from libc.stdint cimport INT32_MAX, int64_t
from libc.string cimport memset

from treecore._core.data.binned_matrix cimport BinnedFeature
from treecore._core.data.sorting cimport RankedRow
from treecore._core.histogram cimport sparse_histograms
from treecore._core.histogram.histogram_builder cimport ALL_THREADS, NO_NODE
from treecore._core.histogram.small_node_histograms cimport (
    FEATURES_PER_BATCH, MAX_SMALL_NODE_ROWS, add_gathered_rows, gather_node_rows,
)
from treecore._core.runtime.memory cimport CACHE_LINE_BYTES
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.random cimport random_uniform, shuffle_next
from treecore._core.runtime.thread_pool cimport choose_thread_count, parallel_for
from treecore._core.runtime.views cimport view_int32s
from treecore._core.split.histogram_search cimport (
    compute_node_score, find_categorical_split, find_numeric_split, get_min_tied_score,
)
from treecore._core.split.histogram_view cimport (
    clear_histogram, get_bins, slice_histogram, subtract_child, unpack_histogram, view_sums,
)


cdef enum:
    MIN_BINS_PER_THREAD = 512
    TASKS_PER_THREAD = 2
    MAX_CPU_CACHE_BINS = 1 << 15  # 512 KB
    # The cost of a feature is measured in bins.
    FEATURE_OVERHEAD_BINS = 48
    NONZEROS_PER_BIN = 8  # In an average node, this many nonzeros of a sparse feature cost as much as one bin.


cdef class HistogramSplitter:
    def __init__(self, HistogramBuilder builder not None, int max_features, monotonic_constraints, int thread_count):
        cdef BinnedMatrix matrix = builder.matrix
        cdef Arena arena = Arena()
        cdef Py_ssize_t i, capacity = 8 * ceil_divide(matrix.max_bin_count, 8)  # a multiple of the cache line size
        cdef Py_ssize_t work = matrix.bin_count + (matrix.row_count if matrix.sums_sparse_separately else 0)
        self.matrix = matrix
        self.builder = builder
        self.arena = arena
        self.max_features = max_features
        self.thread = ALL_THREADS
        self.goes_left = <uint8_t*>arena.allocate(matrix.max_bin_count, 1)
        self.monotonic_constraints = monotonic_constraints
        self.params.is_constrained = monotonic_constraints is not None
        self.thread_count = choose_thread_count(work, MIN_BINS_PER_THREAD, thread_count)
        if matrix.sums_sparse_separately:
            row_gradients = <HistogramBin*>arena.allocate(matrix.row_count, sizeof(HistogramBin))
            self.row_gradients = view_sums(row_gradients, matrix.row_count)
        elif matrix.bin_count > MAX_CPU_CACHE_BINS:
            # Summing a few rows again is cheaper than keeping a histogram that does not fit in the CPU cache.
            self.max_uncached_rows = 2 * matrix.bin_count // matrix.feature_count
        self.max_small_node_rows = _choose_small_node_limit(matrix)
        self.shuffled_features = <int*>arena.allocate(matrix.feature_count, sizeof(int))
        self.workspaces.resize(self.thread_count)
        for i in range(self.thread_count):
            workspace = &self.workspaces[i]
            workspace.call_index = 0
            workspace.uncached_bins = <HistogramBin*>arena.allocate(
                FEATURES_PER_BATCH, capacity * sizeof(HistogramBin) + CACHE_LINE_BYTES
            )
            workspace.unpacked_bins = <HistogramBin*>arena.allocate(capacity, sizeof(HistogramBin))
            workspace.rows = GatheredRows(
                rows=<int32_t*>arena.allocate(MAX_SMALL_NODE_ROWS, sizeof(int32_t)),
                values=HistogramView(arena.allocate(MAX_SMALL_NODE_ROWS, sizeof(HistogramBin)), 0, False),
                second_word_offset=1,
            )
            workspace.scan = ScanWorkspace(
                capacity=capacity,
                prefix_sums=<HistogramBin*>arena.allocate(capacity, sizeof(HistogramBin)),
                scores=<int64_t*>arena.allocate(capacity, sizeof(int64_t)),
                candidate_bins=<int32_t*>arena.allocate(capacity, sizeof(int32_t)),
                order=<RankedRow*>arena.allocate(capacity, sizeof(RankedRow)),
                sort_buffer=<uint64_t*>arena.allocate(2 * capacity, sizeof(uint64_t)),
            )
        for i in range(2):
            results = &self.results[i]
            results.is_allowed = <uint8_t*>arena.allocate(matrix.feature_count, 1)
            results.is_sampled = <uint8_t*>arena.allocate(matrix.feature_count, 1)
            results.splits = <HistogramSplitInfo*>arena.allocate_zeros(matrix.feature_count, sizeof(HistogramSplitInfo))
            results.category_bins = <int32_t*>arena.allocate(matrix.bin_count, sizeof(int32_t))
            memset(results.is_sampled, True, matrix.feature_count)
        self._assign_feature_ranges()

    cdef int _assign_feature_ranges(self) except -1:
        """Divide the features into ranges of about equal cost, one for each parallel task."""
        cdef Py_ssize_t i, cost, total_cost = 0, assigned_cost = 0, feature = 0
        for i in range(self.matrix.feature_count):
            total_cost += _estimate_cost(&self.matrix.features[i])
        self.range_count = self.thread_count
        # With separately summed sparse features, every task reads all rows of the node, so more tasks add work.
        if self.thread_count > 1 and not self.matrix.sums_sparse_separately:
            self.range_count *= TASKS_PER_THREAD
        self.feature_ranges = <FeatureRange*>self.arena.allocate(self.range_count, sizeof(FeatureRange))
        for i in range(self.range_count):
            self.feature_ranges[i].start = feature
            while feature < self.matrix.feature_count:
                cost = _estimate_cost(&self.matrix.features[feature])
                if assigned_cost + cost // 2 > total_cost * (i + 1) // self.range_count:
                    break
                assigned_cost += cost
                feature += 1
            self.feature_ranges[i].stop = feature
        return 0

    cdef int partition_and_search(self) except -1 nogil:
        self.builder.partition_node(self.partition, self.thread)
        return 0 if self.tasks[0].node == NO_NODE else self.find_splits()

    cdef int find_splits(self) except -1 nogil:
        """Build the histogram of tasks[0] from `source`, and search both tasks.

        Unless `source` is PRECOMPUTED, tasks[1].histogram holds the parent's sums on entry, the sibling's on return.
        """
        self.call_index += 1
        self._prepare_search(0)
        self._prepare_search(1)
        self.sums_by_column = self.source != PRECOMPUTED and self.matrix.sums_sparse_separately and (
            self.builder.count_sampled_rows(self.tasks[0].node) * sparse_histograms.ROW_ACCESS_COST
            >= self.matrix.row_count
        )
        if self.sums_by_column:
            parallel_for(_run_scatter_task, <void*>self, self.builder.shard_count, self.builder.thread_count)
        if self.thread == ALL_THREADS:
            parallel_for(_run_range_task, <void*>self, self.range_count, self.thread_count)
        else:
            _run_range_task(<void*>self, 0, 0)
        if self.source == FROM_ACCUMULATORS:
            self.builder.reset_accumulators(self.thread)
        return 0

    cdef const int32_t* get_best_split(self, int task_index, HistogramSplitInfo* split) noexcept nogil:
        """Write the best split of tasks[task_index] to `split`. Return its category_bins, or NULL if it has no split.

        Ties go to the lowest feature index.
        """
        cdef const HistogramSplitInfo* splits = self.results[task_index].splits
        cdef int i
        cdef double best_score = 0
        for i in range(self.range_count):
            best_score = max(best_score, self.feature_ranges[i].best_scores[task_index])
        if not (self.tasks[task_index].needs_split and best_score):
            return NULL
        i = 0
        while self.feature_ranges[i].best_scores[task_index] < get_min_tied_score(best_score):
            i += 1
        cdef int feature = self.feature_ranges[i].start
        while splits[feature].score < get_min_tied_score(best_score):
            feature += 1
        split[0] = splits[feature]
        split.feature = feature
        return self.results[task_index].category_bins + self.matrix.features[feature].first_bin

    cdef void _prepare_search(self, int task_index) noexcept nogil:
        """Set the parameters and the minimum score of one node, and sample its features."""
        cdef SplitResults* results = &self.results[task_index]
        cdef const SplitTask* task = &self.tasks[task_index]
        cdef int i, allowed_count = 0, feature_count = self.matrix.feature_count
        if not task.needs_split:
            return
        results.params = self.params
        results.params.bounds = task.bounds
        results.params.threshold_offset = random_uniform(task.rng_key, -1)
        cdef double score = compute_node_score(task.total, &self.params)
        results.min_score = score + max(self.min_gain, score - get_min_tied_score(score))
        if not (task.allowed_features or self.max_features < feature_count):
            return
        for i in range(feature_count):
            results.is_sampled[i] = False
            self.shuffled_features[allowed_count] = i
            allowed_count += task.allowed_features[i] if task.allowed_features else 1
        for i in range(min(self.max_features, allowed_count)):
            results.is_sampled[shuffle_next(self.shuffled_features, allowed_count, i, task.rng_key)] = True

    cdef void _search_feature_range(self, FeatureRange* features, SplitterWorkspace* workspace) noexcept nogil:
        # A feature must score higher than all earlier features, so the best score so far is its minimum score.
        cdef double[2] best_scores = [self.results[0].min_score, self.results[1].min_score]
        cdef int[FEATURES_PER_BATCH] batch
        cdef int feature, task_index, count = 0
        cdef bint has_split
        if self.source != PRECOMPUTED and self.matrix.sums_sparse_separately:
            self._sum_sparse_features(features.start, features.stop, workspace)
        if self.source == FROM_ROWS and workspace.call_index != self.call_index:
            task_index = 1 if self._is_subtraction_only() else 0  # the task whose histogram receives the rows
            gather_node_rows(
                self.builder, self.tasks[0].node, task_index == 1, self.tasks[task_index].histogram.is_packed,
                &workspace.rows,
            )
            workspace.call_index = self.call_index
        for feature in range(features.start, features.stop):
            self.results[0].splits[feature].score = self.results[1].splits[feature].score = 0
            batch[count] = feature
            count += self._inherit_feature_count(feature)
            if count == FEATURES_PER_BATCH or feature == features.stop - 1:
                self._build_and_search_batch(batch, count, best_scores, workspace)
                count = 0
        for task_index in range(2):
            has_split = best_scores[task_index] > self.results[task_index].min_score
            features.best_scores[task_index] = best_scores[task_index] if has_split else 0

    cdef void _sum_sparse_features(self, int start, int stop, SplitterWorkspace* workspace) noexcept nogil:
        cdef HistogramView histogram = self.tasks[0].histogram, sibling = self.tasks[1].histogram
        cdef int32_t[::1] counts = view_int32s(_get_feature_counts(self.matrix, histogram), stop)
        cdef int32_t[::1] sibling_counts = view_int32s(
            _get_feature_counts(self.matrix, sibling), stop if sibling.data else 0
        )
        if self.sums_by_column:
            sparse_histograms.sum_sparse_columns(
                self.builder, self.row_gradients, start, stop, self.params.min_leaf_rows,
                get_bins(histogram), counts, get_bins(sibling), sibling_counts,
            )
        else:
            sparse_histograms.sum_sparse_rows(
                self.builder, self.tasks[0].node, start, stop, self.params.min_leaf_rows,
                get_bins(histogram), counts, get_bins(sibling), sibling_counts, workspace.sparse_rows,
            )

    cdef bint _inherit_feature_count(self, int feature) noexcept nogil:
        """Copy the parent's count of `feature` to tasks[0] if it is built in a batch. Return False to skip it."""
        cdef int32_t* counts = _get_feature_counts(self.matrix, self.tasks[0].histogram)
        cdef const int32_t* sibling_counts = _get_feature_counts(self.matrix, self.tasks[1].histogram)
        if self._is_built_in_batch(feature):
            counts[feature] = sibling_counts[feature] if sibling_counts else INT32_MAX
            if self.source == FROM_ACCUMULATORS:  # The accumulators must be flushed even for a skipped feature.
                return True
        return max(counts[feature], sibling_counts[feature] if sibling_counts else 0) >= self.params.min_leaf_rows

    cdef void _build_and_search_batch(
        self, const int* features, int count, double* best_scores, SplitterWorkspace* workspace
    ) noexcept nogil:
        """Build and search the histograms of `count` features for both nodes, and update the two `best_scores`."""
        cdef HistogramView node = self.tasks[0].histogram, sibling = self.tasks[1].histogram
        cdef HistogramView[2][FEATURES_PER_BATCH] histograms  # indexed by [task_index][position in the batch]
        cdef HistogramView[FEATURES_PER_BATCH] targets
        cdef int[FEATURES_PER_BATCH] built_features
        cdef int i, task_index, built_count = 0
        for i in range(count):
            feature = &self.matrix.features[features[i]]
            histograms[0][i] = slice_histogram(node, feature.first_bin, feature.bin_count)
            histograms[1][i] = slice_histogram(sibling if sibling.data else node, feature.first_bin, feature.bin_count)
            if self._is_built_in_batch(features[i]):
                if self.tasks[0].is_uncached:
                    histograms[0][i].data = workspace.uncached_bins + i * (
                        self.matrix.max_bin_count + CACHE_LINE_BYTES // sizeof(HistogramBin)
                    )
                built_features[built_count] = features[i]
                targets[built_count] = histograms[self._is_subtraction_only()][i]
                built_count += 1
        if self._is_subtraction_only():  # The gathered values are negated.
            add_gathered_rows(self.matrix, &workspace.rows, built_features, built_count, targets)
        else:
            self._build_batch(built_features, built_count, targets, workspace)
        for task_index in range(2):
            if self.tasks[task_index].needs_split:
                for i in range(count):
                    score = self._search_feature(
                        task_index, features[i], histograms[task_index][i], best_scores[task_index], workspace
                    )
                    best_scores[task_index] = max(best_scores[task_index], score)

    cdef void _build_batch(
        self, const int* features, int count, const HistogramView* histograms, SplitterWorkspace* workspace
    ) noexcept nogil:
        """Build the node's `histograms` of `count` features, and subtract them from the parent's histogram."""
        cdef HistogramView parent = self.tasks[1].histogram
        if self.source == FROM_ROWS:
            for i in range(count):
                clear_histogram(histograms[i])
            add_gathered_rows(self.matrix, &workspace.rows, features, count, histograms)
        for i in range(count):
            if self.source == FROM_ACCUMULATORS:
                self.builder.flush_feature(features[i], histograms[i], self.thread)
            if parent.data and _get_feature_counts(self.matrix, parent)[features[i]]:
                first_bin = self.matrix.features[features[i]].first_bin
                parent_bins = slice_histogram(parent, first_bin, histograms[i].bin_count)
                subtract_child(parent_bins, histograms[i], self.builder.scales)

    cdef double _search_feature(
        self, int task_index, int feature_index, HistogramView histogram, double min_score,
        const SplitterWorkspace* workspace,
    ) noexcept nogil:
        """Store the best split on one feature. Return its score, or 0 if that does not exceed `min_score`."""
        cdef const BinnedFeature* feature = &self.matrix.features[feature_index]
        cdef SplitResults* results = &self.results[task_index]
        cdef int32_t* counts = _get_feature_counts(self.matrix, self.tasks[task_index].histogram)
        cdef HistogramBin total = self.tasks[task_index].total
        cdef HistogramSplitInfo* split = &results.splits[feature_index]
        if not results.is_sampled[feature_index] or counts[feature_index] < self.params.min_leaf_rows:
            return 0
        if feature.nonzero_rows or feature.is_categorical:
            histogram = unpack_histogram(histogram, self.params.scales, workspace.unpacked_bins)
        if feature.nonzero_rows:
            sparse_histograms.fill_most_frequent_bin(get_bins(histogram), feature.most_frequent_bin, total)
        if feature.is_categorical:
            find_categorical_split(
                histogram, total, &results.params, &workspace.scan, split, results.category_bins + feature.first_bin
            )
        elif not find_numeric_split(
            histogram, total, &results.params, self.get_constraint(feature_index), min_score, &workspace.scan, split
        ):
            counts[feature_index] = 0
        if not split.score > min_score:
            split.score = 0
        return split.score


cdef Py_ssize_t _choose_small_node_limit(BinnedMatrix matrix) noexcept:
    """Return the row count up to which reading all features of each row costs less than flushing an accumulator."""
    cdef Py_ssize_t flushed_slot_count = 0
    if not (matrix.has_all_columns or matrix.sums_sparse_separately):
        return -1
    if matrix.sums_sparse_separately or matrix.bin_count > MAX_CPU_CACHE_BINS:
        return MAX_SMALL_NODE_ROWS
    for index in range(matrix.feature_count):
        flushed_slot_count += max(matrix.features[index].bin_count, matrix.features[index].code_count)
    return min(flushed_slot_count // matrix.feature_count, MAX_SMALL_NODE_ROWS)


cdef inline Py_ssize_t _estimate_cost(const BinnedFeature* feature) noexcept:
    """Return the cost of processing `feature` in a node, in bins. A constant feature has two bins and is skipped."""
    cdef Py_ssize_t nonzero_count = 0 if feature.column else feature.nonzero_count
    return feature.bin_count + FEATURE_OVERHEAD_BINS + nonzero_count // NONZEROS_PER_BIN if feature.bin_count > 2 else 2


cdef inline int32_t* _get_feature_counts(BinnedMatrix matrix, HistogramView histogram) noexcept nogil:
    """Return the per-feature counts that follow the bins of a node's `histogram`, or NULL for a null histogram."""
    return <int32_t*>(<HistogramBin*>histogram.data + matrix.bin_count) if histogram.data else NULL


cdef void _run_scatter_task(void* splitter, Py_ssize_t shard, int thread) noexcept nogil:
    sparse_histograms.scatter_node_values(
        (<HistogramSplitter>splitter).builder, (<HistogramSplitter>splitter).tasks[0].node, shard,
        (<HistogramSplitter>splitter).row_gradients,
    )


cdef void _run_range_task(void* splitter, Py_ssize_t range_index, int thread) noexcept nogil:
    (<HistogramSplitter>splitter)._search_feature_range(
        &(<HistogramSplitter>splitter).feature_ranges[range_index], &(<HistogramSplitter>splitter).workspaces[thread]
    )
