"""Cost-complexity pruning, which selects the subtree that minimizes C(T) + alpha * |T|.

C(T) is the impurity of the leaves, weighted by their fraction of the training weight, and |T| is the leaf count.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from treecore._core.prune.subtrees import prune_nodes
from treecore._core.prune.weakest_link import find_weakest_links
from treecore._data.dataset import Dataset
from treecore._data.schema import Schema
from treecore._model_selection.blocks import assign_folds
from treecore._pruning.validation_loss import sum_node_losses
from treecore._utils.arrays import FloatArray
from treecore.tree import Tree


class PruningPath(NamedTuple):
    """The nested optimal subtrees, from the full tree to the root: the minimum alpha of each, and its C(T)."""

    ccp_alphas: FloatArray
    impurities: FloatArray


def compute_pruning_path(tree: Tree, schema: Schema) -> tuple[PruningPath, FloatArray]:
    """Return the pruning path, and for each node the minimum alpha at which it is not split."""
    costs = tree.nodes["impurity"] * (tree.nodes["weight"] / tree.nodes["weight"][0])
    node_alphas, alphas, cost_increases = find_weakest_links(tree, costs, tree.count_branches(schema.category_counts))
    impurities = np.cumsum(np.r_[costs[tree.n_children == 0].sum(), cost_increases])
    return PruningPath(np.r_[0, alphas], impurities), node_alphas


def prune_at_alpha(tree: Tree, schema: Schema, alpha: float) -> Tree:
    """Return the optimal subtree for `alpha`. An alpha of zero prunes nothing, not even splits with zero gain."""
    return Tree(*prune_nodes(tree, compute_pruning_path(tree, schema)[1] <= alpha)) if alpha else tree


def cross_validate_alpha(
    tree: Tree, data: Dataset, grow_tree: Callable[[Dataset], Tree], criterion: str, fold_count: int, thread_count: int
) -> float:
    """Return the largest alpha whose cross-validated loss is within one standard error of the minimum."""
    path_alphas = np.unique(compute_pruning_path(tree, data.schema)[0].ccp_alphas)
    if len(path_alphas) == 1:
        return 0.0
    # Each subtree is optimal over an interval of alphas, which is represented by its geometric mean.
    candidates = np.r_[np.sqrt(path_alphas[:-1]) * np.sqrt(path_alphas[1:]), np.inf]
    fold_count = min(fold_count, len(data.y))
    folds = assign_folds(data, fold_count, 1 / fold_count, None, thread_count)
    if len(fold_indices := np.unique(folds)) == 1:
        return 0.0
    sums = np.zeros((2, len(candidates)))
    for fold in fold_indices:
        validation, training = data.take(np.flatnonzero(folds == fold)), data.take(np.flatnonzero(folds != fold))
        sums += _sum_losses_by_alpha(grow_tree(training), validation, criterion, tree.nodes["impurity"][0], candidates)

    means, mean_squares = sums / data.total_weight
    best = means.argmin()
    fractions = np.ones(len(folds)) / len(folds) if data.weights is None else data.weights / data.total_weight
    standard_error = np.sqrt(max(0, mean_squares[best] - means[best] ** 2) * (fractions**2).sum())
    selected = np.flatnonzero(means <= means[best] * (1 + 1e-12) + standard_error)[-1]
    return float(min(candidates[selected], path_alphas[-1]))


def _sum_losses_by_alpha(tree: Tree, data: Dataset, criterion: str, loss_unit: float, alphas: FloatArray) -> FloatArray:
    """Return the sums of losses and of squared losses, shape (2, alphas), of `tree` pruned at each ascending alpha."""
    node_losses, terminal_losses = sum_node_losses(tree, data, criterion, loss_unit)
    # These are, for each node, the indices of the first alphas at which it is a leaf and at which it is removed.
    leaf_start = np.searchsorted(alphas, compute_pruning_path(tree, data.schema)[1])
    leaf_start[(leaf_start == 0) & (tree.n_children > 0)] = alphas[0] == 0
    leaf_stop = np.r_[len(alphas), leaf_start[tree.parents[1:]]]
    # For the alpha index i, a node contributes its terminal loss (of the rows whose path ends at it) if i < leaf_start,
    # its node loss (of all rows that reach it) if leaf_start <= i < leaf_stop, and nothing if i >= leaf_stop.
    changes = [
        np.bincount(leaf_start, losses - terminal, len(alphas) + 1) - np.bincount(leaf_stop, losses, len(alphas) + 1)
        for losses, terminal in zip(node_losses, terminal_losses, strict=True)
    ]
    return np.asarray(terminal_losses.sum(axis=1)[:, None] + np.cumsum(changes, axis=1)[:, :-1])
