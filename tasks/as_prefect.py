"""A stage as a Prefect task. The shard is the cache, so Prefect itself keeps no result."""

import logging
from functools import cache
from typing import Any

from prefect import State, Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from prefect.states import Completed, Failed

from ..core.errors import MemtrialError, Stopped
from ..core.settings import redact
from ..trial.attempt.calls.outbox import WaitsForBatch
from ..trial.attempt.lifecycle import join
from ..trial.folder.layout import Unit
from .outcome import Work
from .side_processes import perform

RETRY_DELAY = 1
# The state of a task that is to run again once the next batch has ended.
WAITING = "Waiting"
_quiet_tasks: set[str] = set()


class Incomplete(Exception):
    """The task wrote its shard with failure rows. The trial goes on."""


def error_of(state: State[Any]) -> BaseException | None:
    """The exception that a task or flow run ended with. A failed gate has none."""
    has_data = state.is_final() and state.data is not None
    result = state.result(raise_on_failure=False) if has_data else None
    return result if isinstance(result, BaseException) else None


def quieten(name: str) -> None:
    """Keep Prefect's own lines about these tasks out of the log, but for unexpected errors."""
    _quiet_tasks.add(name)
    logging.getLogger("prefect.task_runs").addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    if record.module != "task_engine" or getattr(record, "task_name", None) not in _quiet_tasks:
        return True
    error = record.exc_info[1] if record.exc_info else None
    return isinstance(error, Exception) and not isinstance(error, Incomplete)


def _worth_retrying(_task: object, _run: object, state: State[Any]) -> bool:
    return isinstance(state.data, Incomplete)


@cache
def as_task(work: Work) -> Task[..., State[Any]]:
    stage = work.__name__

    def name() -> str:
        unit = task_run.get_parameters()
        parts = (stage, unit["system"], unit["group"], unit["budget"], f"run {unit['run']}")
        return " ".join(str(part) for part in parts if part is not None)

    @task(
        name=stage,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=1,
        retry_delay_seconds=RETRY_DELAY,
        retry_condition_fn=_worth_retrying,
    )
    def run_stage(
        folder: str, attempt: str, system: str, run: int, group: str, budget: int | None
    ) -> State[Any]:
        # Here, because the task may run in another process.
        quieten(stage)
        again = task_run.get_run_count() > 1
        try:
            joined = join(folder, attempt)
            joined.guard.check_running()
            outcome = perform(work, joined, Unit(system, run, group, budget), again)
        except WaitsForBatch:
            return Completed(name=WAITING, message="Its calls wait for a batch.")
        except MemtrialError as error:
            return Failed(message=str(error), data=error)
        except OSError as error:
            stop = Stopped(f"{redact(str(error))}. What is written is safe: mend this and resume.")
            return Failed(message=str(stop), data=stop)
        if outcome.retry and not again:
            raise Incomplete(outcome.failure)
        if outcome.failure:
            if again:
                get_run_logger().warning("%s", outcome.failure)
            return Failed(message=outcome.failure, data=Incomplete(outcome.failure))
        return Completed(name="Cached" if outcome.cached else "Completed")

    return run_stage
