"""The warning about columns that are ignored as identifiers, which is issued once for each call to fit."""

import contextlib
import os
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar

_collected_columns: ContextVar[list[Hashable] | None] = ContextVar("collected_columns", default=None)
# The warning is attributed to the first stack frame outside these paths.
_INTERNAL_PATHS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__.removesuffix(".py"))


def warn_about_identifiers(column_keys: Iterable[Hashable]) -> None:
    """Warn that these columns are ignored, unless an enclosing `collect_identifiers` block collects them."""
    if (collected := _collected_columns.get()) is not None:
        collected.extend(column_keys)
    elif keys := [*dict.fromkeys(column_keys)]:
        warnings.warn(
            f"These columns of X are ignored as identifiers, because most rows have a unique value: {keys}. "
            "Drop them from X, or name them in categorical_features to use them.",
            skip_file_prefixes=_INTERNAL_PATHS,
        )


@contextlib.contextmanager
def collect_identifiers() -> Iterator[list[Hashable]]:
    """Suppress the warnings of the fits in this block, and yield the list of the columns that they ignore."""
    collected: list[Hashable] = []
    with _collected_columns.set(collected):
        yield collected


@contextlib.contextmanager
def merge_identifier_warnings() -> Iterator[None]:
    """Issue one warning for all of the sub-estimators that are fitted in this block."""
    with collect_identifiers() as collected:
        yield
    warn_about_identifiers(collected)
