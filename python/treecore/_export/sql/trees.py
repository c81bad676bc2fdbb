"""SQL for one output of one tree. The nesting of the expression is bounded, regardless of the depth of the tree.

A tree is *fractional* if it sends a fraction of a row with a missing value to each child, as ID3 and C4.5 do.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from treecore._export.binary_trees import BinaryTrees
from treecore._export.sql.dialect import Dialect, join_operands

type LeafResults = dict[int, str]  # the SQL result of some leaves of one tree, by node; the other leaves return zero
type _SubtreeSizes = dict[int, tuple[int, int]]  # the leaf count and the height of each subtree, by its root


@dataclass(slots=True)
class _CaseExpression:
    default: str
    clauses: list[str]  # each is "condition THEN result"; in reverse order
    nesting: int = 0

    @override
    def __str__(self) -> str:
        if not self.clauses:
            return self.default
        return f"CASE WHEN {' WHEN '.join(reversed(self.clauses))} ELSE {self.default} END"


class _FeatureBounds(NamedTuple):
    """The condition `lower < x <= upper` of a path on one feature."""

    lower: float | None = None
    upper: float | None = None
    missing_fraction: float = 1.0  # the fraction of a row that satisfies the condition if x is missing


class TreeWriter:
    """Writes the SQL of trees. `feature_names` maps the index of each feature in a split to the SQL for its value."""

    def __init__(self, trees: BinaryTrees, dialect: Dialect, feature_names: dict[int, str]) -> None:
        self.trees, self.dialect, self.feature_names = trees, dialect, feature_names
        self.write_float = functools.cache(dialect.write_float)
        self.write_result_float = functools.cache(dialect.write_result_float)
        self.zero = dialect.write_result_float(0.0)
        splits = np.flatnonzero(trees.feature >= 0)
        parents = np.full(len(trees.feature), -1)
        parents[trees.children[splits]] = splits[:, None]
        # Reading single items is faster from lists than from arrays. The nested lists are indexed as [side][node].
        self.parents, self.feature = parents.tolist(), trees.feature.tolist()
        self.children, self.missing_fractions = trees.children.T.tolist(), trees.missing_fractions.T.tolist()
        self.threshold, self.code_count = trees.threshold.tolist(), trees.code_count.tolist()

    def group_leaf_values(self) -> dict[int, dict[int, LeafResults]]:
        """Return the SQL of the nonzero leaf values, indexed as [output][tree][node]."""
        groups: dict[int, dict[int, LeafResults]] = defaultdict(lambda: defaultdict(dict))
        leaves, outputs, values = self.trees.get_leaf_values()
        arrays = self.trees.compute_tree_indices()[leaves], leaves, outputs, values
        # In a fractional tree, a leaf value is an operand of a product, and not the result of a CASE.
        write_value = self.write_float if self.trees.is_fractional else self.write_result_float
        for tree, leaf, output, value in zip(*(array.tolist() for array in arrays), strict=True):
            if value:
                groups[output][tree][leaf] = write_value(value)
        return groups

    def write_tree(self, leaves: LeafResults) -> str:
        """Return SQL for the tree that contains `leaves`.

        Only their ancestors are written, so that a tree with many classes is not repeated in full for each class.
        """
        included: set[int] = set()
        for node in leaves:
            while node >= 0 and node not in included:
                included.add(node)
                node = self.parents[node]
        root = min(included)  # The root is the first node of its tree.
        nodes = [root]
        for node in nodes:  # The list grows in breadth-first order.
            if node not in leaves:
                nodes += [children[node] for children in self.children if children[node] in included]
        splits_bottom_up = [node for node in reversed(nodes) if node not in leaves]
        if not self.trees.is_fractional:
            return self._write_case(root, splits_bottom_up, leaves)
        sizes = dict.fromkeys(leaves, (1, 0))
        for node in splits_bottom_up:
            counts, heights = zip(*(sizes.get(children[node], (0, 0)) for children in self.children), strict=True)
            sizes[node] = sum(counts), 1 + max(heights)
        return self._write_weighted_sum(root, leaves, sizes, self.dialect.MAX_FRACTIONAL_NESTING)

    def _write_case(self, root: int, splits_bottom_up: list[int], leaves: LeafResults) -> str:
        """Return a CASE expression for a tree in which a row reaches exactly one leaf.

        Each split prepends a clause for its smaller child to the CASE of its larger child. So a chain of any depth is
        one CASE, and the nesting is logarithmic in the leaf count. At MAX_CASE_NESTING, the smaller child's clauses
        are instead merged into the larger child's CASE, each combined with the split condition.
        """
        cases = {leaf: _CaseExpression(sql, []) for leaf, sql in leaves.items()}
        for node in splits_bottom_up:
            left, right = (cases.pop(children[node], _CaseExpression(self.zero, [])) for children in self.children)
            is_right_smaller = (left.nesting, len(left.clauses)) > (right.nesting, len(right.clauses))
            smaller, larger = (right, left) if is_right_smaller else (left, right)
            condition = self._write_condition(node, is_right_smaller)
            if smaller.nesting < self.dialect.MAX_CASE_NESTING:
                larger.clauses.append(f"{condition} THEN {smaller}")
                larger.nesting = max(larger.nesting, smaller.nesting + 1)
            else:
                larger.clauses.append(f"{condition} THEN {smaller.default}")
                larger.clauses += [f"{condition} AND {clause}" for clause in smaller.clauses]
            cases[node] = larger
        return str(cases[root])

    def _write_condition(self, node: int, is_right: bool) -> str:
        """Return SQL that is true for the rows that go to the right or left child, and false or NULL for the others."""
        x = self.feature_names[self.feature[node]]
        if count := self.code_count[node]:
            codes = ", ".join(map(str, self.trees.codes[self.trees.code_start[node] :][:count].tolist()))
            is_in_set = self.dialect.is_in_list(x, codes) if count > 1 else f"{x} = {codes}"
            condition = f"NOT {is_in_set}" if is_right else is_in_set
        else:
            condition = f"{x} {'>' if is_right else '<='} {self.write_float(self.threshold[node])}"
        return f"({condition} OR {x} IS NULL)" if self.missing_fractions[is_right][node] else condition

    def _write_weighted_sum(self, root: int, leaves: LeafResults, sizes: _SubtreeSizes, max_nesting: int) -> str:
        """Return SQL for the subtree at `root` of a fractional tree.

        The leaves are partitioned into smaller subtrees. The result is the sum of their values, each multiplied by the
        fraction of the row that reaches it. If height > max_nesting, each has at most
        leaf_count ** (1 - 1 / max_nesting) leaves, so that the recursion is at most `max_nesting` deep.
        """
        if root in leaves:
            return leaves[root]
        leaf_count, height = sizes[root]
        max_leaf_count = leaf_count if height <= max_nesting else math.floor(leaf_count ** (1 - 1 / max_nesting))
        terms = []
        for node, path in self._partition_subtree(root, sizes, max_leaf_count):
            conditions, factors = [], []
            for feature, (lower, upper, fraction) in path.items():
                x = self.feature_names[feature]
                bounds = (">", lower), ("<=", upper)
                in_range = " AND ".join(f"{x} {sign} {self.write_float(t)}" for sign, t in bounds if t is not None)
                conditions.append(f"({in_range} OR {x} IS NULL)" if fraction else in_range)
                if fraction not in (0, 1):
                    factors.append(f"CASE WHEN {x} IS NULL THEN {self.write_result_float(fraction)} ELSE 1 END")
            value = leaves.get(node) or f"({self._write_weighted_sum(node, leaves, sizes, max_nesting - 1)})"
            product = f"{value} * {join_operands(' * ', factors)}" if factors else value
            terms.append(f"CASE WHEN {join_operands(' AND ', conditions)} THEN {product} ELSE 0 END")
        return join_operands(" + ", terms)

    def _partition_subtree(
        self, root: int, sizes: _SubtreeSizes, max_leaf_count: int
    ) -> Iterator[tuple[int, dict[int, _FeatureBounds]]]:
        """Yield the topmost nodes below `root` that have at most `max_leaf_count` leaves, and the path to each.

        A path of any length is merged into one condition for each feature.
        """
        stack: list[tuple[int, dict[int, _FeatureBounds]]] = [(root, {})]
        while stack:
            node, path = stack.pop()
            leaf_count, height = sizes[node]
            # A subtree with one leaf is followed down to that leaf, because it is a single path.
            if node != root and (height == 0 or 1 < leaf_count <= max_leaf_count):
                yield node, path
                continue
            feature, threshold = self.feature[node], self.threshold[node]
            lower, upper, fraction = path.get(feature, _FeatureBounds())
            left = lower, threshold if upper is None else min(threshold, upper)
            right = threshold if lower is None else max(threshold, lower), upper
            for bounds, children, fractions in zip((left, right), self.children, self.missing_fractions, strict=True):
                if (child := children[node]) in sizes:
                    stack.append((child, path | {feature: _FeatureBounds(*bounds, fraction * fractions[node])}))
