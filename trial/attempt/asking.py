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
CUT_VERDICT = (
    "the reply reached the token cap, so it may be unfinished. Raise the judge's max_tokens."
)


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
    takes_cut = stage != "judge" or attempt.protocol.cuts_verdicts(model)
    pool = attempt.models.pool
    asker = Asker(pool, attempt.guard, journal, new_call_row, reject_reason, takes_cut)
    return asker.ask(model, prompts, retry_rejected=not again) | left_out


@dataclass(frozen=True)
class Asker:
    """`new_call_row` gives the journal's row for a question, which says whose call it is.

    `takes_cut` says whether a reply that reached its token cap is of any use.
    """

    pool: ModelPool
    guard: Guard
    journal: Journal
    new_call_row: Callable[[str], CallRow]
    reject_reason: RejectReason
    takes_cut: bool = True

    def ask(
        self, model: ModelSpec, prompts: Mapping[Call, Prompt], retry_rejected: bool = True
    ) -> dict[Call, CallRow | CallFailed]:
        """The reply to each prompt: from the journal if it is there, and otherwise asked for.

        A rejected reply has the reason as its `error`.
        """
        settings = digest(settings_sent(model))
        # A schema or a lowered cap is no part of this, so a reply is found however it was got.
        requests = {
            call: digest(settings, prompt.system, prompt.user, prompt.json)
            for call, prompt in prompts.items()
        }
        replies: dict[Call, CallRow | CallFailed] = {}
        for row in self.journal.read():
            if (call := call_of(row)) in requests and row.request == requests[call]:
                # An earlier version may have accepted a reply that this one can't use.
                row.error = row.error or self._why_useless(row)
                if not (row.error and retry_rejected):
                    replies[call] = row

        def billed(call: Call, reply: Reply) -> None:
            row = replies[call] = with_usage(self.new_call_row(call[0]), reply.usage)
            row.part, row.request, row.reply = call[1] or None, requests[call], storable(reply.text)
            row.prompt_cut, row.reply_cut = reply.prompt_cut, reply.reply_cut
            row.error, row.adjusted = reply.error or self._why_useless(row), reply.adjusted
            self.journal.append(row)
            self.guard.spend(row)

        missing = {call: prompt for call, prompt in prompts.items() if call not in replies}
        before = partial(self.guard.check, model.model)
        results = self.pool.ask(model, missing, before=before, billed=billed)
        return replies | {call: f for call, f in results.items() if isinstance(f, CallFailed)}

    def _why_useless(self, row: CallRow) -> str | None:
        if row.reply_cut and not self.takes_cut:
            return CUT_VERDICT
        return self.reject_reason(call_of(row), row.reply or "")


def call_of(row: CallRow) -> Call:
    return row.question_id or "", row.part or ""
