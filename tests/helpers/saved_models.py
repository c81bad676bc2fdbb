"""This module provides the models, sample values and archive utilities for the serialization tests.

The fixtures in tests/files/format_* depend on the values of `make_dataset` and on the keys of `collect_outputs`, so
neither may change.
"""

import dataclasses
import datetime as dt
import hashlib
import io
import json
import pickle
import zipfile
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

import treecore as tc
from treecore._estimators.forest_quantiles import OutOfBagScores
from treecore._serialization.archive import FORMAT_VERSION
from treecore._utils.lazy_sequence import LazySequence

DIGEST_LENGTH = 64  # A model file ends with its SHA-256 digest in hexadecimal.
PARIS = ZoneInfo("Europe/Paris")
# Each pair has two distinct values of one of the types that a model file can store.
VALUE_PAIRS = [
    ('a "b\\', "[{é\0"),
    ("\ud800", "\ud83d\ude00"),
    (b"\xff", b"a\0"),
    (2**53 + 1, -(10**300)),
    (True, False),
    (float("inf"), -0.0),
    (1j, 2 + 0.5j),
    ((1, ("a", None)), (float("inf"),)),
    (frozenset([1, 2]), frozenset()),
    (Decimal("0.10"), Decimal("1e-30")),
    (Fraction(1, 3), Fraction(-(10**30), 7)),
    (UUID(int=1), UUID(int=2**127)),
    (dt.date.min, dt.date(2024, 2, 29)),
    (dt.time(1, 2, 3, 4), dt.time(5, tzinfo=dt.timezone(dt.timedelta(hours=2), "two"))),
    (dt.datetime(2020, 1, 1), dt.datetime.max),
    (dt.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS), dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=PARIS)),
    (dt.datetime(2020, 1, 1, tzinfo=dt.UTC), dt.datetime(2021, 1, 1, tzinfo=dt.UTC)),
    (dt.timedelta(microseconds=-1), dt.timedelta(days=3)),
    (np.float32(0.1), np.float16(2)),
    (np.longdouble(1) / 3, np.longdouble(2)),
    (np.uint64(2**64 - 1), np.int8(-1)),
    (np.str_("a"), np.str_("")),
    (np.datetime64("2020-01"), np.datetime64(1, "ns")),
    (np.timedelta64(1, "25s"), np.timedelta64(1, "D")),
    (pd.Timestamp("2020-01-01 00:00:00.000001001"), pd.Timestamp("2021-01-01").as_unit("s")),
    (pd.Timestamp("2020-01-01", tz=PARIS), pd.Timestamp("2020-10-25 01:30", tz="UTC").tz_convert(PARIS)),
    (pd.Timedelta(1), pd.Timedelta(days=-1)),
    (pd.Interval(0, 1.5), pd.Interval(pd.Timestamp("2020"), pd.Timestamp("2021"), "left")),
    (pd.Period("2020Q1"), pd.Period("2020Q3")),
]


def make_dataset():
    """Return X and a continuous target. They use no random generator, so they do not depend on the NumPy version."""
    index = np.arange(60)
    size_codes = index * 37 % 61
    day_offsets = index * 17 % 29
    is_new = index % 3 == 0
    colors = [None if row % 13 == 5 else ("red", "green", "blue", "grey")[row * 7 % 9 % 4] for row in index]
    X = pd.DataFrame(
        {
            "size": np.where(index % 11 == 3, np.nan, size_codes / 4),
            "colour": colors,
            "day": np.datetime64("2020-01-01") + day_offsets,
            "new": is_new,
        }
    )
    is_red = (X["colour"] == "red").to_numpy()
    return X, size_codes / 10 + 3.0 * is_red + day_offsets / 9 + is_new


def make_models():
    """Return a small unfitted instance of every public estimator, keyed by class name."""
    ensemble_params = {"n_estimators": 2, "random_state": 0}
    boosting_params = {"auto_tune": False, "max_leaf_nodes": 3, "min_samples_leaf": 3, **ensemble_params}
    models = [
        tc.ID3Classifier(max_depth=3),
        tc.C45Classifier(class_weight={"low": 2}),
        tc.CARTClassifier(max_depth=3),
        tc.CARTRegressor(max_depth=3, criterion="absolute_error"),
        tc.RandomForestClassifier(voting="plurality", max_depth=3, **ensemble_params),
        tc.RandomForestRegressor(oob_score=True, max_depth=3, **ensemble_params),
        tc.BaggingClassifier(estimator=tc.C45Classifier(max_depth=2), **ensemble_params),
        tc.BaggingRegressor(estimator=tc.BoostingTreeRegressor(n_estimators=1), **ensemble_params),
        tc.VotingClassifier(
            estimators=[("a", tc.CARTClassifier(max_depth=2)), ("b", "drop"), ("c", tc.ID3Classifier(max_depth=1))],
            voting="majority",
            reject_label="unsure",
        ),
        tc.VotingRegressor(
            estimators=[("a", tc.CARTRegressor(max_depth=2)), ("b", tc.GradientBoostingRegressor(**boosting_params))],
            weights=np.array([1, 3]),
        ),
        tc.AdaBoostClassifier(n_estimators=3),
        tc.BoostingTreeRegressor(n_estimators=3),
        tc.GradientBoostingClassifier(early_stopping=True, **boosting_params),
        tc.GradientBoostingRegressor(
            loss="quantile", quantile=[0.8, 0.2], monotonic_cst={"size": 1}, **boosting_params
        ),
        tc.GradientBoostingRanker(**boosting_params),
    ]
    return {type(model).__name__: model for model in models}


MODEL_NAMES = [*make_models()]


def fit_model(model):
    """Fit `model` on the result of `make_dataset`, with the target converted to the type that the model needs."""
    X, y = make_dataset()
    class_codes = np.digitize(y, [4, 7])
    if isinstance(model, tc.GradientBoostingRanker):
        return model.fit(X, class_codes, qid=np.arange(len(y)) % 6)
    if hasattr(model, "predict_proba"):
        return model.fit(X, pd.Categorical.from_codes(class_codes, ["low", "middle", "high"]))
    return model.fit(X, y)


def make_fitted_model(name):
    return fit_model(make_models()[name])


def collect_outputs(model):
    """Return the model's outputs as JSON-compatible values, for rows that include an unknown category."""
    X, _ = make_dataset()
    X = X[:14].replace("grey", "pink")
    method_names = [name for name in ("predict", "predict_proba", "decision_function") if hasattr(model, name)]
    outputs = {name: getattr(model, name)(X).tolist() for name in method_names}
    if hasattr(model, "feature_importances_"):
        outputs["importances"] = model.feature_importances_.tolist()
        outputs["apply"] = model.apply(X).tolist()
        outputs["text"] = get_last_tree(model).to_text()
    if hasattr(model, "staged_predict"):
        outputs["first_stage"] = next(model.staged_predict(X)).tolist()
    return outputs


def get_last_tree(model):
    """Return the last sub-estimator of an ensemble, or `model` itself if it is a single tree."""
    return getattr(model, "estimators_", [model])[-1]


def save_and_load(model, path):
    model.save(path)
    return tc.load(str(path))


def pickle_and_load(model):
    return pickle.loads(pickle.dumps(model))


def snapshot_state(value):
    """Return a nested structure that `==` compares exactly. It includes types and private attributes, but no caches."""
    if isinstance(value, OutOfBagScores):
        return snapshot_state(value())
    if isinstance(value, LazySequence):
        return [*map(snapshot_state, value.sources)], [*map(snapshot_state, value)]
    if hasattr(value, "get_params"):
        return type(value), snapshot_state(dict(sorted(vars(value).items())))
    if dataclasses.is_dataclass(value):
        field_names = [field.name for field in dataclasses.fields(value) if field.init]
        return type(value), [snapshot_state(getattr(value, name)) for name in field_names]
    if isinstance(value, np.ndarray):
        # The raw bytes of objects are pointers, and those of long doubles include padding.
        if value.dtype.type in (np.object_, np.longdouble):
            return value.dtype, value.shape, [*map(snapshot_state, value.flat)]
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), [*map(snapshot_state, value.items())]
    if isinstance(value, list | tuple):
        return type(value), [*map(snapshot_state, value)]
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    return type(value), repr(value)


def assert_same_state(actual, expected):
    assert snapshot_state(actual) == snapshot_state(expected)


def parse_archive(content):
    """Return the JSON document of a model file, and the bytes of its other ZIP members by name."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        buffers = {name: bytearray(archive.read(name)) for name in archive.namelist()}
    return json.loads(buffers.pop("model.json")), buffers


def build_archive(document, buffers, version=FORMAT_VERSION, compression=zipfile.ZIP_STORED):
    """Return a model file as docs/files.md specifies it. A `document` of type str is written without encoding."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        archive.comment = b"treecore format %d sha256 " % version + bytes(DIGEST_LENGTH)
        archive.writestr("model.json", document if isinstance(document, str) else json.dumps(document))
        for name, buffer in buffers.items():
            archive.writestr(name, bytes(buffer))
    return update_checksum(stream.getvalue())


def update_checksum(content):
    """Return the model file `content` with its digest recomputed."""
    payload = bytes(content[:-DIGEST_LENGTH])
    return payload + hashlib.sha256(payload).hexdigest().encode()
