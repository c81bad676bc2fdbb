"""The boosting tree: starting from zero, each iteration adds an exact regression tree fitted to the residuals."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from treecore._core.loss.ensemble_updates import update_residuals
from treecore._data.dataset import read_regression_dataset
from treecore._estimators.base import RegressorMixin, define_estimator
from treecore._estimators.cart import CARTRegressor
from treecore._estimators.growth_limits import GrowthLimitsMixin
from treecore._estimators.growth_params import GrowthParams
from treecore._estimators.intervals import IntervalMixin
from treecore._estimators.tree_model import BaseTreeModel, get_fitted_model
from treecore._model.ensemble import Ensemble
from treecore._model.fitted_model import OutputKind
from treecore._model.state import TreeModelState
from treecore._model.target_scales import compute_target_scales
from treecore._utils.arrays import FloatArray
from treecore._utils.parallel import resolve_thread_count
from treecore._utils.progress import ProgressBar
from treecore._utils.validation import check_integer, check_non_negative, resolve_seed


@define_estimator("tree_ensemble")
class BoostingTreeRegressor(IntervalMixin, RegressorMixin, GrowthLimitsMixin, BaseTreeModel):
    """The textbook boosting tree, with exact trees and no shrinkage. GradientBoostingRegressor usually predicts better.

    Parameters
    ----------
    n_estimators : int, default=100
        The maximum number of iterations. The features are sorted once for all of them.
    tol : float, default=0.0
        Boosting stops when the weighted sum of squared residuals is below this value, or zero.
    $max_depth $max_leaf_nodes $min_samples_split $min_samples_leaf $min_impurity_decrease $min_impurity
    $categorical_features $n_jobs $random_state $verbose

    Attributes
    ----------
    estimators_ : list of CARTRegressor
        The tree of each iteration.
    train_loss_ : ndarray of shape (n_estimators_,)
        The weighted sum of squared residuals after each iteration.
    n_estimators_ : int
        The number of iterations that were run.
    $n_outputs_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> X, y = [[x] for x in range(1, 11)], [5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05]
    >>> tc.BoostingTreeRegressor(tol=0.2).fit(X, y).train_loss_.round(2)
    array([1.93, 0.8 , 0.48, 0.31, 0.23, 0.17])
    """

    n_estimators: int = 100
    max_depth: int | None = 1
    tol: float = 0.0
    verbose: bool | int = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the trees on the table X, the targets y, and optional row weights. Return the estimator."""
        max_iterations = check_integer("n_estimators", self.n_estimators, 1)
        tolerance = check_non_negative("tol", self.tol)
        resolve_seed(self.random_state, required=False)  # only validates it
        thread_count = resolve_thread_count(self.n_jobs)
        dataset = read_regression_dataset(X, y, sample_weight, self.categorical_features).presort(thread_count)
        # The factors that equalize the impurity of several targets are computed once from y. Computing them from the
        # residuals would amplify a target that is already fitted.
        params = GrowthParams(role="boosted", target_scales=compute_target_scales(dataset, "squared_error"))

        residuals = dataset.y.copy()
        estimators, losses = [], []
        with ProgressBar(self.verbose, max_iterations, "iteration") as progress:
            for _ in range(max_iterations):
                estimator = CARTRegressor(**self._get_tree_params())
                estimators.append(estimator._fit_sub_estimator(replace(dataset, y=residuals), params))
                predictions = get_fitted_model(estimator).ensemble.predict(dataset.matrix, thread_count)
                losses.append(update_residuals(residuals, predictions, dataset.weights))
                progress.advance(1)
                if losses[-1] < tolerance or not residuals.any():
                    break

        trees = [estimator.tree_ for estimator in estimators]
        ensemble = Ensemble(trees, np.zeros(dataset.output_count), dataset.matrix.feature_count)
        state = TreeModelState(model=self._create_model(dataset, ensemble))
        return self._store_fit(
            dataset, state, estimators_=estimators, n_estimators_=len(trees), train_loss_=np.array(losses)
        )

    def staged_predict(self, X: Any) -> Iterator[FloatArray]:
        """Yield the result of `predict` after each iteration."""
        return self._predict_stages(X, OutputKind.RESPONSE)
