# Builds the summary of one feature's values, and chooses bin edges from it.
#
# summary      the sorted distinct values of a feature, each with its total weight (see bin_edges.pyx)
# heavy value  a value whose weight is at least bin_weight, the mean weight of a bin. Any other value is *light*.

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from treecore._core.data.cast_safety cimport align_to_float32, compute_threshold
from treecore._core.data.sorting cimport MISSING_RANK, RankedRow, rank_feature_values
from treecore._core.runtime.portable_math cimport compute_power_of_two_scale, round_half_even
from treecore._core.runtime.primitives cimport bit_length, double_to_bits
from treecore._core.runtime.random cimport random_below


cdef enum:
    MAX_DISTINCT_VALUES = 4096  # a feature with more distinct values is summarized from a sample of the rows
    HASH_TABLE_BITS = 14  # the load factor is about 1/4 at MAX_DISTINCT_VALUES
    HASH_TABLE_SIZE = 1 << HASH_TABLE_BITS
    MIN_SAMPLE_ROWS = 1 << 17  # 500 rows for each of 255 bins


cdef struct ValueCount:
    double value
    double weight  # zero in an empty slot of the hash table


cdef struct SummaryWorkspace:
    ValueCount* hash_table  # (HASH_TABLE_SIZE,), with linear probing
    double* values  # unsorted values, and their weights
    double* weights
    RankedRow* sorted_rows  # (sample_size,)
    uint64_t* sort_buffer  # (2 * sample_size,)
    ValueCount* summary  # (sample_size,)


cdef inline Py_ssize_t choose_sample_size(Py_ssize_t row_count, Py_ssize_t max_bins) noexcept nogil:
    return min(row_count, max(<Py_ssize_t>MIN_SAMPLE_ROWS, 16 * max_bins))


cdef inline Py_ssize_t sample_row(Py_ssize_t index, Py_ssize_t row_count, Py_ssize_t sample_size) noexcept nogil:
    """Return a random row from stratum `index`, where the rows are divided into `sample_size` equal ranges."""
    cdef Py_ssize_t start = index * row_count // sample_size
    return start + random_below(0, index, (index + 1) * row_count // sample_size - start)


cdef inline double compute_weight_scale(double max_weight, Py_ssize_t row_count) noexcept nogil:
    return compute_power_of_two_scale(max_weight, 51 - bit_length(row_count))


cdef inline double get_integer_weight(const double* weights, Py_ssize_t row, double scale) noexcept nogil:
    """Return the row's weight scaled to a positive integer, so that sums are exact. NULL `weights` are all 1."""
    return max(1.0, round_half_even(weights[row] * scale)) if weights else 1.0


cdef inline bint count_value(ValueCount* hash_table, double value, double weight) noexcept nogil:
    """Add `weight` to the total of `value`, and return whether the value is new. Missing values are ignored."""
    if value != value:
        return False
    value += 0.0  # converts -0.0 to 0.0
    cdef uint64_t bits = double_to_bits(value)
    cdef size_t slot = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15ULL >> (64 - HASH_TABLE_BITS)
    while hash_table[slot].value != value and hash_table[slot].weight:
        slot = (slot + 1) % HASH_TABLE_SIZE
    cdef bint is_new = hash_table[slot].weight == 0
    hash_table[slot].value = value
    hash_table[slot].weight += weight
    return is_new


cdef inline Py_ssize_t extract_value_counts(SummaryWorkspace* workspace) noexcept nogil:
    """Copy the items of the hash table to workspace.values and workspace.weights, and return their number."""
    cdef const ValueCount* hash_table = workspace.hash_table
    cdef Py_ssize_t slot, count = 0
    for slot in range(HASH_TABLE_SIZE):
        if hash_table[slot].weight:
            workspace.values[count], workspace.weights[count] = hash_table[slot].value, hash_table[slot].weight
            count += 1
    return count


cdef inline int compute_edges(
    const double* values, const double* weights, Py_ssize_t count, SummaryWorkspace* workspace, bint is_cancellable,
    int max_bins, double* edges,
) noexcept nogil:
    """Write the bin edges of weighted values, which may be unsorted and repeated, and return the number of edges."""
    # IN: values, weights (count,). OUT: edges, at most max_bins - 1.
    cdef Py_ssize_t i, distinct_count = 0
    cdef double total = 0  # the weight so far of the current rank
    memcpy(workspace.sorted_rows, values, count * sizeof(double))
    rank_feature_values(workspace.sorted_rows, count, workspace.sort_buffer, is_cancellable)
    for i in range(count):
        ranked = workspace.sorted_rows[i]
        if ranked.rank == MISSING_RANK:
            break
        total = weights[ranked.row] + (total if ranked.rank < distinct_count else 0)
        workspace.summary[ranked.rank] = ValueCount(values[ranked.row], total)
        distinct_count = ranked.rank + 1
    return _choose_quantile_edges(workspace.summary, distinct_count, max_bins, edges)


cdef inline double _compute_bin_weight(const ValueCount* summary, Py_ssize_t count, int bin_count) noexcept nogil:
    """Return bin_weight = light_weight / (bin_count - heavy_count), where light_weight sums the light values' weights.

    This is the mean weight of the remaining bins if each heavy value gets a bin of its own.
    """
    cdef double light_weight, bin_weight = 1e300
    cdef Py_ssize_t i, heavy_count, previous_heavy_count = -1
    while True:  # fixed-point iteration: bin_weight decreases until heavy_count stops increasing
        light_weight, heavy_count = 0, 0
        for i in range(count):
            heavy_count += summary[i].weight >= bin_weight
            light_weight += summary[i].weight if summary[i].weight < bin_weight else 0
        if heavy_count <= previous_heavy_count or heavy_count >= bin_count:
            return bin_weight
        bin_weight = light_weight / (bin_count - heavy_count)
        previous_heavy_count = heavy_count


cdef inline int _choose_quantile_edges(
    const ValueCount* summary, Py_ssize_t count, int max_bins, double* edges
) noexcept nogil:
    """Divide the summary greedily into bins of about equal weight, and return the number of edges written."""
    cdef double bin_weight = _compute_bin_weight(summary, count, max_bins) if count > max_bins else 1
    cdef double current_weight = 0, target_weight = bin_weight, remaining_weight = bin_weight * max_bins
    cdef int edge_count = 0
    cdef Py_ssize_t i
    cdef bint is_full, isolates_heavy_value
    for i in range(count - 1):
        weight, next_weight = min(summary[i].weight, bin_weight), min(summary[i + 1].weight, bin_weight)
        current_weight += weight
        is_full = current_weight + 0.5 * next_weight > target_weight
        # Giving a heavy value its own bin leaves the adjacent bin underfilled, which raises target_weight for the
        # remaining bins. So heavy values are isolated only while target_weight < 2 * bin_weight.
        isolates_heavy_value = max(weight, next_weight) == bin_weight and target_weight < 2 * bin_weight
        if is_full or isolates_heavy_value or count - i <= max_bins - edge_count:
            edges[edge_count] = compute_threshold(summary[i].value, summary[i + 1].value)
            # The summary may cover only a sample, so unsampled values may be closer to the edge than these two.
            if count > MAX_DISTINCT_VALUES:
                edges[edge_count] = align_to_float32(edges[edge_count], summary[i].value, summary[i + 1].value)
            edge_count += 1
            if edge_count == max_bins - 1:
                break
            remaining_weight -= current_weight
            current_weight = 0
            target_weight = remaining_weight / (max_bins - edge_count)
    return edge_count
