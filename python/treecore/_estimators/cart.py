"""CART: a binary tree in which each split maximizes the decrease in impurity."""

from typing import Any, override

from treecore._data.dataset import Dataset
from treecore._data.limits import MAX_CART_CLASS_COUNT, check_class_count
from treecore._data.targets import check_poisson_targets
from treecore._estimators.base import ClassifierMixin, RegressorMixin, define_estimator
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.split_policy import SplitPolicy
from treecore._utils.validation import check_option, resolve_max_features

_SPLIT_POLICY = SplitPolicy(multiway_categories=False, fractional_missing=False)
_DOCSTRING_ENTRIES = """
random_state : int, numpy.random.Generator, numpy.random.RandomState or None
    The seed for sampling features. It has an effect only with `max_features`.
"""


@define_estimator("single_tree", _DOCSTRING_ENTRIES)
class CARTClassifier(ClassifierMixin, BaseDecisionTree):
    """A classification tree with exact binary splits, fully grown by default.

    Parameters
    ----------
    criterion : {"gini", "entropy"}, default="gini"
        The impurity measure. Entropy is in bits.
    $max_depth $max_leaf_nodes $min_samples_split $min_samples_leaf $min_impurity_decrease $min_impurity
    $ccp_alpha $ccp_folds $max_features $class_weight $categorical_features $n_jobs $random_state

    Attributes
    ----------
    $tree_ $ccp_alpha_ $classes_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> X = [["sun", 30], ["sun", 18], ["rain", 17], ["rain", None]]
    >>> tc.CARTClassifier().fit(X, ["stay", "play", "stay", "stay"]).predict([["sun", 20]]).tolist()
    ['play']
    """

    _split_policy = _SPLIT_POLICY

    max_features: int | float | str | None = None
    class_weight: Any = None
    criterion: str = "gini"

    @override
    def _check_dataset(self, dataset: Dataset) -> None:
        check_class_count(dataset.output_count, MAX_CART_CLASS_COUNT, "CART")

    @override
    def _get_criterion(self) -> str:
        return str(check_option("criterion", self.criterion, ("gini", "entropy")))

    @override
    def _resolve_max_features(self, feature_count: int) -> int:
        return resolve_max_features(self.max_features, feature_count)


@define_estimator("single_tree", _DOCSTRING_ENTRIES)
class CARTRegressor(RegressorMixin, BaseDecisionTree):
    """A regression tree with exact binary splits, fully grown by default, for one or several targets.

    Parameters
    ----------
    criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
        The impurity measure. Several targets are scaled to the same impurity at the root, and then averaged.
        "absolute_error" is measured from the median, which the leaves then predict. "poisson" is half the Poisson
        deviance, for counts; no leaf predicts zero.
    $max_depth $max_leaf_nodes $min_samples_split $min_samples_leaf $min_impurity_decrease $min_impurity
    $ccp_alpha $ccp_folds $max_features $categorical_features $n_jobs $random_state

    Attributes
    ----------
    $tree_ $ccp_alpha_ $n_outputs_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> tc.CARTRegressor(max_depth=1).fit([[1], [2], [8], [9]], [10, 12, 30, 34]).predict([[3], [7]])
    array([11., 32.])
    """

    _split_policy = _SPLIT_POLICY

    max_features: int | float | str | None = None
    criterion: str = "squared_error"

    @override
    def _check_dataset(self, dataset: Dataset) -> None:
        if self._get_criterion() == "poisson":
            check_poisson_targets(dataset.y)

    @override
    def _get_criterion(self) -> str:
        return str(check_option("criterion", self.criterion, ("squared_error", "absolute_error", "poisson")))

    @override
    def _resolve_max_features(self, feature_count: int) -> int:
        return resolve_max_features(self.max_features, feature_count)
