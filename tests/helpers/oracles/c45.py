"""These reference implementations of C4.5 release 8 and ID3 recurse over weighted rows, with no optimization.

The rows of a node are represented by one weight for each row of the dataset, which is zero outside the node.
"""

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

EPSILON = 1e-6


@dataclass
class Node:
    class_weights: np.ndarray
    feature: int = -1
    threshold: float | None = None  # A categorical split has no threshold, and one child for each category.
    children: list = field(default_factory=list)

    def collect_leaves(self):
        if not self.children:
            return [self]
        return [leaf for child in self.children for leaf in child.collect_leaves()]


class Split(NamedTuple):
    feature: int
    threshold: float | None
    gain: float
    split_information: float
    branch_weights: np.ndarray  # These exclude the rows with a missing value.

    @property
    def gain_ratio(self):
        return self.gain / self.split_information


def compute_weighted_entropy(weights):
    """Return the entropy in bits of the normalized `weights`, multiplied by their sum."""
    weights = np.asarray(weights, float)
    positive_weights = weights[weights > 0]
    return -(positive_weights @ np.log2(positive_weights / weights.sum()))


def count_errors(class_weights):
    """Return the weight of the rows that are not in the majority class."""
    return class_weights.sum() - class_weights.max()


def select_best_split(splits, key, tolerance=EPSILON):
    """Return the split with the highest `key`, or None if no key exceeds `tolerance`. A tie goes to the first split."""
    best_split = None
    best_score = 0
    for split in splits:
        if key(split) > best_score + tolerance:
            best_split = split
            best_score = key(split)
    return best_split


class C45Oracle:
    """A C4.5 tree that is fitted on construction. `category_counts` has None for each numeric feature."""

    def __init__(self, X, y, weights, category_counts, min_samples_leaf=2, confidence=0.25, subtree_raising=True):
        self.X = X
        self.y = y
        self.class_count = y.max() + 1
        self.category_counts = category_counts
        self.min_samples_leaf = min_samples_leaf
        self.confidence = confidence
        self.subtree_raising = subtree_raising
        self.raised_subtree_count = 0
        # C4.5 excludes high-cardinality features from the mean gain, unless there are no other features.
        is_high_cardinality = np.array(
            [count is not None and count >= 0.3 * weights.sum() - EPSILON for count in category_counts]
        )
        self.is_in_mean_gain = ~is_high_cardinality | is_high_cardinality.all()
        self.root = self._grow_subtree(weights)
        self._simplify_tree(weights)

    def predict_proba(self, X):
        return np.array([self._predict_row(row, self.root) for row in X])

    def _predict_row(self, row, node):
        if node.children:
            value = row[node.feature]
            if np.isnan(value):
                children = [child for child in node.children if child.class_weights.any()]
                weighted_sum = sum(child.class_weights.sum() * self._predict_row(row, child) for child in children)
                return weighted_sum / node.class_weights.sum()
            child = node.children[int(value if node.threshold is None else value > node.threshold)]
            if child.class_weights.any():
                return self._predict_row(row, child)
        return node.class_weights / node.class_weights.sum()

    def _sum_class_weights(self, weights):
        return np.bincount(self.y, weights, self.class_count)

    def _compute_branch_masks(self, feature, threshold):
        """Return a row mask for each branch. A row with a missing value is in none of them."""
        values = self.X[:, feature]
        if threshold is None:
            return [values == category for category in range(self.category_counts[feature])]
        return [values <= threshold, values > threshold]

    def _partition_weights(self, node, weights):
        """Return the row weights of each child. A row with a missing value is divided by branch weight."""
        is_missing = np.isnan(self.X[:, node.feature])
        non_missing_weight = weights @ ~is_missing or 1
        masks = self._compute_branch_masks(node.feature, node.threshold)
        return [weights * (mask + is_missing * (weights @ mask) / non_missing_weight) for mask in masks]

    def _list_thresholds(self, feature, weights):
        """Return the midpoints between consecutive distinct values of the node's rows."""
        values = np.unique(self.X[weights > 0, feature])
        values = values[~np.isnan(values)]
        return (values[1:] + values[:-1]) / 2

    def _evaluate_split(self, feature, threshold, weights):
        masks = self._compute_branch_masks(feature, threshold)
        contingency_table = np.array([self._sum_class_weights(weights * mask) for mask in masks])
        parent_entropy = compute_weighted_entropy(contingency_table.sum(axis=0))
        gain = (parent_entropy - sum(map(compute_weighted_entropy, contingency_table))) / weights.sum()
        branch_weights = contingency_table.sum(axis=1)
        missing_weight = weights @ np.isnan(self.X[:, feature])
        split_information = compute_weighted_entropy([*branch_weights, missing_weight]) / weights.sum()
        return Split(feature, threshold, gain, split_information, branch_weights)

    def _find_categorical_split(self, feature, weights):
        split = self._evaluate_split(feature, None, weights)
        large_branch_count = (split.branch_weights > self.min_samples_leaf - EPSILON).sum()
        return split if large_branch_count >= 2 else None

    def _find_numeric_split(self, feature, weights):
        values = self.X[:, feature]
        non_missing_weight = weights @ ~np.isnan(values)
        min_branch_weight = max(self.min_samples_leaf, min(0.1 * non_missing_weight / self.class_count, 25))
        thresholds = self._list_thresholds(feature, weights)
        splits = [self._evaluate_split(feature, threshold, weights) for threshold in thresholds]
        splits = [split for split in splits if split.branch_weights.min() > min_branch_weight - EPSILON]
        best_split = select_best_split(splits, key=lambda split: split.gain)
        if best_split is None:
            return None
        gain = best_split.gain - np.log2(len(splits)) / weights.sum()  # This is the MDL penalty of release 8.
        if gain < EPSILON:
            return None
        # C4.5 replaces the midpoint with the largest value in the whole dataset that does not exceed it.
        return best_split._replace(gain=gain, threshold=values[values <= best_split.threshold + 1e-12].max())

    def _find_best_split(self, weights):
        """Return the split with the highest gain ratio among those with at least the mean gain, or None."""
        is_too_small = weights.sum() < 2 * self.min_samples_leaf - EPSILON
        is_pure = count_errors(self._sum_class_weights(weights)) < EPSILON
        if is_too_small or is_pure:
            return None
        splits = []
        for feature, category_count in enumerate(self.category_counts):
            find_split = self._find_numeric_split if category_count is None else self._find_categorical_split
            if split := find_split(feature, weights):
                splits.append(split)
        gains = [split.gain for split in splits if self.is_in_mean_gain[split.feature]]
        if not gains:
            return None
        eligible_splits = [split for split in splits if split.gain >= np.mean(gains) - 1e-3]
        return select_best_split(eligible_splits, key=lambda split: split.gain_ratio)

    def _grow_subtree(self, weights):
        node = Node(self._sum_class_weights(weights))
        if split := self._find_best_split(weights):
            node.feature = split.feature
            node.threshold = split.threshold
            node.children = list(map(self._grow_subtree, self._partition_weights(node, weights)))
        return node

    def _simplify_tree(self, weights):
        self._collapse_subtree(self.root)
        if self.confidence is not None:
            self._prune_subtree(self.root, weights)

    def _collapse_subtree(self, node):
        """Replace each subtree that does not reduce the training error with a leaf."""
        subtree_errors = sum(count_errors(leaf.class_weights) for leaf in node.collect_leaves())
        if subtree_errors >= count_errors(node.class_weights) - 1e-3:
            node.children = []
        for child in node.children:
            self._collapse_subtree(child)

    def _estimate_extra_errors(self, weight, errors):
        """Return the upper confidence limit of the errors in a leaf with this `weight`, minus the observed `errors`."""
        if errors < 1:  # The normal approximation is inaccurate here, so C4.5 interpolates between 0 and 1 errors.
            exact_limit = weight * (1 - self.confidence ** (1 / weight))
            return exact_limit + errors * (self._estimate_extra_errors(weight, 1) - exact_limit)
        if errors + 0.5 >= weight:
            return max(weight - errors, 0)
        # This is the Wilson score interval with a continuity correction.
        rate = (errors + 0.5) / weight
        z = NormalDist().inv_cdf(1 - self.confidence)
        half_width = z * np.sqrt(rate / weight - rate**2 / weight + z**2 / (4 * weight**2))
        return weight * (rate + z**2 / (2 * weight) + half_width) / (1 + z**2 / weight) - errors

    def _estimate_errors(self, node, weights):
        """Return the pessimistic error estimate of the subtree at `node` if it received the rows in `weights`."""
        if node.children:
            return sum(map(self._estimate_errors, node.children, self._partition_weights(node, weights), strict=True))
        if weights.sum() < EPSILON:
            return 0
        errors = count_errors(self._sum_class_weights(weights))
        return errors + self._estimate_extra_errors(weights.sum(), errors)

    def _prune_subtree(self, node, weights):
        """Apply error-based pruning bottom-up. A subtree may be replaced with a leaf or with its largest branch."""
        node.class_weights = self._sum_class_weights(weights)
        if not node.children:
            return
        for child, child_weights in zip(node.children, self._partition_weights(node, weights), strict=True):
            self._prune_subtree(child, child_weights)
        largest_child = node.children[0]
        for child in node.children:  # A tie goes to the last child.
            if child.class_weights.sum() > largest_child.class_weights.sum() - EPSILON:
                largest_child = child

        leaf_errors = self._estimate_errors(Node(node.class_weights), weights)
        subtree_errors = self._estimate_errors(node, weights)
        raised_errors = self._estimate_errors(largest_child, weights) if self.subtree_raising else np.inf
        # C4.5 prefers the smaller tree unless its estimate is higher by more than 0.1 errors.
        if leaf_errors < min(subtree_errors, raised_errors) + 0.1 + EPSILON:
            node.children = []
        elif raised_errors < subtree_errors + 0.1 + EPSILON:
            node.feature = largest_child.feature
            node.threshold = largest_child.threshold
            node.children = largest_child.children
            self.raised_subtree_count += 1
            self._prune_subtree(node, weights)


class ID3Oracle(C45Oracle):
    """An ID3 tree, which maximizes the information gain and is not pruned. Every row has a weight of one."""

    def __init__(self, X, y, category_counts):
        super().__init__(X, y, np.ones(len(y)), category_counts)

    def _find_best_split(self, weights):
        if not weights.any():
            return None
        splits = []
        for feature, category_count in enumerate(self.category_counts):
            thresholds = self._list_thresholds(feature, weights) if category_count is None else [None]
            splits += [self._evaluate_split(feature, threshold, weights) for threshold in thresholds]
        splits = [split for split in splits if (split.branch_weights > 1 - EPSILON).sum() >= 2]
        return select_best_split(splits, key=lambda split: split.gain, tolerance=1e-12)

    def _simplify_tree(self, weights):
        pass
