"""Paying for a model's reply, once.

`Models.ask` takes a reply from a journal where there is one. For the rest it claims the prompts,
so that no other task sends them too, and has the pool send them or posts them for a batch. Each
reply is journalled and counted against the cost cap before its slot is released.
"""

import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from os.path import commonprefix
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from filelock import FileLock

from ...adapters.meter import MeterServer
from ...adapters.models.client import NEEDS_MORE_ROOM, settings_sent
from ...adapters.models.pool import Calls, ModelPool
from ...core.context import count_tokens
from ...core.digest import digest, slug
from ...core.errors import CallFailed, CapReached, OperatorError
from ...core.records import Prompt, Reply
from ...core.remedy import Resume
from ...core.rows import CallRow, QuestionRow, StageName
from ...core.spec import ModelSpec, Spec
from ...core.text import money, plural
from ...report.wording import perhaps_billed
from ...scoring.prices import PromptSizes
from ..folder.folder import Folder, Unit, tiers, units
from ..folder.journal import Journal, abandoned, journalled, with_reply
from .batches import Batches, PostedCall, WaitsForBatch
from .guard import Guard

# Which call: a question's id, and the part of its grader that the call serves, or "".
Call = tuple[str, str]
Replies = dict[Call, CallRow | CallFailed]
# In characters: the 1,024 tokens below which no provider caches.
SHORTEST_CACHED = 4096
SECONDS_BETWEEN_LOOKS_AT_CLAIMS = 0.05
CUT_PROMPT = (
    "{row.model} read only {row.input_tokens:,} tokens of a longer prompt, so its reply is not "
    "used. Give its server a longer context window: for Ollama, start it with a larger "
    "OLLAMA_CONTEXT_LENGTH. "
)
CUT_VERDICT = (
    "the reply reached the token cap, so it may be unfinished. Raise the judge's max_tokens."
)


@dataclass(frozen=True)
class Caller:
    """Whose calls they are. `row` has the fields that all the rows of its `journal` share.

    `conversations` gives each question's, where they differ. Only the calls for a trial's `unit`
    are shared with other tasks, and batched.
    """

    journal: Journal
    row: CallRow
    conversations: Mapping[str, str] = field(default_factory=dict)
    unit: Unit | None = None

    @classmethod
    def of_task(
        cls, folder: Folder, stage: StageName, unit: Unit, questions: Iterable[QuestionRow]
    ) -> Self:
        row = CallRow(stage=stage, **unit.whose(""), conversation_id="", model="")
        conversations = {each.question_id: each.conversation_id for each in questions}
        return cls(Journal(folder.journal(stage, unit)), row, conversations, unit)

    @property
    def task(self) -> str:
        return task_name(self.row.stage, self.unit) if self.unit else ""

    def conversation_of(self, call: Call) -> str:
        return self.conversations.get(call[0], self.row.conversation_id)


@dataclass(frozen=True)
class ModelRequest:
    """The prompts that a caller wants one model to answer, and which replies it can use."""

    caller: Caller
    model: ModelSpec
    prompts: Mapping[Call, Prompt]
    # Why a reply is of no use, if it is not.
    reject_reason: Callable[[Call, str], str | None] = lambda call, reply: None
    # Whether a reply that reached its token cap is of any use.
    accepts_cut: bool = True
    # Whether to pay again where the caller's journal has only a rejected reply.
    retry_rejected: bool = True
    # The ids of the questions that get only a reply that is already in the journal.
    not_asked: Collection[str] = ()
    # Is given each reply as it comes, on the caller's thread, and returns the prompts that it leads
    # to. Such calls can't be batched.
    follow_up: Callable[[Call, CallRow | CallFailed], Mapping[Call, Prompt]] | None = None


@dataclass
class Activity:
    """How far the calls are. `replies` are by task. `calls` and `dollars` include the systems'."""

    calls: int = 0
    unpriced: int = 0
    dollars: float = 0
    waiting_for: str | None = None
    replies: dict[str, int] = field(default_factory=dict)


class Models:
    """All the paid calls that one process makes for a folder, and what they need until `close`.

    `processes` says how many processes have one each, and so share the providers' limits.
    `also_waiting_for` names any wait of the trial that is not for a model.
    """

    def __init__(
        self,
        spec: Spec,
        folder: Folder,
        guard: Guard,
        processes: Callable[[], int] = lambda: 1,
        also_waiting_for: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._spec, self._folder, self.guard = spec, folder, guard
        self._also_waiting_for = also_waiting_for
        self._pool = ModelPool(spec, processes, guard.check, guard.sending)
        # The calls that systems make through it keep to the same limits as the reader's.
        self.meter_server = MeterServer(self._pool)
        self.batches = Batches(folder, guard, self._pool)
        self._replies_by_task: dict[str, int] = {}
        self._activity_file = guard.path / f"activity-{uuid.uuid4().hex}"

    @classmethod
    @contextmanager
    def outside_a_trial(cls, spec: Spec, path: Path) -> Iterator[Self]:
        """Lock a command's own folder. The cap covers what its journals in `calls/` have paid."""
        path.mkdir(parents=True, exist_ok=True)
        with Folder(path).lock(), TemporaryDirectory() as work:
            guard = Guard(path, Path(work), spec.max_cost, spec.prices)
            guard.start(journalled(path.glob("calls/*.jsonl")))
            with closing(cls(spec, Folder(path), guard)) as models:
                yield models

    def warm_up(self, *models: ModelSpec | None) -> None:
        """Import their SDKs ahead of the first call. A finished trial has no need of a key."""
        for model in filter(None, models):
            with suppress(OperatorError):
                self._pool.prepare(model)

    def ask(self, request: ModelRequest) -> Replies:
        """A reply or a failure for each prompt. A rejected reply has the reason as its `error`.

        Raises `WaitsForBatch` if calls were posted for a batch instead of being made.
        """
        is_batched = bool(request.caller.unit and self._spec.batch and not request.follow_up)
        ledger = _Ledger(request, self.batches.outcomes() if is_batched else {})
        billed = partial(self._bill, ledger)
        calls = Calls(self._pool, request.model, billed)
        claims = _Claims(request.caller, self._spec, self._folder, self.guard)
        try:
            while ledger.open:
                self._take_a_round(ledger, claims, calls, is_batched)
        except Exception as error:
            calls.stop(error)
            if isinstance(error, CapReached):
                # Its figures now include the calls that were in flight.
                raise self.guard.cap_reached() from None
            raise
        finally:
            claims.release()
        self._pool.blame_rejections(request.model, calls.results, billed)
        if ledger.posted:
            self.batches.post(ledger.posted)
            raise WaitsForBatch
        return {call: ledger.replies[call] for call in ledger.digests}

    def activity(self) -> Activity:
        """That of this attempt: this process's, and what the others have published."""
        total = self._own_activity()
        for path in self.guard.path.glob("activity-*"):
            # One that is being written is left out until the next look.
            with suppress(OSError, ValueError):
                other = Activity(**json.loads(path.read_bytes()))
                total.calls += other.calls
                total.unpriced += other.unpriced
                total.dollars += other.dollars
                total.waiting_for = total.waiting_for or other.waiting_for
                total.replies |= other.replies
        return total

    def spending(self) -> str:
        """What this attempt has paid, and what it may owe for the calls that it has abandoned."""
        now, guard = self.activity(), self.guard
        unknown = f" and {now.unpriced:,} at an unknown price" if now.unpriced else ""
        paid = f"{plural(now.calls - now.unpriced, 'call')} for {money(now.dollars)}{unknown}"
        return paid + perhaps_billed(abandoned(self._folder.path, guard.prices, guard.path.name))

    def publish_activity(self) -> None:
        """Let the flow's process see how far this Dask worker is."""
        with suppress(OSError):
            self._activity_file.write_text(json.dumps(asdict(self._own_activity())), "utf-8")

    def close(self) -> None:
        """Abandon the calls in flight, and end the event loop and the meter's server."""
        self._pool.close()

    def _own_activity(self) -> Activity:
        guard = self.guard
        wait = self.batches.waiting_for or self._pool.waiting_for() or self._also_waiting_for()
        replies = dict(self._replies_by_task)
        return Activity(guard.calls, guard.unpriced, guard.dollars, wait, replies)

    def _take_a_round(
        self, ledger: "_Ledger", claims: "_Claims", calls: Calls[Call], is_batched: bool
    ) -> None:
        """Send or post what no other task has claimed, and wait until there is more to do."""
        request, unsent = ledger.request, ledger.unsent(calls.running)
        prompts = _with_common_start(claims.take(ledger, unsent, calls.running))
        seconds = SECONDS_BETWEEN_LOOKS_AT_CLAIMS if len(prompts) < len(unsent) else None
        if prompts and is_batched and self._is_cheaper_in_a_batch(request.model, prompts):
            ledger.post(prompts)
        elif prompts or calls.running:
            ended = calls.exchange(prompts, bool(request.follow_up), seconds)
            ledger.replies |= {call: f for call, f in ended.items() if isinstance(f, CallFailed)}
        elif ledger.unsent(()):
            time.sleep(SECONDS_BETWEEN_LOOKS_AT_CLAIMS)
        ledger.follow_up(calls.running)
        self._replies_by_task[request.caller.task] = len(ledger.answered)

    def _bill(self, ledger: "_Ledger", call: Call, reply: Reply) -> None:
        self.guard.spend(row := ledger.record(call, reply))
        self._replies_by_task[ledger.request.caller.task] = len(ledger.answered)
        if row.prompt_cut and ledger.request.caller.unit:
            raise OperatorError(CUT_PROMPT.format(row=row), Resume(), " then.")

    def _is_cheaper_in_a_batch(self, model: ModelSpec, prompts: Mapping[Call, Prompt]) -> bool:
        """False if the provider's cache saves more than a batch would."""
        first = next(iter(prompts.values()))
        size, common = count_tokens(first.user), count_tokens(first.user[: first.common])
        sizes = PromptSizes(model.model, Counter({size: len(prompts)}), common)
        return not common or sizes.is_cheaper_in_a_batch(self.guard.prices)


class _Ledger:
    """Which calls of a request have their reply. It begins with those in the caller's journal.

    `batched` has the keys of the calls that have come back from a batch in this attempt, each with
    its failure if it has one.
    """

    def __init__(self, request: ModelRequest, batched: Mapping[str, CallFailed | None]) -> None:
        self.request, self._caller, self._batched = request, request.caller, batched
        self._settings = digest(settings_sent(request.model))
        self.digests: dict[Call, str] = {}
        # The same for every system and budget that has this prompt for this question and run.
        self.keys: dict[Call, str] = {}
        self.replies: Replies = {}
        # The ids of the questions that have a failure, or a reply that calls no tool.
        self.answered: set[str] = set()
        # The calls that go into a batch.
        self.posted: list[PostedCall] = []
        # The prompts whose replies the caller is yet to follow up.
        self.open: dict[Call, Prompt] = {}
        # A store's journal has the calls for all its chat sessions, so it is only searched.
        self._journalled = None if self._caller.row.store else self._caller.journal.read()
        self._add(request.prompts)

    def unsent(self, running: Collection[Call]) -> dict[Call, Prompt]:
        return {c: p for c, p in self.open.items() if c not in running and c not in self.replies}

    def follow_up(self, running: Collection[Call]) -> None:
        """Close the calls that have ended, and open those that they lead to."""
        while ended := [c for c in self.open if c in self.replies and c not in running]:
            further: dict[Call, Prompt] = {}
            for call in ended:
                del self.open[call]
                self._note_answer(call)
                if self.request.follow_up:
                    further |= self.request.follow_up(call, self.replies[call])
            self._add(further)

    def post(self, calls: Iterable[Call]) -> None:
        model, unit = self.request.model, self._caller.unit
        assert unit
        for call in calls:
            key, prompt, row = self.keys[call], self.open.pop(call), self._new_row(call)
            self.posted.append(PostedCall(key=key, model=model, prompt=prompt, unit=unit, row=row))

    def record(self, call: Call, reply: Reply) -> CallRow:
        """Journal a reply that was just paid for."""
        row = self.replies[call] = with_reply(self._new_row(call), reply)
        row.error = row.error or self._reject_reason(row)
        self._caller.journal.append(row)
        self._note_answer(call)
        return row

    def copy(self, rows: Iterable[CallRow], calls: Collection[Call]) -> None:
        """Journal as shared those of other callers' replies that answer one of the `calls`."""
        own = self._caller.row
        for call, row in self._usable(rows, calls, own=False).items():
            self.replies[call] = copy = replace(row, system=own.system, budget=own.budget)
            copy.conversation_id, copy.shared = self._caller.conversation_of(call), True
            copy.store = own.store
            self._caller.journal.append(copy)

    def _note_answer(self, call: Call) -> None:
        if isinstance(reply := self.replies[call], CallFailed) or not reply.message:
            self.answered.add(call[0])

    def _add(self, prompts: Mapping[Call, Prompt]) -> None:
        self.open |= prompts
        for call, prompt in prompts.items():
            # A schema or a lowered cap is no part of this, so a reply is found however it was got.
            tools = (prompt.tools, prompt.steps, prompt.must_answer) if prompt.tools else ()
            sent = prompt.system, prompt.user, prompt.json, *tools
            self.digests[call] = digest(self._settings, *sent)
            self.keys[call] = digest(self._caller.row.run, call, self.digests[call])
        rows, store = self._journalled, self._caller.row.store
        if rows is None:
            rows = self._caller.journal.find({self.digests[call] for call in prompts})
        self.replies |= self._usable((row for row in rows if row.store == store), prompts, own=True)
        # A store that takes the place of a half-filled one is written with the same replies.
        self.copy((row for row in rows if row.store != store), prompts.keys() - self.replies.keys())
        for call in prompts.keys() - self.replies.keys():
            if call[0] in self.request.not_asked:
                self.replies[call] = CallFailed("not asked")
            elif failure := self._batched.get(self.keys[call]):
                self.replies[call] = failure

    def _new_row(self, call: Call) -> CallRow:
        whose = self._caller.conversation_of(call)
        row = replace(self._caller.row, conversation_id=whose, request=self.digests[call])
        row.question_id, row.part = call[0] or None, call[1] or None
        return row

    def _usable(
        self, rows: Iterable[CallRow], calls: Collection[Call], own: bool
    ) -> dict[Call, CallRow]:
        """A rejected reply stands if it is the outcome of this very attempt's asking."""
        found: dict[Call, CallRow] = {}
        for row in rows:
            if row.prompt_cut:
                # The first replies at a window that is no round number came before it was known.
                found = {c: r for c, r in found.items() if r.input_tokens != row.input_tokens}
            if (call := call_of(row)) not in calls or row.request != self.digests[call]:
                continue
            # An earlier version may have accepted a reply that this one can't use.
            row.error = row.error or self._reject_reason(row)
            was_batched = self.keys[call] in self._batched
            is_final = own and not (self.request.retry_rejected or row.prompt_cut)
            stands = not row.error or is_final or (was_batched and row.error != NEEDS_MORE_ROOM)
            if stands and not (row.error and call in found and not found[call].error):
                found[call] = row
        return found

    def _reject_reason(self, row: CallRow) -> str | None:
        if row.prompt_cut:
            return CUT_PROMPT.format(row=row)
        if row.reply_cut and not self.request.accepts_cut:
            return CUT_VERDICT
        return None if row.message else self.request.reject_reason(call_of(row), row.reply or "")


class _Claims:
    """Within a run, one prompt for one question is sent once, whichever system or budget needs it.

    A task claims the prompts that it is sending in a file of its own, which holds over Dask.
    """

    def __init__(self, caller: Caller, spec: Spec, folder: Folder, guard: Guard) -> None:
        self._guard, self._others, stage = guard, [], caller.row.stage
        if unit := caller.unit:
            same_run = (each for each in units(spec, [unit.group]) if each.run == unit.run)
            others = (tier for each in same_run for tier in tiers(spec, each) if tier != unit)
            self._others = [Journal(folder.journal(stage, tier)) for tier in others]
            # The replies of the trials that this one was begun from.
            self._earlier = Journal(folder.earlier_replies(stage, unit))
            shared = guard.path / "claims" / f"{stage}_{slug(unit.group)}_{unit.run}"
            self._path = shared / f"{unit.stem}.claims"
        self._is_alone = not (unit and (self._others or self._earlier.path.exists()))

    def take(
        self, ledger: _Ledger, unsent: dict[Call, Prompt], running: Collection[Call]
    ) -> dict[Call, Prompt]:
        """Copy the others' replies, and claim and return the prompts that nobody has claimed."""
        if self._is_alone:
            return unsent
        self._guard.check_running()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._path.parent / "lock").acquire(poll_interval=0.005):
            # A claim ends after its replies are journalled, so the claims are read first.
            claimed: set[str] = set()
            for path in set(self._path.parent.glob("*.claims")) - {self._path}:
                with suppress(FileNotFoundError):
                    claimed.update(path.read_text(encoding="ascii").split())
            digests = {ledger.digests[call] for call in unsent}
            # The later of two is preferred, so that only one copy counts as carried over.
            rows = self._earlier.find(digests)
            rows += (replace(r, carried=False) for each in self._others for r in each.find(digests))
            ledger.copy(rows, unsent)
            own = {c: p for c, p in ledger.unsent(running).items() if ledger.keys[c] not in claimed}
            self._path.write_text(" ".join(ledger.keys[c] for c in (*running, *own)), "ascii")
        return own

    def release(self) -> None:
        if not self._is_alone:
            self._path.unlink(missing_ok=True)


def failure_of(reply: CallRow | CallFailed) -> CallFailed | None:
    """None if the reply is of use."""
    if isinstance(reply, CallFailed):
        return reply
    return CallFailed(reply.error) if reply.error else None


def task_name(stage: StageName, unit: Unit) -> str:
    return f"{stage}_{unit.stem}"


def call_of(row: CallRow) -> Call:
    return row.question_id or "", row.part or ""


def _with_common_start(prompts: dict[Call, Prompt]) -> dict[Call, Prompt]:
    """Mark the lines with which all the prompts begin, if they are long enough to be cached."""
    if len(prompts) < 2 or len({prompt.system for prompt in prompts.values()}) > 1:
        return prompts
    texts = [prompt.user for prompt in prompts.values()]
    common = commonprefix(texts).rstrip().rfind("\n") + 1  # noqa: RUF071 (texts, not paths)
    if common < SHORTEST_CACHED:
        return prompts
    return {call: replace(prompt, common=common) for call, prompt in prompts.items()}
