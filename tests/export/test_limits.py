"""Exports of large models stay within each engine's limits, and their size is roughly linear in the model size."""

import functools
import re
import sys

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.engines import (
    ENGINES,
    assert_close,
    assert_export_matches_model,
    connect_database,
    create_table_from_frame,
    select_values,
)
from helpers.samples import discretize, make_mixed_dataset


@functools.cache
def fit_degenerate_tree(estimator_class, row_count):
    """Return a tree fitted to alternating labels, so that each split separates one row from the rest."""
    return estimator_class().fit(np.arange(float(row_count))[:, None], np.arange(row_count) % 2)


def measure_export_sizes(model):
    """Return the sizes of the ONNX, SQLite and DuckDB exports."""
    sql_lengths = [len(model.to_sql(dialect=dialect)) for dialect in ("sqlite", "duckdb")]
    return np.array([model.to_onnx().ByteSize(), *sql_lengths])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("estimator_class", [tc.CARTRegressor, tc.ID3Classifier])
def test_tree_deeper_than_recursion_limit_matches_predict(estimator_class, engine):
    model = fit_degenerate_tree(estimator_class, 1200)
    X = np.r_[0:1200:30, 1198, 1199, np.nan][:, None]
    assert model.get_depth() > max(1000, sys.getrecursionlimit())
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
def test_balanced_tree_with_1024_leaves_matches_predict(engine):
    X = np.arange(1024.0)[:, None]
    model = tc.CARTRegressor().fit(X, X[:, 0])
    assert model.get_n_leaves() == 1024
    assert_export_matches_model(model, engine, X)


def test_sqlite_export_compares_with_at_most_64_distinct_literals():
    """The time that SQLite takes to prepare a statement is quadratic in the number of such literals."""
    X = np.arange(1024.0)[:, None]
    sql = tc.CARTRegressor().fit(X, X[:, 0]).to_sql(dialect="sqlite")
    threshold_literals = set(re.findall(r"(?:<=|>) (\d\S*)", sql))
    assert 0 < len(threshold_literals) <= 64


@pytest.mark.parametrize("engine", ENGINES)
def test_forest_with_5000_trees_matches_predict(engine, rng):
    X = rng.integers(0, 9, (40, 2)).astype(float)
    model = tc.RandomForestRegressor(n_estimators=5000, max_depth=1, random_state=0).fit(X, rng.normal(size=40))
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
def test_forest_with_150_classes_matches_predict(engine, rng):
    X = rng.normal(size=(300, 2))
    model = tc.RandomForestClassifier(n_estimators=2, random_state=0).fit(X, np.arange(300) % 150)
    assert_export_matches_model(model, engine, X[:50])


@pytest.mark.parametrize("engine", ENGINES)
def test_feature_with_2000_categories_matches_predict(engine, rng):
    X = pd.DataFrame({"v": [f"category {index}" for index in range(2100)]})
    model = tc.CARTRegressor(max_depth=2, categorical_features="all").fit(X[:2000], rng.normal(size=2000))
    assert_export_matches_model(model, engine, X[::20])


@pytest.mark.parametrize("engine", ENGINES)
def test_table_with_1100_columns_matches_predict(engine, rng):
    # With float64 columns, a row would exceed PostgreSQL's page size.
    X = rng.standard_normal((1500, 1100), np.float32)
    model = tc.CARTRegressor(max_features=1, random_state=0).fit(X, rng.normal(size=1500))
    assert_export_matches_model(model, engine, X[:5])


@pytest.mark.parametrize(
    ("model", "row_count"),
    [
        pytest.param(
            tc.RandomForestClassifier(n_estimators=70, max_samples=0.05, random_state=0), 1500, id="many trees"
        ),
        pytest.param(tc.RandomForestClassifier(n_estimators=1, random_state=0), 6000, id="deep tree"),
        pytest.param(
            tc.AdaBoostClassifier(estimator=tc.C45Classifier(confidence=None, min_samples_leaf=8), n_estimators=2),
            1500,
            id="boosted c4.5",
        ),
    ],
)
def test_sqlite_expression_can_be_nested_in_view_and_cte(model, row_count, rng):
    """The expression must leave part of SQLite's parser stack for the enclosing query."""
    X, signal, _ = make_mixed_dataset(rng, row_count)
    sql = model.fit(X, discretize(signal, 3)).to_sql(dialect="sqlite", probability_of=1)
    with connect_database("sqlite") as database:
        create_table_from_frame(database, "sqlite", X[:20])
        database.execute(
            f"CREATE VIEW predictions AS WITH scores AS (SELECT coalesce({sql}, 0) AS probability FROM t) "
            "SELECT probability FROM scores"
        )
        actual = select_values(database, "probability", "predictions")
    assert_close(actual, model.predict_proba(X[:20])[:, 1])


@pytest.mark.parametrize("estimator_class", [tc.CARTRegressor, tc.ID3Classifier])
def test_export_size_is_linear_in_tree_depth(estimator_class):
    small_sizes = measure_export_sizes(fit_degenerate_tree(estimator_class, 300))
    large_sizes = measure_export_sizes(fit_degenerate_tree(estimator_class, 1200))
    np.testing.assert_array_less(large_sizes, 4.5 * small_sizes)


def test_export_does_not_repeat_each_tree_for_each_class(rng):
    def fit_forest(row_count):
        forest = tc.RandomForestClassifier(n_estimators=2, random_state=0)
        return forest.fit(rng.normal(size=(row_count, 2)), np.arange(row_count) // 4)

    small_sizes = measure_export_sizes(fit_forest(200))
    large_sizes = measure_export_sizes(fit_forest(800))
    # The node count and the class count both grow by a factor of 4, so repetition would give a factor of 16.
    np.testing.assert_array_less(large_sizes, 7 * small_sizes)


def test_onnx_model_above_size_limit_raises(monkeypatch):
    model = fit_degenerate_tree(tc.CARTRegressor, 300)
    monkeypatch.setattr("treecore._export.onnx.graph.MAX_MODEL_BYTES", model.to_onnx().ByteSize() - 1000)
    with pytest.raises(ValueError, match="2 GB"):
        model.to_onnx()


def test_sql_above_size_limit_raises(monkeypatch):
    monkeypatch.setattr("treecore._export.sql.exporter.MAX_SQL_BYTES", 1000)
    with pytest.raises(ValueError, match="over the limit for DuckDB"):
        fit_degenerate_tree(tc.CARTRegressor, 300).to_sql(dialect="duckdb")
