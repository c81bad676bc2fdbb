"""Split criteria, computed on entire columns. Entropies are in bits.

Each function accepts columns of any type, and treats each distinct value as a category. A numeric `feature` with
non-integer values is continuous, unless it has a categorical dtype. It is split in two at its best threshold, which
has the lowest Gini index for `gini_index` and the highest information gain for the other functions.

`weights` act as repeated rows. `labels` must have no missing values. Missing values in `feature` are handled as in
C4.5, and each function states how.

Examples
--------
>>> from treecore import measures
>>> labels, feature = ["yes", "yes", "no", "no"], ["sun", "sun", "sun", "rain"]
>>> measures.entropy(labels), round(measures.information_gain(labels, feature), 4)
(1.0, 0.3113)
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._data import columns, scalars
from treecore._data.columns import Column
from treecore._data.scalars import ValueKind
from treecore._data.sources import check_alignment, open_column
from treecore._data.targets import read_weights
from treecore._utils.arrays import FloatArray

__all__ = [
    "conditional_entropy",
    "entropy",
    "gain_ratio",
    "gini",
    "gini_index",
    "information_gain",
    "mutual_information",
    "split_information",
]

type _Codes = NDArray[np.int64]
type _RowLoss = Callable[[FloatArray], FloatArray]  # It maps the probability of a row's class to that row's loss.
_OMITTED = object()  # This sentinel replaces a column that a measure does not take.
_TIE_TOLERANCE = 1e-12  # Impurities within this distance are tied, for weights that sum to 1.


def entropy(labels: Any, weights: Any = None) -> float:
    """Return the entropy H(labels)."""
    return _compute_impurity(_compute_log_loss, *_encode_inputs(labels, _OMITTED, weights))


def gini(labels: Any, weights: Any = None) -> float:
    """Return the Gini impurity: the probability that two rows sampled with replacement have different labels."""
    return _compute_impurity(_compute_error_rate, *_encode_inputs(labels, _OMITTED, weights))


def conditional_entropy(labels: Any, feature: Any, weights: Any = None) -> float:
    """Return H(labels | feature) over the rows where the feature is not missing."""
    return _compute_impurity(_compute_log_loss, *_encode_inputs(labels, feature, weights))


def gini_index(labels: Any, feature: Any, weights: Any = None) -> float:
    """Return the weighted mean of `gini` within the feature's categories, over the rows where it is not missing."""
    return _compute_impurity(_compute_error_rate, *_encode_inputs(labels, feature, weights, _compute_error_rate))


def mutual_information(labels: Any, feature: Any, weights: Any = None) -> float:
    """Return H(labels) - H(labels | feature) over the rows where the feature is not missing."""
    return _compute_mutual_information(*_encode_inputs(labels, feature, weights))


def information_gain(labels: Any, feature: Any, weights: Any = None) -> float:
    """Return the mutual information times the fraction of the weight for which the feature is not missing."""
    classes, codes, weights = _encode_inputs(labels, feature, weights)
    return _compute_mutual_information(classes, codes, weights) * float(weights[codes >= 0].sum() / weights.sum())


def split_information(feature: Any, weights: Any = None, *, labels: Any = None) -> float:
    """Return H(feature), with missing values as one more category.

    A continuous feature needs `labels`, which determine its threshold.
    """
    _, codes, weights = _encode_inputs(_OMITTED if labels is None else labels, feature, weights)
    return _compute_impurity(_compute_log_loss, codes + 1, np.zeros_like(codes), weights)


def gain_ratio(labels: Any, feature: Any, weights: Any = None) -> float:
    """Return the information gain divided by the split information, or zero if the feature is constant."""
    information = split_information(feature, weights, labels=labels)
    return information_gain(labels, feature, weights) / information if information else 0.0


def _compute_log_loss(probabilities: FloatArray) -> FloatArray:
    return -np.log2(np.maximum(probabilities, np.finfo(float).tiny))


def _compute_error_rate(probabilities: FloatArray) -> FloatArray:
    return 1 - probabilities


def _compute_impurity(row_loss: _RowLoss, classes: _Codes, codes: _Codes, weights: FloatArray) -> float:
    """Return the weighted mean of `row_loss(P(class | category))` over the rows whose category code is not -1."""
    is_known = codes >= 0
    if not is_known.any():
        return 0.0
    class_count = classes.max() + 1
    # A cell is a (category, class) pair of the contingency table.
    cells, row_cells = np.unique(codes[is_known] * class_count + classes[is_known], return_inverse=True)
    cell_weights = np.bincount(row_cells, weights[is_known]).astype(float)
    category_weights = np.bincount(cells // class_count, cell_weights)[cells // class_count]
    return abs(float(np.average(row_loss(cell_weights / category_weights), weights=cell_weights)))


def _compute_mutual_information(classes: _Codes, codes: _Codes, weights: FloatArray) -> float:
    label_entropy = _compute_impurity(_compute_log_loss, classes, np.minimum(codes, 0), weights)
    return max(0.0, label_entropy - _compute_impurity(_compute_log_loss, classes, codes, weights))


def _encode_inputs(
    labels: Any, feature: Any, weights: Any, row_loss: _RowLoss = _compute_log_loss
) -> tuple[_Codes, _Codes, FloatArray]:
    """Return the class codes, category codes (-1 if missing) and weights of the rows with positive weight.

    A continuous feature gets two categories, at the threshold that minimizes `row_loss`.
    """
    reference, name = (feature, "feature") if labels is _OMITTED else (labels, "labels")
    row_count = len(open_column(reference, name).values)
    check_alignment(reference, feature, "feature", name)
    check_alignment(reference, weights, "weights", name)
    weights, rows = read_weights(weights, row_count, "weights", name)
    weights = np.ones(row_count if rows is None else len(rows)) if weights is None else weights

    classes = np.zeros(len(weights), np.int64)
    if labels is not _OMITTED:
        classes = _encode_categories(open_column(labels, "labels").take(rows))
        if classes.min() < 0:
            raise ValueError("labels has missing values. Drop those rows, or assign them a label.")
    if feature is _OMITTED:
        return classes, np.zeros_like(classes), weights
    column = open_column(feature, "feature", row_count, name).take(rows)
    if (values := _read_continuous(column)) is None:
        return classes, _encode_categories(column), weights
    if labels is _OMITTED:
        raise ValueError(
            "feature has non-integer values, so its threshold depends on the labels. Pass labels=, or convert "
            "feature to a categorical dtype to treat each value as a category."
        )
    is_known = ~np.isnan(values)
    threshold = _find_best_threshold(values[is_known], classes[is_known], weights[is_known], row_loss)
    return classes, np.where(is_known, values > threshold, -1), weights


def _encode_categories(column: Column) -> _Codes:
    column = columns.to_categorical(column)
    return columns.map_category_codes(column, columns.find_used_categories(column)).astype(np.int64)


def _read_continuous(column: Column) -> FloatArray | None:
    """Return the values of a numeric column that has non-integer values, or None for any other column."""
    is_numeric = column.categories is None or set(scalars.find_kinds(column.categories)) == {ValueKind.NUMBER}
    if column.is_declared or not is_numeric:
        return None
    numeric = columns.to_numeric(column, "feature")
    values = numeric.values.astype(np.float64)
    return values if numeric.kind is ValueKind.NUMBER and (values > np.floor(values)).any() else None


def _find_best_threshold(values: FloatArray, classes: _Codes, weights: FloatArray, row_loss: _RowLoss) -> float:
    """Return the lowest of the values that minimize the impurity of the split `values <= threshold`, in O(n log n)."""
    order = np.argsort(values, kind="stable")
    values, classes = values[order], classes[order]
    weights = np.maximum(weights[order] / weights.sum(), np.finfo(float).tiny)
    candidates = np.flatnonzero(values[:-1] < values[1:])
    if not len(candidates):
        return float(values[0])
    left = _compute_prefix_impurities(classes, weights, row_loss)[:-1]
    right = _compute_prefix_impurities(classes[::-1], weights[::-1], row_loss)[-2::-1]
    impurities = (left + right)[candidates]
    return float(values[candidates[np.argmax(impurities <= impurities.min() + _TIE_TOLERANCE)]])


def _compute_prefix_impurities(classes: _Codes, weights: FloatArray, row_loss: _RowLoss) -> FloatArray:
    """Return the impurity times the weight of each prefix of the rows, whose weights sum to 1."""
    class_weights = np.empty(len(weights))  # This is the cumulative weight of each row's class, including that row.
    by_class = np.argsort(classes, kind="stable")
    for rows in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
        class_weights[rows] = weights[rows].cumsum()
    previous_weights, totals = class_weights - weights, weights.cumsum()
    # For class weights w with total W, Gini gives W - sum(w**2) / W, and entropy gives sum(-w log w) + W log W.
    if row_loss is _compute_error_rate:
        return totals - np.cumsum(class_weights**2 - previous_weights**2) / totals
    class_terms = np.cumsum(class_weights * row_loss(class_weights) - previous_weights * row_loss(previous_weights))
    return class_terms - totals * row_loss(totals)
