# cython: boundscheck=False, wraparound=False
"""This extension calls every kernel of treecore.cython_api, as a user's module would."""

import numpy as np

from cython.parallel cimport prange
from libc.stdint cimport uint8_t

from treecore.cython_api cimport (
    ENTROPY,
    GINI,
    LOG_LOSS,
    MSE,
    N_BINS,
    OK,
    Criterion,
    Loss,
    Split,
    Threshold,
    add_step,
    best_split,
    bin_values,
    class_histogram,
    compute_gradients,
    find_edges,
    gradient_histogram,
    scan_thresholds,
    subtract_histogram,
)


def find_entropy_thresholds(const double[::1, :] X, const double[::1] y):
    """Return the best threshold of each feature, or NaN if it has none."""
    cdef double[::1] thresholds = np.full(X.shape[1], np.nan)
    cdef Py_ssize_t feature
    for feature in prange(X.shape[1], nogil=True):
        _scan_feature(&X[0, feature], &y[0], X.shape[0], &thresholds[feature])
    return thresholds.base


cdef void _scan_feature(const double* values, const double* y, Py_ssize_t row_count, double* out) noexcept nogil:
    cdef Threshold split
    if scan_thresholds(values, y, NULL, row_count, ENTROPY, 1, &split) == OK:
        out[0] = split.threshold


def bin_features(const double[::1, :] X):
    cdef Py_ssize_t feature, row_count = X.shape[0], feature_count = X.shape[1]
    cdef double[:, ::1] edges = np.empty((feature_count, N_BINS))
    cdef uint8_t[:, ::1] bins = np.empty((row_count, feature_count), np.uint8)
    for feature in prange(feature_count, nogil=True):
        if find_edges(&X[0, feature], NULL, row_count, 255, &edges[feature, 0]) == OK:
            bin_values(&X[0, feature], row_count, &edges[feature, 0], &bins[0, feature], feature_count)
    return bins.base


def find_gini_split(const uint8_t[:, ::1] bins, const Py_ssize_t[::1] classes):
    """Return the best split for two classes, as a dict."""
    cdef double[:, :, ::1] histogram = np.empty((bins.shape[1], N_BINS, 3))
    cdef Split split
    with nogil:
        class_histogram(&bins[0, 0], bins.shape[0], bins.shape[1], NULL, 0, &classes[0], 2, NULL, &histogram[0, 0, 0])
        best_split(&histogram[0, 0, 0], bins.shape[1], 3, GINI, 1, 0, &split)
    return split


def update_rows_and_split_complement(
    const uint8_t[:, ::1] bins, const double[::1] y, const Py_ssize_t[::1] rows, double leaf_value
):
    """Add `leaf_value` to `rows`. Return the raw predictions, and the best log loss split of the other rows."""
    cdef Py_ssize_t row_count = bins.shape[0], feature_count = bins.shape[1]
    cdef double[::1] raw = np.zeros(row_count)
    cdef double[::1] gradients = np.empty(row_count), hessians = np.empty(row_count)
    cdef double[::1] parent = np.empty(feature_count * N_BINS * 3), child = np.empty(feature_count * N_BINS * 3)
    cdef Split split
    with nogil:
        add_step(&raw[0], row_count, &rows[0], rows.shape[0], leaf_value)
        compute_gradients(LOG_LOSS, 0, &y[0], &raw[0], NULL, row_count, 1, &gradients[0], &hessians[0])
        gradient_histogram(&bins[0, 0], row_count, feature_count, NULL, 0, &gradients[0], &hessians[0], &parent[0])
        gradient_histogram(
            &bins[0, 0], row_count, feature_count, &rows[0], rows.shape[0], &gradients[0], &hessians[0], &child[0]
        )
        subtract_histogram(&parent[0], &child[0], feature_count, 3, &parent[0])
        best_split(&parent[0], feature_count, 3, MSE, 1, 0, &split)
    return raw.base, split


def call_with_invalid_arguments():
    """Return a dict from the description of each invalid call to its status."""
    cdef double[::1] buffer = np.zeros(3 * N_BINS)
    cdef double* zeros = &buffer[0]
    cdef uint8_t bin = 0
    cdef Py_ssize_t invalid_index = 1
    cdef Threshold threshold
    cdef Split split
    return {
        "negative n_rows": scan_thresholds(zeros, zeros, NULL, -1, MSE, 1, &threshold),
        "unknown criterion": scan_thresholds(zeros, zeros, NULL, 2, <Criterion>3, 1, &threshold),
        "zero min_samples_leaf": scan_thresholds(zeros, zeros, NULL, 2, MSE, 0, &threshold),
        "zero weights": scan_thresholds(zeros, zeros, zeros, 2, MSE, 1, &threshold),
        "max_bins over 255": find_edges(zeros, NULL, 2, 256, zeros),
        "finite last edge": bin_values(zeros, 1, zeros, &bin, 1),
        "histogram row out of range": gradient_histogram(&bin, 1, 1, &invalid_index, 1, zeros, NULL, zeros),
        "negative n_features": gradient_histogram(&bin, 1, -1, NULL, 0, zeros, NULL, zeros),
        "class out of range": class_histogram(&bin, 1, 1, NULL, 0, &invalid_index, 1, NULL, zeros),
        "zero n_classes": class_histogram(&bin, 1, 1, NULL, 0, &invalid_index, 0, NULL, zeros),
        "zero n_sums": subtract_histogram(zeros, zeros, 1, 0, zeros),
        "MSE with two sums": best_split(zeros, 1, 2, MSE, 1, 0, &split),
        "GINI with l2_regularization": best_split(zeros, 1, 3, GINI, 1, 1, &split),
        "unknown loss": compute_gradients(<Loss>7, 0, zeros, zeros, NULL, 1, 1, zeros + 1, zeros + 2),
        "zero n_outputs": compute_gradients(LOG_LOSS, 0, zeros, zeros, NULL, 1, 0, zeros + 1, zeros + 2),
        "add_step row out of range": add_step(zeros, 1, &invalid_index, 1, 1),
    }
