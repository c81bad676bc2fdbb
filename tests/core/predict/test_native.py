"""Predictions through the native interface, from ctypes, C, Cython or Numba, are bitwise identical to Python's."""

import datetime as dt
import gc
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers.extensions import build_extension, import_from_path
from helpers.samples import LOSSES, make_boosting_task, make_mixed_dataset, make_target, predict_response
from treecore._utils.parallel import count_usable_cpus

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"


def predict_with_ctypes(native, rows):
    rows = np.ascontiguousarray(rows, np.float64)
    out = np.empty((len(rows), native.n_outputs))
    native.function(native.address, rows.ctypes.data, len(rows), out.ctypes.data)
    return out


def assert_native_predictions_equal(native, X, expected):
    """Check both one batch of all rows, and the first 40 rows one at a time."""
    rows = native.encode(X)
    expected = expected.reshape(len(X), -1)
    assert_array_equal(predict_with_ctypes(native, rows), expected, strict=True)
    assert_array_equal(np.vstack([predict_with_ctypes(native, row[None]) for row in rows[:40]]), expected[:40])


def test_native_predictions_match_python_for_every_estimator(estimator_class, rng):
    X, y, categorical_indices = make_mixed_dataset(rng, 1200)
    X[-30:, categorical_indices] = 99  # This category is not in the training rows.
    model = estimator_class(categorical_features=categorical_indices)
    model.fit(X[:300], make_target(model, y[:300]))
    assert_native_predictions_equal(model.native(), X, predict_response(model, X))


@pytest.mark.parametrize(
    "make_ensemble",
    [tc.AdaBoostClassifier, partial(tc.BaggingClassifier, voting="plurality")],
    ids=["adaboost", "bagging"],
)
@pytest.mark.parametrize("tree_class", [tc.CARTClassifier, tc.C45Classifier])
@pytest.mark.parametrize("class_count", [1, 2, 3])
def test_native_probabilities_match_python_for_voting_ensembles(rng, make_ensemble, tree_class, class_count):
    X, y, _ = make_mixed_dataset(rng, 600)
    model = make_ensemble(estimator=tree_class(max_depth=2))
    model.fit(X, make_target(model, y, class_count))
    assert_native_predictions_equal(model.native(), X, model.predict_proba(X))


@pytest.mark.parametrize("loss", [*LOSSES, "three classes"])
def test_native_predictions_match_python_for_every_loss(rng, loss):
    X, continuous_y, _ = make_mixed_dataset(rng, 600)
    model, y, fit_params = make_boosting_task(loss, continuous_y)
    model.set_params(n_estimators=10).fit(X, y, **fit_params)
    assert_native_predictions_equal(model.native(), X, predict_response(model, X))


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie", "log_loss", "exponential", "three classes"])
def test_native_raw_predictions_match_decision_function(rng, loss):
    X, continuous_y, _ = make_mixed_dataset(rng, 600)
    model, y, _ = make_boosting_task(loss, continuous_y)
    model.set_params(n_estimators=10).fit(X, y)
    assert_native_predictions_equal(model.native(raw=True), X, model.decision_function(X))


def test_custom_link_function_requires_raw_predictions():
    class PoissonLoss:
        link = staticmethod(np.exp)

        def gradients(self, y, raw):
            return np.exp(raw) - y, np.exp(raw)

    X = np.arange(100.0)[:, None]
    model = tc.GradientBoostingRegressor(auto_tune=False, loss=PoissonLoss(), n_estimators=3).fit(X, X[:, 0])
    with pytest.raises(ValueError, match=r"native\(raw=True\)"):
        model.native()
    raw = predict_with_ctypes(model.native(raw=True), X)[:, 0]
    assert_allclose(np.exp(raw), model.predict(X))


def test_native_model_describes_encoding_of_each_feature():
    date = dt.datetime(1970, 1, 2)
    X = {
        "size": [1, 2],
        "city": ["Sion", "Bern"],
        "date": [date, None],
        "timestamp": [date.replace(tzinfo=dt.timezone(dt.timedelta(hours=1)))] * 2,
        "time": [dt.time(0, 0, 1)] * 2,
        "duration": [dt.timedelta(seconds=2)] * 2,
        "empty": [None, None],
    }
    native = tc.CARTRegressor().fit(X, [0, 1]).native()
    assert native.features == list(X)
    assert native.levels == {"city": ["Bern", "Sion"]}
    assert list(native.codings.items()) == [
        ("size", "number"),
        ("city", "level"),
        ("date", "microseconds since 1970"),
        ("timestamp", "microseconds since 1970 UTC"),
        ("time", "microseconds since midnight"),
        ("duration", "microseconds"),
        ("empty", "unused"),
    ]
    assert_array_equal(native.encode(X)[0], [1, 1, 86_400e6, 82_800e6, 1e6, 2e6, np.nan])


@pytest.mark.parametrize("invalid_code", [-1, -2, 2, 0.5, 1e300, np.inf, -np.inf])
@pytest.mark.parametrize("categories", ["aaab", "abbb"])  # Unknown categories go to the larger child.
@pytest.mark.parametrize("row_count", [1, 200])
def test_invalid_category_code_is_treated_as_unknown_category(invalid_code, categories, row_count):
    model = tc.CARTRegressor().fit([[category] for category in categories], [ord(category) for category in categories])
    actual = predict_with_ctypes(model.native(), np.full((row_count, 1), invalid_code))
    assert_array_equal(np.unique(actual), model.predict([["c"]]))


def test_concurrent_threads_predict_more_classes_than_stack_buffer_holds():
    X = np.arange(1500.0)[:, None]
    native = tc.CARTClassifier().fit(X, np.arange(1500)).native()
    with ThreadPoolExecutor(8) as executor:
        actual = list(executor.map(lambda row: predict_with_ctypes(native, row[None]).argmax(), X))
    assert actual == list(range(1500))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_forked_child_can_predict_while_parent_threads_hold_workspaces():
    X = np.arange(600.0)[:, None]
    native = tc.RandomForestClassifier(n_estimators=20, bootstrap=False).fit(X, np.arange(600)).native()
    stop_event = threading.Event()

    def predict_until_stopped():
        while not stop_event.is_set():
            predict_with_ctypes(native, X)

    threads = [threading.Thread(target=predict_until_stopped) for _ in range(2 * count_usable_cpus())]
    for thread in threads:
        thread.start()
    predict_with_ctypes(native, X)
    child_pid = os.fork()
    if child_pid == 0:
        signal.alarm(20)  # This terminates the child if it deadlocks.
        predicted_class = predict_with_ctypes(native, X[7:8]).argmax()
        os._exit(int(predicted_class))
    stop_event.set()
    for thread in threads:
        thread.join()
    _, wait_status = os.waitpid(child_pid, 0)
    assert os.waitstatus_to_exitcode(wait_status) == 7


def test_capsule_predicts_from_c_threads_after_estimator_is_refitted_and_deleted(rng, tmp_path):
    c_caller = build_extension(Path(__file__).with_name("c_caller.pyx"), tmp_path)
    X, y, _ = make_mixed_dataset(rng, 3000)
    model = tc.GradientBoostingClassifier(auto_tune=False, n_estimators=30).fit(X, y > 0)
    capsule = model.native().capsule
    rows = model.native().encode(X)
    expected = model.predict_proba(X)
    model.fit(X, y < 0)
    del model
    gc.collect()
    batch_sizes = rng.choice([1, 7, 100, 3000], 200)
    with ThreadPoolExecutor(8) as executor:
        results = executor.map(lambda batch_size: c_caller.predict(capsule, rows[:batch_size], 2), batch_sizes)
        for batch_size, actual in zip(batch_sizes, results, strict=True):
            assert_array_equal(actual, expected[:batch_size])


def test_pickling_native_model_raises():
    native = tc.CARTRegressor().fit([[0]], [0]).native()
    with pytest.raises(TypeError, match="Pickle the model"):
        pickle.dumps(native)


def test_simulation_example_matches_python_loop_in_cython_and_numba(tmp_path, monkeypatch, capsys):
    cython_simulation = build_extension(EXAMPLES_DIRECTORY / "cython_simulation.pyx", tmp_path)
    example = import_from_path("simulation", EXAMPLES_DIRECTORY / "simulation.py")
    model = example.fit_temperature_model()
    outside_temperatures = example.OUTSIDE_TEMPERATURES[:50]
    initial_temperature = 15.0

    expected = []
    inside = initial_temperature
    for outside in outside_temperatures:
        inside += model.predict({"inside": inside, "outside": outside, "heater": "low"})[0]
        expected.append(inside)

    native = model.native()
    arguments = (outside_temperatures, native.levels["heater"].index("low"), initial_temperature)
    assert cython_simulation.simulate(native, *arguments).tolist() == expected
    assert example.simulate_with_numba(native.function, native.address, *arguments).tolist() == expected

    # main() reuses the extension and the fitted model, which take most of the time.
    monkeypatch.setitem(sys.modules, "cython_simulation", cython_simulation)
    monkeypatch.setattr(example, "fit_temperature_model", lambda: model)
    example.main()
    assert capsys.readouterr().out.count("in Numba") == 3
