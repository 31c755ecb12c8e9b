"""`cube.bv`: the statistics of a cube, or of any selection of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bvdask import plots, stats
from bvdask.cube.rows import get_training_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bvdask.stats.curves import Curves


@xr.register_dataset_accessor("bv")
class BiasVarianceAccessor:
    """The statistics of a cube. `decompose` is lazy; the other methods compute."""

    def __init__(self, cube: xr.Dataset) -> None:
        self._cube = cube

    def decompose(
        self,
        method: str | None = None,
        *,
        by: str | None = None,
        intervals: bool = False,
        independent: bool = False,
    ) -> xr.Dataset:
        """Error, bias and variance over (algorithm, size); see `bvdask.stats.decompose`.

        `method` is `kohavi_wolpert` (the default), `domingos`, `webb`, `kong_dietterich` or
        `breiman`; `brier` or `log_loss` for probabilities; or `squared` for regression. `by` keeps
        apart each "class", each "instance", or each value of a coordinate along `instance`.
        `intervals` adds 95% intervals, and `independent` the terms free of overlap.
        """
        return stats.decompose(
            self._cube, method, by=by, intervals=intervals, independent=independent
        )

    def score(self, scoring: Any = None, *, by: str | None = None) -> xr.Dataset:
        """A metric with its 95% interval, and the training score; see `bvdask.stats.score`.

        Here and in the other methods, `scoring` is by default that of the cube's study.
        """
        return stats.score(self._cube, scoring, by=by)

    def summary(self, scoring: Any = None) -> pd.DataFrame:
        """This cube's rows of `summary.csv`; see `bvdask.stats.Analysis`."""
        return self._measure_curves(scoring).summary()

    def compare(self, algorithm: str, other: str, scoring: Any = None) -> pd.DataFrame:
        """The terms of `algorithm` less those of `other` at each size, with paired intervals."""
        return stats.compare(self._cube, algorithm, other, scoring)

    def advice(self, scoring: Any = None) -> pd.DataFrame:
        """More data, or a different model? A row an algorithm; see `bvdask.stats.Analysis`."""
        return stats.advise(self._measure_curves(scoring))

    def crossings(self, scoring: Any = None) -> pd.DataFrame:
        """The sizes at which one algorithm overtakes another; see `bvdask.stats.Analysis`."""
        return stats.crossings(self._measure_curves(scoring))

    def sweep(
        self,
        parameter: str,
        by: str | Sequence[str] = (),
        *,
        method: str | None = None,
        scoring: Any = None,
        **fixed: Any,
    ) -> xr.Dataset:
        """The terms against a grid's `parameter`; see `bvdask.stats.sweep`."""
        return stats.sweep(self._measure_grid(method, scoring), parameter, by, **fixed)

    def best(
        self,
        by: str | Sequence[str] = (),
        *,
        term: str | None = None,
        method: str | None = None,
        scoring: Any = None,
        **fixed: Any,
    ) -> xr.Dataset:
        """The grid cell with the best score, or else the least error; see `bvdask.stats.best`."""
        return stats.best(self._measure_grid(method, scoring), by, term=term, **fixed)

    def plot(self, scoring: Any = None, **options: Any) -> Figure:
        """The learning curves in one figure; see `bvdask.plots.plot_cube`."""
        return plots.plot_cube(self._cube, scoring, **options)

    def training_rows(self, run: int, fold: int, size: int) -> NDArray[np.int64]:
        """The instances that one fit saw, in the order it saw them."""
        return get_training_rows(self._cube, run, fold, size)

    def _measure_curves(self, scoring: Any) -> Curves:
        return stats.measure_curves(self._cube, scoring)[0]

    def _measure_grid(self, method: str | None, scoring: Any) -> xr.Dataset:
        metrics = stats.find_metrics(self._cube, scoring)
        if not metrics:
            return self.decompose(method)
        scores = self.score(metrics[0])
        terms = self.decompose(method or stats.find_decomposition(metrics))
        terms = terms.assign({name: scores[name].variable for name in scores})
        return terms.assign_attrs(scoring=metrics[0].name)
