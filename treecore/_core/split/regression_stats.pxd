# Computes the statistics of a node of a regression tree.
#
# `records` and `matrix_rows` have one element for each row of the node, and records[:, 0] already holds the weights.
# `y` has shape (matrix rows, targets), and `scales` has a factor for each target or is NULL.
# criteria.pxd defines the terms record, statistic, output and score.

from libc.math cimport fabs, sqrt
from libc.stdint cimport uint32_t, uint64_t

from treecore._core.data.sorting cimport RankedRow, rank_values
from treecore._core.runtime.portable_math cimport (
    compute_power_of_two_scale, portable_log2, power_of_two, round_half_even,
)
from treecore._core.runtime.primitives cimport bits_to_double
from treecore._core.runtime.thread_pool cimport is_cancelled
from treecore._core.split.criteria cimport (
    ABSOLUTE_ERROR, POISSON, SQUARED_ERROR, SUMMED_SQUARED_ERROR, NodeStats, get_target_scale,
)
from treecore._core.split.fenwick_median cimport add_fenwick_value, compute_absolute_error
from treecore._core.split.threshold_scan cimport CANCELLATION_INTERVAL_ROWS


cdef inline bint compute_regression_stats(
    const double[:, ::1] y, const double* scales, const uint32_t[::1] matrix_rows, double[:, ::1] records,
    int origin_row, NodeStats* node,
) noexcept nogil:
    """Fill `node` and records[:, 1:], and return whether the targets vary. Row origin_row is subtracted first."""
    cdef Py_ssize_t i, k
    cdef double origin, deviation, total, max_deviation, max_scaled_deviation = 0
    for k in range(y.shape[1]):
        origin = y[matrix_rows[origin_row], k]
        total = max_deviation = 0
        for i in range(node.row_count):
            records[i, 1 + k] = deviation = y[matrix_rows[i], k] - origin
            total += records[i, 0] * deviation
            max_deviation = max(max_deviation, fabs(deviation))
        node.totals[k] = total / node.weight
        node.outputs[k] = k
        node.values[k] = origin + node.totals[k]
        max_scaled_deviation = max(max_scaled_deviation, max_deviation * get_target_scale(scales, k))
        if scales:
            node.totals[k] *= scales[k]
            for i in range(node.row_count):
                records[i, 1 + k] *= scales[k]
    node.value_count = node.output_count = y.shape[1]
    if not max_scaled_deviation:
        return False
    if node.kind == ABSOLUTE_ERROR:
        return _compute_absolute_error_stats(y, scales, matrix_rows, records, max_scaled_deviation, node)
    if node.kind == POISSON:
        _compute_poisson_stats(y, scales, matrix_rows, records, node)
    else:
        compute_squared_error_stats(records, max_scaled_deviation, node)
    return True


cdef inline void compute_squared_error_stats(
    double[:, ::1] records, double max_deviation, NodeStats* node
) noexcept nogil:
    """Replace the targets in records[:, 1:] by quantized weighted deviations from the means in node.totals."""
    cdef Py_ssize_t i, k, target_count = node.output_count
    cdef double deviation, statistic, squared_sum = 0, absolute_sum = 0
    cdef double scale = compute_power_of_two_scale(max_deviation, 0)
    for k in range(target_count):
        mean = node.totals[k]
        node.totals[k] = 0
        for i in range(node.row_count):
            deviation = (records[i, 1 + k] - mean) * scale
            records[i, 1 + k] = statistic = records[i, 0] * deviation
            squared_sum += statistic * deviation
            absolute_sum += fabs(statistic)
    cdef double quantization_scale = compute_power_of_two_scale(absolute_sum, 51)
    for k in range(target_count):
        for i in range(node.row_count):
            records[i, 1 + k] = round_half_even(records[i, 1 + k] * quantization_scale)
    node.kind = SQUARED_ERROR if target_count == 1 else SUMMED_SQUARED_ERROR
    node.base_score, node.max_score = 0, squared_sum / node.weight * quantization_scale * quantization_scale
    node.tolerance = power_of_two(-36) * node.max_score  # after rounding, the statistics do not sum to exactly zero
    node.impurity = squared_sum / (node.weight * target_count) / scale / scale
    node.gain_scale = node.unscaled_weight * node.impurity / node.max_score


cdef inline void _compute_poisson_stats(
    const double[:, ::1] y, const double* scales, const uint32_t[::1] matrix_rows, double[:, ::1] records,
    NodeStats* node,
) noexcept nogil:
    cdef Py_ssize_t i, k, target_count = node.output_count
    cdef double statistic, scale, total = 0, deviance = 0
    for k in range(target_count):
        total += node.values[k] * get_target_scale(scales, k) * node.weight
    cdef double quantization_scale = compute_power_of_two_scale(total, 51)
    for k in range(target_count):
        node.totals[k] = 0
        scale = get_target_scale(scales, k)
        for i in range(node.row_count):
            statistic = records[i, 0] * y[matrix_rows[i], k] * scale * quantization_scale
            if statistic:
                deviance += statistic * portable_log2(y[matrix_rows[i], k] / node.values[k])
            records[i, 1 + k] = statistic = max(round_half_even(statistic), 1.0) if statistic else 0
            node.totals[k] += statistic
    node.base_score, node.max_score = 0, max(0.0, deviance)
    node.tolerance = 8  # a few rounding errors at a magnitude of 2**51
    # The factor ln 2 converts the score from bits to nats.
    node.gain_scale = 0.6931471805599453 / quantization_scale / target_count * (node.unscaled_weight / node.weight)
    node.impurity = node.max_score * node.gain_scale / node.unscaled_weight


cdef inline bint _compute_absolute_error_stats(
    const double[:, ::1] y, const double* scales, const uint32_t[::1] matrix_rows, double[:, ::1] records,
    double max_deviation, NodeStats* node,
) noexcept nogil:
    """Make each distinct value of each target an output, and build their Fenwick trees in node.totals.

    Return False if the fit was cancelled.
    """
    cdef Py_ssize_t i, k, target_count = node.value_count, row_count = node.row_count, size = row_count + 1
    cdef RankedRow* entries = <RankedRow*>node.sort_buffer
    cdef double error = 0, scale = compute_power_of_two_scale(max_deviation, -1)
    for k in range(target_count):
        tree = node.totals + 2 * k * size
        values = node.distinct_values + k * size
        for i in range(row_count):
            node.sort_buffer[i] = y[matrix_rows[i], k]
        rank_values(entries, row_count, <uint64_t*>(node.sort_buffer + row_count))
        for i in range(row_count):
            values[1 + entries[i].rank] = y[matrix_rows[entries[i].row], k]
            records[entries[i].row, 1 + k] = bits_to_double(k * size + 1 + entries[i].rank)
        node.values[k] = _find_weighted_median(entries, values + 1, records, node.weight)
        for i in range(2 * size):
            tree[i] = 0
        for i in range(1, 2 + entries[row_count - 1].rank):
            values[i] = (values[i] - node.values[k]) * get_target_scale(scales, k) * scale
        for i in range(row_count):
            if i % CANCELLATION_INTERVAL_ROWS == CANCELLATION_INTERVAL_ROWS - 1 and is_cancelled():
                return False
            add_fenwick_value(tree, size, 1 + entries[i].rank, records[entries[i].row, 0], values[1 + entries[i].rank])
        error += compute_absolute_error(tree, tree, 0, size, values)
    node.output_count = target_count * size
    node.base_score, node.max_score = -error, 0
    node.tolerance = power_of_two(-48) * sqrt(row_count) * error
    node.gain_scale = 1 / scale / target_count * (node.unscaled_weight / node.weight)
    node.impurity = error / scale / (target_count * node.weight)
    return True


cdef inline double _find_weighted_median(
    const RankedRow* entries, const double* values, const double[:, ::1] records, double total_weight
) noexcept nogil:
    """Return the weighted median. If exactly half of the weight lies at or below a value, average it with the next."""
    cdef Py_ssize_t i = 0
    cdef double cumulative_weight = records[entries[0].row, 0], tolerance = power_of_two(-40) * total_weight
    while 2 * cumulative_weight < total_weight - tolerance:
        i += 1
        cumulative_weight += records[entries[i].row, 0]
    if 2 * cumulative_weight > total_weight + tolerance:
        return values[entries[i].rank]
    return 0.5 * values[entries[i].rank] + 0.5 * values[entries[i + 1].rank]
