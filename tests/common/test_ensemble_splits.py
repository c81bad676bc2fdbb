"""Trees in ensembles break ties randomly, and discount the gain of high-cardinality categorical features."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import treecore as tc
from helpers.samples import hash_model, make_target, predict_response

make_forest = partial(tc.RandomForestRegressor, n_estimators=60, random_state=0)
make_bagging = partial(tc.BaggingClassifier, n_estimators=60, random_state=0)
RANDOM_TIE_FACTORIES = {
    "forest": make_forest,
    "forest classifier": partial(tc.RandomForestClassifier, max_features=3, random_state=0),
    "extra-trees": partial(make_forest, splitter="random", bootstrap=False),
    "forest without sampling": partial(make_forest, bootstrap=False),
    "bagged CART": make_bagging,
    "bagged ID3": partial(make_bagging, estimator=tc.ID3Classifier()),
    "bagged C4.5": partial(make_bagging, estimator=tc.C45Classifier()),
}
GAIN_DISCOUNT_FACTORIES = {
    "boosting tree": tc.BoostingTreeRegressor,
    "deep boosting tree": partial(tc.BoostingTreeRegressor, max_depth=3, n_estimators=10),
    "adaboost": tc.AdaBoostClassifier,
    "adaboost of C4.5": partial(tc.AdaBoostClassifier, estimator=tc.C45Classifier(max_depth=3), n_estimators=10),
    "bagging": partial(tc.BaggingRegressor, random_state=0),
    "bagged absolute_error": partial(
        tc.BaggingRegressor, estimator=tc.CARTRegressor(criterion="absolute_error", max_depth=4), random_state=0
    ),
    "bagged CART": partial(make_bagging, n_estimators=10),
    "bagged ID3": partial(make_bagging, estimator=tc.ID3Classifier(), n_estimators=10),
    "forest without sampling": partial(make_forest, n_estimators=10, bootstrap=False),
}


def make_categorical_data(rng, model, category_count, effect_size):
    """Return X and y. The effects of the categories on the target have a standard deviation of `effect_size`."""
    codes = rng.integers(0, category_count, 4000)
    X = pd.DataFrame({"x": rng.normal(size=4000), "z": rng.normal(size=4000), "category": pd.Categorical(codes)})
    signal = X["x"].to_numpy() + effect_size * rng.normal(size=category_count)[codes] + rng.normal(size=4000)
    return X, make_target(model, signal, 2)


def compute_score_change(model, X, y):
    """Return the change in the test score when the categorical feature is added."""
    score_with_feature, score_without_feature = (
        model.fit(frame[:2000], y[:2000]).score(frame[2000:], y[2000:]) for frame in (X, X[["x", "z"]])
    )
    return score_with_feature - score_without_feature


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("make_model", RANDOM_TIE_FACTORIES.values(), ids=RANDOM_TIE_FACTORIES)
def test_equivalent_features_get_similar_importance(rng, make_model, container):
    x = rng.random(2000) * (rng.random(2000) < 0.05)
    X = np.c_[x, rng.normal(size=2000), np.expm1(x)]  # Feature 2 is a monotonic function of feature 0.
    y = (x > 0.5).astype(int) + (x > 0.2)
    importances = make_model().fit(container(X), y).feature_importances_
    assert importances[0] + importances[2] > 0.5
    assert importances[0] == pytest.approx(importances[2], abs=0.25)


@pytest.mark.parametrize("make_model", RANDOM_TIE_FACTORIES.values(), ids=RANDOM_TIE_FACTORIES)
def test_random_tie_breaking_does_not_depend_on_n_jobs(rng, make_model, many_cpus):
    X, y = rng.integers(0, 50, (6000, 2)).repeat(2, axis=1), rng.integers(0, 2, 6000)
    expected = hash_model(make_model(n_estimators=2, n_jobs=1).fit(X, y), X)
    assert hash_model(make_model(n_estimators=2, n_jobs=3).fit(X, y), X) == expected


@pytest.mark.parametrize("category_count", [20, 120, 1000])
@pytest.mark.parametrize("make_model", GAIN_DISCOUNT_FACTORIES.values(), ids=GAIN_DISCOUNT_FACTORIES)
def test_uninformative_categorical_feature_does_not_decrease_test_score(rng, make_model, category_count):
    model = make_model()
    assert compute_score_change(model, *make_categorical_data(rng, model, category_count, effect_size=0)) > -0.04


@pytest.mark.parametrize(
    "model",
    [
        tc.BoostingTreeRegressor(max_depth=3),
        tc.AdaBoostClassifier(estimator=tc.CARTClassifier(max_depth=3)),
        tc.BaggingRegressor(random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_interaction_of_categories_without_main_effects_is_learned(rng, model):
    first, second = rng.integers(0, 12, (2, 1600))
    X = pd.DataFrame({"a": pd.Categorical(first), "b": pd.Categorical(second), "noise": rng.normal(size=1600)})
    y = (first + second) % 2
    assert model.fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.7


@pytest.mark.parametrize("make_model", GAIN_DISCOUNT_FACTORIES.values(), ids=GAIN_DISCOUNT_FACTORIES)
def test_informative_categorical_feature_increases_test_score(rng, make_model):
    model = make_model()
    assert compute_score_change(model, *make_categorical_data(rng, model, 150, effect_size=1.5)) > 0.1


@pytest.mark.parametrize("name", ["boosting tree", "adaboost", "bagging", "bagged ID3", "forest without sampling"])
def test_gain_discount_is_invariant_to_weight_scale(rng, name):
    model = GAIN_DISCOUNT_FACTORIES[name]()
    weights = rng.uniform(1, 3, 4000)
    X, y = make_categorical_data(rng, model, 300, effect_size=0.5)
    expected = predict_response(model.fit(X, y, weights), X)
    assert_allclose(predict_response(model.fit(X, y, weights * 1024), X), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["boosting tree", "adaboost", "forest without sampling"])
def test_noise_free_categorical_feature_is_used_with_two_rows_per_category(rng, name):
    model = GAIN_DISCOUNT_FACTORIES[name](categorical_features=[0])
    codes = np.arange(12).repeat(2)
    X, y = np.c_[codes, rng.normal(size=24)], make_target(model, rng.normal(size=12)[codes], 2)
    assert model.fit(X, y).feature_importances_[0] > 0.5


def test_nodes_store_undiscounted_gain(rng):
    model = tc.BoostingTreeRegressor(n_estimators=1)
    nodes = model.fit(*make_categorical_data(rng, model, 300, effect_size=3)).estimators_[0].tree_.nodes
    assert nodes["feature"][0] == 2
    root, left, right = nodes["weight"] * nodes["impurity"]
    assert_allclose(nodes["gain"][0], root - left - right)


@pytest.mark.parametrize(
    "make_model", [make_forest, *GAIN_DISCOUNT_FACTORIES.values()], ids=["forest", *GAIN_DISCOUNT_FACTORIES]
)
def test_id_column_is_used_if_listed_in_categorical_features(rng, make_model):
    model = make_model(categorical_features=["id"])
    if isinstance(getattr(model, "estimator", None), tc.C45Classifier):
        # With its defaults, C4.5 would reject or prune leaves of one row.
        model.set_params(estimator__min_samples_leaf=1, estimator__confidence=None)
    X = pd.DataFrame({"id": [f"u{index}" for index in range(200)], "x": rng.integers(0, 2, 200)})
    assert model.fit(X, make_target(model, rng.normal(size=200), 2)).feature_importances_[0] > 0.5
