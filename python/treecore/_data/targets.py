"""Reads and validates targets, labels, sample weights, offsets and query IDs.

Throughout, `rows` indexes the rows with a positive weight (None for all), and results contain only those rows.
"""

import sys
import warnings
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecore._data import columns, scalars
from treecore._data.categories import SMALL_CATEGORY_COUNT
from treecore._data.columns import Column, RowIndices
from treecore._data.limits import check_class_count
from treecore._data.scalars import ValueKind
from treecore._data.schema import CategoricalFeature
from treecore._data.sources import check_alignment, check_length, open_column, open_input
from treecore._utils.communicator import LOCAL_COMMUNICATOR, Communicator

MAX_MAGNITUDE = 1e100  # the limit on a target or a weight, which keeps weight * target**2 finite

type Classes = NDArray[Any] | None  # None for regression
type Weights = NDArray[np.float64] | None  # None if all weights are 1


def read_weights(
    data: Any, row_count: int, input_name: str = "sample_weight", reference_name: str = "X"
) -> tuple[Weights, RowIndices]:
    """Return the positive weights and the indices of their rows."""
    if data is None:
        return None, None
    return drop_zero_weights(read_all_weights(data, row_count, input_name, reference_name), None, input_name)


def read_all_weights(
    data: Any, row_count: int, input_name: str = "sample_weight", reference_name: str = "X"
) -> NDArray[np.float64]:
    """Return the weight of every row, including zeros. A scalar applies to all rows."""
    if isinstance(data, Real):
        data = np.full(row_count, data)
    weights = _read_finite_numbers(open_column(data, input_name, row_count, reference_name), input_name, None)
    if weights.min() < 0:
        raise ValueError(f"{input_name} is {weights.min()} in row {weights.argmin()}. Weights must be non-negative.")
    return weights


def drop_zero_weights(weights: NDArray[np.float64], rows: RowIndices, input_name: str) -> tuple[Weights, RowIndices]:
    """Return the positive weights and the corresponding subset of `rows`."""
    if not weights.all():
        positive = np.flatnonzero(weights)
        if not len(positive):
            raise ValueError(f"{input_name} gives every row a weight of zero. At least one weight must be positive.")
        weights, rows = weights[positive], positive if rows is None else rows[positive]
    return None if (weights == 1).all() else weights, rows


def read_targets(y: Any, row_count: int, rows: RowIndices, input_name: str = "y") -> NDArray[np.float64]:
    """Return regression targets as an array of shape (rows, targets)."""
    data = open_input(y, input_name)
    if isinstance(data, Column):
        check_length(len(data.values), input_name, row_count)
        return _read_finite_numbers(data, input_name, rows)[:, None]
    check_length(data.shape[0], input_name, row_count)
    keys = data.get_column_keys()
    return np.column_stack([_read_finite_numbers(data.read_column(k), data.describe_column(k), rows) for k in keys])


def read_offset(
    offset: Any, X: Any, row_count: int, rows: RowIndices, output_count: int, input_name: str = "offset"
) -> NDArray[np.float64] | None:
    """Return the offsets of raw predictions as an array of shape (output_count, rows), or None if there are none."""
    if offset is None:
        return None
    check_alignment(X, offset, input_name)
    data = np.full((row_count, output_count), offset) if isinstance(offset, Real) else offset
    values = read_targets(data, row_count, rows, input_name)
    if values.shape[1] != output_count:
        raise ValueError(f"{input_name} has {values.shape[1]} columns, but must have {output_count}.")
    return np.ascontiguousarray(values.T)


def read_query_ids(qid: Any, X: Any, row_count: int, rows: RowIndices, input_name: str) -> NDArray[np.int32]:
    """Return an integer code for each row's ID. Codes follow the order of the IDs, and not the order of the rows."""
    check_alignment(X, qid, input_name)
    if getattr(qid, "nlevels", 1) > 1 or (isinstance(qid, list) and qid and isinstance(qid[0], tuple)):
        qid = np.fromiter(qid, object)  # each tuple is one ID
    column = columns.to_categorical(open_column(qid, input_name, row_count).take(rows))
    return _encode_labels(column, columns.find_used_categories(column), rows, input_name)


def _encode_labels(column: Column, categories: list[Any], rows: RowIndices, input_name: str) -> NDArray[np.int32]:
    """Return the index of each row's value in `categories`. Raise ValueError for a missing value."""
    codes = columns.map_category_codes(column, categories)
    if codes.min() < 0:
        row = codes.argmin() if rows is None else rows[codes.argmin()]
        raise ValueError(f"{input_name} is missing (NaN or None) in row {row}. Drop such rows, or fill in the values.")
    return codes


def _read_finite_numbers(column: Column, input_name: str, rows: RowIndices) -> NDArray[np.float64]:
    numeric = columns.to_numeric(column.take(rows), input_name)
    if numeric.kind is not ValueKind.NUMBER:
        raise ValueError(f"{input_name} contains {numeric.kind.value}. Convert them to numbers in any unit.")
    values = np.require(numeric.values, np.float64, ["C", "A"])
    if not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        index = np.argmin(abs(values) <= MAX_MAGNITUDE)
        value = "missing (NaN)" if np.isnan(values[index]) else values[index]
        raise ValueError(
            f"{input_name} is {value} in row {index if rows is None else rows[index]}, but must be a finite number "
            f"with a magnitude of at most {MAX_MAGNITUDE}. Drop or correct such rows."
        )
    return values


def check_poisson_targets(y: NDArray[np.float64]) -> None:
    if y.min() < 0 or not y.any(axis=0).all():
        raise ValueError(
            f"y ranges from {y.min():g} to {y.max():g}, but criterion='poisson' requires each target to be "
            "non-negative and not all zero. Use another criterion."
        )


class EncodedLabels(NamedTuple):
    codes: NDArray[np.int32]  # the index of each row's label in `classes`
    classes: NDArray[Any]  # sorted, as scikit-learn's scorers assume
    declared_order: NDArray[np.intp] | None  # the codes in the order of y's categorical dtype, if it has one

    def map_to_classes(self, classes: NDArray[Any]) -> NDArray[np.int32]:
        """Return the index of each row's label in a fitted model's `classes`, or -1. Labels match as categories do."""
        fitted = CategoricalFeature(scalars.to_objects(classes, None))
        indices = [_find_class_index(label, fitted) for label in scalars.to_objects(self.classes, None)]
        return np.array(indices, np.int32)[self.codes]


def _find_class_index(label: Any, classes: CategoricalFeature) -> int:
    """Return the index of a label, or -1 for an unknown class, which a cross-validation fold may contain."""
    if (code := classes.code_map.get(scalars.get_category_key(label))) is not None:
        return code
    if (kind := scalars.get_kind(label)) not in classes.kinds:
        raise ValueError(
            f"y has labels such as {label!r}, but classes_ contains {classes.categories[0]!r}. Convert their type."
        )
    code = classes.find_code(label, "y") if kind in (ValueKind.NUMBER, ValueKind.TEXT) else -1
    if code < 0 and kind is ValueKind.TEXT:
        for fitted in classes.categories:
            if isinstance(fitted, str) and fitted.strip().removesuffix(".") == label.strip().removesuffix("."):
                raise ValueError(f"y contains {label!r}, but the class in fit was {fitted!r}. Use the labels of fit.")
    return max(code, -1)


def warn_if_column_vector(y: Any) -> None:
    """Warn as scikit-learn does. Predictions are one-dimensional, so comparing them with such a y would broadcast."""
    if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
        category = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning)
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
        warnings.warn(message, category, stacklevel=2)


def find_class_indices(labels: Column, classes: NDArray[Any]) -> NDArray[np.int32]:
    """Return the index of each row's label in `classes`, or -1 if there is no exact match."""
    return columns.map_category_codes(columns.to_categorical(labels), scalars.to_objects(classes, None))


def read_labels(y: Any, row_count: int, rows: RowIndices) -> EncodedLabels:
    original = open_column(y, "y", row_count).take(rows)
    column = columns.to_categorical(original)
    categories = columns.find_used_categories(column)
    classes = scalars.find_unique(categories, keep_order=False)
    # A few distinct decimals can be classes, such as grades. Many indicate a continuous target, such as prices.
    continuous_types = (float, np.floating, Decimal) if len(classes) > SMALL_CATEGORY_COUNT else (float, np.floating)
    fractional = (label for label in classes if isinstance(label, continuous_types) and not float(label).is_integer())
    if not column.is_declared and (example := next(fractional, None)) is not None:
        raise ValueError(
            f"Unknown label type: y is continuous ({example!r}), but a classifier requires discrete classes. Use a "
            "regressor, or convert y to strings or a categorical dtype."
        )
    check_class_count(len(classes))
    codes = _encode_labels(column, classes, rows, "y")
    declared_order = None
    if column.is_declared:
        code_map = scalars.build_code_map(classes)
        declared_order = np.array([code_map[key] for key in scalars.get_category_keys(categories)])
    return EncodedLabels(codes, _create_class_array(classes, original, y), declared_order)


def _create_class_array(classes: list[Any], original: Column, y: Any) -> NDArray[Any]:
    """Return `classes` as an array, with the dtype of y where possible."""
    if original.categories is None and not original.time_zone:
        return np.array(classes, original.values.dtype.newbyteorder("="))
    if isinstance(y, np.ndarray) and y.dtype.kind in "SU":
        return np.array(classes, y.dtype)
    if len(set(map(type, classes))) == 1 and isinstance(classes[0], int | float | np.generic):
        array = np.array(classes)
        if array.dtype.kind != "f" or not isinstance(classes[0], int):  # NumPy casts a mix of int64 and uint64 to float
            return array
    return np.fromiter(classes, object, len(classes))


def compute_class_weights(
    class_weight: Any,
    classes: NDArray[Any],
    codes: NDArray[np.int32],
    weights: Weights,
    communicator: Communicator = LOCAL_COMMUNICATOR,
) -> Weights:
    """Return the weight of each class for the `class_weight` parameter, or None if that is None."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = communicator.sum_by_class(codes, weights, len(classes))  # zero if a resampled set lacks the class
        return np.asarray(totals.sum() / (np.count_nonzero(totals) * np.where(totals, totals, np.inf)), np.float64)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight is {class_weight!r}. Pass None, 'balanced' or a dict from class to weight.")
    for label, weight in class_weight.items():
        if not (isinstance(weight, Real) and not weight < 0 and weight <= MAX_MAGNITUDE):
            raise ValueError(f"class_weight is {weight!r} for {label!r}, but must be a finite, non-negative number.")
    weights_by_key = dict(zip(scalars.get_category_keys([*class_weight]), class_weight.values(), strict=True))
    class_keys = scalars.get_category_keys(scalars.to_objects(classes, None))
    # A CV fold may lack a class, so unknown class_weight keys are allowed unless a class in y also has no key.
    if (unknown := weights_by_key.keys() - class_keys) and class_keys - weights_by_key.keys():
        raise ValueError(f"class_weight has the unknown keys {[*unknown]}. Use keys from the classes {classes}.")
    return np.array([weights_by_key.get(key, 1) for key in class_keys], np.float64)
