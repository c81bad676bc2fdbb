"""Time treecore and other libraries with equivalent hyperparameters, print the results, and plot the README's chart."""

import importlib
import multiprocessing
import runpy
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from benchmarks.datasets import make_dataset

import treecore as tc
from treecore._utils.parallel import count_usable_cpus

REPOSITORY_ROOT = Path(__file__).parents[1]
THREAD_COUNT = count_usable_cpus()

_BOOSTING_PARAMS = {"n_estimators": 100, "learning_rate": 0.1, "n_jobs": THREAD_COUNT}
_FOREST_PARAMS = {"n_estimators": 50, "n_jobs": THREAD_COUNT, "random_state": 0}
# Each entry is an estimator's import path and parameters. Boosting runs 100 iterations with 63 leaves and an L2
# penalty of 1, and a forest has 50 fully grown trees.
LIBRARIES: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
    "boosting": {
        "treecore": (
            "treecore.GradientBoostingClassifier",
            _BOOSTING_PARAMS | {"auto_tune": False, "max_leaf_nodes": 63, "l2_regularization": 1},
        ),
        "LightGBM": ("lightgbm.LGBMClassifier", _BOOSTING_PARAMS | {"num_leaves": 63, "reg_lambda": 1, "verbose": -1}),
        "XGBoost": (
            "xgboost.XGBClassifier",
            _BOOSTING_PARAMS
            | {"max_leaves": 63, "max_depth": 0, "grow_policy": "lossguide", "enable_categorical": True},
        ),
        "scikit-learn": (
            "sklearn.ensemble.HistGradientBoostingClassifier",
            {"max_leaf_nodes": 63, "l2_regularization": 1, "early_stopping": False},
        ),
    },
    "forest": {
        "treecore": ("treecore.RandomForestClassifier", _FOREST_PARAMS),
        "scikit-learn": ("sklearn.ensemble.RandomForestClassifier", _FOREST_PARAMS),
    },
}
CASES = [
    ("boosting", "500,000 by 28"),
    ("boosting", "flights"),
    ("boosting", "5,000 by 28"),
    ("forest", "50,000 by 28"),
]


class CaseResult(NamedTuple):
    fit_seconds: float
    predict_seconds: float
    brier_score: float


def load_dataset(name: str) -> tuple[Any, Any]:
    """Return X and y, with 25% more rows than `name` states. The extra rows are the test set."""
    if name != "flights":
        row_count, feature_count = (int(size.replace(",", "")) for size in name.split(" by "))
        X, y = make_dataset(row_count + row_count // 4, feature_count)
        return X, y > 1
    X, y = runpy.run_path(str(REPOSITORY_ROOT / "examples/flights.py"))["load_flights"]()
    X = X.drop(columns=["time_hour", "tailnum"])  # Some libraries reject dates, or over 255 categories.
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category")), (y == "late").to_numpy()


def measure_min_time(function: Any, *arguments: Any) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < 1:
        start_time = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start_time)
    return min(times)


def run_case(family: str, dataset: str, library: str) -> CaseResult:
    class_path, params = LIBRARIES[family][library]
    module_name, _, class_name = class_path.rpartition(".")
    model = getattr(importlib.import_module(module_name), class_name)(**params)
    X, y = load_dataset(dataset)
    is_test = np.random.default_rng(0).permutation(len(y)) < len(y) // 5
    fit_seconds = measure_min_time(model.fit, X[~is_test], y[~is_test])
    predict_seconds = measure_min_time(model.predict_proba, X[is_test])
    return CaseResult(
        fit_seconds, predict_seconds, float(np.mean((model.predict_proba(X[is_test])[:, 1] - y[is_test]) ** 2))
    )


def plot_results(results: dict[tuple[str, str], dict[str, CaseResult]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 4.6), layout="constrained")
    for column, ((family, dataset), results_by_library) in zip(
        figure.subplots(2, len(results)).T, results.items(), strict=True
    ):
        for axes, method in zip(column, ("fit", "predict"), strict=True):
            times = [getattr(result, f"{method}_seconds") for result in results_by_library.values()]
            bars = axes.barh([*results_by_library], times, color=["#1a6fb0"] + ["#b5b5b5"] * (len(times) - 1))
            axes.bar_label(bars, [f"{t:.2f} s" if t >= 1 else f"{t * 1e3:.3g} ms" for t in times], padding=3)
            axes.set(title=f"{family}: {method}\n{dataset}", xticks=[], xlim=(0, 1.45 * max(times)), ylim=(3.5, -0.5))
            axes.title.set_fontsize(10)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(
        f"Time on {THREAD_COUNT} cores: shorter is better. Prediction is of a quarter as many rows.", size=11
    )
    figure.savefig(path, dpi=90)


def main() -> None:
    print(f"{THREAD_COUNT} threads, {tc.instruction_set} kernels\n{'':<40}{'fit':>10}{'predict':>12}{'Brier':>8}")
    results: dict[tuple[str, str], dict[str, CaseResult]] = {case: {} for case in CASES}
    # Each case runs in a new process, so that the libraries' thread pools do not compete.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for family, dataset in CASES:
            for library in LIBRARIES[family]:
                result = results[family, dataset][library] = pool.submit(run_case, family, dataset, library).result()
                label = f"{family}, {dataset}"
                times = f"{result.fit_seconds:8.3f} s{result.predict_seconds * 1e3:9.2f} ms"
                print(f"{label:<26}{library:<14}{times}{result.brier_score:8.4f}")
    plot_results(results, REPOSITORY_ROOT / "docs/images/speed.png")


if __name__ == "__main__":
    main()
