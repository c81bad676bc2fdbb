# Weighted quantiles by selection. Each pass keeps the values between two pivots that probably bracket the quantile.

from libc.math cimport INFINITY, isfinite
from libcpp.algorithm cimport sort

from treecore._core.runtime.portable_math cimport power_of_two, sum_in_fixed_order
from treecore._core.runtime.random cimport random_below


cdef enum:
    PIVOT_SAMPLE_SIZE = 31
    PIVOT_MARGIN = 4  # the number of sample values on each side of the quantile: more than one standard deviation
    MAX_SINGLE_PIVOT_VALUES = 128


cdef struct WeightedValues:
    double* values
    double* weights  # NULL if all are 1
    Py_ssize_t count


cdef struct RangeWeights:  # The weight of the values below a range and inside it.
    double below
    double inside


cdef inline double find_quantile(WeightedValues data, double quantile) noexcept nogil:
    """Return the weighted quantile.

    If the cumulative weight at a value equals quantile * total_weight, return the mean of that value and the next
    higher value.

    The 2 * data.count doubles that follow the values, and those that follow the weights, serve as workspace.
    """
    cdef Py_ssize_t i, count = data.count
    cdef WeightedValues[2] buffers
    cdef double value_sum = sum_in_fixed_order(data.values, count)
    if not isfinite(value_sum):  # the fit has diverged, and NaN cannot be ordered
        return value_sum
    for i in range(2):
        buffers[i].values = data.values + (i + 1) * count
        buffers[i].weights = data.weights + (i + 1) * count if data.weights else NULL
    cdef double total_weight = sum_in_fixed_order(data.weights, count) if data.weights else count
    cdef double tolerance = power_of_two(-40) * total_weight, cumulative_weight = 0, next_value = INFINITY
    cdef double value = _select_value(
        data, total_weight, quantile * total_weight - tolerance, buffers, &cumulative_weight
    )
    if cumulative_weight > quantile * total_weight + tolerance:
        return value
    for i in range(count):
        next_value = min(next_value, data.values[i] if data.values[i] > value else INFINITY)
    return 0.5 * value + 0.5 * next_value if next_value < INFINITY else value


cdef inline double _select_value(
    WeightedValues data, double weight, double target_weight, WeightedValues* buffers, double* cumulative_weight
) noexcept nogil:
    """Return the lowest value whose cumulative weight is at least target_weight.

    Write the cumulative weight of that value to cumulative_weight[0].
    """
    cdef double low, high
    cdef Py_ssize_t iteration = 0
    cdef bint is_stalled = False
    # Invariant: `data` contains the result and its weights sum to `weight`. The weights of the discarded values below
    # `data` sum to cumulative_weight[0].
    while True:
        _choose_pivots(data, (target_weight - cumulative_weight[0]) / weight, is_stalled, iteration, &low, &high)
        kept = buffers + iteration % 2
        iteration += 1
        weights = filter_range(data, low, high, False, kept)
        if weights.below and cumulative_weight[0] + weights.below >= target_weight:
            weight = filter_range(data, -INFINITY, low, True, kept).inside
        elif cumulative_weight[0] + weights.below + weights.inside >= target_weight or not _has_value_above(data, high):
            cumulative_weight[0] += weights.below
            weight = weights.inside
            if low == high:
                cumulative_weight[0] += weight
                return low
        else:
            cumulative_weight[0] += weights.below + weights.inside
            weight = filter_range(data, high, INFINITY, True, kept).inside
        is_stalled = kept.count == data.count
        data = kept[0]


cdef inline bint _has_value_above(WeightedValues data, double bound) noexcept nogil:
    """Return whether a value exceeds `bound`. Rounding can leave even the last cumulative weight below the target."""
    for i in range(data.count):
        if data.values[i] > bound:
            return True
    return False


cdef inline void _choose_pivots(
    WeightedValues data, double quantile, bint use_single_pivot, Py_ssize_t seed, double* low, double* high
) noexcept nogil:
    """Write two pivots that probably bracket `quantile` to low[0] and high[0], or the same random value to both."""
    cdef double[PIVOT_SAMPLE_SIZE] sample
    cdef int i, index = <int>(min(max(quantile, 0.0), 1.0) * (PIVOT_SAMPLE_SIZE - 1) + 0.5)
    if data.count <= MAX_SINGLE_PIVOT_VALUES or use_single_pivot:
        low[0] = high[0] = data.values[random_below(seed, 0, data.count)]
        return
    for i in range(PIVOT_SAMPLE_SIZE):
        sample[i] = data.values[random_below(seed, i, data.count)]
    sort(&sample[0], &sample[0] + PIVOT_SAMPLE_SIZE)
    low[0] = sample[index - PIVOT_MARGIN] if index >= PIVOT_MARGIN else -INFINITY
    high[0] = sample[index + PIVOT_MARGIN] if index + PIVOT_MARGIN < PIVOT_SAMPLE_SIZE else INFINITY


cdef inline RangeWeights filter_range(
    WeightedValues data, double low, double high, bint is_exclusive, WeightedValues* kept
) noexcept nogil:
    """Copy the values in [low, high], or in (low, high) with is_exclusive, and their weights to `kept`."""
    cdef double* values = kept.values
    cdef double* weights = kept.weights
    cdef double value, below = 0, inside = 0
    cdef Py_ssize_t i, below_count = 0, kept_count = 0
    cdef bint is_below, is_inside
    # To avoid a branch, every value is written, and kept_count advances only if the value is inside the range.
    for i in range(data.count):
        values[kept_count] = value = data.values[i]
        is_below = value <= low if is_exclusive else value < low
        is_inside = (value < high if is_exclusive else value <= high) & (not is_below)
        if data.weights:
            weights[kept_count] = data.weights[i]
            below += data.weights[i] * is_below
            inside += data.weights[i] * is_inside
        below_count += is_below
        kept_count += is_inside
    kept.count = kept_count
    return RangeWeights(below, inside) if data.weights else RangeWeights(below_count, kept_count)
