"""Reordering of predictions into the row order of `X.compute()`.

After a shuffle, the order of a Dask DataFrame's rows depends on its query plan: the optimizer sets the number of
partitions by the columns that are selected, and that number decides where each row goes.
"""

from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

import dask


def apply_compute_query_plan(X: Any) -> Any:
    """Return X with the query plan that `X.compute()` runs. An array's order does not depend on its plan."""
    if isinstance(X, da.Array) or not hasattr(X, "expr"):
        return X
    from dask.dataframe.dask_expr._repartition import Repartition  # deferred, because it requires pandas

    # compute appends this repartition. If the optimizer moves it before a sort, the order of ties changes.
    computed = X.repartition(npartitions=1).simplify()
    return (X if isinstance(computed.expr, Repartition) else computed).optimize()


def has_plan_dependent_order(X: Any) -> bool:
    """Return whether X's query has an operation other than reading and mapping partitions."""
    if isinstance(X, da.Array) or not hasattr(X, "expr"):
        return False
    from dask.dataframe.dask_expr._expr import Blockwise
    from dask.dataframe.dask_expr.io import IO

    return not all(isinstance(operation, Blockwise | IO) for operation in X.expr.walk())


def reorder_predictions(predictions: list[Any], X: Any, meta: NDArray[Any]) -> Any:
    """Return `predictions` as a Dask array in the row order of `X.compute()`.

    `predictions` has one delayed array for each partition of X's unoptimized query plan, because only that plan keeps
    X aligned with another collection, such as `offset`. The rows of the two plans are matched by a hash of their
    values, and equal rows keep their relative order.
    """
    source_hashes, target_hashes = (
        [*map(dask.delayed(_hash_rows), frame.to_delayed(optimize_graph=False))]
        for frame in (X, apply_compute_query_plan(X))
    )
    result = dask.delayed(_reorder_rows)(predictions, source_hashes, target_hashes)
    return da.from_delayed(result, (np.nan, *meta.shape[1:]), meta=meta)


def _hash_rows(partition: Any) -> NDArray[np.uint64]:
    from dask.dataframe.dispatch import hash_object_dispatch

    return np.asarray(hash_object_dispatch(partition, index=False, categorize=False))


def _reorder_rows(
    predictions: list[NDArray[Any]], source_hashes: list[NDArray[np.uint64]], target_hashes: list[NDArray[np.uint64]]
) -> NDArray[Any]:
    source, target = np.concatenate(source_hashes), np.concatenate(target_hashes)
    source_order, target_order = np.argsort(source, stable=True), np.argsort(target, stable=True)
    if not np.array_equal(source[source_order], target[target_order]):
        raise ValueError(
            "The rows of X depend on Dask's query plan, so they cannot be paired with offset. Call persist() on the "
            "frame that contains both, and select X and offset from the result."
        )
    source_rows = np.empty_like(source_order)
    source_rows[target_order] = source_order
    return np.concatenate(predictions)[source_rows]
