"""Flattens trees, one at a time, into the intermediate form from which both prediction layouts are built.

feature_ranks.pxd defines inputs (the features that the splits use) and ranks (the integer codes of their values).
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libcpp.algorithm cimport copy_n

from treecore._core.data.bin_lookup cimport build_lookup_table, choose_cell_count, get_padded_edge_count
from treecore._core.data.sorting cimport RankedRow, rank_values
from treecore._core.predict.feature_ranks cimport FIRST_VALUE_RANK
from treecore._core.runtime.primitives cimport double_to_bits
from treecore._core.runtime.thread_pool cimport choose_thread_count, is_cancelled, parallel_for
from treecore._core.tree.nodes cimport LEAF, NO_BRANCH, THRESHOLD, count_children
from treecore._core.tree.validated_tree cimport ValidatedTree


cdef enum:
    MAX_KEY = (1 << 30) - 8  # Bounds value indices and ranks: the layouts use the other two bits of a 32-bit key.
    MIN_NODES_PER_THREAD = 1 << 14


cdef class FlatTrees:
    """The nodes of all trees in one array, in their original order, with ranks for thresholds and categories."""

    def __init__(self, trees, int feature_count, int output_count, int thread_count):
        if feature_count < 1 or output_count < 1:
            raise ValueError(f"feature_count={feature_count} and output_count={output_count} must be at least 1.")
        self.arena = Arena()
        self.feature_to_input.assign(2 * <size_t>feature_count, -1)
        self.last_single_value.assign(output_count, 0)
        self.values.push_back(OutputValue(-0.0, 0, False))  # Nodes without values use this: adding -0.0 changes no sum.
        for tree in trees:
            validated = ValidatedTree(tree, feature_count, output_count)
            self._add_tree(&validated.buffers)
        self.roots.push_back(self.nodes.size())
        if self.fractional_nodes.size():
            self.fractional_nodes.resize(self.nodes.size())
        self._rank_split_values(thread_count)
        self._build_lookup_tables()

    cdef int _add_tree(self, const TreeBuffers* tree) except -1:
        cdef Py_ssize_t i, root = self.nodes.size()
        cdef bint can_stop_at_split = False
        self.roots.push_back(root)
        self.nodes.resize(root + tree.node_count)
        for i in range(tree.node_count):
            node = &tree.nodes[i]
            if node.kind == LEAF:
                self.nodes[root + i] = FlatNode(0, 0, self._add_values(tree, node), LEAF, 0)
            else:
                self.nodes[root + i] = FlatNode(0, node.first_child - i, 0, node.kind, node.gap_branch)
                self._add_split(tree, node, &self.nodes[root + i])
                self.mean_path_length += <double>node.row_count / max(1, tree.nodes[0].row_count)
                can_stop_at_split |= node.gap_branch == NO_BRANCH or _stops_unknown_categories(node)
        return self._add_fractional_nodes(tree, root) if can_stop_at_split else 0

    cdef int _add_split(self, const TreeBuffers* tree, const Node* node, FlatNode* flat_node) except -1:
        """Store the split's threshold or categories as indices into split_values, which are replaced by ranks later."""
        cdef bint is_categorical = node.kind != THRESHOLD
        cdef int32_t* input_index = &self.feature_to_input[2 * <size_t>node.feature + is_categorical]
        cdef ModelInput new_input
        if input_index[0] < 0:
            input_index[0] = self.inputs.size()
            new_input.feature = node.feature
            new_input.is_categorical = is_categorical
            new_input.category_count = INFINITY
            self.inputs.push_back(new_input)
            self.split_values.resize(self.inputs.size())
        cdef vector[double]* values = &self.split_values[input_index[0]].values
        flat_node.input = input_index[0]
        _check_key(values.size() + node.n_levels)
        if not is_categorical:
            flat_node.key = values.size()
            values.push_back(node.threshold if node.threshold == node.threshold else INFINITY)
            return 0
        flat_node.key = _check_key(self.categorical_nodes.size())
        self.categorical_nodes.push_back(node[0])
        self.categorical_nodes.back().first_level = _check_key(self.category_ranks.size())
        for category in tree.categories[node.first_level:node.first_level + node.n_levels]:
            self.category_ranks.push_back(values.size())
            values.push_back(category)
        return 0

    cdef uint32_t _add_values(self, const TreeBuffers* tree, const Node* node) except? 0:
        """Return the index of the node's first OutputValue.

        A node with a single value reuses the previous such OutputValue of its output if the values are bitwise
        identical. The pure leaves of a class thus share one OutputValue, which stays in the cache.
        """
        cdef uint32_t first_index = _check_key(self.values.size())
        cdef int i, start = node.first_value, stop = start + node.n_values
        if node.n_values == 1:
            previous = &self.last_single_value[tree.outputs[start]]
            if previous[0] and double_to_bits(self.values[previous[0]].value) == double_to_bits(tree.values[start]):
                return previous[0]
            previous[0] = first_index
        for i in range(start, stop):
            self.values.push_back(OutputValue(tree.values[i], tree.outputs[i], i + 1 < stop))
        return first_index if node.n_values else 0

    cdef int _add_fractional_nodes(self, const TreeBuffers* tree, Py_ssize_t root) except -1:
        cdef vector[int32_t] subtree_sizes = vector[int32_t](tree.node_count, 1)
        cdef int i, child
        self.fractional_nodes.resize(root + tree.node_count)
        for i in range(tree.node_count - 1, -1, -1):  # Children come after their parent.
            node = &tree.nodes[i]
            fractional = &self.fractional_nodes[root + i]
            fractional.input = self.nodes[root + i].input
            fractional.child_offset = node.first_child - i
            fractional.fractional_child_count = count_children(node) if node.gap_branch == NO_BRANCH else 0
            fractional.first_value = self._add_values(tree, node) if _stops_unknown_categories(node) else 0
            for child in range(node.first_child, node.first_child + count_children(node)):
                self.fractional_nodes[root + child].fraction = tree.nodes[child].weight / node.weight
                subtree_sizes[i] += subtree_sizes[child]
                if subtree_sizes[child] > subtree_sizes[node.first_child + fractional.largest_child]:
                    fractional.largest_child = child - node.first_child
        return 0

    cdef int _rank_split_values(self, int thread_count) except -1:
        cdef Py_ssize_t j, start
        thread_count = choose_thread_count(self.nodes.size(), MIN_NODES_PER_THREAD, thread_count)
        with nogil:
            parallel_for(_run_rank_conversion_task, self.split_values.data(), self.split_values.size(), thread_count)
        for i in range(self.nodes.size()):
            node = &self.nodes[i]
            if node.kind == THRESHOLD:
                node.key = self.split_values[node.input].ranks[node.key]
            elif node.kind != LEAF:
                start = self.categorical_nodes[node.key].first_level
                for j in range(start, start + self.categorical_nodes[node.key].n_levels):
                    self.category_ranks[j] = self.split_values[node.input].ranks[self.category_ranks[j]]
        return 0

    cdef int _build_lookup_tables(self) except -1:
        cdef Py_ssize_t count, edge_count = 0, cell_count = 0
        for i in range(self.inputs.size()):
            edge_count += self.split_values[i].values.size()
            cell_count += choose_cell_count(self.split_values[i].values.size())
        cdef double* edges = <double*>self.arena.allocate(3 * edge_count + self.inputs.size(), sizeof(double))
        cdef uint32_t* cell_starts = <uint32_t*>self.arena.allocate(cell_count, sizeof(uint32_t))
        for i in range(self.inputs.size()):
            count = self.split_values[i].values.size()
            copy_n(self.split_values[i].values.data(), count, edges)
            self.inputs[i].lookup = build_lookup_table(edges, count, cell_starts, choose_cell_count(count))
            self.inputs[i].rank_count = FIRST_VALUE_RANK + count + 1
            edges += get_padded_edge_count(self.inputs[i].lookup, count)
            cell_starts += choose_cell_count(count)
        return 0


cdef void _run_rank_conversion_task(void* context, Py_ssize_t input_index, int thread) noexcept nogil:
    """Fill the ranks of one SplitValues, and replace its values by the sorted distinct ones."""
    cdef SplitValues* split_values = <SplitValues*>context + input_index
    cdef Py_ssize_t i, count = split_values.values.size()
    cdef TaskVector[double] buffer
    if not count:
        return
    buffer.resize(3 * count)
    split_values.ranks.resize(count)
    copy_n(split_values.values.data(), count, buffer.data())
    rank_values(buffer.data(), count, <uint64_t*>(buffer.data() + count))
    if is_cancelled():
        return
    cdef const RankedRow* ranked = <RankedRow*>buffer.data()
    cdef double* distinct = buffer.data() + count
    for i in range(count):
        split_values.ranks[ranked[i].row] = FIRST_VALUE_RANK + ranked[i].rank
        distinct[ranked[i].rank] = split_values.values[ranked[i].row]
    split_values.values.assign(distinct, distinct + ranked[count - 1].rank + 1)  # Shrinking does not allocate.


cdef inline bint _stops_unknown_categories(const Node* node) noexcept:
    return node.kind > THRESHOLD and node.unseen_branch == NO_BRANCH


cdef inline int _check_key(size_t key) except -1:
    if key > MAX_KEY:
        raise ValueError("Prediction supports at most 2**30 leaf values or splits. Use fewer or smaller trees.")
    return key
