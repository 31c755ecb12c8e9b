import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bvdask import UserError
from bvdask.storage import Directory, lock

SUCCESSOR_CLAIM = b'{"token": "next", "host": "h", "pid": 1}'
on_object_store = pytest.mark.parametrize("directory", ["object_store"], indirect=True)


def assert_is_locked(directory):
    with (
        pytest.raises(UserError, match=r"another study \(process \d+"),
        lock.lock_directory(directory),
    ):
        pass


def test_a_directory_has_one_writer(directory):
    with lock.lock_directory(directory) as lease:
        assert_is_locked(directory)
        assert lease.is_held()
    assert not lease.is_held()
    assert directory.list_names() in ([], [lock.LOCK])


def test_a_dead_writers_claim_is_taken_over(directory, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    directory.write(lock.WRITER, b'{"token": "dead", "host": "h", "pid": 1, "beat": 4}')
    with lock.lock_directory(directory) as lease:
        assert lease.is_held()
        with pytest.raises(UserError, match="taken it over"):
            lock.Lease(directory, "dead").confirm()


def test_a_displaced_writer_leaves_its_successor_alone(directory):
    with lock.lock_directory(directory):
        directory.write(lock.WRITER, SUCCESSOR_CLAIM)
    assert lock.Lease(directory, "next").is_held()


@pytest.mark.parametrize("directory", ["ftp", "sftp"], indirect=True)
def test_one_of_two_simultaneous_claims_wins(directory, monkeypatch):
    barrier, write = threading.Barrier(2, timeout=60), Directory.write

    def write_claims_together(self, name, content):
        if name != lock.WRITER:
            return write(self, name, content)
        barrier.wait()  # Both have found the directory free.
        write(self, name, content)
        barrier.wait()

    def try_lock(_):
        try:
            with lock.lock_directory(directory):
                return "acquired"
        except UserError as error:
            return str(error)[:13]

    monkeypatch.setattr(Directory, "write", write_claims_together)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(try_lock, range(2))) == ["acquired", "another study"]


@on_object_store
def test_the_heartbeat_survives_an_outage_that_raises_no_os_error(directory, monkeypatch):
    failures = threading.Semaphore(0)

    def fail(*arguments, **options):
        failures.release()
        raise RuntimeError("could not connect to the endpoint")

    with lock.lock_directory(directory) as lease:
        with monkeypatch.context() as outage:
            outage.setattr(type(directory.fs), "pipe_file", fail)
            outage.setattr(type(directory.fs), "cat_file", fail)
            assert all(failures.acquire(timeout=60) for _ in range(3))
        assert_is_locked(directory)
        lease.confirm()


@on_object_store
def test_no_lease_expires_while_the_storage_only_serves_reads(directory, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.05)
    directory.write(lock.WRITER, SUCCESSOR_CLAIM)
    write = Directory.write

    def write_after_outage(*arguments):
        """The holder's stalled heartbeat completes when this write does."""
        write(directory, f"{lock.WRITER}-next", b"heartbeat")
        write(*arguments)

    monkeypatch.setattr(Directory, "write", write_after_outage)
    assert_is_locked(directory)
    assert directory.list_names() == [lock.WRITER, f"{lock.WRITER}-next"]


@on_object_store
def test_a_delayed_heartbeat_does_not_win_back_a_lost_lease(directory, monkeypatch):
    is_delayed, is_resumed, write = threading.Event(), threading.Event(), Directory.write

    def write_late(*arguments):
        is_delayed.set()
        is_resumed.wait(60)
        write(*arguments)

    with lock.lock_directory(directory) as lease:
        monkeypatch.setattr(Directory, "write", write_late)
        assert is_delayed.wait(60)
        write(directory, lock.WRITER, SUCCESSOR_CLAIM)
        is_resumed.set()
    assert directory.read(lock.WRITER) == SUCCESSOR_CLAIM
    with pytest.raises(UserError, match="taken it over"):
        lease.confirm()


@pytest.mark.parametrize("directory", ["disk", "object_store"], indirect=True)
@pytest.mark.parametrize("content", [b"notes", b"[1]", b'{"token": "mine"}', b"\xff"])
def test_a_users_files_with_the_locks_names_are_kept(directory, content):
    directory.write(lock.LOCK, content)
    with lock.lock_directory(directory):
        pass
    directory.write(lock.WRITER, content)
    with pytest.raises(UserError, match="not written by bvdask"), lock.lock_directory(directory):
        pass
    assert directory.read(lock.LOCK) == directory.read(lock.WRITER) == content
