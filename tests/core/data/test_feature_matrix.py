"""A FeatureMatrix reads arrays of any real dtype and memory layout, and rejects invalid input."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treecore._core.data.feature_matrix import MAX_ROW_COUNT, MISSING_CODE, UNKNOWN_CODE, FeatureMatrix


def make_unaligned(array):
    unaligned = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    unaligned[:] = array
    return unaligned


def slice_with_negative_strides(array):
    return array[::-2, ::-1]


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g"])
@pytest.mark.parametrize("byte_order", ["<", ">"], ids=["little-endian", "big-endian"])
@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, make_unaligned, slice_with_negative_strides])
def test_read_column_supports_every_dtype_and_layout(rng, dtype, byte_order, convert):
    minimum = 0 if dtype.startswith("u") else -100
    X = convert(rng.uniform(minimum, 100, (50, 3)).astype(np.dtype(dtype).newbyteorder(byte_order)))
    X.flags.writeable = False
    rows = rng.integers(0, len(X), 9)
    matrix = FeatureMatrix([X])
    nested_subset = matrix.take(rows).take([4, 1])
    for feature in range(3):
        assert_array_equal(matrix.read_column(feature), X[:, feature].astype(float))
        assert_array_equal(nested_subset.read_column(feature), X[rows[[4, 1]], feature].astype(float))


def test_read_column_converts_every_float16_value():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_array_equal(FeatureMatrix([values]).read_column(0), values.astype(float))


def test_category_codes_out_of_range_are_read_as_unknown():
    matrix = FeatureMatrix([np.array([0, 2, MISSING_CODE, UNKNOWN_CODE, 3, -9])], category_counts={0: 3})
    assert_array_equal(matrix.read_column(0), [0, 2, np.nan, UNKNOWN_CODE, UNKNOWN_CODE, UNKNOWN_CODE])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        pytest.param([], "needs a row and a feature", id="no arrays"),
        pytest.param([np.zeros(0)], "needs a row and a feature", id="no rows"),
        pytest.param([np.zeros((3, 0))], "needs a row and a feature", id="no features"),
        pytest.param([np.zeros(3), np.zeros(4)], "Expected 3 rows", id="unequal lengths"),
        pytest.param([np.zeros(3, complex)], "dtype complex128", id="complex"),
        pytest.param([np.broadcast_to(0.0, MAX_ROW_COUNT + 1)], "at most", id="too many rows"),
    ],
)
def test_invalid_arrays_raise(arrays, message):
    with pytest.raises(ValueError, match=message):
        FeatureMatrix(arrays)


@pytest.mark.parametrize(("category_counts", "message"), [({1: 2}, "feature index"), ({0: -5}, "non-negative")])
def test_invalid_category_counts_raise(category_counts, message):
    with pytest.raises(ValueError, match=message):
        FeatureMatrix([np.zeros(3)], category_counts)


@pytest.mark.parametrize("row", [3, -1])
def test_take_rejects_row_out_of_range(row):
    with pytest.raises(ValueError, match="indices from 0 to 2"):
        FeatureMatrix([np.zeros(3)]).take([row])


def test_read_column_rejects_feature_out_of_range():
    with pytest.raises(ValueError, match="feature index"):
        FeatureMatrix([np.zeros(3)]).read_column(1)
