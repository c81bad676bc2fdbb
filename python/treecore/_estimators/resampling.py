"""The sampling parameters and the out-of-bag estimates that forests and bagging share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._data.dataset import TargetData
from treecore._estimators.aggregation import EstimatorPrediction, ValuesOrVotes, average_predictions
from treecore._estimators.base import compute_r_squared
from treecore._model.ensemble import Ensemble
from treecore._model.row_sampler import RowSampler, Sampling
from treecore._utils.arrays import FloatArray, to_row_major
from treecore._utils.validation import check_bool, resolve_max_samples, resolve_seed
from treecore.tree import argmax_with_ties

type OobScore = bool | Callable[[Any, Any], float]
type PredictRows = Callable[[int, NDArray[np.intp]], ValuesOrVotes]  # takes a sub-estimator's index, and row indices


def find_oob_parameter(oob_score: OobScore, oob_importance: bool = False) -> str | None:
    """Validate both parameters, and return the name of one that requires out-of-bag rows, or None."""
    requires_importances = check_bool("oob_importance", oob_importance)
    if callable(oob_score) or check_bool("oob_score", oob_score):
        return "oob_score"
    return "oob_importance" if requires_importances else None


def resolve_sampling(estimator: Any, row_count: int, oob_parameter: str | None) -> Sampling:
    """Validate `bootstrap`, `max_samples` and `random_state` of `estimator`, and return the Sampling struct."""
    bootstrap = check_bool("bootstrap", estimator.bootstrap)
    draw_count = resolve_max_samples(estimator.max_samples, row_count, bootstrap)
    if oob_parameter and not bootstrap and draw_count == row_count:
        raise ValueError(
            f"{oob_parameter} needs rows that are out of bag, but every sample contains all {row_count} rows. Set "
            "bootstrap=True, or decrease max_samples."
        )
    return {"seed": resolve_seed(estimator.random_state, required=True), "n_draws": draw_count, "replace": bootstrap}


def predict_tree_rows(
    ensemble: Ensemble, matrix: FeatureMatrix, thread_count: int, index: int, rows: NDArray[np.intp]
) -> FloatArray:
    """Return the values or votes of tree `index` for `rows`, of shape (output_count, len(rows))."""
    values = np.zeros((ensemble.output_count, len(rows)))
    ensemble.add_tree_values(index, matrix.take(rows), values, thread_count)
    return values


def compute_oob_attributes(
    oob_score: OobScore, targets: TargetData, samplers: Sequence[RowSampler], predict_rows: PredictRows
) -> dict[str, Any]:
    """Return the fitted attributes that `oob_score` requests, given the sampler of each sub-estimator."""
    if not oob_score:
        return {}
    predictions = (
        EstimatorPrediction(predict_rows(index, rows), rows=rows)
        for index, sampler in enumerate(samplers)
        if len(rows := sampler.find_out_of_bag_rows(index))
    )
    means = average_predictions(predictions, targets.output_count, len(targets.y))
    score = _compute_oob_score(oob_score, targets, means)
    if targets.row_mask is not None:  # rows of zero weight get NaN
        all_means = np.full((len(means), len(targets.row_mask)), np.nan)
        all_means[:, targets.row_mask] = means
        means = all_means
    if targets.classes is None:
        return {"oob_score_": score, "oob_prediction_": to_row_major(means)}
    return {"oob_score_": score, "oob_decision_function_": np.ascontiguousarray(means.T)}


def _compute_oob_score(oob_score: OobScore, targets: TargetData, means: FloatArray) -> float:
    rows = np.flatnonzero(~np.isnan(means[0]))
    if not len(rows):
        raise ValueError("oob_score requires out-of-bag rows. Increase n_estimators, or decrease max_samples.")
    y = targets.y[rows]
    weights = None if targets.weights is None else targets.weights[rows]
    if targets.classes is None:
        if callable(oob_score):
            return float(oob_score(to_row_major(y.T), to_row_major(means[:, rows])))
        return compute_r_squared(y, means[:, rows].T, weights)
    predicted = argmax_with_ties(means[:, rows])
    if callable(oob_score):
        return float(oob_score(targets.classes[y], targets.classes[predicted]))
    if targets.class_weights is not None:  # like `score`, use only the sample weights
        weights = (1 if weights is None else weights) / targets.class_weights[y]
    return float(np.average(predicted == y, weights=weights))
