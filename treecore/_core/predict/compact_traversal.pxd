# Traverses the layout for deep trees and single rows: nodes take 8 bytes, and many cursors advance without branches.
# A cursor is the current node of one row in one tree. feature_ranks.pxd defines inputs (the features that the splits
# use) and ranks (the integer codes of their values). A CompactNode has two 32-bit fields:
#
#     link    | offset of the first child | input index | CompactKind: 2 bits |
#     key     depends on the CompactKind
#
# A leaf is a SIMPLE_THRESHOLD node that is its own child: its key has the top bit set and holds the index of its first
# OutputValue (flat_trees.pxd). Rows store doubled ranks, 2 * rank, which leaves the lowest bit of a threshold's key
# free for the branch of a missing value.

from libc.math cimport NAN
from libc.stdint cimport int32_t, uint8_t, uint32_t

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.predict.feature_ranks cimport (
    FIRST_VALUE_RANK, MISSING_VALUE_RANK, UNKNOWN_CATEGORY_RANK, ModelInput, compute_rank,
)
from treecore._core.tree.nodes cimport NO_BRANCH, Node, choose_branch


cdef enum CompactKind:
    # If the key is odd, 1 is subtracted from both key and rank, so that a missing value underflows and goes right.
    SIMPLE_THRESHOLD
    FRACTIONAL_THRESHOLD  # A missing value stops here, to be distributed over the children later.
    BRANCH_TABLE  # The key is the offset of a table with the branch for each rank.
    FULL_NODE  # The key is an index into full_nodes. The split has too many ranks for a table, or overflows the link.

cdef enum:
    KIND_MASK = 3
    STOP_BRANCH = 255  # NO_BRANCH as an element of a branch table.
    MAX_CURSORS = 256  # The maximum number of active cursors. The ranks of that many rows stay in the L1 cache.
    INTERLEAVED_CURSORS = 8  # This many cursors advance together, so that their load latencies overlap.
    STEPS_PER_CHECK = 4  # The number of traversal steps between two removals of finished cursors.


cdef struct CompactNode:
    uint32_t key
    uint32_t link


cdef struct CompactTrees:
    const CompactNode* nodes
    const uint8_t* branch_tables  # Element 0 is 0.
    # In these nodes, `feature` is an input index, `first_child` is relative to the node, and `threshold` and the
    # categories are ranks.
    const Node* full_nodes
    const int32_t* category_ranks
    int child_shift  # The bit position of the child offset in CompactNode.link.
    bint is_simple  # Whether every node is a SIMPLE_THRESHOLD.


cdef struct Cursor:  # The traversal of one tree by one row.
    const CompactNode* node
    uint32_t row  # The offset of the row's ranks, or for RawRows its index in the block.
    uint32_t result_index


# The type of the rows selects a specialization of the traversal at compile time.
cdef struct RankedRows:
    const uint32_t* ranks  # (rows, inputs): 2 * rank

cdef struct SimpleRankedRows:  # Rows for trees with CompactTrees.is_simple.
    const uint32_t* ranks

cdef struct CompleteRankedRows:  # Rows without missing values, for trees with CompactTrees.is_simple.
    const uint32_t* ranks

cdef struct RawRows:  # Feature values, used if the paths read too few of them to justify converting all to ranks.
    void* matrix  # A FeatureMatrix, or NULL.
    const double* dense  # If `matrix` is NULL: (rows, feature_count)
    Py_ssize_t feature_count
    Py_ssize_t start_row
    const ModelInput* inputs

ctypedef fused RowSource:
    RankedRows
    SimpleRankedRows
    CompleteRankedRows
    RawRows


cdef inline CompactNode encode_leaf(uint32_t first_value) noexcept nogil:
    return CompactNode(<uint32_t>1 << 31 | first_value << 1, SIMPLE_THRESHOLD)


cdef inline bint is_leaf(const CompactNode* node) noexcept nogil:
    return node.key >> 31


cdef inline uint32_t get_first_value(const CompactNode* leaf) noexcept nogil:
    return leaf.key << 1 >> 2


cdef inline double _read_value(RawRows rows, size_t row, const ModelInput* input) noexcept nogil:
    if rows.matrix:
        return (<FeatureMatrix>rows.matrix).read_value(input.feature, rows.start_row + row)
    return rows.dense[(rows.start_row + row) * rows.feature_count + input.feature]


cdef inline uint32_t get_doubled_rank(RowSource rows, size_t row, size_t offset) noexcept nogil:
    """Return twice the row's rank. `offset` is 4 * input index, the byte offset that a link stores."""
    if RowSource is RawRows:
        return 2 * compute_rank(rows.inputs + offset // 4, _read_value(rows, row, rows.inputs + offset // 4))
    else:
        return (<const uint32_t*>(<const char*>(rows.ranks + row) + offset))[0]


cdef inline uint32_t _compare_to_threshold(const ModelInput* input, double value, uint32_t key) noexcept nogil:
    """Return a doubled rank on the same side of the threshold as `value`, without a search, or 0 for a leaf."""
    cdef uint32_t split_mask = (key >> 31) - 1
    cdef uint32_t is_above = value > input.lookup.edges[key // 2 - FIRST_VALUE_RANK & split_mask]
    return (key & ~<uint32_t>1) + 2 * is_above & split_mask & -<uint32_t>(value == value)


cdef inline uint32_t _get_rank_for_node(const CompactNode* node, const ModelInput* input, double value) noexcept nogil:
    """Return a doubled rank that takes the same branch at `node` as `value`."""
    if node.link & KIND_MASK < BRANCH_TABLE:
        return _compare_to_threshold(input, value, node.key)
    return 2 * compute_rank(input, value)


cdef inline double rank_to_value(uint32_t rank) noexcept nogil:
    """Convert a rank to the argument of choose_branch, for a node whose thresholds and categories are ranks."""
    return NAN if rank == MISSING_VALUE_RANK else -1.0 if rank == UNKNOWN_CATEGORY_RANK else rank


cdef inline uint32_t _get_input_offset(CompactTrees trees, const CompactNode* node) noexcept nogil:
    return node.link & (<uint32_t>1 << trees.child_shift) - 1 - KIND_MASK


cdef inline const CompactNode* find_next_node(
    CompactTrees trees, RowSource rows, size_t row, const CompactNode* node
) noexcept nogil:
    """Return the child that the row goes to, or `node` if it stops there."""
    cdef uint32_t rank, offset = _get_input_offset(trees, node)
    if RowSource is RawRows:
        rank = _get_rank_for_node(node, rows.inputs + offset // 4, _read_value(rows, row, rows.inputs + offset // 4))
    else:
        rank = get_doubled_rank(rows, row, offset)
    return _select_child(trees, rows, row, node, rank)


cdef inline const CompactNode* _select_child(
    CompactTrees trees, RowSource rows, size_t row, const CompactNode* node, uint32_t rank
) noexcept nogil:
    """Apply `node` to a doubled rank. Masks replace all conditional jumps except the one for FULL_NODE."""
    cdef uint32_t key = node.key, kind = node.link & KIND_MASK, offset = node.link >> trees.child_shift
    cdef uint32_t table_branch, table_mask, stops, odd = key & 1
    if RowSource is CompleteRankedRows:
        offset += rank > key
    elif RowSource is SimpleRankedRows:
        offset += rank - odd > key - odd
    else:
        if kind == FULL_NODE:
            return _apply_full_node(trees, rows, row, node)
        table_mask = -<uint32_t>(kind == BRANCH_TABLE)
        table_branch = trees.branch_tables[key + rank // 2 & table_mask]
        # Ranks are even, so `rank | kind` equals FRACTIONAL_THRESHOLD only for that kind and a missing value.
        stops = (table_branch == STOP_BRANCH) | ((rank | kind) == FRACTIONAL_THRESHOLD)
        offset = offset + table_branch + (<uint32_t>(rank - odd > key - odd) & ~table_mask) & stops - 1
    return node + offset


cdef inline const CompactNode* _apply_full_node(
    CompactTrees trees, RowSource rows, size_t row, const CompactNode* node
) noexcept nogil:
    cdef const Node* full_node = &trees.full_nodes[node.key]
    cdef double value = rank_to_value(get_doubled_rank(rows, row, 4 * full_node.feature) // 2)
    cdef int branch = choose_branch(full_node, trees.category_ranks, value)
    return node if branch == NO_BRANCH else node + full_node.first_child + branch


cdef inline void traverse_ranked(
    CompactTrees trees, RowSource rows, Cursor* cursors, Py_ssize_t count, const CompactNode** results
) noexcept nogil:
    """Write the node at which each cursor stops to `results`. `cursors` has INTERLEAVED_CURSORS padding elements."""
    cdef Py_ssize_t i, active_count
    cdef const CompactNode* node
    cdef uint32_t row, index
    cdef bint is_active
    if RowSource is RankedRows:
        for i in range(count):
            results[i] = NULL
    while count:  # cursors[:count] are active.
        for i in range(INTERLEAVED_CURSORS - 1):
            cursors[count + i] = cursors[count - 1]
        for i in range((count + INTERLEAVED_CURSORS - 1) // INTERLEAVED_CURSORS):
            _advance_interleaved(trees, rows, cursors + i * INTERLEAVED_CURSORS)
        active_count = 0
        for i in range(count):
            # Loading the whole struct would stall on the recent store to `node`.
            node, row, index = cursors[i].node, cursors[i].row, cursors[i].result_index
            if RowSource is SimpleRankedRows or RowSource is CompleteRankedRows:
                is_active = not is_leaf(node)
            else:
                is_active = (not is_leaf(node)) & (results[index] != node)
            results[index] = cursors[active_count].node = node
            cursors[active_count].row, cursors[active_count].result_index = row, index
            active_count += is_active
        count = active_count


cdef inline void traverse_raw(
    CompactTrees trees, RawRows rows, Cursor* cursors, Py_ssize_t count, const CompactNode** results
) noexcept nogil:
    """Write the node at which each cursor stops to `results`, prefetching all values before each step."""
    cdef (const ModelInput*)[MAX_CURSORS] inputs
    while count:
        for i in range(count):
            inputs[i] = rows.inputs + _get_input_offset(trees, cursors[i].node) // 4
            if rows.matrix:
                (<FeatureMatrix>rows.matrix).prefetch_value(inputs[i].feature, rows.start_row + cursors[i].row)
        if trees.is_simple:
            count = _advance_raw(trees, SimpleRankedRows(NULL), rows, inputs, cursors, count, results)
        else:
            count = _advance_raw(trees, rows, rows, inputs, cursors, count, results)


cdef inline Py_ssize_t _advance_raw(
    CompactTrees trees, RowSource specialization, RawRows rows, const ModelInput** inputs, Cursor* cursors,
    Py_ssize_t count, const CompactNode** results,
) noexcept nogil:
    """Advance each cursor by one node, move the unfinished cursors to the front, and return their count."""
    cdef Py_ssize_t i, active_count = 0
    cdef const CompactNode* node
    cdef const CompactNode* child
    cdef uint32_t row, index, rank
    for i in range(count):
        node, row, index = cursors[i].node, cursors[i].row, cursors[i].result_index
        value = _read_value(rows, row, inputs[i])
        if RowSource is SimpleRankedRows:
            rank = _compare_to_threshold(inputs[i], value, node.key)
        else:
            rank = _get_rank_for_node(node, inputs[i], value)
        results[index] = cursors[active_count].node = child = _select_child(trees, specialization, row, node, rank)
        cursors[active_count].row, cursors[active_count].result_index = row, index
        active_count += (child != node) & (not is_leaf(child))
    return active_count


cdef inline void _advance_interleaved(CompactTrees trees, RowSource rows, Cursor* cursors) noexcept nogil:
    cdef (const CompactNode*)[INTERLEAVED_CURSORS] nodes  # The nodes stay in registers.
    for i in range(INTERLEAVED_CURSORS):
        nodes[i] = cursors[i].node
    for _ in range(STEPS_PER_CHECK):
        for i in range(INTERLEAVED_CURSORS):
            nodes[i] = find_next_node(trees, rows, cursors[i].row, nodes[i])
    for i in range(INTERLEAVED_CURSORS):
        cursors[i].node = nodes[i]
