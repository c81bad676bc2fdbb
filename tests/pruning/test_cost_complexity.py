"""Cost-complexity pruning finds the optimal subtree for each alpha, and can select alpha by cross-validation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import treecore as tc
from helpers.samples import discretize, make_mixed_dataset
from treecore._data.dataset import read_classification_dataset, read_regression_dataset
from treecore._estimators.tree_model import get_fitted_model
from treecore._model_selection.blocks import assign_folds


def compute_min_cost_complexity(model, alpha):
    """Return the minimum of impurity + alpha * leaf count over all subtrees, by dynamic programming."""
    tree = model.tree_
    branch_counts = tree.count_branches(get_fitted_model(model).schema.category_counts)
    costs_as_leaf = tree.nodes["impurity"] * tree.nodes["weight"] / tree.nodes["weight"][0] + alpha

    def compute_min_cost(node):
        child_count = tree.n_children[node]
        if child_count == 0:
            return costs_as_leaf[node]
        children = tree.nodes["first_child"][node] + np.arange(child_count)
        empty_branch_count = branch_counts[node] - child_count  # An empty branch has no node, but counts as a leaf.
        return min(costs_as_leaf[node], alpha * empty_branch_count + sum(map(compute_min_cost, children)))

    return compute_min_cost(0)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "absolute_error", "poisson"])
def test_pruning_path_and_pruned_tree_match_scikit_learn(rng, criterion):
    X, signal, _ = make_mixed_dataset(rng, 1500, missing_fraction=0)
    X = X.astype(np.float32)  # scikit-learn's trees convert X to float32.
    weights = rng.uniform(1, 2, len(X))
    params = {"criterion": criterion, "min_samples_leaf": 25, "random_state": 0}
    if criterion in ("gini", "entropy"):
        y = discretize(signal, 3)
        model = tc.CARTClassifier(**params)
        baseline = DecisionTreeClassifier(**params)
    else:
        y = np.exp(signal / 3)
        model = tc.CARTRegressor(**params)
        baseline = DecisionTreeRegressor(**params)
    assert_allclose(model.fit(X, y, weights).predict(X), baseline.fit(X, y, weights).predict(X))

    actual_path = model.cost_complexity_pruning_path(X, y, weights)
    expected_path = baseline.cost_complexity_pruning_path(X, y, weights)
    assert_allclose(actual_path.ccp_alphas, expected_path.ccp_alphas, atol=1e-12)
    assert_allclose(actual_path.impurities, expected_path.impurities, atol=1e-12)

    alpha = actual_path.ccp_alphas[-9:-7].mean()  # Between two breakpoints, rounding cannot change the subtree.
    model.set_params(ccp_alpha=alpha).fit(X, y, weights)
    baseline.set_params(ccp_alpha=alpha).fit(X, y, weights)
    assert_allclose(model.predict(X), baseline.predict(X))


def test_each_alpha_on_path_gives_optimal_subtree(rng, tree_classifier_class):
    X, signal, categorical_indices = make_mixed_dataset(rng, 250, missing_fraction=0.05)
    y = discretize(signal, 3)
    unpruned = tree_classifier_class(categorical_features=categorical_indices).fit(X, y)
    alphas, impurities = unpruned.cost_complexity_pruning_path(X, y)
    assert np.diff(alphas).min() >= 0
    tested_alphas = np.unique(alphas)[1::2]
    assert len(tested_alphas) > 1
    for alpha in tested_alphas:
        model = tree_classifier_class(categorical_features=categorical_indices, ccp_alpha=alpha).fit(X, y)
        leaves = model.tree_.nodes[model.tree_.n_children == 0]
        impurity = leaves["weight"] @ leaves["impurity"] / len(y)
        assert_allclose(impurity, impurities[alphas == alpha][-1])
        assert_allclose(impurity + alpha * model.get_n_leaves(), compute_min_cost_complexity(unpruned, alpha))
    assert (
        tree_classifier_class(categorical_features=categorical_indices, ccp_alpha=alphas[-1]).fit(X, y).get_n_leaves()
        == 1
    )


@pytest.mark.parametrize("estimator_class", [tc.CARTClassifier, tc.CARTRegressor, tc.ID3Classifier, tc.C45Classifier])
def test_cv_selects_alpha_by_one_standard_error_rule(rng, estimator_class):
    X, y, _ = make_mixed_dataset(rng, 240, missing_fraction=0)
    if estimator_class is tc.CARTRegressor:
        dataset = read_regression_dataset(X, y, sample_weight=None, categorical_features=None)
    else:
        y = discretize(y, 2)
        dataset = read_classification_dataset(X, y, sample_weight=None, categorical_features=None, class_weight=None)
    fold_indices = assign_folds(dataset, fold_count=4, fraction=1 / 4, groups=None, thread_count=1)

    # As in Breiman et al., the candidates are the geometric means of consecutive alphas on the pruning path.
    path_alphas = np.unique(estimator_class().cost_complexity_pruning_path(X, y).ccp_alphas)
    candidate_alphas = np.append(np.sqrt(path_alphas[1:] * path_alphas[:-1]), np.inf)
    losses = np.empty((len(candidate_alphas), len(y)))
    for fold in range(4):
        is_validation = fold_indices == fold
        for index, alpha in enumerate(candidate_alphas):
            predictions = (
                estimator_class(ccp_alpha=alpha).fit(X[~is_validation], y[~is_validation]).predict(X[is_validation])
            )
            losses[index, is_validation] = (
                predictions - y[is_validation]
            ) ** 2  # For binary labels, this is the 0-1 loss.
    mean_losses = losses.mean(axis=1)
    standard_error = losses[mean_losses.argmin()].std() / np.sqrt(len(y))
    expected_alpha = candidate_alphas[mean_losses <= mean_losses.min() + standard_error][-1]

    model = estimator_class(ccp_alpha="cv", ccp_folds=4, random_state=7).fit(X, y)
    assert_allclose(model.ccp_alpha_, expected_alpha)
    assert model.get_n_leaves() == estimator_class(ccp_alpha=expected_alpha).fit(X, y).get_n_leaves()
    assert 1 < model.get_n_leaves() < estimator_class().fit(X, y).get_n_leaves()


def test_cv_prunes_tree_on_random_labels_to_root(rng, tree_classifier_class):
    X, y = rng.normal(size=(2000, 3)), rng.random(2000) < 0.3
    assert tree_classifier_class(ccp_alpha="cv", random_state=0).fit(X, y).get_n_leaves() == 1


def test_cv_supports_fewer_rows_than_folds(tree_classifier_class):
    assert tree_classifier_class(ccp_alpha="cv", random_state=0).fit([[0], [1], [2]], [0, 1, 2]).get_n_leaves() == 1
