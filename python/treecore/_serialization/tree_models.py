"""The "fit" record of a FittedTreeModel, of a single tree, and of an ensemble whose sub-estimators are single trees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treecore._model.ensemble import Ensemble
from treecore._model.fitted_model import IDENTITY_LINK, FittedTreeModel, create_adaboost_link
from treecore._model.read_only import EstimatorList
from treecore._model.state import STATE_ATTRIBUTE, DecisionTreeState, TreeModelState, get_fitted_state
from treecore._serialization.errors import require, require_field
from treecore._serialization.records import Attributes, FitHeader, is_classifier, read_record, write_record
from treecore._serialization.registry import FAMILIES, create_estimator, is_registered
from treecore._serialization.schemas import read_schema, write_schema
from treecore._serialization.tree_validation import TreeBounds, validate_trees
from treecore._serialization.trees import TreeReader, write_trees
from treecore._serialization.values import Record, ValueReader, ValueWriter
from treecore._utils.arrays import FloatArray
from treecore._utils.lazy_sequence import LazySequence
from treecore.tree import Tree

# The public attributes that a sub-estimator shares with its ensemble. They are stored once.
_SHARED_ATTRIBUTES = ("classes_", "n_outputs_", "n_features_in_", "feature_names_in_")


def write_model(writer: ValueWriter, model: FittedTreeModel) -> Record:
    ensemble = model.ensemble
    trees = ensemble.trees.sources if isinstance(ensemble.trees, LazySequence) else ensemble.trees
    return {
        "schema": write_schema(writer, model.schema),
        "trees": write_trees(writer, trees),
        "start": writer.write_value(ensemble.base_scores),
        "divisor": writer.write_value(ensemble.divisor),
        "votes": writer.write_value(ensemble.vote_weights),
        "tie_order": writer.write_value(None if ensemble.tie_order is None else ensemble.tie_order.astype(np.int64)),
    }


def read_model(reader: TreeReader, fit: Record, header: FitHeader, output_count: int) -> FittedTreeModel:
    """Return a validated model with the identity link. A forest's trees may still be packed."""
    family = FAMILIES[header.name]
    has_probabilities = header.classes is not None and family != "gradient_boosting"
    schema = read_schema(reader, fit["schema"])
    trees: Sequence[Any] = reader.read_trees(*fit["trees"])
    base_scores = reader.read_vector(fit, "start", "f8", output_count)
    divisor = reader.read_field(fit, "divisor", int, float)
    require_field(1 <= divisor <= len(trees), "divisor", divisor, "from 1 to the number of trees")
    votes = reader.read_vector(fit, "votes", "f8", len(trees), optional=True)
    require(votes is None or (has_probabilities and votes.min() >= 0), "votes is invalid for this model")
    tie_order = reader.read_vector(fit, "tie_order", "i8", output_count, optional=True)
    require(tie_order is None or (np.sort(tie_order) == range(output_count)).all(), "tie_order is not a permutation")
    require(family == "forest" or all(isinstance(tree, Tree) for tree in trees), "a tree outside a forest is packed")
    validate_trees(trees, TreeBounds(schema.category_counts, output_count, has_probabilities))
    ensemble = Ensemble(trees, base_scores, len(schema.features), tie_order, divisor, votes)
    return FittedTreeModel(schema, ensemble, IDENTITY_LINK, header.classes, header.name)


def write_decision_tree(writer: ValueWriter, state: DecisionTreeState, attributes: Attributes) -> Record:
    attributes.pop("tree_", None)
    return write_model(writer, state.model) | _write_pruning_fields(writer, state)


def read_decision_tree(reader: TreeReader, fit: Record, header: FitHeader) -> tuple[DecisionTreeState, Attributes]:
    model = read_model(reader, fit, header, header.output_count)
    require(len(model.ensemble.trees) == 1 and fit["votes"] is None, "a single tree has several trees, or votes")
    return _read_decision_tree_state(reader, fit, model), {"tree_": model.ensemble.trees[0]}


def _write_pruning_fields(writer: ValueWriter, state: DecisionTreeState) -> Record:
    """Return the fields that define the validation loss of `prune`."""
    record = {"criterion": state.criterion, "class_weights": writer.write_value(state.class_weights)}
    return record | write_target_scales(writer, state.target_scales)


def _read_decision_tree_state(reader: ValueReader, fit: Record, model: FittedTreeModel) -> DecisionTreeState:
    criteria = ("squared_error", "absolute_error", "poisson") if model.classes is None else ("gini", "entropy")
    require_field(fit["criterion"] in criteria, "criterion", fit["criterion"], f"one of {criteria}")
    class_count = 0 if model.classes is None else len(model.classes)
    weights = reader.read_vector(fit, "class_weights", "f8", class_count, optional=True)
    scales = read_target_scales(reader, fit, model)
    return DecisionTreeState(model=model, criterion=fit["criterion"], class_weights=weights, target_scales=scales)


def write_target_scales(writer: ValueWriter, scales: FloatArray | None) -> Record:
    return {} if scales is None else {"target_scales": writer.write_value(scales)}


def read_target_scales(reader: ValueReader, record: Record, model: FittedTreeModel) -> FloatArray | None:
    if "target_scales" not in record:
        return None
    scales: FloatArray = reader.read_vector(record, "target_scales", "f8", model.ensemble.output_count)
    require(model.classes is None and ((scales > 0) & np.isfinite(scales)).all(), "target_scales is invalid")
    return scales


def write_tree_ensemble(writer: ValueWriter, state: TreeModelState, attributes: Attributes) -> Record:
    estimators = attributes.pop("estimators_")
    if not _are_estimators_of(estimators, state.model):
        return {"members": write_modified_estimators(writer, estimators)} | write_model(writer, state.model)
    return {"members": [write_sub_estimator(writer, x) for x in estimators]} | write_model(writer, state.model)


def read_tree_ensemble(reader: TreeReader, fit: Record, header: FitHeader) -> tuple[TreeModelState, Attributes]:
    model = read_model(reader, fit, header, header.output_count)
    if header.name == "AdaBoostClassifier":
        model = replace(model, link=create_adaboost_link(header.output_count))
    if type(fit["members"]) is dict:
        estimators = reader.read_pickled(fit["members"])
    else:
        pairs = zip(fit["members"], model.ensemble.trees, strict=True)
        estimators = EstimatorList(read_sub_estimator(reader, record, header, model, tree) for record, tree in pairs)
    return TreeModelState(model=model), {"estimators_": estimators}


def write_modified_estimators(writer: ValueWriter, estimators: Any) -> Record:
    """Return a pickle reference to an `estimators_` that cannot be rebuilt from the model, or raise TypeError."""
    return writer.write_pickled(estimators, "estimators_ was changed after fit, or contains a subclass")


def _are_estimators_of(estimators: Any, model: FittedTreeModel) -> bool:
    """Return whether `estimators` are public single trees with exactly the trees, schema and classes of `model`."""
    if not isinstance(estimators, list) or len(estimators) != len(model.ensemble.trees):
        return False
    return all(
        is_registered(type(estimator))
        and isinstance(state := get_fitted_state(estimator), DecisionTreeState)
        and estimator.tree_ is tree
        and state.model.schema is model.schema
        and state.model.classes is model.classes
        for estimator, tree in zip(estimators, model.ensemble.trees, strict=True)
    )


def write_sub_estimator(writer: ValueWriter, estimator: Any) -> Record:
    """Return the record of a single tree in an ensemble, omitting the data that the ensemble's record stores."""

    def write_fit(attributes: Attributes) -> Record:
        for key in (*_SHARED_ATTRIBUTES, "tree_"):
            attributes.pop(key, None)
        return _write_pruning_fields(writer, attributes.pop(STATE_ATTRIBUTE))

    return write_record(writer, type(estimator).__name__, vars(estimator), write_fit)


def read_sub_estimator(
    reader: ValueReader, record: Record, owner: FitHeader, owner_model: FittedTreeModel, tree: Tree | None
) -> Any:
    """Return a single tree estimator of the ensemble `owner`. `tree` is None for a forest's template estimator."""

    def read_fit(fit: Record, header: FitHeader) -> Attributes:
        is_valid = FAMILIES[header.name] == "single_tree" and is_classifier(header.name) == is_classifier(owner.name)
        require(is_valid and header.attributes.keys() <= {"ccp_alpha_"}, "a sub-estimator has the wrong type")
        ensemble = Ensemble([tree] if tree else [], np.zeros(owner.output_count), owner_model.ensemble.feature_count)
        model = FittedTreeModel(owner_model.schema, ensemble, IDENTITY_LINK, owner.classes, header.name)
        shared = {key: owner.attributes[key] for key in _SHARED_ATTRIBUTES if key in owner.attributes}
        return shared | {"tree_": tree, STATE_ATTRIBUTE: _read_decision_tree_state(reader, fit, model)}

    require("fit" in record, "a sub-estimator is not fitted")
    return create_estimator(record["estimator"], read_record(reader, record, read_fit))
