"""A tree as indented text, with one line for each branch."""

from treecore._display.tree_view import TreeView


def render_text(view: TreeView, max_depth: int | None) -> str:
    items = [*view.traverse(max_depth)]
    lines = []
    for item in items[1:] or items:  # The root has a line only if nothing else does.
        line = "|   " * (item.depth - 1) + view.format_condition(item)
        if item.is_leaf or item.is_truncated:
            line += f": {view.format_prediction(item)} ({view.format_statistics(item)})"
        lines.append(f"{line} ..." if item.is_truncated else line)
    return "\n".join(lines + view.notes)
