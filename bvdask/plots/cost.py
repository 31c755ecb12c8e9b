"""The metric against the time that a fit takes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bvdask.plots import axes, selection
from bvdask.plots.curves import draw_grey_curves
from bvdask.plots.metrics import get_estimate, get_metric_label
from bvdask.plots.panels import accept_cubes
from bvdask.plots.styles import MAX_SERIES, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@accept_cubes
def plot_cost(
    summary: pd.DataFrame, *, algorithms: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the metric against seconds per fit, with each algorithm's sizes joined by a line.

    Parameters
    ----------
    summary : DataFrame, cube or mapping of cubes
        One dataset's rows of a summary: `algorithm`, `size`, `error` and `fit_seconds`.
    algorithms : sequence of str, optional
        Those to draw in colour, each in the style of its position; the rest are grey. By default
        all of them, or the ten best; but a large grid is drawn whole, as points of one style.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
        Or for several cubes a Figure, with a panel for each.
    """
    ax = axes.prepare_axes(ax)
    rows, metric = selection.select_finished(summary), get_metric_label(summary)
    rows = rows[rows["fit_seconds"] > 0].sort_values("size", kind="stable")
    if rows.empty:
        return axes.show_empty_message(ax, "no timed fits")
    if algorithms is None and is_grouped_by_grid(summary):
        series, is_joined = selection.get_series_names(rows), False
        labels = selection.get_series_names(summary).unique().tolist()
    else:
        series, is_joined = rows["algorithm"], True
        labels = selection.select_best_algorithms(summary) if algorithms is None else algorithms
    points = np.c_[rows["fit_seconds"].to_numpy(float), get_estimate(rows, metric.column)[0]]
    names = series.to_numpy()

    entries = []
    for position, name in enumerate(labels):
        series_points, style = points[names == name], series_style(position)
        if not series_points.size:
            continue
        if is_joined:
            line = ax.plot(*series_points.T, **style, linewidth=0.9, markersize=3.5, alpha=0.8)[0]
            ax.plot(*series_points[-1], **style, markersize=9, markeredgecolor="white", zorder=3)
        else:
            style["linestyle"] = ""
            line = ax.plot(*series_points.T, **style, markersize=3.5, alpha=0.7)[0]
        entries.append((line, name))
    if len(others := rows[~series.isin(labels)]):
        line = draw_grey_curves(ax, others, "fit_seconds", metric.column)
        entries.append((line, "other algorithms"))

    ax.set_xscale("log")
    ax.set_xlim(points[:, 0].min() / 1.5, points[:, 0].max() * 1.5)
    axes.set_log_ticks(ax.xaxis)
    ax.set_xlabel("seconds per fit")
    axes.configure_y_axis(ax, points[:, 1], metric.format_axis_label(metric.column))
    axes.add_legend(ax, entries)
    return ax


def is_grouped_by_grid(summary: pd.DataFrame) -> bool:
    """Whether there are too many algorithms to tell apart, but few enough grids."""
    grid_count = selection.get_series_names(summary).nunique()
    return grid_count <= MAX_SERIES < summary["algorithm"].nunique()
