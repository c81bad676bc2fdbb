"""The examples in the docstrings, the README, docs/ and examples/ run, and the links in the pages resolve."""

import doctest
import importlib
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
ONNXRUNTIME_IMPORT = "import onnxruntime"
requires_onnxruntime = pytest.mark.skipif(not find_spec("onnxruntime"), reason="onnxruntime is not installed")


def list_example_cases(paths, example_marker):
    """Yield (path, with_onnxruntime) for each file with examples. Examples that use onnxruntime are a second case."""
    for path in paths:
        text = path.read_text("utf-8")
        case_id = path.relative_to(REPOSITORY_ROOT).as_posix()
        if example_marker in text:
            yield pytest.param(path, False, id=case_id)
            if ONNXRUNTIME_IMPORT in text:
                yield pytest.param(path, True, id=f"{case_id}-onnxruntime", marks=requires_onnxruntime)


def list_relative_links(page):
    """Return the distinct (path, anchor) pairs of the relative links in a page. Either part can be empty."""
    return sorted(set(re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))))


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading of a page."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


LINKS = [(page, path, anchor) for page in PAGES for path, anchor in list_relative_links(page)]


@pytest.fixture(autouse=True)
def _isolated_environment(tmp_path, monkeypatch):
    """Run each example in a temporary directory with a non-interactive backend, and close its figures."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("path", "with_onnxruntime"), [*list_example_cases(sorted(REPOSITORY_ROOT.glob("python/**/*.py")), ">>>")]
)
def test_docstring_examples_pass(path, with_onnxruntime):
    module = importlib.import_module(".".join(path.relative_to(REPOSITORY_ROOT / "python").with_suffix("").parts))
    runner = doctest.DocTestRunner(verbose=False)
    for test in doctest.DocTestFinder().find(module):
        if (ONNXRUNTIME_IMPORT in test.docstring) == with_onnxruntime:
            runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize(("page", "with_onnxruntime"), [*list_example_cases(PAGES, "```python")])
def test_python_blocks_print_documented_output(page, with_onnxruntime, capsys):
    """The expected output of a Python block is the text block that follows it, or nothing if there is none."""
    sections = re.split(r"(?m)^(?=## )", page.read_text("utf-8"))
    text = "".join(section for section in sections if with_onnxruntime or ONNXRUNTIME_IMPORT not in section)
    examples = re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", text, re.DOTALL)
    assert examples
    namespace = {}
    for code, expected_output in examples:
        exec(code, namespace)
        assert capsys.readouterr().out == expected_output


def test_api_reference_is_up_to_date():
    expected = runpy.run_path(str(REPOSITORY_ROOT / "docs/build_reference.py"))["build_reference"]()
    assert (REPOSITORY_ROOT / "docs/reference.md").read_text("utf-8") == expected, "Run `make reference`."


def test_relative_links_point_to_existing_files():
    targets = {page.parent / path for page, path, _ in LINKS if path}
    assert targets
    assert [target for target in targets if not target.exists()] == []


def test_link_anchors_match_headings():
    targets = {(page.parent / (path or page.name), anchor) for page, path, anchor in LINKS if anchor}
    assert targets
    assert [(target, anchor) for target, anchor in targets if anchor not in list_anchors(target)] == []


def test_quadratic_example_plots_curves_whose_error_decreases_with_depth(tmp_path):
    figure = runpy.run_path(str(REPOSITORY_ROOT / "examples/quadratic.py"))["main"](tmp_path / "plot.png")
    curves = {line.get_label(): line.get_data() for axes in figure.axes for line in axes.lines}
    errors = {}
    for depth in (2, 4, 6, 8, 10):
        x, predictions = curves[f"depth {depth}"]
        errors[depth] = np.mean((predictions - x * x) ** 2)
    assert errors[4] < errors[2]
    assert errors[6] < errors[4]
    assert errors[10] < errors[6]
    assert (tmp_path / "plot.png").stat().st_size > 0
