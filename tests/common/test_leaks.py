"""A thousand fits, including failed and interrupted ones, leak no memory and no threads.

The test runs this file as a script with PYTHONMALLOC=malloc, so that glibc's statistics include Python objects.
"""

import ctypes
import gc
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest

import treecore as tc
from treecore._utils import parallel

THREAD_COUNT = 3
MIN_MALLOC_CHUNK_BYTES = 32
MODEL_FACTORIES = [
    tc.CARTClassifier,
    tc.CARTRegressor,
    tc.ID3Classifier,
    tc.C45Classifier,
    tc.RandomForestClassifier,
    tc.RandomForestRegressor,
    tc.BaggingClassifier,
    tc.BaggingRegressor,
    tc.AdaBoostClassifier,
    tc.BoostingTreeRegressor,
    tc.GradientBoostingClassifier,
    tc.GradientBoostingRegressor,
    tc.GradientBoostingRanker,
    partial(tc.VotingClassifier, estimators=[("a", tc.CARTClassifier()), ("b", tc.C45Classifier())]),
    partial(tc.VotingRegressor, estimators=[("a", tc.CARTRegressor()), ("b", tc.CARTRegressor(max_depth=2))]),
]


class MallocInfo(ctypes.Structure):
    """This structure has the layout of glibc's struct mallinfo2."""

    _fields_ = (
        ("unused_0", ctypes.c_size_t * 4),
        ("mmap_bytes", ctypes.c_size_t),  # hblkhd
        ("unused_1", ctypes.c_size_t * 2),
        ("heap_bytes", ctypes.c_size_t),  # uordblks
        ("unused_2", ctypes.c_size_t * 2),
    )


class FailingLoss:
    """This loss raises after the first tree, when the grower has allocated all of its buffers."""

    def gradients(self, y, raw):
        if np.ptp(raw) > 0:
            raise ValueError("The raw predictions are no longer constant.")
        return raw - y, 1

    def loss(self, y, raw):
        return (raw - y) ** 2


def run_fit(make_model, X, y, **params):
    """Fit and predict, and return "fitted" or "failed". Parameters that the estimator does not have are ignored."""
    model = make_model()
    params = {"n_estimators": 3, "auto_tune": False, "n_jobs": THREAD_COUNT, "random_state": 0} | params
    model.set_params(**{name: value for name, value in params.items() if hasattr(model, name)})
    fit_params = {"qid": np.arange(len(X)) // 20} if make_model is tc.GradientBoostingRanker else {}
    try:
        model.fit(X, y, **fit_params).predict(X)
    except ValueError:
        return "failed"
    return "fitted"


def run_interrupted_fit(make_model):
    """Repeat a long fit until a timer raises KeyboardInterrupt, and return the outcome."""
    # With alternating targets, the depth of most trees equals the row count, so the signal usually arrives in a kernel.
    X, y = np.arange(100_000.0)[:, None].repeat(2, axis=1), np.arange(100_000) % 2
    has_received_signal = False

    def raise_keyboard_interrupt(*_):
        nonlocal has_received_signal
        has_received_signal = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, raise_keyboard_interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        while not has_received_signal:
            run_fit(make_model, X, y, n_estimators=10_000)
    except KeyboardInterrupt:
        return "interrupted"
    return f"{make_model} suppressed KeyboardInterrupt"


def run_fit_batch():
    """Run 250 fits, and yield the outcome of each."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(6000, 3)), rng.integers(0, 5, 6000)])
    X[rng.random(X.shape) < 0.02] = np.nan
    y = np.digitize(X[:, 0] + X[:, 1], [0, 1]) ^ (rng.random(len(X)) < 0.05)
    for make_model in MODEL_FACTORIES:
        for row_count in [200] * 11 + [6000]:
            yield run_fit(make_model, X[:row_count], y[:row_count], categorical_features=[3])
        # These three fits fail on a length mismatch, an invalid parameter and missing targets.
        yield run_fit(make_model, X, y[1:])
        yield run_fit(make_model, X, y, n_jobs=0)
        yield run_fit(make_model, X, np.where(y == 0, np.nan, y))
        yield run_interrupted_fit(make_model)
    for _ in range(10):
        yield run_fit(tc.GradientBoostingRegressor, X, y, loss=FailingLoss())


def measure_allocated_bytes():
    gc.collect()
    sys._clear_internal_caches()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return info.mmap_bytes + info.heap_bytes


@pytest.mark.skipif(sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="requires glibc")
def test_repeated_fits_leak_no_memory_or_threads():
    environment = os.environ | {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    process = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True, timeout=300)
    assert process.stderr == ""
    assert process.returncode == 0
    outcomes, allocated_bytes, thread_counts = json.loads(process.stdout)
    assert outcomes == {"fitted": 720, "failed": 220, "interrupted": 60}
    # The first batch starts the thread pool and fills caches, so it is the baseline for the other 750 fits.
    assert thread_counts == [thread_counts[0]] * 4
    assert allocated_bytes[-1] - allocated_bytes[0] < 750 * MIN_MALLOC_CHUNK_BYTES


def main():
    parallel.count_usable_cpus = lambda: THREAD_COUNT
    outcomes = Counter()
    allocated_bytes = []
    thread_counts = []
    for _ in range(4):
        outcomes.update(run_fit_batch())
        allocated_bytes.append(measure_allocated_bytes())
        thread_counts.append(len(os.listdir("/proc/self/task")))
    print(json.dumps([outcomes, allocated_bytes, thread_counts]))


if __name__ == "__main__":
    main()
