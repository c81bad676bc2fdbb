"""Gradient boosting with each loss and on sparse matrices, compared with LightGBM."""

from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

import treecore as tc

from .datasets import make_dataset

LIBRARIES = ["treecore", "lightgbm"]
# LightGBM has no exponential loss, and its closest objective to RankNet is LambdaMART.
LIGHTGBM_OBJECTIVES = {"squared_error": "l2", "absolute_error": "l1", "log_loss": "binary", "exponential": "binary"}
LIGHTGBM_OBJECTIVES |= {name: name for name in ("huber", "quantile", "poisson", "gamma", "tweedie")}
LIGHTGBM_OBJECTIVES |= {"lambdamart": "lambdarank", "ranknet": "lambdarank"}
_CLASS_SUFFIX_BY_OBJECTIVE = {"binary": "Classifier", "lambdarank": "Ranker"}
_ROWS_PER_QUERY = 100


def make_model(library: str, loss: str) -> Any:
    class_suffix = _CLASS_SUFFIX_BY_OBJECTIVE.get(LIGHTGBM_OBJECTIVES[loss], "Regressor")
    if library == "treecore":
        return getattr(tc, f"GradientBoosting{class_suffix}")(
            auto_tune=False, loss=loss, **({"quantile": 0.9} if loss == "quantile" else {})
        )
    return getattr(lightgbm, f"LGBM{class_suffix}")(objective=LIGHTGBM_OBJECTIVES[loss], verbose=-1)


class BoostingLosses:
    params = ([*LIGHTGBM_OBJECTIVES], LIBRARIES)
    param_names = ("loss", "library")

    def setup(self, loss: str, library: str) -> None:
        self.X, signal = make_dataset(200_000, 20)
        rng = np.random.default_rng(0)
        counts = rng.poisson(np.exp(signal / 2 - 0.5))
        targets = {"poisson": counts, "gamma": rng.gamma(2, np.exp(signal / 2)), "tweedie": rng.gamma(2 * counts)}
        targets |= {"binary": signal > 1, "lambdarank": np.digitize(signal, [1, 2, 3])}
        self.model = make_model(library, loss)
        self.y = targets.get(LIGHTGBM_OBJECTIVES[loss], signal)
        self.fit_params = {}
        if LIGHTGBM_OBJECTIVES[loss] == "lambdarank":
            qid = np.arange(len(signal)) // _ROWS_PER_QUERY
            self.fit_params = {"qid": qid} if library == "treecore" else {"group": np.bincount(qid)}

    def time_fit(self, loss: str, library: str) -> None:
        self.model.fit(self.X, self.y, **self.fit_params)


class SparseBoosting:
    """The matrix is 100,000 x 50,000, with 0.1% nonzeros.

    The nonzeros are random values in uniform or Zipf-distributed columns, or ones in uniform columns.
    """

    params = (["uniform", "ones", "zipf"], LIBRARIES)
    param_names = ("pattern", "library")
    timeout = 600
    number = 1
    repeat = 1
    rounds = 1
    warmup_time = 0

    def setup(self, pattern: str, library: str) -> None:
        rng = np.random.default_rng(0)
        shape = 100_000, 50_000
        nonzero_count = 5_000_000
        columns = (
            (shape[1] ** rng.random(nonzero_count)).astype(int) - 1
            if pattern == "zipf"
            else rng.integers(0, shape[1], nonzero_count)
        )
        values = np.ones(nonzero_count) if pattern == "ones" else rng.random(nonzero_count)
        self.X = sparse.csr_matrix((values, (rng.integers(0, shape[0], nonzero_count), columns)), shape)
        self.y = self.X[:, :2000] @ rng.normal(size=2000) + 0.3 * rng.normal(size=shape[0])
        self.model = make_model(library, "squared_error")

    def time_fit(self, pattern: str, library: str) -> None:
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, pattern: str, library: str) -> None:
        self.model.fit(self.X, self.y)


class AutoTune:
    """These benchmarks compare the default fit, which tunes its hyperparameters, with `auto_tune=False`."""

    params = ([1_000, 100_000], [True, False])
    param_names = ("rows", "auto_tune")
    timeout = 300

    def setup(self, row_count: int, auto_tune: bool) -> None:
        self.model = tc.GradientBoostingRegressor(auto_tune=auto_tune)
        self.train = make_dataset(row_count, 20)

    def time_fit(self, row_count: int, auto_tune: bool) -> None:
        self.model.fit(*self.train)

    def track_test_score(self, row_count: int, auto_tune: bool) -> float:
        return self.model.fit(*self.train).score(*make_dataset(20_000, 20, seed=1))
