"""Bagging fits any estimator on bootstrap samples. Bagging and forests compute out-of-bag predictions and scores."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score, r2_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import treecore as tc
from helpers.samples import discretize, hash_model, make_mixed_dataset, make_target, predict_response
from treecore._data import dataset as dataset_module
from treecore._estimators.growth_params import GrowthParams
from treecore._model.row_sampler import RowSampler

SEED = 5


class MeanRegressor:
    """An estimator that has only `fit` and `predict`, and does not accept sample weights."""

    def fit(self, X, y):
        self.mean = np.mean(y)

    def predict(self, X):
        return [self.mean] * len(X)


def make_sampler(row_count, weights=None):
    """Return the bootstrap sampler that an ensemble with `random_state=SEED` uses."""
    return RowSampler.from_weights({"seed": SEED, "n_draws": row_count, "replace": True}, row_count, weights)


def draw_bootstrap_counts(estimator_count, row_count, weights=None):
    """Return how often each sub-estimator's sample contains each row, with shape (estimator_count, row_count)."""
    sampler = make_sampler(row_count, weights)
    return np.array([sampler.draw_counts(index) for index in range(estimator_count)])


def make_bagging(estimator, n_estimators=4, **params):
    """Return a seeded BaggingClassifier or BaggingRegressor, whichever accepts `estimator`."""
    is_classifier = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
    estimator_class = tc.BaggingClassifier if is_classifier else tc.BaggingRegressor
    return estimator_class(estimator=estimator, n_estimators=n_estimators, random_state=SEED, **params)


@pytest.mark.parametrize(
    "tree",
    [
        tc.CARTRegressor(criterion="absolute_error", max_depth=4),
        tc.CARTClassifier(class_weight="balanced"),
        tc.C45Classifier(),
        tc.ID3Classifier(max_depth=3),
    ],
    ids=repr,
)
def test_trees_on_shared_presorted_data_match_separately_fitted_trees(rng, tree):
    X, signal, categorical_indices = make_mixed_dataset(rng, 400)
    y = make_target(tree, signal)
    weights = rng.integers(0, 4, len(X))
    tree = clone(tree).set_params(categorical_features=categorical_indices)
    model = make_bagging(tree).fit(X, y, weights)

    has_weight = weights > 0
    sampler = make_sampler(has_weight.sum(), weights[has_weight].astype(float))
    expected_trees = []
    for index in range(4):
        dataset = tree._encode_dataset(X[has_weight], y[has_weight], sampler.multipliers * sampler.draw_counts(index))
        growth_params = GrowthParams(role="averaged", tie_seed=model.estimators_[index].random_state)
        expected_trees.append(clone(tree)._fit_dataset(dataset, growth_params))

    expected_hashes = [hash_model(expected, X) for expected in expected_trees]
    assert [hash_model(actual, X) for actual in model.estimators_] == expected_hashes
    expected_response = np.mean([predict_response(expected, X) for expected in expected_trees], axis=0)
    assert_allclose(predict_response(model, X), expected_response)


@pytest.mark.parametrize("model", [tc.BaggingRegressor(), tc.BoostingTreeRegressor(n_estimators=5)], ids=repr)
def test_features_are_encoded_and_sorted_once(rng, model, monkeypatch):
    """X is shuffled in place after the presort, so a tree that sorted it again would find no perfect split."""
    X = np.arange(200.0)[:, None]
    presort_features = dataset_module.presort_features
    call_count = 0

    def presort_and_shuffle(matrix, thread_count):
        nonlocal call_count
        call_count += 1
        presorted = presort_features(matrix, thread_count)
        rng.shuffle(X)
        return presorted

    monkeypatch.setattr(dataset_module, "presort_features", presort_and_shuffle)
    model.fit(X, np.arange(200) >= 100)
    assert call_count == 1
    assert model.estimators_[0].tree_.nodes["impurity"][1:].max() == 0


@pytest.mark.parametrize(
    "estimator", [LinearRegression(), KNeighborsRegressor(1), tc.BoostingTreeRegressor()], ids=repr
)
def test_non_tree_estimator_is_cloned_and_fitted_on_bootstrap_samples(rng, estimator):
    X, y = rng.normal(size=(80, 3)), rng.normal(size=80)
    expected_predictions = [
        clone(estimator).fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
        for counts in draw_bootstrap_counts(4, 80)
    ]
    assert_allclose(make_bagging(estimator).fit(X, y).predict(X), np.mean(expected_predictions, axis=0))
    assert not hasattr(estimator, "n_features_in_")


@pytest.mark.parametrize("estimator", [tc.C45Classifier(), KNeighborsClassifier(1), LogisticRegression()], ids=repr)
def test_class_absent_from_some_bootstrap_samples_is_supported(estimator):
    X = np.array([-9, *range(30)])[:, None]
    y = ["a"] + ["b"] * 15 + ["c"] * 15
    assert draw_bootstrap_counts(12, len(X))[:, 0].min() == 0
    model = make_bagging(estimator, n_estimators=12).fit(X, y)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.predict([[7], [25]]).tolist() == ["b", "c"]


@pytest.mark.parametrize(
    ("estimator", "voting", "missing_fraction"),
    [
        pytest.param(tc.C45Classifier(), "plurality", 0.3, id="c45"),
        pytest.param(tc.CARTClassifier(max_depth=2), "plurality", 0.3, id="cart"),
        pytest.param(RidgeClassifier(), "soft", 0, id="soft_voting_without_predict_proba"),
    ],
)
def test_probabilities_are_vote_fractions_of_sub_estimators(rng, estimator, voting, missing_fraction):
    X, signal, _ = make_mixed_dataset(rng, 300, missing_fraction=missing_fraction)
    model = make_bagging(estimator, voting=voting).fit(X, discretize(signal, 3))
    votes = [np.eye(3)[sub_estimator.predict(X)] for sub_estimator in model.estimators_]
    assert_allclose(model.predict_proba(X), np.mean(votes, axis=0))


def test_duck_typed_estimator_is_fitted_on_bootstrap_samples():
    y = np.arange(10.0)
    model = make_bagging(MeanRegressor()).fit([[0]] * 10, y)
    assert_allclose(model.predict([[0]]), np.mean(draw_bootstrap_counts(4, 10) @ y) / 10)


def test_sample_weight_resamples_rows_for_estimator_without_weight_support():
    y = np.arange(10.0)
    model = make_bagging(MeanRegressor(), n_estimators=500).fit([[0]] * 10, y, sample_weight=y)
    assert_allclose(model.predict([[0]]), np.average(y, weights=y), atol=0.15)


def test_apply_requires_tree_sub_estimators():
    model = make_bagging(MeanRegressor()).fit([[0]] * 10, np.arange(10.0))
    with pytest.raises(AttributeError, match="single trees"):
        model.apply([[0]])


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "convert_input",
    [
        pytest.param(np.ndarray.tolist, id="list"),
        pytest.param(sparse.coo_matrix, id="sparse"),
        pytest.param(pl.DataFrame, id="polars"),
        pytest.param(lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]), id="pandas_reversed_index"),
        pytest.param(lambda X: pa.table({"a": X[:, 0], "b": X[:, 1]}), id="arrow"),
    ],
)
def test_non_tree_estimator_accepts_every_container_type(rng, convert_input):
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    weights = np.arange(60) % 5 > 0
    expected = make_bagging(KNeighborsRegressor(), oob_score=True).fit(X, y, weights)
    actual = make_bagging(KNeighborsRegressor(), oob_score=True).fit(convert_input(X), y, weights)
    assert_allclose(actual.oob_prediction_, expected.oob_prediction_)
    assert actual.n_features_in_ == 2


def test_text_documents_are_passed_to_pipeline():
    documents = ["good film", "bad film", "good book", "bad book"] * 8
    y = [1, 0] * 16
    model = make_bagging(make_pipeline(CountVectorizer(), LogisticRegression()))
    assert model.fit(documents, y).score(documents, y) == 1


def test_each_sub_estimator_gets_distinct_seed(rng):
    X, y, _ = make_mixed_dataset(rng, 100)
    model = make_bagging(tc.CARTRegressor(max_features=1, random_state=0), bootstrap=False).fit(X, y)
    assert len({hash_model(tree, X) for tree in model.estimators_}) == 4


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        pytest.param(tc.CARTRegressor(categorical_features=[0]), "only one of them", id="also_set_on_tree"),
        pytest.param(LinearRegression(), "on the estimator itself", id="non_tree_estimator"),
    ],
)
def test_categorical_features_that_cannot_be_applied_to_estimator_raises(estimator, message):
    with pytest.raises(ValueError, match=message):
        make_bagging(estimator, categorical_features=[1]).fit([[0, 1]], [0])


@pytest.mark.parametrize("estimator", [LinearRegression(), tc.CARTRegressor(), tc.CARTClassifier, "tree"], ids=repr)
def test_bagging_classifier_requires_classifier_instance(estimator):
    with pytest.raises(ValueError, match="estimator is"):
        tc.BaggingClassifier(estimator=estimator).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    "model",
    [
        tc.RandomForestRegressor(),
        tc.RandomForestClassifier(class_weight="balanced", max_depth=4),
        tc.BaggingRegressor(),
        tc.BaggingClassifier(estimator=tc.C45Classifier()),
        tc.BaggingRegressor(estimator=tc.BoostingTreeRegressor()),
    ],
    ids=repr,
)
def test_out_of_bag_prediction_averages_sub_estimators_that_did_not_sample_row(rng, model):
    X, signal, _ = make_mixed_dataset(rng, 200)
    y = make_target(model, np.exp(signal))
    weights = rng.integers(0, 4, len(X))
    model = clone(model).set_params(n_estimators=4, oob_score=True, random_state=SEED).fit(X, y, weights)

    sampling_weights = weights.astype(float)
    if getattr(model, "class_weight", None) == "balanced":
        sampling_weights /= np.bincount(y, weights)[y]
    # A row with zero weight is dropped before sampling, so it is never out of bag.
    has_weight = weights > 0
    is_out_of_bag = np.zeros((4, len(X)), bool)
    is_out_of_bag[:, has_weight] = draw_bootstrap_counts(4, has_weight.sum(), sampling_weights[has_weight]) == 0
    has_prediction = is_out_of_bag.any(axis=0)
    rows = np.flatnonzero(has_prediction)
    responses = np.array([predict_response(sub_estimator, X) for sub_estimator in model.estimators_])
    expected = np.array([responses[is_out_of_bag[:, row], row].mean(axis=0) for row in rows])

    if hasattr(model, "classes_"):
        actual = model.oob_decision_function_
        expected_score = np.average(expected.argmax(axis=1) == y[rows], weights=weights[rows])
    else:
        actual = model.oob_prediction_
        expected_score = r2_score(y[rows], expected, sample_weight=weights[rows])
    assert 0 < len(rows) < len(X)
    assert_allclose(actual[has_prediction], expected)
    assert np.isnan(actual[~has_prediction]).all()
    assert_allclose(model.oob_score_, expected_score)


def test_out_of_bag_score_supports_plurality_voting_and_custom_metric(rng):
    X, signal, _ = make_mixed_dataset(rng, 200)
    y = signal > 1
    model = tc.RandomForestClassifier(
        n_estimators=1, max_depth=2, voting="plurality", oob_score=f1_score, random_state=SEED
    ).fit(X, y)
    is_out_of_bag = make_sampler(200).draw_counts(0) == 0
    predictions = model.predict(X[is_out_of_bag])
    assert_array_equal(model.oob_decision_function_[is_out_of_bag, 1], predictions)
    assert model.oob_score_ == f1_score(y[is_out_of_bag], predictions)


@pytest.mark.parametrize("estimator_class", [tc.RandomForestRegressor, tc.BaggingRegressor])
def test_oob_score_without_row_sampling_raises(estimator_class):
    with pytest.raises(ValueError, match="bootstrap=True"):
        estimator_class(oob_score=True, bootstrap=False).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("estimator_class", [tc.RandomForestRegressor, tc.BaggingRegressor])
def test_oob_score_without_any_out_of_bag_row_raises(estimator_class):
    with pytest.raises(ValueError, match="oob_score requires out-of-bag rows"):
        estimator_class(oob_score=True).fit([[0]], [0])
