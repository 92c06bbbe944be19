"""The reader's answers: the answer stage, and a reader that searches by itself with tools.

The second works in the retrieve stage, while the store is open. Its replies are in the answer
stage's journal, and what the tools returned is in `steps/`. From the two, a resume comes to the
same prompts again, whatever the store would say now.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ..adapters.memory.driver import Hits
from ..adapters.memory.kit.tools import template
from ..core.digest import digest
from ..core.errors import BadCall, CallFailed, OperatorError, Overflow
from ..core.reasoning import without_reasoning
from ..core.records import Query, Tool
from ..core.rows import AnswerRow, CallRow, QuestionRow, RetrieveRow, Row
from ..scoring.extractive import choose, extract
from ..scoring.prices import total
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.context_rows import ContextRows
from ..trial.attempt.models import Call, Caller, ModelRequest, failure_of
from ..trial.attempt.store_session import StoreSession
from ..trial.attempt.tool_loop import Dialogue, hold_dialogues
from ..trial.folder.folder import Unit
from ..trial.folder.journal import Journal, SavedResults
from ..trial.stage import CACHED, Outcome

OWN = "own"
T = TypeVar("T")
_TOOLS = TypeAdapter(list[Tool])
# The text is that of a `BadCall`.
_RESULT: TypeAdapter[Hits | str] = TypeAdapter(Hits | str)


def answer(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    checklist, protocol = attempt.checklist, attempt.protocol
    entry = attempt.spec.system(unit.system)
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
        prompt_for = partial(protocol.prompt_for, closed_book=entry.traits.closed_book)
        prompts = {(id, ""): prompt_for(questions[id], contexts[id]) for id in contexts}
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
                said = choose(choices, context) if choices else extract(text, context)
                rows[id].prediction = said

    old = checklist.stamp("answer", unit)
    new = checklist.save("answer", unit, AnswerRow, list(rows.values()))
    return Outcome.of(failures, "of its reader calls") if new != old or failures else CACHED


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


class ToolReading:
    """The questions of one tier and conversation, each of which becomes a dialogue."""

    def __init__(self, attempt: Attempt, store: StoreSession, tier: Unit) -> None:
        self._attempt, self._store, self._tier = attempt, store, tier
        self._questions: dict[str, QuestionRow] = {}
        self._dialogues: dict[Call, Dialogue] = {}
        self._saved = SavedResults(attempt.folder.path / "steps" / f"{tier.stem}.jsonl")

    def add(self, question: QuestionRow, query: Query) -> None:
        id, words = question.question_id, template("reading")
        key = digest(question.conversation_id, question.after)
        tools = tuple(self._once(key, _TOOLS, self._store.reading_tools))
        prompt = self._attempt.protocol.prompt_for(question, words.context())
        most_calls = self._attempt.spec.max_tool_calls
        dialogue = Dialogue(prompt, partial(self._run_tool, id, query), most_calls, query.budget)
        system = (prompt.system, words.instructions(), dialogue.what_is_left())
        dialogue.prompt = replace(prompt, system="\n\n".join(filter(None, system)), tools=tools)
        self._questions[id], self._dialogues[id, ""] = question, dialogue

    def read(self, is_second_try: bool) -> dict[str, CallFailed | None]:
        """Hold the dialogues. Returns the system's failure, or None, for each that used a tool."""
        request = reader_request(self._attempt, self._tier, is_second_try, self._returned)
        hold_dialogues(self._attempt.models, request, self._dialogues)
        dialogues = self._dialogues.items()
        return {id: d.system_failure for (id, _), d in dialogues if d.log or d.system_failure}

    def rows(self, contexts: ContextRows, failures: list[CallFailed]) -> dict[str, RetrieveRow]:
        """Those that the system has not failed. The reader's failures are added to `failures`."""
        ended = {id: d for (id, _), d in self._dialogues.items() if not d.system_failure}
        results = (
            (self._questions[id].as_question(), Hits(each.memories, each.tool_seconds, False))
            for id, each in ended.items()
        )
        rows = contexts.rows(self._tier, results)
        for id, dialogue in ended.items():
            row, reply = rows[id], dialogue.reply
            if failure := reply and failure_of(reply):
                # What it had found so far says nothing of what the system would have delivered.
                rows[id] = RetrieveRow(**self._tier.whose(id))
                note_failure(rows[id], failure, self._questions[id], row.context)
                failures.append(failure)
            elif isinstance(reply, CallRow):
                row.own_answer = reply.reply
                row.tool_calls, row.tool_log = len(dialogue.log), json.dumps(dialogue.log)
                # An error is a line of the context that needs no date.
                if row.memories_dated is not None:
                    row.memories_dated += dialogue.bad_calls
        return rows

    def _returned(self, question_id: str) -> str:
        return "\n".join(memory.text for memory in self._dialogues[question_id, ""].memories)

    def _run_tool(
        self, id: str, query: Query, name: str, arguments: dict[str, Any], tokens: int | None
    ) -> Hits | BadCall:
        adapter = self._store.adapter

        def call() -> Hits | str:
            only_computes = adapter.system.instant and not adapter.spec.rerank
            with self._attempt.computing if only_computes else nullcontext():
                self._store.begin_question(id, self._tier.budget)
                found = self._store.read_with(name, arguments, replace(query, budget=tokens))
            return str(found) if isinstance(found, BadCall) else found

        key = digest(id, len(self._dialogues[id, ""].log), name, arguments, tokens)
        found = self._once(key, _RESULT, call)
        return BadCall(found) if isinstance(found, str) else found

    def _once(self, key: str, kind: TypeAdapter[T], ask: Callable[[], T]) -> T:
        """What the store said under this key. It is asked only if that was never saved."""
        [saved] = self._saved.once(key, lambda: [kind.dump_python(ask(), mode="json")])
        return kind.validate_python(saved)
