"""What a study changes on an existing Dask scheduler, until it ends or its client disconnects.

The dispatcher submits one task a thread, so an adaptive cluster would never see a queue. And a fit
that holds the GIL stops its worker's heartbeats, which `worker-ttl` would take for a crash.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import dask
from dask.utils import parse_timedelta
from distributed import Scheduler, SchedulerPlugin
from distributed.metrics import time
from tornado.ioloop import PeriodicCallback

_PLUGIN_NAME = "bvdask-studies"
_DEMAND_HANDLER = "bvdask_report_demand"


@dataclass
class _AttachedStudy:
    client_id: str
    may_hold_gil: bool
    task_count: int = 0
    seconds: float = 0.0


class StudyPlugin(SchedulerPlugin):
    """One serves all studies on a scheduler, and removes itself with the last."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.studies: dict[str, _AttachedStudy] = {}
        self._scheduler = scheduler
        self._get_original_target = scheduler.adaptive_target
        self._set_target_function(self.compute_adaptive_target)
        scheduler.handlers[_DEMAND_HANDLER] = self.record_demand
        scheduler.add_plugin(self, name=_PLUGIN_NAME)
        if scheduler.worker_ttl:
            refresher = PeriodicCallback(self.refresh_busy_workers, scheduler.worker_ttl * 1000 / 4)
            scheduler.periodic_callbacks[_PLUGIN_NAME] = refresher
            refresher.start()

    def record_demand(self, study_id: str, task_count: int, seconds: float) -> None:
        if study := self.studies.get(study_id):
            study.task_count, study.seconds = task_count, seconds

    def compute_adaptive_target(self, target_duration: float | None = None) -> int:
        """Dask's rule, applied to the queue: the workers that finish it in `target_duration`."""
        duration = parse_timedelta(
            target_duration or dask.config.get("distributed.adaptive.target-duration")
        )
        worker_count = 1  # Until one has started, their size is unknown and nothing is planned.
        if workers := self._scheduler.workers.values():
            studies = self.studies.values()
            thread_count = sum(min(each.task_count, each.seconds / duration) for each in studies)
            worker_count = math.ceil(thread_count / fmean(each.nthreads for each in workers))
        return max(self._get_original_target(target_duration), worker_count, 1)

    def refresh_busy_workers(self) -> None:
        """A worker that really dies is still noticed, when its connection closes or times out."""
        for study in self.studies.values():
            if study.may_hold_gil:
                for task in self._scheduler.clients[study.client_id].wants_what:
                    if task.processing_on:
                        task.processing_on.last_seen = time()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for study_id, study in list(self.studies.items()):
            if study.client_id == client:
                self.remove_study(study_id)

    def remove_study(self, study_id: str) -> None:
        self.studies.pop(study_id, None)
        if not self.studies:
            scheduler = self._scheduler
            self._set_target_function(self._get_original_target)
            del scheduler.handlers[_DEMAND_HANDLER]
            scheduler.remove_plugin(_PLUGIN_NAME)
            if scheduler.worker_ttl:
                scheduler.periodic_callbacks.pop(_PLUGIN_NAME).stop()

    def _set_target_function(self, function: Callable[..., int]) -> None:
        """`Adaptive` calls the handler, and the Kubernetes operator's HTTP route the method."""
        self._scheduler.handlers["adaptive_target"] = function
        vars(self._scheduler)["adaptive_target"] = function
        self._scheduler._get_handler_cache.clear()


def attach_study(
    study_id: str, client_id: str, may_hold_gil: bool, dask_scheduler: Scheduler
) -> None:
    plugin = dask_scheduler.plugins.get(_PLUGIN_NAME) or StudyPlugin(dask_scheduler)
    assert isinstance(plugin, StudyPlugin)
    plugin.studies[study_id] = _AttachedStudy(client_id, may_hold_gil)


def detach_study(study_id: str, dask_scheduler: Scheduler) -> None:
    if isinstance(plugin := dask_scheduler.plugins.get(_PLUGIN_NAME), StudyPlugin):
        plugin.remove_study(study_id)
