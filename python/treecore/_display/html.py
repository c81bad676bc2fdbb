"""A tree as nested, collapsible HTML elements, for notebooks."""

from html import escape

from treecore._display.boxes import Box, create_boxes, find_max_depth
from treecore._display.tree_view import TreeView

_MAX_BOX_COUNT = 300
_MAX_BRANCHES = 50
_EXPANDED_DEPTH = 3  # Nodes at this depth or deeper start collapsed.
_BADGE_STYLE = "color: black; padding: 0 0.4em; border-radius: 0.3em"


def render_html(view: TreeView, title: str) -> str:
    boxes = create_boxes(view, find_max_depth(view, _MAX_BOX_COUNT, _MAX_BRANCHES), _MAX_BRANCHES)
    # These CSS classes keep a notebook from typesetting the text between two dollar signs as math.
    parts = ['<div class="tex2jax_ignore mathjax_ignore" style="line-height: 1.7">', f"<b>{_render_text(title)}</b>"]
    for box, next_depth in zip(boxes, [*(box.depth for box in boxes[1:]), 0], strict=True):
        if next_depth > box.depth:
            tag = "details open" if box.depth < _EXPANDED_DEPTH else "details"
            parts.append(f'<{tag} style="margin-left: 1.2em"><summary>{_render_box(box)}</summary>')
        else:
            parts.append(f'<div style="margin-left: 2.2em">{_render_box(box)}</div>')
            parts.append("</details>" * (box.depth - next_depth))
    return "".join([*parts, *(f"<i>{note}</i>" for note in view.notes), "</div>"])


def _render_box(box: Box) -> str:
    if not box.details:
        return _render_text(box.condition)
    prediction, *statistics = box.details
    badge = f'<span style="background: {box.color}; {_BADGE_STYLE}">{_render_text(prediction)}</span>'
    footer = f'<span style="opacity: 0.6">{_render_text(" ".join(statistics))}</span>'
    return f"{_render_text(box.condition)} {badge} {footer}"


def _render_text(text: str) -> str:
    return f'<span style="white-space: pre-wrap">{escape(text)}</span>'
