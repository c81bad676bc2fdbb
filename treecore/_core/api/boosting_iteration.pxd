# The public kernels that run before and after a boosting iteration grows its tree: gradients and the leaf value update.

from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy

from treecore._core.api.allocator cimport Allocator, allocate, free_all
from treecore._core.api.argument_checks cimport (
    MAX_CLASSES, are_in_range, are_valid_numbers, get_max_magnitude, is_valid_index, is_valid_number, read_class_codes,
)
from treecore._core.histogram.data_partition cimport add_leaf_value
from treecore._core.loss.gradients cimport GradientTask, LossKind, compute_block_gradients, get_block_weights
from treecore._core.loss.links cimport BLOCK_ROWS, compute_softmax
from treecore._core.loss.multinomial cimport compute_class_gradients
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.views cimport view_doubles, view_int32s, view_matrix, view_uint32s
from treecore.cython_api cimport (
    BAD_ARGUMENT, EXPONENTIAL, HUBER, LOG_LOSS, NO_MEMORY, OK, QUANTILE, SQUARED_ERROR, TWEEDIE, Loss, Status,
)


cdef inline bint is_valid_loss(Loss loss, double parameter, Py_ssize_t output_count) noexcept nogil:
    if not (SQUARED_ERROR <= loss <= EXPONENTIAL and 1 <= output_count <= (MAX_CLASSES if loss == LOG_LOSS else 1)):
        return False
    if loss == QUANTILE:
        return 0 < parameter < 1
    if loss == HUBER:
        return parameter > 0 and is_valid_number(parameter)
    return loss != TWEEDIE or 1 <= parameter <= 2


cdef inline Status compute_checked_gradients(
    Loss loss, double parameter, const double* y, const double* raw, const double* weights, Py_ssize_t row_count,
    Py_ssize_t output_count, double* gradients, double* hessians,
) noexcept nogil:
    """Validate each block of rows, and compute its gradients and hessians while it is in the cache."""
    cdef int32_t[BLOCK_ROWS] classes
    cdef GradientTask task = GradientTask(
        <LossKind>loss, parameter, row_count, raw, y, NULL, weights, gradients, hessians, NULL
    )
    cdef Py_ssize_t block, start, stop
    for block in range(ceil_divide(row_count, BLOCK_ROWS)):
        start = block * BLOCK_ROWS
        stop = min(start + BLOCK_ROWS, row_count)
        if not _validate_block(loss, &task, output_count, start, stop, classes):
            return BAD_ARGUMENT
        if output_count > 1:
            _compute_multinomial_block(&task, output_count, view_int32s(classes, stop - start), start, stop)
        else:
            compute_block_gradients(&task, view_int32s(classes, stop - start), start, stop)
        if loss < TWEEDIE:
            memcpy(hessians + start, get_block_weights(weights, start), (stop - start) * sizeof(double))
    return OK


cdef inline void _compute_multinomial_block(
    const GradientTask* task, Py_ssize_t class_count, const int32_t[::1] block_classes, Py_ssize_t start,
    Py_ssize_t stop,
) noexcept nogil:
    cdef Py_ssize_t k, row_count = task.row_count
    cdef const double[::1] block_weights = view_doubles(get_block_weights(task.weights, start), stop - start)
    cdef double[:, ::1] probabilities = view_matrix(task.gradients, class_count, row_count)  # later the gradients
    compute_softmax(view_matrix(task.raw, class_count, row_count), start, stop, probabilities)
    for k in range(class_count):
        compute_class_gradients(
            k, probabilities, block_classes, block_weights, start, stop, view_doubles(&probabilities[k, 0], row_count),
            view_doubles(task.hessians + k * row_count, row_count),
        )


cdef inline bint _validate_block(
    Loss loss, const GradientTask* task, Py_ssize_t output_count, Py_ssize_t start, Py_ssize_t stop, int32_t* classes
) noexcept nogil:
    """Return whether rows [start, stop) are valid. For a classification loss, write their class codes to `classes`."""
    cdef Py_ssize_t output, count = stop - start
    cdef double limit = get_max_magnitude()
    for output in range(output_count):
        if not are_valid_numbers(task.raw + output * task.row_count + start, count):
            return False
    if not are_in_range(get_block_weights(task.weights, start), count, 0, limit):
        return False
    if loss >= LOG_LOSS:
        return read_class_codes(task.targets + start, count, max(2, output_count), classes) >= 0
    return are_in_range(task.targets + start, count, 0 if loss == TWEEDIE else -limit, limit)


cdef inline Status add_checked_leaf_value(
    double* raw, Py_ssize_t row_count, const Py_ssize_t* rows, Py_ssize_t index_count, double leaf_value
) noexcept nogil:
    """Add leaf_value to raw[rows]. The indices are copied while they are validated, so no thread can change them."""
    cdef Allocator allocator = Allocator(NULL, False)
    cdef uint32_t* indices = <uint32_t*>allocate(&allocator, index_count, sizeof(uint32_t))
    cdef Py_ssize_t i, row, valid_count = 0
    if allocator.failed:
        return NO_MEMORY
    for i in range(index_count):
        indices[i] = row = rows[i]
        valid_count += is_valid_index(row, row_count)
    if valid_count == index_count:
        add_leaf_value(view_doubles(raw, row_count), view_uint32s(indices, index_count), 0, index_count, leaf_value)
    free_all(&allocator)
    return OK if valid_count == index_count else BAD_ARGUMENT
