"""Assignment of a source's columns to the target, the features and the row options."""

import difflib
from typing import NamedTuple

from bvdask.core.errors import UserError
from bvdask.datasets.formatting import format_list
from bvdask.datasets.inference.profiler import Role
from bvdask.datasets.source import Source
from bvdask.datasets.stream import Stream

TIME_KEY = "\0time"
"""The key of the time column's profiler. The column may have another, as a feature."""


class Roles(NamedTuple):
    columns: dict[str, Role]
    """Every column that is read other than as the time."""
    features: list[str]
    target: str
    groups: str | None
    weights: str | None
    time: str | None
    slices: dict[str, str]
    """The column of each slice, by the name that the user knows it by."""
    notes: list[str]


def _find_column(name: str, option: str, names: list[str]) -> str:
    if name in names:
        return name
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    folded = {each.casefold(): each for each in names}
    close_matches = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded)]
    hint = (
        f"Did you mean {format_list(close_matches)}?"
        if close_matches
        else f"The columns are {format_list(names, 20)}."
    )
    raise UserError(
        f"--{option.replace('_', '-')} names {name!r}, but there is no such column. {hint}"
    )


def assign_roles(source: Source, stream: Stream) -> Roles:
    names = stream.names
    drop, nominal, numeric, slices = (
        {_find_column(name, option, names) for name in getattr(source, option)}
        for option in ("drop", "nominal", "numeric", "slices")
    )
    groups, weights, time = (
        (name := getattr(source, option)) and _find_column(name, option, names)
        for option in ("groups", "sample_weight", "time_column")
    )
    requested = {*nominal, *numeric, source.target and _find_column(source.target, "target", names)}
    excluded = {groups, weights, *stream.auxiliary.values()}
    unnamed = [name for name in stream.unnamed if name not in requested | drop | excluded]
    omitted = {*drop, *excluded, *unnamed}
    kept = [name for name in names if name not in omitted]
    candidates = [name for name in kept if name != time] or kept
    if not kept:
        raise UserError("no column is left to be the target. Name fewer with --drop.")
    target = _find_column(source.target or stream.target or candidates[-1], "target", names)
    regression = source.task == "regression"
    conflicts: list[tuple[set[str], str]] = [
        (nominal & numeric, "both --nominal and --numeric"),
        (drop & {target}, "the target, and --drop names it"),
        ({groups or ""} & {target}, "both the target and --groups"),
        ({weights or ""} & {target, groups}, "both --sample-weight and the target or --groups"),
        ({time or ""} & {target}, "both the target and --time-column"),
        ({target} & (nominal if regression else numeric), f"the target of a {source.task}"),
    ]
    for conflict, problem in conflicts:
        if conflict:
            raise UserError(
                f"column {min(conflict)!r} is {problem}, which conflicts. "
                "Remove one option, or change --task."
            )
    columns: dict[str, Role] = {
        name: "nominal" if name in nominal else "numeric" if name in numeric else "feature"
        for name in (*kept, *sorted(slices))
    }
    columns[target] = (
        "regression_target" if regression else "nominal_label" if target in nominal else "label"
    )
    if groups:
        columns[groups] = "group"
    if weights:
        columns[weights] = "weight"
    notes = (
        [f"unnamed, so dropped (--numeric or --nominal keeps one): {format_list(unnamed)}"]
        if unnamed
        else []
    )
    if not (source.target or stream.target):
        notes.append("the last column is taken as the target (--target names another)")
    if dropped := [name for name in names if name in drop and name not in excluded]:
        notes.append(f"dropped: {format_list(dropped)}")
    features = [name for name in kept if name != target]
    keys = {name: key for key, name in stream.auxiliary.items()}
    slice_columns = {keys.get(name, name): name for name in names if name in slices}
    return Roles(columns, features, target, groups, weights, time, slice_columns, notes)
