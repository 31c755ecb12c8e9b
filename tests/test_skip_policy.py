"""In CI, a skip fails the run unless its reason is allowed."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

TEST_MODULE = """
import pytest
from tests.support import require_mirror

def test_passing(): pass

def test_library(): pytest.importorskip("not_installed")

@pytest.mark.skipif(True, reason="needs Weka")
def test_marker(): pass

@pytest.mark.xfail
def test_expected_failure(): assert False

def test_catalogue(monkeypatch):
    monkeypatch.setenv("BVDASK_MIRROR", "overridden-by-a-fixture")
    require_mirror()
"""
SKIPPED_MODULE = "import pytest; pytest.importorskip('not_installed')"


@pytest.mark.parametrize(
    ("in_ci", "has_mirror", "options", "expected_counts"),
    [
        (False, True, [], {"skipped": 4}),
        (True, False, [], {"failed": 1, "error": 2, "skipped": 1}),
        (True, True, ["-p", "xdist", "-n", "1"], {"failed": 2, "error": 2}),
    ],
    ids=["outside CI", "no mirror", "mirror, under xdist"],
)
def test_only_allowed_skips_pass_in_ci(tmp_path, in_ci, has_mirror, options, expected_counts):
    (tmp_path / "test_functions.py").write_text(TEST_MODULE)
    (tmp_path / "test_module.py").write_text(SKIPPED_MODULE)
    environment = os.environ | {
        "BVDASK_REQUIRE_ORACLES": "1" if in_ci else "",
        "BVDASK_MIRROR": str(tmp_path) if has_mirror else "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.skip_policy", *options]
    result = subprocess.run(
        [*command, "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    summary = result.stdout.splitlines()[-1]
    counts = re.findall(r"(\d+) (passed|failed|skipped|xfailed|error)", summary)
    expected_counts = expected_counts | {"passed": 1, "xfailed": 1}
    assert {outcome: int(count) for count, outcome in counts} == expected_counts, result.stdout
    assert result.returncode == in_ci


def test_the_policy_applies_to_this_suite(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("tests.skip_policy")
