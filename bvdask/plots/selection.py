"""Select the rows and columns of a summary that a plot shows."""

import numpy as np
import pandas as pd

from bvdask.core.errors import UserError
from bvdask.plots.metrics import get_estimate, get_loss, get_metric_label
from bvdask.plots.styles import MAX_SERIES


def select_finished(summary: pd.DataFrame, term: str | None = None) -> pd.DataFrame:
    """Return the rows that have a value of `term`, by default of the metric."""
    values = get_loss(summary) if term is None else summary[term]
    return summary[np.isfinite(values.to_numpy(float))]


def sort_best_first(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[np.argsort(get_loss(frame).to_numpy(float), kind="stable")]


def resolve_column(rows: pd.DataFrame, name: str | None) -> str:
    """Check that `name` is a column of `rows`; None gives that of the metric."""
    if (name := name or get_metric_label(rows).column) not in rows:
        raise UserError(f"{name!r} is not a column of the summary. Use {', '.join(rows)}.")
    return name


def get_parameter_column(summary: pd.DataFrame, name: str) -> str:
    """The summary renames a parameter that has the name of one of its own columns."""
    return f"parameter_{name}" if f"parameter_{name}" in summary else name


def has_one_size(summary: pd.DataFrame) -> bool:
    """Whether no dataset has a curve. The one training size may differ between them."""
    return summary.groupby("dataset")["size"].nunique().max() == 1


def select_largest_size(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the row of the largest finished training size for each dataset and algorithm."""
    rows = select_finished(summary)
    keys = [column for column in ("dataset", "algorithm") if column in rows]
    return rows[rows["size"] == rows.groupby(keys, sort=False)["size"].transform("max")]


def select_best_algorithms(summary: pd.DataFrame, count: int = MAX_SERIES) -> list[str]:
    """Return up to `count` algorithms, in the summary's order.

    If there are more, each grid's best comes first and then the best of the rest, by their mean
    rank in the metric across the datasets.
    """
    names = summary["algorithm"].unique().tolist()
    if len(names) <= count:
        return names
    largest = select_largest_size(summary)
    losses = get_loss(largest)
    ranks = losses.groupby(largest["dataset"]).rank() if "dataset" in largest else losses
    order = ranks.groupby(largest["algorithm"], sort=False).mean().sort_values(kind="stable").index
    grids = get_grid_names(largest).set_axis(largest["algorithm"]).groupby(level=0).first()[order]
    is_runner_up = (grids.duplicated() & (grids != "")).to_numpy()
    selected = set(order[np.argsort(is_runner_up, kind="stable")[:count]])
    return [name for name in names if name in selected]


def get_grid_names(summary: pd.DataFrame) -> pd.Series:
    """Return the grid of each row; empty for an algorithm that is in none."""
    return summary["grid"].fillna("") if "grid" in summary else pd.Series("", summary.index)


def get_series_names(summary: pd.DataFrame) -> pd.Series:
    """Return the grid of each row, or its algorithm if that is in none."""
    grids = get_grid_names(summary)
    return grids.where(grids != "", summary["algorithm"])


def get_companion_term(rows: pd.DataFrame, term: str) -> tuple[np.ndarray, str]:
    """Return the values to draw beside `term`, NaN where there are none, and their label.

    For a score it is the training score, and for any other term that from disjoint samples.
    """
    if term == "score":
        return get_estimate(rows, "train_score")[0], "on the training rows"
    if term != "bias_share":
        return get_estimate(rows, f"independent_{term}")[0], "without overlap"
    bias, label = get_companion_term(rows, "bias")
    return bias / np.where(rows["error"] > 0, rows["error"], np.nan), label


def rank_advice(advice: pd.DataFrame) -> pd.DataFrame:
    """Sort one dataset's advice, best first. A model no better than a constant is never ahead."""
    return advice.sort_values(["beats_constant", "score"], ascending=False, kind="stable")
