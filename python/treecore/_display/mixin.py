"""The public methods that display one tree. The modules that implement them are imported on first use."""

from __future__ import annotations  # Otherwise inspect.signature would evaluate the lazily imported names.

from dataclasses import dataclass
from typing import TYPE_CHECKING, override

from treecore._data.schema import Schema
from treecore._utils.validation import check_integer, check_limit
from treecore.tree import Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from treecore._display.rules import Rules
    from treecore._display.tree_view import TreeView


class TreeDisplayMixin:
    """Adds the display methods to a class that has a single tree and implements `_get_tree_view`."""

    def _get_tree_view(self) -> TreeView:
        raise NotImplementedError

    def to_text(self, *, max_depth: int | None = None) -> str:
        """Return the tree as indented text, with one line for each branch.

        A leaf shows its prediction, its training weight and, in a classifier, the probability of the predicted class.

        Parameters
        ----------
        max_depth : int or None, default=None
            The maximum depth to show. None shows the whole tree.

        Returns
        -------
        str
        """
        from treecore._display.text import render_text

        return render_text(self._get_tree_view(), _check_max_depth(max_depth))

    def to_rules(self) -> Rules:
        """Return one decision rule for each leaf. The conditions on the path to a leaf are merged by feature.

        Returns
        -------
        list of Rule
            Printing the list shows one rule on each line.
        """
        from treecore._display.rules import extract_rules

        return extract_rules(self._get_tree_view())

    def to_dot(self, *, max_depth: int | None = None) -> str:
        """Return the tree in Graphviz's DOT language.

        Parameters
        ----------
        max_depth : int or None, default=None
            The maximum depth to show. None shows the whole tree.

        Returns
        -------
        str
        """
        from treecore._display.dot import render_dot

        return render_dot(self._get_tree_view(), _check_max_depth(max_depth))

    def plot(self, *, max_depth: int | None = None, max_branches: int | None = 12, ax: Axes | None = None) -> Axes:
        """Draw the tree with matplotlib.

        Parameters
        ----------
        max_depth : int or None, default=None
            The maximum depth to show. None selects the greatest depth with at most 31 nodes and a readable font size.
        max_branches : int or None, default=12
            The maximum number of branches to show for one node. Those with the largest training weight are shown.
        ax : matplotlib.axes.Axes or None, default=None
            The axes to draw in. The font is scaled to fit them. None creates a figure that is sized to fit the tree.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from treecore._display.plot import plot_tree

        view = self._get_tree_view()
        return plot_tree(view, _check_max_depth(max_depth), check_limit("max_branches", max_branches, 2), ax)

    def _repr_html_(self) -> str | None:
        """Return the HTML that a notebook shows. Before `fit`, return None, so that the notebook falls back on repr."""
        from treecore._display.html import render_html

        return render_html(self._get_tree_view(), repr(self)) if hasattr(self, "tree_") else None


@dataclass(frozen=True, eq=False, repr=False)
class BoostedTree(TreeDisplayMixin):
    """One tree of a gradient boosting model. Its leaf values are already multiplied by the learning rate.

    Attributes
    ----------
    tree_ : Tree
        The tree structure.
    output : int
        The column of the raw prediction to which the tree adds its values. With more than two classes, it is an index
        into `classes_`.
    """

    tree_: Tree
    output: int
    _schema: Schema

    @override
    def __repr__(self) -> str:
        return f"<BoostedTree of {self.tree_.n_leaves} leaves, for output {self.output}>"

    @override
    def _get_tree_view(self) -> TreeView:
        from treecore._display.tree_view import TreeView

        return TreeView(self.tree_, self._schema, is_boosted=True)


def _check_max_depth(max_depth: int | None) -> int | None:
    return None if max_depth is None else check_integer("max_depth", max_depth, 0)
