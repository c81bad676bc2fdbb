"""Every estimator has a flat class hierarchy, a complete docstring, and a consistent fitted state."""

import copy
import re

import numpy as np
import pytest

import treecore as tc
from helpers.samples import ESTIMATOR_NAMES, make_small_estimator

MAX_MRO_LENGTH = 7  # This includes the class itself, but not `object`.


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_class_hierarchy_is_flat(name):
    classes = getattr(tc, name).__mro__[:-1]
    assert len(classes) <= MAX_MRO_LENGTH
    mixins = [cls for cls in classes if cls.__name__.endswith("Mixin")]
    assert [mixin for mixin in mixins if mixin.__bases__ != (object,)] == []


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_docstring_documents_every_parameter_with_its_default(name):
    parameter_section = getattr(tc, name).__doc__.partition("Attributes\n")[0]
    type_descriptions = dict(re.findall(r"^(\w+) : (.*)$", parameter_section, re.MULTILINE))
    assert type_descriptions.keys() == make_small_estimator(name).get_params(deep=False).keys()
    names_without_default = {key for key, description in type_descriptions.items() if "default=" not in description}
    assert names_without_default <= {"estimators"}  # The voting estimators require this parameter.


def test_assigned_class_labels_apply_to_predictions_and_exports():
    model = tc.CARTClassifier().fit([[0], [1]], [0, 1])
    model.classes_ = np.array(["low", "high"])
    assert model.predict([[1]]).tolist() == ["high"]
    assert "high" in model.to_text()
    assert "'high'" in model.to_sql(dialect="sqlite")


def test_calibrating_shallow_copy_does_not_calibrate_original():
    model = tc.BoostingTreeRegressor().fit([[0], [1]], [10, 20])
    copy.copy(model).calibrate([[0]] * 9, range(9))
    with pytest.raises(ValueError, match="not calibrated"):
        model.predict_interval([[0]])
