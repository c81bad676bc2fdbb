# The second-order objective of gradient boosting. A leaf with gradient sum G and hessian sum H gets the value w that
# minimizes
#
#     G * w + (H + l2) * w**2 / 2 + l1 * |w|,    subject to |w| <= max_step.
#
# The leaf's *score* is -2 times that minimum, which is G**2 / H without regularization. Monotonic constraints add a
# lower and an upper bound on the value of each node.

from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport int64_t

from treecore._core.runtime.primitives cimport double_to_bits


cdef struct Regularization:
    double l1
    double l2
    double max_step


cdef struct ValueBounds:
    double lower
    double upper


# Let a = H_left + l2, b = H_right + l2, S = a + b and m = G / S. The score of a split is at most
#
#     G**2 / S + S * (G_left - m * a)**2 / (a * b),
#
# with equality if l1 is 0 and max_step is infinite. Comparing this bound with a minimum score needs no division.
cdef struct GainBound:
    double l2
    double hessian  # S
    double mean  # m
    double threshold  # the value that (G_left - m * a)**2 / (a * b) must exceed


cdef inline ValueBounds make_infinite_bounds() noexcept nogil:
    return ValueBounds(-INFINITY, INFINITY)


cdef inline double clip_value(double value, ValueBounds bounds) noexcept nogil:
    return min(max(value, bounds.lower), bounds.upper)


cdef inline ValueBounds compute_child_bounds(
    ValueBounds parent, int constraint, int side, double left_value, double right_value
) noexcept nogil:
    """Return the bounds of the left (`side` 0) or right child of a split with this monotonic `constraint`.

    The two intervals meet at the midpoint of the children's values, so no leaves below them can violate the constraint.
    """
    if not constraint:
        return parent
    cdef double midpoint = 0.5 * clip_value(left_value, parent) + 0.5 * clip_value(right_value, parent)
    midpoint = clip_value(midpoint, parent)
    return ValueBounds(midpoint, parent.upper) if (constraint > 0) == side else ValueBounds(parent.lower, midpoint)


cdef inline double _apply_l1(double gradient, Regularization penalties) noexcept nogil:
    """Return the magnitude of the soft-thresholded gradient."""
    return max(fabs(gradient) - penalties.l1, 0.0)


cdef inline double _compute_score(
    double gradient, double hessian, double value, Regularization penalties
) noexcept nogil:
    """Return the score of a leaf. `gradient` and `value` are magnitudes after L1, and `hessian` includes L2."""
    value = min(value, penalties.max_step)
    return value * (2 * gradient - hessian * value)


cdef inline double compute_newton_value(double gradient, double hessian, Regularization penalties) noexcept nogil:
    hessian += penalties.l2
    return copysign(min(_apply_l1(gradient, penalties) / hessian, penalties.max_step), -gradient) if hessian > 0 else 0


cdef inline double compute_leaf_score(double gradient, double hessian, Regularization penalties) noexcept nogil:
    gradient, hessian = _apply_l1(gradient, penalties), hessian + penalties.l2
    return _compute_score(gradient, hessian, gradient / hessian, penalties)


cdef inline double compute_bounded_value(
    double gradient, double hessian, Regularization penalties, ValueBounds bounds
) noexcept nogil:
    """Return the Newton leaf value clipped to `bounds`. `hessian + penalties.l2` must be positive."""
    cdef double magnitude = min(_apply_l1(gradient, penalties) / (hessian + penalties.l2), penalties.max_step)
    return clip_value(copysign(magnitude, -gradient), bounds)


cdef inline double compute_value_score(
    double value, double gradient, double hessian, Regularization penalties
) noexcept nogil:
    """Return the score of a leaf with the given `value`, which need not be the optimal one."""
    return -value * (2 * gradient + (hessian + penalties.l2) * value) - 2 * penalties.l1 * fabs(value)


cdef inline double compute_shrinkage(double gradient, double hessian, Regularization penalties) noexcept nogil:
    """Return the factor by which L1 and L2 regularization shrink a Newton leaf value."""
    cdef double l1_factor = _apply_l1(gradient, penalties) / max(fabs(gradient), penalties.l1) if penalties.l1 else 1
    return l1_factor * hessian / (hessian + penalties.l2) if penalties.l2 else l1_factor


cdef inline double compute_split_score(
    double left_gradient, double left_hessian, double right_gradient, double right_hessian, Regularization penalties
) noexcept nogil:
    """Return the sum of the scores of two leaves, using a single division."""
    left_gradient, left_hessian = _apply_l1(left_gradient, penalties), left_hessian + penalties.l2
    right_gradient, right_hessian = _apply_l1(right_gradient, penalties), right_hessian + penalties.l2
    cdef double inverse = 1 / (left_hessian * right_hessian)
    return (
        _compute_score(left_gradient, left_hessian, left_gradient * right_hessian * inverse, penalties)
        + _compute_score(right_gradient, right_hessian, right_gradient * left_hessian * inverse, penalties)
    )


cdef inline GainBound make_gain_bound(double gradient, double hessian, double l2, double min_score) noexcept nogil:
    hessian += 2 * l2
    cdef double mean = gradient / hessian
    return GainBound(l2, hessian, mean, (min_score - gradient * mean) / hessian)


cdef inline int64_t check_gain_bound(GainBound bound, double left_gradient, double left_hessian) noexcept nogil:
    """Return a negative integer if the split's score may exceed the bound's `min_score`. Results combine with `|`."""
    left_hessian += bound.l2
    cdef double deviation = left_gradient - bound.mean * left_hessian
    return double_to_bits(bound.threshold * (left_hessian * (bound.hessian - left_hessian)) - deviation * deviation)
