"""Random forests on Dask. Each worker receives all rows, and grows a subset of the trees."""

import copy
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
from distributed import as_completed, get_client, get_worker

import dask
from treecore._data.identifiers import collect_identifiers, warn_about_identifiers
from treecore._estimators import forest
from treecore._estimators.base_forest import BaseForest, assemble_forest, create_fit_config, get_warm_start_trees
from treecore._estimators.forest_growth import ForestFitConfig, grow_trees
from treecore._estimators.tree_model import get_fitted_model
from treecore._model.state import ForestTree
from treecore._utils.progress import ProgressBar
from treecore._utils.validation import check_integer
from treecore.dask.base import DaskMixin
from treecore.dask.partitions import Partition, align_partitions, cancel_on_exit, concatenate_nonempty

# The trees per worker thread in one task. Larger tasks encode the rows less often, but a task cannot be interrupted.
_TREES_PER_THREAD = 25

if TYPE_CHECKING:  # at run time, the dataclass fields of BaseForest would override those of its subclasses

    class _MixinBase(DaskMixin, BaseForest): ...
else:
    _MixinBase = DaskMixin


class _ForestMixin(_MixinBase):
    @override
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees on the workers of the default client, or in this process if X is not a Dask collection.

        `y` and `sample_weight` must be partitioned like X, and all rows must fit in the memory of each worker.
        """
        if not dask.is_dask_collection(X):
            return self._copy_fit_from(self.to_local().fit(X, y, sample_weight))
        client = get_client()
        estimator = self._create_worker_estimator()
        tree_count = check_integer("n_estimators", self.n_estimators, 1)
        kept_count = len(self._state.trees) if self.warm_start and self.__sklearn_is_fitted__() else 0
        partitions = align_partitions({"X": X, "y": y, "sample_weight": sample_weight})
        with cancel_on_exit(client) as futures, ProgressBar(self.verbose, tree_count - kept_count, "tree") as progress:
            futures.append(rows := client.compute(dask.delayed(concatenate_nonempty)(partitions)))
            batch_sizes = {}
            for worker, indices in _assign_batches(range(kept_count, tree_count), client.nthreads() or {None: 1}):
                # The worker is only a preference, so that Dask can reschedule the batch if that worker is lost.
                placement = {"workers": worker, "allow_other_workers": bool(worker)}
                futures.append(client.submit(_grow_batch, estimator, rows, indices, pure=False, **placement))
                batch_sizes[futures[-1]] = len(indices)
            for batch in as_completed(batch_sizes):
                progress.advance(batch_sizes[batch])
            futures.append(client.submit(_assemble_batches, estimator, rows, [*batch_sizes], pure=False))
            fitted = futures[-1].result()
        warn_about_identifiers(get_fitted_model(fitted).schema.identifier_keys)
        return self._copy_fit_from(fitted)

    def predict(self, X: Any) -> Any:
        """Return each row's most probable class or predicted target, as a Dask array if X is a Dask collection."""
        return self._predict_lazily("predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted accuracy of a classifier, or the R squared of a regressor."""
        return self._compute_score(X, y, sample_weight)


def _inherit_parameter_docs[Class: type](cls: Class) -> Class:
    """Append the Parameters and Attributes sections of the in-memory estimator to the docstring of `cls`."""
    if local_doc := cls.__bases__[-1].__doc__:  # python -OO removes docstrings
        cls.__doc__ = f"{cls.__doc__}\n\n{local_doc[local_doc.index('Parameters') : local_doc.index('Examples')]}"
    return cls


@_inherit_parameter_docs
class RandomForestClassifier(_ForestMixin, forest.RandomForestClassifier):
    """A random forest classifier for Dask collections that fit in the memory of each worker."""

    @override
    def predict_proba(self, X: Any) -> Any:
        """Return the class probabilities, as a Dask array if X is a Dask collection."""
        return self._predict_lazily("predict_proba", X)


@_inherit_parameter_docs
class RandomForestRegressor(_ForestMixin, forest.RandomForestRegressor):
    """A random forest regressor for Dask collections that fit in the memory of each worker."""


def _assign_batches(tree_indices: range, thread_counts: dict[Any, int]) -> Iterator[tuple[Any, range]]:
    """Yield (worker, tree indices) for each task. A worker's number of trees is proportional to its thread count."""
    bounds = np.cumsum([0, *thread_counts.values()]) * len(tree_indices) // sum(thread_counts.values())
    for worker, (start, stop) in zip(thread_counts, pairwise(bounds.tolist()), strict=True):
        batch_size = _TREES_PER_THREAD * thread_counts[worker]
        for batch_start in range(start, stop, batch_size):
            yield worker, tree_indices[batch_start : min(batch_start + batch_size, stop)]


def _configure_on_worker(estimator: BaseForest, rows: Partition) -> tuple[BaseForest, ForestFitConfig]:
    """Return a copy of `estimator` that uses this worker's threads, and its fit configuration for `rows`."""
    estimator = copy.copy(estimator).set_params(n_jobs=estimator.n_jobs or get_worker().state.nthreads)
    with collect_identifiers():  # suppresses the warning, which the client issues
        return estimator, create_fit_config(estimator, rows["X"], rows.get("y"), rows.get("sample_weight"))


def _grow_batch(estimator: BaseForest, rows: Partition, tree_indices: range) -> list[ForestTree]:
    _, config = _configure_on_worker(estimator, rows)
    return grow_trees(config, tree_indices)


def _assemble_batches(estimator: BaseForest, rows: Partition, batches: Sequence[list[ForestTree]]) -> BaseForest:
    estimator, config = _configure_on_worker(estimator, rows)
    if any(tree.checksum != config.checksum for tree in chain(*batches)):
        raise RuntimeError("A worker was lost, and Dask recomputed the rows in a different order. Call fit again.")
    return assemble_forest(estimator, config, [*get_warm_start_trees(estimator, config), *chain(*batches)])
