"""Checks of the workers, made before they are given a fit."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from bvdask.core.errors import UserError
from bvdask.datasets import Dataset, open_dataset
from bvdask.engine.worker.spill import check_spill_space
from bvdask.engine.worker.supervisor import run_supervised
from bvdask.storage.lock import Lease

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class WorkerValidator:
    """Every worker must run our versions, see the data and the output, and have space to spill."""

    datasets: Sequence[Dataset]
    lease: Lease
    spill_bytes: int
    has_fit_timeout: bool
    _validated: set[str] = field(default_factory=set)

    def check_new_workers(self, client: Client, workers: Iterable[str]) -> None:
        """A worker that dies during the check is ignored, since it gets no job anyway."""
        if not (new_workers := [worker for worker in workers if worker not in self._validated]):
            return
        run_on_workers = partial(client.run, workers=new_workers, on_error="ignore")
        get_versions = _create_version_getter()
        for worker, versions in run_on_workers(get_versions).items():
            for package, expected in get_versions().items():
                if versions[package] != expected:
                    raise UserError(
                        f"worker {worker} has {package} {versions[package]}, and the client "
                        f"{expected}. Install the same versions on every machine."
                    )
        find_error = _find_supervision_error if self.has_fit_timeout else _find_access_error
        errors = run_on_workers(find_error, self.datasets, self.lease, self.spill_bytes)
        for worker, error in errors.items():
            if error:
                raise UserError(f"worker {worker} {error}")
        self._validated.update(new_workers)


def _create_version_getter() -> Callable[[], dict[str, str]]:
    def get_versions() -> dict[str, str]:  # Nested, so that it runs where bvdask is missing.
        from importlib import import_module

        versions = {}
        for package in ("bvdask", "numpy", "sklearn"):
            try:
                versions[package] = import_module(package).__version__
            except ImportError:
                versions[package] = "not installed"
        return versions

    return get_versions


def _find_supervision_error(*arguments: object) -> str | None:
    """Check access from a child process, where the fits will run. The first fit reuses it."""
    problem = "cannot enforce fit_timeout, which runs fits in a child process"
    if os.name != "posix":
        return f"{problem} and needs Linux or macOS. Leave out fit_timeout."
    try:
        if run_supervised(os.getpid) is None:
            return f"{problem}: that process ended as it started. See the worker's log."
    except OSError as error:
        return f"{problem}: {error}. Leave out fit_timeout."
    return run_supervised(_find_access_error, *arguments)


def _find_access_error(datasets: Sequence[Dataset], lease: Lease, spill_bytes: int) -> str | None:
    probe = f".probe-{lease.token}"
    try:
        lease.confirm()
        lease.directory.write(probe, b"")
        lease.directory.remove(probe)
    except Exception as error:  # Whatever a file system raises, the remedy is the same.
        return (
            f"cannot write to the output directory {lease.directory} ({type(error).__name__}). "
            "Choose one on shared or object storage that every worker can reach."
        )
    for dataset in datasets:
        try:
            is_readable = open_dataset(dataset.directory).fingerprint == dataset.fingerprint
        except Exception:
            is_readable = False
        if not is_readable:
            return (
                f"cannot read the dataset {dataset.name!r} at {dataset.directory}. Set "
                "BVDASK_CACHE to shared or object storage, or put the data there with "
                "`bvdask ingest`."
            )
    try:
        check_spill_space(spill_bytes)
    except UserError as error:
        return f"cannot spill its samples: {error} DASK_TEMPORARY_DIRECTORY sets the directory."
    return None
