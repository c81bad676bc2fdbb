"""The loss, gradients and hessians of the single-output losses, computed in parallel blocks of rows."""

import numpy as np

from libcpp.algorithm cimport fill

from treecore._core.loss.links cimport BLOCK_ROWS, MIN_VALUES_PER_THREAD
from treecore._core.loss.pointwise_losses cimport (
    ExponentialLoss, GammaLoss, HuberLoss, LogisticLoss, PinballLoss, PointwiseLoss, PoissonLoss, SquaredErrorLoss,
    TweedieLoss, compute_loss_terms,
)
from treecore._core.runtime.portable_math cimport sum_in_fixed_order
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.thread_pool cimport choose_thread_count, parallel_for
from treecore._core.runtime.views cimport view_doubles, view_int32s

LOSS_KINDS = {
    "squared_error": SQUARED_ERROR,
    "absolute_error": ABSOLUTE_ERROR,
    "quantile": QUANTILE,
    "huber": HUBER,
    "tweedie": TWEEDIE,
    "log_loss": LOG_LOSS,
    "exponential": EXPONENTIAL,
}

cdef double[BLOCK_ROWS] UNIT_WEIGHTS
fill(&UNIT_WEIGHTS[0], &UNIT_WEIGHTS[0] + BLOCK_ROWS, 1.0)


def compute_loss_and_gradients(
    name, double parameter, y, const double[:, ::1] raw not None, const double[::1] weights,
    double[:, ::1] gradients not None, double[:, ::1] hessians, int thread_count,
):
    """Write the weighted gradients and hessians, and return the weighted sum of the loss.

    Parameters
    ----------
    name : str
        "squared_error", "absolute_error", "quantile", "huber" or "tweedie" for float64 targets, and "log_loss" or
        "exponential" for the int32 codes of two classes.
    parameter : float
        The quantile, the Huber delta, or the Tweedie power (1 for Poisson, 2 for gamma).
    y, weights : ndarray of shape (rows,)
        The targets and sample weights. `weights` may be None.
    raw, gradients, hessians : ndarray of shape (1, rows)
        `hessians` is used only by "tweedie", "log_loss" and "exponential". The other hessians equal the weights.
    thread_count : int
        The maximum number of threads.
    """
    cdef const double[::1] targets
    cdef const int32_t[::1] classes
    cdef LossKind kind = LOSS_KINDS[name]
    cdef Py_ssize_t row_count = raw.shape[1], block_count = ceil_divide(row_count, BLOCK_ROWS)
    if kind < TWEEDIE:
        hessians = gradients  # never written
    if not (
        hessians is not None and 1 == raw.shape[0] == gradients.shape[0] == hessians.shape[0]
        and row_count == len(y) == gradients.shape[1] == hessians.shape[1]
        and (weights is None or weights.shape[0] == row_count)
    ):
        raise ValueError(f"raw, gradients and hessians must have shape (1, {len(y)}), and weights shape ({len(y)},).")
    cdef double[::1] block_losses = np.empty(block_count)
    cdef GradientTask task = GradientTask(
        kind, parameter, row_count, &raw[0, 0], NULL, NULL, NULL, &gradients[0, 0], &hessians[0, 0], &block_losses[0]
    )
    if weights is not None:
        task.weights = &weights[0]
    if kind >= LOG_LOSS:
        classes = y
        task.classes = &classes[0]
    else:
        targets = y
        task.targets = &targets[0]
    thread_count = choose_thread_count(row_count, MIN_VALUES_PER_THREAD, thread_count)
    with nogil:
        parallel_for(_run_block_task, &task, block_count, thread_count)
    return sum_in_fixed_order(task.block_losses, block_count)


cdef void _run_block_task(void* context, Py_ssize_t block, int thread) noexcept nogil:
    cdef const GradientTask* task = <GradientTask*>context
    cdef Py_ssize_t start = block * BLOCK_ROWS, stop = min(start + BLOCK_ROWS, task.row_count)
    cdef const int32_t* classes = task.classes + start if task.classes else NULL
    task.block_losses[block] = compute_block_gradients(task, view_int32s(classes, stop - start), start, stop)


cdef const double* get_block_weights(const double* weights, Py_ssize_t start) noexcept nogil:
    return weights + start if weights else <const double*>UNIT_WEIGHTS


cdef double compute_block_gradients(
    const GradientTask* task, const int32_t[::1] block_classes, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    if task.kind == SQUARED_ERROR:
        return _compute_block(SquaredErrorLoss(0), task, block_classes, start, stop)
    elif task.kind == ABSOLUTE_ERROR:
        return _compute_block(PinballLoss(1, 1), task, block_classes, start, stop)
    elif task.kind == QUANTILE:
        return _compute_block(PinballLoss(task.parameter, 1 - task.parameter), task, block_classes, start, stop)
    elif task.kind == HUBER:
        return _compute_block(HuberLoss(task.parameter), task, block_classes, start, stop)
    elif task.kind == LOG_LOSS:
        return _compute_block(LogisticLoss(0), task, block_classes, start, stop)
    elif task.kind == EXPONENTIAL:
        return _compute_block(ExponentialLoss(0), task, block_classes, start, stop)
    elif task.parameter == 1:
        return _compute_block(PoissonLoss(0), task, block_classes, start, stop)
    elif task.parameter == 2:
        return _compute_block(GammaLoss(0), task, block_classes, start, stop)
    else:
        return _compute_block(TweedieLoss(task.parameter), task, block_classes, start, stop)


# Selects at compile time whether _write_terms writes `losses`. A test for NULL inside its loop would prevent
# vectorization wherever _write_terms is not inlined.
ctypedef fused LossOutput:
    double
    char  # The losses are not written.


cdef inline double _compute_block(
    PointwiseLoss loss, const GradientTask* task, const int32_t[::1] block_classes, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef double[BLOCK_ROWS] losses
    if not task.block_losses:  # a separate specialization, from which the compiler removes the loss and its logarithm
        _write_terms(loss, task, block_classes, start, stop, <char*>NULL)
        return 0
    _write_terms(loss, task, block_classes, start, stop, &losses[0])
    return sum_in_fixed_order(losses, stop - start)


cdef inline void _write_terms(
    PointwiseLoss loss, const GradientTask* task, const int32_t[::1] block_classes, Py_ssize_t start, Py_ssize_t stop,
    LossOutput* losses,
) noexcept nogil:
    cdef const double[::1] targets = view_doubles(task.targets, task.row_count)  # IN
    cdef const double[::1] raw = view_doubles(task.raw, task.row_count)  # IN
    cdef const double[::1] block_weights = view_doubles(get_block_weights(task.weights, start), stop - start)
    cdef double[::1] gradients = view_doubles(task.gradients, task.row_count)  # OUT
    cdef double[::1] hessians = view_doubles(task.hessians, task.row_count)  # OUT
    cdef Py_ssize_t i
    # Rows are independent and the body has no branch after specialization, so the loop is vectorized.
    for i in range(stop - start):
        if PointwiseLoss is LogisticLoss or PointwiseLoss is ExponentialLoss:
            terms = compute_loss_terms(loss, block_classes[i], raw[start + i])
        else:
            terms = compute_loss_terms(loss, targets[start + i], raw[start + i])
        weight = block_weights[i]
        gradients[start + i] = weight * terms.gradient
        if LossOutput is double:
            losses[i] = weight * terms.loss
        if not (PointwiseLoss is SquaredErrorLoss or PointwiseLoss is PinballLoss or PointwiseLoss is HuberLoss):
            hessians[start + i] = weight * terms.hessian
