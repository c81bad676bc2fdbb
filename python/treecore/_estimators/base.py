"""The base class of all estimators, and the mixins for classifiers and regressors.

They implement scikit-learn's estimator protocol without importing scikit-learn.
"""

import copy
import os
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, override

import numpy as np
from numpy.typing import NDArray

from treecore._data.columns import read_array
from treecore._data.dataset import TargetData, read_aligned_weights
from treecore._data.targets import find_class_indices, read_labels, read_targets
from treecore._estimators import sklearn_compat
from treecore._estimators.docstrings import fill_docstring
from treecore._model.fitted_model import OutputKind
from treecore._model.read_only import READ_ONLY_ATTRIBUTES, ReadOnlyError
from treecore._model.state import STATE_ATTRIBUTE, FittedState, TreeModelState, apply_pickled_state, get_fitted_state
from treecore._serialization.registry import Family, register_estimator
from treecore._utils.arrays import FloatArray
from treecore._utils.snapshots import take_snapshot, use_snapshot


class NotFittedError(ValueError, AttributeError):
    """Raised instead of scikit-learn's NotFittedError if scikit-learn has not been imported."""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseEstimator:
    """The base class of all estimators.

    The dataclass fields are the parameters. `fit` sets the attributes that end in an underscore, and `_state`.
    """

    @cached_property
    def _state(self) -> FittedState:
        """Raise NotFittedError. After `fit`, the instance attribute of the same name takes precedence."""
        error_type = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
        raise error_type(f"This {type(self).__name__} is not fitted yet; call fit first.")

    def _set_fitted_state(self, state: FittedState, **attributes: Any) -> Self:
        """Replace all fitted attributes atomically, so that a failed or interrupted fit changes nothing."""
        unchanged = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = unchanged | attributes | {STATE_ATTRIBUTE: state}
        return self

    def _copy_fit_from(self, other: BaseEstimator) -> Self:
        attributes = {name: value for name, value in vars(other).items() if name.endswith("_")}
        return self._set_fitted_state(other._state, **attributes)

    def _predict_output(self, X: Any, kind: OutputKind) -> NDArray[Any]:
        raise NotImplementedError

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        if name in READ_ONLY_ATTRIBUTES:
            raise ReadOnlyError.for_attribute(name)
        super().__setattr__(name, value)
        if name == "classes_" and isinstance(state := get_fitted_state(self), TreeModelState):
            self._state = replace(state, model=replace(state.model, classes=value))  # exports follow the new labels

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name. With `deep`, include those of sub-estimators as ``name__parameter``."""
        params = {item.name: getattr(self, item.name) for item in fields(self)}
        if deep:
            for name, estimator in self._get_sub_estimators().items():
                params[name] = estimator
                if hasattr(estimator, "get_params") and not isinstance(estimator, type):
                    params |= {f"{name}__{key}": value for key, value in estimator.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and return the estimator. The values are validated, and take effect, in the next `fit`."""
        param_names = self.get_params(deep=False).keys()
        updated = copy.copy(self)  # updating a copy leaves self unchanged if a name is unknown
        vars(updated).update({name: params[name] for name in param_names & params.keys()})
        for name in (updated._get_sub_estimators().keys() - param_names) & params.keys():
            updated._replace_sub_estimator(name, params[name])
        children = {f"{name}__": e for name, e in updated._get_sub_estimators().items() if hasattr(e, "set_params")}
        # Some libraries list only the parameters that were set, so third-party estimators validate their own names.
        third_party = tuple(prefix for prefix, child in children.items() if not isinstance(child, BaseEstimator))
        valid_names = [*updated.get_params()]
        if unknown := [name for name in params.keys() - valid_names if not name.startswith(third_party)]:
            raise ValueError(f"{type(self).__name__} has no parameter {min(unknown)!r}. Use one of {valid_names}.")
        for prefix, child in children.items():
            if nested := {key.removeprefix(prefix): value for key, value in params.items() if key.startswith(prefix)}:
                child.set_params(**nested)
        vars(self).update(vars(updated))
        return self

    def _get_sub_estimators(self) -> dict[str, Any]:
        """Return the unfitted estimators among the parameters, by name."""
        return {}

    def _replace_sub_estimator(self, name: str, estimator: Any) -> None:
        """Replace a sub-estimator whose name is not itself a parameter."""
        raise NotImplementedError

    @override
    def __repr__(self) -> str:
        values = ((item, repr(getattr(self, item.name))) for item in fields(self))
        changed = (f"{item.name}={value}" for item, value in values if value != repr(item.default))
        return f"{type(self).__name__}({', '.join(changed)})"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the estimator, fitted or not, to a file that `treecore.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced atomically, so a failure leaves it intact.

        Raises
        ------
        TypeError
            If the estimator holds code, such as a third-party estimator or a custom loss. Use pickle for those.

        Examples
        --------
        >>> import treecore as tc
        >>> tc.CARTRegressor().fit([[1], [2]], [10, 20]).save("price.treecore")
        >>> tc.load("price.treecore").predict([[2]])
        array([20.])
        """
        from treecore._serialization.persistence import save_estimator

        save_estimator(self, path)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        from treecore.files import reduce_estimator

        return reduce_estimator(self)

    def __copy__(self) -> Self:
        result = object.__new__(type(self))
        vars(result).update(vars(self))
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        result = memo[id(self)] = object.__new__(type(self))
        apply_pickled_state(result, copy.deepcopy(self.__getstate__(), memo))
        return result

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(None, TargetTags(required=True), input_tags=InputTags(allow_nan=True, sparse=True))

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") for name in vars(self))

    def get_metadata_routing(self) -> Any:
        """Return the metadata that this estimator requests from scikit-learn's routers."""
        return sklearn_compat.get_request(self, auto_weighted_methods=("fit", "score"))

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Set whether scikit-learn's routers pass each named argument to `fit`, or the argument's alias."""
        sklearn_compat.set_requests(self, ["fit"], requests)
        return self

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Set whether scikit-learn's routers pass each named argument to `score`, or the argument's alias."""
        sklearn_compat.set_requests(self, ["score"], requests)
        return self

    def set_predict_request(self, **requests: bool | str | None) -> Self:
        """Set the metadata routing requests of `predict`, `predict_proba` and `decision_function`."""
        sklearn_compat.set_requests(self, sklearn_compat.PREDICTION_METHODS, requests)
        return self

    def _get_default_requests(self) -> dict[str, Any]:
        """Return the default metadata routing requests by argument name. An omitted argument has the request None."""
        return {}


@dataclass_transform(kw_only_default=True, eq_default=False)
def define_estimator[Class: type[Any]](family: Family | None, entries: str = "") -> Callable[[Class], Class]:
    """Return the decorator of a public estimator class.

    It makes the class a dataclass of keyword-only parameters, and expands its docstring with `fill_docstring` and
    `entries`. It registers the class with the serializer under `family`, unless that is None.
    """

    def define(cls: Class) -> Class:
        dataclass(cls, kw_only=True, eq=False, repr=False)
        fill_docstring(cls, entries)
        if family is not None:
            register_estimator(cls, family)
        return cls

    return define


# Mixins have no base class at run time, which keeps the MRO linear. Type checkers see BaseEstimator as their base.
if TYPE_CHECKING:
    MixinBase = BaseEstimator
else:
    MixinBase = object


class ClassifierMixin(MixinBase):
    """The prediction methods and the score of a classifier."""

    class_weight: Any
    classes_: NDArray[Any]

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each row of X."""
        snapshot = take_snapshot(self)
        indices = snapshot._predict_output(X, OutputKind.CLASS_INDEX)
        return snapshot.classes_.take(indices)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the class probabilities, of shape (n_samples, n_classes), in the order of `classes_`.

        A single tree returns each class's fraction of the training weight in the leaf. Forests and bagging return the
        mean over their sub-estimators or, with plurality voting, the fraction of votes. AdaBoost returns the
        probabilities for which its votes minimize the exponential loss.
        """
        return self._predict_output(X, OutputKind.RESPONSE)

    @use_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted accuracy of the predictions for X."""
        return self._score_predictions(self.predict(X), X, y, sample_weight)

    def _score_predictions(self, predictions: NDArray[Any], X: Any, y: Any, sample_weight: Any) -> float:
        weights, rows = read_aligned_weights(X, y, sample_weight, len(predictions))
        predicted = read_array(predictions, "The prediction").take(rows)
        expected = read_labels(y, len(predictions), rows).map_to_classes(self.classes_)
        is_correct = (find_class_indices(predicted, self.classes_) == expected) & (expected >= 0)
        return float(np.average(is_correct, weights=weights))

    @override
    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags()
        return tags


class RegressorMixin(MixinBase):
    """The prediction method and the score of a regressor."""

    _supports_multi_output: ClassVar = True

    def predict(self, X: Any) -> FloatArray:
        """Return the predicted targets, of shape (n_samples,), or (n_samples, n_outputs) for several targets."""
        return self._predict_output(X, OutputKind.RESPONSE)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R squared, averaged over the targets. A constant target scores 1 if predicted exactly, and else 0."""
        return self._score_predictions(self.predict(X), X, y, sample_weight)

    def _score_predictions(self, predictions: FloatArray, X: Any, y: Any, sample_weight: Any) -> float:
        weights, rows = read_aligned_weights(X, y, sample_weight, len(predictions))
        expected = read_targets(y, len(predictions), rows)
        predicted = predictions.reshape(len(predictions), -1)[slice(None) if rows is None else rows]
        check_target_count("y", expected.shape[1], predicted.shape[1])
        return compute_r_squared(expected, predicted, weights)

    @override
    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"
        tags.regressor_tags = RegressorTags()
        tags.target_tags.positive_only = getattr(self, "criterion", None) == "poisson"
        tags.target_tags.multi_output = self._supports_multi_output
        return tags


def get_input_attributes(
    targets: TargetData, feature_count: int | None, feature_names: Sequence[Hashable] | None
) -> dict[str, Any]:
    """Return the fitted attributes that describe the training data in scikit-learn's protocol."""
    attributes = {
        "n_outputs_": targets.output_count if targets.classes is None else None,
        "classes_": targets.classes,
        "n_features_in_": feature_count,
        "feature_names_in_": None if feature_names is None else np.fromiter(feature_names, object),
    }
    return {name: value for name, value in attributes.items() if value is not None}


def check_target_count(name: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"{name} has {actual} columns, but y had {expected} in fit. Pass the same targets as in fit.")


def compute_r_squared(expected: FloatArray, predicted: FloatArray, weights: FloatArray | None) -> float:
    """Return the mean R squared of the columns of two arrays of shape (row_count, target_count)."""
    residuals = expected - predicted
    shifted = expected - expected[0]  # the shift makes the mean of a constant target exact
    # Scaling by powers of two is exact, and keeps squares and products from underflowing.
    exponents = np.frexp(abs(np.where(shifted.any(axis=0), shifted, residuals)).max(axis=0))[1]
    shifted = np.ldexp(shifted, -exponents)
    weights = None if weights is None else np.ldexp(weights, -np.frexp(weights.max())[1])
    with np.errstate(over="ignore"):  # an overflow gives a score of minus infinity
        squared_errors = np.average(np.ldexp(residuals, -exponents) ** 2, 0, weights)
    variances = np.average((shifted - np.average(shifted, 0, weights)) ** 2, 0, weights)
    return float(np.mean(1 - np.divide(squared_errors, variances, out=np.sign(squared_errors), where=variances > 0)))
