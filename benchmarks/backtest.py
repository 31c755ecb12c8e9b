"""Back-test of the forecasts on the part of LCDB that the prior was not fitted to."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import harness, lcdb
from bvdask.stats import estimate_size, forecast_curve, forecast_gain

METHOD = f"""
The curves are from {lcdb.CREDIT}.
They are the {{curve_count:,}} curves of held-out datasets, on which the prior was neither fitted
nor calibrated. Each curve shows five doubling sizes, unless stated: the largest that leave the
forecast sizes hidden. A curve that is too short for a row is omitted from it. A hidden value
between two of LCDB's sizes is interpolated.

A ratio is the forecast's median or mean absolute error over that of carrying the last value forward
(for a gain, that of predicting none). Widths are medians, in percentage points of error rate. The
first row's targets are a median ratio of at most 0.42, a mean ratio of at most 0.62, coverage of
93 to 97% and a width under 5 points.

The second table asks `estimate_size` for each hidden error at 2 and 4 times the size that is below
all the errors before it. The target is that 85% of the intervals cover the hidden size.
"""


class Scenario(NamedTuple):
    name: str
    size_ratios: tuple[float, ...]
    uses_train_errors: bool = True
    visible_count: int = 5
    base_ratio: float | None = None
    """If set, the gain from this multiple of the last visible size is forecast."""


SCENARIOS = [
    Scenario("2 and 4 times the size", (2, 4)),
    Scenario("2 and 4 times, without training error", (2, 4), uses_train_errors=False),
    Scenario("2 and 4 times, from two sizes", (2, 4), visible_count=2),
    Scenario("10 times", (10,)),
    Scenario("10 times, without training error", (10,), uses_train_errors=False),
    Scenario("32 times", (32,)),
    Scenario("gain from 1.5 to 6 times", (6,), base_ratio=1.5),
    Scenario("gain from 1.5 to 15 times", (15,), base_ratio=1.5),
]


class Case(NamedTuple):
    visible: dict
    """The keyword arguments that describe the visible curve."""
    future_sizes: np.ndarray
    hidden_errors: np.ndarray
    base_error: float
    """The measured error at the scenario's `base_ratio`, or at the last visible size."""


def generate_cases(curves: lcdb.Curves, scenario: Scenario) -> Iterator[Case]:
    doublings = np.arange(0, len(lcdb.SIZES), lcdb.STEPS_PER_DOUBLING)
    for errors, standard_errors, train_errors in curves.values.swapaxes(0, 1):
        largest_size = lcdb.SIZES[np.isfinite(errors)].max(initial=0)
        visible = doublings[lcdb.SIZES[doublings] * max(scenario.size_ratios) <= largest_size]
        visible = visible[-scenario.visible_count :]
        if len(visible) < scenario.visible_count:
            continue
        sizes = lcdb.SIZES[visible[-1]] * np.array(
            [scenario.base_ratio or 1, *scenario.size_ratios]
        )
        measured = np.interp(np.log(sizes), np.log(lcdb.SIZES), errors)
        if np.isfinite([*errors[visible], *measured]).all():
            arguments = {
                "sizes": lcdb.SIZES[visible],
                "errors": errors[visible],
                "standard_errors": standard_errors[visible],
                "train_errors": train_errors[visible] if scenario.uses_train_errors else None,
            }
            yield Case(arguments, sizes[1:], measured[1:], measured[0])


def score_forecasts(curves: lcdb.Curves, scenario: Scenario) -> dict:
    results = []
    for visible, future_sizes, hidden_errors, base_error in generate_cases(curves, scenario):
        gains = base_error - hidden_errors
        if scenario.base_ratio:
            base_size = scenario.base_ratio * visible["sizes"][-1]
            table = forecast_gain(**visible, base_size=base_size, future_sizes=future_sizes)
        else:
            table = forecast_curve(**visible, future_sizes=future_sizes)
        results.append(
            [*table.to_numpy().T, gains if scenario.base_ratio else hidden_errors, gains]
        )
    forecast, low, high, truth, gains = np.hstack(results)
    return {
        "forecast": scenario.name,
        "predictions": len(truth),
        "median ratio": np.median(abs(forecast - truth)) / np.median(abs(gains)),
        "mean ratio": np.mean(abs(forecast - truth)) / np.mean(abs(gains)),
        "covered, %": 100 * np.mean((low <= truth) & (truth <= high)),
        "width": 100 * np.median(high - low),
    }


def score_size_estimates(curves: lcdb.Curves, scenario: Scenario) -> dict:
    results = []
    for visible, future_sizes, hidden_errors, _ in generate_cases(curves, scenario):
        lowest_error = visible["errors"].min()
        for size, error in zip(future_sizes, hidden_errors, strict=True):
            if error < lowest_error:
                results.append(np.array(estimate_size(**visible, target_error=error)) / size)
                lowest_error = error
    estimate, low, high = np.transpose(results)
    return {
        "rows needed": scenario.name,
        "estimates": len(estimate),
        "median factor of error": np.median(np.maximum(estimate, 1 / estimate)),
        "covered, %": 100 * np.mean((low <= 1) & (high >= 1)),
        "finite estimate, %": 100 * np.isfinite(estimate).mean(),
        "finite upper bound, %": 100 * np.isfinite(high).mean(),
    }


def main() -> None:
    parser = harness.create_parser(__doc__)
    parser.add_argument("lcdb", nargs="?", type=Path, help="the directory of LCDB's curves")
    arguments = parser.parse_args()
    if arguments.toy:
        curves = lcdb.simulate_curves(40)
    elif arguments.lcdb:
        curves = lcdb.read_curves(arguments.lcdb, held_out=True)
    else:
        parser.error("lcdb is required without --toy")
    harness.publish_tables(
        "backtest",
        "Back-test of the forecasts",
        METHOD.format(curve_count=len(curves.family_hashes)),
        [score_forecasts(curves, scenario) for scenario in SCENARIOS],
        [score_size_estimates(curves, scenario) for scenario in SCENARIOS[:2]],
        toy=arguments.toy,
    )


if __name__ == "__main__":
    main()
