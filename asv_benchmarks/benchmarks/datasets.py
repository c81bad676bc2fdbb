"""The synthetic dataset that the benchmarks use."""

import numpy as np
from numpy.typing import NDArray


def make_dataset(row_count: int, feature_count: int, seed: int = 0) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return normal features and a noisy target with pairwise interactions. `seed` changes only the sample."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, feature_count), np.float32)
    y = 0.5 * rng.standard_normal(row_count)
    for i in range(8):
        y += np.tanh(X[:, i % feature_count] * X[:, (3 * i + 1) % feature_count] + 0.5) / (1 + i) ** 0.5
    return X, y
