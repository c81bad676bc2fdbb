"""C4.5's error-based pruning.

The *estimated errors* of a leaf are an upper confidence limit on its training errors. From the bottom up, each subtree
is replaced if that increases its estimated errors by less than ERROR_TOLERANCE: either by a leaf, or by the child with
the largest weight, which then receives all rows of the subtree (subtree raising).

Threads process the large nodes one depth at a time: first top-down, to partition their rows, and then bottom-up, to
prune them. One thread prunes the entire subtree of a small node, or of a node that has rows with a missing value for
its split feature. MIN_LARGE_NODE_ROWS and LARGE_NODE_DIVISOR define which nodes are large.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libcpp.algorithm cimport copy_n, lower_bound, sort
from libcpp.vector cimport vector

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.prune.error_estimates cimport ErrorEstimator, add_class_weight, finish_leaf, get_weight_tolerance
from treecore._core.prune.linked_tree cimport LinkedNode, link_nodes, write_nodes
from treecore._core.prune.row_routing cimport RowRouter, RowSpan, WeightedRow, push_rows, route_rows
from treecore._core.runtime.portable_math cimport portable_log
from treecore._core.runtime.thread_pool cimport TaskDeque, TaskVector, is_cancelled, parallel_for
from treecore._core.tree.builder cimport TreeBuilder
from treecore._core.tree.nodes cimport LEAF, convert_to_leaf, make_empty_leaf
from treecore._core.tree.validated_tree cimport ValidatedTree


# The simpler tree is chosen if it has at most this many more estimated errors.
cdef double ERROR_TOLERANCE = 0.1 + get_weight_tolerance()

cdef enum:
    # A node is large if it has more than max(MIN_LARGE_NODE_ROWS, row_count // LARGE_NODE_DIVISOR) rows. This limit
    # must not depend on thread_count, because it determines the order in which weights are summed.
    MIN_LARGE_NODE_ROWS = 1024
    LARGE_NODE_DIVISOR = 128


cdef struct PruningFrame:  # an item of the explicit stack that replaces recursion
    LinkedNode* node  # NULL for a branch that no row has taken before
    RowSpan span
    RowSpan missing  # the parent's rows with a missing value, which are yet to be added to `span`
    double missing_fraction  # the factor for the weights of the rows in `missing`
    size_t stack_size  # the size of RowRouter.rows when the frame starts
    bint are_children_pruned


def prune_error_based(
    tree, FeatureMatrix matrix not None, const int32_t[::1] labels not None, const double[::1] weights,
    double confidence, double z, bint subtree_raising, int thread_count,
):
    """Return the arrays of the pruned tree. `z` is the standard normal quantile of 1 - confidence.

    `tree` must be the C4.5 tree that was grown on `matrix`, `labels` and `weights`.
    """
    cdef Py_ssize_t row
    cdef _PruningScheduler scheduler = _PruningScheduler()
    scheduler.tree = ValidatedTree(tree, matrix.feature_count)
    class_count = np.max(labels) + 1
    pruners = [_Pruner(matrix, class_count, confidence, z, subtree_raising) for _ in range(max(1, thread_count))]
    for pruner in pruners:
        scheduler.pruners.push_back(<void*>pruner)
    scheduler.rows.reserve(matrix.row_count)
    for row in range(matrix.row_count):
        scheduler.rows.push_back(WeightedRow(row, labels[row], 1 if weights is None else weights[row]))
    cdef TreeBuilder pruned_tree = TreeBuilder()
    with nogil:
        scheduler.prune_tree()
        write_nodes(scheduler.nodes.data(), pruned_tree)
    return pruned_tree.release_arrays()


cdef class _PruningScheduler:
    """Distributes the nodes of each depth among the threads."""

    cdef ValidatedTree tree
    cdef TaskVector[LinkedNode] nodes
    cdef vector[WeightedRow] rows  # the rows of each large node are contiguous
    cdef vector[void*] pruners  # a _Pruner for each thread
    cdef vector[PruningFrame] frontier  # the frames of the current depth

    cdef int prune_tree(self) except -1 nogil:
        cdef vector[vector[PruningFrame]] bottom_up_frames  # the frames at each depth
        parallel_for(_run_link_task, <void*>self, 1, 1)  # TaskVectors may grow only inside a task
        cdef RowSpan all_rows = RowSpan(0, self.rows.size())
        self.frontier.push_back(PruningFrame(self.nodes.data(), all_rows, RowSpan(0, 0), 0, 0, False))
        while self.frontier.size():
            parallel_for(_run_frame_task, <void*>self, self.frontier.size(), self.pruners.size())
            bottom_up_frames.resize(bottom_up_frames.size() + 1)
            self.collect_deferred_frames(&bottom_up_frames.back())
        while bottom_up_frames.size():
            self.frontier.swap(bottom_up_frames.back())
            bottom_up_frames.pop_back()
            parallel_for(_run_frame_task, <void*>self, self.frontier.size(), self.pruners.size())
        return 0

    cdef int collect_deferred_frames(self, vector[PruningFrame]* parent_frames) except -1 nogil:
        """Move the deferred frames of large nodes to `parent_frames`, and those of their children to `frontier`."""
        self.frontier.clear()
        for thread in range(self.pruners.size()):
            frames = &(<_Pruner>self.pruners[thread]).deferred_frames
            for i in range(frames.size()):
                (parent_frames if frames[0][i].are_children_pruned else &self.frontier).push_back(frames[0][i])
            frames.clear()
        return 0


cdef void _run_link_task(void* scheduler, Py_ssize_t index, int thread) noexcept nogil:
    link_nodes((<_PruningScheduler>scheduler).tree.buffers, &(<_PruningScheduler>scheduler).nodes)


cdef void _run_frame_task(void* scheduler, Py_ssize_t index, int thread) noexcept nogil:
    cdef void* pruner = (<_PruningScheduler>scheduler).pruners[thread]
    cdef WeightedRow* rows = (<_PruningScheduler>scheduler).rows.data()
    (<_Pruner>pruner).run_frame((<_PruningScheduler>scheduler).frontier[index], rows)


cdef class _Pruner:
    """The pruning algorithm, with the workspace of one thread."""

    cdef FeatureMatrix matrix
    cdef int class_count, max_branch_count
    cdef bint subtree_raising
    cdef RowRouter router
    cdef ErrorEstimator estimator
    cdef TaskDeque[LinkedNode] new_leaves  # leaves for categories that reach a node only after subtree raising
    cdef TaskVector[PruningFrame] stack, deferred_frames

    def __init__(self, FeatureMatrix matrix, int class_count, double confidence, double z, bint subtree_raising):
        self.matrix = matrix
        self.class_count = class_count
        self.subtree_raising = subtree_raising
        self.estimator.log_confidence = portable_log(confidence)
        self.estimator.z = z
        self.max_branch_count = max(2, max([matrix.columns[i].category_count for i in range(matrix.feature_count)]))

    cdef void run_frame(self, PruningFrame frame, WeightedRow* all_rows) noexcept nogil:
        """Prune a subtree on a copy of its rows. For a large node, only partition the rows and defer the other work."""
        cdef RowSpan span = frame.span
        cdef size_t i, row_limit = max(<Py_ssize_t>MIN_LARGE_NODE_ROWS, self.matrix.row_count // LARGE_NODE_DIVISOR)
        self.router.by_branch.resize(<size_t>self.max_branch_count + 1)
        self.estimator.class_weights.resize(self.class_count)
        self.router.rows.resize(span.count)
        copy_n(all_rows + span.start, span.count, self.router.rows.data())
        frame.span.start = 0
        frame.stack_size = span.count
        self.process_frame(frame)
        if span.count > row_limit and not (frame.are_children_pruned or frame.node.has_missing):
            copy_n(self.router.rows.data(), span.count, all_rows + span.start)
            for i in range(self.stack.size()):
                self.stack[i].span.start += span.start
                self.deferred_frames.push_back(self.stack[i])
            self.stack.clear()
        while self.stack.size() and not is_cancelled():
            self.process_frame(self.pop_frame())

    cdef void process_frame(self, PruningFrame frame) noexcept nogil:
        """Do one step of the post-order traversal: expand a node on its first visit, and prune it on its second."""
        if frame.are_children_pruned:
            self.prune_node(frame)
            return
        self.update_node_stats(frame.node, frame.span)
        if frame.node.data.kind != LEAF:
            frame.are_children_pruned = True
            self.stack.push_back(frame)
            frame.node.has_missing = self.push_children(frame.node, frame.span, True)

    cdef void prune_node(self, PruningFrame frame) noexcept nogil:
        """Keep a node whose children are pruned, make it a leaf, or replace it with its child of the largest weight."""
        cdef LinkedNode* node = frame.node
        cdef LinkedNode* largest_child = node.children[0]
        node.subtree_errors = 0
        for i in range(node.children.size()):
            node.subtree_errors += node.children[i].subtree_errors
            if node.children[i].data.weight > largest_child.data.weight - get_weight_tolerance():
                largest_child = node.children[i]
        cdef double raised_errors = INFINITY
        if self.subtree_raising and largest_child.data.kind != LEAF:
            raised_errors = self.estimate_raised_errors(node, largest_child, frame.span)
        if node.leaf_errors < min(node.subtree_errors, raised_errors) + ERROR_TOLERANCE:
            node.data = convert_to_leaf(node.data)
            node.subtree_errors = node.leaf_errors
        elif raised_errors < node.subtree_errors + ERROR_TOLERANCE:
            largest_child.span_in_parent = node.span_in_parent
            node[0] = largest_child[0]
            frame.are_children_pruned = False  # the raised subtree is pruned again, with its new rows
            self.stack.push_back(frame)

    cdef double estimate_raised_errors(self, LinkedNode* parent, LinkedNode* child, RowSpan span) noexcept nogil:
        """Return the estimated errors of the subtree `child` if it received all rows of `parent`, which are `span`.

        Without missing values, the child's own rows stay in their leaves, so only the other rows are routed.
        """
        cdef size_t start = child.span_in_parent.start, stop = start + child.span_in_parent.count
        cdef RowSpan before = RowSpan(span.start, start), after = RowSpan(span.start + stop, span.count - stop)
        if not parent.has_missing:
            increase = self.estimate_errors(child, push_rows(&self.router, before, after, 1), True)
            if increase < INFINITY:
                return child.subtree_errors + increase
        return self.estimate_errors(child, span, False)

    cdef double estimate_errors(self, LinkedNode* node, RowSpan span, bint is_incremental) noexcept nogil:
        """Return the estimated errors of the subtree `node` for the rows in `span`, without modifying it.

        If `is_incremental`, those rows come in addition to the subtree's own. The result is then the increase in
        estimated errors, or infinity if a row has a missing value for the feature of a split that it reaches.
        """
        cdef size_t i, base_size = self.stack.size()
        cdef double errors = 0
        self.stack.push_back(PruningFrame(node, span, RowSpan(0, 0), 0, self.router.rows.size(), False))
        while self.stack.size() > base_size:
            frame = self.pop_frame()
            node = frame.node
            if node != NULL and node.data.kind != LEAF:
                has_missing = self.push_children(node, frame.span, False) or node.has_missing
                if is_incremental and has_missing:
                    self.stack.resize(base_size)
                    return INFINITY
                continue
            if is_incremental and node != NULL:
                errors -= node.subtree_errors
                for i in range(node.labels.size()):
                    add_class_weight(&self.estimator, node.labels[i], node.class_weights[i])
            self.add_rows_to_estimator(frame.span)
            errors += finish_leaf(&self.estimator)
        return errors

    cdef inline PruningFrame pop_frame(self) noexcept nogil:
        """Pop a frame, free the rows of the finished frames, and merge frame.missing into frame.span."""
        cdef PruningFrame frame = self.stack.back()
        self.stack.pop_back()
        self.router.rows.resize(frame.stack_size)
        if frame.missing.count:
            frame.span = push_rows(&self.router, frame.span, frame.missing, frame.missing_fraction)
            frame.missing = RowSpan(0, 0)
            frame.stack_size = self.router.rows.size()
        return frame

    cdef bint push_children(self, LinkedNode* node, RowSpan span, bint updates_tree) noexcept nogil:
        """Push a frame for each branch that the rows in `span` take, and return whether some have a missing value.

        If `updates_tree`, a branch without a child gets a new leaf, and each child records its span_in_parent.
        """
        cdef LinkedNode* child
        cdef size_t i, index, stack_size = self.router.rows.size()
        route_rows(&self.router, &node.data, span, self.matrix)
        for i in range(self.router.branches.size()):
            rows = self.router.branches[i]
            child = NULL
            branches = node.branches.data()
            index = lower_bound(branches, branches + node.branches.size(), rows.branch) - branches
            if index < node.branches.size() and node.branches[index] == rows.branch:
                child = node.children[index]
            elif updates_tree:
                self.new_leaves.resize(self.new_leaves.size() + 1)
                child = &self.new_leaves.back()
                child.data = make_empty_leaf()
                node.branches.insert(node.branches.begin() + index, rows.branch)
                node.children.insert(node.children.begin() + index, child)
            if updates_tree:
                child.span_in_parent = RowSpan(rows.span.start - span.start, rows.span.count)
            fraction = rows.weight / self.router.non_missing_weight
            self.stack.push_back(PruningFrame(child, rows.span, self.router.missing, fraction, stack_size, False))
        return self.router.missing.count

    cdef void update_node_stats(self, LinkedNode* node, RowSpan span) noexcept nogil:
        """Set the node's row count, class weights and estimated errors from the rows in `span`."""
        cdef TaskVector[int32_t]* labels = &self.estimator.labels
        self.add_rows_to_estimator(span)
        sort(labels.data(), labels.data() + labels.size())
        node.labels = labels[0]
        node.class_weights.clear()
        node.data.row_count = span.count
        node.data.weight = 0
        for i in range(labels.size()):
            node.class_weights.push_back(self.estimator.class_weights[node.labels[i]])
            node.data.weight += node.class_weights.back()
        node.leaf_errors = node.subtree_errors = finish_leaf(&self.estimator)

    cdef inline void add_rows_to_estimator(self, RowSpan span) noexcept nogil:
        for i in range(span.start, span.start + span.count):
            add_class_weight(&self.estimator, self.router.rows[i].label, self.router.rows[i].weight)
