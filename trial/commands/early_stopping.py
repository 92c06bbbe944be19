"""`until_settled`: working through the conversations in rounds, with a look after each."""

from collections.abc import Collection, Iterator
from itertools import product
from typing import get_args

from ...core.errors import log
from ...core.metadata import Settling
from ...core.rows import QuestionRow, StageName
from ...core.text import some
from ...scoring.leaderboard import findings
from ...scoring.summary import level_name
from ..attempt.attempt import Attempt
from ..folder.folder import tiers, units
from ..read.trial import Trial


def rounds(attempt: Attempt) -> Iterator[Collection[str]]:
    """The groups to work on next. Ask for more only when those are done.

    Once the ranking is settled, the trial's questions are cut down to those that it took. If a look
    finds a gate failed, the rounds end there, and a resume goes on from that look.
    """
    metadata, can_grow = attempt.metadata, "ingest" in attempt.terms.stages
    settling, rows = metadata.settling, [row for group in attempt.groups.values() for row in group]
    if not settling or settling.outcome or not can_grow:
        yield attempt.groups
        if settling and settling.outcome and not (can_grow or metadata.replay_of):
            # A rescore may have changed verdicts, or set questions aside.
            _look(attempt, settling, len(rows))
        return
    done: set[str] = set()
    for look in range(settling.reached, len(settling.looks)):
        settling.reached, taken = look, _of_first(settling.looks[look], rows)
        attempt.folder.save_metadata(metadata)
        groups = {row.group_id for row in taken}
        yield groups - done
        done = groups
        if not _look(attempt, settling, len(taken)):
            return
        if settling.outcome:
            _remove_carried(attempt, attempt.groups.keys() - groups)
            attempt.folder.save_questions(taken)
            return


def _look(attempt: Attempt, settling: Settling, questions: int) -> bool:
    """Set the outcome, which is none if the trial should go on. False if a gate has failed."""
    trial, settling.outcome = Trial(attempt.folder.path).aggregate_of_first(questions), None
    if trial.failed_gates:
        return False
    found = [*findings(*trial.ranking, trial.sample, attempt.spec.margin)]
    open_points = [words for settled, words in found if not settled]
    if open_points and settling.reached + 1 < len(settling.looks):
        log.info("After %d conversations, %s.", settling.looks[settling.reached], some(open_points))
    else:
        said = some(open_points or [words for _, words in found])
        settling.outcome = _outcome(settling, not open_points, said, 1 - trial.alpha)
    return True


def _remove_carried(attempt: Attempt, groups: Collection[str]) -> None:
    """Remove what `--from` brought for groups that were not taken, so that no cost counts it."""
    folder, spec = attempt.folder, attempt.spec
    for unit in units(spec, groups if attempt.metadata.carried_from else ()):
        for stage, each in product(get_args(StageName), {unit, *tiers(spec, unit)}):
            folder.shard(stage, each).unlink(missing_ok=True)
            folder.journal(stage, each).unlink(missing_ok=True)


def _of_first(conversations: int, rows: list[QuestionRow]) -> list[QuestionRow]:
    first = set(list(dict.fromkeys(row.conversation_id for row in rows))[:conversations])
    return [row for row in rows if row.conversation_id in first]


def _outcome(settling: Settling, settled: bool, found: str, level: float) -> str:
    looks, look = settling.looks, settling.reached
    if len(looks) == 1:
        return f"With {looks[0]} conversations, too few to stop early, all were used: {found}."
    where = f"{looks[look]:,} of {looks[-1]:,} conversations, at look {look + 1} of {len(looks)}"
    return (
        f"The ranking was {'' if settled else 'still not '}settled after {where}: {found}. The 5% "
        f"chance of a false alarm is spread over the looks, so intervals are {level_name(level)}. "
        "A difference that ends a trial early tends to be overstated."
    )
