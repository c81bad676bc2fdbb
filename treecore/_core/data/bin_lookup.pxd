# Finds the bin of a value, which is the number of bin edges below it, by a table lookup and a short binary search.
#
# The range of the edges is divided into cells of equal width, and the table gives each cell's first edge. The cell
# index is a monotonic function of the value. So, regardless of rounding, the edges in earlier cells are below the value
# and those in later cells are not. Many edges in one cell only lengthen the binary search.

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t, uint32_t
from libcpp.algorithm cimport fill_n

from treecore._core.runtime.primitives cimport bit_length


cdef enum:
    CELLS_PER_EDGE = 4
    MAX_L1_CELLS = 1 << 12  # 16 KB of cell_starts. If edge_count > MAX_L1_CELLS, the table has one cell per edge.


cdef struct BinLookupTable:
    const double* edges  # the edges in increasing order, padded with infinities that the binary search may read
    const uint32_t* cell_starts  # for each cell, the number of edges in earlier cells
    double origin  # the cell of a value is (value - origin) * scale, clipped to [0, last_cell]
    double scale
    double last_cell
    size_t first_step  # the initial stride of the binary search: a power of two, or 0 if there are no edges


cdef inline Py_ssize_t choose_cell_count(Py_ssize_t edge_count) noexcept nogil:
    return max(1, edge_count, min(CELLS_PER_EDGE * edge_count, MAX_L1_CELLS))


cdef inline BinLookupTable build_lookup_table(
    double* edges, Py_ssize_t edge_count, uint32_t* cell_starts, Py_ssize_t cell_count
) noexcept nogil:
    """Fill cell_starts[:cell_count], pad `edges` with infinities, and return a table that points to both.

    `edges` needs a capacity of 3 * edge_count + 1, of which get_padded_edge_count(...) elements are used.
    """
    cdef Py_ssize_t first = 0, last = edge_count - 1
    cdef BinLookupTable lookup = BinLookupTable(edges, cell_starts, 0, 0, cell_count - 1, 0)
    cdef uint32_t count, max_count = 0, total = 0
    while first < last and not (isfinite(edges[first]) and isfinite(edges[last])):  # the cells span the finite edges
        first, last = first + (edges[first] == -INFINITY), last - (edges[first] != -INFINITY)
    if first < last:
        lookup.origin, lookup.scale = edges[first], cell_count / (edges[last] - edges[first])
    fill_n(cell_starts, cell_count, 0)
    for i in range(edge_count):
        cell_starts[_find_cell(lookup, edges[i])] += 1
    for i in range(cell_count):  # exclusive prefix sum
        count, cell_starts[i] = cell_starts[i], total
        max_count, total = max(max_count, count), total + count
    lookup.first_step = <size_t>1 << bit_length(max_count) >> 1
    fill_n(edges + edge_count, get_padded_edge_count(lookup, edge_count) - edge_count, INFINITY)
    return lookup


cdef inline Py_ssize_t get_padded_edge_count(BinLookupTable lookup, Py_ssize_t edge_count) noexcept nogil:
    return edge_count + max(<size_t>1, 2 * lookup.first_step)


cdef inline int32_t _find_cell(BinLookupTable lookup, double value) noexcept nogil:
    cdef double cell = (value - lookup.origin) * lookup.scale
    cell = cell if cell > 0 else 0  # NaN also becomes 0
    return <int32_t>(cell if cell < lookup.last_cell else lookup.last_cell)


cdef inline size_t count_edges_below(const BinLookupTable* lookup, double value) noexcept nogil:
    """Return the number of edges below `value`, or 0 if it is NaN."""
    cdef size_t count = lookup.cell_starts[_find_cell(lookup[0], value)], step = lookup.first_step
    while step:
        count += step & -<size_t>(value > lookup.edges[count + step - 1])  # the mask avoids a branch
        step >>= 1
    return count


cdef inline void count_edges_below_batch(
    BinLookupTable lookup, const double* values, Py_ssize_t value_count, uint32_t* counts
) noexcept nogil:
    """Apply count_edges_below to each value."""
    # IN: values (value_count,). OUT: counts (value_count,).
    # Each search step is a separate pass over all values, so that the iterations of a loop are independent.
    cdef size_t step = lookup.first_step
    for i in range(value_count):
        counts[i] = _find_cell(lookup, values[i])
    for i in range(value_count):
        counts[i] = lookup.cell_starts[counts[i]]
    while step:
        for i in range(value_count):
            counts[i] += step & -<size_t>(values[i] > (lookup.edges + step - 1)[counts[i]])
        step >>= 1


cdef inline void bin_numeric_values(
    BinLookupTable lookup, uint32_t missing_bin, const double* values, int count, uint32_t* bins
) noexcept nogil:
    """Write the bins of values[:count] to bins[:count]."""
    count_edges_below_batch(lookup, values, count, bins)
    set_missing_bins(missing_bin, values, count, bins)


cdef inline void set_missing_bins(uint32_t missing_bin, const double* values, int count, uint32_t* bins) noexcept nogil:
    for i in range(count):
        bins[i] = bins[i] if values[i] == values[i] else missing_bin
