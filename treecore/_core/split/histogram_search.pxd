# Finds the best split of one node on one feature from the feature's gradient histogram.
#
# Sums, scores and penalties are in quantized units. newton.pxd defines the score.

from libc.stdint cimport int32_t, int64_t, uint64_t

from treecore._core.data.quantized_gradients cimport HistogramBin, QuantizationScales, get_gradient, get_hessian
from treecore._core.data.sorting cimport RankedRow
from treecore._core.split.histogram_view cimport HistogramView
from treecore._core.split.newton cimport Regularization, ValueBounds, compute_bounded_value, compute_leaf_score


cdef struct SplitParams:
    Regularization penalties
    QuantizationScales scales
    int64_t min_leaf_rows
    int64_t min_category_rows
    int max_undiscounted_categories  # the trusted_levels parameter
    double noise_gain  # the expected increase in score from a split that is uncorrelated with the gradients
    bint is_constrained  # whether any feature has a monotonic constraint
    ValueBounds bounds  # the bounds on the node's value, used if is_constrained
    int max_thresholds  # 0 to try all thresholds
    # The offset of the evenly spaced sampled thresholds, as a fraction of their spacing, in [0, 1). All features of a
    # node use the same offset, so identical features still get equal scores.
    double threshold_offset


cdef struct HistogramSplitInfo:
    double score  # the sum of the children's scores, or 0 if there is no split
    HistogramBin left_sums
    int feature
    # For a numeric feature, the last bin of the left child. For a categorical feature, the number of its
    # category_bins that go left.
    int position
    # The length of category_bins. If category_count > position, category_bins[position:] lists all of the node's bins
    # that go right. Otherwise, every bin that is not listed goes right.
    int category_count
    int missing_branch  # 0 for left, 1 for right, or NO_BRANCH if the node has no missing values


cdef struct ScanWorkspace:
    Py_ssize_t capacity  # at least the largest bin count of any feature
    HistogramBin* prefix_sums  # (capacity,); for a packed histogram, it holds words
    int64_t* scores  # (capacity,)
    # Only for categorical features:
    int32_t* candidate_bins  # (capacity,)
    RankedRow* order  # (capacity,)
    uint64_t* sort_buffer  # (2 * capacity,)


cdef bint find_numeric_split(
    HistogramView histogram, HistogramBin total, const SplitParams* params, int constraint, double min_score,
    const ScanWorkspace* workspace, HistogramSplitInfo* split,
) noexcept nogil

cdef void find_categorical_split(
    HistogramView histogram, HistogramBin total, const SplitParams* params, const ScanWorkspace* workspace,
    HistogramSplitInfo* split, int32_t* category_bins,
) noexcept nogil


cdef inline double compute_node_score(HistogramBin total, const SplitParams* params) noexcept nogil:
    """Return the score of the unsplit node.

    Value bounds can make a score negative, so with is_constrained all scores are relative to the unsplit node's score.
    """
    if params.is_constrained:
        return 0
    return compute_leaf_score(get_gradient(total), get_hessian(total, params.scales.count_bits), params.penalties)


cdef inline double compute_node_value(HistogramBin total, const SplitParams* params) noexcept nogil:
    cdef double hessian = get_hessian(total, params.scales.count_bits)
    return compute_bounded_value(get_gradient(total), hessian, params.penalties, params.bounds)


cdef inline double get_min_tied_score(double score) noexcept nogil:
    """Return the lowest score that ties with `score`, because the two differ only by rounding error."""
    return score * (1 - 1e-10)
