"""Figures of several panels, and the plots' common handling of cubes."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from math import ceil
from typing import TYPE_CHECKING, Any

import pandas as pd

from bvdask import stats
from bvdask.core.errors import UserError
from bvdask.plots.axes import create_figure, extract_legends
from bvdask.plots.styles import LITERAL_TEXT, truncate_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


PANEL_WIDTH, PANEL_HEIGHT, LEGEND_LINE_HEIGHT = 4.2, 3.3, 0.25  # inches
MAX_COLUMNS = 3
LEGEND_CHARACTERS_PER_PANEL, HANDLE_CHARACTERS = 52, 9


def draw_panels(
    panels: Sequence[tuple[str, Callable[..., object]]],
    figure: Figure | None = None,
    column_count: int | None = None,
) -> Figure:
    """Call each panel's function with `ax`, under its title, and merge their legends."""
    column_count = column_count or ceil(len(panels) / ceil(len(panels) / MAX_COLUMNS))
    row_count = ceil(len(panels) / column_count)
    root = create_figure() if figure is None else figure
    root.set_layout_engine("constrained")
    axes = [root.add_subplot(row_count, column_count, index + 1) for index in range(len(panels))]
    for ax, (title, draw) in zip(axes, panels, strict=True):
        draw(ax=ax)
        ax.set_title(truncate_text(title, 38), loc="left", **LITERAL_TEXT)
    legend_line_count = _add_figure_legend(root, extract_legends(axes), column_count)
    if figure is None:
        height = row_count * PANEL_HEIGHT + legend_line_count * LEGEND_LINE_HEIGHT
        root.set_size_inches(column_count * PANEL_WIDTH, height)
    return root


def _add_figure_legend(figure: Figure, handles: dict[str, Any], column_count: int) -> int:
    """Add a legend below the panels, and return its line count."""
    if not handles:
        return 0
    width = column_count * LEGEND_CHARACTERS_PER_PANEL
    labels = [truncate_text(name, width - HANDLE_CHARACTERS) for name in handles]
    line_count = ceil(len(labels) / (width // (max(map(len, labels)) + HANDLE_CHARACTERS)))
    options: dict[str, Any] = {"ncols": ceil(len(labels) / line_count), "handlelength": 3}
    legend = figure.legend(
        handles.values(), labels, loc="outside lower center", frameon=False, **options
    )
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)
    return line_count


def accept_cubes(plot: Callable[..., Any]) -> Callable[..., Any]:
    """Let a plot of one dataset's summary take a cube, or several cubes for a panel each."""

    @wraps(plot)
    def plot_data(summary: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(summary, pd.DataFrame):
            _check_one_dataset(summary)
            return plot(summary, *arguments, **options)
        summaries = {curves.dataset: curves.summary() for curves in stats.measure_curves(summary)}
        if len(summaries) == 1:
            return plot(*summaries.values(), *arguments, **options)
        if options.pop("ax", None) is not None:
            raise UserError(
                f"ax holds one dataset, and there are {len(summaries)} cubes. "
                "Pass one cube, or leave out ax to get a panel for each."
            )
        return draw_panels(
            [(name, partial(plot, rows, *arguments, **options)) for name, rows in summaries.items()]
        )

    return plot_data


def _check_one_dataset(summary: pd.DataFrame) -> None:
    """A curve through several datasets would mean nothing."""
    if "dataset" in summary and summary["dataset"].nunique() > 1:
        names = summary["dataset"].unique().tolist()
        raise UserError(
            f"A plot shows one dataset, and this summary has {len(names)}. "
            f"Select one, as in summary[summary['dataset'] == {names[0]!r}]."
        )
