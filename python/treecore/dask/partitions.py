"""Splitting of Dask collections into aligned row partitions, and concatenation of partitions on a worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, Future

import dask
from treecore._core.data.feature_matrix import MAX_ROW_COUNT
from treecore._data.passthrough import take_rows
from treecore._data.sources import check_alignment, check_length, is_sparse
from treecore._data.targets import read_all_weights

type Partition = dict[str, Any]  # the same rows of X, y and so on, keyed by argument name


class RemotePartition(NamedTuple):
    """A partition in a worker's memory. Its offset and count include only the rows of positive weight."""

    future: Future
    row_offset: int  # the global index of its first row
    row_count: int


def align_partitions(arguments: dict[str, Any]) -> list[Any]:
    """Return a delayed `Partition` for each partition of X. Arguments of None are omitted, and scalars are repeated."""
    X = arguments["X"]
    blocks: dict[str, list[Any]] = {}
    for name, data in arguments.items():
        if data is None:
            continue
        if isinstance(X, da.Array) and isinstance(data, da.Array) and not np.isnan(X.shape[0] + data.shape[0]):
            check_length(data.shape[0], name, X.shape[0])
            data = data if data.chunks[0] == X.chunks[0] else data.rechunk({0: X.chunks[0]})
        blocks[name] = [data] * len(blocks["X"]) if isinstance(data, Real) else _split_collection(data, name)
        if len(blocks[name]) != len(blocks["X"]):
            raise ValueError(
                f"{name} has {len(blocks[name])} partitions, but X has {len(blocks['X'])}. Partition it like X."
            )
    return [dask.delayed(_create_partition)([*blocks], *values) for values in zip(*blocks.values(), strict=True)]


def _split_collection(data: Any, name: str) -> list[Any]:
    """Return a delayed object for each row partition of `data`.

    The graph is not optimized: optimized separately, X and y could each get their own shuffle and lose their alignment.
    """
    if not (dask.is_dask_collection(data) and hasattr(data, "to_delayed")):
        raise TypeError(f"X is a Dask collection, but {name} has type {type(data).__name__}. Partition it like X.")
    if not isinstance(data, da.Array):
        return [*data.to_delayed(optimize_graph=False)]
    if max(data.numblocks[1:], default=1) > 1:
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return [*data.to_delayed(optimize_graph=False).ravel()]


def _create_partition(names: list[str], *values: Any) -> Partition:
    partition = dict(zip(names, values, strict=True))
    if is_sparse(partition["X"]):
        raise TypeError("X has sparse partitions, which treecore.dask does not support. Convert them to dense arrays.")
    for name in names[1:]:
        if not isinstance(partition[name], Real):
            check_length(len(partition[name]), f"A partition of {name}", len(partition["X"]), "that of X")
            _check_same_index(partition["X"], partition[name], name)
    return partition


def _check_same_index(X: Any, data: Any, name: str) -> None:
    """Reject any index that differs from that of X, unless one of the two is a default range index.

    This is stricter than the in-memory check, which rejects only permutations. A permutation across partitions cannot
    be recognized from a single partition.
    """
    first, second = (getattr(table, "index", None) for table in (X, data))
    if first is None or second is None or first.equals(second):
        return
    check_alignment(X, data, name)
    if not any(np.array_equal(index, np.arange(len(index))) for index in (first, second)):
        raise ValueError(f"{name} has a different index from X. Align them, or pair rows by position with reset_index.")


@contextmanager
def cancel_on_exit(client: Client) -> Iterator[list[Future]]:
    """Yield a list whose futures are cancelled on exit, so that no traceback or reference cycle keeps their data."""
    futures: list[Future] = []
    try:
        yield futures
    finally:
        client.cancel(futures)


@contextmanager
def persist_partitions(client: Client, arguments: dict[str, Any]) -> Iterator[tuple[list[RemotePartition], Partition]]:
    """Compute the partitions on the workers. Yield the non-empty ones, and an empty one with their common dtypes."""
    with cancel_on_exit(client) as futures:
        futures += (partitions := client.compute(align_partitions(arguments)))
        futures += (summaries := client.map(_summarize_partition, partitions))
        row_counts, metas = zip(*client.gather(summaries), strict=True)
        if not 0 < sum(row_counts) <= MAX_ROW_COUNT:
            raise ValueError(f"X has {sum(row_counts):,} rows of positive weight. Expected 1 to {MAX_ROW_COUNT:,}.")
        row_offsets = (np.cumsum(row_counts) - row_counts).tolist()
        remote_partitions = map(RemotePartition, partitions, row_offsets, row_counts, strict=True)
        yield [*compress(remote_partitions, row_counts)], concatenate_partitions([*compress(metas, row_counts)])


def _summarize_partition(partition: Partition) -> tuple[int, Partition]:
    """Return the number of rows of positive weight, and an empty partition with the same dtypes."""
    row_count = len(partition["X"])
    if row_count and "sample_weight" in partition:
        row_count = int(np.count_nonzero(read_all_weights(partition["sample_weight"], row_count)))
    meta = {name: data if isinstance(data, Real) else take_rows(data, np.arange(0)) for name, data in partition.items()}
    return row_count, meta


def concatenate_partitions(partitions: list[Partition]) -> Partition:
    """Return the rows of all `partitions`, with the dtypes that Dask's `compute` would give."""
    return {name: _concatenate_blocks([partition[name] for partition in partitions]) for name in partitions[0]}


def concatenate_nonempty(partitions: list[Partition]) -> Partition:
    """Return the rows of all `partitions`, ignoring the dtypes of empty ones, which may differ."""
    return concatenate_partitions([partition for partition in partitions if len(partition["X"])] or partitions)


def _concatenate_blocks(blocks: list[Any]) -> Any:
    if len(blocks) == 1 or isinstance(blocks[0], Real):
        return blocks[0]
    if isinstance(blocks[0], np.ndarray):
        return (np.ma if any(map(np.ma.isMaskedArray, blocks)) else np).concatenate(blocks)
    from dask.dataframe.dispatch import concat  # deferred, because dask.dataframe requires pandas

    return concat(blocks, uniform=True, ignore_index=True)
