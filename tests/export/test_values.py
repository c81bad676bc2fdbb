"""Exports preserve column names, categories, labels, numbers and dates exactly, or raise an error."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.engines import (
    DIALECTS,
    ENGINES,
    STATICALLY_TYPED_DIALECTS,
    assert_export_matches_model,
    connect_database,
    create_onnx_session,
    create_table_from_frame,
    create_table_from_text,
    run_sql,
    select_values,
)
from treecore._export.sql.exporter import DIALECTS as DIALECT_WRITERS

SPECIAL_STRINGS = [
    # These contain quotes, escapes, parameter placeholders or comment markers.
    *["it's", 'say "no"', "`", "[x]", "a\\", "\\'", "%s", "100%", "?", ":name", "$1", "'); DROP TABLE t; --", "/*"],
    # These contain whitespace or non-ASCII characters.
    *["a\nb", " ", "é", "e\u0301", "雪🌲"],
    # These are SQL keywords, or could collide with the names that an exporter generates.
    *["select", "NULL", "true", "x0", "_x", "v0", "_v", "c", "tail", "s0", "label", "_0"],
]
STRINGS = [*SPECIAL_STRINGS, "", "None", "nan", "NaN", "a", "A", "a ", "1", "1.0", "01"]
NOON = pd.Timestamp("2021-03-28 12:00")
# These durations are adjacent to the rounding boundaries for milliseconds and seconds.
DURATIONS = pd.to_timedelta([-(10**6), -1, 0, 1, 2, 499, 500, 999_499, 999_500, 999_999, 10**6, None], "us")
DATES = [dt.date(1969, 12, 31), dt.date(1970, 1, 1), dt.date(2024, 2, 29), None]
ORDERED_COLUMNS = {
    "floats": [-np.inf, -1.7e308, -1e-300, 0.0, 5e-324, 1e-310, 0.1, 0.1 + 1e-11, 1e23, np.inf, np.nan],
    "adjacent floats": [0.1, np.nextafter(0.1, 1), np.nan],
    "float32": np.array([0.1, np.nextafter(np.float32(0.1), np.float32(1)), 0.7, 16777216, np.nan], np.float32),
    "integers": pd.array([-(2**53), -1, 0, 2**24, 2**24 + 1, 2**53 - 2, 2**53 - 1, None], "Int64"),
    "booleans": pd.array([True, False, None], "boolean"),
    "naive datetimes": NOON + DURATIONS,
    "datetimes before epoch": pd.Timestamp("1901-01-01") + DURATIONS,
    "aware datetimes": (NOON + DURATIONS).tz_localize("Europe/Zurich"),
    "dates": DATES,
    "times": [dt.time(0), dt.time(9, 30), dt.time(9, 30, 0, 1), dt.time(23, 59, 59, 999_999), None],
}
UNSUPPORTED_VALUES_BY_ENGINE = {
    "sqlite": DURATIONS,
    "onnx": [b"a", b"\xff\0", b"", None],
    "postgresql": ["a", "a\0", "a\0b", "\0"],
}
UNSUPPORTED_CATEGORIES = [
    pytest.param([1, "1"], id="mixed types"),
    pytest.param([(1, 2), (3, 4)], id="tuples"),
    pytest.param(["a", "\ud800"], id="lone surrogate"),
    pytest.param([1, 2**70 + 1], id="int64 overflow"),
]
INVALID_COLUMN_NAMES = [
    pytest.param("sqlite", ["a", "A"], id="sqlite-equal ignoring case"),
    pytest.param("duckdb", ["a", "A"], id="duckdb-equal ignoring case"),
    pytest.param("duckdb", ["", "b"], id="duckdb-empty"),
    pytest.param("sqlite", ["a\0", "b"], id="sqlite-nul character"),
    pytest.param("postgresql", [1, "1"], id="postgresql-equal as text"),
    pytest.param("postgresql", ["a" * 62 + "é", "a" * 62 + "雪"], id="postgresql-equal after truncation"),
]


def fit_row_index_tree(values, **params):
    """Return a tree that predicts the index of each value, and the training frame with the values as column `v`."""
    X = pd.DataFrame({"v": values})
    model = tc.CARTRegressor(**params).fit(X, np.arange(len(X)))
    assert model.get_n_leaves() == len(X)
    return model, X


def export_model(model, engine):
    return model.to_onnx() if engine == "onnx" else model.to_sql(dialect=engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("values", "categorical_features"),
    [
        *(pytest.param(values, None, id=f"{name}-numeric") for name, values in ORDERED_COLUMNS.items()),
        *(pytest.param(values, "all", id=f"{name}-categorical") for name, values in ORDERED_COLUMNS.items()),
        # With categorical_features=None, a column of distinct strings would be ignored as an identifier.
        pytest.param([*STRINGS, None], "all", id="text-categorical"),
    ],
)
def test_export_distinguishes_all_values_of_column(values, categorical_features, engine):
    model, X = fit_row_index_tree(values, categorical_features=categorical_features)
    assert_export_matches_model(model, engine, X)

    # After a fit on the even rows, the odd rows are unknown categories or lie between training values.
    model.fit(X[::2], np.arange(len(X))[::2])
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
def test_integer_categories_match_equal_floats(engine):
    model, _ = fit_row_index_tree([0, 3, 4, 7], categorical_features="all")
    assert_export_matches_model(model, engine, pd.DataFrame({"v": [-0.0, 3.0, 3.5, 4.0, 7.0, np.nan]}))


@pytest.mark.parametrize("engine", ENGINES)
def test_integer_categories_beyond_float64_precision_match_exactly(engine):
    categories = pd.array([2**53, 2**53 + 1, 2**63 - 1, -(2**63), None], "Int64")
    model, X = fit_row_index_tree(categories, categorical_features="all")
    unknown_rows = X[:2] + 2
    assert_export_matches_model(model, engine, pd.concat([X, unknown_rows], ignore_index=True))


@pytest.mark.parametrize(
    ("engine", "message"),
    [("sqlite", "has no exact type"), ("onnx", "has no exact type"), ("postgresql", "cannot contain the NUL")],
)
def test_values_unsupported_by_engine_raise(engine, message):
    model, _ = fit_row_index_tree(UNSUPPORTED_VALUES_BY_ENGINE[engine])
    with pytest.raises(ValueError, match=message):
        export_model(model, engine)


@pytest.mark.parametrize(
    ("values", "engine"),
    [
        pytest.param(values, engine, id=f"unsupported by {unsupporting_engine}-{engine}")
        for unsupporting_engine, values in UNSUPPORTED_VALUES_BY_ENGINE.items()
        for engine in ENGINES
        if engine != unsupporting_engine
    ],
)
def test_values_unsupported_by_one_engine_match_in_other_engines(values, engine):
    model, X = fit_row_index_tree(values)
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("categories", UNSUPPORTED_CATEGORIES)
def test_unsupported_categories_are_allowed_in_unused_feature(categories):
    X = pd.DataFrame({"w": [1.0, 2.0], "v": pd.Series(categories, dtype=object)})
    model = tc.CARTRegressor(categorical_features=["v"]).fit(X, [1, 2])
    assert [graph_input.name for graph_input in model.to_onnx().graph.input] == ["w"]


@pytest.mark.parametrize("engine", ["onnx", "duckdb"])
@pytest.mark.parametrize("categories", UNSUPPORTED_CATEGORIES)
def test_unsupported_categories_raise_in_feature_used_by_split(categories, engine):
    X = pd.DataFrame({"w": [0, 0], "v": pd.Series(categories, dtype=object)})
    model = tc.CARTRegressor(categorical_features=["v"]).fit(X, [1, 2])
    with pytest.raises(ValueError, match="column 'v' contains categories such as"):
        export_model(model, engine)


@pytest.mark.parametrize("engine", ["onnx", "duckdb"])
@pytest.mark.parametrize("start", ["1969-12-31 23:59:59.999999", "2021-03-28"])
def test_nanosecond_datetimes_match_predict(start, engine):
    datetimes = pd.Timestamp(start) + pd.to_timedelta(np.arange(0, 2000, 25), "ns")
    model, _ = fit_row_index_tree(datetimes[[0, 10, 20, 40, 70]])
    assert_export_matches_model(model, engine, pd.DataFrame({"v": datetimes}))


@pytest.mark.parametrize("categorical_features", [None, "all"])
@pytest.mark.parametrize("time_zone", [None, "Europe/Zurich"])
def test_naive_and_aware_nanosecond_datetimes_match_predict_in_duckdb(time_zone, categorical_features):
    datetimes = (NOON + pd.to_timedelta([500, 1999, 3000], "ns")).tz_localize(time_zone)
    model, X = fit_row_index_tree(datetimes, categorical_features=categorical_features)
    assert_export_matches_model(model, "duckdb", X)


@pytest.mark.parametrize("engine", ENGINES)
def test_aware_datetimes_match_in_another_time_zone(engine):
    model, X = fit_row_index_tree(ORDERED_COLUMNS["aware datetimes"])
    assert_export_matches_model(model, engine, X.assign(v=X["v"].dt.tz_convert("America/St_Johns")))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_naive_column_raises_after_fit_on_aware_datetimes(dialect):
    model, X = fit_row_index_tree(ORDERED_COLUMNS["aware datetimes"])
    with pytest.raises(Exception, match="column v had a time zone in fit"):
        run_sql(model, dialect, X.assign(v=X["v"].dt.tz_localize(None)))


@pytest.fixture(scope="module")
def datetime_tree():
    """Return a tree that predicts 0 to 3 for midnight, noon, 500 nanoseconds after noon and 0.5 seconds after noon."""
    model, _ = fit_row_index_tree(NOON + pd.to_timedelta([-43_200 * 10**9, 0, 500, 5 * 10**8], "ns"))
    return model


def test_sqlite_parses_iso_8601_text_as_datetime(datetime_tree):
    texts = ["2021-03-28", "2021-03-28T12:00", "2021-03-28 12:00:00.000000500Z", "2021-03-28T12:00:00.5+00:00"]
    assert run_sql(datetime_tree, "sqlite", pd.DataFrame({"v": texts})) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(1616932800, id="unix time"),
        pytest.param(2459302.0, id="julian day"),
        "28/03/2021",
        "now",
        "2021-03-28 12:00:00+02:00",
    ],
)
def test_sqlite_raises_for_other_datetime_formats(value, datetime_tree):
    with pytest.raises(Exception, match="column v must hold ISO 8601 text"):
        run_sql(datetime_tree, "sqlite", pd.DataFrame({"v": [value]}))


def test_sqlite_parses_numeric_text_in_numeric_feature():
    model, _ = fit_row_index_tree([2, 10])
    assert run_sql(model, "sqlite", pd.DataFrame({"v": ["10", "2.0"]})) == [1, 0]


@pytest.mark.parametrize("text", ["", "n/a", "3 kg"])
def test_sqlite_raises_for_non_numeric_text_in_numeric_feature(text):
    model, _ = fit_row_index_tree([2, 10])
    with pytest.raises(Exception, match="column v must hold numbers"):
        run_sql(model, "sqlite", pd.DataFrame({"v": [text]}))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("method_name", ["write_float", "write_result_float"])
def test_float_literals_round_trip_exactly(method_name, dialect, rng):
    bit_patterns = rng.integers(0, 2**64, 600, np.uint64).view(np.float64)
    floats = np.r_[
        bit_patterns[np.isfinite(bit_patterns)], rng.normal(size=300), rng.integers(0, 10**9, 100) / 1024, 0, np.inf
    ].tolist()
    write_literal = getattr(DIALECT_WRITERS[dialect], method_name)
    with connect_database(dialect) as database:
        actual = database.execute("SELECT " + ", ".join(map(write_literal, floats))).fetchone()
    # Comparing the repr also detects a result of type int or Decimal.
    assert [repr(value) for value in actual] == [repr(value) for value in floats]


@pytest.mark.parametrize("dialect", STATICALLY_TYPED_DIALECTS)
def test_decimal_column_rounds_to_same_float_as_predict(dialect, rng):
    parts = rng.integers(0, [10**6, 10**18], (60, 2))
    decimals = [Decimal(f"{integer_part}.{fractional_part:018}") for integer_part, fractional_part in parts]
    model, X = fit_row_index_tree(decimals)
    # Training on the adjacent floats too makes the prediction sensitive to the last bit of the conversion.
    floats = np.array(decimals, float)
    model.fit(pd.DataFrame({"v": np.r_[np.nextafter(floats, 0), floats, np.nextafter(floats, 1e9)]}), np.arange(180))
    assert_export_matches_model(model, dialect, X)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_category_comparison_ignores_column_collation(dialect):
    categories = ["a", "A", "b"]
    model, _ = fit_row_index_tree(categories)
    with connect_database(dialect) as database:
        collation = "nocase"
        if dialect == "postgresql":
            collation = "pg_temp.nocase"
            options = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
            database.execute(f"CREATE COLLATION {collation} ({options})")
        create_table_from_text(database, f"text COLLATE {collation}", categories)
        assert select_values(database, model.to_sql(dialect=dialect)) == [0, 1, 2]


@pytest.mark.parametrize("engine", ENGINES)
def test_special_characters_in_column_names_and_labels_are_escaped(engine):
    names = [*SPECIAL_STRINGS, "long " * 20, 7]
    X = pd.DataFrame(np.eye(len(names) + 1)[:, 1:], columns=names)
    model = tc.CARTClassifier().fit(X, STRINGS[: len(X)])
    assert model.feature_importances_.all(), "Every column must appear in the export."
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("labels", [[False, True], [-(2**63), 2**63 - 1], [1.0, 1e300]], ids=["bool", "int", "float"])
def test_numeric_labels_are_preserved(labels, engine):
    X = np.array([[0.0], [1.0]])
    assert_export_matches_model(tc.CARTClassifier().fit(X, labels), engine, X)


@pytest.mark.parametrize("engine", ["onnx", "sqlite"])
def test_unsupported_label_type_raises(engine):
    model = tc.CARTClassifier().fit(np.array([[0.0], [1.0]]), DATES[:2])
    with pytest.raises(ValueError, match="classes_ contains labels such as"):
        export_model(model, engine)


def test_probability_can_be_exported_for_unsupported_label_type():
    X = np.array([[0.0], [1.0]])
    model = tc.CARTClassifier().fit(X, DATES[:2])
    assert run_sql(model, "sqlite", X, probability_of=DATES[1]) == [0, 1]


@pytest.mark.parametrize(("dialect", "names"), INVALID_COLUMN_NAMES)
def test_column_names_invalid_in_dialect_raise_and_can_be_overridden(dialect, names):
    X = pd.DataFrame([[0, 0], [1, 0], [1, 1]], columns=names)
    model = tc.CARTRegressor().fit(X, [1, 2, 3])
    with pytest.raises(ValueError, match="Pass other names in columns"):
        model.to_sql(dialect=dialect)
    assert run_sql(model, "sqlite", X.set_axis(["p", "q"], axis=1), columns=["p", "q"]) == [1, 2, 3]


@pytest.mark.parametrize("names", [["a", "A"], ["", "b"], ["a\0", "b"], [1, "1"], ["a" * 62 + "é", "a" * 62 + "雪"]])
def test_onnx_accepts_column_names_that_are_invalid_in_sql(names):
    X = pd.DataFrame([[0, 0], [1, 0], [1, 1]], columns=names)
    assert_export_matches_model(tc.CARTRegressor().fit(X, [1, 2, 3]), "onnx", X)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_nonexistent_column_raises_in_database(dialect):
    model, X = fit_row_index_tree(["v", "w"])
    sql = model.to_sql(dialect=dialect, columns=["nonexistent"])
    with connect_database(dialect) as database:
        create_table_from_frame(database, dialect, X)
        with pytest.raises(Exception, match="nonexistent"):
            select_values(database, sql)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_table_option_qualifies_columns_in_join(dialect):
    model, X = fit_row_index_tree(["v", "w"])
    sql = model.to_sql(dialect=dialect, table="b")
    with connect_database(dialect) as database:
        create_table_from_frame(database, dialect, X)
        assert select_values(database, sql, "t AS a JOIN t AS b ON a.v <> b.v ORDER BY a.v") == [1, 0]


def test_onnx_requires_mask_input_to_distinguish_missing_values_from_text():
    model, X = fit_row_index_tree(["None", "nan", "", "<NA>", None])
    session = create_onnx_session(model)
    inputs = {"v": X["v"].to_numpy(object)}
    with pytest.raises(ValueError, match="v is missing"):
        session.run(None, inputs)

    inputs["v is missing"] = X["v"].isna().to_numpy()
    assert session.run(None, inputs)[0].tolist() == [0, 1, 2, 3, 4]
