"""In a list of records, such as namedtuples, dicts or Series, the fields match the fitted columns by name."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import ESTIMATOR_NAMES, make_query_params, make_small_estimator, predict_response

ROW_COUNT = 60
X = pd.DataFrame({"age": np.arange(ROW_COUNT), "rooms": np.arange(ROW_COUNT) % 4})
X_REORDERED = X[["rooms", "age"]]


def make_namedtuples(frame):
    return [*frame.itertuples(index=False)]


RECORD_FORMATS = {
    "namedtuples": make_namedtuples,
    "namedtuples with Index": lambda frame: [*frame.itertuples()],
    "dicts": lambda frame: frame.to_dict("records"),
    "series": lambda frame: [row for _, row in frame.iterrows()],
}


@pytest.fixture(scope="module", params=ESTIMATOR_NAMES)
def fitted_model(request):
    model = make_small_estimator(request.param)
    return model.fit(X, X["age"] // 15, **make_query_params(model, ROW_COUNT))


@pytest.mark.parametrize("row_count", [2, ROW_COUNT])
@pytest.mark.parametrize("make_records", RECORD_FORMATS.values(), ids=RECORD_FORMATS)
def test_record_fields_match_columns_by_name(fitted_model, make_records, row_count):
    actual = predict_response(fitted_model, make_records(X_REORDERED[-row_count:]))
    assert_array_equal(actual, predict_response(fitted_model, X[-row_count:]))


def test_fit_on_namedtuples_stores_column_names():
    model = tc.CARTRegressor().fit(make_namedtuples(X), X["age"])
    assert_array_equal(model.predict(X_REORDERED), X["age"])


def test_records_may_have_different_field_orders():
    rows = [namedtuple("Row", "age rooms")(50, 2), namedtuple("Row", "rooms age")(2, 50)]
    assert_array_equal(tc.CARTRegressor().fit(X, X["age"]).predict(rows), [50, 50])


def test_series_records_without_labels_match_columns_by_position():
    model = tc.CARTRegressor().fit({"a": [0, 1], "b": [5, 5]}, [1, 2])
    assert model.predict([pd.Series([1, 5]), pd.Series([0, 5])]).tolist() == [2, 1]


def test_voting_reorders_namedtuple_fields_for_positional_sub_estimators():
    linear_model = pytest.importorskip("sklearn.linear_model")
    model = tc.VotingRegressor(estimators=[("linear", linear_model.LinearRegression())])
    model.fit(make_namedtuples(X), X["age"])
    assert model.score(make_namedtuples(X_REORDERED), X["age"]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_namedtuples(X.set_axis(["age", "room count"], axis=1)), "itertuples renames"),
        ([{"age": 1, "rooms": 2}, {"age": 1}], "Row 1 of X has the fields"),
        ([(1, 2), {"age": 1, "rooms": 2}], "Row 1 of X has the fields"),
    ],
    ids=["renamed field", "missing field", "tuple and dict"],
)
def test_records_without_fitted_fields_raise(rows, message):
    model = tc.CARTRegressor().fit(X, X["age"])
    with pytest.raises(ValueError, match=message):
        model.predict(rows)
