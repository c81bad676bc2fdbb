"""Exported models handle inexact category matches, ordered categoricals and parsed text in the same way as predict."""

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.engines import DIALECTS, ENGINES, assert_export_matches_model, create_onnx_session, run_sql

CATEGORIES = [
    *["Bern", " Chur", "ab", "AB", "Straße", "Zürich", "ΟΔΟΣ", "Москва", "İzmir"],
    *["office", "a b", "k", "", "-1 ", "a.c", "it's", "ssss", "雪"],
]
# Some of these strings match one of CATEGORIES after trimming and case folding. The others must remain unknown.
SPELLING_VARIANTS = [
    *["chur", "Ab", "ab ", "STRASSE", "STRAẞE", "zurich", "οδος", "izmir", "oﬃce", "oﬀice", "a\xa0b", "\u212a"],
    *["abc", "sßs", "ßß", "ßßs", "\u0131", "-1", "bern\u200b", "Bern.", "unknown"],
]
WHITESPACE_PADDINGS = ["", " \t\r\n\x1f", "\xa0\u3000\x85"]

# A fit parses each of these text columns into a numeric feature.
PARSABLE_TEXTS = {
    "numbers": [
        *[" 1.5", "+2", "3.", ".25\r", "-1e3", "0.1", "0.10000000000000002"],
        *["inf", "-Infinity", "#DIV/0!", " NA"],
    ],
    "dates": ["2024-02", "2024-02-29", "2024-02-29T10", " 2024-02-29 10:01", "2024-02-29T10:01:02", "", "NaT", "#REF!"],
    "fractional seconds": [f"1969-12-31T23:59:59.{digits}" for digits in ("5", "500001", "5000015", "999999999")],
    "utc offsets": [f"2024-01-01T12:00:00{suffix}" for suffix in ("Z", "+01", "-00:30", " +0530", ".5 UTC", "-03:45")],
    "times": [f"{hour:02}:30{seconds}" for hour in range(8) for seconds in ("", ":01", ":01.25")],
}


def fit_category_tree(categories):
    """Return a tree that predicts 0 for a missing value, and the 1-based index of each category.

    An unknown category gets the prediction of the last category, which has the largest weight.
    """
    X = pd.DataFrame({"v": [None, *categories]})
    row_indices = np.arange(len(X))
    return tc.CARTRegressor(categorical_features="all").fit(X, row_indices, sample_weight=2.0**row_indices)


def run_export_without_preprocessing(model, engine, values):
    """Return the exported model's predictions for the column `v`, without calling `model.onnx_inputs`."""
    if engine != "onnx":
        return run_sql(model, engine, pd.DataFrame({"v": values}))
    if isinstance(values[0], str):
        inputs = {"v": np.array(values, object), "v is missing": np.zeros(len(values), bool)}
    else:
        inputs = {"v": np.array(values, np.float64)}
    return create_onnx_session(model).run(None, inputs)[0].tolist()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("max_repeated_categories", [0, 100])
def test_text_categories_match_after_trimming_and_case_folding(max_repeated_categories, engine, monkeypatch):
    monkeypatch.setattr("treecore._export.sql.categories._MAX_REPEATED_CATEGORIES", max_repeated_categories)
    model = fit_category_tree([*CATEGORIES, "last"])
    spellings = [
        convert_case(text) for text in CATEGORIES for convert_case in (str, str.upper, str.lower, str.casefold)
    ]
    values = [f"{padding}{text}{padding}" for text in spellings + SPELLING_VARIANTS for padding in WHITESPACE_PADDINGS]

    assert run_export_without_preprocessing(model, engine, values) == model.predict({"v": values}).tolist()
    assert_export_matches_model(model, engine, pd.DataFrame({"v": [*values, None]}))


def test_onnx_case_folds_long_categories_without_logging_to_stderr(capfd):
    categories = [f"{index} " + "Straße " * 100 for index in range(20)]
    model = fit_category_tree(categories)
    values = [category.upper() for category in categories]

    assert run_export_without_preprocessing(model, "onnx", values) == model.predict({"v": values}).tolist()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("dialect", DIALECTS)
def test_zero_padded_category_without_its_leading_zero_raises(dialect):
    model = fit_category_tree(["02139", "3", "4"])
    assert_export_matches_model(model, dialect, pd.DataFrame({"v": ["02139", " 3", "5", "x"]}))
    with pytest.raises(Exception, match="treecore: the column v must format its numbers as in fit"):
        run_sql(model, dialect, pd.DataFrame({"v": ["2139"]}))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("training_dtype", [np.float32, np.float64])
def test_float_categories_match_between_float32_and_float64(training_dtype, engine):
    categories = np.array([0.1, -0.7, 1e-40, 3.0, 20240101, 0.0, 9.0])
    model = fit_category_tree(categories.astype(training_dtype).tolist())
    other_values = [0.1 + 1e-12, 1e-50, 1e300, 20240103.0, 0.5]
    values = [*categories.tolist(), *categories.astype(np.float32).tolist(), *other_values]
    assert run_export_without_preprocessing(model, engine, values) == model.predict({"v": values}).tolist()


def test_duckdb_float32_column_matches_rounded_integer_categories_unless_ambiguous():
    # Odd integers above 2**24 are not representable in float32.
    X = pd.DataFrame({"v": np.array([20240101, 20240105], np.float32)})
    assert run_sql(fit_category_tree([20240101, 20240105, 1]), "duckdb", X) == [1, 2]
    with pytest.raises(Exception, match="treecore: the column v needs a wider type"):
        run_sql(fit_category_tree([20240100, 20240101]), "duckdb", X)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("estimator_class", [tc.CARTClassifier, tc.C45Classifier])
@pytest.mark.parametrize(
    ("categories", "undeclared_values"),
    [
        pytest.param(["low", "mid", "unused", "high", "top"], [" MID", "unknown"], id="text"),
        pytest.param([9, 7, 5, 8, 1], [2, 3], id="integers"),
    ],
)
def test_ordered_categorical_matches_predict(categories, undeclared_values, estimator_class, engine):
    # The third category is declared but has no training rows.
    training_values = pd.Categorical(np.repeat(np.delete(categories, 2), [4, 4, 9, 4]), categories, ordered=True)
    model = estimator_class().fit(pd.DataFrame({"v": training_values}), training_values.codes)
    X = pd.DataFrame({"v": [*categories, *undeclared_values]})
    X_with_missing_value = X.reindex(range(-1, len(X)))

    assert run_export_without_preprocessing(model, engine, X["v"].tolist()) == model.predict(X).tolist()
    assert_export_matches_model(model, engine, X_with_missing_value)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("text_format", PARSABLE_TEXTS)
def test_text_parsed_as_numeric_feature_matches_predict(text_format, engine):
    X = pd.DataFrame({"v": [*PARSABLE_TEXTS[text_format], None]})
    model = tc.CARTRegressor().fit(X, np.arange(len(X)))
    assert model.get_n_leaves() > 2
    assert not model.tree_.nodes["n_levels"].any(), "The column must not be categorical."
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_timestamp_column_is_accepted_after_fit_on_date_strings(dialect):
    dates = pd.date_range("2024-01-01", periods=4)
    model = tc.CARTRegressor().fit({"v": dates.strftime("%Y-%m-%d").tolist()}, range(4))
    assert run_sql(model, dialect, pd.DataFrame({"v": dates})) == [0, 1, 2, 3]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("text_format", "invalid_text"),
    [
        ("numbers", "1,5"),
        ("numbers", "0x10"),
        ("numbers", "1_000"),
        ("dates", "2023-02-29"),
        ("dates", "01/02/2024"),
        ("dates", "2024-01-01T1"),
        ("dates", "2024-01-01T10:00:00.1.2"),
        ("dates", "2024-01-01T10:00+02:00"),
        ("dates", "today"),
        ("utc offsets", "2024-01-01T10:00"),
        ("utc offsets", "2024-01-01T10:00 CET"),
        ("times", "25:00"),
    ],
)
def test_unparsable_text_raises_in_both_predict_and_sql(text_format, invalid_text, dialect):
    training_texts = PARSABLE_TEXTS[text_format]
    model = tc.CARTRegressor().fit({"v": training_texts}, np.arange(len(training_texts)))
    with pytest.raises(ValueError, match="'v'"):
        model.predict({"v": [invalid_text]})
    with pytest.raises(Exception, match="treecore: the column v must hold"):
        run_sql(model, dialect, pd.DataFrame({"v": [invalid_text]}))


@pytest.mark.parametrize("engine", ENGINES)
def test_identifier_column_is_not_an_input_of_exported_model(engine):
    X = pd.DataFrame({"email": [f"person{index}@example.org" for index in range(40)], "v": np.arange(40.0)})
    with pytest.warns(UserWarning, match="email"):
        model = tc.CARTRegressor().fit(X, X["v"] // 10)
    assert run_export_without_preprocessing(model, engine, X["v"].tolist()) == model.predict(X).tolist()
    assert_export_matches_model(model, engine, X)
