import logging
import os

import pytest


def pytest_configure(config):
    # As a plugin, its hooks also apply to the doctests outside this directory.
    config.pluginmanager.import_plugin("tests.skip_policy")


@pytest.fixture(scope="session", autouse=True)
def _isolate_datasets(tmp_path_factory):
    """Keep datasets out of the user's cache, and keep tests from downloading UCI's files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BVDASK_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        if not os.path.isdir(os.environ.get("BVDASK_MIRROR", "")):
            patch.setenv("BVDASK_MIRROR", os.fspath(tmp_path_factory.getbasetemp() / "no-mirror"))
        yield


@pytest.fixture(scope="module")
def client():
    """An active client whose workers are threads of this process: fast, and easy to inspect."""
    from distributed import Client

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "memory_limit": "8GB"}
    with Client(**loopback, **workers, silence_logs=logging.ERROR) as active_client:
        yield active_client


def pytest_make_parametrize_id(val, argname):
    """Archive bytes contain a timestamp, and xdist workers must collect identical test ids."""
    return argname if isinstance(val, bytes) else None
