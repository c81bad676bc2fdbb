"""The "schema" record: the column names and the feature types of the training data."""

from types import NoneType
from typing import Any

from treecore._data.scalars import ValueKind, get_category_keys
from treecore._data.schema import CategoricalFeature, Feature, NumericFeature, OrdinalFeature, Schema
from treecore._serialization.errors import require, require_field
from treecore._serialization.values import Record, ValueReader, ValueWriter

_KINDS = {"number": ValueKind.NUMBER, "date": ValueKind.DATE, "time": ValueKind.TIME, "duration": ValueKind.DURATION}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
# Shared instances, because a sparse matrix can have millions of features.
_PLAIN_FEATURES = {name: NumericFeature(kind) for name, kind in _KINDS.items()}


def write_schema(writer: ValueWriter, schema: Schema) -> Record:
    record = {
        "names": writer.write_named("A column name", schema.names),
        "features": [_write_feature(writer, *pair) for pair in zip(schema.column_keys, schema.features, strict=True)],
    }
    return record | {"identifiers": [*schema.identifier_indices]} if schema.identifier_indices else record


def _write_feature(writer: ValueWriter, key: Any, feature: Feature) -> Any:
    if feature is None:
        return None
    if isinstance(feature, OrdinalFeature):
        return _write_feature(writer, key, feature.categorical) | {"unknown_position": feature.unknown_position}
    if isinstance(feature, CategoricalFeature):
        categories = writer.write_named(f"A category of column {key!r}", feature.categories)
        return {"levels": categories, "zone": feature.time_zone}
    kind = _KIND_NAMES[feature.kind]
    if not (feature.time_zone or feature.subtype or feature.from_text):
        return kind
    return {"kind": kind, "zone": feature.time_zone, "grain": feature.subtype, "from_text": feature.from_text}


def read_schema(reader: ValueReader, record: Record) -> Schema:
    require(type(record["features"]) is list and record["features"], "the schema has no features")
    features = [_read_feature(reader, encoded) for encoded in record["features"]]
    names = reader.read_field(record, "names", list, NoneType)
    require(names is None or len(set(names)) == len(names) == len(features), "names does not match the features")
    identifiers = tuple(record.get("identifiers", ()))
    require(all(i >= 0 and features[i] is None for i in identifiers), "an identifier is not an unused feature")
    return Schema(names, features, identifiers)


def _read_feature(reader: ValueReader, encoded: Any) -> Feature:
    if encoded is None or type(encoded) is str:
        return None if encoded is None else _PLAIN_FEATURES[encoded]
    time_zone = reader.read_field(encoded, "zone", str, NoneType)
    if "levels" not in encoded:
        kind = _KINDS[encoded["kind"]]
        subtype = encoded["grain"]
        if subtype == "text":  # how format 1 stores from_text
            return NumericFeature(kind, time_zone, from_text=True)
        require_field(subtype in (None, "boolean", "day"), "grain", subtype, "None, 'boolean' or 'day'")
        return NumericFeature(kind, time_zone, subtype, encoded.get("from_text") is True)
    categories = reader.read_field(encoded, "levels", list)
    unique_count = len(set(get_category_keys(categories)) - {None})
    require(0 < len(categories) == unique_count, "a feature has duplicate or missing categories")
    if "unknown_position" not in encoded:
        return CategoricalFeature(categories, time_zone)
    unknown_position = reader.read_field(encoded, "unknown_position", int)
    require_field(0 <= unknown_position < len(categories), "unknown_position", unknown_position, "an index into levels")
    return OrdinalFeature(CategoricalFeature(categories, time_zone), unknown_position)
