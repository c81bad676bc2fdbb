"""In multi-output regression, the relative scale of the targets does not affect what the model learns."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import treecore as tc
from helpers.samples import hash_model

make_cart = partial(tc.CARTRegressor, min_samples_leaf=5)
make_forest = partial(tc.RandomForestRegressor, n_estimators=5, min_samples_leaf=5, random_state=0)
MODEL_FACTORIES = {
    "cart": make_cart,
    "cart absolute_error": partial(make_cart, criterion="absolute_error"),
    "cart poisson": partial(make_cart, criterion="poisson"),
    "cart cv": partial(make_cart, ccp_alpha="cv", random_state=0),
    "forest": make_forest,
    "forest poisson": partial(make_forest, criterion="poisson"),
    "forest without sampling": partial(make_forest, bootstrap=False),
    "extra-trees": partial(make_forest, splitter="random"),
    "bagging": partial(tc.BaggingRegressor, estimator=make_cart(), random_state=0),
    "boosting tree": partial(tc.BoostingTreeRegressor, n_estimators=30),
}
EXACT_MODEL_NAMES = ["cart", "cart absolute_error", "cart poisson", "cart cv", "bagging", "boosting tree"]


@pytest.fixture
def dataset(rng):
    """Return X and two positive targets, which depend on features 0 and 1 respectively."""
    X = rng.normal(size=(1000, 3))
    return X, 10 + X[:, :2] + 0.2 * rng.normal(size=(1000, 2))


@pytest.mark.parametrize("scales", [[5e4, 0.01], [1e-120, 1e60]], ids=str)
@pytest.mark.parametrize("make_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_target_with_smaller_scale_is_learned(dataset, make_model, scales):
    X, y = dataset
    predictions = make_model().fit(X[:600], y[:600] * scales).predict(X[600:]) / scales
    assert r2_score(y[600:], predictions, multioutput="raw_values").min() > 0.75


@pytest.mark.parametrize("name", EXACT_MODEL_NAMES)
def test_exact_trees_are_invariant_to_target_scales(dataset, name):
    X, y = dataset
    scales = [7e3, 0.003]
    assert_allclose(
        MODEL_FACTORIES[name]().fit(X, y * scales).predict(X) / scales, MODEL_FACTORIES[name]().fit(X, y).predict(X)
    )


@pytest.mark.parametrize(
    "model", [tc.CARTRegressor(), tc.RandomForestRegressor(n_estimators=1, bootstrap=False)], ids=["cart", "forest"]
)
def test_pure_leaves_predict_targets_exactly(dataset, model):
    X, y = dataset
    targets = np.c_[y * [7e3, 0.003], np.full(1000, 0.1)]
    assert_array_equal(model.fit(X, targets).predict(X), targets)


def test_root_impurity_is_mean_variance_of_targets(dataset):
    X, y = dataset
    targets = np.c_[y * [7e3, 0.003], np.zeros(1000)]
    assert_allclose(make_cart().fit(X, targets).tree_.nodes["impurity"][0], targets.var(axis=0).mean())


@pytest.mark.parametrize("attribute", ["feature_importances_", "oob_importances_"])
def test_feature_importances_weight_targets_equally(dataset, attribute):
    X, y = dataset
    importances = getattr(make_forest(oob_importance=True).fit(X, y * [5e4, 0.01]), attribute)
    assert importances[0] > importances[2]
    assert importances[1] == pytest.approx(importances[0], rel=0.3)


def test_pickle_preserves_target_scales_used_in_pruning(dataset):
    X, y = dataset
    y = y * [5e4, 0.01]
    forest = make_forest().fit(X[:600], y[:600])
    restored = pickle.loads(pickle.dumps(forest))
    assert hash_model(restored, X) == hash_model(forest, X)
    expected, actual = (model.estimators_[0].prune(X[600:], y[600:]) for model in (forest, restored))
    assert hash_model(actual, X) == hash_model(expected, X)
