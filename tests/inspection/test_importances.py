"""These tests cover out-of-bag permutation importance and SHAP importance."""

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.oracles.traversal import predict_rows
from helpers.samples import discretize, make_mixed_dataset, make_target
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.explain.permutation_importance import compute_error_increase, draw_permutations

FOREST_CLASSES = [tc.RandomForestClassifier, tc.RandomForestRegressor]


@pytest.mark.parametrize(
    ("estimator_class", "output_count"),
    [
        pytest.param(tc.CARTClassifier, 3, id="classification"),
        pytest.param(tc.CARTRegressor, 1, id="regression"),
        pytest.param(tc.CARTRegressor, 2, id="multi-output regression"),
    ],
)
def test_error_increase_matches_explicit_permutation_of_each_column(estimator_class, output_count, rng):
    X, signal, categorical_indices = make_mixed_dataset(rng, 260)
    if estimator_class is tc.CARTClassifier:
        y = discretize(signal, output_count)
        targets = np.eye(output_count)[y]
    else:
        y = targets = np.column_stack([signal, signal**2][:output_count])
    tree = estimator_class(min_samples_leaf=3, categorical_features=categorical_indices).fit(X[:200], y[:200]).tree_
    X_test = X[200:]
    row_count, feature_count = X_test.shape
    weights = rng.random(row_count)

    def compute_squared_error(rows):
        predictions = predict_rows(tree, rows, output_count)
        return weights @ ((predictions - targets[200:]) ** 2).sum(axis=1)

    permutation, shifts = draw_permutations(row_count, feature_count, rng_key=7)
    assert sorted(permutation) == list(range(row_count))
    assert list(permutation) != list(range(row_count))

    baseline_error = compute_squared_error(X_test)
    expected = []
    for feature in range(feature_count):
        X_permuted = X_test.copy()
        X_permuted[:, feature] = X_test[np.roll(permutation, -shifts[feature]), feature]
        expected.append(compute_squared_error(X_permuted) - baseline_error)
    actual = compute_error_increase(tree, FeatureMatrix([X_test]), y[200:], output_count, weights, rng_key=7)
    np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("forest_class", FOREST_CLASSES)
def test_high_cardinality_noise_inflates_gain_but_not_shap_or_oob_importance(forest_class, rng):
    row_count = 2000
    X = pd.DataFrame(
        {
            "numeric_id": rng.permutation(row_count),
            "text_id": [f"c{code}" for code in rng.integers(0, 500, row_count)],
            "weak": rng.random(row_count) < 0.5,
            "strong": rng.random(row_count) < 0.5,
        }
    )
    signal = 0.6 * X["weak"] + X["strong"] + rng.normal(size=row_count)
    model = forest_class(oob_importance=True, random_state=0)
    model.fit(X, make_target(model, signal, 2))

    assert X.columns[model.feature_importances_.argmax()] == "numeric_id"
    assert X.columns[model.shap_importances(X[:300]).argmax()] == "strong"
    oob_importances = pd.Series(model.oob_importances_, X.columns)
    assert oob_importances["strong"] > oob_importances["weak"]
    assert oob_importances["weak"] > 3 * oob_importances[["numeric_id", "text_id"]].abs().max()


def test_regressor_oob_importance_is_increase_in_mean_squared_error(rng):
    X = rng.random((4000, 2))
    model = tc.RandomForestRegressor(n_estimators=10, oob_importance=True, random_state=0).fit(X, 3 * X[:, 0])
    # Permuting the only informative feature gives a mean squared error of twice the variance of y.
    target_variance = 9 / 12
    assert model.oob_importances_ == pytest.approx([2 * target_variance, 0], abs=0.05)


def test_classifier_oob_importance_is_increase_in_misclassification_rate(rng):
    X = rng.random((4000, 2))
    model = tc.RandomForestClassifier(n_estimators=10, max_features=None, oob_importance=True, random_state=0)
    model.fit(X, X[:, 0] > 0.5)
    assert model.oob_importances_ == pytest.approx([0.5, 0], abs=0.02)


@pytest.mark.parametrize("forest_class", FOREST_CLASSES)
def test_oob_importance_is_invariant_to_threads_zero_weight_rows_warm_start_and_saving(
    forest_class, rng, many_cpus, tmp_path
):
    X, signal, categorical_indices = make_mixed_dataset(rng, 400)
    y = make_target(forest_class, signal)
    params = {"oob_importance": True, "categorical_features": categorical_indices, "random_state": 1}
    expected = forest_class(n_estimators=9, n_jobs=1, **params).fit(X[:300], y[:300]).oob_importances_

    weights = np.arange(400) < 300
    model = forest_class(n_estimators=4, n_jobs=4, warm_start=True, **params).fit(X, y, weights)
    model.set_params(n_estimators=9).fit(X, y, weights)
    model.save(tmp_path / "forest")
    np.testing.assert_array_equal(tc.load(tmp_path / "forest").oob_importances_, expected)


@pytest.mark.parametrize("forest_class", FOREST_CLASSES)
def test_oob_importance_raises_for_warm_start_on_different_rows(forest_class, rng):
    X, signal, categorical_indices = make_mixed_dataset(rng, 400)
    y = make_target(forest_class, signal)
    model = forest_class(
        n_estimators=2, warm_start=True, oob_importance=True, categorical_features=categorical_indices, random_state=1
    )
    model.fit(X, y, sample_weight=np.arange(400) < 300)
    with pytest.raises(ValueError, match="oob_importance needs the rows of the earlier fits"):
        model.set_params(n_estimators=3).fit(X, y)


def test_oob_importance_without_bootstrap_raises():
    with pytest.raises(ValueError, match="oob_importance needs rows"):
        tc.RandomForestRegressor(oob_importance=True, bootstrap=False).fit([[1], [2]], [1, 2])


def test_oob_importance_without_out_of_bag_rows_raises():
    with pytest.raises(ValueError, match="oob_importance requires out-of-bag rows"):
        tc.RandomForestRegressor(oob_importance=True).fit([[1]], [1])


def test_shap_importances_computed_in_batches_equal_mean_absolute_shap_values(rng, monkeypatch):
    X, signal, _ = make_mixed_dataset(rng, 100)
    model = tc.CARTClassifier().fit(X, discretize(signal, 3))
    # There are 100 rows * 5 features * 3 classes = 1500 SHAP values, so this limit forces several batches.
    monkeypatch.setattr("treecore._inspection.shap_values._MAX_BATCH_VALUE_COUNT", 500)
    np.testing.assert_allclose(model.shap_importances(X), abs(model.shap_values(X)).mean(axis=(0, 2)))
