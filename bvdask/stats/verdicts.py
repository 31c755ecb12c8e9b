"""The rule that turns the gains of more data and of a different model into a verdict."""

import numpy as np

from bvdask.core.scoring import Metric
from bvdask.stats.sufficient_statistics import Array

MORE_DATA, DIFFERENT_MODEL, PLATEAU = "more_data", "different_model", "plateau"
THIN_EVIDENCE, CHECK_DATA, UNFINISHED = "thin_evidence", "check_data", "unfinished"

MIN_RELATIVE_GAIN = 0.05
"""A gain below this fraction of the loss is negligible."""
# Multiples of the negligible gain, chosen by simulation (benchmarks/verdicts.py --tuning).
_ESTIMATE_RATIO = 2  # A flat curve's forecast gain is below this, and so is a plateau's estimate.
_UPPER_BOUND_RATIO = 8  # The limit on the upper bounds of a plateau's gains.

_TEMPLATES = {
    MORE_DATA: "More data should improve the {} most.",
    DIFFERENT_MODEL: "A different model should improve the {} most.",
    PLATEAU: "The {} has reached a plateau: to improve it, get better labels or features.",
    THIN_EVIDENCE: "There is too little evidence to say what improves the {} most.",
    CHECK_DATA: "A data check failed, so the {} cannot be trusted.",
    UNFINISHED: "No size has finished all its runs with a defined {}.",
}


def describe_verdict(verdict: str, metric: Metric | None = None) -> str:
    """Return the meaning of a key of `VERDICTS` in one sentence, which names `metric` if given."""
    return _TEMPLATES[verdict].format(metric.describe() if metric else "score")


VERDICTS = {verdict: describe_verdict(verdict) for verdict in _TEMPLATES}
"""The meaning of each value of the advice's `verdict` column."""


def is_better_model(model_gain: Array, negligible: float) -> bool:
    """Whether a gain (estimate, low, high) is above `negligible`, and its interval above zero."""
    return bool(model_gain[0] > negligible and model_gain[1] > 0)


def choose_verdict(
    data_gain: Array, model_gain: Array | None, negligible: float, is_falling: bool
) -> str:
    """Each gain is (estimate, low, high), NaN if unknown; None if no other model is a candidate.

    The interval of `data_gain` has the spread of all learning curves and nearly always includes
    zero, so the evidence for it is `is_falling`: that the measured loss falls significantly.
    """
    gains = np.array([data_gain] if model_gain is None else [data_gain, model_gain])
    limits = np.array([_ESTIMATE_RATIO, _UPPER_BOUND_RATIO]) * negligible
    if is_falling and data_gain[0] > limits[0] and data_gain[0] >= gains[-1, 0]:
        return MORE_DATA
    if model_gain is not None and is_better_model(model_gain, negligible):
        return DIFFERENT_MODEL
    return PLATEAU if (gains[:, [0, 2]] <= limits).all() else THIN_EVIDENCE
