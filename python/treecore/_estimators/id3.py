"""ID3: split on the feature with the highest information gain, until no feature has any."""

from typing import Any

from treecore._estimators.base import ClassifierMixin, define_estimator
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.split_policy import SplitPolicy


@define_estimator("single_tree")
class ID3Classifier(ClassifierMixin, BaseDecisionTree):
    """Quinlan's ID3, which selects splits by information gain and creates a branch for each category.

    An unknown category, or a branch that no training row reached, gets the prediction of its parent node. Like C4.5,
    ID3Classifier splits a numeric feature at a threshold, and sends a fraction of a row with a missing value to each
    branch, in proportion to the branch's training weight. Impurity is entropy, in bits.

    Parameters
    ----------
    $max_depth
    max_leaf_nodes : int or None, default=None
        The maximum number of leaves, including empty branches. A split that would exceed this limit is not evaluated.
    $min_samples_split
    min_samples_leaf : int or float, default=1
        The minimum number of rows with a non-missing value of the split feature in each non-empty branch. A row that
        a missing value distributed over several branches counts as 1 here, but at least two branches must also reach
        the minimum with each such row counted as its fraction. A float is a fraction of the training rows.
    $min_impurity_decrease $min_impurity $ccp_alpha $ccp_folds $class_weight $categorical_features $n_jobs $random_state

    Attributes
    ----------
    $tree_ $ccp_alpha_ $classes_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> tree = tc.ID3Classifier().fit([["sun"], ["sun"], ["rain"], ["snow"]], ["out", "out", "in", "in"])
    >>> print(tree.to_text())
    x0 = rain: in (weight 1, 100%)
    x0 = snow: in (weight 1, 100%)
    x0 = sun: out (weight 2, 100%)
    A row with a missing value is shared between the branches by weight.
    """

    _split_policy = SplitPolicy(multiway_categories=True, fractional_missing=True)

    class_weight: Any = None
