"""Every random choice of a study, derived from its seed.

Only raw bit streams are used: NumPy promises to keep those, unlike the methods of `Generator`.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Purpose(IntEnum):
    SHUFFLE = 0
    GROUPS = 1
    STRATA = 2
    DRAWS = 3
    PROBES = 4
    LEARNER = 5
    SPLITTER = 6


def derive_stream(seed: int, purpose: Purpose, *indices: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(purpose, *indices))


def draw_uniform(stream: np.random.SeedSequence, count: int) -> NDArray[np.float64]:
    """`count` numbers in [0, 1)."""
    return (np.random.PCG64(stream).random_raw(count) >> 11) * 2.0**-53


def derive_learner_seed(seed: int, run: int, fold: int, size: int) -> int:
    """The seed of every learner fitted on this sample."""
    return _draw_seed(derive_stream(seed, Purpose.LEARNER, run, fold, size))


def derive_splitter_seed(seed: int, repetition: int) -> int:
    """The `random_state` of a `cv` splitter that has none."""
    return _draw_seed(derive_stream(seed, Purpose.SPLITTER, repetition))


def _draw_seed(stream: np.random.SeedSequence) -> int:
    """It has 31 bits, which all libraries take."""
    return int(stream.generate_state(1)[0] >> 1)
