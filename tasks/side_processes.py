"""Stages that only compute run in other processes, so that they share no interpreter with calls.

A Prefect task hands its work over and waits. The process joins the attempt as a Dask worker does.
`multiprocessing` is not used, because it would run the user's script again in each process.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from typing import Any

from ..core.computing import seldom_collecting
from ..core.errors import MemtrialError, Stopped
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.lifecycle import join, publish_terms
from ..trial.folder.layout import Unit
from ..trial.status import MODEL_STAGES
from .outcome import Outcome, Work

# A smaller trial is done before a process has started.
FEWEST_ROWS = 1500
MOST_PROCESSES = 4
_running: dict[str, "_Processes"] = {}
_starting = threading.Lock()


def start(attempt: Attempt) -> None:
    """Start the attempt's processes, if it has enough work for them and they are not running."""
    with _starting:
        if attempt.id not in _running and _is_worth_it(attempt):
            publish_terms(attempt)
            # The calls keep a core of their own.
            cores = (os.cpu_count() or 1) - bool(attempt.metadata.models)
            _running[attempt.id] = _Processes(max(1, min(cores, MOST_PROCESSES)))
            attempt.on_leaving.append(lambda: stop(attempt))


def stop(attempt: Attempt) -> None:
    if processes := _running.pop(attempt.id, None):
        processes.close()


def perform(work: Work, attempt: Attempt, unit: Unit, again: bool) -> Outcome:
    """Do a stage's work: in another process if there is one for it, and otherwise here."""
    if (processes := _running.get(attempt.id)) and _only_computes(attempt, work.__name__, unit):
        return processes.perform(work, attempt, unit, again)
    return work(attempt, unit, again)


def _is_worth_it(attempt: Attempt) -> bool:
    checklist, rows = attempt.checklist, 0
    if attempt.spec.dask or attempt.metadata.kind != "benchmark":
        return False
    for unit in checklist.units():
        if _only_computes(attempt, "retrieve", unit) or _only_computes(attempt, "answer", unit):
            rows += sum(map(len, checklist.searches_left(unit).values()))
        if rows >= FEWEST_ROWS:
            return True
    return False


def _only_computes(attempt: Attempt, stage: str, unit: Unit) -> bool:
    for name, (_, role) in MODEL_STAGES.items():
        if name == stage:
            return role not in attempt.metadata.models
    return all(tier.system in attempt.terms.computing for tier in attempt.checklist.tiers(unit))


class _Processes:
    def __init__(self, count: int) -> None:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        options["env"] = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        # In a group of their own, Ctrl-C reaches them only as the attempt's stop.
        self._all = [subprocess.Popen(command, process_group=0, **options) for _ in range(count)]
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        for process in self._all:
            self._idle.put(process)

    def perform(self, work: Work, attempt: Attempt, unit: Unit, again: bool) -> Outcome:
        process = self._idle.get()
        assert process.stdin and process.stdout
        try:
            attempt.guard.check_running()
            pickle.dump((work, str(attempt.folder.path), attempt.id, unit, again), process.stdin)
            process.stdin.flush()
            result: Outcome | Exception = pickle.load(process.stdout)
        except (EOFError, ValueError, BrokenPipeError, pickle.UnpicklingError):
            raise Stopped(
                f"The process that was working on {unit.system} died, perhaps for want of memory. "
                "What is written is safe: resume."
            ) from None
        finally:
            self._idle.put(process)
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        for process in self._all:
            process.kill()
            with suppress(BrokenPipeError), process:
                pass


def serve() -> None:
    """Do the work that arrives on standard input, until the process that sends it is gone."""
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    if hasattr(os, "nice"):
        # The calls come first where cores are few.
        os.nice(5)
    # These load while Prefect starts.
    for module in (".answer", ".ingest", ".judge", ".retrieve", "bm25s", "nltk.stem"):
        import_module(module, __package__)
    with seldom_collecting(), suppress(EOFError, BrokenPipeError):
        while True:
            work, folder, attempt, unit, again = pickle.load(sys.stdin.buffer)
            try:
                result = work(join(folder, attempt), unit, again)
            except (MemtrialError, OSError) as error:
                result = error
            except Exception:
                result = RuntimeError(traceback.format_exc())
            pickle.dump(result, replies)
            replies.flush()
