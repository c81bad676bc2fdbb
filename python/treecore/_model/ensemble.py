"""The trees of a fitted model, and the rule that combines their values into raw predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.loss.links import Link
from treecore._core.predict.output_predictor import OutputPredictor
from treecore._core.predict.predictor import Predictor
from treecore._utils.arrays import FloatArray
from treecore.tree import NodeKind, Tree


@dataclass(eq=False)
class Ensemble:
    """An additive model of trees: raw prediction = (base score + sum of the trees' values) / divisor.

    The compiled predictor is cached, so use `dataclasses.replace` instead of assigning to a field.

    Attributes
    ----------
    trees : sequence of Tree
    base_scores : ndarray of shape (output_count,)
    feature_count : int
    tie_order : ndarray of shape (output_count,) or None
        The order in which outputs win ties. None means index order.
    divisor : float
    vote_weights : ndarray of shape (tree_count,) or None
        If not None, each tree adds its weight to its highest output instead of adding its values.
    """

    trees: Sequence[Tree]
    base_scores: FloatArray
    feature_count: int
    tie_order: NDArray[np.intp] | None = None
    divisor: float = 1.0
    vote_weights: FloatArray | None = None
    _predictor: Predictor | None = field(default=None, init=False, repr=False)

    @property
    def output_count(self) -> int:
        return len(self.base_scores)

    @property
    def averages_before_voting(self) -> bool:
        """Whether the trees vote, and a row with a missing value can reach several leaves of a tree (ID3 and C4.5).

        Such a tree votes for the highest output of the weighted mean of those leaves, so the votes cannot be
        precomputed for each leaf.
        """
        return self.vote_weights is not None and any(tree.shares_gaps for tree in self.trees)

    def iter_voting_trees(self) -> Iterator[Tree]:
        """Iterate over the trees, with their node values replaced by votes if the ensemble has `vote_weights`."""
        if self.vote_weights is None:
            return iter(self.trees)
        pairs = zip(self.trees, self.vote_weights, strict=True)
        return (tree.as_votes(weight, self.tie_order) for tree, weight in pairs)

    def get_predictor(self, thread_count: int) -> Predictor:
        """Return the compiled predictor. The first call builds it with `thread_count` threads."""
        if self._predictor is None:
            weights = self.vote_weights if self.averages_before_voting else None
            trees = self.iter_voting_trees() if weights is None else self.trees
            dimensions = self.feature_count, self.output_count
            self._predictor = Predictor(trees, *dimensions, thread_count, weights, self.tie_order)
        return self._predictor

    def create_output_predictor(self, link: Link, thread_count: int) -> OutputPredictor:
        return OutputPredictor(self.get_predictor(thread_count), self.base_scores, self.divisor, link)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy without the cached predictor."""
        return Ensemble, tuple(getattr(self, item.name) for item in fields(self) if item.init)

    def predict(self, matrix: FeatureMatrix, thread_count: int, offset: FloatArray | None = None) -> FloatArray:
        """Return the raw predictions, of shape (output_count, row_count). `offset` must broadcast to that shape."""
        sums = self._initialize_sums(matrix, offset)
        self.get_predictor(thread_count).add_values(matrix, sums, thread_count)
        return sums if self.divisor == 1 else np.divide(sums, self.divisor, out=sums)

    def predict_stages(
        self, matrix: FeatureMatrix, thread_count: int, offset: FloatArray | None = None, trees_per_stage: int = 1
    ) -> Iterator[FloatArray]:
        """Yield the raw predictions after every `trees_per_stage` trees."""
        sums = self._initialize_sums(matrix, offset)
        for index in range(len(self.trees)):
            self.add_tree_values(index, matrix, sums, thread_count)
            if (index + 1) % trees_per_stage == 0:
                yield sums / self.divisor

    def _initialize_sums(self, matrix: FeatureMatrix, offset: FloatArray | None) -> FloatArray:
        sums = np.repeat(self.base_scores[:, None], matrix.row_count, axis=1)
        return sums if offset is None else np.add(sums, offset, out=sums)

    def add_tree_values(self, index: int, matrix: FeatureMatrix, sums: FloatArray, thread_count: int) -> None:
        """Add the values or the vote of tree `index` to `sums`, of shape (output_count, row_count)."""
        weights = None if self.vote_weights is None else self.vote_weights[index : index + 1]
        single_tree = replace(self, trees=[self.trees[index]], vote_weights=weights)
        single_tree.get_predictor(thread_count).add_values(matrix, sums, thread_count)

    def predict_class_indices(self, matrix: FeatureMatrix, thread_count: int) -> NDArray[np.intp]:
        """Return the index of each row's highest output. `tie_order` breaks ties."""
        link = Link("highest", self.output_count, order=self.tie_order)
        return self.create_output_predictor(link, thread_count).predict(matrix, thread_count)

    def apply(self, matrix: FeatureMatrix, thread_count: int) -> NDArray[np.int32]:
        """Return the index of the node at which each row stops in each tree, of shape (row_count, tree_count)."""
        return self.get_predictor(thread_count).apply(matrix, thread_count)

    def compute_feature_importances(self) -> FloatArray:
        """Return each feature's fraction of the total split gain, or zeros if that total is zero."""
        gains = np.zeros(self.feature_count)
        for tree in self.trees:
            splits = tree.nodes[tree.nodes["kind"] != NodeKind.LEAF]
            np.add.at(gains, splits["feature"], splits["gain"])
        return gains / (gains.sum() or 1)
