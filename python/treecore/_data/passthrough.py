"""Inspects and indexes X without converting it, for meta-estimators that pass X on to their sub-estimators."""

from collections import namedtuple
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecore._data.scalars import get_category_keys
from treecore._data.sources import open_table


class InputMetadata(NamedTuple):
    """The shape and column names of X. `feature_count` is None for one-dimensional X, such as a list of documents."""

    row_count: int
    feature_count: int | None
    names: list[Hashable] | None


def get_input_metadata(X: Any) -> InputMetadata:
    if _is_dict(X):
        return InputMetadata(*open_table(X).shape, [*X])
    if not (hasattr(X, "shape") or hasattr(X, "__len__")):
        X = np.asarray(X)
    shape = X.shape if hasattr(X, "shape") else (len(X), *np.shape(np.array(X[:1], object))[1:])
    if not shape or not shape[0]:
        raise ValueError(f"X has 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    names = X.column_names if _is_arrow_table(X) else None
    names = names or (X[0]._fields if _is_namedtuple_list(X) else getattr(X, "columns", None))
    return InputMetadata(shape[0], shape[1] if len(shape) > 1 else None, None if names is None else [*names])


def _is_dict(X: Any) -> bool:
    return isinstance(X, Mapping) and not hasattr(X, "shape")  # SciPy's DOK matrices are mappings too


def _is_arrow_table(X: Any) -> bool:
    return hasattr(X, "column_names") and not hasattr(X, "iloc")  # pandas exposes any column as an attribute


def _is_namedtuple_list(X: Any) -> bool:
    return isinstance(X, list | tuple) and hasattr(X[0], "_fields")


def reorder_columns(X: Any, expected_names: list[Hashable]) -> Any:
    """Return X with the columns `expected_names` in that order, since some sub-estimators match columns by position."""
    actual_names = get_input_metadata(X).names
    if not expected_names or actual_names is None or actual_names == expected_names:
        return X
    actual_keys = {*get_category_keys(actual_names)}  # unlike a NaN name, its key equals itself
    expected = zip(expected_names, get_category_keys(expected_names), strict=True)
    if missing := [name for name, key in expected if key not in actual_keys]:
        raise ValueError(f"X is missing columns seen in fit: {missing[:10]}. Add or rename them.")
    if _is_dict(X):
        return {name: X[name] for name in expected_names}
    if _is_namedtuple_list(X):
        row_type: Any = namedtuple("Row", map(str, expected_names), rename=True)  # type: ignore[misc]
        return [row_type._make(getattr(row, str(name)) for name in expected_names) for row in X]
    return X.select(expected_names) if _is_arrow_table(X) else X[expected_names]


def take_rows(data: Any, rows: NDArray[np.intp] | None) -> Any:
    """Return `rows` (None for all) of a table or a column, in the same type of container."""
    if rows is None:
        return data
    if _is_dict(data):
        return {name: take_rows(column, rows) for name, column in data.items()}
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    if hasattr(data, "tocsr"):
        return data.tocsr()[rows]
    if hasattr(data, "take") and not isinstance(data, np.ndarray):  # pandas and Arrow
        return data.take(rows)
    return data[rows] if hasattr(data, "__getitem__") else np.asarray(data)[rows]
