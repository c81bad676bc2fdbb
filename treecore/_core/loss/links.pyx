"""Converts raw predictions to probabilities, rates and classes, with bitwise identical results on every CPU."""

import numpy as np

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t
from libcpp.algorithm cimport sort

from treecore._core.loss.pointwise_losses cimport compute_sigmoid
from treecore._core.runtime.portable_math cimport portable_log
from treecore._core.runtime.views cimport view_matrix

TIE_TOLERANCE = get_tie_tolerance()

cdef object numpy_empty = np.empty  # saves a lookup in each one-row prediction
_KINDS = {
    "raw": RAW, "exp": EXP, "logistic": LOGISTIC, "softmax": SOFTMAX, "sorted": SORTED, "positive": POSITIVE,
    "highest": HIGHEST,
}


cdef class Link:
    """An inverse link function, which converts the raw outputs of each row to its prediction.

    Parameters
    ----------
    kind : str
        - "raw", "exp" and "softmax" return one value for each output.
        - "logistic" returns two probabilities. Their log odds are scale * raw[0] for one output, and
          scale * (raw[1] - raw[0]) for two.
        - "sorted" sorts the outputs in ascending order, and returns those at the indices in `order`.
        - "positive" returns the integer 1 if the output is greater than zero, and 0 otherwise.
        - "highest" returns the index of the highest output. A tie goes to the first in `order`.
    output_count : int
        The number of raw outputs of a row.
    scale : float, default=1
        The factor of the log odds.
    order : array of int, optional
        A permutation of the outputs.
    keepdims : bool, default=False
        Whether a single value per row is returned with shape (rows, 1) instead of (rows,).
    """

    def __init__(self, kind, Py_ssize_t output_count, *, double scale=1, order=None, bint keepdims=False):
        self.kind = _KINDS[kind]
        self.output_count = output_count
        self.scale = scale
        self.order = check_order(order, output_count)
        self.prediction_width = 1 if self.kind >= POSITIVE else 2 if self.kind == LOGISTIC else output_count
        self.dtype = np.dtype(np.int64 if self.kind >= POSITIVE else np.float64)
        self.is_flat = self.prediction_width == 1 and not keepdims

    @property
    def name(self):
        """The `kind` that was passed to the constructor."""
        return {kind: name for name, kind in _KINDS.items()}[self.kind]

    def __call__(self, raw):
        """Convert raw outputs of shape (outputs, rows) to predictions of shape (rows, prediction_width) or (rows,)."""
        cdef double[:, ::1] raw_copy = np.array(raw, np.float64, order="C")
        cdef double* data
        if raw_copy.shape[0] != self.output_count:
            raise ValueError(f"raw has {raw_copy.shape[0]} outputs; expected {self.output_count}.")
        predictions = self.allocate_predictions(raw_copy.shape[1], &data)
        with nogil:
            self.transform_rows(&raw_copy[0, 0], raw_copy.shape[1], raw_copy.shape[1], data)
        return predictions

    cdef allocate_predictions(self, Py_ssize_t row_count, double** data):
        """Return an uninitialized prediction array, and write the address of its buffer to data[0]."""
        cdef Py_buffer view
        shape = <object>row_count if self.is_flat else (row_count, self.prediction_width)
        predictions = numpy_empty(shape, self.dtype)
        PyObject_GetBuffer(predictions, &view, PyBUF_WRITABLE)
        data[0] = <double*>view.buf
        PyBuffer_Release(&view)
        return predictions

    cdef void transform_rows(
        self, double* raw, Py_ssize_t stride, Py_ssize_t row_count, double* predictions
    ) noexcept nogil:
        """Write the predictions of the first row_count columns of `raw` (outputs, stride), which may be overwritten."""
        cdef double[:, ::1] outputs = view_matrix(raw, self.output_count, stride)
        cdef Py_ssize_t row, k, start = 0, output_count = self.output_count
        if self.kind == LOGISTIC:
            _write_binary_probabilities(outputs, row_count, self.scale, predictions)
            return
        if self.kind == POSITIVE or self.kind == HIGHEST:
            for row in range(row_count):
                (<int64_t*>predictions)[row] = (
                    find_argmax(raw + row, output_count, stride, &self.order[0]) if self.kind == HIGHEST
                    else raw[row] > 0
                )
            return
        if self.kind == SOFTMAX:
            while start < row_count:
                compute_softmax(outputs, start, min(start + BLOCK_ROWS, row_count), outputs)
                start += BLOCK_ROWS
        for row in range(row_count):
            for k in range(output_count):
                predictions[row * output_count + k] = outputs[k, row]
        if self.kind == EXP:
            for k in range(row_count * output_count):
                predictions[k] = portable_exp(predictions[k])
        elif self.kind == SORTED:
            for row in range(row_count):
                row_values = predictions + row * output_count
                sort(row_values, row_values + output_count, &_is_less_with_nan_last)
                for k in range(output_count):
                    outputs[k, row] = row_values[self.order[k]]
                for k in range(output_count):
                    row_values[k] = outputs[k, row]


cdef bint _is_less_with_nan_last(double a, double b) noexcept nogil:
    """Compare with NaN as the largest value, because std::sort requires a strict weak ordering."""
    return a < b or (a == a and b != b)


cdef inline void _write_binary_probabilities(
    double[:, ::1] raw, Py_ssize_t row_count, double scale, double* predictions
) noexcept nogil:
    """Write `predictions`, of shape (row_count, 2), from `raw`. If `raw` has two outputs, raw[0] is overwritten."""
    cdef Py_ssize_t row
    if raw.shape[0] > 1:
        for row in range(row_count):
            raw[0, row] = raw[1, row] - raw[0, row]
    for row in range(row_count):
        p = compute_sigmoid(scale * raw[0, row])
        predictions[2 * row], predictions[2 * row + 1] = p.negative, p.positive


def check_order(order, Py_ssize_t output_count):
    """Return a validated copy of a permutation of the outputs, or the identity permutation if `order` is None."""
    identity = np.arange(output_count, dtype=np.intp)
    permutation = identity if order is None else np.array(order, np.intp)
    if output_count < 1 or (order is not None and not np.array_equal(np.sort(permutation), identity)):
        raise ValueError(f"order must be a permutation of output_count={output_count} >= 1 indices, got {order}.")
    return permutation


def exp(values):
    """Return exp(values), with the values clipped to [-700, 700] so that the result is never zero or infinite."""
    result = np.array(values, np.float64, order="C")
    cdef double[::1] flat = result.reshape(-1)
    for i in range(flat.shape[0]):
        flat[i] = portable_exp(flat[i])
    return result


def log(values):
    """Return log(values), with the values clipped below at 1e-300 so that the result is finite."""
    result = np.array(values, np.float64, order="C")
    cdef double[::1] flat = result.reshape(-1)
    for i in range(flat.shape[0]):
        flat[i] = portable_log(max(flat[i], 1e-300))
    return result
