"""Write docs/api.md from the docstrings: `python -m docs.generate_api`."""

import ast
import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

from bvdask.cube.accessor import BiasVarianceAccessor

PAGE = Path(__file__).with_name("api.md")
SUBPACKAGES = ["learners", "datasets", "sampling", "stats", "plots", "report"]
FIELD_SECTIONS = {"Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises"}
LINE_LENGTH = 100


def format_fields(text: str) -> str:
    """Turn numpydoc's `name : type` entries into a Markdown list."""
    items = []
    for entry in re.split(r"\n(?=\S)", text):
        header, _, description = entry.partition("\n")
        name, _, type_name = header.partition(" : ")
        item = f"- `{name}`" + (f" ({type_name})" if type_name else "")
        description = textwrap.indent(textwrap.dedent(description).strip(), "  ").lstrip()
        items.append(f"{item}: {description}" if description else item)
    return "\n".join(items)


def format_prose(text: str) -> str:
    """Put each doctest example in a code block."""
    return re.sub(r"(?m)^>>>.*(\n.+)*", lambda example: f"```python\n{example[0]}\n```", text)


def format_docstring(docstring: str | None) -> str:
    summary, *sections = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring or ""))
    blocks = [format_prose(summary.strip())]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        format_body = format_fields if title in FIELD_SECTIONS else format_prose
        blocks += [f"**{title}**", format_body(body.strip())]
    return "\n\n".join(filter(None, blocks))


def format_signature(name: str, function: Any) -> str:
    """Annotations are omitted, as in scikit-learn's reference."""
    if inspect.isclass(function) and issubclass(function, BaseException):
        return ""
    if inspect.isclass(function) and inspect.isfunction(function.__init__):
        function = function.__init__  # `inspect.signature` would prefer a factory's `__new__`.
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    bare = [p.replace(annotation=p.empty) for key, p in parameters.items() if key != "self"]
    call = f"{name}{inspect.Signature(bare)}"
    lines = textwrap.fill(call, LINE_LENGTH, subsequent_indent="    ", break_on_hyphens=False)
    return f"```python\n{lines}\n```"


def find_constant_docstring(package: Any, name: str) -> str:
    """Return the string literal after the assignment of `name`, which only the source has."""
    for path in sorted(Path(package.__file__).parent.glob("*.py")):
        for statement, following in pairwise(ast.parse(path.read_text()).body):
            match statement, following:
                case (
                    ast.Assign(targets=[ast.Name(id=target)]) | ast.AnnAssign(ast.Name(id=target)),
                    ast.Expr(ast.Constant(str(docstring))),
                ) if target == name:
                    return docstring
    return ""


def iter_members(cls: type, prefix: str, heading: str) -> Iterator[str]:
    """Describe the documented public methods and properties that bvdask defines."""
    for name, member in inspect.getmembers_static(cls):
        is_property = isinstance(member, property | cached_property)
        function = getattr(member, "fget", None) or getattr(member, "func", None)
        function = function if is_property else getattr(cls, name, None)
        is_own = (getattr(function, "__module__", None) or "").startswith("bvdask")
        if inspect.isroutine(function) and is_own and function.__doc__ and name[0] != "_":
            yield f"{heading} `{prefix}.{name}`"
            yield "" if is_property else format_signature(name, function)
            yield format_docstring(function.__doc__)


def iter_package(package: Any) -> Iterator[str]:
    yield format_docstring(package.__doc__)
    for name in sorted(package.__all__, key=str.lower):
        value = getattr(package, name)
        if inspect.ismodule(value) or name.startswith("_"):
            continue
        yield f"### `{package.__name__}.{name}`"
        if callable(value):
            yield format_signature(name, value)
            yield format_docstring(value.__doc__)
        else:
            yield format_docstring(find_constant_docstring(package, name))
            yield value if isinstance(value, str) else ", ".join(f"`{key}`" for key in value)
        if inspect.isclass(value):
            yield from iter_members(value, name, "####")


def render_page() -> str:
    packages = ["bvdask", *(f"bvdask.{name}" for name in SUBPACKAGES)]
    sections = {name: list(iter_package(import_module(name))) for name in packages}
    sections["cube.bv"] = [
        format_docstring(BiasVarianceAccessor.__doc__),
        *iter_members(BiasVarianceAccessor, "cube.bv", "###"),
    ]
    blocks = [
        "# API reference",
        "Generated from the docstrings by `python -m docs.generate_api`.",
        "\n".join(f"- [`{name}`](#{name.replace('.', '')})" for name in sections),
    ]
    for name, section in sections.items():
        blocks += [f"## `{name}`", *section]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
