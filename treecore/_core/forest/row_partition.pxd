# Partitions the samples of a node by its best split.

from libc.stdint cimport INT32_MAX, int32_t
from libc.string cimport memcpy

from treecore._core.data.counting cimport VECTOR_LANES, round_up_to_lanes
from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL
from treecore._core.forest.category_order cimport CategoryBin
from treecore._core.forest.node_bins cimport NodeBins, gather_ranks
from treecore._core.forest.packed_tree cimport PackedSplit
from treecore._core.forest.quantized_targets cimport Sample
from treecore._core.forest.split_search cimport (
    ForestSplitter, derive_feature_key, draw_threshold_rank, find_last_left_bin, set_rank_source,
)
from treecore._core.forest.tree_buffers cimport PackedTreeBuffers, ThresholdNeighbors
from treecore._core.runtime.random cimport random_below
from treecore._core.tree.nodes cimport NO_BRANCH


cdef struct SamplePartition:
    int feature
    int left_count
    int missing_branch  # NO_BRANCH if the node has no missing values.
    ThresholdNeighbors neighbors


cdef inline SamplePartition partition_node(ForestSplitter* splitter, Sample* buffer) noexcept nogil:
    """Stably move the samples that go left to the front. splitter.best.bins is overwritten."""
    cdef NodeBins* best = splitter.best
    cdef Py_ssize_t count = splitter.quantized.sample_count
    cdef ThresholdNeighbors neighbors = _assign_branches(splitter, best, count)
    cdef int missing_branch = (not splitter.missing_goes_left) if best.has_missing else NO_BRANCH
    cdef int left_count = _partition_samples(splitter.samples, best.bins, count, buffer)
    return SamplePartition(best.feature, left_count, missing_branch, neighbors)


cdef inline ThresholdNeighbors _assign_branches(
    const ForestSplitter* splitter, NodeBins* best, Py_ssize_t count
) noexcept nogil:
    """Replace each of best.bins by the sample's *step*: sizeof(Sample) if it goes right, and 0 if it goes left.

    Return the rows with the highest rank on the left and the lowest on the right, ignoring missing values.
    """
    cdef const int32_t* ranks = best.ranks
    cdef int32_t* bins = best.bins
    cdef int32_t last_left_bin = find_last_left_bin(splitter)
    cdef int32_t max_right_bin = best.bin_count - 1 - splitter.missing_goes_left
    cdef int32_t i, is_above, missing_rank = best.missing_rank, left_rank = 0, right_rank = missing_rank
    cdef int32_t left_index = INT32_MAX, right_index = INT32_MAX
    cdef float fraction = -1
    # Masks replace the conditions, so that both loops are vectorized. Missing values are above every threshold.
    for i in range(<int32_t>round_up_to_lanes(count)):
        is_above = -(bins[i] > last_left_bin)
        left_rank = max(left_rank, ranks[i] & ~is_above)
        right_rank = min(right_rank, ranks[i] | (missing_rank & ~is_above))
        bins[i] = is_above & -(bins[i] <= max_right_bin) & <int32_t>sizeof(Sample)
    if splitter.params.features[best.feature].category_count != NOT_CATEGORICAL:
        return ThresholdNeighbors(0, 0, 0)
    for i in range(<int32_t>round_up_to_lanes(count)):
        left_index = min(left_index, i | -(ranks[i] != left_rank) & INT32_MAX)
        right_index = min(right_index, i | -(ranks[i] != right_rank) & INT32_MAX)
    if right_rank == missing_rank:
        return ThresholdNeighbors(0, -1, fraction)
    if splitter.params.has_random_thresholds:
        jitter = random_below(derive_feature_key(splitter, best), 0, 1024) / 1024.0
        fraction = (draw_threshold_rank(splitter, best) - left_rank + jitter) / (right_rank - left_rank)
    return ThresholdNeighbors(splitter.samples[left_index].row, splitter.samples[right_index].row, fraction)


cdef inline Py_ssize_t _partition_samples(
    Sample* samples, const int32_t* steps, Py_ssize_t count, Sample* right_buffer
) noexcept nogil:
    """Partition `samples` by the `steps` of _assign_branches, and return the number that go left."""
    cdef char* left = <char*>samples
    cdef char* right = <char*>right_buffer
    cdef Py_ssize_t block, i
    for block in range(<Py_ssize_t>(<size_t>count // VECTOR_LANES)):  # Blocks of a constant size are unrolled.
        for i in range(VECTOR_LANES):
            _move_sample(samples + block * VECTOR_LANES + i, steps[block * VECTOR_LANES + i], i, &left, &right)
        left += VECTOR_LANES * sizeof(Sample)
    for i in range(count & -VECTOR_LANES, count):
        _move_sample(samples + i, steps[i], 0, &left, &right)
        left += sizeof(Sample)
    memcpy(left, right_buffer, right - <char*>right_buffer)
    return <Sample*>left - samples


cdef inline void _move_sample(
    const Sample* source, Py_ssize_t step, Py_ssize_t offset, char** left, char** right
) noexcept nogil:
    """Write a sample to both sides, without a branch. The caller advances `left`, which a nonzero `step` cancels."""
    cdef Sample sample
    memcpy(&sample, source, sizeof(Sample))
    memcpy(left[0] + offset * sizeof(Sample), &sample, sizeof(Sample))
    memcpy(right[0], &sample, sizeof(Sample))
    left[0] -= step
    right[0] += step


cdef inline void record_categories(
    ForestSplitter* splitter, const Sample* samples, int sample_count, PackedSplit* split, PackedTreeBuffers* tree
) noexcept nogil:
    """Append the categories of the first child's samples to `tree`. Set gap_branch to 0 on a missing value."""
    cdef int32_t* ranks = splitter.best.ranks
    cdef CategoryBin* histogram = splitter.categories.histogram.data()  # Here `weight` is a 0/1 "seen" flag.
    cdef size_t i, start = tree.categories.size()
    set_rank_source(splitter.best, split.feature, &splitter.params, sample_count)
    gather_ranks(samples, sample_count, &splitter.best, 1)
    cdef int32_t category, missing_rank = splitter.best.missing_rank
    for i in range(<size_t>sample_count):
        category = ranks[i] & missing_rank
        if category == missing_rank:
            split.gap_branch = 0
        elif not histogram[category].weight:
            histogram[category].weight = 1
            tree.categories.push_back(category)
    for i in range(start, tree.categories.size()):
        histogram[tree.categories[i]].weight = 0
    split.n_levels = tree.categories.size() - start
