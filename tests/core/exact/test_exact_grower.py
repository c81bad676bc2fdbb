"""The nodes of a CART tree match the statistics of their rows, and the splits of an exhaustive search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treecore as tc
from helpers.oracles.cart import compute_best_gain, compute_feature_gains, compute_impurity, scale_targets
from helpers.oracles.traversal import get_rows_by_node
from helpers.samples import discretize, make_mixed_dataset
from treecore._estimators.split_policy import SplitPolicy
from treecore.tree import NodeKind

# Each task is a criterion, and the number of targets or classes.
CRITERIA_AND_OUTPUT_COUNTS = [
    ("squared_error", 1),
    ("squared_error", 3),
    ("gini", 2),
    ("gini", 4),
    ("entropy", 2),
    ("entropy", 4),
    ("absolute_error", 1),
    ("absolute_error", 2),
    ("poisson", 1),
    ("poisson", 2),
]
# For these tasks, the grower sorts the categories and tries only the prefixes of that order.
SORTED_CATEGORY_TASKS = [("squared_error", 1), ("poisson", 1), ("gini", 2), ("entropy", 2)]


def make_model_and_target(rng, signal, criterion, output_count, **params):
    if criterion in ("gini", "entropy"):
        y = rng.permutation(output_count)[discretize(signal, output_count)]
        return tc.CARTClassifier(criterion=criterion, **params), y
    y = signal[:, None] ** np.arange(1, output_count + 1)
    if criterion in ("absolute_error", "poisson"):
        y = np.floor(2 * abs(y))  # These targets are non-negative, and include ties and zeros.
    return tc.CARTRegressor(criterion=criterion, **params), y


def assert_node_value_is_optimal(value, y, weights, criterion):
    if criterion == "absolute_error":
        # The median is not unique, so the check is that the value attains the minimum loss.
        loss = np.average(abs(y - value), axis=0, weights=weights).mean()
        assert_allclose(loss, compute_impurity(y, weights, criterion), atol=1e-11)
    else:
        targets = y if y.ndim == 2 else np.eye(len(value))[y]
        assert_allclose(value, np.average(targets, axis=0, weights=weights), atol=1e-11)


@pytest.mark.parametrize(("criterion", "output_count"), CRITERIA_AND_OUTPUT_COUNTS)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("missing_fraction", "min_samples_leaf"), [(0, 1), (0.15, 1), (0.15, 6)])
def test_every_node_has_exact_statistics_and_first_best_split(
    rng, criterion, output_count, is_weighted, missing_fraction, min_samples_leaf
):
    X, signal, categorical_indices = make_mixed_dataset(
        rng, 110, category_counts=(3, 5), missing_fraction=missing_fraction
    )
    if (criterion, output_count) in SORTED_CATEGORY_TASKS and (min_samples_leaf > 1 or criterion == "poisson"):
        # A prefix is optimal only if no prefix is invalid, because of too few rows or a Poisson mean of zero.
        categorical_indices = []
    weights = rng.lognormal(0, 2, len(X)) if is_weighted else np.ones(len(X))
    model, y = make_model_and_target(
        rng,
        signal,
        criterion,
        output_count,
        categorical_features=categorical_indices,
        min_samples_leaf=min_samples_leaf,
    )
    tree = model.fit(X, y, weights).tree_
    node_values = tree.dense_values(output_count)
    scaled_y = scale_targets(y, weights, criterion)

    assert tree.n_leaves > 5
    for index, rows in get_rows_by_node(tree, X).items():
        node = tree.nodes[index]
        node_weight = weights[rows].sum()
        impurity = compute_impurity(scaled_y[rows], weights[rows], criterion)
        assert node["n_rows"] == len(rows)
        assert len(rows) >= min_samples_leaf
        assert_allclose(node["weight"], node_weight, atol=1e-11)
        assert_allclose(node["impurity"], impurity, atol=1e-11)
        assert_node_value_is_optimal(node_values[index], y[rows], weights[rows], criterion)

        gains = compute_feature_gains(
            X[rows], scaled_y[rows], weights[rows], criterion, categorical_indices, min_samples_leaf
        )
        is_pure = len(np.unique(y[rows], axis=0)) == 1
        if node["kind"] == NodeKind.LEAF:
            assert is_pure or gains.max() == -np.inf, "An impure leaf has a valid split."
        else:
            tolerance = 1e-10 * impurity * node_weight
            assert_allclose(node["gain"], gains.max(), atol=tolerance)
            assert node["feature"] == np.argmax(gains >= gains.max() - tolerance)


@pytest.mark.parametrize(("criterion", "output_count"), CRITERIA_AND_OUTPUT_COUNTS)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("missing_fraction", "min_samples_leaf"), [(0, 1), (0.15, 1), (0.15, 170)])
@pytest.mark.parametrize("boundary", [0, 3, 6])
def test_best_threshold_is_found_between_long_runs_of_equal_values(
    rng, criterion, output_count, is_weighted, missing_fraction, min_samples_leaf, boundary
):
    x = rng.integers(0, 8, 600).astype(float)
    signal = (x > boundary) + rng.normal(size=600)
    x[rng.random(600) < missing_fraction] = np.nan
    weights = rng.lognormal(0, 1, 600) if is_weighted else np.ones(600)
    model, y = make_model_and_target(rng, signal, criterion, output_count, min_samples_leaf=min_samples_leaf)

    gain = model.fit(x[:, None], y, weights if is_weighted else None).tree_.nodes["gain"][0]

    scaled_y = scale_targets(y, weights, criterion)
    assert_allclose(gain, compute_best_gain(x, scaled_y, weights, criterion, False, min_samples_leaf), atol=1e-9)


@pytest.mark.parametrize(("criterion", "output_count"), [("gini", 4), ("entropy", 4), ("squared_error", 3)])
@pytest.mark.parametrize(("category_count", "min_gain_fraction"), [(12, 1 - 1e-9), (13, 0.9)])
def test_subset_search_is_exhaustive_up_to_12_categories_and_near_optimal_above(
    criterion, output_count, category_count, min_gain_fraction
):
    rng = np.random.default_rng(category_count)
    codes = rng.integers(0, category_count, 300)
    signal = rng.normal(size=category_count)[codes] + 0.7 * rng.normal(size=300)
    x = codes.astype(float)
    model, y = make_model_and_target(rng, signal, criterion, output_count, categorical_features="all", max_depth=1)
    gain = model.fit(x[:, None], y).tree_.nodes["gain"][0]
    assert gain >= min_gain_fraction * compute_best_gain(x, y, np.ones(300), criterion, is_categorical=True)


def test_high_cardinality_feature_that_determines_class_gives_one_leaf_per_class(rng):
    X = rng.integers(0, 5000, (20_000, 1))
    y = rng.integers(0, 30, 5000)[X[:, 0]]
    model = tc.CARTClassifier(categorical_features="all").fit(X, y)
    assert model.score(X, y) == 1
    assert model.get_n_leaves() == 30


@pytest.mark.parametrize(("criterion", "output_count"), CRITERIA_AND_OUTPUT_COUNTS)
def test_gain_equals_impurity_decrease_with_weights_over_12_orders_of_magnitude(rng, criterion, output_count):
    X, signal, categorical_indices = make_mixed_dataset(rng, 8000)
    model, y = make_model_and_target(rng, signal, criterion, output_count, categorical_features=categorical_indices)
    nodes = model.fit(X, y, 10.0 ** rng.uniform(-6, 6, len(X))).tree_.nodes
    weighted_impurities = nodes["weight"] * nodes["impurity"]
    parents = np.flatnonzero(nodes["kind"] != NodeKind.LEAF)
    left_children = nodes["first_child"][parents]
    expected = (
        weighted_impurities[parents] - weighted_impurities[left_children] - weighted_impurities[left_children + 1]
    )
    tolerances = 1e-9 * weighted_impurities[parents] + 1e-12 * nodes["weight"][parents]
    assert len(parents) > 100
    assert (abs(nodes["gain"][parents] - expected) <= tolerances).all()


@pytest.mark.parametrize(
    "policy",
    [
        SplitPolicy(multiway_categories=True, fractional_missing=False),
        SplitPolicy(multiway_categories=False, fractional_missing=True),
        SplitPolicy(multiway_categories=False, fractional_missing=False, use_gain_ratio=True),
        SplitPolicy(multiway_categories=False, fractional_missing=False, size_is_weight=True),
    ],
)
def test_unsupported_split_policy_raises(policy, monkeypatch):
    monkeypatch.setattr(tc.CARTClassifier, "_split_policy", policy)
    with pytest.raises(ValueError, match=r"policy=.* is not supported"):
        tc.CARTClassifier(criterion="entropy").fit([[0], [1]], [0, 1])
