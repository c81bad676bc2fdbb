# Computes the statistics of a node of a classification tree.
#
# `records` and `matrix_rows` have one element for each row of the node, and records[:, 0] already holds the weights.
# criteria.pxd defines the terms record, output and score.

from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint32_t
from libcpp.algorithm cimport sort

from treecore._core.runtime.portable_math cimport portable_log2, power_of_two
from treecore._core.runtime.primitives cimport bits_to_double, double_to_bits
from treecore._core.split.criteria cimport GINI, NodeStats, compute_entropy_term
from treecore._core.split.regression_stats cimport compute_squared_error_stats


cdef inline bint compute_classification_stats(
    const int32_t[::1] classes, int class_count, const uint32_t[::1] matrix_rows, double[:, ::1] records,
    NodeStats* node,
) noexcept nogil:
    """Fill `node` and records[:, 1], and return whether the node has more than one class."""
    # class_lookup[k] first holds the weight of class k, and later its output index. It is all zero between calls.
    cdef double* class_lookup = node.totals + class_count
    cdef Py_ssize_t i
    cdef int k, present_count = 0
    for i in range(node.row_count):  # a separate loop lets these random reads overlap
        records[i, 1] = bits_to_double(classes[matrix_rows[i]])
    for i in range(node.row_count):
        k = double_to_bits(records[i, 1])
        node.outputs[present_count] = k
        present_count += class_lookup[k] == 0
        class_lookup[k] += records[i, 0]
    sort(node.outputs, node.outputs + present_count)
    node.value_count = node.output_count = present_count
    for k in range(present_count):
        node.totals[k] = class_lookup[node.outputs[k]]
        node.values[k] = node.totals[k] / node.weight
        class_lookup[node.outputs[k]] = k
    if present_count == 2 and node.kind == GINI:
        _compute_binary_gini_stats(records, node)
    elif present_count > 1:  # renumber the classes, so that the cost of a scan depends only on the node's classes
        for i in range(node.row_count):
            records[i, 1] = bits_to_double(<int>class_lookup[double_to_bits(records[i, 1])])
        compute_class_impurity(node)
    for k in range(present_count):
        class_lookup[node.outputs[k]] = 0
    return present_count > 1


cdef inline void compute_class_impurity(NodeStats* node) noexcept nogil:
    """Set the impurity, the score range, gain_scale and the tolerance of `node` from its class totals and weight."""
    cdef double total = 0, score_magnitude = node.weight
    if node.kind == GINI:
        for k in range(node.output_count):
            total += node.totals[k] * node.totals[k]
        node.base_score, node.max_score = total / node.weight, node.weight
    else:
        for k in range(node.output_count):
            total += compute_entropy_term(node.totals[k], node.entropy_table)
        node.base_score, node.max_score = total - compute_entropy_term(node.weight, node.entropy_table), 0
        score_magnitude *= portable_log2(node.weight * node.output_count)
    node.impurity = max(0.0, node.max_score - node.base_score) / node.weight
    node.gain_scale = node.unscaled_weight / node.weight
    node.tolerance = power_of_two(-50) * sqrt(node.row_count) * score_magnitude  # a few rounding errors per moved row


cdef inline void _compute_binary_gini_stats(double[:, ::1] records, NodeStats* node) noexcept nogil:
    """Convert a two-class node to squared error on a 0/1 target, which is half its Gini impurity and faster to scan."""
    cdef Py_ssize_t i
    cdef int first_class = node.outputs[0]
    for i in range(node.row_count):
        records[i, 1] = double_to_bits(records[i, 1]) == first_class
    node.output_count = 1
    node.totals[0] = node.values[0]
    compute_squared_error_stats(records, 1, node)
    node.impurity *= 2
    node.gain_scale *= 2
