"""A flow's DAG as data: which stage runs on which unit, after what, and in which lane."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

from ...core.rows import Stage
from ...tasks.outcome import Work
from ...trial.attempt.attempt import Attempt
from ...trial.attempt.stores.dropping import left_to_drop
from ...trial.attempt.stores.unit_stores import Stores
from ...trial.folder.layout import Unit

WIDEST_MODEL_LANE = 32
MOST_SHOWN_CACHED = 1000


@dataclass(frozen=True)
class Lane:
    """At most `width` of a lane's steps run at once, and no lane waits for another's."""

    name: str
    width: int


@dataclass(frozen=True)
class Step:
    work: Work
    unit: Unit
    lane: Lane
    following: list["Step"] = field(default_factory=list)

    @property
    def stage(self) -> Stage:
        return cast(Stage, self.work.__name__)

    def walk(self) -> Iterator["Step"]:
        yield self
        for step in self.following:
            yield from step.walk()


class Lanes:
    """Builds an attempt's DAG. A step that the attempt does not include is passed over."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.first_steps: list[Step] = []
        questions = sum(map(len, attempt.groups.values())) / len(attempt.groups)
        spec = attempt.spec
        most = max([spec.concurrency, *(each.concurrency or 0 for each in spec.limits.values())])
        # Enough tasks to keep every slot busy while one ends and the next begins.
        busy = int(most / questions) + 3 * attempt.terms.processes
        self.model_width = min(busy, WIDEST_MODEL_LANE)

    def stores(self, system: str, width: int | None = None) -> "Branch":
        """The start of a chain in a system's own lane, so that a slow one holds up no other."""
        lane = Lane(f"stores of {system}", width or self.attempt.spec.ingest_concurrency)
        return Branch(self, lane, self.first_steps)


@dataclass(frozen=True)
class Branch:
    """A place in the DAG. `steps` are those that start once all before this place have ended."""

    lanes: Lanes
    lane: Lane
    steps: list[Step]

    def chain(self, *works: Work, on: Unit) -> "Branch":
        """One step after another, in this lane."""
        branch = self
        for work in works:
            branch = branch._add(Step(work, on, self.lane))
        return branch

    def then(self, work: Work, unit: Unit) -> "Branch":
        """A step that asks a model, in the lane that all steps of its stage share."""
        return self._add(Step(work, unit, Lane(work.__name__, self.lanes.model_width)))

    def _add(self, step: Step) -> "Branch":
        if not self.lanes.attempt.checklist.includes(step.stage, step.unit):
            return self
        self.steps.append(step)
        return Branch(self.lanes, step.lane, step.following)


def without_finished(attempt: Attempt, steps: list[Step]) -> list[Step]:
    """In a large trial, showing thousands of tasks as Cached would take longer than the work.

    So would showing those that were carried over.
    """
    is_small = sum(1 for first in steps for _ in first.walk()) <= MOST_SHOWN_CACHED
    if is_small and not attempt.metadata.carried_from:
        return steps

    def is_finished(first: Step) -> bool:
        done = (attempt.checklist.status(s.stage, s.unit) == "done" for s in first.walk())
        return all(done) and not left_to_drop(Stores(attempt, first.unit))

    return [first for first in steps if not is_finished(first)]
