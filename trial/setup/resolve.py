"""From a request and a folder to the trial that they mean. Writes nothing and spends nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...adapters.memory.registry import is_file
from ...core.errors import InputError
from ...core.metadata import Metadata
from ...core.records import Conversation
from ...core.rows import QuestionRow
from ...data.datasets import open_dataset
from ...scoring.protocols.protocol import Protocol, load_protocol
from ..folder.layout import Folder
from ..folder.shards import read_stamp
from .changes import difference, extend, has_replied, refuse
from .provenance import describe
from .request import Request
from .selection import by_group, select


@dataclass(frozen=True)
class Resolved:
    folder: Folder
    metadata: Metadata
    protocol: Protocol
    questions: list[QuestionRow]
    # The user's adapter files that the request itself names.
    adapter_files: tuple[str, ...] = ()
    # The selected conversations, if they happen to be at hand.
    kept: Sequence[Conversation] = ()

    @cached_property
    def groups(self) -> dict[str, list[QuestionRow]]:
        return by_group(self.questions)


def resolve(request: Request, folder: Folder) -> Resolved:
    files = tuple(system.name for system in request.spec.systems if is_file(system.name))
    if folder.is_trial():
        return _resumed(request, folder, files)
    folder.check_vacant()
    spec = request.spec
    dataset = open_dataset(spec.dataset)
    protocol = load_protocol(spec, dataset.format)
    selection = select(dataset, spec, protocol.counts, need_history=_ingests(request))
    metadata = describe(spec, selection.dataset, protocol)
    return Resolved(folder, metadata, protocol, selection.questions, files, selection.kept)


def check_same_dataset(folder: Folder, metadata: Metadata) -> None:
    sha256 = open_dataset(metadata.spec.dataset).sha256
    if sha256 != metadata.dataset.sha256:
        before = f"{metadata.dataset.name}, SHA-256 {metadata.dataset.sha256[:12]}"
        refuse(folder, [difference("dataset", before, f"{metadata.spec.dataset}, {sha256[:12]}")])


def _resumed(request: Request, folder: Folder, files: tuple[str, ...]) -> Resolved:
    old = folder.metadata()
    spec = extend(folder, old.spec, request)
    protocol = load_protocol(spec, old.dataset.format)
    metadata = describe(spec, old.dataset, protocol, old)
    lost = read_stamp(folder.path / "questions.parquet") is None
    if lost or request.whole or "dataset" in request.spec.model_fields_set:
        check_same_dataset(folder, metadata)
    if protocol.name != old.protocol.name:
        refuse(folder, [difference("protocol", old.protocol.name, protocol.name)])
    before, now = old.protocol.prompt_hashes, protocol.info().prompt_hashes
    changed = [name for name in before if now.get(name, before[name]) != before[name]]
    refuse(folder, [difference(f"prompt {name}", before[name], now[name]) for name in changed])
    for role, sent in old.models.items():
        # Another version of memtrial may send other defaults, and would pay for every reply again.
        if metadata.models.get(role) != sent and has_replied(folder, old.spec, role):
            refuse(folder, [difference(f"{role}'s settings", sent, metadata.models.get(role))])
    if lost and old.replay_of:
        raise InputError(f"{folder.path} has lost its questions. Rescore into a new folder.")
    if lost:
        dataset = open_dataset(spec.dataset)
        questions = select(dataset, spec, protocol.counts, need_history=False).questions
    else:
        questions = folder.questions()
    return Resolved(folder, metadata, protocol, questions, files)


def _ingests(request: Request) -> bool:
    return any(not system.given for system in request.spec.systems)
