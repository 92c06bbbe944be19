"""How a panel's verdicts on one answer become its score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ...core.errors import CallFailed
from ...core.rows import JudgeRow


@dataclass(frozen=True)
class Vote:
    """The row as one judge would have it, and why it has no score, if so."""

    row: JudgeRow
    failure: CallFailed | None


def decide(votes: Sequence[Vote]) -> Vote:
    """An odd number of judges give their median, which is the majority, and an even their mean.

    Every judge must have voted.
    """
    rows = [vote.row for vote in votes]
    if len(votes) == 1 or rows[0].judge is None:
        return votes[0]
    if failed := next((vote for vote in votes if vote.failure), None):
        return failed
    by_score = sorted(rows, key=lambda row: row.score or 0)
    deciding = [by_score[len(rows) // 2]] if len(rows) % 2 else rows
    row = replace(
        rows[0],
        score=fmean(each.score or 0 for each in deciding),
        parts={part: fmean(each.parts[part] for each in deciding) for part in rows[0].parts},
        votes={each.judge or "": each.score or 0 for each in rows},
        judge_reply="\n".join(f"{each.judge}: {each.judge_reply}" for each in rows),
        judge_seconds=sum(each.judge_seconds or 0 for each in rows),
        judge_input_tokens=total([each.judge_input_tokens for each in rows]),
        judge_output_tokens=total([each.judge_output_tokens for each in rows]),
    )
    return Vote(row, None)


def total(counts: Sequence[int | None]) -> int | None:
    """Unknown if any count is."""
    return None if None in counts else sum(filter(None, counts))
