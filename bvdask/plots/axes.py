"""Axes formatting that the plots share: ticks, grid, legend and the message of an empty panel."""

import textwrap
from collections.abc import Iterable, Sequence
from math import ceil
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bvdask.plots.styles import DARK_GREY, LITERAL_TEXT

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

MAX_TICKS = 7
AXIS_CHARACTERS, Y_LABEL_CHARACTERS = 48, 34
LOG_SCALE_RATIO = 100


def create_figure() -> Figure:
    from bvdask.plots.figure import DisplayableFigure

    return DisplayableFigure(figsize=(6, 4), layout="constrained")


def prepare_axes(ax: Axes | None, grid: Literal["x", "y"] = "y") -> Axes:
    """Return `ax`, or the axes of a new figure that pyplot does not manage, with a grid."""
    if ax is None:
        ax = create_figure().add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color="#999999", alpha=0.25, linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def show_empty_message(ax: Axes, message: str = "no finished results") -> Axes:
    ax.set(xticks=[], yticks=[])
    text = ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes)
    text.set(color=DARK_GREY, **LITERAL_TEXT)
    return ax


def add_legend(ax: Axes, entries: Iterable[tuple[Artist, str]], **options: Any) -> None:
    """Labels are passed explicitly, since Matplotlib drops those it finds that start with `_`."""
    handles, labels = zip(*entries, strict=True)
    for text in ax.legend(handles, labels, frameon=False, handlelength=3, **options).get_texts():
        text.set(**LITERAL_TEXT)


def extract_legends(axes: Iterable[Axes]) -> dict[str, Any]:
    """Remove the panels' legends, and return their handles by label."""
    handles: dict[str, Any] = {}
    for legend in filter(None, (ax.get_legend() for ax in axes)):
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
            handles.setdefault(text.get_text(), handle)
        legend.remove()
    return handles


def set_ticks(axis: Axis, positions: Sequence[float], labels: Sequence[str]) -> None:
    """Label an evenly spaced subset of `positions` that includes the last."""
    max_count = min(MAX_TICKS, max(2, AXIS_CHARACTERS // (max(map(len, labels)) + 1)))
    stride = slice(None, None, -ceil(len(positions) / max_count))
    axis.set_ticks(positions[stride][::-1], labels[stride][::-1], **LITERAL_TEXT)
    axis.set_ticks([], minor=True)


def set_log_ticks(axis: Axis) -> None:
    """Put plain numbers on a logarithmic axis: quicker to read and draw than powers of ten."""
    low, high = axis.get_view_interval()
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high))
    for steps in ([1], [1, 3], [1, 2, 5], range(1, 10), np.arange(1, 10, 0.1)):
        positions = [tick for tick in np.outer(decades, steps).flat if low <= tick <= high]
        if len(positions) >= 3:
            break
    positions = positions or [np.sqrt(low * high)]
    set_ticks(axis, positions, [_format_tick(tick) for tick in positions])


def _format_tick(value: float) -> str:
    if 1e-5 <= value < 1e5:
        return np.format_float_positional(value, 4, fractional=False, trim="-")
    return np.format_float_scientific(value, 3, trim="-", exp_digits=1).replace("+", "")


def configure_y_axis(ax: Axes, values: np.ndarray, label: str) -> None:
    """Label the y axis. It is logarithmic where a loss spans orders of magnitude."""
    values = values[np.isfinite(values)]
    if values.size and values.min() > 0 and values.max() > max(1, LOG_SCALE_RATIO * values.min()):
        ax.set_yscale("log")
        ax.set_ylim(values.min() / 1.5, values.max() * 1.5)
        set_log_ticks(ax.yaxis)
        label += " (log scale)"
    else:
        if values.size and (margin := max(np.ptp(values), abs(values).max() / 2) / 2):
            # One wide band must not flatten all the curves.
            low, high = ax.get_ylim()
            ax.set_ylim(max(low, values.min() - margin), min(high, values.max() + margin))
        ax.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
        ax.ticklabel_format(axis="y", useOffset=False)
    lines = (textwrap.fill(line, Y_LABEL_CHARACTERS) for line in label.splitlines())
    ax.set_ylabel("\n".join(lines), **LITERAL_TEXT)
