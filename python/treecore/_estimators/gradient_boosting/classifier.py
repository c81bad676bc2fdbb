"""The gradient boosting classifier."""

from collections.abc import Iterator
from typing import Any, override

from numpy.typing import NDArray

from treecore._boosting.losses import count_raw_outputs
from treecore._data.dataset import Dataset
from treecore._data.limits import MAX_BOOSTING_CLASS_COUNT, check_class_count, check_memory
from treecore._estimators.base import ClassifierMixin, define_estimator
from treecore._estimators.gradient_boosting.base import BaseGradientBoosting
from treecore._estimators.gradient_boosting.docstrings import BOOSTING_ENTRIES
from treecore._model.fitted_model import OutputKind
from treecore._utils.arrays import FloatArray
from treecore._utils.snapshots import take_snapshot, use_snapshot

_BYTES_PER_ROW_AND_OUTPUT = 16  # a float64 raw prediction and a float64 probability


@define_estimator("gradient_boosting", BOOSTING_ENTRIES)
class GradientBoostingClassifier(ClassifierMixin, BaseGradientBoosting):
    """Histogram-based gradient-boosted trees for binary and multiclass classification.

    Parameters
    ----------
    loss : "log_loss", "exponential" or a loss object, default="log_loss"
        The loss function. "exponential" is AdaBoost's loss, and requires two classes. A custom loss object has the
        method ``gradients(y, raw)``, and optionally ``start(y, weights)``, ``loss(y, raw)`` and ``link(raw)``.
    $auto_tune $cv $n_estimators $learning_rate $max_leaf_nodes $max_depth $min_samples_leaf $max_bins
    $l1_regularization $l2_regularization $min_split_gain $max_leaf_step $subsample $max_features $max_thresholds
    $trusted_levels $monotonic_cst $interaction_cst $early_stopping $validation_fraction $n_iter_no_change $warm_start
    $verbose $class_weight $categorical_features $n_jobs $random_state

    Attributes
    ----------
    $estimators_ $n_estimators_ $params_ $train_loss_ $validation_loss_
    $classes_ $n_features_in_ $feature_names_in_ $feature_importances_ $expected_value_

    Examples
    --------
    >>> import treecore as tc
    >>> X = [[size] for size in range(100)]
    >>> y = ["small"] * 50 + ["large"] * 50
    >>> tc.GradientBoostingClassifier().fit(X, y).predict([[10], [90]]).tolist()
    ['small', 'large']
    """

    loss: Any = "log_loss"
    class_weight: Any = None

    def decision_function(self, X: Any, offset: Any = None) -> FloatArray:
        """Return the raw predictions, including `offset`.

        For two classes they have the shape (n_samples,), and are the log odds of the second class, or half of that with
        the exponential loss. For more classes they have the shape (n_samples, n_classes).
        """
        return self._predict_output(X, OutputKind.RAW, offset)

    @override
    def predict_proba(self, X: Any, offset: Any = None) -> FloatArray:
        """Return the class probabilities, of shape (n_samples, n_classes). `offset` is added before the link."""
        return self._predict_output(X, OutputKind.RESPONSE, offset)

    @override
    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        """Return the most probable class of each row. `offset` is added to the raw predictions."""
        snapshot = take_snapshot(self)
        class_indices = snapshot._predict_output(X, OutputKind.CLASS_INDEX, offset)
        return snapshot.classes_.take(class_indices)

    @override
    @use_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the weighted accuracy of ``predict(X, offset)``."""
        return self._score_predictions(self.predict(X, offset), X, y, sample_weight)

    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[FloatArray]:
        """Yield the result of `decision_function` after each boosting iteration."""
        return self._predict_stages(X, OutputKind.RAW, offset)

    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[FloatArray]:
        """Yield the result of `predict_proba` after each boosting iteration."""
        return self._predict_stages(X, OutputKind.RESPONSE, offset)

    @use_snapshot
    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[NDArray[Any]]:
        """Yield the result of `predict` after each boosting iteration."""
        return (self.classes_.take(indices) for indices in self._predict_stages(X, OutputKind.CLASS_INDEX, offset))

    @override
    def _resolve_loss_params(self, dataset: Dataset, y: Any) -> dict[str, Any]:
        loss_name = self._check_loss_name(("log_loss", "exponential"))
        class_count = dataset.output_count
        check_class_count(class_count, MAX_BOOSTING_CLASS_COUNT, "gradient boosting")
        byte_count = _BYTES_PER_ROW_AND_OUTPUT * len(dataset.y) * count_raw_outputs(dataset)
        check_memory(byte_count, f"Boosting {class_count:,} classes")
        if loss_name == "exponential" and class_count > 2:
            raise ValueError(f"y has {class_count} classes, but loss='exponential' supports two. Use loss='log_loss'.")
        return {"loss": loss_name}
