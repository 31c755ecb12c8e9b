"""The check, before the first fit, that a study's outputs would overwrite no user's file."""

import os
import re
from collections.abc import Iterable, Sequence

from bvdask.core.errors import UserError
from bvdask.report.manifest import REPORT_MANIFEST, SECTION_MANIFEST, OutputManifest
from bvdask.storage import Directory

TOP_LEVEL_NAMES = ("summary.csv", "tests.csv", "report.html")
_STUDY_PATTERN = (
    r"figures/(diagnosis|error|variance|bias|bias_share|decomposition|cost{figures})"
    r"(-page\d+)?\.(png|pdf)|"
    r"tables/(claims|comparisons|results|advice|differences|crossings|best_cells|unfinished"
    r"|worst_slices|suspect_rows{tables})\.(csv|tex)"
)


def check_outputs(
    directory: Directory | str | os.PathLike[str],
    *,
    input_locations: Iterable[str] = (),
    grid_names: Iterable[str] = (),
    section_pattern: str | None = None,
    metric_names: Sequence[str] = (),
) -> None:
    """Raise a `UserError` that names every file in the way of a study's outputs. Writes nothing.

    Parameters
    ----------
    directory : path or fsspec URL
        The output directory, which need not exist.
    input_locations : iterable of str
        The study's data sources. One that is an output is refused even if bvdask wrote it.
    grid_names : iterable of str
        The study's parameter grids, after which figures are named.
    section_pattern : str, optional
        A regular expression for the names of the files in a paper's section.
    metric_names : sequence of str
        The names of the metrics in `scoring`, after which figures are named too.
    """
    directory = Directory.from_location(directory)
    parents = ("figures", "tables")
    existing = [f"{each}/{name}" for each in parents for name in (directory / each).list_names()]

    def match_names(pattern: str) -> set[str]:
        # In lower case, as on some disks `Error.png` is the file `error.png`.
        return set(filter(re.compile(pattern).fullmatch, map(str.lower, existing)))

    figures = [rf"|{get_sweep_name(name)}\w*(-\d+)?" for name in set(grid_names)]
    figures += [rf"|{get_score_figure_name(name)}(-\d+)?" for name in metric_names[1:]]
    figures += ["|score"] if metric_names else []
    pattern = _STUDY_PATTERN.format(figures="".join(figures), tables="|scores" * bool(metric_names))
    # One name in each of `parents` has that directory checked too.
    names = {*TOP_LEVEL_NAMES, "figures/error.png", "tables/results.csv"}
    names |= match_names(pattern)
    report, section = (OutputManifest(directory, n) for n in (REPORT_MANIFEST, SECTION_MANIFEST))
    conflicts = report.find_conflicts(names)
    if section_pattern:
        conflicts |= section.find_conflicts(match_names(section_pattern))

    inputs = {_resolve_path(location) for location in input_locations if location}
    for name in {*parents, *names, *report.get_names(), *section.get_names()}:
        if _resolve_path((directory / name).url) in inputs and directory.exists(name):
            conflicts.add(name)
    raise_for_conflicts(directory, conflicts)


def raise_for_conflicts(directory: Directory, conflicts: set[str]) -> None:
    """Raise a `UserError` that names all of `conflicts`, if there are any."""
    if conflicts:
        raise UserError(
            f"The outputs in {directory} would overwrite files that are inputs, symbolic links or "
            f"not written by bvdask: {', '.join(sorted(conflicts))}. Choose another output "
            "directory, or move them and run again; finished fits are not repeated."
        )


def get_sweep_name(grid_name: str, parameter: str = "") -> str:
    return _sanitize_name(f"sweep_{grid_name[:60]}_{parameter[-60:]}")


def get_score_figure_name(metric_name: str) -> str:
    """Return the name of the figure of a metric other than the first, whose figure is `score`."""
    return _sanitize_name(f"score_{metric_name[:60]}")


def _sanitize_name(text: str) -> str:
    """Return a file name in lower case, since some disks do not distinguish cases."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower())


def _resolve_path(location: str) -> str:
    path = location.removeprefix("file://")
    return path.rstrip("/") if "://" in path else os.path.realpath(os.path.expanduser(path))
