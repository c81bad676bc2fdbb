# The gradient kernels of the single-output losses. A block is a range of at most BLOCK_ROWS rows (links.pxd).

from libc.stdint cimport int32_t


cdef enum LossKind:  # The values equal those of cython_api.Loss.
    SQUARED_ERROR
    ABSOLUTE_ERROR
    QUANTILE
    HUBER
    TWEEDIE  # For kind < TWEEDIE, the hessians equal the weights and are not written.
    LOG_LOSS
    EXPONENTIAL


cdef struct GradientTask:  # Each array has row_count elements.
    LossKind kind
    double parameter
    Py_ssize_t row_count
    const double* raw
    const double* targets
    const int32_t* classes
    const double* weights  # NULL if all are 1
    double* gradients
    double* hessians
    double* block_losses  # the loss of each block; NULL if the loss is not needed


# Return weights + start, or an array of BLOCK_ROWS weights of 1 if `weights` is NULL, so that loops need no branch.
cdef const double* get_block_weights(const double* weights, Py_ssize_t start) noexcept nogil

# Write the gradients and any hessians of rows [start, stop), at most BLOCK_ROWS of them, whose class codes are
# block_classes. Return the sum of their losses, or 0 if task.block_losses is NULL.
cdef double compute_block_gradients(
    const GradientTask* task, const int32_t[::1] block_classes, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil
