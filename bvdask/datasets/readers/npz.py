"""NumPy's archives: a matrix and its labels, a sparse matrix's parts, or one array a column."""

import shutil
import tempfile
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bvdask.core.errors import UserError
from bvdask.datasets.arrays import TARGET_NAMES, create_memory_stream
from bvdask.datasets.files import SourceFile
from bvdask.datasets.formatting import format_list
from bvdask.datasets.source import Source
from bvdask.datasets.stream import Stream


def _map_arrays(file: SourceFile) -> dict[str, Any]:
    """The arrays, unpacked to disk and mapped, since NumPy would load each one whole."""
    arrays = {}
    with zipfile.ZipFile(file.path) as archive:
        for member in archive.namelist():
            with tempfile.NamedTemporaryFile(dir=file.scratch, delete=False) as unpacked:
                shutil.copyfileobj(archive.open(member), unpacked)
            try:
                arrays[member.removesuffix(".npy")] = np.load(unpacked.name, mmap_mode="r")
            except ValueError:
                raise UserError(
                    f"{member} in {file.name} is damaged or holds pickled objects, which could "
                    "run code. Save text with .astype(str), and numbers with .astype(float)."
                ) from None
    return arrays


def read(file: SourceFile, source: Source) -> Stream:
    arrays = _map_arrays(file)
    matrices = [
        name for name, array in arrays.items() if array.ndim > 1 and array.shape[1:] != (1,)
    ]
    target = source.target or next((name for name in arrays if name.lower() in TARGET_NAMES), None)
    y = arrays.get(target or "")
    if {"data", "indices", "indptr", "shape"} <= set(arrays) and y is not None:
        by_column = "csc" in str(arrays.get("format"))
        matrix_class = scipy.sparse.csc_matrix if by_column else scipy.sparse.csr_matrix
        X = matrix_class(
            (arrays["data"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"])
        )
        X.check_format()
    elif len(matrices) == 1 and (y is not None or len(arrays) == 1):
        X = arrays[matrices[0]]
    elif not matrices and len({array.size for array in arrays.values()}) == 1:
        columns = pd.DataFrame({name: array.ravel() for name, array in arrays.items()}, copy=False)
        return replace(create_memory_stream(columns), target=target, from_file=True)
    else:
        shapes = [f"{name} {array.shape}" for name, array in arrays.items()]
        raise UserError(
            f"{file.name} holds {format_list(shapes)}. Save one matrix and its labels, as with "
            "numpy.savez(file, X=X, y=y), or name the labels with --target."
        )
    names = source.auxiliary_columns - {target}
    auxiliary = {name: array for name, array in arrays.items() if name in names}
    return create_memory_stream(X, y, target, auxiliary)
