"""A semaphore over a divisible resource, such as memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class CapacitySemaphore:
    """Threads wait until their reservations fit together. One that is alone always proceeds."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._reserved = 0

    @contextmanager
    def reserve(self, required: int, available: int) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(
                lambda: not self._reserved or self._reserved + required <= available
            )
            self._reserved += required
        try:
            yield
        finally:
            with self._condition:
                self._reserved -= required
                self._condition.notify_all()
