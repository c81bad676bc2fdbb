"""Encodes whole estimators, which may be nested as values, and dispatches their fitted state by family."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, override

import numpy as np

from treecore._model.state import STATE_ATTRIBUTE, FittedState, TreeModelState
from treecore._serialization import forests, gradient_boosting, meta_estimators, tree_models
from treecore._serialization.errors import require
from treecore._serialization.records import Attributes, FitHeader, read_record, write_record
from treecore._serialization.registry import FAMILIES, create_estimator, is_registered
from treecore._serialization.trees import TreeReader
from treecore._serialization.values import Record, ValueWriter

# A writer returns the "fit" record of a state, and removes the public attributes that the record covers, such as
# estimators_, from the dict. A reader returns the state and those attributes.
type _FitWriter = Callable[[ValueWriter, Any, Attributes], Record]
type _FitReader = Callable[[TreeReader, Record, FitHeader], tuple[FittedState, Attributes]]

_FIT_CODECS: dict[str, tuple[_FitWriter, _FitReader]] = {
    "single_tree": (tree_models.write_decision_tree, tree_models.read_decision_tree),
    "tree_ensemble": (tree_models.write_tree_ensemble, tree_models.read_tree_ensemble),
    "forest": (forests.write_forest, forests.read_forest),
    "gradient_boosting": (gradient_boosting.write_gradient_boosting, gradient_boosting.read_gradient_boosting),
    "bagging": (meta_estimators.write_bagging, meta_estimators.read_bagging),
    "voting": (meta_estimators.write_voting, meta_estimators.read_voting),
}


def _get_fit_codec(name: str, has_trees: bool) -> tuple[_FitWriter, _FitReader]:
    """Return the writer and reader for the estimator `name`. Bagging of single trees is stored as a tree ensemble."""
    return _FIT_CODECS["tree_ensemble" if FAMILIES[name] == "bagging" and has_trees else FAMILIES[name]]


class EstimatorWriter(ValueWriter):
    def write_estimator(self, name: str, attributes: Attributes) -> Record:
        """Return the record of the public estimator `name` with these instance attributes."""
        return write_record(self, name, attributes, lambda remaining: self._write_fit(name, remaining))

    def _write_fit(self, name: str, attributes: Attributes) -> Record | None:
        state = attributes.get(STATE_ATTRIBUTE)
        # A forest's template estimator has no trees. Its state is left in `attributes`, for pickle.
        if state is None or (isinstance(state, TreeModelState) and not state.model.ensemble.trees):
            return None
        scores = attributes.pop(STATE_ATTRIBUTE).get_calibration_scores()
        calibration = {} if scores is None else {"scores": self.write_value(scores)}
        write_fit, _ = _get_fit_codec(name, isinstance(state, TreeModelState))
        return write_fit(self, state, attributes) | calibration

    @override
    def write_compound(self, value: Any) -> Any:
        if is_registered(type(value)):
            return {"estimator": self.write_estimator(type(value).__name__, vars(value))}
        return super().write_compound(value)


class EstimatorReader(TreeReader):
    def read_estimator(self, record: Record, subclass_name: str | None = None) -> Attributes:
        """Return the instance attributes of the estimator that `record` describes."""
        return read_record(self, record, lambda fit, header: self._read_fit(fit, header, subclass_name))

    def _read_fit(self, fit: Record, header: FitHeader, subclass_name: str | None) -> Attributes:
        header.validate()
        _, read_fit = _get_fit_codec(header.name, "trees" in fit)
        state, attributes = read_fit(self, fit, header)
        if subclass_name and isinstance(state, TreeModelState):
            state = replace(state, model=replace(state.model, estimator_name=subclass_name))
        if "scores" in fit:
            scores = self.read_field(fit, "scores", np.ndarray)
            is_valid = scores.dtype == np.float64 and scores.ndim == 3 and (scores[:-1] <= scores[1:]).all()
            require(is_valid, "the calibration scores are not a sorted float64 array")
            state = replace(state, calibration_scores=scores)
        return attributes | {STATE_ATTRIBUTE: state}

    @override
    def _read_tagged(self, tag: str, content: Any) -> Any:
        if tag == "estimator":
            return create_estimator(content["estimator"], self.read_estimator(content))
        return super()._read_tagged(tag, content)
