"""For each column type and session setting, the SQL matches predict on the values that a client fetches, or raises."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.engines import DIALECTS, STATICALLY_TYPED_DIALECTS, connect_database, create_table_from_text, select_values

# Some of these strings compare equal under a collation that ignores case, accents or trailing spaces.
SIMILAR_STRINGS = ["ab", "AB", "ab ", "é", "e", "a\\'b"]
FLOATS = ["0.1", "0.2", "0.3", "16777218", "NaN", "-Infinity"]
TIMESTAMPS = ["1890-01-01 00:00:00", "2024-03-04 01:00:00.000001", "2024-03-04 01:00:00", "2024-04-03 00:00:00"]
COMMON_LITERALS_BY_TYPE = {
    "boolean": ["true", "false"],
    "bigint": ["-1", "3", "9007199254740991"],
    "real": FLOATS,
    "float8": [*FLOATS, "0.30000000000000004"],
    "decimal(30, 20)": ["0.1", "0.25", "-123456.789"],
    "date": ["2024-03-04", "2024-04-03", "0044-03-15"],
    "timestamp": TIMESTAMPS,
    "timestamptz": TIMESTAMPS[1:],
    "time": ["00:00:00", "09:30:00.000001", "09:30:00"],
    "timetz": ["01:00:00+02", "00:30:00+00", "23:00:00-05:30"],
    "interval": ["1 year", "363 days", "365 days 03:00:00", "1 month", "-13 months", "00:00:00.000001"],
    "bytea": ["a", "A", ""],
    "varchar": SIMILAR_STRINGS,
}
LITERALS_BY_DIALECT_AND_TYPE = {
    "sqlite": {
        "": SIMILAR_STRINGS,  # SQLite allows a column without a declared type.
        "TEXT COLLATE NOCASE": SIMILAR_STRINGS,
        "TEXT COLLATE RTRIM": SIMILAR_STRINGS,
        "NUMERIC": ["1", "2.5", "1e300"],
        "INTEGER": ["-1", "2.5", "9007199254740991"],
        "REAL": ["0.3", "0.30000000000000004", "9e999"],
    },
    "duckdb": {
        **COMMON_LITERALS_BY_TYPE,
        "VARCHAR COLLATE NOCASE.NOACCENT": SIMILAR_STRINGS,
        "ENUM('b', 'a', 'A')": ["a", "A", "b"],
        "HUGEINT": ["-1", "9007199254740991"],
        "UBIGINT": ["0", "9007199254740991"],
        "TIMESTAMP_S": TIMESTAMPS[2:],
        "TIMESTAMP_NS": TIMESTAMPS,
        "TIMESTAMPTZ_NS": TIMESTAMPS[1:],
        "TIME_NS": ["09:30:00.000001", "09:30:00.0000007"],
        "VARIANT": ["a", "b"],
    },
    "postgresql": {
        **COMMON_LITERALS_BY_TYPE,
        "char(5)": ["ab", "AB", "abcde"],
        "name": SIMILAR_STRINGS,
        '"char"': ["a", "A"],
        "citext": SIMILAR_STRINGS,
        "numeric": ["1.5", "NaN", "Infinity"],
        "money": ["1", "1000.5"],
        "bit(3)": ["101", "001"],
        "macaddr": ["08:00:2b:01:02:03", "08:00:2b:01:02:04"],
    },
}
COLUMN_TYPES = [(dialect, sql_type) for dialect in DIALECTS for sql_type in LITERALS_BY_DIALECT_AND_TYPE[dialect]]

# The client fetches the training data under the initial settings. The exported SQL runs under both sets of settings.
INITIAL_SETTINGS = {
    "sqlite": "PRAGMA case_sensitive_like = OFF",
    "duckdb": "SET TimeZone = 'America/St_Johns'",
    "postgresql": "SET TimeZone = 'America/St_Johns'",
}
CHANGED_SETTINGS = {
    "sqlite": "PRAGMA case_sensitive_like = ON",
    "duckdb": (
        "SET default_collation = 'nocase.noaccent'; SET integer_division = true; SET ieee_floating_point_ops = false;"
        "SET default_order = 'DESC'; SET TimeZone = 'Asia/Tokyo'; SET Calendar = 'japanese';"
        "SET disable_timestamptz_casts = true"
    ),
    "postgresql": (
        "SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET standard_conforming_strings = off;"
        "SET bytea_output = escape; SET TimeZone = 'Asia/Kolkata'"
    ),
}

TRAINING_VALUES_BY_KIND = {
    "number": [1.0, 2.0],
    "bytes": [b"a", b"b"],
    "date": [dt.date(2024, 1, 1), dt.date(2024, 1, 2)],
    "time": [dt.time(1), dt.time(2)],
    "duration": [dt.timedelta(1), dt.timedelta(2)],
}
SQL_TYPE_AND_LITERAL_BY_KIND = {
    "number": ("bigint", "1"),
    "date": ("timestamp", "2024-01-01"),
    "time": ("time", "01:00:00"),
    "duration": ("interval", "1 day"),
    "text": ("varchar", "a"),
    "uuid": ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
}


def fit_row_index_tree(values, **params):
    """Return a tree that is fitted to predict the index of each value of the column `v`."""
    return tc.CARTRegressor(**params).fit({"v": values}, np.arange(len(values)))


@pytest.mark.parametrize(("dialect", "sql_type"), COLUMN_TYPES)
def test_sql_matches_predict_on_fetched_values_under_different_session_settings(dialect, sql_type):
    with connect_database(dialect) as database:
        if sql_type == "citext":
            # The transaction is rolled back when the connection closes, which removes the extension.
            database.execute("BEGIN; CREATE EXTENSION IF NOT EXISTS citext")
        create_table_from_text(database, sql_type, [*LITERALS_BY_DIALECT_AND_TYPE[dialect][sql_type], None])
        database.execute(INITIAL_SETTINGS[dialect])
        values = select_values(database, "v")
        models = [fit_row_index_tree(values), fit_row_index_tree(values, categorical_features="all")]
        expressions = [model.to_sql(dialect=dialect) for model in models]
        expected = [model.predict({"v": values}).tolist() for model in models]

        assert [select_values(database, sql) for sql in expressions] == expected
        database.execute(CHANGED_SETTINGS[dialect])
        assert [select_values(database, sql) for sql in expressions] == expected


@pytest.mark.parametrize(
    ("dialect", "training_kind", "column_kind"),
    [
        (dialect, training_kind, column_kind)
        for dialect in DIALECTS
        for training_kind in TRAINING_VALUES_BY_KIND
        for column_kind in SQL_TYPE_AND_LITERAL_BY_KIND
        # A model of durations cannot be exported to SQLite, which has no type for them.
        if training_kind != column_kind and (dialect, training_kind) != ("sqlite", "duration")
    ],
)
def test_column_type_incompatible_with_training_data_raises(dialect, training_kind, column_kind):
    sql = fit_row_index_tree(TRAINING_VALUES_BY_KIND[training_kind]).to_sql(dialect=dialect)
    sql_type, literal = SQL_TYPE_AND_LITERAL_BY_KIND[column_kind]
    with connect_database(dialect) as database:
        create_table_from_text(database, sql_type, [literal, None])
        with pytest.raises(Exception, match="treecore: the column v must hold"):
            select_values(database, sql)


@pytest.mark.parametrize("dialect", STATICALLY_TYPED_DIALECTS)
def test_timestamptz_column_after_fit_on_naive_datetimes_requires_utc_session(dialect):
    timestamps = [*TIMESTAMPS[2:], None]
    sql = fit_row_index_tree(pd.to_datetime(timestamps)).to_sql(dialect=dialect)
    with connect_database(dialect) as database:
        database.execute("SET TimeZone = 'UTC'")
        create_table_from_text(database, "timestamptz", timestamps)
        assert select_values(database, sql) == [0, 1, 2]

        database.execute("SET TimeZone = 'Europe/Zurich'")
        with pytest.raises(Exception, match="treecore: the column v had no time zone in fit"):
            select_values(database, sql)


@pytest.mark.parametrize(
    ("dialect", "sql_type"),
    [(dialect, sql_type) for dialect, sql_type in COLUMN_TYPES if sql_type.lower().startswith(("date", "timestamp"))],
)
def test_infinite_dates_are_ordered_in_numeric_feature_and_raise_in_categorical_feature(dialect, sql_type):
    dates = pd.to_datetime(["2023-01-01", "2024-01-01", None], utc=True)
    numeric_sql = fit_row_index_tree(dates).to_sql(dialect=dialect)
    categorical_sql = fit_row_index_tree(dates, categorical_features="all").to_sql(dialect=dialect)
    with connect_database(dialect) as database:
        create_table_from_text(database, sql_type, ["-infinity", "infinity", None])
        assert select_values(database, numeric_sql) == [0, 1, 2]
        with pytest.raises(Exception, match="treecore: the column v is categorical, so its dates must be finite"):
            select_values(database, categorical_sql)
