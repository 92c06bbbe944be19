"""The judge stage: every answer gets its score, or a null if the judge gave no verdict."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median_low
from typing import cast

from ..core.digest import digest
from ..core.errors import CallFailed
from ..core.records import Prompt, Question
from ..core.rows import AnswerRow, CallRow, JudgeRow
from ..core.spec import OWN_VERDICT, ModelSpec
from ..scoring.graders import UNREADABLE, Answer, Grader
from ..scoring.metrics import METRICS
from ..scoring.prices import total
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.batches import WaitsForBatch
from ..trial.attempt.models import Caller, ModelRequest, Replies, failure_of
from ..trial.folder.folder import Unit
from ..trial.stage import Outcome


@dataclass(frozen=True)
class Vote:
    """The row as one judge would have it, and why it has no score, if so."""

    row: JudgeRow
    failure: CallFailed | None


@dataclass(frozen=True)
class _Grading:
    """An answer on its way to a score. `requests` are the judge's calls, by part."""

    row: JudgeRow
    question: Question
    answer: Answer
    grader: Grader
    requests: Mapping[str, Prompt]

    def reject_reason(self, part: str, reply: str) -> str | None:
        return UNREADABLE if self.grader.read(self.question, part, reply) is None else None

    def vote(self, model: ModelSpec | None, all_replies: Replies) -> Vote:
        """The row with this judge's score, or else with the reason why a part has no value."""
        replies = {part: all_replies[self.row.question_id, part] for part in self.requests}
        row = replace(self.row, judge=model.model if replies and model else None)
        if calls := {part: each for part, each in replies.items() if isinstance(each, CallRow)}:
            texts = (f"{part}: {c.reply}" if part else c.reply or "" for part, c in calls.items())
            row.judge_reply = "\n".join(texts)
            row.judge_seconds = sum(call.seconds for call in calls.values())
            row.judge_input_tokens = total([call.input_tokens for call in calls.values()])
            row.judge_output_tokens = total([call.output_tokens for call in calls.values()])
        for failure in filter(None, map(failure_of, replies.values())):
            row.score, row.metric, row.error_message = None, "judge_failed", str(failure)
            return Vote(row, failure)
        # A reply without a value has been rejected.
        values = {p: self.grader.read(self.question, p, c.reply or "") for p, c in calls.items()}
        score = self.grader.score(self.question, self.answer, cast(dict[str, float], values))
        row.score, row.metric = score.value, self.grader.name
        row.parts = {**score.parts, **score.figures}
        return Vote(row, None)

    def decide(self, votes: Sequence[Vote]) -> Vote:
        """Turn a panel's votes on one answer into its score. Every judge must have voted.

        An odd number of judges give their median, which is the majority, and an even their mean.
        Where they vote by part, a part needs more than half of them to pass.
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
            judge_input_tokens=total(each.judge_input_tokens for each in rows),
            judge_output_tokens=total(each.judge_output_tokens for each in rows),
        )
        if self.grader.votes_by_part:
            parts = {part: median_low(each.parts[part] for each in rows) for part in row.parts}
            score = self.grader.score(self.question, self.answer, parts)
            row.score, row.parts = score.value, {**score.parts, **score.figures}
        return Vote(row, None)


def judge(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    checklist, protocol = attempt.checklist, attempt.protocol
    questions = {row.question_id: row.as_question() for row in attempt.groups[unit.group]}
    keeps_scores = attempt.spec.system(unit.system).given == "scores"
    # The journal may have been left behind when the folder was passed on.
    rows = {row.question_id: row for row in checklist.rows("judge", unit, JudgeRow)}
    unjudged = {id for id, row in rows.items() if row.score is None}
    own_verdicts, gradings = checklist.own_verdicts(unit), {}
    for answer in checklist.rows("answer", unit, AnswerRow):
        id, text = answer.question_id, answer.prediction or ""
        if (own := own_verdicts.get(id)) and own.answer == digest(answer.prediction):
            metrics = protocol.measure(questions[id], text)
            rows[id] = JudgeRow(
                **unit.whose(id), score=own.score, metric=OWN_VERDICT, metrics=metrics
            )
        if id in rows and rows[id].score is not None:
            continue
        row = rows[id] = JudgeRow(**unit.whose(id), score=0.0, metric="system_failed")
        row.error_type, row.error_message = answer.error_type, answer.error_message
        # The extractive reader only quotes, so it may be repeating the dataset.
        if answer.reader != "extractive" and protocol.is_error(questions[id], text):
            row.error_type, row.error_message = "system_error", text
        if row.error_type:
            row.metrics = dict.fromkeys(METRICS, 0.0)
            continue
        row.metrics = protocol.measure(questions[id], text)
        if keeps_scores:
            row.metric, row.score = "imported", answer.imported_score
        else:
            grader, graded = protocol.grader(questions[id]), Answer(text, row.metrics)
            requests = grader.requests(questions[id], graded)
            gradings[id] = _Grading(row, questions[id], graded, grader, requests)

    decided = _grade(attempt, unit, gradings, unjudged, is_second_try)
    rows |= {id: vote.row for id, vote in decided.items()}
    checklist.save("judge", unit, JudgeRow, list(rows.values()))
    aside = attempt.spec.set_aside
    counted = [vote.failure for id, vote in decided.items() if vote.failure and id not in aside]
    return Outcome.of(counted, "of its verdicts")


def _grade(
    attempt: Attempt,
    unit: Unit,
    gradings: Mapping[str, _Grading],
    unjudged: set[str],
    is_second_try: bool,
) -> dict[str, Vote]:
    """Ask every judge, and decide each answer from their votes."""
    protocol, fallback = attempt.protocol, attempt.spec.fallback_judge

    def votes_of(model: ModelSpec | None, ids: Collection[str]) -> dict[str, Vote]:
        asked = {id: grading for id, grading in gradings.items() if id in ids}
        prompts = {(id, part): p for id, each in asked.items() for part, p in each.requests.items()}
        replies: Replies = {}
        if prompts and model:
            request = ModelRequest(
                Caller.of_task(attempt.folder, "judge", unit, attempt.groups[unit.group]),
                model,
                prompts,
                lambda call, reply: gradings[call[0]].reject_reason(call[1], reply),
                accepts_cut=protocol.cuts_verdicts(model),
                retry_rejected=not is_second_try,
                not_asked=attempt.checklist.not_asked(unit),
            )
            replies = attempt.models.ask(request)
        return {id: grading.vote(model, replies) for id, grading in asked.items()}

    # A lone judge is not asked again about the rows that it has failed on before.
    passed_over = unjudged if fallback and not protocol.panel else set()
    seats, waits = [], False
    for model in (protocol.judge, *protocol.panel):
        try:
            votes = votes_of(model, gradings.keys() - passed_over)
            failed = passed_over | {id for id, vote in votes.items() if vote.failure}
            seats.append(votes | votes_of(fallback, failed) if fallback else votes)
        except WaitsForBatch:
            # The other judges' calls go into the same round.
            waits = True
    if waits:
        raise WaitsForBatch
    return {id: each.decide([votes[id] for votes in seats]) for id, each in gradings.items()}
