"""Saves an estimator to a file atomically, and loads it."""

import os
import shutil
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

from treecore._serialization.archive import read_archive, write_archive
from treecore._serialization.errors import CORRUPT_MESSAGE, FormatError
from treecore._serialization.estimators import EstimatorReader, EstimatorWriter
from treecore._serialization.records import Attributes
from treecore._serialization.registry import create_estimator

# The exceptions that the standard library and NumPy raise for a record with the wrong structure.
_DECODING_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, EOFError)


def save_estimator(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a temporary file, verify that it loads, and rename it to `path`."""
    writer = EstimatorWriter(pickled_objects=None)
    document = writer.write_compound(estimator)["estimator"]  # raises TypeError for a subclass of a public estimator
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"path {os.fspath(path)!r} is a directory or a device. Pass the path of a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The parent directory of path {os.fspath(path)!r} does not exist.")
    temporary_path = target.with_name(f".treecore-{os.urandom(8).hex()}.tmp")  # tempfile would force the mode 0o600
    try:
        with open(temporary_path, "x+b") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            write_archive(stream, document, writer.arrays)
            try:
                read_estimator(stream, [], "the new file")
            except ValueError as error:
                raise ValueError(f"The model was modified after fit, and cannot be saved. {error}") from None
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


def load_estimator(path: str | os.PathLike[str]) -> Any:
    with open(os.fspath(path), "rb") as stream:
        return create_estimator(*read_estimator(stream, [], repr(os.fspath(path))))


def read_estimator(
    stream: IO[bytes], pickled_objects: list[Any], source_name: str, subclass_name: str | None = None
) -> tuple[str, Attributes]:
    """Return the registered name and the instance attributes of the estimator in a model file."""
    try:
        document, members = read_archive(stream)
        return document["estimator"], EstimatorReader(members, pickled_objects).read_estimator(document, subclass_name)
    except FormatError as error:
        raise ValueError(f"Cannot load {source_name}: {error}") from None
    except (*_DECODING_ERRORS, struct.error, zipfile.BadZipFile) as error:
        is_too_deep = isinstance(error, RecursionError)
        problem = "the document is nested too deeply" if is_too_deep else f"{type(error).__name__}: {error!s:.200}"
        raise ValueError(f"Cannot load {source_name}: {CORRUPT_MESSAGE.format(problem)}") from error
