"""A cube's learning curves in one figure."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from bvdask import stats
from bvdask.plots.bars import plot_intervals
from bvdask.plots.curves import plot_curves
from bvdask.plots.metrics import get_metric_label, select_metric
from bvdask.plots.panels import draw_panels
from bvdask.plots.selection import has_one_size, select_best_algorithms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bvdask.core.scoring import Metric
    from bvdask.stats.curves import Cubes


def plot_cube(
    cube: Cubes,
    scoring: Any = None,
    *,
    algorithms: Sequence[str] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw the learning curves of each metric, then bias and variance if the first has them.

    Each has a 95% band. Training scores, where they are stored, are dotted. With one training
    size, each panel has a row for each algorithm instead.

    Parameters
    ----------
    cube : cube, or mapping of dataset name to cube
        Several cubes get a row of panels each.
    scoring : str, scorer, list or dict, optional
        By default the study's, or else the error rate or mean squared error.
    algorithms : sequence of str, optional
        Those to draw in colour. By default all of them, or the ten best.
    figure : Figure, optional
        An empty figure, such as `plt.figure()`. By default a new one that pyplot does not manage.

    Returns
    -------
    Figure
        A notebook displays it; elsewhere, call its `savefig`.

    Examples
    --------
    >>> from bvdask import from_predictions
    >>> cube = from_predictions({"a": [[[0, 1, 1]] * 2] * 2}, [0, 1, 0], sizes=[8, 16])
    >>> [ax.get_ylabel() for ax in plot_cube(cube).axes]
    ['error rate', 'bias', 'variance']
    """
    all_curves = stats.measure_curves(cube, scoring)
    summaries = [curves.summary() for curves in all_curves]
    summary = pd.concat(summaries, ignore_index=True)
    plot = plot_intervals if has_one_size(summary) else plot_curves
    if algorithms is None:
        algorithms = select_best_algorithms(summary)
    panels = [
        (curves.dataset, partial(plot, rows, term, algorithms=algorithms))
        for curves, dataset_rows in zip(all_curves, summaries, strict=True)
        for rows, term in _list_terms(dataset_rows, curves.metrics)
    ]
    if len(all_curves) == 1:
        return draw_panels([("", draw) for _, draw in panels], figure)
    return draw_panels(panels, figure, len(panels) // len(all_curves))


def _list_terms(rows: pd.DataFrame, metrics: list[Metric]) -> Iterator[tuple[pd.DataFrame, str]]:
    label = get_metric_label(rows)
    yield rows, label.column
    yield from ((select_metric(rows, metric), "score") for metric in metrics[1:])
    if label.is_decomposed:
        yield from ((rows, "bias"), (rows, "variance"))
