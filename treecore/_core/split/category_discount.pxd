# The gain discount for high-cardinality categorical features, which can fit noise through their cardinality alone.
#
# The gain factor comes from a one-way analysis of variance: it is the fraction of the between-category sum of squares
# that noise does not explain. The gain is multiplied by it, so 1 keeps the whole gain and 0 rejects the split. Every
# term is a ratio of weights, so the scale of the weights has no effect.

from libc.math cimport fabs, sqrt


cdef enum:
    MAX_UNDISCOUNTED_CATEGORY_COUNT = 8
    # If row_count / category_count reaches this limit, the factor has a lower bound, so that the tree can find
    # interactions. Fitting pure noise then adds at most variance / limit to the mean squared error.
    MIN_INTERACTION_ROWS = 16
    MIN_BOOSTED_INTERACTION_ROWS = 64


cdef struct CategorySums:  # The sums of one node and feature. The three sums of squares run over all outputs.
    int row_count
    int category_count
    double weight
    double squared_weights  # sum over rows of weight**2
    double mean_row_weights  # sum over categories of (sum of row weight**2) / category weight
    double row_squares  # sum over rows of (weight * target)**2 / weight
    double category_squares  # sum over categories of (sum of weight * target)**2 / category weight
    double node_squares  # (sum of weight * target)**2 / node weight


cdef inline void add_category(CategorySums* sums, double weight, double squared_weights) noexcept nogil:
    sums.category_count += 1
    sums.weight += weight
    sums.squared_weights += squared_weights
    sums.mean_row_weights += squared_weights * (1 / weight)  # callers reuse this reciprocal after inlining


cdef inline double compute_gain_factor(const CategorySums* sums, bint is_boosted) noexcept nogil:
    """Return the gain factor 1 - noise * (1 + relative_deviation) / observed, clipped to [0, 1].

    `observed` is the between-category sum of squares. `noise` is its expected value if categories were assigned at
    random, and `relative_deviation` is its standard deviation in that case, divided by the expected value. A boosted
    model does not average out the estimation error of the category means, so with is_boosted `noise` includes it too.
    """
    cdef int row_count = sums.row_count, category_count = sums.category_count
    cdef int min_interaction_rows = MIN_BOOSTED_INTERACTION_ROWS if is_boosted else MIN_INTERACTION_ROWS
    cdef double observed = sums.category_squares - sums.node_squares
    cdef double mean_row_weight = sums.squared_weights / sums.weight
    cdef double gain_factor = 0
    if observed > 0 and category_count < row_count and max(mean_row_weight, sums.mean_row_weights) < sums.weight:
        noise = fabs(sums.row_squares - sums.node_squares) / (sums.weight - mean_row_weight)
        if is_boosted:
            noise += fabs(sums.row_squares - sums.category_squares) / (sums.weight - sums.mean_row_weights)
        noise *= sums.mean_row_weights - mean_row_weight
        relative_deviation = sqrt(2.0 * (row_count - category_count) / (category_count - 1) / (row_count + 1))
        gain_factor = max(0.0, 1 - noise * (1 + relative_deviation) / observed)
    # Trees find interactions through splits that have no marginal effect, so a feature with enough rows per category
    # keeps at least the gain that noise would give to a feature with MAX_UNDISCOUNTED_CATEGORY_COUNT categories.
    if row_count >= <double>category_count * min_interaction_rows:
        gain_factor = max(gain_factor, <double>MAX_UNDISCOUNTED_CATEGORY_COUNT / category_count)
    return min(1.0, gain_factor)
