"""Forests on sparse matrices, and one deep tree on wide tables, compared with scikit-learn."""

import numpy as np
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import treecore as tc

from .datasets import make_dataset

LIBRARIES = ["treecore", "scikit-learn"]


def make_sparse_matrix(pattern: str, row_count: int) -> sparse.csr_matrix:
    rng = np.random.default_rng(0)
    if pattern == "uniform":
        columns = rng.integers(0, 5_000, (row_count, 20))
        values = rng.random(20 * row_count)
    elif pattern == "bag-of-words":
        columns = (50_000 ** rng.random((row_count, 80))).astype(int) - 1
        values = np.ones(80 * row_count)
    else:
        columns = rng.integers(0, 100, (row_count, 10)) + 100 * np.arange(10)
        values = np.ones(10 * row_count)
    return sparse.csr_matrix(
        (values, (np.arange(row_count).repeat(columns.shape[1]), columns.ravel())), dtype=np.float32
    )


class SparseForest:
    params = (["uniform", "bag-of-words", "one-hot"], LIBRARIES)
    param_names = ("pattern", "library")
    timeout = 600
    number = 1
    repeat = 3
    rounds = 1
    warmup_time = 0

    def setup(self, pattern: str, library: str) -> None:
        rng = np.random.default_rng(1)
        X = make_sparse_matrix(pattern, 50_000)
        signal = X @ rng.normal(size=X.shape[1])
        y = signal + 0.3 * signal.std() * rng.normal(size=len(signal)) > np.median(signal)
        estimator_class = tc.RandomForestClassifier if library == "treecore" else RandomForestClassifier
        self.train = X[:40_000], y[:40_000]
        self.test = X[40_000:], y[40_000:]
        self.model = estimator_class(n_estimators=10, n_jobs=-1, random_state=0).fit(*self.train)
        self.model.predict(self.test[0])

    def time_fit(self, pattern: str, library: str) -> None:
        self.model.fit(*self.train)

    def time_predict(self, pattern: str, library: str) -> None:
        self.model.predict_proba(self.test[0])

    def track_accuracy(self, pattern: str, library: str) -> float:
        return self.model.score(*self.test)


class OneDeepTree:
    params = ([10, 28, 70, 150, 500], LIBRARIES)
    param_names = ("columns", "library")
    timeout = 300
    rounds = 1

    def setup_cache(self) -> dict[tuple[int, str], object]:
        model_factories = [lambda: tc.CARTClassifier(n_jobs=1), DecisionTreeClassifier]
        models = {}
        for feature_count in self.params[0]:
            X, y = make_dataset(20_000, feature_count)
            for library, make_model in zip(LIBRARIES, model_factories, strict=True):
                models[feature_count, library] = make_model().fit(X, y > 1)
        return models

    def setup(self, models: dict[tuple[int, str], object], feature_count: int, library: str) -> None:
        self.X = make_dataset(100_000, feature_count, seed=1)[0]

    def time_predict(self, models: dict[tuple[int, str], object], feature_count: int, library: str) -> None:
        models[feature_count, library].predict_proba(self.X)
