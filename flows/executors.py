"""Steps as Prefect tasks, in threads of this process or on a Dask cluster.

The shard is the cache, so Prefect itself keeps no result.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, get_args

from prefect import State, Task, allow_failure, get_run_logger, tags, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.runtime import task_run
from prefect.states import Completed, Failed
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from ..core.digest import digest
from ..core.errors import InputError, MemtrialError, Stopped, needs_extra
from ..core.host import HostChanges
from ..core.remedy import Option, Resume
from ..core.rows import StageName
from ..core.settings import redact
from ..tasks import side_processes
from ..tasks.scheduler import Executor
from ..tasks.steps import Step
from ..trial.attempt.attempt import Attempt, join
from ..trial.attempt.batches import WaitsForBatch
from ..trial.folder.folder import Unit
from ..trial.stage import STAGES, Stage

RETRY_DELAY = 1
# The state of a task that is to run again once the next batch has ended.
WAITING = "Waiting"
OWN_TASKS = (*get_args(StageName), "write")
LOCAL_WORKERS = 2
LOCAL_CLUSTER = {
    "n_workers": LOCAL_WORKERS,
    "threads_per_worker": 16,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": "CRITICAL",
    # It lets Prefect start in a worker beside a .env that is not UTF-8.
    "preload": ["memtrial.deployments.server"],
}
CONNECT_SECONDS = 20
# The lanes bound the threads in use; this only has to be larger than their sum.
MOST_THREADS = 4096
# A task gets only names. This gives it the attempt, from the folder's path and the attempt's id.
FindAttempt = Callable[[str, str], Attempt]


class Incomplete(Exception):
    """The task wrote its shard with failure rows. The trial goes on."""


def error_of(state: State[Any]) -> BaseException | None:
    """The exception that a task or flow run ended with. A failed gate has none."""
    has_data = state.is_final() and state.data is not None
    result = state.result(raise_on_failure=False) if has_data else None
    return result if isinstance(result, BaseException) else None


def error_of_task(future: PrefectFuture[Any]) -> BaseException | None:
    """What the scheduler needs to know of a task that has ended."""
    future.wait()
    if (state := future.state).is_completed():
        return WaitsForBatch() if state.name == WAITING else None
    error = error_of(state) or Stopped(f"A task ended early: {state.message}")
    return None if isinstance(error, Incomplete) else error


def stopping_all(error: MemtrialError | OSError) -> State[Any]:
    """The state of a task whose error stops the others."""
    if isinstance(error, OSError):
        cause = f"{redact(str(error))}. What is written is safe: mend this and "
        error = Stopped(cause, Resume("resume"), ".")
    return Failed(message=str(error), data=error)


@contextmanager
def stage_executor(attempt: Attempt) -> Iterator[Executor[Step]]:
    """Runs the attempt's steps as tasks, in threads or on Dask as its spec says."""
    address = attempt.spec.dask
    find: FindAttempt = (lambda *_: attempt) if address is None else _join_on_dask_worker
    tasks = {stage: _as_task(stage, find) for stage in STAGES[attempt.metadata.kind]}

    def submit(step: Step, upstream: PrefectFuture[Any] | None) -> object:
        parameters = {"folder": str(attempt.folder.path), "attempt": attempt.id} | vars(step.unit)
        after: Any = upstream and [allow_failure(upstream)]
        with tags(step.stage.name, step.unit.system), _placed(attempt, step.unit):
            return runner.submit(tasks[step.stage], parameters, wait_for=after)

    side_processes.start(attempt)
    with thread_runner() if address is None else _dask_runner(attempt, address) as runner:
        yield Executor(submit, error_of_task)
    # Aggregation comes next, and needs the memory.
    attempt.end_side_processes()


def _as_task(stage: Stage, find: FindAttempt) -> Task[..., State[Any]]:
    # An import in the midst of the tasks would be timed as some system's latency.
    stage.load_work()

    def name() -> str:
        unit = task_run.get_parameters()
        parts = (stage.name, unit["system"], unit["group"], unit["budget"], f"run {unit['run']}")
        return " ".join(str(part) for part in parts if part is not None)

    @task(
        name=stage.name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=1,
        retry_delay_seconds=RETRY_DELAY,
        retry_condition_fn=lambda _task, _run, state: isinstance(state.data, Incomplete),
    )
    def run_stage(
        folder: str, attempt: str, system: str, run: int, group: str, budget: int | None
    ) -> State[Any]:
        step = Step(stage, Unit(system, run, group, budget))
        is_second_try = task_run.get_run_count() > 1
        try:
            outcome = side_processes.perform(step, find(folder, attempt), is_second_try)
        except WaitsForBatch:
            return Completed(name=WAITING, message="Its calls wait for a batch.")
        except (MemtrialError, OSError) as error:
            return stopping_all(error)
        if outcome.retry and not is_second_try:
            raise Incomplete(outcome.failure)
        if outcome.failure:
            if is_second_try:
                get_run_logger().warning("%s", outcome.failure)
            return Failed(message=outcome.failure, data=Incomplete(outcome.failure))
        return Completed(name="Cached" if outcome.cached else "Completed")

    return run_stage


def _is_news(record: logging.LogRecord) -> bool:
    """Of Prefect's own lines about our tasks, only an unexpected error is worth logging."""
    if record.module != "task_engine" or getattr(record, "task_name", None) not in OWN_TASKS:
        return True
    error = record.exc_info[1] if record.exc_info else None
    return isinstance(error, Exception) and not isinstance(error, Incomplete)


@contextmanager
def thread_runner() -> Iterator[TaskRunner[Any]]:
    # A filter of its own, so that removing it leaves that of a trial on another thread.
    log, only_news = logging.getLogger("prefect.task_runs"), partial(_is_news)
    log.addFilter(only_news)
    try:
        with ThreadPoolTaskRunner[Any](max_workers=MOST_THREADS) as threads:
            yield threads
    finally:
        log.removeFilter(only_news)


@contextmanager
def _dask_runner(attempt: Attempt, address: str) -> Iterator[TaskRunner[Any]]:
    try:
        from dask.base import annotate
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise needs_extra(Option("--dask"), "dask") from None
    where: dict[str, Any] = {"address": address}
    with ExitStack() as stack:
        if address == "local":
            where = {"cluster_kwargs": LOCAL_CLUSTER}
            stack.enter_context(_variables_of_local_cluster())
        runner = DaskTaskRunner(**where, client_kwargs={"timeout": CONNECT_SECONDS})
        try:
            client = stack.enter_context(runner).client
            client.wait_for_workers(LOCAL_WORKERS if address == "local" else 1, CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask worker answers at {address}: {error}") from None
        workers = list(client.nthreads())
        faults = client.run(_set_up_dask_worker, workers=workers, on_error="return")
        for worker, fault in faults.items():
            if fault is not None:
                raise InputError(f"The Dask worker at {worker} cannot run memtrial: {fault}")
        attempt.let_others_join(workers)
        # A worker that joins later has no share of the provider limits, so it gets no task.
        with annotate(workers=workers):
            yield runner


def _placed(attempt: Attempt, unit: Unit) -> AbstractContextManager[object]:
    """On Dask, a task that is submitted in here goes to the worker that holds its stores."""
    workers = attempt.terms.workers
    if not workers or unit.system not in attempt.terms.in_memory:
        return nullcontext()
    from dask.base import annotate

    return annotate(workers=[workers[int(digest(unit.run, unit.group), 16) % len(workers)]])


def _variables_of_local_cluster() -> HostChanges:
    """Dask would set these in this process, for its workers to inherit, and leave them there."""
    from dask.config import get

    values = {"PYTHONHASHSEED": 6640} | get("distributed.nanny.pre-spawn-environ")
    return HostChanges({k: os.environ.get(k, str(v)) for k, v in values.items() if v is not None})


def _set_up_dask_worker(dask_worker: Any) -> None:
    logging.getLogger("prefect.task_runs").addFilter(_is_news)
    # Dask's profiler calls `sys._current_frames`, which can deadlock a worker on Python 3.11.
    profiler = dask_worker.periodic_callbacks.get("profile")
    if profiler and sys.version_info < (3, 12):
        profiler.stop()


def _join_on_dask_worker(folder: str, id: str) -> Attempt:
    from distributed import get_worker

    return join(get_worker(), folder, id)
