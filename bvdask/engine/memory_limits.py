"""The memory limits that Dask does not see: those of a process's cgroup and SLURM job."""

import os
import socket
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_LIST = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def find_memory_limits() -> dict[str, int]:
    """Each limit in bytes, under a key that is equal for all the processes that share it."""
    limits = {"machine": psutil.virtual_memory().total} | _read_cgroup_limits()
    variables = os.environ
    megabytes = int(variables.get("SLURM_MEM_PER_NODE", 0)) or (
        int(variables.get("SLURM_MEM_PER_CPU", 0)) * int(variables.get("SLURM_CPUS_ON_NODE", 0))
    )
    if megabytes:  # 0 stands for all of the node's memory.
        limits[f"job {variables.get('SLURM_JOB_ID')}"] = megabytes * 2**20
    return {f"{socket.gethostname()} {scope}": limit for scope, limit in limits.items()}


def _read_cgroup_limits() -> dict[str, int]:
    """Those of this process's cgroup and its ancestors. Dask reads only the root's."""
    limits = {}
    for line in _CGROUP_LIST.read_text().splitlines() if _CGROUP_LIST.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):  # Version 2, and version 1.
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            cgroup = Path(path.lstrip("/"))
            for ancestor in cgroup, *cgroup.parents:
                directory = _CGROUP_ROOT / controllers / ancestor
                with suppress(OSError, ValueError):  # It is not mounted, or the limit is "max".
                    # Containers on one host may have the same paths, but not the same inodes.
                    limits[f"cgroup {directory.stat().st_ino}"] = int(
                        (directory / name).read_text()
                    )
    return limits


def share_memory_limits(
    worker_limits: Mapping[str, int], shared_limits: Mapping[str, Mapping[str, int]]
) -> dict[str, int]:
    """Each worker's limit, scaled down where those of a job, cgroup or machine exceed its own.

    Both arguments are by worker: Dask's limit, 0 if there is none, and `find_memory_limits()`.
    """
    claims = {
        worker: worker_limits[worker] or min(limits.values())
        for worker, limits in shared_limits.items()
    }
    totals: Counter[str] = Counter()
    for worker, limits in shared_limits.items():
        totals.update(dict.fromkeys(limits, claims[worker]))
    return {
        worker: min(claim, *(claim * limit // totals[key] for key, limit in limits.items()))
        for worker, limits in shared_limits.items()
        for claim in [claims[worker]]
    }
