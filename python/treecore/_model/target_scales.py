"""The factors that give several targets equal influence on a tree, whatever their units."""

from dataclasses import replace

import numpy as np

from treecore._core.loss import links
from treecore._data.dataset import TargetData
from treecore._data.targets import MAX_MAGNITUDE
from treecore._utils.arrays import FloatArray
from treecore.tree import Tree


def compute_target_scales(targets: TargetData, criterion: str) -> FloatArray | None:
    """Return a factor for each target that gives all of them the same impurity at the root.

    That impurity is the mean of the unscaled targets' impurities, so absolute penalties such as `ccp_alpha` keep their
    unit.
    The result is None for classes or a single target.
    """
    if targets.classes is not None or targets.output_count == 1:
        return None
    ranges = np.ptp(targets.y, axis=0)
    weights = np.ones(len(targets.y)) if targets.weights is None else targets.weights / targets.total_weight
    spreads = np.zeros(targets.output_count)
    for target in np.flatnonzero(ranges):  # dividing by the range keeps the squares from underflowing
        exponent = np.frexp(ranges[target])[1]
        normalized = np.ldexp(targets.y[:, target], -exponent)
        spreads[target] = np.ldexp(_compute_spread(normalized, weights, criterion), exponent)
    scales = np.ones(targets.output_count)
    is_varying = spreads > 0
    if is_varying.any():
        relative_spreads = spreads[is_varying] / spreads.max()
        mean = np.sqrt(np.mean(relative_spreads**2)) if criterion == "squared_error" else np.mean(relative_spreads)
        with np.errstate(over="ignore"):
            max_scales = np.minimum(2 * MAX_MAGNITUDE / ranges[is_varying], np.finfo(float).max)
            scales[is_varying] = np.minimum(mean * spreads.max() / spreads[is_varying], max_scales)
    return scales


def _compute_spread(y: FloatArray, weights: FloatArray, criterion: str) -> float:
    """Return the impurity of one target in its own unit: for squared error, the standard deviation."""
    if criterion == "absolute_error":
        median = np.quantile(y, 0.5, method="inverted_cdf", weights=weights)
        return float(np.average(abs(y - median), weights=weights))
    if criterion == "poisson":
        mean = np.average(y, weights=weights)
        return max(0.0, float(np.average(y * (links.log(y) - links.log(mean)), weights=weights)))
    offsets = y - y[0]
    return float(np.sqrt(np.average((offsets - np.average(offsets, weights=weights)) ** 2, weights=weights)))


def scale_targets[Data: TargetData](targets: Data, scales: FloatArray | None) -> Data:
    """Return `targets` with each target multiplied by its scale."""
    return targets if scales is None else replace(targets, y=targets.y * scales)


def scale_node_values(tree: Tree, scales: FloatArray | None) -> Tree:
    """Return the tree that predicts the targets of `scale_targets`."""
    return tree if scales is None else replace(tree, values=tree.values * scales[tree.outputs])
