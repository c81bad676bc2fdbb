"""Saving, loading and pickling a model of a few large trees, and one of many small trees."""

import os
import pickle

import treecore as tc

from .datasets import make_dataset


class Serialization:
    params = (["forest", "boosting"],)
    param_names = ("model",)
    timeout = 300

    def setup_cache(self) -> None:
        X, y = make_dataset(200_000, 28)
        tc.RandomForestClassifier(n_estimators=50, random_state=0).fit(X, y > 1).save("forest")
        tc.GradientBoostingRegressor(auto_tune=False, n_estimators=2000).fit(X[:20_000], y[:20_000]).save("boosting")

    def setup(self, name: str) -> None:
        self.model = tc.load(name)
        self.pickled = pickle.dumps(self.model)

    def time_save(self, name: str) -> None:
        self.model.save("copy")

    def time_load(self, name: str) -> None:
        tc.load(name)

    def time_pickle(self, name: str) -> None:
        pickle.dumps(self.model)

    def time_unpickle(self, name: str) -> None:
        pickle.loads(self.pickled)

    def track_file_bytes(self, name: str) -> int:
        return os.path.getsize(name)
