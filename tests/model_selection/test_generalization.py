"""Internal validation selects models that generalize, even if the training rows are duplicated, grouped or sorted."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.metrics import log_loss, recall_score

import treecore as tc

parametrize_validation_params = pytest.mark.parametrize(
    "params",
    [{}, {"auto_tune": False, "early_stopping": True, "n_estimators": 300}],
    ids=["auto_tune", "early_stopping"],
)
REGRESSOR_FACTORIES = {
    "auto_tune": tc.GradientBoostingRegressor,
    "early_stopping": partial(tc.GradientBoostingRegressor, auto_tune=False, early_stopping=True, n_estimators=300),
    "ccp_alpha": partial(tc.CARTRegressor, ccp_alpha="cv"),
}


def make_regression_dataset(rng, row_count, noise=0.5):
    X = rng.normal(size=(row_count, 4))
    return X, 2 * X[:, 0] + np.sin(3 * X[:, 1]) + noise * rng.normal(size=row_count)


def make_classification_dataset(rng, row_count, threshold=0):
    X = rng.normal(size=(row_count, 6))
    return X, X[:, 0] + X[:, 1] + rng.logistic(size=row_count) > threshold


def make_grouped_dataset(rng, group_count):
    """Return ten nearly equal rows for each group, with a label that depends partly on the group."""
    X, y = make_classification_dataset(rng, group_count)
    groups = np.arange(group_count).repeat(10)
    return X[groups] + 0.01 * rng.normal(size=(len(groups), 6)), y[groups], groups


def compute_log_loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


@parametrize_validation_params
def test_duplicated_rows_do_not_cause_overfitting(rng, params):
    X, y = make_classification_dataset(rng, 600)
    X_test, y_test = make_classification_dataset(rng, 3000)
    rows = rng.permutation(1800) % 600
    model = tc.GradientBoostingClassifier(**params)
    loss_with_duplicates = compute_log_loss(model.fit(X[rows], y[rows]), X_test, y_test)
    loss_without_duplicates = compute_log_loss(model.fit(X, y), X_test, y_test)
    assert loss_with_duplicates < 1.08 * loss_without_duplicates


def test_cross_validated_ccp_alpha_prunes_tree_despite_duplicated_rows(rng):
    X, y = make_classification_dataset(rng, 400)
    rows = rng.permutation(1200) % 400
    assert tc.CARTClassifier(ccp_alpha="cv").fit(X[rows], y[rows]).get_n_leaves() < 20


@parametrize_validation_params
@pytest.mark.parametrize("shuffle", [False, True])
def test_grouped_rows_do_not_cause_overfitting(rng, params, shuffle):
    """Contiguous groups need no `groups` argument. A constant prediction has a loss of log(2)."""
    X, y, groups = make_grouped_dataset(rng, 300)
    X_test, y_test = make_classification_dataset(rng, 3000)
    rows = rng.permutation(len(y)) if shuffle else np.arange(len(y))
    model = tc.GradientBoostingClassifier(**params).fit(X[rows], y[rows], groups=groups[rows] if shuffle else None)
    assert compute_log_loss(model, X_test, y_test) < np.log(2)


def test_time_series_fitted_in_order_has_lower_future_loss_than_when_shuffled(rng):
    # Each column is an AR(1) process. The last one is unobserved, and adds autocorrelated noise to y.
    series = lfilter([0.2], [1, -0.98], rng.normal(size=(9000, 6)), axis=0)
    X, y = series[:, :5], series[:, 0] + 2 * series[:, 5] > 0
    ordered_loss, shuffled_loss = (
        compute_log_loss(tc.GradientBoostingClassifier().fit(X[rows], y[rows]), X[1500:], y[1500:])
        for rows in (np.arange(1500), rng.permutation(1500))
    )
    assert ordered_loss < 0.8 * shuffled_loss


@parametrize_validation_params
def test_rows_sorted_by_target_do_not_cause_underfitting(rng, params):
    X, y = make_regression_dataset(rng, 1000)
    X_test, y_test = make_regression_dataset(rng, 3000)
    rows = np.argsort(y)
    model = tc.GradientBoostingRegressor(**params)
    sorted_score = model.fit(X[rows], y[rows]).score(X_test, y_test)
    unsorted_score = model.fit(X, y).score(X_test, y_test)
    assert sorted_score > unsorted_score - 0.01


@pytest.mark.parametrize("make_model", REGRESSOR_FACTORIES.values(), ids=REGRESSOR_FACTORIES)
@pytest.mark.parametrize(
    "convert_column",
    [np.asarray, pd.Categorical, partial(pd.Categorical, ordered=True)],
    ids=["integer", "categorical", "ordered categorical"],
)
def test_panel_data_sorted_by_store_does_not_cause_underfitting(rng, make_model, convert_column):
    stores = np.arange(60).repeat(40)
    days = np.tile(pd.date_range("2024", periods=40), 60)
    X = pd.DataFrame({"store": convert_column(stores), "day": days, "noise": rng.normal(size=2400)})
    y = rng.normal(size=60)[stores] + 0.2 * rng.normal(size=2400)
    sorted_score, shuffled_score = (
        make_model().fit(X.iloc[rows], y[rows]).score(X[1::2], y[1::2])
        for rows in (2 * np.arange(1200), 2 * rng.permutation(1200))
    )
    assert sorted_score > 0.8
    assert sorted_score > shuffled_score - 0.03


@pytest.mark.parametrize("make_model", REGRESSOR_FACTORIES.values(), ids=REGRESSOR_FACTORIES)
def test_rows_sorted_by_only_feature_do_not_cause_underfitting(rng, make_model):
    X = np.linspace(0, 100, 2000)[:, None]
    y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=2000)
    assert make_model().fit(X, y).score(X, y) > 0.85


@pytest.mark.parametrize("convert_column", [np.asarray, lambda groups: groups.astype(str)], ids=["integer", "string"])
def test_grouped_rows_with_id_column_do_not_cause_overfitting(rng, convert_column):
    """The ID determines the label in training, so a model that memorizes it has a loss far above log(2)."""
    X, y, groups = make_grouped_dataset(rng, 200)
    X_test, y_test = make_classification_dataset(rng, 3000)
    model = tc.GradientBoostingClassifier().fit(pd.DataFrame(X).assign(id=convert_column(groups)), y)
    assert compute_log_loss(model, pd.DataFrame(X_test).assign(id=convert_column(np.full(3000, 200))), y_test) < 0.75


def test_duplicated_rows_with_row_index_column_do_not_cause_overfitting(rng):
    X, y = make_classification_dataset(rng, 600)
    X_test, y_test = make_classification_dataset(rng, 1800)
    rows = rng.permutation(1800) % 600
    index_column = np.arange(1800)
    model = tc.GradientBoostingClassifier().fit(np.c_[index_column, X[rows]], y[rows])
    assert compute_log_loss(model, np.c_[index_column, X_test], y_test) < 0.6


def test_auto_tune_learns_rare_class_with_large_class_weight(rng):
    X, y = make_classification_dataset(rng, 5000, threshold=6)
    X_test, y_test = make_classification_dataset(rng, 30_000, threshold=6)
    assert y.mean() < 0.01
    model = tc.GradientBoostingClassifier(class_weight="balanced").fit(X, y)
    assert recall_score(y_test, model.predict(X_test)) > 0.3


def test_auto_tune_learns_small_subgroup_with_large_sample_weight(rng):
    X = rng.normal(size=(3000, 2))
    is_in_subgroup = X[:, 1] > 1.5
    y = np.where(is_in_subgroup, 3 * X[:, 0], rng.normal(size=3000))
    model = tc.GradientBoostingRegressor().fit(X, y, np.where(is_in_subgroup, 1000, 1))
    assert model.score(X[is_in_subgroup], y[is_in_subgroup]) > 0.95
