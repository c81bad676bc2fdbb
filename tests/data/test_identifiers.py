"""A categorical column in which most rows have a unique value is ignored as an identifier, with one warning."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import make_query_params, predict_response
from treecore._data.dataset import read_regression_dataset

ROW_COUNT = 120
IDENTIFIER_COLUMNS = ["email", "ticket"]
X = pd.DataFrame(
    {
        "email": [f"user{index}@example.org" for index in range(ROW_COUNT)],
        "age": np.random.default_rng(0).integers(18, 80, ROW_COUNT),
        "ticket": pd.Categorical([f"T-{index % 100}" for index in range(ROW_COUNT)]),
    }
)
# Every 17th label is flipped, so that an identifier would give a better split than age.
Y = ((X["age"] > 50) ^ (X.index % 17 == 0)).astype(int)


def assert_fit_warns_once(model, X, ignored_columns, y=Y):
    """Fit `model`, and check that one warning names `ignored_columns` and is attributed to the caller of fit."""
    with pytest.warns(UserWarning) as caught_warnings:
        model.fit(X, y, **make_query_params(model, len(y)))
    assert len(caught_warnings) == 1
    assert str(ignored_columns) in str(caught_warnings[0].message)
    assert caught_warnings[0].filename == __file__


def test_identifier_columns_are_ignored_with_one_warning(make_estimator):
    model = make_estimator()
    assert_fit_warns_once(model, X, IDENTIFIER_COLUMNS)
    without_identifiers = X.assign(email=None, ticket=None)
    reference = make_estimator().fit(without_identifiers, Y, **make_query_params(model, ROW_COUNT))
    assert_array_equal(predict_response(model, X), predict_response(reference, X))


def test_identifier_values_are_not_stored_in_model(make_estimator):
    model = make_estimator()
    assert_fit_warns_once(model, X, IDENTIFIER_COLUMNS)
    loaded = pickle.loads(pickle.dumps(model))
    estimators = loaded.estimators_ if hasattr(loaded, "named_estimators_") else [loaded]
    assert {len(estimator.native().levels) for estimator in estimators} == {0}


def test_identifier_that_is_only_column_of_small_table_is_ignored(make_estimator):
    assert_fit_warns_once(make_estimator(), X[["email"]][:40], ["email"], Y[:40])


def test_identifier_with_missing_values_is_ignored():
    emails = X["email"].where(X.index % 3 > 0)
    assert_fit_warns_once(tc.CARTClassifier(), X[["age"]].assign(email=emails), ["email"])


def test_bagging_of_forests_warns_once():
    model = tc.BaggingClassifier(estimator=tc.RandomForestClassifier(n_estimators=2), n_estimators=3)
    assert_fit_warns_once(model, X[["email", "age"]], ["email"])


def test_boosting_with_auto_tune_warns_once():
    assert_fit_warns_once(tc.GradientBoostingClassifier(), X, IDENTIFIER_COLUMNS)


def test_warning_raised_as_error_leaves_estimator_unfitted(make_estimator):
    model = make_estimator()
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="ignored as identifiers"):
        model.fit(X, Y, **make_query_params(model, ROW_COUNT))
    assert not hasattr(model, "n_features_in_")


def test_identifier_named_in_categorical_features_is_used():
    assert tc.CARTClassifier(categorical_features=IDENTIFIER_COLUMNS).fit(X, Y).get_n_leaves() == 2


@pytest.mark.parametrize(
    ("row_count", "categorical_features"),
    [(ROW_COUNT, ["email"]), (20, None)],
    ids=["named in categorical_features", "too few rows to be ignored"],
)
def test_dataset_lists_identifiers_that_are_not_ignored(row_count, categorical_features):
    frame = X[["age", "email"]].assign(town=np.resize(["a", "b"], ROW_COUNT))
    dataset = read_regression_dataset(frame[:row_count], Y[:row_count], None, categorical_features)
    assert dataset.identifier_features == {1}
