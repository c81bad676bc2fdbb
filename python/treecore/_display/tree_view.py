"""A tree together with its feature and class names, and the traversal that all display formats share."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._data.schema import Schema
from treecore._display.conditions import ConditionDecoder, EncodedCondition
from treecore._display.formatting import format_feature_name, format_percentage, format_rounded, format_value
from treecore._model.padded_thresholds import PADDED_PRECISION
from treecore.tree import NodeKind, Tree

MISSING_VALUE_NOTE = "A row with a missing value is shared between the branches by weight."


@dataclass(frozen=True)
class DisplayNode:
    """An item of a traversal: a tree node, an empty branch, or a placeholder for omitted branches."""

    node: int = 0  # the index in the tree; for an empty branch or a placeholder, that of the parent
    depth: int = 0
    parent: int = -1  # the index of the parent in the traversal
    feature: int = -1  # `feature` and `condition` describe the branch that leads here; -1 for the root
    condition: EncodedCondition = EncodedCondition()  # noqa: RUF009 (it is immutable)
    is_empty: bool = False  # a branch of a multiway split that no training row took
    is_leaf: bool = True
    is_truncated: bool = False  # whether max_depth hides the children
    omitted_count: int = 0  # for a placeholder, the number of sibling branches that it replaces


@dataclass(frozen=True, eq=False)
class TreeView:
    """Traverses a tree, and formats the conditions and predictions of its nodes."""

    tree: Tree
    schema: Schema
    classes: NDArray[Any] | None = None  # set if the node values are class probabilities
    tie_order: NDArray[np.intp] | None = None
    is_boosted: bool = False  # If true, the node values are increments, and are shown with a sign.

    @cached_property
    def notes(self) -> list[str]:
        """The lines that are shown below the tree."""
        return [MISSING_VALUE_NOTE] if self.tree.shares_gaps else []

    @cached_property
    def decoders(self) -> dict[int, ConditionDecoder]:
        """The decoder of each feature that occurs in a split."""
        precisions = defaultdict[int, dict[float, int]](dict)
        splits = self.tree.nodes[self.tree.n_children > 0][["feature", "threshold", "precision"]].tolist()
        # `precision` is the number of significant bits of a threshold to display, and zero means all bits. If several
        # nodes have the same threshold, the highest precision is kept. Only PADDED_PRECISION, which marks a C4.5
        # threshold (see _model/padded_thresholds.py), takes precedence over zero.
        for feature, threshold, precision in sorted(splits, key=lambda split: split[2] or PADDED_PRECISION - 1):
            precisions[feature][threshold] = precision
        keys, features, is_fractional = self.schema.column_keys, self.schema.features, self.tree.shares_gaps
        return {
            i: ConditionDecoder(keys[i], format_feature_name(self.schema, i), features[i], precisions[i], is_fractional)
            for i in precisions
        }

    @cached_property
    def class_indices(self) -> NDArray[np.intp]:
        """The index of the class that each node predicts."""
        return self.tree.highest_outputs(self.tie_order)

    @cached_property
    def _max_absolute_value(self) -> float:
        return float(abs(self.tree.values).max())

    def traverse(self, max_depth: int | None = None, max_branches: int | None = None) -> Iterator[DisplayNode]:
        """Yield the nodes in preorder. If a split has over `max_branches` branches, omit those of least weight."""
        kinds = self.tree.nodes["kind"]

        def create_item(node: int, depth: int, **fields: Any) -> DisplayNode:
            is_leaf = bool(kinds[node] == NodeKind.LEAF)
            return DisplayNode(node, depth, is_leaf=is_leaf, is_truncated=depth == max_depth and not is_leaf, **fields)

        stack, index = [create_item(0, 0)], -1
        while stack:
            yield (item := stack.pop())
            index += 1
            if item.is_leaf or item.is_truncated:
                continue
            depth, feature = item.depth + 1, int(self.tree.nodes["feature"][item.node])
            children = [
                DisplayNode(item.node, depth, index, feature, condition, is_empty=True)
                if child is None
                else create_item(child, depth, parent=index, feature=feature, condition=condition)
                for condition, child in self._iter_branches(item.node)
            ]
            if max_branches and len(children) > max_branches:
                child_weights = [*map(self.get_weight, children)]
                kept = heapq.nlargest(max_branches - 1, range(len(children)), key=child_weights.__getitem__)
                placeholder = DisplayNode(item.node, depth, index, feature, omitted_count=len(children) - len(kept))
                children = [*(children[i] for i in sorted(kept)), placeholder]
            stack += reversed(children)

    def _iter_branches(self, node_index: int) -> Iterator[tuple[EncodedCondition, int | None]]:
        """Yield the condition and the child node of each branch of a split. The child of an empty branch is None."""
        node = self.tree.nodes[node_index]
        first_child, threshold = int(node["first_child"]), float(node["threshold"])
        codes = self.tree.levels[node["first_level"] :][: node["n_levels"]].tolist()

        def create_branch(branch: int, **fields: Any) -> tuple[EncodedCondition, int]:
            child = first_child + branch
            fraction = node["gap_branch"] == branch
            if node["gap_branch"] < 0:
                fraction = self.tree.nodes["weight"][child] / node["weight"]
            accepts_unknown = bool(node["unseen_branch"] == branch)
            return EncodedCondition(**fields, accepts_unknown=accepts_unknown, missing_fraction=float(fraction)), child

        if node["kind"] == NodeKind.THRESHOLD:
            yield create_branch(0, upper=threshold)
            yield create_branch(1, lower=threshold)
        elif node["kind"] == NodeKind.SUBSET:
            yield create_branch(0, codes=frozenset(codes), is_negated=False)
            yield create_branch(1, codes=frozenset(codes), is_negated=True)
        else:
            branches = {code: branch for branch, code in enumerate(codes)}
            for code in range(self.schema.category_counts[node["feature"]]):
                fields: dict[str, Any] = {"codes": frozenset([code]), "is_negated": False}
                if code in branches:
                    yield create_branch(branches[code], **fields)
                else:
                    yield EncodedCondition(**fields, accepts_unknown=False, missing_fraction=0), None

    def get_weight(self, item: DisplayNode) -> float:
        return 0.0 if item.is_empty else float(self.tree.nodes["weight"][item.node])

    def get_prediction(self, item: DisplayNode) -> tuple[Any, float | None]:
        """Return the class label and its probability; or for regression, a number or a tuple of numbers, and None."""
        node = self.tree.nodes[item.node]
        values = self.tree.values[node["first_value"] :][: node["n_values"]].tolist()
        if self.classes is None:
            return values[0] if len(values) == 1 else tuple(values), None
        label = self.classes[self.class_indices[item.node]]
        return label.item() if self.classes.dtype.kind not in "OmM" else label, max(values)

    def format_condition(self, item: DisplayNode, max_categories: int | None = None) -> str:
        if item.omitted_count:
            return f"and {item.omitted_count} more branches"
        if item.feature < 0:
            return "all rows"
        return self.decoders[item.feature].decode(item.condition, max_categories).text

    def format_prediction(self, item: DisplayNode) -> str:
        prediction, _ = self.get_prediction(item)
        if self.classes is not None:
            return format_value(prediction)
        if isinstance(prediction, tuple):
            return f"[{', '.join(map(format_rounded, prediction))}]"
        if self.is_boosted and abs(prediction) <= 1e-12 * self._max_absolute_value:
            return "0"  # The value of the root is often zero except for rounding error.
        return ("+" if self.is_boosted and prediction > 0 else "") + format_rounded(prediction)

    def format_statistics(self, item: DisplayNode) -> str:
        """Return the training weight of a node and, for classification, the probability of the predicted class."""
        if item.is_empty:
            return "empty"
        _, probability = self.get_prediction(item)
        text = f"weight {format_rounded(self.get_weight(item), 4)}"
        return text if probability is None else f"{text}, {format_percentage(probability)}"
