"""The public binning kernels match NumPy and the binning of gradient boosting."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treecore import kernels
from treecore._core.data.bin_edges import find_bin_edges
from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._core.data.feature_matrix import FeatureMatrix


# Up to 4,096 distinct values are counted exactly. A feature with more is summarized from a sample of the rows.
@pytest.mark.parametrize("row_count", [1, 2, 300, 4096, 4097, 9000, 140_000])
@pytest.mark.parametrize("max_bins", [2, 40, 255])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_edges_and_bins_match_gradient_boosting(rng, row_count, max_bins, is_weighted):
    integer_columns = [rng.integers(0, 9, row_count), np.arange(row_count) % 4096, np.arange(row_count) % 4097]
    dense_column = rng.normal(size=row_count)
    sparse_column = rng.normal(size=row_count) * (rng.random(row_count) < 0.3)
    X = np.column_stack([dense_column, sparse_column, *integer_columns])
    X[rng.random(X.shape) < 0.02] = np.nan
    X[rng.random(row_count) < 0.01, 0] = np.inf
    X[rng.random(row_count) < 0.01, 0] = -np.inf
    weights = rng.lognormal(size=row_count) if is_weighted else None
    boosting_edges = find_bin_edges(FeatureMatrix([X]), weights, max_bins, 1)
    boosting_bins = BinnedMatrix(FeatureMatrix([X]), boosting_edges, 1, 1)

    edges = kernels.find_edges(X, max_bins=max_bins, weights=weights)
    bins = kernels.bin_values(X, edges)

    for feature, x in enumerate(X.T):
        padding = np.full(256 - len(boosting_edges[feature]), np.inf)
        assert_array_equal(edges[feature], np.concatenate([boosting_edges[feature], padding]))
        is_missing = np.isnan(x)
        assert_array_equal(bins[:, feature], np.where(is_missing, kernels.GAP_BIN, boosting_bins.read_column(feature)))
        assert_array_equal(bins[~is_missing, feature], np.searchsorted(edges[feature], x[~is_missing]))


@pytest.mark.parametrize(("weights", "expected_first_edge"), [([1, 0, 1], 2), ([0, 0, 0], np.inf)])
def test_rows_with_zero_weight_do_not_affect_edges(weights, expected_first_edge):
    (edges,) = kernels.find_edges(np.array([[0], [1], [4]]), weights=weights)
    assert edges[0] == expected_first_edge
    assert_array_equal(edges[1:], np.full(255, np.inf))
