"""The DAG of an attempt as data: which stage runs on which unit, after what, in which lane."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ...core.rows import Stage
from ...probes.probe.stages import probe
from ...probes.rank.stages import rank, visibility
from ...tasks.answer import answer
from ...tasks.ingest import ingest
from ...tasks.judge import judge
from ...tasks.retrieve import retrieve
from ...trial.attempt.attempt import Attempt
from ...trial.attempt.stores import Stores
from ...trial.folder.layout import Unit
from ...trial.folder.saving import Outcome
from ...trial.folder.shards import read_stamp
from ...trial.status import pending

STAGES: dict[Stage, Callable[[Attempt, Unit, bool], Outcome]] = {
    "ingest": ingest,
    "retrieve": retrieve,
    "answer": answer,
    "judge": judge,
    "visibility": visibility,
    "rank": rank,
    "probe": probe,
}
WIDEST_MODEL_LANE = 32
MOST_SHOWN_CACHED = 1000


@dataclass(frozen=True)
class Lane:
    """At most `width` of a lane's steps run at once, and no lane waits for another's."""

    name: str
    width: int


@dataclass(frozen=True)
class Step:
    stage: Stage
    unit: Unit
    lane: Lane
    then: list["Step"] = field(default_factory=list)

    def walk(self) -> Iterator["Step"]:
        yield self
        for step in self.then:
            yield from step.walk()


def first_steps(attempt: Attempt) -> list[Step]:
    """For each run, conversation and system: ingest, retrieve, then answer and judge per budget."""
    if attempt.metadata.kind != "benchmark":
        return list(_fact_steps(attempt))
    spec = attempt.spec
    questions = sum(map(len, attempt.groups.values())) / len(attempt.groups)
    # Enough tasks to keep every slot busy while one ends and the next begins.
    width = min(int(spec.concurrency / questions) + 3 * attempt.terms.processes, WIDEST_MODEL_LANE)
    steps = []
    for system in spec.systems:
        stores = Lane(f"stores of {system.label}", spec.ingest_concurrency)
        for run in spec.runs_of(system):
            for group in attempt.groups:
                unit = Unit(system.label, run, group)
                tiers = [replace(unit, budget=budget) for budget in spec.budgets_of(system)]
                chain = [Step("judge", tier, Lane("judge", width)) for tier in tiers]
                if "answer" in attempt.terms.stages and system.given in (None, "contexts"):
                    chain = [Step("answer", s.unit, Lane("answer", width), [s]) for s in chain]
                if "ingest" in attempt.terms.stages and not system.given:
                    chain = [Step("ingest", unit, stores, [Step("retrieve", unit, stores, chain)])]
                steps += chain
    return steps


def _fact_steps(attempt: Attempt) -> Iterator[Step]:
    """One probe at a time: in a system that mixes up its stores, they would spoil each other."""
    for system in attempt.spec.systems:
        lane = Lane(f"stores of {system.label}", 1)
        for group in attempt.groups:
            chain: list[Step] = []
            for stage in reversed(attempt.terms.stages):
                chain = [Step(stage, Unit(system.label, 1, group), lane, chain)]
            yield from chain


def without_finished(attempt: Attempt, steps: list[Step]) -> list[Step]:
    """In a large trial, showing thousands of tasks as Cached would take longer than the work."""
    if attempt.terms.retry_failed or sum(1 for s in steps for _ in s.walk()) <= MOST_SHOWN_CACHED:
        return steps
    return [first for first in steps if not all(_is_done(attempt, step) for step in first.walk())]


def _is_done(attempt: Attempt, step: Step) -> bool:
    if step.stage != "retrieve":
        stamp = read_stamp(attempt.folder.shard(step.stage, step.unit))
        return stamp is not None and not stamp.failed
    records = () if attempt.spec.keep_stores else Stores(attempt, step.unit).records()
    return all(record.dropped for record in records) and not pending(
        attempt.folder, attempt.metadata, step.unit, attempt.groups[step.unit.group], False
    )


def work_through(attempt: Attempt) -> None:
    """Run the steps one by one, without Prefect. For work that calls no model and no system."""
    for first in first_steps(attempt):
        for step in first.walk():
            if STAGES[step.stage](attempt, step.unit, False).retry:
                STAGES[step.stage](attempt, step.unit, True)
    attempt.finish()
