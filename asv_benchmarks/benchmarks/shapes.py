"""Fits and predictions for each input container and size, and for extreme data shapes."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
import polars as pl

import treecore as tc

from .datasets import make_dataset

MODEL_FACTORIES = {
    "boosting": lambda **params: tc.GradientBoostingClassifier(auto_tune=False, **({"n_estimators": 30} | params)),
    "forest": lambda **params: tc.RandomForestClassifier(**({"n_estimators": 10, "random_state": 0} | params)),
    "CART": lambda n_estimators=1, **params: tc.CARTClassifier(**params),
}


def timeraw_import() -> tuple[str, str]:
    return "import treecore", "import numpy"


class InputContainers:
    """The input has 16 numeric columns and 4 with 40 categories: strings in a DataFrame, codes in an array."""

    params = ([*MODEL_FACTORIES], ["array", "pandas", "polars"], [1_000, 1_000_000], [1, -1])
    param_names = ("model", "container", "rows", "n_jobs")
    timeout = 300

    def setup(self, name: str, container: str, row_count: int, n_jobs: int) -> None:
        self.model = MODEL_FACTORIES[name](n_jobs=n_jobs, categorical_features=range(16, 20))
        self.train = self.make_data(container, row_count, seed=0)
        self.test = self.make_data(container, 20_000, seed=1)
        self.model.fit(*self.train)

    def make_data(self, container: str, row_count: int, seed: int) -> tuple[Any, Any]:
        X, y = make_dataset(row_count, 20, seed)
        X[:, 16:] = (X[:, 16:] * 7 + 20).clip(0, 39).round()
        if container == "array":
            return X, y > 1
        categories = np.array([f"category {code}" for code in range(40)], object)
        columns = {f"x{i}": x if i < 16 else categories[x.astype(int)].tolist() for i, x in enumerate(X.T)}
        return (pd if container == "pandas" else pl).DataFrame(columns), y > 1

    def time_fit(self, *params: Any) -> None:
        self.model.fit(*self.train)

    def time_predict(self, *params: Any) -> None:
        self.model.predict_proba(self.train[0])

    def peakmem_fit_and_predict(self, *params: Any) -> None:
        """The peak memory includes the fit in `setup`."""
        self.model.predict_proba(self.train[0])

    def track_test_score(self, *params: Any) -> float:
        return float(self.model.score(*self.test))


class ExtremeShapes:
    SHAPES: ClassVar[dict[str, tuple[int, int, dict[str, Any]]]] = {
        "5,000 columns": (2_000, 5_000, {"n_estimators": 5}),
        "100 classes": (20_000, 20, {"n_estimators": 5}),
        "100,000 categories": (300_000, 10, {"categorical_features": [9]}),
        "sorted columns": (100_000, 20, {}),
        "constant and mostly zero": (100_000, 100, {}),
        "Fortran order": (100_000, 20, {}),
        "4,000 leaves": (200_000, 20, {"max_leaf_nodes": 4_000, "n_estimators": 5}),
        "2,000 iterations": (500, 20, {"n_estimators": 2_000}),
    }
    params = ([*MODEL_FACTORIES], [*SHAPES])
    param_names = ("model", "shape")
    timeout = 300

    def setup(self, name: str, shape: str) -> None:
        if (name, shape) == ("CART", "2,000 iterations"):
            raise NotImplementedError  # asv skips the benchmark.
        row_count, feature_count, params = self.SHAPES[shape]
        X, y = make_dataset(row_count, feature_count)
        rng = np.random.default_rng(1)
        self.y = y > 1
        if shape == "100 classes":
            self.y = y.argsort().argsort() * 100 // row_count
        elif shape == "100,000 categories":
            X[:, 9] = rng.integers(0, 100_000, row_count)
        elif shape == "sorted columns":
            X[:, 10:].sort(axis=0)
        elif shape == "constant and mostly zero":
            X[:, 10:] *= rng.random((row_count, 90)) < np.linspace(-0.03, 0.06, 90)
        self.X = np.asarray(X, order="F" if shape == "Fortran order" else "C")
        self.model = MODEL_FACTORIES[name](**params)

    def time_fit(self, name: str, shape: str) -> None:
        self.model.fit(self.X, self.y)
