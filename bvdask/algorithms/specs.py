"""Specs: estimators written as text. They are parsed, and never evaluated."""

import ast
import inspect
import pkgutil
import re
from annotationlib import Format
from difflib import get_close_matches
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from bvdask.algorithms.built_in import BUILT_IN, WRAPPERS
from bvdask.algorithms.scripts import extend_import_path, load_object
from bvdask.core.errors import UserError
from bvdask.core.redaction import MASK, is_secret_name, redact, redact_error
from bvdask.core.traversal import BOOSTERS, get_base_names, get_package, is_estimator

_NAMED_SPEC = re.compile(r"\s*([^=()'\"]+?)\s*=(.*)", re.DOTALL)
_FILE_SPEC = re.compile(r"([^'\"]+\.py):(\w+)")
_STRING_LITERAL = re.compile(r"""(["'])(?:\\.|(?!\1).)*\1?""", re.DOTALL)
_FACTORIES = {
    *("make_pipeline", "make_union", "make_column_transformer"),
    *("make_column_selector", "make_scorer"),
}
_CONSTANTS = {
    **{cls.__name__: cls for cls in (bool, float, int, object, str)},
    **{"true": True, "false": False, "inf": np.inf, "nan": np.nan},
}
_SPEC_FORMS_HINT = (
    f"Give a built-in name ({', '.join(BUILT_IN)}), package.Class(param=value), or file.py:object."
)


def split_name(spec: str) -> tuple[str | None, str]:
    """Return the NAME of `NAME=spec`, if there is one, and the rest."""
    name_match = _NAMED_SPEC.fullmatch(spec)
    return (name_match[1], name_match[2].strip()) if name_match else (None, spec.strip())


def mask_strings(spec: str) -> str:
    """Mask every string literal of an invalid spec, in which any of them may be a secret.

    >>> print(mask_strings("Service('abc', depth=2, mode='unclosed"))
    Service('***', depth=2, mode='***'
    """
    return redact(_STRING_LITERAL.sub(repr(MASK), spec))


def shorten_spec(spec: str) -> str:
    """Return a valid spec without its files and packages.

    >>> shorten_spec("sklearn.svm.SVC( C=2 )"), shorten_spec("models.py:forest")
    ('SVC(C=2)', 'forest')
    """
    if file_match := _FILE_SPEC.fullmatch(spec):
        return file_match[2]

    class PackageRemover(ast.NodeTransformer):
        def visit_Attribute(self, node: ast.Attribute) -> ast.Name:
            return ast.Name(node.attr)

    return ast.unparse(PackageRemover().visit(_parse_spec(spec))).removesuffix("()")


def build_from_spec(spec: str, base: Path) -> Any:
    """Build the object that a spec describes. Its files and modules are searched for in `base`."""
    if file_match := _FILE_SPEC.fullmatch(spec):
        target = load_object(base / Path(file_match[1]).expanduser(), file_match[2])
        return (
            _call_constructor(target, file_match[2])
            if callable(target) and not is_estimator(target)
            else target
        )
    if spec.endswith(".py"):
        raise UserError(f"{spec} is a file. Name the estimator in it too, as in {spec}:model.")
    with extend_import_path(base, prepend=False):
        return _evaluate_node(_parse_spec(spec))


def set_parameters(estimator: Any, values: dict[str, Any]) -> Any:
    """Set parameters, nested ones too, in place."""
    valid_names = estimator.get_params()
    accepts_any_name = get_base_names(estimator) & BOOSTERS
    for name in values:
        if name not in valid_names and "__" not in name and not accepts_any_name:
            hint = get_close_matches(name, valid_names) or [
                n for n in valid_names if n.endswith(f"__{name}")
            ]
            raise UserError(
                f"{type(estimator).__name__} has no parameter {name!r}. "
                f"{'Did you mean' if hint else 'It has'} {', '.join(hint or valid_names)}"
                f"{'?' if hint else '.'}"
            )
    _call_constructor(estimator.set_params, type(estimator).__name__, **values)
    return estimator


def _parse_spec(spec: str) -> ast.expr:
    try:
        return ast.parse(spec, mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise UserError(
            f"The algorithm {mask_strings(spec)!r} cannot be read. {_SPEC_FORMS_HINT}"
        ) from None


def _evaluate_node(node: ast.expr) -> Any:
    match node:
        case ast.List(items):
            return [_evaluate_node(item) for item in items]
        case ast.Tuple(items):
            return tuple(_evaluate_node(item) for item in items)
        case ast.Dict(keys, values) if None not in keys:
            return {
                key: _evaluate_argument(key, item)
                for key, item in zip(map(_evaluate_literal, keys), values, strict=True)
            }
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Name() | ast.Attribute():
            return _evaluate_reference(_get_dotted_name(node))
        case ast.Call(function, arguments, keywords) if all(keyword.arg for keyword in keywords):
            return _evaluate_call(_get_dotted_name(function), arguments, keywords)
    return _evaluate_literal(node)


def _evaluate_argument(name: object, node: ast.expr) -> Any:
    """Evaluate a named value. The error for a secret that lacks its quotes must not show it."""
    try:
        return _evaluate_node(node)
    except UserError:
        if isinstance(name, str) and is_secret_name(name):
            raise UserError(f"The value of {name} is invalid. Text values need quotes.") from None
        raise


def _evaluate_literal(node: Any) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError, TypeError:
        raise _create_unsupported_error(ast.unparse(node)) from None


def _create_unsupported_error(text: str) -> UserError:
    return UserError(
        f"A spec cannot hold {mask_strings(text)}: only literals, estimators, splitters and "
        "scikit-learn's make_* helpers. Build anything else in a file, and give file.py:object."
    )


def _get_dotted_name(node: ast.expr) -> str:
    path = ast.unparse(node)
    if not all(name.isidentifier() and name[:2] != "__" for name in path.split(".")):
        raise _create_unsupported_error(path)
    return path


def _import_object(path: str) -> Any:
    if path in WRAPPERS:
        path = f"bvdask.learners.{path}"
    if "." not in path:
        close_matches = get_close_matches(path, [*BUILT_IN, *WRAPPERS], 1)
        hint = f"Did you mean {close_matches[0]}? " if close_matches else ""
        raise UserError(
            f"Unknown algorithm {path!r}. {hint}{_SPEC_FORMS_HINT} Text values need quotes."
        )
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        raise UserError(
            f"{path} cannot be imported: {redact_error(error)}. "
            "Check its spelling, and install its package."
        ) from None


def _is_estimator_or_splitter_class(target: Any) -> bool:
    methods = ("get_params", "get_n_splits")
    return isinstance(target, type) and any(hasattr(target, method) for method in methods)


def _evaluate_reference(path: str) -> Any:
    """Evaluate a name that is not called: an estimator with its defaults, or a safe constant."""
    if path in BUILT_IN:
        return _evaluate_node(_parse_spec(BUILT_IN[path]))
    target = _import_object(path)
    if _is_estimator_or_splitter_class(target) or path in WRAPPERS:
        return _call_constructor(target, path)
    # An estimator would call a function that it is given, so only pure ones may be named.
    module_name = getattr(target, "__module__", None) or ""
    is_score = callable(target) and module_name.startswith(
        ("sklearn.metrics", "sklearn.feature_selection")
    )
    is_dtype = isinstance(target, type) and issubclass(target, np.generic)
    if is_score or is_dtype or is_estimator(target) or isinstance(target, float | np.ufunc):
        return target
    raise _create_unsupported_error(path)


def _evaluate_call(path: str, arguments: list[ast.expr], keywords: list[ast.keyword]) -> Any:
    target = _evaluate_reference(path) if path in BUILT_IN else _import_object(path)
    name = getattr(target, "__name__", None)
    is_factory = (name in _FACTORIES and get_package(target) in ("sklearn", "imblearn")) or (
        name in WRAPPERS and get_package(target) == "bvdask"
    )
    is_distribution = "rv_generic" in get_base_names(target)
    if not (
        path in BUILT_IN or is_factory or is_distribution or _is_estimator_or_splitter_class(target)
    ):
        raise _create_unsupported_error(f"{path}(...)")
    values = {
        str(keyword.arg): _evaluate_argument(keyword.arg, keyword.value) for keyword in keywords
    }
    if path not in BUILT_IN:
        signature = inspect.signature(target, annotation_format=Format.FORWARDREF)
        names = chain(signature.parameters, repeat(""))
        positional = map(_evaluate_argument, names, arguments, strict=False)
        return _call_constructor(target, path, *positional, **values)
    if arguments:
        raise UserError(f"{path} takes its parameters by name, as in {path}(name=value).")
    return set_parameters(target, values)


def _call_constructor(function: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        raise UserError(f"{name} could not be made: {redact_error(error)}") from None
