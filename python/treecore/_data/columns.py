"""A container-independent column type, and its conversions to numbers and to category codes.

Throughout this package, `input_name` identifies the data in error messages, such as "y" or "Column 'age' of X".
"""

import datetime as dt
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._data import scalars
from treecore._data.scalars import ValueKind
from treecore._data.text_parsing import SPREADSHEET_ERRORS

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude
_MAX_DIRECT_CODE_RANGE = 1 << 12  # if max - min is below this, an integer's code is `value - min`, without a sort

type RowIndices = NDArray[np.intp] | None  # None selects all rows


@dataclass
class Column:
    """One column of input. If `categories` is set, it is dictionary-encoded: `values` are codes, and -1 is missing."""

    values: NDArray[Any]
    missing_mask: NDArray[np.bool_] | None = None  # set for masked arrays and dtypes without NaN
    categories: list[Any] | None = None  # may contain missing values, duplicates and unused categories
    is_declared: bool = False  # whether `categories` come from a categorical dtype, in its order
    time_zone: str | None = None  # if set, the dates in `values` are in UTC
    is_float32: bool = False  # whether `categories` were float32 values
    # For an ordered categorical dtype, returns all of its categories in order; `categories` may omit unused ones.
    get_ordered_categories: Callable[[], list[Any]] | None = None

    def take(self, rows: RowIndices) -> Column:
        """Return the column of only `rows`. Categories that occur only in other rows are replaced by None."""
        if rows is None:
            return self
        missing_mask = None if self.missing_mask is None else self.missing_mask[rows]
        subset = replace(self, values=self.values[rows], missing_mask=missing_mask)
        if self.categories is not None:
            subset.categories = mask_unused_categories(subset)
        return subset


@dataclass
class NumericColumn:
    """A column as the kernels read it: real numbers, with NaN for a missing value and times in microseconds."""

    values: NDArray[Any]
    kind: ValueKind
    time_zone: str | None = None


def read_array(array: NDArray[Any], input_name: str) -> Column:
    if type(array) is not np.ndarray:  # a masked array
        column = read_array(np.asarray(array), input_name)
        mask = np.ma.getmaskarray(array)
        if column.categories is None:
            return replace(column, missing_mask=mask)
        return replace(column, values=np.where(mask, -1, column.values))
    if array.ndim != 1:
        raise TypeError(f"{input_name} contains arrays. Expand them into separate columns.")
    if array.dtype.kind in "biufmM":
        return Column(array)
    if array.dtype.kind in "cV":
        raise ValueError(f"Complex data not supported: {input_name} has dtype {array.dtype}. Pass real columns.")
    return read_objects(array.tolist(), input_name)


def read_objects(objects: list[Any], input_name: str) -> Column:
    types = set(map(type, objects))
    if types <= {float, type(None)}:
        return Column(np.array(objects, np.float64))
    if dt.datetime in types:  # not deduplicated, because == ignores `fold` in the hour that daylight saving repeats
        return Column(np.arange(len(objects)), categories=objects)
    try:
        code_map = {value: code for code, value in enumerate(dict.fromkeys(objects))}
    except TypeError:
        type_name = next((type(value).__name__ for value in objects if not isinstance(value, Hashable)), "value")
        raise TypeError(
            f"{input_name} contains an unhashable {type_name}. Each cell of the argument must be a string, a number, a "
            "date or a missing value. Expand nested values into separate columns."
        ) from None
    return Column(np.fromiter(map(code_map.__getitem__, objects), np.int32, len(objects)), categories=[*code_map])


def is_categorical(column: Column, input_name: str) -> bool:
    """Return whether the dtype or the value types make the column categorical. Raise ValueError for mixed kinds."""
    if column.categories is None or column.is_declared:
        return column.is_declared
    kinds = scalars.find_kinds(column.categories)
    if len(kinds) > 1:
        raise ValueError(
            f"{input_name} mixes {scalars.format_kinds(kinds)}. Convert it to one type, with None or NaN for missing "
            "values, or name it in categorical_features to read each value as a category."
        )
    return not kinds.keys() <= scalars.NUMERIC_KINDS


def infer_subtype(column: Column, numeric: NumericColumn) -> str | None:
    """Return "boolean" if all values are booleans, "day" if all are dates without a time of day, and otherwise None."""
    if numeric.kind is ValueKind.DATE:
        return scalars.infer_date_subtype(numeric.values, numeric.time_zone)
    if column.categories is None:
        return "boolean" if column.values.dtype == bool else None
    is_boolean = all(isinstance(value, bool | np.bool_) or scalars.is_missing(value) for value in column.categories)
    return "boolean" if is_boolean else None


def is_all_missing(column: Column) -> bool:
    first = column.values[0]  # tested first, so that the usual case needs no pass over the rows
    if column.categories is not None:
        is_missing = np.array([*map(scalars.is_missing, column.categories), True])
        return bool(is_missing[first] and is_missing[column.values].all())
    return bool((column.missing_mask is not None or first != first) and _compute_missing_mask(column).all())


def find_example(column: Column) -> Any:
    """Return the first non-missing value of a column that is not dictionary-encoded."""
    return scalars.to_objects(column.values[[_compute_missing_mask(column).argmin()]], column.time_zone)[0]


def _compute_missing_mask(column: Column) -> NDArray[np.bool_]:
    is_nan: NDArray[np.bool_] = column.values != column.values  # NaN or NaT
    return is_nan if column.missing_mask is None else is_nan | column.missing_mask


def mask_spreadsheet_errors(column: Column) -> Column:
    """Return the column with errors such as "#DIV/0!" as missing values, if they are its only text."""
    if column.categories is None or column.is_declared or len(scalars.find_kinds(column.categories)) < 2:
        return column
    masked = [None if isinstance(value, str) and value in SPREADSHEET_ERRORS else value for value in column.categories]
    return column if ValueKind.TEXT in scalars.find_kinds(masked) else replace(column, categories=masked)


def to_numeric(column: Column, input_name: str) -> NumericColumn:
    """Convert a column of numbers, dates, times or durations. Raise ValueError for other values or mixed kinds."""
    if column.categories is None:
        values, kind = column.values, ValueKind.NUMBER
        if values.dtype.kind in "mM":
            kind = ValueKind.DATE if values.dtype.kind == "M" else ValueKind.DURATION
            values = scalars.to_microseconds(values, input_name)
        if column.missing_mask is not None:
            values = np.where(column.missing_mask, np.nan, values)
        return NumericColumn(values, kind, column.time_zone)
    categories = mask_unused_categories(column) if column.is_declared else column.categories
    kinds = scalars.find_kinds(categories)
    if len(kinds) > 1 or not kinds.keys() <= scalars.NUMERIC_KINDS:
        raise ValueError(f"{input_name} contains {scalars.format_kinds(kinds)}, but must be numeric. Convert it.")
    kind = next(iter(kinds), ValueKind.NUMBER)
    numbers = [np.nan if scalars.is_missing(x) else scalars.to_number(x, kind, input_name) for x in categories]
    time_zone = scalars.find_time_zone(categories, input_name) if kind is ValueKind.DATE else None
    return NumericColumn(np.append(numbers, np.nan)[column.values], kind, time_zone)


def check_precision(column: Column, numeric: NumericColumn, input_name: str) -> None:
    """Raise ValueError if the conversion to float64 merges distinct integers, dates or durations."""
    values = numeric.values
    if column.categories is None and (column.values.dtype.kind == "f" or column.values.itemsize < 8):
        return
    if numeric.kind is not ValueKind.NUMBER and _has_nanosecond_collision(column, values):
        raise ValueError(
            f"{input_name} contains {numeric.kind.value} that differ by less than a microsecond, and are equal as "
            "float64 microseconds. Round them with .dt.floor('us'), or convert them to integer time offsets."
        )
    if np.fmin.reduce(values) > -MAX_EXACT_INTEGER and np.fmax.reduce(values) < MAX_EXACT_INTEGER:
        return
    is_large = np.abs(values, dtype=np.float64) >= MAX_EXACT_INTEGER
    if len(np.unique(values[is_large].astype(np.float64))) < len(np.unique(column.values[is_large])):
        raise ValueError(
            f"{input_name} contains {numeric.kind.value} too large to distinguish in float64, which is exact up to "
            "2**53 (in microseconds, for times). Subtract an offset, convert the column to float to accept rounding, "
            "or name it in categorical_features."
        )


def _has_nanosecond_collision(column: Column, microseconds: NDArray[np.float64]) -> bool:
    """Return whether two rows have equal `microseconds` but different nanoseconds."""
    if column.categories is not None:
        # pandas and NumPy scalars have nanoseconds. Equal instants can have different codes, so compare the ticks.
        times = [value.to_numpy() if hasattr(value, "to_numpy") else value for value in column.categories]
        if not any(isinstance(time, np.generic) for time in times):
            return False
        ticks = [int(time.astype(np.int64)) % 1000 if _has_nanosecond_unit(time) else 0 for time in times]
        nanoseconds = np.array([*ticks, 0])[column.values]
    elif _has_nanosecond_unit(column.values):
        nanoseconds = column.values.astype(np.int64)
        nanoseconds -= nanoseconds // 1000 * 1000  # several times faster than %
    else:
        return False
    if not nanoseconds.any(where=~np.isnan(microseconds)):
        return False
    order = np.argsort(microseconds)
    return bool(((np.diff(microseconds[order]) == 0) & (np.diff(nanoseconds[order]) != 0)).any())


def _has_nanosecond_unit(times: Any) -> bool:
    dtype = getattr(times, "dtype", None)
    return dtype is not None and dtype.kind in "mM" and np.datetime_data(dtype)[0] in ("ns", "ps", "fs", "as")


def to_categorical(column: Column) -> Column:
    """Return the column in dictionary-encoded form."""
    if column.categories is not None:
        return column
    values = column.values
    if values.dtype.kind in "iub" and int(values.max()) - int(minimum := values.min()) < _MAX_DIRECT_CODE_RANGE:
        unique = np.array(range(int(minimum), int(values.max()) + 1), values.dtype)
        codes = np.subtract(values, minimum, dtype=np.int32, casting="unsafe")  # exact even if the casts wrap around
    else:
        unique = np.unique(values)
        codes = np.searchsorted(unique, values).astype(np.int32)
    if column.missing_mask is not None:
        codes[column.missing_mask] = -1
    categories = scalars.to_objects(unique, column.time_zone)
    return Column(codes, categories=categories, time_zone=column.time_zone, is_float32=values.dtype.type is np.float32)


def compute_used_mask(column: Column) -> NDArray[np.bool_]:
    """Return whether each of `column.categories` occurs in any row."""
    is_used = np.zeros(len(column.categories or ()) + 1, bool)
    is_used[column.values] = True
    return is_used[:-1]


def find_used_categories(column: Column) -> list[Any]:
    """Return the distinct categories that occur: in declared order for a categorical dtype, and otherwise sorted."""
    used = [*compress(column.categories or (), compute_used_mask(column).tolist())]
    return scalars.find_unique(used, keep_order=column.is_declared)


def mask_unused_categories(column: Column) -> list[Any]:
    """Return `column.categories` with None in place of each category that occurs in no row."""
    pairs = zip(column.categories or (), compute_used_mask(column).tolist(), strict=True)
    return [category if is_used else None for category, is_used in pairs]


def map_category_codes(column: Column, categories: list[Any]) -> NDArray[np.int32]:
    """Return the index of each row's value in `categories`, or -1 for a missing or unknown value."""
    code_map = scalars.build_code_map(categories)
    codes = [code_map.get(key, -1) for key in scalars.get_category_keys(column.categories or ())]
    return np.asarray(np.array([*codes, -1], np.int32).take(column.values))
