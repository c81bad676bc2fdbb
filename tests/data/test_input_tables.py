"""A column is encoded to the same values in every supported container, and an invalid table is rejected."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from treecore._data.inference import learn_schema
from treecore._data.schema import NumericFeature
from treecore._data.sources import open_table

NAN = np.nan
UNKNOWN_CODE = -2
TOKYO = ZoneInfo("Asia/Tokyo")
# Dates, times and durations are encoded in microseconds.
HOUR = 3.6e9
DAY = 24 * HOUR

# Each entry is a column with one missing value, and its expected encoding.
COLUMNS = {
    "integers": ([3, None, -1, 2**53], [3, NAN, -1, 2**53]),
    "floats": ([0.1, None, -np.inf, 1e300], [0.1, NAN, -np.inf, 1e300]),
    "booleans": ([True, None, False, True], [1, NAN, 0, 1]),
    "decimals": ([Decimal("0.10"), None, Decimal("-2.25"), Decimal("7.00")], [0.1, NAN, -2.25, 7]),
    "text": (["né", None, "", "nan"], [2, NAN, 0, 1]),
    "bytes": ([b"b", None, b"a", b"c"], [1, NAN, 0, 2]),
    "dates": ([dt.date(1970, 1, 3), None, dt.date(1969, 12, 31), dt.date(1970, 1, 1)], [2 * DAY, NAN, -DAY, 0]),
    "naive datetimes": (
        [dt.datetime(1970, 1, 1, 2), None, dt.datetime(1970, 1, 2), dt.datetime(2030, 1, 1, 0, 0, 0, 1)],
        [2 * HOUR, NAN, DAY, 21915 * DAY + 1],
    ),
    "aware datetimes": (
        [None if hour is None else dt.datetime(1970, 1, 1, hour, tzinfo=TOKYO) for hour in (9, None, 10, 1)],
        [0, NAN, HOUR, -8 * HOUR],
    ),
    "times": ([dt.time(1), None, dt.time(0, 0, 0, 5), dt.time(23)], [HOUR, NAN, 5, 23 * HOUR]),
    "durations": ([dt.timedelta(1), None, dt.timedelta(0, -1), dt.timedelta(0, 0, 3)], [DAY, NAN, -1e6, 3]),
}


def make_rows(values):
    return [[value] for value in values]


def make_object_frame(values):
    return pd.DataFrame({"x": [pd.NA if value is None else value for value in values]}, dtype=object)


def make_chunked_table(chunks):
    return pa.table({"x": pa.chunked_array(chunks)})


CONTAINERS = {
    "list": make_rows,
    "object array": lambda values: np.array(values, object)[:, None],
    "pandas": lambda values: pd.DataFrame({"x": values}),
    "pandas with object dtype": make_object_frame,
    "pandas with nullable dtype": lambda values: pd.DataFrame({"x": pd.array(values)}),
    "pandas with ArrowDtype": lambda values: pa.table({"x": values}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda values: pl.DataFrame({"x": values}),
    "polars with regex as column name": lambda values: pl.DataFrame({"^a$": values}),
    "arrow": lambda values: pa.table({"x": values}),
    "arrow record batch": lambda values: pa.record_batch({"x": values}),
    "arrow with two chunks": lambda values: make_chunked_table([pa.array(values)[:1], pa.array(values)[1:]]),
}


def infer_schema(X, categorical_features="from_dtype"):
    schema, _ = learn_schema(open_table(X), categorical_features, None)
    return schema


def encode_for_fit(X, categorical_features="from_dtype", column_index=0):
    """Return one column of X as fit encodes it."""
    _, matrix = learn_schema(open_table(X), categorical_features, None)
    return matrix.read_column(column_index)


def encode_for_predict(X_train, X, categorical_features="from_dtype"):
    """Return the first feature of X as predict encodes it after a fit on X_train."""
    return infer_schema(X_train, categorical_features).encode(open_table(X), "the model").read_column(0)


@pytest.mark.parametrize("make_table", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize(("values", "expected"), COLUMNS.values(), ids=COLUMNS)
def test_column_encoding_does_not_depend_on_container(values, expected, make_table):
    X = make_table(values)
    rows = make_rows(values)
    assert_array_equal(encode_for_fit(X), expected)
    assert_array_equal(encode_for_predict(rows, X), expected)
    assert_array_equal(encode_for_predict(X, make_table([None, None])), [NAN, NAN])
    assert_array_equal(encode_for_predict(rows, X, "all"), encode_for_fit(rows, "all"))


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"x": pd.Categorical(["low", None, "high", "low"], ["unused", "low", "high"])}),
        pa.table({"x": pa.DictionaryArray.from_arrays([1, None, 2, 1], ["unused", "low", "high"])}),
        make_chunked_table([pa.array(chunk).dictionary_encode() for chunk in (["low", None], ["high", "low"])]),
    ],
    ids=["pandas", "arrow", "arrow with two chunks"],
)
def test_declared_category_order_is_kept_and_unused_categories_are_dropped(X):
    assert infer_schema(X).features[0].categories == ["low", "high"]
    assert_array_equal(encode_for_fit(X), [0, NAN, 1, 0])


INTEGER_CATEGORIES = pd.DataFrame({"x": pd.Categorical([30, 10, 20])})
LARGE_INTEGERS = np.array([[2**63 + 1], [2**63]], np.uint64)


@pytest.mark.parametrize(
    ("X_train", "X", "categorical_features", "expected"),
    [
        (INTEGER_CATEGORIES, [[20.0], [NAN], [10.0], [15.0]], "from_dtype", [1, NAN, 0, UNKNOWN_CODE]),
        (INTEGER_CATEGORIES, pd.DataFrame({"x": pd.Categorical([30, 10], [30, 10])}), "from_dtype", [2, 0]),
        ([["b"], ["a"]], pl.DataFrame({"x": pl.Series(["b", "a"], dtype=pl.Categorical)}), "from_dtype", [1, 0]),
        ([[Decimal("0.1")], [Decimal("0.2")]], [[0.2], [0.1]], "all", [1, 0]),
        (LARGE_INTEGERS, LARGE_INTEGERS, [0], [1, 0]),
    ],
    ids=["integer and float", "different codes", "string and polars categorical", "decimal and float", "uint64"],
)
def test_categories_match_by_value(X_train, X, categorical_features, expected):
    assert_array_equal(encode_for_predict(X_train, X, categorical_features), expected)


@pytest.mark.parametrize(
    "convert_frame",
    [pd.DataFrame, lambda frame: frame.astype(object), pa.table, pl.from_pandas],
    ids=["pandas", "pandas with object dtype", "arrow", "polars"],
)
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("time_zone", ["UTC", "America/New_York", "Asia/Kathmandu"])
def test_datetime_encoding_does_not_depend_on_unit_or_time_zone(unit, time_zone, convert_frame):
    # This range includes the end of daylight saving time in New York.
    times = pd.Series(pd.date_range("2024-11-03 03:00:01", periods=9, freq="30min", tz="UTC"))
    epoch_seconds = 1730602801 + 1800 * np.arange(9)
    X_train = times.dt.tz_convert("Europe/Paris").to_frame("x")
    X = convert_frame(times.dt.tz_convert(time_zone).dt.as_unit(unit).to_frame("x"))
    assert_array_equal(encode_for_predict(X_train, X), epoch_seconds * 1e6)


NAIVE_DATES = pd.Series(pd.date_range("2024-01-01", periods=3))


@pytest.mark.parametrize(
    "X",
    [NAIVE_DATES.dt.tz_localize("UTC").to_frame(), NAIVE_DATES.to_numpy().astype("datetime64[D]")[:, None]],
    ids=["UTC", "datetime64 in days"],
)
def test_naive_datetime_feature_accepts_naive_and_utc_values(X):
    X_train = NAIVE_DATES.to_frame()
    assert_array_equal(encode_for_predict(X_train, X), encode_for_fit(X_train))


def test_naive_datetime_feature_rejects_time_zone_other_than_utc():
    with pytest.raises(ValueError, match="time zone Asia/Tokyo"):
        encode_for_predict(NAIVE_DATES.to_frame(), NAIVE_DATES.dt.tz_localize("Asia/Tokyo").to_frame())


def test_fold_distinguishes_repeated_hour_at_end_of_daylight_saving_time():
    naive = dt.datetime(2021, 11, 7, 1, 30)
    X = [[naive.replace(tzinfo=ZoneInfo("America/New_York"), fold=fold)] for fold in (0, 1)]
    assert np.diff(encode_for_fit(X)) == HOUR
    assert_array_equal(encode_for_fit(X, "all"), [0, 1])
    with pytest.raises(ValueError, match="time zone"):
        encode_for_predict(X, [[naive]], "all")


def test_list_of_rows_keeps_type_of_each_column():
    schema = infer_schema([[np.timedelta64(1, "s"), 5], [np.timedelta64(2, "s"), 6]])
    assert [feature.kind.value for feature in schema.features] == ["durations", "numbers"]


def test_arrow_chunks_with_int8_indices_may_have_over_127_categories_in_total():
    indices = np.arange(100, dtype=np.int8)
    chunks = [pa.DictionaryArray.from_arrays(indices, np.arange(start, start + 100)) for start in (0, 100)]
    assert_array_equal(encode_for_fit(make_chunked_table(chunks), "all"), np.arange(200))


def test_null_in_arrow_dictionary_is_missing_value():
    chunks = [pa.array(chunk).dictionary_encode(null_encoding="encode") for chunk in (["a", None], ["b"])]
    assert_array_equal(encode_for_fit(make_chunked_table(chunks)), [0, NAN, 1])


@pytest.mark.parametrize(
    ("X_train", "X"),
    [
        (pa.table({"a": [1], "b": [2]}), pa.record_batch({"b": [2], "a": [1]})),
        (pd.DataFrame({NAN: [1], 1.5: [2]}), pd.DataFrame({1.5: [2], NAN: [1]})),
    ],
    ids=["arrow", "pandas with NaN as column name"],
)
def test_reordered_columns_match_by_name(X_train, X):
    assert_array_equal(encode_for_predict(X_train, X), [1])


def test_masked_array_element_is_missing_value():
    assert_array_equal(encode_for_fit(np.ma.masked_equal([[1], [-9], [3]], -9)), [1, NAN, 3])


def test_structured_array_fields_are_named_columns():
    X = np.array([(1.5, "b"), (2.5, "a")], [("size", "f4"), ("town", "U1")])
    assert infer_schema(X).names == ["size", "town"]
    assert_array_equal(encode_for_fit(X, column_index=0), [1.5, 2.5])
    assert_array_equal(encode_for_fit(X, column_index=1), [1, 0])


@pytest.mark.parametrize(
    "categorical_features",
    [["b"], [1], [-1], [False, True], np.array([False, True]), pd.Series({"b": True, "a": False})],
    ids=["name", "index", "negative index", "list mask", "array mask", "labeled mask"],
)
def test_categorical_features_accepts_names_indices_and_masks(categorical_features):
    first, second = infer_schema(pd.DataFrame({"a": [1, 2], "b": [5, 3]}), categorical_features).features
    assert isinstance(first, NumericFeature)
    assert second.categories == [3, 5]


def test_column_with_only_missing_values_in_fit_accepts_text_in_predict():
    model = tc.CARTRegressor().fit(pd.DataFrame({"note": [NAN, NAN], "x": [0, 1]}), [5, 7])
    assert_array_equal(model.predict(pd.DataFrame({"note": ["a", "b"], "x": [1, 0]})), [7, 5])


@pytest.mark.parametrize(
    ("X", "error_class", "message"),
    [
        (pd.DataFrame({"age": [1, "?"]}), ValueError, "'age' of X mixes numbers"),
        (pd.DataFrame({"tags": [[1], [2]]}), TypeError, "'tags' of X contains an unhashable"),
        (pl.DataFrame({"tags": [[1], [2]]}), TypeError, "'tags' of X contains an unhashable"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "same name"),
        (pd.DataFrame({"id": [2**60, 2**60 + 1]}), ValueError, r"'id' of X .* 2\*\*53"),
        (np.array([[2**60], [2**60 + 1]]), ValueError, r"Column 0 of X .* 2\*\*53"),
        ([[2**60, 0.5], [2**60 + 1, 0.5]], ValueError, r"Column 0 of X .* 2\*\*53"),
        (np.array([[1j]]), ValueError, "Complex"),
        (np.zeros(3), ValueError, "Reshape"),
        (np.zeros((0, 3)), ValueError, "0 sample"),
        (pd.DataFrame(index=[0]), ValueError, "0 feature"),
        (np.zeros((2, 2, 2)), ValueError, "3 dimensions"),
        ([[1, 2], [3]], ValueError, "different lengths"),
        ("table.csv", ValueError, "type str"),
        (pl.LazyFrame({"x": [1]}), TypeError, "Collect"),
    ],
)
def test_invalid_table_raises_error_that_names_cause(X, error_class, message):
    with pytest.raises(error_class, match=message):
        infer_schema(X)


@pytest.mark.parametrize(
    ("fit_values", "predict_values"),
    [([1, 2], ["1", "2"]), (["1", "2"], [1, 2]), ([dt.date(2020, 1, 1)], [1.0]), ([dt.time(1)], [dt.timedelta(1)])],
    ids=["number to text", "text to number", "date to number", "time to duration"],
)
def test_column_whose_type_changed_since_fit_raises(fit_values, predict_values):
    with pytest.raises(ValueError, match="'x' of X contains"):
        encode_for_predict(pd.DataFrame({"x": fit_values}), pd.DataFrame({"x": predict_values}))


@pytest.mark.parametrize(
    ("convert_for_fit", "convert_for_predict"),
    [(pa.table, pd.DataFrame), (pd.DataFrame, pa.table)],
    ids=["arrow to pandas", "pandas to arrow"],
)
@pytest.mark.parametrize(
    "categorical",
    [pd.cut(range(4), 4), pd.Categorical(pd.period_range("2020", periods=4, freq="M"))],
    ids=["interval", "period"],
)
def test_pandas_extension_categories_match_between_pandas_and_arrow(categorical, convert_for_fit, convert_for_predict):
    X = pd.DataFrame({"a": categorical.take([3, 1, -1, 0], allow_fill=True)})
    model = tc.CARTRegressor().fit(convert_for_fit(X), range(4))
    assert_array_equal(model.predict(convert_for_predict(X)), range(4))


def test_arrow_dictionary_of_structs_raises_error_that_names_column():
    X = pa.table({"a": pa.DictionaryArray.from_arrays([0, 1], [{"b": 1}, {"b": 2}])})
    with pytest.raises(TypeError, match="Column 'a' of X contains an unhashable dict"):
        tc.CARTRegressor().fit(X, [0, 1])
