# The Gini, squared error, entropy and Poisson scans over the prefix sums of one feature.
#
# scores[b] is the gain of sending bins 0 to b left, in quantized units. It is stored as the bits of a non-negative
# float, which have the same order as integers, so that the maximum is a vectorized integer reduction. Every scan is
# branchless over a multiple of VECTOR_LANES bins; `& -VECTOR_LANES` tells the compiler that there is no remainder.
#
# A *plane* holds one StatPair per bin: a weight and a weighted target, or the weights of two classes. See
# histograms.pxd for the layout, and quantized_targets.pxd for the quantization.

from libc.stdint cimport INT32_MAX, int32_t

from treecore._core.data.counting cimport VECTOR_LANES, round_up_to_lanes
from treecore._core.forest.histograms cimport PrefixPlanes
from treecore._core.forest.node_bins cimport MAX_BINS
from treecore._core.forest.quantized_targets cimport StatPair, get_pair_weight
from treecore._core.runtime.portable_math cimport portable_log2
from treecore._core.runtime.primitives cimport float_to_bits
from treecore._core.split.criteria cimport ENTROPY, POISSON, CriterionKind


cdef enum:
    INVALID_SCORE = -1  # All bits set, so that OR-ing it into a score rejects the split.


cdef struct CriterionParams:
    CriterionKind criterion
    int32_t class_mask
    int min_samples_leaf
    float gain_factor


cdef inline int32_t score_splits(
    const StatPair[:, ::1] sums,  # IN: prefix sums, (planes, bins)
    PrefixPlanes planes, CriterionParams params,
    int32_t[::1] scores,  # OUT: (bins,)
) noexcept nogil:
    """Score the split after each bin, and return the maximum score."""
    if params.criterion == ENTROPY or params.criterion == POISSON:
        return _scan_entropy(sums, planes, params, scores)
    # Constant arguments compile to a separate loop for each case.
    if planes.plane_count == 1 and planes.count_plane == 0:
        return _scan_squared_error(sums, PrefixPlanes(planes.bin_count, 1, 0, 0), params, scores, False)
    if planes.plane_count == 1:
        return _scan_squared_error(sums, planes, params, scores, False)
    return _scan_squared_error(sums, planes, params, scores, True)


cdef inline int find_first_score(const int32_t[::1] scores, Py_ssize_t stop, int32_t score) noexcept nogil:
    """Return the first index of `score` in scores[:stop], by a vectorized minimum instead of an early exit."""
    cdef int32_t i, first_index = INT32_MAX
    for i in range(<int32_t>round_up_to_lanes(stop)):
        first_index = min(first_index, i | -(scores[i] != score) & INT32_MAX)
    return first_index


cdef inline int32_t _scan_squared_error(
    const StatPair[:, ::1] sums, PrefixPlanes planes, CriterionParams params, int32_t[::1] scores, bint is_multiplane
) noexcept nogil:
    """Score by squared error, or by Gini impurity, which is the squared error of the class indicators.

    The gain is the sum over outputs of (L * W_R - R * W_L)**2 / (W_L * W_R * W), where L and R are the output's
    sums on each side, W_L and W_R are the weights of the sides, and W is the weight of the node.
    """
    cdef float[MAX_BINS] other_numerators  # The sum over the planes after the first.
    cdef Py_ssize_t i, plane, stop = planes.bin_count & -VECTOR_LANES
    cdef Py_ssize_t weight_plane = planes.weight_plane if is_multiplane else 0
    cdef int32_t left_weight, score, max_score = INVALID_SCORE
    cdef int32_t weight = get_pair_weight(sums[weight_plane, stop - 1], params.class_mask)
    cdef int32_t size = get_pair_weight(sums[planes.count_plane, stop - 1], params.class_mask)
    cdef StatPair total = sums[0, stop - 1]
    cdef float gain, gain_factor = params.gain_factor / weight
    if is_multiplane:
        for plane in range(1, planes.plane_count):
            for i in range(stop):
                left_weight = get_pair_weight(sums[weight_plane, i], params.class_mask)
                gain = _compute_numerator(sums[plane, i], sums[plane, stop - 1], left_weight, weight)
                other_numerators[i] = gain if plane == 1 else other_numerators[i] + gain
    for i in range(stop):
        left_weight = get_pair_weight(sums[weight_plane, i], params.class_mask)
        gain = _compute_numerator(sums[0, i], total, left_weight, weight)
        if is_multiplane:
            gain += other_numerators[i]
        gain = gain / (<float>left_weight * <float>(weight - left_weight)) * gain_factor
        scores[i] = score = float_to_bits(gain) | _reject_small_leaf(sums[planes.count_plane, i], size, params)
        max_score = max(max_score, score)
    return max_score


cdef inline int32_t _reject_small_leaf(StatPair left, int32_t node_size, CriterionParams params) noexcept nogil:
    """Return INVALID_SCORE if either side is smaller than min_samples_leaf, otherwise 0."""
    cdef int32_t left_size = get_pair_weight(left, params.class_mask)
    return -(min(left_size, node_size - left_size) < params.min_samples_leaf)


cdef inline float _compute_numerator(StatPair left, StatPair total, int32_t left_weight, int32_t weight) noexcept nogil:
    """Return the sum of (L * W_R - R * W_L)**2 over `first` and `second`.

    _scan_squared_error defines the symbols. In regression, `first` is the weight itself, so its term is 0.
    """
    cdef float w_left = left_weight, w_right = weight - left_weight
    cdef float first = <float>left.first * w_right - <float>(total.first - left.first) * w_left
    cdef float second = <float>left.second * w_right - <float>(total.second - left.second) * w_left
    return first * first + second * second


cdef inline int32_t _scan_entropy(
    const StatPair[:, ::1] sums, PrefixPlanes planes, CriterionParams params, int32_t[::1] scores
) noexcept nogil:
    """Score by entropy or Poisson deviance.

    For both, the gain is the sum of S * log2(S / W) over the outputs and the two sides, minus the same sum for the
    node. S is an output's sum and W is the weight.
    """
    cdef double[MAX_BINS] gains, weights
    cdef Py_ssize_t i, output, stop = planes.bin_count & -VECTOR_LANES
    cdef int32_t max_score = INVALID_SCORE
    cdef int32_t size = get_pair_weight(sums[planes.count_plane, stop - 1], params.class_mask)
    cdef double left, total, node_term
    cdef double zero_term = -1e300 if params.criterion == POISSON else 0  # A Poisson leaf must not predict 0.
    for i in range(stop):
        gains[i] = 0
        weights[i] = get_pair_weight(sums[planes.weight_plane, i], params.class_mask)
    for output in range(2 * planes.plane_count):
        total = _get_output_sum(sums, output, stop - 1)
        if not total or (params.criterion == POISSON and not output % 2):  # For Poisson, `first` is the weight.
            continue
        node_term = _compute_log_term(total, weights[stop - 1], 0)
        for i in range(stop):
            left = _get_output_sum(sums, output, i)
            gains[i] += (
                _compute_log_term(left, weights[i], zero_term)
                + _compute_log_term(total - left, weights[stop - 1] - weights[i], zero_term)
            ) - node_term
    for i in range(stop):
        scores[i] = float_to_bits(<float>max(0.0, gains[i]) * params.gain_factor)
        scores[i] |= _reject_small_leaf(sums[planes.count_plane, i], size, params) | -(gains[i] < -1e200)
        max_score = max(max_score, scores[i])
    return max_score


cdef inline int32_t _get_output_sum(const StatPair[:, ::1] sums, size_t output, Py_ssize_t bin_index) noexcept nogil:
    """Return `first` for an even output and `second` for an odd one, by indexing instead of a conditional."""
    return (<const int32_t*>&sums[output // 2, bin_index])[output % 2]


cdef inline double _compute_log_term(double total, double weight, double zero_term) noexcept nogil:
    cdef double term = total * portable_log2(max(total, 1.0) / max(weight, 1.0))
    return term if total else zero_term
