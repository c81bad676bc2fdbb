"""The save method replaces a file atomically, respects permissions and symlinks, and writes only loadable models."""

import copy
import os
import pickle
import stat
from unittest.mock import Mock

import numpy as np
import pytest

import treecore as tc
from helpers.saved_models import make_fitted_model

requires_posix = pytest.mark.skipif(os.name == "nt", reason="The test needs POSIX permissions and symlinks.")


@pytest.fixture
def corrupt_model():
    """Return a tree that was modified after fit to predict -inf, which is invalid in a model file."""
    model = tc.CARTRegressor().fit([[0], [1]], [0, 1])
    model.tree_.values[1] = -np.inf
    return model


@pytest.mark.parametrize("function_name", ["fsync", "replace"])
@pytest.mark.parametrize("error_class", [OSError, KeyboardInterrupt])
def test_failed_save_keeps_existing_file_and_removes_temporary_file(
    function_name, error_class, model_path, monkeypatch
):
    model = make_fitted_model("CARTRegressor")
    model_path.write_bytes(b"old")
    monkeypatch.setattr(os, function_name, Mock(side_effect=error_class))
    with pytest.raises(error_class):
        model.save(model_path)
    assert [*model_path.parent.iterdir()] == [model_path]
    assert model_path.read_bytes() == b"old"


@requires_posix
def test_new_file_has_default_permissions(model_path):
    reference_path = model_path.with_name("reference")
    reference_path.write_bytes(b"")
    tc.CARTRegressor().save(model_path)
    assert model_path.stat().st_mode == reference_path.stat().st_mode


@requires_posix
def test_save_to_symlink_replaces_target_and_keeps_permissions(model_path):
    tc.CARTRegressor().save(model_path)
    model_path.chmod(0o640)
    link_path = model_path.with_name("link")
    link_path.symlink_to(model_path.name)
    tc.ID3Classifier().save(link_path)
    assert link_path.is_symlink()
    assert stat.S_IMODE(model_path.stat().st_mode) == 0o640
    assert isinstance(tc.load(model_path), tc.ID3Classifier)


def test_save_to_directory_raises(tmp_path):
    with pytest.raises(ValueError, match="directory or a device"):
        tc.CARTRegressor().save(tmp_path)


def test_save_rejects_corrupt_model_and_keeps_existing_file(corrupt_model, model_path):
    tc.CARTRegressor().fit([[0], [1]], [0, 1]).save(model_path)
    with pytest.raises(ValueError, match="modified after fit"):
        corrupt_model.save(model_path)
    assert tc.load(model_path).predict([[0]]) == 0


def test_pickle_of_corrupt_model_is_rejected_only_when_loaded(corrupt_model):
    content = pickle.dumps(corrupt_model)
    with pytest.raises(ValueError, match="not finite"):
        pickle.loads(content)


def test_deepcopy_does_not_validate_model(corrupt_model):
    assert copy.deepcopy(corrupt_model).predict([[0]]) == -np.inf
