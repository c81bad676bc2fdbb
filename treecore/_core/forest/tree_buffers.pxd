# Accumulates the arrays of a PackedTree during growth: leaf statistics, sampled leaf targets and thresholds.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libcpp.algorithm cimport sort

from treecore._core.data.cast_safety cimport make_cast_safe
from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.data.rounding_noise cimport ISOLATION_EXPONENT
from treecore._core.forest.packed_tree cimport PackedLeaf, PackedSplit
from treecore._core.forest.quantized_targets cimport ForestTargets, Sample, get_target, get_weight
from treecore._core.runtime.portable_math cimport compute_midpoint, count_significant_bits, power_of_two
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.split.criteria cimport GINI, compute_divergence, compute_entropy_term, get_target_scale


# For quantile prediction, a leaf keeps the targets of clip(row_count // ROWS_PER_DRAW, 1, MAX_DRAWS_PER_LEAF) rows.
cdef enum:
    ROWS_PER_DRAW = 8
    MAX_DRAWS_PER_LEAF = 32

cdef enum:
    PREFETCH_DISTANCE_SPLITS = 8


cdef cppclass PackedTreeBuffers:
    TaskVector[PackedSplit] splits
    TaskVector[PackedLeaf] leaves
    TaskVector[int32_t] categories
    TaskVector[int32_t] outputs
    TaskVector[double] values
    # Targets sampled from the impure leaves of a regression tree:
    TaskVector[int32_t] sampled_nodes
    TaskVector[double] sampled_targets


cdef struct ThresholdNeighbors:  # The rows whose values are nearest to a threshold on each side.
    int32_t left_row
    int32_t right_row  # Negative if only missing values go right.
    float fraction  # The position of the threshold between the two values, in [0, 1]. Negative for the midpoint.


cdef cppclass ForestLeafStats:
    TaskVector[double] class_weights  # All elements are 0 between leaves.
    # The result of compute_leaf_stats. The vectors have leaf.n_values valid elements.
    TaskVector[int32_t] outputs
    TaskVector[double] values
    PackedLeaf leaf


cdef inline void append_leaf(PackedTreeBuffers* tree, int node, ForestLeafStats* stats) noexcept nogil:
    stats.leaf.node = node
    tree.leaves.push_back(stats.leaf)
    for i in range(stats.leaf.n_values):
        tree.outputs.push_back(stats.outputs[i])
        tree.values.push_back(stats.values[i])


cdef inline void sample_leaf_targets(
    PackedTreeBuffers* tree, const ForestTargets* targets, const Sample* samples, PackedLeaf leaf, double offset
) noexcept nogil:
    """Sample at equal intervals of the leaf's cumulative weight, starting at the fraction `offset` of an interval."""
    cdef int draw, output, i = 0, draw_count = max(1, min(leaf.row_count // ROWS_PER_DRAW, <int>MAX_DRAWS_PER_LEAF))
    cdef double cumulative_weight = get_weight(targets, samples)
    for draw in range(draw_count):
        while cumulative_weight < (draw + offset) / draw_count * leaf.weight and i < leaf.row_count - 1:
            i += 1
            cumulative_weight += get_weight(targets, samples + i)
        tree.sampled_nodes.push_back(leaf.node)
        for output in range(targets.output_count):
            tree.sampled_targets.push_back(get_target(targets, samples + i, output))


cdef inline double sum_weights(const ForestTargets* targets, const Sample* samples, int count) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(count):
        total += get_weight(targets, samples + i)
    return total


cdef inline void compute_leaf_stats(
    const ForestTargets* targets, const Sample* samples, int count, bint is_pure, ForestLeafStats* stats
) noexcept nogil:
    """Compute the weight, impurity and values of a leaf from the unquantized weights and targets."""
    stats.leaf = PackedLeaf(sum_weights(targets, samples, count), 0, 0, count, 1)
    if targets.numeric_targets:
        _compute_means(targets, samples, count, stats)
    elif is_pure:
        stats.outputs[0], stats.values[0] = samples[0].label, 1
    else:
        _compute_probabilities(targets, samples, count, stats)


cdef inline void _compute_means(
    const ForestTargets* targets, const Sample* samples, int count, ForestLeafStats* stats
) noexcept nogil:
    cdef double origin, mean, total, scale, loss, total_loss = 0
    cdef int i, output
    for output in range(targets.output_count):
        origin = get_target(targets, samples, output)  # Summing differences makes the mean of a constant exact.
        total = 0
        for i in range(1, count):
            total += get_weight(targets, samples + i) * (get_target(targets, samples + i, output) - origin)
        mean = origin + total / stats.leaf.weight
        stats.outputs[output], stats.values[output] = output, mean
        scale = get_target_scale(targets.scales, output)
        for i in range(count):
            loss = compute_divergence(targets.criterion, get_target(targets, samples + i, output), mean, scale)
            total_loss += get_weight(targets, samples + i) * loss
    stats.leaf.n_values = targets.output_count
    stats.leaf.impurity = max(0.0, total_loss) / (stats.leaf.weight * targets.output_count)


cdef inline void _compute_probabilities(
    const ForestTargets* targets, const Sample* samples, int count, ForestLeafStats* stats
) noexcept nogil:
    """Write the classes in samples[:count], their probabilities and the impurity to `stats`.

    stats.class_weights, of shape (class_count,), is all zeros on entry and on return.
    """
    cdef double* class_weights = stats.class_weights.data()
    cdef int32_t* classes = stats.outputs.data()
    cdef double p, impurity = 0
    cdef int i, label, class_count = 0
    for i in range(count):
        classes[class_count] = label = samples[i].label
        class_count += class_weights[label] == 0
        class_weights[label] += get_weight(targets, samples + i)
    sort(classes, classes + class_count)
    for i in range(class_count):
        stats.values[i] = p = class_weights[classes[i]] / stats.leaf.weight
        class_weights[classes[i]] = 0
        impurity += p * (1 - p) if targets.criterion == GINI else -compute_entropy_term(p, NULL)
    stats.leaf.n_values = class_count
    stats.leaf.impurity = impurity


cdef inline void compute_thresholds(
    PackedTreeBuffers* tree, const ThresholdNeighbors* neighbors, FeatureMatrix matrix
) noexcept nogil:
    """Set the thresholds of a finished tree in one pass, so that the cache misses of the value reads overlap."""
    cdef PackedSplit* split
    cdef double low, high, threshold, fraction
    cdef size_t i, prefetch_index
    # The margin keeps a random threshold from separating values that differ only by rounding noise, and so share a
    # rank (see data/rounding_noise.pxd).
    cdef double margin = 4 * power_of_two(ISOLATION_EXPONENT)
    for i in range(tree.splits.size()):
        prefetch_index = min(i + PREFETCH_DISTANCE_SPLITS, tree.splits.size() - 1)
        matrix.prefetch_value(tree.splits[prefetch_index].feature, neighbors[prefetch_index].left_row)
        matrix.prefetch_value(tree.splits[prefetch_index].feature, max(0, neighbors[prefetch_index].right_row))
        split = &tree.splits[i]
        if split.n_levels >= 0:  # A categorical split.
            continue
        if neighbors[i].right_row < 0:
            split.threshold = INFINITY
            continue
        low = matrix.read_value(split.feature, neighbors[i].left_row)
        high = matrix.read_value(split.feature, neighbors[i].right_row)
        fraction = max(margin, min(<double>neighbors[i].fraction, 1 - margin))
        threshold = low * (1 - fraction) + high * fraction
        if not (neighbors[i].fraction >= 0 and low <= threshold < high):
            threshold = compute_midpoint(low, high)
        split.threshold = threshold = make_cast_safe(threshold, low, high)
        split.precision = count_significant_bits(threshold, min(threshold - low, high - threshold))
