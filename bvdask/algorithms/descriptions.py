"""Estimators and their parameters as short text for people."""

import hashlib
import inspect
from annotationlib import Format
from functools import lru_cache
from typing import Any

import numpy as np

from bvdask.core.redaction import MASK, is_secret, redact
from bvdask.core.traversal import get_own_params, is_estimator, is_splitter

_MAX_ITEMS = 12


def describe_value(value: Any, name: object = "") -> str:
    """Format `value` on one line, with only the parameters that differ from their defaults.

    Unlike `repr`, it shows no secret and no memory address. `name` is the value's parameter.
    """
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if is_secret(name, value):
        return repr(MASK)
    if value is None or isinstance(value, str | int | float | range):
        return repr(redact(value) if isinstance(value, str) else value)
    if isinstance(value, dict):
        pairs = [f"{describe_value(key)}: {describe_value(x, key)}" for key, x in value.items()]
        return _join_items("{}", pairs)
    if isinstance(value, list | tuple):
        items = [describe_value(item) for item in value[: _MAX_ITEMS + 1]]
        return _join_items("[]" if isinstance(value, list) else "()", items)
    if is_estimator(value) or is_splitter(value):
        defaults = get_defaults(value.__class__)
        arguments = [
            f"{key}={text}"
            for key, item in get_own_params(value).items()
            if (text := describe_value(item, key)) != describe_value(defaults.get(key), key)
        ]
        return f"{type(value).__name__}({', '.join(arguments)})"
    return getattr(value, "__name__", type(value).__name__)


def _join_items(brackets: str, items: list[str]) -> str:
    shown = items if len(items) <= _MAX_ITEMS else [*items[:_MAX_ITEMS], "..."]
    return brackets[0] + ", ".join(shown) + brackets[1]


@lru_cache(maxsize=1024)
def get_defaults(cls: Any) -> dict[str, Any]:
    """Return the default of each constructor parameter of a class and its bases."""
    defaults: dict[str, Any] = {}
    for base in reversed(cls.__mro__[:-1]):
        if "__init__" in vars(base):
            signature = inspect.signature(base.__init__, annotation_format=Format.FORWARDREF)
            defaults |= {name: item.default for name, item in signature.parameters.items()}
    return defaults


def compute_digest(content: str | bytes) -> str:
    """Return "#" and 16 hexadecimal digits. It has no salt, so `content` must hold no secret."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return "#" + hashlib.sha256(data).hexdigest()[:16]


def truncate_text(text: str, limit: int, identity: str) -> str:
    """Cut a `text` longer than `limit`, and keep it unique with a digest of `identity`."""
    return text if len(text) <= limit else f"{text[: limit - 8]}~{compute_digest(identity)[1:8]}"
