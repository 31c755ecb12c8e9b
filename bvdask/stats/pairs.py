"""Pairwise comparison of algorithms on one dataset: paired differences and curve crossings."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bvdask.core.errors import UserError
from bvdask.stats.curves import Curves, measure_curves
from bvdask.stats.sufficient_statistics import Array

_MAX_ALL_PAIRS_ALGORITHMS = 12
"""With more algorithms than this, each is compared with the best alone."""

_CROSSING_COLUMNS = {
    **dict.fromkeys(("dataset", "algorithm", "other"), str),
    **dict.fromkeys(("size", "size_low", "size_high"), int),
    "kind": str,
}


def select_pairs(scores: Array) -> tuple[Array, Array]:
    """Return the indices of the algorithms to compare; the best has the minimum of `scores`."""
    if len(scores) <= _MAX_ALL_PAIRS_ALGORITHMS:
        second, first = np.triu_indices(len(scores), k=1)
        return first, second
    best = np.argmin(np.nan_to_num(scores, nan=np.inf))
    first = np.delete(np.arange(len(scores)), best)
    return first, np.full_like(first, best)


def _select_curve_pairs(curves: Curves) -> tuple[Array, Array]:
    loss = curves.loss[..., 0]
    finished = np.flatnonzero(~np.isnan(loss).all(axis=0))
    return select_pairs(loss[:, finished.max(initial=0)])


def compute_differences(curves: Curves) -> pd.DataFrame:
    """Subtract one algorithm's terms and score from another's, with paired intervals."""
    first, second = _select_curve_pairs(curves)
    columns = {
        "algorithm": curves.algorithms[first, None],
        "other": curves.algorithms[second, None],
        "size": curves.sizes,
    }
    for name, replicates in curves.terms.items():
        if name != "bias_share":
            columns |= curves.design.compute_interval(name, replicates[first] - replicates[second])
    if curves.metrics:
        columns["scoring"] = np.array(curves.metrics[0].name)
        gaps = curves.loss[second] - curves.loss[first]
        columns |= curves.loss_design.compute_interval("score", gaps)
    return curves.build_frame(columns)


def compare(cube: xr.Dataset, algorithm: str, other: str, scoring: Any = None) -> pd.DataFrame:
    """Return the rows of `Analysis.differences` for any one pair, reading only those two."""
    known = np.atleast_1d(cube["algorithm"]).tolist()
    if algorithm == other or not {algorithm, other} <= set(known):
        raise UserError(
            f"Cannot compare {algorithm!r} with {other!r}. Name two of {', '.join(known)}."
        )
    return compute_differences(measure_curves(cube.sel(algorithm=[other, algorithm]), scoring)[0])


def _find_crossings(sizes: Array, gaps: Array, margins: Array) -> Iterator[tuple[int, int, float]]:
    """Yield the indices that bracket each significant sign change, and its interpolated size."""
    significant = np.flatnonzero(np.abs(gaps) > margins).tolist()
    for before, after in pairwise(significant):
        if gaps[before] * gaps[after] < 0:
            known = before + np.flatnonzero(~np.isnan(gaps[before : after + 1]))
            # Noise may change the sign several times in between; the last change is used.
            last = np.flatnonzero(gaps[known] * gaps[before] > 0)[-1]
            left, right = known[last : last + 2]
            fraction = gaps[left] / (gaps[left] - gaps[right])
            yield before, after, sizes[left] * (sizes[right] / sizes[left]) ** fraction


def crossings(curves: Curves) -> pd.DataFrame:
    """Return the rows of `Analysis.crossings` for one dataset's result of `measure_curves`."""
    loss, last = curves.loss, len(curves.sizes) - 1
    sizes = np.r_[curves.sizes, curves.sizes[last] * np.array([2, 4])]
    # A curve that has no forecast, or that ends before the largest size, leaves these NaN.
    gains = np.full((len(loss), 3, 2), np.nan)
    for index in np.flatnonzero(~np.isnan(loss[:, last, 0])):
        gains[index] = curves.loss_curves[index].forecast_gains(sizes[last], sizes[-2:])
    gain_margins = (gains[:, 2] - gains[:, 1]) / 2
    rows = []
    for first, second in zip(*_select_curve_pairs(curves), strict=True):
        gap = loss[first] - loss[second]
        margins = curves.loss_design.compute_margin(gap)
        future_gaps = gap[last, 0] - gains[first, 0] + gains[second, 0]
        squares = margins[last] ** 2 + gain_margins[first] ** 2 + gain_margins[second] ** 2
        gaps, margins = np.r_[gap[:, 0], future_gaps], np.r_[margins, np.sqrt(squares)]
        for before, after, size in _find_crossings(sizes, gaps, margins):
            names = curves.algorithms[[first, second] if gaps[after] < 0 else [second, first]]
            kind = "measured" if after <= last else "forecast"
            rows.append((curves.dataset, *names, round(size), sizes[before], sizes[after], kind))
    frame = pd.DataFrame(rows, columns=list(_CROSSING_COLUMNS)).astype(_CROSSING_COLUMNS)
    return frame.assign(scoring=curves.metrics[0].name) if curves.metrics else frame
