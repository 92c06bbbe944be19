"""Where an attempt's tasks run: in threads of this process, or on a Dask cluster."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from ...core.digest import digest
from ...core.errors import InputError, needs_extra
from ...tasks import side_processes
from ...trial.attempt.attempt import Attempt
from ...trial.attempt.lifecycle import share
from ...trial.folder.layout import Unit

LOCAL_WORKERS = 2
LOCAL_THREADS = 16
CONNECT_SECONDS = 20
# The lanes bound the threads in use; this only has to be larger than their sum.
MOST_THREADS = 4096


@contextmanager
def task_runner(attempt: Attempt) -> Iterator[TaskRunner[Any]]:
    if attempt.spec.dask is None:
        side_processes.start(attempt)
        with ThreadPoolTaskRunner[Any](max_workers=MOST_THREADS) as threads:
            yield threads
        # Aggregation comes next, and needs the memory.
        side_processes.stop(attempt)
    else:
        with _dask(attempt, attempt.spec.dask) as cluster:
            yield cluster


@contextmanager
def _dask(attempt: Attempt, address: str) -> Iterator[TaskRunner[Any]]:
    try:
        from dask.base import annotate
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise needs_extra("--dask", "dask") from None
    client_kwargs = {"timeout": CONNECT_SECONDS}
    if address == "local":
        cluster = {
            "n_workers": LOCAL_WORKERS,
            "threads_per_worker": LOCAL_THREADS,
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "silence_logs": "CRITICAL",
        }
        runner = DaskTaskRunner(cluster_kwargs=cluster, client_kwargs=client_kwargs)
    else:
        runner = DaskTaskRunner(address=address, client_kwargs=client_kwargs)
    with ExitStack() as stack:
        try:
            client = stack.enter_context(runner).client
            client.wait_for_workers(LOCAL_WORKERS if address == "local" else 1, CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask worker answers at {address}: {error}") from None
        workers = list(client.nthreads())
        for worker, fault in client.run(_stop_profiler, workers=workers, on_error="return").items():
            if fault is not None:
                raise InputError(f"The Dask worker at {worker} cannot run memtrial: {fault}")
        share(attempt, workers)
        # A worker that joins later has no share of the provider limits, so it gets no task.
        with annotate(workers=workers):
            yield runner


def placed(attempt: Attempt, unit: Unit) -> AbstractContextManager[object]:
    """On Dask, a task that is submitted in here goes to the worker that holds its stores."""
    workers = attempt.terms.workers
    if not workers or unit.system not in attempt.terms.in_memory:
        return nullcontext()
    from dask.base import annotate

    return annotate(workers=[workers[int(digest(unit.run, unit.group), 16) % len(workers)]])


def _stop_profiler(dask_worker: Any) -> None:
    """Dask's profiler calls `sys._current_frames`, which can deadlock a worker on Python 3.11."""
    profiler = dask_worker.periodic_callbacks.get("profile")
    if profiler and sys.version_info < (3, 12):
        profiler.stop()
