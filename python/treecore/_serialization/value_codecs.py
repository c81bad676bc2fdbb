"""A codec for each supported type that JSON lacks. It splits a value into simpler parts, and rebuilds it from them."""

import datetime as dt
import importlib
import inspect
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, KeysView, ValuesView
from decimal import Decimal
from fractions import Fraction
from functools import partial
from operator import attrgetter
from types import MappingProxyType, NoneType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from treecore._serialization.errors import require_field

_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}
_MAX_BUFFER_POSITIONS = {"pos": 624, "buffer_pos": 4}  # NumPy indexes a generator's buffer without a bounds check
_SPLITTERS = {"GroupKFold", "KFold", "StratifiedGroupKFold", "StratifiedKFold", "RepeatedKFold", "TimeSeriesSplit"}
_SPLITTERS |= {"RepeatedStratifiedKFold", "GroupShuffleSplit", "ShuffleSplit", "StratifiedShuffleSplit"}
_SPLITTERS |= {"LeaveOneGroupOut", "LeaveOneOut", "LeavePGroupsOut", "LeavePOut", "PredefinedSplit"}
_NON_FINITE_FLOATS = {"inf": np.inf, "-inf": -np.inf, "nan": np.nan}
_TZINFO = (dt.tzinfo, NoneType)


class Codec(NamedTuple):
    type_name: str  # the type's name in the format of `get_type_name`
    encode: Callable[[Any], Iterable[Any]]  # returns the parts
    decode: Callable[..., Any]  # takes the parts as positional arguments
    part_types: tuple[Any, ...] | None  # None allows any number of parts of any type


def get_type_name(value: object) -> str:
    """Return "package.Class", which identifies pandas and scikit-learn types without importing those packages."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def normalize_value(value: Any) -> Any:
    """Convert a value that has no codec to an equivalent type with a codec, if any. Other values are unchanged."""
    if isinstance(value, dt.datetime) and value.tzinfo and not isinstance(value.tzinfo, dt.timezone | ZoneInfo):
        return value.astimezone(dt.timezone(value.utcoffset() or dt.timedelta(), str(value.tzinfo)))
    type_name = get_type_name(value)
    if type_name in ("pandas.RangeIndex", "pandas.MultiIndex", "pandas.DatetimeIndex", "pandas.IntervalIndex"):
        return _import_pandas().Index(np.asarray(value, object), dtype=object, name=value.name, tupleize_cols=False)
    if type_name in ("pandas.CategoricalIndex", "polars.Series") or isinstance(value, KeysView | ValuesView):
        return [*value]
    if "pandas" in sys.modules and isinstance(value, _import_pandas().api.extensions.ExtensionArray):
        return [*value]
    if isinstance(value, np.ndarray) and value.dtype.kind == "T":
        return value.astype(object)
    return dict(value) if type(value) in (Counter, OrderedDict, defaultdict, MappingProxyType) else value


def _import_pandas() -> Any:
    return importlib.import_module("pandas")


def _encode_set(items: Iterable[Any]) -> list[Any]:
    return sorted(items, key=repr)  # the iteration order of a set differs between processes


def _decode_dict(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _decode_fraction(numerator: str, denominator: str) -> Fraction:
    # The parts are decimal, so Python's limit on digits bounds the quadratic cost of reducing the fraction.
    return Fraction(int(numerator), int(denominator))


def _encode_time(time: Any) -> list[Any]:
    return [time.replace(tzinfo=None).isoformat(), time.tzinfo, time.fold]


def _decode_time(cls: Any, text: str, time_zone: dt.tzinfo | None, fold: int) -> Any:
    return cls.fromisoformat(text).replace(tzinfo=time_zone, fold=fold)


def _decode_time_zone(key: str) -> ZoneInfo:
    try:
        return ZoneInfo(key)
    except OSError:  # the key names a directory, such as "Europe"
        raise ValueError(f"{key!r} is not a time zone") from None


def _encode_item_array(array: Any) -> list[Any]:
    return [array.dtype.type.__name__.rstrip("_"), [*array.shape], [*array.flat]]


def _decode_item_array(dtype: str, shape: list[int], items: list[Any]) -> Any:
    return np.fromiter(items, {"object": object, "longdouble": np.longdouble}[dtype], len(items)).reshape(shape)


def _encode_rng(generator: Any) -> list[Any]:
    is_legacy = isinstance(generator, np.random.RandomState)
    return [generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state]


def _decode_rng(cls: Any, state: dict[str, Any]) -> Any:
    generator = cls(_BIT_GENERATORS[state["bit_generator"]](0))
    _check_rng_state(state, *_encode_rng(generator))
    if cls is np.random.RandomState:
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
    return generator


def _check_rng_state(state: dict[str, Any], valid_state: dict[str, Any]) -> None:
    """Check that `state` has the same types and shapes as `valid_state`, and that its buffer positions are in range."""
    for key, expected in valid_state.items():
        actual = state[key]
        is_valid = type(actual) is type(expected) and np.shape(actual) == np.shape(expected)
        is_valid = is_valid and (key not in _MAX_BUFFER_POSITIONS or 0 <= actual <= _MAX_BUFFER_POSITIONS[key])
        require_field(is_valid, f"{key} in a random generator's state", actual, "valid for its bit generator")
        if isinstance(expected, dict):
            _check_rng_state(actual, expected)


def _encode_splitter(splitter: Any) -> list[Any]:
    attributes = vars(splitter) | getattr(splitter, "cvargs", {})  # a repeated splitter keeps n_splits in cvargs
    return [type(splitter).__name__, {name: attributes[name] for name in inspect.signature(type(splitter)).parameters}]


def _decode_splitter(name: str, parameters: dict[str, Any]) -> Any:
    require_field(name in _SPLITTERS, "splitter", name, "a cross-validation splitter of scikit-learn")
    return getattr(importlib.import_module("sklearn.model_selection"), name)(**parameters)


def _decode_timestamp(value: np.datetime64, time_zone: dt.tzinfo | None) -> Any:
    timestamp = _import_pandas().Timestamp(value)
    return timestamp if time_zone is None else timestamp.tz_localize("UTC").tz_convert(time_zone)


def _encode_series(series: Any) -> list[Any]:
    return [np.asarray(series), np.asarray(series.index), series.name]


def _create_pandas_codec(class_name: str, encode: Callable[[Any], Iterable[Any]], **part_types: type) -> Codec:
    """Return a codec whose parts are the constructor arguments named in `part_types`. It imports pandas lazily."""

    def decode(*parts: Any) -> Any:
        return getattr(_import_pandas(), class_name)(**dict(zip(part_types, parts, strict=True)))

    return Codec(f"pandas.{class_name}", encode, decode, tuple(part_types.values()))


_encode_interval = attrgetter("left", "right", "closed")

CODECS = {
    "int": Codec("builtins.int", lambda x: [hex(x)], lambda text: int(text, 16), (str,)),
    "float": Codec("builtins.float", lambda x: [repr(x)], _NON_FINITE_FLOATS.__getitem__, (str,)),
    "str": Codec("builtins.str", lambda x: [*map(ord, x)], lambda *codes: "".join(map(chr, codes)), None),
    "bytes": Codec("builtins.bytes", lambda x: [x.hex()], bytes.fromhex, (str,)),
    "complex": Codec("builtins.complex", lambda x: [x.real, x.imag], complex, (float, float)),
    "tuple": Codec("builtins.tuple", list, lambda *items: items, None),
    "set": Codec("builtins.set", _encode_set, lambda *items: set(items), None),
    "frozenset": Codec("builtins.frozenset", _encode_set, lambda *items: frozenset(items), None),
    "dict": Codec("builtins.dict", lambda x: [[*x], [*x.values()]], _decode_dict, (list, list)),
    "range": Codec("builtins.range", lambda x: [x.start, x.stop, x.step], range, (int, int, int)),
    "decimal": Codec("decimal.Decimal", lambda x: [str(x)], Decimal, (str,)),
    "fraction": Codec("fractions.Fraction", lambda x: map(str, x.as_integer_ratio()), _decode_fraction, (str, str)),
    "uuid": Codec("uuid.UUID", lambda x: [str(x)], UUID, (str,)),
    "date": Codec("datetime.date", lambda x: [x.isoformat()], dt.date.fromisoformat, (str,)),
    "time": Codec("datetime.time", _encode_time, partial(_decode_time, dt.time), (str, _TZINFO, int)),
    "datetime": Codec("datetime.datetime", _encode_time, partial(_decode_time, dt.datetime), (str, _TZINFO, int)),
    "timedelta": Codec("datetime.timedelta", lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta, (int,) * 3),
    "offset": Codec("datetime.timezone", lambda x: x.__getinitargs__(), dt.timezone, None),
    "zone": Codec("zoneinfo.ZoneInfo", lambda x: [x.key], _decode_time_zone, (str,)),
    "scalar": Codec("numpy.generic", lambda x: [np.asarray(x)], lambda array: array.reshape(())[()], (np.ndarray,)),
    "longdouble": Codec("numpy.longdouble", lambda x: [np.format_float_scientific(x)], np.longdouble, (str,)),
    "items": Codec("numpy.ndarray", _encode_item_array, _decode_item_array, (str, list, list)),
    "random_state": Codec("numpy.RandomState", _encode_rng, partial(_decode_rng, np.random.RandomState), (dict,)),
    "generator": Codec("numpy.Generator", _encode_rng, partial(_decode_rng, np.random.Generator), (dict,)),
    "splitter": Codec("sklearn.BaseCrossValidator", _encode_splitter, _decode_splitter, (str, dict)),
    "na": Codec("pandas.NAType", lambda _: [], lambda: _import_pandas().NA, ()),
    "nat": Codec("pandas.NaTType", lambda _: [], lambda: _import_pandas().NaT, ()),
    "timestamp": Codec("pandas.Timestamp", lambda x: [x.asm8, x.tzinfo], _decode_timestamp, (np.datetime64, _TZINFO)),
    "duration": _create_pandas_codec("Timedelta", lambda x: [x.asm8], value=np.timedelta64),
    "interval": _create_pandas_codec("Interval", _encode_interval, left=object, right=object, closed=str),
    "period": _create_pandas_codec("Period", lambda x: [x.ordinal, x.freqstr], ordinal=int, freq=str),
    "index": _create_pandas_codec("Index", lambda x: [np.asarray(x), x.name], data=np.ndarray, name=object),
    "series": _create_pandas_codec("Series", _encode_series, data=np.ndarray, index=np.ndarray, name=object),
}
# These codecs do not preserve every detail, so a pickle stores the object itself.
LOSSY_TAGS = frozenset({"random_state", "generator", "splitter", "index", "series"})
_TAGS = {codec.type_name: tag for tag, codec in CODECS.items()}


def find_tag(value: Any) -> str | None:
    """Return the tag of the value's codec, or None. A subclass has no codec, because it may behave differently."""
    tag = _TAGS.get(get_type_name(value))
    match tag:
        case None if isinstance(value, np.generic) and type(value) is value.dtype.type:
            return "scalar" if is_portable_dtype(value.dtype) else None
        case None if get_type_name(value).removeprefix("sklearn.") in _SPLITTERS:
            return "splitter"
        case "items":
            return tag if value.dtype.char in "Og" else None  # object or longdouble
        case "zone":
            return tag if value.key else None
        case "random_state" | "generator":
            return tag if _encode_rng(value)[0]["bit_generator"] in _BIT_GENERATORS else None
    return tag


def is_portable_dtype(dtype: np.dtype[Any]) -> bool:
    """Return whether the bytes of this dtype have the same meaning on every platform, unlike those of longdouble."""
    return dtype.kind in "biufcmMSU" and dtype.char not in "gG"
