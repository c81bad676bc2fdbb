"""SHAP values, compared with LightGBM's, and a forest's out-of-bag permutation importances."""

import lightgbm

import treecore as tc

from .datasets import make_dataset


class BoostingShap:
    params = ([1, 2000], ["treecore", "lightgbm"])
    param_names = ("rows", "library")

    def setup(self, row_count: int, library: str) -> None:
        X, y = make_dataset(50_000, 28)
        self.X = make_dataset(row_count, 28, seed=1)[0]
        if library == "treecore":
            self.explain = tc.GradientBoostingRegressor(auto_tune=False, max_leaf_nodes=63).fit(X, y).shap_values
        else:
            booster = lightgbm.LGBMRegressor(num_leaves=63, verbose=-1).fit(X, y).booster_
            self.explain = lambda X: booster.predict(X, pred_contrib=True)
        self.explain(self.X[:1])

    def time_shap_values(self, row_count: int, library: str) -> None:
        self.explain(self.X)


class ForestInspection:
    def setup(self) -> None:
        self.X, signal = make_dataset(20_000, 20)
        self.y = signal > 1
        self.forest = tc.RandomForestClassifier(random_state=0).fit(self.X, self.y)
        self.forest.shap_values(self.X[:1])

    def time_shap_values(self) -> None:
        self.forest.shap_values(self.X[:100])

    def time_fit_with_oob_importance(self) -> None:
        tc.RandomForestClassifier(oob_importance=True, random_state=0).fit(self.X, self.y)
