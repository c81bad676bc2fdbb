"""HistogramBuilder sums quantized gradients and hessians without bias or overflow.

In the packed format, one 64-bit word holds all sums of a bin. The wide format is more precise, and uses two words.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.histogram.histogram_builder import HistogramBuilder

ROW_COUNT = 40_000  # This is more than one shard holds.
# The root is split on feature 0. This has an entry for each of its 8 values, and one for missing values.
BIN_GOES_LEFT = np.uint8([0, 1, 1, 0, 0, 0, 0, 0, 0])


def get_cardinalities(feature_count):
    """Return the number of distinct values of each feature.

    The bins of feature 1 need more than one byte, and the features with 5 or 8 values share bytes.
    """
    return [8, 700, 255] + [5] * (feature_count - 3)


def build_split_histograms(X, gradients, hessians, thread_count=1, l2_per_row=0):
    """Return the quantization scales, and the histograms of the root and its children. Each value of X is a bin."""
    edges = [np.arange(cardinality - 1) + 0.5 for cardinality in get_cardinalities(X.shape[1])]
    matrix = BinnedMatrix(FeatureMatrix([X]), edges, 1, 1)
    builder = HistogramBuilder(matrix, weights=None, max_leaves=2, thread_count=thread_count, l2_per_row=l2_per_row)
    return builder.build_split_histograms(gradients, hessians, feature=0, goes_left=BIN_GOES_LEFT)


def sum_by_bin(X, values):
    """Return the concatenated histograms of all features, each of which ends with the bin for missing values."""
    cardinalities = get_cardinalities(X.shape[1])
    return np.concatenate(
        [np.bincount(x, values, minlength=cardinality + 1) for x, cardinality in zip(X.T, cardinalities, strict=True)]
    )


@pytest.mark.parametrize("feature_count", [3, 77, 203])  # The last needs more than one cache line for each row.
@pytest.mark.parametrize(
    ("hessian_distribution", "expected_is_packed"), [("constant", True), ("uniform", True), ("heavy-tailed", False)]
)
def test_histograms_match_bincount_within_quantization_noise(
    rng, feature_count, hessian_distribution, expected_is_packed
):
    X = rng.integers(0, get_cardinalities(feature_count), (ROW_COUNT, feature_count))
    hessians = {
        "constant": None,
        "uniform": rng.uniform(0, 0.25, ROW_COUNT),
        "heavy-tailed": rng.lognormal(0, 4, ROW_COUNT),
    }[hessian_distribution]
    gradients = rng.normal(size=ROW_COUNT)

    scales, (root, left, right) = build_split_histograms(X, gradients, hessians, thread_count=3)

    assert scales["is_packed"] == expected_is_packed
    assert_array_equal(root, left + right)
    # The first word of a bin is its gradient sum. The second has its hessian sum, above `count_bits` bits of row count.
    gradient_sums = left[:, 0]
    hessian_sums, counts = np.divmod(left[:, 1].view(np.uint64), 1 << scales["count_bits"])
    rows = BIN_GOES_LEFT[X[:, 0]] == 1
    expected_gradient_sums = sum_by_bin(X[rows], gradients[rows]) * scales["gradient"]
    expected_hessian_sums = sum_by_bin(X[rows], None if hessians is None else hessians[rows]) * scales["hessian"]
    assert_array_equal(counts, sum_by_bin(X[rows], None))
    tolerances = 2.5 * np.sqrt(counts)  # This is at least five standard deviations of unbiased stochastic rounding.
    assert (abs(gradient_sums - expected_gradient_sums) <= tolerances).all()
    assert (abs(hessian_sums - expected_hessian_sums) <= tolerances).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_maximum_values_in_one_bin_do_not_overflow_packed_word(sign):
    ones = np.ones(ROW_COUNT)
    scales, (root, _, _) = build_split_histograms(np.zeros((ROW_COUNT, 3), int), sign * ones, ones)
    gradient_word, hessian_and_count_word = root[0].tolist()
    assert scales["is_packed"]
    assert gradient_word == sign * ROW_COUNT * scales["gradient"]
    assert hessian_and_count_word == (int(ROW_COUNT * scales["hessian"]) << scales["count_bits"]) + ROW_COUNT


@pytest.mark.parametrize(
    ("typical_hessian", "l2_per_row", "expected_is_packed"),
    [(1e-5, 0, False), (1e-5, 0.05, True), (0.25, 0.05, False), (0.25, 1e6, False)],
)
def test_l2_regularization_allows_packing_for_small_hessians_but_not_for_gradient_outlier(
    typical_hessian, l2_per_row, expected_is_packed
):
    gradients = np.full(ROW_COUNT, 1e-5)
    gradients[0] = 1
    hessians = np.full(ROW_COUNT, typical_hessian)
    hessians[0] = 0.25
    scales, _ = build_split_histograms(np.zeros((ROW_COUNT, 3)), gradients, hessians, l2_per_row=l2_per_row)
    assert scales["is_packed"] == expected_is_packed
