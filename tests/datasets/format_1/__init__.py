"""Datasets in format 1, and their sources.

They were written by calling `write_dataset` for each of `NAMES` with commit 9b83096's bvdask.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from bvdask.datasets import Source, from_memory, ingest

DIRECTORY = Path(__file__).parent
FILES = {
    "dense": Source(DIRECTORY / "dense.csv", groups="site"),
    "sparse": Source(DIRECTORY / "sparse.svm"),
    "dates": Source(DIRECTORY / "dates.csv", task="regression"),
}
FRAME = pd.DataFrame(
    {
        "note": [None, *(f"é {index}" for index in range(23))],
        "limit": pd.Categorical([np.inf, 1.5, -np.inf] * 8),
        "count": np.arange(24, dtype=np.int8),
    }
)
ARRAY = np.float32([[0.1, 2], [np.nan, 4], [0.7, 6]])
IN_MEMORY = {"text": (FRAME, np.arange(24) % 2 == 0), "array": (ARRAY, np.int8([1, -1, 1]))}
NAMES = [*FILES, *IN_MEMORY, "waveform"]


def write_dataset(name, destination):
    if name in IN_MEMORY:
        return from_memory(*IN_MEMORY[name], destination)
    return ingest(FILES.get(name, "waveform:3"), destination)
