"""Beginning an attempt, joining it from any process, and ending it."""

import shutil
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from ...core.errors import InputError, Stopped
from ...core.rows import CallRow
from ...scoring.pricing.prices import record_prices
from ..folder.journal import journalled
from ..folder.layout import Folder
from ..folder.tables import read_calls
from ..status import MODEL_STAGES
from .attempt import Attempt, Terms

# Seconds that the calls in flight get, after a stop, to bring in the replies that are paid for.
GRACE = 10
_joined: dict[str, Attempt] = {}
_joining = threading.Lock()


@contextmanager
def begin_attempt(folder: Folder, terms: Terms) -> Iterator[Attempt]:
    """The caller holds the folder's lock. Removing `work` stops what a dead writer left."""
    shutil.rmtree(folder.path / "work", ignore_errors=True)
    for stage in terms.stages:
        for partial in (folder.path / stage).glob(".*.partial"):
            partial.unlink()
    attempt = Attempt(Folder(folder.path.resolve()), uuid.uuid4().hex, terms)
    attempt.guard.start(_paid_here(attempt))
    _joined[attempt.id] = attempt
    try:
        yield attempt
    finally:
        attempt.guard.stop()
        leave(attempt)
        shutil.rmtree(folder.path / "work", ignore_errors=True)


def share(attempt: Attempt, workers: Sequence[str]) -> None:
    """Let these other processes join. Each gets its part of every provider's limit."""
    spec, processes = attempt.spec, len(workers)
    fewest = min(
        (spec.limits_of(model.provider).concurrency or 1 for model in spec.models), default=0
    )
    if 0 < fewest < processes:
        raise InputError(
            f"A concurrency of {fewest} can't be shared by {processes} "
            "Dask workers. Raise it, or use fewer workers."
        )
    attempt.terms.workers = tuple(workers)
    publish_terms(attempt)


def publish_terms(attempt: Attempt) -> None:
    """Another process needs them to join."""
    (attempt.work / "terms.json").write_text(attempt.terms.model_dump_json(), encoding="utf-8")


def join(path: str, id: str) -> Attempt:
    """The attempt that a task belongs to, in whatever process the task runs."""
    with _joining:
        if id not in _joined:
            try:
                terms = (Path(path) / "work" / id / "terms.json").read_bytes()
            except FileNotFoundError:
                raise Stopped(
                    f"The trial was stopped, or {path} is not on shared storage."
                ) from None
            _joined[id] = Attempt(Folder(Path(path)), id, Terms.model_validate_json(terms))
            threading.Thread(target=_leave_when_stopped, args=(_joined[id],), daemon=True).start()
        return _joined[id]


def finish(attempt: Attempt) -> None:
    # Which models a system calls inside itself may show only now.
    inner = (path for path in attempt.folder.journals() if path.parent.name not in MODEL_STAGES)
    record_prices(attempt.metadata, read_calls(inner)["model"].unique().to_pylist())
    attempt.metadata.finished = datetime.now(UTC)
    attempt.folder.save_metadata(attempt.metadata)
    earlier, checklist = attempt.folder.path / "earlier", attempt.checklist
    steps = ((stage, tier) for tier in checklist.all_tiers() for stage in MODEL_STAGES)
    if earlier.exists() and all(checklist.status(*step) == "done" for step in steps):
        shutil.rmtree(earlier)


def leave(attempt: Attempt) -> None:
    """Abandon this process's calls in flight, and its stores in memory."""
    _joined.pop(attempt.id, None)
    while attempt.on_leaving:
        attempt.on_leaving.pop()()
    while attempt.in_memory:
        attempt.in_memory.popitem()[1].close()
    attempt.models.close()


def _paid_here(attempt: Attempt) -> Iterator[CallRow]:
    """A rescored trial also holds the calls that made its rows, which another trial paid for."""
    elsewhere = {system.label: system.stages_elsewhere for system in attempt.spec.systems}
    calls = journalled(attempt.folder.journals())
    return (call for call in calls if call.stage not in elsewhere.get(call.system, ()))


def _leave_when_stopped(attempt: Attempt) -> None:
    while not attempt.guard.stopped:
        attempt.activity.publish()
        time.sleep(1)
    time.sleep(GRACE)
    leave(attempt)
