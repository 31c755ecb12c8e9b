"""A metric or a term of its decomposition against the training size: learning curves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bvdask.plots import axes, selection
from bvdask.plots.metrics import get_estimate, get_metric_label
from bvdask.plots.panels import accept_cubes
from bvdask.plots.styles import COMPANION_STYLE, DARK_GREY, LIGHT_GREY, LINE_STYLE, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


@accept_cubes
def plot_curves(
    summary: pd.DataFrame,
    term: str | None = None,
    *,
    algorithms: Sequence[str] | None = None,
    independent: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw `term` against training size, a curve for each algorithm, with its interval as a band.

    Parameters
    ----------
    summary : DataFrame, cube or mapping of cubes
        One dataset's rows of a summary: `algorithm`, `size`, `error` and `term`. Bands come from
        `TERM_low` and `TERM_high`, if present. A size that is NaN leaves a gap.
    term : str, optional
        `"error"`, `"variance"`, `"bias"`, `"bias_share"` or any other numeric column. By default
        the study's metric, with any training score dotted; a loss is drawn without its minus sign.
    algorithms : sequence of str, optional
        Those to draw in colour, each in the style of its position; the rest are grey. By default
        all of them, or the ten best.
    independent : bool
        Also draw `independent_TERM`, measured without overlap between samples, as dotted lines.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
        Or for several cubes a Figure, with a panel for each.

    Examples
    --------
    >>> rows = pd.DataFrame({"algorithm": "c45", "size": [32, 64], "error": [0.3, 0.2]})
    >>> plot_curves(rows).lines[0].get_ydata().tolist()
    [0.3, 0.2]
    """
    metric, term = get_metric_label(summary), selection.resolve_column(summary, term)
    rows, ax = summary[summary["size"] > 0], axes.prepare_axes(ax)
    if selection.select_finished(rows, term).empty:
        return axes.show_empty_message(ax, f"no {metric.describe_term(term)} to show")
    algorithms = selection.select_best_algorithms(rows) if algorithms is None else algorithms
    names, sizes = rows["algorithm"].to_numpy(), rows["size"].to_numpy()
    values, low, high = get_estimate(rows, term)
    companions, companion_label = selection.get_companion_term(rows, term)
    has_companions = independent or term == "score"
    size_order = np.argsort(sizes, kind="stable")

    entries = []
    for position, name in enumerate(algorithms):
        indices = size_order[names[size_order] == name]
        if not indices.size:
            continue
        style = series_style(position)
        entries.append((ax.plot(sizes[indices], values[indices], **style, **LINE_STYLE)[0], name))
        band = {"color": style["color"], "alpha": 0.15}
        if np.isfinite(values[indices]).sum() > 1:
            ax.fill_between(sizes[indices], low[indices], high[indices], linewidth=0, **band)
        else:
            ax.vlines(sizes[indices], low[indices], high[indices], linewidth=6, **band)
        if has_companions and np.isfinite(companions[indices]).any():
            ax.plot(sizes[indices], companions[indices], **style | COMPANION_STYLE)
    if has_companions and np.isfinite(companions).any():
        handle = ax.plot([], [], color=DARK_GREY, marker="o", **COMPANION_STYLE)[0]
        entries.append((handle, companion_label))
    others = rows[~rows["algorithm"].isin(algorithms)]
    if len(others):
        entries.append((draw_grey_curves(ax, others, "size", term), "other algorithms"))

    train_sizes = np.unique(sizes).tolist()
    ax.set_xscale("log", base=2)
    ax.set_xlim(train_sizes[0] / 1.3, train_sizes[-1] * 1.3)
    axes.set_ticks(ax.xaxis, train_sizes, [f"{size:,}" for size in train_sizes])
    ax.set_xlabel("training size (rows)")
    axes.configure_y_axis(ax, np.r_[values, companions], metric.format_axis_label(term))
    axes.add_legend(ax, entries)
    return ax


def draw_grey_curves(ax: Axes, rows: pd.DataFrame, x: str, y: str) -> Line2D:
    """Draw the curves of any number of algorithms as one artist, broken by NaN between them."""
    rows = rows.sort_values(["algorithm", "size"])
    names = rows["algorithm"].to_numpy()
    points = np.c_[rows[x].to_numpy(float), get_estimate(rows, y)[0]]
    xy = np.insert(points, np.flatnonzero(names[1:] != names[:-1]) + 1, np.nan, axis=0)
    return ax.plot(*xy.T, color=LIGHT_GREY, linewidth=0.6, marker=".", markersize=2, zorder=1)[0]
