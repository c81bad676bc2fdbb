"""Growth of a forest's trees. A tree depends only on the configuration and its index, so any worker can grow it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from treecore._core.data.rank_matrix import RankMatrix
from treecore._core.forest.forest_grower import MAX_UNDISCOUNTED_CATEGORIES, ForestGrower
from treecore._core.split.targets import Targets
from treecore._data.dataset import Dataset
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.forest_quantiles import sample_leaf_targets
from treecore._estimators.growth_params import GrowthParams, derive_seed, find_discounted_features
from treecore._model.row_sampler import RowSampler, Sampling
from treecore._model.state import ForestTree, LeafSamples
from treecore._utils.arrays import FloatArray
from treecore._utils.progress import ProgressBar
from treecore.tree import PackedTree

_TREES_PER_PROGRESS_UPDATE = 2  # the number of trees that each thread grows between updates
_MIN_RANK_BYTES_PER_CELL = 2  # RankMatrix stores each value's rank (1 byte or more) both by feature and by row


@dataclass(frozen=True, kw_only=True, eq=False)
class ForestFitConfig:
    """The training data and the validated parameters of one fit."""

    dataset: Dataset
    template: BaseDecisionTree  # an unfitted tree with the parameters of the sub-estimators
    tree_count: int
    limits: dict[str, Any]
    sampling: Sampling
    sampling_weights: FloatArray | None
    target_scales: FloatArray | None
    checksum: int  # the checksum of the targets and the first feature
    uses_exact_grower: bool
    uses_random_splits: bool
    uses_votes: bool  # whether the trees' votes are counted instead of averaging their values
    balances_samples: bool  # whether all classes get the same total weight in each tree's sample
    thread_count: int
    verbose: bool | int


def grow_trees(config: ForestFitConfig, indices: range) -> list[ForestTree]:
    """Return the trees with the given indices."""
    if config.uses_exact_grower:
        return _grow_exact_trees(config, indices)
    dataset = config.dataset
    if not dataset.matrix.has_sparse:  # a sparse matrix needs memory only for its nonzeros
        dataset.check_dense_size(_MIN_RANK_BYTES_PER_CELL)
    sampler = RowSampler.from_weights(config.sampling, len(dataset.y), config.sampling_weights)
    rate_checksum = sampler.compute_checksum()
    grower = ForestGrower(
        RankMatrix(dataset.matrix, config.thread_count),
        Targets(dataset.y, sampler.multipliers, config.template._get_criterion(), config.target_scales),
        config.limits,
        sampler.sampling,
        sampler.rates,
        find_discounted_features(dataset, MAX_UNDISCOUNTED_CATEGORIES),
        config.uses_random_splits,
        config.balances_samples,
    )
    trees = []
    with ProgressBar(config.verbose, len(indices), "tree") as progress:
        batch_size = _TREES_PER_PROGRESS_UPDATE * config.thread_count if config.verbose else indices.stop
        for start in indices[::batch_size]:
            batch = grower.grow_trees(start, min(batch_size, indices.stop - start), config.thread_count)
            for tree_arrays, sample_arrays in batch:
                tree = PackedTree(*tree_arrays, config.target_scales)
                leaf_samples = LeafSamples(*sample_arrays) if dataset.classes is None else None
                trees.append(ForestTree(tree, config.sampling, config.checksum, leaf_samples, rate_checksum))
            progress.advance(len(batch))
    return trees


def _grow_exact_trees(config: ForestFitConfig, indices: range) -> list[ForestTree]:
    """Grow CART trees on all rows and features. They differ only in how they break ties."""
    dataset = replace(config.dataset, weights=config.sampling_weights).presort(config.thread_count)
    trees = []
    with ProgressBar(config.verbose, len(indices), "tree") as progress:
        for index in indices:
            tie_seed = derive_seed(config.sampling["seed"], index)
            params = GrowthParams(role="averaged", tie_seed=tie_seed, target_scales=config.target_scales)
            tree = config.template._build_tree(dataset, params)
            leaf_samples = sample_leaf_targets(tree, dataset, config.thread_count) if dataset.classes is None else None
            trees.append(ForestTree(tree, config.sampling, config.checksum, leaf_samples))
            progress.advance(1)
    return trees


def restore_samplers(config: ForestFitConfig, trees: Sequence[ForestTree]) -> list[RowSampler] | None:
    """Return the sampler of each tree, or None if some tree was grown on other rows or sampled by other weights."""
    cache: dict[tuple[int | None, ...], RowSampler] = {}
    samplers = []
    for tree in trees:
        if tree.checksum != config.checksum:
            return None
        if (key := (*tree.sampling.values(), tree.rate_checksum)) not in cache:
            weights = None if tree.rate_checksum is None else config.sampling_weights
            cache[key] = RowSampler.from_weights(tree.sampling, len(config.dataset.y), weights)
            if cache[key].compute_checksum() != tree.rate_checksum:
                return None
        samplers.append(cache[key])
    return samplers
