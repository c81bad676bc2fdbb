"""An ordered categorical feature is split by a threshold on its declared order."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import make_query_params, make_small_estimator, predict_response

GRADES = ["poor", "fair", "average", "good", "excellent"]
ROW_COUNT = 200
# The category "average" is declared but has no rows.
CODES = np.random.default_rng(0).choice([0, 1, 3, 4], ROW_COUNT)
VALUES = [GRADES[code] for code in CODES]
# No single threshold on the declared order separates this target.
NON_MONOTONIC_TARGET = np.isin(CODES, [1, 4]).astype(int)
FRAME = pd.DataFrame({"grade": pd.Categorical(VALUES, GRADES, ordered=True)})
ORDERED_TABLES = {
    "pandas": FRAME,
    "pandas with ArrowDtype": pa.table(FRAME).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": pa.table(FRAME),
    "polars": pl.DataFrame({"grade": pl.Series(VALUES, dtype=pl.Enum(GRADES))}),
}
PREDICTION_TABLES = ORDERED_TABLES | {
    "strings": pd.DataFrame({"grade": VALUES}),
    "padded uppercase strings": pd.DataFrame({"grade": [f" {grade.upper()}" for grade in VALUES]}),
    "reversed order": pd.DataFrame({"grade": pd.Categorical(VALUES, GRADES[::-1], ordered=True)}),
}


def make_chunked_table(*dictionaries):
    """Return an Arrow table with one chunk for each ordered dictionary, and one row for each of its categories."""
    chunks = [pa.DictionaryArray.from_arrays(range(len(values)), values, ordered=True) for values in dictionaries]
    return pa.table({"grade": pa.chunked_array(chunks)})


@pytest.mark.parametrize("X", ORDERED_TABLES.values(), ids=ORDERED_TABLES)
def test_predictions_equal_those_of_model_fitted_on_category_codes(make_estimator, X):
    y = CODES % 3
    query_params = make_query_params(make_estimator(), ROW_COUNT)
    reference = make_estimator().fit({"grade": CODES}, y, **query_params)
    expected = predict_response(reference, {"grade": [0, 1, 2, 3, 4, None]})
    model = pickle.loads(pickle.dumps(make_estimator().fit(X, y, **query_params)))
    assert_array_equal(predict_response(model, {"grade": [*GRADES, None]}), expected)


@pytest.mark.parametrize("row_count", [1, ROW_COUNT])
@pytest.mark.parametrize("X", PREDICTION_TABLES.values(), ids=PREDICTION_TABLES)
def test_predict_matches_categories_by_value(X, row_count):
    assert_array_equal(tc.CARTRegressor().fit(FRAME, CODES).predict(X[:row_count]), CODES[:row_count])


@pytest.mark.parametrize("repeat_count", [1, 20])
@pytest.mark.parametrize(("weights", "expected"), [(None, 1), ([1, 1, 9, 1], 2), ([9, 1, 1, 99], 0)])
def test_unknown_category_is_predicted_as_weighted_median_category(weights, expected, repeat_count):
    X = pd.DataFrame({"grade": pd.Categorical(["poor", "fair", "excellent", None], GRADES, ordered=True)})
    model = tc.CARTRegressor().fit(X, [0, 1, 2, 3], weights)
    assert_array_equal(model.predict({"grade": ["unknown", None] * repeat_count}), [expected, 3] * repeat_count)


@pytest.mark.parametrize("name", ["GradientBoostingRegressor", "GradientBoostingClassifier", "GradientBoostingRanker"])
def test_monotonic_constraint_follows_declared_order(name):
    model = make_small_estimator(name, monotonic_cst={"grade": 1})
    model.fit(FRAME, NON_MONOTONIC_TARGET, **make_query_params(model, ROW_COUNT))
    predictions = predict_response(model, {"grade": GRADES}).reshape(len(GRADES), -1)[:, -1]
    assert np.diff(predictions).min() >= 0
    assert predictions[-1] > predictions[0]


def test_column_named_in_categorical_features_gets_subset_splits():
    model = tc.CARTRegressor(categorical_features=["grade"]).fit(FRAME, NON_MONOTONIC_TARGET)
    assert model.get_n_leaves() == 2


def test_arrow_chunks_may_omit_categories():
    model = tc.CARTRegressor().fit(make_chunked_table(["poor", "good"], GRADES), range(7))
    assert model.native().levels == {"grade": GRADES}


def test_arrow_chunks_with_conflicting_orders_raise():
    with pytest.raises(ValueError, match="'grade' of X is an ordered dictionary whose chunks declare different"):
        tc.CARTRegressor().fit(make_chunked_table(["good", "poor"], GRADES), range(7))


def test_rule_condition_has_categories_as_bounds():
    rules = tc.CARTRegressor().fit(FRAME, CODES == 1).to_rules()
    (condition,) = next(rule for rule in rules if rule.prediction == 1).conditions
    assert str(condition) == "poor < grade <= average"
    assert condition.above == "poor"
    assert condition.at_most == "average"
    assert condition.levels == ("fair", "average")


def test_rule_condition_on_missing_values_names_no_category():
    X = pd.DataFrame({"grade": pd.Categorical(["poor", "good", None], GRADES, ordered=True)})
    conditions = [str(rule.conditions[0]) for rule in tc.CARTRegressor().fit(X, [0, 0, 1]).to_rules()]
    assert conditions == ["grade is not missing", "grade is missing"]


def test_partial_dependence_plot_has_categories_as_tick_labels():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = tc.plots.partial_dependence(tc.CARTRegressor().fit(FRAME, CODES), FRAME, "grade", ax=figure.subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["poor", "fair", "good", "excellent"]


def test_native_model_encodes_categories_by_declared_order():
    # With one training row, the category of that row is the median, to which unknown categories are mapped.
    native = tc.CARTRegressor().fit(FRAME[:1], [1]).native()
    assert native.codings == {"grade": "ordered level"}
    assert native.unknown_codes == {"grade": CODES[0]}
    assert_array_equal(native.encode({"grade": ["good", "unknown", None]}), [[3], [CODES[0]], [np.nan]])


@pytest.mark.parametrize("name", ["GradientBoostingRegressor", "RandomForestRegressor"])
def test_warm_start_learns_declared_category_absent_from_first_fit(name):
    is_below_excellent = CODES < 4
    model = make_small_estimator(name, warm_start=True).fit(FRAME[is_below_excellent], CODES[is_below_excellent])
    model.set_params(n_estimators=16).fit(FRAME, CODES)
    good, excellent = model.predict({"grade": ["good", "excellent"]})
    assert excellent > good
