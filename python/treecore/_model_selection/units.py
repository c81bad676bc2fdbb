"""Detection of validation units: the sets of rows that must be on the same side of every train-validation split."""

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.duplicate_rows import hash_rows, sum_log_frequencies
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._data.dataset import Dataset

# If merging duplicates would leave fewer units than this, duplicates are not merged. A model of so few distinct rows
# acts as a lookup table, and new data repeats the training rows.
_MIN_DISTINCT_ROWS = 20
_MAX_REPLICATE_COUNT = 10  # up to this many equal rows with different targets count as measurements of one subject


def find_units(
    dataset: Dataset, groups: NDArray[np.int32] | None, counter_features: list[int], thread_count: int
) -> NDArray[np.intp]:
    """Return, for each row, the index of the first row of its unit.

    A unit is one of the user's `groups` if there are any. Otherwise it is a query or a row, with all of its duplicates.
    `counter_features` lists the features that increase or decrease strictly with the row index, such as a row number
    (see row_order.py). They are ignored when rows are compared, because they would make every row distinct.
    """
    if dataset.query_codes is None:
        if groups is None:
            return _find_duplicate_rows(dataset, counter_features, thread_count)
        return _find_first_occurrences(groups)
    query_starts = _find_first_occurrences(dataset.query_codes)
    if groups is not None:
        return _find_first_occurrences(groups[query_starts])
    query_hashes = np.zeros(len(dataset.y), np.uint64)
    np.add.at(query_hashes, query_starts, hash_rows(dataset.matrix, thread_count))
    has_relevant_row = np.bincount(query_starts, dataset.y[:, 0] > 0, len(dataset.y)) > 0
    unit_starts = _find_first_occurrences((query_hashes + has_relevant_row)[query_starts])
    return unit_starts if _count_units(unit_starts) >= _MIN_DISTINCT_ROWS else query_starts


def _find_duplicate_rows(dataset: Dataset, counter_features: list[int], thread_count: int) -> NDArray[np.intp]:
    """Return, for each row, the index of the first row that it duplicates, or its own index.

    Rows with equal features are duplicates, unless they are separate observations whose feature values would recur in
    new data. Holding those out together would hide what the model learns about them. There are two such cases:

    - `is_separate_observation`: more than _MAX_REPLICATE_COUNT rows have these features, and their targets differ.
    - `is_expected_by_chance`: `p * row_count > 1`, with row_count rounded up to the next larger power of two. `p` is
      the product over the features of the fraction of rows that have the row's value, so `p * row_count` is the
      expected number of such rows if the features were statistically independent.
    """
    matrix = dataset.matrix
    for feature in counter_features:
        matrix = matrix.with_constant_feature(feature, 0)
    rows = np.arange(len(dataset.y))
    hashes = hash_rows(matrix, thread_count)
    sorted_hashes = np.sort(hashes)
    if (sorted_hashes[1:] != sorted_hashes[:-1]).all():
        return rows
    first_rows = _find_first_occurrences(hashes)
    target_hashes = hash_rows(FeatureMatrix([dataset.y]), thread_count)
    has_different_targets = np.bincount(first_rows, target_hashes != target_hashes[first_rows], len(rows)) > 0
    is_separate_observation = has_different_targets & (
        np.bincount(first_rows, minlength=len(rows)) > _MAX_REPLICATE_COUNT
    )
    is_expected_by_chance = sum_log_frequencies(matrix) + len(rows).bit_length() > 0
    unit_starts = np.where(is_separate_observation[first_rows] | is_expected_by_chance, rows, first_rows)
    return unit_starts if _count_units(unit_starts) >= _MIN_DISTINCT_ROWS else rows


def _find_first_occurrences(keys: NDArray[np.integer]) -> NDArray[np.intp]:
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(first_rows[inverse], np.intp)


def _count_units(unit_starts: NDArray[np.intp]) -> int:
    return int(np.count_nonzero(unit_starts == np.arange(len(unit_starts))))
