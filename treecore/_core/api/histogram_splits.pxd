# Finds the best split of a public floating-point histogram, by MSE, Gini impurity or entropy.
#
# The sums are first scaled and rounded to integers, as the estimators' split searches expect. Histogram subtraction
# can leave a weight or a hessian slightly negative, so negative values count as zero.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from treecore._core.api.allocator cimport Allocator, allocate, free_all
from treecore._core.api.argument_checks cimport MAX_ROWS, are_in_range, is_integer_up_to
from treecore._core.data.quantized_gradients cimport MAX_SUM_BITS, HistogramBin, add_bins, get_row_count
from treecore._core.histogram.accumulator cimport GradientSums, view_sum_matrix
from treecore._core.runtime.portable_math cimport compute_power_of_two_scale, round_to_int64
from treecore._core.runtime.primitives cimport bit_length
from treecore._core.split.classification_stats cimport compute_class_impurity
from treecore._core.split.criteria cimport (
    ENTROPY, GINI, CriterionState, Entropy, Gini, NodeStats, compute_score_denominator, compute_score_numerator,
    create_criterion_state, move_statistic_left, move_weight_left,
)
from treecore._core.split.histogram_search cimport (
    HistogramSplitInfo, ScanWorkspace, SplitParams, compute_node_score, find_numeric_split, get_min_tied_score,
)
from treecore._core.split.histogram_view cimport HistogramView, get_bins
from treecore._core.split.newton cimport Regularization
from treecore._core.split.row_weights cimport quantize_weight
from treecore._core.tree.nodes cimport NO_BRANCH
from treecore.cython_api cimport GAP_BIN, N_BINS, NO_MEMORY, NO_SPLIT, OK, Split, Status


cdef inline bint is_valid_histogram(const double* sums, Py_ssize_t bin_count, Py_ssize_t sum_count) noexcept nogil:
    """Return whether all sums are at most 1e150 in magnitude, and each bin's last sum is a valid row count."""
    cdef Py_ssize_t i, valid_count = 0
    for i in range(bin_count):
        valid_count += is_integer_up_to(sums[(i + 1) * sum_count - 1], MAX_ROWS)
    return valid_count == bin_count and are_in_range(sums, bin_count * sum_count, -1e150, 1e150)


cdef struct FloatHistogramScales:  # the parameters that convert GradientSums to HistogramBin
    double center  # center * hessian is subtracted from each bin's gradient before it is scaled.
    double gradient
    double hessian
    int count_bits
    double rounding_gain  # the gain that rounding error in the sums could produce


cdef inline Status find_mse_split(
    const GradientSums[:, ::1] histogram,  # IN, (feature_count, N_BINS)
    Py_ssize_t min_leaf_rows, double l2, Split* out,
) noexcept nogil:
    """Search a gradient histogram with the scan that gradient boosting uses."""
    cdef HistogramBin[N_BINS] bins
    cdef HistogramBin[N_BINS] prefix_sums
    cdef int64_t[N_BINS] scores
    cdef ScanWorkspace workspace = ScanWorkspace(N_BINS, &prefix_sums[0], &scores[0], NULL, NULL, NULL)
    cdef HistogramView quantized = HistogramView(&bins[0], N_BINS, False)
    cdef FloatHistogramScales scales
    cdef SplitParams params
    if not (histogram.shape[0] and _choose_scales(histogram, l2, &scales)):
        return NO_SPLIT
    memset(&params, 0, sizeof(SplitParams))
    params.penalties = Regularization(0, l2 * scales.hessian, INFINITY)
    params.scales.count_bits = scales.count_bits
    params.min_leaf_rows = min_leaf_rows
    cdef Status status = NO_SPLIT
    cdef double node_score, gain = scales.rounding_gain
    cdef HistogramSplitInfo split
    cdef bint missing_left
    for feature in range(histogram.shape[0]):
        total = _quantize_gradient_bins(histogram, feature, scales, get_bins(quantized))
        node_score = compute_node_score(total, &params)
        find_numeric_split(quantized, total, &params, 0, node_score + gain, &workspace, &split)
        if get_min_tied_score(split.score) > node_score + gain:
            status = OK
            gain = split.score - node_score
            missing_left = split.missing_branch == 0 or split.missing_branch == NO_BRANCH and (
                2 * get_row_count(split.left_sums, scales.count_bits) > get_row_count(total, scales.count_bits)
            )
            out[0] = Split(
                feature, split.position, missing_left, gain / scales.gradient * scales.hessian / scales.gradient
            )
    return status


cdef inline bint _choose_scales(
    const GradientSums[:, ::1] histogram, double l2, FloatHistogramScales* scales
) noexcept nogil:
    """Fill `scales`, or return False if the total hessian plus `l2` is zero.

    Without L2 regularization, gains are invariant to a shift of the gradients, so the gradients are centered for
    precision.
    """
    cdef GradientSums total = GradientSums(0, 0, 0), max_norm = total, norm, sums
    cdef Py_ssize_t feature, i
    cdef double max_bin_rows = 0
    for i in range(N_BINS):
        total.gradient += histogram[0, i].gradient
        total.hessian += max(0.0, histogram[0, i].hessian)
    if not total.hessian + l2 > 0:
        return False
    scales.center = 0 if l2 or fabs(total.gradient) > 1e150 * total.hessian else total.gradient / total.hessian
    for feature in range(histogram.shape[0]):
        norm = GradientSums(0, l2, 0)
        for i in range(N_BINS):
            sums = histogram[feature, i]
            norm.gradient += fabs(sums.gradient - scales.center * sums.hessian)
            norm.hessian += fabs(sums.hessian)
            norm.count += sums.count
            max_bin_rows = max(max_bin_rows, sums.count)
        max_norm.gradient = max(max_norm.gradient, norm.gradient)
        max_norm.hessian = max(max_norm.hessian, norm.hessian)
        max_norm.count = max(max_norm.count, norm.count)
    scales.count_bits = min(bit_length(round_to_int64(max_norm.count)), 40)
    # Both scales leave one bit for rounding up.
    scales.gradient = compute_power_of_two_scale(max_norm.gradient, MAX_SUM_BITS - 1)
    scales.hessian = compute_power_of_two_scale(max_norm.hessian, min(<int>MAX_SUM_BITS, 64 - scales.count_bits) - 1)
    cdef double error = DBL_EPSILON * max_bin_rows * (total.gradient * scales.gradient)
    scales.rounding_gain = error * error / (max_norm.hessian * scales.hessian)
    return True


cdef inline HistogramBin _quantize_gradient_bins(
    const GradientSums[:, ::1] histogram, Py_ssize_t feature, FloatHistogramScales scales, HistogramBin[::1] bins
) noexcept nogil:
    """Write the quantized histogram of `feature` to `bins`, and return its total.

    A non-empty bin gets a hessian of at least one unit, so that no score divides by zero.
    """
    cdef HistogramBin total = HistogramBin(0, 0)
    cdef int64_t gradient, count
    cdef uint64_t hessian
    cdef Py_ssize_t i
    for i in range(N_BINS):
        sums = histogram[feature, i]
        gradient = round_to_int64((sums.gradient - scales.center * sums.hessian) * scales.gradient)
        hessian = round_to_int64(max(1.0, sums.hessian * scales.hessian))
        count = round_to_int64(sums.count)
        bins[i] = HistogramBin(gradient if count else 0, (hessian << scales.count_bits) + count if count else 0)
        total = add_bins(total, bins[i])
    return total


ctypedef fused ClassCriterion:
    Gini
    Entropy


cdef struct ClassSearch:  # the state of the search on one feature of a class histogram
    NodeStats node
    double* workspace  # the criterion's workspace
    double row_count
    double min_leaf_rows


cdef struct ClassSplit:
    double score
    int bin  # negative if there is no split
    bint missing_left


cdef inline Status find_class_split(
    ClassCriterion* criterion,
    const double[:, ::1] histogram,  # IN, (feature_count * N_BINS, class_count + 1)
    Py_ssize_t min_leaf_rows, Split* out,
) noexcept nogil:
    """Search a class histogram with CART's Gini or entropy criterion, treating each bin as one weighted row."""
    cdef Py_ssize_t feature, class_count = histogram.shape[1] - 1
    cdef Allocator allocator = Allocator(NULL, False)
    cdef ClassSearch search
    memset(&search, 0, sizeof(ClassSearch))
    search.node.kind = GINI if ClassCriterion is Gini else ENTROPY
    search.node.output_count = class_count
    search.min_leaf_rows = min_leaf_rows
    search.node.totals = <double*>allocate(&allocator, class_count, sizeof(double))
    search.workspace = <double*>allocate(&allocator, class_count, 3 * sizeof(double))
    cdef double[:, ::1] bins = view_sum_matrix(
        <double*>allocate(&allocator, N_BINS * (class_count + 1), sizeof(double)), N_BINS, class_count + 1
    )
    cdef Split best = Split(-1, 0, False, 0)
    if not allocator.failed:
        for feature in range(histogram.shape[0] // N_BINS):
            if _quantize_class_bins(histogram, feature * N_BINS, bins, &search):
                _update_best_split(criterion, bins, &search, feature, &best)
    free_all(&allocator)
    out[0] = best
    return NO_MEMORY if allocator.failed else NO_SPLIT if best.feature < 0 else OK


cdef inline bint _quantize_class_bins(
    const double[:, ::1] histogram, Py_ssize_t start, double[:, ::1] bins, ClassSearch* search
) noexcept nogil:
    """Quantize histogram[start:start + N_BINS] to `bins`, and set `search.node`. Return whether the node is impure."""
    cdef NodeStats* node = &search.node
    cdef Py_ssize_t i, k, class_count = node.output_count
    cdef double weight, total_weight = 0
    for i in range(start, start + N_BINS):
        if histogram[i, class_count]:
            for k in range(class_count):
                total_weight += max(0.0, histogram[i, k])
    cdef double scale = compute_power_of_two_scale(total_weight, MAX_SUM_BITS)
    memset(node.totals, 0, class_count * sizeof(double))
    node.unscaled_weight = total_weight
    node.weight = search.row_count = 0
    for i in range(N_BINS):
        bins[i, class_count] = histogram[start + i, class_count]
        search.row_count += bins[i, class_count]
        if bins[i, class_count]:
            for k in range(class_count):
                weight = histogram[start + i, k]
                bins[i, k] = weight = quantize_weight(weight, scale) if weight > 0 else 0
                node.totals[k] += weight
                node.weight += weight
    node.row_count = <int>min(search.row_count, <double>MAX_ROWS)
    compute_class_impurity(node)
    return node.weight > 0 and node.max_score - node.base_score > node.tolerance


cdef inline void _update_best_split(
    ClassCriterion* criterion, const double[:, ::1] bins, const ClassSearch* search, Py_ssize_t feature, Split* best
) noexcept nogil:
    """Replace `best` if `feature` has a better split, with its missing values in either child."""
    cdef const NodeStats* node = &search.node
    cdef double min_score = node.base_score + best.gain / node.gain_scale
    cdef ClassSplit other, split = _scan_class_bins(criterion, bins, 0, GAP_BIN, search, False, min_score)
    if bins[GAP_BIN, node.output_count]:
        other = _scan_class_bins(criterion, bins, 0, GAP_BIN, search, True, min_score)
        if other.bin >= 0 and (
            split.bin < 0
            or other.score > split.score + node.tolerance
            or (other.score >= split.score - node.tolerance and other.bin < split.bin)
        ):
            split = other
    if split.bin >= 0:
        best[0] = Split(feature, split.bin, split.missing_left, (split.score - node.base_score) * node.gain_scale)


cdef inline ClassSplit _scan_class_bins(
    ClassCriterion* criterion,
    const double[:, ::1] bins,  # IN, (N_BINS, class_count + 1): the class weights, and then the row count
    int start, int stop, const ClassSearch* search, bint missing_left, double min_score,
) noexcept nogil:
    """Return the best split after a bin in [start, stop) that scores above `min_score`."""
    cdef CriterionState state = create_criterion_state(criterion, &search.node, search.workspace)
    cdef ClassSplit split = ClassSplit(min_score, -1, missing_left)
    cdef int i, class_count = search.node.output_count
    cdef double missing_rows = bins[GAP_BIN, class_count], numerator, denominator
    cdef double left_rows = _move_bin_left(criterion, bins, GAP_BIN, &state) if missing_left else 0
    # Invariant: the left child in `state` holds the bins before i, and the missing values if `missing_left`.
    for i in range(start, stop):
        if not bins[i, class_count]:
            continue
        left_rows += _move_bin_left(criterion, bins, i, &state)
        if min(left_rows, search.row_count - left_rows) < search.min_leaf_rows:
            continue
        if not min(state.left_weight, state.right_weight) > 0:
            continue
        numerator = compute_score_numerator(criterion, &state)
        denominator = compute_score_denominator(criterion, &state)
        if numerator > (split.score + search.node.tolerance) * denominator:
            split.score = numerator / denominator
            # A split that only separates the missing values gets the highest threshold.
            split.bin = stop - 1 if not missing_left and left_rows + missing_rows == search.row_count else i
            if not missing_rows:
                split.missing_left = state.left_weight > state.right_weight
    return split


cdef inline double _move_bin_left(
    ClassCriterion* criterion, const double[:, ::1] bins, Py_ssize_t i, CriterionState* state
) noexcept nogil:
    """Move bin `i` to the left child, and return its row count."""
    cdef double weight = 0
    for k in range(state.output_count):
        if bins[i, k]:
            move_statistic_left(criterion, state, k, bins[i, k])
            weight += bins[i, k]
    move_weight_left(criterion, state, weight)
    return bins[i, state.output_count]
