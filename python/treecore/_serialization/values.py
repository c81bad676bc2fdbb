"""Encodes parameters, column names, categories and labels as JSON. The contents of arrays go to data.bin."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._serialization import value_codecs
from treecore._serialization.archive import ByteArray
from treecore._serialization.errors import create_version_error, require
from treecore._serialization.value_codecs import CODECS, find_tag, get_type_name, is_portable_dtype, normalize_value

type Record = dict[str, Any]  # a JSON object

_DATA_MEMBER = "data.bin"
_MAX_NESTING_DEPTH = 32  # each nested value takes up to six JSON levels, and released versions read at most 200
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON would merge an adjacent pair into one code point
_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,8}|[mM]8(\[([1-9]\d{0,8})?[a-zA-Z]{1,2}\])?)")


class ValueWriter:
    """Encodes values as JSON. `pickled_objects` collects the values without a codec; it is None for a model file."""

    def __init__(self, pickled_objects: list[Any] | None) -> None:
        self.pickled_objects = pickled_objects
        self.arrays: dict[str, list[NDArray[Any]]] = {}  # the arrays of each ZIP member, keyed by its name
        self._item_counts: Counter[str] = Counter()
        self._value_name = "The model"  # the name that error messages use
        self._ancestor_ids: list[int] = []  # the IDs of the current value's containers, used to detect cycles

    def append_array(self, member: str, array: NDArray[Any]) -> int:
        """Append an array to a ZIP member, and return the index of its first item."""
        start = self._item_counts[member]
        if len(array):
            self.arrays.setdefault(member, []).append(np.ascontiguousarray(array))
            self._item_counts[member] += len(array)
        return start

    def write_named(self, name: str, value: Any) -> Any:
        """Encode a value that error messages refer to as `name`."""
        outer_name, self._value_name = self._value_name, name
        encoded = self.write_value(value)
        self._value_name = outer_name
        return encoded

    def write_value(self, value: Any) -> Any:
        """Return the JSON representation of a value."""
        if _is_json_scalar(value):
            return value
        if id(value) in self._ancestor_ids or len(self._ancestor_ids) == _MAX_NESTING_DEPTH:
            return self.write_pickled(value, f"{self._value_name} is nested too deeply")
        self._ancestor_ids.append(id(value))
        encoded = self.write_compound(normalize_value(value) if self.pickled_objects is None else value)
        self._ancestor_ids.pop()
        return encoded

    def write_compound(self, value: Any) -> Any:
        """Return the JSON representation of a value that is not a JSON scalar."""
        if type(value) is list:
            return [*map(self.write_value, value)]
        if type(value) is np.ndarray and is_portable_dtype(value.dtype):
            content = value.astype(value.dtype.newbyteorder("<"), order="C", copy=False).ravel().view(np.uint8)
            return {"array": [value.dtype.str, [*value.shape], self.append_array(_DATA_MEMBER, content)]}
        tag = find_tag(value)
        if tag is None or (tag in value_codecs.LOSSY_TAGS and self.pickled_objects is not None):
            return self.write_pickled(value)
        return {tag: [*map(self.write_value, CODECS[tag].encode(value))]}

    def write_pickled(self, value: Any, reason: str | None = None) -> Record:
        """Append `value` to `pickled_objects` and return a reference, or for a file raise TypeError with `reason`."""
        if self.pickled_objects is None:
            reason = reason or f"{self._value_name} uses the type {get_type_name(value).removeprefix('builtins.')}"
            raise TypeError(f"{reason}, which a model file cannot store. Use pickle or joblib for this model.")
        self.pickled_objects.append(value)
        return {"pickled": len(self.pickled_objects) - 1}


def _is_json_scalar(value: Any) -> bool:
    cls = type(value)
    if cls is str:
        return bool(value.isascii() or not _SURROGATE.search(value))
    if cls is float:
        return math.isfinite(value)
    return value is None or cls is bool or (cls is int and abs(value) <= 2**53)


class ValueReader:
    """Decodes and validates the values that ValueWriter encoded."""

    def __init__(self, members: dict[str, ByteArray], pickled_objects: list[Any]) -> None:
        self._pickled_objects = pickled_objects
        self._data = members.pop(_DATA_MEMBER, np.empty(0, np.uint8))
        self._unread_bytes = len(self._data)  # limits the total, so that overlapping arrays cannot exhaust memory

    def read_field(self, record: Record, key: str, *types: type) -> Any:
        """Decode `record[key]`, which must have one of `types`."""
        value = self.read_value(record[key])
        require(isinstance(value, types), f"{key} has the wrong type, {type(value).__name__}")
        return value

    def read_vector(self, record: Record, key: str, dtype: str, length: int, optional: bool = False) -> Any:
        """Decode `record[key]`, which must be a one-dimensional array without NaN, or None if `optional`."""
        if optional and record[key] is None:
            return None
        array = self.read_field(record, key, np.ndarray)
        require(array.dtype == dtype and not np.isnan(array).any(), f"{key} has the wrong dtype, or contains NaN")
        require(array.shape == (length,), f"{key} has the shape {array.shape}, but must have length {length}")
        return array

    def read_value(self, encoded: Any) -> Any:
        if type(encoded) is list:
            return [*map(self.read_value, encoded)]
        if type(encoded) is not dict:
            return encoded
        [(tag, content)] = encoded.items()
        return self.read_pickled(encoded) if tag == "pickled" else self._read_tagged(tag, content)

    def read_pickled(self, reference: Record) -> Any:
        """Return the object that a result of `ValueWriter.write_pickled` refers to."""
        index = reference["pickled"]
        require(is_uint(index, len(self._pickled_objects) - 1), "it refers to an object stored only in a pickle")
        return self._pickled_objects[index]

    def _read_tagged(self, tag: str, content: Any) -> Any:
        if tag == "array":
            return self._read_array(*content)
        if tag not in CODECS:
            raise create_version_error(f"a value of the type {tag!r:.60}")
        require(type(content) is list, f"a {tag} value is not a list")
        parts = self.read_value(content)
        if (types := CODECS[tag].part_types) is not None:
            require(all(map(isinstance, parts, types, strict=True)), f"a {tag} value has parts of the wrong type")
        return CODECS[tag].decode(*parts)

    def _read_array(self, dtype_name: str, shape: list[int], start: int) -> NDArray[Any]:
        require(_DTYPE.fullmatch(dtype_name), "an array has an unknown dtype")
        require(len(shape) <= 64 and all(map(is_uint, [start, *shape])), "an array has an invalid shape or offset")
        dtype = np.dtype(dtype_name)
        size = math.prod(shape) * dtype.itemsize
        self._unread_bytes -= size
        require(self._unread_bytes >= 0 and start + size <= len(self._data), "an array exceeds data.bin")
        content = self._data[start : start + size]
        require(dtype.kind != "U" or content.view("<u4").max(initial=0) <= 0x10FFFF, "an array has invalid Unicode")
        return content.view(dtype.newbyteorder("<")).reshape(shape).astype(dtype)


def is_uint(value: Any, maximum: int = 2**63 - 1) -> bool:
    """Return whether `value` is an int in [0, maximum]."""
    return type(value) is int and 0 <= value <= maximum
