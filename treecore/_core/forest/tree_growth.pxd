# Grows one tree of a forest on one thread.
#
# Splits are searched on weights and targets that are quantized to integers (see quantized_targets.pxd). A node's bins
# are *coarse* if bins_per_rank < 1, so that a bin can hold several distinct values. *Refining* a split searches again
# with finer bins around its threshold (see refine_split in split_search.pxd).

from libc.stdint cimport INT32_MAX, uint32_t, uint64_t
from libcpp.algorithm cimport pop_heap, push_heap

from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL
from treecore._core.forest.packed_tree cimport PackedSplit
from treecore._core.forest.quantized_targets cimport (
    ForestTargets, Sample, prepare_node_targets, can_inherit_scale, is_node_pure, is_scale_too_coarse, quantize_node,
)
from treecore._core.forest.row_partition cimport SamplePartition, partition_node, record_categories
from treecore._core.forest.sparse_search cimport SparseSplitWorkspace, find_sparse_split
from treecore._core.forest.split_scores cimport INVALID_SCORE
from treecore._core.forest.split_search cimport ForestSplitter, find_dense_split, refine_split, reset_search
from treecore._core.forest.tree_buffers cimport (
    ForestLeafStats, PackedTreeBuffers, ThresholdNeighbors, append_leaf, compute_leaf_stats, sample_leaf_targets,
    sum_weights,
)
from treecore._core.runtime.primitives cimport bits_to_float
from treecore._core.runtime.random cimport random_uint64, random_uniform
from treecore._core.runtime.thread_pool cimport TaskVector, is_cancelled
from treecore._core.tree.limits cimport GrowthLimits


cdef enum:
    CANCELLATION_CHECK_INTERVAL = 1 << 16  # The work between two calls of is_cancelled, in samples * features.
    # A split is *strong*, and is refined, if
    #     gain >= impurity_per_sample * (NOISE_GAIN_ROWS + sample_count / STRONG_SPLIT_DIVISOR).
    # A split on noise rarely gains as much as the first term. The second term is a fixed fraction of the node's total
    # impurity.
    NOISE_GAIN_ROWS = 16
    STRONG_SPLIT_DIVISOR = 8
    # impurity_per_sample is estimated from the node's first IMPURITY_SAMPLE_SIZE samples. Only nodes with
    # bins_per_rank < 1 need the estimate, and they have more than IMPURITY_SAMPLE_SIZE samples.
    IMPURITY_SAMPLE_SIZE = 16


cdef struct NodeCandidate:  # A node that is not yet a split or a leaf.
    Sample* samples  # (sample_count,), a range of TreeGrowthState.samples
    int sample_count
    int index
    int depth
    int constant_count  # The number of features known to be constant.
    double gain_scale  # Converts quantized gains to original units.
    # Set by _evaluate_node:
    double gain
    SamplePartition partition


cdef cppclass TreeGrowthState:  # The state of one thread, reused for all of its trees.
    ForestTargets targets
    GrowthLimits limits
    uint64_t rng_key
    double min_gain  # limits.min_gain times the total weight.
    TaskVector[uint32_t] draw_counts  # The number of times that each row was sampled.
    TaskVector[double] weights  # The storage of targets.weights.
    TaskVector[Sample] samples  # The samples of each node are contiguous and in row order.
    TaskVector[Sample] partition_buffer
    TaskVector[NodeCandidate] stack  # The nodes to evaluate.
    TaskVector[NodeCandidate] heap  # The evaluated nodes of best-first growth, ordered by gain.
    ForestSplitter splitter
    SparseSplitWorkspace sparse
    ForestLeafStats stats
    PackedTreeBuffers tree
    TaskVector[ThresholdNeighbors] neighbors  # One element per split.
    char[128] padding  # Prevents false sharing.


cdef inline bint grow_tree(TreeGrowthState* state, int sample_count) noexcept nogil:
    """Grow state.tree depth-first, or best-first if max_leaf_nodes is set. Return False if the fit is cancelled."""
    cdef bint is_best_first = state.limits.max_leaf_nodes < INT32_MAX
    cdef Py_ssize_t work_since_check = 0
    cdef NodeCandidate node
    node.index = node.depth = node.constant_count = 0
    node.samples, node.sample_count = state.samples.data(), sample_count
    node.gain_scale = quantize_node(&state.targets, node.samples, sample_count, &state.splitter.quantized)
    state.stack.push_back(node)
    while state.stack.size():
        node = state.stack.back()
        state.stack.pop_back()
        if _evaluate_node(state, &node):
            if is_best_first:
                node.constant_count = 0  # Other subtrees will reorder splitter.feature_order.
                state.heap.push_back(node)
                push_heap(state.heap.data(), state.heap.data() + state.heap.size(), &_has_lower_priority)
            else:
                _split_node(state, &node)
        if state.heap.size() and not state.stack.size():
            _split_best_node(state)
        work_since_check += <Py_ssize_t>node.sample_count * state.limits.max_features
        if work_since_check >= CANCELLATION_CHECK_INTERVAL:
            work_since_check = 0
            if is_cancelled():
                return False
    return True


cdef inline bint _has_lower_priority(const NodeCandidate& a, const NodeCandidate& b) noexcept nogil:
    return a.gain < b.gain or (a.gain == b.gain and a.index > b.index)


cdef inline void _split_best_node(TreeGrowthState* state) noexcept nogil:
    """Split the node with the highest gain. If max_leaf_nodes is reached, make every node in the heap a leaf."""
    if <int>state.tree.splits.size() + 1 < state.limits.max_leaf_nodes:
        pop_heap(state.heap.data(), state.heap.data() + state.heap.size(), &_has_lower_priority)
        _split_node(state, &state.heap.back())
        state.heap.pop_back()
    else:
        for i in range(state.heap.size()):
            _finalize_leaf(state, &state.heap[i], False)
        state.heap.clear()


cdef inline bint _evaluate_node(TreeGrowthState* state, NodeCandidate* node) noexcept nogil:
    """Partition the node's samples by its best split and return True, or make it a leaf and return False."""
    cdef ForestSplitter* splitter = &state.splitter
    cdef bint is_pure = is_node_pure(&state.targets, node.samples, node.sample_count)
    if not is_pure and _is_within_limits(state, node):
        _find_best_split(state, node)
        if splitter.best_score != INVALID_SCORE and node.gain >= state.min_gain * splitter.gain_factor:
            node.partition = partition_node(splitter, state.partition_buffer.data())
            return True
    _finalize_leaf(state, node, is_pure)
    return False


cdef inline void _find_best_split(TreeGrowthState* state, NodeCandidate* node) noexcept nogil:
    """Search with the parent's quantization scale, requantize if it is unsuitable, and refine a strong split."""
    cdef ForestSplitter* splitter = &state.splitter
    cdef const ForestTargets* targets = &state.targets
    cdef bint needs_new_scale = node.depth and not can_inherit_scale(targets)
    splitter.samples = node.samples
    splitter.rng_key = random_uint64(state.rng_key, node.index)
    if not needs_new_scale:
        _search_features(state, node)
        needs_new_scale = node.depth and splitter.best_score != INVALID_SCORE and is_scale_too_coarse(
            targets, node.sample_count, splitter.node_weight, bits_to_float(splitter.best_score)
        )
    if needs_new_scale:
        node.gain_scale = quantize_node(targets, node.samples, node.sample_count, &splitter.quantized)
        _search_features(state, node)
    # Without a stopping rule, refinement is unnecessary: the tree is fully grown, so later splits separate the samples
    # that a coarse threshold put on the wrong side.
    if _has_stopping_rule(&state.limits) and splitter.best_score != INVALID_SCORE and splitter.best.bins_per_rank < 1:
        if _is_strong_split(state, node):
            refine_split(splitter)
    node.gain = bits_to_float(splitter.best_score) * node.gain_scale


cdef inline void _search_features(TreeGrowthState* state, NodeCandidate* node) noexcept nogil:
    prepare_node_targets(&state.targets, node.samples, node.sample_count, &state.splitter.quantized)
    reset_search(&state.splitter)
    if state.sparse.rows.row_starts:
        node.constant_count = find_sparse_split(&state.splitter, &state.sparse, node.constant_count)
    else:
        node.constant_count = find_dense_split(&state.splitter, node.constant_count)


cdef inline bint _has_stopping_rule(const GrowthLimits* limits) noexcept nogil:
    return (
        limits.min_samples_leaf > 1 or limits.min_samples_split > 2 or limits.min_gain > 0 or limits.min_impurity > 0
        or min(limits.max_depth, limits.max_leaf_nodes) < INT32_MAX
    )


cdef inline bint _is_strong_split(TreeGrowthState* state, const NodeCandidate* node) noexcept nogil:
    """Return whether the gain suggests a discontinuity in the target, where a few misassigned samples matter."""
    compute_leaf_stats(&state.targets, node.samples, IMPURITY_SAMPLE_SIZE, False, &state.stats)
    cdef double impurity_per_sample = state.stats.leaf.impurity * state.stats.leaf.weight / IMPURITY_SAMPLE_SIZE
    cdef double gain = bits_to_float(state.splitter.best_score) * node.gain_scale
    return gain >= impurity_per_sample * (NOISE_GAIN_ROWS + node.sample_count / <double>STRONG_SPLIT_DIVISOR)


cdef inline bint _is_within_limits(TreeGrowthState* state, const NodeCandidate* node) noexcept nogil:
    cdef const GrowthLimits* limits = &state.limits
    if node.depth >= limits.max_depth or node.sample_count < max(limits.min_samples_split, 2 * limits.min_samples_leaf):
        return False
    if limits.min_impurity:
        compute_leaf_stats(&state.targets, node.samples, node.sample_count, False, &state.stats)
        return state.stats.leaf.impurity > limits.min_impurity
    return True


cdef inline void _finalize_leaf(TreeGrowthState* state, const NodeCandidate* node, bint is_pure) noexcept nogil:
    compute_leaf_stats(&state.targets, node.samples, node.sample_count, is_pure, &state.stats)
    append_leaf(&state.tree, node.index, &state.stats)
    if not is_pure and state.targets.numeric_targets != NULL:
        offset = random_uniform(random_uint64(state.rng_key, -1), node.index)
        sample_leaf_targets(&state.tree, &state.targets, node.samples, state.stats.leaf, offset)


cdef inline void _split_node(TreeGrowthState* state, const NodeCandidate* node) noexcept nogil:
    """Append the split of an evaluated node to the tree, and push its children on the stack."""
    cdef PackedSplit split = PackedSplit(0, node.index, node.partition.feature, -1, node.partition.missing_branch, 0)
    cdef NodeCandidate left = node[0], right = node[0]
    left.sample_count = node.partition.left_count
    right.samples += left.sample_count
    right.sample_count -= left.sample_count
    if state.splitter.params.features[split.feature].category_count != NOT_CATEGORICAL:
        # The split lists the categories of the child with less weight. Categories that are absent from the node then
        # go to the child with more weight, and so do missing values if the node has none.
        left_weight = sum_weights(&state.targets, left.samples, left.sample_count)
        if left_weight > sum_weights(&state.targets, right.samples, right.sample_count):
            left, right = right, left
        split.gap_branch = 1
        record_categories(&state.splitter, left.samples, left.sample_count, &split, &state.tree)
    left.index, right.index = 2 * state.tree.splits.size() + 1, 2 * state.tree.splits.size() + 2
    left.depth = right.depth = node.depth + 1
    state.tree.splits.push_back(split)
    state.neighbors.push_back(node.partition.neighbors)
    state.stack.push_back(right)
    state.stack.push_back(left)
