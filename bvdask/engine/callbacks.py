"""The events through which the dispatcher reports a study's progress."""

from collections.abc import Mapping, Sequence

from bvdask.engine.job import CellKey
from bvdask.engine.plan import DatasetPlan


class Callback:
    """A listener overrides the events that it needs. One study may start and end several times."""

    def on_start(self, cells: Sequence[CellKey], plans: Sequence[DatasetPlan]) -> None:
        """These cells are about to be fitted, for these plans' cubes."""

    def on_running(self, start_times: Mapping[CellKey, float]) -> None:
        """The running cells, each with `time.monotonic()` at the submission of its job."""

    def on_cells_done(self, cells: Sequence[CellKey], seconds: float) -> None:
        """These cells are stored, and took this long to fit and predict."""

    def on_cell_failed(self, cell: CellKey, reason: str) -> None:
        """A cell has failed, and is not tried again in this call."""

    def on_cells_skipped(self, cells: Sequence[CellKey], reason: str) -> None:
        """These cells were planned, but `time_limit` or `fit_timeout` excludes them."""

    def on_estimate(self, remaining_seconds: float, worker_count: int) -> None:
        """The work that remains, summed over threads. Sent after each job, and once a second."""

    def on_end(self) -> None:
        """The dispatcher has stopped, whether or not all cells were fitted."""
