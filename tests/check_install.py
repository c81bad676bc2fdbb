"""This script checks an installed treecore, using only its required dependencies. It runs from any directory."""

import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import narwhals  # noqa: F401 (treecore imports this dependency only for dataframe input)
import numpy as np

import treecore as tc

package_directory = Path(tc.__file__).parent
for name in ["py.typed", "cython_api.pxd", "include/treecore/cython_api.pxd", "include/treecore.h"]:
    assert (package_directory / name).is_file(), f"{name} is not installed."
source_directory = Path(__file__).parents[1] / "python/treecore"
expected_stubs = {path.relative_to(source_directory) for path in source_directory.rglob("*.pyi")}
actual_stubs = {path.relative_to(package_directory) for path in package_directory.rglob("*.pyi")}
assert expected_stubs, f"{source_directory} contains no type stubs."
assert actual_stubs == expected_stubs, f"These type stubs are missing or unexpected: {actual_stubs ^ expected_stubs}."

rng = np.random.default_rng(0)
X = rng.normal(size=(6000, 4))
X[:, 3] = rng.integers(0, 4, len(X))
y = np.where((X[:, 0] > 0) & (X[:, 3] != 2), "yes", "no")
X[::9, 1] = np.nan
estimator_classes = [tc.CARTClassifier, tc.C45Classifier, tc.RandomForestClassifier, tc.GradientBoostingClassifier]
with tempfile.TemporaryDirectory() as directory:
    model_path = Path(directory, "model.treecore")
    for estimator_class in estimator_classes:
        estimator_class(categorical_features=[3], random_state=0).fit(X[:5000], y[:5000]).save(model_path)
        accuracy = tc.load(model_path).score(X[5000:], y[5000:])
        assert accuracy > 0.99, f"{estimator_class.__name__} has a test accuracy of {accuracy}."

versions = ", ".join(f"{name} {version(name)}" for name in ["treecore", "numpy", "narwhals", "tqdm"])
print(f"{versions} work on Python {platform.python_version()}, {platform.machine()} ({tc.instruction_set})")
