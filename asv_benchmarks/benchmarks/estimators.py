"""Time, peak memory and test score of the estimators, through their public methods."""

from typing import Any, ClassVar

import numpy as np

import treecore as tc

from .datasets import make_dataset


class _EstimatorBenchmark:
    params = (
        [
            "ID3Classifier",
            "C45Classifier",
            "CARTClassifier",
            "CARTRegressor",
            "RandomForestClassifier",
            "RandomForestRegressor",
            "BaggingClassifier",
            "AdaBoostClassifier",
            "BoostingTreeRegressor",
            "GradientBoostingClassifier",
            "GradientBoostingRegressor",
        ],
        [1_000, 200_000],
    )
    param_names = ("estimator", "rows")
    timeout = 300

    def setup(self, name: str, row_count: int) -> None:
        self.model = getattr(tc, name)(**({"auto_tune": False} if name.startswith("Gradient") else {}))
        self.train = self.make_data(row_count, seed=0)
        self.test = self.make_data(20_000, seed=1)

    def make_data(self, row_count: int, seed: int) -> tuple[Any, Any]:
        X, y = make_dataset(row_count, 28, seed)
        return X, y > 1 if hasattr(self.model, "predict_proba") else y


class Fit(_EstimatorBenchmark):
    def time_fit(self, name: str, row_count: int) -> None:
        self.model.fit(*self.train)

    def peakmem_fit(self, name: str, row_count: int) -> None:
        self.model.fit(*self.train)


class Predict(_EstimatorBenchmark):
    def setup(self, name: str, row_count: int) -> None:
        super().setup(name, row_count)
        self.model.fit(*self.train)

    def time_predict(self, name: str, row_count: int) -> None:
        self.model.predict(self.test[0])

    def track_test_score(self, name: str, row_count: int) -> float:
        return float(self.model.score(*self.test))


class AdaBoostStumps:
    def setup(self) -> None:
        self.X, y = make_dataset(100_000, 20)
        self.y = y > 1

    def time_fit(self) -> None:
        tc.AdaBoostClassifier(n_estimators=200).fit(self.X, self.y)


class ForestOptions:
    OPTIONS: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "extra-trees": {"splitter": "random", "bootstrap": False},
        "entropy": {"criterion": "entropy"},
        "categories": {"categorical_features": range(10, 20)},
        "out of bag": {"oob_score": True},
    }
    params = ([*OPTIONS], [2, 30])
    param_names = ("option", "classes")

    def setup(self, option: str, class_count: int) -> None:
        self.X, y = make_dataset(50_000, 20)
        self.X[:, 10:] = (self.X[:, 10:] * 3).round()
        self.y = y.argsort().argsort() * class_count // len(y)

    def time_fit(self, option: str, class_count: int) -> None:
        tc.RandomForestClassifier(n_estimators=50, **self.OPTIONS[option]).fit(self.X, self.y)


class RegressionCriteria:
    params = (["squared_error", "absolute_error", "poisson"], [10_000, 100_000])
    param_names = ("criterion", "rows")

    def setup(self, criterion: str, row_count: int) -> None:
        self.X, y = make_dataset(row_count, 10)
        self.y = 1.5**y

    def time_fit(self, criterion: str, row_count: int) -> None:
        tc.CARTRegressor(criterion=criterion).fit(self.X, self.y)


class C45WithMissingValues:
    params = ([0, 0.05, 0.5],)
    param_names = ("missing_fraction",)

    def setup(self, missing_fraction: float) -> None:
        self.X, y = make_dataset(30_000, 20)
        self.X[:, 10:] = self.X[:, 10:].clip(-2, 2).round()
        self.X[np.random.default_rng(0).random(self.X.shape) < missing_fraction] = np.nan
        self.y = y > 1
        self.model = tc.C45Classifier(categorical_features=range(10, 20))

    def time_fit(self, missing_fraction: float) -> None:
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, missing_fraction: float) -> None:
        self.model.fit(self.X, self.y)


class Pruning:
    def setup(self) -> None:
        self.train = make_dataset(100_000, 10)
        self.test = make_dataset(50_000, 10, seed=1)
        self.model = tc.CARTRegressor().fit(*self.train)

    def time_reduced_error_pruning(self) -> None:
        self.model.prune(*self.test)

    def time_cost_complexity_path(self) -> None:
        self.model.cost_complexity_pruning_path(*self.train)

    def time_cross_validated_alpha(self) -> None:
        tc.CARTRegressor(ccp_alpha="cv", random_state=0).fit(*self.train)


class PredictionIntervals:
    params = (["RandomForestRegressor", "GradientBoostingRegressor"],)
    param_names = ("estimator",)

    def setup(self, name: str) -> None:
        self.calibration = make_dataset(5_000, 20, seed=1)
        self.test = make_dataset(20_000, 20, seed=2)
        self.model = getattr(tc, name)(min_samples_leaf=5).fit(*make_dataset(50_000, 20)).calibrate(*self.calibration)

    def time_calibrate(self, name: str) -> None:
        self.model.calibrate(*self.calibration)

    def time_predict_interval(self, name: str) -> None:
        self.model.predict_interval(self.test[0])

    def track_coverage(self, name: str) -> float:
        lower, upper = self.model.predict_interval(self.test[0]).T
        return float(np.mean((lower <= self.test[1]) & (self.test[1] <= upper)))
