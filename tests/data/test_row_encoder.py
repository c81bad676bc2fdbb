"""Small batches take the low-latency RowEncoder path, whose predictions and errors equal those of large batches."""

import datetime as dt
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treecore as tc
from helpers.samples import LOSSES, disable_tuning, make_boosting_task, make_target, predict_response
from treecore._data.row_encoder import RowEncoder
from treecore._estimators.tree_model import get_fitted_model

# Each function converts a pandas dataframe to another container.
BATCH_CONTAINERS = {
    "pandas": lambda frame: frame,
    "pandas with reversed and extra columns": lambda frame: frame.iloc[:, ::-1].assign(extra="x"),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dict of lists": lambda frame: frame.to_dict("list"),
    "list": lambda frame: frame.to_numpy(object).tolist(),
}
ROW_CONTAINERS = BATCH_CONTAINERS | {
    "dict": lambda frame: frame.to_dict("records")[0],
    "object array": lambda frame: frame.to_numpy(object),
}


def make_dataset(row_count):
    """Return a dataframe with one column of each supported type, and a continuous target."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)).astype(np.float32),
            "count": rng.integers(0, 9, row_count),
            "is_new": rng.random(row_count) < 0.5,
            "town": rng.choice(np.array(["Bern", "Chur", "Sion", None]), row_count),
            "grade": pd.Categorical(rng.choice([3, 1, 2], row_count), [3, 2, 1]),
            "date": pd.to_datetime(rng.integers(0, 50, row_count), unit="D", utc=True).tz_convert("Asia/Tokyo"),
            "duration": pd.to_timedelta(rng.integers(0, 50, row_count), unit="s"),
        }
    )
    return frame, rng.normal(size=row_count)


FRAME, TARGET = make_dataset(300)
FIRST_RECORD = FRAME.to_dict("records")[0]


@cache
def get_cached_model(make_model):
    """Return `make_model()` fitted on FRAME. The result is cached, so a test must not modify it."""
    model = disable_tuning(make_model())
    return model.fit(FRAME, make_target(model, TARGET))


def encode_rows(model, X):
    """Return X as RowEncoder encodes it, or None if X needs the general path."""
    return RowEncoder(get_fitted_model(model).schema).encode(X)


@pytest.mark.parametrize("container", ROW_CONTAINERS)
def test_single_row_predictions_equal_batch_predictions(estimator_class, container):
    model = get_cached_model(estimator_class)
    X = FRAME[:12].assign(town=["unknown", *FRAME["town"][1:12]])
    rows = [ROW_CONTAINERS[container](X[index : index + 1]) for index in range(len(X))]
    for row in rows:
        assert encode_rows(model, row) is not None
    # The reference batch is too large for RowEncoder, so it takes the general path.
    batch = pd.concat([X, FRAME[len(X) :]])
    assert encode_rows(model, batch) is None
    responses = np.concatenate([predict_response(model, row) for row in rows])
    assert_array_equal(responses, predict_response(model, X))
    assert_array_equal(responses, predict_response(model, batch)[: len(X)])
    assert_array_equal(np.concatenate([model.predict(row) for row in rows]), model.predict(X))


@pytest.mark.parametrize("container", ["pandas", "dict"])
def test_single_row_predictions_of_ensemble_equal_batch_predictions(make_ensemble, container):
    model = get_cached_model(make_ensemble)
    rows = [ROW_CONTAINERS[container](FRAME[index : index + 1]) for index in range(30)]
    actual = np.concatenate([predict_response(model, row) for row in rows])
    assert_array_equal(actual, predict_response(model, FRAME)[:30])


@pytest.mark.parametrize("loss", [*LOSSES, "three classes"])
def test_single_row_offset_and_staged_predictions_apply_same_link_function(rng, loss):
    X = rng.normal(size=(700, 4))
    model, y, fit_params = make_boosting_task(loss, X[:, 0] + X[:, 1] ** 2)
    model.set_params(n_estimators=10).fit(X, y, **fit_params)
    assert_array_equal([*model.staged_predict(X)][-1], model.predict(X), strict=True)
    methods = [model.predict]
    if isinstance(model, tc.GradientBoostingClassifier):
        methods += [model.predict_proba, model.decision_function]
    for predict in methods:
        expected = predict(X)
        assert_array_equal(np.concatenate([predict(row[None]) for row in X[:50]]), expected[:50], strict=True)
        assert_array_equal(predict(X, offset=0), expected, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float32", ">f8", "longdouble"])
def test_small_batch_of_strided_array_equals_large_batch(rng, dtype):
    value_count = 2 if dtype == "bool" else 100
    X = rng.integers(0, value_count, (200, 8)).astype(dtype)[::-1, ::2]
    model = tc.CARTRegressor().fit(X, np.arange(200))
    assert_array_equal(model.predict(X[:5]), model.predict(X)[:5])


def test_single_row_distinguishes_integer_categories_above_float64_precision():
    X = pd.DataFrame({"id": [2**53, 2**53 + 1], "x": 0.5})
    model = tc.CARTRegressor(categorical_features=["id"]).fit(X, [0, 1])
    assert model.predict(X[:1]).tolist() == [0]
    assert model.predict(X[1:]).tolist() == [1]


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
def test_single_row_does_not_truncate_nanoseconds(container):
    # Truncation would map both timestamps to 1 microsecond.
    X = pd.DataFrame({"time": np.array([1100, 1900], "datetime64[ns]")})
    model = tc.CARTRegressor().fit(X, [0, 1])
    make_table = ROW_CONTAINERS[container]
    assert model.predict(make_table(X[:1])).tolist() == [0]
    assert model.predict(make_table(X[1:])).tolist() == [1]


@pytest.mark.parametrize(
    ("invalid_fields", "message"),
    [
        ({"size": "1.5"}, "'size' of X contains text"),
        ({"town": 3}, "'town' of X contains numbers"),
        ({"duration": 3.0}, "'duration' of X contains numbers"),
        ({"date": dt.datetime(1970, 1, 1)}, "'date' of X has the time zone None"),
        ({"size": [1, 2]}, r"'count' of X has length 1, but must match column 'size' \(length 2\)"),
        ({"size": [[1]]}, "'size' of X contains an unhashable list"),
        ({"size": {"a": 1}}, "'size' of X has type dict"),
        ({"count": 10**400}, "'count' of X contains a number too large"),
    ],
)
def test_invalid_single_row_raises_error_of_general_path(invalid_fields, message):
    model = get_cached_model(tc.CARTRegressor)
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict(FIRST_RECORD | invalid_fields)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (FRAME.drop(columns="duration").to_dict("records")[0], r"is missing columns seen in fit: \['duration'\]"),
        (FRAME[:1][[*FRAME, "size"]], "same name"),
        ([[1, 2]], "X has 2 features"),
    ],
    ids=["missing column", "duplicate column", "too few columns"],
)
def test_single_row_with_wrong_columns_raises(row, message):
    model = get_cached_model(tc.CARTRegressor)
    with pytest.raises(ValueError, match=message):
        model.predict(row)


def test_dict_of_columns_is_equivalent_to_dataframe(make_ensemble):
    model = make_ensemble().fit(dict(FRAME.items()), make_target(make_ensemble(), TARGET))
    assert_array_equal(
        predict_response(model, FRAME.to_dict("list")), predict_response(get_cached_model(make_ensemble), FRAME)
    )


def test_prune_ignores_extra_keys_of_validation_dict():
    model = tc.CARTRegressor().fit({"a": [1, 2]}, [0, 1])
    assert model.prune({"a": [1, 2], "note": [1, 2, 3]}, [1, 0]).get_n_leaves() == 1


def test_fit_and_prune_invalidate_cached_predictor():
    X = [[0], [1]]
    model = tc.CARTRegressor().fit(X, [0, 1])
    assert model.predict([[1]]) == 1
    assert model.fit(X, [0, 7]).predict([[1]]) == 7
    assert model.prune(X, [7, 0]).predict([[1]]) == 3.5


@pytest.fixture(scope="module")
def boosting_model():
    return tc.GradientBoostingRegressor(auto_tune=False, n_estimators=5).fit(FRAME, TARGET)


@pytest.mark.parametrize("container", BATCH_CONTAINERS)
def test_small_batch_equals_large_batch_with_offset_and_in_staged_predict(boosting_model, container):
    model = boosting_model
    batch = BATCH_CONTAINERS[container](FRAME[:7])
    assert encode_rows(model, batch).shape == (7, FRAME.shape[1])
    assert_array_equal(model.predict(batch), model.predict(FRAME)[:7])
    assert_array_equal(model.predict(batch, offset=TARGET[:7]), model.predict(FRAME, offset=TARGET)[:7])
    assert_array_equal([*model.staged_predict(batch)], np.array([*model.staged_predict(FRAME)])[:, :7])


@pytest.mark.parametrize("time_zone", [None, "UTC"])
def test_timestamp_categories_with_nanoseconds_match_in_small_and_large_batch(time_zone):
    X = pd.DataFrame({"time": pd.to_datetime([600, 10**15 + 900] * 10).tz_localize(time_zone)})
    model = tc.CARTRegressor(categorical_features="all").fit(X, [1, 2] * 10, [2, 1] * 10)
    assert model.predict(X[:2]).tolist() == [1, 2]
    assert model.predict(X)[:2].tolist() == [1, 2]


def test_unused_text_category_in_numeric_column_is_ignored():
    model = tc.CARTRegressor().fit({"a": [1, 2]}, [1, 2])
    X = pd.DataFrame({"a": pd.Categorical([2] * 20, [2, "?"])})
    assert model.predict(X).tolist() == [2] * 20


@pytest.mark.parametrize("value", [2, np.array([2])], ids=["scalar", "array"])
def test_predict_ignores_extra_dict_keys_of_any_type(value):
    model = tc.CARTRegressor().fit({"a": [1, 2]}, [1, 2])
    assert model.predict({"a": value, "tags": ["x", "y"], "metadata": {"b": 1}}).tolist() == [2]


@pytest.fixture(scope="module", params=[np.float64, np.float32, bool])
def wide_sparse_model_and_matrix(request):
    """Return a tree that predicts the index of each training row, and its sparse training matrix."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((600, 900), density=0.05, format="csr", rng=rng).astype(request.param)
    return tc.CARTRegressor().fit(X, np.arange(600)), X


@pytest.mark.parametrize(
    ("row_count", "matrix_format"), [(600, "csr"), (600, "array"), (3, "csr"), (3, "array"), (3, "csc")]
)
def test_wide_matrix_predictions_do_not_depend_on_batch_size_or_format(
    wide_sparse_model_and_matrix, row_count, matrix_format
):
    model, X = wide_sparse_model_and_matrix
    assert_array_equal(model.predict(X[:row_count].asformat(matrix_format)), np.arange(row_count))
