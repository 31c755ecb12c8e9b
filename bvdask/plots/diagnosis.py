"""The figure of a diagnosis: a learning curve, its forecast, and what it is compared with."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bvdask.core.errors import UserError
from bvdask.plots import axes
from bvdask.plots.metrics import get_advice_label, get_estimate
from bvdask.plots.selection import rank_advice
from bvdask.plots.styles import (
    COLOURS,
    DARK_GREY,
    DASHES,
    LINE_STYLE,
    LITERAL_TEXT,
    series_style,
    truncate_text,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bvdask.stats import Analysis

MAX_ROW_MULTIPLE = 10
FORECAST_POINT_COUNT = 25
MAX_NAME_WIDTH = 42


class DiagnosisCurves(NamedTuple):
    """What one panel shows; small enough to send to a worker."""

    advice: pd.Series
    measured: pd.DataFrame
    forecast: pd.DataFrame
    other: pd.DataFrame
    """The best other model's measured scores, then its score on the rows owned."""
    target_score: float | None


def plot_diagnosis(
    analysis: Analysis,
    dataset: str | None = None,
    *,
    target_score: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the best algorithm's learning curve with its forecast, to ten times the rows owned.

    The rows owned are a vertical line, and the best other model is a second curve. After a failed
    data check there is only the measured curve. A loss is drawn without its minus sign.

    Parameters
    ----------
    analysis : Analysis
        The result of `bvdask.stats.analyse`.
    dataset : str, optional
        Required if `analysis` has several.
    target_score : float, optional
        Drawn as a horizontal line. It has scikit-learn's sign.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    names = analysis.advice["dataset"].unique().tolist()
    if dataset not in names and (dataset is not None or len(names) > 1):
        raise UserError(f"dataset must be one of {names}, not {dataset!r}.")
    curves = collect_diagnosis_curves(analysis, dataset or names[0], target_score)
    return draw_diagnosis(curves, ax)


def collect_diagnosis_curves(
    analysis: Analysis, dataset: str, target_score: float | None
) -> DiagnosisCurves:
    advice = rank_advice(analysis.advice[analysis.advice["dataset"] == dataset]).iloc[0]

    def select_defined(scores: pd.DataFrame) -> pd.DataFrame:
        scores = scores.rename_axis("size").reset_index().assign(is_loss=advice["is_loss"])
        return scores[np.isfinite(scores["score"]) & (scores["size"] > 0)]

    curve = analysis.curves[dataset, advice["algorithm"]]
    measured = select_defined(curve.tabulate_scores())
    forecast = other = measured.iloc[:0]
    if len(measured) and advice["verdict"] != "check_data":
        largest_size = MAX_ROW_MULTIPLE * advice["rows_owned"]
        sizes = np.geomspace(advice["size"], largest_size, FORECAST_POINT_COUNT)
        forecast = select_defined(curve.forecast_scores(sizes))
        if advice["best_other"]:
            scores = analysis.curves[dataset, advice["best_other"]].tabulate_scores()
            scores.loc[advice["rows_owned"], "score"] = advice["best_other_score"]
            other = select_defined(scores.sort_index())
    other = other.assign(is_measured=other["size"] != advice["rows_owned"])
    return DiagnosisCurves(advice, measured, forecast, other, target_score)


def draw_diagnosis(curves: DiagnosisCurves, ax: Axes | None = None) -> Axes:
    advice, ax = curves.advice, axes.prepare_axes(ax)
    metric = get_advice_label(advice)
    if curves.measured.empty:
        return axes.show_empty_message(ax)
    series: list[tuple[pd.DataFrame, str, dict[str, Any]]] = [
        (curves.measured, truncate_text(advice["algorithm"], MAX_NAME_WIDTH), series_style(0)),
        (curves.forecast, "forecast, 95% band", {"color": COLOURS[0], "linestyle": DASHES[1]}),
        (
            curves.other.assign(score_low=np.nan, score_high=np.nan),
            f"{truncate_text(advice['best_other'], MAX_NAME_WIDTH // 2)} (best other model)",
            series_style(1) | {"linestyle": "-", "markevery": list(curves.other["is_measured"])},
        ),
    ]
    entries, shown_values = [], []
    for rows, label, style in series:
        if len(rows):
            values, low, high = get_estimate(rows, "score")
            entries.append((ax.plot(rows["size"], values, **style, **LINE_STYLE)[0], label))
            ax.fill_between(rows["size"], low, high, color=style["color"], alpha=0.15, linewidth=0)
            shown_values += list(values)
    if curves.target_score is not None:
        shown_values.append(-curves.target_score if metric.is_loss else curves.target_score)
        line = ax.axhline(shown_values[-1], color=COLOURS[2], linestyle=DASHES[2], linewidth=1.2)
        entries.append((line, "target"))
    _configure_size_axis(ax, curves)
    axes.configure_y_axis(ax, np.array(shown_values), metric.format_axis_label("score"))
    if metric.is_rate:
        ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%")
    # Below the axis label, since the curves and their band can be anywhere in the axes.
    axes.add_legend(ax, entries, loc="upper left", bbox_to_anchor=(0, -0.2), fontsize="small")
    return ax


def _configure_size_axis(ax: Axes, curves: DiagnosisCurves) -> None:
    rows_owned = curves.advice["rows_owned"]
    sizes = [*curves.measured["size"], *curves.forecast["size"], *curves.other["size"], rows_owned]
    ax.set_xscale("log")
    ax.set_xlim(min(sizes) / 1.3, max(sizes) * 1.3)
    axes.set_log_ticks(ax.xaxis)
    ax.set_xlabel("training size (rows)")
    ax.axvline(rows_owned, color=DARK_GREY, linewidth=0.8)
    ax.annotate(
        f"your {rows_owned:,} rows",
        (rows_owned, 1),
        xycoords=ax.get_xaxis_transform(),
        xytext=(0, 2),
        textcoords="offset points",
        ha="center" if len(curves.forecast) else "right",
        va="bottom",
        size="small",
        **LITERAL_TEXT,
    )
