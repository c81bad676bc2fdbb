"""Lays out trees for TreeSHAP. shap_layout.pxd defines traversals and passes.

Shapley values are additive over leaves, so the leaves are grouped into one traversal per output and pass count.
"""

import numpy as np

from libc.stdint cimport INT32_MAX

from treecore._core.runtime.primitives cimport bit_length, ceil_divide
from treecore._core.tree.nodes cimport LEAF, NO_BRANCH, THRESHOLD, count_children
from treecore._core.tree.validated_tree cimport ValidatedTree


cdef class ShapLayout:
    """The traversals that explain the outputs of `trees` from index `first_output` on."""

    def __init__(self, trees, int feature_count, int output_count, int first_output=0):
        if feature_count < 1 or not 0 <= first_output < output_count:
            raise ValueError(f"feature_count must be at least 1, and first_output from 0 to {output_count - 1}.")
        self.feature_count = feature_count
        self.first_output = first_output
        self.output_count = output_count - first_output
        self.means = self.expected_values = np.zeros(self.output_count)
        self.feature_to_input.assign(feature_count, -1)
        self.feature_depths.assign(feature_count, 0)
        self.path.resize(1)
        self.path[0].root_fraction = 1
        for tree in trees:
            validated = ValidatedTree(tree, feature_count, output_count)
            self._add_tree(&validated.buffers)

    cdef int _add_tree(self, const TreeBuffers* tree) except -1:
        if tree.nodes[0].kind == LEAF:
            return self._add_leaf(tree, tree.nodes, 0, 1)
        self._push_split(tree, tree.nodes, 0, 1)
        while self.path.size() > 1:
            parent = &self.path.back()
            if parent.next_branch == count_children(parent.node):
                self.feature_depths[parent.node.feature] = parent.split.same_feature_depth
                self.path.pop_back()
                continue
            child = tree.nodes + parent.node.first_child + parent.next_branch
            parent.next_branch += 1
            if child.kind != LEAF:
                self._push_split(tree, child, parent.next_branch - 1, _compute_fraction(child, parent.node))
        return 0

    cdef int _push_split(self, const TreeBuffers* tree, const Node* node, int branch, double fraction) except -1:
        """Append `node` to the path, and add those of its children that are leaves."""
        cdef const Node* children = tree.nodes + node.first_child
        cdef int i, ancestor = self.feature_depths[node.feature], child_count = count_children(node)
        cdef ShapSplit split = ShapSplit(0, fraction, 1, 0, 0, self.path.size(), branch, ancestor, 0, 0, 0, 0, 0, 0)
        self._copy_condition(tree, node, &split)
        if ancestor:
            if (self.path[ancestor].split.missing_branch == ALL_BRANCHES) != (split.missing_branch == ALL_BRANCHES):
                raise ValueError(
                    f"The tree is corrupt: it distributes missing values of feature {node.feature} over the children "
                    "of some nodes only. Fit the model again."
                )
            split.feature_fraction = self.path[ancestor].split.feature_fraction * (
                fraction if ancestor + 1 == split.depth else self.path[ancestor + 1].split.fraction
            )
        self.split_count += 1
        cdef double root_fraction = self.path.back().root_fraction * fraction
        cdef int distinct_feature_count = self.path.back().distinct_feature_count + (not ancestor)
        self.path.push_back(PathEntry(split, node, self.split_count, root_fraction, distinct_feature_count, 0))
        self.feature_depths[node.feature] = split.depth
        self.max_depth = max(self.max_depth, split.depth)
        for i in range(child_count):
            if children[i].kind == LEAF:
                self._add_leaf(tree, children + i, i, _compute_fraction(children + i, node))
        return self._add_leaf(tree, node, child_count, 0) if split.unknown_branch == child_count else 0

    cdef int _copy_condition(self, const TreeBuffers* tree, const Node* node, ShapSplit* split) except -1:
        if self.feature_to_input[node.feature] < 0:
            self.feature_to_input[node.feature] = self.features.size()
            self.features.push_back(node.feature)
        split.input = self.feature_to_input[node.feature]
        split.kind = node.kind
        split.threshold = node.threshold
        split.missing_branch = ALL_BRANCHES if node.gap_branch == NO_BRANCH else node.gap_branch
        if node.kind == THRESHOLD:
            return 0
        split.unknown_branch = count_children(node) if node.unseen_branch == NO_BRANCH else node.unseen_branch
        if self.categories.size() + node.n_levels > <size_t>INT32_MAX:
            raise ValueError("SHAP supports at most 2**31 - 1 categories in all splits. Use fewer or smaller trees.")
        split.first_category, split.category_count = self.categories.size(), node.n_levels
        for category in tree.categories[node.first_level:node.first_level + node.n_levels]:
            if category < 0:
                raise ValueError(f"The tree is corrupt: negative category {category}. Fit the model again.")
            self.categories.push_back(category)
            self.code_count = max(self.code_count, <Py_ssize_t>category + 1)
        return 0

    cdef int _add_leaf(self, const TreeBuffers* tree, const Node* leaf, int branch, double fraction) except -1:
        """Add a child of the path's last split to the traversal of each of its outputs.

        The splits of the path that a traversal does not contain yet are appended to it first.
        """
        cdef int i, output, depth, pass_count = _count_passes(self.path.back().distinct_feature_count)
        for i in range(leaf.first_value, leaf.first_value + leaf.n_values):
            output = tree.outputs[i] - self.first_output
            if output < 0 or tree.values[i] == 0:
                continue
            self.means[output] += self.path.back().root_fraction * fraction * tree.values[i]
            if not pass_count:
                continue
            traversal = &self.traversals[<int64_t>output << 32 | pass_count]
            traversal.output, traversal.pass_count = output, pass_count
            depth = self.path.size()
            while depth > 1 and (traversal.splits.empty() or self.path[depth - 1].split_id > traversal.last_split_id):
                depth -= 1
            for depth in range(depth, <int>self.path.size()):
                traversal.splits.push_back(self.path[depth].split)
            traversal.last_split_id = self.path.back().split_id
            parent = &traversal.splits.back()
            parent.leaf_mean += fraction * tree.values[i]
            parent.leaf_count += 1
            traversal.leaves.push_back(ShapLeaf(branch, tree.values[i]))
        return 0


cdef inline double _compute_fraction(const Node* child, const Node* parent) noexcept:
    return child.weight / parent.weight if parent.weight else 0


cdef inline int _count_passes(int distinct_feature_count) noexcept:
    """Return the number of passes for a path.

    A count above 4 is rounded up to a power of two, because each distinct count has its own ShapTraversal, which
    repeats the splits near the root.
    """
    cdef int min_count = ceil_divide(distinct_feature_count, 2 * POINTS_PER_PASS)
    return min_count if min_count <= 4 else 1 << bit_length(min_count - 1)
