import functools
import http.server
import os
import threading

import pytest

from bvdask.datasets import Source, catalogue, open_source


@pytest.fixture(autouse=True)
def _isolate_cache_and_archive(tmp_path, monkeypatch):
    """An empty cache. The mirror is a local directory, so no test can reach the real archive."""
    monkeypatch.setenv("BVDASK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(catalogue, "UPSTREAM", str(tmp_path / "no-upstream"))
    if not os.path.isdir(os.environ.get("BVDASK_MIRROR", "")):
        monkeypatch.setenv("BVDASK_MIRROR", str(tmp_path / "no-mirror"))


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and open it."""

    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_source(Source(path, **options))

    return read


@pytest.fixture
def server(tmp_path):
    """The address at which `tmp_path` is served."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http_server.server_port}"
        http_server.shutdown()
