"""Real `dask scheduler` and `dask worker` processes, and a real S3 server, all on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest
from distributed import Client
from distributed.utils import open_port

from bvdask import open_cube
from tests.support import (
    ROOT,
    assert_same_results,
    command,
    run_bvdask,
    skip_unless_found,
    wait_until,
)

HOST = "127.0.0.1"
KEY, SECRET = "dummykeyid", "dummysecretvalue"
STUDY = ["study", "learning_curves", "--no-references", "--data", "breast-cancer", "--runs", 2]
ALGORITHMS = ["--algorithms", "naive_bayes", "c45"]


@contextmanager
def start_process(arguments, directory, env=None):
    directory.mkdir(exist_ok=True)
    with (directory / "log").open("w") as log:
        started = subprocess.Popen(
            list(map(str, arguments)),
            cwd=directory,
            stdout=log,
            stderr=log,
            env=os.environ | (env or {}),
        )
    try:
        yield started
    finally:
        started.kill()
        started.wait()


class ProcessCluster(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory, port = directory, open_port(HOST)
        self.address = f"tcp://{HOST}:{port}"
        self._start("scheduler", "scheduler", ["--port", port])
        self.client = self.enter_context(Client(self.address, set_as_default=False, timeout=120))

    def _start(self, name, program, options, env=None):
        loopback = ["--host", HOST, "--dashboard-address", f"{HOST}:0"]
        arguments = [sys.executable, "-m", "dask", program, *loopback, *options]
        return self.enter_context(start_process(arguments, self.directory / name, env))

    def get_worker_names(self):
        return {worker["name"] for worker in self.client.scheduler_info()["workers"].values()}

    def add_worker(self, name, env=None):
        options = [
            self.address,
            "--name",
            name,
            "--no-nanny",
            "--nthreads",
            2,
            "--memory-limit",
            "2GB",
        ]
        worker = self._start(name, "worker", options, env)
        wait_until(lambda: name in self.get_worker_names())
        return worker


@pytest.fixture
def cluster(tmp_path):
    with ProcessCluster(tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def local_cube(tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    assert run_bvdask(*STUDY, *ALGORITHMS, "--out", out).returncode == 0
    return open_cube(out / "breast-cancer.zarr")


def test_workers_may_leave_and_join(cluster, tmp_path, local_cube):
    """The first worker is stuck in a fit when it is killed; the second is not."""
    first = cluster.add_worker("first")
    slow = f"slow={ROOT / 'tests/engine/estimators.py'}:blocking"
    arguments = command(*STUDY, *ALGORITHMS, slow, "--out", "out", "--scheduler", cluster.address)
    with start_process(arguments, tmp_path / "client") as study:
        wait_until(
            lambda: (
                "in fit" in str(cluster.client.call_stack())
                and "estimators.py" in str(cluster.client.call_stack())
            )
        )
        first.kill()
        (tmp_path / "second").mkdir()
        (tmp_path / "second/go").touch()
        cluster.add_worker("second")
        assert study.wait() == 0, (tmp_path / "client/log").read_text()
    cube = open_cube(tmp_path / "client/out/breast-cancer.zarr")
    assert (cube["status"] == "done").all()
    assert_same_results(cube.sel(algorithm=["naive_bayes", "c45"]), local_cube)
    assert cluster.get_worker_names() == {"second"}  # The study has left the cluster running.


def test_invalid_workers_are_found_before_any_fit(cluster, tmp_path):
    def get_refusal(out, **env):
        result = run_bvdask(
            *STUDY, "--out", out, "--scheduler", cluster.address, env=os.environ | env
        )
        assert result.returncode == 2
        return result.stderr

    cluster.add_worker("ordinary")
    assert "cannot write to the output directory memory://out" in get_refusal("memory://out")
    assert "cannot read the dataset 'breast-cancer'" in get_refusal(
        tmp_path / "a", BVDASK_CACHE="memory://"
    )
    (tmp_path / "old/bvdask").mkdir(parents=True)
    (tmp_path / "old/bvdask/__init__.py").write_text("__version__ = '0.0.1'")
    cluster.add_worker("old", {"PYTHONPATH": str(tmp_path / "old")})
    assert "has bvdask 0.0.1, and the client" in get_refusal(tmp_path / "b")
    assert not cluster.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def is_listening(port):
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True


@pytest.fixture
def s3(tmp_path):
    """The environment in which s3://bucket is a SeaweedFS of our own, and its file system."""
    skip_unless_found(shutil.which("weed"), "SeaweedFS (`weed`)")
    s3fs = pytest.importorskip("s3fs")
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    identities = [
        {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}
    ]
    (tmp_path / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": open_port(HOST) for part in parts for kind in ("", ".grpc")}
    arguments = [
        *("weed", "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=40"),
        *("-s3", f"-s3.config={tmp_path / 's3.json'}", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://{HOST}:{ports['s3.port']}"
    with start_process(arguments, tmp_path / "seaweed"):
        wait_until(lambda: is_listening(ports["s3.port"]))
        fs = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint)
        fs.mkdir("bucket")
        env = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "BVDASK_CACHE": "s3://bucket/cache",
        }
        yield env, fs


def test_data_and_results_live_on_object_storage(s3, cluster, tmp_path, local_cube):
    env, fs = s3
    for name in ("one", "two"):
        cluster.add_worker(name, env)
    where = ["--out", "s3://bucket/out", "--scheduler", cluster.address]
    output = ""
    for arguments in (
        [*STUDY, *where, "--algorithms", "c45"],
        [*STUDY, *where, *ALGORITHMS],
        ["status", where[1]],
    ):
        result = run_bvdask(*arguments, env=os.environ | env)
        assert result.returncode == 0, result.stderr
        output += result.stdout + result.stderr
    fs.invalidate_cache()
    fs.get("bucket/out", str(tmp_path / "copy"), recursive=True)
    copied = open_cube(tmp_path / "copy/breast-cancer.zarr", algorithms=["naive_bayes", "c45"])
    assert_same_results(copied, local_cube)
    assert (tmp_path / "copy/report.html").exists()
    files = [*(tmp_path / "copy").rglob("*"), tmp_path / "one/log", tmp_path / "scheduler/log"]
    written = output.encode() + b"".join(path.read_bytes() for path in files if path.is_file())
    assert SECRET.encode() not in written
    assert KEY.encode() not in written
