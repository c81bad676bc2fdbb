"""Conversion of encoded feature values to text, for `shap.Explanation` and for `treecore.plots`."""

import math

import numpy as np
from numpy.typing import NDArray

from treecore._data.scalars import ValueKind
from treecore._data.schema import Feature, NumericFeature, OrdinalFeature, Schema
from treecore._display.formatting import convert_to_time_zone, decode_number, format_feature_name, format_value
from treecore._utils.arrays import FloatArray


def get_feature_labels(schema: Schema) -> list[str]:
    return [format_feature_name(schema, i) for i in range(len(schema.features))]


def format_rows(rows: FloatArray, schema: Schema) -> NDArray[np.object_] | None:
    """Return `rows` with text in the categorical and temporal columns, or None if there are no such columns."""
    formatted = None
    for i, feature in enumerate(schema.features):
        if feature is not None and not (isinstance(feature, NumericFeature) and feature.kind is ValueKind.NUMBER):
            formatted = rows.astype(object) if formatted is None else formatted
            formatted[:, i] = format_column(rows[:, i], feature)
    return formatted


def format_column(values: FloatArray, feature: Feature) -> NDArray[np.object_]:
    """Return the text of each encoded value of `feature`."""
    unique_values, inverse = np.unique(values, return_inverse=True)
    return np.array([_format_encoded_value(value, feature) for value in unique_values.tolist()], object)[inverse]


def _format_encoded_value(value: float, feature: Feature) -> str:
    if math.isnan(value) or feature is None:
        return "missing"
    if isinstance(feature, NumericFeature):
        is_boolean = feature.subtype == "boolean" and value in (0, 1)
        return str(bool(value)) if is_boolean else format_value(decode_number(value, feature))
    if value < 0:
        return "unseen"
    categorical = feature.categorical if isinstance(feature, OrdinalFeature) else feature
    return format_value(convert_to_time_zone(categorical.categories[int(value)], categorical.time_zone))
