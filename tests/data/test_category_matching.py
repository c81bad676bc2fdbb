"""A value matches the same fitted category in every container, independently of the other rows of the batch."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import make_query_params, predict_response

UNKNOWN_INDEX = -1
CONTAINERS = {
    "pandas": lambda values: pd.DataFrame({"x": values}),
    "pandas categorical": lambda values: pd.DataFrame({"x": pd.Categorical(values)}),
    "polars": lambda values: pl.DataFrame({"x": values}),
    "arrow": lambda values: pa.table({"x": values}),
    "arrow dictionary": lambda values: pa.table({"x": pa.array(values).dictionary_encode()}),
    "array": lambda values: values[:, None],
}


def fit_lookup_tree(categories):
    """Return a tree that predicts the index of each category, and UNKNOWN_INDEX for an unknown category."""
    values = np.asarray(categories)
    # An unknown category goes to the child with the larger weight, so it reaches the leaf of this sentinel.
    sentinel = "~" if values.dtype.kind == "U" else values.dtype.type(0)
    X = np.append(values, sentinel)[:, None]
    weights = [1] * len(values) + [100]
    return tc.CARTRegressor(categorical_features="all").fit(X, [*range(len(values)), UNKNOWN_INDEX], weights)


@pytest.mark.parametrize("make_table", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize(
    ("categories", "value", "expected"),
    [
        (["north", "south"], " SOUTH\t", 1),
        ([" North", " South"], "south", 1),
        (["Straße", "Weg"], "STRASSE", 0),
        (["north", "North"], "North", 1),
        (["north", "North"], "NORTH", UNKNOWN_INDEX),
        (["Acme Inc", "Bolt"], "Acme Inc.", UNKNOWN_INDEX),
        (["1.1", "1.2"], "1.10", UNKNOWN_INDEX),
        ([0.1, 0.7], np.float32(0.7), 1),
        ([0.1, 0.7], float(np.float32(0.7)), 1),
        ([0.1, 0.7], 0.7000001, UNKNOWN_INDEX),
        (np.float32([0.1, 0.7]), 0.7, 1),
        (np.float32([20240101, 20240105]), 20240105, 1),
        ([20240101, 20240105], np.float32(20240105), 1),
        ([20240101, 20240105], 20240104.0, UNKNOWN_INDEX),
        ([20240104, 20240105], 20240104.0, 0),
        ([20240104, 20240108], 20240105, UNKNOWN_INDEX),
        ([2**60 + 1, 2**60 + 4097], float(2**60 + 4097), 1),
        ([2**60 + 1, 2**60 + 4097], 2**60 + 4096, UNKNOWN_INDEX),
        (np.float64([2**60 + 1, 2**60 + 4097]), 2**60 + 4097, 1),
    ],
)
def test_value_matches_same_category_in_single_row_and_in_batch(categories, value, expected, make_table):
    model = fit_lookup_tree(categories)
    single_row = np.array([value])
    padding_dtype = None if single_row.dtype.kind == "U" else single_row.dtype
    batch = np.append(single_row, np.array([categories[0]] * 20, padding_dtype))
    assert model.predict(make_table(single_row))[0] == expected
    assert model.predict(make_table(batch))[0] == expected


@pytest.mark.parametrize("make_table", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("row_count", [1, 20])
@pytest.mark.parametrize(
    ("categories", "value"),
    [
        ([20240104, 20240105], np.float32(20240105)),
        ([0.1, 0.1 + 1e-12], np.float32(0.1)),
        ([2**60, 2**60 + 1], float(2**60)),
    ],
)
def test_cast_that_merges_categories_raises(categories, value, row_count, make_table):
    model = fit_lookup_tree(categories)
    with pytest.raises(ValueError, match=r"of X contains .* a cast rounds both of the categories"):
        model.predict(make_table(np.full(row_count, value)))


@pytest.mark.parametrize("valid_row_count", [0, 1, 20])
@pytest.mark.parametrize(
    ("categories", "value", "message"),
    [
        (["1", "2"], "2.0", "contains '2.0', but the category in fit was '2'"),
        (["02139", "10115"], "2139", "contains '2139', but the category in fit was '02139'"),
        (["a", "b"], 3, "contains numbers, but in fit it contained text"),
        ([1, 2], "1", "contains text, but in fit it contained numbers"),
    ],
)
def test_reformatted_category_raises_regardless_of_other_rows(categories, value, message, valid_row_count):
    model = tc.CARTRegressor(categorical_features="all").fit({"x": categories}, [0, 1])
    with pytest.raises(ValueError, match=message):
        model.predict({"x": [value] + [categories[0]] * valid_row_count})


@pytest.mark.parametrize("categorical_features", [None, "all"])
def test_batch_may_mix_utc_datetimes_naive_datetimes_and_iso_text(categorical_features):
    dates = [dt.datetime(2020, 1, day) for day in (1, 2, 3)]
    model = tc.CARTRegressor(categorical_features=categorical_features).fit({"x": dates}, [0, 1, 2])
    batch = [dates[0], dates[1].replace(tzinfo=dt.UTC), "2020-01-03"] * 7
    assert_array_equal(model.predict({"x": batch}), [0, 1, 2] * 7)


def test_category_matching_ignores_case_and_trailing_whitespace(make_estimator):
    X = pd.DataFrame({"region": np.resize(["north", "south", "east"], 120)})
    model = make_estimator()
    model.fit(X, np.arange(len(X)) % 3, **make_query_params(model, len(X)))
    reformatted = X.assign(region=X["region"].str.upper() + " ")
    assert_array_equal(predict_response(model, reformatted), predict_response(model, X))


def test_label_matching_in_score_and_prune_ignores_case_and_whitespace():
    X = [[0], [1], [2]]
    model = tc.CARTClassifier().fit(X, ["no", "yes", "yes"])
    reformatted_labels = ["no", " Yes", "YES"]
    assert model.score(X, reformatted_labels) == 1
    assert model.prune(X, reformatted_labels).get_n_leaves() == 2


def test_label_that_differs_from_class_by_trailing_period_raises():
    X = [[0], [1]]
    model = tc.CARTClassifier().fit(X, ["no", "yes"])
    with pytest.raises(ValueError, match=r"y contains 'yes\.', but the class in fit was 'yes'"):
        model.score(X, ["no", "yes."])
