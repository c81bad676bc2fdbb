"""Grows one tree by exact scans of sorted features, and decides which leaf is split next and on which thread.

Near the root, a node's features are searched in parallel. Deeper in the tree, each thread grows whole subtrees.
"""

from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint64_t
from libcpp.algorithm cimport pop_heap, push_heap, sort
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.exact.exact_splitter cimport ExactSplitter, ExactWorkspace, ExpandEntry, SubEstimatorParams
from treecore._core.exact.pending_nodes cimport NodeStore, PendingNode, build_tree, create_pending_node
from treecore._core.exact.sorted_rows cimport RowSlice
from treecore._core.runtime.primitives cimport double_to_bits
from treecore._core.runtime.thread_pool cimport choose_thread_count, is_cancelled, parallel_for
from treecore._core.split.criteria cimport ENTROPY
from treecore._core.split.search_types cimport SplitPolicy
from treecore._core.split.targets cimport Targets
from treecore._core.tree.builder cimport TreeBuilder
from treecore._core.tree.limits cimport GrowthLimits


cdef enum:  # An entry is one feature of one row.
    MIN_ENTRIES_PER_THREAD = 4096
    CANCELLATION_INTERVAL_ENTRIES = 2048
    SUBTREES_PER_THREAD = 4  # a subtree task starts with at most row_count / (SUBTREES_PER_THREAD * thread_count) rows


def grow_exact_tree(
    FeatureMatrix matrix not None, Targets targets not None, SplitPolicy policy, GrowthLimits limits, uint64_t seed,
    SubEstimatorParams sub_estimator, const uint8_t[::1] is_discounted not None, int thread_count,
):
    """Grow a tree, and return the arrays from which Tree is constructed.

    `targets` has an element for each row of `matrix`, and `is_discounted` for each feature. limits.min_samples_leaf
    and limits.max_features are positive.
    """
    if policy.multiway_categories:
        is_supported = policy.fractional_missing and targets.kind == ENTROPY
    else:
        is_supported = not (policy.fractional_missing or policy.use_gain_ratio or policy.size_is_weight)
    if not is_supported:
        raise ValueError(
            f"policy={policy} is not supported. multiway_categories requires fractional_missing and the criterion "
            "'entropy'; fractional_missing, use_gain_ratio and size_is_weight require multiway_categories."
        )
    thread_count = choose_thread_count(matrix.row_count * matrix.feature_count, MIN_ENTRIES_PER_THREAD, thread_count)
    cdef _ExactGrower grower = _ExactGrower(
        ExactSplitter(matrix, targets, policy, limits, seed, sub_estimator, is_discounted, thread_count)
    )
    cdef TreeBuilder tree = TreeBuilder()
    with nogil:
        grower.grow_tree(tree)
    grower = None  # free its memory before the arrays are copied
    return tree.release_arrays()


cdef bint _has_lower_priority(const ExpandEntry& a, const ExpandEntry& b) noexcept nogil:
    """Compare priorities rounded to 28 bits, so that mathematically equal gains tie. The earlier leaf wins a tie."""
    cdef int64_t first = double_to_bits(a.priority) + (1 << 23) >> 24
    cdef int64_t second = double_to_bits(b.priority) + (1 << 23) >> 24
    return first < second or (first == second and a.evaluation_order > b.evaluation_order)


cdef bint _has_more_rows(const ExpandEntry& a, const ExpandEntry& b) noexcept nogil:
    return a.rows.count + a.missing_rows.count > b.rows.count + b.missing_rows.count


cdef class _ExactGrower:
    cdef ExactSplitter splitter
    cdef ExactWorkspace* main  # the workspace of the calling thread
    cdef PendingNode* root
    cdef vector[ExpandEntry] queue  # best first: a heap of evaluated leaves; depth first: the roots of subtree tasks
    cdef atomic[int] next_subtree  # an index into `queue`

    def __init__(self, ExactSplitter splitter):
        self.splitter = splitter
        self.main = &splitter.workspaces[0]
        self.main.thread_count = splitter.workspaces.size()

    cdef int grow_tree(self, TreeBuilder tree) except -1 nogil:
        cdef vector[NodeStore*] stores
        parallel_for(_run_root_task, <void*>self, 1, 1)
        if self.splitter.limits.max_leaf_nodes < INT32_MAX:
            self.grow_best_first()
        else:
            self.grow_depth_first()
        for thread in range(self.splitter.workspaces.size()):
            stores.push_back(&self.splitter.workspaces[thread].store)
        build_tree(self.root, stores, tree)
        if not self.splitter.policy.fractional_missing:
            tree.set_default_branches()
        return 0

    cdef void push_root(self) noexcept nogil:
        self.main.stack.resize(1)
        cdef ExpandEntry* leaf = &self.main.stack[0]
        self.root = leaf.pending = create_pending_node(&self.main.store, NULL)
        leaf.sorted_rows = &self.splitter.root_rows
        leaf.rows = RowSlice(0, self.splitter.matrix.row_count)
        leaf.tie_key = self.splitter.sub_estimator.tie_seed

    cdef int grow_best_first(self) except -1 nogil:
        cdef Py_ssize_t new_leaf_count, evaluated_count = 0
        while True:
            while self.main.stack.size():
                if self.splitter.evaluate_leaf(self.main):
                    evaluated_count += 1
                    self.main.leaf.evaluation_order = evaluated_count
                    self.queue.push_back(self.main.leaf)
                    push_heap(self.queue.begin(), self.queue.end(), &_has_lower_priority)
            if self.queue.empty() or self.splitter.leaf_budget < 1:
                return 0
            pop_heap(self.queue.begin(), self.queue.end(), &_has_lower_priority)
            self.main.leaf = self.queue.back()
            self.queue.pop_back()
            new_leaf_count = self.splitter.count_new_leaves(self.main.leaf.split.feature)
            if new_leaf_count <= self.splitter.leaf_budget:
                self.splitter.leaf_budget -= new_leaf_count
                self.splitter.split_leaf(self.main)
            else:  # Evaluate the leaf again with the smaller budget. The stack has capacity, so this cannot allocate.
                self.main.stack.push_back(self.main.leaf)

    cdef int grow_depth_first(self) except -1 nogil:
        cdef int thread_count = self.main.thread_count
        cdef Py_ssize_t row_count = self.splitter.matrix.row_count, retained_row_count = 0
        cdef Py_ssize_t max_subtree_rows = row_count // (SUBTREES_PER_THREAD * thread_count)
        while self.main.stack.size():
            leaf = &self.main.stack.back()
            if thread_count == 1 or leaf.rows.count + leaf.missing_rows.count <= max_subtree_rows:
                if leaf.owner and (self.queue.empty() or self.queue.back().sorted_rows != leaf.sorted_rows):
                    retained_row_count += leaf.sorted_rows.row_count
                self.queue.push_back(leaf[0])
                self.main.stack.pop_back()
            elif self.splitter.evaluate_leaf(self.main):
                self.splitter.split_leaf(self.main)
            if retained_row_count > row_count:  # limit the memory of the SortedRows that queued subtrees keep alive
                self.grow_queued_subtrees()
                retained_row_count = 0
        return self.grow_queued_subtrees()

    cdef int grow_queued_subtrees(self) except -1 nogil:
        cdef int thread_count = self.main.thread_count
        sort(self.queue.begin(), self.queue.end(), &_has_more_rows)  # largest first balances the load
        self.next_subtree.store(0)
        parallel_for(_run_subtree_task, <void*>self, self.queue.size(), thread_count)
        self.queue.clear()
        self.main.thread_count = thread_count
        return 0

    cdef void grow_subtree(self, ExactWorkspace* workspace) noexcept nogil:
        cdef Py_ssize_t entry_count = 0
        cdef size_t base_size = workspace.stack.size()
        workspace.thread_count = 0
        workspace.stack.push_back(self.queue[self.next_subtree.fetch_add(1)])
        while workspace.stack.size() > base_size:
            if self.splitter.evaluate_leaf(workspace):
                self.splitter.split_leaf(workspace)
            entry_count += <Py_ssize_t>workspace.leaf.rows.count * self.splitter.matrix.feature_count
            if entry_count >= CANCELLATION_INTERVAL_ENTRIES:
                entry_count = 0
                if is_cancelled():
                    return


cdef void _run_root_task(void* grower, Py_ssize_t task, int thread) noexcept nogil:
    (<_ExactGrower>grower).push_root()


cdef void _run_subtree_task(void* grower, Py_ssize_t task, int thread) noexcept nogil:
    (<_ExactGrower>grower).grow_subtree(&(<_ExactGrower>grower).splitter.workspaces[thread])
