"""Model files and pickles that earlier versions wrote still load, and give the outputs that were recorded then."""

import json
import pickle
from pathlib import Path

import pytest

import treecore as tc
from helpers.saved_models import MODEL_NAMES, collect_outputs, fit_model, save_and_load
from treecore._serialization.archive import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parent
MODEL_FILES = sorted(FIXTURE_DIRECTORY.glob("format_*/*.treecore"))
PICKLE_FILES = sorted(FIXTURE_DIRECTORY.glob("format_*/**/*.pickle"))
WARM_START_FILES = [path for path in MODEL_FILES if path.stem.startswith(("RandomForest", "GradientBoosting"))]


def format_fixture_id(path):
    return path.relative_to(FIXTURE_DIRECTORY).as_posix()


def test_every_estimator_has_fixture_in_current_format():
    expected = {name for name in tc.__all__ if hasattr(getattr(tc, name), "fit")}
    assert set(MODEL_NAMES) == expected
    assert {path.stem for path in FIXTURE_DIRECTORY.glob(f"format_{FORMAT_VERSION}/*.treecore")} == expected


@pytest.mark.parametrize("paths", [MODEL_FILES, PICKLE_FILES, WARM_START_FILES], ids=["files", "pickles", "warm start"])
def test_every_format_version_has_fixtures(paths):
    expected = {f"format_{version}" for version in range(1, FORMAT_VERSION + 1)}
    assert {path.relative_to(FIXTURE_DIRECTORY).parts[0] for path in paths} == expected


@pytest.mark.parametrize("fixture_path", MODEL_FILES + PICKLE_FILES, ids=format_fixture_id)
def test_fixture_reproduces_recorded_outputs(fixture_path, model_path):
    model = pickle.loads(fixture_path.read_bytes()) if fixture_path.suffix == ".pickle" else tc.load(fixture_path)
    expected = json.loads(fixture_path.with_suffix(".json").read_text("utf-8"))
    is_dask_fixture = fixture_path.parent.name == "dask_pickles"
    assert type(model).__name__ == fixture_path.stem
    assert type(model).__module__.startswith("treecore.dask") == is_dask_fixture
    assert collect_outputs(model) == expected
    assert collect_outputs(save_and_load(model, model_path)) == expected


@pytest.mark.parametrize("fixture_path", WARM_START_FILES, ids=format_fixture_id)
def test_warm_start_from_fixture_appends_trees(fixture_path):
    model = tc.load(fixture_path)
    original_trees = [estimator.to_text() for estimator in model.estimators_]
    fit_model(model.set_params(warm_start=True, n_estimators=4))
    assert 0 < len(original_trees) < len(model.estimators_)
    assert [estimator.to_text() for estimator in model.estimators_[: len(original_trees)]] == original_trees
