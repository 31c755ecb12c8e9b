"""Whether a study needs worker processes. It imports little, so that they can be started early."""

from collections.abc import Sequence

from bvdask.algorithms import Algorithm
from bvdask.core.traversal import is_library_estimator
from bvdask.study.options import StudyOptions


def needs_worker_processes(options: StudyOptions, algorithms: Sequence[Algorithm]) -> bool:
    """Only a worker can be held to a limit, or survive a crash in the user's own code."""
    # A callback in `params` is the user's code too.
    code = [options.params, *(algorithm.estimator for algorithm in algorithms)]
    has_limit = bool(options.memory_limit or options.fit_timeout)
    return has_limit or not all(map(is_library_estimator, code))
