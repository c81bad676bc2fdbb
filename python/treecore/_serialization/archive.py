"""The container: an uncompressed ZIP of one JSON document and binary arrays, with a checksum in its comment."""

import hashlib
import json
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from treecore._serialization.errors import FormatError, create_version_error, require

FORMAT_VERSION = 2
type ByteArray = NDArray[np.uint8]

_DOCUMENT_NAME = "model.json"
_COMMENT_PREFIX = b"treecore format %d sha256 "  # followed by the digest, which ends the file
_DIGEST_BYTES = 64  # SHA-256 in hexadecimal
_TRAILER_BYTES = 128  # every format, including future ones, states its version within this many final bytes
_MAX_HEADER_BYTES = 1 << 12  # the size limit of all ZIP headers together
_CHUNK_BYTES = 1 << 20
_UNIX_SYSTEM = 3  # the ZIP code of the creating system


def write_archive(stream: IO[bytes], document: Any, arrays: Mapping[str, Sequence[NDArray[Any]]]) -> None:
    """Write a model file to a readable, seekable stream. Each member is the concatenation of its contiguous arrays."""
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = _COMMENT_PREFIX % FORMAT_VERSION + bytes(_DIGEST_BYTES)
        for name, parts in {_DOCUMENT_NAME: [np.frombuffer(text, np.uint8)], **arrays}.items():
            info = zipfile.ZipInfo(name)  # a fixed date and system make the bytes depend only on the model
            info.create_system = _UNIX_SYSTEM
            info.file_size = sum(part.nbytes for part in parts)
            with archive.open(info, "w") as member:
                for part in parts:
                    member.write(part.view(np.uint8).data)
    digest = _compute_digest(stream)
    stream.seek(-_DIGEST_BYTES, os.SEEK_END)
    stream.write(digest)


def read_archive(stream: IO[bytes]) -> tuple[Any, dict[str, ByteArray]]:
    """Return the parsed document and the other members. The cheapest checks come first."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(0, size - _TRAILER_BYTES))
    trailer = stream.read(_TRAILER_BYTES)
    _check_trailer(trailer)
    with zipfile.ZipFile(stream) as archive:
        infos = archive.infolist()
        for info in infos:
            require(info.compress_type == zipfile.ZIP_STORED, "a ZIP member is compressed")
            require(info.compress_size == info.file_size and 0 <= info.header_offset < size, "a ZIP header is invalid")
        header_bytes = size - sum(info.file_size for info in infos)
        require(0 < header_bytes <= _MAX_HEADER_BYTES, "the ZIP member sizes do not sum to the file size")
        require(_compute_digest(stream) == trailer[-_DIGEST_BYTES:], "the checksum does not match")
        members = {info.filename: _read_member(archive, info) for info in infos}
    return json.loads(members.pop(_DOCUMENT_NAME).tobytes().decode()), members


def _check_trailer(trailer: bytes) -> None:
    match = re.search(rb"treecore format (\d{1,9}) ", trailer)
    if match and int(match[1]) > FORMAT_VERSION:
        raise create_version_error(f"format {int(match[1])}")
    if not trailer[:-_DIGEST_BYTES].endswith(tuple(_COMMENT_PREFIX % v for v in range(1, FORMAT_VERSION + 1))):
        raise FormatError(
            "it does not end with a treecore checksum, so it is truncated, has trailing data, or has a different "
            "format. Use a complete copy of the file that save wrote; for a pickle, use pickle.load."
        )


def _compute_digest(stream: IO[bytes]) -> bytes:
    """Return the hexadecimal SHA-256 of all bytes before the digest field."""
    size = stream.seek(-_DIGEST_BYTES, os.SEEK_END)
    stream.seek(0)
    digest = hashlib.sha256()
    for start in range(0, size, _CHUNK_BYTES):
        digest.update(stream.read(min(_CHUNK_BYTES, size - start)))
    return digest.hexdigest().encode()


def _read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> ByteArray:
    """Read a member into a writable array, in chunks so that no second copy is held."""
    content = np.empty(info.file_size, np.uint8)
    with archive.open(info) as member:
        for start in range(0, len(content), _CHUNK_BYTES):
            content.data[start : start + _CHUNK_BYTES] = member.read(_CHUNK_BYTES)
    return content
