"""Staged predictions, warm starts, callbacks and early stopping are consistent with the iterations of a single fit."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import LOSSES, discretize, get_trees, hash_model, make_boosting_task, make_mixed_dataset

TASK_NAMES = [*LOSSES, "three classes"]
CLASSIFICATION_TASK_NAMES = ["log_loss", "exponential", "three classes"]


def make_subsampled_task(rng, task_name):
    """Return an estimator that subsamples rows, X, y, and the additional arguments of `fit`."""
    X, signal, categorical_indices = make_mixed_dataset(rng, 400)
    model, y, fit_params = make_boosting_task(task_name, signal)
    model.set_params(categorical_features=categorical_indices, subsample=0.8, random_state=1)
    return model, X, y, fit_params


@pytest.mark.parametrize(
    ("task_name", "method"),
    [(name, "predict") for name in TASK_NAMES]
    + [(name, method) for name in CLASSIFICATION_TASK_NAMES for method in ("predict_proba", "decision_function")],
)
def test_staged_prediction_matches_model_with_fewer_iterations(rng, task_name, method):
    model, X, y, fit_params = make_subsampled_task(rng, task_name)
    model.set_params(n_estimators=4).fit(X, y, **fit_params)
    two_iteration_model = copy.copy(model).set_params(n_estimators=2).fit(X, y, **fit_params)
    stages = list(getattr(model, f"staged_{method}")(X))
    assert len(stages) == 4
    assert_array_equal(stages[1], getattr(two_iteration_model, method)(X))
    assert_array_equal(stages[3], getattr(model, method)(X))


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_warm_start_after_pickling_matches_single_fit(rng, task_name):
    model, X, y, fit_params = make_subsampled_task(rng, task_name)
    expected = copy.copy(model).set_params(n_estimators=6).fit(X, y, **fit_params)
    model.set_params(n_estimators=2, warm_start=True).fit(X, y, **fit_params)
    actual = pickle.loads(pickle.dumps(model)).set_params(n_estimators=6).fit(X, y, **fit_params)
    assert hash_model(actual, X) == hash_model(expected, X)
    assert_array_equal(actual.train_loss_, expected.train_loss_)


def test_warm_start_reuses_early_stopping_validation_set(rng):
    X, y, _ = make_mixed_dataset(rng, 600)
    model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=3, early_stopping=True, warm_start=True)
    model.fit(X, y)
    # The fourth iteration changes no prediction, so the loss can change only if the validation set does.
    model.set_params(n_estimators=4, learning_rate=1e-300).fit(X, y)
    assert model.validation_loss_[3] == model.validation_loss_[2]
    assert model.n_estimators_ == 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", "huber"),
        ("quantile", 0.9),
        ("monotonic_cst", [1]),
        ("interaction_cst", "pairwise"),
        ("early_stopping", True),
    ],
)
def test_warm_start_rejects_incompatible_parameter_change(name, value):
    X, y = np.arange(99)[:, None], np.arange(99)
    model = tc.GradientBoostingRegressor(auto_tune=False, loss="quantile", n_estimators=2, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match=f"With warm_start, {name}"):
        model.set_params(n_estimators=4, **{name: value}).fit(X, y)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_callback_receives_each_iteration_and_can_stop_fit(rng, task_name, capsys):
    model, X, y, fit_params = make_subsampled_task(rng, task_name)
    validation_params = {"X_val": X, "y_val": y} | {f"{name}_val": value for name, value in fit_params.items()}
    results = []

    def record_and_stop(result):
        results.append(result)
        return result.n_rounds == 3

    model.set_params(verbose=True).fit(X, y, callback=record_and_stop, **fit_params, **validation_params)
    assert [result.n_rounds for result in results] == [1, 2, 3]
    assert [tree for result in results for tree in result.trees] == get_trees(model)
    assert [result.train_loss for result in results] == model.train_loss_.tolist()
    assert [result.validation_loss for result in results] == model.validation_loss_.tolist()
    assert_array_equal(model.validation_loss_, model.train_loss_)
    assert "3/100" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("estimator_class", "trees_per_iteration"), [(tc.GradientBoostingRegressor, 1), (tc.GradientBoostingClassifier, 4)]
)
def test_early_stopping_keeps_iterations_up_to_best(rng, estimator_class, trees_per_iteration):
    X, signal, _ = make_mixed_dataset(rng, 1500)
    y = discretize(signal, 3)
    y[0] = 3  # A class with a single row must stay in the training set.
    model = estimator_class(
        n_estimators=500, learning_rate=0.3, early_stopping=True, n_iter_no_change=4, random_state=0
    ).fit(X, y)
    assert model.n_estimators_ > 1
    assert model.n_estimators_ == model.validation_loss_.argmin() + 1
    assert len(model.estimators_) == model.n_estimators_ * trees_per_iteration
    assert len(model.validation_loss_) == model.n_estimators_ + 4
    # The default validation_fraction holds out a tenth of the 1500 rows.
    assert model.estimators_[0].tree_.nodes["n_rows"][0] == pytest.approx(1350, abs=2)

    model.set_params(auto_tune=False, early_stopping=False, n_estimators=1).fit(X, y)
    assert not hasattr(model, "validation_loss_")


def test_early_stopping_on_user_specified_validation_set_restores_best_iteration(rng):
    X, signal, _ = make_mixed_dataset(rng, 900)
    y = discretize(signal, 3)
    y[-1] = 7  # This class occurs only in the validation set.
    fit_params = {"X": X[:600], "y": y[:600], "X_val": X[600:], "y_val": y[600:]}
    stopped = tc.GradientBoostingClassifier(auto_tune=False, learning_rate=0.3, early_stopping=True).fit(**fit_params)
    complete = tc.GradientBoostingClassifier(auto_tune=False, learning_rate=0.3).fit(**fit_params)
    best_index = complete.validation_loss_.argmin()
    assert complete.n_estimators_ == 100
    assert stopped.n_estimators_ < 100
    assert stopped.n_estimators_ == best_index + 1
    assert_array_equal(stopped.predict_proba(X), list(complete.staged_predict_proba(X))[best_index])


@pytest.mark.parametrize(
    ("fit_params", "message"),
    [
        ({"X_val": [[0]]}, "y_val is required"),
        ({"X_val": [[0]], "y_val": [0], "offset": [0, 0]}, "offset_val is required"),
        ({"X_val": [[0, 1]], "y_val": [0]}, "In X_val.*2 features"),
    ],
)
def test_invalid_validation_set_raises(fit_params, message):
    with pytest.raises(ValueError, match=message):
        tc.GradientBoostingRegressor(auto_tune=False).fit([[0], [1]], [0, 1], **fit_params)
