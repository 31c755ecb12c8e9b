"""Parameter grids: one algorithm for each combination of values."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from bvdask.algorithms.algorithm import Algorithm, create_algorithm, create_estimator
from bvdask.algorithms.descriptions import compute_digest, describe_value, truncate_text
from bvdask.algorithms.fingerprint import compute_fingerprint
from bvdask.algorithms.specs import build_from_spec, set_parameters
from bvdask.core.errors import UserError
from bvdask.core.redaction import is_secret, redact
from bvdask.core.schema import CLASSIFICATION
from bvdask.core.traversal import clone_estimator, is_estimator

MAX_GRID_MEMBERS = 10_000
_MAX_LABEL_LENGTH = 32
_OMITTED_STEP = ("passthrough", "drop")


def expand_grid(
    name: str,
    spec: Any,
    grid: Mapping[str, Sequence[Any]],
    *,
    labels: Mapping[str, str] | None = None,
    constants: Mapping[str, Any] | None = None,
    task: str = CLASSIFICATION,
    base: Path = Path(),
    params: Mapping[str, Any] | None = None,
) -> list[Algorithm]:
    """Return an algorithm for each combination of values, the last parameter varying fastest.

    Parameters
    ----------
    name : str
        The grid's name, with which its members' names begin.
    spec, task, base, params
        As for `resolve`.
    grid : mapping of str to sequence
        The values of each parameter, named as for `set_params`. The text "None" stands for None,
        which TOML lacks, and text in place of a nested estimator is a spec.
    labels : mapping of str to str, optional
        The name of a parameter's coordinate; by default its own, without the path to it.
    constants : mapping, optional
        Further coordinates, the same for every member.

    Examples
    --------
    >>> [member.name for member in expand_grid("svm", "sklearn.svm.SVC", {"C": [0.1, 10]})]
    ['svm(C=0.1)', 'svm(C=10)']
    """
    _, template = create_estimator(spec, base)
    coordinate_names = _get_coordinate_names(name, grid, labels or {}, constants or {})
    current = template.get_params()
    axes = [
        _build_axis(name, path, values, current.get(path), base) for path, values in grid.items()
    ]
    if (member_count := prod(map(len, axes))) > MAX_GRID_MEMBERS:
        raise UserError(
            f"The grid {name!r} has {member_count:,} members, and the limit is "
            f"{MAX_GRID_MEMBERS:,}. Give fewer values."
        )
    members = []
    for combination in product(*axes):
        values = {path: deepcopy(x) for path, (x, _) in zip(grid, combination, strict=True)}
        scalars = dict(zip(coordinate_names, (scalar for _, scalar in combination), strict=True))
        suffix = ", ".join(f"{label}={scalar}" for label, scalar in scalars.items())
        estimator = clone_estimator(set_parameters(clone_estimator(template), values))
        member = create_algorithm(f"{name}({suffix})" if suffix else name, estimator, task, params)
        members.append(replace(member, parameters={**(constants or {}), **scalars}, grid=name))
    return members


def _get_coordinate_names(
    name: str, grid: Mapping[str, Any], labels: Mapping[str, str], constants: Mapping[str, Any]
) -> list[str]:
    if invalid_paths := [path for path in labels if path not in grid]:
        raise UserError(
            f"The labels of {name!r} name {invalid_paths[0]!r}, which is not in its grid. "
            f"The grid has {', '.join(grid) or 'nothing'}."
        )
    leaf_names = {path: path.rpartition("__")[2] for path in grid}
    leaf_counts = Counter(leaf_names.values())
    names = [
        labels.get(path, leaf_names[path] if leaf_counts[leaf_names[path]] == 1 else path)
        for path in grid
    ]
    if repeated := [label for label, n in Counter([*names, *constants]).items() if n > 1]:
        raise UserError(
            f"The grid {name!r} has two coordinates called {repeated[0]!r}. Rename one in labels."
        )
    return names


def _build_axis(
    name: str, path: str, values: Any, current: Any, base: Path
) -> list[tuple[Any, Any]]:
    """Pair each value of one parameter with its label, a scalar for names and coordinates."""
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
        raise UserError(
            f"The grid {name!r} gives {describe_value(values, path)} for {path}. "
            "Give a list of one or more values."
        )
    axis: dict[str, tuple[Any, Any]] = {}
    description_counts = Counter(describe_value(value, path) for value in values)
    for index, item in enumerate(values):
        value = item.item() if isinstance(item, np.generic) else item
        if isinstance(value, str) and value == "None":
            value = None
        elif isinstance(value, str) and is_estimator(current) and value not in _OMITTED_STEP:
            value = build_from_spec(value, base)
        fingerprint = compute_fingerprint({path: value})
        # Values that differ only in a secret, or in code without source, are told apart by index.
        is_exact = fingerprint.has_all_source and not fingerprint.secrets
        identity = json.dumps([fingerprint.settings, None if is_exact else index])
        if identity in axis:
            raise UserError(
                f"The grid {name!r} lists {describe_value(value)} twice for {path}. Remove one."
            )
        label = value
        if not isinstance(value, int | float) or is_secret(path, value):
            text = (
                value if isinstance(value, str) else describe_value(value, path).removesuffix("()")
            )
            text = redact(text, fingerprint.secrets)
            if description_counts[describe_value(item, path)] > 1 or fingerprint.secrets:
                text += compute_digest(identity)[:7]  # All lambdas, say, have one description.
            label = truncate_text(text, _MAX_LABEL_LENGTH, identity)
        axis[identity] = value, label
    return list(axis.values())
