"""Ensembles follow their sub-estimators' metadata requests when scikit-learn's routing is enabled."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import treecore as tc
from helpers.samples import ESTIMATOR_NAMES, make_small_estimator

_rng = np.random.default_rng(0)
X = _rng.normal(size=(120, 2))
Y = (X[:, 0] + _rng.normal(size=120) > 0).astype(int)
WEIGHTS = _rng.integers(0, 4, 120).astype(float)

parametrize_voting_classes = pytest.mark.parametrize(
    ("voting_class", "linear_class"),
    [(tc.VotingClassifier, LogisticRegression), (tc.VotingRegressor, LinearRegression)],
)


class RecordingRegressor(RegressorMixin, BaseEstimator):
    """A regressor that stores the metadata that `fit` receives."""

    def fit(self, X, y, sample_weight=None, groups=None):
        self.sample_weight_ = sample_weight
        self.groups_ = groups
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.fixture(autouse=True)
def _enable_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@parametrize_voting_classes
def test_voting_routes_sample_weight_by_request_and_alias(voting_class, linear_class):
    model = voting_class(
        estimators=[
            ("not_requested", linear_class().set_fit_request(sample_weight=False)),
            ("requested", linear_class().set_fit_request(sample_weight=True)),
            ("aliased", linear_class().set_fit_request(sample_weight="other_weight")),
            ("dropped", "drop"),
        ]
    )
    model.fit(X, Y, WEIGHTS, other_weight=WEIGHTS[::-1])
    expected = [linear_class().fit(X, Y, sample_weight=weights).coef_ for weights in (None, WEIGHTS, WEIGHTS[::-1])]
    assert_allclose([estimator.coef_ for estimator in model.estimators_], expected)


@parametrize_voting_classes
def test_voting_rejects_sample_weight_with_unset_request(voting_class, linear_class):
    model = voting_class(estimators=[("linear", linear_class())])
    with sklearn.config_context(enable_metadata_auto_requests=False), pytest.raises(UnsetMetadataPassedError):
        model.fit(X, Y, WEIGHTS)


@parametrize_voting_classes
def test_voting_rejects_metadata_that_no_sub_estimator_accepts(voting_class, linear_class):
    with pytest.raises(TypeError, match="groups"):
        voting_class(estimators=[("linear", linear_class())]).fit(X, Y, groups=Y)


@parametrize_voting_classes
def test_voting_rejects_metadata_when_routing_is_disabled(voting_class, linear_class):
    model = voting_class(estimators=[("linear", linear_class())])
    with sklearn.config_context(enable_metadata_routing=False), pytest.raises(TypeError, match="metadata_routing"):
        model.fit(X, Y, groups=Y)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_sample_weight_is_requested_by_default_as_in_scikit_learn(name):
    model = make_small_estimator(name)
    assert model.get_metadata_routing().consumes("fit", ["sample_weight"]) == {"sample_weight"}
    with sklearn.config_context(enable_metadata_auto_requests=False):
        assert model.get_metadata_routing().consumes("fit", ["sample_weight"]) == set()


def test_voting_request_applies_only_to_sub_estimators_with_unset_request():
    estimators = [
        ("unset", RecordingRegressor()),
        ("not_requested", RecordingRegressor().set_fit_request(sample_weight=False)),
    ]
    model = tc.VotingRegressor(estimators=estimators).set_fit_request(sample_weight=True).fit(X, Y, WEIGHTS + 1)
    assert_array_equal(model.estimators_[0].sample_weight_, WEIGHTS + 1)
    assert model.estimators_[1].sample_weight_ is None


def test_grid_search_routes_through_nested_voting_and_drops_zero_weight_rows():
    recorder = RecordingRegressor().set_fit_request(sample_weight=True, groups="customer")
    pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), recorder)
    model = tc.VotingRegressor(estimators=[("inner", tc.VotingRegressor(estimators=[("pipeline", pipeline)]))])
    search = GridSearchCV(model.set_score_request(sample_weight=True), {}, cv=2, error_score="raise")
    search.fit(X, Y, sample_weight=WEIGHTS, customer=np.arange(120))
    fitted_pipeline = search.best_estimator_.estimators_[0].estimators_[0]
    assert_array_equal(fitted_pipeline[-1].groups_, np.flatnonzero(WEIGHTS))


def test_voting_keeps_zero_weight_class_for_sub_estimator_that_ignores_weights():
    estimators = [
        ("weighted", tc.CARTClassifier().set_fit_request(sample_weight=True)),
        ("unweighted", tc.CARTClassifier().set_fit_request(sample_weight=False)),
    ]
    model = tc.VotingClassifier(estimators=estimators).fit([[0], [1], [2]], ["a", "b", "c"], [1, 1, 0])
    assert model.predict_proba([[2]]).tolist() == [[0, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("voting_class", "boosting_class", "method"),
    [
        (tc.VotingClassifier, tc.GradientBoostingClassifier, "predict_proba"),
        (tc.VotingClassifier, tc.GradientBoostingClassifier, "predict"),
        (tc.VotingRegressor, tc.GradientBoostingRegressor, "predict"),
    ],
)
def test_voting_routes_offset_to_fit_predict_and_score(voting_class, boosting_class, method):
    offset = X[:, 1]
    boosting = boosting_class(auto_tune=False, n_estimators=3)
    boosting.set_fit_request(offset=True).set_predict_request(offset=True)
    voting = voting_class(estimators=[("boosting", boosting)])
    actual = getattr(voting.fit(X, Y, offset=offset), method)(X, offset=offset)
    expected = getattr(boosting.fit(X, Y, offset=offset), method)(X, offset=offset)
    assert_allclose(actual, expected)

    boosting.set_score_request(offset=True)
    actual_scores = cross_val_score(voting, X, Y, cv=2, params={"offset": offset}, error_score="raise")
    expected_scores = cross_val_score(boosting, X, Y, cv=2, params={"offset": offset}, error_score="raise")
    assert_allclose(actual_scores, expected_scores, equal_nan=False)


def test_bagging_passes_no_sample_weight_to_estimator_that_does_not_request_it():
    estimator = RecordingRegressor().set_fit_request(sample_weight=False)
    model = tc.BaggingRegressor(estimator=estimator, n_estimators=1).fit(X, Y)
    assert model.estimators_[0].sample_weight_ is None
