"""Validation, cloning and fitting of an ensemble's sub-estimators, which may come from other libraries."""

import copy
import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._data.dataset import TargetData, read_classification_targets, read_regression_targets
from treecore._estimators.base import BaseEstimator, ClassifierMixin
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.sklearn_compat import REQUEST_ATTRIBUTE, get_request, has_sample_weight_opt_out
from treecore._estimators.tree_model import BaseTreeModel
from treecore._utils.parallel import resolve_thread_count


def check_sub_estimator(name: str, estimator: Any, is_classifier: bool) -> None:
    """Raise ValueError unless `estimator` can be a sub-estimator of a classifier, or else of a regressor."""
    if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise ValueError(f"{name} is {estimator!r}, but must be an estimator instance with fit and predict methods.")
    expected, opposite = ("classifier", "regressor") if is_classifier else ("regressor", "classifier")
    if _get_estimator_type(estimator) == opposite:
        raise ValueError(f"{name} is {estimator!r}, which is a {opposite}. Pass a {expected}.")


def _get_estimator_type(estimator: Any) -> str | None:
    if isinstance(estimator, BaseEstimator):  # its tags would import scikit-learn
        return "classifier" if isinstance(estimator, ClassifierMixin) else "regressor"
    try:
        return str(estimator.__sklearn_tags__().estimator_type)
    except AttributeError:  # it has no tags, or only those of a mixin
        return None


def read_fit_targets(ensemble: BaseEstimator, X: Any, y: Any, sample_weight: Any, row_count: int) -> TargetData:
    """Return the targets and weights for an ensemble that passes X to its sub-estimators without encoding it."""
    if isinstance(ensemble, ClassifierMixin):
        return read_classification_targets(X, y, sample_weight, row_count, ensemble.class_weight)
    return read_regression_targets(X, y, sample_weight, row_count)


def is_tree_classifier(estimator: Any) -> bool:
    return isinstance(estimator, BaseDecisionTree) and isinstance(estimator, ClassifierMixin)


def has_categorical_features(estimator: BaseTreeModel) -> bool:
    """Return whether `categorical_features` was set to anything but its default or None."""
    value = estimator.categorical_features
    return not (value is None or (isinstance(value, str) and value == "from_dtype"))


def resolve_shared_params(ensemble: BaseTreeModel, tree: BaseDecisionTree) -> tuple[Any, int]:
    """Return the categorical features and the thread count for an ensemble that encodes X once for all its trees.

    Each may be set on the ensemble or on the tree.
    """
    source = ensemble if has_categorical_features(ensemble) else tree
    is_set_twice = source is ensemble and has_categorical_features(tree)
    if is_set_twice and not np.array_equal(tree.categorical_features, ensemble.categorical_features):
        raise ValueError(
            f"categorical_features is {ensemble.categorical_features!r}, but {tree.categorical_features!r} on "
            "estimator. Set it on only one of them."
        )
    thread_count = resolve_thread_count(tree.n_jobs if ensemble.n_jobs is None else ensemble.n_jobs)
    return source.categorical_features, thread_count


def clone_estimator(estimator: Any, n_jobs: int | None, random_state: int | None = None) -> Any:
    """Return an unfitted copy. Unless None, `n_jobs` and `random_state` replace such parameters at any depth."""
    if isinstance(estimator, BaseEstimator):
        clone = type(estimator)(**copy.deepcopy(estimator.get_params(deep=False)))
        if REQUEST_ATTRIBUTE in vars(estimator):
            vars(clone)[REQUEST_ATTRIBUTE] = get_request(estimator)
    else:
        clone = estimator.__sklearn_clone__() if hasattr(estimator, "__sklearn_clone__") else copy.deepcopy(estimator)
    overrides = {"n_jobs": None if n_jobs is None else resolve_thread_count(n_jobs), "random_state": random_state}
    names = clone.get_params() if hasattr(clone, "get_params") and hasattr(clone, "set_params") else ()
    if params := {name: value for name in names if (value := overrides.get(name.rpartition("__")[2])) is not None}:
        clone.set_params(**params)
    return clone


def accepts_sample_weight(estimator: Any) -> bool:
    return "sample_weight" in inspect.signature(estimator.fit).parameters and not has_sample_weight_opt_out(estimator)


def fit_estimator(estimator: Any, X: Any, y: Any, weights: NDArray[Any] | None, /, **metadata: Any) -> Any:
    """Fit `estimator`, passing `weights` as sample_weight unless it is None, and return the estimator."""
    if weights is not None:
        parameters = inspect.signature(estimator.fit).parameters.values()
        if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
            raise TypeError(
                f"{type(estimator).__name__}.fit does not accept sample_weight. Use another estimator, or omit "
                "sample_weight and class_weight."
            )
        metadata["sample_weight"] = weights
    estimator.fit(X, y, **metadata)
    return estimator
