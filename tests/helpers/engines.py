"""These helpers run exported models in ONNX Runtime and in real SQL engines.

PostgreSQL is included if the environment variable TREECORE_TEST_POSTGRESQL contains a connection string.
"""

import os
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import pandas as pd
import psycopg
import pyarrow as pa
import pytest

POSTGRESQL_CONNECTION_STRING = os.environ.get("TREECORE_TEST_POSTGRESQL")
# SQLite is dynamically typed, and has no date, time or decimal types.
STATICALLY_TYPED_DIALECTS = ["duckdb", "postgresql"] if POSTGRESQL_CONNECTION_STRING else ["duckdb"]
DIALECTS = ["sqlite", *STATICALLY_TYPED_DIALECTS]
ENGINES = ["onnx", *DIALECTS]

_POSTGRESQL_TYPE_BY_DUCKDB_TYPE = {"DOUBLE": "float8", "FLOAT": "real", "BLOB": "bytea", "TINYINT": "smallint"}


def connect_database(dialect):
    """Return a context manager for a new connection, whose tables are discarded when it closes."""
    if dialect == "postgresql":
        return closing(psycopg.connect(POSTGRESQL_CONNECTION_STRING, autocommit=True, options="-c jit=off"))
    if dialect == "duckdb":
        return closing(duckdb.connect(config={"threads": 1}))
    return closing(sqlite3.connect(":memory:"))


def create_table_from_text(database, sql_type, texts):
    """Create the table `t` with one column `v` of `sql_type`, and insert each text as a literal and None as NULL."""
    database.execute(f"CREATE TEMPORARY TABLE t (v {sql_type})")
    literals = ["NULL" if text is None else "'" + text.replace("'", "''") + "'" for text in texts]
    database.execute("INSERT INTO t VALUES " + ", ".join(f"({literal})" for literal in literals))


def create_table_from_frame(database, dialect, X):
    """Create the table `t` from a DataFrame or an array, with the column types that correspond to its dtypes."""
    frame = pd.DataFrame(X).add_prefix("x") if isinstance(X, np.ndarray) else X
    if dialect == "sqlite":
        frame.to_sql("t", database, index=False)
        return
    # Float columns keep NaN instead of converting it to NULL, so that both forms of missing value are tested.
    arrays = [pa.array(column, from_pandas=column.dtype.kind != "f") for _, column in frame.items()]
    table = pa.table(arrays, [str(name) for name in frame.columns])
    if dialect == "duckdb":
        database.from_arrow(table).create("t")
    else:
        _copy_table_to_postgresql(database, table)


def _copy_table_to_postgresql(database, table):
    column_definitions = []
    for name, duckdb_type in zip(table.column_names, map(str, duckdb.from_arrow(table).types), strict=True):
        # PostgreSQL's types have no unit suffix, so TIMESTAMP_NS becomes TIMESTAMP.
        sql_type = _POSTGRESQL_TYPE_BY_DUCKDB_TYPE.get(duckdb_type, duckdb_type.partition("_")[0])
        column_definitions.append(f"{_quote_identifier(name)} {sql_type}")
    database.execute(f"CREATE TEMPORARY TABLE t ({', '.join(column_definitions)})")
    with database.cursor().copy("COPY t FROM STDIN") as copy:
        for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
            copy.write_row(row)


def _quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


def select_values(database, expression, from_clause="t"):
    """Return the value of a SQL expression for each row."""
    return [row[0] for row in database.execute(f"SELECT {expression} FROM {from_clause}").fetchall()]


def run_sql(model, dialect, X, **options):
    """Return the value of `model.to_sql(**options)` for each row of X."""
    with connect_database(dialect) as database:
        create_table_from_frame(database, dialect, X)
        return select_values(database, model.to_sql(dialect=dialect, **options))


def create_onnx_session(model, **options):
    """Validate `model.to_onnx(**options)`, and return a single-threaded ONNX Runtime session for it."""
    onnxruntime = pytest.importorskip("onnxruntime")  # ONNX Runtime has no build for Python 3.15.
    onnx_model = model.to_onnx(**options)
    onnx.checker.check_model(onnx_model, full_check=True)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(onnx_model.SerializeToString(), session_options)


def run_onnx(model, X, **options):
    """Return all outputs of `model.to_onnx(**options)` for X."""
    return create_onnx_session(model, **options).run(None, model.onnx_inputs(X))


def run_export(model, engine, X, **options):
    """Return the first output of the ONNX model, or the value of the SQL expression, for each row of X."""
    return run_onnx(model, X, **options)[0] if engine == "onnx" else run_sql(model, engine, X, **options)


def assert_close(actual, expected):
    """Assert equality up to the summation order and the rounding of exp. Any float32 arithmetic would fail this."""
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=1e-14 * abs(expected).max())


def assert_export_matches_model(model, engine, X):
    """Assert that the exported model predicts the same labels and probabilities, or the same targets, as `model`."""
    if engine == "onnx":
        _assert_onnx_matches_model(model, X)
    else:
        _assert_sql_matches_model(model, engine, X)


def _assert_onnx_matches_model(model, X):
    outputs = run_onnx(model, X)
    if hasattr(model, "classes_"):
        assert outputs[0].tolist() == model.predict(X).tolist()
        assert_close(outputs[-1], model.predict_proba(X))
    else:
        assert_close(outputs[-1], model.predict(X))


def _assert_sql_matches_model(model, dialect, X):
    expected = model.predict(X)
    with connect_database(dialect) as database:
        create_table_from_frame(database, dialect, X)

        def predict_in_sql(**options):
            return select_values(database, model.to_sql(dialect=dialect, **options))

        if hasattr(model, "classes_"):
            assert predict_in_sql() == expected.tolist()
            probabilities = model.predict_proba(X)
            # Each probability is a separate query, so only the first and the last class are compared.
            for class_index in {0, len(model.classes_) - 1}:
                actual = predict_in_sql(probability_of=model.classes_[class_index])
                assert_close(actual, probabilities[:, class_index])
        elif expected.ndim == 1:
            assert_close(predict_in_sql(), expected)
        else:
            columns = [predict_in_sql(output=output_index) for output_index in range(expected.shape[1])]
            assert_close(np.transpose(columns), expected)
