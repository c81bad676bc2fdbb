"""A user's Cython extension and the documented examples build and run against the installed package."""

import runpy
import subprocess
import sys
from pathlib import Path

import Cython
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treecore
from helpers.extensions import build_extension
from treecore import cython_api, kernels

REPOSITORY_ROOT = Path(__file__).parents[3]
CLIENT_SOURCE = Path(__file__).with_name("api_client.pyx")
OPENMP_FLAGS = ["-fopenmp"] if sys.platform == "linux" else []
BAD_ARGUMENT = -1


@pytest.fixture(scope="module", params=["c", "c++"])
def client(request, tmp_path_factory):
    """Return the client extension, compiled in each language under a different module name."""
    source_path = tmp_path_factory.mktemp("source") / f"api_client_{request.param.replace('+', 'p')}.pyx"
    CLIENT_SOURCE.copy(source_path)
    return build_extension(source_path, tmp_path_factory.mktemp("build"), language=request.param, flags=OPENMP_FLAGS)


@pytest.fixture
def dataset(rng):
    X = np.asfortranarray(rng.normal(size=(3000, 4)))
    y = (X[:, 1] + rng.normal(size=3000) > 0).astype(float)
    return X, y


def test_threshold_scan_matches_python_api(client, dataset):
    X, y = dataset
    expected = [kernels.scan_thresholds(x, y, "entropy").threshold for x in X.T]
    assert client.find_entropy_thresholds(X, y).tolist() == expected


def test_binning_matches_python_api(client, dataset):
    X, _ = dataset
    assert_array_equal(client.bin_features(X), kernels.bin_values(X, kernels.find_edges(X)))


def test_class_histogram_split_matches_python_api(client, dataset):
    X, y = dataset
    bins = client.bin_features(X)
    expected = kernels.best_split(kernels.class_histogram(bins, y, 2), "gini")
    assert client.find_gini_split(bins, y.astype(np.intp)) == expected._asdict()


def test_boosting_kernels_match_python_api(client, dataset):
    X, y = dataset
    bins = client.bin_features(X)
    raw, split = client.update_rows_and_split_complement(bins, y, np.arange(0, 3000, 3), 0.5)
    assert_array_equal(raw, np.tile([0.5, 0, 0], 1000))
    histogram = kernels.gradient_histogram(bins, *kernels.compute_gradients(y, raw, "log_loss"), rows=raw == 0)
    assert split == pytest.approx(kernels.best_split(histogram, "squared_error")._asdict())


def test_invalid_arguments_return_bad_argument_status(client):
    statuses = client.call_with_invalid_arguments()
    assert set(statuses.values()) == {BAD_ARGUMENT}, statuses


def test_include_directory_provides_declarations_under_build_isolation(tmp_path):
    """The script removes treecore from sys.path, as build isolation does."""
    removed_paths = [str(Path(package.__file__).parents[1]) for package in (treecore, Cython)]
    script = (
        "import sys, cython; from Cython.Compiler.Main import main;"
        f"sys.path = [path for path in sys.path if path not in {removed_paths}];"
        "main(command_line=1)"
    )
    (tmp_path / "isolated.pyx").write_text("from treecore.cython_api cimport best_split\n")
    command = [sys.executable, "-c", script, "-3", "isolated.pyx"]

    without_include = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert without_include.returncode != 0
    assert "cython_api.pxd' not found" in without_include.stderr

    with_include = subprocess.run([*command, "-I", treecore.get_include()], cwd=tmp_path)
    assert with_include.returncode == 0


def test_cython_api_uses_selected_instruction_set():
    is_avx2_build = Path(cython_api.__file__).parent.name == "avx2"
    assert is_avx2_build == (treecore.instruction_set == "avx2")


def test_custom_boosting_example_is_accurate_and_prints_rules(capsys):
    example = runpy.run_path(str(REPOSITORY_ROOT / "examples/custom_boosting.py"))
    accuracy = example["main"]()
    assert accuracy > 0.95
    assert " if x" in capsys.readouterr().out


def test_documented_cython_example_finds_threshold(tmp_path, tmp_path_factory):
    page = (REPOSITORY_ROOT / "docs/kernels.md").read_text("utf-8")
    source_path = tmp_path / "documented_example.pyx"
    source_path.write_text(page.split("```cython\n")[1].split("```")[0])
    example = build_extension(source_path, tmp_path_factory.mktemp("build"))
    assert example.best_threshold(np.arange(4.0), np.array([0.0, 0, 0, 9])) == 2.5
