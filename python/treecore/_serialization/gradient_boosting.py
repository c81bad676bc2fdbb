"""The "fit" record of gradient boosting: the model, its objective, and the loss history that a warm start continues."""

from dataclasses import replace
from types import NoneType
from typing import Any

from treecore._display.mixin import BoostedTree
from treecore._model.boosting_state import CUSTOM_LOSS_NAME, LOG_LINK_LOSSES, BoostingState, create_boosting_link
from treecore._model.read_only import EstimatorList
from treecore._serialization.errors import create_version_error, require, require_field
from treecore._serialization.records import Attributes, FitHeader
from treecore._serialization.tree_models import read_model, write_model, write_modified_estimators
from treecore._serialization.trees import TreeReader
from treecore._serialization.values import Record, ValueWriter, is_uint

_LOSSES = {
    "GradientBoostingClassifier": ("log_loss", "exponential"),
    "GradientBoostingRegressor": ("squared_error", "absolute_error", "huber", "quantile", *LOG_LINK_LOSSES),
    "GradientBoostingRanker": ("lambdamart", "ranknet"),
}
_OBJECTIVE_TYPES: dict[str, tuple[type, ...]] = {
    "loss": (str,),
    "tweedie_power": (float, NoneType),
    "quantile": (float, tuple),
    "ndcg_gain": (str,),
    "monotonic_cst": (list, NoneType),
    "interaction_cst": (list,),
}


def write_gradient_boosting(writer: ValueWriter, state: BoostingState, attributes: Attributes) -> Record:
    fit = {
        "objective": {key: writer.write_value(value) for key, value in state.objective.items()},
        "has_offset": state.has_offset,
        "held_share": state.validation_fraction,
        "seed": writer.write_value(state.seed),
        "train_losses": writer.write_value(state.train_losses),
        "validation_losses": writer.write_value(state.validation_losses),
    }
    if state.custom_loss is not None:
        fit["own_loss"] = writer.write_pickled(state.custom_loss, "The model was fitted with a custom loss")
    estimators = attributes.pop("estimators_")
    trees = [getattr(estimator, "tree_", None) for estimator in estimators] if isinstance(estimators, list) else None
    if trees != state.model.ensemble.trees:
        fit["members"] = write_modified_estimators(writer, estimators)
    return fit | write_model(writer, state.model)


def read_gradient_boosting(reader: TreeReader, fit: Record, header: FitHeader) -> tuple[BoostingState, Attributes]:
    custom_loss = reader.read_pickled(fit["own_loss"]) if "own_loss" in fit else None
    objective = _read_objective(reader, fit["objective"], header.name, custom_loss is not None)
    output_count = _count_trees_per_iteration(header, objective)
    model = read_model(reader, fit, header, output_count)
    trees = [BoostedTree(tree, i % output_count, model.schema) for i, tree in enumerate(model.ensemble.trees)]
    require(all((x.tree_.outputs == x.output).all() for x in trees), "outputs.bin assigns a tree to the wrong output")
    state = BoostingState(
        model=replace(model, link=create_boosting_link(objective, header.classes, custom_loss)),
        objective=objective,
        custom_loss=custom_loss,
        has_offset=reader.read_field(fit, "has_offset", bool),
        validation_fraction=reader.read_field(fit, "held_share", float, NoneType),
        seed=reader.read_value(fit["seed"]),
        train_losses=reader.read_field(fit, "train_losses", list),
        validation_losses=reader.read_field(fit, "validation_losses", list),
    )
    require_field(is_uint(state.seed, 2**64 - 1), "seed", state.seed, "an unsigned 64-bit integer")
    iteration_count = header.attributes["n_estimators_"]
    require(iteration_count * output_count == len(trees), f"n_estimators_ is {iteration_count} for {len(trees)} trees")
    for key, types in (("train_losses", float), ("validation_losses", float | None)):
        losses = getattr(state, key)
        is_valid = len(losses) == iteration_count and all(isinstance(loss, types) for loss in losses)
        require_field(is_valid, key, losses, f"a list of {iteration_count} floats")
    return state, {"estimators_": reader.read_pickled(fit["members"]) if "members" in fit else EstimatorList(trees)}


def _read_objective(reader: TreeReader, record: Record, name: str, has_custom_loss: bool) -> dict[str, Any]:
    objective = {key: reader.read_field(record, key, *_OBJECTIVE_TYPES[key]) for key in record}
    loss = objective["loss"]
    if loss not in ((CUSTOM_LOSS_NAME,) if has_custom_loss else _LOSSES[name]):
        raise create_version_error(f"the loss {loss!r:.60}")
    quantile = objective.get("quantile")
    require((quantile is not None) == (loss == "quantile"), f"quantile is {quantile!r:.60} for the loss {loss!r}")
    if name == "GradientBoostingRanker":
        gain = objective.setdefault("ndcg_gain", "exponential")  # the only gain in format 1
        require_field(gain in ("exponential", "linear"), "ndcg_gain", gain, "'exponential' or 'linear'")
    return objective


def _count_trees_per_iteration(header: FitHeader, objective: dict[str, Any]) -> int:
    if header.classes is not None:
        class_count = len(header.classes)
        is_valid = class_count <= 2 or objective["loss"] != "exponential"
        require(is_valid, f"loss is 'exponential', but classes_ has {class_count} classes")
        return class_count if class_count > 2 else 1
    quantile = objective.get("quantile", 0.5)
    quantiles = quantile if isinstance(quantile, tuple) else (quantile,)
    are_fractions = all(type(value) is float and 0 < value < 1 for value in quantiles)
    require_field(quantiles and are_fractions, "quantile", quantile, "one or more floats in (0, 1)")
    require_field(header.output_count == 1, "n_outputs_", header.output_count, "1")
    return len(quantiles)
