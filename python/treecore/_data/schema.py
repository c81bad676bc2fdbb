"""The feature types that fit infers, and the schema with which predict encodes columns in the same way."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import MISSING_CODE, UNKNOWN_CODE, FeatureMatrix
from treecore._data import columns, scalars, text_parsing
from treecore._data.category_matching import CategoryMatcher
from treecore._data.columns import Column, RowIndices
from treecore._data.scalars import ValueKind
from treecore._data.sources import InputTable, open_table, replace_sparse_columns

UTC_NAMES = {"UTC", "Etc/UTC", "+00:00", "UTC+00:00"}


@dataclass(frozen=True)
class NumericFeature:
    """A feature of numbers, dates, times or durations, which trees split at thresholds."""

    kind: ValueKind
    time_zone: str | None = None
    subtype: str | None = field(default=None, compare=False)  # "boolean" or "day"; used only for display
    from_text: bool = field(default=False, compare=False)  # whether fit parsed the values from text

    def encode(self, column: Column, input_name: str) -> NDArray[Any]:
        """Return the column as numbers, with NaN for a missing value."""
        if column.categories is not None:
            category_values = self._encode_values([*columns.mask_unused_categories(column), None], input_name)
            return np.asarray(category_values[column.values])
        numeric = columns.to_numeric(column, input_name)
        if numeric.kind is not self.kind:
            raise _create_kind_error(input_name, numeric.kind, columns.find_example(column), [self.kind])
        check_time_zone(numeric.time_zone, self.time_zone, input_name)
        return numeric.values

    def encode_value(self, value: Any, input_name: str) -> float:
        """Return one value as a number, or NaN if it is missing."""
        if isinstance(value, str):
            return self._parse_text(value, input_name)
        if scalars.is_missing(value):
            return math.nan
        if (kind := scalars.get_kind(value)) is not self.kind:
            raise _create_kind_error(input_name, kind, value, [self.kind])
        if kind is ValueKind.DATE:
            check_time_zone(scalars.get_time_zone(value), self.time_zone, input_name)
        return scalars.to_number(value, kind, input_name)

    def _encode_values(self, values: list[Any], input_name: str) -> NDArray[np.float64]:
        if self.kind is not ValueKind.DATE:
            return np.array([self.encode_value(value, input_name) for value in values])
        microseconds, time_zones = text_parsing.parse_common_dates(values)
        if None in time_zones:
            check_time_zone(None, self.time_zone, input_name)
        for index in np.flatnonzero(np.isnan(microseconds)).tolist():
            microseconds[index] = self.encode_value(values[index], input_name)
        return microseconds

    def _parse_text(self, value: str, input_name: str) -> float:
        if value in text_parsing.SPREADSHEET_ERRORS:
            return math.nan
        if self.kind is ValueKind.DATE:
            number, time_zone = text_parsing.parse_date(value) or (None, None)
            if number is not None:
                check_time_zone(None if time_zone is None else str(time_zone), self.time_zone, input_name)
        elif self.kind is ValueKind.TIME:
            number = text_parsing.parse_time(value)
        elif self.from_text:
            number = text_parsing.parse_number(value)
        else:
            raise _create_kind_error(input_name, ValueKind.TEXT, value, [self.kind])
        if number is not None or text_parsing.is_missing_marker(value):
            return math.nan if number is None else number
        if self.kind is ValueKind.NUMBER:
            raise ValueError(
                f"{input_name} contains {value!r}, but in fit it contained numeric strings. Correct it, or name the "
                "column in categorical_features to read each value as a category."
            )
        raise ValueError(
            f"{input_name} contains text ({value!r}) that is not in ISO 8601 format, but in fit it contained "
            f"{self.kind.value}. Convert it, for example with pandas.to_datetime(column, format=...)."
        )


@dataclass
class CategoricalFeature:
    """A feature that trees split by category. The code of a category is its index in `categories`."""

    categories: list[Any]
    time_zone: str | None = None
    code_map: dict[Any, int] = field(init=False, repr=False)
    kinds: set[ValueKind] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.code_map = scalars.build_code_map(self.categories)
        self.kinds = set(scalars.find_kinds(self.categories))

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return CategoricalFeature, (self.categories, self.time_zone)  # omits the derived lookup tables

    @cached_property
    def matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self.categories)

    def encode(self, column: Column, input_name: str) -> NDArray[Any]:
        """Return the code of each row: a category's index, MISSING_CODE or UNKNOWN_CODE."""
        column = columns.to_categorical(column)
        return np.asarray(self.find_codes(column, input_name).take(column.values))

    def find_codes(self, column: Column, input_name: str) -> NDArray[np.int32]:
        """Return the code of each of `column.categories`, followed by MISSING_CODE for the index -1."""
        assert column.categories is not None
        keys = scalars.get_category_keys(column.categories)
        codes = np.array([self.code_map.get(key, UNKNOWN_CODE) for key in keys] + [MISSING_CODE], np.int32)
        needs_check = codes == UNKNOWN_CODE
        if ValueKind.DATE in self.kinds:
            needs_check[:-1] = True  # an exact match may still have the wrong time zone
        elif ValueKind.NUMBER in self.kinds and (rounded := self.matcher.get_rounded_categories(column.is_float32)):
            needs_check[:-1] |= [key in rounded for key in keys]
        if needs_check.any():
            for i in np.flatnonzero(needs_check[:-1] & columns.compute_used_mask(column)).tolist():
                codes[i] = self.find_code(column.categories[i], input_name, column.is_float32, column.time_zone)
        return codes

    def find_code(self, value: Any, input_name: str, is_float32: bool = False, time_zone: str | None = None) -> int:
        """Return the code of one value. `is_float32` and `time_zone` describe the column that it comes from."""
        if (key := scalars.get_category_key(value)) is None:
            return MISSING_CODE
        kind = scalars.get_kind(value)
        code = self.code_map.get(key)
        if kind not in self.kinds:
            if kind is ValueKind.TEXT and ValueKind.DATE in self.kinds:
                date = NumericFeature(ValueKind.DATE, self.time_zone).encode_value(value, input_name)
                code = MISSING_CODE if math.isnan(date) else self.code_map.get((ValueKind.DATE, date))
            elif code is None:
                raise _create_kind_error(input_name, kind, value, self.kinds)
        elif kind is ValueKind.DATE:
            check_time_zone(time_zone or scalars.get_time_zone(value), self.time_zone, input_name)
        elif kind is ValueKind.NUMBER:
            code = self.matcher.match_number(key, code, is_float32, input_name)
        elif kind is ValueKind.TEXT and code is None:
            code = self.matcher.match_text(value, input_name)
        return UNKNOWN_CODE if code is None else code


@dataclass(frozen=True)
class OrdinalFeature:
    """An ordered categorical, which the kernels read as a numeric feature: the position of each value's category.

    `categorical` has every declared category, in declared order. An unknown category has `unknown_position`, which is
    the position of the weighted median training row. A missing value is NaN.
    """

    categorical: CategoricalFeature
    unknown_position: int = field(compare=False)

    def encode(self, column: Column, input_name: str) -> NDArray[Any]:
        column = columns.to_categorical(column)
        codes = self.categorical.find_codes(column, input_name)
        positions = np.select([codes == MISSING_CODE, codes == UNKNOWN_CODE], [np.nan, self.unknown_position], codes)
        return np.asarray(positions.astype(np.float32).take(column.values))  # exact up to MAX_CATEGORY_COUNT


# None stands for a column that no tree reads: it was entirely missing in fit, or is an identifier.
type Feature = NumericFeature | CategoricalFeature | OrdinalFeature | None
NUMBER_FEATURE = NumericFeature(ValueKind.NUMBER)


def get_categorical(feature: Feature) -> CategoricalFeature | None:
    """Return a categorical feature itself, the one that an ordinal feature wraps, or None for any other feature."""
    if isinstance(feature, OrdinalFeature):
        return feature.categorical
    return feature if isinstance(feature, CategoricalFeature) else None


@dataclass(frozen=True)
class Schema:
    """The column names, if any, and the feature types of the training data."""

    names: list[Hashable] | None
    features: list[Feature]
    identifier_indices: tuple[int, ...] = ()  # the indices of the columns that are ignored as identifiers

    @property
    def column_keys(self) -> Sequence[Hashable]:
        """The column names, or the column indices if there are no names."""
        return self.names or range(len(self.features))

    @property
    def identifier_keys(self) -> list[Hashable]:
        return [self.column_keys[index] for index in self.identifier_indices]

    @property
    def category_counts(self) -> NDArray[np.int32]:
        """The number of categories of each feature, or zero if it is not a CategoricalFeature."""
        counts = [len(x.categories) if isinstance(x, CategoricalFeature) else 0 for x in self.features]
        return np.array(counts, np.int32)

    @cached_property
    def converted_indices(self) -> list[int]:
        """The indices of the features that are not plain numbers, and so cannot be read in place from an array."""
        return [i for i, x in enumerate(self.features) if x is not NUMBER_FEATURE and x != NUMBER_FEATURE]

    def open_table(self, X: Any) -> InputTable:
        """Return the X of a prediction call as an InputTable."""
        if isinstance(X, dict) and self.names and all(name in X for name in self.names):
            X = {name: X[name] for name in self.names}  # the other entries need not be valid columns
        return open_table(X)

    def encode(self, table: InputTable, model_name: str, rows: RowIndices = None) -> FeatureMatrix:
        """Return the encoded matrix of `rows` (None for all). The values of other rows are not checked."""
        keys = self.match_columns(table, model_name)
        if table.sparse is not None:
            arrays = {i: self.encode_feature(table, i, i) for i in self.converted_indices}
            matrix = self.build_matrix(replace_sparse_columns(table.sparse, arrays))
        elif (array := table.numeric_array) is not None and not self.converted_indices:
            matrix = FeatureMatrix([array])
        else:
            return self.build_matrix([self.encode_feature(table, key, i, rows) for i, key in enumerate(keys)])
        return matrix if rows is None else matrix.take(rows)

    def encode_feature(self, table: InputTable, key: Any, index: int, rows: RowIndices = None) -> NDArray[Any]:
        """Encode the column `key` of `table` as the feature `index`."""
        feature = self.features[index]
        if feature is None or columns.is_all_missing(column := table.read_column(key).take(rows)):
            missing = MISSING_CODE if isinstance(feature, CategoricalFeature) else np.nan
            return np.broadcast_to(missing, table.shape[0] if rows is None else len(rows))
        return feature.encode(column, table.describe_column(key))

    def match_columns(self, table: InputTable, model_name: str) -> Sequence[Any]:
        """Return each feature's column key in `table`: matched by name if both have names, and otherwise by index."""
        if self.names is not None and table.series is not None:
            if missing := [name for name in self.names if name not in table.series]:
                omitted = f" and {len(missing) - 10} more" if len(missing) > 10 else ""
                remedy = "Add or rename them."
                if any(f"_{index}" in table.series for index in range(table.shape[1])):
                    remedy += " itertuples renames columns that are not Python identifiers; pass the dataframe itself."
                raise ValueError(f"X is missing columns seen in fit: {missing[:10]}{omitted}. {remedy}")
            return self.names
        if table.shape[1] != len(self.features):
            raise ValueError(
                f"X has {table.shape[1]} features, but {model_name} is expecting {len(self.features)} "
                "features as input. Pass the same columns as in fit, in the same order."
            )
        return [*table.series] if table.series else range(len(self.features))

    def build_matrix(self, blocks: list[Any]) -> FeatureMatrix:
        """Return the matrix of these encoded columns or blocks of columns."""
        converted = ((i, self.features[i]) for i in self.converted_indices)
        return FeatureMatrix(blocks, {i: len(x.categories) for i, x in converted if isinstance(x, CategoricalFeature)})


def find_column_indices(items: Iterable[Any], column_keys: Sequence[Hashable], parameter: str) -> list[int]:
    """Return the index of each item, which is a column name or else a possibly negative index."""
    column_count = len(column_keys)
    index_map = dict(zip(column_keys, range(column_count), strict=True))
    indices = []
    for item in items:
        if isinstance(item, Hashable) and item in index_map:
            indices.append(index_map[item])
        elif isinstance(item, Integral) and -column_count <= int(item) < column_count:
            indices.append(int(item) % column_count)
        else:
            raise ValueError(f"{parameter} contains {item!r}, which is neither a column name nor a column index of X.")
    return indices


def check_time_zone(actual: str | None, expected: str | None, input_name: str) -> None:
    """Raise ValueError if one time zone is None and the other is not UTC, since a naive date may be local time."""
    if bool(actual) != bool(expected) and (actual or expected) not in UTC_NAMES:
        raise ValueError(
            f"{input_name} has the time zone {actual}, but its time zone in fit was {expected}. Pass dates with a time "
            "zone in both fit and predict, or in neither."
        )


def _create_kind_error(input_name: str, actual: ValueKind, example: Any, expected: Iterable[ValueKind]) -> ValueError:
    fit_kinds = " and ".join(sorted(kind.value for kind in expected))
    return ValueError(
        f"{input_name} contains {actual.value}, but in fit it contained {fit_kinds}. Convert values like {example!r}."
    )
