"""The serialization tests share this fixture."""

import pytest


@pytest.fixture
def model_path(tmp_path):
    """Return the path of a model file in an empty directory."""
    return tmp_path / "model.treecore"
