"""Averaging and voting over the predictions of sub-estimators, for forests, bagging and voting ensembles."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecore._data.dataset import Dataset
from treecore._data.passthrough import get_input_metadata, reorder_columns
from treecore._data.sources import open_column
from treecore._data.targets import find_class_indices
from treecore._model.ensemble import Ensemble
from treecore._utils.arrays import FloatArray
from treecore.tree import Tree

# Values of shape (output_count, row_count), or the index of the class that gets each row's vote.
type ValuesOrVotes = FloatArray | NDArray[np.intp]


class EstimatorPrediction(NamedTuple):
    """The predictions of one sub-estimator."""

    values: ValuesOrVotes
    weight: float = 1.0
    rows: NDArray[np.intp] | None = None  # the rows that it predicts; None means all


def average_predictions(predictions: Iterable[EstimatorPrediction], output_count: int, row_count: int) -> FloatArray:
    """Return the weighted mean, of shape (output_count, row_count), with NaN for a row without any prediction.

    A vote counts as a probability of one.
    """
    sums = np.zeros((output_count, row_count))
    total_weights = np.zeros(row_count)
    for values, weight, rows in predictions:
        selected = slice(None) if rows is None else rows
        if values.ndim == 1:
            sums[np.asarray(values, np.intp), np.arange(row_count)[selected]] += weight
        elif len(values) == output_count:
            sums[:, selected] += weight * values
        else:
            raise ValueError(
                f"A sub-estimator predicts {len(values)} columns, but y had {output_count}. Use another estimator."
            )
        total_weights[selected] += weight
    return np.divide(sums, np.where(total_weights, total_weights, np.nan), out=sums)


def create_averaging_ensemble(trees: Sequence[Tree], dataset: Dataset, uses_votes: bool) -> Ensemble:
    """Return the Ensemble that computes the equivalent of `average_predictions` for `trees` in one native call."""
    base_scores = np.zeros(dataset.output_count)
    vote_weights = np.ones(len(trees)) if uses_votes else None
    return Ensemble(trees, base_scores, dataset.matrix.feature_count, divisor=len(trees), vote_weights=vote_weights)


def predict_ensemble(
    ensemble: Any, X: Any, uses_votes: bool, weights: Sequence[float], metadata: Sequence[Mapping[str, Any]] = ()
) -> FloatArray:
    """Return the weighted mean prediction of `ensemble.estimators_`, of shape (output_count, row_count).

    `metadata`, if not empty, has the keyword arguments of each sub-estimator's prediction method.
    """
    X = reorder_columns(X, [*getattr(ensemble, "feature_names_in_", ())])
    classes = getattr(ensemble, "classes_", None)
    metadata = metadata or [{}] * len(weights)
    predictions = (
        EstimatorPrediction(predict_estimator(estimator, X, classes, uses_votes, **kwargs), weight)
        for estimator, weight, kwargs in zip(ensemble.estimators_, weights, metadata, strict=True)
        if weight
    )
    output_count = ensemble.n_outputs_ if classes is None else len(classes)
    return average_predictions(predictions, output_count, get_input_metadata(X).row_count)


def predict_estimator(
    estimator: Any, X: Any, classes: NDArray[Any] | None, uses_votes: bool, /, **metadata: Any
) -> ValuesOrVotes:
    """Return the predictions of any estimator in the order of `classes`. One without probabilities always votes."""
    if classes is None:
        predictions = np.asarray(estimator.predict(X, **metadata), np.float64)
        return predictions.reshape(len(predictions), -1).T
    if uses_votes or not hasattr(estimator, "predict_proba"):
        return _encode_labels(estimator.predict(X, **metadata), classes, estimator)
    probabilities = np.asarray(estimator.predict_proba(X, **metadata), np.float64)
    class_indices = _encode_labels(getattr(estimator, "classes_", classes), classes, estimator)
    if probabilities.shape[1:] != class_indices.shape:
        raise ValueError(
            f"{type(estimator).__name__}.predict_proba returned the shape {probabilities.shape}, but must return a "
            f"column for each of {len(class_indices)} classes."
        )
    values = np.zeros((len(classes), len(probabilities)))
    values[class_indices] = probabilities.T
    return values


def _encode_labels(labels: Any, classes: NDArray[Any], estimator: Any) -> NDArray[np.intp]:
    indices = find_class_indices(open_column(labels, "A sub-estimator's prediction"), classes)
    if indices.min() < 0:
        label = np.asarray(labels)[indices.argmin()]
        raise ValueError(f"{type(estimator).__name__} predicts {label!r}, which is not one of the classes {classes}.")
    return indices.astype(np.intp)
