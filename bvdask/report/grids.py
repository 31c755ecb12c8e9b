"""The parameter grids of a study."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from bvdask.plots.selection import get_grid_names, get_parameter_column, select_finished

if TYPE_CHECKING:
    import xarray as xr


class GridResults(NamedTuple):
    name: str
    rows: pd.DataFrame
    parameters: list[str]
    """The summary's columns for those that take more than one value in this grid."""


def find_grids(cubes: Iterable[xr.Dataset], summary: pd.DataFrame) -> list[GridResults]:
    """Return the grids that have a varying parameter and a finished result."""
    coordinates = dict.fromkeys(
        name
        for cube in cubes
        for name, values in cube.coords.items()
        if values.dims == ("algorithm",) and name != "algorithm"
    )
    columns = [get_parameter_column(summary, str(name)) for name in coordinates]
    grids = []
    for name, rows in summary.groupby(get_grid_names(summary), sort=False):
        varied = [key for key in columns if rows[key].nunique(dropna=False) > 1]
        if name and varied and len(select_finished(rows)):
            grids.append(GridResults(str(name), rows, varied))
    return grids
