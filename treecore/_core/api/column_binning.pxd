# Computes the bin edges and bins of gradient boosting for a plain array of doubles, without the GIL or a FeatureMatrix.

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from treecore._core.api.allocator cimport Allocator, allocate, free_all
from treecore._core.data.bin_lookup cimport (
    CELLS_PER_EDGE, BinLookupTable, bin_numeric_values, build_lookup_table, choose_cell_count,
)
from treecore._core.data.quantized_gradients cimport compute_magnitude_stats
from treecore._core.data.sorting cimport RankedRow
from treecore._core.data.value_summary cimport (
    HASH_TABLE_SIZE, MAX_DISTINCT_VALUES, SummaryWorkspace, ValueCount, choose_sample_size, compute_edges,
    compute_weight_scale, count_value, extract_value_counts, get_integer_weight, sample_row,
)
from treecore._core.runtime.primitives cimport bits_to_double, ceil_divide
from treecore.cython_api cimport GAP_BIN, N_BINS, NO_MEMORY, OK, Status


cdef enum:
    BLOCK_ROWS = 256  # the bins of a block stay in L1 between the passes of the search


cdef inline Status find_column_edges(
    const double* values, const double* weights, Py_ssize_t row_count, int max_bins, double* edges
) noexcept nogil:
    """Write the bin edges of `values` to edges[:N_BINS], padded with infinity. `weights` may be NULL."""
    cdef Allocator allocator = Allocator(NULL, False)
    cdef Py_ssize_t i, count, sample_size = choose_sample_size(row_count, max_bins)
    cdef SummaryWorkspace workspace = SummaryWorkspace(
        <ValueCount*>allocate(&allocator, HASH_TABLE_SIZE, sizeof(ValueCount)),
        <double*>allocate(&allocator, sample_size, sizeof(double)),
        <double*>allocate(&allocator, sample_size, sizeof(double)),
        <RankedRow*>allocate(&allocator, sample_size, sizeof(RankedRow)),
        <uint64_t*>allocate(&allocator, 2 * sample_size, sizeof(uint64_t)),
        <ValueCount*>allocate(&allocator, sample_size, sizeof(ValueCount)),
    )
    if not allocator.failed:
        count = _collect_values(values, weights, row_count, sample_size, &workspace)
        count = compute_edges(workspace.values, workspace.weights, count, &workspace, False, max_bins, edges)
        for i in range(count, N_BINS):
            edges[i] = INFINITY
    free_all(&allocator)
    return NO_MEMORY if allocator.failed else OK


cdef inline Py_ssize_t _collect_values(
    const double* values, const double* weights, Py_ssize_t row_count, Py_ssize_t sample_size,
    SummaryWorkspace* workspace,
) noexcept nogil:
    """Write values and their weights to the workspace, and return their count.

    If distinct_count <= MAX_DISTINCT_VALUES < row_count, write the distinct values, and otherwise sample_size rows.
    """
    cdef double max_weight = bits_to_double(compute_magnitude_stats(weights, row_count).max_magnitude) if weights else 1
    cdef double scale = compute_weight_scale(max_weight, row_count)
    cdef Py_ssize_t i, row = 0, distinct_count = 0
    if row_count > MAX_DISTINCT_VALUES:
        memset(workspace.hash_table, 0, HASH_TABLE_SIZE * sizeof(ValueCount))
        while row < row_count and distinct_count <= MAX_DISTINCT_VALUES:
            distinct_count += count_value(workspace.hash_table, values[row], get_integer_weight(weights, row, scale))
            row += 1
        if distinct_count <= MAX_DISTINCT_VALUES:
            return extract_value_counts(workspace)
    for i in range(sample_size):
        row = sample_row(i, row_count, sample_size) if sample_size < row_count else i
        workspace.values[i], workspace.weights[i] = values[row], get_integer_weight(weights, row, scale)
    return sample_size


cdef inline void bin_column(
    const double* values, Py_ssize_t row_count, const double* edges, uint8_t* bins, Py_ssize_t stride
) noexcept nogil:
    """Write the bin of values[row] to bins[row * stride]. `edges` ends at infinity, or after GAP_BIN - 1 elements."""
    cdef double[3 * N_BINS] padded_edges
    cdef uint32_t[CELLS_PER_EDGE * N_BINS] cell_starts
    cdef uint32_t[BLOCK_ROWS] block_bins
    cdef Py_ssize_t block, i, count, edge_count = 0
    while edge_count < GAP_BIN - 1 and edges[edge_count] < INFINITY:
        padded_edges[edge_count] = edges[edge_count]
        edge_count += 1
    cdef Py_ssize_t cell_count = min(1 + row_count, choose_cell_count(edge_count))
    cdef BinLookupTable lookup = build_lookup_table(padded_edges, edge_count, cell_starts, cell_count)
    for block in range(ceil_divide(row_count, BLOCK_ROWS)):
        count = min(BLOCK_ROWS, row_count - block * BLOCK_ROWS)
        bin_numeric_values(lookup, GAP_BIN, values + block * BLOCK_ROWS, count, block_bins)
        for i in range(count):
            bins[(block * BLOCK_ROWS + i) * stride] = block_bins[i]
