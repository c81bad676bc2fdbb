"""Validation of the `monotonic_cst` and `interaction_cst` parameters, and their conversion to feature indices."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._data.schema import CategoricalFeature, Schema, find_column_indices
from treecore._utils.validation import UNLIMITED

_MAX_FEATURES_PER_PATH = {None: UNLIMITED, "no_interactions": 1, "pairwise": 2}


def resolve_monotonic_constraints(monotonic_cst: Any, schema: Schema) -> NDArray[np.int8] | None:
    """Return 1, -1 or 0 for each feature, or None if no feature is constrained."""
    if monotonic_cst is None:
        return None
    keys = schema.column_keys
    if hasattr(monotonic_cst, "items"):
        features = find_column_indices([*monotonic_cst.keys()], keys, "monotonic_cst")
        values = [value for _, value in monotonic_cst.items()]
    elif is_list_like(monotonic_cst) and len(monotonic_cst) == len(keys):
        features = [*range(len(keys))]
        values = [*monotonic_cst]
    else:
        raise ValueError(
            f"monotonic_cst is {monotonic_cst!r}. Pass a dict keyed by column, or a list for all {len(keys)} columns."
        )
    constraints = np.zeros(len(keys), np.int8)
    for feature, value in zip(features, values, strict=True):
        if not isinstance(value, Real) or value not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst is {value!r} for column {keys[feature]!r}. Use 1, -1 or 0.")
        if value and isinstance(schema.features[feature], CategoricalFeature):
            raise ValueError(
                f"monotonic_cst constrains column {keys[feature]!r}, which is an unordered categorical feature. "
                "Convert it to numbers or to an ordered categorical dtype, and do not list it in categorical_features."
            )
        constraints[feature] = int(float(value))
    return constraints if constraints.any() else None


def resolve_interaction_constraints(interaction_cst: Any, schema: Schema) -> tuple[list[list[int]], int]:
    """Return the interaction groups, and the maximum number of distinct features on a root-to-leaf path.

    If there are groups, one of them must contain all features of a path. The last group holds the unlisted features.
    """
    if isinstance(interaction_cst, str | None) and interaction_cst in _MAX_FEATURES_PER_PATH:
        return [], _MAX_FEATURES_PER_PATH[interaction_cst]
    if not (is_list_like(interaction_cst) and all(map(is_list_like, interaction_cst))):
        raise ValueError(
            f"interaction_cst is {interaction_cst!r}. Pass 'pairwise', 'no_interactions' or lists of columns."
        )
    groups = [find_column_indices(group, schema.column_keys, "interaction_cst") for group in interaction_cst]
    return [*groups, [*set(range(len(schema.features))).difference(*groups)]], UNLIMITED


def normalize_constraints(monotonic_cst: Any, interaction_cst: Any, schema: Schema) -> dict[str, Any]:
    """Return both parameters in a canonical form, in which equivalent constraints compare equal."""
    monotonic_constraints = resolve_monotonic_constraints(monotonic_cst, schema)
    groups, max_features_per_path = resolve_interaction_constraints(interaction_cst, schema)
    return {
        "monotonic_cst": None if monotonic_constraints is None else monotonic_constraints.tolist(),
        "interaction_cst": [max_features_per_path, *sorted(map(sorted, groups))],
    }


def is_list_like(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0
