"""One writer at a time for a directory: a file lock on a disk, a renewed lease elsewhere."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import filelock

from bvdask.core.errors import UserError
from bvdask.core.redaction import redact
from bvdask.storage.directory import Directory

LOCK, WRITER = ".lock", ".writer"
HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 15.0


@dataclass(frozen=True)
class Lease:
    """The right to write to `directory`. Tasks can outlive a study, so they check this token."""

    directory: Directory
    token: str

    def is_held(self) -> bool:
        return _read_claim(self.directory).get("token") == self.token

    def confirm(self) -> None:
        """Raise `UserError` unless the lease is still held. Call it before writing."""
        if not self.is_held():
            raise UserError(
                f"the study's lock on {self.directory} cannot be seen from {socket.gethostname()}. "
                "Either that machine does not share the directory, or another study has taken it "
                "over."
            )


@contextmanager
def lock_directory(directory: Directory) -> Iterator[Lease]:
    """Lock `directory`, or refuse because a live study has. A dead study's lock is taken over."""
    lease = Lease(directory, uuid.uuid4().hex)
    claim = {"token": lease.token, "host": socket.gethostname(), "pid": os.getpid()}
    hold_lock = _hold_file_lock if directory.is_local else _hold_remote_lease
    with hold_lock(lease, json.dumps(claim).encode()):
        try:
            yield lease
        finally:
            with suppress(OSError, UserError):  # During an outage, the lease is left to expire.
                if lease.is_held():  # Otherwise the claim is a successor's.
                    directory.remove(WRITER)


def _read_claim(directory: Directory) -> dict[str, Any]:
    """The current writer's token, host and pid; empty if there is no writer."""
    try:
        content = directory.read(WRITER)
    except FileNotFoundError:
        return {}
    with suppress(ValueError):
        claim = json.loads(content or b"{}")  # A power failure can leave an empty file.
        if not content or (isinstance(claim, dict) and claim.keys() >= {"token", "host", "pid"}):
            return claim
    raise UserError(
        f"{directory / WRITER} was not written by bvdask, which needs that name for its lock. "
        "Move the file, or choose another output directory."
    )


def _create_busy_error(directory: Directory) -> UserError:
    claim = _read_claim(directory)
    process = f" (process {claim['pid']} on {claim['host']})" if claim else ""
    return UserError(
        f"another study{process} is writing to {directory}. "
        "Wait for it, or choose another output directory."
    )


@contextmanager
def _hold_file_lock(lease: Lease, claim: bytes) -> Iterator[None]:
    """The operating system releases this lock when its process dies. `LOCK` is never written."""
    directory = lease.directory
    if directory.is_file():
        raise UserError(f"{directory} is a file. Name a directory for the results.")
    _read_claim(directory)  # Refuses to replace a user's file.
    try:
        file_lock = filelock.FileLock(f"{directory.path}/{LOCK}").acquire(blocking=False)
    except filelock.Timeout:
        raise _create_busy_error(directory) from None
    with file_lock:
        directory.write(WRITER, claim)
        yield


def _read_heartbeat(directory: Directory) -> tuple[str | None, bytes | None]:
    """The current writer's token and its last heartbeat."""
    token = _read_claim(directory).get("token")
    with suppress(FileNotFoundError):
        return token, token and directory.read(f"{WRITER}-{token}")
    return token, None


def _acquire_remote_lease(lease: Lease, claim: bytes) -> None:
    directory = lease.directory
    previous_token, _ = current = previous = _read_heartbeat(directory)
    remaining_seconds = LEASE_SECONDS
    while previous_token and current == previous and remaining_seconds > 0:
        # Count only time in which writes succeed, since an outage also stalls the holder's.
        directory.write(f"{WRITER}-{lease.token}", claim)
        directory.remove(f"{WRITER}-{lease.token}")
        time.sleep(HEARTBEAT_SECONDS / 2)
        remaining_seconds -= HEARTBEAT_SECONDS / 2
        current = _read_heartbeat(directory)
    if current[0] and current != previous:
        raise FileExistsError
    if not previous_token and not directory.is_on_file_server:
        directory.fs.pipe_file(f"{directory.path}/{WRITER}", claim, mode="create")
        return
    # Fischer's mutual exclusion, as no exclusive write applies: of several claims, the last wins.
    directory.write(WRITER, claim)
    time.sleep(HEARTBEAT_SECONDS)
    if not lease.is_held():
        raise FileExistsError
    directory.remove(f"{WRITER}-{previous_token}")


@contextmanager
def _hold_remote_lease(lease: Lease, claim: bytes) -> Iterator[None]:
    """Remote storage has no locks, so a claim lasts for as long as its heartbeat keeps changing."""
    directory, is_finished = lease.directory, threading.Event()
    try:
        _acquire_remote_lease(lease, claim)
    except FileExistsError:
        raise _create_busy_error(directory) from None
    except UserError:
        raise
    except Exception as error:  # A study's first request; each file system has its own errors.
        raise UserError(
            f"cannot write to {directory} ({type(error).__name__}: {redact(str(error))}). "
            "Check the address and credentials."
        ) from None
    # A file of its own, so that a delayed heartbeat cannot overwrite a successor's claim.
    heartbeat_name = f"{WRITER}-{lease.token}"

    def send_heartbeats() -> None:
        while not is_finished.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # The next one retries; the study's own writes report.
                directory.write(heartbeat_name, uuid.uuid4().hex.encode())
        with suppress(Exception):
            directory.remove(heartbeat_name)

    thread = threading.Thread(target=send_heartbeats, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()
