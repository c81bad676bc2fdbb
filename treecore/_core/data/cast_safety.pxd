# Positions a threshold so that a cast between float64 and float32 moves neither of its two neighbors across it.
#
# The neighbors, `low` and `high`, are the nearest training values on each side of the threshold.

from libc.math cimport INFINITY, nextafter, nextafterf

from treecore._core.runtime.portable_math cimport compute_midpoint
from treecore._core.runtime.primitives cimport double_to_bits


cdef enum:
    SHORT_MANTISSA_BITS = 16  # a value that fits in this many bits, such as 3 or 0.25, is assumed not to be rounded


cdef inline double compute_threshold(double low, double high) noexcept nogil:
    """Return the cast-safe threshold nearest to the midpoint, with low <= threshold < high."""
    return make_cast_safe(compute_midpoint(low, high), low, high)


cdef inline double make_cast_safe(double threshold, double low, double high) noexcept nogil:
    """Return the nearest threshold that also separates float32(low) from float32(high), if those differ.

    If `low` or `high` is exactly a float32 value, it may be the result of a cast. Every float64 that rounds to that
    neighbor then stays on the same side of the threshold as the neighbor.
    Requires low <= threshold < high.
    """
    cdef float low32 = <float>low, high32 = <float>high, threshold32 = <float>threshold
    cdef double safe_threshold = threshold
    if low32 == high32:
        return threshold
    if high == INFINITY and has_short_mantissa(low):  # keeps `x <= 3` readable
        return threshold
    if threshold32 == low32 and (threshold < low32 or low == low32):
        safe_threshold = _find_upper_rounding_limit(low32)
    elif threshold32 == high32 and (threshold >= high32 or high == high32) and high32 < INFINITY:
        safe_threshold = _find_upper_rounding_limit(nextafterf(high32, -INFINITY))
    return safe_threshold if low <= safe_threshold < high else threshold


cdef inline double align_to_float32(double threshold, double low, double high) noexcept nogil:
    """Return a nearby t in [low, high) such that (x <= t) == (float32(x) <= t) for every x, or else `threshold`."""
    cdef double aligned_threshold = _find_upper_rounding_limit(<float>threshold)
    if has_short_mantissa(threshold) or not <float>low < <float>threshold < <float>high:
        return threshold
    return aligned_threshold if low <= aligned_threshold < high else threshold


cdef inline bint has_short_mantissa(double value) noexcept nogil:
    return double_to_bits(value) & ((1LL << (53 - SHORT_MANTISSA_BITS)) - 1) == 0


cdef inline double _find_upper_rounding_limit(float value) noexcept nogil:
    """Return the largest float64 that rounds to `value`."""
    cdef double limit = 0.5 * <double>value + 0.5 * <double>nextafterf(value, INFINITY)
    return limit if <float>limit == value else nextafter(limit, -INFINITY)
