"""This script writes the missing fixtures of the installed version's file format, and never overwrites a fixture.

Run `python -m files.write_fixtures` in the tests directory.
"""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
from distributed import Client

import treecore.dask
from helpers.saved_models import MODEL_NAMES, collect_outputs, make_dataset, make_fitted_model
from treecore._serialization.archive import FORMAT_VERSION


def make_fitted_dask_model(name):
    X, y = make_dataset()
    frame = dd.from_pandas(X.assign(target=y if name.endswith("Regressor") else y > 5), npartitions=2)
    model = getattr(treecore.dask, name)(n_estimators=2, max_depth=2, min_samples_leaf=3, random_state=0)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        return model.fit(frame[[*X]], frame["target"])


def write_fixture(path, make_model):
    """Write `make_model(path.stem)` to `path`, and its expected outputs to a JSON file with the same stem."""
    if path.exists():
        return
    model = make_model(path.stem)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".pickle":
        path.write_bytes(pickle.dumps(model, protocol=4))
    else:
        model.save(path)
    path.with_suffix(".json").write_text(json.dumps(collect_outputs(model)) + "\n", "utf-8")


if __name__ == "__main__":
    directory = Path(__file__).parent / f"format_{FORMAT_VERSION}"
    for name in MODEL_NAMES:
        write_fixture(directory / f"{name}.treecore", make_fitted_model)
        write_fixture(directory / "pickles" / f"{name}.pickle", make_fitted_model)
    for name in treecore.dask.__all__:
        write_fixture(directory / "dask_pickles" / f"{name}.pickle", make_fitted_dask_model)
