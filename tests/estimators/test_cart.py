"""CART matches scikit-learn's decision trees, and handles splits without gain, constant features and many classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import treecore as tc
from helpers.oracles.cart import scale_targets
from helpers.samples import discretize, make_mixed_dataset


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_depth", 4),
        ("max_leaf_nodes", 23),
        ("min_samples_split", 150),
        ("min_samples_split", 0.1),
        ("min_samples_leaf", 40),
        ("min_samples_leaf", 0.03),
        ("min_impurity_decrease", 0.01),
    ],
)
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_growth_limit_matches_scikit_learn(rng, criterion, name, value):
    X, signal, _ = make_mixed_dataset(rng, 2000, missing_fraction=0)
    X = X.astype(np.float32)  # scikit-learn's trees convert X to float32.
    weights = rng.uniform(1, 2, len(X))
    params = {"criterion": criterion, name: value}
    if criterion == "squared_error":
        # treecore scales the targets to equal impurity and scikit-learn does not, so they are scaled in advance.
        y = scale_targets(np.column_stack([signal, X[:, 0]]), weights, criterion)
        actual = tc.CARTRegressor(**params).fit(X, y, weights)
        expected = DecisionTreeRegressor(random_state=0, **params).fit(X, y, weights)
    else:
        y = discretize(signal, 3)
        actual = tc.CARTClassifier(**params).fit(X, y, weights)
        expected = DecisionTreeClassifier(random_state=0, **params).fit(X, y, weights)
    assert actual.get_n_leaves() == expected.get_n_leaves()
    assert actual.get_depth() == expected.get_depth()
    assert_allclose(actual.predict(X), expected.predict(X))
    assert_allclose(actual.score(X, y, weights), expected.score(X, y, weights))
    assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=0.005)


def test_node_is_leaf_exactly_when_impurity_is_at_most_min_impurity(rng):
    X, signal, _ = make_mixed_dataset(rng, 1000, missing_fraction=0)
    tree = tc.CARTClassifier(min_impurity=0.25).fit(X, discretize(signal, 2)).tree_
    is_leaf = tree.n_children == 0
    assert_array_equal(is_leaf, tree.nodes["impurity"] <= 0.25)
    assert tree.nodes["impurity"][is_leaf].max() > 0.1


def test_zero_gain_split_is_made_so_that_xor_is_learned():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert tc.CARTClassifier().fit(X, y).score(X, y) == 1


def test_constant_features_do_not_count_toward_max_features(rng):
    y = rng.normal(size=300)
    X = np.zeros((300, 30))
    X[:, 17] = y
    assert_array_equal(tc.CARTRegressor(max_features=1).fit(X, y).predict(X), y)


def test_many_classes_are_stored_sparsely_and_predicted_in_chunks(rng):
    X, y = rng.normal(size=(6000, 2)), np.arange(6000) % 1000
    model = tc.CARTClassifier().fit(X, y)
    assert set(model.tree_.nodes["n_values"][model.tree_.n_children == 0]) == {1}
    assert_array_equal(model.predict(X), y)
