"""The gradient boosting regressor."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, override

import numpy as np

from treecore._core.loss import links
from treecore._data.dataset import Dataset
from treecore._data.targets import warn_if_column_vector
from treecore._estimators.base import RegressorMixin, define_estimator
from treecore._estimators.gradient_boosting.base import BaseGradientBoosting
from treecore._estimators.gradient_boosting.docstrings import BOOSTING_ENTRIES
from treecore._estimators.intervals import Bands, IntervalMixin
from treecore._model.boosting_state import LOG_LINK_LOSSES
from treecore._model.fitted_model import OutputKind
from treecore._utils.arrays import FloatArray
from treecore._utils.snapshots import use_snapshot
from treecore._utils.validation import check_fraction, check_fractions, check_interval

_TWEEDIE_POWERS = {"poisson": 1.0, "gamma": 2.0}


@define_estimator("gradient_boosting", BOOSTING_ENTRIES)
class GradientBoostingRegressor(IntervalMixin, RegressorMixin, BaseGradientBoosting):
    """Histogram-based gradient-boosted trees for regression on one target.

    Parameters
    ----------
    loss : str or a loss object, default="squared_error"
        The loss function: "squared_error", "absolute_error", "huber" or "quantile"; or, with a log link, "poisson",
        "gamma" or "tweedie". A custom loss object has the method ``gradients(y, raw)``, and optionally
        ``start(y, weights)``, ``loss(y, raw)`` and ``link(raw)``.
    $quantile $huber_quantile $tweedie_power
    $auto_tune $cv $n_estimators $learning_rate $max_leaf_nodes $max_depth $min_samples_leaf $max_bins
    $l1_regularization $l2_regularization $min_split_gain $max_leaf_step $subsample $max_features $max_thresholds
    $trusted_levels $monotonic_cst $interaction_cst $early_stopping $validation_fraction $n_iter_no_change $warm_start
    $verbose $categorical_features $n_jobs $random_state

    Attributes
    ----------
    $estimators_ $n_estimators_ $params_ $train_loss_ $validation_loss_
    $n_outputs_ $n_features_in_ $feature_names_in_ $feature_importances_ $expected_value_

    Examples
    --------
    >>> import treecore as tc
    >>> X = [[size] for size in range(100)]
    >>> tc.GradientBoostingRegressor().fit(X, [1] * 50 + [3] * 50).predict([[10], [90]]).round(2)
    array([1.01, 2.99])
    """

    _supports_multi_output: ClassVar = False

    loss: Any = "squared_error"
    quantile: Any = 0.5
    huber_quantile: float = 0.9
    tweedie_power: float = 1.5

    @override
    def predict(self, X: Any, offset: Any = None) -> FloatArray:
        """Return the predicted targets, of shape (n_samples,), or (n_samples, n_quantiles) for a list of quantiles.

        `offset` is added to the raw predictions, before the link.
        """
        return self._predict_output(X, OutputKind.RESPONSE, offset)

    @property
    def decision_function(self) -> Callable[..., FloatArray]:
        """A function of `X` and `offset` that returns the raw predictions. It exists only if the loss has a link."""
        if not (self.loss in LOG_LINK_LOSSES if isinstance(self.loss, str) else hasattr(self.loss, "link")):
            # scikit-learn would mistake a regressor with this method for a classifier.
            raise AttributeError(f"decision_function needs a loss with a link, but loss={self.loss!r}. Use predict.")
        return lambda X, offset=None: self._predict_output(X, OutputKind.RAW, offset)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[FloatArray]:
        """Yield the result of `predict` after each boosting iteration."""
        return self._predict_stages(X, OutputKind.RESPONSE, offset)

    @override
    @use_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the weighted R squared of ``predict(X, offset)``. Of several quantiles, the nearest to 0.5 is used."""
        predictions = self.predict(X, offset)
        if predictions.ndim > 1:
            predictions = predictions[:, np.argmin(abs(np.array(self._state.objective["quantile"]) - 0.5))]
        return self._score_predictions(predictions, X, y, sample_weight)

    @override
    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Calibrate `predict_interval` on rows that were not used in `fit`. The next fit discards the calibration."""
        return self._calibrate(X, y, offset=offset)

    @override
    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> FloatArray:
        """Return the lower and upper bounds of conformal prediction intervals, of shape (n_samples, 2).

        The intervals contain the fraction `coverage` of new targets, if new rows are distributed like those passed to
        `calibrate`. If `quantile` is a list, their width follows the spread of the predicted quantiles. If the loss
        has a log link, their width grows with the predicted mean.
        """
        return self._predict_interval(X, coverage, offset=offset)

    @override
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.loss, str) and self.loss in LOG_LINK_LOSSES
        return tags

    @override
    def _resolve_loss_params(self, dataset: Dataset, y: Any) -> dict[str, Any]:
        loss_name = self._check_loss_name(("squared_error", "absolute_error", "huber", "quantile", *LOG_LINK_LOSSES))
        quantiles = check_fractions("quantile", self.quantile)
        huber_quantile = check_fraction("huber_quantile", self.huber_quantile)
        power = _TWEEDIE_POWERS.get(loss_name, check_interval("tweedie_power", self.tweedie_power, 1, 2))
        if dataset.output_count != 1:
            raise ValueError(
                f"y has {dataset.output_count} columns. Fit one model per column, or use RandomForestRegressor."
            )
        warn_if_column_vector(y)
        loss_params = {"loss": loss_name, "tweedie_power": power if loss_name in LOG_LINK_LOSSES else None}
        if loss_name == "quantile":
            return loss_params | {"quantile": quantiles if np.ndim(self.quantile) else quantiles[0]}
        return loss_params | {"huber_quantile": huber_quantile}

    @override
    def _predict_bands(self, X: Any, offset: Any = None) -> Bands:
        return self._create_bands(self.predict(X, offset))

    def _create_bands(self, predictions: FloatArray) -> Bands:
        objective = self._state.objective
        if predictions.ndim > 1:
            return Bands.from_quantiles(predictions[:, None], objective["quantile"])
        if objective["loss"] not in LOG_LINK_LOSSES:
            return Bands.from_predictions(predictions)
        # A Tweedie distribution has a variance proportional to mean ** tweedie_power.
        standard_deviations = links.exp(objective["tweedie_power"] / 2 * links.log(predictions))
        return Bands.from_predictions(predictions)._replace(scale=standard_deviations[:, None, None], min_target=0)
