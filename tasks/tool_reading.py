"""A reader that searches by itself. It does so in the retrieve stage, while the store is open.

Its replies are in the answer stage's journal, and what the tools returned is in `steps/`. From the
two, a resume comes to the same prompts again, whatever the store would say now.
"""

import json
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ..adapters.memory.driver import Hits
from ..adapters.memory.kit.tools import template
from ..core.digest import digest
from ..core.errors import BadCall, CallFailed
from ..core.records import Query, Tool
from ..core.rows import CallRow, QuestionRow, RetrieveRow
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.context_rows import ContextRows
from ..trial.attempt.models import Call, failure_of
from ..trial.attempt.store_session import StoreSession
from ..trial.attempt.tool_loop import Dialogue, hold_dialogues
from ..trial.folder.folder import Unit
from .answer import note_failure, reader_prompt, reader_request

T = TypeVar("T")
_TOOLS = TypeAdapter(list[Tool])
# The text is that of a `BadCall`.
_RESULT: TypeAdapter[Hits | str] = TypeAdapter(Hits | str)


class ToolReading:
    """The questions of one tier and conversation, each of which becomes a dialogue."""

    def __init__(self, attempt: Attempt, store: StoreSession, tier: Unit) -> None:
        self._attempt, self._store, self._tier = attempt, store, tier
        self._questions: dict[str, QuestionRow] = {}
        self._dialogues: dict[Call, Dialogue] = {}
        self._path = attempt.folder.path / "steps" / f"{tier.stem}.jsonl"
        self._path.parent.mkdir(exist_ok=True)
        self._saved: dict[str, Any] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            # A crash may have cut the line short.
            with suppress(ValueError):
                self._saved |= json.loads(line)

    def add(self, question: QuestionRow, query: Query) -> None:
        id, words = question.question_id, template("reading")
        key = digest(question.conversation_id, question.after)
        tools = tuple(self._once(key, _TOOLS, self._store.reading_tools))
        prompt = reader_prompt(self._attempt, self._tier, question, words.context())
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
        if key not in self._saved:
            self._saved[key] = kind.dump_python(ask(), mode="json")
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"\n{json.dumps({key: self._saved[key]})}")
        return kind.validate_python(self._saved[key])
