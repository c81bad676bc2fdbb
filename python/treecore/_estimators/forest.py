"""Random forests: the mean of deep trees, each grown on a sample of the rows with a sample of the features per node."""

from collections.abc import Sequence
from typing import Any, ClassVar, override

import numpy as np

from treecore._data.dataset import read_classification_dataset
from treecore._data.targets import check_poisson_targets
from treecore._estimators.base import ClassifierMixin, RegressorMixin, define_estimator
from treecore._estimators.base_forest import BaseForest
from treecore._estimators.cart import CARTClassifier, CARTRegressor
from treecore._estimators.forest_growth import ForestFitConfig
from treecore._estimators.forest_quantiles import BAND_QUANTILES, compute_quantiles
from treecore._estimators.intervals import Bands, IntervalMixin
from treecore._utils.arrays import FloatArray
from treecore._utils.snapshots import use_snapshot
from treecore._utils.validation import check_fractions, check_option

_DOCSTRING_ENTRIES = """
n_estimators : int
    The number of trees.
splitter : {"best", "random"}
    "random" evaluates one random split for each feature. With ``bootstrap=False``, that is the extra-trees algorithm.
oob_importance : bool
    Whether to compute `oob_importances_`.
warm_start : bool
    Whether `fit` keeps the trees of the previous fit, and adds more up to `n_estimators`.
random_state : int, numpy.random.Generator, numpy.random.RandomState or None
    The seed for sampling rows, features and splits. None draws it from NumPy's global generator.
"""


@define_estimator("forest", _DOCSTRING_ENTRIES)
class RandomForestClassifier(ClassifierMixin, BaseForest):
    """A random forest or extra-trees classifier.

    For the limits on tree size, a row that was sampled twice counts as one row with twice the weight.

    Parameters
    ----------
    $n_estimators
    criterion : {"gini", "entropy"}, default="gini"
        The impurity measure. Entropy is in bits.
    $max_features $splitter
    voting : {"soft", "plurality"}, default="soft"
        Whether the trees' probabilities are averaged or their votes are counted.
    $bootstrap $max_samples $oob_score $oob_importance $warm_start
    class_weight : dict, "balanced", "balanced_subsample" or None, default=None
        The weight of each class, which multiplies the sample weights. "balanced" gives all classes the same total
        weight, and "balanced_subsample" also makes those totals exactly equal in each tree's sample.
    $max_depth $max_leaf_nodes $min_samples_split $min_samples_leaf $min_impurity_decrease $min_impurity
    $categorical_features $n_jobs $random_state $verbose

    Attributes
    ----------
    estimators_ : sequence of CARTClassifier
        The trees. Each is unpacked when it is accessed.
    $oob_score_ $oob_decision_function_
    oob_importances_ : ndarray of shape (n_features_in_,)
        The mean increase in a tree's out-of-bag error when each feature is permuted. The error is half the Brier
        score, which for pure leaves is the misclassification rate. It exists only if `oob_importance` is set.
    $classes_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> X = [[size] for size in range(100)]
    >>> forest = tc.RandomForestClassifier(random_state=0).fit(X, ["small"] * 50 + ["large"] * 50)
    >>> forest.predict([[10], [90]]).tolist()
    ['small', 'large']
    """

    criterion: str = "gini"
    max_features: int | float | str | None = "sqrt"
    voting: str = "soft"
    class_weight: Any = None

    @override
    def _create_fit_config(self, X: Any, y: Any, sample_weight: Any) -> ForestFitConfig:
        uses_votes = check_option("voting", self.voting, ("soft", "plurality")) == "plurality"
        balances_samples = isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"
        class_weight = None if balances_samples else self.class_weight
        dataset = read_classification_dataset(X, y, sample_weight, self.categorical_features, class_weight)
        template = CARTClassifier(criterion=self.criterion, max_features=self.max_features, **self._get_tree_params())
        return self._resolve_config(dataset, template, uses_votes, balances_samples)


@define_estimator("forest", _DOCSTRING_ENTRIES)
class RandomForestRegressor(IntervalMixin, RegressorMixin, BaseForest):
    """A random forest or extra-trees regressor, for one or several targets.

    For the limits on tree size, a row that was sampled twice counts as one row with twice the weight.

    Parameters
    ----------
    $n_estimators
    criterion : {"squared_error", "poisson"}, default="squared_error"
        The impurity measure. For absolute error, use BaggingRegressor with a CARTRegressor that has that criterion
        and `max_features`.
    $max_features $splitter $bootstrap $max_samples $oob_score $oob_importance $warm_start
    $max_depth $max_leaf_nodes $min_samples_split $min_samples_leaf $min_impurity_decrease $min_impurity
    $categorical_features $n_jobs $random_state $verbose

    Attributes
    ----------
    estimators_ : sequence of CARTRegressor
        The trees. Each is unpacked when it is accessed.
    $oob_score_ $oob_prediction_
    oob_importances_ : ndarray of shape (n_features_in_,)
        The mean increase in a tree's out-of-bag mean squared error when each feature is permuted. Several targets are
        scaled to the same variance. It exists only if `oob_importance` is set.
    $n_outputs_ $n_features_in_ $feature_names_in_

    Examples
    --------
    >>> import treecore as tc
    >>> X = [[size] for size in range(100)]
    >>> tc.RandomForestRegressor(random_state=0).fit(X, [1] * 50 + [3] * 50).predict([[10], [90]])
    array([1., 3.])
    """

    _calibration_hint: ClassVar = (
        "Its trees have no out-of-bag rows, or were grown on different data. Call calibrate(X, y) with rows that were "
        "not used in fit."
    )

    criterion: str = "squared_error"

    @override
    def _create_fit_config(self, X: Any, y: Any, sample_weight: Any) -> ForestFitConfig:
        criterion = check_option("criterion", self.criterion, ("squared_error", "poisson"))
        dataset = self._encode_dataset(X, y, sample_weight)
        if criterion == "poisson":
            check_poisson_targets(dataset.y)
        template = CARTRegressor(criterion=criterion, max_features=self.max_features, **self._get_tree_params())
        return self._resolve_config(dataset, template)

    def predict_quantiles(self, X: Any, quantiles: Any) -> FloatArray:
        """Return quantiles of the training targets in the leaves that each row reaches. They never cross.

        Parameters
        ----------
        X : table
            The rows to predict.
        quantiles : float or list of float
            The quantiles, each strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles) or (n_samples, n_outputs, n_quantiles)
            The last axis is dropped if `quantiles` is a single number.

        Examples
        --------
        >>> import treecore as tc
        >>> forest = tc.RandomForestRegressor(random_state=0).fit([[0]] * 1000, [1, 2, 3, 4] * 250)
        >>> forest.predict_quantiles([[0]], [0.1, 0.9])
        array([[1., 4.]])
        """
        values = self._compute_quantiles(X, check_fractions("quantiles", quantiles))
        values = values[:, 0] if values.shape[1] == 1 else values
        return values if np.ndim(quantiles) else values[..., 0]

    @use_snapshot
    def _compute_quantiles(self, X: Any, quantiles: Sequence[float]) -> FloatArray:
        _, matrix, thread_count = self._encode_input(X)
        return compute_quantiles(self._state, matrix, quantiles, thread_count)

    @override
    def _predict_bands(self, X: Any) -> Bands:
        return Bands.from_quantiles(self._compute_quantiles(X, BAND_QUANTILES), BAND_QUANTILES)
