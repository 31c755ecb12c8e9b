import io
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from bvdask.core.errors import UserError
from bvdask.plots import (
    plot_cost,
    plot_curves,
    plot_decomposition,
    plot_intervals,
    plot_sweep,
    series_style,
)
from bvdask.plots.selection import select_best_algorithms

PLOTS = [
    plot_curves,
    plot_decomposition,
    plot_intervals,
    plot_cost,
    partial(plot_sweep, parameter="algorithm"),
]


@pytest.fixture
def rows():
    """Out of order, and with one size of `tree` unfinished."""
    return pd.DataFrame(
        {
            "algorithm": ["tree", "tree", "tree", "bayes", "bayes", "bayes"],
            "size": [64, 32, 128, 32, 64, 128],
            "bias": [0.1, 0.2, np.nan, 0.25, 0.26, 0.27],
            "variance": [0.1, 0.2, np.nan, 0.05, 0.02, 0.01],
            "independent_bias": [np.nan, 0.1, np.nan, 0.24, 0.21, np.nan],
            "fit_seconds": [2, 1, np.nan, 0.1, 0.2, 0.4],
        }
    ).eval(
        """error = bias + variance
        bias_share = bias / error
        error_low = error - 0.01
        error_high = error + 0.02"""
    )


def create_sweep_rows(values, errors, **columns):
    frame = pd.DataFrame({"size": 10, "C": values, "error": errors, **columns})
    return frame.assign(bias=frame["error"] * 0.75, variance=frame["error"] * 0.25)


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_are_in_order_of_size_with_a_gap_where_unfinished(rows):
    ax = Figure().add_subplot()
    assert plot_curves(rows, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[32, 0.4], [64, 0.2], [128, np.nan]])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), [0.3, 0.28, 0.28])
    band = {tuple(point) for point in ax.collections[0].get_paths()[0].vertices.round(6)}
    assert band == {(32, 0.39), (32, 0.42), (64, 0.19), (64, 0.22)}
    assert get_legend_labels(ax) == ["tree", "bayes"]


@pytest.mark.parametrize(
    ("term", "expected"), [("bias", [0.24, 0.21, np.nan]), ("bias_share", [0.8, 0.75, np.nan])]
)
def test_the_independent_term_is_drawn_beside_its_own(rows, term, expected):
    solid, dotted = plot_curves(rows, term).lines[2:4]
    np.testing.assert_allclose(dotted.get_ydata(), expected)
    assert (dotted.get_color(), dotted.get_linestyle()) == (solid.get_color(), ":")
    assert len(plot_curves(rows, term, independent=False).lines) == 2


def test_an_algorithm_keeps_its_style_where_another_is_absent(rows):
    ax = plot_curves(rows, algorithms=["absent", "bayes"])
    assert ax.lines[0].get_color() == series_style(1)["color"]
    assert get_legend_labels(ax) == ["bayes", "other algorithms"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), [0.4, 0.2, np.nan])


def test_series_differ_without_colour():
    assert len({series_style(position)["marker"] for position in range(10)}) == 10


def test_bars_stack_to_the_error_and_say_when_a_size_differs(rows):
    ax = plot_decomposition(rows)
    spans = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in ax.patches]
    np.testing.assert_allclose(spans, [(0, 0.1), (0, 0.27), (0.1, 0.2), (0.27, 0.28)])
    assert [text.get_text() for text in ax.texts] == ["tree (at 64 rows)", "bayes"]
    assert ax.get_xlabel() == "error at 128 training rows"


def test_intervals_are_those_of_the_largest_finished_size(rows):
    ax = plot_intervals(rows)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), [0.2, 0.28])
    bounds = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(bounds, [[0.19, 0.22], [0.27, 0.3]])


def test_cost_joins_the_sizes_and_marks_the_largest(rows):
    line, largest = plot_cost(rows).lines[:2]
    np.testing.assert_allclose(line.get_xydata(), [[1, 0.4], [2, 0.2]])
    np.testing.assert_allclose(largest.get_xydata(), [[2, 0.2]])


def test_many_algorithms_are_represented_by_the_best_of_each_grid():
    names = [f"a{position}" for position in range(30)]
    rows = pd.DataFrame({"algorithm": names, "size": 10, "error": np.arange(1, 31) / 100})
    rows = rows.assign(grid=["good"] * 20 + ["poor"] * 10, fit_seconds=1.0)
    assert select_best_algorithms(rows, 3) == ["a0", "a1", "a20"]
    assert get_legend_labels(plot_curves(rows)) == [*names[:9], "a20", "other algorithms"]
    ax = plot_cost(rows)
    assert (get_legend_labels(ax), [len(line.get_xdata()) for line in ax.lines]) == (
        ["good", "poor"],
        [20, 10],
    )


@pytest.mark.parametrize(("hold", "errors"), [(["depth"], [0.5, 0.1, 0.4]), ([], [0.2, 0.1, 0.3])])
def test_a_sweep_passes_through_the_best_candidate(hold, errors):
    depth = [2, 2, 2, np.nan, np.nan, np.nan]
    rows = create_sweep_rows([100, 1, 10] * 2, [0.3, 0.2, 0.6, 0.4, 0.5, 0.1], depth=depth)
    error, bias, variance, star = plot_sweep(rows, "C", hold=hold).lines
    np.testing.assert_allclose(error.get_xydata().T, [[1, 10, 100], errors])
    np.testing.assert_allclose(bias.get_ydata(), 3 * variance.get_ydata())
    np.testing.assert_allclose(star.get_xydata(), [[10, 0.1]])


def test_a_sweep_leaves_out_algorithms_without_the_parameter():
    rows = create_sweep_rows([1, np.nan, np.nan], [0.3, 0.2, 0.1], grid=["svm", "svm", np.nan])
    assert plot_sweep(rows, "C").lines[0].get_ydata().tolist() == [0.3, 0.2]


@pytest.mark.parametrize(
    ("values", "scale", "labels"),
    [
        ([1, 2, 3], "linear", ["1", "2", "3"]),
        ([0.01, 1.0, 100.0], "log", ["0.01", "1", "100"]),
        ([0.0, 0.001, 10.0], "linear", ["0", "0.001", "10"]),
        (["8", "2", "None"], "linear", ["8", "2", "None"]),
        ([True, False], "linear", ["False", "True"]),
    ],
)
def test_a_sweep_spaces_its_values_evenly(values, scale, labels):
    ax = plot_sweep(create_sweep_rows(values, 0.1), "C")
    assert (ax.get_xscale(), [label.get_text() for label in ax.get_xticklabels()]) == (
        scale,
        labels,
    )
    gaps = np.diff(ax.transData.transform(ax.lines[0].get_xydata())[:, 0])
    np.testing.assert_allclose(gaps, gaps[0])


@pytest.mark.parametrize(
    ("task", "label"), [("classification", "error rate"), ("regression", "mean squared error")]
)
def test_the_error_axis_names_the_metric(rows, task, label):
    assert plot_curves(rows.assign(task=task)).get_ylabel() == label


def test_a_squared_error_over_many_decades_gets_a_log_scale(rows):
    assert plot_curves(rows).get_yscale() == "linear"
    assert plot_curves(rows.assign(error=[5, 1e6, 4, 9, 8, 7])).get_yscale() == "log"


@pytest.mark.parametrize("plot", PLOTS)
def test_names_are_neither_mathematics_nor_hidden(rows, plot):
    ax = plot(rows.replace({"tree": "_tree", "bayes": r"$\oops$"}))
    ax.figure.savefig(io.BytesIO(), format="svg")  # Raises if the name is parsed.
    texts = [*ax.texts, *ax.get_legend().get_texts(), *ax.get_xticklabels()]
    assert {"_tree", r"$\oops$"} <= {text.get_text().split()[0] for text in texts}


@pytest.mark.parametrize("plot", PLOTS)
def test_a_plot_without_finished_rows_shows_a_message(rows, plot):
    assert plot(rows.assign(error=np.nan)).texts[0].get_text().startswith("no ")


@pytest.mark.parametrize("plot", PLOTS)
def test_several_datasets_are_refused(rows, plot):
    with pytest.raises(UserError, match=r"this summary has 2.*== 'a'"):
        plot(rows.assign(dataset=list("aaabbb")))


def test_plots_load_matplotlib_late_and_pyplot_never():
    script = """
import sys, pandas, bvdask.plots, bvdask.report.outputs
assert "matplotlib" not in sys.modules
bvdask.plots.plot_curves(pandas.DataFrame({"algorithm": "a", "size": [8], "error": 0.0}))
assert "matplotlib" in sys.modules and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
