"""Builds the 8-byte nodes that compact_traversal.pxd traverses. feature_ranks.pxd defines inputs and ranks."""

from libc.stdint cimport INT32_MAX, uint32_t, uint64_t

from treecore._core.predict.compact_traversal cimport (
    BRANCH_TABLE, FRACTIONAL_THRESHOLD, FULL_NODE, KIND_MASK, SIMPLE_THRESHOLD, STOP_BRANCH, encode_leaf, rank_to_value,
)
from treecore._core.predict.feature_ranks cimport FIRST_VALUE_RANK
from treecore._core.runtime.primitives cimport bit_length
from treecore._core.tree.nodes cimport LEAF, NO_BRANCH, THRESHOLD, choose_branch, count_children, make_empty_leaf


cdef enum:
    # A branch table has one byte per rank, and at most MAX_TABLE_BASE_BYTES + MAX_TABLE_BYTES_PER_CATEGORY * n_levels
    # bytes. That is a few times the size of a FULL_NODE, so memory is linear in the model's size.
    MAX_TABLE_BASE_BYTES = 128
    MAX_TABLE_BYTES_PER_CATEGORY = 16


cdef class CompactLayout:
    """Owns the arrays of a CompactTrees."""

    def __init__(self, FlatTrees flat not None):
        self.arena = Arena()
        cdef CompactNode* nodes = <CompactNode*>self.arena.allocate(flat.nodes.size(), sizeof(CompactNode))
        self.branch_tables.push_back(0)
        self.trees.child_shift = min(31, 2 + bit_length(flat.inputs.size()))
        self.trees.is_simple = True
        for i in range(flat.nodes.size()):
            nodes[i] = self._encode_node(flat, flat.nodes[i])
            self.trees.is_simple &= nodes[i].link & KIND_MASK == SIMPLE_THRESHOLD
        self.trees.nodes = nodes
        self.trees.branch_tables = self.branch_tables.data()
        self.trees.full_nodes = self.full_nodes.data()
        self.trees.category_ranks = self.category_ranks.data()

    cdef CompactNode _encode_node(self, FlatTrees flat, FlatNode node) except *:
        if node.kind == LEAF:
            return encode_leaf(node.key)
        cdef uint64_t link = <uint64_t>node.child_offset << self.trees.child_shift | 4 * <uint64_t>node.input
        if link >> 32 or node.input >> self.trees.child_shift - 2:  # A field overflows its bits.
            return self._add_full_node(flat, node)
        if node.kind == THRESHOLD:
            link |= FRACTIONAL_THRESHOLD if node.missing_branch == NO_BRANCH else SIMPLE_THRESHOLD
            return CompactNode(2 * node.key + (node.missing_branch == 1), link)
        cdef const Node* split = &flat.categorical_nodes[node.key]
        cdef Py_ssize_t rank_count = flat.inputs[node.input].rank_count, offset = self.branch_tables.size()
        if (
            rank_count > MAX_TABLE_BASE_BYTES + MAX_TABLE_BYTES_PER_CATEGORY * <Py_ssize_t>split.n_levels
            or count_children(split) > STOP_BRANCH or offset + rank_count > INT32_MAX
        ):
            return self._add_full_node(flat, node)
        self._add_branch_table(split, flat.category_ranks.data(), rank_count)
        return CompactNode(offset, link | BRANCH_TABLE)

    cdef int _add_branch_table(self, const Node* node, const int32_t* ranks, Py_ssize_t rank_count) except -1:
        """Append the branch for each rank. The conversion to a byte turns NO_BRANCH into STOP_BRANCH."""
        cdef Py_ssize_t i, start = self.branch_tables.size()
        self.branch_tables.resize(start + rank_count, choose_branch(node, ranks, rank_count - 1))
        for i in range(FIRST_VALUE_RANK):
            self.branch_tables[start + i] = choose_branch(node, ranks, rank_to_value(i))
        for i in range(node.first_level, node.first_level + node.n_levels):
            self.branch_tables[start + ranks[i]] = choose_branch(node, ranks, ranks[i])
        return 0

    cdef CompactNode _add_full_node(self, FlatTrees flat, FlatNode node) except *:
        cdef Node full = make_empty_leaf() if node.kind == THRESHOLD else flat.categorical_nodes[node.key]
        cdef const int32_t* ranks = flat.category_ranks.data() + full.first_level
        full.kind = node.kind
        full.gap_branch = node.missing_branch
        full.threshold = node.key
        full.feature = node.input
        full.first_child = node.child_offset
        full.first_level = self.category_ranks.size()
        self.category_ranks.insert(self.category_ranks.end(), ranks, ranks + full.n_levels)
        self.full_nodes.push_back(full)
        return CompactNode(<uint32_t>self.full_nodes.size() - 1, FULL_NODE)
