"""What the end-to-end tests share."""

import hashlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bvdask
from bvdask.core.table import Column, Layout, Table

ROOT = Path(__file__).parents[1]


def command(*arguments):
    return [sys.executable, "-m", "bvdask", *map(str, arguments)]


def run_bvdask(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=300, **options
    )


def study(algorithms, X, y=None, **options):
    return bvdask.learning_curves(algorithms, X, y, **{"runs": 2, "progress": False} | options)


def make_noisy_table(n_rows=300, seed=0):
    """Three classes. The first column is the row's number, so an estimator can tell its rows."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=n_rows)
    return np.column_stack([np.arange(n_rows), random.normal(size=(n_rows, 3)) + y[:, None]]), y


def build_table(matrix, cardinalities=None):
    """The table whose `matrix` this is."""
    counts = np.zeros(matrix.shape[1], int) if cardinalities is None else cardinalities
    has_missing = np.atleast_1d(np.isnan(matrix).any(axis=0))
    columns = tuple(
        Column(
            f"x{index}",
            "nominal" if count else "numeric",
            "float64",
            "category" if count else "float64",
            tuple(range(count)),
            bool(has_missing[index]),
        )
        for index, count in enumerate(counts)
    )
    block = np.where(np.isnan(matrix) & (np.asarray(counts) > 0), -1.0, matrix)
    return Table(Layout(columns, stored_row_bytes=8 * len(columns)), {"float64": block})


def assert_same_results(actual, expected):
    xr.testing.assert_equal(actual.drop_vars("fit_seconds"), expected.drop_vars("fit_seconds"))


def hash_files(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def wait_until(condition, timeout=120):
    """The first true value of `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def skip_unless_found(found, what):
    """Skip a test that needs another program. In CI, `skip_policy` makes that a failure."""
    if not found:
        pytest.skip(f"needs {what}")


def require_mirror():
    """Skip a test that needs UCI's files, unless they are available."""
    if not os.path.isdir(os.environ.get("BVDASK_MIRROR", "")):
        pytest.skip("BVDASK_MIRROR does not name a directory")
