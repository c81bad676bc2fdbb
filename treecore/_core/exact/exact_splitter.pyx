"""Evaluates and splits the leaves of an exact tree.

CART, ID3 and C4.5 share this code, and therefore all growth limits. Their SplitPolicy selects the split search and the
treatment of missing values. Everything that may allocate runs inside a thread pool task, which turns a failed
allocation into MemoryError. A *subtree task* grows a whole subtree on one thread (see exact_grower.pyx).
"""

import numpy as np

from libcpp.algorithm cimport sort

from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL
from treecore._core.data.sorting cimport rank_all_features
from treecore._core.exact.branch_assignment cimport assign_by_category, assign_by_subset, assign_by_threshold
from treecore._core.exact.pending_nodes cimport create_pending_node, store_node_stats
from treecore._core.exact.sorted_rows cimport (
    get_entries, get_row_storage_size, is_constant, merge_entries, merge_rows, partition_entries, reindex_rows,
    set_row_storage,
)
from treecore._core.runtime.random cimport random_uint64, shuffle_next
from treecore._core.runtime.thread_pool cimport TaskFunction, parallel_for
from treecore._core.split.exact_search cimport find_binary_split, mark_subset_groups
from treecore._core.split.multiway_search cimport find_multiway_splits, has_enough_weight, select_by_gain_ratio
from treecore._core.split.search_types cimport (
    CATEGORICAL_FEATURE, DISCOUNTED_FEATURE, NUMERIC_FEATURE, NodeFeatures, SplitSearchParams, make_empty_split,
)


cdef enum:
    # A node with at least this many entries (rows * features) gets one task per feature. The thread count must not
    # affect the number of tasks, because the tasks determine the order in which nearly equal scores are compared.
    MIN_PARALLEL_ENTRIES = 1 << 14


cdef class ExactSplitter:
    def __init__(
        self, FeatureMatrix matrix not None, Targets targets not None, SplitPolicy policy, GrowthLimits limits,
        uint64_t seed, SubEstimatorParams sub_estimator, const uint8_t[::1] is_discounted not None, int thread_count,
    ):
        cdef Py_ssize_t i, row_count = matrix.row_count, feature_count = matrix.feature_count
        self.matrix = matrix
        self.targets = targets
        self.policy = policy
        self.limits = limits
        self.seed = seed
        self.sub_estimator = sub_estimator
        self.arena = arena = Arena()
        self.leaf_budget = limits.max_leaf_nodes - 1
        self.min_split_rows = 2
        if not policy.size_is_weight:
            self.min_split_rows = <int>min(max(limits.min_samples_split, 2 * limits.min_samples_leaf), row_count + 1)
        for i in range(feature_count):
            if matrix.columns[i].category_count == NOT_CATEGORICAL:
                self.feature_kinds.push_back(NUMERIC_FEATURE)
            else:
                self.feature_kinds.push_back(DISCOUNTED_FEATURE if is_discounted[i] else CATEGORICAL_FEATURE)
        if policy.use_gain_ratio:
            total_weight = np.sum(targets.arrays[1]) if targets.weights else row_count
            self.is_high_cardinality = _flag_high_cardinality_features(matrix, total_weight)

        self.root_rows.entries = <RankedRow*>arena.allocate(row_count * feature_count, sizeof(RankedRow))
        rank_all_features(matrix, self.root_rows.entries, thread_count)
        cdef void* storage = arena.allocate(get_row_storage_size(row_count, targets.record_size), sizeof(double))
        set_row_storage(&self.root_rows, <double*>storage, row_count, targets.record_size)
        self.root_rows.fractions = NULL
        for i in range(row_count):
            self.root_rows.matrix_rows[i] = i

        cdef Py_ssize_t buffer_size = 2 * row_count if policy.multiway_categories else row_count
        cdef bint is_multidimensional = targets.max_output_count > (1 if targets.numeric_targets else 2)
        self.workspaces.resize(thread_count)
        for i in range(thread_count):
            workspace = &self.workspaces[i]
            workspace.splitter = <void*>self
            workspace.store.thread = i
            workspace.store.node_count = 0
            workspace.partition_buffer = <RankedRow*>arena.allocate(buffer_size, sizeof(RankedRow))
            workspace.features = <int*>arena.allocate(feature_count, sizeof(int))
            workspace.splits = <SplitInfo*>arena.allocate(feature_count, sizeof(SplitInfo))
            workspace.search.buffer = <double*>arena.allocate(targets.max_output_count, 4 * sizeof(double))
            workspace.search.params = SplitSearchParams(
                policy, limits.min_samples_leaf, targets.value_count, is_multidimensional, sub_estimator.is_boosted
            )
            targets.allocate_node_stats(&workspace.stats)

    cdef int evaluate_leaf(self, ExactWorkspace* workspace) except -1 nogil:
        _run_tasks(_run_load_task, workspace, 1)
        if workspace.should_continue and workspace.unmerged_leaf.missing_rows.count:
            _run_feature_tasks(_run_merge_task, workspace, self.matrix.feature_count)
        workspace.unmerged_leaf.owner.reset()
        if workspace.should_continue:
            _select_features(self, workspace)
            _run_feature_tasks(_run_search_task, workspace, workspace.feature_count)
            _select_split(self, workspace)
        return workspace.should_continue

    cdef int split_leaf(self, ExactWorkspace* workspace) except -1 nogil:
        _run_tasks(_run_split_task, workspace, 1)
        if workspace.should_continue:
            _run_feature_tasks(_run_partition_task, workspace, self.matrix.feature_count)
        return 0


cdef void _load_leaf(ExactSplitter splitter, ExactWorkspace* workspace) noexcept nogil:
    """Pop a leaf, merge its missing_rows and store its statistics. Set should_continue if it may be split."""
    cdef ExpandEntry* leaf = &workspace.leaf
    cdef NodeStats* stats = &workspace.stats
    leaf[0] = workspace.unmerged_leaf = workspace.stack.back()
    workspace.stack.pop_back()
    if leaf.missing_rows.count:
        leaf.sorted_rows = new SortedRows()
        leaf.owner.reset(leaf.sorted_rows)
        merge_rows(
            workspace.unmerged_leaf.sorted_rows, leaf.rows, leaf.missing_rows, leaf.missing_fraction,
            splitter.targets.record_size, leaf.sorted_rows,
        )
        leaf.rows, leaf.missing_rows = RowSlice(0, leaf.sorted_rows.row_count), RowSlice(0, 0)
    cdef SortedRows* rows = leaf.sorted_rows
    workspace.should_continue = (
        splitter.targets.compute_node_stats(
            rows.matrix_rows, rows.fractions, rows.records, leaf.rows.start, leaf.rows.count, stats
        )
        and leaf.depth < splitter.limits.max_depth
        and leaf.rows.count >= splitter.min_split_rows
        and not (splitter.limits.min_impurity and stats.impurity <= splitter.limits.min_impurity)
        and (
            not splitter.policy.size_is_weight
            or has_enough_weight(stats, splitter.limits.min_samples_split, splitter.limits.min_samples_leaf)
        )
    )
    store_node_stats(leaf.pending, stats, &workspace.store)
    if workspace.should_continue and workspace.unmerged_leaf.missing_rows.count:
        rows.entry_storage.resize(rows.row_count * splitter.matrix.feature_count)
        rows.entries = rows.entry_storage.data()


cdef void _select_features(ExactSplitter splitter, ExactWorkspace* workspace) noexcept nogil:
    """List up to max_features non-constant features whose split fits leaf_budget, in tie-breaking order."""
    cdef const ExpandEntry* leaf = &workspace.leaf
    cdef RowSlice rows = leaf.rows  # a copy, which the stores to workspace.features cannot alias
    cdef int i, feature, count = 0
    cdef uint64_t rng_key
    for feature in range(splitter.matrix.feature_count):
        workspace.features[count] = feature
        is_varying = not is_constant(get_entries(leaf.sorted_rows, feature, rows))
        count += is_varying & (splitter.count_new_leaves(feature) <= splitter.leaf_budget)
    workspace.feature_count = min(count, splitter.limits.max_features)
    if count > workspace.feature_count:
        rng_key = random_uint64(random_uint64(splitter.seed, rows.start), leaf.depth)
        for i in range(workspace.feature_count):
            shuffle_next(workspace.features, count, i, rng_key)
        sort(workspace.features, workspace.features + workspace.feature_count)
    if splitter.sub_estimator.has_random_ties:
        for i in range(workspace.feature_count - 1):
            shuffle_next(workspace.features, workspace.feature_count, i, ~leaf.tie_key)


cdef void _search_features(ExactSplitter splitter, ExactWorkspace* workspace, int start, int thread) noexcept nogil:
    """Search the features of task `start`. find_binary_split writes only the best split, to splits[start]."""
    cdef int stop = _get_feature_stop(workspace, start)
    cdef NodeFeatures features = _get_node_features(workspace, start, stop, splitter.feature_kinds.data())
    cdef SplitWorkspace* search = &splitter.workspaces[thread].search
    if splitter.policy.multiway_categories:
        find_multiway_splits(&workspace.stats, &features, search, workspace.splits + start)
    else:
        find_binary_split(&workspace.stats, &features, search, workspace.splits + start)


cdef void _select_split(ExactSplitter splitter, ExactWorkspace* workspace) noexcept nogil:
    """Store the best of workspace.splits in the leaf. Set should_continue if its gain reaches min_gain."""
    cdef const NodeStats* stats = &workspace.stats
    cdef int i, split_count = workspace.feature_count if splitter.policy.multiway_categories else workspace.task_count
    cdef SplitInfo best = workspace.splits[0] if split_count else make_empty_split()
    if splitter.policy.use_gain_ratio:
        best = select_by_gain_ratio(stats, workspace.splits, split_count, splitter.is_high_cardinality.data())
    else:
        for i in range(1, split_count):
            if workspace.splits[i].score > best.score + stats.tolerance:
                best = workspace.splits[i]
    cdef double gain = max(0.0, best.score - stats.base_score)
    workspace.leaf.split = best
    workspace.leaf.priority = gain * stats.gain_scale
    if not splitter.policy.use_gain_ratio:  # undo the categorical discount, which only serves to compare splits
        gain += best.penalty * stats.weight
    workspace.leaf.gain = gain * stats.gain_scale
    workspace.should_continue = (
        best.feature >= 0 and (gain + stats.tolerance) * stats.gain_scale >= splitter.limits.min_gain
    )


cdef void _apply_split(ExactSplitter splitter, ExactWorkspace* workspace) noexcept nogil:
    cdef ExpandEntry* leaf = &workspace.leaf
    cdef SortedRows* rows = leaf.sorted_rows
    cdef BranchAssignment* assignment = &workspace.assignment
    cdef const RankedRow[::1] entries = get_entries(rows, leaf.split.feature, leaf.rows)
    leaf.pending.node.feature = leaf.split.feature
    leaf.pending.node.gain = leaf.gain
    assignment.pending = leaf.pending
    assignment.rows = rows
    assignment.has_missing_branch = False
    assignment.offsets.clear()
    assignment.offsets.push_back(leaf.rows.start)
    if splitter.feature_kinds[leaf.split.feature] == NUMERIC_FEATURE:
        assign_by_threshold(assignment, entries, leaf.split, splitter.policy, splitter.matrix)
    elif splitter.policy.multiway_categories:
        assign_by_category(assignment, entries, splitter.matrix, &workspace.store)
    else:  # other leaves may have overwritten workspace.stats since `leaf` was evaluated
        workspace.should_continue = splitter.targets.compute_node_stats(
            rows.matrix_rows, NULL, rows.records, leaf.rows.start, leaf.rows.count, &workspace.stats
        )
        if not workspace.should_continue:  # the fit was cancelled
            return
        features = _get_node_features(workspace, 0, 0, splitter.feature_kinds.data())
        mark_subset_groups(&workspace.stats, &features, &workspace.search, leaf.split)
        assign_by_subset(assignment, entries, &workspace.search, splitter.matrix, &workspace.store)
    reindex_rows(rows, assignment.offsets.data(), assignment.offsets.size() - 1, workspace.partition_buffer)
    _push_children(splitter, workspace)


cdef void _push_children(ExactSplitter splitter, ExactWorkspace* workspace) noexcept nogil:
    """Push the children, and set should_continue if any may be split. Otherwise the partition can be skipped."""
    cdef const int* offsets = workspace.assignment.offsets.data()
    cdef bint has_missing = workspace.assignment.has_missing_branch
    cdef int branch, child_count = workspace.assignment.offsets.size() - 1 - has_missing
    cdef size_t base_size = workspace.stack.size()
    cdef const SortedRows* rows = workspace.leaf.sorted_rows
    cdef PendingNode* parent = workspace.leaf.pending
    cdef const double* weights = splitter.targets.weights
    cdef double known_weight = _sum_weights(weights, rows, offsets[0], offsets[child_count]) if has_missing else 0
    workspace.should_continue = has_missing
    for branch in range(child_count - 1, -1, -1):
        workspace.stack.push_back(workspace.leaf)
        child = &workspace.stack.back()
        parent.first_child = child.pending = create_pending_node(&workspace.store, parent.first_child)
        child.depth += 1
        child.tie_key = random_uint64(child.tie_key, branch)
        child.rows = RowSlice(offsets[branch], offsets[branch + 1] - offsets[branch])
        if has_missing:
            child.missing_rows = RowSlice(offsets[child_count], offsets[child_count + 1] - offsets[child_count])
            child.missing_fraction = _sum_weights(weights, rows, offsets[branch], offsets[branch + 1]) / known_weight
            # The child with the largest weight is popped last, and frees the parent's SortedRows. So a SortedRows
            # stays allocated only while a child with at most half of the parent's weight is being grown.
            if child.missing_fraction > workspace.stack[base_size].missing_fraction:
                child[0], workspace.stack[base_size] = workspace.stack[base_size], child[0]
        elif not workspace.should_continue:
            workspace.should_continue = (
                child.depth < splitter.limits.max_depth
                and child.rows.count >= splitter.min_split_rows
                and splitter.targets.has_distinct_targets(rows.matrix_rows + child.rows.start, child.rows.count)
            )


cdef double _sum_weights(const double* weights, const SortedRows* rows, int start, int stop) noexcept nogil:
    cdef double total = 0
    for i in range(start, stop):
        total += (weights[rows.matrix_rows[i]] if weights else 1) * (rows.fractions[i] if rows.fractions else 1)
    return total


cdef list _flag_high_cardinality_features(FeatureMatrix matrix, double total_weight):
    """Flag the features that C4.5's average gain excludes: those with category_count >= 0.3 * total_weight.

    If that applies to all features, none is flagged.
    """
    flags = [matrix.columns[i].category_count >= 0.3 * total_weight - 1e-6 for i in range(matrix.feature_count)]
    return [False] * len(flags) if all(flags) else flags


cdef inline NodeFeatures _get_node_features(
    const ExactWorkspace* workspace, int start, int stop, const uint8_t* kinds
) noexcept nogil:
    cdef const SortedRows* rows = workspace.leaf.sorted_rows
    cdef const RankedRow* entries = rows.entries + workspace.leaf.rows.start
    return NodeFeatures(workspace.features + start, stop - start, kinds, entries, rows.row_count)


cdef inline int _run_tasks(TaskFunction function, ExactWorkspace* workspace, int task_count) except -1 nogil:
    """Run the tasks on the thread pool. Inside a subtree task, call them directly, which cannot raise."""
    if workspace.thread_count:
        return parallel_for(function, workspace, task_count, workspace.thread_count)
    for task in range(task_count):
        function(workspace, task, workspace.store.thread)
    return 0


cdef inline int _run_feature_tasks(TaskFunction function, ExactWorkspace* workspace, int feature_count) except -1 nogil:
    cdef Py_ssize_t entry_count = <Py_ssize_t>workspace.leaf.rows.count * feature_count
    workspace.feature_count = feature_count
    workspace.task_count = feature_count if entry_count >= MIN_PARALLEL_ENTRIES else 1
    return _run_tasks(function, workspace, workspace.task_count)


cdef inline int _get_feature_stop(const ExactWorkspace* workspace, int task) noexcept nogil:
    """Return the end of a task's feature range, which starts at `task`."""
    return workspace.feature_count if workspace.task_count == 1 else task + 1


cdef void _run_load_task(void* workspace, Py_ssize_t task, int thread) noexcept nogil:
    _load_leaf(<ExactSplitter>(<ExactWorkspace*>workspace).splitter, <ExactWorkspace*>workspace)


cdef void _run_split_task(void* workspace, Py_ssize_t task, int thread) noexcept nogil:
    _apply_split(<ExactSplitter>(<ExactWorkspace*>workspace).splitter, <ExactWorkspace*>workspace)


cdef void _run_search_task(void* workspace, Py_ssize_t task, int thread) noexcept nogil:
    _search_features(<ExactSplitter>(<ExactWorkspace*>workspace).splitter, <ExactWorkspace*>workspace, task, thread)


cdef void _run_merge_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef ExactWorkspace* workspace = <ExactWorkspace*>context
    cdef const ExpandEntry* source = &workspace.unmerged_leaf
    for feature in range(task, _get_feature_stop(workspace, task)):
        merge_entries(source.sorted_rows, feature, source.rows, source.missing_rows, workspace.leaf.sorted_rows)


cdef void _run_partition_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef ExactWorkspace* workspace = <ExactWorkspace*>context
    cdef RankedRow* buffer = (<ExactSplitter>workspace.splitter).workspaces[thread].partition_buffer
    cdef const int* offsets = workspace.assignment.offsets.data()
    cdef int feature, branch_count = workspace.assignment.offsets.size() - 1
    for feature in range(task, _get_feature_stop(workspace, task)):
        partition_entries(workspace.leaf.sorted_rows, feature, offsets, branch_count, buffer)
