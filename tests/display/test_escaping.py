"""Every output format displays column names, categories and class labels literally."""

import io
import json
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import treecore as tc

# Each string has characters that are special in HTML, in DOT or in matplotlib's mathtext.
SPECIAL_STRINGS = ['say "hi"', "a<b & &lt;c>", "$x_1$", "two\nlines", "back\\slash\\N", "</span><script>"]


class RecordingHTMLParser(HTMLParser):
    """A parser that records the start tags and the text nodes of a document."""

    def __init__(self):
        super().__init__()
        self.tags = set()
        self.texts = []

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def fit_tree_with_string(string):
    """Return a tree that has `string` as a column name, as a category and as a class label."""
    return tc.ID3Classifier().fit(pd.DataFrame({string: [string, "other"]}), [string, "other"])


@pytest.mark.parametrize("string", SPECIAL_STRINGS)
def test_html_displays_special_characters_literally(string):
    parser = RecordingHTMLParser()
    parser.feed(fit_tree_with_string(string)._repr_html_())
    assert f"{string} = {string}" in parser.texts
    assert parser.tags == {"div", "b", "span", "details", "summary", "i"}


def test_unfitted_tree_has_no_html_representation():
    assert tc.CARTClassifier()._repr_html_() is None


def test_to_dot_escapes_special_characters():
    model = tc.ID3Classifier().fit(pd.DataFrame({'"a"\n&\\': ["<$>", "z"]}), [0, 1])
    assert r'1 [label="\"a\"\n&amp;\\ = <$>\n→ 0\n' in model.to_dot()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed.")
@pytest.mark.parametrize("string", SPECIAL_STRINGS)
def test_graphviz_renders_special_characters_literally(string):
    dot_source = fit_tree_with_string(string).to_dot()
    graph = json.loads(subprocess.check_output(["dot", "-Tjson"], input=dot_source.encode()))
    labels = [
        "\n".join(operation["text"] for operation in node["_ldraw_"] if "text" in operation)
        for node in graph["objects"]
    ]
    assert f"{string} = {string}\n→ {string}\nweight 1, 100%" in labels


@pytest.mark.parametrize("string", SPECIAL_STRINGS)
def test_plot_displays_special_characters_literally(string):
    ax = fit_tree_with_string(string).plot(ax=Figure((14, 8)).subplots())
    FigureCanvasAgg(ax.figure).draw()
    assert any(string in text.get_text() for text in ax.texts)
    assert {text.get_parse_math() for text in ax.texts} == {False}


@pytest.fixture(
    params=[("\x1b", r"\x1b"), ("\0", r"\x00"), ("\ud800", r"\ud800"), ("\uffff", r"\uffff")],
    ids=["escape", "null", "surrogate", "noncharacter"],
)
def unprintable_case(request):
    """Return an unprintable character, its escape sequence, and a table and a tree whose strings contain it."""
    character, escape_sequence = request.param
    X = {f"name{character}": [f"value{character}", "other"]}
    return character, escape_sequence, X, tc.CARTClassifier().fit(X, [f"label{character}", "other"])


@pytest.mark.parametrize("method_name", ["_repr_html_", "to_dot", "to_text"])
def test_text_formats_escape_unprintable_characters(unprintable_case, method_name):
    character, escape_sequence, _, model = unprintable_case
    output = getattr(model, method_name)()
    assert character not in output
    assert escape_sequence in output


def test_html_with_unprintable_characters_is_well_formed(unprintable_case):
    *_, model = unprintable_case
    # The attribute "open" has no value, which is valid in HTML but not in XML.
    ElementTree.fromstring(model._repr_html_().replace(" open", ""))


def test_plots_escape_unprintable_characters_in_svg(unprintable_case):
    character, escape_sequence, X, model = unprintable_case
    (column_name,) = X
    figure = Figure()
    axes = figure.subplots(3)
    model.plot(ax=axes[0])
    tc.plots.partial_dependence(model, X, column_name, ax=axes[1])
    tc.plots.importances(model, ax=axes[2])
    stream = io.BytesIO()
    figure.savefig(stream, format="svg")
    ElementTree.fromstring(stream.getvalue())
    svg = stream.getvalue().decode()
    assert character not in svg
    assert escape_sequence in svg
