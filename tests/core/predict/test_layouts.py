"""The bitmask layout, block traversal and single-row traversal are bitwise identical to the reference traversal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from helpers.oracles.traversal import predict_rows
from treecore._core.data.feature_matrix import UNKNOWN_CODE, FeatureMatrix
from treecore._core.loss.links import Link
from treecore._core.predict.decision_path import DecisionPathTracer
from treecore._core.tree.builder import NODE_DTYPE
from treecore._model.ensemble import Ensemble
from treecore.tree import NodeKind, Tree

MIN_SUBNORMAL = 5e-324
MAX_FLOAT = np.finfo(float).max
FEW_THRESHOLDS = np.array([-1, -0.0, 0.5, 2])
THRESHOLD_GENERATORS = {
    "few": lambda rng: FEW_THRESHOLDS,
    "many": lambda rng: rng.normal(size=600),
    "heavy-tailed": lambda rng: rng.standard_cauchy(300) ** 5,
    "adjacent floats": lambda rng: 1.7e15 + np.arange(40) / 4,
    "subnormal": lambda rng: np.arange(-5, 5) * MIN_SUBNORMAL,
    "extreme": lambda rng: np.array([-np.inf, -MAX_FLOAT, -1, MIN_SUBNORMAL, MAX_FLOAT, np.inf]),
    "infinite": lambda rng: np.array([-np.inf, np.inf]),
}


def make_binary_tree(rng, leaf_count, thresholds, *, category_count=0, outputs=(0,), feature_count=3, is_chain=False):
    """Return a random tree, in which each node has values for one or two of `outputs`.

    If `category_count` is positive, the last feature is categorical. In a chain, every left child is a leaf.
    """
    nodes = np.zeros(2 * leaf_count - 1, NODE_DTYPE)
    categories = []
    leaves = [0]
    for first_child in range(1, len(nodes), 2):
        node = nodes[leaves.pop(-1 if is_chain else rng.integers(len(leaves)))]
        node["kind"] = NodeKind.THRESHOLD
        node["feature"] = rng.integers(feature_count)
        node["first_child"] = first_child
        node["threshold"] = rng.choice(thresholds)
        node["gap_branch"], node["unseen_branch"] = rng.integers(0, 2, 2)
        if category_count > 0 and node["feature"] == feature_count - 1:
            subset_size = rng.choice([0, 1, 3, category_count // 2])
            node["kind"] = NodeKind.SUBSET
            node["first_level"] = len(categories)
            node["n_levels"] = subset_size
            categories.extend(np.sort(rng.choice(category_count, subset_size, replace=False)))
        leaves += [first_child, first_child + 1]
    max_values_per_node = min(2, len(outputs))
    node_outputs = [rng.choice(outputs, rng.integers(1, max_values_per_node + 1), replace=False) for _ in nodes]
    nodes["n_values"] = [len(indices) for indices in node_outputs]
    nodes["first_value"] = np.cumsum(nodes["n_values"]) - nodes["n_values"]
    values = rng.normal(size=nodes["n_values"].sum())
    return Tree(nodes, np.int32(categories), np.int32(np.concatenate(node_outputs)), values)


def make_boundary_rows(rng, thresholds, row_count, *, category_count=0, feature_count=3, missing_fraction=0.1):
    """Return rows whose numeric values are thresholds, the floats adjacent to them, infinite or missing."""
    with np.errstate(over="ignore"):
        above, below = np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf)
    X = rng.choice(np.concatenate([thresholds, above, below, [np.inf, -np.inf]]), (row_count, feature_count))
    if category_count > 0:
        X[:, -1] = rng.integers(0, category_count, row_count)
        X[rng.random(row_count) < 0.1, -1] = UNKNOWN_CODE
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X


def predict_on_all_code_paths(ensemble, X):
    """Return the predictions, after asserting that they do not depend on the thread count or the batch size."""
    predictor = ensemble.create_output_predictor(Link("raw", len(ensemble.base_scores), keepdims=True), thread_count=1)
    predictions = predictor.predict(FeatureMatrix([X]), 1)
    assert_array_equal(predictor.predict(FeatureMatrix([X]), 3), predictions)
    assert_array_equal(ensemble.predict(FeatureMatrix([X]), thread_count=2).T, predictions)
    batch_predictions = [predictor.predict(FeatureMatrix([batch]), 1) for batch in (X[:1], X[1:3], X[3:40])]
    assert_array_equal(np.vstack(batch_predictions), predictions[:40])
    row_predictions = [predictor.predict_small_array(row[None]) for row in X]
    assert_array_equal(np.vstack(row_predictions), predictions)
    return predictions


def predict_with_reference(ensemble, X):
    sums = np.tile(ensemble.base_scores, (len(X), 1))
    for tree in ensemble.trees:
        sums += predict_rows(tree, X, len(ensemble.base_scores))
    return sums / ensemble.divisor


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("distribution", THRESHOLD_GENERATORS)
def test_values_at_and_adjacent_to_thresholds_match_reference(rng, distribution, missing_fraction):
    thresholds = THRESHOLD_GENERATORS[distribution](rng)
    ensemble = Ensemble([make_binary_tree(rng, 20, thresholds) for _ in range(37)], np.array([0.3]), 3)
    X = make_boundary_rows(rng, thresholds, 1100, missing_fraction=missing_fraction)
    # All of X uses the bitmask layout, and the smallest batches use the compact layout.
    assert 2 < ensemble.get_predictor(1).min_bitmask_rows < 300
    assert_array_equal(predict_on_all_code_paths(ensemble, X)[:15], predict_with_reference(ensemble, X[:15]))


@pytest.mark.parametrize("leaf_count", [1, 2, 8, 9, 64, 65, 256, 257])
def test_leaf_indices_of_every_bit_width_match_reference(rng, leaf_count):
    thresholds = THRESHOLD_GENERATORS["many"](rng)[:50]
    trees = [
        make_binary_tree(rng, leaf_count, thresholds, category_count=7, outputs=range(3), is_chain=index == 0)
        for index in range(6)
    ]
    ensemble = Ensemble(trees, rng.normal(size=3), 3, divisor=6)
    X = make_boundary_rows(rng, thresholds, 1024, category_count=7)
    has_bitmask_layout = ensemble.get_predictor(1).min_bitmask_rows is not None
    assert has_bitmask_layout == (leaf_count <= 256)
    assert_array_equal(predict_on_all_code_paths(ensemble, X)[:8], predict_with_reference(ensemble, X[:8]))


@pytest.mark.parametrize("category_count", [6, 200, 3000])
def test_category_lookup_by_branch_table_and_by_search_matches_reference(rng, category_count):
    trees = [
        make_binary_tree(rng, 12, [0.0], category_count=category_count, outputs=[index % 5]) for index in range(70)
    ]
    ensemble = Ensemble(trees, np.zeros(5), 3)
    X = make_boundary_rows(rng, [0.0], 600, category_count=category_count)
    assert_array_equal(predict_on_all_code_paths(ensemble, X)[:10], predict_with_reference(ensemble, X[:10]))


def test_child_offsets_too_large_for_compact_node_match_decision_path(rng):
    """The feature index and the child offset are packed into one word, so many features limit the offset."""
    feature_count = 20_000
    tree = make_binary_tree(rng, 60_000, FEW_THRESHOLDS, feature_count=feature_count)
    matrix = FeatureMatrix([make_boundary_rows(rng, FEW_THRESHOLDS, 41, feature_count=feature_count)])
    parents = np.flatnonzero(tree.nodes["kind"] != NodeKind.LEAF)
    assert (tree.nodes["first_child"][parents] - parents).max() > 2**15

    visits = DecisionPathTracer(tree, feature_count).trace_rows(matrix)
    expected_leaves = visits["node"][visits["is_terminal"] == 1]
    ensemble = Ensemble([tree], np.zeros(1), feature_count)
    assert_array_equal(ensemble.apply(matrix, thread_count=2)[:, 0], expected_leaves)
    assert_array_equal(ensemble.predict(matrix, thread_count=1).T, tree.dense_values(1)[expected_leaves])


def test_sparse_input_matches_dense_input(rng):
    trees = [make_binary_tree(rng, 9, FEW_THRESHOLDS, feature_count=30) for _ in range(40)]
    ensemble = Ensemble(trees, np.zeros(1), 30)
    densities = np.linspace(0, 1, 30) ** 3
    is_nonzero = rng.random((1500, 30)) < densities
    X = np.where(is_nonzero, make_boundary_rows(rng, FEW_THRESHOLDS, 1500, feature_count=30), 0)
    expected = predict_on_all_code_paths(ensemble, X)
    matrix = FeatureMatrix([sparse.csc_array(X)])
    assert_array_equal(ensemble.predict(matrix, thread_count=2).T, expected)
    assert_array_equal(ensemble.predict(matrix, thread_count=1).T, expected)
    assert_array_equal(ensemble.predict(matrix.take(np.arange(0, 1500, 2)), thread_count=1).T, expected[::2])


@pytest.mark.parametrize("is_chain", [False, True])
def test_fractional_row_with_all_values_missing_averages_all_leaves_at_any_depth(rng, is_chain):
    tree = make_binary_tree(rng, 3000, [0.0], is_chain=is_chain)
    tree.nodes["gap_branch"] = -1  # A missing value goes to both children, in proportion to their weights.
    tree.nodes["weight"] = 1
    for node in tree.nodes[::-1]:
        if node["kind"] != NodeKind.LEAF:
            node["weight"] = tree.nodes["weight"][node["first_child"] :][:2].sum()
    X = make_boundary_rows(rng, [0.0], 41)
    X[0] = np.nan
    predictions = predict_on_all_code_paths(Ensemble([tree], np.zeros(1), 3), X)
    assert_allclose(predictions[0], tree.dense_values(1)[tree.nodes["kind"] == NodeKind.LEAF].mean(), rtol=1e-9)


@pytest.mark.parametrize("category_count", [0, 6, 3000])
@pytest.mark.parametrize("mean_path_length", [1, 20, 1000], ids=["raw values", "ranks if sparse", "ranks"])
def test_deep_tree_with_many_features_matches_reference_on_ranks_and_raw_values(rng, mean_path_length, category_count):
    shape_params = {"category_count": category_count, "feature_count": 120}
    tree = make_binary_tree(rng, 900, FEW_THRESHOLDS, **shape_params)
    # The predictor estimates the mean path length from n_rows, and ranks the inputs in advance only for long paths.
    tree.nodes["n_rows"][np.flatnonzero(tree.n_children)[:mean_path_length]] = 1
    X = np.where(rng.random((700, 120)) < 0.5, make_boundary_rows(rng, FEW_THRESHOLDS, 700, **shape_params), 0)
    sparse_matrix = FeatureMatrix([sparse.csc_array(X)])
    mixed_matrix = FeatureMatrix([sparse.csc_array(X[:, :50]), X[:, 50:]])
    reversed_rows = np.arange(700)[::-1]
    ensemble = Ensemble([tree], np.zeros(1), 120)
    expected = predict_with_reference(ensemble, X)
    assert_array_equal(predict_on_all_code_paths(ensemble, X), expected)
    assert_array_equal(ensemble.predict(sparse_matrix, thread_count=2).T, expected)
    assert_array_equal(ensemble.predict(mixed_matrix, thread_count=2).T, expected)
    assert_array_equal(ensemble.predict(sparse_matrix.take(reversed_rows), thread_count=1).T, expected[::-1])
    assert_array_equal(ensemble.predict(mixed_matrix.take(reversed_rows), thread_count=1).T, expected[::-1])
