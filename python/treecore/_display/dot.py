"""A tree in Graphviz's DOT language."""

from treecore._display.boxes import create_boxes
from treecore._display.tree_view import TreeView

# Graphviz interprets backslashes and HTML entities even in plain labels.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})
_MAX_STRING_LENGTH = 2000  # in characters; Graphviz limits one quoted string to 16 KB


def render_dot(view: TreeView, max_depth: int | None) -> str:
    lines = ["digraph tree {", '  node [shape=box, fontname="sans-serif"];']
    lines += [f'  label={_quote_string(note)}; fontname="sans-serif";' for note in view.notes]
    for i, box in enumerate(create_boxes(view, max_depth, None)):
        style = "rounded,filled,dashed" if box.is_dashed else "rounded,filled"
        lines.append(f'  {i} [label={_quote_string(box.format_label())}, style="{style}", fillcolor="{box.color}"];')
        if box.parent >= 0:
            lines.append(f"  {box.parent} -> {i};")
    return "\n".join([*lines, "}", ""])


def _quote_string(text: str) -> str:
    chunks = (text[start : start + _MAX_STRING_LENGTH] for start in range(0, len(text), _MAX_STRING_LENGTH))
    return " + ".join(f'"{chunk.translate(_ESCAPES)}"' for chunk in chunks)
