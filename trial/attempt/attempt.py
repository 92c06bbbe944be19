"""An attempt: one go at finishing a trial, and what its tasks share within a process."""

import shutil
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, TypeAdapter

from ...adapters.models.pool import ModelPool
from ...core.digest import slug
from ...core.errors import InputError, OperatorError, Stopped
from ...core.records import Conversation
from ...core.retry import Breaker
from ...core.rows import CallRow, RetrieveRow, Stage
from ...data.datasets import open_dataset
from ...probes.records import Material
from ...scoring.protocols.protocol import load_protocol
from ..folder.journal import Journal
from ..folder.layout import Folder, Unit
from ..setup.selection import by_group
from .blinding import Blinded
from .guard import Guard

_CONVERSATION = TypeAdapter(Conversation)
# Seconds that the calls in flight get, after a stop, to bring in the replies that are paid for.
GRACE = 10
STORES_LOST = 5
_PAID_ELSEWHERE = {
    "contexts": ("ingest", "retrieve"),
    "answers": ("ingest", "retrieve", "answer"),
    "scores": ("ingest", "retrieve", "answer"),
}


class Terms(BaseModel):
    """What the command allowed. `adapter_files` are the systems that it named by path."""

    stages: tuple[Stage, ...] = ("ingest", "retrieve", "answer", "judge")
    retry_failed: bool = False
    adapter_files: tuple[str, ...] = ()
    processes: int = 1


class Attempt:
    _joined: ClassVar[dict[str, "Attempt"]] = {}
    _joining = threading.Lock()

    def __init__(self, folder: Folder, id: str, terms: Terms) -> None:
        self.folder, self.id, self.terms = folder, id, terms
        self.work = folder.path / "work" / id
        self.metadata = folder.metadata(None)
        self.spec = self.metadata.spec
        self.protocol = load_protocol(self.spec, self.metadata.dataset.format)
        self.groups = by_group(folder.questions())
        self.guard = Guard(self.work, self.spec.max_cost, self.spec.prices)
        # Count the conversations that a system lost one after another, by system and stage.
        self.breakers = {
            (system.label, stage): Breaker(system.label, STORES_LOST)
            for system in self.spec.systems
            for stage in ("ingest", "retrieve")
        }
        # By budget and question id: what a retrieve task has found, until its second try.
        self.first_tries: dict[Unit, dict[Unit, dict[str, RetrieveRow]]] = {}
        self.on_progress: Callable[[Stage, int, int], None] = lambda stage, done, total: None
        self._pool: ModelPool | None = None
        self._lock = threading.Lock()

    @classmethod
    @contextmanager
    def begin(cls, folder: Folder, terms: Terms) -> Iterator["Attempt"]:
        """The caller holds the folder's lock. Removing `work` stops what a dead writer left."""
        shutil.rmtree(folder.path / "work", ignore_errors=True)
        for stage in terms.stages:
            for partial in (folder.path / stage).glob(".*.partial"):
                partial.unlink()
        attempt = cls(Folder(folder.path.resolve()), uuid.uuid4().hex, terms)
        attempt.guard.start(attempt._paid_here())
        cls._joined[attempt.id] = attempt
        try:
            yield attempt
        finally:
            attempt.guard.stop()
            attempt.leave()
            shutil.rmtree(folder.path / "work", ignore_errors=True)

    @classmethod
    def join(cls, path: str, id: str) -> "Attempt":
        """The attempt that a task belongs to, in whatever process the task runs."""
        with cls._joining:
            if id not in cls._joined:
                try:
                    terms = (Path(path) / "work" / id / "terms.json").read_bytes()
                except FileNotFoundError:
                    raise Stopped(
                        f"The trial was stopped, or {path} is not on shared storage."
                    ) from None
                joined = cls._joined[id] = cls(
                    Folder(Path(path)), id, Terms.model_validate_json(terms)
                )
                threading.Thread(target=joined._leave_when_stopped, daemon=True).start()
            return cls._joined[id]

    def share(self, processes: int) -> None:
        """Let this many other processes join. Each gets its part of every provider's limit."""
        if self.spec.concurrency < processes and (self.spec.reader or self.spec.judge):
            raise InputError(
                f"A concurrency of {self.spec.concurrency} can't be shared by {processes} "
                "Dask workers. Raise it, or use fewer workers."
            )
        self.terms.processes = processes
        (self.work / "terms.json").write_text(self.terms.model_dump_json(), encoding="utf-8")

    def load_models(self) -> None:
        """Import the SDKs ahead of the first call. A finished trial has no need of their keys."""
        for model in filter(None, (self.protocol.reader, self.protocol.judge)):
            with suppress(OperatorError):
                self.pool.prepare(model)

    def has_given_up(self, system: str) -> bool:
        return any(self.breakers[system, stage].is_open for stage in ("ingest", "retrieve"))

    def finish(self) -> None:
        self.metadata.finished = datetime.now(UTC)
        self.folder.save_metadata(self.metadata)

    def leave(self) -> None:
        """Abandon this process's calls in flight."""
        self._joined.pop(self.id, None)
        if self._pool:
            self._pool.close()

    @property
    def pool(self) -> ModelPool:
        with self._lock:
            if self._pool is None:
                share = max(1, self.spec.concurrency // self.terms.processes)
                self._pool = ModelPool(share, self.spec.patience)
            return self._pool

    def stage_conversations(
        self, ids: Collection[str], at_hand: Sequence[Conversation] = ()
    ) -> None:
        """Copy these from the dataset to the folder, where any worker can read them one by one."""
        if ids:
            for conversation in at_hand or self._conversations():
                if conversation.id in ids:
                    self._staged(conversation.id).write_bytes(_CONVERSATION.dump_json(conversation))

    def conversation(self, id: str) -> Conversation:
        return _CONVERSATION.validate_json(self._staged(id).read_bytes())

    def _paid_here(self) -> Iterator[CallRow]:
        """A replay also holds the calls that made what it replays, which another trial paid for."""
        given = {s.label: _PAID_ELSEWHERE[s.given] for s in self.spec.systems if s.given}
        for path in self.folder.journals():
            for call in Journal(path).read():
                if call.stage not in given.get(call.system, ()):
                    yield call

    def blinded(self, id: str) -> Blinded:
        return Blinded(self.conversation(id), own_ids=self.metadata.kind != "benchmark")

    @cached_property
    def material(self) -> Material:
        return self.folder.material()

    def _conversations(self) -> Iterator[Conversation]:
        if self.metadata.kind == "benchmark":
            return open_dataset(self.spec.dataset).conversations()
        return (each for group in self.material.groups().values() for each in group)

    def _staged(self, id: str) -> Path:
        return self.work / f"conversation-{slug(id)}.json"

    def _leave_when_stopped(self) -> None:
        while not self.guard.stopped:
            time.sleep(1)
        time.sleep(GRACE)
        self.leave()
