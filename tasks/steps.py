"""An attempt's steps: laying its stages out in lanes, doing one step, and running them all.

    for each system, run and group:    ingest - retrieve     in the system's own lane
        for each of its tiers:         answer - judge        in a lane for each stage

`rank` and `probe` have only the first line, with their own stages.
"""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

from ..adapters.memory.registry import BUILT_IN
from ..core.spec import SystemSpec
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.batches import WaitsForBatch
from ..trial.attempt.store_records import Stores
from ..trial.attempt.store_session import clear_up
from ..trial.commands.early_stopping import rounds
from ..trial.folder.folder import Unit
from ..trial.stage import CACHED, STAGES, Outcome, Stage
from .scheduler import Executor, Lane, Node, Scheduler

WIDEST_MODEL_LANE = 32
MOST_SHOWN_CACHED = 1000


@dataclass(frozen=True)
class Step:
    """A stage's work on a unit, or on one of its tiers."""

    stage: Stage
    unit: Unit

    def perform(self, attempt: Attempt, is_second_try: bool) -> Outcome:
        """Do the work, unless it is done already or has nothing to work on."""
        attempt.guard.check_running()
        stage = self.stage
        status = attempt.checklist.status(stage.name, self.unit)
        if status == "missing":
            return stage.load_work()(attempt, self.unit, is_second_try)
        if status == "waiting":
            read = "contexts" if stage.role == "reader" else "answers"
            return Outcome(failure=f"its {read} are missing")
        if not (stage.role or stage.describes_store):
            # The attempt that did the searches may have ended before it had cleared up.
            clear_up(Stores(attempt, self.unit))
        return CACHED


# Is given a round's steps, and gives the function that is told of each one's end.
Follower = Callable[[list[Step]], AbstractContextManager[Callable[[Step], None]]]


def run_stages(
    attempt: Attempt,
    executor: Executor[Step],
    follow: Follower = lambda steps: nullcontext(lambda step: None),
    check: Callable[[], None] = lambda: None,
) -> None:
    """Run the stages of the attempt's kind. `check` is polled, and stops the trial by raising."""
    every = lay_out(attempt)
    for groups in rounds(attempt):
        nodes = worth_running(attempt, [node for node in every if node.step.unit.group in groups])
        holds_back = partial(_waits_for_services, attempt, set(attempt.terms.services))
        with follow([step for node in nodes for step in node.steps()]) as on_end:
            scheduler = Scheduler(executor, attempt.guard, on_end, check, holds_back)
            try:
                attempt.models.batches.collect(check)
                # Waiting until nothing else can run makes the batches few and large.
                while nodes := scheduler.run(nodes):
                    attempt.models.batches.send_posted(check)
            except BaseException:
                # This ends the tasks that still wait for a reply, and so the executor's wait.
                attempt.close()
                raise


def run_inline(attempt: Attempt) -> None:
    """Finish an attempt step by step on this thread, without the wait for Prefect to start."""

    def submit(step: Step, upstream: object) -> Future[None]:
        future: Future[None] = Future()
        try:
            if step.perform(attempt, is_second_try=False).retry:
                step.perform(attempt, is_second_try=True)
            future.set_result(None)
        except WaitsForBatch as waits:
            future.set_exception(waits)
        return future

    run_stages(attempt, Executor(submit, Future.exception, capacity=1))
    attempt.finish()


def lay_out(attempt: Attempt) -> list[Node[Step]]:
    """The first steps, each with those that follow. One that is not included is passed over."""
    checklist, stages = attempt.checklist, STAGES[attempt.metadata.kind]
    questions = [question for group in attempt.groups.values() for question in group]
    model_width = _model_lane_width(attempt, len(questions) / len(attempt.groups))
    each_store = len(questions) / len({question.conversation_id for question in questions})

    def store_width(entry: SystemSpec) -> int:
        """A baseline that waits for the reader's model has as many stores as keep that busy."""
        width = 1 if stages[0].one_store_at_a_time else attempt.spec.ingest_concurrency
        is_baseline = entry.name in BUILT_IN and "baselines:" in BUILT_IN[entry.name].target
        if is_baseline and attempt.spec.tool_calls_of(entry):
            return max(width, _model_lane_width(attempt, each_store))
        return max(width, _model_lane_width(attempt, 1)) if entry.traits.is_summary else width

    def add(siblings: list[Node[Step]], step: Step, lane: Lane) -> list[Node[Step]]:
        """Returns the place of the steps that follow."""
        if not checklist.includes(step.stage.name, step.unit):
            return siblings
        siblings.append(node := Node(step, lane))
        return node.following

    first: list[Node[Step]] = []
    for unit in checklist.units():
        # Each system has its own lane, so that a slow one holds up no other.
        width = max(store_width(attempt.spec.system(tier.system)) for tier in checklist.tiers(unit))
        after_stores, lane = first, Lane(f"stores of {unit.system}", width)
        for stage in (stage for stage in stages if not stage.role):
            after_stores = add(after_stores, Step(stage, unit), lane)
        for tier in checklist.tiers(unit):
            place = after_stores
            for stage in (stage for stage in stages if stage.role):
                place = add(place, Step(stage, tier), Lane(stage.name, model_width))
    return first


def _model_lane_width(attempt: Attempt, calls_at_once: float) -> int:
    """Enough tasks to keep every slot for calls busy while one ends and the next begins."""
    spec = attempt.spec
    slots = max([spec.concurrency, *(each.concurrency or 0 for each in spec.limits.values())])
    return min(int(slots / calls_at_once) + 3 * attempt.terms.processes, WIDEST_MODEL_LANE)


def worth_running(attempt: Attempt, nodes: list[Node[Step]]) -> list[Node[Step]]:
    """Leave out the finished units of a trial that is large or was carried over.

    Showing thousands of tasks as Cached would take longer than the work that is left.
    """
    is_small = sum(1 for node in nodes for _ in node.steps()) <= MOST_SHOWN_CACHED
    if is_small and not attempt.metadata.carried_from:
        return nodes

    def is_finished(node: Node[Step]) -> bool:
        done = (attempt.checklist.status(s.stage.name, s.unit) == "done" for s in node.steps())
        return all(done) and not Stores(attempt, node.step.unit).left_to_drop()

    return [node for node in nodes if not is_finished(node)]


def _waits_for_services(attempt: Attempt, unheard: set[str], step: Step) -> bool:
    """Until all services have answered only their own steps run, so a wrong address is free."""
    unheard -= {name for name in unheard if attempt.health[name].has_answered}
    return bool(unheard) and step.unit.system not in unheard
