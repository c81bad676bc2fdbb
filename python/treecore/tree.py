"""The tree structure that all models use."""

from dataclasses import dataclass
from typing import override

import numpy as np
from numpy.typing import NDArray

from treecore._core.forest.packed_tree import unpack_tree
from treecore._core.loss.links import TIE_TOLERANCE, Link


# This is not an IntEnum: comparing an array with one runs Python code inside NumPy, which discards a KeyboardInterrupt.
class NodeKind:
    """The values of `nodes["kind"]`, which determine how a node routes a feature value."""

    LEAF = 0
    THRESHOLD = 1  # A value goes to the first child if x <= threshold, and otherwise to the second.
    SUBSET = 2  # A listed category goes to the first child, and any other to the second.
    MULTIWAY = 3  # The i-th listed category goes to the i-th child. Any other has an empty branch, and stops here.


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """A fitted decision tree. Node 0 is the root, and each child has a higher index than its parent.

    Attributes
    ----------
    nodes : structured ndarray
        One record for each node. Its fields, such as ``nodes["feature"]``, are parallel arrays:

        - ``kind``: 0 for a leaf, 1 for a threshold split, 2 for a category subset split, 3 for a multiway split.
        - ``feature``, ``threshold``: the split condition. Dates, times and durations are in microseconds.
        - ``precision``: the number of leading bits of the threshold that a display must keep, or zero for all. In
          C4.5, 255 marks a threshold that is half a float32 ulp above the training value that a display shows.
        - ``first_level``, ``n_levels``: the offset and length of the node's slice of `levels`.
        - ``first_child``: the index of the first child. The other children follow it.
        - ``gap_branch``: the child that receives missing values, as an offset from the first child. If it is -1, a
          row with a missing value is distributed over all children in proportion to their weights.
        - ``unseen_branch``: the child that receives unknown categories. If it is -1, they stop at this node.
        - ``n_rows``, ``weight``: the count and total weight of the training rows that reached the node.
        - ``impurity``: the impurity under the tree's criterion. It is zero in gradient boosting.
        - ``gain``: the split's decrease in weight times impurity, or in the objective of gradient boosting.
        - ``first_value``, ``n_values``: the offset and length of the node's slice of `outputs` and `values`.
    levels : ndarray
        The category codes of categorical splits, in ascending order within each node's slice.
    outputs, values : ndarray
        The predictions of the nodes in sparse form: pairs of an output index (a class or a target) and its value.

    Examples
    --------
    >>> import treecore as tc
    >>> tree = tc.CARTRegressor().fit([[1], [2], [4]], [10, 10, 40]).tree_
    >>> float(tree.nodes["threshold"][0]), tree.dense_values(1).ravel().tolist()
    (3.0, [20.0, 10.0, 40.0])
    """

    nodes: NDArray[np.void]
    levels: NDArray[np.int32]
    outputs: NDArray[np.int32]
    values: NDArray[np.float64]

    @override
    def __repr__(self) -> str:
        return f"<Tree of {len(self.nodes)} nodes, {self.n_leaves} of them leaves>"

    @property
    def n_leaves(self) -> int:
        """The number of leaves. The empty branches of multiway splits are not stored, and are not counted."""
        return int(np.count_nonzero(self.n_children == 0))

    @property
    def n_children(self) -> NDArray[np.int32]:
        """The number of children of each node."""
        kind = self.nodes["kind"]
        return np.select([kind == NodeKind.LEAF, kind == NodeKind.MULTIWAY], [0, self.nodes["n_levels"]], 2)

    @property
    def depth(self) -> int:
        """The maximum number of splits on a path from the root to a leaf."""
        child_counts = self.n_children
        depth, frontier = -1, np.zeros(1, np.intp)
        while len(frontier):
            depth, frontier = depth + 1, concatenate_ranges(self.nodes["first_child"][frontier], child_counts[frontier])
        return depth

    @property
    def parents(self) -> NDArray[np.intp]:
        """The index of each node's parent, or -1 for the root."""
        child_counts = self.n_children
        children = concatenate_ranges(self.nodes["first_child"], child_counts)
        parents = np.full(len(self.nodes), -1)
        parents[children] = np.repeat(np.arange(len(parents)), child_counts)
        return parents

    @property
    def shares_gaps(self) -> bool:
        """Whether any split distributes rows with a missing value over all of its children."""
        return bool(((self.nodes["gap_branch"] < 0) & (self.nodes["kind"] != NodeKind.LEAF)).any())

    @property
    def highest_values(self) -> NDArray[np.float64]:
        """The maximum of each node's values."""
        indices, _, starts = self._get_value_indices()
        return np.asarray(np.maximum.reduceat(self.values[indices], starts))

    def highest_outputs(self, tie_order: NDArray[np.intp] | None = None) -> NDArray[np.intp]:
        """Return the argmax of each node's values. Ties go to the lowest output index, or the first in `tie_order`."""
        indices, node_indices, starts = self._get_value_indices()
        order = np.arange(self.outputs.max() + 1) if tie_order is None else tie_order
        priorities = np.argsort(order)[self.outputs[indices]]
        priorities[~is_tied_with_max(self.values[indices], self.highest_values[node_indices])] = len(order)
        return order[np.minimum.reduceat(priorities, starts)]

    def as_votes(self, weight: float, tie_order: NDArray[np.intp] | None = None) -> Tree:
        """Return a copy in which each node predicts `weight` for its argmax output, and zero for the others."""
        nodes, argmax = self.nodes.copy(), self.highest_outputs(tie_order).astype(np.int32)
        nodes["first_value"], nodes["n_values"] = np.arange(len(nodes)), 1
        return Tree(nodes, self.levels, argmax, np.full(len(nodes), float(weight)))

    def count_branches(self, n_levels: NDArray[np.int32]) -> NDArray[np.int32]:
        """Count each node's branches, including empty ones. `n_levels` is the category count of each feature."""
        is_multiway = self.nodes["kind"] == NodeKind.MULTIWAY
        return np.where(is_multiway, n_levels[self.nodes["feature"]], self.n_children).astype(np.int32)

    def dense_values(self, n_outputs: int) -> NDArray[np.float64]:
        """Return the predictions of the nodes as an array of shape (nodes, outputs)."""
        dense = np.zeros((len(self.nodes), n_outputs))
        indices, node_indices, _ = self._get_value_indices()
        dense[node_indices, self.outputs[indices]] = self.values[indices]
        return dense

    def _get_value_indices(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """Return the indices into `values` in node order, the node of each index, and each node's start offset."""
        counts = self.nodes["n_values"]
        node_indices = np.repeat(np.arange(len(counts)), counts)
        return concatenate_ranges(self.nodes["first_value"], counts), node_indices, np.cumsum(counts) - counts


@dataclass(frozen=True, eq=False, repr=False)
class PackedTree:
    """The compact form in which a forest stores a Tree, at under half the size. See forest/packed_tree.pxd."""

    splits: NDArray[np.void]
    leaves: NDArray[np.void]
    levels: NDArray[np.int32]
    outputs: NDArray[np.int32]
    values: NDArray[np.float64]
    criterion: int
    target_scales: NDArray[np.float64] | None = None  # These weight the targets in impurities and gains.

    def unpack(self) -> Tree:
        arrays = self.splits, self.leaves, self.levels, self.outputs, self.values
        return Tree(*unpack_tree(*arrays, self.criterion, self.target_scales))


def is_tied_with_max(values: NDArray[np.float64], maximum: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return whether each value equals `maximum` up to rounding error."""
    return values >= maximum - TIE_TOLERANCE * abs(maximum)


def argmax_with_ties(sums: NDArray[np.float64], tie_order: NDArray[np.intp] | None = None) -> NDArray[np.intp]:
    """Return the argmax over axis 0 of (outputs, rows). Ties go to the lowest index, or the first in `tie_order`."""
    return Link("highest", len(sums), order=tie_order)(sums)


def concatenate_ranges(starts: NDArray[np.int32], lengths: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    offsets: NDArray[np.intp] = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return offsets + np.arange(len(offsets))
