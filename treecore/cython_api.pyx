"""The public kernels for `cimport`. cython_api.pxd specifies them.

Each function checks its scalar arguments and calls its implementation in _core/api, which validates the array
elements as it reads them.
"""

from libc.math cimport INFINITY

from treecore._core.api.argument_checks cimport MAX_CLASSES, MAX_ROWS, are_positive, is_valid_number
from treecore._core.api.boosting_iteration cimport add_checked_leaf_value, compute_checked_gradients, is_valid_loss
from treecore._core.api.column_binning cimport bin_column, find_column_edges
from treecore._core.api.column_scan cimport find_column_threshold
from treecore._core.api.float_histograms cimport build_float_histogram, subtract_float_histogram
from treecore._core.api.histogram_splits cimport find_class_split, find_mse_split, is_valid_histogram
from treecore._core.histogram.accumulator cimport ClassSums, GradientSums, view_records, view_sum_matrix
from treecore._core.runtime.views cimport view_doubles, view_indices
from treecore._core.split.criteria cimport Entropy, Gini


cdef Status scan_thresholds(
    const double* values, const double* y, const double* weights, Py_ssize_t n_rows, Criterion criterion,
    Py_ssize_t min_samples_leaf, Threshold* out,
) noexcept nogil:
    if not (_is_count(n_rows) and GINI <= criterion <= MSE and min_samples_leaf > 0 and are_positive(weights, n_rows)):
        return BAD_ARGUMENT
    return find_column_threshold(values, y, weights, n_rows, criterion, min_samples_leaf, out)


cdef Status find_edges(
    const double* values, const double* weights, Py_ssize_t n_rows, int max_bins, double* edges
) noexcept nogil:
    if not (_is_count(n_rows) and 2 <= max_bins < N_BINS and are_positive(weights, n_rows)):
        return BAD_ARGUMENT
    return find_column_edges(values, weights, n_rows, max_bins, edges)


cdef Status bin_values(
    const double* values, Py_ssize_t n_rows, const double* edges, uint8_t* bins, Py_ssize_t stride
) noexcept nogil:
    cdef int i, sorted_count = 0
    for i in range(N_BINS - 1):
        sorted_count += edges[i] <= edges[i + 1]
    if not (_is_count(n_rows) and sorted_count == N_BINS - 1 and edges[GAP_BIN - 1] == INFINITY):
        return BAD_ARGUMENT
    bin_column(values, n_rows, edges, bins, stride)
    return OK


cdef Status gradient_histogram(
    const uint8_t* bins, Py_ssize_t n_rows, Py_ssize_t n_features, const Py_ssize_t* rows, Py_ssize_t n_listed,
    const double* gradients, const double* hessians, double* out,
) noexcept nogil:
    if not (_is_count(n_rows) and (rows == NULL or _is_count(n_listed)) and n_features >= 0):
        return BAD_ARGUMENT
    return build_float_histogram(
        <GradientSums*>NULL, view_records(bins, n_rows, n_features), view_indices(rows, n_listed),
        view_doubles(gradients, n_rows), view_indices(<Py_ssize_t*>NULL, 0), view_doubles(hessians, n_rows),
        view_sum_matrix(out, n_features * N_BINS, 3),
    )


cdef Status class_histogram(
    const uint8_t* bins, Py_ssize_t n_rows, Py_ssize_t n_features, const Py_ssize_t* rows, Py_ssize_t n_listed,
    const Py_ssize_t* classes, Py_ssize_t n_classes, const double* weights, double* out,
) noexcept nogil:
    if not (_is_count(n_rows) and (rows == NULL or _is_count(n_listed)) and n_features >= 0):
        return BAD_ARGUMENT
    if not 1 <= n_classes <= MAX_CLASSES:
        return BAD_ARGUMENT
    return build_float_histogram(
        <ClassSums*>NULL, view_records(bins, n_rows, n_features), view_indices(rows, n_listed),
        view_doubles(<double*>NULL, 0), view_indices(classes, n_rows), view_doubles(weights, n_rows),
        view_sum_matrix(out, n_features * N_BINS, n_classes + 1),
    )


cdef Status subtract_histogram(
    const double* parent, const double* child, Py_ssize_t n_features, Py_ssize_t n_sums, double* out
) noexcept nogil:
    if n_features < 0 or n_sums < 2:
        return BAD_ARGUMENT
    cdef Py_ssize_t size = n_features * N_BINS * n_sums
    return subtract_float_histogram(
        view_doubles(parent, size), view_doubles(child, size), n_sums, view_doubles(out, size)
    )


cdef Status best_split(
    const double* histogram, Py_ssize_t n_features, Py_ssize_t n_sums, Criterion criterion,
    Py_ssize_t min_samples_leaf, double l2_regularization, Split* out,
) noexcept nogil:
    if not (n_features >= 0 and 2 <= n_sums <= MAX_CLASSES + 1 and min_samples_leaf > 0):
        return BAD_ARGUMENT
    if not is_valid_histogram(histogram, n_features * N_BINS, n_sums):
        return BAD_ARGUMENT
    if criterion == MSE and n_sums == 3 and l2_regularization >= 0 and is_valid_number(l2_regularization):
        return find_mse_split(
            view_sum_matrix(<GradientSums*>histogram, n_features, N_BINS), min_samples_leaf, l2_regularization, out
        )
    cdef double[:, ::1] class_sums = view_sum_matrix(<double*>histogram, n_features * N_BINS, n_sums)
    if criterion == GINI and l2_regularization == 0:
        return find_class_split(<Gini*>NULL, class_sums, min_samples_leaf, out)
    if criterion == ENTROPY and l2_regularization == 0:
        return find_class_split(<Entropy*>NULL, class_sums, min_samples_leaf, out)
    return BAD_ARGUMENT


cdef Status compute_gradients(
    Loss loss, double parameter, const double* y, const double* raw, const double* weights, Py_ssize_t n_rows,
    Py_ssize_t n_outputs, double* gradients, double* hessians,
) noexcept nogil:
    if not (_is_count(n_rows) and is_valid_loss(loss, parameter, n_outputs)):
        return BAD_ARGUMENT
    return compute_checked_gradients(loss, parameter, y, raw, weights, n_rows, n_outputs, gradients, hessians)


cdef Status add_step(
    double* raw, Py_ssize_t n_rows, const Py_ssize_t* rows, Py_ssize_t n_listed, double step
) noexcept nogil:
    if not (_is_count(n_rows) and _is_count(n_listed) and is_valid_number(step)):
        return BAD_ARGUMENT
    return add_checked_leaf_value(raw, n_rows, rows, n_listed, step)


cdef inline bint _is_count(Py_ssize_t row_count) noexcept nogil:
    return 0 <= row_count <= MAX_ROWS
