"""Counts the rows of each category of a column, and decides from the counts whether the values can be categories."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treecore._data import scalars
from treecore._data.columns import Column

SMALL_CATEGORY_COUNT = 20  # up to this many distinct values are always accepted as categories
_MAX_RARE_ROW_COUNT = 5  # a category with at most this many rows is rare
_MIN_RARE_FRACTION_OF_IDENTIFIERS = 0.9  # not 1, because some identifiers repeat, such as a family's ticket number
_MEDIAN_TOLERANCE = 1e-9  # a relative tolerance, so that neither weight scale nor summation order breaks a tie


@dataclass(frozen=True)
class CategoryCounts:
    """The distinct non-missing values of a column and their row counts. A declared category may have no rows."""

    categories: list[Any]
    row_counts: NDArray[np.intp]
    weights: NDArray[np.float64]  # the total sample weight of each category if `is_ordered`; otherwise its row count
    time_zone: str | None
    is_declared: bool  # whether the column has a categorical dtype; `categories` is then in the order of the dtype
    is_ordered: bool  # whether that dtype is ordered

    def extend(self, categories: list[Any], row_counts: NDArray[np.intp], weights: NDArray[np.float64]) -> Self:
        """Return the counts with more rows added. `categories` may have duplicates and missing values."""
        values = self.categories + categories
        keys = scalars.get_category_keys(values)
        row_counts = np.append(self.row_counts, row_counts)
        weights = np.append(self.weights, weights)
        if len({*keys, None}) <= len(keys):  # there is a duplicate or a missing value
            values_by_key = dict(zip(keys, values, strict=True))
            values_by_key.pop(None, None)
            code_map = {key: code for code, key in enumerate(values_by_key)}
            values = [*values_by_key.values()]
            codes = [code_map.get(key, len(values)) for key in keys]
            row_counts = np.bincount(codes, row_counts)[: len(values)].astype(np.intp)
            weights = np.bincount(codes, weights)[: len(values)].astype(np.float64)
        return replace(self, categories=values, row_counts=row_counts, weights=weights)

    def reorder(self, categories: list[Any]) -> Self:
        """Return the counts in the order of `categories`, a superset of `self.categories` without duplicates."""
        zeros = np.zeros(len(categories), np.intp)
        empty = replace(self, categories=categories, row_counts=zeros, weights=zeros.astype(np.float64))
        return empty.extend(self.categories, self.row_counts, self.weights)

    def find_median_position(self) -> int:
        """Return the position of the weighted median category."""
        cumulative_weights = self.weights.cumsum()
        return int(np.searchsorted(cumulative_weights, cumulative_weights[-1] * (0.5 - _MEDIAN_TOLERANCE)))


def count_categories(column: Column, weights: NDArray[np.float64] | None, input_name: str) -> CategoryCounts:
    """Count the rows of each category of a dictionary-encoded column. `weights` has one value per row, or is None."""
    assert column.categories is not None
    is_ordered = column.get_ordered_categories is not None
    shifted_codes = np.add(column.values, 1, dtype=np.intp)  # a missing value has the code -1
    row_counts = np.bincount(shifted_codes, minlength=len(column.categories) + 1)[1:]
    total_weights: NDArray[Any] = row_counts
    if is_ordered and weights is not None:
        total_weights = np.bincount(shifted_codes, weights, len(column.categories) + 1)[1:]
    is_used = row_counts > 0
    categories = [*compress(column.categories, is_used.tolist())]
    time_zone = column.time_zone
    if not time_zone and scalars.ValueKind.DATE in scalars.find_kinds(categories):
        time_zone = scalars.find_time_zone(categories, input_name)
    counts = CategoryCounts([], np.zeros(0, np.intp), np.zeros(0), time_zone, column.is_declared, is_ordered)
    counts = counts.extend(categories, row_counts[is_used], total_weights[is_used].astype(np.float64))
    if column.get_ordered_categories is None:
        return counts
    return counts.reorder(scalars.find_unique(column.get_ordered_categories(), keep_order=True))


def has_high_cardinality(row_counts: NDArray[np.intp]) -> bool:
    """Return whether a column with these row counts has too many distinct values to use them as categories.

    That is the case if it has more than SMALL_CATEGORY_COUNT values, and the rows of the rare categories number more
    than (total row count - largest row count) / 2. The most frequent value is excluded because it is often a default.
    """
    if np.count_nonzero(row_counts) <= SMALL_CATEGORY_COUNT:
        return False
    return 2 * _count_rare_rows(row_counts) > int(row_counts.sum() - row_counts.max())


def is_identifier(row_counts: NDArray[np.intp], total_row_count: int) -> bool:
    """Return whether most rows have a unique value, and almost all non-missing values are rare."""
    if 2 * np.count_nonzero(row_counts == 1) <= total_row_count:
        return False
    return _count_rare_rows(row_counts) >= _MIN_RARE_FRACTION_OF_IDENTIFIERS * int(row_counts.sum())


def _count_rare_rows(row_counts: NDArray[np.intp]) -> int:
    return int(row_counts[row_counts <= _MAX_RARE_ROW_COUNT].sum())
