"""The same seed gives bitwise identical models for every thread count and instruction set."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treecore as tc
from helpers import samples
from treecore._core.runtime.cpu import has_avx2


@pytest.fixture(scope="module")
def single_thread_hashes():
    return samples.hash_kernel_fits(n_jobs=1)


@pytest.mark.parametrize("n_jobs", [2, 3, 7])
def test_models_do_not_depend_on_thread_count(single_thread_hashes, many_cpus, n_jobs):
    assert samples.hash_kernel_fits(n_jobs) == single_thread_hashes


@pytest.mark.parametrize("requested_instruction_set", ["auto", "baseline"])
def test_models_do_not_depend_on_instruction_set(single_thread_hashes, requested_instruction_set):
    script = (
        "import sys, treecore\n"
        "from helpers import samples\n"
        "paths = [getattr(module, '__file__', None) or '' for module in sys.modules.values()]\n"
        "print(treecore.instruction_set, any('avx2' in path for path in paths), *samples.hash_kernel_fits(2))"
    )
    environment = os.environ | {"TREECORE_INSTRUCTION_SET": requested_instruction_set}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(samples.__file__).parents[1], env=environment, text=True
    )
    selected_instruction_set, has_avx2_modules, *hashes = output.split()
    expects_avx2 = requested_instruction_set == "auto" and bool(has_avx2())
    assert selected_instruction_set == ("avx2" if expects_avx2 else "baseline")
    assert has_avx2_modules == str(expects_avx2)
    assert hashes == single_thread_hashes


@pytest.mark.parametrize(
    ("make_seeds", "params", "expected_model_count"),
    [
        pytest.param(lambda: [0, 1, None], {}, 1, id="no sampling"),
        pytest.param(lambda: [0, 0, 1], {"max_features": 2}, 2, id="integer seeds"),
        pytest.param(
            lambda: [np.random.default_rng(5), np.random.default_rng(5)], {"max_features": 2}, 1, id="equal generators"
        ),
    ],
)
@pytest.mark.parametrize("estimator_class", [tc.CARTRegressor, tc.GradientBoostingRegressor])
def test_random_state_affects_model_only_through_sampling(
    rng, estimator_class, make_seeds, params, expected_model_count
):
    X, y, _ = samples.make_mixed_dataset(rng, 500)
    models = [samples.disable_tuning(estimator_class(random_state=seed, **params)) for seed in make_seeds()]
    assert len({samples.hash_model(model.fit(X, y), X) for model in models}) == expected_model_count


def test_unknown_instruction_set_fails_import(tmp_path):
    environment = os.environ | {"TREECORE_INSTRUCTION_SET": "avx9"}
    process = subprocess.run(
        [sys.executable, "-c", "import treecore"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 1
    assert "ValueError: TREECORE_INSTRUCTION_SET is 'avx9'" in process.stderr
