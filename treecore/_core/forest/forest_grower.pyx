"""Grows the trees of a forest from a shared RankMatrix, each tree on one thread."""

import numpy as np

from cpython.buffer cimport PyBuffer_FillInfo
from libc.float cimport DBL_MIN
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from treecore._core.data.counting cimport VECTOR_LANES, round_up_to_lanes
from treecore._core.data.rank_matrix cimport RankMatrix
from treecore._core.forest.bootstrap cimport Sampling, check_rates, count_draws, derive_estimator_key
from treecore._core.forest.node_bins cimport MAX_BATCH_SIZE
from treecore._core.forest.node_nonzeros cimport reset_nonzeros
from treecore._core.forest.quantized_targets cimport ForestTargets, Sample, StatPair
from treecore._core.forest.split_search cimport ForestSplitParams, ForestSplitter
from treecore._core.forest.tree_buffers cimport PackedTreeBuffers, compute_thresholds
from treecore._core.forest.tree_growth cimport TreeGrowthState, grow_tree
from treecore._core.runtime.thread_pool cimport TaskVector, parallel_for
from treecore._core.runtime.views cimport view_uint32s
from treecore._core.split.category_discount cimport MAX_UNDISCOUNTED_CATEGORY_COUNT
from treecore._core.split.criteria cimport ABSOLUTE_ERROR
from treecore._core.split.targets cimport Targets
from treecore._core.tree.limits cimport GrowthLimits

from treecore._core.forest.packed_tree import LEAF_DTYPE, SPLIT_DTYPE

MAX_UNDISCOUNTED_CATEGORIES = MAX_UNDISCOUNTED_CATEGORY_COUNT


cdef extern from * nogil:
    """
    template <class T> void _ensure_size(std::vector<T>* items, size_t size)
    { if (items->size() < size) { *items = std::vector<T>(); items->resize(size + size / 64); } }
    """
    # Grow `items` to at least `size`, discarding its contents. The extra size / 64 elements avoid a reallocation for a
    # later tree that draws slightly more distinct rows.
    void _ensure_size[T](TaskVector[T]* items, size_t size)


cdef struct ForestTask:
    void* grower
    Py_ssize_t first_tree
    TreeGrowthState* states  # One state per thread.
    PackedTreeBuffers* trees


cdef class ForestGrower:
    """Grows the trees of a random forest or of extra-trees. Tree i depends only on the data, the seed and i.

    Parameters
    ----------
    ranks : RankMatrix
    targets : Targets
    limits : dict
        The fields of GrowthLimits. `min_gain` is multiplied by the total weight of each tree's sample.
    sampling : dict
        The fields of Sampling.
    rates : ndarray of shape (row_count,) or None
        The relative sampling rate of each row, or None for uniform sampling.
    is_discounted : ndarray of shape (feature_count,)
        Whether the gain of each feature is discounted for its number of categories.
    has_random_thresholds : bool
        Whether each feature has one random candidate threshold, as in extra-trees.
    balances_classes : bool
        Whether each tree's sample is reweighted so that all classes have the same total weight.
    """

    cdef RankMatrix ranks
    cdef Targets targets
    cdef GrowthLimits limits
    cdef Sampling sampling
    cdef const uint32_t[::1] rates
    cdef const uint8_t[::1] is_discounted
    cdef ForestSplitParams params
    cdef bint balances_classes

    def __init__(
        self, RankMatrix ranks not None, Targets targets not None, GrowthLimits limits, Sampling sampling,
        const uint32_t[::1] rates, const uint8_t[::1] is_discounted not None, bint has_random_thresholds,
        bint balances_classes,
    ):
        if targets.row_count != ranks.source.row_count or is_discounted.shape[0] != ranks.source.feature_count:
            raise ValueError("targets must have one element for each row, and is_discounted one for each feature.")
        if targets.kind == ABSOLUTE_ERROR or (balances_classes and targets.numeric_targets):
            raise ValueError("ForestGrower supports neither absolute error nor balances_classes with numeric targets.")
        if not (limits.min_samples_leaf >= 1 and limits.max_features >= 1 and 0 < sampling.n_draws <= 1 << 30):
            raise ValueError("min_samples_leaf and max_features must be at least 1, and n_draws from 1 to 2**30.")
        check_rates(rates, targets.row_count)
        self.ranks, self.targets, self.limits, self.sampling, self.rates = ranks, targets, limits, sampling, rates
        self.is_discounted, self.balances_classes = is_discounted, balances_classes
        self.params = ForestSplitParams(
            ranks.features.data(), ranks.records, ranks.record_size, targets.row_count, ranks.source.feature_count,
            limits.max_features, <int>limits.min_samples_leaf, has_random_thresholds, targets.kind, &is_discounted[0],
        )

    def grow_trees(self, Py_ssize_t first_tree, Py_ssize_t tree_count, int thread_count):
        """Grow `tree_count` trees from index `first_tree`, and return each one's PackedTree and LeafSamples fields."""
        cdef _TreeStorage storage = _TreeStorage()
        cdef vector[TreeGrowthState] states
        states.resize(max(1, min(thread_count, tree_count)))
        storage.trees.resize(tree_count)
        cdef ForestTask task = ForestTask(<void*>self, first_tree, states.data(), storage.trees.data())
        with nogil:
            parallel_for(_run_tree_task, &task, tree_count, states.size())
        return [storage.view_tree(&storage.trees[i], self.targets) for i in range(tree_count)]

    cdef void _grow_tree(self, Py_ssize_t index, TreeGrowthState* state, PackedTreeBuffers* result) noexcept nogil:
        cdef int sample_count = self._draw_samples(index, state)
        self._prepare_state(state, sample_count)
        state.tree = result[0]  # Copying the empty `result` clears state.tree's vectors and keeps their capacity.
        state.neighbors.clear()
        state.rng_key = derive_estimator_key(self.sampling, index)
        if grow_tree(state, sample_count):
            compute_thresholds(&state.tree, state.neighbors.data(), self.ranks.source)
            result[0] = state.tree  # A copy has no excess capacity.

    cdef int _draw_samples(self, Py_ssize_t tree_index, TreeGrowthState* state) noexcept nogil:
        """Fill state.samples with the rows that are drawn at least once, and return their count."""
        cdef Py_ssize_t row, sample_count = 0, row_count = self.targets.row_count
        cdef const int32_t* classes = self.targets.classes
        state.draw_counts.resize(row_count)
        cdef uint32_t[::1] counts = view_uint32s(state.draw_counts.data(), row_count)
        count_draws(self.sampling, tree_index, self.rates, counts)
        state.targets = ForestTargets(
            self.targets.kind, self.targets.value_count, self.targets.numeric_targets, self.targets.scales, classes,
            NULL,
        )
        state.min_gain = self.limits.min_gain * self._compute_weights(state) * (1 - 1e-6)  # Gains are float32.

        for row in range(row_count):
            sample_count += counts[row] != 0
        _ensure_size(&state.samples, sample_count + 1)
        cdef Sample* samples = state.samples.data()
        sample_count = 0
        for row in range(row_count):  # Branchless: a row that was not drawn is written and then overwritten.
            samples[sample_count] = Sample(StatPair(counts[row], 0), row, classes[row] if classes else 0)
            sample_count += counts[row] != 0
        return sample_count

    cdef double _compute_weights(self, TreeGrowthState* state) noexcept nogil:
        """Return the total weight of the tree's sample. Set state.targets.weights, unless weights are draw counts."""
        cdef Py_ssize_t row, row_count = self.targets.row_count
        cdef const int32_t* classes = self.targets.classes
        cdef TaskVector[double] class_weights
        cdef double total = 0
        cdef int class_count = 0
        if not (self.targets.weights or self.balances_classes):
            return self.sampling.n_draws
        state.weights.resize(row_count)
        cdef double* weights = state.weights.data()
        state.targets.weights = weights
        for row in range(row_count):
            weights[row] = state.draw_counts[row] * (self.targets.weights[row] if self.targets.weights else 1)
            total += weights[row]
        if self.balances_classes:
            class_weights.resize(self.targets.value_count)
            for row in range(row_count):
                class_count += weights[row] > 0 and class_weights[classes[row]] == 0
                class_weights[classes[row]] += weights[row]
            for row in range(row_count):
                if weights[row]:  # DBL_MIN keeps a positive weight from underflowing to 0.
                    weights[row] = max(weights[row] / class_weights[classes[row]] * (total / class_count), DBL_MIN)
        return total

    cdef void _prepare_state(self, TreeGrowthState* state, Py_ssize_t sample_count) noexcept nogil:
        """Set the parameters of `state`, and size its buffers for a tree of `sample_count` samples."""
        cdef ForestSplitter* splitter = &state.splitter
        cdef Py_ssize_t output_count = self.targets.value_count, max_category_count = 0
        cdef int i, feature_count = self.params.feature_count
        state.limits = self.limits
        splitter.params = self.params
        state.sparse.rows = self.ranks.sparse_rows
        if state.sparse.rows.row_starts:
            reset_nonzeros(&state.sparse.nonzeros, self.params.features, feature_count, self.params.row_count)
        _ensure_size(&state.partition_buffer, sample_count)
        if self.targets.numeric_targets and output_count > 1:
            _ensure_size(&splitter.quantized.sample_buffer, sample_count * output_count)
        elif output_count > 2:
            _ensure_size(&splitter.quantized.sample_buffer, sample_count)
        splitter.quantized.local_indices.resize(output_count)
        splitter.quantized.present_classes.resize(output_count + 1)
        state.stats.class_weights.resize(output_count)
        state.stats.outputs.resize(output_count + 1)
        state.stats.values.resize(output_count)

        splitter.feature_order.resize(feature_count)
        for i in range(feature_count):
            splitter.feature_order[i] = i
            max_category_count = max(max_category_count, self.params.features[i].category_count)
        splitter.categories.histogram.resize(max_category_count + 1)
        splitter.categories.present.resize(max_category_count + 2)
        splitter.categories.sorted_indices.resize(max_category_count + 1)
        splitter.categories.sort_keys.resize(3 * (max_category_count + 1))

        cdef Py_ssize_t size = round_up_to_lanes(sample_count)
        _ensure_size(&splitter.bin_buffer, 2 * size * (MAX_BATCH_SIZE + 1) + VECTOR_LANES)
        cdef int32_t* data = splitter.bin_buffer.data()
        data += -(<size_t>data // sizeof(int32_t)) % VECTOR_LANES  # Aligned vectors never straddle two cache lines.
        for i in range(MAX_BATCH_SIZE + 1):
            splitter.node_bins[i].ranks, splitter.node_bins[i].bins = data + 2 * i * size, data + (2 * i + 1) * size
        for i in range(MAX_BATCH_SIZE):
            splitter.batch[i] = &splitter.node_bins[i]
        splitter.best = &splitter.node_bins[MAX_BATCH_SIZE]


cdef void _run_tree_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef ForestTask* task = <ForestTask*>context
    (<ForestGrower>task.grower)._grow_tree(task.first_tree + index, &task.states[thread], &task.trees[index])


cdef class _TreeStorage:
    """Owns the grown trees, which NumPy arrays then reference without a copy."""

    cdef vector[PackedTreeBuffers] trees

    cdef tuple view_tree(self, PackedTreeBuffers* tree, Targets targets):
        sampled_nodes = self._view_array(tree.sampled_nodes.data(), tree.sampled_nodes.size(), np.int32)
        sampled_targets = self._view_array(tree.sampled_targets.data(), tree.sampled_targets.size(), np.float64)
        return (
            self._view_array(tree.splits.data(), tree.splits.size(), SPLIT_DTYPE),
            self._view_array(tree.leaves.data(), tree.leaves.size(), LEAF_DTYPE),
            self._view_array(tree.categories.data(), tree.categories.size(), np.int32),
            self._view_array(tree.outputs.data(), tree.outputs.size(), np.int32),
            self._view_array(tree.values.data(), tree.values.size(), np.float64),
            targets.kind,
        ), (sampled_nodes, sampled_targets.reshape(-1, targets.value_count))

    cdef _view_array(self, void* data, size_t count, dtype):
        cdef _ReadOnlyBuffer buffer = _ReadOnlyBuffer()
        buffer.owner = self
        buffer.data, buffer.size = data, count * np.dtype(dtype).itemsize
        return np.frombuffer(buffer, dtype) if count else np.empty(0, dtype)


cdef class _ReadOnlyBuffer:
    """Exposes `size` bytes at `data` through the buffer protocol, and keeps their owner alive."""

    cdef object owner
    cdef void* data
    cdef Py_ssize_t size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, True, flags)
