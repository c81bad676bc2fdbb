"""The loss of each node of a tree on a validation set, and reduced-error pruning by those losses."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.loss import links
from treecore._core.predict.decision_path import DecisionPathTracer
from treecore._core.predict.predictor import Predictor
from treecore._core.prune.reduced_error import FractionalRows, find_nodes_to_prune
from treecore._core.prune.subtrees import prune_nodes
from treecore._data.dataset import Dataset
from treecore._model.decision_path import iterate_decision_paths
from treecore._model.target_scales import scale_node_values, scale_targets
from treecore._utils.arrays import FloatArray
from treecore.tree import NodeKind, Tree

_REGRESSION_LOSSES: dict[str, Callable[[FloatArray, FloatArray], FloatArray]] = {
    "squared_error": lambda y, predicted: (y - predicted) ** 2,
    "absolute_error": lambda y, predicted: abs(y - predicted),
    "poisson": lambda y, predicted: y * (links.log(y) - links.log(predicted)) - y + predicted,
}


def sum_node_losses(
    tree: Tree, data: Dataset, criterion: str, loss_unit: float, exponent: int = 0
) -> tuple[FloatArray, FloatArray]:
    """Sum the loss of each node's prediction over the rows that reach it, and over those whose path ends at it.

    Both results have shape (2, nodes), and hold weighted sums of losses and of squared losses. A classification loss
    is 1 for an error. A regression loss is divided by `loss_unit`, so that its square is finite, and its targets and
    predictions are first multiplied by 2**exponent. A row that a missing value distributes over several branches
    counts in each branch with the fraction that reaches it.
    """
    predictions = tree.dense_values(data.output_count) if data.classes is None else tree.highest_outputs(data.tie_order)
    node_losses, terminal_losses = np.zeros((2, 2, len(tree.nodes)))
    for visits in iterate_decision_paths(tree, data.matrix):
        rows, nodes = visits["row"], visits["node"]
        if data.classes is None:
            y, predicted = np.ldexp(data.y[rows], exponent), np.ldexp(predictions[nodes], exponent)
            losses = _REGRESSION_LOSSES[criterion](y, predicted).mean(axis=1) / (loss_unit or 1)
        else:
            losses = data.y[rows] != predictions[nodes]
        terms = visits["fraction"] if data.weights is None else visits["fraction"] * data.weights[rows]
        for moment in range(2):
            terms = terms * losses
            node_losses[moment] += np.bincount(nodes, terms, len(tree.nodes))
            terminal_losses[moment] += np.bincount(nodes, terms * visits["is_terminal"], len(tree.nodes))
    return node_losses, terminal_losses


def prune_by_reduced_error(tree: Tree, data: Dataset, criterion: str, target_scales: FloatArray | None) -> Tree:
    """Replace a subtree by a leaf, bottom up, whenever that does not increase the loss on `data`."""
    scaled_tree = scale_node_values(tree, target_scales)
    return Tree(*prune_nodes(tree, _find_pruned_nodes(scaled_tree, scale_targets(data, target_scales), criterion)))


def _find_pruned_nodes(tree: Tree, data: Dataset, criterion: str) -> NDArray[np.bool_]:
    is_fractional = _find_fractional_rows(tree, data.matrix, data.output_count)
    node_losses = terminal_losses = np.zeros((2, len(tree.nodes)))
    if not is_fractional.all():
        # The root impurity is unusable as loss_unit: it underflows for tiny targets, as their squares do.
        magnitude = 1.0
        if data.classes is None:
            magnitude = float(max(abs(data.y).max(), abs(tree.dense_values(data.output_count)).max()))
        subset = data.take(np.flatnonzero(~is_fractional))
        node_losses, terminal_losses = sum_node_losses(tree, subset, criterion, 1, -int(np.frexp(magnitude)[1]))
    fractional_rows = None
    if is_fractional.any():
        subset = data.take(np.flatnonzero(is_fractional))
        visits = DecisionPathTracer(tree, data.matrix.feature_count).trace_rows(subset.matrix)
        weights = np.ones(len(subset.y)) if subset.weights is None else subset.weights
        tie_order = np.arange(subset.output_count) if subset.tie_order is None else subset.tie_order
        fractional_rows = FractionalRows(tree, visits, subset.y, weights, tie_order)
    return find_nodes_to_prune(tree, node_losses[0], terminal_losses[0], fractional_rows)


def _find_fractional_rows(tree: Tree, matrix: FeatureMatrix, output_count: int) -> NDArray[np.bool_]:
    """Return a mask of the rows that a missing value distributes over several branches."""
    # For such a row, apply returns the internal node that tests the missing value.
    last_nodes = tree.nodes[Predictor([tree], matrix.feature_count, output_count).apply(matrix, 1)[:, 0]]
    is_fractional = np.zeros(len(last_nodes), bool)
    for feature in np.unique(last_nodes["feature"][last_nodes["kind"] != NodeKind.LEAF]):
        is_fractional |= (last_nodes["feature"] == feature) & np.isnan(matrix.read_column(feature))
    return is_fractional
