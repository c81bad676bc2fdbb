"""Random forests aggregate their trees, support warm starts, and handle high-cardinality categorical features."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error

import treecore as tc
from helpers.samples import (
    FullSampleForestClassifier,
    discretize,
    get_trees,
    hash_model,
    make_mixed_dataset,
    make_target,
    predict_response,
)

FOREST_CLASSES = [tc.RandomForestClassifier, tc.RandomForestRegressor]


def test_forest_aggregates_outputs_of_its_trees(rng):
    X, signal, categorical_indices = make_mixed_dataset(rng, 500)
    y = np.column_stack([signal, signal**2])
    forest = tc.RandomForestRegressor(n_estimators=7, categorical_features=categorical_indices).fit(X, y)
    assert_allclose(forest.predict(X), np.mean([tree.predict(X) for tree in forest.estimators_], axis=0))
    assert_array_equal(forest.apply(X).T, [tree.apply(X) for tree in forest.estimators_])


def test_estimators_attribute_supports_slicing(rng):
    X, y, categorical_indices = make_mixed_dataset(rng, 500)
    trees = tc.RandomForestRegressor(n_estimators=7, categorical_features=categorical_indices).fit(X, y).estimators_
    assert [tree.to_text() for tree in trees[-2:]] == [trees[5].to_text(), trees[6].to_text()]


def test_soft_voting_averages_probabilities_and_plurality_voting_counts_labels(rng):
    X, signal, _ = make_mixed_dataset(rng, 500)
    y = np.array(["a", "b", "c"])[discretize(signal, 3)]
    params = {"n_estimators": 6, "max_depth": 3, "random_state": 0}
    soft_forest = tc.RandomForestClassifier(voting="soft", **params).fit(X, y)
    plurality_forest = tc.RandomForestClassifier(voting="plurality", **params).fit(X, y)
    assert_allclose(
        soft_forest.predict_proba(X), np.mean([tree.predict_proba(X) for tree in soft_forest.estimators_], axis=0)
    )
    vote_fractions = np.mean(
        [tree.predict(X)[:, None] == soft_forest.classes_ for tree in soft_forest.estimators_], axis=0
    )
    assert_allclose(plurality_forest.predict_proba(X), vote_fractions)
    assert_array_equal(plurality_forest.predict(X), soft_forest.classes_[vote_fractions.argmax(axis=1)])


@pytest.mark.parametrize(
    ("class_weight", "balances_each_tree"), [("balanced", False), ("balanced_subsample", True), ({0: 1, 1: 9}, False)]
)
def test_class_weight_balances_classes(class_weight, balances_each_tree):
    y = np.arange(1000) < 100
    forest = tc.RandomForestClassifier(class_weight=class_weight, random_state=0).fit(np.zeros((1000, 1)), y)
    minority_probabilities = np.array([tree.predict_proba([[0]])[0, 1] for tree in forest.estimators_])
    assert_allclose(minority_probabilities.mean(), 0.5, atol=0.01)
    all_trees_agree = minority_probabilities.std() < 1e-12
    assert all_trees_agree == balances_each_tree


def test_balanced_subsample_does_not_underflow_on_extreme_weights():
    weights = np.where(np.arange(1000) < 980, 1e-300, 1e50)
    forest = tc.RandomForestClassifier(class_weight="balanced_subsample", random_state=0)
    forest.fit(np.zeros((1000, 1)), np.arange(1000) % 2, weights)
    assert_allclose(forest.predict_proba([[0]]), 0.5)


@pytest.mark.parametrize("estimator_class", FOREST_CLASSES)
def test_warm_start_after_pickling_matches_single_fit(rng, estimator_class):
    X, signal, categorical_indices = make_mixed_dataset(rng, 300)
    y = make_target(estimator_class, signal)
    params = {"random_state": 4, "oob_score": True, "categorical_features": categorical_indices}
    expected = estimator_class(n_estimators=9, **params).fit(X, y)
    initial_forest = estimator_class(n_estimators=4, warm_start=True, **params).fit(X, y)
    actual = pickle.loads(pickle.dumps(initial_forest)).set_params(n_estimators=9).fit(X, y)
    assert hash_model(actual, X) == hash_model(expected, X)
    assert actual.oob_score_ == expected.oob_score_


def test_warm_start_on_new_rows_keeps_existing_trees():
    forest = tc.RandomForestRegressor(n_estimators=1, warm_start=True).fit([[0], [1]], [4, 4])
    forest.set_params(n_estimators=4).fit([[0], [1], [2]], [8, 8, 8])
    assert forest.predict([[0]]).tolist() == [(4 + 3 * 8) / 4]


@pytest.mark.parametrize(
    ("X", "y", "params", "message"),
    [
        ({"a": [1, 2], "b": ["u", "w"]}, [0, 1], {}, "column 'b' has different categories"),
        ({"a": [1, 2]}, [0, 1], {}, r"changed from \['a', 'b'\] to \['a'\]"),
        ({"a": [1, 2], "b": ["u", "v"]}, [0, 2], {}, "the classes changed from"),
        ({"a": [1, 2], "b": ["u", "v"]}, [0, 1], {"n_estimators": 2}, "warm_start reuses 3"),
        ({"a": [2, 1], "b": ["u", "v"]}, [1, 0], {"oob_score": True}, "rows of the earlier fits"),
    ],
    ids=["different_categories", "different_columns", "different_classes", "fewer_trees", "oob_on_different_rows"],
)
def test_warm_start_rejects_incompatible_data_or_parameters(X, y, params, message):
    forest = tc.RandomForestClassifier(n_estimators=3, warm_start=True)
    forest.fit(pd.DataFrame({"a": [1, 2], "b": ["u", "v"]}), [0, 1])
    forest.set_params(n_estimators=5).set_params(**params)
    with pytest.raises(ValueError, match=message):
        forest.fit(pd.DataFrame(X), y)


def test_forest_without_row_or_feature_sampling_matches_cart(rng):
    X, y, categorical_indices = make_mixed_dataset(rng, 2000, category_counts=(5, 8))
    weights = rng.integers(0, 4, len(X))
    params = {"max_depth": 6, "categorical_features": categorical_indices}
    forest = tc.RandomForestRegressor(n_estimators=4, bootstrap=False, **params).fit(X, y, weights)
    cart = tc.CARTRegressor(**params).fit(X.repeat(weights, axis=0), y.repeat(weights))
    X_train = X[weights > 0]  # The predictions for other rows depend on how ties between features are broken.
    assert_allclose(forest.predict(X_train), cart.predict(X_train))


def test_leaves_store_only_classes_with_nonzero_probability(rng):
    forest = tc.RandomForestClassifier(n_estimators=5).fit(rng.normal(size=(2000, 4)), np.arange(2000) % 500)
    trees = get_trees(forest)
    leaves = np.concatenate([tree.nodes[tree.n_children == 0] for tree in trees])
    assert set(leaves["n_values"]) == {1}
    bytes_per_leaf = len(pickle.dumps(forest)) / sum(tree.n_leaves for tree in trees)
    assert bytes_per_leaf < 70


@pytest.fixture(scope="module")
def numeric_only_errors():
    """Return a cache for the baseline errors that the identifier tests share."""
    return {}


@pytest.mark.parametrize("estimator_class", FOREST_CLASSES)
@pytest.mark.parametrize("splitter", ["best", "random"])
# The smallest dataset needs more trees, so that the sampling noise stays below the tolerance.
@pytest.mark.parametrize(
    ("row_count", "tree_count", "rows_per_id"), [(25, 600, 1), (3000, 40, 1), (3000, 40, 1.1), (3000, 40, 3)]
)
@pytest.mark.filterwarnings("ignore:.* ignored as identifiers")
def test_identifier_column_does_not_increase_test_error(
    rng, numeric_only_errors, estimator_class, splitter, row_count, tree_count, rows_per_id
):
    X = rng.normal(size=(row_count + 4000, 4))
    y = make_target(estimator_class, X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(0, 0.5, len(X)), class_count=2)
    numeric_frame = pd.DataFrame(X)
    frame_with_id = pd.DataFrame({"id": [f"u{int(row / rows_per_id)}" for row in range(len(X))]}).join(numeric_frame)
    forest = estimator_class(n_estimators=tree_count, max_features=2, splitter=splitter, random_state=0)

    def compute_test_error(frame):
        response = predict_response(forest.fit(frame[:row_count], y[:row_count]), frame[row_count:])
        # The last column is the regressor's prediction, or the probability of the positive class.
        return root_mean_squared_error(y[row_count:], response.reshape(4000, -1)[:, -1])

    key = (estimator_class, splitter, row_count)
    if key not in numeric_only_errors:
        numeric_only_errors[key] = compute_test_error(numeric_frame)
    assert compute_test_error(frame_with_id) < 1.02 * numeric_only_errors[key]
    if rows_per_id == 1:
        assert forest.feature_importances_[0] == 0


def test_identifier_column_is_not_used_without_bootstrap(rng):
    X = pd.DataFrame({"id": [f"u{row // 2}" for row in range(600)], "x": rng.normal(size=600)})
    forest = tc.RandomForestRegressor(n_estimators=2, bootstrap=False).fit(X, X["x"] > 0)
    assert forest.feature_importances_.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("estimator_class", "distinct_target_count"),
    [(tc.RandomForestRegressor, 99), (tc.RandomForestClassifier, 2), (tc.RandomForestClassifier, 6)],
)
def test_informative_high_cardinality_feature_is_learned(rng, estimator_class, distinct_target_count):
    codes = rng.integers(0, 400, 12_000)
    y = rng.integers(0, distinct_target_count, 400)[codes]
    X = pd.DataFrame({"noise": rng.normal(size=len(y)), "town": codes.astype(str)})
    forest = estimator_class(n_estimators=20, random_state=0).fit(X[:8000], y[:8000])
    assert forest.score(X[8000:], y[8000:]) > 0.97


def test_interaction_of_categorical_features_without_main_effects_is_learned(rng):
    X = np.column_stack([rng.integers(0, 12, (6000, 2)), rng.normal(size=(6000, 4))])
    y = X[:, :2].sum(axis=1) % 2
    forest = tc.RandomForestClassifier(categorical_features=[0, 1], random_state=0).fit(X[:4000], y[:4000])
    assert forest.score(X[4000:], y[4000:]) > 0.95


def test_tie_breaking_with_missing_values_does_not_depend_on_previously_grown_trees():
    # With verbose, the trees are grown in several batches, so different trees precede each one in a workspace.
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.choice([0, 1, 2, np.nan], (8, 4))
        y = rng.integers(0, 2, 8)
        single_batch_forest = tc.RandomForestClassifier(n_estimators=40, random_state=0, verbose=0, n_jobs=1).fit(X, y)
        multi_batch_forest = tc.RandomForestClassifier(n_estimators=40, random_state=0, verbose=1, n_jobs=1).fit(X, y)
        assert hash_model(multi_batch_forest, X) == hash_model(single_batch_forest, X), f"seed={seed}"


def test_tie_between_thresholds_with_missing_values_goes_to_lower_threshold():
    X, y = [[0], [1], [2], [np.nan]], [1, 0, 1, 1]
    root = get_trees(FullSampleForestClassifier(max_depth=1).fit(X, y))[0].nodes[0]
    assert root["threshold"] == 0.5
    assert root["gap_branch"] == 0  # Missing values go to the left child.


def compute_high_frequency_sine(X):
    return np.sin(200 * X[:, 0])


def compute_narrow_gaussian_peaks(X):
    peaks = np.random.default_rng(1).random((150, 3))
    return sum(height * np.exp(-((X[:, 0] - x0) ** 2 + (X[:, 1] - x1) ** 2) / 3e-4) for x0, x1, height in peaks)


@pytest.mark.parametrize(
    ("compute_target", "shape"),
    [(compute_high_frequency_sine, (200_000, 1)), (compute_narrow_gaussian_peaks, (40_000, 3))],
    ids=["sine", "gaussian_peaks"],
)
def test_binning_keeps_deep_trees_as_accurate_as_exact_splits_of_scikit_learn(rng, compute_target, shape):
    X = rng.random(shape)
    X_test = rng.random((20_000, shape[1]))
    y, y_test = compute_target(X), compute_target(X_test)

    def compute_test_error(estimator_class):
        forest = estimator_class(n_estimators=4, n_jobs=2, random_state=0).fit(X, y)
        return root_mean_squared_error(y_test, forest.predict(X_test))

    baseline_error = compute_test_error(sklearn.ensemble.RandomForestRegressor)
    assert compute_test_error(tc.RandomForestRegressor) < 1.1 * baseline_error
