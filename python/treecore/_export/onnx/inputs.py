"""The names and dtypes of the inputs of an ONNX model, and the conversion of a table to those inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import MISSING_CODE
from treecore._data.schema import OrdinalFeature, Schema
from treecore._export.features import ExportFeature, ExportType, describe_features

MATRIX_NAME = "X"  # the name of the single input of a model that was fitted on a numeric array


class ColumnInput(NamedTuple):
    """The graph input for one feature."""

    feature: ExportFeature
    name: str
    dtype: Any
    mask_name: str | None  # the boolean input that marks missing values, if `dtype` has no NaN


def has_matrix_input(schema: Schema) -> bool:
    """Return whether the graph has a single matrix as its input, instead of one vector for each column."""
    return schema.names is None and all(
        schema.features[feature.index] is None or feature.type in (ExportType.NUMBER, ExportType.BOOLEAN)
        for feature in describe_features(schema)
    )


def list_column_inputs(features: list[ExportFeature]) -> list[ColumnInput]:
    """Return an input for each feature that ONNX has a type for.

    Features that no split uses are included, so that another fit on the same table has the same inputs.
    """
    features = [feature for feature in features if feature.type not in (None, ExportType.BYTES)]
    used_names: set[str] = set()
    names = [reserve_name(feature.name, used_names) for feature in features]
    inputs = []
    for feature, name in zip(features, names, strict=True):
        dtype = object if feature.type is ExportType.TEXT else np.int64 if feature.type is ExportType.INTEGER else float
        mask_name = None if dtype is float else reserve_name(f"{name} is missing", used_names)
        inputs.append(ColumnInput(feature, name, dtype, mask_name))
    return inputs


def reserve_name(name: str, used_names: set[str]) -> str:
    """Return `name`, changed as needed to be valid in ONNX and unique, and add the result to `used_names`."""
    name = name.encode(errors="replace").decode().replace("\0", "?")
    while not name or name in used_names:
        name += "_"
    used_names.add(name)
    return name


def encode_onnx_inputs(schema: Schema, X: Any, estimator_name: str) -> dict[str, NDArray[Any]]:
    """Return the array for each input of the ONNX model, by input name."""
    table = schema.open_table(X)
    keys = schema.match_columns(table, estimator_name)
    arrays = {}
    matrix = np.full((table.shape[0], len(keys)), np.nan) if has_matrix_input(schema) else None
    for feature, name, dtype, mask_name in list_column_inputs(describe_features(schema)):
        values = schema.encode_feature(table, keys[feature.index], feature.index)
        if isinstance(schema.features[feature.index], OrdinalFeature):  # Its codes are floats, with NaN if missing.
            values = np.nan_to_num(values, nan=MISSING_CODE).astype(np.intp)
        if feature.categories:
            is_missing = values == MISSING_CODE
            # The model treats all unknown categories alike, so one placeholder represents them.
            unknown = _create_unknown_category(feature.categories)
            decoded = np.array([*feature.categories, unknown, "" if dtype is object else 0], dtype)
            values = decoded[np.select([is_missing, values < 0], [-1, -2], values)]
            if mask_name:
                arrays[name], arrays[mask_name] = values, is_missing
                continue
            values[is_missing] = np.nan
        if matrix is None:
            arrays[name] = np.array(values, np.float64)
        else:
            matrix[:, feature.index] = values
    return arrays if matrix is None else {MATRIX_NAME: matrix}


def _create_unknown_category(categories: Sequence[Any]) -> Any:
    """Return a value that has the type of `categories` and matches none of them."""
    known = {x.strip() if isinstance(x, str) else x for x in categories}
    return next(x for x in map(type(categories[0]), range(-1, -len(categories) - 2, -1)) if x not in known)
