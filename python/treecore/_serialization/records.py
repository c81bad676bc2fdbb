"""The part of a record that all estimators share: name, parameters, routing requests and public fitted attributes."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._data import scalars
from treecore._serialization.errors import create_version_error, require
from treecore._serialization.registry import ESTIMATOR_CLASSES
from treecore._serialization.value_codecs import get_type_name
from treecore._serialization.values import Record, ValueReader, ValueWriter

type Attributes = dict[str, Any]  # entries of an estimator's __dict__

# The public fitted attributes that are stored as plain values, in the order in which they are written.
_ATTRIBUTE_TYPES: dict[str, type] = {
    "classes_": np.ndarray,
    "n_outputs_": int,
    "n_features_in_": int,
    "feature_names_in_": np.ndarray,
    "ccp_alpha_": float,
    "n_estimators_": int,
    "params_": dict,
    "estimator_errors_": np.ndarray,
    "estimator_weights_": np.ndarray,
    "train_loss_": np.ndarray,
    "validation_loss_": np.ndarray,
    "oob_score_": float,
    "oob_importances_": np.ndarray,
    "oob_prediction_": np.ndarray,
    "oob_decision_function_": np.ndarray,
}


@dataclass(frozen=True)
class FitHeader:
    """The registered name and the public attributes of a fitted estimator, against which its "fit" is validated."""

    name: str
    attributes: Attributes

    @property
    def classes(self) -> NDArray[Any] | None:
        return self.attributes.get("classes_")

    @property
    def output_count(self) -> int:
        """The number of classes or targets."""
        return self.attributes["n_outputs_"] if self.classes is None else len(self.classes)

    def validate(self) -> None:
        expected_keys = {"classes_" if is_classifier(self.name) else "n_outputs_"}
        actual_keys = {"classes_", "n_outputs_"} & self.attributes.keys()
        require(actual_keys == expected_keys, f"classes_ or n_outputs_ does not match {self.name}")
        for key in {"classes_", "feature_names_in_"} & self.attributes.keys():
            require(self.attributes[key].ndim == 1, f"{key} is not one-dimensional")
        if self.classes is not None:
            require(None not in scalars.build_code_map(scalars.to_objects(self.classes, None)), "a class is missing")
        require(self.output_count > 0, "the model has no outputs")


def is_classifier(name: str) -> bool:
    return name.endswith("Classifier")


def write_record(
    writer: ValueWriter, name: str, attributes: Attributes, write_fit: Callable[[Attributes], Record | None]
) -> Record:
    """Return an estimator's record. `write_fit` returns the "fit" record, or None if the estimator is not fitted.

    Each attribute is removed from a copy of `attributes` as it is written, so only user-defined attributes remain.
    """
    remaining = dict(attributes)
    keys = [field.name for field in fields(ESTIMATOR_CLASSES[name]) if field.name in remaining]
    parameters = {key: writer.write_named(f"The parameter {key!r} of {name}", remaining.pop(key)) for key in keys}
    record: Record = {"estimator": name, "parameters": parameters}
    if get_type_name(remaining.get("_metadata_request")) == "sklearn.MetadataRequest":
        methods = vars(remaining.pop("_metadata_request"))
        record["requests"] = {key: dict(x.requests) for key, x in methods.items() if getattr(x, "requests", None)}
    if (fit := write_fit(remaining)) is not None:
        keys = [key for key, cls in _ATTRIBUTE_TYPES.items() if isinstance(remaining.get(key), cls)]
        record |= {"fit": fit, "attributes": {key: writer.write_named(key, remaining.pop(key)) for key in keys}}
    if remaining and writer.pickled_objects is not None:
        record["others"] = writer.write_pickled(remaining)
    return record


def read_record(reader: ValueReader, record: Record, read_fit: Callable[[Record, FitHeader], Attributes]) -> Attributes:
    """Return an estimator's instance attributes. `read_fit` returns those that come from the "fit" record."""
    name = record["estimator"]
    if (cls := ESTIMATOR_CLASSES.get(name)) is None:
        raise create_version_error(f"the estimator {name!r:.60}")
    if unknown := record["parameters"].keys() - {field.name for field in fields(cls)}:
        raise create_version_error(f"the parameter {min(unknown)!r:.60} of {name}")
    attributes: Attributes = vars(cls(**{key: reader.read_value(x) for key, x in record["parameters"].items()}))
    if "requests" in record and find_spec("sklearn"):  # only scikit-learn uses routing requests
        attributes["_metadata_request"] = _read_routing_requests(name, record["requests"])
    if "fit" in record:
        encoded = record["attributes"]
        if unknown := encoded.keys() - _ATTRIBUTE_TYPES.keys():
            raise create_version_error(f"the attribute {min(unknown)!r:.60}")
        public = {key: reader.read_field(encoded, key, _ATTRIBUTE_TYPES[key]) for key in encoded}
        attributes |= public | read_fit(record["fit"], FitHeader(name, public))
    return attributes | (reader.read_pickled(record["others"]) if "others" in record else {})


def _read_routing_requests(owner: str, record: Record) -> Any:
    from sklearn.utils.metadata_routing import MetadataRequest

    request = MetadataRequest(owner=owner)
    for method, aliases in record.items():
        for name, alias in aliases.items():
            vars(request)[method].add_request(param=name, alias=alias)
    return request
