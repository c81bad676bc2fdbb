"""Split search on the gradient histogram of one feature, whose last bin holds the missing values.

The numeric and the categorical search write the prefix sums of a sequence of bins to `prefix_sums`. Element i then
holds the sums of the left child of split candidate i, and _scan_candidates selects the best candidate.

newton.pxd defines the *score* and the *gain bound*, an upper bound on the score that needs no division. A *packed word*
holds a bin's gradient sum, hessian sum and row count in 64 bits (data/quantized_gradients.pxd).
"""

from libc.math cimport fabs
from libc.string cimport memcpy, memset

from treecore._core.data.quantized_gradients cimport (
    QuantizedSum, add_bins, add_sums, convert_to_bin, get_row_count, read_hessian, read_row_count, subtract_bins,
)
from treecore._core.data.sorting cimport rank_values
from treecore._core.runtime.portable_math cimport int64_to_double
from treecore._core.runtime.primitives cimport bits_to_double, double_to_bits
from treecore._core.runtime.views cimport view_int32s, view_int64s
from treecore._core.split.histogram_view cimport get_bins, get_words, view_sums
from treecore._core.split.newton cimport check_gain_bound, compute_split_score, compute_value_score, make_gain_bound
from treecore._core.tree.nodes cimport NO_BRANCH


cdef enum:
    MAX_FINELY_SORTED_CATEGORIES = 32  # With more categories in a node, the sort keys are smoothed and truncated.
    # The number of undiscounted categories in a node, if the feature has over 2 * trusted_levels categories in total.
    STRICT_UNDISCOUNTED_COUNT = 4
    UNROLLED_BINS = 8
    CANDIDATES_PER_BLOCK = 16  # the number of candidates that the gain bound rejects together


cdef struct ChildSums:
    double gradient
    double hessian


cdef bint find_numeric_split(
    HistogramView histogram, HistogramBin total, const SplitParams* params, int constraint, double min_score,
    const ScanWorkspace* workspace, HistogramSplitInfo* split,
) noexcept nogil:
    """Write the best threshold to `split`. A threshold with a score <= `min_score` may be skipped.

    `constraint` is 1 if leaf values must not decrease with the feature, -1 if they must not increase, and otherwise 0.
    Return False if no threshold leaves params.min_leaf_rows rows in both children.
    """
    if histogram.is_packed:
        return _find_threshold(get_words(histogram), total, params, constraint, min_score, workspace, split)
    return _find_threshold(get_bins(histogram), total, params, constraint, min_score, workspace, split)


cdef inline bint _find_threshold(
    QuantizedSum[::1] bins, HistogramBin total, const SplitParams* params, int constraint, double min_score,
    const ScanWorkspace* workspace, HistogramSplitInfo* split,
) noexcept nogil:
    cdef QuantizedSum[::1] prefix_sums = view_sums(<QuantizedSum*>workspace.prefix_sums, workspace.capacity)
    cdef HistogramBin missing = convert_to_bin(bins[bins.shape[0] - 1], params.scales)
    cdef int nonempty_count = _compute_prefix_sums(bins, prefix_sums)
    cdef int count = _subsample_thresholds(prefix_sums, nonempty_count, params.max_thresholds, params.threshold_offset)
    cdef HistogramSplitInfo other
    # Missing values go right first. The last candidate then separates them from all other values.
    cdef bint is_splittable = _scan_candidates(
        prefix_sums, count, HistogramBin(0, 0), total, params, constraint, get_min_tied_score(min_score), workspace,
        split,
    )
    if missing.hessian_and_count:
        min_score = get_min_tied_score(max(min_score, split.score))
        is_splittable |= _scan_candidates(
            prefix_sums, count, missing, total, params, constraint, min_score, workspace, &other
        )
        split.missing_branch, other.missing_branch = 1, 0
        if split.score < get_min_tied_score(other.score) or (other.score and other.position < split.position):
            split[0] = other
    if split.score and split.position == count - 1:
        split.position = bins.shape[0] - 2
    elif split.score:
        index = _get_sampled_index(split.position, count, nonempty_count, params.threshold_offset)
        split.position = _find_nonempty_bin(bins, index)
    return is_splittable or count < nonempty_count


cdef void find_categorical_split(
    HistogramView histogram, HistogramBin total, const SplitParams* params, const ScanWorkspace* workspace,
    HistogramSplitInfo* split, int32_t* category_bins,
) noexcept nogil:
    """Write the best subset split to `split`, and its bins to `category_bins`. `histogram` must not be packed.

    The candidates are the prefixes of the categories sorted by mean gradient, which include the best subset. Categories
    with fewer than params.min_category_rows rows stay together in the right child. A feature with many categories
    overfits, so its gain is discounted by _compute_gain_factor.
    """
    cdef HistogramBin[::1] bins = get_bins(histogram)
    cdef HistogramBin[::1] prefix_sums = view_sums(workspace.prefix_sums, workspace.capacity)
    cdef int32_t[::1] candidate_bins = view_int32s(workspace.candidate_bins, workspace.capacity)
    cdef int i, count = _list_candidate_bins(bins, params, candidate_bins), missing_bin = histogram.bin_count - 1
    cdef double max_gain = _compute_sort_keys(bins, candidate_bins, count, total, params, workspace.order)
    cdef double gain_factor = _compute_gain_factor(count, histogram.bin_count - 2, max_gain, params)
    split.score = 0
    if not (count and gain_factor > 0):
        return
    rank_values(workspace.order, count, workspace.sort_buffer)
    cdef HistogramBin sums = HistogramBin(0, 0)
    for i in range(count):
        category_bins[i] = candidate_bins[workspace.order[i].row]
        prefix_sums[i] = sums = add_bins(sums, bins[category_bins[i]])
    _scan_candidates(prefix_sums, count, HistogramBin(0, 0), total, params, 0, 0, workspace, split)
    split.position += 1
    split.category_count = count
    cdef HistogramSplitInfo other
    if sums.hessian_and_count != total.hessian_and_count:
        # Also try the rare categories together with each prefix. If that is better, the suffix becomes the left child.
        _scan_candidates(prefix_sums, count, subtract_bins(total, sums), total, params, 0, 0, workspace, &other)
        if split.score < get_min_tied_score(other.score):
            split.score = other.score
            split.left_sums = subtract_bins(total, other.left_sums)
            split.position = count - 1 - other.position
            for i in range(split.position):
                category_bins[i] = category_bins[other.position + 1 + i]
        split.category_count = split.position
    cdef double node_score = compute_node_score(total, params)
    split.score = node_score + gain_factor * (split.score - node_score) if split.score else 0
    split.missing_branch = 1 if bins[missing_bin].hessian_and_count else NO_BRANCH
    for i in range(split.position):
        if category_bins[i] == missing_bin:
            split.missing_branch = 0


cdef inline double _compute_gain_factor(
    int node_category_count, int feature_category_count, double max_gain, const SplitParams* params
) noexcept nogil:
    """Return the fraction of `max_gain` that is not explained by noise in the categories beyond trusted_levels.

    A high-cardinality feature also overfits in small nodes, where few of its categories remain, so strict_factor
    discounts the categories beyond STRICT_UNDISCOUNTED_COUNT. The lower bound on strict_factor,
    STRICT_UNDISCOUNTED_COUNT / node_category_count, keeps the splits through which trees find interactions.
    """
    cdef double factor = _discount_noise(node_category_count - params.max_undiscounted_categories, max_gain, params)
    if feature_category_count <= 2 * <int64_t>params.max_undiscounted_categories:
        return factor
    cdef double strict_factor = _discount_noise(node_category_count - STRICT_UNDISCOUNTED_COUNT, max_gain, params)
    return min(factor, max(strict_factor, STRICT_UNDISCOUNTED_COUNT / <double>node_category_count))


cdef inline double _discount_noise(int discounted_count, double max_gain, const SplitParams* params) noexcept nogil:
    return 1 - params.noise_gain * discounted_count / max_gain if discounted_count > 0 else 1


cdef inline int _list_candidate_bins(
    const HistogramBin[::1] bins, const SplitParams* params, int32_t[::1] candidate_bins
) noexcept nogil:
    """List the categories with at least params.min_category_rows rows, and any missing values. Return their count."""
    cdef int i, count = 0, count_bits = params.scales.count_bits, missing_bin = bins.shape[0] - 1
    cdef int64_t min_row_count = params.min_category_rows
    for i in range(missing_bin - 1):  # The bin before the missing values pools the rare categories.
        candidate_bins[count] = i
        count += get_row_count(bins[i], count_bits) >= min_row_count
    candidate_bins[count] = missing_bin
    return count + (bins[missing_bin].hessian_and_count != 0)


cdef inline double _compute_sort_keys(
    const HistogramBin[::1] bins, const int32_t[::1] candidate_bins, int count, HistogramBin total,
    const SplitParams* params, RankedRow* keys,
) noexcept nogil:
    """Write each candidate's sort key to `keys` as a double. Return the gain of giving each candidate its own leaf."""
    cdef int i, count_bits = params.scales.count_bits
    cdef double gain = 0, mean = get_gradient(total) / (get_hessian(total, count_bits) + 1)
    # If is_coarse, keys of categories with small hessians shrink toward the mean, and 8-bit mantissas speed up sorting.
    cdef bint is_coarse = count > MAX_FINELY_SORTED_CATEGORIES
    cdef double smoothing = 1 + (get_hessian(total, count_bits) / count if is_coarse else 0)
    cdef int64_t key_mask = -(<int64_t>1 << (44 if is_coarse else 20))
    for i in range(count):
        hessian = get_hessian(bins[candidate_bins[i]], count_bits)
        deviation = get_gradient(bins[candidate_bins[i]]) - mean * hessian
        gain += deviation * deviation / (hessian + 1)
        key = bits_to_double(double_to_bits(deviation / (hessian + smoothing)) & key_mask)
        memcpy(&keys[i], &key, sizeof(double))
    return gain


cdef inline Py_ssize_t _compute_prefix_sums(
    const QuantizedSum[::1] bins,  # IN
    QuantizedSum[::1] prefix_sums,  # OUT
) noexcept nogil:
    """Write the prefix sum at each non-empty bin but the missing values', and return the number of those bins."""
    cdef Py_ssize_t i, j, count = 0, stop = bins.shape[0] - 1
    cdef QuantizedSum sums
    memset(&sums, 0, sizeof(sums))
    # Invariant: the first `count` prefix sums are final. An empty bin is written too, and then overwritten.
    for i in range(stop // UNROLLED_BINS):
        for j in range(UNROLLED_BINS):
            count += _extend_prefix(&sums, bins[i * UNROLLED_BINS + j], &prefix_sums[count])
    for i in range(stop - stop % UNROLLED_BINS, stop):
        count += _extend_prefix(&sums, bins[i], &prefix_sums[count])
    return count


cdef inline bint _extend_prefix(QuantizedSum* sums, QuantizedSum value, QuantizedSum* out) noexcept nogil:
    """Add `value` to `sums`, copy the result to `out`, and return whether `value` has any rows."""
    out[0] = sums[0] = add_sums(sums[0], value)
    return _has_rows(value)


cdef inline int _subsample_thresholds(
    QuantizedSum[::1] prefix_sums, int count, int max_thresholds, double offset
) noexcept nogil:
    """Keep `max_thresholds` evenly spaced candidates and the last one, and return the new candidate count."""
    if not 0 < max_thresholds < count - 1:
        return count
    for i in range(max_thresholds):
        prefix_sums[i] = prefix_sums[_get_sampled_index(i, max_thresholds + 1, count, offset)]
    prefix_sums[max_thresholds] = prefix_sums[count - 1]
    return max_thresholds + 1


cdef inline int _get_sampled_index(int i, int sampled_count, int count, double offset) noexcept nogil:
    """Return the index that candidate `i` had before _subsample_thresholds."""
    return <int>((i + offset) * ((count - 1.0) / (sampled_count - 1))) if sampled_count < count else i


cdef inline int _find_nonempty_bin(QuantizedSum[::1] bins, Py_ssize_t rank) noexcept nogil:
    """Return the index of the non-empty bin that has `rank` non-empty bins before it."""
    cdef Py_ssize_t i, count, start = 0
    while start + CANDIDATES_PER_BLOCK <= bins.shape[0]:  # Skip whole blocks, whose counting is vectorized.
        count = 0
        for i in range(CANDIDATES_PER_BLOCK):
            count += _has_rows(bins[start + i])
        if count > rank:
            break
        rank -= count
        start += CANDIDATES_PER_BLOCK
    while rank >= 0:
        rank -= _has_rows(bins[start])
        start += 1
    return start - 1


cdef inline bint _has_rows(QuantizedSum value) noexcept nogil:
    if QuantizedSum is HistogramBin:
        return value.hessian_and_count != 0
    else:
        return value != 0


cdef inline bint _scan_candidates(
    const QuantizedSum[::1] prefix_sums, int count, HistogramBin base, HistogramBin total, const SplitParams* params,
    int constraint, double min_score, const ScanWorkspace* workspace, HistogramSplitInfo* split,
) noexcept nogil:
    """Write the first of the best candidates to `split`. The left child of candidate i is `base` plus prefix sum i.

    Return whether any of the `count` candidates leaves params.min_leaf_rows rows in both children.
    """
    cdef int64_t[::1] scores = view_int64s(workspace.scores, count)
    cdef int count_bits = params.scales.count_bits
    cdef Py_ssize_t i, start = 0, stop = count
    cdef int64_t best, min_left_rows = params.min_leaf_rows - get_row_count(base, count_bits)
    cdef int64_t max_left_rows = get_row_count(subtract_bins(total, base), count_bits) - params.min_leaf_rows
    # Each candidate adds at least one row, so at most min_leaf_rows of them are invalid at each end.
    cdef Py_ssize_t max_invalid_count = min(count, params.min_leaf_rows)
    for i in range(max_invalid_count):
        start += read_row_count(prefix_sums[i], params.scales) < min_left_rows
        stop -= read_row_count(prefix_sums[count - max_invalid_count + i], params.scales) > max_left_rows
    split[0] = HistogramSplitInfo(0, base, 0, -1, 0, NO_BRANCH)
    if params.is_constrained:
        best = _score_constrained_candidates(prefix_sums, start, stop, base, total, params, constraint, scores)
        _update_best_split(scores, start, best, min_score, split)
    elif stop - start < CANDIDATES_PER_BLOCK:
        best = _score_candidates(prefix_sums, start, stop, base, total, params, scores)
        _update_best_split(scores, start, best, min_score, split)
    else:
        _scan_blocks(prefix_sums, start, stop, base, total, params, min_score, scores, split)
    if split.score:
        split.left_sums = add_bins(base, convert_to_bin(prefix_sums[split.position], params.scales))
    return start < stop


cdef inline ChildSums _get_left_sums(QuantizedSum prefix, HistogramBin base, QuantizationScales scales) noexcept nogil:
    return ChildSums(
        int64_to_double(base.gradient + convert_to_bin(prefix, scales).gradient),
        int64_to_double(read_hessian(base, scales) + read_hessian(prefix, scales)),
    )


cdef inline void _scan_blocks(
    const QuantizedSum[::1] prefix_sums, Py_ssize_t start, Py_ssize_t stop, HistogramBin base, HistogramBin total,
    const SplitParams* params, double min_score, int64_t[::1] scores, HistogramSplitInfo* split,
) noexcept nogil:
    """Score only the blocks of candidates in [start, stop) that pass the gain bound, which is cheaper to evaluate."""
    cdef QuantizationScales scales = params.scales
    cdef double gradient = get_gradient(total), hessian = get_hessian(total, scales.count_bits)
    cdef double l2 = params.penalties.l2
    bound = make_gain_bound(gradient, hessian, l2, get_min_tied_score(min_score))
    cdef Py_ssize_t i
    cdef int64_t signs, best
    # Invariant: `split` is the best candidate before `start`. The last block overlaps, so that all have a fixed length.
    while start < stop:
        start = min(start, stop - CANDIDATES_PER_BLOCK)
        signs = 0
        for i in range(start, start + CANDIDATES_PER_BLOCK):
            left = _get_left_sums(prefix_sums[i], base, scales)
            signs |= check_gain_bound(bound, left.gradient, left.hessian)
        if signs < 0:
            best = _score_candidates(prefix_sums, start, start + CANDIDATES_PER_BLOCK, base, total, params, scores)
            _update_best_split(scores, start, best, min_score, split)
            bound = make_gain_bound(gradient, hessian, l2, get_min_tied_score(max(min_score, split.score)))
        start += CANDIDATES_PER_BLOCK


cdef inline void _update_best_split(
    const int64_t[::1] scores, Py_ssize_t start, int64_t best, double min_score, HistogramSplitInfo* split
) noexcept nogil:
    """If `best` exceeds `min_score` and `split.score`, select the first candidate from `start` that ties with it."""
    cdef double min_tied_score = get_min_tied_score(bits_to_double(best))
    if bits_to_double(best) > min_score and min_tied_score > split.score:
        while scores[start] < double_to_bits(min_tied_score):
            start += 1
        split.score = bits_to_double(best)
        split.position = start


cdef inline int64_t _score_candidates(
    const QuantizedSum[::1] prefix_sums,  # IN
    Py_ssize_t start, Py_ssize_t stop, HistogramBin base, HistogramBin total, const SplitParams* params,
    int64_t[::1] scores,  # OUT
) noexcept nogil:
    """Score the candidates in [start, stop), and return the highest score.

    Scores are stored as int64 bit patterns, so that the maximum vectorizes. Scores are >= 0, so their order is kept.
    """
    cdef Regularization penalties = params.penalties
    cdef QuantizationScales scales = params.scales
    cdef double total_gradient = get_gradient(total), total_hessian = get_hessian(total, scales.count_bits)
    cdef int64_t best = 0
    for i in range(start, stop):
        left = _get_left_sums(prefix_sums[i], base, scales)
        gradient, hessian = left.gradient, left.hessian
        scores[i] = double_to_bits(
            compute_split_score(gradient, hessian, total_gradient - gradient, total_hessian - hessian, penalties)
        )
        best = max(best, scores[i])
    return best


cdef inline int64_t _score_constrained_candidates(
    const QuantizedSum[::1] prefix_sums,  # IN
    Py_ssize_t start, Py_ssize_t stop, HistogramBin base, HistogramBin total, const SplitParams* params,
    double constraint,
    int64_t[::1] scores,  # OUT, (candidate_count,)
) noexcept nogil:
    """Score the candidates in [start, stop) with bounded leaf values, and return the highest score's bit pattern.

    A candidate that violates `constraint` scores 0, except the last, which only separates the missing values.
    """
    cdef Regularization penalties = params.penalties
    cdef ValueBounds bounds = params.bounds
    cdef QuantizationScales scales = params.scales
    cdef double total_gradient = get_gradient(total), total_hessian = get_hessian(total, scales.count_bits)
    cdef double node_value = compute_node_value(total, params)
    cdef double node_score = compute_value_score(node_value, total_gradient, total_hessian, penalties)
    cdef double min_gain = 1e-10 * fabs(node_score)
    cdef int64_t is_monotonic, best = 0
    for i in range(start, stop):
        left = _get_left_sums(prefix_sums[i], base, scales)
        gradient, hessian = left.gradient, left.hessian
        left_value = compute_bounded_value(gradient, hessian, penalties, bounds)
        right_value = compute_bounded_value(total_gradient - gradient, total_hessian - hessian, penalties, bounds)
        gain = (
            compute_value_score(left_value, gradient, hessian, penalties)
            + compute_value_score(right_value, total_gradient - gradient, total_hessian - hessian, penalties)
        ) - node_score
        # Bitwise operators replace branches, so that the loop vectorizes.
        is_monotonic = (constraint * (right_value - left_value) >= 0) | (i == scores.shape[0] - 1)
        scores[i] = double_to_bits(gain) & -(is_monotonic & (gain > min_gain))
        best = max(best, scores[i])
    return best
