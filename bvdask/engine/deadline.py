"""The time by which a plan's fits must end, and its record in the cells that it leaves unused."""

from time import monotonic
from typing import NamedTuple

_REASON_PREFIX = "not fitted within time_limit="


class Deadline(NamedTuple):
    time_limit: float
    """The study's option, in seconds."""
    end_time: float
    """On the monotonic clock."""

    def get_remaining_seconds(self) -> float:
        return self.end_time - monotonic()

    @property
    def reason(self) -> str:
        return f"{_REASON_PREFIX}{self.time_limit}"

    def excludes_cell(self, reason: str) -> bool:
        """Whether a cell's stored `reason` names this `time_limit` or a larger one."""
        limit = reason.removeprefix(_REASON_PREFIX)
        return limit != reason and float(limit) >= self.time_limit
