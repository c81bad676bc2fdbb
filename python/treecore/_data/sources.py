"""Opens any supported container as an InputTable, whose columns are converted on demand."""

import copy
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._data.columns import MAX_EXACT_INTEGER, Column, read_array
from treecore._data.limits import check_shape


@dataclass
class InputTable:
    """Two-dimensional input. Exactly one of `array`, `series` and `sparse` is set."""

    input_name: str
    shape: tuple[int, int]
    array: NDArray[Any] | None = None
    series: dict[Hashable, Any] | None = None  # the columns of a dataframe, a dict or a structured array, by name
    sparse: Any = None  # a SciPy CSC matrix in canonical format
    index: Any = None  # the pandas index, for `check_alignment`

    @property
    def numeric_array(self) -> NDArray[Any] | None:
        """`array` if the kernels can read it in place, and otherwise None."""
        return self.array if type(self.array) is np.ndarray and self.array.dtype.kind in "biuf" else None

    def get_column_keys(self) -> list[Any]:
        """Return the column names, or the column indices if there are no names."""
        return [*(self.series or range(self.shape[1]))]

    def drop_column(self, name: Hashable) -> InputTable:
        """Return a table without the column `name`."""
        series = {key: column for key, column in (self.series or {}).items() if key != name}
        return replace(self, shape=check_shape((self.shape[0], len(series)), self.input_name), series=series)

    def describe_column(self, key: Hashable) -> str:
        """Return the name of a column for error messages."""
        return f"Column {key!r} of {self.input_name}"

    def read_column(self, key: Any) -> Column:
        if self.sparse is not None:
            return Column(self.sparse[:, [key]].toarray().ravel())
        data = self.series[key] if self.series else np.asanyarray(self.array)[:, key]
        if isinstance(data, np.ndarray):
            return read_array(data, self.describe_column(key))
        from treecore._data import dataframes

        return dataframes.read_series(data, self.describe_column(key))


def open_table(data: Any, input_name: str = "X") -> InputTable:
    """Open two-dimensional input with at least one row and one column."""
    table = open_input(data, input_name)
    if isinstance(table, Column):
        raise ValueError(
            f"{input_name} has one dimension, but must have two. Reshape your data: "
            f"{input_name}.reshape(-1, 1) is one column, and {input_name}.reshape(1, -1) is one row."
        )
    return table


def open_column(data: Any, input_name: str, row_count: int | None = None, reference_name: str = "X") -> Column:
    """Open one-dimensional input or a one-column table. `row_count` is the length of the argument `reference_name`."""
    column = open_input(data, input_name)
    if isinstance(column, InputTable):
        if column.shape[1] != 1:
            raise ValueError(f"{input_name} has {column.shape[1]} columns, but must have one.")
        column = column.read_column(column.get_column_keys()[0])
    check_length(len(column.values), input_name, row_count or len(column.values), reference_name)
    return column


def open_input(data: Any, input_name: str) -> InputTable | Column:
    """Return a table for two-dimensional data or a column for one-dimensional data. Raise ValueError if it is empty."""
    if isinstance(data, InputTable):
        return data
    if is_sparse(data):
        return _open_sparse(data, input_name)
    if isinstance(data, Mapping):
        return _open_mapping(data, input_name)
    if not isinstance(data, np.ndarray | list | tuple):
        from treecore._data import dataframes

        data = dataframes.normalize_container(data)
        if (series := dataframes.to_series(data)) is not None:
            check_shape((len(series), 1), input_name)
            return dataframes.read_series(series, input_name)
        if (columns := dataframes.get_series_by_name(data, input_name)) is not None:
            return _create_named_table(input_name, len(data), columns, getattr(data, "index", None))
    elif not isinstance(data, np.ndarray) and any(map(_has_field_names, {*map(type, data)})):
        return _open_records(data, input_name)
    array = _to_array(data, input_name)
    if array.ndim == 1 and (names := array.dtype.names):
        return _create_named_table(input_name, len(array), {name: array[name] for name in names})
    if array.ndim == 1:
        check_shape((len(array), 1), input_name)
        return read_array(array, input_name)
    if array.ndim != 2:
        actual = f"{array.ndim} dimensions" if array.ndim else f"the type {type(data).__name__}"
        raise ValueError(f"{input_name} has {actual}. Pass an array, list or dataframe with one or two dimensions.")
    return InputTable(input_name, check_shape((array.shape[0], array.shape[1]), input_name), array=array)


def _create_named_table(input_name: str, row_count: int, series: dict[Any, Any], index: Any = None) -> InputTable:
    return InputTable(input_name, check_shape((row_count, len(series)), input_name), series=series, index=index)


def _to_array(data: Any, input_name: str) -> NDArray[Any]:
    if type(data) is not np.ndarray and hasattr(data, "filled") and np.ma.isMaskedArray(data):
        return np.ma.asarray(data)
    if not isinstance(data, list | tuple):
        return np.asarray(data)
    try:
        array = np.array(data)
    except ValueError:
        raise ValueError(f"{input_name} has rows of different lengths, or nested cells. Make it rectangular.") from None
    # NumPy casts all cells to one dtype, which can turn numbers into strings or times, and round large integers.
    may_be_rounded = array.dtype.kind == "f" and (abs(array) >= MAX_EXACT_INTEGER).any()
    may_be_cast_to_time = array.dtype.kind in "mM" and not isinstance(data[0], np.ndarray)
    return np.array(data, object) if array.dtype.kind in "SU" or may_be_rounded or may_be_cast_to_time else array


def _has_field_names(row_type: type) -> bool:
    """Return whether rows of this type are namedtuples, dicts, pandas Series or database rows."""
    return hasattr(row_type, "_fields") or hasattr(row_type, "keys")


def _get_field_names(row: Any) -> tuple[Hashable, ...]:
    if hasattr(type(row), "_fields"):
        return tuple(row._fields)
    return tuple(row.keys()) if hasattr(row, "keys") else ()


def _open_records(rows: Sequence[Any], input_name: str) -> InputTable:
    """Open a list of rows with named fields. The columns have the order of the first row."""
    if all(type(getattr(row, "index", None)).__name__ == "RangeIndex" for row in rows):  # Series without labels
        return open_table([row.tolist() for row in rows], input_name)
    names = _get_field_names(rows[0])
    ordered_rows = []
    for index, row in enumerate(rows):
        row_names = _get_field_names(row)
        values = tuple(row.values() if isinstance(row, Mapping) else row) if row_names else ()
        if row_names != names:
            if len(row_names) != len(names) or set(row_names) != set(names):
                raise ValueError(
                    f"Row {index} of {input_name} has the fields {row_names}, but row 0 has {names}. All rows must "
                    "have the same fields."
                )
            values = tuple(map(dict(zip(row_names, values, strict=True)).get, names))
        ordered_rows.append(values)
    if len(set(names)) < len(names):
        raise ValueError(f"{input_name} has several fields with the same name among {names}. Rename them.")
    array = _to_array(ordered_rows, input_name)
    return _create_named_table(input_name, len(rows), {name: array[:, index] for index, name in enumerate(names)})


def _open_mapping(data: Mapping[Any, Any], input_name: str) -> InputTable:
    """Open a mapping from column names to columns, or to the scalar values of a single row."""
    series = {name: _to_series(values, f"Column {name!r} of {input_name}") for name, values in data.items()}
    first = next(iter(series), None)
    row_count = len(series[first]) if series else 1
    for name, values in series.items():
        check_length(len(values), f"Column {name!r} of {input_name}", row_count, f"column {first!r}")
        check_alignment(data[first], data[name], f"{input_name}[{name!r}]", f"{input_name}[{first!r}]")
    return _create_named_table(input_name, row_count, series, getattr(data.get(first), "index", None))


def _to_series(values: Any, input_name: str) -> Any:
    """Return one value of a mapping as an array or a narwhals series."""
    if isinstance(values, np.ndarray):
        return np.atleast_1d(values)
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        values = [values]
    if isinstance(values, list | tuple | range):
        return np.fromiter(values, object, len(values))
    from treecore._data import dataframes

    if (series := dataframes.to_series(dataframes.normalize_container(values))) is None:
        raise TypeError(f"{input_name} has type {type(values).__name__}. Pass a list, an array, a series or a scalar.")
    return series


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def validate_sparse(data: Any) -> Any:
    """Return the matrix in a compressed format after validating its indices, which SciPy's conversions do not check."""
    data = copy.copy(data) if hasattr(data, "indptr") else data.tocsc()  # a copy, since check_format sets attributes
    data.check_format()
    return data


def _open_sparse(data: Any, input_name: str) -> InputTable | Column:
    if data.ndim != 2:
        return open_input(data.toarray(), input_name)
    shape = check_shape(data.shape, input_name)
    if data.dtype.kind not in "biuf":
        raise ValueError(f"Complex data not supported: {input_name} has dtype {data.dtype}. Pass real columns.")
    sparse = validate_sparse(data).tocsc()
    if not sparse.has_canonical_format:
        sparse = sparse.copy()
        sparse.sum_duplicates()
    return InputTable(input_name, shape, sparse=sparse)


def replace_sparse_columns(sparse: Any, dense_columns: dict[int, NDArray[Any]]) -> list[Any]:
    """Return the matrix as blocks of columns, with `dense_columns` substituted. Their indices must be ascending."""
    blocks = []
    start = 0
    for index, array in dense_columns.items():
        blocks += [sparse[:, start:index], array]
        start = index + 1
    return [*blocks, sparse[:, start:] if start else sparse]


def check_length(length: int, input_name: str, row_count: int, reference_name: str = "X") -> None:
    if length != row_count:
        raise ValueError(f"{input_name} has length {length}, but must match {reference_name} (length {row_count}).")


def check_alignment(reference: Any, data: Any, input_name: str, reference_name: str = "X") -> None:
    """Raise ValueError if two pandas indexes have the same labels in different orders, since rows pair by position."""
    first, second = getattr(reference, "index", None), getattr(data, "index", None)
    if first is None or second is None or not (hasattr(first, "is_unique") and hasattr(second, "is_unique")):
        return
    is_comparable = len(first) == len(second) and first.nlevels == second.nlevels
    if is_comparable and not first.equals(second) and first.isin(second).all() and second.isin(first).all():
        remedy = f"Pass {input_name}.loc[{reference_name}.index]" if first.is_unique else "Take both from one dataframe"
        raise ValueError(
            f"{input_name} has the same index as {reference_name}, but in a different order. {remedy} to pair rows by "
            f"index, or pass {input_name}.to_numpy() to pair them by position."
        )
