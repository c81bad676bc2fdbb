"""Sums doubles without any rounding, so that the result depends on neither their order nor their grouping."""

from fractions import Fraction

from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from treecore._core.runtime.primitives cimport double_to_bits


cdef enum:
    EXPONENT_COUNT = 2048  # biased float64 exponents; the last one marks infinity and NaN
    LOW_HALF_BITS = 26  # a significand is summed in two halves, so that 2**36 values cannot overflow an int64
    LANE_COUNT = 4  # independent accumulators, so that values with the same exponent form no dependency chain


def compute_rational_sum(const double[:] values not None):
    """Return the exact sum of `values` as a Fraction, or as a float if some value is not finite."""
    cdef int64_t[LANE_COUNT][EXPONENT_COUNT][2] sums  # the low and high halves of the significands, by exponent
    cdef Py_ssize_t i, exponent
    cdef int64_t bits, significand, low, high
    memset(sums, 0, sizeof(sums))
    with nogil:
        for i in range(values.shape[0]):
            bits = double_to_bits(values[i])
            exponent = <uint64_t>bits << 1 >> 53
            significand = (bits & ((1LL << 52) - 1)) + ((1LL << 52) if exponent else 0)
            significand = -significand if bits < 0 and exponent < EXPONENT_COUNT - 1 else significand
            sums[i & (LANE_COUNT - 1)][exponent][0] += significand & ((1 << LOW_HALF_BITS) - 1)
            sums[i & (LANE_COUNT - 1)][exponent][1] += significand >> LOW_HALF_BITS
    total = 0  # in units of 2**-1074, the smallest subnormal
    for exponent in range(EXPONENT_COUNT):
        low = high = 0
        for i in range(LANE_COUNT):
            low, high = low + sums[i][exponent][0], high + sums[i][exponent][1]
        if high and exponent == EXPONENT_COUNT - 1:
            return sum([value for value in values if not isfinite(value)])
        if low or high:
            total += ((<object>high << LOW_HALF_BITS) + low) << max(0, exponent - 1)
    return Fraction(total, <object>1 << 1074)
