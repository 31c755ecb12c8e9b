"""Building the options that may be given as specs: `scoring` and `cv`."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from bvdask.algorithms.scripts import load_object
from bvdask.algorithms.specs import build_from_spec, mask_strings, split_name
from bvdask.core.errors import UserError
from bvdask.study.options import StudyOptions


def build_option_specs(options: StudyOptions, bases: Mapping[str, Path] = {}) -> StudyOptions:
    """`options` with objects for its specs. `bases` has the directory of each one's files."""
    cv = options.cv
    if isinstance(cv, str):
        cv = _build_spec("cv", cv, "sklearn.model_selection", bases.get("cv", Path()))
    scoring = build_scoring(options.scoring, bases.get("scoring", Path()))
    return replace(options, cv=cv, scoring=scoring)


def build_scoring(scoring: Any, base: Path) -> Any:
    """`scoring` with a scorer for each spec; a dict if any is written as NAME=SPEC."""

    def build_scorer(item: Any) -> Any:
        if not isinstance(item, str):
            return item
        path, _, name = item.rpartition(":")
        if path.endswith(".py"):  # `build_from_spec` would call a scorer, as a factory.
            return load_object(base / Path(path).expanduser(), name)
        return _build_spec("scoring", item, "sklearn.metrics", base) if "(" in item else item

    if scoring is None:
        return None
    if isinstance(scoring, Mapping):
        return {name: build_scorer(item) for name, item in scoring.items()}
    items = scoring if isinstance(scoring, list | tuple | set) else [scoring]
    pairs = [split_name(item) if isinstance(item, str) else (None, item) for item in items]
    names, scorers = [name for name, _ in pairs], [build_scorer(item) for _, item in pairs]
    if not any(names):
        return set(scorers) if isinstance(scoring, set) else scorers
    from bvdask.core.scoring import resolve_metrics

    named = {
        name or resolve_metrics(scorer)[0].name: scorer
        for name, scorer in zip(names, scorers, strict=True)
    }
    if len(named) < len(scorers):
        raise UserError("scoring has two metrics of one name. Tell them apart with NAME=SPEC.")
    return named


def _build_spec(option: str, spec: str, module_name: str, base: Path) -> Any:
    """The public names of `module_name` may be written without it, as in `KFold(5)`."""
    public_names = import_module(module_name).__all__
    if ".py:" not in spec:
        try:
            tree = ast.parse(spec.strip(), mode="eval")
        except SyntaxError, ValueError:
            raise UserError(
                f"{option} {mask_strings(spec)!r} cannot be read. Give a call such as "
                "name(param=value), or file.py:object."
            ) from None
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id in public_names:
                node.id = f"{module_name}.{node.id}"
        spec = ast.unparse(tree)
    try:
        return build_from_spec(spec, base)
    except UserError as error:
        raise UserError(f"{option}: {error}") from None
