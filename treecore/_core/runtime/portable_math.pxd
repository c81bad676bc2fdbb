# Math functions that vectorize and are bitwise identical on every CPU, unlike those of the C library.

from libc.math cimport fabs
from libc.stdint cimport int64_t, uint64_t

from treecore._core.runtime.primitives cimport bits_to_double, double_to_bits


cdef inline double _get_rounding_bias() noexcept nogil:
    """Return 1.5 * 2**52. Doubles near it are 1 apart, so adding it rounds a number into the low mantissa bits."""
    return 6755399441055744.0


cdef inline double round_half_even(double x) noexcept nogil:
    """Return the integer nearest to x, with ties to even. Requires |x| <= 2**51."""
    return (x + _get_rounding_bias()) - _get_rounding_bias()


cdef inline int64_t round_to_int64(double x) noexcept nogil:
    """Return round_half_even(x) as an int64. Requires |x| <= 2**51."""
    return double_to_bits(x + _get_rounding_bias()) - double_to_bits(_get_rounding_bias())


cdef inline double int64_to_double(int64_t x) noexcept nogil:
    """Return x as a double, without the conversion instruction that AVX2 lacks. Requires |x| <= 2**51."""
    return bits_to_double(x + double_to_bits(_get_rounding_bias())) - _get_rounding_bias()


cdef inline double power_of_two(int64_t exponent) noexcept nogil:
    """Return 2**exponent. Requires -1022 <= exponent <= 1023."""
    return bits_to_double((exponent + 1023) << 52)


cdef inline double compute_power_of_two_scale(double max_magnitude, int bit_count) noexcept nogil:
    """Return the largest finite power of two that scales `max_magnitude` to at most 2**bit_count."""
    cdef int64_t exponent = (double_to_bits(max_magnitude) - 1 >> 52) - 1022  # ceil(log2(max_magnitude))
    return power_of_two(max(-1022, min(bit_count - exponent, 1023)))


cdef inline int64_t get_magnitude_bits(double x) noexcept nogil:
    """Return the bits of |x|, which sort as |x| does, with NaN last. A maximum over these integers vectorizes."""
    return double_to_bits(fabs(x))


cdef inline double compute_midpoint(double low, double high) noexcept nogil:
    """Return the midpoint if low <= midpoint < high, otherwise `low`."""
    cdef double midpoint = 0.5 * low + 0.5 * high
    return midpoint if low <= midpoint < high else low


cdef inline int count_significant_bits(double x, double margin) noexcept nogil:
    """Return how many leading bits of x determine it to within `margin`, or 0 if all of them are needed."""
    cdef int64_t bit_count = (get_magnitude_bits(x) >> 52) - (get_magnitude_bits(margin) >> 52) + 1
    return max(1, bit_count) if margin > 0 and bit_count < 53 else 0


cdef inline double portable_exp(double x) noexcept nogil:
    """Return exp(x) to within a few ulps. x is clipped to [-700, 700], so the result is never zero or infinite."""
    x = min(max(x, -700.0), 700.0)
    cdef double exponent = round_half_even(x * 1.4426950408889634)
    # Range reduction to r = x - exponent * ln(2). ln(2) is in two parts, so that the first product is exact.
    cdef double r = (x - exponent * 0.693145751953125) - exponent * 1.4286068203094173e-06
    cdef double r2 = r * r, r4 = r2 * r2
    # The Taylor series for |r| <= ln(2) / 2, in independent groups that the CPU evaluates in parallel.
    cdef double a = (1 / 2. + r * (1 / 6.)) + r2 * (1 / 24. + r * (1 / 120.))
    cdef double b = (1 / 720. + r * (1 / 5040.)) + r2 * (1 / 40320. + r * (1 / 362880.))
    cdef double c = (1 / 3628800. + r * (1 / 39916800.)) + r2 * (1 / 479001600.)
    return (1 + (r + r2 * (a + r4 * (b + r4 * c)))) * power_of_two(round_to_int64(exponent))


cdef inline double portable_log2(double x) noexcept nogil:
    """Return log2(x) to within a few ulps. Requires a positive, normal x."""
    # x = m * 2**exponent, with sqrt(1/2) <= m < sqrt(2).
    # AVX2 has no signed 64-bit shift, so the exponent keeps its bias until it is a double.
    cdef int64_t bits = double_to_bits(x)
    cdef uint64_t biased_exponent = <uint64_t>(bits - double_to_bits(0.7071067811865476) + double_to_bits(1.0)) >> 52
    cdef double exponent = int64_to_double(biased_exponent) - 1023
    cdef double m = bits_to_double(<uint64_t>bits + double_to_bits(1.0) - (biased_exponent << 52))
    # ln(m) = 2 * (s + s**3 / 3 + s**5 / 5 + ...)
    cdef double s = (m - 1) / (m + 1), s2 = s * s, s4 = s2 * s2, s8 = s4 * s4
    cdef double a = (1 / 3. + s2 * (1 / 5.)) + s4 * (1 / 7. + s2 * (1 / 9.))
    cdef double b = (1 / 11. + s2 * (1 / 13.)) + s4 * (1 / 15. + s2 * (1 / 17.))
    return exponent + 2.8853900817779268 * (s + s * s2 * (a + s8 * (b + s8 * (1 / 19.))))


cdef inline double portable_log(double x) noexcept nogil:
    """Return the natural logarithm of x. Requires a positive, normal x."""
    return portable_log2(x) * 0.6931471805599453


cdef inline double sum_in_fixed_order(const double* values, Py_ssize_t count) noexcept nogil:
    """Return the sum of values[:count], accumulated in eight lanes so that the SIMD width does not change the order."""
    cdef double[8] lanes = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef Py_ssize_t i, lane
    for i in range(count // 8):
        for lane in range(8):
            lanes[lane] += values[8 * i + lane]
    for i in range(count & -8, count):  # `count & -8` rounds count down to a multiple of 8
        lanes[0] += values[i]
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))
