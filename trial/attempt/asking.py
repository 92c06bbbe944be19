"""Asking a reader or a judge so that no reply is paid for twice."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ...adapters.models.pool import ModelPool
from ...adapters.models.providers import settings_sent
from ...core.digest import digest
from ...core.errors import CallFailed
from ...core.records import Prompt, Reply, Usage
from ...core.rows import CallRow, Stage
from ...core.spec import ModelSpec
from ...core.text import storable
from ..folder.journal import Journal
from ..folder.layout import Unit
from .attempt import Attempt
from .guard import Guard

# Which call: a question's id, and the part of its grader that the call serves, or "".
Call = tuple[str, str]
# Why a reply is of no use, if it is not.
RejectReason = Callable[[Call, str], str | None]


def with_usage(call: CallRow, usage: Usage) -> CallRow:
    return replace(
        call,
        model=usage.model,
        kind=usage.kind,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        seconds=usage.seconds,
    )


def ask_for(
    attempt: Attempt,
    stage: Stage,
    unit: Unit,
    model: ModelSpec,
    prompts: Mapping[Call, Prompt],
    again: bool,
    reject_reason: RejectReason = lambda call, reply: None,
) -> dict[Call, CallRow | CallFailed]:
    """`ask` for one shard of a trial. A task's second try does not pay for a useless reply anew."""
    conversations = {row.question_id: row.conversation_id for row in attempt.groups[unit.group]}

    def new_call_row(id: str) -> CallRow:
        return CallRow(stage=stage, **unit.whose(id), conversation_id=conversations[id], model="")

    journal = Journal(attempt.folder.journal(stage, unit))
    not_asked = attempt.checklist.not_asked(unit)
    left_out = {call: CallFailed("not asked") for call in prompts if call[0] in not_asked}
    prompts = {call: prompt for call, prompt in prompts.items() if call not in left_out}
    asker = Asker(attempt.models.pool, attempt.guard, journal, new_call_row, reject_reason)
    return asker.ask(model, prompts, retry_rejected=not again) | left_out


@dataclass(frozen=True)
class Asker:
    """`new_call_row` gives the journal's row for a question, which says whose call it is."""

    pool: ModelPool
    guard: Guard
    journal: Journal
    new_call_row: Callable[[str], CallRow]
    reject_reason: RejectReason

    def ask(
        self, model: ModelSpec, prompts: Mapping[Call, Prompt], retry_rejected: bool = True
    ) -> dict[Call, CallRow | CallFailed]:
        """The reply to each prompt: from the journal if it is there, and otherwise asked for.

        A rejected reply has the reason as its `error`.
        """
        settings = digest(settings_sent(model))
        requests = {
            call: digest(settings, prompt.system, prompt.user, prompt.json)
            for call, prompt in prompts.items()
        }
        replies: dict[Call, CallRow | CallFailed] = {
            call: row
            for row in self.journal.read()
            if (call := call_of(row)) in requests and row.request == requests[call]
            if not (row.error and retry_rejected)
        }

        def billed(call: Call, reply: Reply) -> None:
            row = replies[call] = with_usage(self.new_call_row(call[0]), reply.usage)
            row.part, row.request, row.reply = call[1] or None, requests[call], storable(reply.text)
            row.error = reply.error or self.reject_reason(call, row.reply)
            row.prompt_cut, row.reply_cut = reply.prompt_cut, reply.reply_cut
            self.journal.append(row)
            self.guard.spend(row)

        missing = {call: prompt for call, prompt in prompts.items() if call not in replies}
        before = partial(self.guard.check, model.model)
        results = self.pool.ask(model, missing, before=before, billed=billed)
        return replies | {call: f for call, f in results.items() if isinstance(f, CallFailed)}


def call_of(row: CallRow) -> Call:
    return row.question_id or "", row.part or ""
