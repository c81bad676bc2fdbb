# Fixed-point sums of doubles, which are bitwise identical in any summation order.
#
# Each value is scaled by a power of two and split into an integer part and a fixed-point remainder. For n values, each
# part has 51 - bit_length(n) bits, so neither sum is ever rounded. For n = 10**6, the two parts total 62 bits.

from libc.stdint cimport int64_t, uint16_t

from treecore._core.runtime.portable_math cimport (
    compute_power_of_two_scale, power_of_two, round_half_even, round_to_int64,
)
from treecore._core.runtime.primitives cimport bit_length


cdef struct ExactSumScale:
    double scale  # multiplies a value before it is split
    double remainder_scale  # multiplies the remainder before it is rounded


cdef struct ExactSum:
    int64_t integer_part
    int64_t remainder


cdef inline ExactSumScale compute_exact_sum_scale(double max_magnitude, int64_t value_count) noexcept nogil:
    cdef int bit_count = 51 - bit_length(value_count)
    return ExactSumScale(compute_power_of_two_scale(max_magnitude, bit_count), power_of_two(bit_count))


cdef inline ExactSum sum_rows_exactly(
    const double* values, const uint16_t* rows, Py_ssize_t row_count, ExactSumScale scale
) noexcept nogil:
    """Return the fixed-point sum of values[rows[:row_count]]."""
    cdef int64_t integer_part = 0, remainder = 0
    cdef double value
    cdef Py_ssize_t i
    for i in range(row_count):
        value = values[rows[i]] * scale.scale
        integer_part += round_to_int64(value)
        remainder += round_to_int64((value - round_half_even(value)) * scale.remainder_scale)
    return ExactSum(integer_part, remainder)


cdef inline int64_t sum_integer_parts(const double* values, Py_ssize_t count, ExactSumScale scale) noexcept nogil:
    """Return the fixed-point sum of values[:count] without the remainders."""
    cdef int64_t total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += round_to_int64(values[i] * scale.scale)
    return total


cdef inline void add_exact_sum(ExactSum* total, ExactSum term) noexcept nogil:
    total.integer_part += term.integer_part
    total.remainder += term.remainder


cdef inline double exact_sum_to_double(ExactSum total, ExactSumScale scale) noexcept nogil:
    return (total.integer_part + total.remainder / scale.remainder_scale) / scale.scale
