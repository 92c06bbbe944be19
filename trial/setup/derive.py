"""Making a trial's folder from older rows and a change of conditions.

`derive` saves the rows that still hold under the new trial's keys, and an attempt then does what is
missing, as on any resume. The rows come from an `Origin`: an earlier trial for `--from` and for
`rescore -o`, and a file for `import`.
"""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.conditions import TOKEN_COUNT, Conditions, as_read
from ...core.context import count_tokens
from ...core.metadata import Metadata
from ...core.rows import (
    AnswerRow,
    CallRow,
    IngestRow,
    JudgeRow,
    QuestionRow,
    RetrieveRow,
    Row,
    StageName,
)
from ...core.spec import OwnVerdict, Spec
from ..folder.folder import Folder, Unit, by_group, tiers, units
from ..folder.journal import Journal
from ..folder.shards import Stamp, read_if_intact, write_shard
from ..stage import MODEL_STAGES, Checklist
from .entries import recorded_systems
from .resolve import Resolved

_ROWS: dict[StageName, type[Any]] = {
    "retrieve": RetrieveRow,
    "answer": AnswerRow,
    "judge": JudgeRow,
}


class Origin(ABC):
    """Where some of a new trial's rows come from."""

    @abstractmethod
    def rows(self, stage: StageName, tier: Unit) -> Sequence[Row] | None:
        """Those of the tier's rows that hold in the new trial. None if the stage must be redone."""

    def copy_calls(self, taken: Sequence[Unit]) -> None:  # noqa: B027 (a file has no calls)
        """Bring along the ingests and the calls behind the tiers that it has given."""


def derive(trial: Resolved, origins: Mapping[str, Sequence[Origin]]) -> None:
    """Fill the trial's folder from each label's origins. Repeating this does no harm."""
    checklist = trial.checklist()
    taken: dict[Origin, list[Unit]] = {}
    for tier in checklist.all_tiers():
        if not (candidates := origins.get(tier.system)):
            continue
        origin = candidates[0]
        if candidates[1:]:
            origin = max(candidates, key=lambda each: len(each.rows("retrieve", tier) or ()))
        taken.setdefault(origin, []).append(tier)
        for stage in _ROWS:
            if (rows := origin.rows(stage, tier)) is not None:
                _save(checklist, stage, tier, list(rows))
    for origin, given in taken.items():
        origin.copy_calls(given)


def lacking_rows(trial: Resolved, held: Checklist) -> Unit | None:
    """A tier whose rows can only come from elsewhere, and are not `held`."""
    for tier in trial.checklist().all_tiers():
        stages = trial.metadata.spec.system(tier.system).stages_elsewhere
        if stages and not held.stamp(stages[-1], tier):
            return tier
    return None


def changed_spec(old: Metadata, spec: Spec, changes: Mapping[str, Any]) -> Spec:
    """An earlier trial's spec with `changes`, and without what only held for what they replace."""
    implied: dict[str, Any] = {"verdicts": ()}
    if changes.get("protocol") not in (None, old.protocol.name):
        implied |= {"metrics": {}, "prompts": {}}
    if changes.get("judge", spec.judge) != spec.judge:
        implied["fallback_judge"] = None
    return spec.model_copy(update=implied | dict(changes))


def inherit(metadata: Metadata, old: Metadata, labels: Collection[str]) -> None:
    """Take over what an earlier trial has recorded of prices, and of the systems that it gives."""
    metadata.prices |= old.prices
    metadata.code |= {label: code for label, code in old.code.items() if label in labels}
    metadata.data_files |= {label: old.data_files.get(label, {}) for label in labels}
    metadata.measured |= {label: old.measured.get(label, old.created) for label in labels}
    metadata.claims |= {label: claim for label, claim in old.claims.items() if label in labels}
    metadata.errata = (labels and old.errata) or metadata.errata


class EarlierTrial:
    """A folder that is only read. It is asked by question, since a new trial may regroup them."""

    def __init__(self, path: Path) -> None:
        self.folder = Folder(path)
        self.metadata = self.folder.metadata()
        self.spec = self.metadata.spec_as_run
        self.questions = self.folder.questions()
        self.checklist = Checklist(self.folder, self.metadata, by_group(self.questions), ())
        self.conditions = Conditions.of(self.metadata, self.questions)
        self.systems = recorded_systems(self.folder, self.metadata)
        self._by_id = {row.question_id: row for row in self.questions}

    def __str__(self) -> str:
        return str(self.folder.shown)

    def differences(self, metadata: Metadata) -> set[str]:
        """The names of the conditions in which a new trial differs from it."""
        return {each.name for each in self.conditions.differences(Conditions.of(metadata))}

    def rows(self, stage: StageName, tier: Unit, questions: Sequence[QuestionRow]) -> list[Any]:
        """Those that it has for these questions, in their order."""
        held = ((row, self._by_id.get(row.question_id)) for row in questions)
        same = [row for row, own in held if own and as_read(row) == as_read(own)]
        found = {
            row.question_id: row
            for own in self._units(tier, same)
            for row in self.checklist.rows(stage, own, _ROWS[stage])
        }
        return [found[row.question_id] for row in same if row.question_id in found]

    def ingests(self, unit: Unit, questions: Sequence[QuestionRow]) -> list[IngestRow]:
        """Those of the questions' conversations that came to an end."""
        wanted = {row.conversation_id for row in questions}
        paths = (self.folder.shard("ingest", own) for own in self._units(unit, questions))
        rows = (row for path in paths for row in read_if_intact(path, IngestRow))
        return [r for r in rows if r.conversation_id in wanted and r.outcome != "interrupted"]

    def calls(
        self, stage: StageName, unit: Unit, questions: Sequence[QuestionRow]
    ) -> Iterator[CallRow]:
        """The useful calls in the unit's journals, wherever those have any of these questions."""
        for own in self._units(unit, questions):
            yield from (c for c in Journal(self.folder.journal(stage, own)).read() if not c.error)

    def every_call(
        self, stage: StageName, run: int, questions: Sequence[QuestionRow]
    ) -> Iterator[CallRow]:
        """As `calls`, for all its systems and budgets, and with those it has yet to take over."""
        for unit in (each for each in units(self.spec, [""]) if each.run == run):
            for own in dict.fromkeys((unit, *tiers(self.spec, unit))):
                yield from self.calls(stage, own, questions)
        for unit in self._units(Unit("", run, ""), questions):
            yield from Journal(self.folder.earlier_replies(stage, unit)).read()

    def _units(self, unit: Unit, questions: Sequence[QuestionRow]) -> list[Unit]:
        known = (self._by_id.get(row.question_id) for row in questions)
        groups = dict.fromkeys(row.group_id for row in known if row)
        return [replace(unit, group=group) for group in groups]


class Replayed(Origin):
    """The contexts, or also the answers, that `rescore -o` has read or judged afresh."""

    def __init__(self, source: EarlierTrial, trial: Resolved) -> None:
        self._source, self._trial = source, trial
        self._stages = trial.metadata.spec.systems[0].stages_elsewhere

    def rows(self, stage: StageName, tier: Unit) -> Sequence[Row] | None:
        if stage not in self._stages or not self._source.checklist.stamp(stage, tier):
            return None
        return self._source.rows(stage, tier, self._trial.groups[tier.group])

    def copy_calls(self, taken: Sequence[Unit]) -> None:
        """The files are copied whole, so that the replay shows the costs that the trial did."""
        source = self._source.folder
        journals = (path for stage in self._stages for path in source.journals(stage))
        for path in (*source.shards("ingest"), *journals):
            copy = self._trial.folder.path / path.relative_to(source.path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


class Carried(Origin):
    """All of an earlier trial's rows that `--from` need not make again.

    `stores` are those whose calls have been copied. Entries and trials may have shared one.
    """

    def __init__(self, source: EarlierTrial, trial: Resolved, stores: set[str]) -> None:
        self.verdicts: list[OwnVerdict] = []
        self._source, self._trial, self._stores = source, trial, stores
        self._spec, conditions = trial.metadata.spec, Conditions.of(trial.metadata)
        found = source.conditions.differences(conditions)
        regraded = {d.name for d in found if d.stage == "judge" or d.name == "protocol"}
        self._is_read_alike = not any(each.stage == "answer" for each in found)
        self._is_asked_alike = regraded <= {"judge", "fallback_judge"}
        self._is_judged_alike = regraded <= {"fallback_judge"}
        self._is_counted_otherwise = any(each.name == TOKEN_COUNT for each in found)
        theirs, ours = (each.named["judge"].value or () for each in (source.conditions, conditions))
        self._shared_judges = [sent["model"] for sent in theirs if sent in ours]
        self._has_same_fallback = source.spec.fallback_judge in (None, self._spec.fallback_judge)
        if source.spec.fallback_judge and self._has_same_fallback:
            self._shared_judges.append(source.spec.fallback_judge.model)
        # By tier: the ids of the questions whose contexts it has given, and whose answers it has.
        self._searched: dict[Unit, set[str]] = {}
        self._answered: dict[Unit, set[str]] = {}

    def rows(self, stage: StageName, tier: Unit) -> Sequence[Row] | None:
        """It is asked in the order of the stages. Only contexts are given for some questions."""
        entry, questions = self._spec.system(tier.system), self._trial.groups[tier.group]
        if stage == "retrieve":
            rows = self._source.rows(stage, tier, questions) if self._keeps_contexts(tier) else []
            if self._is_counted_otherwise:
                rows = list(filter(None, map(_recounted, rows)))
            self._searched[tier] = _ids(rows)
            is_lacking = entry.given == "contexts" and len(rows) < len(questions)
            return None if is_lacking else rows or None
        if not self._keeps_answers(tier) or (stage == "judge" and not self._is_judged_alike):
            return None
        rows = self._source.rows(stage, tier, questions)
        if stage == "answer":
            rows = [row for row in rows if not row.prompt_cut]
            self._answered[tier] = _ids(rows)
        elif not self._has_same_fallback:
            return None
        is_whole = len(rows) == len(self._answered[tier] & self._read(tier)) == len(questions)
        return rows if is_whole else None

    def copy_calls(self, taken: Sequence[Unit]) -> None:
        by_unit: dict[Unit, list[Unit]] = {}
        for tier in taken:
            by_unit.setdefault(replace(tier, budget=None), []).append(tier)
            if self._keeps_answers(tier):
                self._copy_replies(tier)
        for unit, own in by_unit.items():
            self._copy_ingests(unit, {tier.budget: self._searched[tier] for tier in own})

    def _keeps_contexts(self, tier: Unit) -> bool:
        """Those that the reader has searched for, or written, hold only for that reader."""
        entry, source = self._spec.system(tier.system), self._source
        calls = self._spec.tool_calls_of(entry)
        if calls != source.spec.tool_calls_of(source.spec.system(tier.system)):
            return False
        has_reader = calls or (entry.is_written_by_model and not entry.given)
        return self._is_read_alike or not has_reader

    def _keeps_answers(self, tier: Unit) -> bool:
        entry = self._spec.system(tier.system)
        if not self._keeps_contexts(tier):
            return False
        is_imported = entry.traits.imported and "answer" in entry.stages_elsewhere
        return self._is_read_alike or is_imported or bool(entry.own_reader)

    def _read(self, tier: Unit) -> set[str]:
        """The ids of the questions whose answers rest on what the new trial has."""
        if "answer" in self._spec.system(tier.system).stages_elsewhere:
            return _ids(self._trial.groups[tier.group])
        return self._searched[tier]

    def _copy_replies(self, tier: Unit) -> None:
        """Copy the reader's and the judges' calls, and keep the user's verdicts on the answers."""
        ids, questions = self._read(tier), self._trial.groups[tier.group]
        for stage in MODEL_STAGES if self._is_asked_alike else MODEL_STAGES[:1]:
            calls = (c for c in self._source.calls(stage, tier, questions) if c.question_id in ids)
            kept = (c for c in calls if stage == "answer" or c.model in self._shared_judges)
            self._journal(stage, tier, kept)
        self.verdicts += (
            # Another judge is only compared with them.
            each if self._is_judged_alike else each.model_copy(update={"only_compared": True})
            for each in self._source.spec.verdicts
            if each.row[:3] == (tier.system, tier.budget, tier.run)
            and each.question_id in ids & self._answered[tier]
        )

    def _copy_ingests(self, unit: Unit, searched: Mapping[int | None, set[str]]) -> None:
        """Copy those behind the questions `searched` at each budget, and the system's own calls."""
        ids, source = set().union(*searched.values()), self._source
        questions = [row for row in self._trial.groups[unit.group] if row.question_id in ids]
        rows = {row.store: replace(row, drop_error=None) for row in source.ingests(unit, questions)}
        if not rows:
            return
        new_stores = rows.keys() - self._stores
        self._stores |= new_stores
        of_a_store: tuple[StageName, ...] = ("ingest", "visibility")
        for stage in of_a_store if new_stores else ():
            calls = (
                c for c in source.every_call(stage, unit.run, questions) if c.store in new_stores
            )
            self._journal(stage, unit, (replace(call, system=unit.system) for call in calls))
        calls = (c for c in source.calls("retrieve", unit, questions) if c.store in rows)
        kept = (c for c in calls if c.question_id in (None, *searched.get(c.budget, ())))
        self._journal("retrieve", unit, kept)
        # Another trial may have given the unit's other budgets.
        shard = self._trial.folder.shard("ingest", unit)
        every = {row.store: row for row in read_if_intact(shard, IngestRow)} | rows
        write_shard(shard, IngestRow, list(every.values()), Stamp())

    def _journal(self, stage: StageName, unit: Unit, calls: Iterable[CallRow]) -> None:
        """The copies count towards a system's cost, and not towards what this trial has spent."""
        Journal(self._trial.folder.journal(stage, unit)).extend(
            replace(call, shared=True, carried=call.carried or not call.shared) for call in calls
        )


def _recounted(row: RetrieveRow) -> RetrieveRow | None:
    """A context that was counted otherwise holds only if neither count would cut it."""
    tokens = count_tokens(row.context)
    # A context that was cut in its last memory shows that only by being nearly full.
    if row.budget and (
        row.memories < row.memories_returned
        or row.context_tokens > 0.9 * row.budget
        or tokens > row.budget
    ):
        return None
    return replace(row, context_tokens=tokens)


def keep_earlier_replies(trial: Resolved, sources: Sequence[EarlierTrial]) -> None:
    """Where work is left, any system may turn out to have a prompt that was sent before."""
    checklist = trial.checklist()
    unfinished = {
        (tier.run, tier.group): tier
        for tier in checklist.all_tiers()
        if any(checklist.status(stage, tier) != "done" for stage in MODEL_STAGES)
    }
    for unit in unfinished.values():
        questions = trial.groups[unit.group]
        ids = _ids(questions)
        for stage in MODEL_STAGES:
            calls = (c for each in sources for c in each.every_call(stage, unit.run, questions))
            replies = {(c.question_id, c.part, c.request): c for c in calls if c.question_id in ids}
            Journal(trial.folder.earlier_replies(stage, unit)).extend(
                replace(call, shared=True, carried=True) for call in replies.values()
            )


def _save(checklist: Checklist, stage: StageName, tier: Unit, rows: list[Any]) -> None:
    if checklist.stamp(stage, tier) and checklist.rows(stage, tier, _ROWS[stage]) == rows:
        return
    # What was made elsewhere can't be completed here, so a gate reports the rows that it lacks.
    is_made_here = stage not in checklist.metadata.spec.system(tier.system).stages_elsewhere
    missing = len(checklist.groups[tier.group]) - len(rows) if is_made_here else 0
    checklist.save(stage, tier, _ROWS[stage], rows, missing)


def _ids(rows: Iterable[QuestionRow | Row]) -> set[str]:
    return {row.question_id for row in rows}
