"""The answer stage: the reader answers each question from its context."""

from collections.abc import Sequence

from ..adapters.models.providers import settings_sent
from ..core.computing import computing
from ..core.digest import digest
from ..core.errors import CallFailed, Overflow
from ..core.records import Prompt
from ..core.rows import AnswerRow, CallRow, QuestionRow, RetrieveRow
from ..scoring.extractive import extract
from ..trial.attempt.asking import ask_for
from ..trial.attempt.attempt import Attempt
from ..trial.folder.layout import Folder, Unit
from ..trial.folder.saving import CACHED, Outcome, save, whose
from ..trial.folder.shards import Stamp, read_shard, read_stamp


def answer(attempt: Attempt, unit: Unit, again: bool = False) -> Outcome:
    folder, reader = attempt.folder, attempt.protocol.reader
    upstream = read_stamp(folder.shard("retrieve", unit))
    if upstream is None:
        return Outcome(failure="its contexts are missing")
    key = digest(attempt.metadata.id, unit.stem, reader and settings_sent(reader), upstream.digest)
    stamp = read_stamp(folder.shard("answer", unit))
    is_current = stamp is not None and stamp.key == key
    # An overflow is the system's own failure, which stands until the user asks.
    if stamp and is_current and not stamp.failed and not (reader and attempt.terms.retry_failed):
        return CACHED

    questions = {question.question_id: question for question in attempt.groups[unit.group]}
    found = read_shard(folder.shard("retrieve", unit), RetrieveRow)
    # The journal may have been left behind when the folder was passed on.
    before = read_shard(folder.shard("answer", unit), AnswerRow) if is_current else []
    kept = {row.question_id: row for row in before if not row.error_type}
    contexts = {
        row.question_id: row.context
        for row in found
        if not row.error_type and row.question_id not in kept
    }
    rows = {
        row.question_id: AnswerRow(
            **whose(unit, row.question_id),
            error_type=row.error_type,
            error_message=row.error_message,
            reader=reader.model if reader else "extractive",
        )
        for row in found
    } | kept
    failures = []
    if reader is None:
        with computing:
            attempt.guard.check_running()
            for id, context in contexts.items():
                rows[id].prediction = extract(questions[id].question, context)
    else:
        prompts = {id: _prompt(attempt, questions[id], context) for id, context in contexts.items()}
        for id, reply in ask_for(attempt, "answer", unit, reader, prompts, again).items():
            if failure := _fill_in(rows[id], reply, attempt):
                failures.append(failure)
    changed = save_answers(folder, unit, list(rows.values()), key, upstream.digest) != stamp
    return Outcome.of(failures, "of its reader calls") if changed or failures else CACHED


def save_answers(
    folder: Folder, unit: Unit, rows: Sequence[AnswerRow], key: str = "", upstream: str = ""
) -> Stamp:
    content = [
        (row.question_id, row.prediction, row.imported_score, row.error_type, row.error_message)
        for row in rows
    ]
    failed = sum(row.error_type == "answer_failed" for row in rows)
    stamp = Stamp(key, upstream, digest(content), failed)
    save(folder, "answer", unit, AnswerRow, rows, stamp)
    return stamp


def _prompt(attempt: Attempt, question: QuestionRow, context: str) -> Prompt:
    return attempt.protocol.reader_prompt(
        question.as_question(), context, speakers=question.speakers, last_date=question.last_date
    )


def _fill_in(row: AnswerRow, reply: CallRow | CallFailed, attempt: Attempt) -> CallFailed | None:
    """Returns the failure, if it is the reader's."""
    if isinstance(reply, CallRow):
        row.reader_input_tokens, row.reader_output_tokens = reply.input_tokens, reply.output_tokens
        row.reader_seconds, row.prompt_cut = reply.seconds, reply.prompt_cut
        if not reply.error:
            row.reply_cut = reply.reply_cut
            row.prediction = attempt.protocol.read_answer(reply.reply or "")
            return None
        reply = CallFailed(reply.error)
    row.error_message = str(reply)
    row.error_type = "system_error" if isinstance(reply, Overflow) else "answer_failed"
    return None if isinstance(reply, Overflow) else reply
