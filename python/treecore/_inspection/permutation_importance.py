"""Breiman's permutation importance, which evaluates each tree of a forest on its out-of-bag rows."""

from collections.abc import Sequence

import numpy as np

from treecore._core.explain.permutation_importance import compute_error_increase
from treecore._data.dataset import Dataset
from treecore._model.row_sampler import RowSampler
from treecore._model.target_scales import compute_target_scales, scale_node_values, scale_targets
from treecore._utils.arrays import FloatArray
from treecore._utils.parallel import parallel_for_each
from treecore.tree import Tree


def compute_oob_importances(
    trees: Sequence[Tree], samplers: Sequence[RowSampler], dataset: Dataset, thread_count: int
) -> FloatArray:
    """Return the increase in mean squared error when each feature is permuted, averaged over the trees."""
    increases: dict[int, FloatArray] = {}
    scales = compute_target_scales(dataset, "squared_error")
    dataset = scale_targets(dataset, scales)
    output_count = dataset.output_count

    def evaluate_tree(index: int, _: int) -> None:
        sampler = samplers[index]
        if len(rows := sampler.find_out_of_bag_rows(index)):
            oob = dataset.take(rows)
            seed = (sampler.sampling["seed"] + index) % 2**64
            weights = sampler.compute_out_of_bag_weights(rows) * (1 if oob.weights is None else oob.weights)
            tree = scale_node_values(trees[index], scales)
            increase = compute_error_increase(tree, oob.matrix, oob.y, output_count, weights / weights.sum(), seed)
            # For classes, the squared error is halved so that a misclassification by a pure leaf counts as 1.
            increases[index] = increase / (output_count if dataset.classes is None else 2)

    parallel_for_each(evaluate_tree, range(len(trees)), thread_count)
    if not increases:
        raise ValueError("oob_importance requires out-of-bag rows. Increase n_estimators, or decrease max_samples.")
    return np.asarray(np.mean([increases[index] for index in sorted(increases)], axis=0))
