# Quantizes the weights of a node's rows, so that their sums are exact in any order. criteria.pxd defines `records`.

from libc.stdint cimport uint32_t

from treecore._core.runtime.portable_math cimport compute_power_of_two_scale, power_of_two, round_half_even
from treecore._core.split.criteria cimport NodeStats


cdef inline double quantize_weight(double weight, double scale) noexcept nogil:
    """Return a positive weight as a positive multiple of 2**-50. `scale` maps the node weight to at most 2**51."""
    return max(1.0, round_half_even(weight * scale)) * power_of_two(-50)


cdef inline int load_weights(
    const double* weights, const uint32_t[::1] matrix_rows, const double* fractions, double[:, ::1] records,
    NodeStats* node,
) noexcept nogil:
    """Write the weights of the node's rows to records[:, 0], and return the index of the largest weight.

    `weights` is indexed by matrix row and `fractions` like `records`. Each is NULL if all its values are 1.
    """
    cdef Py_ssize_t i, argmax = 0
    cdef double total = 0
    if not (weights or fractions):
        for i in range(node.row_count):
            records[i, 0] = 1
        node.weight = node.unscaled_weight = node.row_count
        return 0
    for i in range(node.row_count):
        records[i, 0] = (weights[matrix_rows[i]] if weights else 1) * (fractions[i] if fractions else 1)
        total += records[i, 0]
        if records[i, 0] > records[argmax, 0]:
            argmax = i
    node.unscaled_weight = total
    cdef double scale = compute_power_of_two_scale(total, 51), quantized_total = 0
    for i in range(node.row_count):
        records[i, 0] = quantize_weight(records[i, 0], scale)
        quantized_total += records[i, 0]
    node.weight = quantized_total
    return argmax
