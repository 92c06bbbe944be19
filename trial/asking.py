"""Asking a reader or a judge so that no reply is paid for twice."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ..adapters.models.pool import ModelPool
from ..adapters.models.providers import settings_sent
from ..core.digest import digest
from ..core.errors import CallFailed
from ..core.records import Prompt, Reply, Usage
from ..core.rows import CallRow
from ..core.spec import ModelSpec
from ..core.text import storable
from .guard import Guard
from .journal import Journal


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


def ask(
    pool: ModelPool,
    guard: Guard,
    journal: Journal,
    model: ModelSpec,
    prompts: Mapping[str, Prompt],
    *,
    blank: Callable[[str], CallRow],
    flaw: Callable[[str, str], str | None] = lambda question_id, reply: None,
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
        call.error, call.prompt_cut = reply.error or flaw(id, call.reply), reply.prompt_cut
        journal.append(call)
        guard.spend(call)

    if missing := {id: prompt for id, prompt in prompts.items() if id not in replies}:
        results = pool.ask(model, missing, before=lambda: guard.check(model.model), billed=billed)
        replies |= {id: failed for id, failed in results.items() if isinstance(failed, CallFailed)}
    return replies
