# The absolute error around the weighted median of a changing set of values, in logarithmic time.
#
# The values are a node's distinct targets in ascending order, indexed from 1. A Fenwick tree over them has `size`
# interleaved pairs of a weight and a moment (weight * value). Pair 0 holds the totals.

from treecore._core.runtime.primitives cimport bit_length


cdef inline void add_fenwick_value(double* tree, int size, int index, double weight, double value) noexcept nogil:
    cdef double moment = weight * value
    tree[0] += weight
    tree[1] += moment
    while index < size:
        tree[2 * index] += weight
        tree[2 * index + 1] += moment
        index += index & -index


cdef inline double compute_absolute_error(
    const double* tree, const double* other_tree, double sign, int size, const double* values
) noexcept nogil:
    """Return the absolute error of tree + sign * other_tree: (moment above the median) - (moment below the median).

    The descent to the median has no branches, because their outcomes would be unpredictable.
    """
    cdef double remaining_weight = (tree[0] + sign * other_tree[0]) / 2, lower_moment = 0
    cdef Py_ssize_t probe, index = 0, step = <Py_ssize_t>1 << bit_length(size - 1) >> 1
    cdef bint is_below_median
    while step:
        probe = min(index + step, size - 1)
        weight = tree[2 * probe] + sign * other_tree[2 * probe]
        is_below_median = (weight < remaining_weight) & (index + step < size)
        remaining_weight -= is_below_median * weight
        lower_moment += is_below_median * (tree[2 * probe + 1] + sign * other_tree[2 * probe + 1])
        index += step & -<Py_ssize_t>is_below_median
        step >>= 1
    return tree[1] + sign * other_tree[1] - 2 * (lower_moment + remaining_weight * values[index + 1])
