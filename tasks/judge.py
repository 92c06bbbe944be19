"""The judge stage: every answer gets its score, or a null if the judge gave no verdict."""

from ..adapters.models.providers import settings_sent
from ..core.digest import digest
from ..core.errors import CallFailed
from ..core.records import Prompt, Question
from ..core.rows import AnswerRow, CallRow, JudgeRow
from ..scoring.metrics import METRICS, measure
from ..scoring.protocols.protocol import Protocol
from ..trial.attempt.asking import ask_for
from ..trial.attempt.attempt import Attempt
from ..trial.folder.layout import Unit
from ..trial.folder.saving import CACHED, Outcome, save, whose
from ..trial.folder.shards import Stamp, read_shard, read_stamp

UNREADABLE = "the reply holds no clear verdict"


def judge(attempt: Attempt, unit: Unit, again: bool = False) -> Outcome:
    folder, protocol, model = attempt.folder, attempt.protocol, attempt.protocol.judge
    upstream = read_stamp(folder.shard("answer", unit))
    if upstream is None:
        return Outcome(failure="its answers are missing")
    key = digest(attempt.metadata.id, unit.stem, model and settings_sent(model), upstream.digest)
    stamp = read_stamp(folder.shard("judge", unit))
    if stamp and stamp.key == key and not stamp.failed:
        return CACHED

    questions = {row.question_id: row.as_question() for row in attempt.groups[unit.group]}
    keep_scores = attempt.spec.system(unit.system).given == "scores"
    # The journal may have been left behind when the folder was passed on.
    before = read_shard(folder.shard("judge", unit), JudgeRow) if stamp and stamp.key == key else []
    rows = {row.question_id: row for row in before}
    prompts: dict[str, Prompt] = {}
    for answer in read_shard(folder.shard("answer", unit), AnswerRow):
        id = answer.question_id
        if id in rows and rows[id].score is not None:
            continue
        rows[id] = _measured(unit, answer, questions[id], protocol, keep_scores)
        if rows[id].score is None:
            prompt = protocol.judge_prompt(questions[id], answer.prediction or "")
            prompts |= {id: prompt} if prompt else {}

    def flaw(id: str, reply: str) -> str | None:
        return UNREADABLE if protocol.read_verdict(questions[id], reply) is None else None

    failures = []
    if model and prompts:
        for id, reply in ask_for(attempt, "judge", unit, model, prompts, again, flaw).items():
            rows[id].judge = model.model
            if failure := _fill_in(rows[id], reply, questions[id], protocol):
                failures.append(failure)
    stamp = Stamp(key, upstream.digest, failed=len(failures))
    save(folder, "judge", unit, JudgeRow, list(rows.values()), stamp)
    return Outcome.of(failures, "of its verdicts")


def _measured(
    unit: Unit, answer: AnswerRow, question: Question, protocol: Protocol, keep_scores: bool
) -> JudgeRow:
    """The row with all that needs no model. Its score is None if it needs the judge."""
    row = JudgeRow(**whose(unit, question.id), score=0.0, metric="system_failed")
    if answer.error_type:
        row.error_type, row.error_message = answer.error_type, answer.error_message
        row.metrics = dict.fromkeys(METRICS, 0.0)
        return row
    row.metrics = measure(question, answer.prediction or "")
    row.metric = "imported" if keep_scores else protocol.metric(question)
    row.score = answer.imported_score if keep_scores else row.metrics.get(row.metric)
    return row


def _fill_in(
    row: JudgeRow, reply: CallRow | CallFailed, question: Question, protocol: Protocol
) -> CallFailed | None:
    if isinstance(reply, CallRow):
        row.judge_reply, row.judge_seconds = reply.reply, reply.seconds
        row.judge_input_tokens, row.judge_output_tokens = reply.input_tokens, reply.output_tokens
        verdict = None if reply.error else protocol.read_verdict(question, reply.reply or "")
        if verdict is not None:
            row.score = float(verdict)
            return None
        reply = CallFailed(reply.error or UNREADABLE)
    row.metric, row.error_message = "judge_failed", str(reply)
    return reply
