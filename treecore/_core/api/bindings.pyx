# cython: boundscheck=False
"""Python bindings that call cython_api without the GIL. treecore.kernels validates the array shapes beforehand.

An invalid value or index raises BadArgumentError, and treecore.kernels then finds the element and reports it.
Bounds checks are disabled because the functions only take the addresses of arrays, which may be empty.
"""

import numpy as np

from treecore._core.loss.gradients import LOSS_KINDS

from libc.stdint cimport uint8_t

from treecore cimport cython_api as core
from treecore._core.api cimport argument_checks as checks
from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.runtime.primitives cimport ceil_divide

N_BINS, GAP_BIN = core.N_BINS, core.GAP_BIN
MAX_ROWS, MAX_CLASSES, MAX_MAGNITUDE = checks.MAX_ROWS, checks.MAX_CLASSES, checks.get_max_magnitude()
CRITERIA = {"gini": core.GINI, "entropy": core.ENTROPY, "squared_error": core.MSE}
LOSSES = LOSS_KINDS | {"poisson": core.TWEEDIE, "gamma": core.TWEEDIE}


cdef enum:
    ROWS_PER_BLOCK = 1024  # A block of rows stays in the cache while each of its features is binned.


class BadArgumentError(ValueError):
    """A kernel returned BAD_ARGUMENT."""


cdef bint _check_status(core.Status status) except -1:
    """Raise an exception if `status` is an error, and otherwise return whether it is OK."""
    if status == core.NO_MEMORY:
        raise MemoryError
    if status == core.BAD_ARGUMENT:
        raise BadArgumentError("An argument is out of range. No other thread may modify the arrays during a call.")
    return status == core.OK


cdef inline const double* _get_pointer(const double[::1] values) noexcept nogil:
    return &values[0] if values is not None else NULL


def scan_thresholds(
    const double[::1] values, const double[::1] y, const double[::1] weights, core.Criterion criterion,
    Py_ssize_t min_leaf_rows,
):
    cdef core.Threshold split
    with nogil:
        status = core.scan_thresholds(
            &values[0], &y[0], _get_pointer(weights), y.shape[0], criterion, min_leaf_rows, &split
        )
    return (split.threshold, split.gaps_left, split.gain) if _check_status(status) else None


def find_edges(FeatureMatrix matrix, const double[::1] weights, int max_bins, double[:, ::1] out):
    cdef double[::1] values = np.empty(matrix.row_count)
    for feature in range(matrix.feature_count):
        with nogil:
            matrix.read_range(feature, 0, matrix.row_count, &values[0])
            status = core.find_edges(&values[0], _get_pointer(weights), matrix.row_count, max_bins, &out[feature, 0])
        _check_status(status)


def bin_values(FeatureMatrix matrix, const double[:, ::1] edges, uint8_t[:, ::1] out):
    cdef double[ROWS_PER_BLOCK] values
    cdef Py_ssize_t block, start, count, feature, feature_count = matrix.feature_count
    cdef core.Status status = core.OK
    with nogil:
        for block in range(ceil_divide(matrix.row_count, ROWS_PER_BLOCK)):
            start = block * ROWS_PER_BLOCK
            count = min(ROWS_PER_BLOCK, matrix.row_count - start)
            for feature in range(feature_count):
                if status == core.OK:
                    matrix.read_range(feature, start, count, values)
                    status = core.bin_values(values, count, &edges[feature, 0], &out[start, feature], feature_count)
    _check_status(status)


def gradient_histogram(
    const uint8_t[:, ::1] bins, const Py_ssize_t[::1] rows, const double[::1] gradients, const double[::1] hessians,
    double[:, :, ::1] out,
):
    cdef const Py_ssize_t* row_data = &rows[0] if rows is not None else NULL
    with nogil:
        status = core.gradient_histogram(
            &bins[0, 0], bins.shape[0], bins.shape[1], row_data, rows.shape[0], &gradients[0], _get_pointer(hessians),
            &out[0, 0, 0],
        )
    _check_status(status)


def class_histogram(
    const uint8_t[:, ::1] bins, const Py_ssize_t[::1] rows, const Py_ssize_t[::1] classes, const double[::1] weights,
    double[:, :, ::1] out,
):
    cdef const Py_ssize_t* row_data = &rows[0] if rows is not None else NULL
    with nogil:
        status = core.class_histogram(
            &bins[0, 0], bins.shape[0], bins.shape[1], row_data, rows.shape[0], &classes[0], out.shape[2] - 1,
            _get_pointer(weights), &out[0, 0, 0],
        )
    _check_status(status)


def subtract_histogram(const double[:, :, ::1] parent, const double[:, :, ::1] child, double[:, :, ::1] out):
    with nogil:
        status = core.subtract_histogram(&parent[0, 0, 0], &child[0, 0, 0], out.shape[0], out.shape[2], &out[0, 0, 0])
    _check_status(status)


def best_split(const double[:, :, ::1] sums, core.Criterion criterion, Py_ssize_t min_leaf_rows, double l2):
    cdef core.Split split
    with nogil:
        status = core.best_split(&sums[0, 0, 0], sums.shape[0], sums.shape[2], criterion, min_leaf_rows, l2, &split)
    return (split.feature, split.bin, split.gaps_left, split.gain) if _check_status(status) else None


def compute_gradients(
    core.Loss loss, double parameter, const double[::1] y, const double[::1] weights, const double[:, ::1] raw,
    double[:, ::1] gradients, double[:, ::1] hessians,
):
    with nogil:
        status = core.compute_gradients(
            loss, parameter, &y[0], &raw[0, 0], _get_pointer(weights), raw.shape[1], raw.shape[0], &gradients[0, 0],
            &hessians[0, 0],
        )
    _check_status(status)


def add_step(double[::1] raw, const Py_ssize_t[::1] rows, double step):
    with nogil:
        status = core.add_step(&raw[0], raw.shape[0], &rows[0], rows.shape[0], step)
    _check_status(status)
