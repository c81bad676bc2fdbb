"""Gradient boosting on two single-threaded Dask workers, compared with LightGBM, XGBoost and an in-memory fit."""

from typing import Any

import dask.array as da
import lightgbm.dask
import numpy as np
import xgboost.dask
from distributed import Client, wait

import treecore as tc
import treecore.dask

from .datasets import make_dataset

_PARTITION_COUNT = 8
_ROWS_PER_PARTITION = 500_000
_FEATURE_COUNT = 28
_TREECORE_PARAMS = {"auto_tune": False, "max_leaf_nodes": 63, "l2_regularization": 1.0}
_MODEL_FACTORIES = {
    "treecore": lambda: treecore.dask.GradientBoostingClassifier(**_TREECORE_PARAMS),
    "treecore in memory": lambda: tc.GradientBoostingClassifier(**_TREECORE_PARAMS, n_jobs=2),
    "lightgbm": lambda: lightgbm.dask.DaskLGBMClassifier(num_leaves=63, reg_lambda=1.0, verbose=-1),
    "xgboost": lambda: xgboost.dask.DaskXGBClassifier(
        n_estimators=100, learning_rate=0.1, max_leaves=63, max_depth=0, grow_policy="lossguide"
    ),
}


def _make_partition(block_id: tuple[int, int]) -> Any:
    """Return the features of one partition, with the label as the last column."""
    X, signal = make_dataset(_ROWS_PER_PARTITION, _FEATURE_COUNT, seed=block_id[0])
    return np.column_stack([X, signal > 1])


class DaskBoosting:
    params = ([*_MODEL_FACTORIES],)
    param_names = ("library",)
    timeout = 600
    number = 1
    repeat = 2
    warmup_time = 0

    def setup(self, library: str) -> None:
        self.client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        chunks = (_ROWS_PER_PARTITION,) * _PARTITION_COUNT, (_FEATURE_COUNT + 1,)
        rows = da.map_blocks(_make_partition, chunks=chunks, meta=np.empty((0, 0), np.float32))
        self.X, self.y = self.client.persist([rows[:, :-1], rows[:, -1].astype(int)])
        wait([self.X, self.y])
        if library == "treecore in memory":
            self.X, self.y = self.X.compute(), self.y.compute()
        self.model = _MODEL_FACTORIES[library]()

    def teardown(self, library: str) -> None:
        self.client.close()

    def time_fit(self, library: str) -> None:
        self.model.fit(self.X, self.y)
