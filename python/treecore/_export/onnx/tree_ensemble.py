"""Conversion of trees to the ONNX operator TreeEnsemble."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._export.binary_trees import BinaryTrees
from treecore._export.onnx.graph import ML_DOMAIN, GraphBuilder, IntegerList
from treecore.tree import concatenate_ranges

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6  # values of the attribute nodes_modes


def add_tree_ensemble(graph: GraphBuilder, X: str, trees: BinaryTrees, output_count: int) -> str:
    """Return the sums of the leaf values, with shape (row_count, output_count). Each row must reach one leaf.

    A leaf of the operator has only one value. So each tree is written once for the first value of each leaf, once for
    the second, and so on. In each copy, a subtree in which no leaf has that many values is pruned to a zero leaf.
    """
    trees = _split_single_leaf_trees(trees)
    max_value_count = np.where(trees.feature < 0, trees.value_count, 0)  # the maximum over each node's leaves
    for splits in reversed([*trees.iter_splits_by_depth()]):
        max_value_count[splits] = max_value_count[trees.children[splits]].max(axis=1)
    max_value_count[trees.roots] = np.maximum(max_value_count[trees.roots], 1)

    copies = []
    split_count = leaf_count = 0
    splits, roots = np.flatnonzero(trees.feature >= 0), trees.roots
    split_ids = np.zeros(len(trees.feature), np.intp)  # The operator numbers its splits and its leaves separately.
    for copy_index in range(max_value_count.max()):
        splits, roots = splits[max_value_count[splits] > copy_index], roots[max_value_count[roots] > copy_index]
        split_ids[splits] = split_count + np.arange(len(splits))
        children = trees.children[splits]
        is_leaf = (trees.feature[children] < 0) | (max_value_count[children] <= copy_index)
        child_ids, leaves = split_ids[children], children[is_leaf]
        child_ids[is_leaf] = leaf_count + np.arange(len(leaves))
        # The index -1 selects the zero that is appended to `outputs` and `values` below.
        value_indices = np.where(max_value_count[leaves] > copy_index, trees.value_start[leaves] + copy_index, -1)
        copies.append((split_ids[roots], splits, is_leaf, child_ids, value_indices))
        split_count += len(splits)
        leaf_count += len(leaves)
    root_ids, splits, is_leaf, child_ids, value_indices = map(np.concatenate, zip(*copies, strict=True))

    has_set = trees.code_count[splits] > 0
    return graph(
        "TreeEnsemble",
        X,
        domain=ML_DOMAIN,
        n_targets=output_count,
        tree_roots=IntegerList(root_ids),
        nodes_featureids=IntegerList(trees.feature[splits]),
        nodes_modes=np.where(has_set, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8),
        nodes_splits=trees.threshold[splits],
        nodes_missing_value_tracks_true=IntegerList(trees.missing_fractions[splits, 0]),
        nodes_trueleafs=IntegerList(is_leaf[:, 0]),
        nodes_truenodeids=IntegerList(child_ids[:, 0]),
        nodes_falseleafs=IntegerList(is_leaf[:, 1]),
        nodes_falsenodeids=IntegerList(child_ids[:, 1]),
        leaf_targetids=IntegerList(np.pad(trees.outputs, (0, 1))[value_indices]),
        leaf_weights=np.append(trees.values, 0.0)[value_indices],
        **({"membership_values": _list_membership_values(trees, splits[has_set])} if has_set.any() else {}),
    )


def _split_single_leaf_trees(trees: BinaryTrees) -> BinaryTrees:
    """Replace each tree that is a single leaf with a split between two copies of that leaf.

    onnxruntime reads the wrong leaf if such a tree is encoded as the ONNX specification describes.
    """
    leaf_roots = trees.roots[trees.feature[trees.roots] < 0]
    result = trees.append_node_copies(leaf_roots.repeat(2))
    result.feature[leaf_roots] = 0
    result.children[leaf_roots] = np.arange(len(trees.feature), len(result.feature)).reshape(-1, 2)
    return result


def _list_membership_values(trees: BinaryTrees, nodes: NDArray[Any]) -> NDArray[np.float64]:
    """Return the category sets of `nodes` in one array, in which each set is terminated by NaN."""
    counts = trees.code_count[nodes]
    codes = trees.codes[concatenate_ranges(trees.code_start[nodes], counts)]
    return np.insert(codes.astype(np.float64), np.cumsum(counts), np.nan)
