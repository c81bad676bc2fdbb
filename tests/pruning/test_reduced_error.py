"""Reduced-error pruning replaces a subtree with a leaf unless that increases the loss on a validation set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers import watermelon
from helpers.oracles.cart import scale_targets
from helpers.samples import discretize, make_mixed_dataset
from treecore._core.prune.subtrees import prune_nodes
from treecore._model.state import copy_with_tree


@pytest.fixture
def watermelon_validation_set():
    return watermelon.load_dataset([4, 5, 8, 9, 11, 12, 13])


def fit_watermelon_tree(first_column):
    """Fit ID3 on the textbook's training rows. Two features tie at the root, and `first_column` wins the tie."""
    X, y = watermelon.load_dataset([1, 2, 3, 6, 7, 10, 14, 15, 16, 17])
    return tc.ID3Classifier().fit(X[[first_column, *X.columns.drop(first_column)]], y)


def prune_by_brute_force(model, compute_loss):
    """Return the pruned tree. Each internal node is tested bottom-up, by predicting with that node as a leaf."""
    tree = model.tree_

    def build_pruned_tree(is_pruned):
        return tc.Tree(*prune_nodes(tree, is_pruned))

    is_pruned = np.zeros(len(tree.nodes), bool)
    current_loss = compute_loss(copy_with_tree(model, build_pruned_tree(is_pruned)))
    for node in np.flatnonzero(tree.n_children)[::-1]:
        is_pruned[node] = True
        loss = compute_loss(copy_with_tree(model, build_pruned_tree(is_pruned)))
        if loss <= current_loss * (1 + 1e-12):
            current_loss = loss
        else:
            is_pruned[node] = False
    return build_pruned_tree(is_pruned)


@pytest.mark.parametrize(
    ("first_column", "unpruned_accuracy", "pruned_accuracy"),
    [pytest.param("脐部", 3 / 7, 5 / 7, id="navel_at_root"), pytest.param("色泽", 2 / 7, 4 / 7, id="color_at_root")],
)
def test_pruning_improves_validation_accuracy_on_watermelon_dataset(
    watermelon_validation_set, first_column, unpruned_accuracy, pruned_accuracy
):
    model = fit_watermelon_tree(first_column)
    pruned = model.prune(*watermelon_validation_set)
    assert_allclose(model.score(*watermelon_validation_set), unpruned_accuracy)
    assert_allclose(pruned.score(*watermelon_validation_set), pruned_accuracy)


def test_pruned_watermelon_tree_keeps_only_root_split(watermelon_validation_set):
    pruned = fit_watermelon_tree("脐部").prune(*watermelon_validation_set)
    assert [(str(rule.conditions[0]), rule.prediction) for rule in pruned.to_rules()] == [
        ("脐部 = 凹陷", "是"),
        ("脐部 = 稍凹", "是"),
        ("脐部 = 平坦", "否"),
    ]


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_classifier_pruning_matches_brute_force(rng, tree_classifier_class, missing_fraction):
    X, signal, categorical_indices = make_mixed_dataset(rng, 500, missing_fraction=missing_fraction)
    y = discretize(signal, 3)
    X_val, y_val = X[300:], y[300:]
    weights = rng.integers(1, 4, len(y_val))
    X_val[::9, 4] = 99  # This category does not occur in the training set.
    y_val[::50] = 7  # This class does not occur in the training set.
    model = tree_classifier_class(categorical_features=categorical_indices).fit(X[:300], y[:300])
    pruned = model.prune(X_val, y_val, weights)
    assert 1 < pruned.get_n_leaves() < model.get_n_leaves()
    expected = prune_by_brute_force(model, lambda candidate: weights @ (candidate.predict(X_val) != y_val))
    assert_array_equal(pruned.tree_.nodes, expected.nodes)


@pytest.mark.parametrize(
    ("criterion", "compute_row_losses"),
    [
        pytest.param("squared_error", lambda y, predicted: (y - predicted) ** 2, id="squared_error"),
        pytest.param("absolute_error", lambda y, predicted: abs(y - predicted), id="absolute_error"),
        pytest.param("poisson", lambda y, predicted: y * np.log(y / predicted) - y + predicted, id="poisson"),
    ],
)
def test_multi_output_regressor_pruning_matches_brute_force(rng, criterion, compute_row_losses):
    X, signal, _ = make_mixed_dataset(rng, 300)
    y = np.exp(np.column_stack([signal, -signal]) / 3) * [1, 1e-3]
    X_val, y_val = X[150:], y[150:]
    model = tc.CARTRegressor(criterion=criterion).fit(X[:150], y[:150])
    pruned = model.prune(X_val, y_val)
    assert 1 < pruned.get_n_leaves() < model.get_n_leaves()
    # The validation loss applies the factors that scale the training targets to equal impurity.
    scales = scale_targets(y[:150], np.ones(150), criterion)[0] / y[0]
    expected = prune_by_brute_force(
        model, lambda candidate: compute_row_losses(y_val * scales, candidate.predict(X_val) * scales).sum()
    )
    assert_array_equal(pruned.tree_.nodes, expected.nodes)


def test_row_with_missing_value_is_scored_by_weighted_mean_of_its_branches():
    X = [[2, 0], [2, 2], [2, None], [1, 2], [1, None]]
    y = [0, 1, 1, 1, 0]
    model = tc.ID3Classifier().fit(X, y)
    assert model.score(X, y) == 1
    assert model.prune(X, y).score(X, y) == 1
    assert model.prune([[None, None]], [1]).get_n_leaves() == 1


def test_pruning_applies_class_weight_of_fit():
    model = tc.CARTClassifier(class_weight={"b": 3, "c": 1}).fit([[0]] * 4 + [[1], [2]], ["a"] * 4 + ["b", "c"])
    # The single "b" outweighs the two "a" rows only if its class weight is applied.
    assert model.prune([[1]] * 3, ["a", "a", "b"]).predict([[1]]).tolist() == ["b"]


@pytest.mark.parametrize("target_scale", [1e-90, 1e90])
@pytest.mark.parametrize(
    "fit_pruned_tree",
    [
        pytest.param(lambda X, y: tc.CARTRegressor().fit(X[::2], y[::2]).prune(X[1::2], y[1::2]), id="reduced_error"),
        pytest.param(lambda X, y: tc.CARTRegressor(ccp_alpha="cv", random_state=0).fit(X, y), id="cost_complexity"),
    ],
)
def test_pruning_is_invariant_to_target_scale(rng, fit_pruned_tree, target_scale):
    X, y, _ = make_mixed_dataset(rng, 400)
    expected_leaf_count = fit_pruned_tree(X, y).get_n_leaves()
    assert expected_leaf_count > 1
    assert fit_pruned_tree(X, y * target_scale).get_n_leaves() == expected_leaf_count


@pytest.mark.parametrize(
    ("model", "y", "y_val", "message"),
    [
        (tc.CARTClassifier(), [0, 1], ["0"], "y has labels such as '0', but classes_ contains 0"),
        (tc.CARTRegressor(), [0, 1], [[0, 1]], "2 columns"),
        (tc.CARTRegressor(criterion="poisson"), [1, 2], [-1], "poisson"),
    ],
    ids=["different_label_type", "different_target_count", "negative_poisson_target"],
)
def test_validation_target_incompatible_with_fit_raises(model, y, y_val, message):
    model.fit([[0], [1]], y)
    with pytest.raises(ValueError, match=message):
        model.prune([[0]], y_val)
