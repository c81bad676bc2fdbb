"""Computes optimal leaf values for the losses that have no useful second derivative."""

from libc.math cimport fabs

from treecore._core.loss.selection cimport WeightedValues, find_quantile
from treecore._core.runtime.portable_math cimport sum_in_fixed_order
from treecore._core.runtime.views cimport view_doubles


cdef enum:
    MAX_HUBER_ITERATIONS = 60  # two are typical; this many bisections exhaust the precision of a double


cdef class LineSearch:
    """Sets a leaf value to the `quantile` of the residuals or, if huber_delta > 0, to their Huber loss minimizer."""

    def __init__(self, const double[::1] targets not None, double quantile, double huber_delta=0):
        self.targets = targets
        self.quantile = quantile
        self.huber_delta = huber_delta

    cdef double compute_leaf_value(self, ResidualBuffer* residuals) noexcept nogil:
        cdef WeightedValues values = WeightedValues(residuals.values, residuals.weights, residuals.count)
        cdef double leaf_value = find_quantile(values, self.quantile)
        return _minimize_huber_loss(values, leaf_value, self.huber_delta) if self.huber_delta else leaf_value


cdef double _minimize_huber_loss(WeightedValues residuals, double median, double delta) noexcept nogil:
    """Return the minimizer by Newton's method, with bisection as a safeguard.

    The gradient is piecewise linear, so the method converges once an iteration leaves the same residuals unclipped.
    """
    cdef Py_ssize_t i, count = residuals.count
    cdef double[::1] negative_gradients = view_doubles(residuals.values + count, count)
    cdef double[::1] hessians = view_doubles(residuals.values + 2 * count, count)
    cdef double value = median, low = median - delta, high = median + delta
    for _ in range(MAX_HUBER_ITERATIONS):  # Invariant: the minimizer lies in [low, high].
        for i in range(count):
            residual = residuals.values[i] - value
            negative_gradients[i] = min(max(residual, -delta), delta)
            hessians[i] = 1.0 if fabs(residual) <= delta else 0.0
        if residuals.weights:
            for i in range(count):
                negative_gradients[i] *= residuals.weights[i]
                hessians[i] *= residuals.weights[i]
        negative_gradient = sum_in_fixed_order(&negative_gradients[0], count)
        hessian = sum_in_fixed_order(&hessians[0], count)
        if fabs(negative_gradient) <= 1e-10 * delta * hessian:
            break
        low, high = (value, high) if negative_gradient > 0 else (low, value)
        value = value + negative_gradient / hessian if hessian else low
        if not low < value < high:
            value = 0.5 * low + 0.5 * high
    return value
