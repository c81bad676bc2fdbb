"""The label and color of each node's box, which the DOT, HTML and matplotlib formats share."""

import colorsys
from dataclasses import dataclass
from itertools import islice

import numpy as np

from treecore._display.tree_view import DisplayNode, TreeView

_MAX_LISTED_CATEGORIES = 8  # the limit per condition, applied only if max_branches is set
_BLUE_HUE, _ORANGE_HUE = 0.58, 0.08
_CLASS_HUE_STEP = 0.382  # the golden angle, which keeps the hues of any number of classes far apart


@dataclass(frozen=True)
class Box:
    parent: int  # the index of the parent's box, or -1
    depth: int
    condition: str
    details: list[str]  # the prediction, the statistics, and "..." if the children are hidden
    color: str
    is_dashed: bool  # True for an empty branch, a placeholder, or a node whose children are hidden

    def format_label(self) -> str:
        return f"{self.condition}\n→ " + "\n".join(self.details) if self.details else self.condition


def create_boxes(view: TreeView, max_depth: int | None, max_branches: int | None) -> list[Box]:
    """Return a box for each displayed node, in preorder."""
    items, boxes = [*view.traverse(max_depth, max_branches)], []
    for item, color in zip(items, _compute_colors(view, items), strict=True):
        condition = view.format_condition(item, _MAX_LISTED_CATEGORIES if max_branches else None)
        details = [] if item.omitted_count else [view.format_prediction(item), view.format_statistics(item)]
        is_dashed = item.is_truncated or item.is_empty or item.omitted_count > 0
        details += ["..."] if item.is_truncated else []
        boxes.append(Box(item.parent, item.depth, condition, details, color, is_dashed))
    return boxes


def find_max_depth(view: TreeView, max_box_count: int, max_branches: int | None) -> int:
    """Return the greatest depth, at least 1, down to which the tree has no more than `max_box_count` boxes."""
    depth = 1
    while True:
        items = [*islice(view.traverse(depth + 1, max_branches), max_box_count + 1)]
        if len(items) > max_box_count or all(item.depth <= depth for item in items):
            return depth
        depth += 1


def _compute_colors(view: TreeView, items: list[DisplayNode]) -> list[str]:
    """Return the fill color of each item as "#rrggbb".

    Each class has a hue, which is darker in a purer node. For regression, the hue shows whether the prediction is
    above or below that of the root, and is darker for a larger difference.
    """
    if view.classes is not None:
        hues = [_BLUE_HUE + _CLASS_HUE_STEP * view.class_indices[item.node] for item in items]
        intensities = np.array([view.get_prediction(item)[1] for item in items], float) ** 2
    else:
        means = np.array([np.mean(view.get_prediction(item)[0]) for item in items])
        hues = [_ORANGE_HUE if mean > means[0] else _BLUE_HUE for mean in means]
        intensities = abs(means - means[0]) / (abs(means - means[0]).max() or 1)
    intensities[[item.is_empty or item.omitted_count > 0 for item in items]] = 0
    colors = (colorsys.hls_to_rgb(hue % 1, 1 - 0.2 * x, 0.7) for hue, x in zip(hues, intensities, strict=True))
    return ["#" + bytes(round(255 * channel) for channel in rgb).hex() for rgb in colors]
