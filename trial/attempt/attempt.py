"""An attempt: one go at finishing a trial, and what its tasks share within a process."""

from collections.abc import Callable
from functools import cached_property

from pydantic import BaseModel

from ...core.former_defaults import as_begun
from ...core.rows import Stage
from ...scoring.pricing.prices import prices_of
from ...scoring.protocols.protocol import Protocol, protocol_of
from ..folder.layout import Folder, by_group
from ..status import Checklist
from .calls.activity import Activity
from .calls.outbox import Outbox
from .conversations import Conversations
from .guard import Guard
from .health import Health
from .instances import Instances
from .models import Models


class Terms(BaseModel):
    """What the command allowed. `adapter_files` are the user's own systems that it named."""

    stages: tuple[Stage, ...]
    retry_failed: bool = False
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


class Attempt:
    """See `lifecycle` for how one begins, is joined from another process, and ends."""

    def __init__(self, folder: Folder, id: str, terms: Terms) -> None:
        self.folder, self.id, self.terms = folder, id, terms
        self.work = folder.path / "work" / id
        self.metadata = folder.metadata(None)
        self.spec = as_begun(self.metadata)
        self.groups = by_group(folder.questions())
        self.checklist = Checklist(
            folder, self.metadata, self.groups, terms.stages, terms.retry_failed, terms.fillers
        )
        self.guard = Guard(self.work, self.spec.max_cost, prices_of(self.metadata))
        self.conversations = Conversations(self.work)
        self.health = Health(self.spec, self.work)
        self.models = Models(self.metadata, lambda: terms.processes)
        self.activity = Activity(self.work, self.guard, self.models.limiters, self.health)
        self.outbox = Outbox(self.work / "outbox")
        # The stores that live in this process, by name.
        self.in_memory: dict[str, Instances] = {}
        self.on_leaving: list[Callable[[], None]] = []

    @cached_property
    def protocol(self) -> Protocol:
        return protocol_of(self.metadata)
