"""Predicts with the faster of the compact and bitmask layouts. Both add the trees in order, and agree bitwise.

compact_traversal.pxd and bitmask_traversal.pxd describe the layouts. feature_ranks.pxd defines inputs (the features
that the splits use) and ranks (the integer codes of their values).
"""

import numpy as np

from libc.string cimport memcpy, memset

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.predict.bitmask_traversal cimport (
    MASK_ROWS, MAX_LEAVES, TREES_PER_BATCH, RowMask, add_complement, add_tree_batch, evaluate_conditions, set_rank_bits,
    set_row_bit,
)
from treecore._core.predict.compact_traversal cimport INTERLEAVED_CURSORS, MAX_CURSORS, RawRows
from treecore._core.predict.feature_ranks cimport MISSING_VALUE_RANK, compute_rank, compute_ranks
from treecore._core.predict.flat_trees cimport FlatTrees
from treecore._core.predict.tiles cimport traverse_block, traverse_ranked_block
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.thread_pool cimport choose_thread_count, is_cancelled, parallel_for

from treecore._core.loss.links import check_order


cdef enum:
    MAX_BLOCK_ELEMENTS = 1 << 20  # The limit on a block's ranks or sums. Large blocks amortize loading each tree.
    MIN_WORK_PER_THREAD = 1 << 13  # Work is the number of tree traversals plus the number of values read.
    MAX_STACK_RANKS = 2048
    BATCHES_PER_CANCELLATION_CHECK = 8
    # Converting all inputs of a row to ranks in advance is cheaper than comparing raw values at each split if
    # input count <= limit * mean_path_length. These are the limits for a dense block, a sparse block and a single row.
    MAX_RANKS_PER_SPLIT = 3
    MAX_SPARSE_RANKS_PER_SPLIT = 16
    MAX_SINGLE_ROW_RANKS_PER_SPLIT = 1


cdef struct TraversalTask:
    void* predictor
    RowBlock all_rows
    Py_ssize_t block_size
    TraversalWorkspace* workspaces


cdef class Predictor:
    """Sums the leaf values, or the votes, of validated copies of trees.

    The compact layout either converts all inputs of a block to ranks in advance, or compares raw values at each split.
    The choice depends on the number of inputs and on the mean path length, which is estimated from the nodes' training
    row counts. Those counts thus affect the speed, but not the predictions.

    Parameters
    ----------
    trees : iterable of Tree
    feature_count, output_count : int
    thread_count : int, default=1
        The number of threads that build the layouts.
    votes : ndarray of shape (tree_count,), optional
        If given, each tree adds its vote to the output with its highest value, instead of adding its values.
    tie_order : ndarray of shape (output_count,), optional
        The order in which tied outputs win a vote.
    """

    def __init__(self, trees, int feature_count, int output_count, int thread_count=1, votes=None, tie_order=None):
        cdef FlatTrees flat = FlatTrees(trees, feature_count, output_count, thread_count)
        self.feature_count, self.output_count = feature_count, output_count
        self.tree_count = flat.roots.size() - 1
        self.compact, self.bitmask = CompactLayout(flat), BitmaskLayout(flat, output_count)
        self.lookup_arena = flat.arena
        self.roots.swap(flat.roots)
        self.inputs.swap(flat.inputs)
        self.values.swap(flat.values)
        self.fractional_nodes.swap(flat.fractional_nodes)
        cdef bint is_scalar = output_count == 1 and self.fractional_nodes.empty()
        for value in self.values:
            is_scalar &= not value.has_next
        self.value_table = LeafValueTable(self.values.data(), self.fractional_nodes.data(), is_scalar)
        self.votes = None if votes is None else np.array(votes, np.float64).reshape(self.tree_count)
        if votes is not None:
            self.tie_order = check_order(tie_order, output_count)
            self.bitmask.trees.min_row_count = MASK_ROWS + 1  # The bitmask layout cannot vote.
        cdef Py_ssize_t nodes_per_tree = self.roots.back() // self.tree_count if self.tree_count > 1 else 0
        cdef Py_ssize_t input_count = max(1, <Py_ssize_t>self.inputs.size())
        self.unranked_block_size = max(1, min(max(2 * MAX_CURSORS, nodes_per_tree), MAX_BLOCK_ELEMENTS // output_count))
        self.ranked_block_size = max(1, min(self.unranked_block_size, MAX_BLOCK_ELEMENTS // input_count))
        self.mean_path_length = max(flat.mean_path_length, self.tree_count)
        self.max_block_size = self.ranked_block_size if self._precomputes_ranks(False) else self.unranked_block_size
        if self.min_bitmask_rows:
            self.max_block_size = MASK_ROWS
        for i in range(self.inputs.size()):
            self.zero_ranks.push_back(2 * compute_rank(&self.inputs[i], 0))

    @property
    def min_bitmask_rows(self):
        """The smallest number of rows in a block that uses the bitmask layout, or None if no block does."""
        return self.bitmask.trees.min_row_count if self.bitmask.trees.min_row_count <= MASK_ROWS else None

    def add_values(self, FeatureMatrix matrix not None, double[:, ::1] sums not None, int thread_count):
        """Add each tree's values, in tree order, to `sums` of shape (output_count, row_count)."""
        cdef Py_ssize_t row_count = matrix.row_count
        if sums.shape[0] != self.output_count or sums.shape[1] != row_count:
            raise ValueError(f"sums must have shape ({self.output_count}, {row_count}).")
        self._predict_parallel(RowBlock(<void*>matrix, NULL, 0, row_count, &sums[0, 0], row_count, NULL), thread_count)

    def apply(self, FeatureMatrix matrix not None, int thread_count):
        """Return the index of the node at which each row stops in each tree, with shape (row_count, tree_count)."""
        cdef int32_t[:, ::1] nodes = np.empty((matrix.row_count, self.tree_count), np.int32)
        self._predict_parallel(RowBlock(<void*>matrix, NULL, 0, matrix.row_count, NULL, 0, &nodes[0, 0]), thread_count)
        return nodes.base

    cdef int _predict_parallel(self, RowBlock all_rows, int thread_count) except -1:
        cdef BlockSchedule schedule = self.schedule_blocks(<object>all_rows.matrix, thread_count)
        cdef Arena arena = Arena()
        cdef TraversalTask task = TraversalTask(<void*>self, all_rows, schedule.block_size, NULL)
        task.workspaces = <TraversalWorkspace*>arena.allocate(schedule.thread_count, sizeof(TraversalWorkspace))
        for thread in range(schedule.thread_count):
            task.workspaces[thread] = self.allocate_workspace(arena, schedule.block_size)
        with nogil:
            return parallel_for(_run_block_task, &task, schedule.block_count, schedule.thread_count)

    cdef BlockSchedule schedule_blocks(self, matrix, int thread_count) except *:
        """Divide the rows into blocks of equal size, with the same number of blocks for each thread."""
        if matrix.feature_count != self.feature_count:
            raise ValueError(f"Expected {self.feature_count} features, got {matrix.feature_count}.")
        cdef Py_ssize_t row_count = matrix.row_count
        cdef double reads_per_row = min(<double>self.inputs.size(), MAX_RANKS_PER_SPLIT * self.mean_path_length)
        cdef Py_ssize_t work = row_count * (self.tree_count + <Py_ssize_t>reads_per_row)
        thread_count = choose_thread_count(work, MIN_WORK_PER_THREAD, min(thread_count, row_count))
        cdef Py_ssize_t blocks_per_thread = ceil_divide(row_count, thread_count * self.max_block_size)
        cdef Py_ssize_t block_size = ceil_divide(row_count, thread_count * blocks_per_thread)
        return BlockSchedule(thread_count, ceil_divide(row_count, block_size), block_size)

    cdef TraversalWorkspace allocate_workspace(self, Arena arena, Py_ssize_t block_size) except *:
        cdef bint has_ranks = self._precomputes_ranks(True)
        cdef Py_ssize_t ranked_row_count = min(block_size, self.ranked_block_size) if has_ranks else 0
        cdef TraversalWorkspace workspace
        workspace.values = <double*>arena.allocate(block_size, sizeof(double))
        workspace.ranks = <uint32_t*>arena.allocate(block_size, sizeof(uint32_t))
        workspace.row_ranks = <uint32_t*>arena.allocate(ranked_row_count * self.inputs.size() + 1, sizeof(uint32_t))
        workspace.cursors = <Cursor*>arena.allocate(MAX_CURSORS + INTERLEAVED_CURSORS, sizeof(Cursor))
        workspace.results = <const CompactNode**>arena.allocate(MAX_CURSORS, sizeof(CompactNode*))
        workspace.tree_values = <double*>arena.allocate(self.output_count, sizeof(double))
        if self.bitmask.trees.min_row_count <= min(block_size, MASK_ROWS):
            workspace.masks = BitmaskWorkspace(
                <RowMask*>arena.allocate(self.bitmask.trees.condition_count, sizeof(RowMask)),
                <RowMask*>arena.allocate(self.bitmask.trees.max_rank_count + 1, sizeof(RowMask)),
                <RowMask*>arena.allocate(MAX_LEAVES, sizeof(RowMask)),
                <RowMask*>arena.allocate(8 * TREES_PER_BATCH, sizeof(RowMask)),
            )
        return workspace

    cdef void predict_block(self, RowBlock block, const TraversalWorkspace* workspace) noexcept nogil:
        cdef Py_ssize_t stop = block.start + block.row_count
        if block.sums and self.bitmask.trees.min_row_count <= min(block.row_count, MASK_ROWS):
            _build_row_masks(self, &block, workspace)
            self._add_bitmask_trees(&block, workspace.masks)
            return
        cdef bint should_rank = self._precomputes_ranks(_is_sparse(&block))
        cdef RawRows raw_rows = RawRows(block.matrix, block.dense, self.feature_count, 0, self.inputs.data())
        while block.start < stop:
            block_size = self.ranked_block_size if should_rank else self.unranked_block_size
            block.row_count = min(block_size, stop - block.start)
            if should_rank:
                _predict_with_ranks(self, &block, workspace)
            else:
                raw_rows.start_row = block.start
                traverse_block(self, raw_rows, &block, workspace)
            block = _advance_block(block, block.row_count, self.tree_count)

    cdef void predict_row(self, const double* row, double* sums, double* tree_values) noexcept nogil:
        """Add one row's prediction to `sums`, using only the C stack and the buffer `tree_values`, (output_count,)."""
        cdef uint32_t[MAX_STACK_RANKS] ranks
        cdef Cursor[MAX_CURSORS + INTERLEAVED_CURSORS] cursors
        cdef (const CompactNode*)[MAX_CURSORS] results
        cdef RowBlock block = RowBlock(NULL, row, 0, 1, sums, 1, NULL)
        cdef TraversalWorkspace workspace
        cdef bint has_missing = False
        cdef const ModelInput* inputs = self.inputs.data()
        cdef Py_ssize_t i, input_count = self.inputs.size()
        workspace.cursors, workspace.results = cursors, results
        workspace.row_ranks = ranks
        workspace.tree_values = tree_values
        if input_count > MAX_STACK_RANKS or input_count > MAX_SINGLE_ROW_RANKS_PER_SPLIT * self.mean_path_length:
            traverse_block(self, RawRows(NULL, row, self.feature_count, 0, inputs), &block, &workspace)
            return
        ranks[0] = 0  # A leaf reads input 0, even if the model has no inputs.
        for i in range(input_count):
            ranks[i] = 2 * compute_rank(inputs + i, row[inputs[i].feature])
            has_missing |= ranks[i] == MISSING_VALUE_RANK
        traverse_ranked_block(self, &block, &workspace, has_missing)

    cdef void _add_bitmask_trees(self, const RowBlock* block, BitmaskWorkspace masks) noexcept nogil:
        """Add all trees to block.sums.

        This is a method so that it is not inlined into its caller, which leaves all registers to add_tree_batch.
        """
        cdef Py_ssize_t i
        for i in range(ceil_divide(self.tree_count, TREES_PER_BATCH)):
            if block.matrix and (i + 1) % BATCHES_PER_CANCELLATION_CHECK == 0 and is_cancelled():
                return
            add_tree_batch(&self.bitmask.trees, i, self.tree_count, masks, block.row_count, block.sums, block.stride)

    cdef bint _precomputes_ranks(self, bint is_sparse) noexcept nogil:
        """Return whether the compact layout is faster if all inputs of a block are converted to ranks in advance."""
        cdef int max_ranks_per_split = MAX_SPARSE_RANKS_PER_SPLIT if is_sparse else MAX_RANKS_PER_SPLIT
        return self.inputs.size() <= max_ranks_per_split * self.mean_path_length


cdef inline bint _is_sparse(const RowBlock* block) noexcept nogil:
    return block.matrix != NULL and (<FeatureMatrix>block.matrix).has_sparse


cdef void _rank_input(
    Predictor model, const RowBlock* block, const ModelInput* input, const TraversalWorkspace* workspace
) noexcept nogil:
    """Write the ranks of one input, for the rows of `block`, to workspace.ranks."""
    cdef Py_ssize_t i, feature = input.feature, feature_count = model.feature_count
    if block.matrix:
        (<FeatureMatrix>block.matrix).read_range(feature, block.start, block.row_count, workspace.values)
    else:
        for i in range(block.row_count):
            workspace.values[i] = block.dense[(block.start + i) * feature_count + feature]
    compute_ranks(input[0], workspace.values, block.row_count, workspace.ranks)


cdef inline Py_ssize_t _read_nonzeros(
    const RowBlock* block, const ModelInput* input, const int32_t** rows, double* out
) noexcept nogil:
    """Get the rows and values of an input's nonzeros in `block`. Return their count, or -1 for a dense input."""
    if not _is_sparse(block):
        return -1
    return (<FeatureMatrix>block.matrix).read_nonzeros_in_rows(input.feature, block.start, block.row_count, rows, out)


cdef void _build_row_masks(Predictor model, const RowBlock* block, const TraversalWorkspace* workspace) noexcept nogil:
    """Fill workspace.masks.by_condition for the rows of `block`."""
    cdef RowMask* by_rank = workspace.masks.by_rank
    cdef const ModelInput* inputs = model.inputs.data()
    cdef const int32_t* rows
    cdef RowMask nonzero_rows
    cdef Py_ssize_t i, j, nonzero_count
    memset(by_rank, 0, (model.bitmask.trees.max_rank_count + 1) * sizeof(RowMask))
    for i in range(<Py_ssize_t>model.inputs.size()):
        nonzero_count = _read_nonzeros(block, inputs + i, &rows, workspace.values)
        if nonzero_count < 0:
            _rank_input(model, block, inputs + i, workspace)
            set_rank_bits(workspace.ranks, block.row_count, by_rank)
        else:
            memset(&nonzero_rows, 0, sizeof(RowMask))
            for j in range(nonzero_count):
                set_row_bit(&nonzero_rows, rows[j] - block.start)
                set_row_bit(by_rank + compute_rank(inputs + i, workspace.values[j]), rows[j] - block.start)
            add_complement(by_rank + compute_rank(inputs + i, 0), &nonzero_rows)
        evaluate_conditions(&model.bitmask.trees, inputs, i, workspace.masks)


cdef void _predict_with_ranks(
    Predictor model, const RowBlock* block, const TraversalWorkspace* workspace
) noexcept nogil:
    """Fill workspace.row_ranks for the rows of `block`, and traverse the compact layout."""
    cdef Py_ssize_t i, j, row, nonzero_count, input_count = model.inputs.size()
    cdef const ModelInput* inputs = model.inputs.data()
    cdef uint32_t* row_ranks = workspace.row_ranks
    cdef const int32_t* rows
    cdef uint32_t rank
    cdef bint has_missing = False
    row_ranks[0] = 0  # A leaf reads input 0, even if the model has no inputs.
    if _is_sparse(block) and input_count:
        for row in range(block.row_count):
            memcpy(row_ranks + row * input_count, model.zero_ranks.data(), input_count * sizeof(uint32_t))
    for i in range(input_count):
        nonzero_count = _read_nonzeros(block, inputs + i, &rows, workspace.values)
        if nonzero_count < 0:
            _rank_input(model, block, inputs + i, workspace)
            for row in range(block.row_count):
                row_ranks[row * input_count + i] = 2 * workspace.ranks[row]
                has_missing |= workspace.ranks[row] == MISSING_VALUE_RANK
        else:
            for j in range(nonzero_count):
                rank = compute_rank(inputs + i, workspace.values[j])
                row_ranks[(rows[j] - block.start) * input_count + i] = 2 * rank
                has_missing |= rank == MISSING_VALUE_RANK
    traverse_ranked_block(model, block, workspace, has_missing)


cdef void _run_block_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef TraversalTask* task = <TraversalTask*>context
    cdef RowBlock block = _advance_block(task.all_rows, index * task.block_size, (<Predictor>task.predictor).tree_count)
    block.row_count = min(task.block_size, task.all_rows.row_count - block.start)
    (<Predictor>task.predictor).predict_block(block, &task.workspaces[thread])


cdef inline RowBlock _advance_block(RowBlock block, Py_ssize_t row_count, Py_ssize_t tree_count) noexcept nogil:
    """Return `block` with its start and its destination moved forward by `row_count` rows."""
    block.start += row_count
    if block.sums:
        block.sums += row_count
    else:
        block.node_indices += row_count * tree_count
    return block
