"""Validates loaded trees against every invariant that the kernels and the Python code assume, in linear time.

The checks are vectorized over batches of trees. A segment is the part of a concatenated array that belongs to one tree
or one node.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecore._core.tree.validated_tree import ValidatedTree
from treecore._serialization.errors import require
from treecore._serialization.trees import AnyTree
from treecore.tree import NodeKind, Tree, concatenate_ranges

_VALUES_PER_BATCH = 1 << 15  # amortizes the overhead of NumPy calls over many small trees
_MAX_NODE_WEIGHT = 1e290  # keeps sums of weights finite
_MAX_PROBABILITY = 1.001  # allows for rounding

type IntArray = NDArray[np.signedinteger[Any]]


class TreeBounds(NamedTuple):
    category_counts: NDArray[np.int32]  # zero for a numeric feature
    output_count: int
    has_probabilities: bool  # whether the node values are class probabilities


def validate_trees(trees: Sequence[AnyTree], bounds: TreeBounds) -> None:
    batch_indices = np.cumsum([len(tree.values) for tree in trees]) // _VALUES_PER_BATCH
    pairs = zip(trees, batch_indices.tolist(), strict=True)
    for (tree_type, _), batch in groupby(pairs, lambda pair: (type(pair[0]), pair[1])):
        validate_batch = _validate_unpacked if tree_type is Tree else _validate_packed
        validate_batch([tree for tree, _ in batch], bounds)


def _concatenate(trees: list[Any], name: str) -> tuple[NDArray[Any], IntArray]:
    """Return the concatenation of the array `name` of all trees, and the length of each tree's segment."""
    arrays = [getattr(tree, name) for tree in trees]
    content = b"".join(array.view(np.uint8) for array in arrays)  # np.concatenate is slow for structured dtypes
    return np.frombuffer(content, arrays[0].dtype), np.array([*map(len, arrays)])


def _compute_offsets(lengths: IntArray) -> IntArray:
    return np.cumsum(lengths) - lengths


def _validate_unpacked(trees: list[Any], bounds: TreeBounds) -> None:
    for tree in trees:
        try:
            ValidatedTree(tree, len(bounds.category_counts), bounds.output_count)
        except ValueError:
            require(False, "a tree has an index out of range, or a cycle")
    nodes, node_counts = _concatenate(trees, "nodes")
    kinds, weights = nodes["kind"], nodes["weight"]
    is_split = kinds != NodeKind.LEAF
    is_categorical = kinds >= NodeKind.SUBSET
    child_counts = np.where(kinds == NodeKind.MULTIWAY, nodes["n_levels"], 2)[is_split]
    require(child_counts.all() and child_counts.sum() == len(nodes) - len(trees), "a tree has unreachable nodes")
    require((is_split | (nodes["feature"] == -1)).all(), "a leaf has a split feature")
    require(((weights >= 0) & (weights < _MAX_NODE_WEIGHT)).all(), "a node weight is out of range")
    require(weights[is_split & (nodes["gap_branch"] < 0)].all(), "a node with fractional routing has zero weight")

    def gather_by_node(name: str, starts: IntArray, counts: IntArray) -> NDArray[Any]:
        items, lengths = _concatenate(trees, name)
        require(counts.sum() <= len(items), f"nodes overlap in {name}.bin")
        return items[concatenate_ranges(starts + np.repeat(_compute_offsets(lengths), node_counts), counts)]

    categories = gather_by_node("levels", nodes["first_level"], np.where(is_categorical, nodes["n_levels"], 0))
    _validate_splits(nodes[is_split], is_categorical[is_split], categories, bounds)
    outputs, values = (gather_by_node(name, nodes["first_value"], nodes["n_values"]) for name in ("outputs", "values"))
    _validate_values(nodes["n_values"], outputs, values, bounds)


def _validate_packed(trees: list[Any], bounds: TreeBounds) -> None:
    """Validate packed trees without unpacking them, which can take quadratic time."""
    splits, split_counts = _concatenate(trees, "splits")
    leaves, leaf_counts = _concatenate(trees, "leaves")
    categories, category_counts = _concatenate(trees, "levels")
    outputs, output_counts = _concatenate(trees, "outputs")
    values, value_counts = _concatenate(trees, "values")
    is_consistent = (leaf_counts == split_counts + 1).all() and (output_counts == value_counts).all()
    require(is_consistent, "the array lengths of a tree are inconsistent")

    # The children of a tree's i-th split are the nodes 2i + 1 and 2i + 2.
    split_indices = np.arange(len(splits)) - np.repeat(_compute_offsets(split_counts), split_counts)
    require(((splits["node"] >= 0) & (splits["node"] <= 2 * split_indices)).all(), "a split comes after its children")
    last_nodes = np.repeat(2 * split_counts, leaf_counts)
    require(((leaves["node"] >= 0) & (leaves["node"] <= last_nodes)).all(), "the node index of a leaf is out of range")
    roots = _compute_offsets(split_counts + leaf_counts)
    is_defined = np.zeros(len(splits) + len(leaves), bool)
    is_defined[splits["node"] + np.repeat(roots, split_counts)] = True
    is_defined[leaves["node"] + np.repeat(roots, leaf_counts)] = True
    require(is_defined.all(), "a tree has a duplicate node")

    require(np.isin(splits["gap_branch"], (-1, 0, 1)).all(), "gap_branch is out of range")
    require(((leaves["weight"] > 0) & (leaves["weight"] < _MAX_NODE_WEIGHT)).all(), "a node weight is out of range")
    subset_sizes = splits["n_levels"].clip(0)  # n_levels is negative for a threshold split
    require(_has_segment_sums(subset_sizes, split_counts, category_counts), "n_levels does not match levels.bin")
    require(_has_segment_sums(leaves["n_values"], leaf_counts, value_counts), "n_values does not match values.bin")
    order = np.lexsort([categories, np.repeat(np.arange(len(splits)), subset_sizes)])  # unpacking sorts each subset
    _validate_splits(splits, splits["n_levels"] >= 0, categories[order], bounds)
    _validate_values(leaves["n_values"], outputs, values, bounds)


def _has_segment_sums(counts: IntArray, lengths: IntArray, expected_sums: IntArray) -> bool:
    """Return whether the consecutive segments of `counts` with these `lengths` sum to `expected_sums`."""
    return np.array_equal(np.r_[0, counts.cumsum()][lengths.cumsum()], expected_sums.cumsum())


def _validate_splits(
    splits: NDArray[np.void], is_categorical: NDArray[np.bool_], categories: IntArray, bounds: TreeBounds
) -> None:
    features = splits["feature"]
    require(((features >= 0) & (features < len(bounds.category_counts))).all(), "a split has an unknown feature")
    category_counts = bounds.category_counts[features]
    require(((category_counts > 0) == is_categorical).all(), "a split does not match the type of its feature")
    require(not np.isnan(splits["threshold"]).any(), "a threshold is NaN")
    lengths = splits["n_levels"][is_categorical]
    limits = np.repeat(category_counts[is_categorical], lengths)
    require(_are_sorted_codes(categories, lengths, limits), "a split's categories are unknown or unsorted")


def _validate_values(counts: IntArray, outputs: IntArray, values: NDArray[np.float64], bounds: TreeBounds) -> None:
    require((counts > 0).all(), "a node has no values")
    require(_are_sorted_codes(outputs, counts, bounds.output_count), "a node's outputs are unknown or unsorted")
    require(np.isfinite(values).all(), "a node value is not finite")
    if bounds.has_probabilities:
        require(0 <= values.min() <= values.max() < _MAX_PROBABILITY, "a class probability is out of range")


def _are_sorted_codes(codes: IntArray, lengths: IntArray, limits: IntArray | int) -> bool:
    """Return whether each segment of `codes` is strictly increasing, and all codes are in [0, limits)."""
    is_increasing = np.ones(len(codes) + 1, bool)
    is_increasing[1:-1] = codes[1:] > codes[:-1]
    is_increasing[lengths.cumsum()] = True  # the first code of a segment has no predecessor
    return bool(is_increasing.all() and ((codes >= 0) & (codes < limits)).all())
