"""Voting: estimators of different kinds are fitted on the same rows, and their predictions are aggregated."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
from numpy.typing import NDArray

from treecore._data.identifiers import merge_identifier_warnings
from treecore._data.passthrough import get_input_metadata, take_rows
from treecore._estimators import base
from treecore._estimators.aggregation import predict_ensemble
from treecore._estimators.base import ClassifierMixin, RegressorMixin, define_estimator
from treecore._estimators.intervals import IntervalMixin
from treecore._estimators.sklearn_compat import build_router, is_routing_enabled, route_metadata
from treecore._estimators.sub_estimators import check_sub_estimator, clone_estimator, fit_estimator, read_fit_targets
from treecore._model.state import NamedEstimators, VotingState
from treecore._utils.arrays import FloatArray, to_row_major
from treecore._utils.progress import ProgressBar
from treecore._utils.snapshots import use_snapshot
from treecore._utils.validation import check_option, check_weight_list
from treecore.tree import argmax_with_ties, is_tied_with_max

_DOCSTRING_ENTRIES = """
weights : list of float or None
    The weight of each estimator. None means equal weights.
n_jobs : int or None
    Unless None, it replaces the `n_jobs` of each estimator. The estimators are fitted sequentially.
estimators : list of (str, estimator)
    The named estimators, of which clones are fitted. The string "drop" instead of an estimator omits it. `set_params`
    accepts the names. This parameter is required.
estimators_ : list of estimators
    The fitted clones.
named_estimators_ : dict
    The fitted clones by name. The names are also attributes.
"""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseVoting(base.BaseEstimator):
    """The base class of the voting ensembles."""

    estimators: Sequence[tuple[str, Any]]
    weights: Any = None
    n_jobs: int | None = None
    verbose: bool | int = False

    if TYPE_CHECKING:  # at run time, a field would be a parameter
        _state: VotingState = field(init=False)
        named_estimators_: NamedEstimators = field(init=False)

    @override
    def get_metadata_routing(self) -> Any:
        """Return the router that passes metadata to the sub-estimators that request it."""
        estimators = {name: e for name, e in self._get_sub_estimators().items() if not isinstance(e, str)}
        callees = {}
        for name, estimator in estimators.items():
            is_soft = getattr(self, "voting", None) == "soft" and hasattr(estimator, "predict_proba")
            callee = "predict_proba" if is_soft else "predict"
            callees[name] = {"fit": "fit", "predict": callee, "predict_proba": callee, "score": callee}
        return build_router(self, estimators, callees)

    def _fit_estimators(self, X: Any, y: Any, metadata: dict[str, Any], voting: str, reject_label: Any = None) -> Self:
        """Fit the clones. `metadata` holds the other arguments of `fit`, including sample_weight."""
        row_count, feature_count, feature_names = get_input_metadata(X)
        read_targets = partial(read_fit_targets, self, X, y, row_count=row_count)
        templates, weights = self._select_estimators()
        shared_weight = None if is_routing_enabled() else metadata.pop("sample_weight")
        routed = route_metadata(self, "fit", metadata)
        sample_weights = {name: routed.get(name, {}).pop("sample_weight", shared_weight) for name in templates}
        first_weight = next(iter(sample_weights.values()))
        # If the sub-estimators get different weights, classes_ must include the classes of all rows.
        common_weight = first_weight if all(weight is first_weight for weight in sample_weights.values()) else None
        common_targets = read_targets(common_weight)
        fitted = NamedEstimators()
        with merge_identifier_warnings(), ProgressBar(self.verbose, len(templates), "estimator") as progress:
            for name, sample_weight in sample_weights.items():
                targets = common_targets if sample_weight is common_weight else read_targets(sample_weight)
                rows = targets.row_indices
                clone = clone_estimator(templates[name], self.n_jobs)
                kwargs = _select_metadata_rows(routed.get(name, {}), rows, row_count)
                fitted[name] = fit_estimator(clone, take_rows(X, rows), take_rows(y, rows), targets.weights, **kwargs)
                progress.advance(1)
        state = VotingState(weights=weights, voting=voting, reject_label=reject_label)
        attributes = base.get_input_attributes(common_targets, feature_count, feature_names)
        return self._set_fitted_state(state, estimators_=[*fitted.values()], named_estimators_=fitted, **attributes)

    def _select_estimators(self) -> tuple[dict[str, Any], list[float]]:
        """Validate `estimators` and `weights`, and return both without the dropped estimators."""
        named = self._get_sub_estimators()
        reserved = {parameter.name for parameter in fields(self)}
        if not named or len(named) != len(self.estimators) or any("__" in name or name in reserved for name in named):
            raise ValueError(
                f"estimators is {self.estimators!r}, but must be a list of (name, estimator) pairs. The names must "
                "differ from each other and from the parameter names, and must not contain '__'."
            )
        weights_by_name = dict(zip(named, check_weight_list("weights", self.weights, len(named)), strict=True))
        selected = {name: e for name, e in named.items() if not (isinstance(e, str) and e == "drop")}
        for name, estimator in selected.items():
            check_sub_estimator(f"{name!r} in estimators", estimator, isinstance(self, ClassifierMixin))
        weights = [weights_by_name[name] for name in selected]
        if not any(weights):
            raise ValueError("All estimators are dropped or have zero weight. Keep one with a positive weight.")
        return selected, weights

    @override
    def _get_sub_estimators(self) -> dict[str, Any]:
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else ()
        return {p[0]: p[1] for p in pairs if isinstance(p, list | tuple) and len(p) == 2 and isinstance(p[0], str)}

    @override
    def _replace_sub_estimator(self, name: str, estimator: Any) -> None:
        self.estimators = [(key, estimator if key == name else current) for key, current in self.estimators]

    def _predict_mean(self, X: Any, method: str, metadata: dict[str, Any]) -> FloatArray:
        """Return the weighted mean prediction, of shape (output_count, row_count), routing `metadata` for `method`."""
        state = self._state
        routed = route_metadata(self, method, metadata)
        arguments = [routed.get(name, {}) for name in self.named_estimators_]
        return predict_ensemble(self, X, state.voting != "soft", state.weights, arguments)


def _select_metadata_rows(metadata: dict[str, Any], rows: NDArray[np.intp] | None, row_count: int) -> dict[str, Any]:
    """Return `metadata` with only `rows` of each value that has one element for each row of X."""
    selected = dict(metadata)
    for name, value in metadata.items():
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", None)
        if shape is None and hasattr(value, "to_pylist"):  # an Arrow array
            shape = (len(value),)
        if shape and shape[0] == row_count and not name.endswith("_val"):
            selected[name] = take_rows(value, rows)
    return selected


@define_estimator("voting", _DOCSTRING_ENTRIES)
class VotingClassifier(ClassifierMixin, BaseVoting):
    """An ensemble of classifiers of any kind, whose probabilities are averaged or whose votes are counted.

    Each classifier receives X and y unconverted, without the rows of zero weight.

    Parameters
    ----------
    $estimators $weights
    voting : {"soft", "plurality", "majority"}, default="soft"
        "soft" averages the probabilities, and counts the vote of a classifier without `predict_proba` as a probability
        of one. "plurality" predicts the class with the most votes. "majority" requires more than half of the votes.
    reject_label : label, default=None
        The prediction of "majority" voting for a row in which no class has more than half of the votes.
    $class_weight $n_jobs $verbose

    Attributes
    ----------
    $estimators_ $named_estimators_ $classes_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> trees = [("stump", tc.CARTClassifier(max_depth=1)), ("deep", tc.CARTClassifier())]
    >>> model = tc.VotingClassifier(estimators=trees, voting="majority", reject_label="unsure")
    >>> model.fit([[1], [2], [3]], ["a", "b", "c"]).predict([[1], [2], [3]]).tolist()
    ['a', 'b', 'unsure']
    """

    voting: str = "soft"
    reject_label: Any = None
    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> Self:
        """Fit each estimator on the table X, the labels y, and optional row weights. Return the ensemble.

        With scikit-learn's metadata routing enabled, `sample_weight` and `metadata` go to the estimators that
        request them. The other methods route their `metadata` in the same way.
        """
        voting = check_option("voting", self.voting, ("soft", "plurality", "majority"))
        if np.ndim(self.reject_label):
            raise ValueError(f"reject_label is {self.reject_label!r}, but must be a single label.")
        return self._fit_estimators(X, y, metadata | {"sample_weight": sample_weight}, voting, self.reject_label)

    @override
    @use_snapshot
    def predict(self, /, X: Any, **metadata: Any) -> NDArray[Any]:
        """Return each row's most probable class, or `reject_label`. A tie goes to the first class in `classes_`."""
        return self._select_labels(self._predict_mean(X, "predict", metadata))

    @override
    @use_snapshot
    def predict_proba(self, /, X: Any, **metadata: Any) -> FloatArray:
        """Return the mean probabilities, or without soft voting the vote fractions, of shape (n_samples, n_classes)."""
        return np.ascontiguousarray(self._predict_mean(X, "predict_proba", metadata).T)

    @override
    @use_snapshot
    def score(self, /, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> float:
        """Return the weighted accuracy of the predictions for X."""
        predictions = self._select_labels(self._predict_mean(X, "score", metadata))
        return self._score_predictions(predictions, X, y, sample_weight)

    def _select_labels(self, probabilities: FloatArray) -> NDArray[Any]:
        indices = argmax_with_ties(probabilities)
        if self._state.voting != "majority":
            return np.asarray(self.classes_[indices])
        is_rejected = is_tied_with_max(np.array(0.5), probabilities.max(axis=0))  # true if the maximum is <= 0.5
        labels = _append_label(self.classes_, self._state.reject_label)
        return np.asarray(labels[np.where(is_rejected, -1, indices)])


def _append_label(classes: NDArray[Any], label: Any) -> NDArray[Any]:
    """Return `classes` followed by `label`. Mixed kinds give an object array, or NumPy would turn numbers into text."""
    kinds = {np.asarray(label).dtype.kind, classes.dtype.kind}
    if kinds != {"O"} and (len(kinds) == 1 or kinds <= {*"iuf"}):
        return np.concatenate([classes, [label]])
    return np.fromiter([*(classes if classes.dtype.kind in "mM" else classes.tolist()), label], object)


@define_estimator("voting", _DOCSTRING_ENTRIES)
class VotingRegressor(IntervalMixin, RegressorMixin, BaseVoting):
    """An ensemble of regressors of any kind, whose predictions are averaged.

    Each regressor receives X and y unconverted, without the rows of zero weight.

    Parameters
    ----------
    $estimators $weights $n_jobs $verbose

    Attributes
    ----------
    $estimators_ $named_estimators_ $n_outputs_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> trees = [("stump", tc.CARTRegressor(max_depth=1)), ("deep", tc.CARTRegressor())]
    >>> tc.VotingRegressor(estimators=trees, weights=[1, 3]).fit([[1], [2], [3]], [0, 8, 40]).predict([[1], [2]])
    array([1., 7.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> Self:
        """Fit each estimator on the table X, the targets y, and optional row weights. Return the ensemble.

        With scikit-learn's metadata routing enabled, `sample_weight` and `metadata` go to the estimators that
        request them. `predict` and `score` route their `metadata` in the same way.
        """
        return self._fit_estimators(X, y, metadata | {"sample_weight": sample_weight}, voting="soft")

    @override
    @use_snapshot
    def predict(self, /, X: Any, **metadata: Any) -> FloatArray:
        """Return the weighted mean prediction, of shape (n_samples,), or (n_samples, n_outputs) for several targets."""
        return to_row_major(self._predict_mean(X, "predict", metadata))

    @override
    @use_snapshot
    def score(self, /, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> float:
        """Return R squared, averaged over the targets."""
        return self._score_predictions(to_row_major(self._predict_mean(X, "score", metadata)), X, y, sample_weight)
