# Evaluates shallow trees on a block of rows with bitmasks. A RowMask has one bit for each row of the block.
# feature_ranks.pxd defines inputs (the features that the splits use) and ranks (the integer codes of their values).
#
# 1. Each distinct split condition of the model gets the mask of the rows that satisfy it: a union of per-rank masks.
# 2. A tree starts with all rows in leaf 0. Each split moves the rows of one leaf that meet its condition to a new leaf.
# 3. Unions of the leaf masks give each bit of every row's leaf index, and a transposition packs the bits into bytes.
# 4. These bytes index the leaf values to add.
#
# Only step 4 does work for each row and tree. Row r is bit r // 64 of byte r % 64, the order that step 3 needs.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from treecore._core.predict.feature_ranks cimport FIRST_VALUE_RANK, ModelInput


cdef enum:
    MASK_WORDS = 8  # One cache line.
    MASK_BYTES = 8 * MASK_WORDS
    MASK_ROWS = 64 * MASK_WORDS
    MAX_LEAVES = 256  # A leaf index is one byte.
    TREES_PER_BATCH = 32  # The leaf indices of a batch, 16 kB, stay in the L1 cache.
    TREES_PER_PASS = 4  # The number of trees added to one output in one pass over its sums.


cdef struct RowMask:
    uint64_t[MASK_WORDS] words


# The union of BitmaskWorkspace.by_rank at first_rank, second_rank and category_count ranks from
# BitmaskTrees.category_ranks. An unused first_rank or second_rank is the input's rank_count, whose mask is empty.
cdef struct MaskCondition:
    uint32_t first_rank
    uint32_t second_rank
    uint32_t category_count


cdef struct MaskSplit:
    uint32_t condition
    uint32_t leaf


cdef struct TreeOutput:  # The values that one tree adds to one output.
    int32_t output
    int32_t tree  # The tree's index within the batch.
    Py_ssize_t first_value  # Leaf i has BitmaskTrees.values[first_value + i].


cdef struct BitmaskTrees:  # Each array of starts ends with the total length.
    const MaskCondition* conditions
    const Py_ssize_t* condition_starts  # The offset of each input's conditions.
    const uint32_t* category_ranks
    const Py_ssize_t* category_starts  # The offset of each input's category ranks.
    const MaskSplit* splits
    const Py_ssize_t* split_starts  # The offset of each tree's splits.
    const TreeOutput* outputs  # The outputs are sorted by batch, output and tree.
    const Py_ssize_t* output_starts  # The offset of each batch's outputs.
    const double* values
    Py_ssize_t condition_count
    Py_ssize_t max_rank_count
    Py_ssize_t min_row_count  # The smallest block for which this layout is faster than the compact one.


cdef struct BitmaskWorkspace:
    RowMask* by_condition  # (condition_count,)
    RowMask* by_rank  # (max_rank_count + 1,): the element at an input's rank_count stays empty
    RowMask* by_leaf  # (MAX_LEAVES,)
    RowMask* leaf_indices  # (TREES_PER_BATCH, 8): one byte for each tree and row


cdef inline void set_row_bit(RowMask* mask, size_t row) noexcept nogil:
    (<uint8_t*>mask)[row % MASK_BYTES] |= 1 << row // MASK_BYTES


cdef inline void add_complement(RowMask* mask, const RowMask* excluded) noexcept nogil:
    for w in range(MASK_WORDS):
        mask.words[w] |= ~excluded.words[w]


cdef inline void set_rank_bits(const uint32_t* ranks, Py_ssize_t row_count, RowMask* by_rank) noexcept nogil:
    """Set the bit of each row in by_rank[ranks[row]]."""
    cdef Py_ssize_t i, bit
    for bit in range((row_count + MASK_BYTES - 1) // MASK_BYTES):
        for i in range(min(MASK_BYTES, row_count - bit * MASK_BYTES)):
            (<uint8_t*>(by_rank + ranks[bit * MASK_BYTES + i]))[i] |= 1 << bit


cdef inline void evaluate_conditions(
    const BitmaskTrees* trees, const ModelInput* inputs, Py_ssize_t input_index, BitmaskWorkspace workspace
) noexcept nogil:
    """Fill workspace.by_condition for one input from workspace.by_rank, and then clear by_rank."""
    cdef const uint32_t* category_ranks = trees.category_ranks + trees.category_starts[input_index]
    cdef RowMask* by_rank = workspace.by_rank
    cdef Py_ssize_t i, j, w, rank_count = inputs[input_index].rank_count
    cdef uint64_t[MASK_WORDS] rows
    if not inputs[input_index].is_categorical:  # Make by_rank[i] the rows of rank i or higher.
        for w in range(MASK_WORDS):
            rows[w] = 0
        for i in range(rank_count - 1, FIRST_VALUE_RANK, -1):
            _add_mask(rows, by_rank + i)
            _store_mask(rows, by_rank + i)
    for i in range(trees.condition_starts[input_index], trees.condition_starts[input_index + 1]):
        condition = trees.conditions[i]
        for w in range(MASK_WORDS):
            rows[w] = by_rank[condition.first_rank].words[w] | by_rank[condition.second_rank].words[w]
        for j in range(condition.category_count):
            _add_mask(rows, by_rank + category_ranks[j])
        category_ranks += condition.category_count
        _store_mask(rows, workspace.by_condition + i)
    memset(by_rank, 0, rank_count * sizeof(RowMask))


cdef inline void add_tree_batch(
    const BitmaskTrees* trees, Py_ssize_t batch, Py_ssize_t tree_count, BitmaskWorkspace workspace,
    Py_ssize_t row_count, double* sums, Py_ssize_t stride,
) noexcept nogil:
    """Add the leaf values of one batch of trees to `sums`, (outputs, stride), in tree order."""
    cdef Py_ssize_t i, first_tree = batch * TREES_PER_BATCH
    cdef const Py_ssize_t* starts = trees.split_starts + first_tree
    cdef RowMask* leaf_indices = workspace.leaf_indices
    for i in range(min(TREES_PER_BATCH, tree_count - first_tree)):
        _apply_splits(trees.splits + starts[i], starts[i + 1] - starts[i], workspace.by_condition, workspace.by_leaf)
        _compute_leaf_indices(workspace.by_leaf, starts[i + 1] - starts[i] + 1, leaf_indices + 8 * i)
    cdef const TreeOutput* item = trees.outputs + trees.output_starts[batch]
    cdef const TreeOutput* stop = trees.outputs + trees.output_starts[batch + 1]
    while item < stop:
        if stop - item >= TREES_PER_PASS and item[TREES_PER_PASS - 1].output == item.output:
            item += _add_trees(item, TREES_PER_PASS, trees.values, leaf_indices, row_count, sums + item.output * stride)
        else:
            item += _add_trees(item, 1, trees.values, leaf_indices, row_count, sums + item.output * stride)


cdef inline void _add_mask(uint64_t* words, const RowMask* mask) noexcept nogil:
    for w in range(MASK_WORDS):
        words[w] |= mask.words[w]


cdef inline void _store_mask(const uint64_t* words, RowMask* mask) noexcept nogil:
    for w in range(MASK_WORDS):
        mask.words[w] = words[w]


cdef inline void _apply_splits(
    const MaskSplit* splits, Py_ssize_t split_count, const RowMask* by_condition, RowMask* by_leaf
) noexcept nogil:
    """Fill `by_leaf`. After split i, the masks by_leaf[:i + 2] partition the rows."""
    cdef uint64_t[MASK_WORDS] moved, remaining
    cdef Py_ssize_t i, w
    memset(by_leaf, 0xFF, sizeof(RowMask))
    for i in range(split_count):
        split = splits[i]
        for w in range(MASK_WORDS):
            moved[w] = by_leaf[split.leaf].words[w] & by_condition[split.condition].words[w]
            remaining[w] = by_leaf[split.leaf].words[w] ^ moved[w]
        _store_mask(remaining, by_leaf + split.leaf)
        _store_mask(moved, by_leaf + i + 1)


cdef inline void _compute_leaf_indices(RowMask* by_leaf, Py_ssize_t leaf_count, RowMask* leaf_indices) noexcept nogil:
    """Write each row's leaf index as a byte.

    Each iteration derives 3 bits of the index from groups of 8 masks, and replaces each group by its union.
    """
    cdef RowMask[9] index_bits
    cdef Py_ssize_t i, bit = 0
    memset(index_bits, 0, sizeof(index_bits))
    while leaf_count > 1:
        memset(by_leaf + leaf_count, 0, (-leaf_count & 7) * sizeof(RowMask))
        leaf_count = (leaf_count + 7) // 8
        for i in range(leaf_count):
            _encode_group(by_leaf + 8 * i, index_bits + bit, by_leaf + i)
        bit += 3
    _transpose_bits(index_bits, leaf_indices)


cdef inline void _encode_group(const RowMask* group, RowMask* index_bits, RowMask* group_union) noexcept nogil:
    """OR into index_bits[b] those of the 8 masks whose index has bit b set, and store the union of all 8."""
    cdef uint64_t[MASK_WORDS] all_rows
    cdef uint64_t second_pair, fourth_pair, upper_half
    for w in range(MASK_WORDS):
        second_pair, fourth_pair = group[2].words[w] | group[3].words[w], group[6].words[w] | group[7].words[w]
        upper_half = group[4].words[w] | group[5].words[w] | fourth_pair
        index_bits[0].words[w] |= group[1].words[w] | group[3].words[w] | group[5].words[w] | group[7].words[w]
        index_bits[1].words[w] |= second_pair | fourth_pair
        index_bits[2].words[w] |= upper_half
        all_rows[w] = group[0].words[w] | group[1].words[w] | second_pair | upper_half
    _store_mask(all_rows, group_union)


cdef inline void _transpose_bits(const RowMask* source, RowMask* destination) noexcept nogil:
    """Transpose the 8 x 8 bit matrix at each byte offset of 8 masks, by swapping its blocks of size 1, 2 and 4."""
    cdef uint64_t[8] words
    cdef int i, w
    for w in range(MASK_WORDS):
        for i in range(8):
            words[i] = source[i].words[w]
        _swap_blocks(words, 1, 0x5555555555555555ULL)
        _swap_blocks(words, 2, 0x3333333333333333ULL)
        _swap_blocks(words, 4, 0x0F0F0F0F0F0F0F0FULL)
        for i in range(8):
            destination[i].words[w] = words[i]


cdef inline void _swap_blocks(uint64_t* words, int block_size, uint64_t low_mask) noexcept nogil:
    cdef uint64_t difference
    cdef int pair, i
    for pair in range(4):
        i = pair + (pair & -block_size)
        difference = (words[i] >> block_size ^ words[i + block_size]) & low_mask
        words[i] ^= difference << block_size
        words[i + block_size] ^= difference


cdef inline int _add_trees(
    const TreeOutput* tree_outputs, int tree_count, const double* values, const RowMask* leaf_indices,
    Py_ssize_t row_count, double* sums,
) noexcept nogil:
    """Add the leaf values of `tree_count` trees to the sums of one output, and return `tree_count`."""
    cdef (const double*)[TREES_PER_PASS] leaf_values
    cdef (const uint8_t*)[TREES_PER_PASS] leaves
    cdef Py_ssize_t row, i
    for i in range(tree_count):
        leaf_values[i] = values + tree_outputs[i].first_value
        leaves[i] = <const uint8_t*>(leaf_indices + 8 * tree_outputs[i].tree)
    for row in range(row_count):
        total = sums[row]
        for i in range(tree_count):
            total += leaf_values[i][leaves[i][row]]
        sums[row] = total
    return tree_count
