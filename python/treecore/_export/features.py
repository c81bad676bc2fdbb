"""Features, categories and class labels, described with the data types that ONNX and SQL engines have."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from treecore._data import scalars
from treecore._data.columns import MAX_EXACT_INTEGER
from treecore._data.scalars import ValueKind
from treecore._data.schema import CategoricalFeature, Feature, NumericFeature, OrdinalFeature, Schema, get_categorical
from treecore._export.binary_trees import UNKNOWN_CATEGORY


class ExportType(Enum):
    """The data type of a feature or of the class labels. Error messages show the enum value."""

    NUMBER = "numbers"
    INTEGER = "integers"  # int64; used for categories only if float64 cannot represent all of them exactly
    BOOLEAN = "booleans"
    TEXT = "text"
    BYTES = "bytes"
    DATE = "dates"  # DATE, TIME and DURATION are in microseconds
    TIME = "times of day"
    DURATION = "durations"


@dataclass(frozen=True)
class ExportFeature:
    """An input column of an exported model. Splits compare its numeric value, or its category code."""

    index: int
    key: Hashable  # the column's name in fit, or its index
    name: str
    type: ExportType | None = None  # None if the feature is ignored, or if no single type represents its categories
    categories: Sequence[Any] = ()  # converted to `type`; empty for a numeric feature
    time_zone: str | None = None
    from_text: bool = False  # whether fit parsed the numbers or dates from text
    categorical: CategoricalFeature | None = None  # the source of `categories`
    unknown_code: int = UNKNOWN_CATEGORY  # for an ordinal feature, the position that an unknown category gets

    @property
    def ascii_name(self) -> str:
        """The name with non-ASCII characters escaped, so that a message that contains it is valid in any engine."""
        return ascii(self.name)[1:-1]

    def create_type_error(self, engine: str) -> ValueError:
        """Return the error to raise if `engine` has no data type for this feature."""
        contents = self.type.value if self.type else f"categories such as {_format_examples(self.categories)}"
        return ValueError(
            f"The column {self.key!r} contains {contents}, for which {engine} has no exact type. Convert it to text or "
            "to numbers, and fit again."
        )


def describe_features(schema: Schema) -> list[ExportFeature]:
    """Return an ExportFeature for each feature of `schema`."""
    return [
        _describe_feature(ExportFeature(i, key, str(key) if schema.names else f"x{i}"), feature)
        for i, (key, feature) in enumerate(zip(schema.column_keys, schema.features, strict=True))
    ]


def _describe_feature(base: ExportFeature, feature: Feature) -> ExportFeature:
    """Return `base` with the fields that depend on the type of `feature`."""
    if isinstance(feature, NumericFeature):
        value_type = ExportType.BOOLEAN if feature.subtype == "boolean" else ExportType[feature.kind.name]
        return replace(base, type=value_type, time_zone=feature.time_zone, from_text=feature.from_text)
    if (categorical := get_categorical(feature)) is None:
        return base
    unknown_code = feature.unknown_position if isinstance(feature, OrdinalFeature) else UNKNOWN_CATEGORY
    base = replace(base, categorical=categorical, unknown_code=unknown_code)
    categories: Sequence[Any] = categorical.categories
    for kind in (ValueKind.DATE, ValueKind.TIME, ValueKind.DURATION):
        if categorical.kinds == {kind}:
            microseconds = [scalars.to_number(category, kind, "A category") for category in categories]
            return replace(base, type=ExportType[kind.name], categories=microseconds, time_zone=categorical.time_zone)
    if categorical.kinds == {ValueKind.NUMBER}:
        categories = scalars.get_category_keys(categories)
    category_type, categories = _convert_to_common_type(categories)
    if category_type is ExportType.INTEGER and max(map(abs, categories)) < MAX_EXACT_INTEGER:
        category_type = ExportType.NUMBER
    if category_type in (ExportType.NUMBER, ExportType.BOOLEAN):
        categories = [*map(float, categories)]
    return replace(base, type=category_type, categories=categories)


def convert_labels(classes: Sequence[Any], engine: str, types: Collection[ExportType]) -> tuple[ExportType, list[Any]]:
    """Return the type of the class labels and the labels as built-in values. The type must be one of `types`."""
    label_type, labels = _convert_to_common_type(classes)
    if label_type is None or label_type not in types:
        raise ValueError(
            f"classes_ contains labels such as {_format_examples(classes)}, for which {engine} has no exact type. Fit "
            "on text or integer labels, or export without labels by passing raw=True, or probability_of in to_sql."
        )
    return label_type, labels


def _convert_to_common_type(values: Sequence[Any]) -> tuple[ExportType | None, list[Any]]:
    """Return the type that represents all `values` exactly, or None, and the values as built-in Python objects."""
    if all(isinstance(x, str) and is_valid_unicode(x) for x in values):
        return ExportType.TEXT, [str.__str__(x) for x in values]  # A subclass, such as an Enum, may override __str__.
    if all(isinstance(x, bytes) for x in values):
        return ExportType.BYTES, [*map(bytes, values)]
    if all(isinstance(x, bool | np.bool_) for x in values):
        return ExportType.BOOLEAN, [*map(bool, values)]
    if all(scalars.get_kind(x) is ValueKind.NUMBER for x in values):
        numbers = [x.item() if isinstance(x, np.generic) else x for x in values]  # Python numbers compare exactly.
        if all(isinstance(x, int) and -(2**63) <= x < 2**63 for x in numbers):
            return ExportType.INTEGER, [*map(int, numbers)]
        if all((isinstance(x, float) or abs(x) < MAX_EXACT_INTEGER) and float(x) == x for x in numbers):
            return ExportType.NUMBER, [*map(float, numbers)]
    return None, [*values]


def is_valid_unicode(text: str) -> bool:
    """Return whether `text` has no lone surrogates, which a Python string allows but UTF-8 cannot encode."""
    return text.encode(errors="replace").decode() == text


def _format_examples(values: Sequence[Any]) -> str:
    """Return the repr of one value of each Python type, preferring values that cannot be exported."""
    unsupported_last = sorted(values, key=lambda x: _convert_to_common_type([x])[0] is None)
    return " and ".join(map(repr, {type(x): x for x in unsupported_last}.values()))
