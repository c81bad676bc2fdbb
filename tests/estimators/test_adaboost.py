"""AdaBoostClassifier matches the textbook algorithm and scikit-learn, and stops on a perfect or uninformative tree."""

import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import treecore as tc
from helpers.samples import discretize, get_trees, make_mixed_dataset


def test_textbook_example():
    """This is example 8.1 of Li Hang, Statistical Learning Methods."""
    X = np.arange(10)[:, None]
    y = np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    model = tc.AdaBoostClassifier(n_estimators=3).fit(X, y)
    assert [tree.nodes["threshold"][0] for tree in get_trees(model)] == [2.5, 8.5, 5.5]
    assert [stump.predict([[0]])[0] for stump in model.estimators_] == [1, 1, -1]
    assert model.estimator_errors_.round(6).tolist() == [0.3, 0.214286, 0.181818]
    assert model.estimator_weights_.round(6).tolist() == [0.423649, 0.649641, 0.752039]
    assert [(predictions != y).sum() for predictions in model.staged_predict(X)] == [3, 3, 0]
    expected_scores = model.estimator_weights_ @ [stump.predict(X) for stump in model.estimators_]
    assert_allclose(model.decision_function(X), expected_scores)
    assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(-2 * expected_scores)))


# For two classes, the textbook's estimator weight is half of the SAMME weight that scikit-learn reports.
@pytest.mark.parametrize(("class_count", "weight_factor"), [(2, 2), (4, 1)])
@pytest.mark.parametrize("learning_rate", [1, 0.3])
def test_errors_weights_and_predictions_match_scikit_learn(rng, class_count, weight_factor, learning_rate):
    X, signal, _ = make_mixed_dataset(rng, 1500, missing_fraction=0)
    X = X.astype(np.float32)  # scikit-learn's trees convert X to float32.
    y = discretize(signal, class_count)
    weights = rng.uniform(1, 3, len(X))
    actual = tc.AdaBoostClassifier(n_estimators=40, learning_rate=learning_rate).fit(X, y, weights)
    expected = sklearn.ensemble.AdaBoostClassifier(n_estimators=40, learning_rate=learning_rate).fit(X, y, weights)
    assert_allclose(actual.estimator_errors_, expected.estimator_errors_)
    assert_allclose(actual.estimator_weights_ * weight_factor, expected.estimator_weights_)
    assert_array_equal(actual.predict(X), expected.predict(X))


@pytest.mark.parametrize(
    "tree",
    [tc.C45Classifier(min_samples_leaf=15), tc.ID3Classifier(max_depth=2), tc.CARTClassifier(max_depth=2)],
    ids=repr,
)
def test_every_tree_type_matches_reference_samme_loop(rng, tree):
    # The features have too few categories for the gain discount, which applies only to trees in an ensemble.
    X, signal, categorical_indices = make_mixed_dataset(rng, 400, category_counts=(5, 8), missing_fraction=0.2)
    y = discretize(signal, 3)
    weights = np.ones(400)
    votes = np.zeros((400, 3))
    expected_stages = []
    for _ in range(6):
        predictions = clone(tree).set_params(categorical_features=categorical_indices).fit(X, y, weights).predict(X)
        error = np.average(predictions != y, weights=weights)
        estimator_weight = np.log((1 - error) / error * 2)  # The factor 2 is the class count minus one.
        votes = votes + estimator_weight * np.eye(3)[predictions]
        expected_stages.append(votes)
        weights = weights * np.exp(estimator_weight * (predictions != y))
        weights *= 400 / weights.sum()

    model = tc.AdaBoostClassifier(estimator=tree, n_estimators=6, categorical_features=categorical_indices).fit(X, y)
    actual_stages = list(model.staged_decision_function(X))
    assert_allclose(actual_stages, expected_stages)
    assert_array_equal(model.decision_function(X), actual_stages[-1])
    assert_allclose(list(model.staged_predict_proba(X))[-1], np.exp(votes) / np.exp(votes).sum(axis=1, keepdims=True))


def test_perfect_first_tree_stops_boosting():
    model = tc.AdaBoostClassifier(estimator=tc.CARTClassifier()).fit(np.arange(6)[:, None], [0, 0, 1, 1, 0, 0])
    assert model.estimator_errors_.tolist() == [0]


def test_perfect_later_tree_outweighs_all_earlier_trees():
    # Each stump samples one feature. Feature 0 separates the classes, and feature 1 only in the rows of weight 5.
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 2)
    y = [0, 0, 1, 1] * 2
    weights = [5, 1, 1, 5] * 2
    stump = tc.CARTClassifier(max_depth=1, max_features=1)
    models = [tc.AdaBoostClassifier(estimator=stump, random_state=seed).fit(X, y, weights) for seed in range(20)]
    models = [model for model in models if model.estimator_errors_[0] > 0 and model.estimator_errors_[-1] == 0]
    assert len(models) > 0
    for model in models:
        assert np.isfinite(model.estimator_weights_[-1])
        assert model.estimator_weights_[-1] > model.estimator_weights_[:-1].sum()
        assert model.score(X, y) == 1


def test_first_tree_no_better_than_random_gets_zero_weight_and_stops_boosting():
    model = tc.AdaBoostClassifier().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert model.estimator_weights_.tolist() == [0]
    assert model.predict_proba([[0, 0]]).tolist() == [[0.5, 0.5]]


def test_constant_feature_gives_single_tree_that_predicts_class_priors():
    model = tc.AdaBoostClassifier().fit(np.zeros((10, 1)), [1] * 7 + [0] * 3)
    assert len(model.estimators_) == 1
    assert_allclose(model.predict_proba([[0]]), [[0.3, 0.7]])


def test_high_learning_rate_does_not_overflow_or_underflow(rng):
    X, signal, _ = make_mixed_dataset(rng, 200)
    model = tc.AdaBoostClassifier(learning_rate=50).fit(X, signal > 1, sample_weight=1e-300)
    assert model.estimator_errors_.min() > 0
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
