# The public threshold scan: CART's search at the root, for one column that is not part of a FeatureMatrix.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from treecore._core.api.allocator cimport Allocator, allocate, allocate_zeros, free_all
from treecore._core.api.argument_checks cimport MAX_CLASSES, are_valid_numbers, read_class_codes
from treecore._core.data.cast_safety cimport compute_threshold
from treecore._core.data.sorting cimport RankedRow, rank_feature_values
from treecore._core.runtime.views cimport view_int32s, view_matrix, view_uint32s
from treecore._core.split cimport criteria
from treecore._core.split.classification_stats cimport compute_classification_stats
from treecore._core.split.criteria cimport NodeStats, fill_entropy_table
from treecore._core.split.exact_search cimport find_binary_split
from treecore._core.split.regression_stats cimport compute_regression_stats
from treecore._core.split.row_weights cimport load_weights
from treecore._core.split.search_types cimport NUMERIC_FEATURE, NodeFeatures, SplitInfo, SplitWorkspace, view_entries
from treecore._core.split.threshold_scan cimport count_non_missing
from treecore.cython_api cimport BAD_ARGUMENT, GINI, MSE, NO_MEMORY, NO_SPLIT, OK, Criterion, Status, Threshold


cdef inline Status find_column_threshold(
    const double* values, const double* y, const double* weights, Py_ssize_t row_count, Criterion criterion,
    Py_ssize_t min_leaf_rows, Threshold* out,
) noexcept nogil:
    cdef Allocator allocator = Allocator(NULL, False)
    cdef NodeStats node
    memset(&node, 0, sizeof(NodeStats))
    node.kind = criteria.SQUARED_ERROR if criterion == MSE else criteria.GINI if criterion == GINI else criteria.ENTROPY
    node.row_count = row_count
    cdef Status status = _compute_root_stats(y, weights, &node, &allocator)
    if status == OK:
        status = _scan_column(values, &node, min_leaf_rows, &allocator, out)
    free_all(&allocator)
    return status


cdef inline Status _compute_root_stats(
    const double* y, const double* weights, NodeStats* node, Allocator* allocator
) noexcept nogil:
    """Validate `y` and fill `node`. Return NO_SPLIT if the targets are constant."""
    cdef Py_ssize_t i, row_count = node.row_count
    cdef bint has_classes = node.kind != criteria.SQUARED_ERROR
    cdef Py_ssize_t table_size = row_count + 1 if node.kind == criteria.ENTROPY else 0
    cdef double* record_data = <double*>allocate(allocator, row_count, 2 * sizeof(double))
    cdef uint32_t* row_data = <uint32_t*>allocate(allocator, row_count, sizeof(uint32_t))
    cdef int32_t* classes = <int32_t*>allocate(allocator, row_count if has_classes else 0, sizeof(int32_t))
    cdef double* entropy_table = <double*>allocate(allocator, table_size, sizeof(double))
    if allocator.failed:
        return NO_MEMORY
    cdef int value_count = read_class_codes(y, row_count, MAX_CLASSES, classes) + 1 if has_classes else 1
    if not (value_count and are_valid_numbers(y, row_count)):
        return BAD_ARGUMENT
    node.totals = <double*>allocate_zeros(allocator, value_count, 2 * sizeof(double))
    node.values = <double*>allocate(allocator, value_count, sizeof(double))
    node.outputs = <int32_t*>allocate(allocator, value_count + 1, sizeof(int32_t))
    if allocator.failed:
        return NO_MEMORY
    if row_count < 2:
        return NO_SPLIT
    if has_classes and not weights:
        node.entropy_table = entropy_table
        fill_entropy_table(node.kind, row_count, entropy_table)
    cdef double[:, ::1] records = view_matrix(record_data, row_count, 2)
    cdef uint32_t[::1] rows = view_uint32s(row_data, row_count)
    for i in range(row_count):
        rows[i] = i
    node.records = record_data
    cdef int heaviest_row = load_weights(weights, rows, NULL, records, node)
    if has_classes:
        is_impure = compute_classification_stats(view_int32s(classes, row_count), value_count, rows, records, node)
    else:
        is_impure = compute_regression_stats(view_matrix(y, row_count, 1), NULL, rows, records, heaviest_row, node)
    return OK if is_impure else NO_SPLIT


cdef inline Status _scan_column(
    const double* values, const NodeStats* node, Py_ssize_t min_leaf_rows, Allocator* allocator, Threshold* out
) noexcept nogil:
    cdef Py_ssize_t row_count = node.row_count
    if min_leaf_rows > row_count // 2:
        return NO_SPLIT
    cdef RankedRow* entries = <RankedRow*>allocate(allocator, row_count, sizeof(RankedRow))
    cdef uint64_t* sort_buffer = <uint64_t*>allocate(allocator, 2 * row_count, sizeof(uint64_t))
    cdef SplitWorkspace workspace
    workspace.buffer = <double*>allocate(allocator, node.output_count, 4 * sizeof(double))
    workspace.params.min_leaf_size = min_leaf_rows
    if allocator.failed:
        return NO_MEMORY
    memcpy(entries, values, row_count * sizeof(double))
    rank_feature_values(entries, row_count, sort_buffer, False)
    if entries[0].rank == entries[row_count - 1].rank:
        return NO_SPLIT
    cdef int feature = 0
    cdef uint8_t kind = NUMERIC_FEATURE
    cdef NodeFeatures features = NodeFeatures(&feature, 1, &kind, entries, row_count)
    cdef SplitInfo split
    find_binary_split(node, &features, &workspace, &split)
    if split.feature < 0:
        return NO_SPLIT
    out[0] = _convert_split(values, node, view_entries(entries, row_count), split)
    return OK


cdef inline Threshold _convert_split(
    const double* values, const NodeStats* node, const RankedRow[::1] entries, SplitInfo split
) noexcept nogil:
    cdef double left_weight = 0, gain = max(0.0, split.score - node.base_score) * node.gain_scale
    cdef Threshold result = Threshold(INFINITY, split.missing_go_left, gain)
    cdef Py_ssize_t i, missing_start = count_non_missing(entries)
    if split.position < missing_start:
        result.threshold = compute_threshold(
            values[entries[split.position - 1].row], values[entries[split.position].row]
        )
    if missing_start == node.row_count:  # no value is missing, so the default direction is the heavier child
        for i in range(split.position):
            left_weight += node.records[2 * <Py_ssize_t>entries[i].row]
        result.gaps_left = left_weight > node.weight - left_weight
    return result
