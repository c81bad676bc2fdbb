"""Gradient boosting satisfies its monotonic constraints and interaction constraints."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor

import treecore as tc
from helpers.samples import get_trees, hash_model, make_mixed_dataset

COLUMN_NAMES = ["a", "b", "c", "d", "e"]


def collect_path_features(model):
    """Return the distinct sets of features that occur on a path from a root to a node."""
    feature_sets = set()
    for tree in get_trees(model):
        features_by_node = [frozenset()]
        for parent in tree.parents[1:]:
            features_by_node.append(features_by_node[parent] | {tree.nodes["feature"][parent]})
        feature_sets.update(features_by_node)
    return feature_sets


@pytest.mark.parametrize("max_features", [None, 2])
@pytest.mark.parametrize(
    ("interaction_cst", "expected_groups"),
    [
        ([["a", "b"], {"b", 2}], [{0, 1}, {1, 2}, {3, 4}]),
        ("no_interactions", [{feature} for feature in range(5)]),
        ("pairwise", [set(pair) for pair in combinations(range(5), 2)]),
    ],
    ids=["explicit_groups", "no_interactions", "pairwise"],
)
def test_features_interact_only_within_their_groups(rng, interaction_cst, expected_groups, max_features):
    X = pd.DataFrame(rng.normal(size=(2000, 5)), columns=COLUMN_NAMES)
    model = tc.GradientBoostingRegressor(
        auto_tune=False, interaction_cst=interaction_cst, max_features=max_features, random_state=0
    )
    feature_sets = collect_path_features(model.fit(X, np.sin(X.sum(axis=1))))
    violations = [features for features in feature_sets if not any(features <= group for group in expected_groups)]
    assert violations == []
    assert set(map(frozenset, expected_groups)) <= feature_sets


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_monotonic_model_is_as_accurate_as_scikit_learn(rng, loss):
    X = rng.uniform(-1, 1, (20_000, 3))
    y = np.exp(X[:, 0]) * (2 - X[:, 1]) + np.sin(3 * X[:, 2]) + rng.normal(size=len(X))

    def compute_test_error(estimator_class):
        model = estimator_class(loss=loss, monotonic_cst=[1, -1, 0], early_stopping=False)
        return 1 - model.fit(X[::2], y[::2]).score(X[1::2], y[1::2])

    assert compute_test_error(tc.GradientBoostingRegressor) < 1.01 * compute_test_error(HistGradientBoostingRegressor)


def test_decreasing_constraint_on_increasing_target_gives_constant_model(rng):
    X = rng.normal(size=(500, 1))
    model = tc.GradientBoostingRegressor(auto_tune=False, monotonic_cst=[-1]).fit(X, X[:, 0])
    assert np.ptp(model.predict(X)) == 0


@pytest.mark.parametrize("missing_row_target", [-9, 9])
def test_monotonic_constraint_does_not_apply_to_missing_values(missing_row_target):
    X = np.repeat([0, 1, np.nan], 50)[:, None]
    y = np.repeat([0, 1, missing_row_target], 50)
    model = tc.GradientBoostingRegressor(auto_tune=False, monotonic_cst=[1]).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.01)


@pytest.fixture(scope="module")
def named_dataset():
    X, y, _ = make_mixed_dataset(np.random.default_rng(0), 300)
    return pd.DataFrame(X, columns=COLUMN_NAMES), y


@pytest.fixture(scope="module")
def list_constrained_model(named_dataset):
    return tc.GradientBoostingRegressor(auto_tune=False, monotonic_cst=[1, 0, -1, 0, 0]).fit(*named_dataset)


@pytest.mark.parametrize(
    "monotonic_cst",
    [
        pytest.param({"a": 1, "c": -1}, id="dict_by_name"),
        pytest.param({0: 1, -3: -1}, id="dict_by_index"),
        pytest.param(np.array([1, 0, -1, 0, 0]), id="array"),
        pytest.param(pd.Series([1, 0, -1, 0, 0], COLUMN_NAMES)[::-1], id="reversed_series"),
    ],
)
def test_monotonic_cst_formats_are_equivalent_to_list(named_dataset, list_constrained_model, monotonic_cst):
    X, y = named_dataset
    model = tc.GradientBoostingRegressor(auto_tune=False, monotonic_cst=monotonic_cst).fit(X, y)
    assert hash_model(model, X) == hash_model(list_constrained_model, X)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotonic_cst": {"town": 1}}, "column 'town', which is an unordered categorical feature"),
        ({"monotonic_cst": {"age": 2}}, "is 2 for column 'age'"),
        ({"monotonic_cst": {"size": 1}}, "monotonic_cst contains 'size'"),
        ({"monotonic_cst": [1]}, "all 2 columns"),
        ({"monotonic_cst": [1, 0]}, "needs two classes"),
        ({"interaction_cst": ["age", "town"]}, "lists of columns"),
        ({"interaction_cst": [["age", 5]]}, "interaction_cst contains 5"),
    ],
)
def test_invalid_constraint_raises(params, message):
    X = pd.DataFrame({"age": [1, 2, 3], "town": ["a", "b", "c"]})
    with pytest.raises(ValueError, match=message):
        tc.GradientBoostingClassifier(auto_tune=False, **params).fit(X, [0, 1, 2])
