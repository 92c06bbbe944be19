"""Asking a reader or a judge so that no reply is paid for twice."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from os.path import commonprefix

from ...adapters.models.client import NEEDS_MORE_ROOM
from ...adapters.models.pool import ModelPool
from ...core.digest import digest, slug
from ...core.errors import CallFailed
from ...core.records import Prompt, Reply
from ...core.rows import CallRow, Stage
from ...core.spec import ModelSpec
from ..folder.journal import Journal, with_reply
from ..folder.layout import Unit, tiers, units
from .attempt import Attempt
from .calls.outbox import Outbox, Posted, WaitsForBatch
from .calls.sharing import Sharing
from .guard import Guard

# Which call: a question's id, and the part of its grader that the call serves, or "".
Call = tuple[str, str]
# Why a reply is of no use, if it is not.
RejectReason = Callable[[Call, str], str | None]
Replies = dict[Call, CallRow | CallFailed]
# The 1,024 tokens below which no provider caches.
SHORTEST_CACHED = 4096
CUT_VERDICT = (
    "the reply reached the token cap, so it may be unfinished. Raise the judge's max_tokens."
)


def ask_for(
    attempt: Attempt,
    stage: Stage,
    unit: Unit,
    model: ModelSpec,
    prompts: Mapping[Call, Prompt],
    again: bool,
    reject_reason: RejectReason = lambda call, reply: None,
) -> Replies:
    """`ask` for one shard of a trial. A task's second try does not pay for a useless reply anew."""
    conversations = {row.question_id: row.conversation_id for row in attempt.groups[unit.group]}

    def new_call_row(id: str) -> CallRow:
        return CallRow(stage=stage, **unit.whose(id), conversation_id=conversations[id], model="")

    journal = Journal(attempt.folder.journal(stage, unit))
    takes_cut = stage != "judge" or attempt.protocol.cuts_verdicts(model)
    name = task_name(stage, unit)
    asker = Asker(
        attempt.models.pool,
        attempt.guard,
        journal,
        new_call_row,
        reject_reason,
        takes_cut,
        _sharing(attempt, stage, unit),
        (attempt.outbox, name, unit) if attempt.spec.batch else None,
        partial(attempt.activity.replies.__setitem__, name),
        attempt.checklist.not_asked(unit),
    )
    return asker.ask(model, prompts, retry_rejected=not again)


def task_name(stage: Stage, unit: Unit) -> str:
    return f"{stage}_{unit.stem}"


def _sharing(attempt: Attempt, stage: Stage, unit: Unit) -> Sharing | None:
    """With the other systems and budgets that have the same questions in the same run."""
    same_run = (each for each in units(attempt.spec, [unit.group]) if each.run == unit.run)
    others = [tier for each in same_run for tier in tiers(attempt.spec, each) if tier != unit]
    claims = attempt.work / "claims" / f"{stage}_{slug(unit.group)}_{unit.run}"
    journals = [attempt.folder.journal(stage, tier) for tier in others]
    own = claims / f"{unit.stem}.claims"
    earlier = attempt.folder.earlier_replies(stage, unit)
    if not others and not earlier.exists():
        return None
    return Sharing(own, journals, earlier, attempt.guard.check_running)


@dataclass(frozen=True)
class Asker:
    """`new_call_row` gives the journal's row for a question, which says whose call it is.

    `takes_cut` says whether a reply that reached its token cap is of any use. With `batch`, which
    is an outbox and the task's name and unit, calls are posted there instead of being made.
    `on_reply` is told how many prompts have one so far. The questions that are `not_asked` get only
    a reply that is already in the journal.
    """

    pool: ModelPool
    guard: Guard
    journal: Journal
    new_call_row: Callable[[str], CallRow]
    reject_reason: RejectReason
    takes_cut: bool = True
    sharing: Sharing | None = None
    batch: tuple[Outbox, str, Unit] | None = None
    on_reply: Callable[[int], None] = lambda count: None
    not_asked: Collection[str] = ()

    def ask(
        self, model: ModelSpec, prompts: Mapping[Call, Prompt], retry_rejected: bool = True
    ) -> Replies:
        """The reply to each prompt: from a journal if it is there, and otherwise asked for.

        A rejected reply has the reason as its `error`.
        """
        return _Asking(self, model, prompts, retry_rejected).replies()


class _Asking:
    def __init__(
        self, asker: Asker, model: ModelSpec, prompts: Mapping[Call, Prompt], retry_rejected: bool
    ) -> None:
        self._asker, self._model, self._prompts = asker, model, prompts
        self._retry_rejected = retry_rejected
        self._replies: Replies = {}
        settings = digest(asker.pool.settings(model))
        # A schema or a lowered cap is no part of this, so a reply is found however it was got.
        self._requests = {
            call: digest(settings, prompt.system, prompt.user, prompt.json)
            for call, prompt in prompts.items()
        }
        self._posted = asker.batch[0].posted_before(asker.batch[1]) if asker.batch else set()

    def replies(self) -> Replies:
        asker = self._asker
        self._replies |= self._usable(asker.journal.read(), own=True)
        left_out = (call for call in self._missing() if call[0] in asker.not_asked)
        self._replies |= dict.fromkeys(left_out, CallFailed("not asked"))
        while self._missing():
            if asker.sharing:
                self._send_unclaimed(asker.sharing)
            else:
                self._send(self._missing())
        return self._replies

    def _missing(self) -> list[Call]:
        self._asker.on_reply(len(self._replies))
        return [call for call in self._prompts if call not in self._replies]

    def _send_unclaimed(self, sharing: Sharing) -> None:
        with sharing.turn() as claimed:
            others = sharing.replies({self._requests[call] for call in self._missing()})
            for call, row in self._usable(others, own=False).items():
                self._keep_copy(call, row)
            keys = {call: self._key(call) for call in self._missing()}
            mine = {call: key for call, key in keys.items() if key not in claimed}
            sharing.claim(mine.values())
        try:
            self._send(list(mine))
        finally:
            sharing.release()
        if awaited := {key for call, key in keys.items() if call not in mine}:
            sharing.wait_for_any(awaited)

    def _keep_copy(self, call: Call, row: CallRow) -> None:
        own = self._asker.new_call_row(call[0])
        copy = self._replies[call] = replace(
            row,
            system=own.system,
            budget=own.budget,
            conversation_id=own.conversation_id,
            shared=True,
        )
        self._asker.journal.append(copy)

    def _usable(self, rows: Iterable[CallRow], own: bool) -> dict[Call, CallRow]:
        """A rejected reply stands if it is the outcome of this very attempt's asking."""
        found: dict[Call, CallRow] = {}
        for row in rows:
            call = call_of(row)
            if call in self._replies or row.request != self._requests.get(call, ""):
                continue
            # An earlier version may have accepted a reply that this one can't use.
            row.error = row.error or self._why_useless(row)
            batched = (
                row.error != NEEDS_MORE_ROOM and self._posted and self._key(call) in self._posted
            )
            stands = not row.error or batched or (own and not self._retry_rejected)
            if stands and not (row.error and call in found and not found[call].error):
                found[call] = row
        return found

    def _send(self, calls: list[Call]) -> None:
        asker, prompts = self._asker, _with_common_start({c: self._prompts[c] for c in calls})
        if asker.batch:
            return self._post(prompts, *asker.batch)

        def billed(call: Call, reply: Reply) -> None:
            row = self._replies[call] = with_reply(self._row(call), reply)
            row.error = row.error or self._why_useless(row)
            asker.journal.append(row)
            asker.guard.spend(row)
            asker.on_reply(len(self._replies))

        before = partial(asker.guard.check, self._model.model)
        results = asker.pool.ask(self._model, prompts, before=before, billed=billed)
        self._replies |= {call: f for call, f in results.items() if isinstance(f, CallFailed)}
        return None

    def _post(self, prompts: Mapping[Call, Prompt], outbox: Outbox, name: str, unit: Unit) -> None:
        failures, posted = outbox.failures(), []
        for call, prompt in prompts.items():
            if (key := self._key(call)) in failures:
                self._replies[call] = failures[key]
            else:
                row = self._row(call)
                posted.append(Posted(key=key, model=self._model, prompt=prompt, unit=unit, row=row))
        if posted:
            outbox.post(name, posted)
            raise WaitsForBatch

    def _row(self, call: Call) -> CallRow:
        row = self._asker.new_call_row(call[0])
        return replace(row, part=call[1] or None, request=self._requests[call])

    def _key(self, call: Call) -> str:
        """The same for every system and budget that has this prompt for this question and run."""
        return digest(self._asker.new_call_row(call[0]).run, call, self._requests[call])

    def _why_useless(self, row: CallRow) -> str | None:
        if row.reply_cut and not self._asker.takes_cut:
            return CUT_VERDICT
        return self._asker.reject_reason(call_of(row), row.reply or "")


def _with_common_start(prompts: dict[Call, Prompt]) -> dict[Call, Prompt]:
    """Mark the lines with which all the prompts begin, if they are long enough to be cached."""
    if len(prompts) < 2 or len({prompt.system for prompt in prompts.values()}) > 1:
        return prompts
    texts = [prompt.user for prompt in prompts.values()]
    common = commonprefix(texts).rstrip().rfind("\n") + 1  # noqa: RUF071 (texts, not paths)
    if common < SHORTEST_CACHED:
        return prompts
    return {call: replace(prompt, common=common) for call, prompt in prompts.items()}


def call_of(row: CallRow) -> Call:
    return row.question_id or "", row.part or ""
