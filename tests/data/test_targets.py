"""Class labels, regression targets and weights are accepted in any container, and invalid ones are rejected."""

import datetime as dt
import enum
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc

X = np.arange(4.0)[:, None]
Color = enum.Enum("Color", "RED BLUE")
# The first label of each pair comes after the second in classes_.
LABEL_PAIRS = {
    "int": [7, -2],
    "int above float64 precision": [2**62 + 1, 2**62],
    "int above int64 range": [2**63 + 1, 1],
    "bool": [True, False],
    "float": [2.0, 1.0],
    "str": ["是", "否"],
    "bytes": [b"b", b"a"],
    "str and int": ["a", 1],
    "decimal": [Decimal("2.5"), Decimal(1)],
    "date": [dt.date(2021, 1, 1), dt.date(2020, 1, 1)],
    "enum": [Color.RED, Color.BLUE],
}


def make_decimals(values):
    return [*map(Decimal, values)]


@pytest.mark.parametrize("labels", LABEL_PAIRS.values(), ids=LABEL_PAIRS)
def test_predicted_labels_keep_value_and_type(labels):
    y = labels * 2
    model = tc.CARTClassifier().fit(X, y)
    predictions = model.predict(X).tolist()
    assert model.classes_.tolist() == labels[::-1]
    assert predictions == y
    assert [*map(type, predictions)] == [*map(type, y)]
    assert model.score(X, y) == 1
    assert model.score(X, y[::-1]) == 0


@pytest.mark.parametrize(
    "make_container", [np.array, pd.Series, pd.Categorical, pd.array, pd.DataFrame, pl.Series, pa.array, tuple]
)
@pytest.mark.parametrize("y", [[3, 1, 1, 2], ["c", "a", "a", "b"]], ids=["int", "str"])
def test_labels_are_accepted_in_any_container(make_container, y):
    model = tc.CARTClassifier().fit(X, make_container(y))
    assert model.predict(X).tolist() == y
    assert model.classes_.tolist() == sorted(set(y))


@pytest.mark.parametrize("dtype", ["int8", "uint64", ">i4", "float32", "U3", "datetime64[D]"])
def test_predicted_labels_keep_dtype_in_native_byte_order(dtype):
    y = np.array([120, 0, 0, 5]).astype(dtype)
    actual = tc.CARTClassifier().fit(X, y).predict(X)
    assert_array_equal(actual, y)
    assert actual.dtype == y.dtype.newbyteorder("=")


@pytest.mark.parametrize("make_container", [list, pd.Series, pd.array, pl.Series, pa.array, make_decimals])
def test_regression_targets_and_weights_are_accepted_in_any_container(make_container):
    model = tc.CARTRegressor(max_depth=1).fit(X, make_container([1, 3, 20, 20]), make_container([3, 1, 1, 1]))
    assert_allclose(model.predict(X), [1.5, 1.5, 20, 20])


@pytest.mark.parametrize(
    "make_categorical",
    [pd.Categorical, lambda values: pa.array(values).dictionary_encode()],
    ids=["pandas", "arrow"],
)
def test_non_integer_labels_are_accepted_in_categorical_dtype(make_categorical):
    y = [0.5, 1.5, 0.5, 1.5]
    assert tc.CARTClassifier().fit(X, make_categorical(y)).predict(X).tolist() == y


@pytest.mark.parametrize(("target", "expected"), [(0.1, 1), (0.2, 0)])
def test_r2_score_of_constant_target_is_one_if_exact_and_zero_otherwise(target, expected):
    model = tc.CARTRegressor().fit(X[:3], [0.1] * 3)
    assert model.score(X[:3], [target] * 3) == expected


def test_multiindex_rows_and_range_index_targets_are_aligned_by_position():
    frame = pd.DataFrame(X, index=pd.MultiIndex.from_product([[0, 1], [0, 1]]))
    assert_array_equal(tc.CARTRegressor().fit(frame, pd.Series([5, 6, 7, 8])).predict(frame), [5, 6, 7, 8])


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "expected"),
    [("balanced", [1, 2, 3, 4], [0.5, 0.5]), ({"b": 3}, [1, 1, 2, 2], [0.4, 0.6])],
    ids=["balanced", "dict"],
)
def test_class_weight_multiplies_sample_weight(class_weight, sample_weight, expected):
    # A constant feature gives a single leaf, whose probabilities are the weighted class frequencies.
    model = tc.CARTClassifier(class_weight=class_weight).fit(np.zeros((4, 1)), ["a", "a", "a", "b"], sample_weight)
    assert_allclose(model.predict_proba(X[:1]), [expected])


def test_class_with_zero_weight_has_zero_column_in_predict_proba(classifier_class):
    model = classifier_class(class_weight={2: 0}).fit(X, [0, 1, 0, 2])
    assert_allclose(model.predict_proba(X)[:, 2], 0, atol=1e-100)


@pytest.mark.parametrize(
    ("y", "params", "message"),
    [
        ([0.5, 1, 2, 3], {}, "continuous"),
        (["a", None, "b", "a"], {}, "missing .* row 1"),
        (pd.array([1, 2, 1, None]), {}, "missing .* row 3"),
        ([0, 1], {}, r"y has length 2, but must match X \(length 4\)"),
        (np.eye(4), {}, "4 columns"),
        (None, {}, "y is None"),
        ([0, 1, 0, 1], {"class_weight": {"0": 2}}, "class_weight has the unknown keys"),
        ([0, 1, 0, 1], {"class_weight": {0: -1}}, "class_weight is -1"),
    ],
)
def test_invalid_labels_or_class_weight_raise(classifier_class, y, params, message):
    with pytest.raises(ValueError, match=message):
        classifier_class(**params).fit(X, y)


def test_target_whose_index_is_permutation_of_row_index_raises(regressor_class):
    y = pd.Series([1.0, 2, 3, 4])
    with pytest.raises(ValueError, match="a different order"):
        regressor_class().fit(pd.DataFrame(X), y[::-1])
