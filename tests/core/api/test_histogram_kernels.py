"""The public histogram kernels match sums computed with NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from treecore import kernels


def build_reference_histogram(bins, row_values, rows):
    """Sum `row_values`, of shape (row_count, sum_count), by feature and bin. `rows` is None for all rows."""
    if rows is not None:
        bins, row_values = bins[rows], row_values[rows]
    histogram = np.zeros((bins.shape[1], 256, row_values.shape[1]))
    for feature, column in enumerate(bins.T):
        np.add.at(histogram[feature], column, row_values)
    return histogram


@pytest.mark.parametrize("row_count", [0, 1, 47, 1024, 2500])
@pytest.mark.parametrize("feature_count", [0, 1, 9, 64, 131])
@pytest.mark.parametrize("row_selection", ["all", "repeated indices", "mask", "empty"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_gradient_and_class_histograms_match_numpy(rng, row_count, feature_count, row_selection, is_weighted):
    bins = rng.integers(0, 256, (row_count, feature_count), np.uint8)
    classes = rng.integers(0, 5, row_count)
    gradients = rng.normal(size=row_count)
    random_weights = rng.random(row_count) * (rng.random(row_count) < 0.9)
    rows = {
        "all": None,
        "repeated indices": rng.integers(0, max(row_count, 1), 2 * row_count),
        "mask": rng.random(row_count) < 0.3,
        "empty": [],
    }[row_selection]
    weights = random_weights if is_weighted else None
    effective_weights = random_weights if is_weighted else np.ones(row_count)

    gradient_values = np.column_stack([gradients, effective_weights, np.ones(row_count)])
    assert_array_equal(
        kernels.gradient_histogram(bins, gradients, hessians=weights, rows=rows),
        build_reference_histogram(bins, gradient_values, rows),
    )
    # The sixth class has no rows. Unlike a gradient histogram, a class histogram does not count rows of zero weight.
    class_values = np.column_stack([np.eye(6)[classes] * effective_weights[:, None], effective_weights > 0])
    assert_array_equal(
        kernels.class_histogram(bins, classes, 6, weights=weights, rows=rows),
        build_reference_histogram(bins, class_values, rows),
    )


@pytest.fixture
def histograms(rng):
    """Return the histograms of a parent, its child and the child's sibling."""
    bins = rng.integers(0, 8, (900, 3))
    gradients = rng.normal(size=900)
    is_in_child = bins[:, 0] < 4
    parent = kernels.gradient_histogram(bins, gradients)
    # The reversed order gives the child's sums a different rounding error from the parent's.
    child = kernels.gradient_histogram(bins, gradients, rows=np.flatnonzero(is_in_child)[::-1])
    sibling = kernels.gradient_histogram(bins, gradients, rows=~is_in_child)
    return np.array([parent, child, sibling])


def test_subtraction_gives_sibling_with_exactly_zero_empty_bins(histograms):
    parent, child, sibling = histograms
    assert_allclose(kernels.subtract_histogram(parent, child), sibling, rtol=1e-10, atol=0)


@pytest.mark.parametrize("out_index", [0, 1], ids=["parent", "child"])
def test_subtraction_can_overwrite_either_input(histograms, out_index):
    parent, child, _ = histograms
    expected = kernels.subtract_histogram(parent, child)
    assert_array_equal(kernels.subtract_histogram(parent, child, out=histograms[out_index]), expected)
