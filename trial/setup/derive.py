"""Making a trial's folder from older rows and a change of conditions.

`derive` saves the rows that still hold under the new trial's keys, and an attempt then does what is
missing, as on any resume. The rows come from an earlier trial for `--from` and `rescore -o`, and
from a file for `import`.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.conditions import TOKEN_COUNT, Conditions, as_read
from ...core.context import count_tokens
from ...core.errors import InputError
from ...core.metadata import Metadata
from ...core.remedy import Option
from ...core.rows import (
    AnswerRow,
    CallRow,
    IngestRow,
    JudgeRow,
    QuestionRow,
    RetrieveRow,
    StageName,
)
from ...core.spec import OwnVerdict, Spec
from ..folder.folder import Folder, Unit, by_group, tiers, units
from ..folder.journal import Journal
from ..folder.shards import Stamp, read_if_intact, write_shard
from ..stage import MODEL_STAGES, Checklist
from .entries import recorded_systems
from .resolve import Resolved

_ROWS: dict[str, type[Any]] = {"retrieve": RetrieveRow, "answer": AnswerRow, "judge": JudgeRow}
# The rows of one stage for one tier.
Shard = tuple[StageName, Unit, Sequence[Any]]


def derive(trial: Resolved, shards: Iterable[Shard]) -> None:
    """Save a tier's shards, which come in the order of the stages. Repeating this does no harm."""
    checklist = trial.checklist()
    for stage, tier, rows in shards:
        if checklist.stamp(stage, tier) and checklist.rows(stage, tier, _ROWS[stage]) == rows:
            continue
        # What was made elsewhere can't be completed here, so a gate reports the rows that it lacks.
        is_made_here = stage not in trial.metadata.spec.system(tier.system).stages_elsewhere
        missing = len(trial.groups[tier.group]) - len(rows) if is_made_here else 0
        checklist.save(stage, tier, _ROWS[stage], rows, missing)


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
    replayed = {each.label for each in metadata.spec.systems if each.given} & {*labels}
    metadata.tool_prompts |= {k: used for k, used in old.tool_prompts.items() if k in replayed}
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


# By label: the sources whose rows are that system's.
Holders = dict[str, list[EarlierTrial]]


def carry_over(trial: Resolved, sources: Sequence[EarlierTrial], holders: Holders) -> None:
    """Fill the new folder of `--from`, each tier from the source that has most of it."""
    stores: set[str] = set()
    origins = {source: Carried(source, trial, stores) for source in sources}
    for tier in (each for each in trial.checklist().all_tiers() if each.system in holders):
        contexts = {origins[each]: origins[each].contexts(tier) for each in holders[tier.system]}
        fullest = max(contexts, key=lambda origin: len(contexts[origin]))
        derive(trial, fullest.shards(tier, contexts[fullest]))
    if lacking := lacking_rows(trial, trial.checklist()):
        raise InputError(
            f"{lacking.system} was imported or replayed, so it can't be measured with other ",
            *("questions, budgets, runs or another reader. Leave it out with ", Option("-s"), "."),
        )
    # The user's verdicts on the answers that were carried over join the spec.
    spec = trial.metadata.spec
    verdicts = (*(each for origin in origins.values() for each in origin.verdicts), *spec.verdicts)
    unique = tuple({each.row: each for each in verdicts}.values())
    trial.metadata.spec = spec.model_copy(update={"verdicts": unique})
    _keep_earlier_replies(trial, sources)
    trial.folder.save_questions(trial.questions)
    trial.folder.save_metadata(trial.metadata)


class Carried:
    """All of an earlier trial's rows that `--from` need not make again, and the calls behind them.

    `stores` are those whose calls have been copied. Entries and trials may have shared one.
    """

    def __init__(self, source: EarlierTrial, trial: Resolved, stores: set[str]) -> None:
        self.verdicts: list[OwnVerdict] = []
        self._source, self._trial, self._stores = source, trial, stores
        self._spec, conditions = trial.metadata.spec, Conditions.of(trial.metadata)
        found = source.conditions.differences(conditions)
        self._regraded = {d.name for d in found if d.stage == "judge" or d.name == "protocol"}
        self._is_read_alike = not any(each.stage == "answer" for each in found)
        self._is_counted_otherwise = any(each.name == TOKEN_COUNT for each in found)
        theirs, ours = (each.named["judge"].value or () for each in (source.conditions, conditions))
        self._shared_judges = [sent["model"] for sent in theirs if sent in ours]
        if (fallback := source.spec.fallback_judge) and fallback == self._spec.fallback_judge:
            self._shared_judges.append(fallback.model)

    def contexts(self, tier: Unit) -> list[RetrieveRow]:
        """Those that hold, which may be for only some of the tier's questions."""
        if not self._is_searched_alike(tier.system):
            return []
        rows = self._source.rows("retrieve", tier, self._trial.groups[tier.group])
        return list(filter(None, map(_recounted, rows))) if self._is_counted_otherwise else rows

    def shards(self, tier: Unit, contexts: list[RetrieveRow]) -> Iterator[Shard]:
        """Answers and verdicts are given only for a whole tier. Their calls are always copied."""
        entry, questions = self._spec.system(tier.system), self._trial.groups[tier.group]
        if contexts and (entry.given != "contexts" or len(contexts) == len(questions)):
            yield "retrieve", tier, contexts
        self._copy_ingests(tier, _ids(contexts))
        is_imported = entry.traits.imported and "answer" in entry.stages_elsewhere
        keeps_answers = self._is_read_alike or is_imported or entry.own_reader
        if not (keeps_answers and self._is_searched_alike(tier.system)):
            return
        # Those whose answers rest on what the new trial has.
        ids = _ids(questions if "answer" in entry.stages_elsewhere else contexts)
        answers = [
            row for row in self._source.rows("answer", tier, questions) if not row.prompt_cut
        ]
        verdicts = self._source.rows("judge", tier, questions)
        self._copy_replies(tier, ids)
        self._keep_own_verdicts(tier, ids & _ids(answers))
        if len(ids) == len(answers) == len(questions):
            yield "answer", tier, answers
            fallback = self._source.spec.fallback_judge
            is_judged_alike = not self._regraded and fallback in (None, self._spec.fallback_judge)
            if is_judged_alike and len(verdicts) == len(questions):
                yield "judge", tier, verdicts

    def _is_searched_alike(self, label: str) -> bool:
        """What the reader has searched for, or written, holds only for that reader."""
        entry, before = self._spec.system(label), self._source.spec
        calls = self._spec.tool_calls_of(entry)
        has_reader = calls or (entry.is_written_by_model and not entry.given)
        is_same = calls == before.tool_calls_of(before.system(label))
        ours, theirs = (t.metadata.tool_prompts.get(label) for t in (self._trial, self._source))
        return is_same and (not has_reader or (self._is_read_alike and ours == theirs))

    def _copy_replies(self, tier: Unit, ids: set[str]) -> None:
        questions = self._trial.groups[tier.group]
        is_asked_alike = self._regraded <= {"judge", "fallback_judge"}
        for stage in MODEL_STAGES if is_asked_alike else MODEL_STAGES[:1]:
            calls = (c for c in self._source.calls(stage, tier, questions) if c.question_id in ids)
            kept = (c for c in calls if stage == "answer" or c.model in self._shared_judges)
            self._journal(stage, tier, kept)

    def _keep_own_verdicts(self, tier: Unit, ids: set[str]) -> None:
        """Under another judge, the user's verdicts are only compared with it."""
        change = {"only_compared": True} if self._regraded - {"fallback_judge"} else {}
        rows = {(tier.system, tier.budget, tier.run, id) for id in ids}
        own = (each for each in self._source.spec.verdicts if each.row in rows)
        self.verdicts += (each.model_copy(update=change) for each in own)

    def _copy_ingests(self, tier: Unit, ids: set[str]) -> None:
        """Copy those behind the contexts of these questions, and the system's own calls."""
        unit, source = replace(tier, budget=None), self._source
        questions = [row for row in self._trial.groups[unit.group] if row.question_id in ids]
        rows = {row.store: replace(row, drop_error=None) for row in source.ingests(unit, questions)}
        shard = self._trial.folder.shard("ingest", unit)
        held = {row.store: row for row in read_if_intact(shard, IngestRow)}
        if rows.keys() - held:
            write_shard(shard, IngestRow, list((held | rows).values()), Stamp())
        new_stores = rows.keys() - self._stores
        self._stores |= new_stores
        of_a_store: tuple[StageName, ...] = ("ingest", "visibility")
        for stage in of_a_store if new_stores else ():
            calls = source.every_call(stage, unit.run, questions)
            own = (replace(c, system=unit.system) for c in calls if c.store in new_stores)
            self._journal(stage, unit, own)
        # A call that is for no question comes along with its store, and so only once.
        calls = (c for c in source.calls("retrieve", unit, questions) if c.store in rows)
        kept = (
            c
            for c in calls
            if (c.question_id in ids and c.budget == tier.budget)
            or (c.question_id is None and c.store not in held)
        )
        self._journal("retrieve", unit, kept)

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


def _keep_earlier_replies(trial: Resolved, sources: Sequence[EarlierTrial]) -> None:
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


def _ids(rows: Iterable[Any]) -> set[str]:
    return {row.question_id for row in rows}
