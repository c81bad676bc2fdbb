"""Each tree of a forest matches reference computations on its bootstrap sample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers.oracles.cart import compute_feature_gains, compute_impurity, scale_targets
from helpers.oracles.traversal import get_rows_by_node
from helpers.samples import (
    FullSampleForestClassifier,
    FullSampleForestRegressor,
    discretize,
    get_trees,
    make_mixed_dataset,
)
from treecore._core.forest.bootstrap import draw_sample_counts
from treecore._model.row_sampler import RowSampler
from treecore._model.state import copy_with_tree, get_fitted_state
from treecore.tree import NodeKind, PackedTree

SEED = 7
CLASSIFICATION_CRITERIA = ("gini", "entropy")
# Each task is a criterion, and the number of targets or classes.
CRITERIA_AND_OUTPUT_COUNTS = [
    ("squared_error", 1),
    ("squared_error", 3),
    ("poisson", 1),
    ("poisson", 2),
    ("gini", 2),
    ("gini", 5),
    ("entropy", 2),
    ("entropy", 5),
]


def make_target(rng, signal, criterion, output_count):
    if criterion in CLASSIFICATION_CRITERIA:
        return rng.permutation(output_count)[discretize(signal, output_count)]
    y = signal[:, None] ** np.arange(1, output_count + 1)
    return np.floor(2 * abs(y)) if criterion == "poisson" else y


def fit_first_tree(X, y, weights, criterion, **params):
    """Fit a forest of one tree with SEED, and return that tree."""
    forest_class = tc.RandomForestClassifier if criterion in CLASSIFICATION_CRITERIA else tc.RandomForestRegressor
    forest = forest_class(n_estimators=1, random_state=SEED, criterion=criterion, **params)
    (tree,) = get_trees(forest.fit(X, y, weights))
    return tree


def draw_first_sample(X, y, weights, criterion):
    """Return the features, targets, scaled targets and weights of the bootstrap sample that fit_first_tree uses."""
    sampler = RowSampler.from_weights({"seed": SEED, "n_draws": len(X), "replace": True}, len(X), weights)
    counts = sampler.draw_counts(0)
    rows = counts > 0
    return X[rows], y[rows], scale_targets(y, weights, criterion)[rows], (counts * sampler.multipliers)[rows]


def get_root_field(forest, field):
    """Return one field of the root node of each tree."""
    return [tree.nodes[field][0] for tree in get_trees(forest)]


@pytest.mark.parametrize(("criterion", "output_count"), CRITERIA_AND_OUTPUT_COUNTS)
@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize(("is_weighted", "min_samples_leaf"), [(False, 1), (True, 4)])
def test_node_statistics_match_bootstrap_rows(rng, criterion, output_count, splitter, is_weighted, min_samples_leaf):
    X, signal, categorical_indices = make_mixed_dataset(rng, 700, category_counts=(4, 300))
    weights = rng.lognormal(0, 2, len(X)) if is_weighted else np.ones(len(X))
    y = make_target(rng, signal, criterion, output_count)
    params = {"splitter": splitter, "max_features": 2, "min_samples_leaf": min_samples_leaf}
    tree = fit_first_tree(X, y, weights, criterion, categorical_features=categorical_indices, **params)
    # Not all 300 categories occur, so the tree's category codes differ from the values in X.
    X[:, 4] = np.where(np.isnan(X[:, 4]), np.nan, np.unique(X[:, 4], return_inverse=True)[1])
    X, y, scaled_y, weights = draw_first_sample(X, y, weights, criterion)
    targets = np.eye(output_count)[y] if criterion in CLASSIFICATION_CRITERIA else y
    node_values = tree.dense_values(output_count)
    weighted_impurities = tree.nodes["weight"] * tree.nodes["impurity"]

    assert len(tree.nodes) > 30
    for index, rows in get_rows_by_node(tree, X).items():
        node = tree.nodes[index]
        assert node["n_rows"] == len(rows)
        assert len(rows) >= min_samples_leaf
        assert_allclose(node["weight"], weights[rows].sum())
        assert_allclose(node_values[index], np.average(targets[rows], axis=0, weights=weights[rows]), atol=1e-11)
        assert_allclose(node["impurity"], compute_impurity(scaled_y[rows], weights[rows], criterion), atol=1e-10)
        if node["kind"] != NodeKind.LEAF:
            children = [node["first_child"], node["first_child"] + 1]
            assert_allclose(node["gain"], weighted_impurities[index] - weighted_impurities[children].sum(), atol=1e-8)


@pytest.mark.parametrize(("criterion", "output_count"), CRITERIA_AND_OUTPUT_COUNTS)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("missing_fraction", "min_samples_leaf"), [(0, 1), (0.15, 1), (0.15, 4)])
def test_splits_are_optimal_on_small_low_cardinality_data(
    rng, criterion, output_count, is_weighted, missing_fraction, min_samples_leaf
):
    X, signal, categorical_indices = make_mixed_dataset(
        rng, 150, category_counts=(3, 5), missing_fraction=missing_fraction
    )
    X[:, :3] = (X[:, :3] * 4).round()
    if (criterion, output_count) not in [("squared_error", 1), ("gini", 2), ("entropy", 2)] or min_samples_leaf > 1:
        # The grower tries only prefixes of the sorted categories, which need not include the best subset here.
        categorical_indices = []
    weights = rng.lognormal(0, 1, len(X)) if is_weighted else np.ones(len(X))
    y = make_target(rng, signal, criterion, output_count)
    params = {"max_features": None, "min_samples_leaf": min_samples_leaf}
    tree = fit_first_tree(X, y, weights, criterion, categorical_features=categorical_indices, **params)
    X, y, scaled_y, weights = draw_first_sample(X, y, weights, criterion)
    tolerance = 2e-3 if is_weighted else 1e-5  # The split search quantizes the weights and the targets.

    assert tree.n_leaves > 5
    for index, rows in get_rows_by_node(tree, X).items():
        node = tree.nodes[index]
        gains = compute_feature_gains(
            X[rows], scaled_y[rows], weights[rows], criterion, categorical_indices, min_samples_leaf
        )
        is_pure = len(np.unique(y[rows], axis=0)) == 1
        if node["kind"] == NodeKind.LEAF:
            assert is_pure or gains.max() == -np.inf, "An impure leaf has a valid split."
        else:
            assert_allclose(node["gain"], gains.max(), rtol=tolerance, atol=1e-9)


def test_tree_on_32_sampled_rows_of_large_dataset_matches_cart(rng):
    X = rng.normal(size=(5000, 3))
    y = rng.normal(size=5000)
    forest = tc.RandomForestRegressor(
        n_estimators=1, random_state=SEED, max_samples=32, bootstrap=False, min_samples_leaf=4
    ).fit(X, y)
    rows = draw_sample_counts({"seed": SEED, "n_draws": 32, "replace": False}, 0, len(X)) > 0
    cart = tc.CARTRegressor(min_samples_leaf=4).fit(X[rows], y[rows])
    assert_allclose(forest.predict(X), cart.predict(X))


@pytest.mark.parametrize("distinct_value_count", [255, 256, 257, 65_535, 65_536, 65_537])
def test_largest_rank_and_missing_value_are_distinct_at_integer_width_limits(rng, distinct_value_count):
    x = rng.permutation(np.append(np.arange(distinct_value_count), np.nan))
    y = np.where(np.isnan(x), -5, x >= distinct_value_count - 1)
    X = np.column_stack([x % 2, x, x % 3])
    assert_array_equal(FullSampleForestRegressor().fit(X, y).predict(X), y)


@pytest.mark.parametrize("params", [{"max_depth": 1}, {"max_leaf_nodes": 2}, {"min_samples_leaf": 40}], ids=str)
@pytest.mark.parametrize("class_boundary", [41, 33_333, 99_900])
def test_size_limited_tree_finds_exact_class_boundary(rng, params, class_boundary):
    x = rng.permutation(100_000)
    forest = FullSampleForestClassifier(**params).fit(x[:, None], x >= class_boundary)
    assert get_root_field(forest, "threshold")[0] == class_boundary - 0.5


def test_effects_over_14_orders_of_magnitude_are_fitted_exactly(rng):
    X = rng.integers(0, 2, (4000, 8))
    y = X[:, 5:] @ [1e14, 1e7, 1]
    assert_array_equal(FullSampleForestRegressor(max_depth=3).fit(X, y).predict(X), y)


@pytest.mark.parametrize(
    ("y", "weights", "checked_rows"),
    [
        pytest.param([2, 0, 0, 1, 1], [1e30, 1, 1e-3, 1, 1e-3], [0, 1, 2, 3, 4], id="separable"),
        pytest.param([2, 0, 0, 0, 1], [1e30, 1, 1e-3, 1e-3, 1], [1, 4], id="features tied by row count"),
    ],
)
def test_small_weights_keep_their_ratios_when_one_weight_dominates(y, weights, checked_rows):
    X = np.array([[0, 0, 9], [0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    forest = FullSampleForestClassifier(max_depth=2).fit(X, y, weights)
    assert_array_equal(forest.predict(X[checked_rows]), np.take(y, checked_rows))


def test_constant_features_do_not_count_toward_max_features(rng):
    X = np.column_stack([np.zeros((500, 40)), rng.normal(size=500)])
    forest = tc.RandomForestClassifier(n_estimators=20, max_features=1, max_depth=1).fit(X, X[:, -1] > 0)
    assert get_root_field(forest, "feature") == [40] * 20


@pytest.mark.parametrize("max_features", [1, 3, 7, 10])
def test_identical_features_are_selected_uniformly(rng, max_features):
    x = rng.normal(size=20)
    forest = tc.RandomForestClassifier(n_estimators=1500, max_features=max_features, random_state=0)
    forest.fit(np.tile(x, (10, 1)).T, x > np.median(x))
    assert_allclose(np.bincount(get_root_field(forest, "feature"), minlength=10) / 1500, 0.1, atol=0.03)


def test_random_thresholds_are_uniform_over_feature_range():
    forest = tc.RandomForestRegressor(n_estimators=600, splitter="random", bootstrap=False, random_state=0)
    thresholds = get_root_field(forest.fit([[0], [1], [2]], [0, 1, 2]), "threshold")
    assert_allclose(np.quantile(thresholds, [0, 0.25, 0.5, 0.75, 1]), [0, 0.5, 1, 1.5, 2], atol=0.12)


@pytest.mark.parametrize(
    "stopping_params",
    [
        {"max_depth": 3},
        {"max_leaf_nodes": 9},
        {"min_samples_split": 50},
        {"min_samples_leaf": 0.05},
        {"min_impurity": 0.3},
        {"min_impurity_decrease": 0.01},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("criterion", "output_count", "forest_class", "cart_class"),
    [
        ("squared_error", 1, FullSampleForestRegressor, tc.CARTRegressor),
        ("poisson", 1, FullSampleForestRegressor, tc.CARTRegressor),
        ("gini", 2, FullSampleForestClassifier, tc.CARTClassifier),
        ("entropy", 2, FullSampleForestClassifier, tc.CARTClassifier),
    ],
)
def test_stopping_criteria_match_cart(rng, stopping_params, criterion, output_count, forest_class, cart_class):
    X = rng.integers(0, 12, (600, 3))
    weights = rng.integers(1, 4, len(X)) / 8
    signal = np.sin(X / 2) @ [1, 0.8, 0.6] + rng.normal(0, 0.3, len(X))
    y = make_target(rng, signal, criterion, output_count)
    params = {"criterion": criterion, "min_samples_leaf": 8} | stopping_params
    expected = cart_class(**params).fit(X, y, weights).tree_
    actual = get_trees(forest_class(**params).fit(X, y, weights))[0]
    assert expected.n_leaves > 1
    assert actual.n_leaves == expected.n_leaves
    assert_allclose(np.sort(actual.nodes["gain"]), np.sort(expected.nodes["gain"]), atol=1e-9)


@pytest.mark.parametrize(("replace", "sample_size"), [(True, 50), (True, 120), (False, 1), (False, 20), (False, 50)])
def test_rows_are_sampled_uniformly(replace, sample_size):
    row_count = 50
    tree_count = 4000
    sampling = {"seed": 1, "n_draws": sample_size, "replace": replace}
    counts = np.array([draw_sample_counts(sampling, tree_index, row_count) for tree_index in range(tree_count)])
    expected_count = sample_size / row_count
    standard_error = np.sqrt(expected_count / tree_count)
    assert_array_equal(counts.sum(axis=1), sample_size)
    assert_allclose(counts.mean(axis=0), expected_count, atol=4.5 * standard_error)
    has_duplicates = counts.max() > 1
    assert has_duplicates == replace


def test_randomly_corrupted_packed_tree_raises_or_predicts_without_crashing(rng):
    X, y, categorical_indices = make_mixed_dataset(rng, 60)
    forest = tc.RandomForestRegressor(n_estimators=1, categorical_features=categorical_indices, random_state=0).fit(
        X, y
    )
    packed_tree = get_fitted_state(forest).trees[0].tree
    original_arrays = (packed_tree.splits, packed_tree.leaves, packed_tree.levels, packed_tree.outputs)
    messages = []
    for _ in range(400):
        arrays = [array.copy() for array in original_arrays]
        array_bytes = arrays[rng.integers(4)].view(np.uint8)
        array_bytes[rng.integers(len(array_bytes), size=3)] = rng.integers(256, size=3)
        try:
            tree = PackedTree(*arrays, packed_tree.values, packed_tree.criterion).unpack()
            copy_with_tree(forest.estimators_[0], tree).predict(X)
        except ValueError as error:
            messages.append(str(error))
    assert sum("corrupt" in message for message in messages) > 100
