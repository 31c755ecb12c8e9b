"""The cubes' metadata, without secrets: how they were made, and which cells are not done."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bvdask.core import schema
from bvdask.core.redaction import redact
from bvdask.datasets.formatting import format_count
from bvdask.report.formatting import MISSING_TEXT, format_list
from bvdask.stats import Analysis

UNFINISHED_STATUSES = [schema.FAILED, schema.SKIPPED, schema.PENDING]
"""A cell that the study chose not to fit has none of these."""
PROTOCOL_NOTES = {
    "time": "Each model is tested on rows later than all its training rows, which are drawn at "
    "random from the past. A training size is not a length of history, and forecasts assume that "
    "the data does not drift further.",
    "test_data": "Every model is tested on the same fixed test set.",
    "cv": "The training and test rows are those of the splitter given as cv.",
}
NO_PAIRS_NOTE = (
    "With this protocol, variance is not corrected for the rows that training samples share, so "
    "at large sizes some of it counts as bias."
)
WEIGHTS_NOTE = "Rows are weighted by sample_weight in fitting and in every result."
CHECK_TEXTS = {
    "duplicates": ("duplicate rows", "Remove the copies, or keep them together with groups."),
    "identifier": ("repeating identifier", "Name that column in the groups option."),
    "row_counter": ("row counter", "Drop that column."),
    "target_leak": ("target leakage", "Drop that column."),
    "drift": ("drift", "Validate forward in time, with that column as time_column."),
    "rare_class": ("rare class", ""),
}
"""Each data check's title, and what to fix, unless its detail says so."""


class CheckText(NamedTuple):
    title: str
    detail: str
    is_repaired: bool


class Provenance(NamedTuple):
    notes: list[str]
    commands: list[str]
    datasets: list[dict[str, Any]]
    algorithms: dict[str, str]
    versions: list[str]
    cell_count: int
    done_count: int


def collect_provenance(cubes: Mapping[str, xr.Dataset]) -> Provenance:
    """Cubes of predictions made elsewhere lack most attributes, so none is required."""
    attributes = [cube.attrs for cube in cubes.values()]
    commands = (redact(attrs["command"]) for attrs in attributes if attrs.get("command"))
    versions = (pair for attrs in attributes for pair in attrs.get("versions", {}).items())
    statuses = [cube["status"].values for cube in cubes.values()]
    done_count = sum(int((status == schema.DONE).sum()) for status in statuses)
    unfinished_count = sum(int(np.isin(status, UNFINISHED_STATUSES).sum()) for status in statuses)
    return Provenance(
        notes=describe_evaluation(cubes),
        commands=list(dict.fromkeys(commands)),
        datasets=[_describe_dataset(name, cube) for name, cube in cubes.items()],
        algorithms={
            name: redact(record.get("description", ""))
            for cube in cubes.values()
            for name, record in cube.attrs.get("algorithms", {}).items()
            if name in cube.indexes["algorithm"]
        },
        versions=[redact(" ".join(pair)) for pair in dict.fromkeys(versions)],
        cell_count=done_count + unfinished_count,
        done_count=done_count,
    )


def get_target_score(cube: xr.Dataset, analysis: Analysis) -> float | None:
    """Return the study's target, unless `analysis` is in another metric than the study."""
    stored_names = [record["name"] for record in cube.attrs.get("scoring", ())]
    is_same_metric = stored_names[:1] == [metric.name for metric in analysis.metrics[:1]]
    return cube.attrs.get("target_score") if is_same_metric else None


def describe_checks(cube: xr.Dataset) -> list[CheckText]:
    """Describe the data checks that failed, the unrepaired first."""
    texts = []
    for record in cube.attrs.get("checks", ()):
        if not record["passed"]:
            (title, remedy), is_repaired = CHECK_TEXTS[record["check"]], record["repaired"]
            detail = record["detail"] if is_repaired else f"{record['detail']} {remedy}".strip()
            outcome = "Repaired" if is_repaired else "Failed check"
            texts.append(CheckText(f"{outcome}: {title}.", detail, is_repaired))
    return sorted(texts, key=lambda text: text.is_repaired)


def describe_subsample(cube: xr.Dataset, largest_size: int) -> Iterator[str]:
    """Say if the study used only some of the rows, or did not reach its largest size."""
    if rows_owned := cube.attrs.get("rows_owned"):
        yield (
            f"To save time, the study used a sample of {cube.sizes['instance']:,} of the "
            f"{rows_owned:,} rows, and capped the training size at {largest_size:,}."
        )
    elif "status" in cube:
        larger = cube["status"].isel(size=cube["size"].values > largest_size).values
        if larger.size and not np.isin(larger, [schema.DONE, *UNFINISHED_STATUSES]).any():
            yield (
                f"The time limit capped the training size at {largest_size:,}."
                if largest_size
                else "The time limit expired before any training size finished."
            )


def describe_evaluation(cubes: Mapping[str, xr.Dataset]) -> list[str]:
    """Say how the evaluation differs from one on shuffled, unweighted rows."""
    datasets_by_note = defaultdict(list)
    for name, cube in cubes.items():
        if (protocol := (cube.attrs.get("protocol") or {}).get("name")) in PROTOCOL_NOTES:
            datasets_by_note[f"{PROTOCOL_NOTES[protocol]} {NO_PAIRS_NOTE}"].append(name)
        if "sample_weight" in cube.variables:
            datasets_by_note[WEIGHTS_NOTE].append(name)
    return [
        note if len(names) == len(cubes) else f"{format_list(names)}: {note}"
        for note, names in datasets_by_note.items()
    ]


def _describe_dataset(name: str, cube: xr.Dataset) -> dict[str, Any]:
    attrs, classes = cube.attrs, cube.sizes.get("class_code")
    return {
        "dataset": name,
        "rows": cube.sizes["instance"],
        "target": redact(str(attrs.get("target", MISSING_TEXT))),
        "task": f"{classes:,} classes" if classes else schema.REGRESSION,
        "protocol": _describe_protocol(cube),
        "runs": cube.sizes["run"],
        "seed": str(attrs.get("seed", MISSING_TEXT)),
        "fingerprint": attrs.get("fingerprint", MISSING_TEXT)[:12],
    }


def _describe_protocol(cube: xr.Dataset) -> str:
    protocol = cube.attrs.get("protocol") or {}
    match protocol.get("name", MISSING_TEXT):
        case "kfold":
            text = f"{protocol['folds']}-fold cross-validation"
        case "holdout":
            text = f"holdout, {protocol['train_fraction']:.0%} to train on"
        case "time":
            blocks = format_count(protocol["folds"], "test block")
            gap = (
                f"a gap of {format_count(protocol['gap'], 'row')}" if protocol["gap"] else "no gap"
            )
            text = f"forward in time, {blocks} in the last {_format_test_rows(protocol)}, {gap}"
        case "test_data":
            text = f"fixed test set of {_format_test_rows(protocol)}"
        case "cv":
            text = f"cv={protocol['splitter']}, {format_count(protocol['folds'], 'split')} a run"
        case name:
            text = name
    qualifiers = {
        "stratified": protocol.get("stratify"),
        # A splitter decides for itself what to do with the groups.
        "groups kept together": protocol.get("grouped") and protocol["name"] != "cv",
        "weighted": "sample_weight" in cube.variables,
    }
    return ", ".join([text, *(word for word, applies in qualifiers.items() if applies)])


def _format_test_rows(protocol: Mapping[str, Any]) -> str:
    return format_count(protocol["edges"][-1] - protocol["edges"][0], "row")


def list_unfinished_cells(cubes: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    """Return a row for each cell that is neither done nor unused, with its status and reason."""
    frames = []
    for name, cube in cubes.items():
        status = cube["status"].transpose(*schema.CELL).values
        reason = cube.get("reason", cube["status"]).transpose(*schema.CELL).values
        indices = np.nonzero(np.isin(status, UNFINISHED_STATUSES))
        cells: dict[str, Any] = {
            dim: cube[dim].values[indices[axis]] for axis, dim in enumerate(schema.CELL)
        }
        cells |= {"status": status[indices], "reason": list(map(redact, reason[indices]))}
        frames.append(pd.DataFrame({"dataset": name, **cells}))
    return pd.concat(frames, ignore_index=True)
