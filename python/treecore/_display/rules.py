"""A tree as a list of decision rules, with one rule for each leaf."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, override

from treecore._display.conditions import Condition, EncodedCondition
from treecore._display.formatting import format_percentage
from treecore._display.tree_view import DisplayNode, TreeView


@dataclass(frozen=True)
class Rule:
    """The conditions on the path to one leaf, and the prediction of that leaf.

    `str(rule)` returns the rule as a sentence.

    Attributes
    ----------
    conditions : tuple of Condition
        One condition for each feature on the path, in the order of first occurrence. A row must satisfy all of them.
    prediction : object
        A class label, a number, or a tuple of numbers.
    weight : float
        The total weight of the training rows that reach the leaf.
    support : float
        `weight` as a fraction of the total training weight.
    confidence : float or None
        The fraction of `weight` that belongs to the predicted class, or None for regression. An empty branch has the
        confidence of its parent.
    node : int
        The index of the leaf in the tree. For an empty branch it is the index of the parent, whose prediction is used.
    """

    conditions: tuple[Condition, ...]
    prediction: Any
    weight: float
    support: float
    confidence: float | None
    node: int
    text: str = field(default="", repr=False, compare=False)

    @override
    def __str__(self) -> str:
        return self.text


class Rules(list[Rule]):
    """A list of rules. `str(rules)` has one line for each rule, followed by the lines in `notes`."""

    notes: Sequence[str] = ()

    @override
    def __str__(self) -> str:
        return "\n".join([*map(str, self), *self.notes])


def extract_rules(view: TreeView) -> Rules:
    rules = Rules()
    rules.notes = view.notes
    # For each depth of the current path, the conditions from the root to that depth, merged by feature.
    path: list[dict[int, tuple[EncodedCondition, Condition]]] = []
    for item in view.traverse():
        del path[item.depth :]
        merged = dict(path[-1]) if path else {}
        if item.feature >= 0:
            encoded = merged[item.feature][0] & item.condition if item.feature in merged else item.condition
            merged[item.feature] = encoded, view.decoders[item.feature].decode(encoded)
        path.append(merged)
        if item.is_leaf:
            rules.append(_create_rule(view, item, tuple(condition for _, condition in merged.values())))
    return rules


def _create_rule(view: TreeView, leaf: DisplayNode, conditions: tuple[Condition, ...]) -> Rule:
    prediction, confidence = view.get_prediction(leaf)
    support = view.get_weight(leaf) / (float(view.tree.nodes["weight"][0]) or 1)
    terms = [f"({text})" if " or " in text and len(conditions) > 1 else text for text in map(str, conditions)]
    antecedent = f"if {' and '.join(terms)} then" if terms else "always"
    confidence_text = "" if confidence is None else f", confidence {format_percentage(confidence)}"
    text = f"{antecedent} {view.format_prediction(leaf)} (support {format_percentage(support)}{confidence_text})"
    return Rule(conditions, prediction, view.get_weight(leaf), support, confidence, leaf.node, text)
