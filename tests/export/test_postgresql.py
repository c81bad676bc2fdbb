"""These tests cover types and settings specific to PostgreSQL, and are collected only if a server is configured."""

import pytest

import treecore as tc
from helpers.engines import connect_database, select_values


def export_category_tree(categories):
    """Return the SQL of a tree that predicts 0 for a missing value, and the 1-based index of each category."""
    model = tc.CARTRegressor(categorical_features="all").fit({"v": [None, *categories]}, range(len(categories) + 1))
    return model.to_sql(dialect="postgresql")


@pytest.mark.parametrize(
    "type_definition",
    ["DOMAIN pg_temp.custom_type AS date", "TYPE pg_temp.custom_type AS ENUM ('2024-01-13T00:00')"],
    ids=["domain", "enum"],
)
def test_text_categories_match_user_defined_type_under_non_iso_date_style(type_definition):
    sql = export_category_tree(["2024-01-13T00:00", "2024-01-14T00:00"])
    from_clause = "(SELECT CAST('2024-01-13T00:00' AS pg_temp.custom_type) AS v) AS t"
    with connect_database("postgresql") as database:
        database.execute(f"CREATE {type_definition}; SET DateStyle = German")
        assert select_values(database, sql, from_clause) == [1]


def test_float_column_raises_if_extra_float_digits_rounds_its_text_output():
    sql = export_category_tree([1 / 3, 2])
    with connect_database("postgresql") as database:
        database.execute("SET extra_float_digits = 0")
        assert select_values(database, sql, "(SELECT 2 AS v) AS t") == [2]
        with pytest.raises(Exception, match=r"treecore: .* SET extra_float_digits = 1"):
            select_values(database, sql, "(SELECT float8 '1' / 3 AS v) AS t")


@pytest.mark.parametrize("constant", ["true", "'1'", "CAST(1 AS real)"])
def test_constant_folding_does_not_evaluate_casts_for_other_column_types(constant):
    sql = export_category_tree([1, 2])
    with connect_database("postgresql") as database:
        assert select_values(database, sql, f"(SELECT {constant} AS v) AS t") == [1]


@pytest.mark.parametrize(
    ("sql_type", "literals", "categories"),
    [
        ("inet", ["10.0.0.1", "10.0.0.2"], ["10.0.0.1", "10.0.0.2"]),
        ("cidr", ["10.0.0.1", "10.0.0.2"], ["10.0.0.1/32", "10.0.0.2/32"]),
        ("xml", ["10.0.0.1", "10.0.0.2"], ["10.0.0.1", "10.0.0.2"]),
        ("text[]", ["{10.0.0.1}", "{10.0.0.2}"], ["{10.0.0.1}", "{10.0.0.2}"]),
    ],
)
def test_categories_match_text_output_of_column_type(sql_type, literals, categories):
    from_clause = f"(SELECT CAST(unnest(ARRAY{literals}) AS {sql_type}) AS v) AS t"
    with connect_database("postgresql") as database:
        assert select_values(database, export_category_tree(categories), from_clause) == [1, 2]


@pytest.mark.parametrize(
    "values",
    [["a?", "É%"], ["1.5", " 2"], ["2024-01-01T10:00+01:00", "2024-01-02T10:00Z"]],
    ids=["categories", "numbers", "timestamps"],
)
def test_sql_contains_no_parameter_placeholder_characters(values):
    model = tc.CARTRegressor().fit({"v": values}, [0, 1])
    assert model.get_n_leaves() == 2
    assert set(model.to_sql(dialect="postgresql")) & set("%?:$") == set()
