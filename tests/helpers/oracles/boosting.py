"""This reference implementation of best-first histogram gradient boosting sums in float64.

It supports squared error and log loss, on numeric features without missing values.
"""

from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treecore._core.data.bin_edges import find_bin_edges
from treecore._core.data.feature_matrix import FeatureMatrix


@dataclass
class Objective:
    """The regularized second-order approximation of the loss in one leaf."""

    l1_regularization: float
    l2_regularization: float
    max_leaf_value: float

    def compute_leaf_value(self, gradient_sum, hessian_sum):
        numerator = np.maximum(abs(gradient_sum) - self.l1_regularization, 0)
        denominator = hessian_sum + self.l2_regularization + 1e-300
        return -np.sign(gradient_sum) * np.minimum(numerator / denominator, self.max_leaf_value)

    def compute_score(self, gradient_sum, hessian_sum):
        """Return the decrease in the objective when the leaf value changes from zero to its optimum."""
        value = self.compute_leaf_value(gradient_sum, hessian_sum)
        quadratic_term = (hessian_sum + self.l2_regularization) * value * value / 2
        return -(gradient_sum * value + quadratic_term + self.l1_regularization * abs(value))


class Split(NamedTuple):
    gain: float
    feature: int
    last_left_bin: int


class Leaf(NamedTuple):
    rows: np.ndarray
    value: float
    best_split: Split | None


def find_best_split(bins, gradients, hessians, objective, min_samples_leaf):
    """Return the best split, or None. Ties within rounding error go to the lowest feature, and then the lowest bin."""
    parent_score = objective.compute_score(gradients.sum(), hessians.sum())
    best_split = None
    best_gain = 1e-10 * parent_score
    for feature, column in enumerate(bins):
        # The three rows are the gradient sums, the hessian sums and the row counts.
        histogram = np.array([np.bincount(column, values) for values in (gradients, hessians, None)])
        left = histogram.cumsum(axis=1)[:, :-1]
        right = histogram[:, ::-1].cumsum(axis=1)[:, -2::-1]
        valid_bins = np.flatnonzero(np.minimum(left[2], right[2]) >= min_samples_leaf)
        if len(valid_bins) == 0:
            continue
        scores = objective.compute_score(*left[:2, valid_bins]) + objective.compute_score(*right[:2, valid_bins])
        gain = scores.max() - parent_score
        if gain > best_gain * (1 + 1e-9):
            best_gain = gain
            best_split = Split(gain, feature, valid_bins[np.argmax(scores >= scores.max() * (1 - 1e-10))])
    return best_split


def grow_tree(bins, gradients, hessians, objective, max_leaf_nodes, min_samples_leaf):
    """Grow one tree, and return the leaf value of each row.

    `bins` has shape (feature_count, row_count). Only the first len(gradients) rows are training rows.
    """

    def create_leaf(rows):
        train_rows = rows[rows < len(gradients)]
        leaf_gradients, leaf_hessians = gradients[train_rows], hessians[train_rows]
        value = objective.compute_leaf_value(leaf_gradients.sum(), leaf_hessians.sum())
        split = find_best_split(bins[:, train_rows], leaf_gradients, leaf_hessians, objective, min_samples_leaf)
        return Leaf(rows, value, split)

    row_count = bins.shape[1]
    leaves = [create_leaf(np.arange(row_count))]
    while len(leaves) < max_leaf_nodes:
        gains = {index: leaf.best_split.gain for index, leaf in enumerate(leaves) if leaf.best_split is not None}
        if not gains:
            break
        rows, _, split = leaves.pop(max(gains, key=gains.get))
        goes_left = bins[split.feature, rows] <= split.last_left_bin
        leaves += [create_leaf(rows[goes_left]), create_leaf(rows[~goes_left])]
    values = np.empty(row_count)
    for leaf in leaves:
        values[leaf.rows] = leaf.value
    return values


def compute_base_scores(loss, y, weights):
    """Return the best constant raw prediction for each output."""
    if loss == "squared_error":
        return [np.average(y, weights=weights)]
    log_priors = np.log(np.bincount(y, weights) / weights.sum())
    return log_priors if len(log_priors) > 2 else np.diff(log_priors)


def compute_derivatives(loss, y, raw):
    """Return the gradients and the hessians. Like `raw`, each has shape (output_count, row_count)."""
    if loss == "squared_error":
        return raw - y, np.ones_like(raw)
    if len(raw) == 1:
        # Each probability is computed directly, because 1 - p would lose its precision.
        negative_probability, positive_probability = np.exp(-np.logaddexp(0, [raw, -raw]))
        return np.where(y, -negative_probability, positive_probability), positive_probability * negative_probability
    probabilities = np.exp(raw - np.logaddexp.reduce(raw, axis=0))
    return probabilities - np.eye(len(raw))[y].T, probabilities * (1 - probabilities)


def compute_reference_predictions(model, X, y, weights=None, X_test=None):
    """Fit X and y with the hyperparameters of the fitted `model`, and return the raw predictions.

    The result covers the rows of X, followed by those of X_test. It has a second axis only if y has over two classes.
    """
    model = copy(model).set_params(**model.params_)
    edges = find_bin_edges(FeatureMatrix([X]), weights, model.max_bins, 1)
    X_all = X if X_test is None else np.vstack([X, X_test])
    bins = np.array([np.searchsorted(feature_edges, x) for feature_edges, x in zip(edges, X_all.T, strict=True)])
    if weights is None:
        weights = np.ones(len(y))
    max_leaf_value = model.max_leaf_step
    if max_leaf_value == "auto":
        max_leaf_value = 5 if model.loss == "log_loss" else None
    objective = Objective(model.l1_regularization, model.l2_regularization, max_leaf_value or np.inf)

    raw = np.outer(compute_base_scores(model.loss, y, weights), np.ones(len(X_all)))
    for _ in range(model.n_estimators):
        gradients, hessians = weights * np.array(compute_derivatives(model.loss, y, raw[:, : len(y)]))
        for output in range(len(raw)):
            raw[output] += model.learning_rate * grow_tree(
                bins, gradients[output], hessians[output], objective, model.max_leaf_nodes, model.min_samples_leaf
            )
    return raw.T.squeeze()
