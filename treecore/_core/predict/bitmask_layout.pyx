"""Builds the conditions, splits and leaf values that bitmask_traversal.pxd evaluates.

feature_ranks.pxd defines inputs (the features that the splits use) and ranks (the integer codes of their values).
"""

from libc.stdint cimport uint64_t
from libcpp.algorithm cimport sort, stable_sort
from libcpp.pair cimport pair

from treecore._core.predict.bitmask_traversal cimport MASK_ROWS, MAX_LEAVES, TREES_PER_BATCH
from treecore._core.predict.feature_ranks cimport MISSING_VALUE_RANK, UNKNOWN_CATEGORY_RANK
from treecore._core.predict.flat_trees cimport OutputValue
from treecore._core.runtime.primitives cimport bit_length
from treecore._core.tree.nodes cimport LEAF, MULTIWAY, THRESHOLD, Node


cdef enum:
    MAX_OUTPUTS_PER_TREE = 16  # Each output of a tree stores a value for every leaf.
    MAX_MASK_COUNT = 1 << 18  # 16 MB for each thread.
    DISABLED = MASK_ROWS + 1  # A min_row_count that no block reaches.


ctypedef pair[uint64_t, size_t] KeyedNode  # (sort key, node index)


cdef class BitmaskLayout:
    """Owns the arrays of a BitmaskTrees. For an unsupported model, trees.min_row_count exceeds MASK_ROWS."""

    def __init__(self, FlatTrees flat not None, int output_count):
        cdef Py_ssize_t tree, tree_count = flat.roots.size() - 1
        self.trees.min_row_count = DISABLED
        if not _has_small_binary_trees(flat):
            return
        cdef vector[uint32_t] condition_ids = vector[uint32_t](flat.nodes.size())
        cdef vector[int32_t] last_output_indices = vector[int32_t](output_count, -1)
        self._add_conditions(flat, condition_ids.data())
        self.split_starts.push_back(0)
        self.output_starts.push_back(0)
        for tree in range(tree_count):
            if self._add_tree(flat, tree, condition_ids.data(), last_output_indices.data()) > MAX_OUTPUTS_PER_TREE:
                return
            if tree % TREES_PER_BATCH == TREES_PER_BATCH - 1 or tree == tree_count - 1:
                stable_sort(self.outputs.begin() + self.output_starts.back(), self.outputs.end(), &_has_lower_output)
                self.output_starts.push_back(self.outputs.size())
        self.trees = BitmaskTrees(
            self.conditions.data(), self.condition_starts.data(), self.category_ranks.data(),
            self.category_starts.data(), self.splits.data(), self.split_starts.data(), self.outputs.data(),
            self.output_starts.data(), self.values.data(), self.conditions.size(), 0, DISABLED,
        )
        self._estimate_min_row_count(flat)

    cdef int _add_conditions(self, FlatTrees flat, uint32_t* condition_ids) except -1:
        """Add the conditions in input order. Splits with the same threshold and missing branch share a condition."""
        cdef vector[KeyedNode] order
        cdef size_t i, input_index, position = 0
        for i in range(flat.nodes.size()):
            node = flat.nodes[i]
            if node.kind != LEAF:
                order.push_back(KeyedNode(<uint64_t>node.input << 32 | node.key << 1 | node.missing_branch, i))
        sort(order.begin(), order.end())
        for input_index in range(flat.inputs.size() + 1):
            self.condition_starts.push_back(self.conditions.size())
            self.category_starts.push_back(self.category_ranks.size())
            while position < order.size() and order[position].first >> 32 == input_index:
                if not position or order[position].first != order[position - 1].first:
                    self._add_condition(flat, flat.nodes[order[position].second])
                condition_ids[order[position].second] = self.conditions.size() - 1
                position += 1
        return 0

    cdef int _add_condition(self, FlatTrees flat, FlatNode node) except -1:
        """Add the condition for the rows that go right at a threshold, or left at a subset split."""
        cdef uint32_t empty_rank = flat.inputs[node.input].rank_count
        if node.kind == THRESHOLD:
            self.conditions.push_back(
                MaskCondition(node.key + 1, MISSING_VALUE_RANK if node.missing_branch else empty_rank, 0)
            )
            return 0
        cdef const Node* split = &flat.categorical_nodes[node.key]
        cdef const int32_t* ranks = flat.category_ranks.data() + split.first_level
        cdef uint32_t missing_rank = empty_rank if split.gap_branch else MISSING_VALUE_RANK
        cdef uint32_t unknown_rank = empty_rank if split.unseen_branch else UNKNOWN_CATEGORY_RANK
        self.conditions.push_back(MaskCondition(missing_rank, unknown_rank, split.n_levels))
        self.category_ranks.insert(self.category_ranks.end(), ranks, ranks + split.n_levels)
        return 0

    cdef int _add_tree(self, FlatTrees flat, int tree, uint32_t* condition_ids, int32_t* last_output_indices) except -1:
        """Add the splits and leaf values of `tree`, and return its output count, capped at MAX_OUTPUTS_PER_TREE + 1.

        last_output_indices[k] is the index in self.outputs of the last TreeOutput for output k < output_count.
        """
        cdef Py_ssize_t i, root = flat.roots[tree], node_count = flat.roots[tree + 1] - root
        cdef vector[int32_t] leaf_indices = vector[int32_t](node_count, -1)  # -1 for an unreachable node.
        cdef Py_ssize_t leaf_count = 1, first_output_index = self.outputs.size()
        cdef const OutputValue* value
        leaf_indices[0] = 0
        for i in range(node_count):
            node = flat.nodes[root + i]
            if node.kind != LEAF and leaf_indices[i] >= 0:
                self.splits.push_back(MaskSplit(condition_ids[root + i], leaf_indices[i]))
                leaf_indices[i + node.child_offset + (node.kind != THRESHOLD)] = leaf_indices[i]
                leaf_indices[i + node.child_offset + (node.kind == THRESHOLD)] = leaf_count
                leaf_count += 1
        self.split_starts.push_back(self.splits.size())
        for i in range(node_count):
            node = flat.nodes[root + i]
            value = &flat.values[node.key] if node.kind == LEAF and leaf_indices[i] >= 0 else NULL
            while value and <Py_ssize_t>self.outputs.size() - first_output_index <= MAX_OUTPUTS_PER_TREE:
                if last_output_indices[value.output] < first_output_index:
                    last_output_indices[value.output] = self.outputs.size()
                    self.outputs.push_back(TreeOutput(value.output, tree % TREES_PER_BATCH, self.values.size()))
                    self.values.resize(self.values.size() + leaf_count, -0.0)  # Adding -0.0 changes no sum.
                tree_output = self.outputs[last_output_indices[value.output]]
                self.values[tree_output.first_value + leaf_indices[i]] += value.value
                value = value + 1 if value.has_next else NULL
        return self.outputs.size() - first_output_index

    cdef void _estimate_min_row_count(self, FlatTrees flat) noexcept:
        """Set trees.min_row_count to the break-even block size, 2 + block_cost // saving_per_row.

        block_cost is the fixed cost of a block, and saving_per_row is relative to the compact layout. Both are
        estimates in CPU cycles.
        """
        cdef Py_ssize_t i, tree_count = flat.roots.size() - 1, saving_per_row = -<Py_ssize_t>self.outputs.size()
        cdef Py_ssize_t block_cost = 5 * self.splits.size() + 4 * self.conditions.size() + 100 * tree_count
        block_cost += 2 * self.category_ranks.size()
        for model_input in flat.inputs:
            block_cost += 6 * <Py_ssize_t>model_input.rank_count
            self.trees.max_rank_count = max(self.trees.max_rank_count, model_input.rank_count)
        for i in range(tree_count):
            saving_per_row += 8 + 3 * bit_length(self.split_starts[i + 1] - self.split_starts[i])
        if saving_per_row > 0 and self.trees.condition_count + self.trees.max_rank_count <= MAX_MASK_COUNT:
            self.trees.min_row_count = min(DISABLED, 2 + block_cost // saving_per_row)


cdef bint _has_small_binary_trees(FlatTrees flat) noexcept:
    """Return whether all trees are binary, have at most MAX_LEAVES leaves, and send each row to a single leaf."""
    cdef size_t i
    cdef bint is_supported = flat.fractional_nodes.empty()
    for i in range(flat.roots.size() - 1):
        is_supported &= flat.roots[i + 1] - flat.roots[i] < 2 * MAX_LEAVES
    for node in flat.categorical_nodes:
        is_supported &= node.kind != MULTIWAY
    return is_supported


cdef bint _has_lower_output(const TreeOutput& a, const TreeOutput& b) noexcept nogil:
    return a.output < b.output
