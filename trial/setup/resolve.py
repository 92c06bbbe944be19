"""From a request and a folder to the trial that they mean. Writes nothing and spends nothing.

A folder that is run again may get more work, and may change in whatever moves no score.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

from ...adapters.memory.kit.tools import prompt_digests
from ...adapters.memory.loader import SystemLoader
from ...adapters.models.providers import require_known
from ...core.conditions import Conditions, Difference
from ...core.context import ENCODING
from ...core.digest import slug
from ...core.errors import InputError, log, suggest
from ...core.metadata import FORMAT_VERSION, Metadata
from ...core.records import Conversation
from ...core.remedy import BeginFrom, Command, Option
from ...core.rows import AnswerRow, IngestRow, JudgeRow, QuestionRow, StageName
from ...core.spec import FINISHING_FIELDS, FREE_FIELDS, Spec, SystemSpec
from ...data.datasets import Dataset, open_dataset
from ...data.datasets.benchmark import benchmark_of, named_datasets
from ...data.io.files import sha256_of
from ...scoring.protocols.protocol import Protocol, load_protocol, protocol_of
from ..attempt.store_records import StoreRecord
from ..folder.folder import Folder, by_group
from ..folder.journal import journalled
from ..stage import Checklist
from .entries import as_recorded, fill_in_entries, find_fillers
from .provenance import new_metadata, protocol_info, record_models
from .request import Request
from .selection import arranged, group_starts, select


class OtherConditions(InputError):
    """A request would mix the results in a folder with those of other conditions."""


@dataclass(frozen=True)
class Resolved:
    """A trial that is ready to begin or to go on.

    `conversations` opens what is to be ingested. It raises at once if that has changed.
    """

    folder: Folder
    metadata: Metadata
    questions: list[QuestionRow]
    loader: SystemLoader = field(default_factory=SystemLoader)
    conversations: Callable[[], Iterable[Conversation]] = tuple
    # Where today's code would depart from the recorded conditions, though nobody asked for that.
    outdated: Sequence[Difference] = ()

    @cached_property
    def groups(self) -> dict[str, list[QuestionRow]]:
        return by_group(self.questions)

    @cached_property
    def protocol(self) -> Protocol:
        return protocol_of(self.metadata)

    def checklist(self, stages: Sequence[StageName] = (), retry_failed: bool = False) -> Checklist:
        """That of an attempt at `stages`. Without any, it only tells what the folder holds."""
        fillers = find_fillers(self.metadata, self.loader) if "retrieve" in stages else {}
        return Checklist(self.folder, self.metadata, self.groups, stages, retry_failed, fillers)


def resolve(request: Request, folder: Folder, retry_failed: bool = False) -> Resolved:
    """The new trial that the request asks for, or the folder's with what the request adds."""
    trial = _resumed(request, folder, retry_failed) if folder.is_trial() else _new(request, folder)
    labels = [system.label for system in trial.metadata.spec.systems]
    for label in sorted(trial.metadata.spec.fees.keys() - set(labels)):
        raise InputError(f'fees: no system is labelled "{label}".{suggest(label, labels)}')
    return trial


def _new(request: Request, folder: Folder) -> Resolved:
    folder.check_vacant()
    spec = request.spec
    for provider in (*(model.provider for model in spec.models), *spec.limits):
        require_known(provider)
    dataset = open_dataset(spec.dataset)
    protocol = load_protocol(spec, dataset.benchmark)
    info, rows, kept = select(dataset, spec, protocol.counts)
    dataset.report_left_out()
    metadata = new_metadata("benchmark", spec, info, protocol_info(protocol))
    record_models(metadata, protocol)
    rows = arranged(rows, metadata)
    fill_in_entries(metadata, {}, rows, request.loader)
    return Resolved(folder, metadata, rows, request.loader, lambda: kept or dataset.conversations())


def _resumed(request: Request, folder: Folder, retry_failed: bool) -> Resolved:
    old = folder.metadata()
    spec = extended(old.spec, request)
    protocol = load_protocol(spec, benchmark_of(old.dataset), old.protocol.rules)
    metadata = old.model_copy(deep=True, update={"spec": spec})
    record_models(metadata, protocol)
    today = {"begun_in_format": FORMAT_VERSION, "token_count": ENCODING}
    today |= {"tool_prompts": prompt_digests(spec)}
    as_today = metadata.model_copy(update={**today, "protocol": protocol_info(protocol)})
    outdated = require_resumable(folder, old, as_today)
    # Where memtrial has changed, the folder goes on saying what was really sent.
    for name in (difference.name for difference in outdated if difference.stage != "retrieve"):
        metadata.protocol = old.protocol
        metadata.models |= {role: sent for role, sent in old.models.items() if name in role.split()}
    grows = any(getattr(spec, n) != getattr(old.spec, n) for n in ("systems", "budgets", "runs"))
    if metadata.settling and (grows or (retry_failed and not old.replay_of)):
        metadata.settling.outcome = None
    if request.sets("dataset"):
        same_dataset(folder, metadata)
    else:
        require_unedited(folder, metadata)
    rows = _questions(folder, old, metadata, protocol)
    fill_in_entries(metadata, {each.label: each for each in old.spec.systems}, rows, request.loader)

    def conversations() -> Iterable[Conversation]:
        return same_dataset(folder, metadata).conversations()

    return Resolved(folder, metadata, rows, request.loader, conversations, outdated)


def _questions(
    folder: Folder, old: Metadata, metadata: Metadata, protocol: Protocol
) -> list[QuestionRow]:
    """The folder's, unless they are lost or the trial now has more."""
    held, settling = folder.questions() if folder.has_questions() else [], metadata.settling
    if old.replay_of and not held:
        raise InputError(f"{folder.path} has lost its questions. Rescore into a new folder.")
    conversations = len({row.conversation_id for row in held})
    is_cut_down = settling and not settling.outcome and conversations < settling.looks[-1]
    if held and not is_cut_down and metadata.spec.limit == old.spec.limit:
        return held
    dataset = same_dataset(folder, metadata)
    rows = select(dataset, metadata.spec, protocol.counts).questions
    if metadata.spec.limit != old.spec.limit:
        # The earlier questions keep their groups, and so their shards.
        held = held or arranged(select(dataset, old.spec, protocol.counts).questions, old)
        metadata.groups = [*by_group(held), *group_starts(rows[len(held) :])]
    return arranged(rows, metadata)


def same_dataset(folder: Folder, metadata: Metadata) -> Dataset:
    """Open the spec's dataset, which is refused unless it is the one that the trial began with."""
    dataset = open_dataset(metadata.spec.dataset)
    found = metadata.dataset.model_copy(update={"name": dataset.name, "sha256": dataset.sha256})
    now = metadata.model_copy(update={"dataset": found})
    refuse(folder, Conditions.of(metadata).differences(Conditions.of(now)))
    return dataset


def is_dataset_edited(metadata: Metadata) -> bool:
    """Whether the user's files that a trial was made from are still there, and have changed."""
    name, sha256 = metadata.spec.dataset, metadata.dataset.sha256
    if name in named_datasets():
        return False
    if not (os.path.exists(name) or all(map(os.path.exists, name.split(",")))):  # noqa: PTH110
        log.info("%s is not here, so the rows are of that dataset as it was.", name)
        return False
    # An older release may have read a file that is now refused.
    is_same_file = Path(name).is_file() and sha256_of(Path(name)) == sha256
    return not is_same_file and open_dataset(name).sha256 != sha256


def require_unedited(folder: Folder, metadata: Metadata) -> None:
    if is_dataset_edited(metadata):
        raise InputError(
            f"The dataset {metadata.spec.dataset} has changed since it gave the results in "
            f"{folder.shown}. To go on with the old rows, restore it or move it away. "
            "To measure on it as it is now, run: ",
            Command("run", "NEW", metadata.named_by).adding("--from", str(folder.shown)),
        )


def overrides(old: Spec, request: Request) -> dict[str, Any]:
    """The keys that a request sets in a folder's spec."""
    new, optional = request.spec, (*FREE_FIELDS, *FINISHING_FIELDS)
    whole = {name: value for name, value in new if request.whole and name not in optional}
    # A folder may come from anyone, so it never says which cluster to use.
    changes = whole | new.keys_set | {"dask": new.dask}
    for role in () if request.whole else ("reader", "judge"):
        # A model's name alone, on the command line, means the model as the folder has it.
        before, after = getattr(old, role), getattr(new, role)
        if before and after and after.model_dump(exclude_unset=True) == {"model": before.model}:
            del changes[role]
    return changes


def extended(old: Spec, request: Request) -> Spec:
    """A folder's spec with the request's new systems, budgets, runs and conversations."""
    new, changes = request.spec, overrides(old, request)
    systems = {system.label: system for system in old.systems}
    systems |= {s.label: as_recorded(s, systems.get(s.label, s)) for s in request.systems}
    changes["systems"] = tuple(systems.values())
    if "budgets" in changes:
        changes["budgets"] = tuple(dict.fromkeys((*old.budgets, *new.budgets)))
    if "runs" in changes:
        changes["runs"] = max(old.runs, new.runs)
    return old.model_copy(update=changes)


def require_resumable(folder: Folder, old: Metadata, new: Metadata) -> list[Difference]:
    """Refuse what the request changes of the folder's conditions.

    Returns the differences that come from memtrial itself, such as a default that is now another.
    They do no harm to a stage that has no work left: see `require_current`.
    """
    for system in (each for each in old.spec.systems if each.given):
        before, after = ((t.spec.budgets_of(system), t.spec.runs_of(system)) for t in (old, new))
        if before != after:
            raise InputError(
                f"{folder.path} has rows that were imported or replayed for {system.label}, so it "
                "can't be given more budgets or runs."
            )
    refused, outdated = [], []
    for difference in Conditions.of(old).differences(Conditions.of(new)):
        if _may_change(difference, folder, old.spec, new.spec):
            continue
        if any(getattr(old.spec, key) != getattr(new.spec, key) for key in difference.before.keys):
            refused.append(difference)
        elif difference.applies:
            outdated.append(difference)
    refuse(folder, refused)
    require_scored_alike(new.spec.systems)
    return outdated


def require_current(trial: Resolved, checklist: Checklist) -> Sequence[StageName]:
    """Refuse work that today's code can't do under the conditions that the folder has recorded.

    Returns the stages that have work left.
    """
    stages = checklist.stages_with_work()
    refuse(trial.folder, [each for each in trial.outdated if each.stage in stages])
    return stages


def require_scored_alike(systems: Sequence[SystemSpec]) -> None:
    if len({system.given == "scores" for system in systems}) > 1:
        raise InputError(
            "Scores that were kept from an import can't be ranked beside memtrial's own. "
            "Judge those answers first: ",
            *(Command("rescore", "DIR"), " ", Option("--judge"), " MODEL ", Option("-o"), " NEW"),
        )


def refuse(folder: Folder, differences: Sequence[Difference]) -> None:
    if differences:
        lines = (f"\n  {d.name}: {d.before} in the folder, {d.after} now" for d in differences)
        keep = " To keep all that still holds, ", BeginFrom(str(folder.shown))
        raise OtherConditions(
            f"{folder.path} holds a trial that differs in what moves a score:{''.join(lines)}\n",
            *("Choose a new folder with ", Option("-o"), "."),
            *(keep if folder.metadata(None).kind == "benchmark" else ()),
        )


def _may_change(difference: Difference, folder: Folder, old: Spec, new: Spec) -> bool:
    if label := difference.system:
        corrected = old.system(label).model_copy(update={"options": new.system(label).options})
        return corrected.identity == difference.after.value and not _has_stored(folder, label)
    if difference.name in ("reader", "judge"):
        return not _has_replied(folder, old, difference.name)
    if difference.name == "limit":
        # The looks of `until_settled` are planned once.
        is_fixed = old.until_settled or any(system.given for system in old.systems)
        return not is_fixed and (new.limit or inf) > (old.limit or inf)
    return difference.name in ("budgets", "runs", *FINISHING_FIELDS)


def _has_stored(folder: Folder, label: str) -> bool:
    """Whether any ingest of this system has come to an end, or has written all its turns."""
    paths = (folder.path / "stores").glob(f"{slug(label)}_*/*.json")
    records = [StoreRecord.model_validate_json(path.read_bytes()) for path in paths]
    rows = (*folder.rows("ingest", IngestRow), *(record.row for record in records))
    has_ended = any(row.system == label and row.outcome != "interrupted" for row in rows)
    return has_ended or any(record.written for record in records)


def _has_replied(folder: Folder, spec: Spec, role: str) -> bool:
    """Whether any result rests on this reader or judge, or on what stands in for it.

    The shards are read too, since a folder may have been passed on without its journals.
    """
    if role == "reader":
        calls = journalled((*folder.journals("answer"), *folder.journals("ingest")))
        answers = (row for row in folder.rows("answer", AnswerRow) if row.reader != "imported")
        has_calls = any(call.request and not call.error for call in calls)
        return has_calls or any(not row.error_type for row in answers)
    verdicts = (row for row in folder.rows("judge", JudgeRow) if row.judge or spec.judge is None)
    calls = journalled(folder.journals("judge"))
    return any(not call.error for call in calls) or any(row.score is not None for row in verdicts)
