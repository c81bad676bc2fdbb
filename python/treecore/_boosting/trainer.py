"""Friedman's gradient boosting algorithm, for any loss."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from treecore._boosting.growers import GrowerPool
from treecore._boosting.losses import Loss
from treecore._boosting.params import BoostingParams
from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._core.histogram.histogram_grower import HistogramGrower
from treecore._data.dataset import Dataset
from treecore._model.ensemble import Ensemble
from treecore.tree import Tree


class IterationResult(NamedTuple):
    """The result of one boosting iteration, which is the argument of a callback."""

    n_rounds: int  # the number of iterations so far, including this one
    trees: list[Tree]  # one for each output
    train_loss: float
    validation_loss: float | None = None


type Callback = Callable[[IterationResult], object]


def iter_boosting(
    params: BoostingParams, dataset: Dataset, binned: BinnedMatrix, loss: Loss, ensemble: Ensemble
) -> Iterator[IterationResult]:
    """Yield the iterations that follow those in `ensemble`, up to `params.n_estimators` in total.

    `binned` and `loss` belong to `dataset`. `binned` and `ensemble` are only read, so several fits can share them.
    """
    output_count = ensemble.output_count
    growers = GrowerPool(params, dataset, binned, loss)
    raw = ensemble.predict(dataset.matrix, params.thread_count, dataset.offset)
    update_buffer = loss.get_update_buffer(raw)

    def grow_tree(iteration: int, grower: HistogramGrower, output: int) -> Tree:
        gradients, hessians = loss.get_derivatives(output)
        tree_index = iteration * output_count + output
        line_search = loss.create_line_search(output)
        return Tree(*grower.grow(gradients, hessians, update_buffer[output], output, tree_index, line_search))

    start = len(ensemble.trees) // output_count
    loss.update_gradients(raw, start)
    for iteration in range(start, params.n_estimators):
        trees = loss.finish_iteration(growers.grow_trees(partial(grow_tree, iteration)), raw)
        if not all(np.isfinite(tree.values).all() for tree in trees):
            raise ValueError(
                f"The fit diverged: leaf values are not finite at iteration {iteration + 1}. "
                f"Decrease learning_rate={params.learning_rate}."
            )
        train_loss = loss.update_gradients(raw, iteration + 1)
        yield IterationResult(iteration + 1, trees, train_loss)
