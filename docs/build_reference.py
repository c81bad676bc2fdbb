"""Generate reference.md from the docstrings of the installed package, which griffe parses."""

import inspect
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

import treecore
import treecore.dask
from treecore._model.native import NativeModel

HEADER = """# API reference

`make reference` generates this page from the docstrings. An inherited method is documented where it first appears.
"""


def build_reference() -> str:
    titles: dict[Any, str] = {}  # This maps each documented method to the title of its section.
    estimators = [member for member in vars(treecore).values() if inspect.isclass(member) and hasattr(member, "fit")]
    counts = Counter(item for estimator in estimators for item in get_public_methods(estimator).items())
    common_methods = {name: method for (name, method), count in counts.items() if 2 * count > len(estimators)}
    blocks = [HEADER, "## Common estimator methods", *render_methods("", common_methods, titles)]
    for module in (treecore, treecore.plots, treecore.measures, treecore.kernels, treecore.dask):
        members = {name: getattr(module, name) for name in module.__all__}
        if module is treecore:
            members["NativeModel"] = NativeModel
        blocks += [f"## {module.__name__}", *render_docstring(module)]
        for name, member in members.items():
            if callable(member):
                blocks += render_member(f"{module.__name__}.{name}".removeprefix("treecore."), member, titles)
    return "\n\n".join(block.strip("\n") for block in blocks) + "\n"


def get_public_methods(cls: type) -> dict[str, Any]:
    members = {name: inspect.getattr_static(cls, name) for name in dir(cls) if not name.startswith("_")}
    return {
        name: member
        for name, member in members.items()
        if (inspect.isfunction(member) or type(member) is property) and member.__doc__
    }


def render_member(title: str, member: Any, titles: dict[Any, str]) -> Iterator[str]:
    yield f"### {title}"
    if not inspect.isclass(member) or hasattr(member, "fit"):
        yield render_signature(title, member)
    yield from render_docstring(member)
    methods = get_public_methods(member) if inspect.isclass(member) else {}
    anchors = {name: titles[method].lower().replace(".", "") for name, method in methods.items() if method in titles}
    if anchors:
        yield f"Inherited members: {', '.join(f'[`{name}`](#{anchor})' for name, anchor in anchors.items())}."
    yield from render_methods(f"{title}.", methods, titles)


def render_methods(prefix: str, methods: dict[str, Any], titles: dict[Any, str]) -> Iterator[str]:
    for name, method in sorted(methods.items()):
        if method not in titles:
            titles[method] = prefix + name
            yield f"{'####' if prefix else '###'} {prefix}{name}"
            if not isinstance(method, property):
                yield render_signature(name, method)
            yield from render_docstring(method)


def render_signature(name: str, function: Any) -> str:
    """Return the signature without annotations, because the docstring gives the types."""
    parameters = [
        parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])}`"


def render_docstring(member: Any) -> Iterator[str]:
    """Yield the Markdown blocks of the numpydoc docstring of `member`."""
    for section in griffe.parse_numpy(griffe.Docstring(member.__doc__ or ""), warnings=False):
        match section:
            case griffe.DocstringSectionText():
                yield section.value
            case griffe.DocstringSectionExamples():
                for kind, text in section.value:
                    yield f"```pycon\n{text}\n```" if kind is griffe.DocstringSectionKind.examples else text
            case griffe.DocstringSectionAdmonition():
                yield f"**{section.title}**\n\n{section.value.contents}"
            case griffe.DocstringSectionParameters():
                # The defaults come from the signature, because griffe assumes that the first of several options is one.
                parameters = inspect.signature(member).parameters.values()
                defaults = {item.name: item.default for item in parameters if item.default is not item.empty}
                yield "**Parameters**"
                yield "\n".join(render_list_item(item, defaults) for item in section.value)
            case _:
                yield f"**{section.kind.value.capitalize()}**"
                yield "\n".join(render_list_item(item, {}) for item in section.value)


def render_list_item(item: Any, defaults: dict[str, Any]) -> str:
    name = getattr(item, "name", "")
    details = [str(item.annotation)] if item.annotation else []
    if name in defaults:
        details.append(f"default={defaults[name]!r}")
    label = f"`{name}` ({', '.join(details)})" if name and details else f"`{name}`" if name else ", ".join(details)
    return f"- {label}:\n{textwrap.indent(item.description, '  ')}" if item.description else f"- {label}"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(build_reference(), "utf-8")
