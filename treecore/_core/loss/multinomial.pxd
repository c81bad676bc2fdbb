from libc.stdint cimport int32_t

from treecore._core.loss.pointwise_losses cimport BinaryProbabilities, compute_log_loss_terms


cdef inline void compute_class_gradients(
    int32_t class_index,
    const double[:, ::1] probabilities,  # IN (classes, rows)
    const int32_t[::1] block_classes,  # IN (stop - start,)
    const double[::1] block_weights,  # IN (stop - start,)
    Py_ssize_t start, Py_ssize_t stop,
    double[::1] gradients,  # OUT (rows,); may be probabilities[class_index]
    double[::1] hessians,  # OUT (rows,)
) noexcept nogil:
    """Write the weighted derivatives of the multinomial log loss for one class and the rows [start, stop)."""
    cdef Py_ssize_t i
    for i in range(stop - start):
        p = probabilities[class_index, start + i]
        weight = block_weights[i]
        terms = compute_log_loss_terms(block_classes[i] == class_index, BinaryProbabilities(1 - p, p), 0)
        gradients[start + i], hessians[start + i] = weight * terms.gradient, weight * terms.hessian
