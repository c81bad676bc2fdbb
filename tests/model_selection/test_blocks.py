"""Folds consist of contiguous blocks of rows, are stratified, and keep duplicate rows and groups together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from treecore._core.data.duplicate_rows import hash_rows, sum_log_frequencies
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._data.dataset import read_classification_dataset, read_regression_dataset
from treecore._model_selection.blocks import assign_folds


def assign_five_folds(X, y, groups=None, is_classification=False):
    if is_classification:
        dataset = read_classification_dataset(X, y, None, None, None)
    else:
        dataset = read_regression_dataset(X, y, None, None)
    return assign_folds(dataset, 5, 0.2, groups, 2)


def count_folds_per_key(keys, folds):
    return pd.Series(folds).groupby(keys).nunique()


@pytest.fixture(params=[np.asarray, sparse.csc_array], ids=["dense", "sparse"])
def container(request):
    return request.param


@pytest.fixture(
    params=[np.arange(3000), np.arange(0, 3000, 2), np.arange(3000)[::-1]], ids=["all", "alternate", "reversed"]
)
def discrete_data(request, rng, container):
    """Return a FeatureMatrix of selected rows, and their values with one representation each for zero and NaN."""
    rows = request.param
    X = rng.choice([0.0, -0.0, 0.0, 1.5, -2.0, np.nan, -np.nan, np.inf], (3000, 4))
    return FeatureMatrix([container(X)]).take(rows), np.nan_to_num(X[rows], nan=7) + 0.0


def test_row_hashes_are_equal_only_for_equal_rows(discrete_data):
    matrix, values = discrete_data
    row_codes = np.unique(values, axis=0, return_inverse=True)[1]
    assert_array_equal(pd.factorize(hash_rows(matrix, 2))[0], pd.factorize(row_codes)[0])


def test_sum_log_frequencies_matches_numpy(discrete_data):
    matrix, values = discrete_data
    expected = sum(np.log2((column[:, None] == column).mean(axis=1)) for column in values.T)
    assert_allclose(sum_log_frequencies(matrix), expected)


def test_folds_are_25_contiguous_blocks_and_first_fold_has_last_rows(rng):
    folds = assign_five_folds(rng.normal(size=(1000, 2)), rng.normal(size=1000))
    assert_array_equal(folds, np.tile([4, 3, 2, 1, 0], 5).repeat(40))


@pytest.mark.parametrize("row_count", [5, 6, 19, 24, 26, 101, 1234])
def test_fold_sizes_differ_by_at_most_one(rng, row_count):
    folds = assign_five_folds(rng.normal(size=(row_count, 2)), rng.normal(size=row_count))
    assert np.ptp(np.bincount(folds, minlength=5)) <= 1


@pytest.mark.parametrize("is_classification", [False, True], ids=["regression", "classification"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_shuffled_duplicate_rows_are_in_same_fold(rng, container, is_classification):
    X, y = rng.normal(size=(300, 3)), rng.integers(0, 2, 300)
    source_rows = rng.integers(0, 300, 1500)
    folds = assign_five_folds(container(X[source_rows]), y[source_rows], is_classification=is_classification)
    assert count_folds_per_key(source_rows, folds).max() == 1
    assert len(np.unique(folds)) == 5


def test_integer_weights_and_repeated_rows_get_same_folds(rng):
    X, y = rng.normal(size=(200, 3)), rng.normal(size=200)
    weights = rng.integers(1, 4, 200)
    weighted_folds = assign_folds(read_regression_dataset(X, y, weights, None), 5, 0.2, None, 1)
    assert_array_equal(assign_five_folds(X.repeat(weights, 0), y.repeat(weights)), weighted_folds.repeat(weights))


def test_rows_that_coincide_because_of_low_cardinality_are_not_treated_as_duplicates(rng):
    codes = rng.integers(0, 40, 4000)
    assert count_folds_per_key(codes, assign_five_folds(codes[:, None], codes % 7)).min() == 5


def test_rows_with_equal_features_and_different_targets_are_not_treated_as_duplicates(rng):
    codes = rng.integers(0, 40, 4000)
    folds = assign_five_folds(rng.normal(size=(40, 6))[codes], rng.integers(0, 2, 4000), is_classification=True)
    assert count_folds_per_key(codes, folds).min() == 5


def test_rows_of_one_group_are_in_same_fold_when_groups_are_interleaved(rng):
    groups = rng.integers(0, 50, 1000).astype(np.int32)
    folds = assign_five_folds(rng.normal(size=(1000, 2)), rng.integers(0, 3, 1000), groups, is_classification=True)
    assert count_folds_per_key(groups, folds).max() == 1


@pytest.mark.parametrize("class_sizes", [[500, 500], [970, 30], [40] * 25, [900, 95, 5]])
def test_folds_are_stratified_when_rows_are_sorted_by_class(rng, class_sizes):
    y = np.arange(len(class_sizes)).repeat(class_sizes)
    folds = assign_five_folds(rng.normal(size=(1000, 2)), y, is_classification=True)
    fractions = pd.crosstab(y, folds, normalize="index")
    assert fractions.shape == (len(class_sizes), 5)
    assert fractions.min(axis=None) >= 0.1
    assert fractions.max(axis=None) <= 0.4


@pytest.mark.parametrize("sign", [1, -1])
def test_every_fold_covers_target_range_when_rows_are_sorted_by_target(rng, sign):
    folds = assign_five_folds(rng.normal(size=(1000, 2)), sign * np.sort(rng.normal(size=1000)))
    assert count_folds_per_key(np.arange(1000) // 20, folds).min() == 5
