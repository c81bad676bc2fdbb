"""Quantile regression forests, and the out-of-bag nonconformity scores that calibrate their prediction intervals.

intervals.py defines a band, which is a pair of predicted quantiles, and the nonconformity score.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import MISSING_CODE, FeatureMatrix
from treecore._core.forest.bootstrap import draw_sample_counts
from treecore._core.forest.leaf_quantiles import compute_leaf_quantiles
from treecore._data.dataset import Dataset
from treecore._estimators.intervals import Bands
from treecore._model.ensemble import Ensemble
from treecore._model.row_sampler import RowSampler, uses_all_rows
from treecore._model.state import ForestState, LeafSamples
from treecore._utils.arrays import FloatArray
from treecore._utils.parallel import resolve_thread_count
from treecore.tree import Tree, concatenate_ranges

type _Mask = NDArray[np.bool_] | None

BAND_QUANTILES = (0.005, 0.025, 0.05, 0.1, 0.25, 0.75, 0.9, 0.95, 0.975, 0.995)
_MAX_LEAF_INDICES_PER_BATCH = 1 << 20
_MAX_SAMPLES_PER_LEAF = 256  # the maximum number of targets stored per leaf of an exact tree
# Limits on the training rows that a fitted forest keeps for computing out-of-bag scores later.
_MIN_CALIBRATION_ROWS = 256
_MAX_CALIBRATION_ROWS = 4096
_MAX_CALIBRATION_CELLS = 1 << 19


def sample_leaf_targets(tree: Tree, dataset: Dataset, thread_count: int) -> LeafSamples:
    """Return evenly spaced weighted quantiles of each impure leaf of an exact tree that was grown on all of `dataset`.

    An exact tree is one from CART's grower. ForestGrower needs no such step: it samples the targets during growth.
    """
    ensemble = Ensemble([tree], np.zeros(dataset.output_count), dataset.matrix.feature_count)
    leaves = ensemble.apply(dataset.matrix, thread_count)[:, 0]
    order = np.lexsort([dataset.y[:, 0], leaves])
    weights = np.ones(len(leaves)) if dataset.weights is None else dataset.weights
    is_impure = tree.nodes["impurity"][: leaves.max() + 1] > 0
    sample_counts = np.where(is_impure, np.minimum(np.bincount(leaves), _MAX_SAMPLES_PER_LEAF), 0)
    nodes = np.repeat(np.arange(len(sample_counts), dtype=np.int32), sample_counts)
    quantiles = (concatenate_ranges(np.zeros_like(sample_counts), sample_counts) + 0.5) / sample_counts[nodes]
    # The weights of each leaf are normalized to sum to one, so the k-th leaf covers the range from k to k + 1.
    cumulative_weights = np.cumsum((weights / np.bincount(leaves, weights)[leaves])[order])
    rows = order[np.searchsorted(cumulative_weights, np.searchsorted(np.unique(leaves), nodes) + quantiles)]
    return LeafSamples(nodes, dataset.y[rows])


class _LeafTargetTable:
    """The sampled targets of all trees, concatenated in node order.

    Node `node` of tree `t` has the index `i = node_offsets[t] + node`, and owns `targets[starts[i] : starts[i + 1]]`.
    """

    def __init__(self, forest: ForestState) -> None:
        ensemble = forest.model.ensemble
        counts = [np.zeros(1, np.int64)]
        targets = []
        for tree, samples in zip(ensemble.trees, (item.leaf_samples for item in forest.trees), strict=True):
            if samples is None:
                raise ValueError("This forest was saved without the targets of its leaves. Fit it again.")
            node_count = len(tree.nodes)
            unsampled_leaves = np.flatnonzero(tree.n_children + np.bincount(samples.nodes, minlength=node_count) == 0)
            nodes = np.concatenate([samples.nodes, unsampled_leaves])
            values = np.concatenate([samples.targets, tree.dense_values(ensemble.output_count)[unsampled_leaves]])
            counts.append(np.bincount(nodes, minlength=node_count))
            targets.append(values[nodes.argsort(kind="stable")])
        self.node_offsets = np.cumsum([*map(len, counts)])[:-1] - 1
        self.starts = np.cumsum(np.concatenate(counts))
        self.targets = np.concatenate(targets)


def compute_quantiles(
    forest: ForestState, matrix: FeatureMatrix, quantiles: Sequence[float], thread_count: int, is_excluded: _Mask = None
) -> FloatArray:
    """Return an array of shape (row_count, target_count, len(quantiles)).

    `is_excluded`, of shape (row_count, tree_count), marks the trees to ignore for each row.
    """
    table = forest.model.get_or_create(_LeafTargetTable, forest)
    batch_count = min(matrix.row_count, matrix.row_count * len(forest.trees) // _MAX_LEAF_INDICES_PER_BATCH + 1)
    results = []
    for rows in np.array_split(np.arange(matrix.row_count), batch_count):
        leaves = forest.model.ensemble.apply(matrix.take(rows), thread_count) + table.node_offsets
        if is_excluded is not None:
            leaves[is_excluded[rows]] = -1
        results.append(compute_leaf_quantiles(leaves, table.starts, table.targets, np.array(quantiles), thread_count))
    return np.concatenate(results)


@dataclass(frozen=True, eq=False, repr=False)
class OutOfBagScores:
    """A callable that computes the nonconformity scores on first use, so that `fit` does not pay for intervals."""

    forest: ForestState
    samplers: Sequence[RowSampler]
    n_jobs: int | None
    rows: NDArray[np.intp]  # indices into the training set
    y: FloatArray
    create_matrix: Callable[[], FeatureMatrix]  # a function, because a FeatureMatrix cannot be copied or pickled

    def __call__(self) -> FloatArray:
        return self._scores

    @cached_property
    def _scores(self) -> FloatArray:
        is_in_bag = np.transpose([sampler.draw_counts(i)[self.rows] for i, sampler in enumerate(self.samplers)]) > 0
        thread_count = resolve_thread_count(self.n_jobs)
        values = compute_quantiles(self.forest, self.create_matrix(), BAND_QUANTILES, thread_count, is_in_bag)
        has_prediction = ~is_in_bag.all(axis=1)
        return Bands.from_quantiles(values[has_prediction], BAND_QUANTILES).compute_scores(self.y[has_prediction])


def prepare_calibration_scores(
    forest: ForestState, samplers: Sequence[RowSampler], dataset: Dataset, n_jobs: int | None
) -> OutOfBagScores | FloatArray | None:
    """Return the calibration scores of a random subset of the training rows, computed lazily if possible.

    The result is None for a classifier, and if no tree has out-of-bag rows.
    """
    row_count, feature_count = len(dataset.y), dataset.matrix.feature_count
    lacks_leaf_samples = any(tree.leaf_samples is None for tree in forest.trees)
    if lacks_leaf_samples or all(uses_all_rows(tree.sampling, row_count) for tree in forest.trees):
        return None
    count = min(row_count, _MAX_CALIBRATION_ROWS, max(_MIN_CALIBRATION_ROWS, _MAX_CALIBRATION_CELLS // feature_count))
    sampling = {"seed": forest.trees[0].sampling["seed"], "n_draws": count, "replace": False}
    rows = np.flatnonzero(draw_sample_counts(sampling, -1, row_count))  # no tree has the index -1
    create_scores = partial(OutOfBagScores, forest, samplers, n_jobs, rows, dataset.y[rows])
    if count * feature_count > _MAX_CALIBRATION_CELLS:  # too wide to copy, so read the caller's X now
        return create_scores(partial(dataset.matrix.take, rows))()
    columns = [*map(dataset.matrix.take(rows).read_column, range(feature_count))]
    category_counts = {feature: size for feature, size in enumerate(dataset.schema.category_counts.tolist()) if size}
    for feature in category_counts:
        np.nan_to_num(columns[feature], copy=False, nan=MISSING_CODE)
    return create_scores(partial(FeatureMatrix, columns, category_counts))
