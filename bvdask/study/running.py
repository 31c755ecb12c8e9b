"""Running a study to its end: lock, read, plan, fit, and write the statistics and outputs."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import xarray as xr

from bvdask import dashboard, stats
from bvdask.cube.reader import (
    MAX_IN_MEMORY_BYTES,
    attach_references,
    build_cube,
    estimate_loaded_bytes,
)
from bvdask.engine.execute import execute_plans
from bvdask.engine.plan import DatasetPlan
from bvdask.engine.progress import ProgressReporter
from bvdask.storage import Directory
from bvdask.storage.lock import lock_directory
from bvdask.study.allocation import execute_study_plans
from bvdask.study.executors import create_cluster_executor, select_executor
from bvdask.study.planning import Study, build_plans, build_requests, check_report_outputs

if TYPE_CHECKING:
    from bvdask.stats import Analysis


class StudyResults(NamedTuple):
    cubes: dict[str, xr.Dataset]
    """Only the runs, algorithms and sizes that the study names."""
    text: str = ""
    """What the terminal shows."""
    analysis: Analysis | None = None
    """The analysis of a study with references that wrote a report."""


def run_study(study: Study, report: bool = True) -> StudyResults:
    """A study of one dataset with references may have no algorithm, and then takes the best."""
    # These checks need no lock, so a study that they refuse creates no directory.
    cluster, requests = create_cluster_executor(study), build_requests(study)
    if report:
        check_report_outputs(study)
    if study.options.references:
        from bvdask.study import references

        if study.checks is None:
            requests = [references.add_checks(study, *request) for request in requests]
    with lock_directory(study.out) as lease, cluster, closing(ProgressReporter()) as progress:
        plans = build_plans(study, requests)
        tracker = dashboard.StudyTracker(plans)
        cluster.client_contexts.append(
            lambda client: dashboard.publish_study(client, tracker, study.metrics, cluster.is_local)
        )
        executor = select_executor(study, plans, cluster)
        callbacks = [progress, tracker]
        execute = partial(execute_plans, executor=executor, lease=lease, callbacks=callbacks)
        if not study.algorithms:
            plans = [references.plan_best_reference(study, plans[0], execute)]
        execute_study_plans(
            study, plans, execute, partial(_build_study_cube, study, in_memory=True)
        )
        in_memory = _is_loadable(plans) and (cluster.is_local if report else not cluster.is_started)
        cubes = {plan.name: _build_study_cube(study, plan, in_memory) for plan in plans}
        for plan in plans if study.options.references else ():
            references.fit_references(study, plan, cubes[plan.name], execute)
            attach_references(cubes[plan.name], plan.cube.directory, plan.cube.manifest, in_memory)
        progress.close()
        if not report:
            return StudyResults(cubes)
        import dask

        lease.confirm()
        renderer = cluster.client.get_executor(pure=False) if cluster.is_started else None
        # NumPy releases the GIL, so on one machine threads compute statistics with nothing to send.
        scheduler = cluster.client if executor is cluster and not cluster.is_local else "threads"
        with dask.config.set(scheduler=scheduler, num_workers=study.options.workers):
            analysis = stats.analyse(cubes) if study.options.references else None
            text = write_results(
                cubes, study.out, study.paper, analysis=analysis, executor=renderer
            )
        return StudyResults(cubes, text, analysis)


def _is_loadable(plans: Sequence[DatasetPlan]) -> bool:
    """Whether the cubes are small enough together for statistics without Dask's graphs."""
    byte_counts = (estimate_loaded_bytes(plan.cube.manifest, plan.cube.statuses) for plan in plans)
    return sum(byte_counts) <= MAX_IN_MEMORY_BYTES


def _build_study_cube(study: Study, plan: DatasetPlan, in_memory: bool) -> xr.Dataset:
    names = [algorithm.name for algorithm in plan.algorithms.values()]
    writer = plan.cube
    cube = build_cube(
        writer.manifest, writer.statuses, plan.run_count, names, plan.sizes, in_memory
    )
    if study.metrics:  # The attributes cannot hold a metric of the user's own.
        cube.encoding["scoring"] = study.metrics
    return cube


def write_results(
    cubes: Mapping[str, xr.Dataset],
    out: Directory,
    paper: str | None,
    scoring: Any = None,
    analysis: Analysis | None = None,
    **options: Any,
) -> str:
    """Write the tables, figures and report, and return what the terminal shows."""
    from bvdask.report import terminal_text, write_outputs

    analysis = analysis or stats.analyse(cubes, scoring)
    texts = [terminal_text(analysis, cubes)]
    if paper:
        texts.append(import_module(f"bvdask.papers.{paper}").write(cubes, analysis, out))
    write_outputs(cubes, analysis, out, **options)
    return "\n\n".join(filter(None, texts))
