"""Bin edges are weighted quantiles of a feature, and a BinnedMatrix assigns each value to its bin."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treecore._core.data.bin_edges import find_bin_edges
from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._core.data.feature_matrix import MISSING_CODE, FeatureMatrix


def find_column_edges(x, weights=None, max_bins=255):
    return find_bin_edges(FeatureMatrix([x]), weights, max_bins, thread_count=1)[0]


@pytest.mark.parametrize("row_count", [100, 10_000])
def test_low_cardinality_feature_has_edges_at_midpoints(rng, row_count):
    x = rng.choice([-np.inf, -1, -0.0, 0, 4, np.inf, np.nan], row_count)
    assert_array_equal(find_column_edges(x), [-np.inf, -0.5, 2, 4])


def test_value_in_one_of_a_million_rows_gets_separate_bin():
    x = np.zeros(1_000_000, np.int8)
    x[[5, 777_777]] = [1, 2]
    assert_array_equal(find_column_edges(x), [0.5, 1.5])


@pytest.mark.parametrize("row_count", [5000, 300_000])
def test_bins_have_approximately_equal_counts(rng, row_count):
    x = np.sort(rng.lognormal(0, 3, row_count))
    counts = np.bincount(np.searchsorted(find_column_edges(x, max_bins=50), x))
    assert len(counts) == 50
    assert abs(counts / counts.mean() - 1).max() < 0.02


def test_dominant_value_gets_exactly_one_exclusive_bin(rng):
    """About 5,000 values are nonzero, and they are divided evenly among the other 20 bins."""
    x = rng.normal(size=50_000) * (rng.random(50_000) < 0.1)
    edges = find_column_edges(x, max_bins=21)
    bins = np.searchsorted(edges, x)
    assert_array_equal(bins == np.searchsorted(edges, 0), x == 0)
    assert bins.max() == 20
    assert np.bincount(bins[x != 0]).max() < 1.3 * 5000 / 20


@pytest.mark.parametrize("row_count", [900, 6000])
def test_integer_weights_give_same_edges_as_shuffled_repeated_rows(rng, row_count):
    x = rng.normal(size=row_count).round(2)
    weights = rng.integers(1, 9, row_count)
    expected = find_column_edges(rng.permutation(x.repeat(weights)), max_bins=40)
    assert_array_equal(find_column_edges(x, weights.astype(float), max_bins=40), expected)


@pytest.mark.parametrize("max_bins", [2, 17, 255, 256, 1000])
def test_bins_match_searchsorted_and_missing_values_get_last_bin(rng, max_bins):
    X = rng.normal(size=(3001, 4))
    X[rng.random(X.shape) < 0.1] = np.nan
    X[:2] = [[np.inf], [-np.inf]]
    edges = find_bin_edges(FeatureMatrix([X]), None, max_bins, thread_count=2)
    binned_matrix = BinnedMatrix(FeatureMatrix([X]), edges, 1, 2)
    for feature, x in enumerate(X.T):
        assert len(edges[feature]) == max_bins - 1
        expected = np.where(np.isnan(x), max_bins, np.searchsorted(edges[feature], x))
        assert_array_equal(binned_matrix.read_column(feature), expected)


def test_infrequent_categories_are_merged_into_one_bin():
    min_category_rows = 2  # Categories 0 and 2 have only one row each.
    matrix = FeatureMatrix([np.array([0, 1, 1, 2, 3, 3, MISSING_CODE])], category_counts={0: 4})
    binned_matrix = BinnedMatrix(matrix, [np.zeros(0)], min_category_rows, 1)
    assert_array_equal(binned_matrix.read_column(0), [2, 0, 0, 2, 1, 1, 3])
