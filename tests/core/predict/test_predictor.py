"""A Predictor matches the reference traversal for every kind of node, and rejects corrupt trees."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from helpers.oracles.traversal import predict_rows
from treecore._core.data.feature_matrix import UNKNOWN_CODE, FeatureMatrix
from treecore._core.loss.links import Link
from treecore._core.predict.output_predictor import OutputPredictor
from treecore._core.predict.predictor import Predictor
from treecore._core.tree.builder import NODE_DTYPE
from treecore.tree import NodeKind, Tree

NUMERIC_FEATURE = 0
CATEGORICAL_FEATURE = 1
FEATURE_COUNT = 2
CATEGORY_COUNT = 6
OUTPUT_COUNT = 4
KIND_COUNT = 4
MAX_INT32 = 2**31 - 1


def make_random_tree(rng, split_count=12):
    """Return a tree with threshold, subset and multiway splits, and every rule for missing and unknown values."""
    nodes = np.zeros(100, NODE_DTYPE)
    nodes["weight"][0] = 1
    node_count = 1
    categories = []
    for _ in range(split_count):
        node = nodes[rng.choice(np.flatnonzero(nodes["kind"][:node_count] == NodeKind.LEAF))]
        kind = rng.integers(NodeKind.LEAF + 1, KIND_COUNT)
        node_categories = np.sort(rng.choice(CATEGORY_COUNT, rng.integers(2, 5), replace=False))
        child_count = len(node_categories) if kind == NodeKind.MULTIWAY else 2
        node["kind"] = kind
        node["feature"] = NUMERIC_FEATURE if kind == NodeKind.THRESHOLD else CATEGORICAL_FEATURE
        node["threshold"] = rng.integers(-1, 2)
        node["first_child"] = node_count
        node["first_level"] = len(categories)
        node["n_levels"] = len(node_categories)
        node["gap_branch"], node["unseen_branch"] = rng.integers(-1, 2, 2)
        nodes["weight"][node_count : node_count + child_count] = node["weight"] * rng.dirichlet(np.ones(child_count))
        categories.extend(node_categories)
        node_count += child_count
    outputs = []
    for node in nodes[:node_count]:
        node["first_value"] = len(outputs)
        node["n_values"] = rng.integers(1, 3)
        outputs.extend(rng.choice(OUTPUT_COUNT, node["n_values"], replace=False))
    return Tree(nodes[:node_count], np.int32(categories), np.int32(outputs), rng.normal(size=len(outputs)))


def make_random_matrix(rng, row_count):
    values = rng.choice([-np.inf, -1, 0, 0.5, 1, np.inf, np.nan], row_count)
    codes = rng.integers(UNKNOWN_CODE, CATEGORY_COUNT, row_count)  # This range includes MISSING_CODE.
    return FeatureMatrix([values, codes], category_counts={CATEGORICAL_FEATURE: CATEGORY_COUNT})


def read_encoded_rows(matrix):
    return np.column_stack([matrix.read_column(feature) for feature in range(FEATURE_COUNT)])


def make_predictor(trees):
    return Predictor(trees, FEATURE_COUNT, OUTPUT_COUNT)


def predict_sums(trees, matrix, thread_count=1):
    """Return the sum of the trees' predictions, with shape (row_count, OUTPUT_COUNT)."""
    sums = np.zeros((OUTPUT_COUNT, matrix.row_count))
    make_predictor(trees).add_values(matrix, sums, thread_count)
    return sums.T


@pytest.mark.parametrize("seed", range(10))
def test_predictions_match_reference_traversal(seed):
    rng = np.random.default_rng(seed)
    trees = [make_random_tree(rng) for _ in range(3)]
    matrix = make_random_matrix(rng, 60)
    expected = sum(predict_rows(tree, read_encoded_rows(matrix), OUTPUT_COUNT) for tree in trees)
    assert_allclose(predict_sums(trees, matrix), expected, atol=1e-12)


def test_predictions_are_bitwise_identical_across_threads_and_batch_sizes(rng):
    trees = [make_random_tree(rng) for _ in range(70)]
    matrix = make_random_matrix(rng, 3001)
    expected = predict_sums(trees, matrix, thread_count=3)
    assert_array_equal(predict_sums(trees, matrix, thread_count=1), expected)
    assert_array_equal(predict_sums(trees, matrix.take([3000])), expected[[3000]])
    output_predictor = OutputPredictor(make_predictor(trees), np.zeros(OUTPUT_COUNT), 1, Link("raw", OUTPUT_COUNT))
    assert_array_equal(output_predictor.predict_small_array(read_encoded_rows(matrix)[:9]), expected[:9])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("kind", 9),
        ("feature", FEATURE_COUNT),
        ("feature", -1),
        ("first_child", 0),
        ("first_child", MAX_INT32),
        ("first_level", -1),
        ("n_levels", MAX_INT32),
        ("first_value", MAX_INT32),
        ("n_values", -1),
        ("gap_branch", 7),
        ("unseen_branch", -2),
    ],
)
def test_node_field_out_of_range_raises(rng, field, value):
    tree = make_random_tree(rng)
    tree.nodes[field][0] = value
    with pytest.raises(ValueError, match="corrupt"):
        make_predictor([tree])


def test_output_index_out_of_range_raises(rng):
    tree = make_random_tree(rng)
    with pytest.raises(ValueError, match="corrupt"):
        make_predictor([replace(tree, outputs=tree.outputs + 1)])


def test_randomly_corrupted_tree_raises_or_stays_in_bounds(rng):
    matrix = make_random_matrix(rng, 50)
    messages = []
    for _ in range(300):
        tree = make_random_tree(rng, split_count=4)
        node_bytes = tree.nodes.view(np.uint8)
        node_bytes[rng.integers(0, len(node_bytes), 3)] = rng.choice([0, 1, 2, 3, 127, 255], 3)
        try:
            predict_sums([tree], matrix)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert make_predictor([tree]).apply(matrix, 1).max() < len(tree.nodes)
    assert 0 < len(messages) < 300
    assert [message for message in messages if "corrupt" not in message] == []
