"""CART, ID3 and C4.5 respect each parameter that limits the growth of a tree."""

from functools import cache

import numpy as np
import pytest

import treecore as tc
from helpers.samples import discretize, make_mixed_dataset

ROW_COUNT = 3000


@pytest.fixture(scope="module", params=[tc.CARTClassifier, tc.ID3Classifier, tc.C45Classifier])
def make_fitted_tree(request):
    """Return a function that fits an unpruned tree with the given limits. It caches the results."""
    X, signal, categorical_indices = make_mixed_dataset(np.random.default_rng(0), ROW_COUNT, missing_fraction=0)
    params = {"categorical_features": categorical_indices}
    if request.param is tc.C45Classifier:
        params["confidence"] = None
    return cache(lambda **limits: request.param(**params, **limits).fit(X, discretize(signal, 3)))


def get_internal_nodes(model):
    return model.tree_.nodes[model.tree_.n_children > 0]


def test_max_depth_limits_depth(make_fitted_tree):
    assert make_fitted_tree(max_depth=3).get_depth() == 3


# With two leaves, ID3 and C4.5 must skip their best split, which has more branches.
@pytest.mark.parametrize(("max_leaf_nodes", "min_leaf_count"), [(2, 2), (12, 6)])
def test_max_leaf_nodes_limits_leaf_count(make_fitted_tree, max_leaf_nodes, min_leaf_count):
    assert min_leaf_count <= make_fitted_tree(max_leaf_nodes=max_leaf_nodes).get_n_leaves() <= max_leaf_nodes


def test_min_samples_split_is_lower_bound_on_rows_of_internal_nodes(make_fitted_tree):
    assert get_internal_nodes(make_fitted_tree())["n_rows"].min() < 200
    assert get_internal_nodes(make_fitted_tree(min_samples_split=200))["n_rows"].min() >= 200


def test_min_impurity_decrease_is_lower_bound_on_gain_per_row(make_fitted_tree):
    min_gain = 0.003 * ROW_COUNT
    assert get_internal_nodes(make_fitted_tree())["gain"].min() < min_gain
    assert get_internal_nodes(make_fitted_tree(min_impurity_decrease=0.003))["gain"].min() >= min_gain


def test_min_impurity_is_lower_bound_on_impurity_of_internal_nodes(make_fitted_tree):
    assert get_internal_nodes(make_fitted_tree())["impurity"].min() < 0.6
    assert get_internal_nodes(make_fitted_tree(min_impurity=0.6))["impurity"].min() > 0.6


def test_min_samples_leaf_is_lower_bound_on_rows_of_children(make_fitted_tree):
    model = make_fitted_tree(min_samples_leaf=40)
    tree = model.tree_
    is_internal = tree.n_children > 0
    large_child_counts = np.bincount(tree.parents[1:], tree.nodes["n_rows"][1:] >= 40, len(tree.nodes))
    if isinstance(model, tc.C45Classifier):  # C4.5 requires only two of the branches to be large enough.
        assert large_child_counts[is_internal].min() >= 2
    else:
        assert (tree.n_children - large_child_counts)[is_internal].max() == 0
