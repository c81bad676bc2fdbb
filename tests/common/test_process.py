"""Fits are safe under signals, memory limits, fork and concurrent calls, and have no side effects on the process."""

import copy
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_predict

import treecore as tc
from helpers.samples import hash_model, make_mixed_dataset, make_target

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="requires fork, setitimer and RLIMIT_AS")


def run_script(script, directory):
    """Run `script` in a new interpreter, and return the words of its output. The timeout only guards against a hang."""
    script = "import os, signal, sys, numpy as np, treecore as tc\n" + textwrap.dedent(script)
    process = subprocess.run([sys.executable, "-c", script], cwd=directory, capture_output=True, text=True, timeout=120)
    assert process.stderr == ""
    assert process.returncode == 0
    return process.stdout.split()


@requires_linux
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    "constructor",
    [
        "CARTClassifier()",
        "ID3Classifier()",
        "CARTRegressor(criterion='absolute_error')",
        "CARTRegressor(max_leaf_nodes=10**6)",
        "RandomForestClassifier(n_estimators=10**4)",
        "AdaBoostClassifier(estimator=tc.CARTClassifier())",
        "GradientBoostingRegressor(max_leaf_nodes=None, min_samples_leaf=1, max_bins=2_000_000)",
    ],
)
def test_ctrl_c_interrupts_tree_growth_and_keeps_previous_fit(tmp_path, constructor, n_jobs):
    # With alternating targets, the depth of the tree equals the row count, so one tree would take hours.
    script = f"""
        X, y = np.arange(2_000_000.0)[:, None], np.arange(2_000_000) % 2
        model = tc.{constructor}.set_params(n_jobs={n_jobs})
        expected = model.fit(X[:50], y[:50]).predict(X[:50])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.7)
        try:
            model.fit(X, y)
        except KeyboardInterrupt:
            print("interrupted", np.array_equal(model.predict(X[:50]), expected))
        print(tc.CARTRegressor(max_depth=2).fit(X, X[:, 0]).get_n_leaves())
    """
    assert run_script(script, tmp_path) == ["interrupted", "True", "4"]


@requires_linux
def test_ctrl_c_interrupts_multiclass_boosting(tmp_path):
    script = """
        X, y = np.arange(60_000.0)[:, None].repeat(40, axis=1), np.arange(60_000) % 4
        model = tc.GradientBoostingClassifier(
            auto_tune=False, n_jobs=2, max_leaf_nodes=None, min_samples_leaf=1, max_bins=60_000
        )
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.7)
        try:
            model.fit(X, y)
        except KeyboardInterrupt:
            print("interrupted")
        print(model.set_params(n_estimators=1).fit(X[:8], y[:8]).score(X[:8], y[:8]))
    """
    assert run_script(script, tmp_path) == ["interrupted", "1.0"]


@requires_linux
@pytest.mark.parametrize(
    "constructor",
    [
        "CARTRegressor()",
        "C45Classifier()",
        "GradientBoostingRegressor(n_estimators=2)",
        "RandomForestRegressor(n_estimators=2)",
    ],
)
def test_fit_raises_memory_error_at_address_space_limit(tmp_path, constructor):
    # Each limit makes a different allocation fail, and the last limit is high enough for the fit.
    script = f"""
        import resource
        X = np.random.default_rng(0).normal(size=(300_000, 4))
        y = X[:, 0].round()
        X[::9, 0] = np.nan
        model = tc.{constructor}
        outcomes = set()
        for free_megabytes in [*range(0, 160, 8), 4000]:
            used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (free_megabytes << 20), resource.RLIM_INFINITY))
            try:
                model.fit(X, y)
                outcomes.add("fitted")
            except MemoryError:
                outcomes.add("MemoryError")
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        print(*sorted(outcomes))
    """
    assert run_script(script, tmp_path) == ["MemoryError", "fitted"]


@requires_linux
def test_starting_thread_at_address_space_limit_does_not_abort(tmp_path):
    # One of these limits allows the stack of a new thread, but not its thread-local storage.
    # A child that reaches the end exits with the arbitrary status 7.
    script = """
        import resource, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns about fork in a multithreaded process.
        from treecore._core.runtime.thread_pool import run_concurrently
        exit_codes = set()
        for extra_bytes in (0, 4096, 8192):
            for stack_bytes in (0, resource.getrlimit(resource.RLIMIT_STACK)[0]):
                if os.fork() == 0:
                    used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                    limit = used_bytes + stack_bytes + extra_bytes
                    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
                    try:
                        run_concurrently([lambda: time.sleep(0.02)] * 2)
                    except MemoryError:
                        pass
                    os._exit(7)
                exit_codes.add(os.waitstatus_to_exitcode(os.wait()[1]))
        print(*exit_codes)
    """
    assert run_script(script, tmp_path) == ["7"]


@requires_linux
def test_fit_and_predict_in_forked_child_match_parent(tmp_path):
    # The child exits with the arbitrary status 7 if its predictions match.
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns about fork in a multithreaded process.
        X = np.random.default_rng(0).normal(size=(20_000, 4))
        model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=3, n_jobs=2)
        expected = model.fit(X, X[:, 0]).predict(X)
        if os.fork() == 0:
            actual = [model.predict(X), model.fit(X, X[:, 0]).predict(X)]
            os._exit(7 if np.array_equal(actual, [expected, expected]) else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(script, tmp_path) == ["7"]


def test_fit_and_predict_print_nothing_write_no_files_and_import_no_optional_modules(tmp_path):
    script = """
        for model in tc.CARTClassifier(), tc.GradientBoostingClassifier(auto_tune=False), tc.RandomForestClassifier():
            model.fit([[0, "a"], [1, "b"]], [0, 1]).predict([[0, "c"]])
        print(*sys.modules.keys() & {"narwhals", "pandas", "scipy", "sklearn", "tqdm"}, *os.listdir())
    """
    assert run_script(script, tmp_path) == []


def test_fit_and_predict_from_concurrent_python_threads_match_serial_results(rng, estimator_class, many_cpus):
    X, signal, _ = make_mixed_dataset(rng, 6000)
    y = make_target(estimator_class, signal, 2)
    params = {"max_depth": 3}
    if hasattr(estimator_class, "auto_tune"):
        params["n_estimators"] = 10  # Cross-validation still runs, but with fewer iterations.
    shared_model = estimator_class(n_jobs=1, **params).fit(X, y)
    expected = hash_model(shared_model, X)

    def hash_new_and_shared_model(n_jobs):
        return hash_model(estimator_class(n_jobs=n_jobs, **params).fit(X, y), X), hash_model(shared_model, X)

    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(hash_new_and_shared_model, [2, 5, 3, 1] * 2))
    assert actual == [(expected, expected)] * 8


def test_fit_in_joblib_worker_matches_fit_in_main_process(rng, regressor_class):
    X, y, _ = make_mixed_dataset(rng, 5000)
    expected = cross_val_predict(regressor_class(), X, y, cv=2, n_jobs=1)
    assert_array_equal(cross_val_predict(regressor_class(), X, y, cv=2, n_jobs=2), expected)


@pytest.mark.skipif(os.name == "nt", reason="stack sizes differ on Windows")
def test_very_deep_tree_does_not_overflow_small_stack():
    X, y = np.arange(4000.0)[:, None], np.arange(4000) % 2

    def fit_copy_and_predict():
        model = copy.deepcopy(pickle.loads(pickle.dumps(tc.CARTClassifier().fit(X, y))))
        return model.get_depth(), model.predict_proba(X)[:, 1]

    original_stack_size = threading.stack_size(128 * 1024)
    try:
        with ThreadPoolExecutor(1) as executor:
            depth, probabilities = executor.submit(fit_copy_and_predict).result()
    finally:
        threading.stack_size(original_stack_size)
    assert depth == 3999
    assert_array_equal(probabilities, y)
