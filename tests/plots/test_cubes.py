"""Plots of cubes, and of a metric other than the error."""

import io
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import log_loss, make_scorer, mean_pinball_loss, roc_auc_score

from bvdask import plots
from bvdask.core.errors import UserError
from bvdask.stats import analyse
from tests.report.cubes import create_cube, create_probability_cube, create_quantile_cube

PINBALL = make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False)


def get_drawn_points(ax):
    return [line.get_xydata() for line in ax.lines] + [bar.get_bbox() for bar in ax.patches]


@pytest.mark.parametrize(
    "plot",
    [
        plots.plot_curves,
        plots.plot_decomposition,
        plots.plot_intervals,
        plots.plot_cost,
        partial(plots.plot_sweep, parameter="algorithm"),
    ],
)
def test_a_cube_is_drawn_as_its_summary_is(plot):
    cubes = {name: create_cube(rows=60, seed=seed) for seed, name in enumerate("ab")}
    expected = get_drawn_points(plot(cubes["b"].bv.summary()))
    figure = plot(cubes)
    assert [ax.get_title("left") for ax in figure.axes] == ["a", "b"]
    for ax in (plot(cubes["b"]), plot({"b": cubes["b"]}), figure.axes[1]):
        for actual, points in zip(get_drawn_points(ax), expected, strict=True):
            np.testing.assert_allclose(actual, points)
    with pytest.raises(UserError, match="ax holds one dataset, and there are 2 cubes"):
        plot(cubes, ax=Figure().add_subplot())


def test_each_metric_is_drawn_with_its_own_sign():
    cube = create_probability_cube()
    figure = cube.bv.plot(["neg_log_loss", "roc_auc"])
    assert [ax.get_ylabel() for ax in figure.axes] == [
        "log loss\n(lower is better)",
        "ROC AUC\n(higher is better)",
        "bias (log loss)",
        "variance (log loss)",
    ]
    runs = cube["probability"].isel(algorithm=0, size=-1, class_code=1).transpose("run", ...).values
    for ax, function in zip(figure.axes, (log_loss, roc_auc_score), strict=False):
        expected = np.mean([function(cube["label"].values, run) for run in runs])
        assert ax.lines[0].get_ydata()[-1] == pytest.approx(expected, rel=1e-5)
        band = ax.collections[0].get_paths()[0].vertices
        ends = band[band[:, 0] == 256, 1]
        assert 0 < ends.min() < expected < ends.max()


def test_a_metric_without_a_decomposition_gets_one_panel_for_each_cube():
    figure = Figure()
    cubes = dict.fromkeys("ab", create_probability_cube(sizes=[32, 64]))
    assert plots.plot_cube(cubes, "roc_auc", figure=figure) is figure
    assert [ax.get_title("left") for ax in figure.axes] == ["a", "b"]


def test_a_notebook_gets_a_png_of_a_cube_of_one_size():
    figure = create_cube(rows=60).sel(size=64).bv.plot()
    assert figure.axes[0].get_xlabel() == "error rate at 64 training rows"
    assert Image.open(io.BytesIO(figure._repr_png_())).format == "PNG"


def test_plots_rank_by_the_metric_and_draw_the_training_score():
    rows = analyse(create_quantile_cube(), PINBALL).summary.assign(train_score=-0.125)
    for plot in (plots.plot_intervals, plots.plot_decomposition):
        assert [text.get_text() for text in plot(rows).texts] == ["quantile", "mean"]
    assert plots.plot_decomposition(rows).get_xlabel().startswith("mean squared error")
    assert plots.plot_curves(rows).lines[1].get_ydata().tolist() == [0.125] * 4
    test, train, star = plots.plot_sweep(rows, "score").lines
    assert train.get_ydata().tolist() == [0.125] * 2
    assert star.get_xydata().tolist() == [[2, test.get_ydata().min()]]


def test_an_unknown_column_is_named():
    with pytest.raises(UserError, match="'auc' is not a column of the summary"):
        plots.plot_curves(create_cube(rows=60), "auc")
