import os

import pytest

from benchmarks import slurm
from tests.test_benchmarks import run_benchmark


@pytest.mark.skipif(
    not os.environ.get("BVDASK_TEST_SLURM"), reason="set BVDASK_TEST_SLURM, as root with slurm-wlm"
)
def test_slurm_runs_a_study_in_a_job():
    ((row,),) = run_benchmark("slurm")
    assert (row["Most workers"], row["Cells done"]) == (1, 4)
    assert row["Planned MB a worker"] <= 2000


def test_slurm_stops_if_a_daemon_listens_beyond_loopback(monkeypatch):
    listing = "LISTEN 0 4096 127.0.0.1:6817 0.0.0.0:*\nLISTEN 0 4096 0.0.0.0:6818 0.0.0.0:*"
    monkeypatch.setattr(slurm, "read_output", lambda *_: listing)
    with pytest.raises(RuntimeError, match="6818"):
        slurm.check_listeners()
