"""Text that contains dates or numbers is parsed or rejected, and is never silently used as categories."""

import datetime as dt
import io
import pickle
import uuid
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import ESTIMATOR_NAMES, make_query_params, make_small_estimator, predict_response

ROW_COUNT = 200
# The values are distinct, because text with few distinct values is treated as categorical.
NUMBERS = np.random.default_rng(0).choice(np.arange(500, 90_000), ROW_COUNT, replace=False).tolist()
DATES = [dt.datetime(2001, 1, 1) + dt.timedelta(hours=number, seconds=number % 3600) for number in NUMBERS]
NUMBER_STRINGS = [*map(str, NUMBERS)]
DATE_STRINGS = [*map(str, DATES)]
Y = np.array(NUMBERS) // 30_000
# The first two timestamps are equal when rounded to microseconds.
TIMESTAMPS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 1, 2000], unit="ns"))


def encode_column(values):
    """Fit a tree on one column with these values, and return the encoded column."""
    X = {"value": values}
    return tc.CARTRegressor().fit(X, np.arange(len(values))).native().encode(X).ravel()


def infer_encoding_name(values):
    """Fit a tree on one column with these values, and return the name of the encoding that fit selected."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* ignored as identifiers")
        return tc.CARTRegressor().fit({"value": values}, np.arange(len(values))).native().codings["value"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2020-02-29", dt.date(2020, 2, 29)),
        ("2020-02", dt.date(2020, 2, 1)),
        ("2020-W09-6", dt.date(2020, 2, 29)),
        (" 2020-02-29 13:45 ", dt.datetime(2020, 2, 29, 13, 45)),
        ("2020-02-29T13:45:10.25", dt.datetime(2020, 2, 29, 13, 45, 10, 250_000)),
        ("1970-01-01 00:00:00.000001500", np.datetime64(1500, "ns")),
        ("20200229T134510Z", dt.datetime(2020, 2, 29, 13, 45, 10, tzinfo=dt.UTC)),
        ("2020-02-29 13:45:10 UTC", dt.datetime(2020, 2, 29, 13, 45, 10, tzinfo=dt.UTC)),
        ("2020-02-29T13:45:10+05:30", dt.datetime(2020, 2, 29, 8, 15, 10, tzinfo=dt.UTC)),
        ("2020-02-29 13:45:10 -0800", dt.datetime(2020, 2, 29, 21, 45, 10, tzinfo=dt.UTC)),
    ],
)
def test_iso_text_is_parsed_as_date(text, expected):
    actual = encode_column([text, "NaT", "", "#N/A", None])
    assert_array_equal(actual, encode_column([expected, None, None, None, None]))
    assert not np.isnan(actual[0])


@pytest.fixture(scope="module", params=[pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def date_tables(request):
    """Return the same dates as a table of datetimes and as a table of ISO 8601 text."""
    make_table = request.param
    return {"dates": make_table({"value": DATES}), "text": make_table({"value": DATE_STRINGS})}


@pytest.fixture(scope="module", params=ESTIMATOR_NAMES)
def date_models(request, date_tables):
    """Return one model for each of `date_tables`. The model that is fitted on text has been pickled and loaded."""
    models = {}
    for value_type, X in date_tables.items():
        model = make_small_estimator(request.param)
        models[value_type] = model.fit(X, Y, **make_query_params(model, ROW_COUNT))
    models["text"] = pickle.loads(pickle.dumps(models["text"]))
    return models


@pytest.mark.parametrize("row_count", [1, ROW_COUNT])
@pytest.mark.parametrize(("fit_type", "predict_type"), [("text", "text"), ("text", "dates"), ("dates", "text")])
def test_iso_text_and_dates_are_interchangeable(date_tables, date_models, fit_type, predict_type, row_count):
    expected = predict_response(date_models["dates"], date_tables["dates"][:row_count])
    assert_array_equal(predict_response(date_models[fit_type], date_tables[predict_type][:row_count]), expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [("01/02/2020", "not in ISO 8601 format"), ("2020-02-30", "not in ISO 8601"), ("2020-01-02T00+01", "time zone")],
)
def test_ambiguous_text_in_date_column_raises(value, message):
    model = tc.CARTRegressor().fit({"value": DATES}, Y)
    with pytest.raises(ValueError, match=f"'value' of X .*{message}"):
        model.predict({"value": value})


def test_iso_text_with_and_without_utc_offset_raises():
    with pytest.raises(ValueError, match="'value' of X mixes dates with and without a time zone"):
        encode_column(["2020-01-01T10:00", "2020-01-01T10:00+01:00"])


def test_iso_times_are_parsed_as_times_of_day():
    assert_array_equal(
        encode_column([str(date.time()) for date in DATES]), encode_column([date.time() for date in DATES])
    )


@pytest.mark.parametrize(
    "values",
    [
        TIMESTAMPS,
        TIMESTAMPS.dt.tz_localize("Asia/Tokyo"),
        TIMESTAMPS.astype(object),
        TIMESTAMPS.astype(str),
        TIMESTAMPS - pd.Timestamp(0),
        pl.from_pandas(TIMESTAMPS),
        pa.array(TIMESTAMPS),
        [*TIMESTAMPS.to_numpy()],
    ],
    ids=["naive", "aware", "object", "text", "duration", "polars", "arrow", "numpy scalars"],
)
def test_distinct_timestamps_that_are_equal_in_microseconds_raise(values):
    with pytest.raises(ValueError, match=r"'value' of X contains .* microseconds"):
        encode_column(values)


def test_nanosecond_timestamps_that_are_distinct_in_microseconds_are_accepted():
    assert len(set(encode_column(TIMESTAMPS[[1, 1, 2]].to_numpy()))) == 2


def test_distinct_plain_numbers_are_parsed():
    assert_array_equal(encode_column(["12", *NUMBER_STRINGS]), [12, *NUMBERS])


@pytest.mark.parametrize("marker", ["#DIV/0!", "#VALUE!", "#REF!", "?", "nan", "None"])
def test_missing_value_marker_among_plain_numbers_is_parsed_as_nan(marker):
    assert_array_equal(encode_column([marker, *NUMBER_STRINGS]), [np.nan, *NUMBERS])


def test_mostly_zero_column_of_plain_numbers_is_numeric():
    assert infer_encoding_name(["0"] * 2000 + NUMBER_STRINGS) == "number"


def test_spreadsheet_error_among_number_objects_is_missing():
    assert_array_equal(encode_column([1.5, "#DIV/0!", 3] * 7), [1.5, np.nan, 3] * 7)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
def test_spreadsheet_error_in_csv_is_equivalent_to_missing_value(make_estimator, read_csv):
    X_text = read_csv(io.StringIO("\n".join(["value", "#NUM!", *NUMBER_STRINGS[1:]])))
    X_numeric = {"value": [None, *NUMBERS[1:]]}
    query_params = make_query_params(make_estimator(), ROW_COUNT)
    actual = predict_response(make_estimator().fit(X_text, Y, **query_params), X_text)
    expected = predict_response(make_estimator().fit(X_numeric, Y, **query_params), X_numeric)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "values",
    [
        ["1.1", "1.10", "1.2", "?"],
        ["1", "1.0", " 2"],
        [f"1.{minor}" for minor in range(40)] * 6,
        [f"250.{digits}" for digits in (*range(10), *map("{:02}".format, range(30)))] * 6,
    ],
    ids=["trailing zero", "integer and decimal", "version numbers", "diagnosis codes"],
)
def test_numerically_equal_strings_remain_distinct_categories(values):
    assert len(set(encode_column(values))) == len(set(values))


def test_numerically_equal_strings_in_continuous_column_raise():
    with pytest.raises(ValueError, match=r"'value' of X .* '2\.5' and '2\.50'.*to_numeric"):
        encode_column(["2.5", "2.50", "?", *NUMBER_STRINGS])


def test_plain_numbers_with_varying_decimal_places_are_parsed():
    text = ["2.5", "2.50", "7", "7.00", *(f"{tenths / 10:.2f}" for tenths in range(30, 60))]
    assert_array_equal(encode_column([*text, "?"]), [*map(float, text), np.nan])


def test_negative_zero_and_whitespace_in_continuous_column_are_accepted():
    assert infer_encoding_name(["0.00", "-0.00", "7", " 7", *NUMBER_STRINGS]) == "number"


@pytest.mark.parametrize(
    "format_number",
    [
        "${:,}.00".format,
        "-£{}".format,
        "{},50 €".format,
        "R$ {}".format,
        "USD {:,}".format,
        "{} CHF".format,
        "{:,}".format,
        lambda number: f"{number * 1000:,}".replace(",", "."),
        lambda number: f"{number:,},25".replace(",", "\u202f", 1) if number > 999 else f"{number},25",
        lambda number: f"{number:_}".replace("_", "'"),
        lambda number: f"{number % 90 + 1},{number % 100:02},{number % 1000:03}",
        lambda number: str(number / 100).replace(".", ","),
        lambda number: f"{number / 1000}%",
        lambda number: f"({number})" if number % 2 else str(number),
        lambda number: f"{number}-" if number % 2 else str(number),
        "\u2212{}".format,
        "{} kg".format,
        "{}km/h".format,
        "{} sq ft".format,
        "{} m²".format,
        "{}°C".format,
        lambda number: f"{number / 100}{'KM'[number % 2]}",
        lambda number: "unknown" if number % 3 == 0 else str(number),
        lambda number: "<500" if number == NUMBERS[0] else str(number / 10),
        lambda number: "12o4" if number == NUMBERS[0] else str(number),
    ],
)
def test_formatted_numbers_raise(format_number):
    with pytest.raises(ValueError, match=r"'value' of X contains numbers as text, with values such as .*to_numeric"):
        encode_column([*map(format_number, NUMBERS)])


@pytest.mark.parametrize(
    "date_format",
    [
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%d-%m-%Y",
        "%Y/%m/%d %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y",
        "%d%b%Y",
        "%B %d, %Y",
        "%b %Y",
        "%m/%Y",
        "%A, %d %B %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%d/%b/%Y:%H:%M:%S -0700",
        "%d. März %Y",
        "%Y年%m月%d日",
        "%Y-%m-%d %H:%M:%S EST",
        "%I:%M %p",
    ],
)
def test_formatted_dates_raise(date_format):
    with pytest.raises(ValueError, match=r"'value' of X contains dates as text, with values such as .*to_datetime"):
        encode_column([date.strftime(date_format) for date in DATES])


def test_error_names_unparsable_value_among_iso_dates():
    with pytest.raises(ValueError, match="contains dates as text, with values such as 'never'"):
        encode_column(["never", *DATE_STRINGS])


def test_formatted_durations_raise():
    with pytest.raises(ValueError, match=r"'value' of X contains durations as text.*to_timedelta"):
        encode_column([str(date - DATES[0]) for date in DATES])


@pytest.mark.parametrize(
    "format_number",
    [
        "A{}".format,
        "INV-{}".format,
        "PC {}".format,
        "#{}".format,
        "{:05}".format,
        "{:018}".format,
        "{:x}".format,
        lambda number: f"{number % 60 + 1}{'ABCDEF'[number % 7 % 6]}",
        lambda number: f"V{number % 90}" if number % 20 == 0 else str(number / 100),
        lambda number: f"192.168.{100 + number % 150}.{100 + number // 600}",
        lambda number: f"1.{number % 12}.{number % 31}",
        lambda number: f"(555) {100 + number % 900}-{number % 10_000:04}",
        lambda number: f"555-{100 + number % 900}-{number % 10_000:04}",
        lambda number: f"555 {100 + number % 900} {number // 100:03}",
        lambda number: f"+1555{number:07}",
        lambda number: str(uuid.UUID(int=number * 7**39)),
        lambda number: f"{number} {chr(65 + number % 26)}wood Road",
    ],
)
def test_alphanumeric_codes_are_categories_or_identifiers(format_number):
    assert infer_encoding_name([*map(format_number, NUMBERS)]) in ("level", "unused")


@pytest.mark.parametrize(
    "values", [["$5", "$10", "$20"], [f"{percent}%" for percent in range(30)] * 6], ids=["prices", "percentages"]
)
def test_formatted_numbers_with_few_distinct_values_are_categories(values):
    assert infer_encoding_name(values) == "level"


@pytest.mark.parametrize(
    "values", [[f"${number}" for number in NUMBERS], DATE_STRINGS, NUMBER_STRINGS], ids=["prices", "dates", "numbers"]
)
def test_categorical_features_disables_parsing(values):
    model = tc.CARTRegressor(categorical_features=["value"]).fit({"value": values}, Y)
    assert model.native().codings == {"value": "level"}


def test_iso_weeks_are_parsed_as_dates():
    mondays = pd.date_range("2015-01-05", periods=100, freq="7D")
    model = tc.CARTRegressor().fit({"week": mondays.strftime("%G-W%V").tolist()}, np.arange(100))
    assert model.predict({"week": mondays}).tolist() == [*range(100)]


def test_year_ranges_that_resemble_iso_months_are_categories():
    model = tc.CARTRegressor().fit({"season": ["2009-10", "2010-11", "2011-12", "2011-12"]}, [1, 2, 3, 3])
    assert model.predict({"season": ["2009-10", "2012-13"]}).tolist() == [1, 3]


def test_dots_as_thousands_separators_raise():
    values = [f"{value:,}".replace(",", ".") for value in range(100, 3000, 7)]
    with pytest.raises(ValueError, match=r"Column 'price'.*thousands='\.'"):
        tc.CARTRegressor().fit({"price": values}, np.arange(len(values)))


def test_three_decimal_places_are_not_mistaken_for_thousands_groups():
    values = np.arange(1000, 3000, 7) / 1000
    model = tc.CARTRegressor().fit({"length": [f"{value:.3f}" for value in values]}, values)
    assert model.predict({"length": values}).tolist() == values.tolist()
