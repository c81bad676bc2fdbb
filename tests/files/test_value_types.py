"""Column names, categories, class labels and parameters keep their value and type in a model file."""

import collections
import datetime as dt
import enum

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil import tz
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.saved_models import PARIS, VALUE_PAIRS, assert_same_state, pickle_and_load, save_and_load


class Color(enum.Enum):
    RED = 1
    BLUE = 2


def make_model_with_parameter(value):
    """Return an unfitted estimator that has `value` as class_weight. Only fit validates parameters."""
    return tc.CARTClassifier(class_weight=value)


def get_type_name(value):
    return type(value).__name__


@pytest.mark.parametrize("pair", VALUE_PAIRS, ids=ascii)
def test_categories_and_labels_round_trip(pair, model_path):
    values = np.fromiter(pair * 2, object)
    X = values[:, None]
    # A classifier rejects non-integer floats as labels.
    y = [0, 1] * 2 if isinstance(pair[0], np.floating | float) else values
    model = tc.ID3Classifier(categorical_features="all").fit(X, y)
    loaded = save_and_load(model, model_path)
    assert_same_state(loaded, model)
    assert loaded.score(X, y) == 1
    assert loaded.to_text() == model.to_text()


@pytest.mark.parametrize("name", [pair[0] for pair in VALUE_PAIRS] + [None, np.nan, pd.NaT], ids=ascii)
def test_column_name_round_trips(name, model_path):
    X = pd.DataFrame([[0, 1], [0, 2]], columns=pd.Index(["other", name], dtype=object, tupleize_cols=False))
    model = tc.CARTRegressor().fit(X, [3, 4])
    loaded = save_and_load(model, model_path)
    assert_same_state(loaded, model)
    assert loaded.predict(X.iloc[:, ::-1]).tolist() == [3, 4]


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", ">i4", "float16", "U7", ">U2", "S3", "datetime64[D]", "timedelta64[ns]", "object"]
)
def test_class_dtype_round_trips(dtype, model_path):
    X = [[0], [1]]
    model = tc.CARTClassifier().fit(X, np.array([0, 1]).astype(dtype))
    assert_same_state(save_and_load(model, model_path).predict(X), model.predict(X))


def test_pandas_interval_categories_and_labels_round_trip(model_path):
    dates = pd.date_range("2020", periods=40, tz=PARIS)
    X = pd.DataFrame({"age": pd.cut(np.arange(40), 4), "birth_date": pd.cut(dates, 3)})
    y = pd.qcut(np.arange(40), 4)
    model = tc.ID3Classifier().fit(X, y)
    loaded = save_and_load(model, model_path)
    assert_same_state(loaded, model)
    assert loaded.score(X, y) == 1


def test_categories_with_dateutil_time_zone_match_after_round_trip(model_path):
    time_zone = tz.tzstr("EST5EDT")
    X = [[dt.datetime(2020, month, 1, tzinfo=time_zone)] for month in (1, 7)]
    model = tc.CARTRegressor(categorical_features="all").fit(X, [1, 2])
    assert save_and_load(model, model_path).predict(X).tolist() == [1, 2]
    assert_same_state(pickle_and_load(model), model)


@pytest.mark.parametrize(
    "value",
    [
        {1: 2.0, (1, 2): float("nan"), None: [pd.NA]},
        [{"a", 1, 2.5}, range(3, 10**30, 7), True],
        np.arange(6.0).reshape(2, 3).T,
        np.array(3),
        np.empty((0, 2), "U3"),
        np.array([[1, "a"], [None, ()]], object),
        np.array([0.1], np.longdouble),
        pd.Index(["a", "b"], name="columns"),
        pd.Series([True, False], ["a", "b"], name=3),
    ],
    ids=get_type_name,
)
def test_container_parameter_round_trips(value, model_path):
    model = make_model_with_parameter(value)
    assert_same_state(save_and_load(model, model_path), model)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (collections.Counter("aab"), {"a": 2, "b": 1}),
        (collections.defaultdict(float, a=1), {"a": 1}),
        ({"a": 1}.keys(), ["a"]),
        (pl.Series(["a"]), ["a"]),
        (pd.array(["a"]), ["a"]),
    ],
    ids=get_type_name,
)
def test_other_container_parameter_loads_as_dict_or_list(value, expected, model_path):
    assert_same_state(save_and_load(make_model_with_parameter(value), model_path).class_weight, expected)


@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(2), pd.MultiIndex.from_tuples([("a", 1)]), pd.date_range("2020", periods=2, tz=PARIS)],
    ids=get_type_name,
)
def test_pandas_index_subclass_parameter_keeps_elements(index, model_path):
    assert [*save_and_load(make_model_with_parameter(index), model_path).class_weight] == [*index]


@pytest.mark.parametrize("bit_generator_name", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("generator_class", [np.random.RandomState, np.random.Generator])
def test_random_generator_state_round_trips(bit_generator_name, generator_class, model_path):
    generator = generator_class(getattr(np.random, bit_generator_name)(5))
    # An odd count leaves a cached Gaussian value in a RandomState.
    generator.normal(size=3)
    loaded = save_and_load(tc.CARTRegressor(random_state=generator), model_path).random_state
    assert type(loaded) is generator_class
    assert_array_equal(loaded.normal(size=700), generator.normal(size=700))


def test_enum_categories_cannot_be_saved_but_can_be_pickled(model_path):
    X = pd.DataFrame({"paint": [*Color]})
    model = tc.CARTRegressor().fit(X, [1, 2])
    with pytest.raises(TypeError, match=r"category of column 'paint' uses the type \w+.Color.*Use pickle"):
        model.save(model_path)
    assert pickle_and_load(model).predict(X).tolist() == [1, 2]


def test_nested_estimators_round_trip_until_save_rejects_nesting_depth(model_path):
    model = tc.BaggingRegressor(estimator=tc.CARTRegressor())
    assert_same_state(save_and_load(model, model_path), model)
    with pytest.raises(TypeError, match="nested too deeply"):
        for _ in range(99):
            model = tc.BaggingRegressor(estimator=model)
            assert_same_state(save_and_load(model, model_path), model)
    assert_same_state(pickle_and_load(model), model)
