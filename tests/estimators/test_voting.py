"""The voting estimators combine their sub-estimators by soft, plurality or majority voting, or by averaging."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV

import treecore as tc
from helpers.samples import discretize, make_mixed_dataset


class FirstColumnRegressor:
    """An estimator that ignores column names, and predicts the column at index 0."""

    def fit(self, X, y, **_):
        pass

    def predict(self, X):
        return np.asarray(X)[:, 0]


def fit_constant_voters(labels, **params):
    """Return a VotingClassifier with one sub-estimator for each item of `labels`, which always predicts that item."""
    estimators = [
        (f"voter{index}", DummyClassifier(strategy="constant", constant=label)) for index, label in enumerate(labels)
    ]
    classes = sorted(set(labels))
    return tc.VotingClassifier(estimators=estimators, **params).fit([[0]] * len(classes), classes)


@pytest.fixture
def voting_regressor():
    return tc.VotingRegressor(estimators=[("tree", tc.CARTRegressor()), ("linear", LinearRegression())], weights=[1, 2])


@pytest.mark.parametrize(
    ("labels", "weights", "expected_plurality", "expected_majority"),
    [
        ("abb", None, "b", "b"),
        ("abbc", None, "b", "rejected"),
        ("abbcb", None, "b", "b"),
        ("ba", None, "a", "rejected"),
        ("abb", [3, 1, 1], "a", "a"),
        ("abb", [0.3, 0.1, 0.2], "a", "rejected"),  # 0.1 + 0.2 exceeds 0.3 only by rounding error, so this is a tie.
        ("abb", [1e308] * 3, "b", "b"),  # The sum of these weights overflows.
    ],
)
def test_plurality_and_majority_voting_select_expected_label(labels, weights, expected_plurality, expected_majority):
    plurality_model = fit_constant_voters(labels, voting="plurality", weights=weights)
    majority_model = fit_constant_voters(labels, voting="majority", weights=weights, reject_label="rejected")
    assert plurality_model.predict([[0]]).tolist() == [expected_plurality]
    assert majority_model.predict([[0]]).tolist() == [expected_majority]


@pytest.mark.parametrize(
    ("labels", "reject_label", "expected_dtype_kind"),
    [([0, 1], -1, "i"), ([0, 1], 0.5, "f"), ([0, 1], "rejected", "O"), (["a", "b"], None, "O")],
)
def test_prediction_dtype_represents_both_classes_and_reject_label(labels, reject_label, expected_dtype_kind):
    tied_model = fit_constant_voters(labels, voting="majority", reject_label=reject_label, weights=[1, 1])
    assert tied_model.predict([[0]]).tolist() == [reject_label]
    assert tied_model.score([[0]], [labels[1]]) == 0

    majority_model = fit_constant_voters(labels, voting="majority", reject_label=reject_label, weights=[1, 2])
    assert majority_model.predict([[0]]).tolist() == [labels[1]]
    assert majority_model.predict([[0]]).dtype.kind == expected_dtype_kind
    assert majority_model.score([[0]], [labels[1]]) == 1


@pytest.mark.parametrize("weights", [None, [1, 0, 2.5]])
def test_soft_voting_is_weighted_mean_of_probabilities(rng, weights):
    X, signal, _ = make_mixed_dataset(rng, 200, missing_fraction=0)
    y = np.array(["z", "y", "x"])[discretize(signal, 3)]
    sample_weight = rng.integers(1, 4, len(X))
    estimators = [
        ("c45", tc.C45Classifier()),
        ("linear", LogisticRegression(max_iter=999)),
        ("boosting", tc.GradientBoostingClassifier(auto_tune=False, n_estimators=3)),
    ]
    actual = tc.VotingClassifier(estimators=estimators, weights=weights).fit(X, y, sample_weight).predict_proba(X)
    probabilities = [estimator.fit(X, y, sample_weight).predict_proba(X) for _, estimator in estimators]
    assert_allclose(actual, np.average(probabilities, axis=0, weights=weights))


@pytest.mark.parametrize("weights", [None, [1, 0, 2.5]])
def test_regressor_prediction_is_weighted_mean_of_predictions(rng, weights):
    X, y, _ = make_mixed_dataset(rng, 200, missing_fraction=0)
    estimators = [
        ("cart", tc.CARTRegressor(max_depth=2)),
        ("linear", LinearRegression()),
        ("forest", tc.RandomForestRegressor(random_state=0)),
    ]
    actual = tc.VotingRegressor(estimators=estimators, weights=weights).fit(X, y).predict(X)
    predictions = [estimator.fit(X, y).predict(X) for _, estimator in estimators]
    assert_allclose(actual, np.average(predictions, axis=0, weights=weights))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
@pytest.mark.parametrize(
    "make_ensemble",
    [
        pytest.param(lambda estimator: tc.VotingRegressor(estimators=[("first", estimator)]), id="voting"),
        pytest.param(lambda estimator: tc.BaggingRegressor(estimator=estimator), id="bagging"),
    ],
)
def test_columns_are_aligned_by_name_for_sub_estimator_that_uses_indices(make_frame, make_ensemble):
    model = make_ensemble(FirstColumnRegressor()).fit(make_frame({"a": [1, 2], "b": [3, 4]}), [0, 0], [1, 2])
    assert model.predict(make_frame({"b": [5], "c": [6], "a": [7]})).tolist() == [7]
    with pytest.raises(ValueError, match=r"is missing columns seen in fit: \['a'\]"):
        model.predict(make_frame({"b": [5], "c": [6]}))


def test_grid_search_sets_nested_parameters_and_drops_sub_estimators_by_name(rng, voting_regressor):
    X, y, _ = make_mixed_dataset(rng, 200, missing_fraction=0)
    search = GridSearchCV(voting_regressor, {"tree__max_depth": [1, 3], "linear": ["drop"]}).fit(X, y)
    assert search.best_estimator_.named_estimators_.keys() == {"tree"}
    assert search.best_estimator_.named_estimators_.tree.max_depth == 3
    assert_allclose(search.predict(X), tc.CARTRegressor(max_depth=3).fit(X, y).predict(X))


def test_set_params_with_unknown_nested_parameter_raises_and_changes_nothing(voting_regressor):
    with pytest.raises(ValueError, match="no parameter 'tree__depth'"):
        voting_regressor.set_params(weights=None, tree__depth=1)
    assert voting_regressor.weights == [1, 2]


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        pytest.param([], "pairs", id="empty"),
        pytest.param([tc.CARTRegressor()], "pairs", id="unnamed"),
        pytest.param([("a", tc.CARTRegressor())] * 2, "must differ", id="duplicate_name"),
        pytest.param([("weights", tc.CARTRegressor())], "must differ", id="name_of_parameter"),
        pytest.param([("a", "drop")], "dropped", id="all_dropped"),
        pytest.param([("a", tc.CARTClassifier())], "'a' in estimators .* Pass a regressor", id="classifier"),
    ],
)
def test_invalid_estimators_raise(estimators, message):
    with pytest.raises(ValueError, match=message):
        tc.VotingRegressor(estimators=estimators).fit([[0], [1]], [0, 1])
