"""A pytest plugin that turns a skip into a failure when `BVDASK_REQUIRE_ORACLES` is set, as in CI.

Reports are changed in the process that makes them, so the plugin also works under xdist.
"""

import os
import sys

import pytest

# Read at import, because fixtures override these variables while a test runs.
ENABLED = bool(os.environ.get("BVDASK_REQUIRE_ORACLES"))
HAS_MIRROR = os.path.isdir(os.environ.get("BVDASK_MIRROR", ""))

ALLOWED_SKIP_REASONS = [
    "SCIPY_ARRAY_API is not set",  # An estimator check for an API that our estimators do not claim.
    "BVDASK_TEST_SLURM",  # It needs root, and starts daemons.
    *([] if HAS_MIRROR else ["BVDASK_MIRROR"]),  # The catalogue's tests.
    *([] if sys.version_info >= (3, 15) else ["lazy import needs Python 3.15"]),
]
"""A skip is allowed if its reason contains one of these strings."""


def fail_unexpected_skip(report):
    if ENABLED and report.skipped and not hasattr(report, "wasxfail"):
        path, line_number, reason = report.longrepr
        if not any(allowed in reason for allowed in ALLOWED_SKIP_REASONS):
            report.outcome = "failed"
            report.longrepr = f"{path}:{line_number}: not in ALLOWED_SKIP_REASONS: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    """Covers a module that skips itself at import, as with `pytest.importorskip`."""
    return fail_unexpected_skip((yield))
