"""The trees of an ensemble as one set of node arrays, in which every split is binary.

ONNX and SQL are both generated from this form, so neither exporter handles multiway splits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from treecore.tree import NodeKind, Tree, concatenate_ranges

UNKNOWN_CATEGORY = -1  # the code that an exported model gives to a category that was not seen in fit
_NOT_PER_NODE = ("roots", "codes", "outputs", "values")  # the other fields of BinaryTrees have one item for each node


@dataclass(frozen=True, eq=False)
class BinaryTrees:
    """The nodes of all trees, as parallel arrays.

    A node with a set of category codes sends a value to its left child if the value is in that set. Any other node
    does so if `value <= threshold`.
    """

    roots: NDArray[Any]  # (tree_count,)
    feature: NDArray[Any]  # -1 for a leaf
    threshold: NDArray[Any]
    children: NDArray[Any]  # (node_count, 2)
    missing_fractions: NDArray[Any]  # (node_count, 2): the fraction of a row with a missing value that each child gets
    code_start: NDArray[Any]  # code_start and code_count give the node's range in `codes`
    code_count: NDArray[Any]
    value_start: NDArray[Any]  # value_start and value_count give the node's range in `outputs` and `values`
    value_count: NDArray[Any]
    codes: NDArray[Any]
    outputs: NDArray[Any]
    values: NDArray[Any]

    @cached_property
    def is_fractional(self) -> bool:
        """Whether a row with a missing value can reach several leaves of a tree. If so, no node has a category set."""
        fractions = self.missing_fractions[self.feature >= 0]
        return bool(((fractions.min(axis=1) != 0) | (fractions.max(axis=1) != 1)).any())

    def iter_splits_by_depth(self) -> Iterator[NDArray[Any]]:
        """Yield the indices of the split nodes at each depth, starting with the roots."""
        nodes = self.roots
        while len(nodes := nodes[self.feature[nodes] >= 0]):
            yield nodes
            nodes = self.children[nodes].ravel()

    def compute_tree_indices(self) -> NDArray[Any]:
        """Return the index of the tree to which each node belongs."""
        tree_indices = np.zeros(len(self.feature), np.intp)
        tree_indices[self.roots] = np.arange(len(self.roots))
        for splits in self.iter_splits_by_depth():
            tree_indices[self.children[splits]] = tree_indices[splits, None]
        return tree_indices

    def get_leaf_values(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return the stored leaf values in coordinate format: node indices, output indices and values."""
        leaves = np.flatnonzero(self.feature < 0)
        indices = concatenate_ranges(self.value_start[leaves], self.value_count[leaves])
        return leaves.repeat(self.value_count[leaves]), self.outputs[indices], self.values[indices]

    def append_node_copies(self, nodes: NDArray[Any]) -> Self:
        """Return new trees whose node arrays end with a copy of each of `nodes`."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in _NOT_PER_NODE}
        return replace(self, **{name: np.concatenate([array, array[nodes]]) for name, array in arrays.items()})


class _CodeRange(NamedTuple):
    """Consecutive category codes that take the same branch of a multiway split."""

    max_code: float
    child: int | None = None  # None if these codes have no branch, and get the prediction of the split node
    missing_fraction: float = 0


def build_binary_trees(trees: Sequence[Tree]) -> BinaryTrees:
    """Concatenate `trees`, and convert their multiway splits to binary ones."""
    node_counts = np.array([len(tree.nodes) for tree in trees])

    def concatenate(arrays: list[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the concatenation of one array per tree, and for each node the offset of its tree's array."""
        lengths = np.array([*map(len, arrays)])
        return np.concatenate(arrays), (np.cumsum(lengths) - lengths).repeat(node_counts)

    nodes, node_offsets = concatenate([tree.nodes for tree in trees])
    categories, category_offsets = concatenate([tree.levels for tree in trees])
    values, value_offsets = concatenate([tree.values for tree in trees])
    kind, weight = nodes["kind"], nodes["weight"]
    first_child = nodes["first_child"] + node_offsets
    category_start = nodes["first_level"] + category_offsets

    children = np.where((kind == NodeKind.LEAF)[:, None], -1, first_child[:, None] + [0, 1])
    missing_fractions = (nodes["gap_branch"][:, None] == [0, 1]).astype(np.float64)
    fractional = np.flatnonzero((nodes["gap_branch"] < 0) & (kind == NodeKind.THRESHOLD))
    missing_fractions[fractional] = weight[children[fractional]] / weight[fractional, None]

    # If unknown categories go to the left child, the node's set starts with UNKNOWN_CATEGORY.
    known_count = np.where(kind == NodeKind.SUBSET, nodes["n_levels"], 0)
    has_unknown = (kind == NodeKind.SUBSET) & (nodes["unseen_branch"] == 0)
    code_count = known_count + has_unknown
    code_start = np.cumsum(code_count) - code_count
    codes = np.full(code_count.sum(), UNKNOWN_CATEGORY)
    known_codes = categories[concatenate_ranges(category_start, known_count)]
    codes[concatenate_ranges(code_start + has_unknown, known_count)] = known_codes

    binary_trees = BinaryTrees(
        roots=np.cumsum(node_counts) - node_counts,
        feature=np.where(kind == NodeKind.LEAF, -1, nodes["feature"]),
        # A subset split with an empty set falls back on its threshold, which is below every code.
        threshold=np.where(kind == NodeKind.THRESHOLD, nodes["threshold"], UNKNOWN_CATEGORY - 1),
        children=children,
        missing_fractions=missing_fractions,
        code_start=code_start,
        code_count=code_count,
        value_start=nodes["first_value"] + value_offsets,
        value_count=nodes["n_values"],
        codes=codes,
        outputs=np.concatenate([tree.outputs for tree in trees]),
        values=values,
    )
    ranges_by_node = {}
    for node in np.flatnonzero(kind == NodeKind.MULTIWAY).tolist():
        child_count = nodes["n_levels"][node]
        child_codes = categories[category_start[node] :][:child_count].tolist()
        fractions = weight[first_child[node] :][:child_count] / weight[node]
        ranges_by_node[node] = _list_code_ranges(child_codes, int(first_child[node]), fractions.tolist())
    return _binarize_multiway_splits(binary_trees, ranges_by_node) if ranges_by_node else binary_trees


def _list_code_ranges(codes: list[int], first_child: int, missing_fractions: list[float]) -> list[_CodeRange]:
    """Partition all codes into one range for each child of a multiway split, and the ranges around those."""
    ranges = []
    for i, code in enumerate(codes):
        if i == 0 or codes[i - 1] < code - 1:
            ranges.append(_CodeRange(code - 1))
        ranges.append(_CodeRange(code, first_child + i, missing_fractions[i]))
    return [*ranges, _CodeRange(np.inf)]


def _binarize_multiway_splits(trees: BinaryTrees, ranges_by_node: dict[int, list[_CodeRange]]) -> BinaryTrees:
    """Replace each multiway split with a binary search over its code ranges.

    The new nodes start as copies of the split node, so a range without a child becomes a leaf with that node's values.
    """
    copy_counts = [len(ranges) - 2 + sum(item.child is None for item in ranges) for ranges in ranges_by_node.values()]
    result = trees.append_node_copies(np.repeat([*ranges_by_node], copy_counts))
    free_nodes = iter(range(len(trees.feature), len(result.feature)))
    stack = [*ranges_by_node.items()][::-1]  # The splits must be converted in the order of their copies.
    while stack:
        node, ranges = stack.pop()
        middle = len(ranges) // 2
        result.threshold[node] = ranges[middle - 1].max_code
        for side, half in enumerate((ranges[:middle], ranges[middle:])):
            _, child, fraction = half[0]
            if len(half) > 1:
                # The missing fraction of the edge to a new split is 1 if any range in `half` has a nonzero one, and
                # otherwise 0. The fractions multiply along a path, so only the last edge has the child's own fraction.
                child, fraction = next(free_nodes), any(item.missing_fraction for item in half)
                stack.append((child, half))
            elif child is None:
                child = next(free_nodes)
                result.feature[child] = -1
            result.children[node, side] = child
            result.missing_fractions[node, side] = fraction
    return result
