"""The public kernels release the GIL for their entire duration, and share no state between threads."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from treecore import kernels
from treecore._core.api import bindings
from treecore._core.data.feature_matrix import FeatureMatrix

ROW_COUNT = 300_000  # At this size, the sort would check for Ctrl-C if an estimator had called it.
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 1))
Y = (X[:, 0] > 1).astype(float)
MATRIX = FeatureMatrix([X])
EDGES = kernels.find_edges(X)
BINS = np.zeros((ROW_COUNT, 1), np.uint8)
HISTOGRAM = np.ones((100, 256, 3))

# The test calls the bindings directly, because NumPy releases the GIL in the argument checks of treecore.kernels.
BINDING_ARGUMENTS = {
    "scan_thresholds": (X[:, 0], Y, None, bindings.CRITERIA["entropy"], 1),
    "find_edges": (MATRIX, None, 255, EDGES.copy()),
    "bin_values": (MATRIX, EDGES, BINS.copy()),
    "gradient_histogram": (BINS, None, Y, None, np.empty((1, 256, 3))),
    "class_histogram": (BINS, None, Y.astype(np.intp), None, np.empty((1, 256, 3))),
    "subtract_histogram": (HISTOGRAM, HISTOGRAM, HISTOGRAM.copy()),
    "best_split": (HISTOGRAM, bindings.CRITERIA["gini"], 1, 0),
    "compute_gradients": (bindings.LOSSES["log_loss"], 0, Y, None, X.T, *np.zeros((2, 1, ROW_COUNT))),
    "add_step": (np.zeros(ROW_COUNT), np.arange(ROW_COUNT), 1),
}


@pytest.mark.parametrize("kernel", BINDING_ARGUMENTS)
def test_kernel_releases_gil(kernel):
    """With a long switch interval, the background thread can run only while a kernel has released the GIL."""
    start_event = threading.Event()
    background_results = []
    background_thread = threading.Thread(target=lambda: background_results.append(start_event.wait()))
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        background_thread.start()
        start_event.set()
        for _ in range(5000):
            getattr(bindings, kernel)(*BINDING_ARGUMENTS[kernel])
            if background_results:
                break
        assert background_results == [True]
    finally:
        sys.setswitchinterval(original_interval)
        background_thread.join()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="requires signal.setitimer")
def test_signal_during_scan_does_not_affect_later_scans():
    """If the scan handled the signal, it would stop early and leave the thread pool in its cancelled state."""
    expected = kernels.scan_thresholds(X[:, 0], Y, "entropy")
    original_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            while True:
                kernels.scan_thresholds(X[:, 0], Y, "entropy")
    finally:
        signal.signal(signal.SIGALRM, original_handler)
    assert kernels.scan_thresholds(X[:, 0], Y, "entropy") == expected


def test_concurrent_threads_match_sequential_calls():
    def find_splits(seed):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(6000, 3))
        y = features[:, seed % 3] + rng.normal(size=6000) > 0
        bins = kernels.bin_values(features, kernels.find_edges(features))
        return (
            kernels.scan_thresholds(features[:, 0], y, "entropy"),
            kernels.best_split(kernels.class_histogram(bins, y, 2), "gini"),
            kernels.best_split(kernels.gradient_histogram(bins, y), "squared_error"),
        )

    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(find_splits, range(24)))
    assert actual == [find_splits(seed) for seed in range(24)]
