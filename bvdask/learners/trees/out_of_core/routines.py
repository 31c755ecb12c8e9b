"""Run a recursive algorithm, written as generators, in as few parallel rounds as possible."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

type Routine[T] = Generator[Sequence[Any], Any, T]
"""Yields lists of steps, and receives their results. A step is a task, or another routine."""


_LONG_TASK_ROW_COST = 32
"""Growing a subtree takes about this many times as long, for each row, as a pass over it."""


class RowTask(NamedTuple):
    """A picklable call. A long one waits until no short one is ready, to keep rounds balanced."""

    run: Callable[[], Any]
    row_count: int
    is_long: bool = False

    @property
    def cost(self) -> int:
        return self.row_count * (_LONG_TASK_ROW_COST if self.is_long else 1)


@dataclass
class _RoutineState:
    routine: Routine[Any]
    parent: _RoutineState | None = None
    index: int = 0  # among its parent's steps
    results: Any = None
    pending_count: int = 0


class _PendingTask(NamedTuple):
    state: _RoutineState
    step_index: int
    task: RowTask


@dataclass
class _RoutineQueue:
    ready: list[_RoutineState]
    short_tasks: list[_PendingTask] = field(default_factory=list)
    long_tasks: list[_PendingTask] = field(default_factory=list)

    def add_steps(self, state: _RoutineState, steps: Sequence[Any]) -> None:
        state.results, state.pending_count = [None] * len(steps), len(steps)
        if not steps:
            self.ready.append(state)
        for index, step in enumerate(steps):
            if isinstance(step, Generator):
                self.ready.append(_RoutineState(step, state, index))
            else:
                tasks = self.long_tasks if step.is_long else self.short_tasks
                tasks.append(_PendingTask(state, index, step))

    def set_result(self, state: _RoutineState, index: int, result: Any) -> None:
        state.results[index] = result
        state.pending_count -= 1
        if not state.pending_count:
            self.ready.append(state)

    def pop_round(self) -> list[_PendingTask]:
        tasks = self.short_tasks or self.long_tasks
        costliest_first = sorted(tasks, key=lambda pending: -pending.task.cost)
        tasks.clear()
        return costliest_first


def _group_tasks(tasks: Sequence[RowTask], max_cost: int) -> list[list[Callable[[], Any]]]:
    groups: list[list[Callable[[], Any]]] = []
    cost = 0
    for task in tasks:
        cost += task.cost
        if cost > max_cost or not groups:
            groups.append([])
            cost = task.cost
        groups[-1].append(task.run)
    return groups


def _run_group(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    return [call() for call in calls]


def run_routine[T](
    routine: Routine[T],
    map_tasks: Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]],
    group_cost: int,
) -> T:
    """Return the routine's result. Nesting uses no call stack, so its depth has no limit.

    Tasks that together cost at most `group_cost` are sent as one, which saves their overhead.
    """
    queue = _RoutineQueue([_RoutineState(routine)])
    while True:
        while queue.ready:
            state = queue.ready.pop()
            try:
                queue.add_steps(state, state.routine.send(state.results))
            except StopIteration as stop:
                if state.parent is None:
                    return stop.value
                queue.set_result(state.parent, state.index, stop.value)
        tasks = queue.pop_round()
        groups = _group_tasks([pending.task for pending in tasks], group_cost)
        results = chain.from_iterable(map_tasks(_run_group, groups))
        for (state, index, _), result in zip(tasks, results, strict=True):
            queue.set_result(state, index, result)
