"""Pickle and copy preserve subclasses, callables and user attributes, which a model file cannot store."""

import copy
import subprocess
import sys
import threading

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression

import treecore as tc
from helpers.samples import PseudoHuber
from helpers.saved_models import assert_same_state, collect_outputs, fit_model, make_fitted_model, pickle_and_load


class CustomTree(tc.CARTRegressor):
    pass


class TreeWithLock(tc.CARTRegressor):
    """A subclass whose `__getstate__` omits an unpicklable attribute, and whose `__setstate__` recreates it."""

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


class TreeWithSlot(tc.CARTRegressor):
    __slots__ = ("note",)


@pytest.fixture(params=[pickle_and_load, copy.deepcopy], ids=["pickle", "deepcopy"])
def copy_model(request):
    return request.param


def fit_with_custom_loss():
    return fit_model(tc.GradientBoostingRegressor(auto_tune=False, n_estimators=5, loss=PseudoHuber()))


def fit_and_truncate_estimators(name):
    """Return a model as it is loaded from a format 1 pickle, which could contain a modified estimators_."""
    model = make_fitted_model(name)
    vars(model)["estimators_"] = model.estimators_[:1]
    return model


# Each entry is a factory of a fitted model, and the cause that the error of save must name.
PICKLE_ONLY_MODELS = {
    "subclass": (lambda: fit_model(CustomTree()), "CustomTree"),
    "subclass as parameter": (
        lambda: fit_model(tc.BaggingRegressor(estimator=CustomTree())),
        "'estimator' of BaggingRegressor .*CustomTree",
    ),
    "custom loss as parameter": (fit_with_custom_loss, "'loss' .*PseudoHuber"),
    "custom loss in fitted state": (lambda: fit_with_custom_loss().set_params(loss="huber"), "custom loss"),
    "callable parameter": (
        lambda: fit_model(tc.RandomForestRegressor(n_estimators=3, oob_score=np.dot)),
        "'oob_score'",
    ),
    "truncated forest": (lambda: fit_and_truncate_estimators("RandomForestRegressor"), "estimators_ was changed"),
    "truncated AdaBoost": (lambda: fit_and_truncate_estimators("AdaBoostClassifier"), "estimators_ was changed"),
    "truncated ranker": (lambda: fit_and_truncate_estimators("GradientBoostingRanker"), "estimators_ was changed"),
}


@pytest.mark.parametrize(("make_model", "message"), PICKLE_ONLY_MODELS.values(), ids=PICKLE_ONLY_MODELS)
def test_model_that_save_rejects_can_be_pickled_and_copied(make_model, message, copy_model, model_path):
    model = make_model()
    with pytest.raises(TypeError, match=f"{message}.*Use pickle"):
        model.save(model_path)
    assert [*model_path.parent.iterdir()] == []
    copied = copy_model(model)
    assert type(copied) is type(model)
    assert vars(copied).keys() == vars(model).keys()
    assert collect_outputs(copied) == collect_outputs(model)


def test_third_party_sub_estimator_cannot_be_saved_but_can_be_pickled(model_path):
    X = np.arange(9.0)[:, None]
    model = tc.VotingRegressor(estimators=[("linear", LinearRegression()), ("tree", tc.CARTRegressor())])
    model.fit(X, X[:, 0])
    with pytest.raises(TypeError, match=r"sklearn.LinearRegression.*Use pickle"):
        model.save(model_path)
    loaded = pickle_and_load(model)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.named_estimators_.linear is loaded.estimators_[0]


def test_user_attributes_and_reference_cycles_are_preserved(copy_model):
    model = make_fitted_model("AdaBoostClassifier")
    model.notes = {"owner": model}
    model.estimators_[1].note = "second"
    copied = copy_model(model)
    assert copied.notes["owner"] is copied
    assert copied.estimators_[1].note == "second"


def test_getstate_and_setstate_of_subclass_are_called(copy_model):
    model = TreeWithLock()
    model.lock = threading.Lock()
    assert copy_model(model).lock is not model.lock
    fit_model(model)
    assert collect_outputs(copy_model(model)) == collect_outputs(model)


def test_slots_of_subclass_are_preserved(copy_model):
    model = TreeWithSlot().fit([[0], [1]], [0, 1])
    model.note = "text"
    copied = copy_model(model)
    assert copied.note == "text"
    assert copied.predict([[1]]) == 1


def test_model_with_lambda_parameter_can_be_sent_to_joblib_worker():
    model = fit_model(tc.RandomForestRegressor(n_estimators=3, oob_score=lambda y_true, y_pred: 7.0))
    (refitted,) = joblib.Parallel(2)([joblib.delayed(fit_model)(model)])
    assert refitted.oob_score_ == 7
    assert refitted.oob_score(0, 0) == 7


def test_sub_estimators_of_forest_can_be_pickled_without_forest():
    estimators = make_fitted_model("RandomForestClassifier").estimators_
    assert_same_state(pickle_and_load(estimators), estimators)


def test_shallow_copy_references_same_tree():
    model = make_fitted_model("CARTRegressor")
    assert copy.copy(model).tree_ is model.tree_


def test_deep_copy_duplicates_tree_arrays():
    model = make_fitted_model("CARTRegressor")
    assert not np.shares_memory(copy.deepcopy(model).tree_.values, model.tree_.values)


def test_archive_module_is_imported_by_pickle_but_not_by_import_or_deepcopy():
    script = """
import copy, pickle, sys, treecore
model = copy.deepcopy(treecore.CARTRegressor())
print("treecore._serialization.archive" in sys.modules)
pickle.dumps(model)
print("treecore._serialization.archive" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]
