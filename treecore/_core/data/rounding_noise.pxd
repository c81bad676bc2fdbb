# Finds the values of a feature that differ only by rounding noise, such as sin(pi / 6) and sin(5 pi / 6).
#
# A *cluster* is a range of consecutive distinct values. It is noise if it is both narrow and isolated. So a dense range
# of close values (a large offset with a small spread, or the tail of a log-scaled feature) keeps all of its ranks.
# The feature's *spread* is the interquartile range of its distinct values, which sentinels and outliers do not widen.
# A *residue* is the small nonzero result of a computation whose exact result is 0, such as sin(pi).

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint32_t

from treecore._core.runtime.portable_math cimport power_of_two


cdef enum:
    # Each tolerance is 2**EXPONENT. The *spacing* is the difference between two consecutive distinct values.
    ULP_EXPONENT = -51  # 2 to 4 ulps, relative to a value's magnitude
    SPACING_EXPONENT = -45  # the limit on a cluster's mean spacing / spread. The error of sin(t) grows with t.
    RELATIVE_SPACING_EXPONENT = -38  # the limit on a cluster's mean spacing / magnitude, however large the spread is
    MAX_SPACING_EXPONENT = -30  # the limit on spacing / spread in any cluster, and on a large cluster's width / spread
    MIN_RESIDUE_EXPONENT = -64  # the smallest nonzero residue / spread that cancellation leaves
    ISOLATION_EXPONENT = -16  # the limit on a cluster's width / distance to the next value
    # The absolute limit on a cluster's width. 2**-10 < 0.001, so neither distinct integers nor times in microseconds
    # that differ by one nanosecond are ever merged.
    MAX_WIDTH_EXPONENT = -10
    # A cluster with at least this many values is *large*. For example, a daily sin(t) with t counted from 1970 has
    # that many distinct values for each hour of the day.
    LARGE_CLUSTER_COUNT = 8
    # In a feature with at most SMALL_VALUE_COUNT distinct values, both quartiles may lie in a cluster of up to
    # MAX_RESIDUE_COUNT residues. The spread is then noise too, so the feature's largest magnitude also sets the scale.
    SMALL_VALUE_COUNT = 5
    MAX_RESIDUE_COUNT = 3


cdef struct FeatureScale:
    double spread
    double low_cardinality_magnitude  # the largest finite magnitude, or zero with over SMALL_VALUE_COUNT values


cdef inline bint merge_noise_clusters(const double[::1] values, uint32_t* ranks) noexcept nogil:
    """Return whether the increasing `values` contain a noise cluster.

    If they do, write the rank of values[i] to ranks[i], with one rank per noise cluster. Otherwise write nothing.
    """
    cdef Py_ssize_t i, j, count = values.shape[0], first = 0, written_count = 0, merged_count = 0
    if count < 3:
        return False
    cdef FeatureScale scale = _compute_feature_scale(values)
    cdef double max_spacing = max(
        scale.spread * power_of_two(MAX_SPACING_EXPONENT), scale.low_cardinality_magnitude * power_of_two(ULP_EXPONENT)
    )
    for i in range(count):  # values[first:i + 1] is the current cluster
        if i + 1 < count and values[i + 1] - values[i] <= max(
            max_spacing, fabs(values[i]) * power_of_two(ULP_EXPONENT)
        ):
            if values[i + 1] - values[i] < power_of_two(MAX_WIDTH_EXPONENT):
                continue
        if i > first and _is_isolated(values, first, i + 1) and _is_narrow(values, first, i + 1, scale):
            for j in range(written_count, i + 1):
                ranks[j] = min(j, first) - merged_count
            written_count = i + 1
            merged_count += i - first
        first = i + 1
    if merged_count:
        for j in range(written_count, count):
            ranks[j] = j - merged_count
    return merged_count > 0


cdef inline FeatureScale _compute_feature_scale(const double[::1] values) noexcept nogil:
    cdef Py_ssize_t count = values.shape[0]
    cdef Py_ssize_t first = values[0] == -INFINITY, last = count - 1 - (values[count - 1] == INFINITY)  # finite values
    cdef Py_ssize_t trimmed_count = (last - first + 2) // 4
    cdef double magnitude = max(-values[first], values[last]) if last - first < SMALL_VALUE_COUNT else 0
    return FeatureScale(values[last - trimmed_count] - values[first + trimmed_count], magnitude)


cdef inline bint _is_isolated(const double[::1] values, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Return whether values[start:stop] is far from its neighbors, so that no threshold falls inside it."""
    cdef double distance = values[start] - values[start - 1] if start else INFINITY
    if stop < values.shape[0]:
        if values[stop] == INFINITY:  # the threshold between a value and infinity is that value itself
            return False
        distance = min(distance, values[stop] - values[stop - 1])
    return distance < INFINITY and values[stop - 1] - values[start] <= distance * power_of_two(ISOLATION_EXPONENT)


cdef inline bint _is_narrow(
    const double[::1] values, Py_ssize_t start, Py_ssize_t stop, FeatureScale scale
) noexcept nogil:
    """Return whether rounding explains the width of the cluster values[start:stop]."""
    cdef Py_ssize_t i, count = stop - start
    cdef double low = values[start], high = values[stop - 1], width = high - low, magnitude = max(-low, high)
    cdef double max_width = (count - 1) * scale.spread * power_of_two(SPACING_EXPONENT)
    if width >= power_of_two(MAX_WIDTH_EXPONENT):
        return False
    if count >= LARGE_CLUSTER_COUNT:
        max_width = scale.spread if low <= 0 <= high else min(scale.spread, magnitude)
        max_width *= power_of_two(MAX_SPACING_EXPONENT)
    elif low > 0 or high < 0:
        max_width = min(max_width, (count - 1) * magnitude * power_of_two(RELATIVE_SPACING_EXPONENT))
    if low > 0 or high < 0:
        # cast_safety.pxd may put a threshold between any two values that float32 separates.
        return width <= max(max_width, magnitude * power_of_two(ULP_EXPONENT)) and <float>low == <float>high
    # Around zero, noise is the residue of cancellation between numbers of the feature's own scale.
    magnitude = scale.low_cardinality_magnitude if count <= MAX_RESIDUE_COUNT else 0
    for i in range(start, stop):
        if 0 < fabs(values[i]) < max(scale.spread, magnitude) * power_of_two(MIN_RESIDUE_EXPONENT):
            return False
    return width <= max(max_width, magnitude * power_of_two(ULP_EXPONENT))
