"""Bagging: clones of one estimator are fitted on random samples of the rows, and their predictions are aggregated."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
from numpy.typing import NDArray

from treecore._data.dataset import TargetData
from treecore._data.identifiers import merge_identifier_warnings
from treecore._data.passthrough import get_input_metadata, take_rows
from treecore._estimators import resampling, sub_estimators
from treecore._estimators.aggregation import create_averaging_ensemble, predict_ensemble, predict_estimator
from treecore._estimators.base import ClassifierMixin, RegressorMixin, define_estimator, get_input_attributes
from treecore._estimators.cart import CARTClassifier, CARTRegressor
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.growth_params import GrowthParams, derive_seed
from treecore._estimators.intervals import IntervalMixin
from treecore._estimators.tree_model import BaseTreeModel
from treecore._model.fitted_model import FittedTreeModel, OutputKind
from treecore._model.row_sampler import RowSampler
from treecore._model.state import BaggingState, TreeModelState
from treecore._model.target_scales import compute_target_scales
from treecore._utils.arrays import to_row_major
from treecore._utils.progress import ProgressBar
from treecore._utils.snapshots import use_snapshot
from treecore._utils.validation import check_integer, check_option
from treecore.tree import argmax_with_ties

_DOCSTRING_ENTRIES = """
n_estimators : int
    The number of clones. They are fitted sequentially.
n_jobs : int or None
    Unless None, it replaces the `n_jobs` of `estimator`.
random_state : int, numpy.random.Generator, numpy.random.RandomState or None
    The seed of the samples. Each `random_state` that ``estimator.get_params()`` lists gets a different value derived
    from it in each clone. None draws the seed from NumPy's global generator.
estimators_ : list of estimators
    The fitted clones.
"""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseBagging(BaseTreeModel):
    """The base class of bagging. Its state is a TreeModelState for single trees, and otherwise a BaggingState."""

    estimator: Any = None
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: resampling.OobScore = False
    verbose: bool | int = False
    n_estimators: int = 10

    if TYPE_CHECKING:  # at run time, a field would be a parameter
        estimators_: list[Any] = field(init=False)

    @override
    def _get_sub_estimators(self) -> dict[str, Any]:
        return {"estimator": self.estimator}

    def _fit_ensemble(self, X: Any, y: Any, sample_weight: Any, default: BaseDecisionTree, uses_votes: bool) -> Self:
        """Fit clones of the `estimator` parameter, or of `default` if it is None."""
        template = default if self.estimator is None else self.estimator
        sub_estimators.check_sub_estimator("estimator", template, isinstance(self, ClassifierMixin))
        fit = self._fit_trees if isinstance(template, BaseDecisionTree) else self._fit_estimators
        return fit(X, y, sample_weight, template, uses_votes)

    def _fit_trees(self, X: Any, y: Any, sample_weight: Any, template: BaseDecisionTree, uses_votes: bool) -> Self:
        """Fit single trees, which share one encoded and sorted copy of X."""
        categorical_features, thread_count = sub_estimators.resolve_shared_params(self, template)
        dataset = self._encode_dataset(X, y, sample_weight, categorical_features)
        sampler = self._create_sampler(dataset)
        dataset = replace(dataset, tie_order=None).presort(thread_count)
        params = GrowthParams(role="averaged", target_scales=compute_target_scales(dataset, template._get_criterion()))

        def fit_clone(clone: BaseDecisionTree, counts: NDArray[np.uint32]) -> BaseDecisionTree:
            sample = replace(dataset, weights=sampler.multipliers).multiply_weights(counts, "The sample")
            return clone._fit_sub_estimator(sample, replace(params, tie_seed=clone.random_state))

        estimators = self._fit_clones(template, sampler, fit_clone)
        ensemble = create_averaging_ensemble([estimator.tree_ for estimator in estimators], dataset, uses_votes)
        predict = partial(resampling.predict_tree_rows, ensemble, dataset.matrix, thread_count)
        attributes = resampling.compute_oob_attributes(self.oob_score, dataset, [sampler] * len(estimators), predict)
        state = TreeModelState(model=self._create_model(dataset, ensemble))
        return self._store_fit(dataset, state, estimators_=estimators, **attributes)

    def _fit_estimators(self, X: Any, y: Any, sample_weight: Any, template: Any, uses_votes: bool) -> Self:
        """Fit estimators of any kind, each of which reads X itself."""
        if sub_estimators.has_categorical_features(self):
            raise ValueError(
                f"categorical_features is {self.categorical_features!r}, but it applies only to treecore's single "
                "trees. Set it on the estimator itself."
            )
        row_count, feature_count, feature_names = get_input_metadata(X)
        targets = sub_estimators.read_fit_targets(self, X, y, sample_weight, row_count)
        sampler = self._create_sampler(targets)
        X = take_rows(X, targets.row_indices)
        y = to_row_major(targets.y.T) if targets.classes is None else targets.classes[targets.y]

        def fit_clone(clone: Any, counts: NDArray[np.uint32]) -> Any:
            # Weights are preferred, since repeated rows could be on both sides of the clone's own validation split.
            if sub_estimators.accepts_sample_weight(clone):
                weights = counts * (1.0 if sampler.multipliers is None else sampler.multipliers)
                return sub_estimators.fit_estimator(clone, X, y, weights)
            rows = sampler.expand_to_rows(counts)
            return sub_estimators.fit_estimator(clone, take_rows(X, rows), y[rows], None)

        with merge_identifier_warnings():
            estimators = self._fit_clones(template, sampler, fit_clone)

        def predict(index: int, rows: NDArray[np.intp]) -> NDArray[Any]:
            return predict_estimator(estimators[index], take_rows(X, rows), targets.classes, uses_votes)

        attributes = resampling.compute_oob_attributes(self.oob_score, targets, [sampler] * len(estimators), predict)
        attributes |= get_input_attributes(targets, feature_count, feature_names)
        return self._set_fitted_state(BaggingState(uses_votes=uses_votes), estimators_=estimators, **attributes)

    def _create_sampler(self, targets: TargetData) -> RowSampler:
        sampling = resampling.resolve_sampling(self, len(targets.y), resampling.find_oob_parameter(self.oob_score))
        return RowSampler.from_weights(sampling, len(targets.y), targets.weights)

    def _fit_clones(
        self, template: Any, sampler: RowSampler, fit_clone: Callable[[Any, NDArray[np.uint32]], Any]
    ) -> list[Any]:
        """Call `fit_clone` with each clone of `template`, and the number of times that each row is in its sample."""
        estimator_count = check_integer("n_estimators", self.n_estimators, 1)
        estimators = []
        with ProgressBar(self.verbose, estimator_count, "estimator") as progress:
            for index in range(estimator_count):
                seed = derive_seed(sampler.sampling["seed"], index)
                clone = sub_estimators.clone_estimator(template, self.n_jobs, seed)
                estimators.append(fit_clone(clone, sampler.draw_counts(index)))
                progress.advance(1)
        return estimators

    @override
    def _get_fitted_model(self) -> FittedTreeModel:
        if isinstance(state := self._state, BaggingState):  # an AttributeError, so that hasattr works on properties
            raise AttributeError(
                "This attribute or method requires one of treecore's single trees as the estimator. Use it on each "
                "element of estimators_ instead."
            )
        return state.model

    @override
    def _get_exportable_model(self) -> FittedTreeModel:
        if isinstance(state := self._state, BaggingState):
            raise ValueError(
                f"Only bagging of treecore's single trees can be exported, but this {type(self).__name__} contains "
                f"{type(self.estimators_[0]).__name__}. Export each element of estimators_ separately."
            )
        return state.model

    @override
    def _predict_output(self, X: Any, kind: OutputKind) -> NDArray[Any]:
        if isinstance(state := self._state, TreeModelState):
            return state.model.predict(X, kind, self.n_jobs)
        return self._aggregate_predictions(X, kind)

    @use_snapshot
    def _aggregate_predictions(self, X: Any, kind: OutputKind) -> NDArray[Any]:
        uses_votes = isinstance(self._state, BaggingState) and self._state.uses_votes
        means = predict_ensemble(self, X, uses_votes, [1.0] * len(self.estimators_))
        if kind is OutputKind.CLASS_INDEX:
            return argmax_with_ties(means)
        return np.ascontiguousarray(means.T) if isinstance(self, ClassifierMixin) else to_row_major(means)


@define_estimator("bagging", _DOCSTRING_ENTRIES)
class BaggingClassifier(ClassifierMixin, BaseBagging):
    """An ensemble of clones of any classifier, each fitted on a random sample of the rows.

    For treecore's single trees, X is encoded and sorted once, and `apply` and `feature_importances_` are available.
    Any other estimator receives X unconverted, with the sample counts as weights if it accepts weights, and otherwise
    with repeated rows. Rows are sampled by weight, so `sample_weight` and `class_weight` work with any estimator.

    Parameters
    ----------
    estimator : estimator or None, default=None
        Any classifier with `fit` and `predict`. None means ``CARTClassifier()``.
    $n_estimators
    voting : {"soft", "plurality"}, default="soft"
        Whether probabilities are averaged or votes are counted. An estimator without `predict_proba` always votes.
    $bootstrap $max_samples $oob_score $class_weight $categorical_features $n_jobs $random_state $verbose

    Attributes
    ----------
    $estimators_ $oob_score_ $oob_decision_function_ $classes_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> model = tc.BaggingClassifier(estimator=tc.C45Classifier(), random_state=0)
    >>> model.fit([[size] for size in range(100)], ["small"] * 50 + ["large"] * 50).predict([[10], [90]]).tolist()
    ['small', 'large']
    """

    voting: str = "soft"
    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the clones on the table X, the labels y, and optional row weights. Return the estimator."""
        uses_votes = check_option("voting", self.voting, ("soft", "plurality")) == "plurality"
        return self._fit_ensemble(X, y, sample_weight, CARTClassifier(), uses_votes)


@define_estimator("bagging", _DOCSTRING_ENTRIES)
class BaggingRegressor(IntervalMixin, RegressorMixin, BaseBagging):
    """An ensemble of clones of any regressor, each fitted on a random sample of the rows.

    For a CARTRegressor, X is encoded and sorted once, and `apply` and `feature_importances_` are available. Any other
    estimator receives X unconverted, with the sample counts as weights if it accepts weights, and otherwise with
    repeated rows. Rows are sampled by weight, so `sample_weight` works with any estimator.

    Parameters
    ----------
    estimator : estimator or None, default=None
        Any regressor with `fit` and `predict`. None means ``CARTRegressor()``.
    $n_estimators $bootstrap $max_samples $oob_score $categorical_features $n_jobs $random_state $verbose

    Attributes
    ----------
    $estimators_ $oob_score_ $oob_prediction_ $n_outputs_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> X = [[size] for size in range(100)]
    >>> tc.BaggingRegressor(random_state=0).fit(X, [1] * 50 + [3] * 50).predict([[10], [90]])
    array([1., 3.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the clones on the table X, the targets y, and optional row weights. Return the estimator."""
        return self._fit_ensemble(X, y, sample_weight, CARTRegressor(), uses_votes=False)
