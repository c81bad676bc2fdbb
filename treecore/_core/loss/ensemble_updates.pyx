"""The per-row updates between two iterations of the boosting tree and of AdaBoost."""

import numpy as np

from libc.float cimport DBL_MIN
from libc.stdint cimport uint8_t

from treecore._core.runtime.portable_math cimport portable_exp
from treecore._core.runtime.views cimport view_doubles

cdef double MIN_WEIGHT_FRACTION = 1e-200  # keeps the weight of every row from underflowing to zero


def update_residuals(
    double[:, ::1] residuals not None, const double[:, ::1] predictions not None, const double[::1] weights
):
    """Subtract a tree's predictions from the residuals in place, and return the weighted sum of their squares.

    Parameters
    ----------
    residuals : ndarray of shape (rows, outputs)
        The residuals, which are updated.
    predictions : ndarray of shape (outputs, rows)
        The predictions of the tree.
    weights : ndarray of shape (rows,) or None
        The sample weights.
    """
    cdef Py_ssize_t row, k, row_count = residuals.shape[0], output_count = residuals.shape[1]
    if (predictions.shape[0], predictions.shape[1]) != (output_count, row_count):
        raise ValueError(f"predictions must have shape {output_count, row_count}, the transpose of that of residuals.")
    if weights is not None and weights.shape[0] != row_count:
        raise ValueError(f"weights has {weights.shape[0]} rows; expected {row_count}.")
    cdef double[::1] losses = np.zeros(row_count), column = view_doubles(&residuals[0, 0], row_count)
    with nogil:
        if output_count == 1:  # a separate loop, which is vectorized
            for row in range(row_count):
                column[row] -= predictions[0, row]
                losses[row] = column[row] * column[row]
        else:
            for row in range(row_count):
                for k in range(output_count):
                    residuals[row, k] -= predictions[k, row]
                    losses[row] += residuals[row, k] * residuals[row, k]
    if weights is not None:
        for row in range(row_count):
            losses[row] *= weights[row]
    return float(losses.base.sum())


def reweight_rows(
    double[::1] weight_fractions not None, const uint8_t[::1] is_misclassified not None, double log_odds,
    double total_weight,
):
    """Apply AdaBoost's update to weight_fractions in place, and return the sample weights of the next tree.

    Parameters
    ----------
    weight_fractions : ndarray of shape (rows,)
        The relative weight of each row. After the update they sum to 1.
    is_misclassified : ndarray of bool, of shape (rows,)
        Whether the last tree misclassified each row.
    log_odds : float
        The weights of the correctly classified rows are multiplied by exp(-log_odds).
    total_weight : float
        The sum of the returned weights.
    """
    cdef Py_ssize_t row, row_count = weight_fractions.shape[0]
    if is_misclassified.shape[0] != row_count:
        raise ValueError(f"is_misclassified has {is_misclassified.shape[0]} rows; expected {row_count}.")
    cdef double[::1] weights = np.empty(row_count)
    cdef double[2] factors = [portable_exp(-log_odds), 1]  # a lookup replaces an unpredictable branch
    with nogil:
        for row in range(row_count):
            weight_fractions[row] *= factors[is_misclassified[row] != 0]
    cdef double fraction_sum = weight_fractions.base.sum()
    with nogil:
        for row in range(row_count):
            weight_fractions[row] = max(weight_fractions[row] / fraction_sum, MIN_WEIGHT_FRACTION)
            weights[row] = max(weight_fractions[row] * total_weight, DBL_MIN)
    return weights.base
