"""Fitted state is read-only, and each call uses the state of a single fit even if the model is refitted meanwhile."""

import copy
import pickle
from collections.abc import Iterator

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import ESTIMATOR_NAMES, make_query_params, make_small_estimator

ENSEMBLE_NAMES = [name for name in ESTIMATOR_NAMES if not name.startswith(("CART", "ID3", "C45"))]
TREE_MODEL_NAMES = [name for name in ESTIMATOR_NAMES if not name.startswith("Voting")]
PREDICTION_METHODS = ["predict", "predict_proba", "decision_function", "apply", "shap_values", "shap_importances"]
PREDICTION_METHODS += ["staged_predict", "staged_predict_proba", "predict_interval", "decision_path"]


def fit_model(model, X, y):
    """Fit `model`, and calibrate it if it supports predict_interval."""
    model.fit(X, y, **make_query_params(model, len(y)))
    return model.calibrate(X, y) if hasattr(model, "calibrate") else model


def convert_to_array(result):
    if hasattr(result, "toarray"):
        return result.toarray()
    return np.array([*result]) if isinstance(result, Iterator) else result


@pytest.fixture
def dataset(rng):
    X = rng.normal(size=(100, 2))
    return X, (X[:, 0] + rng.normal(size=100) > 0) + 1


class RefittingArray:
    """This array-like calls `refit` when it is first converted, which simulates a fit in another thread."""

    def __init__(self, array, refit):
        self.array = array
        self.shape = array.shape
        self.refit = refit
        self.has_refitted = False

    def __array__(self, dtype=None, copy=None):
        if not self.has_refitted:
            self.has_refitted = True
            self.refit()
        return self.array


@pytest.mark.parametrize(
    ("name", "method"),
    [
        (name, method)
        for name in ESTIMATOR_NAMES
        for method in PREDICTION_METHODS
        if hasattr(make_small_estimator(name), method)
    ],
)
def test_prediction_during_refit_uses_first_fit_only(dataset, name, method):
    X, y = dataset
    model = fit_model(make_small_estimator(name), X, y)
    expected = convert_to_array(getattr(copy.deepcopy(model), method)(X))
    X_refitting = RefittingArray(X, lambda: fit_model(model, X, np.arange(100) % 3))
    assert_array_equal(convert_to_array(getattr(model, method)(X_refitting)), expected)
    assert X_refitting.has_refitted


def test_forest_quantiles_during_refit_use_first_fit_only(dataset):
    X, y = dataset
    model = make_small_estimator("RandomForestRegressor", min_samples_leaf=10).fit(X, y)
    expected = copy.deepcopy(model).predict_quantiles(X, [0.1, 0.9])
    X_refitting = RefittingArray(X, lambda: model.fit(X, X[:, 1]))
    assert_array_equal(model.predict_quantiles(X_refitting, [0.1, 0.9]), expected)
    assert X_refitting.has_refitted


@pytest.mark.parametrize("name", ["AdaBoostClassifier", "GradientBoostingClassifier", "GradientBoostingRegressor"])
def test_staged_iterator_is_unaffected_by_later_refit(dataset, name):
    X, y = dataset
    model = make_small_estimator(name).fit(X, y)
    expected = [*model.staged_predict(X)]
    assert expected
    stages = model.staged_predict(X)
    model.fit(X, np.arange(100) % 3)
    assert_array_equal([*stages], expected)


@pytest.mark.parametrize("name", ENSEMBLE_NAMES)
def test_assigning_to_estimators_attribute_raises(dataset, name):
    model = fit_model(make_small_estimator(name), *dataset)
    with pytest.raises(TypeError, match="estimators_ is read-only"):
        model.estimators_ = model.estimators_[:1]


@pytest.mark.parametrize(
    "copy_model",
    [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))],
    ids=["original", "deepcopy", "pickle"],
)
@pytest.mark.parametrize("name", [name for name in ENSEMBLE_NAMES if name in TREE_MODEL_NAMES])
def test_modifying_estimators_attribute_in_place_raises(dataset, name, copy_model):
    model = copy_model(fit_model(make_small_estimator(name), *dataset))
    with pytest.raises(TypeError):
        del model.estimators_[1:]


def test_assigning_to_tree_attribute_raises(dataset):
    model = tc.CARTClassifier().fit(*dataset)
    with pytest.raises(TypeError, match="tree_ is read-only"):
        model.tree_ = tc.CARTClassifier(max_depth=1).fit(*dataset).tree_


@pytest.mark.parametrize("name", [name for name in ESTIMATOR_NAMES if name.startswith(("Random", "Gradient"))])
def test_warm_start_without_increasing_n_estimators_raises(dataset, name):
    model = fit_model(make_small_estimator(name, warm_start=True), *dataset)
    with pytest.raises(ValueError, match="would add nothing"):
        fit_model(model, *dataset)


def test_warm_start_with_automatic_n_estimators_raises(dataset):
    model = tc.GradientBoostingRegressor(warm_start=True).fit(*dataset)
    with pytest.raises(ValueError, match=f"Set n_estimators above {model.n_estimators_}"):
        model.fit(*dataset)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("name", TREE_MODEL_NAMES)
def test_shap_methods_ignore_extra_columns_but_reject_reordered_columns(dataset, name, container):
    X, y = dataset
    columns = {"a": X[:, 0], "b": X[:, 1]}
    model = fit_model(make_small_estimator(name), container(columns), y)
    assert_array_equal(model.shap_values(container(columns | {"extra": y})), model.shap_values(X))
    reordered = container({"b": X[:, 1], "a": X[:, 0]})
    with pytest.raises(ValueError, match="'b' comes before 'a'"):
        model.shap_values(reordered)
    with pytest.raises(ValueError, match="'b' comes before 'a'"):
        model.shap_importances(reordered)
