"""C4.5, release 8: grow by gain ratio, collapse subtrees that remove no error, and prune by estimated error."""

from dataclasses import replace
from typing import Any, override

import numpy as np

from treecore._core.prune.error_based import prune_error_based
from treecore._core.prune.subtrees import prune_nodes, sum_over_leaves
from treecore._data.dataset import Dataset
from treecore._data.scalars import ValueKind
from treecore._estimators.base import ClassifierMixin, define_estimator
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.growth_params import GrowthParams
from treecore._estimators.split_policy import SplitPolicy
from treecore._model.padded_thresholds import pad_thresholds
from treecore._utils.parallel import parallel_for_each, resolve_thread_count
from treecore._utils.validation import check_bool, check_positive, resolve_row_count
from treecore.tree import NodeKind, Tree

_SPLIT_POLICY = SplitPolicy(
    multiway_categories=True, fractional_missing=True, use_gain_ratio=True, size_is_weight=True, snap_thresholds=True
)
_MAX_SERIAL_ROW_COUNT = 10_000  # up to this size, the phases after growth are too short to gain from threads
_WEIGHT_TOLERANCE = 1e-6  # an absolute tolerance, because C4.5 reads weights as case counts
_COLLAPSE_TOLERANCE = 1e-3  # in misclassified cases


@define_estimator("single_tree")
class C45Classifier(ClassifierMixin, BaseDecisionTree):
    """Quinlan's C4.5, release 8, following Weka's J48.

    It reads weights as case counts, so their scale matters. In `fit` and in prediction, a fraction of a row with a
    missing value goes to each branch, in proportion to the branch's training weight. A row with an unknown category
    gets the prediction of the node that splits on that feature. Impurity is entropy, in bits. Cost-complexity pruning
    is applied after C4.5's own error-based pruning.

    Parameters
    ----------
    confidence : float or None, default=0.25
        The confidence level of error-based pruning, at most 0.5. A lower value prunes more. None disables it.
    subtree_raising : bool, default=True
        Whether pruning may replace a node by its branch with the largest weight.
    $max_depth
    max_leaf_nodes : int or None, default=None
        The maximum number of leaves, including empty branches. A split that would exceed this limit is not evaluated.
    min_samples_split : int or float, default=2
        The minimum weight of a node that is split. A float is a fraction of the total weight.
    min_samples_leaf : int or float, default=2
        The minimum weight of the rows with a non-missing value of the split feature, in at least two branches of a
        split. A float is a fraction of the total weight.
    $min_impurity_decrease $min_impurity $ccp_alpha $ccp_folds $class_weight $categorical_features $n_jobs $random_state

    Attributes
    ----------
    $tree_ $ccp_alpha_ $classes_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> tree = tc.C45Classifier().fit([[1], [2], [3], [7], [8], [9]], ["low"] * 3 + ["high"] * 3)
    >>> print(tree.to_rules())  # The output ends with a note on missing values.
    if x0 <= 3 then low (support 50%, confidence 100%)
    if x0 > 3 then high (support 50%, confidence 100%)
    A row with a missing value is shared between the branches by weight.
    >>> tree.predict_proba([[None]])
    array([[0.5, 0.5]])
    """

    _split_policy = _SPLIT_POLICY

    min_samples_leaf: int | float = 2
    class_weight: Any = None
    confidence: float | None = 0.25
    subtree_raising: bool = True

    @override
    def _build_tree(self, dataset: Dataset, params: GrowthParams) -> Tree:
        confidence = None if self.confidence is None else check_positive("confidence", self.confidence, 0.5)
        subtree_raising = check_bool("subtree_raising", self.subtree_raising)
        thread_count = resolve_thread_count(self.n_jobs) if len(dataset.y) > _MAX_SERIAL_ROW_COUNT else 1
        tree = super()._build_tree(dataset, params)
        tree = _collapse_subtrees(tree)
        tree = _snap_thresholds(tree, dataset, thread_count)
        return tree if confidence is None else _prune_tree(tree, dataset, confidence, subtree_raising, thread_count)

    @override
    def _check_dataset(self, dataset: Dataset) -> None:
        min_weight = 2 * resolve_row_count("min_samples_leaf", self.min_samples_leaf, 1, dataset.total_weight)
        if dataset.total_weight < min_weight - _WEIGHT_TOLERANCE < len(dataset.y):
            name = "sample_weight" if self.class_weight is None else "sample_weight times class_weight"
            raise ValueError(
                f"{name} sums to {dataset.total_weight:g}, but C4.5 reads weights as counts of cases and needs "
                f"{min_weight} to make any split. Scale the weights so that they sum to the number of rows."
            )


def _collapse_subtrees(tree: Tree) -> Tree:
    """Replace a subtree by a leaf if that does not increase the number of training errors."""
    errors = tree.nodes["weight"] * (1 - tree.highest_values)
    return Tree(*prune_nodes(tree, sum_over_leaves(tree, errors) >= errors - _COLLAPSE_TOLERANCE))


def _snap_thresholds(tree: Tree, dataset: Dataset, thread_count: int) -> Tree:
    """Move each threshold down to a training value, or just above it where a float32 cast could cross that value.

    _model/padded_thresholds.py defines the padding.
    """
    nodes = tree.nodes.copy()
    nodes["precision"] = 0
    threshold_nodes = np.flatnonzero(nodes["kind"] == NodeKind.THRESHOLD)
    features = nodes["feature"][threshold_nodes]

    def snap_feature(feature: int, thread_index: int) -> None:
        values = np.sort(dataset.matrix.read_column(feature))
        selected = threshold_nodes[features == feature]
        midpoints = nodes["threshold"][selected]
        indices = np.searchsorted(values, midpoints, "right") - 1
        if getattr(dataset.schema.features[feature], "kind", ValueKind.NUMBER) is ValueKind.NUMBER:
            nodes["threshold"][selected], nodes["precision"][selected] = pad_thresholds(values, indices, midpoints)
        else:  # dates and times are never cast to float32
            nodes["threshold"][selected] = values[indices]

    parallel_for_each(snap_feature, np.unique(features).tolist(), thread_count)
    return replace(tree, nodes=nodes)


def _prune_tree(tree: Tree, dataset: Dataset, confidence: float, subtree_raising: bool, thread_count: int) -> Tree:
    from statistics import NormalDist  # slow to import

    z_score = -NormalDist().inv_cdf(confidence)
    training_data = dataset.matrix, dataset.y, dataset.weights
    return Tree(*prune_error_based(tree, *training_data, confidence, z_score, subtree_raising, thread_count))
