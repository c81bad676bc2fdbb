"""Prediction through each interface. One-row cases time 1,000 calls, each with a different row."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import treecore as tc

from .datasets import make_dataset

MODEL_FACTORIES = {
    "boosting": lambda: tc.GradientBoostingRegressor(auto_tune=False, max_leaf_nodes=63),
    "forest": lambda: tc.RandomForestRegressor(n_estimators=50, max_features=7, min_samples_leaf=5),
}


class ArrayPrediction:
    params = ([*MODEL_FACTORIES],)
    param_names = ("model",)
    timeout = 300

    def setup_cache(self) -> None:
        for name, make_model in MODEL_FACTORIES.items():
            make_model().fit(*make_dataset(200_000, 20)).save(name)
        shutil.copy(Path(__file__).with_name("cython_caller.pyx"), ".")
        command = [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "cython_caller.pyx"]
        subprocess.run(command, env=os.environ | {"CPATH": tc.get_include()}, check=True, capture_output=True)

    def setup(self, name: str) -> None:
        sys.path.insert(0, ".")
        from cython_caller import predict_in_batches

        self.model = tc.load(name)
        self.single_threaded_model = tc.load(name).set_params(n_jobs=1)
        self.X = make_dataset(50_000, 20, seed=1)[0].astype(float)
        self.out = np.empty((50_000, 1))
        self.rows = [*self.X[:1000, None]]
        self.native = self.single_threaded_model.native()
        self.predict_from_cython = predict_in_batches
        self.pickled = pickle.dumps(self.model)
        self.model.predict(self.rows[0])

    def time_batch(self, name: str) -> None:
        self.model.predict(self.X)

    def time_batch_on_one_thread(self, name: str) -> None:
        self.single_threaded_model.predict(self.X)

    def time_batch_from_cython(self, name: str) -> None:
        self.predict_from_cython(self.native, self.X, len(self.X), self.out)

    def time_single_rows(self, name: str) -> None:
        for row in self.rows:
            self.single_threaded_model.predict(row)

    def time_single_rows_from_cython(self, name: str) -> None:
        self.predict_from_cython(self.native, self.X[:1000], 1, self.out)

    def time_load_and_first_row(self, name: str) -> None:
        pickle.loads(self.pickled).predict(self.rows[0])


class SingleRowTablePrediction:
    """The input has 12 numeric, 3 string, 3 categorical and 2 date columns."""

    params = (["dict", "pandas", "polars"],)
    param_names = ("container",)

    def setup(self, container: str) -> None:
        X, y = make_dataset(20_000, 20)
        codes = (X * 3).astype(int)
        columns: list[Any] = [*X.T[:12], *codes.T[12:15].astype(str)]
        columns += [pd.Categorical(column) for column in codes.T[15:18].astype(str)]
        columns += [np.datetime64("2024-01-01", "us") + column.astype("m8[D]") for column in codes.T[18:]]
        frame = pd.DataFrame({f"x{i}": column for i, column in enumerate(columns)})
        self.model = MODEL_FACTORIES["boosting"]().fit(frame, y)
        records = frame[:1000].to_dict("records")
        table = pl.DataFrame(records) if container == "polars" else frame
        self.rows = records if container == "dict" else [table[i : i + 1] for i in range(1000)]

    def time_single_rows(self, container: str) -> None:
        for row in self.rows:
            self.model.predict(row)
