"""The one answer to "is this step done?", for the stages, the scheduler, set-up and `plan`.

A shard counts only if it is intact and its key is that of the trial as it is now.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from ..core.digest import digest
from ..core.metadata import Metadata
from ..core.rows import AnswerRow, JudgeRow, QuestionRow, RetrieveRow, Stage
from ..core.spec import OWN_VERDICT, OwnVerdict
from .folder.layout import Folder, Unit, tiers, units
from .folder.shards import Stamp, read_shard, read_stamp

R = TypeVar("R")
# A step is waiting while the shard that it reads is not there.
Status = Literal["done", "missing", "waiting"]
# The questions that are still to be searched for, by the unit at each budget.
Searches = dict[Unit, list[QuestionRow]]

# For each stage that asks a model: the stage that it reads, and the model's role.
MODEL_STAGES: dict[Stage, tuple[Stage, str]] = {
    "answer": ("retrieve", "reader"),
    "judge": ("answer", "judge"),
}


def shard_key(metadata: Metadata, stage: Stage, unit: Unit, upstream: Stamp | None) -> str | None:
    """A digest of all that a shard is made from. None while the shard before it is missing.

    A search is not tied to a store, so a later ingest for another budget leaves it valid.
    """
    system = metadata.spec.system(unit.system)
    if stage in system.stages_elsewhere:
        return ""
    if stage not in MODEL_STAGES:
        return digest(metadata.id, unit.stem, metadata.dataset.sha256, system.identity)
    settings = metadata.models.get(MODEL_STAGES[stage][1])
    return digest(metadata.id, unit.stem, settings, upstream.digest) if upstream else None


@dataclass(frozen=True)
class Checklist:
    """The steps of `stages` in a trial. With `retry_failed`, a system's failures are not done.

    `fillers` gives, by label, the entry whose stores a system searches. That entry's unit then has
    the tiers of both.
    """

    folder: Folder
    metadata: Metadata
    groups: Mapping[str, list[QuestionRow]]
    stages: Sequence[Stage]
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

    def includes(self, stage: Stage, unit: Unit) -> bool:
        """Whether this step is to be run at all."""
        elsewhere = self.metadata.spec.system(unit.system).stages_elsewhere
        return stage in self.stages and stage not in elsewhere

    def status(self, stage: Stage, unit: Unit) -> Status:
        if stage not in MODEL_STAGES:
            unrecorded = stage == "ingest" and not read_stamp(self.folder.shard(stage, unit))
            return "missing" if unrecorded or self.searches_left(unit) else "done"
        if self.upstream(stage, unit) is None:
            return "waiting"
        stamp = self.stamp(stage, unit)
        if not stamp or self._has_rows_to_redo(stage, unit, stamp):
            return "missing"
        return "done"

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

    def key(self, stage: Stage, unit: Unit) -> str:
        """What to stamp the step's shard with, once it is no longer waiting."""
        return shard_key(self.metadata, stage, unit, self.upstream(stage, unit)) or ""

    def upstream(self, stage: Stage, unit: Unit) -> Stamp | None:
        return self.stamp(MODEL_STAGES[stage][0], unit) if stage in MODEL_STAGES else None

    def stamp(self, stage: Stage, unit: Unit) -> Stamp | None:
        """That of the step's shard, if the shard counts and is whole."""
        stamp = self._stamp(stage, unit)
        return stamp if stamp and not stamp.missing else None

    def rows(self, stage: Stage, unit: Unit, kind: type[R]) -> list[R]:
        """Those of the step's shard, if the shard counts."""
        return read_shard(self.folder.shard(stage, unit), kind) if self._stamp(stage, unit) else []

    def _stamp(self, stage: Stage, unit: Unit) -> Stamp | None:
        if (stamp := read_stamp(self.folder.shard(stage, unit))) is None:
            return None
        key = shard_key(self.metadata, stage, unit, self.upstream(stage, unit))
        return stamp if stamp.key == key else None

    def searches_left(self, unit: Unit) -> Searches:
        """A store is filled only for these. The last stage that opens it writes the searches."""
        opening = [s for s in self.stages if s != "ingest" and s not in MODEL_STAGES]
        if not opening or not self.includes(opening[-1], unit):
            return {}
        *earlier, searching = opening
        left, questions = {}, self.groups[unit.group]
        for tier in self.tiers(unit):
            stamp = self._stamp(searching, tier)
            if not stamp or not all(read_stamp(self.folder.shard(s, tier)) for s in earlier):
                left[tier] = questions
            elif stamp.missing or (stamp.failed and self.retry_failed):
                left[tier] = self._not_found(searching, tier)
        return left

    def _not_found(self, stage: Stage, tier: Unit) -> list[QuestionRow]:
        """The rows of any other stage speak of one store together, so they are repeated whole."""
        questions = self.groups[tier.group]
        if stage != "retrieve":
            return questions
        rows = self.rows(stage, tier, RetrieveRow)
        found = {row.question_id for row in rows if not (row.error_type and self.retry_failed)}
        return [question for question in questions if question.question_id not in found]

    def _has_rows_to_redo(self, stage: Stage, unit: Unit, stamp: Stamp) -> bool:
        not_asked = self.not_asked(unit)
        if not (not_asked or self.retry_failed):
            return stamp.failed > 0
        if stage == "answer":
            # An overflow is the system's own failure, which stands until the user asks.
            redone = ("answer_failed", "system_error") if self.retry_failed else ("answer_failed",)
            answers = self.rows(stage, unit, AnswerRow)
            return any(a.error_type in redone and a.question_id not in not_asked for a in answers)
        own = self.own_verdicts(unit)
        return any(
            (row.metric, row.score) != (OWN_VERDICT, own[row.question_id].score)
            if row.question_id in own
            else row.score is None
            for row in self.rows(stage, unit, JudgeRow)
            if row.question_id not in self.metadata.spec.set_aside
        )


def conversations_of(searches: Searches) -> list[str]:
    return list(dict.fromkeys(row.conversation_id for rows in searches.values() for row in rows))


def by_system(searches: Searches) -> dict[str, Searches]:
    """For each entry that has any."""
    own: dict[str, Searches] = {}
    for tier, questions in searches.items():
        if questions:
            own.setdefault(tier.system, {})[tier] = questions
    return own


def current_shards(
    folder: Folder, metadata: Metadata, groups: Collection[str]
) -> dict[Stage, dict[str, Path]]:
    """For a report: each stage's intact shards by stem, but for those with another trial's key."""
    stamps = {stage: folder.stamps(stage) for stage in ("ingest", "retrieve", *MODEL_STAGES)}
    for tier in (t for unit in units(metadata.spec, groups) for t in tiers(metadata.spec, unit)):
        stem, upstream = tier.stem, None
        for stage in ("retrieve", *MODEL_STAGES):
            stamp = stamps[stage].get(stem)
            if stamp and stamp.key and stamp.key != shard_key(metadata, stage, tier, upstream):
                del stamps[stage][stem]
            upstream = stamps[stage].get(stem)
    return {
        stage: {stem: folder.path / stage / f"{stem}.parquet" for stem in own}
        for stage, own in stamps.items()
    }
