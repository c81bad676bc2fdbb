"""If a database column has a different type than the training data, the SQL predicts correctly or raises."""

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.engines import (
    DIALECTS,
    assert_export_matches_model,
    connect_database,
    create_table_from_text,
    run_sql,
    select_values,
)

UUID_A = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
UUID_B = "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
UUID_C = "c0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
SQLITE_TYPES = ("bigint", "float8", "decimal(30, 2)")


def make_frame(values):
    return pd.DataFrame({"v": values})


def fit_category_tree(categories):
    """Return a tree that predicts 0 for a missing value, and the 1-based index of each category.

    An unknown category gets the prediction of the last category, which has the largest weight.
    """
    X = make_frame([None, *categories])
    row_indices = np.arange(len(X))
    return tc.CARTRegressor(categorical_features="all").fit(X, row_indices, sample_weight=3.0**row_indices)


def expand_by_dialect(cases):
    """Prepend to each case every dialect that supports its SQL type, which is the first item of the case."""
    return [
        (dialect, *case) for case in cases for dialect in DIALECTS if dialect != "sqlite" or case[0] in SQLITE_TYPES
    ]


def run_sql_on_typed_column(model, dialect, sql_type, texts):
    """Return the SQL predictions for `texts` after the database has converted them to `sql_type`."""
    with connect_database(dialect) as database:
        create_table_from_text(database, sql_type, texts)
        return select_values(database, model.to_sql(dialect=dialect))


@pytest.mark.parametrize(
    ("dialect", "sql_type", "categories", "unknown_categories"),
    expand_by_dialect(
        [
            ("boolean", ["yes", "no"], []),
            ("boolean", ["T", "F"], []),
            ("boolean", ["1", "0"], []),
            ("boolean", ["true"], ["false"]),
            ("bigint", ["1", "02", "+30", "9007199254740993"], ["4", "9007199254740992"]),
            ("float8", ["1", "20", "2.50", "3.0", "1e3"], ["4", "0.5"]),
            ("float8", ["806.73704588288", "763.61410130927", "0.1"], ["4"]),
            ("decimal(3, 3)", ["0.125", "-0.5", "0"], ["0.1"]),
            ("float4", ["1", "0.1", "2.50"], ["4"]),
            ("decimal(30, 2)", ["1", "100", "2.5", "9007199254740993"], ["4"]),
            ("date", ["2024-01-13", "2024-01-14"], ["2024-01-15"]),
            ("timestamp", ["2024-01-01T10:00", "2024-01-02", "2024-01-03 00:00:00.50"], ["2024-01-01T11:00"]),
            ("time", ["10:00", "00:00", "10:00:00.250"], ["11:00"]),
            ("interval", ["1 day", "02:00:00"], []),
            ("uuid", [UUID_A.upper(), UUID_B], [UUID_C]),
            ("varchar", ["yes", "Yes", "1", "1.0", "10:00"], ["true", "01"]),
        ]
    ),
)
def test_text_categories_match_after_database_converts_them(dialect, sql_type, categories, unknown_categories):
    model = fit_category_tree(categories)
    texts = [*categories, *unknown_categories, None]
    assert run_sql_on_typed_column(model, dialect, sql_type, texts) == model.predict(make_frame(texts)).tolist()


@pytest.mark.parametrize(
    ("dialect", "sql_type", "categories", "ambiguous_text"),
    expand_by_dialect(
        [
            ("boolean", ["yes", "Yes", "no"], "yes"),
            ("boolean", ["F", "M"], "true"),
            ("bigint", ["yes", "no"], "1"),
            ("bigint", ["1", "01"], "1"),
            ("bigint", ["1", "1,000"], "1000"),
            ("float8", ["1.1", "1.10"], "1.10"),
            ("float8", ["9007199254740992", "9007199254740993"], "9007199254740993"),
            ("date", ["01/13/2024", "01/14/2024"], "2024-01-13"),
            ("timestamptz", ["2024-01-01T10:00Z", "2024-01-01T11:00Z"], "2024-01-01 10:00:00+00"),
        ]
    ),
)
def test_ambiguous_conversion_of_text_categories_raises_except_for_null(dialect, sql_type, categories, ambiguous_text):
    model = fit_category_tree(categories)
    assert run_sql_on_typed_column(model, dialect, sql_type, [None]) == [0]
    with pytest.raises(Exception, match=r"column v held text in fit\. Load it as text"):
        run_sql_on_typed_column(model, dialect, sql_type, [ambiguous_text])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("categories", "values", "expected"),
    [
        pytest.param(["1", "2", "other"], [1, 2, 7, np.nan], [1, 2, 3, 0], id="numbers"),
        pytest.param(["a", "b"], [np.nan], [0], id="only missing values"),
    ],
)
def test_text_categories_match_float_column(categories, values, expected, dialect):
    assert run_sql(fit_category_tree(categories), dialect, make_frame(values)) == expected


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("literal", "expected"), [("'a'", 1), ("NULL", 0)])
def test_column_can_be_untyped_literal(literal, expected, dialect):
    sql = fit_category_tree(["a", "b"]).to_sql(dialect=dialect)
    with connect_database(dialect) as database:
        assert select_values(database, sql, f"(SELECT {literal} AS v) AS t") == [expected]


@pytest.mark.parametrize("texts", [["yes", "no"], ["T", "F"], ["2024-01-01T10:00", "2024-01-02T10:00"], ["10:00"]])
def test_csv_column_read_as_text_by_pandas_matches_type_inferred_by_duckdb(texts, tmp_path):
    csv_path = tmp_path / "table.csv"
    make_frame(texts).to_csv(csv_path, index=False)
    # For times and timestamps, this adds a last category, so that a failed match changes the prediction.
    last_category = texts[0].replace("10:", "11:")
    model = fit_category_tree([*pd.read_csv(csv_path)["v"], last_category])
    with connect_database("duckdb") as database:
        assert select_values(database, "typeof(v)", f"'{csv_path}'")[0] != "VARCHAR"
        actual = select_values(database, model.to_sql(dialect="duckdb"), f"'{csv_path}'")
    assert actual == model.predict(make_frame(texts)).tolist()


@pytest.mark.parametrize("from_clause", ["t", "(SELECT encode(CAST(v AS TEXT)) AS v FROM t)"], ids=["enum", "blob"])
def test_text_categories_match_duckdb_enum_and_blob_columns(from_clause):
    model = fit_category_tree(["é", "a\\'", "b"])
    with connect_database("duckdb") as database:
        database.register("t", make_frame(pd.Categorical(["é", "a\\'", None])))
        assert select_values(database, model.to_sql(dialect="duckdb"), from_clause) == [1, 2, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_categories_match_when_sqlite_stores_them_as_text(dtype, rng):
    # pandas writes a categorical column to SQLite with the type TEXT.
    random_floats = rng.normal(size=100) * 10.0 ** rng.integers(-30, 30, 100)
    categories = np.r_[0.1, 1 / 3, 0.5, 2.0**-22, -np.inf, random_floats].astype(dtype)
    unknown_category = 0.7
    X = make_frame(pd.Categorical([*categories, np.nan, unknown_category]))
    model = tc.CARTRegressor(categorical_features="all").fit(X[:-1], np.arange(len(X) - 1))
    assert_export_matches_model(model, "sqlite", X)


def test_float_categories_with_equal_15_digit_text_match_exactly_or_raise_in_sqlite():
    model = fit_category_tree([0.3, 0.1 + 0.2, 1 / 3, 5.0])
    assert run_sql(model, "sqlite", make_frame([0.3, 0.1 + 0.2, 0.333333333333333])) == [1, 2, 4]
    assert run_sql(model, "sqlite", make_frame(["0.30000000000000004", "0.333333333333333"])) == [2, 3]
    # Older versions of SQLite convert a float to text with 15 significant digits.
    with pytest.raises(Exception, match="column v needs the type REAL"):
        run_sql(model, "sqlite", make_frame([f"{0.1 + 0.2:.15g}"]))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_float_value_raises_only_if_it_equals_several_integer_categories(dialect):
    X = make_frame(pd.Categorical([None, 7, 2**60, 2**60 + 1]))
    model = tc.CARTRegressor().fit(X, np.arange(4))
    assert run_sql(model, dialect, make_frame([np.nan, 7.0])) == [0, 1]
    with pytest.raises(Exception, match="column v needs an integer type"):
        run_sql(model, dialect, make_frame([2.0**60]))


@pytest.fixture
def large_integer_frame():
    """Return a categorical column with a missing value and two integers that round to the same float64."""
    return make_frame(pd.Categorical([None, 2**60, 2**60 + 1]))


def test_large_integer_categories_with_missing_values_match_in_sqlite(large_integer_frame):
    model = tc.CARTRegressor().fit(large_integer_frame, np.arange(3))
    assert_export_matches_model(model, "sqlite", large_integer_frame)


def test_large_integer_categories_with_missing_values_require_integer_dtype_in_duckdb(large_integer_frame):
    sql = tc.CARTRegressor().fit(large_integer_frame, np.arange(3)).to_sql(dialect="duckdb")
    with connect_database("duckdb") as database:
        database.register("t", large_integer_frame.astype(object).astype("Int64"))
        assert select_values(database, sql) == [0, 1, 2]

        # DuckDB reads a categorical column of integers with missing values as floats.
        database.register("t", large_integer_frame)
        with pytest.raises(Exception, match="column v needs an integer type"):
            select_values(database, sql)
