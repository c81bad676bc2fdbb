# Quantizes the weights and targets of a node's samples to the 32-bit integers that its histograms accumulate.
#
# A node inherits the quantization scale of its parent, and requantizes when rounding could decide its split. The
# quantized values only select splits: leaf values are computed from the original weights and targets.

from libc.math cimport M_LN2, fabs
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

from treecore._core.runtime.portable_math cimport compute_power_of_two_scale, round_half_even
from treecore._core.runtime.primitives cimport bit_length
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.split.criteria cimport POISSON, CriterionKind, get_target_scale


cdef enum:
    SUM_BITS = 29  # A sum must stay below 2**31, and rounding adds at most 1 for each of at most 2**30 samples.
    WEIGHT_BITS = 14  # The bit width of the mean quantized weight. In weight * target, the target gets the other bits.
    MIN_MEAN_WEIGHT = 1 << 10  # A node is requantized if its mean quantized weight is below this value.
    # A node is requantized if gain < MIN_GAIN_TO_NOISE_RATIO * sample_count / node_weight, in quantized units.
    # sample_count / node_weight is the order of magnitude of the gain that rounding errors alone produce.
    MIN_GAIN_TO_NOISE_RATIO = 1 << 14


# Two statistics that one 64-bit addition accumulates: the weights of two classes, or a weight and a weighted target.
# `first` is never negative. A histogram has one *plane* of pairs for each numeric target, or for each two classes.
cdef struct StatPair:
    int32_t first
    int32_t second


cdef struct Sample:  # A row that was drawn at least once for the current tree.
    StatPair stats  # The histogram contribution. With several targets or over two classes, `first` is the weight.
    int32_t row
    int32_t label  # The class index. In QuantizedTargets.sample_buffer, it is the plane index.


cdef struct ForestTargets:
    CriterionKind criterion
    int output_count
    const double* numeric_targets  # (row_count, output_count), or NULL for classification
    const double* scales  # (output_count,), or NULL if every target has scale 1
    const int32_t* classes  # (row_count,), or NULL for regression
    const double* weights  # (row_count,) weight * draw count, or NULL if Sample.stats holds the exact draw counts


cdef cppclass QuantizedTargets:  # The histogram contributions of the current node.
    int sample_count
    int plane_count
    int32_t class_mask  # All bits set if StatPair.second is a weight (classification), otherwise 0.
    bint is_label_the_plane  # Whether each sample adds only to plane `label`.
    const Sample* samples  # (sample_count,) if is_label_the_plane, otherwise (plane_count, sample_count)
    TaskVector[Sample] sample_buffer  # The storage of `samples` for several targets or more than two classes.
    TaskVector[int32_t] local_indices  # For each class, 1 + its index in present_classes. All 0 between nodes.
    TaskVector[int32_t] present_classes


cdef inline int32_t get_pair_weight(StatPair pair, int32_t class_mask) noexcept nogil:
    return pair.first + (pair.second & class_mask)


cdef inline double get_weight(const ForestTargets* targets, const Sample* sample) noexcept nogil:
    if targets.weights:
        return targets.weights[sample.row]
    return get_pair_weight(sample.stats, -(targets.classes != NULL))


cdef inline double get_target(const ForestTargets* targets, const Sample* sample, Py_ssize_t output) noexcept nogil:
    return targets.numeric_targets[<Py_ssize_t>sample.row * targets.output_count + output]


cdef inline bint is_node_pure(const ForestTargets* targets, const Sample* samples, int sample_count) noexcept nogil:
    """Return whether all samples have the same targets. In an impure node, the first comparison usually decides."""
    cdef Py_ssize_t i, output
    if targets.classes:
        for i in range(1, sample_count):
            if samples[i].label != samples[0].label:
                return False
        return True
    for output in range(targets.output_count):
        for i in range(1, sample_count):
            if get_target(targets, samples + i, output) != get_target(targets, samples, output):
                return False
    return True


cdef inline bint can_inherit_scale(const ForestTargets* targets) noexcept nogil:
    """Return whether a node can search with the quantized values of its parent."""
    return targets.classes or (targets.output_count == 1 and targets.criterion != POISSON)


cdef inline bint is_scale_too_coarse(
    const ForestTargets* targets, int sample_count, int32_t node_weight, double gain
) noexcept nogil:
    """Return whether rounding could have decided a split. `node_weight` and `gain` are in quantized units."""
    return (targets.weights and node_weight < <double>MIN_MEAN_WEIGHT * sample_count) or (
        targets.numeric_targets and gain * node_weight < <double>MIN_GAIN_TO_NOISE_RATIO * sample_count
    )


cdef inline double quantize_node(
    const ForestTargets* targets, Sample* samples, int sample_count, QuantizedTargets* quantized
) noexcept nogil:
    """Quantize a node's weights and targets, and return the factor that converts its gains to original units."""
    cdef double scale = 1, total_weight = 0
    cdef Sample* destination = quantized.sample_buffer.data() if targets.output_count > 1 else samples
    cdef Py_ssize_t i
    if targets.weights:
        for i in range(sample_count):
            total_weight += targets.weights[samples[i].row]
        scale = compute_power_of_two_scale(total_weight, min(SUM_BITS, bit_length(sample_count) + WEIGHT_BITS))
        for i in range(sample_count):
            samples[i].stats.first = max(1, <int32_t>round_half_even(targets.weights[samples[i].row] * scale))
    if targets.numeric_targets:
        return _quantize_numeric_targets(targets, samples, sample_count, destination) / scale
    if targets.output_count == 2:
        for i in range(sample_count):
            samples[i].stats.second = samples[i].stats.first * samples[i].label
            samples[i].stats.first -= samples[i].stats.second
    return 1 / scale


cdef inline double _quantize_numeric_targets(
    const ForestTargets* targets, const Sample* samples, Py_ssize_t sample_count, Sample* destination
) noexcept nogil:
    """Write (weight, weight * target) to `destination`, (output_count, sample_count), and return the gain scale.

    The first sample's target is subtracted from each target, so that a large common offset costs no precision. Poisson
    targets are not shifted, and a positive Poisson target is never rounded to 0.
    """
    cdef Py_ssize_t i, output
    cdef double origin, scale, value, absolute_sum = 0
    cdef bint is_poisson = targets.criterion == POISSON
    for output in range(targets.output_count):
        origin = 0 if is_poisson else get_target(targets, samples, output)
        scale = get_target_scale(targets.scales, output)
        for i in range(sample_count):
            absolute_sum += samples[i].stats.first * fabs((get_target(targets, samples + i, output) - origin) * scale)
    cdef double node_scale = compute_power_of_two_scale(absolute_sum, SUM_BITS)
    for output in range(targets.output_count):
        origin = 0 if is_poisson else get_target(targets, samples, output)
        scale = get_target_scale(targets.scales, output)
        for i in range(sample_count):
            value = samples[i].stats.first * ((get_target(targets, samples + i, output) - origin) * scale * node_scale)
            value = max(value, 1.0) if is_poisson and value else value
            destination[output * sample_count + i].stats = StatPair(
                samples[i].stats.first, <int32_t>round_half_even(value)
            )
    return (M_LN2 if is_poisson else 1 / node_scale) / node_scale / targets.output_count


cdef inline void prepare_node_targets(
    const ForestTargets* targets, const Sample* samples, int sample_count, QuantizedTargets* quantized
) noexcept nogil:
    """Set up `quantized` for a node whose samples are already quantized."""
    cdef bint fits_one_pair = targets.output_count <= (1 if targets.numeric_targets else 2)
    quantized.sample_count = sample_count
    quantized.plane_count = targets.output_count if targets.numeric_targets else 1
    quantized.class_mask = -(targets.classes != NULL)
    quantized.samples = samples if fits_one_pair else quantized.sample_buffer.data()
    if targets.classes and not fits_one_pair:
        _assign_class_planes(samples, quantized)
    quantized.is_label_the_plane = targets.classes and quantized.plane_count > 1


cdef inline void _assign_class_planes(const Sample* samples, QuantizedTargets* quantized) noexcept nogil:
    """Renumber the node's classes in order of appearance, so that absent classes need no histogram plane.

    The samples are written to quantized.sample_buffer, where `label` is the plane index instead of the class index.
    """
    cdef Sample* destination = quantized.sample_buffer.data()
    cdef int32_t* local_indices = quantized.local_indices.data()
    cdef int32_t* present_classes = quantized.present_classes.data()
    cdef int32_t local_index
    cdef uint64_t packed_stats
    cdef Py_ssize_t i, label, class_count = 0
    for i in range(quantized.sample_count):
        label = samples[i].label
        if not local_indices[label]:
            present_classes[class_count] = label
            class_count += 1
            local_indices[label] = class_count
        local_index = local_indices[label] - 1
        packed_stats = <uint64_t>samples[i].stats.first << 32 * (local_index & 1)  # Odd classes use `second`.
        memcpy(&destination[i].stats, &packed_stats, sizeof(StatPair))
        destination[i].label = local_index >> 1
    for i in range(class_count):
        local_indices[present_classes[i]] = 0
    quantized.plane_count = (class_count + 1) // 2
