"""These fixtures seed the random generators and parametrize tests over groups of estimators."""

from functools import partial

import numpy as np
import pytest

import treecore

if not hasattr(treecore, "instruction_set"):
    pytest.exit("treecore is not installed (this import found the Cython sources). Run `make test`.")

from helpers.samples import CLASSIFIERS, ENSEMBLES, ESTIMATOR_NAMES, REGRESSORS, make_small_estimator


def pytest_report_header():
    return f"treecore: {treecore.instruction_set} kernels from {treecore.__file__}"


@pytest.fixture(autouse=True)
def _seed_numpy():
    """Seed the global generator: a model without a random_state takes its seed from it."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=REGRESSORS)
def regressor_class(request):
    """Return each regressor class whose trees do not depend on row or feature sampling."""
    return request.param


@pytest.fixture(params=CLASSIFIERS)
def classifier_class(request):
    """Return each classifier class whose trees do not depend on row or feature sampling."""
    return request.param


@pytest.fixture(params=REGRESSORS + CLASSIFIERS)
def estimator_class(request):
    """Return each class of the `regressor_class` and `classifier_class` fixtures."""
    return request.param


@pytest.fixture(params=ENSEMBLES.values(), ids=ENSEMBLES)
def make_ensemble(request):
    """Return a factory for each forest, bagging, AdaBoost and voting ensemble."""
    return request.param


@pytest.fixture(params=[treecore.CARTClassifier, treecore.ID3Classifier, treecore.C45Classifier])
def tree_classifier_class(request):
    """Return each classifier class that fits a single tree."""
    return request.param


@pytest.fixture(params=ESTIMATOR_NAMES)
def make_estimator(request):
    """Return a factory for a small, seeded instance of each public estimator."""
    return partial(make_small_estimator, request.param)


@pytest.fixture
def many_cpus(monkeypatch):
    """Allow n_jobs to start more threads than the machine has CPUs."""
    monkeypatch.setattr("treecore._utils.parallel.count_usable_cpus", lambda: 16)
