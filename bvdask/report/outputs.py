"""Write the tables, figures and web page that accompany a study's cubes."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from itertools import chain
from typing import Any

import xarray as xr

from bvdask.report import artifacts
from bvdask.report.conflicts import TOP_LEVEL_NAMES, raise_for_conflicts
from bvdask.report.error_analysis import build_error_tables
from bvdask.report.findings import build_findings
from bvdask.report.grids import find_grids
from bvdask.report.manifest import REPORT_MANIFEST, SECTION_MANIFEST, OutputManifest, hash_inputs
from bvdask.report.page import render_page
from bvdask.report.provenance import collect_provenance, list_unfinished_cells
from bvdask.report.study_figures import plan_diagnosis_figure, plan_figures
from bvdask.report.study_tables import build_tables
from bvdask.report.tables import ReportTable, format_csv
from bvdask.stats import Analysis
from bvdask.storage import Directory


def write_outputs(
    cubes: Mapping[str, xr.Dataset],
    analysis: Analysis,
    out: Directory | str | os.PathLike[str],
    *,
    executor: Executor | None = None,
    force: bool = False,
) -> None:
    """Write `summary.csv`, `tests.csv`, `tables/`, `figures/` and `report.html`.

    A file in the way that bvdask did not write raises a `UserError` before anything is written.
    One that it wrote and that was edited since is kept as `NAME.edited-1.SUFFIX`. Files that an
    earlier call wrote and this one does not are removed, unless they were edited.

    Parameters
    ----------
    cubes : mapping of dataset name to cube
        They need not be finished. Of their predictions, only the best algorithm's are read.
    analysis : Analysis
        What `bvdask.stats.analyse` made of them.
    out : path or fsspec URL
    executor : concurrent.futures.Executor, optional
        Draws the figures in parallel, if its workers are processes. They need not see `out`.
        By default the calling process draws them.
    force : bool
        Write even if the outputs there were made from the same results and are intact.
    """
    out, summary = Directory.from_location(out), analysis.summary
    provenance, unfinished = collect_provenance(cubes), list_unfinished_cells(cubes)
    section = _load_section(out, analysis)
    metrics = [metric.to_record() for metric in analysis.metrics]
    findings = build_findings(analysis, cubes)
    error_tables = list(build_error_tables(cubes, analysis.advice))
    frames = [*vars(analysis).values(), unfinished, *(table.data for table in error_tables)]
    input_hash = hash_inputs(*frames, metrics, provenance, findings, section)
    manifest = OutputManifest(out, REPORT_MANIFEST)
    if not force and manifest.is_current(input_hash):
        return

    grids = find_grids(cubes.values(), summary)
    planned = [*plan_diagnosis_figure(analysis, cubes), *plan_figures(analysis, grids)]
    figures = list(artifacts.paginate_figures(planned))
    tables = [*error_tables, *build_tables(analysis, grids, unfinished)]
    names = [*TOP_LEVEL_NAMES, *artifacts.get_file_names(*figures, *tables)]
    raise_for_conflicts(out, manifest.find_conflicts(names))

    rendered_figures = artifacts.render_artifacts(figures, executor)
    manifest.write_files({"summary.csv": format_csv(summary)})
    manifest.write_files({"tests.csv": format_csv(analysis.tests)})
    views = _write_artifacts(manifest, chain(artifacts.render_artifacts(tables), rendered_figures))
    with tempfile.TemporaryFile() as page:  # It embeds every figure, so it is not held in memory.
        render_page(page, out, analysis, findings, provenance, views, section)
        manifest.write_files({"report.html": page})
    manifest.commit(input_hash)


def write_section(
    out: Directory | str | os.PathLike[str],
    analysis: Analysis,
    title: str,
    paragraphs: Sequence[str],
    exhibits: Sequence[artifacts.Artifact],
) -> None:
    """Save the figures and tables `exhibits`, for the next `write_outputs` to show under `title`.

    The section belongs to `analysis`: outputs written for other results remove it and its files.
    Nothing is drawn again while the results, the text and the tables stay the same. A user's
    files are protected as in `write_outputs`.
    """
    out, paginated = Directory.from_location(out), list(artifacts.paginate_figures(exhibits))
    parts: list[object] = [analysis.summary, title, paragraphs]
    for artifact in paginated:
        parts += [artifact.name, artifact.title, artifact.caption]
        parts += [artifact.frame, artifact.data] if isinstance(artifact, ReportTable) else []
    manifest, input_hash = OutputManifest(out, SECTION_MANIFEST), hash_inputs(*parts)
    if manifest.is_current(input_hash):
        return
    raise_for_conflicts(out, manifest.find_conflicts(artifacts.get_file_names(*paginated)))
    views = _write_artifacts(manifest, artifacts.render_artifacts(paginated))
    section = {"title": title, "paragraphs": list(paragraphs), "views": views}
    manifest.commit(input_hash, section | {"results": hash_inputs(analysis.summary)})


def _write_artifacts(
    manifest: OutputManifest, rendered: Iterable[artifacts.RenderedArtifact]
) -> list[dict[str, Any]]:
    """Write each artifact's files as they arrive, and keep only its view for the page."""
    views = []
    for files, view in rendered:
        manifest.write_files(files)
        views.append(view)
    return views


def _load_section(directory: Directory, analysis: Analysis) -> dict[str, Any] | None:
    """Return the section written for `analysis`, if intact. Remove one written for another."""
    manifest = OutputManifest(directory, SECTION_MANIFEST)
    if manifest.section and manifest.section["results"] != hash_inputs(analysis.summary):
        manifest.commit("")
    return manifest.section if manifest.is_current(manifest.input_hash) else None
