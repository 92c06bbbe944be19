"""The stages of each kind of trial, and the one answer to "is this step done?".

A step is a stage's work on one unit, and its result is a shard. A shard counts only if it is intact
and its key is that of the trial as it is now. The scheduler, set-up, `plan` and reports ask here.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import dropwhile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, TypeVar

from ..core.computing import grouped
from ..core.digest import digest
from ..core.errors import CallFailed
from ..core.metadata import KindName, Metadata
from ..core.rows import AnswerRow, IngestRow, JudgeRow, QuestionRow, RetrieveRow, StageName
from ..core.spec import OWN_VERDICT, OwnVerdict
from .folder.folder import Folder, Unit, tiers, units
from .folder.shards import Stamp, read_shard, read_stamp, write_shard

R = TypeVar("R")
# A step is waiting while the shard that it reads is not there.
Status = Literal["done", "missing", "waiting"]
# The questions that are still to be searched for, by the unit at each budget.
Searches = dict[Unit, list[QuestionRow]]


@dataclass(frozen=True)
class Stage:
    """A stage works either on a unit's stores, or, if it has a `role`, on one tier's rows."""

    name: StageName
    # The function `(attempt, unit, is_second_try) -> Outcome`. It is named and not imported, so
    # that reading a folder loads none of the code that makes one.
    work: str
    # The model that the stage asks, and the stage whose rows it asks about.
    role: Literal["reader", "judge"] | None = None
    upstream: "Stage | None" = None
    # Its shard says what became of a store, and is stamped with that store instead of a key.
    describes_store: bool = False
    # The next store is filled only when the stages that follow are through with this one.
    one_store_at_a_time: bool = False

    def load_work(self) -> "Callable[[Any, Unit, bool], Outcome]":
        work: Callable[[Any, Unit, bool], Outcome] = resolve_name(self.work)
        return work

    def key(self, metadata: Metadata, unit: Unit, upstream: Stamp | None) -> str:
        """A digest of all that a shard is made from. No shard has it while the upstream is missing.

        A search is not tied to a store, so a later ingest for another budget leaves it valid.
        """
        system = metadata.spec.system(unit.system)
        if self.name in system.stages_elsewhere:
            return ""
        if self.role is None:
            return digest(metadata.id, unit.stem, metadata.dataset.sha256, system.identity)
        settings = metadata.models.get(self.role)
        return digest(metadata.id, unit.stem, settings, upstream.digest) if upstream else "waiting"


INGEST = Stage("ingest", "memtrial.tasks.ingest:ingest", describes_store=True)
RETRIEVE = Stage("retrieve", "memtrial.tasks.retrieve:retrieve")
ANSWER = Stage("answer", "memtrial.tasks.answer:answer", role="reader", upstream=RETRIEVE)
JUDGE = Stage("judge", "memtrial.tasks.judge:judge", role="judge", upstream=ANSWER)
# In a system that mixes its stores up, two stores of facts would spoil each other.
INGEST_FACTS = replace(INGEST, work="memtrial.tasks.ingest:ingest_facts", one_store_at_a_time=True)
VISIBILITY = Stage("visibility", "memtrial.probes.stages:visibility", describes_store=True)
RANK = Stage("rank", "memtrial.probes.stages:rank")
PROBE = Stage("probe", "memtrial.probes.stages:probe")

STAGES: Mapping[KindName, tuple[Stage, ...]] = {
    "benchmark": (INGEST, RETRIEVE, ANSWER, JUDGE),
    "rank": (INGEST_FACTS, VISIBILITY, RANK),
    "probe": (INGEST_FACTS, PROBE),
}
MODEL_STAGES = (ANSWER.name, JUDGE.name)


def stage_names(kind: KindName) -> tuple[StageName, ...]:
    return tuple(stage.name for stage in STAGES[kind])


@dataclass(frozen=True)
class Outcome:
    """What a stage's work returns. `retry`: some failures may pass, so it should run once more."""

    cached: bool = False
    failure: str | None = None
    retry: bool = False

    @classmethod
    def of(cls, failures: Sequence[CallFailed], what: str) -> "Outcome":
        if not failures:
            return cls()
        message = f"{len(failures)} {what} failed: {failures[0]}"
        return cls(failure=message, retry=any(failure.retry for failure in failures))


CACHED = Outcome(cached=True)


@dataclass(frozen=True)
class Checklist:
    """The steps of `stages` in a trial. With `retry_failed`, a system's failures are not done.

    `fillers` gives, by label, the entry whose stores a system searches. That entry's unit then has
    the tiers of both.
    """

    folder: Folder
    metadata: Metadata
    groups: Mapping[str, list[QuestionRow]]
    stages: Sequence[StageName] = ()
    retry_failed: bool = False
    fillers: Mapping[str, str] = field(default_factory=dict)

    def units(self) -> Iterator[Unit]:
        """What is ingested together."""
        return (u for u in units(self.metadata.spec, self.groups) if u.system not in self.fillers)

    def tiers(self, unit: Unit) -> list[Unit]:
        """What is searched for in the unit's stores, and then answered and judged."""
        labels = [unit.system, *(k for k, filler in self.fillers.items() if filler == unit.system)]
        return [
            t for label in labels for t in tiers(self.metadata.spec, replace(unit, system=label))
        ]

    def all_tiers(self) -> Iterator[Unit]:
        return (tier for unit in self.units() for tier in self.tiers(unit))

    def includes(self, stage: StageName, unit: Unit) -> bool:
        """Whether this step is to be run at all."""
        elsewhere = self.metadata.spec.system(unit.system).stages_elsewhere
        return stage in self.stages and stage not in elsewhere

    def status(self, stage: StageName, unit: Unit) -> Status:
        if stage not in MODEL_STAGES:
            return "done" if self._is_store_step_done(stage, unit) else "missing"
        if self.upstream(stage, unit) is None:
            return "waiting"
        stamp = self.stamp(stage, unit)
        return "done" if stamp and not self._has_rows_to_redo(stage, unit, stamp) else "missing"

    def stages_with_work(self) -> list[StageName]:
        """Those that have something left to do, or will have once an earlier one has run."""

        def is_finished(stage: StageName) -> bool:
            if stage not in MODEL_STAGES:
                return not any(map(self.searches_left, self.units()))
            included = (tier for tier in self.all_tiers() if self.includes(stage, tier))
            return all(self.status(stage, tier) == "done" for tier in included)

        return list(dropwhile(is_finished, self.stages))

    def own_verdicts(self, unit: Unit) -> dict[str, OwnVerdict]:
        """The user's verdicts for a tier, by question id."""
        return {
            each.question_id: each
            for each in self.metadata.spec.verdicts
            if each.row[:3] == (unit.system, unit.budget, unit.run) and not each.only_compared
        }

    def not_asked(self, unit: Unit) -> set[str]:
        """The questions that no model is asked about: those set aside, or judged by the user."""
        return {*self.metadata.spec.set_aside, *self.own_verdicts(unit)}

    def key(self, stage: StageName, unit: Unit) -> str:
        """What the step's shard is stamped with."""
        return self._stage(stage).key(self.metadata, unit, self.upstream(stage, unit))

    def upstream(self, stage: StageName, unit: Unit) -> Stamp | None:
        """The stamp of the shard that the step reads, if that counts and is whole."""
        upstream = self._stage(stage).upstream
        return self.stamp(upstream.name, unit) if upstream else None

    def stamp(self, stage: StageName, unit: Unit) -> Stamp | None:
        """The stamp of the step's shard, if the shard counts and is whole."""
        stamp = self._stamp(stage, unit)
        return stamp if stamp and not stamp.missing else None

    def rows(self, stage: StageName, unit: Unit, kind: type[R]) -> list[R]:
        """The rows of the step's shard, if the shard counts."""
        return read_shard(self.folder.shard(stage, unit), kind) if self._stamp(stage, unit) else []

    def save(
        self, stage: StageName, unit: Unit, kind: type[R], rows: Sequence[R], missing: int = 0
    ) -> Stamp:
        """Write the shard of `retrieve`, `answer` or `judge`, which lacks `missing` of its rows.

        Later shards that were made from other rows are removed first, so that nothing joins the
        two. They are rebuilt from the journals, at no cost for the rows that stay the same.
        """
        upstream = self.upstream(stage, unit) or Stamp()
        stamp = Stamp(self.key(stage, unit), upstream.digest, *_summed_up(stage, rows), missing)
        names = stage_names(self.metadata.kind)
        later = [self.folder.shard(name, unit) for name in names[names.index(stage) + 1 :]]
        if later and (read_stamp(later[0]) or Stamp()).upstream != stamp.digest:
            for path in reversed(later):
                path.unlink(missing_ok=True)
        write_shard(self.folder.shard(stage, unit), kind, rows, stamp)
        return stamp

    def searches_left(self, unit: Unit) -> Searches:
        """The searches that the unit's stores are still needed for, and are filled for.

        The last stage that opens the stores writes these searches.
        """
        opening = [s for s in self.stages if s != "ingest" and s not in MODEL_STAGES]
        if not opening or not self.includes(opening[-1], unit):
            return {}
        *earlier, searching = opening
        left, questions = {}, self.groups[unit.group]
        for tier in self.tiers(unit):
            stamp = self._stamp(searching, tier)
            if not stamp or not all(read_stamp(self.folder.shard(s, tier)) for s in earlier):
                left[tier] = questions
            elif stamp.missing or (stamp.failed and (self.retry_failed or searching == "retrieve")):
                left[tier] = self._not_found(searching, tier)
        return {tier: questions for tier, questions in left.items() if questions}

    def awaits_reader(self, unit: Unit) -> bool:
        """Whether a reader with tools has failed, and so will need the unit's stores again."""
        spec = self.metadata.spec
        with_tools = (t for t in self.tiers(unit) if spec.tool_calls_of(spec.system(t.system)))
        rows = (row for tier in with_tools for row in self.rows("retrieve", tier, RetrieveRow))
        return any(row.error_type == "answer_failed" and self.is_redone(row) for row in rows)

    def is_redone(self, row: RetrieveRow) -> bool:
        """Whether a search is made again. A failure of the reader's never stands."""
        if row.error_type == "answer_failed":
            tier = Unit(row.system, row.run, "", row.budget)
            return row.question_id not in self.not_asked(tier)
        return bool(row.error_type and self.retry_failed)

    def is_asked_again(self, row: AnswerRow) -> bool:
        """An overflow is the system's own failure, which stands until the user asks."""
        is_retried = row.error_type == "system_error" and self.retry_failed
        return is_retried or row.error_type == "answer_failed"

    def _stage(self, name: StageName) -> Stage:
        return next(stage for stage in STAGES[self.metadata.kind] if stage.name == name)

    def _stamp(self, stage: StageName, unit: Unit) -> Stamp | None:
        stamp = read_stamp(self.folder.shard(stage, unit))
        return stamp if stamp and stamp.key == self.key(stage, unit) else None

    def _is_store_step_done(self, stage: StageName, unit: Unit) -> bool:
        ingests = self.folder.shard("ingest", unit)
        if stage == "ingest" and not read_stamp(ingests):
            return False
        if not self.searches_left(unit):
            return True
        # A store's writes are watched once, even if its searches take a further attempt.
        if stage == "visibility" and read_stamp(ingests):
            stamp = read_stamp(self.folder.shard(stage, unit))
            return stamp is not None and stamp.key == read_shard(ingests, IngestRow)[-1].store
        return False

    def _not_found(self, stage: StageName, tier: Unit) -> list[QuestionRow]:
        """The questions to search for again. `rank` and `probe` judge a store by all at once."""
        questions = self.groups[tier.group]
        if stage != "retrieve":
            return questions
        rows = self.rows(stage, tier, RetrieveRow)
        found = {row.question_id for row in rows if not self.is_redone(row)}
        return [question for question in questions if question.question_id not in found]

    def _has_rows_to_redo(self, stage: StageName, unit: Unit, stamp: Stamp) -> bool:
        not_asked = self.not_asked(unit)
        if not (not_asked or self.retry_failed):
            return stamp.failed > 0
        if stage == "answer":
            answers = self.rows(stage, unit, AnswerRow)
            return any(self.is_asked_again(a) and a.question_id not in not_asked for a in answers)
        own = self.own_verdicts(unit)
        return any(
            (row.metric, row.score) != (OWN_VERDICT, own[row.question_id].score)
            if row.question_id in own
            else row.score is None
            for row in self.rows(stage, unit, JudgeRow)
            if row.question_id not in self.metadata.spec.set_aside
        )


def _summed_up(stage: StageName, rows: Sequence[Any]) -> tuple[str, int]:
    """A digest of what the next stage reads of the rows, and how many this stage failed on."""
    if stage == "judge":
        return "", sum(row.metric == "judge_failed" for row in rows)
    if stage == "answer":
        read: list[tuple[object, ...]] = [(r.prediction, r.imported_score) for r in rows]
        failed = sum(row.error_type == "answer_failed" for row in rows)
    else:
        # Many questions may have the same long context.
        of_context = cache(digest)
        read = [(r.own_answer or of_context(r.context),) for r in rows]
        failed = sum(row.error_type is not None for row in rows)
    pairs = zip(rows, read, strict=True)
    whole = [(row.question_id, *own, row.error_type, row.error_message) for row, own in pairs]
    return digest(whole), failed


def conversations_of(searches: Searches) -> list[str]:
    return list(dict.fromkeys(row.conversation_id for rows in searches.values() for row in rows))


def by_system(searches: Searches) -> dict[str, Searches]:
    """The searches of each entry that has any."""
    own = grouped(filter(searches.get, searches), lambda tier: tier.system)
    return {label: {tier: searches[tier] for tier in own[label]} for label in own}


def current_shards(
    folder: Folder, metadata: Metadata, groups: Collection[str]
) -> dict[StageName, dict[str, Path]]:
    """The shards that a report reads, by stage and stem: those intact and without a wrong key.

    A report also shows steps that are not done, such as the part of a tier that was carried over,
    whose shard has no key yet.
    """
    stages = STAGES[metadata.kind]
    stamps = {stage.name: folder.stamps(stage.name) for stage in stages}
    for tier in (t for unit in units(metadata.spec, groups) for t in tiers(metadata.spec, unit)):
        stem = tier.stem
        for stage in (stage for stage in stages if not stage.describes_store):
            stamp = stamps[stage.name].get(stem)
            upstream = stamps[stage.upstream.name].get(stem) if stage.upstream else None
            if stamp and stamp.key and stamp.key != stage.key(metadata, tier, upstream):
                del stamps[stage.name][stem]
    return {
        stage: {stem: folder.path / stage / f"{stem}.parquet" for stem in own}
        for stage, own in stamps.items()
    }
