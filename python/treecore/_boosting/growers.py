"""Configuration of the histogram growers, and the scheduling of one iteration's trees on threads."""

import math
from collections.abc import Callable
from typing import Any

from treecore._boosting.constraints import resolve_interaction_constraints, resolve_monotonic_constraints
from treecore._boosting.losses import Loss
from treecore._boosting.params import BoostingParams
from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._core.histogram.concurrent_grower import ConcurrentGrower
from treecore._core.histogram.histogram_grower import HistogramGrower
from treecore._data.dataset import Dataset
from treecore._utils import validation
from treecore._utils.parallel import parallel_for_each
from treecore.tree import Tree

_HISTOGRAM_CACHE_BYTES = 1 << 29  # the total for all growers of a fit
# From this many rows per thread, parallelism within a tree is as fast as one tree per thread, and takes less memory.
_MIN_ROWS_PER_THREAD = 1 << 15


class GrowerPool:
    """Grows the trees of an iteration, one for each output. The trees do not depend on the schedule.

    On a small dataset each thread grows whole trees, so that threads never wait for each other. The remaining trees,
    and all trees of a large dataset, are grown one at a time by all threads.
    """

    def __init__(self, params: BoostingParams, dataset: Dataset, binned: BinnedMatrix, loss: Loss) -> None:
        monotonic_constraints = resolve_monotonic_constraints(params.monotonic_cst, dataset.schema)
        if monotonic_constraints is not None and dataset.classes is not None and len(dataset.classes) > 2:
            raise ValueError(
                f"monotonic_cst needs two classes, but y has {len(dataset.classes)}. With more, a monotonic raw "
                "prediction does not imply a monotonic probability. Set monotonic_cst=None."
            )
        groups, max_features_per_path = resolve_interaction_constraints(params.interaction_cst, dataset.schema)
        grower_params: dict[str, Any] = _resolve_tree_params(params, dataset) | {
            "penalties": _resolve_regularization(params, loss),
            "max_features_per_path": max_features_per_path,
            "category_weight": loss.total_weight / max(1, int(dataset.schema.category_counts.max())),
        }
        grower_params["learning_rate"] *= loss.newton_step_scale
        # The histograms of a sparse matrix can be as large as the matrix, and most of them are cheap to rebuild.
        cache_bytes = _HISTOGRAM_CACHE_BYTES // (4 if dataset.matrix.has_sparse else 1)

        def create_grower(thread_count: int, grower_count: int) -> HistogramGrower:
            config = grower_params | {"histogram_memory": cache_bytes // grower_count}
            arguments = binned, dataset.weights, config, params.seed, thread_count, monotonic_constraints, groups
            if not dataset.communicator.is_distributed:
                return ConcurrentGrower(*arguments)
            # This import is deferred so that `import treecore` does not load the module.
            from treecore._core.histogram.data_parallel_grower import DataParallelGrower

            return DataParallelGrower(*arguments, communicator=dataset.communicator)

        thread_count = params.thread_count
        is_small = len(dataset.y) < _MIN_ROWS_PER_THREAD * thread_count
        self._output_count = output_count = loss.output_count
        self._concurrent_tree_count = 0
        self._serial_growers = []
        # Distributed workers exchange the histograms of each tree, so they must all grow the trees in the same order.
        if is_small and 1 < thread_count <= output_count and not dataset.communicator.is_distributed:
            self._concurrent_tree_count = output_count - output_count % thread_count
            self._serial_growers = [create_grower(1, thread_count + 1) for _ in range(thread_count)]
        if output_count > self._concurrent_tree_count:
            self._parallel_grower = create_grower(thread_count, len(self._serial_growers) + 1)

    def grow_trees(self, grow_tree: Callable[[HistogramGrower, int], Tree]) -> list[Tree]:
        """Call `grow_tree(grower, output)` for each output, and return the trees in the order of the outputs."""
        trees: dict[int, Tree] = {}

        def grow_on_thread(output: int, thread: int) -> None:
            trees[output] = grow_tree(self._serial_growers[thread], output)

        if self._serial_growers:
            parallel_for_each(grow_on_thread, range(self._concurrent_tree_count), len(self._serial_growers))
        for output in range(self._concurrent_tree_count, self._output_count):
            trees[output] = grow_tree(self._parallel_grower, output)
        return [trees[output] for output in range(self._output_count)]


def uses_random_numbers(params: BoostingParams, dataset: Dataset) -> bool:
    """Return whether the trees depend on `params.seed`."""
    tree_params = _resolve_tree_params(params, dataset)
    samples_splits = tree_params["max_features"] < dataset.matrix.feature_count or tree_params["max_thresholds"] > 0
    return bool(samples_splits or tree_params["subsample"] < 1 or params.loss == "ranknet")


def _resolve_tree_params(params: BoostingParams, dataset: Dataset) -> dict[str, Any]:
    """Validate the grower's parameters that do not depend on the loss, and convert fractions to counts."""
    row_count = dataset.communicator.allreduce_sum(len(dataset.y))
    max_thresholds = validation.check_limit("max_thresholds", params.max_thresholds, 1)
    return {
        "max_leaf_nodes": validation.check_limit("max_leaf_nodes", params.max_leaf_nodes, 2),
        "max_depth": validation.check_limit("max_depth", params.max_depth, 1),
        "min_samples_leaf": validation.resolve_row_count("min_samples_leaf", params.min_samples_leaf, 1, row_count),
        "max_features": validation.resolve_max_features(params.max_features, dataset.matrix.feature_count),
        "max_thresholds": 0 if max_thresholds == validation.UNLIMITED else max_thresholds,  # 0 means all thresholds
        "trusted_levels": validation.check_integer("trusted_levels", params.trusted_levels, 1),
        "subsample": validation.check_positive("subsample", params.subsample, 1),
        "learning_rate": validation.check_positive("learning_rate", params.learning_rate),
        "min_split_gain": validation.check_non_negative("min_split_gain", params.min_split_gain),
    }


def _resolve_regularization(params: BoostingParams, loss: Loss) -> dict[str, float]:
    if isinstance(params.max_leaf_step, str) and params.max_leaf_step == "auto":
        max_leaf_step = loss.default_max_leaf_step
    elif params.max_leaf_step is None:
        max_leaf_step = math.inf
    else:
        max_leaf_step = validation.check_positive("max_leaf_step", params.max_leaf_step)
    return {
        "l1": validation.check_non_negative("l1_regularization", params.l1_regularization),
        "l2": validation.check_non_negative("l2_regularization", params.l2_regularization),
        "max_step": max_leaf_step / loss.newton_step_scale,
    }
