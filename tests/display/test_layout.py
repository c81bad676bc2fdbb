"""The nodes of a plotted tree do not overlap, and plots and HTML truncate large trees."""

import itertools

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import treecore as tc


def render_tree(model, figure_size=(14, 8), **plot_params):
    ax = model.plot(ax=Figure(figure_size).subplots(), **plot_params)
    FigureCanvasAgg(ax.figure).draw()
    return ax


def fit_multiway_stump(branch_count, weights=None):
    codes = np.arange(branch_count)
    return tc.ID3Classifier(categorical_features="all").fit(codes[:, None], codes % 2, weights)


@pytest.fixture(scope="module")
def deep_tree():
    """Return a tree with 1,500 leaves. With alternating labels, each split separates a single row."""
    return tc.CARTClassifier().fit(np.arange(1500)[:, None], np.arange(1500) % 2)


@pytest.mark.parametrize("has_user_axes", [True, False], ids=["user axes", "new figure"])
def test_plotted_nodes_do_not_overlap_and_contain_their_labels(
    dataset, tree_classifier_class, has_user_axes, monkeypatch
):
    monkeypatch.setattr("matplotlib.pyplot.figure", Figure)
    model = tree_classifier_class().fit(*dataset)
    ax = model.plot(ax=Figure((24, 8)).subplots()) if has_user_axes else model.plot(max_depth=3)
    FigureCanvasAgg(ax.figure).draw()
    boxes = [patch.get_window_extent() for patch in ax.patches]
    assert len(boxes) > 10
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    # Any further texts are notes below the tree, which have no box.
    for box, label in zip(boxes, ax.texts[: len(boxes)], strict=True):
        assert all(box.contains(*corner) for corner in label.get_window_extent().corners())
        assert all(ax.figure.bbox.contains(*corner) for corner in box.corners())


def test_plot_summarizes_excess_branches_in_one_node():
    ax = render_tree(fit_multiway_stump(5000))
    assert "and 4989 more branches" in [text.get_text().replace("\n", " ") for text in ax.texts]


def test_plot_with_max_branches_keeps_branches_with_largest_weight():
    ax = render_tree(fit_multiway_stump(50, weights=np.arange(1, 51)), max_branches=3)
    assert [text.get_text()[:7] for text in ax.texts[1:4]] == ["x0 = 48", "x0 = 49", "and 48 "]


def test_plot_shows_at_most_31_nodes_by_default(deep_tree):
    assert len(render_tree(deep_tree, (20, 20)).patches) == 31


def test_plot_in_small_axes_shows_fewer_nodes(deep_tree):
    assert 1 < len(render_tree(deep_tree, (3, 3)).patches) < 31


def test_html_of_deep_tree_is_truncated(deep_tree):
    assert len(deep_tree._repr_html_()) < 200_000


def test_rules_of_deep_tree_are_not_truncated(deep_tree):
    assert len(deep_tree.to_rules()) == 1500
