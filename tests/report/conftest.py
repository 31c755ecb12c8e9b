import shutil
from typing import Any, NamedTuple

import pytest

from bvdask.report import ReportFigure, artifacts, write_outputs
from bvdask.report.figures import render_figure
from bvdask.stats import analyse
from tests.report.cubes import (
    create_cube,
    create_hostile_cubes,
)


class WrittenReport(NamedTuple):
    cubes: dict
    analysis: Any
    out: Any


def write_report(cubes, out):
    analysis = analyse(cubes)
    write_outputs(cubes, analysis, out)
    return WrittenReport(cubes, analysis, out)


@pytest.fixture(scope="session")
def small_report(tmp_path_factory):
    """Two datasets and five algorithms. Tests that change the directory work on a copy."""
    cubes = {name: create_cube(name=name, seed=seed) for seed, name in enumerate(["one", "two"])}
    return write_report(cubes, tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="session")
def hostile_report(tmp_path_factory):
    return write_report(create_hostile_cubes(), tmp_path_factory.mktemp("hostile") / "out")


@pytest.fixture
def output_copy(small_report, tmp_path):
    return shutil.copytree(small_report.out, tmp_path / "out")


@pytest.fixture
def drawn_names(monkeypatch):
    """The names of the figures drawn; one blank panel stands in for each, to save time."""
    names, blank = [], render_figure(ReportFigure("blank", "", "", {"": lambda ax: None}))
    monkeypatch.setattr(
        artifacts, "render_figure", lambda figure: names.append(figure.name) or blank
    )
    return names
