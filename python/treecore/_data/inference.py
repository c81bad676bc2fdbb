"""Infers the schema of the training data: whether each column is numeric, categorical, ordinal or ignored.

Inference has two phases, `summarize_table` and `infer_schema`, so that Dask workers can merge their summaries in
between. Throughout, `selected` is the set of column indices that the user selected with `categorical_features`.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import MISSING_CODE, FeatureMatrix
from treecore._data import columns, scalars, schema
from treecore._data.categories import CategoryCounts, count_categories, has_high_cardinality, is_identifier
from treecore._data.columns import Column, RowIndices
from treecore._data.limits import check_category_count
from treecore._data.schema import CategoricalFeature, Feature, NumericFeature, OrdinalFeature, Schema
from treecore._data.sources import InputTable, replace_sparse_columns
from treecore._data.targets import Weights
from treecore._data.text_inference import infer_text_feature

_BOOLEAN_FEATURE = NumericFeature(scalars.ValueKind.NUMBER, subtype="boolean")

# The statistics from which a column's feature is inferred. None means that all of its values are missing.
type ColumnSummary = NumericFeature | CategoryCounts | None


class TableSummary(NamedTuple):
    summaries: list[ColumnSummary]
    columns: list[Column] | None  # category codes or numbers; None if the kernels read the array in place


def learn_schema(
    table: InputTable, categorical_features: Any, rows: RowIndices, weights: Weights = None
) -> tuple[Schema, FeatureMatrix]:
    """Return the schema and the encoded matrix of `rows` (None for all), whose sample weights are `weights`."""
    selected = resolve_categorical_features(categorical_features, table)
    if table.sparse is not None:
        return _learn_sparse_schema(table, selected, rows)
    row_count = table.shape[0] if rows is None else len(rows)
    return infer_schema(table, selected, rows, summarize_table(table, selected, rows, weights), row_count)


def summarize_table(table: InputTable, selected: set[int], rows: RowIndices, weights: Weights) -> TableSummary:
    """Summarize each column of a dense table."""
    array = table.numeric_array
    if array is not None and not selected and not _has_large_integers(array):
        return TableSummary([_BOOLEAN_FEATURE if array.dtype == bool else schema.NUMBER_FEATURE] * table.shape[1], None)
    pairs = [
        _summarize_column(table.read_column(key).take(rows), weights, index in selected, table.describe_column(key))
        for index, key in enumerate(table.get_column_keys())
    ]
    return TableSummary([summary for summary, _ in pairs], [column for _, column in pairs])


def infer_schema(
    table: InputTable, selected: set[int], rows: RowIndices, table_summary: TableSummary, total_row_count: int
) -> tuple[Schema, FeatureMatrix]:
    """Return the schema and the encoded `rows`. The summaries and `total_row_count` may include other workers' rows."""
    summaries = table_summary.summaries
    if table_summary.columns is None:
        matrix = FeatureMatrix([table.numeric_array])
        return Schema(None, cast(list[Feature], summaries)), matrix if rows is None else matrix.take(rows)
    keys = table.get_column_keys()
    pairs = [
        _encode_column(summary, column, total_row_count, index in selected, table.describe_column(keys[index]))
        for index, (summary, column) in enumerate(zip(summaries, table_summary.columns, strict=True))
    ]
    features = [feature for feature, _ in pairs]
    identifiers = tuple(i for i, feature in enumerate(features) if feature is None and summaries[i] is not None)
    inferred = Schema(keys if table.series else None, features, identifiers)
    return inferred, inferred.build_matrix([array for _, array in pairs])


def _summarize_column(
    column: Column, weights: Weights, is_selected: bool, input_name: str
) -> tuple[ColumnSummary, Column]:
    """Return the summary, and the column as category codes or as numbers."""
    if columns.is_all_missing(column):
        return None, Column(np.broadcast_to(np.int32(MISSING_CODE), len(column.values)), categories=[])
    if not is_selected:
        column = columns.mask_spreadsheet_errors(column)
    if is_selected or columns.is_categorical(column, input_name):
        column = columns.to_categorical(column)
        return count_categories(column, weights, input_name), column
    numeric = columns.to_numeric(column, input_name)
    columns.check_precision(column, numeric, input_name)
    feature = NumericFeature(numeric.kind, numeric.time_zone, columns.infer_subtype(column, numeric))
    return feature, Column(numeric.values)


def _encode_column(
    summary: ColumnSummary, column: Column, total_row_count: int, is_selected: bool, input_name: str
) -> tuple[Feature, NDArray[Any]]:
    """Return the feature (None if it is ignored) and the encoded values for the results of `_summarize_column`."""
    all_missing = np.broadcast_to(np.nan, len(column.values))
    if not isinstance(summary, CategoryCounts):
        return summary, column.values if column.categories is None else all_missing
    if not is_selected:
        if summary.is_ordered:
            check_category_count(len(summary.categories), input_name)
            categorical = CategoricalFeature(summary.categories, summary.time_zone)
            ordinal = OrdinalFeature(categorical, summary.find_median_position())
            return ordinal, ordinal.encode(column, input_name)
        if not summary.is_declared and (parsed := infer_text_feature(summary, input_name)):
            numeric, category_values = parsed
            return numeric, np.append(category_values, np.nan)[columns.map_category_codes(column, summary.categories)]
        if has_high_cardinality(summary.row_counts) and is_identifier(summary.row_counts, total_row_count):
            return None, all_missing
    categories = [summary.categories[code] for code in np.flatnonzero(summary.row_counts).tolist()]
    check_category_count(len(categories), input_name)
    if not summary.is_declared:
        categories = scalars.find_unique(categories, keep_order=False)
    categorical = CategoricalFeature(categories, summary.time_zone)
    return categorical, categorical.encode(column, input_name)


def _learn_sparse_schema(table: InputTable, selected: set[int], rows: RowIndices) -> tuple[Schema, FeatureMatrix]:
    """Learn the schema of a sparse matrix, densifying only categorical columns and those with integers over 2**53."""
    sparse = table.sparse if rows is None else table.sparse[rows].sorted_indices()
    features: list[Feature] = [_BOOLEAN_FEATURE if sparse.dtype == bool else schema.NUMBER_FEATURE] * table.shape[1]
    dense_indices = set(selected)
    if sparse.nnz and _has_large_integers(sparse.data):
        dense_indices.update(sparse.tocoo().col[abs(sparse.data.astype(float)) >= columns.MAX_EXACT_INTEGER].tolist())
    arrays = {}
    for i in sorted(dense_indices):
        input_name = table.describe_column(i)
        summary, column = _summarize_column(table.read_column(i).take(rows), None, i in selected, input_name)
        features[i], arrays[i] = _encode_column(summary, column, sparse.shape[0], i in selected, input_name)
    inferred = Schema(None, features)
    return inferred, inferred.build_matrix(replace_sparse_columns(sparse, arrays))


def resolve_categorical_features(categorical_features: Any, table: InputTable) -> set[int]:
    """Return the indices of the columns that `categorical_features` selects."""
    column_count = table.shape[1]
    match categorical_features:
        case None | str("from_dtype"):
            return set()
        case str("all"):
            return set(range(column_count))
    if isinstance(categorical_features, str) or not isinstance(categorical_features, Iterable):
        raise ValueError(
            f"categorical_features is {categorical_features!r}. Pass 'from_dtype', 'all', or a list of column names, "
            "indices or booleans."
        )
    keys = table.get_column_keys()
    items = [*categorical_features]
    if hasattr(categorical_features, "keys") and set(categorical_features.keys()) == set(keys):
        items = [*map(dict(categorical_features).get, keys)]  # a mask that is indexed by name, such as a pandas Series
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != column_count:
            raise ValueError(f"categorical_features has {len(items)} booleans, but X has {column_count} columns.")
        return {index for index, item in enumerate(items) if item}
    return set(schema.find_column_indices(items, keys, "categorical_features"))


def _has_large_integers(array: NDArray[Any]) -> bool:
    if array.dtype.kind == "f" or array.itemsize < 8:
        return False
    return max(int(array.max()), -int(array.min())) > columns.MAX_EXACT_INTEGER
