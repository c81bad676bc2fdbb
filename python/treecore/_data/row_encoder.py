"""A low-latency path that encodes a small batch value by value, which is faster than converting whole columns.

The result equals that of `Schema.encode`. For unusual or invalid input it is None, and the caller falls back to
`Schema.encode`, which also produces the error message.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import MISSING_CODE, UNKNOWN_CODE
from treecore._data.scalars import ValueKind
from treecore._data.schema import CategoricalFeature, Feature, NumericFeature, OrdinalFeature, Schema

MAX_ROW_ENCODER_ROWS = 12
_NUMBER_TYPES = {float, int, bool, *(np.dtype(code).type for code in "?bhilqBHILQefd")}
_FLOAT64_TYPES = {float, np.float64}
# Values of these types are their own category keys.
_KEY_TYPES = {str, bool, int, *_FLOAT64_TYPES, *(np.dtype(code).type for code in "?bhilq")}


class RowEncoder:
    """Encodes batches of up to MAX_ROW_ENCODER_ROWS rows for one schema."""

    def __init__(self, schema: Schema) -> None:
        self._names = schema.names
        self._encoders = [*map(_create_value_encoder, schema.features)]

    def encode(self, X: Any) -> NDArray[np.float64] | None:
        """Return an array of shape (rows, features), or None if X needs the general path."""
        try:
            rows = self._read_rows(X)
            if not 0 < len(rows) <= MAX_ROW_ENCODER_ROWS:
                return None
            return np.array([[*map(call, self._encoders, row, strict=True)] for row in rows], np.float64)
        except AttributeError, KeyError, OverflowError, TypeError, ValueError:
            return None

    def _read_rows(self, X: Any) -> Sequence[Sequence[Any]]:
        """Return the values of each row in feature order, or no rows if X is not supported."""
        container = type(X)
        if container is dict:
            columns = X.values() if self._names is None else map(X.__getitem__, self._names)
            return [*zip(*map(_read_dict_column, columns), strict=True)]
        if container is list:
            if len(X) > MAX_ROW_ENCODER_ROWS:
                return ()
            if all(type(row) in (list, tuple) for row in X):
                return [*X]
            if len({row._fields for row in X}) > 1:
                return ()
            indices = self._find_columns([*X[0]._fields])
            return [[row[i] for i in indices] for row in X]
        if len(getattr(X, "shape", ())) != 2 or (row_count := X.shape[0]) > MAX_ROW_ENCODER_ROWS:
            return ()
        if container is np.ndarray:
            return X.tolist() if X.dtype.kind in "biufOU" else ()
        if container is _get_imported_class("pandas", "DataFrame"):
            # The public row accessors of pandas take twice as long, and cast all values to one dtype.
            arrays = [*map(X._get_column_array, self._find_columns(X.columns.tolist()))]
            return [[array[row] for array in arrays] for row in range(row_count)]
        if container is _get_imported_class("polars", "DataFrame") and not _has_nanoseconds(X):
            indices = self._find_columns(X.columns)
            return [[row[i] for i in indices] for row in X.rows()]
        if container in (_get_imported_class("pyarrow", "Table"), _get_imported_class("pyarrow", "RecordBatch")):
            return [*zip(*(X.column(i).to_pylist() for i in self._find_columns(X.column_names)), strict=True)]
        return ()

    def _find_columns(self, names: list[Any]) -> Sequence[int]:
        """Return the index of each feature among the column names of a dataframe."""
        if names == self._names:
            return range(len(names))
        index_map = dict(zip(names, range(len(names)), strict=True))
        if len(index_map) < len(names):
            raise ValueError  # duplicate names
        return range(len(names)) if self._names is None else [index_map[name] for name in self._names]


def _read_dict_column(column: Any) -> Sequence[Any]:
    """Return the values of one dict entry, which is a scalar or a short list."""
    if type(column) is str or not hasattr(column, "__len__") or isinstance(column, str | bytes):
        return (column,)
    if type(column) not in (list, tuple) or len(column) > MAX_ROW_ENCODER_ROWS:
        raise ValueError
    return [*column]


def _has_nanoseconds(frame: Any) -> bool:
    """Return whether a polars frame has nanoseconds, which `rows()` would truncate by converting to datetime."""
    indices = (i for i, dtype in enumerate(frame.dtypes) if getattr(dtype, "time_unit", None) == "ns")
    return any(ticks and ticks % 1000 for i in indices for ticks in frame.to_series(i).to_physical().to_list())


def _get_imported_class(module: str, name: str) -> type | None:
    return getattr(sys.modules.get(module), name, None)


def _create_value_encoder(feature: Feature) -> Callable[[Any], Any]:
    if feature is None:
        return lambda value: math.nan
    if isinstance(feature, CategoricalFeature):
        return partial(_encode_category, feature, UNKNOWN_CODE)
    if isinstance(feature, OrdinalFeature):
        return partial(_encode_category, feature.categorical, feature.unknown_position)
    if feature.kind is ValueKind.NUMBER:
        return lambda value: value if type(value) in _NUMBER_TYPES else _encode_numeric(feature, value)
    return partial(_encode_numeric, feature)


def _encode_numeric(feature: NumericFeature, value: Any) -> float:
    hash(value)  # raises TypeError for a nested array
    return feature.encode_value(value, "")


def _encode_category(feature: CategoricalFeature, unknown_code: int, value: Any) -> float:
    value_type = type(value)
    if value_type in _FLOAT64_TYPES and value in feature.matcher.rounded_values:
        raise ValueError  # the match depends on the dtype of the column, which a Python float has lost
    if value_type in _KEY_TYPES and value in feature.code_map:
        return feature.code_map[value]
    hash(value)  # raises TypeError for a nested array
    code = feature.find_code(value, "")
    return math.nan if code == MISSING_CODE else unknown_code if code == UNKNOWN_CODE else code
