"""An attempt: one go at finishing a trial, and all that its tasks share within a process.

The process that holds the folder's lock begins it. Dask workers and side processes join it, and
each has an `Attempt` of its own. What must hold across processes is in files under `work/`.
"""

import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ...adapters.memory.driver import Instance
from ...adapters.memory.faults import Health
from ...adapters.memory.loader import SystemLoader
from ...adapters.meter import StoreMeter
from ...core.digest import slug
from ...core.errors import InputError, Stopped
from ...core.records import Usage
from ...core.rows import CallRow, RetrieveRow, StageName
from ...scoring.prices import prices_of, record_prices
from ...scoring.protocols.protocol import Protocol, protocol_of
from ..folder.folder import Folder, Unit, by_group
from ..folder.journal import journalled
from ..folder.tables import read_calls
from ..stage import MODEL_STAGES, Checklist
from .conversations import Conversations
from .guard import Guard
from .models import Models

if TYPE_CHECKING:
    from loky import ProcessPoolExecutor

# Seconds that the calls in flight get, after a stop, to bring in the replies that are paid for.
GRACE = 10
# Rows by the unit at each budget, and by question id.
RowsByTier = dict[Unit, dict[str, RetrieveRow]]


class Terms(BaseModel):
    """What the command allowed, and what set-up found out about the systems."""

    stages: tuple[StageName, ...]
    retry_failed: bool = False
    # The user's own systems that the command named.
    adapter_files: tuple[str, ...] = ()
    # The systems with work left that are reached at an address.
    services: tuple[str, ...] = ()
    # Those whose stores live in their instances, and so in one process.
    in_memory: tuple[str, ...] = ()
    # The built-in ones that do nothing but compute, which any process can do.
    computing: tuple[str, ...] = ()
    # By label: the entry whose stores it searches, since the two differ only in how they search.
    fillers: dict[str, str] = {}
    # The addresses of the Dask workers.
    workers: tuple[str, ...] = ()
    # What each system reported in earlier attempts.
    versions: dict[str, list[str]] = {}

    @property
    def processes(self) -> int:
        return len(self.workers) or 1


class OpenStore:
    """The instances behind one store, by part, and the meter whose addresses they hold.

    A model call is recorded by the last of the `recorders`, which is that of the stage at work.
    """

    def __init__(self, models: Models) -> None:
        self.instances: dict[str, Instance] = {}
        self.recorders: list[Callable[[Usage], None]] = []
        check, server = models.guard.check, models.meter_server
        self.meter = StoreMeter(lambda usage: self.recorders[-1](usage), check, server)

    def close(self) -> None:
        while self.instances:
            self.instances.popitem()[1].close()
        self.meter.close()


class Attempt:
    def __init__(self, folder: Folder, id: str, terms: Terms, loader: SystemLoader) -> None:
        self.folder, self.id, self.terms, self.loader = folder, id, terms, loader
        self.work = folder.path / "work" / id
        self.metadata = folder.metadata(None)
        self.spec = self.metadata.spec_as_run
        self.groups = by_group(folder.questions())
        self.checklist = Checklist(
            folder, self.metadata, self.groups, terms.stages, terms.retry_failed, terms.fillers
        )
        self.guard = Guard(folder.path, self.work, self.spec.max_cost, prices_of(self.metadata))
        self.models = Models(self.spec, folder, self.guard, lambda: terms.processes, self._backlogs)
        self.conversations = Conversations(self.work)
        self.health = {
            label: Health(label, self.spec.patience, self.work / f"answered-{slug(label)}")
            for label in (each.label for each in self.spec.systems)
        }
        # The stores that stay open from one stage to the next, by unit and name.
        self.open_stores: dict[Unit, dict[str, OpenStore]] = {}
        # What a retrieve task has found, until its second try. Saved at once, its failures would
        # stand if the trial stopped before that try.
        self.first_tries: dict[Unit, RowsByTier] = {}
        # Held around pure computation. Python runs one thread at a time anyway. This way a search
        # waits behind one busy thread and not behind dozens, which would be timed as its latency.
        self.computing = threading.RLock()
        self.side_processes: ProcessPoolExecutor | None = None

    @cached_property
    def protocol(self) -> Protocol:
        return protocol_of(self.metadata)

    def let_others_join(self, workers: Sequence[str] = ()) -> None:
        """Publish the terms. Each of the Dask `workers` gets its part of every provider's limit."""
        limits = (self.spec.limits_of(model.provider) for model in self.spec.models)
        fewest = min((each.concurrency or 1 for each in limits), default=0)
        if 0 < fewest < len(workers):
            raise InputError(
                f"A concurrency of {fewest} can't be shared by {len(workers)} "
                "Dask workers. Raise it, or use fewer workers."
            )
        self.terms.workers = tuple(workers)
        (self.work / "terms.json").write_text(self.terms.model_dump_json(), encoding="utf-8")

    def finish(self) -> None:
        """Record that every step has had its turn."""
        # Which models a system calls inside itself may show only now.
        inner = (path for path in self.folder.journals() if path.parent.name not in MODEL_STAGES)
        record_prices(self.metadata, read_calls(inner)["model"].unique().to_pylist())
        self.metadata.finished = datetime.now(UTC)
        self.folder.save_metadata(self.metadata)
        earlier = self.folder.path / "earlier"
        steps = ((stage, tier) for tier in self.checklist.all_tiers() for stage in MODEL_STAGES)
        if earlier.exists() and all(self.checklist.status(*step) == "done" for step in steps):
            shutil.rmtree(earlier)

    def end_side_processes(self) -> None:
        processes, self.side_processes = self.side_processes, None
        if processes:
            processes.shutdown(kill_workers=True)

    def close(self) -> None:
        """Stop the attempt, and abandon this process's calls in flight and its stores in memory."""
        self.guard.stop()
        self.end_side_processes()
        for unit in list(self.open_stores):
            self.close_stores(unit)
        self.models.close()

    def close_stores(self, unit: Unit) -> None:
        for store in list(self.open_stores.pop(unit, {}).values()):
            store.close()

    def _backlogs(self) -> str | None:
        """Those that systems have reported, in words."""
        owed = {label: sum(list(each.backlogs.values())) for label, each in self.health.items()}
        return ", ".join(f"{label}'s backlog of {n:,}" for label, n in owed.items() if n) or None


@contextmanager
def begin_attempt(folder: Folder, terms: Terms, loader: SystemLoader) -> Iterator[Attempt]:
    """Begin an attempt in a folder whose lock the caller holds."""
    # This also stops the tasks that a dead writer has left.
    shutil.rmtree(folder.path / "work", ignore_errors=True)
    for stage in terms.stages:
        for partial in (folder.path / stage).glob(".*.partial"):
            partial.unlink()
    attempt = Attempt(Folder(folder.path.resolve()), uuid.uuid4().hex, terms, loader)
    attempt.guard.start(_paid_here(attempt))
    try:
        yield attempt
    finally:
        attempt.close()
        shutil.rmtree(folder.path / "work", ignore_errors=True)


def _paid_here(attempt: Attempt) -> Iterator[CallRow]:
    """A rescored trial also holds the calls that made its rows, which another trial paid for."""
    elsewhere = {system.label: system.stages_elsewhere for system in attempt.spec.systems}
    calls = journalled(attempt.folder.journals())
    return (call for call in calls if call.stage not in elsewhere.get(call.system, ()))


def join(worker: object, path: str, id: str) -> Attempt:
    """The attempt as a Dask worker or a side process has it, which is until it is stopped.

    It is kept on `worker`, the object that stands for that process.
    """
    joined, lock = vars(worker).setdefault("memtrial_attempts", ({}, threading.Lock()))

    def leave_when_stopped(attempt: Attempt) -> None:
        while not attempt.guard.stopped:
            attempt.models.publish_activity()
            time.sleep(1)
        time.sleep(GRACE)
        with lock:
            del joined[id]
        attempt.close()
        attempt.loader.close()

    with lock:
        if id not in joined:
            try:
                terms = Terms.model_validate_json(Path(path, "work", id, "terms.json").read_bytes())
            except FileNotFoundError:
                raise Stopped(
                    f"The trial was stopped, or {path} is not on shared storage."
                ) from None
            joined[id] = Attempt(Folder(Path(path)), id, terms, SystemLoader(terms.adapter_files))
            threading.Thread(target=leave_when_stopped, args=(joined[id],), daemon=True).start()
        attempt: Attempt = joined[id]
        return attempt
