"""Asking a reader or a judge so that no reply is paid for twice."""

from collections.abc import Callable, Mapping
from dataclasses import replace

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
from ..folder.saving import whose
from .attempt import Attempt
from .guard import Guard

Flaw = Callable[[str, str], str | None]


def _flawless(question_id: str, reply: str) -> None:
    return None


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
    prompts: Mapping[str, Prompt],
    again: bool,
    flaw: Flaw = _flawless,
) -> dict[str, CallRow | CallFailed]:
    """`ask` for one shard of a trial. A task's second try does not pay for a useless reply anew."""
    conversations = {row.question_id: row.conversation_id for row in attempt.groups[unit.group]}

    def blank(id: str) -> CallRow:
        return CallRow(stage=stage, **whose(unit, id), conversation_id=conversations[id], model="")

    journal = Journal(attempt.folder.journal(stage, unit))
    return ask(
        attempt.pool,
        attempt.guard,
        journal,
        model,
        prompts,
        blank=blank,
        flaw=flaw,
        redo_useless=not again,
    )


def ask(
    pool: ModelPool,
    guard: Guard,
    journal: Journal,
    model: ModelSpec,
    prompts: Mapping[str, Prompt],
    *,
    blank: Callable[[str], CallRow],
    flaw: Flaw = _flawless,
    redo_useless: bool = True,
) -> dict[str, CallRow | CallFailed]:
    """The reply to each prompt, by question id: from the journal if it is there, else asked for.

    `blank` gives the journal row that says whose call it is. `flaw` says why a reply is of no use;
    the row's `error` then holds the reason, and it is asked for again only if `redo_useless`.
    """
    settings = digest(settings_sent(model))
    requests = {
        id: digest(settings, prompt.system, prompt.user, prompt.json)
        for id, prompt in prompts.items()
    }
    replies: dict[str, CallRow | CallFailed] = {
        call.question_id: call
        for call in journal.read()
        if call.question_id is not None
        and call.request == requests.get(call.question_id)
        and not (call.error and redo_useless)
    }

    def billed(id: str, reply: Reply) -> None:
        call = replies[id] = with_usage(blank(id), reply.usage)
        call.request, call.reply = requests[id], storable(reply.text)
        call.error = reply.error or flaw(id, call.reply)
        call.prompt_cut, call.reply_cut = reply.prompt_cut, reply.reply_cut
        journal.append(call)
        guard.spend(call)

    if missing := {id: prompt for id, prompt in prompts.items() if id not in replies}:
        results = pool.ask(model, missing, before=lambda: guard.check(model.model), billed=billed)
        replies |= {id: failed for id, failed in results.items() if isinstance(failed, CallFailed)}
    return replies
