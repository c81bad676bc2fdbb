"""Gradient boosting respects its tree parameters, and its prediction methods are consistent with each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import treecore as tc
from helpers.samples import discretize, get_trees, make_mixed_dataset


def fit_trees(rng, **params):
    """Return the seven trees of a regressor with these parameters."""
    X, y, _ = make_mixed_dataset(rng, 2000)
    return get_trees(tc.GradientBoostingRegressor(auto_tune=False, n_estimators=7, **params).fit(X, y))


def test_max_leaf_nodes_limits_leaf_count(rng):
    assert [tree.n_leaves for tree in fit_trees(rng, max_leaf_nodes=9)] == [9] * 7


def test_max_depth_limits_depth(rng):
    assert [tree.depth for tree in fit_trees(rng, max_depth=3, max_leaf_nodes=None)] == [3] * 7


def test_min_split_gain_is_lower_bound_on_gain(rng):
    gains = np.concatenate([tree.nodes["gain"][tree.n_children > 0] for tree in fit_trees(rng, min_split_gain=20)])
    assert 20 < gains.min() < 25


def test_max_bins_limits_threshold_count(rng):
    nodes = np.concatenate([tree.nodes for tree in fit_trees(rng, max_bins=4)])
    # An infinite threshold separates the missing values from all others, so it is not a bin edge.
    thresholds = set(nodes["threshold"][nodes["feature"] == 0]) - {np.inf}
    assert len(thresholds) == 3


@pytest.mark.parametrize(("class_count", "tree_count"), [(2, 5), (4, 20)])
def test_classifier_prediction_methods_are_consistent(rng, class_count, tree_count):
    X, signal, _ = make_mixed_dataset(rng, 600)
    model = tc.GradientBoostingClassifier(auto_tune=False, n_estimators=5).fit(X, discretize(signal, class_count))
    logits = model.decision_function(X)
    if class_count == 2:
        logits = np.column_stack([np.zeros(len(X)), logits])
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities, np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))
    assert_array_equal(model.predict(X), probabilities.argmax(axis=1))
    assert len(model.estimators_) == tree_count
    assert model.apply(X).shape == (600, tree_count)


def test_default_max_leaf_step_prevents_divergence_on_rare_classes(rng):
    X = rng.uniform(-1, 1, (3000, 3))
    y = (X[:, 0] + 0.3 * rng.normal(size=3000) > 0).astype(int)
    y[:50] = 2 + np.arange(50) % 10
    model = tc.GradientBoostingClassifier(auto_tune=False, n_estimators=20, learning_rate=0.3).fit(X, y)
    # For log loss, max_leaf_step defaults to 5. It applies before the learning rate.
    assert max(abs(tree.values).max() for tree in get_trees(model)) == 0.3 * 5
    assert log_loss(y, model.predict_proba(X)) < 0.2


def test_divergence_raises(rng):
    X, y, _ = make_mixed_dataset(rng, 200)
    with pytest.raises(ValueError, match="learning_rate"):
        tc.GradientBoostingRegressor(auto_tune=False, learning_rate=1e20).fit(X, y)
