"""A metric, or error, bias and variance, against one parameter of a grid: validation curves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bvdask.plots import axes, selection
from bvdask.plots.metrics import get_estimate, get_loss, get_metric_label
from bvdask.plots.panels import accept_cubes
from bvdask.plots.styles import (
    COMPANION_STYLE,
    LINE_STYLE,
    LITERAL_TEXT,
    TERM_STYLES,
    truncate_text,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BEST_MARKER: dict[str, Any] = {
    "linestyle": "",
    "marker": "*",
    "markersize": 13,
    "color": "#d55e00",
    "markeredgecolor": "white",
}


@accept_cubes
def plot_sweep(
    summary: pd.DataFrame,
    parameter: str,
    *,
    hold: Sequence[str] = (),
    decompose: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the metric against `parameter`, and star the best candidate.

    A score is drawn with the training score, and an error with its bias and variance.

    Parameters
    ----------
    summary : DataFrame, cube or mapping of cubes
        One dataset's rows. Only the grids that have `parameter` are drawn, at the largest finished
        size.
    parameter : str
        The column for the x axis. Numbers are set to scale, logarithmic if they are spaced so;
        other values are evenly spaced.
    hold : sequence of str
        Parameters to hold at the best candidate's values. Any other is free: each value of
        `parameter` shows its own best candidate.
    decompose : bool
        Draw error, bias and variance even in a study with `scoring`.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
        Or for several cubes a Figure, with a panel for each.

    Examples
    --------
    >>> rows = pd.DataFrame(
    ...     {"size": 100, "C": [0.1, 1, 10], "bias": [0.3, 0.1, 0.1], "variance": [0, 0.1, 0.2]}
    ... ).eval("error = bias + variance")
    >>> plot_sweep(rows, "C").get_xscale()
    'log'
    """
    rows, ax = summary, axes.prepare_axes(ax)
    parameter, *hold = (
        selection.resolve_column(rows, selection.get_parameter_column(rows, name))
        for name in (parameter, *hold)
    )
    if "grid" in rows and rows[parameter].notna().any():
        # By grid, since a parameter that is None is as empty as one that an algorithm lacks.
        rows = rows[rows["grid"].isin(rows["grid"][rows[parameter].notna()])]
    finished_rows = selection.select_finished(rows)
    if finished_rows.empty:
        return axes.show_empty_message(ax)
    rows = rows[rows["size"] == finished_rows["size"].max()].reset_index(drop=True)
    best = get_loss(rows).idxmin()
    for name in hold:
        codes = pd.factorize(rows[name])[0]
        rows = rows[codes == codes[rows.index.get_loc(best)]]
    rows = selection.sort_best_first(rows).drop_duplicates(parameter).sort_index()
    positions = _compute_positions(rows[parameter])
    order = np.argsort(positions)
    rows, positions = rows.iloc[order], positions[order]

    metric, entries, drawn = get_metric_label(rows), [], []
    is_score = metric.is_score and not decompose
    names = (
        {"score": "on the test rows", "error": metric.decomposed_loss} if metric.is_score else {}
    )
    for term, style in ({"score": TERM_STYLES["error"]} if is_score else TERM_STYLES).items():
        values, low, high = get_estimate(rows, term)
        (line,) = ax.plot(positions, values, **style, **LINE_STYLE)
        ax.fill_between(positions, low, high, linewidth=0, color=style["color"], alpha=0.12)
        entries.append((line, names.get(term, term)))
        drawn.append(values)
    values, label = selection.get_companion_term(rows, "score")
    if is_score and np.isfinite(values).any():
        (line,) = ax.plot(positions, values, **TERM_STYLES["error"] | COMPANION_STYLE)
        entries.append((line, label))
        drawn.append(values)
    best_index = rows.index.get_loc(best)
    (star,) = ax.plot(positions[best_index], drawn[0][best_index], **BEST_MARKER)
    entries.append((star, f"{metric.superlative} {metric.short_name}"))

    if _is_geometric(positions):
        ax.set_xscale("log")
    width = max(8, axes.AXIS_CHARACTERS // len(rows) - 1)
    labels = [truncate_text(format_parameter(value), width) for value in rows[parameter]]
    axes.set_ticks(ax.xaxis, positions.tolist(), labels)
    held = ", ".join(f"{name} = {format_parameter(rows[name][best])}" for name in hold)
    ax.set_xlabel(truncate_text(f"{parameter} ({held})" if held else parameter, 54), **LITERAL_TEXT)
    terms_label = f"{metric.decomposed_loss} and its terms"
    label = metric.format_axis_label("score") if is_score else terms_label
    axes.configure_y_axis(ax, np.concat(drawn), label)
    axes.add_legend(ax, entries)
    return ax


def format_parameter(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _compute_positions(values: pd.Series) -> np.ndarray:
    """Return the x positions: the values if all are numbers, or their ranks if spaced unevenly."""
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all():
        return np.arange(len(values), dtype=float)
    ascending = np.sort(numbers)
    if _compute_gap_ratio(np.log(ascending) if _is_geometric(ascending) else ascending) > 4:
        return np.argsort(np.argsort(numbers)).astype(float)
    return numbers


def _is_geometric(values: np.ndarray) -> bool:
    return values[0] > 0 and _compute_gap_ratio(np.log(values)) < _compute_gap_ratio(values)


def _compute_gap_ratio(ascending: np.ndarray) -> float:
    gaps = np.diff(ascending)
    return gaps.max() / gaps.min() if gaps.size and gaps.min() > 0 else 1.0
