"""AdaBoost: each iteration fits a tree, weights its vote by its error, and reweights the misclassified rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self, override

import numpy as np
from numpy.typing import NDArray

from treecore._core.loss import links
from treecore._core.loss.ensemble_updates import reweight_rows
from treecore._data.dataset import Dataset, read_classification_dataset
from treecore._estimators.base import ClassifierMixin, define_estimator
from treecore._estimators.cart import CARTClassifier
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.growth_params import GrowthParams, derive_seed
from treecore._estimators.sub_estimators import clone_estimator, is_tree_classifier, resolve_shared_params
from treecore._estimators.tree_model import BaseTreeModel, get_fitted_model
from treecore._model.ensemble import Ensemble
from treecore._model.fitted_model import OutputKind, create_adaboost_link
from treecore._model.state import TreeModelState
from treecore._utils.arrays import FloatArray
from treecore._utils.progress import ProgressBar
from treecore._utils.snapshots import use_snapshot
from treecore._utils.validation import check_integer, check_positive, resolve_seed

_ERROR_TOLERANCE = 1e-12  # the absolute tolerance of the weighted error rate


class _WeakLearner(NamedTuple):
    estimator: BaseDecisionTree
    error: float
    log_odds: float  # the log of the factor by which the weights of misclassified rows grow relative to the others


@define_estimator("tree_ensemble")
class AdaBoostClassifier(ClassifierMixin, BaseTreeModel):
    """Freund and Schapire's AdaBoost for two classes, and SAMME for more.

    A tree with the weighted error e gets the vote weight ln((1 - e) / e) / 2 for two classes, and
    ln((1 - e) / e) + ln(K - 1) for K > 2 classes. Boosting stops early at a tree without error, which then outvotes
    all others. It also stops at a tree that is no better than random guessing. That tree is dropped or, if it is the
    first, kept with a vote weight of zero.

    Parameters
    ----------
    estimator : CARTClassifier, ID3Classifier, C45Classifier or None, default=None
        The weak learner. None means ``CARTClassifier(max_depth=1)``. X is encoded and sorted once for all iterations,
        and the sample weights of every iteration have the same sum.
    n_estimators : int, default=50
        The maximum number of iterations.
    learning_rate : float, default=1.0
        The factor that multiplies each vote weight.
    $class_weight $categorical_features $n_jobs
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=None
        It replaces the `random_state` of `estimator`, and has an effect only if `estimator` samples features.
    $verbose

    Attributes
    ----------
    estimators_ : list of estimators
        The tree of each iteration.
    estimator_errors_ : ndarray
        The weighted error rate of each tree.
    estimator_weights_ : ndarray
        The vote weight of each tree.
    $classes_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> X, y = [[x] for x in range(10)], [1, 1, 1, -1, -1, -1, 1, 1, 1, -1]
    >>> model = tc.AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> model.estimator_weights_.round(4).tolist(), model.score(X, y)
    ([0.4236, 0.6496, 0.752], 1.0)
    """

    estimator: Any = None
    n_estimators: int = 50
    learning_rate: float = 1.0
    verbose: bool | int = False
    class_weight: Any = None

    @override
    def _get_sub_estimators(self) -> dict[str, Any]:
        return {"estimator": self.estimator}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the trees on the table X, the labels y, and optional row weights. Return the estimator."""
        template = CARTClassifier(max_depth=1) if self.estimator is None else self.estimator
        if not is_tree_classifier(template):
            raise ValueError(
                f"estimator is {template!r}, but must be a CARTClassifier, ID3Classifier or C45Classifier."
            )
        categorical_features, thread_count = resolve_shared_params(self, template)
        dataset = read_classification_dataset(X, y, sample_weight, categorical_features, self.class_weight)
        learners = self._run_iterations(replace(dataset, tie_order=None), template, thread_count)
        estimators, errors, log_odds = zip(*learners, strict=True)

        class_count = dataset.output_count
        # With two classes, the textbook vote counts twice: for one class, and against the other.
        vote_weights = np.array(log_odds) / (2 if class_count == 2 else 1)
        trees = [estimator.tree_ for estimator in estimators]
        ensemble = Ensemble(trees, np.zeros(class_count), dataset.matrix.feature_count, vote_weights=vote_weights)
        return self._store_fit(
            dataset,
            TreeModelState(model=self._create_model(dataset, ensemble, create_adaboost_link(class_count))),
            estimators_=[*estimators],
            estimator_errors_=np.array(errors),
            estimator_weights_=vote_weights.copy(),
        )

    def _run_iterations(self, dataset: Dataset, template: BaseDecisionTree, thread_count: int) -> list[_WeakLearner]:
        max_iterations = check_integer("n_estimators", self.n_estimators, 1)
        learning_rate = check_positive("learning_rate", self.learning_rate)
        seed = resolve_seed(self.random_state, required=template._samples_features(dataset))
        dataset = dataset.presort(thread_count)
        class_count = dataset.output_count
        total_weight = dataset.total_weight
        weight_fractions = np.ones(len(dataset.y)) if dataset.weights is None else dataset.weights / total_weight
        learners: list[_WeakLearner] = []
        with ProgressBar(self.verbose, max_iterations, "iteration") as progress:
            for iteration in range(max_iterations):
                tree = clone_estimator(template, self.n_jobs, derive_seed(seed, iteration))
                tree._fit_sub_estimator(dataset, GrowthParams(role="boosted"))
                predictions = get_fitted_model(tree).ensemble.predict_class_indices(dataset.matrix, thread_count)
                is_misclassified = predictions != dataset.y
                error = float(np.average(is_misclassified, weights=weight_fractions))
                progress.advance(1)
                if error == 0:
                    log_odds = sum(learner.log_odds for learner in learners)
                    log_odds += _compute_log_odds(_ERROR_TOLERANCE, class_count)
                    return [*learners, _WeakLearner(tree, error, log_odds)]
                if error >= 1 - 1 / class_count - _ERROR_TOLERANCE:
                    return learners or [_WeakLearner(tree, error, 0.0)]
                log_odds = learning_rate * _compute_log_odds(error, class_count)
                learners.append(_WeakLearner(tree, error, log_odds))
                weights = reweight_rows(weight_fractions, is_misclassified, log_odds, total_weight)
                dataset = replace(dataset, weights=weights)
        return learners

    def decision_function(self, X: Any) -> FloatArray:
        """Return the total vote weight of each class, of shape (n_samples, n_classes).

        For two classes, return that of the second class minus that of the first, of shape (n_samples,).
        """
        return _convert_to_decision(self._predict_output(X, OutputKind.RAW))

    def staged_decision_function(self, X: Any) -> Iterator[FloatArray]:
        """Yield the result of `decision_function` after each iteration."""
        return map(_convert_to_decision, self._predict_stages(X, OutputKind.RAW))

    def staged_predict_proba(self, X: Any) -> Iterator[FloatArray]:
        """Yield the result of `predict_proba` after each iteration."""
        return self._predict_stages(X, OutputKind.RESPONSE)

    @use_snapshot
    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Yield the result of `predict` after each iteration."""
        return (self.classes_.take(indices) for indices in self._predict_stages(X, OutputKind.CLASS_INDEX))


def _compute_log_odds(error: float, class_count: int) -> float:
    """Return ln((1 - error) / error) + ln(class_count - 1)."""
    log_accuracy, log_error, log_other_classes = links.log([1 - error, error, max(1, class_count - 1)])
    return float(log_accuracy - log_error + log_other_classes)


def _convert_to_decision(votes: FloatArray) -> FloatArray:
    if votes.ndim == 1:  # there is only one class
        return np.zeros(len(votes))
    return votes if votes.shape[1] > 2 else votes[:, 1] - votes[:, 0]
