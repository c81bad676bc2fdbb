# The value, gradient and hessian of each loss for one row. Derivatives are with respect to the raw prediction.
#
# A loss without a useful second derivative has a hessian of 1. Its trees are fitted by least squares, and a line search
# computes their leaf values.

from libc.math cimport fabs

from treecore._core.runtime.portable_math cimport portable_exp, portable_log


cdef struct LossTerms:
    double loss
    double gradient
    double hessian


cdef struct BinaryProbabilities:  # Both are stored, because 1 - p loses precision when p is close to 1.
    double negative
    double positive


cdef struct SquaredErrorLoss:
    char unused

cdef struct PinballLoss:  # The cost per unit by which the target is above or below the prediction.
    double cost_above
    double cost_below

cdef struct HuberLoss:
    double delta

cdef struct PoissonLoss:
    char unused

cdef struct GammaLoss:
    char unused

cdef struct TweedieLoss:
    double power

cdef struct LogisticLoss:
    char unused

cdef struct ExponentialLoss:
    char unused

ctypedef fused PointwiseLoss:
    SquaredErrorLoss
    PinballLoss
    HuberLoss
    PoissonLoss
    GammaLoss
    TweedieLoss
    LogisticLoss
    ExponentialLoss


cdef inline LossTerms compute_loss_terms(PointwiseLoss loss, double target, double raw) noexcept nogil:
    """Return the loss and its derivatives. The target of a classification loss is 0 or 1.

    With a log link, the loss is half the deviance without the terms that depend only on the target.
    """
    cdef double error = raw - target, gradient, mean, ratio, sign
    if PointwiseLoss is SquaredErrorLoss:
        return LossTerms(0.5 * error * error, error, 1)
    elif PointwiseLoss is PinballLoss:  # the gradient is 0 where the error is 0
        gradient = (loss.cost_below if error > 0 else 0) - (loss.cost_above if error < 0 else 0)
        return LossTerms(gradient * error, gradient, 1)
    elif PointwiseLoss is HuberLoss:
        gradient = min(max(error, -loss.delta), loss.delta)
        return LossTerms(gradient * (error - 0.5 * gradient), gradient, 1)
    elif PointwiseLoss is PoissonLoss:
        mean = portable_exp(raw)
        return LossTerms(mean - target * raw, mean - target, mean)
    elif PointwiseLoss is GammaLoss:
        ratio = target * portable_exp(-raw)
        return LossTerms(ratio + raw, 1 - ratio, ratio)
    elif PointwiseLoss is TweedieLoss:
        mean = portable_exp((2 - loss.power) * raw)
        ratio = target * portable_exp((1 - loss.power) * raw)
        return LossTerms(
            mean * (1 / (2 - loss.power)) + ratio * (1 / (loss.power - 1)),
            mean - ratio,
            (2 - loss.power) * mean + (loss.power - 1) * ratio,
        )
    elif PointwiseLoss is LogisticLoss:
        p = compute_sigmoid(raw)
        return compute_log_loss_terms(target != 0, p, -portable_log(p.positive if target else p.negative))
    else:
        sign = 1 - 2 * target
        mean = portable_exp(sign * raw)
        return LossTerms(mean, sign * mean, mean)


cdef inline BinaryProbabilities compute_sigmoid(double raw) noexcept nogil:
    cdef double odds = portable_exp(-fabs(raw)), larger = 1 / (1 + odds), smaller = odds * larger
    return BinaryProbabilities(smaller if raw > 0 else larger, larger if raw > 0 else smaller)


cdef inline LossTerms compute_log_loss_terms(bint is_positive, BinaryProbabilities p, double loss) noexcept nogil:
    """Return `loss` and the derivatives of the log loss with respect to the raw prediction of the positive class."""
    return LossTerms(loss, -p.negative if is_positive else p.positive, p.positive * p.negative)
