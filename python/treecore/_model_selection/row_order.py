"""Detection, from a sample of adjacent rows, of the features that are correlated with the row order."""

from typing import NamedTuple

import numpy as np

from treecore._data.dataset import Dataset
from treecore._data.scalars import ValueKind
from treecore._data.schema import CategoricalFeature, NumericFeature
from treecore._utils.arrays import FloatArray

_SAMPLED_PAIR_COUNT = 512
_MAX_FEATURE_COUNT = 2048  # each feature takes a few NumPy calls, which would dominate the fit of a wide sparse matrix
# nearer_count is the number of sampled rows whose value is nearer to that of the next row than to that of a random row,
# and farther_count is the opposite. With untied_count as their sum, a feature is autocorrelated if
# nearer_count - farther_count exceeds both _MIN_EXCESS_FRACTION * untied_count (70% nearer against 30% farther) and
# _MIN_STANDARD_DEVIATIONS * sqrt(untied_count) (a sign test).
_MIN_EXCESS_FRACTION = 0.4
_MIN_STANDARD_DEVIATIONS = 3


class RowOrder(NamedTuple):
    """The features that are correlated with the row order."""

    counter_features: list[int]  # the strictly monotonic numeric features, such as a row number
    # A feature by which the rows are sorted, provided that no unsorted feature is autocorrelated. The rows are then
    # independent given their features, and contiguous validation blocks (see blocks.py) would only hide whole
    # ranges of this feature from training.
    sort_key: int | None


def analyze_row_order(dataset: Dataset) -> RowOrder:
    """Return the counter features and the sort key. Rows sorted by a date are a time series, and have no sort key."""
    row_count = len(dataset.y)
    if row_count < 2 or dataset.matrix.feature_count > _MAX_FEATURE_COUNT:
        return RowOrder([], None)
    rows = np.linspace(0, row_count - 2, min(_SAMPLED_PAIR_COUNT, row_count - 1)).astype(np.intp)
    sample = dataset.matrix.take(np.concatenate([rows, rows + 1]))
    permutation = np.random.PCG64(0).random_raw(len(rows)).argsort()
    counter_features, sort_keys = [], []
    has_dependent_rows = False
    for index, feature in enumerate(dataset.schema.features):
        # nan_to_num makes infinities finite, and the division keeps differences from overflowing.
        values, next_values = np.split(np.nan_to_num(sample.read_column(index), nan=np.nan) / 4, 2)
        is_categorical = isinstance(feature, CategoricalFeature)
        if not _is_autocorrelated(values, next_values, values[permutation], is_categorical):
            continue
        is_sorted = _is_sorted(values[~np.isnan(values)], is_categorical)
        if isinstance(feature, NumericFeature) and feature.kind is not ValueKind.NUMBER:
            has_dependent_rows |= is_sorted  # an unsorted date restarts for each sort key value, as in panel data
        elif is_sorted:
            sort_keys.append(index)
            if not is_categorical and (values != next_values).all():
                counter_features.append(index)
        else:
            has_dependent_rows = True
    return RowOrder(counter_features, sort_keys[0] if sort_keys and not has_dependent_rows else None)


def _is_autocorrelated(
    values: FloatArray, next_values: FloatArray, random_values: FloatArray, is_categorical: bool
) -> bool:
    to_next, to_random = abs(values - next_values), abs(values - random_values)
    if is_categorical:
        to_next, to_random = np.sign(to_next), np.sign(to_random)
    nearer_count, farther_count = np.count_nonzero(to_next < to_random), np.count_nonzero(to_next > to_random)
    untied_count = nearer_count + farther_count
    min_excess = max(_MIN_EXCESS_FRACTION * untied_count, _MIN_STANDARD_DEVIATIONS * untied_count**0.5)
    return bool(nearer_count - farther_count > min_excess)


def _is_sorted(values: FloatArray, is_categorical: bool) -> bool:
    """Return whether numeric values are monotonic, or whether each category forms one run."""
    differences = np.diff(values)
    if is_categorical:
        return bool(np.count_nonzero(differences) < len(np.unique(values)))
    return bool((differences >= 0).all() or (differences <= 0).all())
