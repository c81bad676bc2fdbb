"""Pickle support. A pickle holds the bytes of a model file, and separately the objects that a file cannot store.

Released pickles refer to `treecore.files.blank` and `treecore.files.restore`, so their names and signatures are frozen.
"""

import io
from typing import Any

from treecore._model.state import apply_pickled_state
from treecore._serialization.archive import write_archive
from treecore._serialization.estimators import EstimatorWriter
from treecore._serialization.persistence import read_estimator
from treecore._serialization.registry import ESTIMATOR_CLASSES, get_registered_name

_CUSTOM_STATE_KEY = "__state__"  # holds the result of a subclass's __getstate__ if that is not a dict


def reduce_estimator(estimator: Any) -> tuple[Any, ...]:
    """Implement `__reduce__`. The state is restored after `blank`, so attributes may refer to the estimator."""
    name = get_registered_name(type(estimator))
    state = estimator.__getstate__()
    writer = EstimatorWriter(pickled_objects=[])
    document = writer.write_estimator(name, state if isinstance(state, dict) else {_CUSTOM_STATE_KEY: state})
    stream = io.BytesIO()
    write_archive(stream, document, writer.arrays)
    kind = name if type(estimator) is ESTIMATOR_CLASSES[name] else type(estimator)
    return blank, (kind,), (stream.getvalue(), writer.pickled_objects), None, None, restore


def blank(kind: str | type) -> Any:
    """Return an uninitialized estimator. `kind` is the name of a public estimator, or a subclass of one."""
    return object.__new__(ESTIMATOR_CLASSES[kind] if isinstance(kind, str) else kind)


def restore(model: Any, state: tuple[bytes, list[Any]]) -> None:
    """Initialize the result of `blank` from the bytes of a model file and the objects that were pickled with them."""
    _, attributes = read_estimator(io.BytesIO(state[0]), state[1], "the pickled model", type(model).__name__)
    apply_pickled_state(model, attributes.get(_CUSTOM_STATE_KEY, attributes))
