"""The log loss of three or more classes.

Only the probabilities are stored. The derivatives of a class are computed just before its tree is grown, so they are
still in the cache when the grower reads them.
"""

import numpy as np

from libcpp.algorithm cimport fill

from treecore._core.loss.gradients cimport get_block_weights
from treecore._core.loss.links cimport BLOCK_ROWS, MIN_VALUES_PER_THREAD, compute_softmax
from treecore._core.runtime.portable_math cimport portable_log, sum_in_fixed_order
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.thread_pool cimport TaskFunction, choose_thread_count, parallel_for
from treecore._core.runtime.views cimport view_doubles, view_int32s, view_matrix


cdef struct MultinomialTask:
    Py_ssize_t row_count
    Py_ssize_t class_count
    const int32_t* classes
    const double* weights  # NULL if all are 1
    double* probabilities  # (classes, rows)
    const double* raw  # (classes, rows); used only by compute_loss
    int32_t class_index  # used only by compute_gradients
    double* out  # the loss of each block, or the gradients and then the hessians


cdef class MultinomialKernel:
    """Computes the multinomial log loss and its derivatives for rows with the given class codes and weights."""

    cdef tuple arrays  # keeps the arrays of `task` alive
    cdef MultinomialTask task
    cdef int thread_count

    def __init__(
        self, const int32_t[::1] classes not None, const double[::1] weights, int class_count, int thread_count
    ):
        cdef Py_ssize_t row_count = classes.shape[0]
        cdef double[:, ::1] probabilities = np.zeros((class_count, row_count))
        self.arrays = (classes, weights, probabilities)
        self.thread_count = thread_count
        self.task = MultinomialTask(row_count, class_count, &classes[0], NULL, &probabilities[0, 0], NULL, 0, NULL)
        if weights is not None:
            self.task.weights = &weights[0]

    def compute_loss(self, const double[:, ::1] raw not None):
        """Update the probabilities from `raw` (classes, rows), and return the weighted sum of the loss."""
        cdef MultinomialTask task = self.task
        if not (raw.shape[0] == task.class_count > 0 and raw.shape[1] == task.row_count):
            raise ValueError(f"raw must have shape {task.class_count, task.row_count}.")
        cdef double[::1] block_losses = np.empty(ceil_divide(task.row_count, BLOCK_ROWS))
        task.raw = &raw[0, 0]
        task.out = &block_losses[0]
        self._run_blocks(_run_loss_task, &task, task.row_count * task.class_count)
        return sum_in_fixed_order(task.out, block_losses.shape[0])

    def compute_gradients(self, int class_index):
        """Return one class's weighted gradients and hessians, with shape (2, rows), as of the last compute_loss."""
        cdef MultinomialTask task = self.task  # a copy, because threads may process several classes at once
        if not 0 <= class_index < task.class_count:
            raise ValueError(f"class_index={class_index} is out of range for {task.class_count} classes.")
        cdef double[:, ::1] derivatives = np.empty((2, task.row_count))
        task.class_index = class_index
        task.out = &derivatives[0, 0]
        self._run_blocks(_run_gradient_task, &task, task.row_count)
        return derivatives.base

    cdef int _run_blocks(self, TaskFunction function, MultinomialTask* task, Py_ssize_t value_count) except -1:
        cdef int thread_count = choose_thread_count(value_count, MIN_VALUES_PER_THREAD, self.thread_count)
        with nogil:
            return parallel_for(function, task, ceil_divide(task.row_count, BLOCK_ROWS), thread_count)


cdef void _run_loss_task(void* context, Py_ssize_t block, int thread) noexcept nogil:
    """Update the probabilities of one block of rows, and write the weighted sum of its loss to task.out[block]."""
    cdef const MultinomialTask* task = <MultinomialTask*>context
    cdef Py_ssize_t i, k, start = block * BLOCK_ROWS, count = min(BLOCK_ROWS, task.row_count - start)
    cdef const int32_t[::1] classes = view_int32s(task.classes + start, count)
    cdef const double[::1] weights = view_doubles(get_block_weights(task.weights, start), count)
    cdef double[:, ::1] probabilities = view_matrix(task.probabilities, task.class_count, task.row_count)
    cdef double[BLOCK_ROWS] values  # the probability of each row's class, and then its loss
    compute_softmax(view_matrix(task.raw, task.class_count, task.row_count), start, start + count, probabilities)
    fill(&values[0], &values[0] + count, 1.0)
    for k in range(task.class_count):  # a conditional select per class is vectorized, unlike a gather by class
        for i in range(count):
            p = probabilities[k, start + i]
            values[i] = p if classes[i] == <int32_t>k else values[i]
    for i in range(count):
        values[i] = -weights[i] * portable_log(values[i])
    task.out[block] = sum_in_fixed_order(values, count)


cdef void _run_gradient_task(void* context, Py_ssize_t block, int thread) noexcept nogil:
    cdef const MultinomialTask* task = <MultinomialTask*>context
    cdef Py_ssize_t start = block * BLOCK_ROWS, stop = min(start + BLOCK_ROWS, task.row_count)
    compute_class_gradients(
        task.class_index, view_matrix(task.probabilities, task.class_count, task.row_count),
        view_int32s(task.classes + start, stop - start),
        view_doubles(get_block_weights(task.weights, start), stop - start), start, stop,
        view_doubles(task.out, task.row_count), view_doubles(task.out + task.row_count, task.row_count),
    )
