"""The limits of cgroups and SLURM jobs, from files and variables as Linux and SLURM write them."""

import pytest
from sklearn.naive_bayes import GaussianNB

from bvdask.engine import memory_limits
from bvdask.engine.executors.cluster import DaskExecutor
from bvdask.engine.executors.local_cluster import choose_cluster_size
from bvdask.engine.memory_limits import find_memory_limits, share_memory_limits
from tests.support import make_noisy_table, study

MIB = 2**20


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/job_7/step_0", {"job_7/memory.max": 900, "job_7/step_0/memory.max": "max"}),
        (
            "4:memory:/job_7/step_0\n3:cpu,cpuacct:/other\n0::/",
            {
                "memory/job_7/memory.limit_in_bytes": 900,
                "memory/job_7/step_0/memory.limit_in_bytes": 9223372036854771712,
                "memory/other/memory.limit_in_bytes": 5,
            },
        ),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": 900}),
    ],
)
def test_an_ancestor_cgroup_limits_the_process(listing, files, tmp_path, monkeypatch):
    for name, content in (files | {"listing": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory_limits, "_CGROUP_LIST", tmp_path / "listing")
    monkeypatch.setattr(memory_limits, "_CGROUP_ROOT", tmp_path)
    assert min(find_memory_limits().values()) == 900


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_MEM_PER_NODE": "2000"}, {"SLURM_MEM_PER_CPU": "500", "SLURM_CPUS_ON_NODE": "4"}],
)
def test_a_local_cluster_and_its_client_stay_within_their_job(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert choose_cluster_size(2, None) == (2, (2000 * MIB - 300 * 10**6) // 2)


def test_workers_share_only_the_limits_that_they_have_in_common():
    job_1, job_2 = {"node": 100, "job 1": 12}, {"node": 100, "job 2": 30}
    shared = {"a": job_1, "b": job_1, "c": job_2, "unlimited": {"other node": 50}}
    limits = share_memory_limits({"a": 8, "b": 16, "c": 20, "unlimited": 0}, shared)
    assert limits == {"a": 4, "b": 8, "c": 20, "unlimited": 50}


@pytest.mark.usefixtures("client")
def test_an_existing_worker_is_planned_within_its_job(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    with DaskExecutor() as executor:
        assert executor.memory_limit == 1000 * MIB


def test_a_serial_study_skips_what_its_job_cannot_hold(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    cube = study([GaussianNB()], *make_noisy_table(), executor="serial")
    assert (cube["status"] == "skipped").all()
