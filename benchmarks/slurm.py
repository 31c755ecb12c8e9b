"""Run the SLURM recipes of docs/clusters.md on a one-node SLURM of the script's own.

It needs root and Debian's `slurm-wlm`, `munge` and `iproute2`. It runs in new network and PID
namespaces, so that only loopback exists and no daemon outlives it.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
from sklearn.naive_bayes import GaussianNB

import bvdask
from benchmarks.harness import create_parser, publish_tables

METHOD = """
The script starts `munged`, `slurmctld` and `slurmd` ({version}) in a network namespace that has
only loopback, and runs each study through `dask_jobqueue.SLURMCluster`. Each study's predictions
must equal those of the calling process. In the last case, the two workers are told that they have
4 GB each, and their job is given less. This SLURM reports a job's memory in its variables, and
has no cgroup plugin.
"""
CONFIGURATION = """
ClusterName=bvdask
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES
"""
HOST_NAME = "localhost"


class SlowNaiveBayes(GaussianNB):
    """It takes long enough for an adaptive cluster to want a second job, at no cost in CPU."""

    def fit(self, X: Any, y: Any) -> Any:
        time.sleep(1)
        return super().fit(X, y)


def read_output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_until(condition: Callable[[], Any], description: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited 120 seconds for {description}")
        time.sleep(0.2)


def check_listeners() -> None:
    addresses = [line.split()[3] for line in read_output("ss", "-Hltnp").splitlines()]
    if not addresses or not all(address.startswith("127.0.0.1:") for address in addresses):
        raise RuntimeError(f"expected listeners on loopback only, found {addresses}")


@contextmanager
def start_slurm(directory: Path) -> Iterator[None]:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # getaddrinfo's AI_ADDRCONFIG, which SLURM uses, needs an address other than 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    socket.sethostname(HOST_NAME)
    (key := directory / "munge.key").write_bytes(os.urandom(64))
    key.chmod(0o600)
    (directory / "slurm.conf").write_text(CONFIGURATION.format(host=HOST_NAME, directory=directory))
    os.environ["SLURM_CONF"] = str(directory / "slurm.conf")
    munge_files = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack:

        def start_daemon(*command: str) -> None:
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

        start_daemon("munged", "-F", f"--socket={directory}/munge.socket", *munge_files)
        wait_until((directory / "munge.socket").exists, "munged")
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: read_output("sinfo", "-ho", "%t") == "idle", "an idle node")
        check_listeners()
        yield


def run_case(name: str, directory: Path, run_count: int, adapt: bool, **job: Any) -> dict[str, Any]:
    from dask_jobqueue import SLURMCluster

    from bvdask.engine.executors.cluster import DaskExecutor

    options = {"runs": run_count, "sizes": [64, 256], "progress": False}
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    worker_arguments = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    counts, has_ended = [0], threading.Event()
    with (
        SLURMCluster(
            **job,
            walltime="00:20:00",
            log_directory=str(directory),
            scheduler_options=addresses,
            worker_extra_args=worker_arguments,
        ) as cluster,
        cluster.get_client(),
    ):

        def count_workers() -> None:
            while not has_ended.wait(0.2):
                counts.append(len(cluster.scheduler.workers))

        threading.Thread(target=count_workers, daemon=True).start()
        if adapt:
            cluster.adapt(minimum_jobs=0, maximum_jobs=2)
        else:
            cluster.scale(jobs=1)
        with DaskExecutor() as executor:
            memory_limit = executor.memory_limit
            check_listeners()
        estimator = SlowNaiveBayes() if adapt else GaussianNB()
        cube = bvdask.learning_curves({"nb": estimator}, "waveform:1000", **options)
        if adapt:
            wait_until(lambda: not read_output("squeue", "-h"), "the cluster to shrink")
        has_ended.set()
        final_count = len(cluster.scheduler.workers)
    wait_until(lambda: not read_output("squeue", "-h"), "the jobs to end")
    expected = bvdask.learning_curves(GaussianNB(), "waveform:1000", **options, executor="serial")
    if (cube["prediction"].values != expected["prediction"].values).any():
        raise RuntimeError(f"{name}: the predictions differ from those of the calling process")
    return {
        "Case": name,
        "Most workers": max(counts),
        "Workers afterwards": final_count,
        "Planned MB a worker": memory_limit // 10**6,
        "Cells done": int((cube["status"] == "done").sum()),
    }


def main() -> None:
    toy = create_parser(__doc__).parse_args().toy
    if psutil.Process().pid != 1:
        namespaces = ["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", ["unshare", *namespaces, sys.executable, *sys.orig_argv[1:]])
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        (directory := Path(name)).chmod(0o755)  # munged requires it of its socket's directory.
        os.environ["BVDASK_CACHE"] = str(directory / "cache")
        stack.enter_context(start_slurm(directory))
        one_worker = {"cores": 1, "processes": 1, "memory": "2GB"}
        rows = [run_case("`scale(jobs=1)`", directory, 2, adapt=False, **one_worker)]
        if not toy:
            case = "`adapt(minimum_jobs=0, maximum_jobs=2)`"
            rows.append(run_case(case, directory, 8, adapt=True, **one_worker))
            job = {"cores": 2, "processes": 2, "memory": "8GB", "job_mem": "1500M"}
            rows.append(run_case('`job_mem="1500M"`', directory, 2, adapt=False, **job))
    method = METHOD.format(version=read_output("slurmd", "-V"))
    publish_tables("slurm", "SLURM", method, rows, toy=toy)


if __name__ == "__main__":
    main()
