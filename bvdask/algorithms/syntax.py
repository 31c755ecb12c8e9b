"""The syntax tree of a user's function, in a form that is the same in every Python version."""

import ast
import linecache
import os
from functools import lru_cache
from types import FunctionType
from typing import Any

from bvdask.core.redaction import find_secrets, is_secret_name, redact

type Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IGNORED_FIELDS = {"annotation", "returns", "type_params", "ctx", "kind", "is_lazy"}


@lru_cache(maxsize=16)
def _parse_definitions(source: str) -> list[Definition]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # The file was edited after it was imported.
        return []
    return [x for x in nodes if isinstance(x, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)]


def find_definition(function: FunctionType) -> Definition | None:
    """Return the node that defines `function`; None if it has no source, as from `exec`."""
    code = function.__code__
    linecache.checkcache(code.co_filename)  # A notebook's cells are in linecache too.
    candidates = [
        node
        for node in _parse_definitions("".join(linecache.getlines(code.co_filename)))
        if getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]

    def count_positions(node: Any) -> int:
        start = node.body.lineno, node.body.col_offset
        end = node.body.end_lineno, node.body.end_col_offset
        return sum(start <= (line, column or 0) < end for line, _, column, _ in code.co_positions())

    if len(candidates) > 1:  # Lambdas on one line. In a tie, the innermost is the one.
        return max(reversed(candidates), key=count_positions)
    return candidates[0] if candidates else None


def dump_syntax(node: Any, secrets: frozenset[str]) -> str:
    """Like `ast.dump`, without docstrings, annotations, secrets and a version's empty fields."""
    match node:
        case ast.Expr(ast.Constant()) | ast.Pass():
            return ""
        case ast.Constant(value):
            return (
                repr(redact(value, secrets))
                if isinstance(value, str)
                else redact(repr(value), secrets)
            )
        case ast.AST():
            fields = sorted(
                x for x in ast.iter_fields(node) if x[1] and x[0] not in _IGNORED_FIELDS
            )
            texts = [f"{name}={dump_syntax(value, secrets)}" for name, value in fields]
            return f"{type(node).__name__}({', '.join(texts)})"
        case list():
            return f"[{', '.join(filter(None, (dump_syntax(item, secrets) for item in node)))}]"
    return repr(node)


def find_free_names(definition: Definition) -> tuple[set[str], set[str]]:
    """Return the variables that a function's body reads and never binds, and its attributes."""
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    nodes = [node for root in body for node in ast.walk(root)]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if not isinstance(node.ctx, ast.Load)}
    bound |= {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return {node.id for node in names} - bound, attributes


def find_source_secrets(definition: Definition) -> set[str]:
    """Return the secrets that a function holds as literals or names as environment variables."""
    bindings: list[tuple[Any, Any]] = []
    secrets: set[str] = set()
    for node in ast.walk(definition):
        match node:
            case ast.keyword(name, value) | ast.Assign(
                [ast.Name(name) | ast.Attribute(attr=name)], value
            ) if name != "key":  # In code, `key` is usually a dictionary's.
                bindings.append((name, value))
            case ast.Dict(keys, values):
                bindings += zip([getattr(key, "value", "") for key in keys], values, strict=True)
            case ast.Constant(str(text)):
                secrets |= find_secrets(text)
                if text.isidentifier() and text != "PWD" and is_secret_name(text):
                    secrets |= find_secrets(os.environ.get(text), text)
    literals = ((name, node.value) for name, node in bindings if isinstance(node, ast.Constant))
    return secrets.union(*(find_secrets(value, name) for name, value in literals))
