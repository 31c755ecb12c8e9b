"""Tables of where each dataset's best model errs: by class or slice, and on single rows."""

from collections.abc import Iterator, Mapping

import pandas as pd
import xarray as xr

from bvdask import stats
from bvdask.plots.selection import rank_advice, select_finished
from bvdask.report.formatting import MISSING_TEXT, format_error
from bvdask.report.tables import ReportTable

_SLICES_CAPTION = (
    "Where the best model's error is highest: in the classes, and in the values of the columns "
    "named in the slices option."
)
_ROWS_CAPTION = (
    "Models that were not trained on these rows contradict their labels most strongly. Some may "
    "only be hard, so check them. source_row counts the table's rows from 0."
)


def build_error_tables(
    cubes: Mapping[str, xr.Dataset], advice: pd.DataFrame
) -> Iterator[ReportTable]:
    """Read one dataset's predictions at a time, and build the tables that have any rows."""
    slices, suspects = {}, {}
    for dataset, rows in select_finished(advice).groupby("dataset", sort=False):
        best = rank_advice(rows).iloc[0]
        if dataset in cubes:
            cell = cubes[dataset].sel(algorithm=best["algorithm"], size=best["size"])
            is_rate = "class_name" in cell.variables
            slices[dataset] = stats.find_worst_slices(cell), is_rate
            suspects[dataset] = stats.find_suspect_rows(cell), is_rate
    for name, title, caption, results in (
        ("worst_slices", "Worst classes and slices", _SLICES_CAPTION, slices),
        ("suspect_rows", "Rows most likely to be mislabelled", _ROWS_CAPTION, suspects),
    ):
        if results := {key: result for key, result in results.items() if len(result[0])}:
            data = _concat_datasets({key: frame for key, (frame, _) in results.items()})
            view = _concat_datasets({key: _format_rows(*result) for key, result in results.items()})
            view = view if len(cubes) > 1 else view.drop(columns="dataset")
            yield ReportTable(name, title, caption, view.fillna(MISSING_TEXT), data)


def _concat_datasets(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, names=["dataset"]).reset_index("dataset").reset_index(drop=True)


def _format_rows(frame: pd.DataFrame, is_rate: bool) -> pd.DataFrame:
    formatters = {
        "source_row": str,
        "error": lambda value: format_error(value, is_rate),
        "error_share": "{:.0%}".format,
        "agreement": "{:.0%}".format,
        "label_probability": "{:.2%}".format,
    }
    columns = {name: frame[name].map(formatters[name]) for name in formatters if name in frame}
    headers = {
        "error": "misclassified" if is_rate else "mean squared error",
        "error_share": "share of all error",
        "agreement": "fits that predict it",
        "label_probability": "probability of the label",
    }
    return frame.assign(**columns).astype(object).rename(columns=headers)
