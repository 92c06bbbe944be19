"""Submits each step as a task once its upstream has ended and its lane has room."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from prefect import allow_failure, tags
from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner

from ...core.errors import Stopped
from ...tasks.as_prefect import WAITING, Incomplete, as_task, error_of
from ...trial.attempt.attempt import Attempt
from ...trial.attempt.batches import Batches
from ...trial.attempt.lifecycle import GRACE, leave
from .lanes import Lane, Step
from .runners import placed

Future = PrefectFuture[Any]


class Scheduler:
    def __init__(self, attempt: Attempt, runner: TaskRunner[Any], steps: Sequence[Step]) -> None:
        self._attempt, self._runner = attempt, runner
        self._waiting: dict[Lane, deque[tuple[Step, Future | None]]] = defaultdict(deque)
        self._running: Counter[Lane] = Counter()
        self._ended: SimpleQueue[tuple[Step, Future]] = SimpleQueue()
        # Until these have answered only their own steps run, so that a wrong address costs nothing.
        self._unheard = set(attempt.terms.services)
        for step in steps:
            self._waiting[step.lane].append((step, None))

    def run(self, on_end: Callable[[Step], None], check: Callable[[], None]) -> None:
        """Raises what stopped the trial, once its tasks have saved what they paid for.

        `check` is polled, and stops the trial by raising.
        """
        errors: list[BaseException] = []
        batches, parked = Batches(self._attempt, check), []
        try:
            batches.collect()
            self._submit_what_fits()
            while self._running.total():
                step, future = self._next_ended(check=check)
                if error := _fatal_error(future):
                    errors.append(error)
                    self._attempt.guard.stop()
                if errors:
                    continue
                if future.state.name == WAITING:
                    parked.append(step)
                else:
                    # Later stages go first, so that few stores exist at a time.
                    for following in step.following:
                        lane = self._waiting[following.lane]
                        (lane.appendleft if following.lane == step.lane else lane.append)(
                            (following, future)
                        )
                    on_end(step)
                self._submit_what_fits()
                # Waiting until nothing else can run makes the batches few and large.
                if parked and not self._running.total():
                    batches.send_posted()
                    for step in parked:
                        self._waiting[step.lane].append((step, None))
                    parked.clear()
                    self._submit_what_fits()
        except BaseException:
            self._wind_down()
            raise
        if errors:
            # A task that only noticed the stop may have ended before the one that caused it.
            raise min(errors, key=lambda error: isinstance(error, Stopped))

    def _submit_what_fits(self) -> None:
        self._unheard -= {name for name in self._unheard if self._attempt.health.has_answered(name)}
        for lane, waiting in self._waiting.items():
            while waiting and self._running[lane] < lane.width and self._may_start(waiting[0][0]):
                self._submit(*waiting.popleft())
        if self._unheard and not self._running.total():
            self._unheard.clear()
            self._submit_what_fits()

    def _may_start(self, step: Step) -> bool:
        return not self._unheard or step.unit.system in self._unheard

    def _submit(self, step: Step, upstream: Future | None) -> None:
        unit = step.unit
        parameters = {"folder": str(self._attempt.folder.path), "attempt": self._attempt.id}
        after: Any = upstream and [allow_failure(upstream)]
        with tags(step.stage, unit.system), placed(self._attempt, unit):
            future = self._runner.submit(
                as_task(step.work), parameters | vars(unit), wait_for=after
            )
        self._running[step.lane] += 1
        future.add_done_callback(lambda _: self._ended.put((step, future)))

    def _next_ended(
        self, deadline: float = float("inf"), check: Callable[[], None] = lambda: None
    ) -> tuple[Step, Future]:
        # A short timeout, so that a signal which reached another thread is handled soon.
        while monotonic() < deadline:
            check()
            with suppress(Empty):
                step, future = self._ended.get(timeout=0.2)
                self._running[step.lane] -= 1
                return step, future
            if self._unheard and not self._attempt.guard.stopped:
                self._submit_what_fits()
        raise TimeoutError

    def _wind_down(self) -> None:
        """Ctrl-C, SIGTERM or Cancel: no new call, and a moment for the replies on their way."""
        self._attempt.guard.stop()
        deadline = monotonic() + GRACE
        try:
            with suppress(TimeoutError):
                while self._running.total():
                    self._next_ended(deadline)
        finally:
            leave(self._attempt)


def _fatal_error(future: Future) -> BaseException | None:
    future.wait()
    if future.state.is_completed():
        return None
    error = error_of(future.state) or Stopped(f"A task ended early: {future.state.message}")
    return None if isinstance(error, Incomplete) else error
