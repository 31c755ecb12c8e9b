from contextlib import nullcontext

import fsspec
import pytest

from bvdask.storage import Directory, lock
from tests.storage.servers import serve_ftp, serve_sftp

SERVERS = {
    "disk": nullcontext,
    "object_store": lambda root: nullcontext(f"memory://{root}"),
    "ftp": serve_ftp,
    "sftp": serve_sftp,
}


@pytest.fixture(params=SERVERS)
def directory(request, tmp_path, monkeypatch):
    """A directory on each kind of storage. Neither it nor its parent exists yet."""
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.02)
    # Keep paramiko away from the developer's SSH agent, keys and known hosts.
    options = {"allow_agent": False, "look_for_keys": False, "known_hosts": tmp_path / "hosts"}
    monkeypatch.setitem(fsspec.config.conf, "sftp", options)
    with SERVERS[request.param](tmp_path) as root:
        yield Directory.from_location(f"{root}/parent/out")
