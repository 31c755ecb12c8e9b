"""LCDB's learning curves, and their split into a fitting part and a held-out part.

The directory has datasets.csv (dataset, name) and curves.csv.gz (dataset, learner, size, error,
stderr, train_error), with four sizes to a doubling.
"""

import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

CREDIT = (
    "LCDB 1.1 by Cheng Yan, Felix Mohr and Tom Viering (NeurIPS 2025; "
    "doi 10.4121/3bd18108-fad0-4e4c-affd-4341fba99306), under CC BY 4.0"
)
STEPS_PER_DOUBLING = 4
SIZES = np.ceil(16 * 2 ** (np.arange(96) / STEPS_PER_DOUBLING))
_PART_COUNT = 4  # One part is held out.


class Curves(NamedTuple):
    family_hashes: np.ndarray
    """For each curve, a hash of the first word of its dataset's name, which variants share."""
    values: np.ndarray
    """Error, standard error and training error, of shape (3, curve, len(SIZES)); NaN if absent."""


def hash_family(name: str) -> int:
    return zlib.crc32(re.split("[^a-z]", name.lower())[0].encode())


def read_curves(directory: Path, held_out: bool) -> Curves:
    """Read either the held-out part or the fitting part."""
    hashes = pd.read_csv(directory / "datasets.csv", index_col="dataset")["name"].map(hash_family)
    points = pd.read_csv(directory / "curves.csv.gz")
    points = points[(points["dataset"].map(hashes) % _PART_COUNT == 0) == held_out]
    table = points.pivot(index=["dataset", "learner"], columns="size")
    values = [table[name].reindex(columns=SIZES) for name in ("error", "stderr", "train_error")]
    family_hashes = hashes[table.index.get_level_values("dataset")].to_numpy() // _PART_COUNT
    return Curves(family_hashes, np.array(values))


def simulate_curves(curve_count: int) -> Curves:
    """Return noisy power laws above a floor, from steep to flat, with up to 262,144 rows."""
    generator = np.random.default_rng(0)

    def draw_log_uniform(low: float, high: float) -> np.ndarray:
        return np.exp(generator.uniform(np.log(low), np.log(high), (curve_count, 1)))

    # The error is a floor of 1 plus an excess, which is mirrored in the training error.
    excess = draw_log_uniform(1e-4, 100) * (SIZES / 1024) ** -draw_log_uniform(0.3, 1.1)
    excess *= generator.random((curve_count, 1)) > 0.05
    excess[:, SIZES > 2**18] = np.nan
    standard_errors = (1 + excess) * draw_log_uniform(1e-4, 0.03)
    # The rest of a standard error comes from the test rows, which all sizes share.
    noise = standard_errors * draw_log_uniform(0.02, 1) * generator.normal(size=excess.shape)
    train_errors = (generator.random((curve_count, 1)) > 0.3) / (1 + excess)
    values = np.array([1 + excess + noise, standard_errors, train_errors])
    return Curves(np.arange(curve_count), 0.2 * values / values[0][:, SIZES == 1024])
