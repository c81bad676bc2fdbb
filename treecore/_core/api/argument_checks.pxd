# Range checks for the arguments of the public kernels. The loops have no early exit, so that they vectorize.

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint16_t

from treecore._core.runtime.portable_math cimport round_half_even, round_to_int64


cdef enum:
    MAX_ROWS = 1 << 30
    MAX_CLASSES = 1 << 16


cdef inline double get_max_magnitude() noexcept nogil:
    """Return the limit on targets, weights and gradients, under which weight * target**2 is finite."""
    return 1e100


cdef inline bint is_valid_number(double x) noexcept nogil:
    return fabs(x) <= get_max_magnitude()


cdef inline bint is_valid_index(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    return <size_t>index < <size_t>size


cdef inline bint is_integer_up_to(double x, double maximum) noexcept nogil:
    return (x >= 0) & (x <= maximum) & (x == round_half_even(x))


cdef inline bint are_in_range(const double* values, Py_ssize_t count, double minimum, double maximum) noexcept nogil:
    cdef int64_t i, valid_count = 0
    for i in range(count):
        valid_count += (values[i] >= minimum) & (values[i] <= maximum)
    return valid_count == count


cdef inline bint are_valid_numbers(const double* values, Py_ssize_t count) noexcept nogil:
    return are_in_range(values, count, -get_max_magnitude(), get_max_magnitude())


cdef inline bint are_positive(const double* weights, Py_ssize_t count) noexcept nogil:
    """Return whether `weights` is NULL or holds only valid numbers above zero."""
    return weights == NULL or are_in_range(weights, count, 5e-324, get_max_magnitude())


cdef inline int read_class_codes(const double* y, Py_ssize_t count, int class_count, int32_t* codes) noexcept nogil:
    """Convert `y` to `codes`. Return the highest code, or -1 if any value is not an integer in [0, class_count)."""
    cdef int64_t i, valid_count = 0
    cdef int32_t max_code = 0
    for i in range(count):
        valid_count += is_integer_up_to(y[i], class_count - 1)
        codes[i] = <uint16_t>round_to_int64(y[i])  # The cast keeps codes[i] >= 0 even if another thread changes y.
        max_code = max(max_code, codes[i])
    return max_code if valid_count == count else -1
