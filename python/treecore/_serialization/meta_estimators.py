"""The "fit" record of an ensemble of whole estimators: voting, and bagging of anything other than single trees."""

import math
from collections.abc import Sized
from typing import Any

import numpy as np

from treecore._model.state import BaggingState, NamedEstimators, VotingState
from treecore._serialization.errors import require, require_field
from treecore._serialization.records import Attributes, FitHeader
from treecore._serialization.values import Record, ValueReader, ValueWriter


def write_bagging(writer: ValueWriter, state: BaggingState, attributes: Attributes) -> Record:
    records = writer.write_named("A sub-estimator", attributes.pop("estimators_"))
    return {"members": records, "by_vote": bool(state.uses_votes)}


def read_bagging(reader: ValueReader, fit: Record, header: FitHeader) -> tuple[BaggingState, Attributes]:
    uses_votes = reader.read_field(fit, "by_vote", bool)
    require_field(not uses_votes or header.classes is not None, "by_vote", uses_votes, "false in a regressor")
    return BaggingState(uses_votes=uses_votes), {"estimators_": _read_sub_estimators(reader, fit, header)}


def write_voting(writer: ValueWriter, state: VotingState, attributes: Attributes) -> Record:
    estimators, named_estimators = attributes.pop("estimators_"), attributes.pop("named_estimators_")
    fit = {"members": writer.write_named("A sub-estimator", estimators)}
    if [*map(id, estimators)] == [*map(id, named_estimators.values())]:
        fit["names"] = writer.write_value([*named_estimators])
    else:
        fit["names"] = writer.write_pickled(dict(named_estimators), "estimators_ was changed after fit")
    fit |= {"weights": writer.write_value(np.array(state.weights, np.float64)), "voting": state.voting}
    if "classes_" in attributes:
        fit["reject_label"] = writer.write_named("reject_label", state.reject_label)
    return fit


def read_voting(reader: ValueReader, fit: Record, header: FitHeader) -> tuple[VotingState, Attributes]:
    estimators = _read_sub_estimators(reader, fit, header)
    weights = reader.read_vector(fit, "weights", "f8", len(estimators))
    is_valid = weights.min() >= 0 and 0 < weights.max() < math.inf
    require_field(is_valid, "weights", weights.tolist(), "finite, non-negative and not all zero")
    voting_rules = ("soft",) if header.classes is None else ("soft", "plurality", "majority")
    require_field(fit["voting"] in voting_rules, "voting", fit["voting"], f"one of {voting_rules}")
    label = None if header.classes is None else reader.read_value(fit["reject_label"])
    is_scalar = isinstance(label, str | bytes | dict | set | frozenset) or not isinstance(label, Sized)
    require_field(is_scalar or getattr(label, "ndim", 1) == 0, "reject_label", label, "a scalar")
    names = reader.read_field(fit, "names", list, dict)
    named_estimators = NamedEstimators(names if isinstance(names, dict) else zip(names, estimators, strict=True))
    state = VotingState(weights=weights.tolist(), voting=fit["voting"], reject_label=label)
    return state, {"estimators_": estimators, "named_estimators_": named_estimators}


def _read_sub_estimators(reader: ValueReader, fit: Record, header: FitHeader) -> list[Any]:
    estimators = reader.read_field(fit, "members", list)
    require(estimators, "members is empty")
    for index, (encoded, estimator) in enumerate(zip(fit["members"], estimators, strict=True)):
        if "pickled" not in encoded:
            require("fit" in encoded["estimator"], f"members[{index}] is not fitted")
            if header.classes is None:
                actual, expected = estimator.n_outputs_, header.output_count
                require_field(actual == expected, f"n_outputs_ of members[{index}]", actual, str(expected))
            else:
                require_field(hasattr(estimator, "classes_"), f"members[{index}]", estimator, "a classifier")
    return [*estimators]
