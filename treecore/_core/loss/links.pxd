from libc.math cimport fabs

from treecore._core.runtime.portable_math cimport portable_exp


cdef enum:
    BLOCK_ROWS = 1024  # the temporary arrays of a block, 8 KB each, stay in the L1 cache
    MIN_VALUES_PER_THREAD = 4096  # in rows * outputs


cdef enum LinkKind:
    RAW
    EXP
    LOGISTIC
    SOFTMAX
    SORTED
    POSITIVE  # POSITIVE and HIGHEST predict an integer.
    HIGHEST


cdef class Link:
    cdef LinkKind kind
    cdef readonly double scale
    cdef readonly const Py_ssize_t[::1] order
    cdef readonly Py_ssize_t output_count, prediction_width
    cdef object dtype
    cdef bint is_flat

    cdef allocate_predictions(self, Py_ssize_t row_count, double** data)
    cdef void transform_rows(
        self, double* raw, Py_ssize_t stride, Py_ssize_t row_count, double* predictions
    ) noexcept nogil


cdef inline double get_tie_tolerance() noexcept nogil:
    """Return the relative difference from the highest output within which another output ties with it."""
    return 1e-12


cdef inline Py_ssize_t find_argmax(
    const double* raw, Py_ssize_t output_count, Py_ssize_t stride, const Py_ssize_t* tie_order
) noexcept nogil:
    """Return the index of the highest of one row's outputs. A tie goes to the first in tie_order."""
    cdef double highest = raw[0]
    cdef Py_ssize_t k, position = 0
    for k in range(1, output_count):
        highest = max(highest, raw[k * stride])
    highest -= get_tie_tolerance() * fabs(highest)
    for k in range(output_count - 1, -1, -1):
        position = k if raw[tie_order[k] * stride] >= highest else position
    return tie_order[position]


cdef inline void compute_softmax(
    const double[:, ::1] raw,  # IN (outputs, rows)
    Py_ssize_t start, Py_ssize_t stop,
    double[:, ::1] probabilities,  # OUT (outputs, rows); may be `raw`
) noexcept nogil:
    """Compute the softmax of rows [start, stop), at most BLOCK_ROWS of them. Each inner loop is vectorized."""
    cdef double[BLOCK_ROWS] highest, totals
    cdef Py_ssize_t i, k, count = stop - start
    for i in range(count):
        highest[i] = raw[0, start + i]
        totals[i] = 0
    for k in range(1, raw.shape[0]):
        for i in range(count):
            highest[i] = max(highest[i], raw[k, start + i])
    for k in range(raw.shape[0]):
        for i in range(count):
            probabilities[k, start + i] = portable_exp(raw[k, start + i] - highest[i])
            totals[i] += probabilities[k, start + i]
    for k in range(raw.shape[0]):
        for i in range(count):
            probabilities[k, start + i] /= totals[i]
