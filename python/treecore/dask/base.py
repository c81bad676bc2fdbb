"""The mixin of all Dask estimators, which predicts by partition and converts to the in-memory estimator class."""

import os
from typing import Any, override

import dask.array as da
import numpy as np
from numpy.typing import NDArray

import dask
from treecore._estimators.base import MixinBase
from treecore._estimators.tree_model import BaseTreeModel, get_fitted_model
from treecore._serialization.registry import create_estimator, get_registered_name
from treecore._utils.validation import resolve_seed
from treecore.dask.partitions import Partition, align_partitions, concatenate_nonempty
from treecore.dask.row_order import apply_compute_query_plan, has_plan_dependent_order, reorder_predictions


class DaskMixin(MixinBase):
    """Makes the prediction methods return a lazy Dask array if X is a Dask collection."""

    n_jobs: int | None
    random_state: Any

    def to_local(self) -> Any:
        """Return this model as an instance of the in-memory estimator class, whose pickle does not require Dask."""
        return create_estimator(get_registered_name(type(self)), vars(self))

    @override
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, which `treecore.load` reads as the in-memory estimator class."""
        self.to_local().save(path)

    def apply(self, X: Any) -> Any:
        """Return the index of each row's leaf in each tree, as a Dask array if X is a Dask collection."""
        return self._predict_lazily("apply", X)

    def shap_values(self, X: Any) -> Any:
        """Return the exact SHAP value of each row and feature, as a Dask array if X is a Dask collection."""
        return self._predict_lazily("shap_values", X)

    def _predict_lazily(self, method_name: str, X: Any, offset: Any = None) -> Any:
        """Call a prediction method of the local estimator on X, or lazily on each partition of a Dask collection."""
        estimator = self.to_local()
        if not dask.is_dask_collection(X):
            return _call_method(estimator, method_name, X, offset)
        missing_row = np.full((1, len(get_fitted_model(estimator).schema.features)), np.nan)
        meta = _call_method(estimator, method_name, missing_row, None if offset is None else 0)[:0]
        if not dask.is_dask_collection(offset):
            X = apply_compute_query_plan(X)
        blocks = [result["X"] for result in self._predict_partitions(method_name, meta, {"X": X, "offset": offset})]
        if dask.is_dask_collection(offset) and has_plan_dependent_order(X):
            return reorder_predictions(blocks, X, meta)
        row_counts = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(blocks)
        pairs = zip(blocks, row_counts, strict=True)
        return da.concatenate([da.from_delayed(block, (count, *meta.shape[1:]), meta=meta) for block, count in pairs])

    def _predict_partitions(self, method_name: str, meta: NDArray[Any], arguments: dict[str, Any]) -> list[Any]:
        """Return the delayed partitions of `arguments`, with the predictions in place of X."""
        estimator = self.to_local().set_params(n_jobs=self.n_jobs or 1)  # Dask already runs one partition per thread
        estimator = dask.delayed(estimator, traverse=False)
        predict = dask.delayed(_predict_partition)
        return [predict(estimator, method_name, meta, partition) for partition in align_partitions(arguments)]

    def _compute_score(self: Any, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> float:
        """Return the score of the predictions. The client receives the predictions, y and weights, but not X."""
        if not dask.is_dask_collection(X):
            return float(self.to_local().score(X, y, sample_weight, **({} if offset is None else {"offset": offset})))
        self._get_fitted_model()  # raises NotFittedError before any partition is computed
        arguments = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
        rows = concatenate_nonempty([*dask.compute(*self._predict_partitions("predict", np.empty(0), arguments))])
        return float(self._score_predictions(rows["X"], None, rows.get("y"), rows.get("sample_weight")))

    def _create_worker_estimator(self) -> Any:
        """Return a local copy with a fixed seed, so that every worker generates the same random numbers."""
        return self.to_local().set_params(random_state=resolve_seed(self.random_state, required=True), verbose=False)


def _call_method(estimator: BaseTreeModel, method_name: str, X: Any, offset: Any) -> Any:
    method = getattr(estimator, method_name)
    return method(X) if offset is None else method(X, offset)


def _predict_partition(estimator: BaseTreeModel, method_name: str, meta: Any, partition: Partition) -> Partition:
    X = partition["X"]
    return partition | {"X": _call_method(estimator, method_name, X, partition.get("offset")) if len(X) else meta}
