"""Render figures and tables to their files, and to what the web page shows of them."""

import gc
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from itertools import batched
from typing import Any, NamedTuple

from bvdask.report.figures import ReportFigure, render_figure
from bvdask.report.tables import ReportTable, format_cells, format_csv, format_latex
from bvdask.storage import Directory

type Artifact = ReportFigure | ReportTable

MAX_PAGE_ROWS = 150
MAX_PANELS = 12
"""The panels in one file. Drawing needs memory in proportion to them."""
MAX_PENDING_FIGURES = 16


class RenderedArtifact(NamedTuple):
    files: dict[str, bytes]
    view: dict[str, Any]
    """What the page shows, in values that JSON can hold."""


def paginate_figures(artifacts: Iterable[Artifact]) -> Iterator[Artifact]:
    """Split each figure of more than `MAX_PANELS` panels into NAME, NAME-page2 and so on."""
    for artifact in artifacts:
        if isinstance(artifact, ReportTable) or len(artifact.panels) <= MAX_PANELS:
            yield artifact
            continue
        pages = list(batched(artifact.panels.items(), MAX_PANELS, strict=False))
        for number, panels in enumerate(pages, start=1):
            title = f"{artifact.title} ({number} of {len(pages)})"
            name = f"{artifact.name}-page{number}" if number > 1 else artifact.name
            is_folded = artifact.folded or number > 1
            yield replace(artifact, name=name, title=title, panels=dict(panels), folded=is_folded)


def get_file_names(*artifacts: Artifact) -> Iterator[str]:
    for artifact in artifacts:
        if isinstance(artifact, ReportTable):
            yield from (f"tables/{artifact.name}.csv", f"tables/{artifact.name}.tex")
        else:
            yield from (f"figures/{artifact.name}.png", f"figures/{artifact.name}.pdf")


def render_artifact(artifact: Artifact) -> RenderedArtifact:
    if isinstance(artifact, ReportTable):
        frame = artifact.frame
        contents = (
            format_csv(frame if artifact.data is None else artifact.data),
            format_latex(frame),
        )
        header, rows, is_numeric = format_cells(frame.head(MAX_PAGE_ROWS))
        view = {"length": len(frame), "header": header, "rows": rows, "numeric": is_numeric}
    else:
        png, pdf, layout = render_figure(artifact)
        contents, view = (png, pdf), layout | {"folded": artifact.folded}
        if len(artifact.panels) >= MAX_PANELS:
            gc.collect()  # Reference cycles keep the pixels of a Matplotlib figure alive.
    names = list(get_file_names(artifact))
    view |= {"stem": names[0][:-4], "title": artifact.title, "caption": artifact.caption}
    return RenderedArtifact(dict(zip(names, contents, strict=True)), view)


def render_artifacts(
    artifacts: Iterable[Artifact], executor: Executor | None = None
) -> Iterator[RenderedArtifact]:
    """An executor starts at once and stays a few figures ahead; without one, drawing is lazy."""
    if executor is None:
        return map(render_artifact, artifacts)
    # The base class's method, since Dask's override has no `buffersize`.
    return Executor.map(executor, render_artifact, artifacts, buffersize=MAX_PENDING_FIGURES)


def save_figure(out: Directory | str | os.PathLike[str], figure: ReportFigure) -> None:
    """Write `figures/NAME.png` and `figures/NAME.pdf` in the directory or fsspec URL `out`."""
    _save_artifact(Directory.from_location(out), figure)


def save_table(out: Directory | str | os.PathLike[str], table: ReportTable) -> None:
    """Write `tables/NAME.csv` and `tables/NAME.tex` in the directory or fsspec URL `out`."""
    _save_artifact(Directory.from_location(out), table)


def _save_artifact(directory: Directory, artifact: Artifact) -> None:
    for name, content in render_artifact(artifact).files.items():
        directory.write(name, content)
