"""Reads columns from pandas, polars, Arrow and other libraries that narwhals supports. It is imported on first use."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from treecore._data.columns import Column, read_array, read_objects
from treecore._data.scalars import is_missing


def normalize_container(data: Any) -> Any:
    """Convert the Arrow and pandas containers that narwhals does not accept, keeping their names and dtypes."""
    arrow, pandas = nw.dependencies.get_pyarrow(), nw.dependencies.get_pandas()
    if arrow and isinstance(data, arrow.RecordBatch):
        return arrow.Table.from_batches([data])
    if arrow and isinstance(data, arrow.Array):
        return arrow.chunked_array([data])
    if pandas and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
        return pandas.Series(data)
    return data


def get_series_by_name(data: Any, input_name: str) -> dict[Hashable, Any] | None:
    """Return the columns of a dataframe as narwhals series, or None if `data` is not a dataframe."""
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{input_name} has several columns with the same name. Rename them. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{input_name} is a lazy {type(data).__name__}. Collect it into memory first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    names = [None if is_missing(name) else name for name in frame.columns]  # a NaN name would not equal itself
    return dict(zip(names, frame.iter_columns(), strict=True))


def to_series(data: Any) -> Any:
    """Return `data` as a narwhals series, or None if it is not a series."""
    series = nw.from_native(data, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def read_series(series: nw.Series[Any], input_name: str) -> Column:
    if series.implementation.is_pandas_like() and (column := _read_pandas_series(series.to_native(), input_name)):
        return column
    dtype = series.dtype
    series = series.alias("x")  # polars interprets some column names as regular expressions
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _read_categories(series, input_name)
    if dtype.is_float() or dtype == nw.Duration:
        return read_array(series.to_numpy(), input_name)
    if isinstance(dtype, nw.Datetime | nw.Date):
        time_zone = dtype.time_zone if isinstance(dtype, nw.Datetime) else None
        if time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Column(series.to_numpy(), time_zone=time_zone)
    if dtype == nw.Boolean or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        if not series.null_count():
            return read_array(series.to_numpy(), input_name)
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Column(filled.to_numpy(), missing_mask=series.is_null().to_numpy())
    return read_objects(series.to_list(), input_name)


def _read_pandas_series(series: Any, input_name: str) -> Column | None:
    """Read the dtypes that pandas already stores in the required form or that narwhals lacks; otherwise return None."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) or dtype.name.startswith("Sparse"):
        return read_array(series.to_numpy(), input_name)
    if dtype.name == "category":
        codes, categories = series.array.codes, dtype.categories
        if len(codes) < len(categories):  # keeps the cost for a small batch independent of the category count
            used = np.unique(codes[codes >= 0])
            codes, categories = np.where(codes < 0, -1, np.searchsorted(used, codes)), categories.take(used)
        is_float32 = categories.dtype.type is np.float32
        column = Column(codes, categories=categories.tolist(), is_declared=True, is_float32=is_float32)
        column.get_ordered_categories = dtype.categories.tolist if dtype.ordered else None
        return column
    if dtype.name.startswith("period"):
        return Column(series.dt.to_timestamp().to_numpy())
    if hasattr(dtype, "pyarrow_dtype"):
        return read_series(to_series(series.array.__arrow_array__()), input_name)
    if dtype.type is str:
        codes, categories = series.factorize()
        return Column(codes, categories=categories.tolist())
    return None


def _read_categories(series: nw.Series[Any], input_name: str) -> Column:
    """Dictionary-encode a string, categorical or enum series."""
    dtype = series.dtype
    if series.implementation.is_pyarrow():
        return _read_arrow_categories(series.to_native(), input_name, is_declared=dtype != nw.String)
    strings = series.cast(nw.String)
    categories = [*dtype.categories] if isinstance(dtype, nw.Enum) else strings.drop_nulls().unique().to_list()
    codes = strings.replace_strict(categories, range(len(categories)), default=-1, return_dtype=nw.Int32).to_numpy()
    if isinstance(dtype, nw.Enum):  # polars compares and sorts an Enum by its declared order
        return Column(codes, categories=categories, is_declared=True, get_ordered_categories=categories.copy)
    return Column(codes, categories=categories)


def _read_arrow_categories(array: Any, input_name: str, is_declared: bool) -> Column:
    # Chunks can be combined only if the index type is wide enough for all categories, and no category is null.
    has_null_category = is_declared and any(chunk.dictionary.null_count for chunk in array.chunks)
    encoded = (array.cast(array.type.value_type) if has_null_category else array).dictionary_encode()
    combined = encoded.cast(nw.dependencies.get_pyarrow().dictionary("int32", encoded.type.value_type)).combine_chunks()
    categories = _read_arrow_dictionary(combined.dictionary, input_name)
    column = Column(combined.indices.fill_null(-1).to_numpy(), categories=categories, is_declared=is_declared)
    column.is_float32 = combined.dictionary.type == "float32"
    if is_declared and array.type.ordered:
        column.get_ordered_categories = partial(_get_ordered_arrow_categories, array, input_name)
    return column


def _get_ordered_arrow_categories(array: Any, input_name: str) -> list[Any]:
    """Return the longest dictionary among the chunks. Every other dictionary must be a subsequence of it."""
    longest = max((chunk.dictionary for chunk in array.chunks), key=len)
    categories = _read_arrow_dictionary(longest, input_name)
    for dictionary in (chunk.dictionary for chunk in array.chunks if not chunk.dictionary.equals(longest)):
        remaining = iter(categories)  # `in` consumes the iterator, which enforces the order
        if not all(value is None or value in remaining for value in _read_arrow_dictionary(dictionary, input_name)):
            raise ValueError(
                f"{input_name} is an ordered dictionary whose chunks declare different orders. Use one dictionary "
                "for all chunks, or cast the column to an unordered type."
            )
    return categories


def _read_arrow_dictionary(dictionary: Any, input_name: str) -> list[Any]:
    # to_pylist would turn pandas intervals into dicts, and pandas periods into integers.
    is_pandas_type = getattr(dictionary.type, "extension_name", "").startswith("pandas.")
    categories: list[Any] = dictionary.to_pandas().tolist() if is_pandas_type else dictionary.to_pylist()
    if dictionary.type.num_fields:
        read_objects(categories, input_name)  # raises a TypeError that names the column if the values are nested
    return categories
