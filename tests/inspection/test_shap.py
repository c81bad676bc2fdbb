"""SHAP values match the brute-force Shapley values and the shap package, and sum to the raw prediction."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import shap
from scipy import sparse

import treecore as tc
from helpers.oracles.shapley import compute_shapley_values
from helpers.samples import LOSSES, discretize, make_boosting_task, make_mixed_dataset, make_target
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.explain.shap_explainer import ShapExplainer
from treecore._core.explain.shap_layout import ShapLayout
from treecore._estimators.tree_model import encode_input, get_fitted_model
from treecore._model.fitted_model import OutputKind
from treecore.tree import NodeKind

# C4.5 sends a row with a missing value to all children, with fractional weights.
SHALLOW_C45 = tc.C45Classifier(max_depth=3)
FOREST_PARAMS = {"n_estimators": 3, "max_depth": 4, "random_state": 0}
CLASSIFIER_FACTORIES = {
    "cart": partial(tc.CARTClassifier, max_depth=6),
    "id3": partial(tc.ID3Classifier, max_depth=3),
    "c4.5": partial(tc.C45Classifier, confidence=None, max_depth=4),
    "forest": partial(tc.RandomForestClassifier, **FOREST_PARAMS),
    "plurality forest": partial(tc.RandomForestClassifier, voting="plurality", **FOREST_PARAMS),
    "bagged c4.5": partial(tc.BaggingClassifier, estimator=SHALLOW_C45, n_estimators=2, random_state=0),
    "adaboost": partial(tc.AdaBoostClassifier, n_estimators=5),
    "gradient boosting": partial(
        tc.GradientBoostingClassifier, auto_tune=False, n_estimators=2, subsample=0.7, random_state=0
    ),
}
REGRESSOR_FACTORIES = {
    "cart regressor": partial(tc.CARTRegressor, max_leaf_nodes=30),
    "forest regressor": partial(tc.RandomForestRegressor, **FOREST_PARAMS),
    "boosting tree": partial(tc.BoostingTreeRegressor, n_estimators=4, max_depth=2),
}
MODEL_FACTORIES = CLASSIFIER_FACTORIES | REGRESSOR_FACTORIES
HARD_VOTING_C45_FACTORIES = {
    "boosted c4.5": partial(tc.AdaBoostClassifier, estimator=SHALLOW_C45, n_estimators=4),
    "plurality c4.5": partial(tc.BaggingClassifier, estimator=SHALLOW_C45, voting="plurality", random_state=0),
}


def predict_raw(model, X):
    """Return the output that the SHAP values explain."""
    if isinstance(model, tc.GradientBoostingRegressor):
        return get_fitted_model(model).predict(X, OutputKind.RAW, None)
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    return model.predict(X)


def assert_additivity(model, X, atol=1e-9):
    """Assert that the SHAP values and the expected value sum to the raw prediction, and return the SHAP values."""
    shap_values = model.shap_values(X)
    totals = shap_values.sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(totals, predict_raw(model, X), rtol=0, atol=atol)
    return shap_values


def compute_brute_force_shap_values(model, X):
    """Return the Shapley values from the reference implementation, in the shape of `model.shap_values(X)`."""
    fitted_model, matrix, _ = encode_input(model, X)
    ensemble = fitted_model.ensemble
    rows = np.column_stack([matrix.read_column(feature) for feature in range(matrix.feature_count)])
    trees = list(ensemble.iter_voting_trees())
    output_count = len(ensemble.base_scores)
    shap_values = np.array([compute_shapley_values(trees, row, output_count) for row in rows]) / ensemble.divisor
    if isinstance(model, tc.AdaBoostClassifier) and len(model.classes_) == 2:
        return shap_values[..., 1] - shap_values[..., 0]
    return shap_values if output_count > 1 else shap_values[..., 0]


def fit_on_mixed_dataset(make_model, rng, class_count, missing_fraction=0.1):
    """Return a model fitted with sample weights, and 60 test rows, some of which have unknown categories."""
    X, signal, categorical_indices = make_mixed_dataset(rng, 360, missing_fraction=missing_fraction)
    model = make_model(categorical_features=categorical_indices)
    model.fit(X[:300], make_target(model, signal[:300], class_count), rng.uniform(1, 3, 300))
    X_test = X[300:]
    X_test[::5, 3] = 77
    X_test[::7, 4] = 88
    return model, X_test


def fit_degenerate_tree(feature_count):
    """Return a tree in which each split separates one row, so that the longest path uses every feature."""
    X = np.eye(feature_count + 1)[:, :-1]
    y = np.r_[(-1.05) ** -np.arange(feature_count), 0]
    model = tc.CARTRegressor().fit(X, y)
    assert model.get_depth() == feature_count
    return model


def convert_to_shap_tree(tree, ensemble):
    """Return a binary tree of `ensemble` in the dictionary format that shap.TreeExplainer accepts."""
    nodes = tree.nodes
    is_leaf = nodes["kind"] == NodeKind.LEAF
    return {
        "children_left": np.where(is_leaf, -1, nodes["first_child"]),
        "children_right": np.where(is_leaf, -1, nodes["first_child"] + 1),
        "children_default": np.where(is_leaf, -1, nodes["first_child"] + nodes["gap_branch"]),
        "features": nodes["feature"],
        "thresholds": nodes["threshold"],
        "values": tree.dense_values(len(ensemble.base_scores)) / ensemble.divisor,
        "node_sample_weight": nodes["weight"].copy(),
    }


@pytest.mark.parametrize(
    ("name", "class_count"),
    [
        *((name, class_count) for name in CLASSIFIER_FACTORIES for class_count in (2, 3)),
        *((name, None) for name in REGRESSOR_FACTORIES),
    ],
)
def test_shap_values_match_brute_force(name, class_count, rng):
    model, X = fit_on_mixed_dataset(MODEL_FACTORIES[name], rng, class_count)
    actual = assert_additivity(model, X, atol=1e-12)
    np.testing.assert_allclose(actual[:8], compute_brute_force_shap_values(model, X[:8]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("name", HARD_VOTING_C45_FACTORIES)
def test_hard_voting_of_c45_attributes_residual_to_missing_features(name, class_count, rng):
    """For a row with missing values, a tree votes for the argmax of a weighted mean of leaves, which is not linear.

    The difference from the weighted mean of the leaves' votes is attributed to the missing features.
    """
    model, X = fit_on_mixed_dataset(HARD_VOTING_C45_FACTORIES[name], rng, class_count, missing_fraction=0.25)
    actual = assert_additivity(model, X)[:6]
    brute_force_values = compute_brute_force_shap_values(model, X[:6])
    is_missing = np.isnan(X[:6])

    np.testing.assert_allclose(actual[~is_missing], brute_force_values[~is_missing], rtol=0, atol=1e-12)
    assert abs(actual[is_missing]).max() > 0.01
    assert abs(brute_force_values[is_missing]).max() < 1e-12


def test_multi_output_shap_values_match_brute_force(rng):
    X, signal, categorical_indices = make_mixed_dataset(rng, 200)
    y = np.column_stack([signal, signal > 0, 0 * signal])
    model = tc.CARTRegressor(max_depth=5, categorical_features=categorical_indices).fit(X, y)
    actual = assert_additivity(model, X)
    np.testing.assert_allclose(actual[:4], compute_brute_force_shap_values(model, X[:4]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
def test_shap_values_are_additive_for_each_loss(loss, rng):
    X, signal, _ = make_mixed_dataset(rng, 300)
    model, y, fit_params = make_boosting_task(loss, signal)
    model.set_params(n_estimators=5).fit(X, y, **fit_params)
    assert_additivity(model, X)


def test_path_that_needs_two_quadrature_passes_matches_brute_force(rng):
    # One pass of the kernel has enough quadrature points for a path of 8 distinct features.
    model = fit_degenerate_tree(9)
    X = rng.random((2, 9)) < 0.2
    np.testing.assert_allclose(model.shap_values(X), compute_brute_force_shap_values(model, X), rtol=0, atol=1e-14)


@pytest.mark.parametrize("depth", [8, 17, 33, 40, 300])
def test_shap_values_are_additive_for_long_paths_of_distinct_features(depth, rng):
    # Each row has a different density of ones, so that the rows reach leaves at different depths.
    X = rng.random((70, depth)) < rng.random((70, 1)) ** 3
    assert_additivity(fit_degenerate_tree(depth), X, atol=1e-12)


def test_shap_values_are_additive_for_large_tree_of_depth_40(rng):
    X = rng.normal(size=(10_000, 50))
    model = tc.CARTRegressor(max_depth=40).fit(X, rng.normal(size=len(X)), 10.0 ** rng.uniform(-1, 1, len(X)))
    assert model.get_depth() == 40
    assert_additivity(model, X[:40])


def test_shap_values_are_additive_for_tree_deeper_than_recursion_limit():
    X = np.arange(3000.0)[:, None]
    model = tc.CARTClassifier().fit(X, np.arange(3000) % 2)
    assert model.get_depth() > 2000
    assert_additivity(model, X[::100])


@pytest.mark.parametrize("name", ["cart regressor", "forest", "forest regressor", "gradient boosting"])
def test_shap_values_match_shap_package(name, rng):
    # The values are representable in float32, so that a cast in the shap package cannot change a comparison.
    X = rng.normal(size=(2000, 12)).astype(np.float32).astype(float)
    X[rng.random(X.shape) < 0.05] = np.nan
    model = MODEL_FACTORIES[name](max_depth=12)
    model.fit(X, make_target(model, np.nansum(X * abs(X[:, ::-1]), axis=1), 3))

    ensemble = get_fitted_model(model).ensemble
    explainer = shap.TreeExplainer({"trees": [convert_to_shap_tree(tree, ensemble) for tree in ensemble.trees]})
    expected = explainer.shap_values(X[:50], check_additivity=False)
    np.testing.assert_allclose(model.shap_values(X[:50]), expected, rtol=0, atol=1e-10)


@pytest.fixture(scope="module")
def multithreaded_forest():
    """Return a forest with n_jobs=5, its training rows, and their SHAP values as computed with n_jobs=1."""
    X, signal, categorical_indices = make_mixed_dataset(np.random.default_rng(0), 1000)
    model = tc.RandomForestClassifier(
        n_estimators=5, categorical_features=categorical_indices, n_jobs=1, random_state=0
    )
    shap_values = model.fit(X, discretize(signal, 4)).shap_values(X)
    return model.set_params(n_jobs=5), X, shap_values


@pytest.mark.parametrize("rows", [slice(None), slice(7, 8), slice(3, 70)], ids=["all rows", "1 row", "67 rows"])
def test_shap_values_are_bitwise_identical_across_threads_and_batches(rows, multithreaded_forest, many_cpus):
    model, X, expected = multithreaded_forest
    np.testing.assert_array_equal(model.shap_values(X[rows]), expected[rows])


def test_shap_values_of_sparse_input_are_bitwise_identical_across_threads(multithreaded_forest, many_cpus):
    model, X, expected = multithreaded_forest
    np.testing.assert_array_equal(model.shap_values(sparse.csr_matrix(X)), expected)


def test_shap_values_of_unpickled_model_are_bitwise_identical_across_threads(multithreaded_forest, many_cpus):
    model, X, expected = multithreaded_forest
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).shap_values(X), expected)


def test_shap_values_follow_feature_order_of_training_data():
    X = pd.DataFrame({"a": [0, 0, 1, 1], "b": ["x", "y", "x", "y"], "empty": None})
    model = tc.CARTRegressor().fit(X, [0, 2, 10, 12])
    np.testing.assert_allclose(model.shap_values(X.assign(extra=1))[2], [5, -1, 0], atol=1e-14)

    explanation = model.explain(X[["empty", "b", "a"]])
    assert explanation.feature_names == ["a", "b", "empty"]
    np.testing.assert_allclose(explanation.values[2], [5, -1, 0], atol=1e-14)


def test_model_without_splits_has_zero_shap_values(estimator_class):
    model = estimator_class().fit([[1, 2]] * 4, [3] * 4)
    assert np.array_equal(model.shap_values([[5, 6]]), [[0, 0]])
    assert model.expected_value_ == pytest.approx(np.ravel(predict_raw(model, [[5, 6]]))[0])


def test_expected_value_is_weighted_mean_prediction_on_training_data(rng):
    X, y, _ = make_mixed_dataset(rng, 300)
    weights = rng.uniform(0, 3, len(y))
    model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=5).fit(X, y, weights)
    assert model.expected_value_ == pytest.approx(np.average(model.predict(X), weights=weights))


def test_cached_explainer_is_not_reused_after_pruning_or_refit(rng):
    X, y, _ = make_mixed_dataset(rng, 300)
    model = tc.CARTRegressor().fit(X[:200], y[:200])
    assert_additivity(model, X)
    assert_additivity(model.prune(X[200:], y[200:]), X)
    assert_additivity(model.fit(X, -y), X)


def test_unfitted_model_has_no_expected_value():
    assert not hasattr(tc.CARTRegressor(), "expected_value_")


def test_shap_values_before_fit_raises():
    with pytest.raises(ValueError, match="not fitted"):
        tc.CARTRegressor().shap_values([[1]])


@pytest.fixture
def categorical_tree():
    return tc.CARTRegressor(categorical_features="all").fit([[1], [2], [3]], [1, 2, 4]).tree_


def test_shap_kernel_rejects_wrong_feature_count(categorical_tree):
    explainer = ShapExplainer(ShapLayout([categorical_tree], 1, 1))
    with pytest.raises(ValueError, match="Expected 1 features"):
        explainer.compute_shap_values(FeatureMatrix([np.zeros((3, 2))]), 1, 1)


def test_shap_layout_rejects_negative_category_code(categorical_tree):
    corrupt_tree = replace(categorical_tree, levels=categorical_tree.levels - 5)
    with pytest.raises(ValueError, match="negative category"):
        ShapLayout([corrupt_tree], 1, 1)


def test_shap_layout_rejects_fractional_routing_of_missing_values_at_only_some_nodes(categorical_tree):
    categorical_tree.nodes["gap_branch"][0] = -1
    with pytest.raises(ValueError, match="some nodes only"):
        ShapLayout([categorical_tree], 1, 1)
