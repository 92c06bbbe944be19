"""The answer stage: the reader answers each question from its context."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

from ..core.errors import CallFailed, OperatorError, Overflow
from ..core.reasoning import without_reasoning
from ..core.records import Prompt
from ..core.rows import AnswerRow, CallRow, QuestionRow, RetrieveRow, Row
from ..scoring.extractive import choose, extract
from ..scoring.graders import total
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.models import Call, Caller, ModelRequest, failure_of
from ..trial.folder.folder import Unit
from ..trial.folder.journal import Journal
from ..trial.stage import CACHED, Outcome

OWN = "own"


def answer(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    checklist, protocol, entry = (
        attempt.checklist,
        attempt.protocol,
        attempt.spec.system(unit.system),
    )
    questions = {question.question_id: question for question in attempt.groups[unit.group]}
    found = {row.question_id: row for row in checklist.rows("retrieve", unit, RetrieveRow)}
    # The journal may have been left behind when the folder was passed on.
    kept = {r.question_id: r for r in checklist.rows("answer", unit, AnswerRow) if not r.error_type}
    contexts = {id: row.context for id, row in found.items() if not (row.error_type or id in kept)}
    reader, failures = protocol.reader.model if protocol.reader else "extractive", []
    rows = {id: AnswerRow(**unit.whose(id), reader=reader) for id in found} | kept
    for id in found.keys() - kept.keys():
        rows[id].error_type, rows[id].error_message = found[id].error_type, found[id].error_message

    if entry.own_reader:
        for id, row in found.items():
            rows[id].reader, rows[id].prediction = OWN, row.own_answer
    elif attempt.spec.tool_calls_of(entry):
        # The reader has answered already, in several steps.
        steps: dict[str | None, dict[str | None, CallRow]] = defaultdict(dict)
        for call in Journal(attempt.folder.journal("answer", unit)).read():
            if not call.error:
                steps[call.question_id][call.part] = call
        for id in contexts:
            rows[id].prediction = protocol.read_answer(found[id].own_answer or "")
            _add_up(rows[id], steps[id].values())
    elif protocol.reader:
        request = reader_request(attempt, unit, is_second_try, contexts.__getitem__)
        prompts = {
            (id, ""): reader_prompt(attempt, unit, questions[id], contexts[id]) for id in contexts
        }
        for (id, _), reply in attempt.models.ask(replace(request, prompts=prompts)).items():
            _add_up(rows[id], [reply] if isinstance(reply, CallRow) else [])
            if failure := failure_of(reply):
                note_failure(rows[id], failure, questions[id], contexts[id])
                failures += [] if isinstance(failure, Overflow) else [failure]
            elif isinstance(reply, CallRow):
                rows[id].prediction = protocol.read_answer(reply.reply or "")
    else:
        with attempt.computing:
            attempt.guard.check_running()
            for id, context in contexts.items():
                text, choices = questions[id].question, questions[id].choices
                rows[id].prediction = (
                    choose(choices, context) if choices else extract(text, context)
                )

    old = checklist.stamp("answer", unit)
    new = checklist.save("answer", unit, AnswerRow, list(rows.values()))
    return Outcome.of(failures, "of its reader calls") if new != old or failures else CACHED


def reader_prompt(attempt: Attempt, unit: Unit, question: QuestionRow, context: str) -> Prompt:
    return attempt.protocol.reader_prompt(
        question.as_question(),
        context,
        speakers=question.speakers,
        last_date=question.last_date,
        closed_book=attempt.spec.system(unit.system).traits.closed_book,
    )


def reader_request(
    attempt: Attempt, unit: Unit, is_second_try: bool, context_of: Callable[[str], str]
) -> ModelRequest:
    """One that lacks only its prompts. `context_of` gives what a question's reader has seen."""
    questions = {question.question_id: question for question in attempt.groups[unit.group]}

    def reject_reason(call: Call, reply: str) -> str | None:
        """An error message is the reader's failure, unless the system put it into the context."""
        if not (said := without_reasoning(reply)):
            return "the reply ends before its reasoning does"
        is_error = attempt.protocol.is_error(questions[call[0]].as_question(), said)
        is_readers = is_error and said not in context_of(call[0])
        return f"the reply is an error message: {said}" if is_readers else None

    assert attempt.protocol.reader
    return ModelRequest(
        Caller.of_task(attempt.folder, "answer", unit, questions.values()),
        attempt.protocol.reader,
        {},
        reject_reason,
        retry_rejected=not is_second_try,
        not_asked=attempt.checklist.not_asked(unit),
    )


def note_failure(row: Row, failure: CallFailed, question: QuestionRow, context: str) -> None:
    """An overflow counts against a system only if it chose how much context to hand over."""
    row.error_type, row.error_message = "answer_failed", str(failure)
    if not isinstance(failure, Overflow):
        return
    if len(context) <= len(question.question):
        raise OperatorError(
            f"The question {question.question_id} does not fit the reader's window, even with "
            f"next to no context ({failure}). Give the reader a larger window."
        )
    if row.budget is not None:
        raise OperatorError(
            f"A context within the budget of {row.budget} tokens does not fit the reader's window "
            f"({failure}). Give the reader a larger window, or begin again with a smaller budget."
        )
    row.error_type = "system_error"


def _add_up(row: AnswerRow, calls: Collection[CallRow]) -> None:
    if calls:
        row.reader_input_tokens = total([call.input_tokens for call in calls])
        row.reader_output_tokens = total([call.output_tokens for call in calls])
        row.reader_seconds = sum(call.seconds for call in calls)
        row.prompt_cut = any(call.prompt_cut for call in calls)
        row.reply_cut = any(call.reply_cut and not call.error for call in calls)
