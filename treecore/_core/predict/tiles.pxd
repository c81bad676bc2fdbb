# Traverses all trees of the compact layout for a block of rows, one tile of rows and trees at a time.
# compact_traversal.pxd defines that layout, its cursors and the RowSource types.

from libc.stdint cimport int32_t
from libc.string cimport memset

from treecore._core.loss.links cimport find_argmax
from treecore._core.predict.compact_traversal cimport (
    MAX_CURSORS, CompactNode, CompactTrees, CompleteRankedRows, Cursor, RankedRows, RawRows, RowSource,
    SimpleRankedRows, get_first_value, traverse_ranked, traverse_raw,
)
from treecore._core.predict.leaf_values cimport LeafValueTable, add_prediction
from treecore._core.predict.predictor cimport Predictor, RowBlock, TraversalWorkspace
from treecore._core.runtime.memory cimport CACHE_LINE_BYTES
from treecore._core.runtime.primitives cimport prefetch
from treecore._core.runtime.thread_pool cimport is_cancelled


cdef enum:
    MAX_PREFETCHED_NODES_PER_ROW = 32  # For a larger tree, prefetching all of its nodes costs more than it saves.


cdef struct Tile:  # A range of rows and trees. Its cursors and results are ordered by row and then by tree.
    Py_ssize_t start_row
    Py_ssize_t stop_row
    Py_ssize_t start_tree
    Py_ssize_t stop_tree
    Py_ssize_t row_stride  # Converts a row of the block to Cursor.row.


cdef inline void traverse_ranked_block(
    Predictor model, const RowBlock* block, const TraversalWorkspace* workspace, bint has_missing
) noexcept nogil:
    """Call the fastest specialization of traverse_block that applies to workspace.row_ranks."""
    if not model.compact.trees.is_simple:
        traverse_block(model, RankedRows(workspace.row_ranks), block, workspace)
    elif has_missing:
        traverse_block(model, SimpleRankedRows(workspace.row_ranks), block, workspace)
    else:
        traverse_block(model, CompleteRankedRows(workspace.row_ranks), block, workspace)


cdef inline void traverse_block(
    Predictor model, RowSource rows, const RowBlock* block, const TraversalWorkspace* workspace
) noexcept nogil:
    """Traverse one tree for all rows while the tree is in the L2 cache, or several trees at once for few rows."""
    cdef Tile tile = Tile(0, 0, 0, 0, model.inputs.size())
    cdef const Py_ssize_t* roots = model.roots.data()
    if RowSource is RawRows:
        tile.row_stride = 1
    while tile.stop_tree < model.tree_count and not (block.matrix and is_cancelled()):
        tile.start_tree = tile.stop_tree
        tile.stop_tree = min(model.tree_count, tile.start_tree + max(1, MAX_CURSORS // block.row_count))
        if roots[tile.stop_tree] - roots[tile.start_tree] < MAX_PREFETCHED_NODES_PER_ROW * block.row_count:
            _prefetch_nodes(model.compact.trees.nodes, roots[tile.start_tree], roots[tile.stop_tree])
        tile.stop_row = 0
        while tile.stop_row < block.row_count:
            tile.start_row, tile.stop_row = tile.stop_row, min(block.row_count, tile.stop_row + MAX_CURSORS)
            _traverse_tile(model.compact.trees, roots, rows, tile, workspace)
            if not block.sums:
                _store_node_indices(model, tile, workspace.results, block.node_indices)
            elif model.votes is None:
                _add_tile_values(model, rows, tile, workspace.results, block)
            else:
                _add_tile_votes(model, rows, tile, workspace, block)


cdef inline void _prefetch_nodes(const CompactNode* nodes, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const char* address = <const char*>(nodes + start)
    while address < <const char*>(nodes + stop):
        prefetch(address)
        address += CACHE_LINE_BYTES


cdef inline void _traverse_tile(
    CompactTrees trees, const Py_ssize_t* roots, RowSource rows, Tile tile, const TraversalWorkspace* workspace
) noexcept nogil:
    cdef Py_ssize_t row, tree, count = 0
    cdef Cursor* cursors = workspace.cursors
    if tile.stop_tree == tile.start_tree + 1:  # An inner loop of one iteration would cost as much as the traversal.
        for row in range(tile.start_row, tile.stop_row):
            cursors[count] = Cursor(trees.nodes + roots[tile.start_tree], row * tile.row_stride, count)
            count += 1
    else:
        for row in range(tile.start_row, tile.stop_row):
            for tree in range(tile.start_tree, tile.stop_tree):
                cursors[count] = Cursor(trees.nodes + roots[tree], row * tile.row_stride, count)
                count += 1
    if RowSource is RawRows:
        traverse_raw(trees, rows, cursors, count, workspace.results)
    else:
        traverse_ranked(trees, rows, cursors, count, workspace.results)


cdef inline void _add_tile_values(
    Predictor model, RowSource rows, Tile tile, const CompactNode** results, const RowBlock* block
) noexcept nogil:
    cdef CompactTrees trees = model.compact.trees
    cdef LeafValueTable table = model.value_table
    cdef Py_ssize_t row, _, stride = block.stride
    cdef double* sums = block.sums
    if table.is_scalar:  # A row's sum stays in a register.
        for row in range(tile.start_row, tile.stop_row):
            total = sums[row]
            for _ in range(tile.start_tree, tile.stop_tree):
                total += table.values[get_first_value(results[0])].value
                results += 1
            sums[row] = total
        return
    for row in range(tile.start_row, tile.stop_row):
        for _ in range(tile.start_tree, tile.stop_tree):
            add_prediction(trees, table, rows, row * tile.row_stride, results[0], sums + row, stride)
            results += 1


cdef inline void _add_tile_votes(
    Predictor model, RowSource rows, Tile tile, const TraversalWorkspace* workspace, const RowBlock* block
) noexcept nogil:
    """For each row and tree of `tile`, add the tree's vote to block.sums at the output with the highest value.

    workspace.results has shape (rows of the tile, trees of the tile).
    """
    cdef Py_ssize_t tree, row, output
    cdef const CompactNode** results = workspace.results
    cdef double* values = workspace.tree_values
    for row in range(tile.start_row, tile.stop_row):
        for tree in range(tile.start_tree, tile.stop_tree):
            memset(values, 0, model.output_count * sizeof(double))
            add_prediction(model.compact.trees, model.value_table, rows, row * tile.row_stride, results[0], values, 1)
            output = find_argmax(values, model.output_count, 1, &model.tie_order[0])
            block.sums[output * block.stride + row] += model.votes[tree]
            results += 1


cdef inline void _store_node_indices(
    Predictor model, Tile tile, const CompactNode** results, int32_t* node_indices
) noexcept nogil:
    cdef Py_ssize_t tree, row
    for row in range(tile.start_row, tile.stop_row):
        for tree in range(tile.start_tree, tile.stop_tree):
            node_indices[row * model.tree_count + tree] = results[0] - model.compact.trees.nodes - model.roots[tree]
            results += 1
