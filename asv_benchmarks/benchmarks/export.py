"""Exporting a forest of a million nodes and a boosted model of 1,000 trees, and running them in onnxruntime."""

import numpy as np

import treecore as tc

from .datasets import make_dataset


class _ExportBenchmark:
    params = (["forest", "boosting"],)
    param_names = ("model",)
    timeout = 300

    def setup_cache(self) -> None:
        X, y = make_dataset(100_000, 28)
        tc.RandomForestRegressor(random_state=0).fit(X[:8000], y[:8000]).save("forest")
        model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=1000, max_leaf_nodes=31)
        model.fit(X[:20_000], y[:20_000]).save("boosting")


class Export(_ExportBenchmark):
    def setup(self, name: str) -> None:
        self.model = tc.load(name)

    def time_to_onnx(self, name: str) -> None:
        self.model.to_onnx()

    def time_to_sql(self, name: str) -> None:
        self.model.to_sql(dialect="sqlite")

    def track_onnx_bytes(self, name: str) -> int:
        return self.model.to_onnx().ByteSize()

    def track_sql_bytes(self, name: str) -> int:
        return len(self.model.to_sql(dialect="sqlite"))


class OnnxRuntime(_ExportBenchmark):
    def setup(self, name: str) -> None:
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise NotImplementedError("onnxruntime is not installed") from error  # asv skips the benchmark
        self.X = make_dataset(10_000, 28, seed=1)[0].astype(np.float64)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(tc.load(name).to_onnx().SerializeToString(), options)

    def time_onnxruntime(self, name: str) -> None:
        self.session.run(None, {"X": self.X})
