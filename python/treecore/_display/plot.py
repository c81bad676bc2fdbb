"""A tree drawn with matplotlib. The boxes are measured and laid out so that none overlap. Lengths are in points."""

import textwrap
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text

from treecore._display.boxes import Box, create_boxes, find_max_depth
from treecore._display.fonts import get_text_style
from treecore._display.tree_view import TreeView
from treecore._utils.arrays import FloatArray

_DEFAULT_MAX_BOX_COUNT = 31
_FONT_SIZE = 9
_MIN_READABLE_FONT_SIZE = 6  # Without max_depth, the depth is reduced until the font has this size.
_MIN_FONT_SIZE = 1  # the smallest that matplotlib draws
_MAX_LINE_LENGTH = 26  # in characters
_PADDING, _HORIZONTAL_SPACING, _VERTICAL_SPACING = 7, 8, 26
_POINTS_PER_INCH = 72
_MAX_FIGURE_SIZE = 200 * _POINTS_PER_INCH  # Image formats limit the size, so a larger tree gets a smaller font.


def plot_tree(view: TreeView, max_depth: int | None, max_branches: int | None, ax: Axes | None) -> Axes:
    """Draw the tree. `TreeDisplayMixin.plot` documents the parameters."""
    owns_figure = ax is None
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure().add_axes((0, 0, 1, 1))
    figure: Any = ax.figure
    max_size = _MAX_FIGURE_SIZE if owns_figure else ax.get_window_extent().size * _POINTS_PER_INCH / figure.dpi

    depth = find_max_depth(view, _DEFAULT_MAX_BOX_COUNT, max_branches) if max_depth is None else max_depth
    while True:
        boxes = create_boxes(view, depth, max_branches)
        labels = [replace(box, condition=_wrap_lines(box.condition)).format_label() for box in boxes] + view.notes
        style: dict[str, Any] = {"ha": "center", "va": "center"} | get_text_style("".join(labels))
        sizes = _measure_labels(labels, style, figure)
        centers, total_size = _append_notes(*_lay_out_boxes(boxes, sizes[: len(boxes)]), sizes[len(boxes) :])
        scale = min(max_size / total_size)
        if max_depth is not None or depth == 1 or scale * _FONT_SIZE >= _MIN_READABLE_FONT_SIZE:
            break
        depth -= 1
    if scale * _FONT_SIZE < _MIN_FONT_SIZE:
        raise ValueError(f"The {len(boxes)} nodes do not fit in the figure. Pass a lower max_depth, or a larger ax.")

    if owns_figure:
        scale = min(1, scale)
        figure.set_size_inches(total_size * scale / _POINTS_PER_INCH)
    ax.set_axis_off()
    ax.set(xlim=(0, total_size[0]), ylim=(total_size[1], 0), aspect="equal")
    for i, label in enumerate(labels):
        color = "black" if i < len(boxes) else rcParams["text.color"]
        ax.text(centers[i, 0], centers[i, 1], label, **style, fontsize=_FONT_SIZE * scale, color=color)
    for i, box in enumerate(boxes):
        _draw_box(ax, box, centers[i], sizes[i])
        if box.parent >= 0:
            _draw_edge(ax, centers[box.parent], centers[i], sizes[i, 1])
    return ax


def _measure_labels(labels: list[str], style: dict[str, Any], figure: Any) -> FloatArray:
    """Return the width and height of the box around each label, with shape (label_count, 2)."""
    texts = [Text(0, 0, label, **style, fontsize=_FONT_SIZE, figure=figure) for label in labels]
    sizes = np.array([text.get_window_extent().size for text in texts]) * _POINTS_PER_INCH / float(figure.dpi)
    return np.asarray(sizes * 1.04 + 2 * _PADDING)  # The 4% margin is needed because text does not scale linearly.


def _lay_out_boxes(boxes: list[Box], sizes: FloatArray) -> tuple[FloatArray, float, float]:
    """Return the center of each box, and the total width and height.

    Sibling subtrees are moved together until their contours touch, and each parent is centered above its children.
    """
    children: list[list[int]] = [[] for _ in boxes]
    for i, box in enumerate(boxes[1:], 1):
        children[box.parent].append(i)
    x = np.zeros(len(boxes))  # positions are relative to the parent until the last loop
    contours: dict[int, FloatArray] = {}  # the left and right edge of a subtree at each depth, relative to its root
    for i in reversed(range(len(boxes))):
        merged = np.zeros((0, 2))  # the contour of the children so far, relative to the first child
        for child in children[i]:
            contour = contours.pop(child)
            common_depth = min(len(merged), len(contour))
            x[child] = (merged[:common_depth, 1] - contour[:common_depth, 0]).max() if common_depth else 0
            contour = contour + x[child]
            merged[:common_depth, 1] = contour[:common_depth, 1]
            merged = np.vstack([merged, contour[common_depth:]])
        middle = x[children[i][-1]] / 2 if children[i] else 0
        x[children[i]] -= middle
        contours[i] = np.vstack([np.array([-0.5, 0.5]) * (sizes[i, 0] + _HORIZONTAL_SPACING), merged - middle])
    x[0] = -contours[0].min()
    for i, box in enumerate(boxes[1:], 1):
        x[i] += x[box.parent]

    depths = np.array([box.depth for box in boxes])
    row_heights = np.zeros(depths.max() + 1)
    np.maximum.at(row_heights, depths, sizes[:, 1] + _VERTICAL_SPACING)
    row_tops = np.cumsum(row_heights) - row_heights + _VERTICAL_SPACING / 2
    return np.column_stack([x, row_tops[depths] + sizes[:, 1] / 2]), np.ptp(contours[0]), row_heights.sum()


def _append_notes(centers: FloatArray, width: float, height: float, sizes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Place notes of the given `sizes` below the boxes. Return all centers, and the new total width and height."""
    for note_width, note_height in sizes:
        centers[:, 0] += max(0, note_width - width) / 2
        width, height = max(width, note_width), height + note_height
        centers = np.vstack([centers, [width / 2, height - note_height / 2]])
    return centers, np.array([width, height])


def _draw_box(ax: Axes, box: Box, center: FloatArray, size: FloatArray) -> None:
    linestyle = "--" if box.is_dashed else "-"
    style = {"facecolor": box.color, "edgecolor": "0.35", "linewidth": 0.7, "linestyle": linestyle, "zorder": 2}
    ax.add_patch(FancyBboxPatch(center - size / 2, *size, boxstyle="round,pad=0,rounding_size=4", **style))  # type: ignore[arg-type, misc]


def _draw_edge(ax: Axes, parent: FloatArray, child: FloatArray, child_height: float) -> None:
    """Connect two box centers. The horizontal segment runs between two rows of boxes, so that it crosses no box."""
    y = child[1] - child_height / 2 - _VERTICAL_SPACING / 2
    ax.plot([parent[0], parent[0], child[0], child[0]], [parent[1], y, y, child[1]], "0.5", lw=0.8, zorder=1)


def _wrap_lines(text: str) -> str:
    """Wrap `text` only at spaces, so that no name is broken."""
    wrapper = textwrap.TextWrapper(_MAX_LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))
