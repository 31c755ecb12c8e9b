import io
import pickle
import re
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
from PIL import Image

from bvdask.cube import from_predictions
from bvdask.plots import plot_curves
from bvdask.report import (
    ReportFigure,
    ReportTable,
    artifacts,
    save_figure,
    save_table,
    write_outputs,
    write_section,
)
from bvdask.report.figures import render_figure
from bvdask.stats import analyse
from bvdask.storage import Directory
from tests.report.cubes import (
    HOSTILE_NAMES,
    create_cube,
    create_grid_cube,
    set_status,
)

FIGURES = {"diagnosis", "error", "variance", "bias", "bias_share", "decomposition", "cost"}


def write_page(cubes, out):
    write_outputs(cubes, analyse(cubes), out)
    return (out / "report.html").read_text("utf-8")


def test_the_tables_hold_the_analysis_exactly(small_report):
    summary = pd.read_csv(small_report.out / "summary.csv")
    first = ["dataset", "algorithm", "size", "error", "bias", "variance", "bias_share"]
    assert list(summary.columns[:7]) == first
    pd.testing.assert_frame_equal(
        summary, small_report.analysis.summary, check_dtype=False, check_exact=True
    )
    for name, column in (("tests", "p_value"), ("tables/advice", "error")):
        expected = getattr(small_report.analysis, name.removeprefix("tables/"))[column]
        np.testing.assert_allclose(pd.read_csv(small_report.out / f"{name}.csv")[column], expected)


def test_the_error_that_is_printed_is_the_one_in_the_predictions(small_report):
    cube = small_report.cubes["two"].sel(algorithm="c45", size=256)
    error = f"{float((cube['prediction'] != cube['label']).mean()):.4f}"
    assert f"two & c45 & 256 & {error} (" in (small_report.out / "tables/results.tex").read_text()
    assert f'<td class="number">{error} (' in (small_report.out / "report.html").read_text("utf-8")


def test_every_figure_is_a_png_and_a_pdf(small_report):
    assert {path.stem for path in (small_report.out / "figures").iterdir()} == FIGURES
    for name in FIGURES:
        assert (small_report.out / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        image = Image.open(small_report.out / f"figures/{name}.png").convert("RGB")
        assert (image.width, image.getpixel((0, 0))) == (1600, (255, 255, 255))


def test_nothing_is_drawn_again_until_something_changes(small_report, output_copy, drawn_names):
    write_outputs(small_report.cubes, analyse(small_report.cubes), output_copy)
    assert not drawn_names
    changes = [
        lambda: (output_copy / "figures/bias.pdf").unlink(),
        lambda: (output_copy / "summary.csv").write_text("cut short"),
        lambda: (output_copy / ".report.json").write_text("{"),
    ]
    for change in changes:
        change()
        drawn_names.clear()
        write_outputs(small_report.cubes, small_report.analysis, output_copy)
        assert set(drawn_names) == FIGURES
    drawn_names.clear()
    write_outputs(small_report.cubes, small_report.analysis, output_copy, force=True)
    assert set(drawn_names) == FIGURES
    renamed = {
        name: cube.assign_attrs(command="again") for name, cube in small_report.cubes.items()
    }
    assert "<pre>again</pre>" in write_page(renamed, output_copy)


def test_stale_figures_are_removed_and_the_users_files_kept(output_copy):
    (output_copy / "figures/mine.png").write_text("mine")
    (output_copy / "figures/cost.pdf").write_text("edited")
    text = write_page({"one": set_status(create_cube(), "pending")}, output_copy)
    assert {path.name for path in (output_copy / "figures").iterdir()} == {"mine.png", "cost.pdf"}
    assert {path.stem for path in (output_copy / "tables").iterdir()} == {
        "advice",
        "differences",
        "unfinished",
    }
    assert "the 0 of 80 cells that are done" in text
    assert pd.read_csv(output_copy / "summary.csv")["error"].isna().all()
    assert pd.read_csv(output_copy / "tests.csv").empty


def test_failed_and_skipped_cells_are_listed_with_their_reasons(tmp_path, drawn_names):
    cube = set_status(create_cube(), "skipped", "needs 5 GB", algorithm="c45", size=256)
    cube = set_status(cube, "failed", "ValueError: no", algorithm="multiboost", run=1)
    text = write_page({"one": cube}, tmp_path)
    assert "the 72 of 80 cells that are done" in text
    assert "ValueError: no" in text
    latex = (tmp_path / "tables/unfinished.tex").read_text()
    assert "failed & one & multiboost & 32, 64, 128 and 256 & 4 & ValueError: no" in latex
    assert "skipped & one & c45 & 256 & 4 & needs 5 GB" in latex
    assert len(pd.read_csv(tmp_path / "tables/unfinished.csv")) == 8


def test_grids_of_one_size_get_sweeps_and_their_best_candidates(tmp_path, drawn_names):
    grids = {"svm": ([1, 2], [0.1, 1, 10]), "net": ([4], [2, 4, 8])}
    cubes = {name: create_grid_cube(grids, size) for name, size in (("a", 30), ("b", 50))}
    assert "cannot forecast more data" in write_page(cubes, tmp_path)
    sweeps = ["svm_capacity", "svm_strength", "svm_bootstrap", "net_strength", "net_bootstrap"]
    assert set(drawn_names) == FIGURES - {"diagnosis"} | {f"sweep_{name}" for name in sweeps}
    errors = pd.read_csv(tmp_path / "summary.csv").groupby(["dataset", "grid"], sort=False)["error"]
    assert (
        pd.read_csv(tmp_path / "tables/best_cells.csv")["error"].tolist() == errors.min().tolist()
    )


def test_a_regression_from_elsewhere_is_in_its_own_units(tmp_path):
    y = np.arange(50) + 0.5
    text = write_page({"houses": from_predictions([y + 2, y + 2], y)}, tmp_path)
    assert "The mean squared error of model is 4" in text
    assert not re.search(r"\d training row", text)
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == FIGURES - {
        "cost",
        "diagnosis",
    }


def test_an_executor_and_a_url_give_the_same_files_whatever_the_users_settings(
    small_report, tmp_path
):
    class PicklingExecutor(ThreadPoolExecutor):
        def submit(self, *task):
            return super().submit(*pickle.loads(pickle.dumps(task)))

    out = Directory.from_location(f"memory://{tmp_path.name}")
    user_settings = {"text.usetex": True, "savefig.bbox": "tight", "axes.facecolor": "black"}
    with matplotlib.rc_context(user_settings), PicklingExecutor(2) as executor:
        before = dict(matplotlib.rcParams.copy())
        write_outputs(small_report.cubes, small_report.analysis, out, executor=executor)
        assert dict(matplotlib.rcParams.copy()) == before
    # The manifest has a checksum of every file.
    assert out.read(".report.json") == (small_report.out / ".report.json").read_bytes()
    assert out.read("report.html") == (small_report.out / "report.html").read_bytes()


def test_a_papers_section_lasts_as_long_as_its_results(small_report, output_copy, drawn_names):
    table = ReportTable("table_2", "Table 2", "", pd.DataFrame({"cell": [0.123456]}))
    shown = [table, ReportFigure("figure_1", "Figure 1", "", {})]
    for _ in range(2):
        write_section(output_copy, small_report.analysis, "Smith & Windeatt", ["It holds."], shown)
    assert drawn_names == ["figure_1"]
    text = write_page(small_report.cubes, output_copy)
    assert all(part in text for part in ("Smith &amp; Windeatt", "It holds.", "0.1235", "Figure 1"))
    (output_copy / "figures/figure_1.png").unlink()
    assert "Windeatt" not in write_page(small_report.cubes, output_copy)
    assert "Windeatt" not in write_page({"one": small_report.cubes["one"]}, output_copy)
    assert not [*output_copy.glob("*/figure_1.*"), *output_copy.glob("*/table_2.*")]


def test_one_figure_or_table_can_be_saved_alone(small_report, tmp_path):
    rows = small_report.analysis.summary.query("dataset == 'one'")
    save_figure(
        tmp_path, ReportFigure("mine", "", "", {"one": lambda ax: plot_curves(rows, ax=ax)})
    )
    save_table(tmp_path, ReportTable("mine", "", "", rows))
    assert sorted(path.suffix for path in tmp_path.glob("*/mine.*")) == [
        ".csv",
        ".pdf",
        ".png",
        ".tex",
    ]


def test_the_pages_crops_match_their_panels_and_legend_handles():
    def fill(colour, ax):
        ax.set_facecolor(colour)
        ax.legend([ax.plot([], [], color=colour, linewidth=4)[0]], [f"{colour} " * 25])

    colours = {"red": (255, 0, 0), "lime": (0, 255, 0), "blue": (0, 0, 255)}
    panels = {name: partial(fill, name) for name in colours}
    rendered = render_figure(ReportFigure("", "", "", panels, columns=2))
    image = Image.open(io.BytesIO(rendered.png)).convert("RGB")
    boxes = rendered.layout["panels"] + rendered.layout["keys"]
    assert len(boxes) == 6
    for name, (x, y, width, height) in boxes:
        centre = image.getpixel((x + width // 2, y + height // 2))
        np.testing.assert_allclose(centre, colours[name.split()[0]], atol=8)


def test_other_scripts_draw_without_a_warning(caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        render_figure(ReportFigure("", HOSTILE_NAMES[1], "", {HOSTILE_NAMES[3]: lambda ax: None}))
    assert not caplog.records


def test_what_is_in_memory_at_once_is_bounded_whatever_the_dataset_count(tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_PANELS", 2)
    monkeypatch.setattr(artifacts, "MAX_PENDING_FIGURES", 3)
    blank = render_figure(ReportFigure("blank", "", "", {"": lambda ax: None}))
    monkeypatch.setattr(artifacts, "render_figure", lambda figure: blank)
    monkeypatch.setattr(artifacts.gc, "collect", lambda: None)
    panels, pending_counts = {}, []

    class RecordingExecutor(ThreadPoolExecutor):
        def submit(self, function, figure):
            panels[figure.name] = list(figure.panels)
            pending_counts.append(len(panels) - len(list(tmp_path.glob("figures/*.png"))))
            return super().submit(function, figure)

    cubes = dict.fromkeys("abcde", create_cube({"model": (0.1, 0.2)}, [32, 64], rows=60))
    with RecordingExecutor(1) as executor:
        write_outputs(cubes, analyse(cubes), tmp_path, executor=executor)
    pages = {"": ["a", "b"], "-page2": ["c", "d"], "-page3": ["e"]}
    assert panels == {name + suffix: pages[suffix] for name in FIGURES for suffix in pages}
    assert max(pending_counts) <= 3 + 1  # One more is being written.
    assert (tmp_path / "report.html").read_text("utf-8").count("data:image/png") == len(panels)


def test_drawing_a_full_page_frees_its_matplotlib_figure(monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_PANELS", 1)
    references = []
    panels = {"": lambda ax: references.append(weakref.ref(ax.figure))}
    artifacts.render_artifact(ReportFigure("", "", "", panels))
    assert references[0]() is None


def test_the_page_redacts_the_cubes_attributes(tmp_path, drawn_names):
    url = "s3://user:hunter2@bucket/x"
    cube = set_status(create_cube(), "failed", f"cannot read {url}", run=0, size=32)
    attributes = {"algorithms": {"c45": {"description": url}}, "versions": {"library": url}}
    text = write_page({"one": cube.assign_attrs(attributes, command=url, target=url)}, tmp_path)
    assert text.count("s3://bucket/x") >= 5
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*.*"))


def test_drawing_leaves_matplotlib_logging_and_warnings_as_they_were():
    script = """
import logging, sys, warnings, matplotlib
from bvdask.report.figures import ReportFigure, render_figure
import matplotlib.figure
matplotlib.rcParams["lines.linewidth"] = 7

def get_state():
    loggers = [logging.getLogger(name) for name in (None, "matplotlib", "PIL", "fontTools")]
    settings = [(log.level, log.handlers[:], log.filters[:], log.propagate) for log in loggers]
    return dict(dict.items(matplotlib.rcParams)), settings, warnings.filters[:]

before = get_state()
render_figure(ReportFigure("", "", "", {"": lambda ax: ax.plot([1, 2])}))
assert get_state() == before and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
