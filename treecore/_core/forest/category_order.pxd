# Orders the categories in a node, so that a categorical feature can be split like a numeric one.
#
# Missing values form one more category, whose code is category_count. For a categorical feature, NodeBins.ranks holds
# category codes until order_categories replaces them. The gain of a *discounted* feature is multiplied by a factor that
# corrects for its number of categories (see split/category_discount.pxd).

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t

from treecore._core.data.counting cimport count_smaller_keys, round_up_to_lanes
from treecore._core.data.sorting cimport RankedRow, rank_values
from treecore._core.forest.histograms cimport view_samples
from treecore._core.forest.node_bins cimport MAX_PAIRWISE_COUNT, NodeBins
from treecore._core.forest.quantized_targets cimport QuantizedTargets, Sample, get_pair_weight
from treecore._core.runtime.primitives cimport float_to_bits
from treecore._core.runtime.random cimport random_below, random_uint64
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.runtime.views cimport view_int32s
from treecore._core.split.category_discount cimport (
    MAX_UNDISCOUNTED_CATEGORY_COUNT, CategorySums, add_category, compute_gain_factor,
)


cdef struct CategoryBin:
    int64_t squared_weights
    int32_t category
    int32_t weight
    int32_t target_sum  # The weighted sum of one random output: a numeric target, or the indicator of a class.


cdef cppclass CategoryWorkspace:
    TaskVector[CategoryBin] histogram  # One bin per category. All bins are 0 between calls.
    TaskVector[CategoryBin] present  # The bins of the categories in the node.
    TaskVector[int32_t] sorted_indices  # The position of each category in the sorted order.
    TaskVector[double] sort_keys  # present_count keys, then 2 * present_count elements of rank_values' workspace.


cdef extern from "views.h" nogil:
    CategoryBin[::1] view_category_bins "treecore_borrow_view"(CategoryBin*, Py_ssize_t) noexcept


cdef inline bint needs_ordering(const NodeBins* node_bins, int category_count) noexcept nogil:
    """Return False if category_count is too low for a discount and the node has at most two, adjacent, codes.

    Treating such codes as numeric ranks already evaluates every split.
    """
    return category_count > MAX_UNDISCOUNTED_CATEGORY_COUNT or node_bins.max_rank - node_bins.min_rank > 1


cdef inline bint order_categories(
    NodeBins* node_bins, int category_count, bint is_discounted, const Sample* samples,
    const QuantizedTargets* quantized, bint has_random_order, uint64_t rng_key, CategoryWorkspace* workspace,
) noexcept nogil:
    """Sort the categories, and replace each code in node_bins.ranks by the index of its category in the sorted order.

    The sort key is the category's mean of one random output, or a random number if `has_random_order` is set.

    Return False if the feature is discounted and every sample has a different category.
    """
    cdef int32_t* ranks = node_bins.ranks
    cdef const int32_t* sorted_indices = workspace.sorted_indices.data()
    cdef Py_ssize_t i, sample_count = quantized.sample_count
    for i in range(round_up_to_lanes(sample_count)):
        ranks[i] = min(ranks[i], category_count)
    cdef double row_squares = _build_category_histogram(
        view_int32s(ranks, sample_count), view_samples(samples, sample_count), quantized, is_discounted, rng_key,
        view_category_bins(workspace.histogram.data(), category_count + 1),
    )
    cdef int present_count = _collect_categories(ranks, sample_count, category_count, workspace)
    if is_discounted:
        if present_count == sample_count:
            return False
        node_bins.gain_factor = _compute_gain_factor(
            workspace.present.data(), present_count, sample_count, row_squares, quantized.class_mask != 0
        )
    _sort_categories(present_count, has_random_order, rng_key, workspace)
    for i in range(round_up_to_lanes(sample_count)):
        ranks[i] = sorted_indices[ranks[i]]
    node_bins.min_rank, node_bins.max_rank = 0, present_count - 1
    node_bins.missing_rank = INT32_MAX
    node_bins.has_missing = False
    return True


cdef inline double _build_category_histogram(
    const int32_t[::1] codes,  # IN: (sample_count,)
    const Sample[::1] samples,  # IN: (sample_count,)
    const QuantizedTargets* quantized, bint adds_squares, uint64_t rng_key,
    CategoryBin[::1] histogram,  # OUT: (category_count + 1,)
) noexcept nogil:
    """Sum one output by category: the indicator of a random sample's class, or a randomly drawn target column.

    Return the weighted sum of squares of a numeric target if `adds_squares` is set, otherwise 0.
    """
    cdef Py_ssize_t i, count = samples.shape[0]
    cdef int32_t weight, value, label = samples[random_below(rng_key, 0, count)].label
    cdef int32_t class_mask = quantized.class_mask
    cdef Py_ssize_t plane = 0 if class_mask else random_below(rng_key, 0, quantized.plane_count)
    cdef const Sample[::1] targets = view_samples(quantized.samples + plane * count, count)
    cdef CategoryBin* category_bin
    cdef double squares = 0
    for i in range(count):
        category_bin = &histogram[codes[i]]
        weight = get_pair_weight(samples[i].stats, class_mask)
        value = weight & -(samples[i].label == label) if class_mask else targets[i].stats.second
        category_bin.weight += weight
        category_bin.target_sum += value
        if adds_squares:
            category_bin.squared_weights += <int64_t>weight * weight
            if not class_mask:
                squares += <double>value * value / weight
    return squares


cdef inline int _collect_categories(
    const int32_t* codes, Py_ssize_t sample_count, int category_count, CategoryWorkspace* workspace
) noexcept nogil:
    """Move the non-empty bins to workspace.present and return their count, in O(min(samples, categories)) time."""
    cdef CategoryBin* histogram = workspace.histogram.data()
    cdef CategoryBin* present = workspace.present.data()
    cdef Py_ssize_t i, code, present_count = 0
    for i in range(min(sample_count, category_count + 1)):
        code = i if category_count < sample_count else codes[i]
        present[present_count] = CategoryBin(
            histogram[code].squared_weights, code, histogram[code].weight, histogram[code].target_sum
        )
        present_count += histogram[code].weight != 0
        histogram[code] = CategoryBin(0, 0, 0, 0)
    return present_count


cdef inline void _sort_categories(
    int present_count, bint has_random_order, uint64_t rng_key, CategoryWorkspace* workspace
) noexcept nogil:
    """Fill workspace.sorted_indices for the present categories."""
    cdef const CategoryBin* present = workspace.present.data()
    cdef int32_t* sorted_indices = workspace.sorted_indices.data()
    cdef double* sort_keys = workspace.sort_keys.data()
    cdef int32_t[MAX_PAIRWISE_COUNT] pairwise_keys, smaller_counts
    cdef int32_t i, bits
    for i in range(present_count):
        bits = float_to_bits(<float>present[i].target_sum / present[i].weight)
        # Inverting the magnitude bits of a negative float gives an integer with the same order.
        bits = (
            random_uint64(rng_key, 2 + present[i].category) >> 33 if has_random_order else bits ^ bits >> 31 & INT32_MAX
        )
        sort_keys[i] = bits
        # The mask clears the low log2(MAX_PAIRWISE_COUNT) bits, which then hold `i` to break ties.
        pairwise_keys[i % MAX_PAIRWISE_COUNT] = bits & -MAX_PAIRWISE_COUNT | i
    if present_count > MAX_PAIRWISE_COUNT:
        rank_values(sort_keys, present_count, <uint64_t*>(sort_keys + present_count))
        for i in range(present_count):
            sorted_indices[present[(<RankedRow*>sort_keys)[i].row].category] = i
    else:
        for i in range(present_count, round_up_to_lanes(present_count)):
            pairwise_keys[i] = 0
        count_smaller_keys(pairwise_keys, present_count, smaller_counts)
        for i in range(present_count):
            sorted_indices[present[i].category] = smaller_counts[i]


cdef inline float _compute_gain_factor(
    const CategoryBin* present, int present_count, int row_count, double row_squares, bint is_classification
) noexcept nogil:
    cdef CategorySums sums = CategorySums(row_count, 0, 0, 0, 0, row_squares, 0, 0)
    cdef double target_sum = 0
    for i in range(present_count):
        add_category(&sums, present[i].weight, present[i].squared_weights)
        sums.category_squares += <double>present[i].target_sum * present[i].target_sum * (1.0 / present[i].weight)
        target_sum += present[i].target_sum
    if is_classification:  # A class indicator is 0 or 1, and so equals its square.
        sums.row_squares = target_sum
    sums.node_squares = target_sum * target_sum / sums.weight
    return compute_gain_factor(&sums, False)
