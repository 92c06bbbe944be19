"""Calls at half the price: tasks post them, and the flow submits them as batches and collects them.

A batch is recorded in the folder before it is submitted, and the record is removed once its replies
are in the journals. So a trial that is stopped while it waits submits nothing twice.
"""

import json
import re
import shutil
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial
from math import inf
from os.path import getmtime
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, Field
from tenacity import Retrying

from ...adapters.models.batch_api import MOST_BYTES, MOST_REQUESTS, BatchApi, EndedBatch, batch_api
from ...adapters.models.pool import ModelPool
from ...adapters.models.replies import Refusal
from ...core.context import count_tokens
from ...core.errors import CallFailed, InputError, Overflow, Stopped
from ...core.records import Prompt, Reply
from ...core.remedy import Message, Option, Resume
from ...core.retry import outage_policy, sleep_checking
from ...core.rows import CallRow
from ...core.spec import ModelSpec
from ...scoring.prices import most_dollars
from ..folder.folder import Folder, Unit
from ..folder.journal import Journal, journalled, with_reply
from ..folder.shards import write_atomically
from .guard import Guard

T = TypeVar("T")
# How often a request may come back from a batch without a reply, as when that expires.
ROUNDS = 3
LONGEST_POLL = 60
# A batch that fills the queue ends within a day. Each try for room uploads ours again.
LONGEST_WAIT_FOR_ROOM, LONGEST_PAUSE_FOR_ROOM = 25 * 3600, 900
# To keep within the provider's own count: the tokens that wrap a prompt, and the part of a limit.
WRAPPING_TOKENS, USABLE_SHARE = 50, 0.85


class WaitsForBatch(Exception):
    """A task has posted its calls. It runs again once their batch has ended."""


class PostedCall(BaseModel):
    """`row` is what the journal of `unit` is to get, without the reply.

    `body` is what its batch was sent.
    """

    key: str
    model: ModelSpec
    prompt: Prompt
    unit: Unit
    row: CallRow
    body: dict[str, Any] = {}

    @property
    def tokens(self) -> int:
        return count_tokens(f"{self.prompt.system or ''}{self.prompt.user}") + WRAPPING_TOKENS


class BatchRecord(BaseModel):
    """`id` is the provider's. Without it, nobody saw whether the submission arrived."""

    name: str = Field(default_factory=lambda: uuid.uuid4().hex[:12], pattern=r"^\w+$")
    created: float = Field(default_factory=time.time)
    id: str | None = None
    requests: list[PostedCall] = Field(min_length=1)

    @classmethod
    def outstanding(cls, folder: Folder) -> Iterator[Self]:
        for path in folder.batches():
            try:
                yield cls.model_validate(json.loads(path.read_bytes()) | {"name": path.stem})
            except (ValueError, TypeError):
                raise InputError(
                    f"{path} is damaged. Restore it, or delete it to pay for its calls again."
                ) from None

    @property
    def model(self) -> ModelSpec:
        return self.requests[0].model

    def by_custom_id(self) -> dict[str, PostedCall]:
        return {f"{self.name}-{n}": request for n, request in enumerate(self.requests)}


class Batches:
    """Tasks `post` their calls and read the `outcomes`, through files that hold over Dask.

    The rest works in the flow's own process, while no task runs. `waiting_for` names the batch
    that is being waited for. A `check` ends any wait by raising.
    """

    def __init__(self, folder: Folder, guard: Guard, pool: ModelPool) -> None:
        self._folder, self._guard, self._pool = folder, guard, pool
        self._outbox, self._outcomes = guard.path / "outbox", guard.path / "outcomes.json"
        self.waiting_for: str | None = None
        self._callers_check: Callable[[], None] = lambda: None
        self._rounds: Counter[str] = Counter()
        self._most_requests = MOST_REQUESTS
        # By model: how many tokens may wait in its batches, once the provider has said so.
        self._room: dict[ModelSpec, float] = {}
        # Why the provider had no room in this round, and since when it has taken no batch.
        self._no_room: Refusal | None = None
        self._full_since: float | None = None

    def post(self, calls: list[PostedCall]) -> None:
        _write_json(
            self._outbox / f"{uuid.uuid4().hex}.json", [each.model_dump() for each in calls]
        )

    def outcomes(self) -> dict[str, CallFailed | None]:
        """By key, the calls that this attempt's batches have ended, with any failure."""
        plain = json.loads(self._outcomes.read_bytes()) if self._outcomes.exists() else {}
        return {
            k: why and (Overflow if full else CallFailed)(why) for k, (full, why) in plain.items()
        }

    def send_posted(self, check: Callable[[], None]) -> None:
        """One round. Whatever it leaves without an outcome is posted again by its task."""
        self._callers_check, self._no_room, answered = check, None, self._guard.calls
        for requests in self._chunks():
            self._submit(BatchRecord(requests=requests))
            if self._no_room:
                break
        shutil.rmtree(self._outbox, ignore_errors=True)
        self.collect(check)
        if self._guard.calls > answered:
            # A refusal that named no limit may have come from a queue that was only full.
            self._most_requests = min(2 * self._most_requests, MOST_REQUESTS)
            self._full_since = None
        elif self._no_room:
            self._wait_for_room(self._no_room)

    def collect(self, check: Callable[[], None]) -> None:
        """Wait for every batch that is outstanding, also from an earlier attempt."""
        self._callers_check = check
        for batch in BatchRecord.outstanding(self._folder):
            self._settle(batch, self._wait_or_find(batch))
        self.waiting_for = None

    def _chunks(self) -> Iterator[list[PostedCall]]:
        """By model and within the size limits. In all they fit the provider's queue, and the cost
        cap even if every reply reaches its token cap. A first call is always taken.
        """
        left, room, taken = self._guard.dollars_left, dict(self._room), set[str]()
        chunks: dict[ModelSpec, list[PostedCall]] = defaultdict(list)
        sizes: Counter[ModelSpec] = Counter()
        files = sorted(self._outbox.glob("*.json"), key=getmtime)
        posted = (each for path in files for each in json.loads(path.read_bytes()))
        for call in (PostedCall(**each) for each in posted if each["key"] not in taken):
            model, client, tokens = call.model, self._pool.prepare(call.model).client, call.tokens
            left -= most_dollars(model.model, self._guard.prices, tokens, client.cap, True) or 0
            room[model] = room.get(model, inf) - tokens
            if not taken:
                self._guard.check(model.model)
            elif left < 0 or room[model] < 0:
                break
            taken.add(call.key)
            call.body = client.body(call.prompt, client.cap)
            size = len(json.dumps(call.body))
            too_many = len(chunks[model]) >= self._most_requests
            if chunks[model] and (too_many or sizes[model] + size > MOST_BYTES):
                yield chunks.pop(model)
                sizes[model] = 0
            chunks[model].append(call)
            sizes[model] += size
        yield from chunks.values()

    def _submit(self, batch: BatchRecord) -> None:
        bodies = {id: request.body for id, request in batch.by_custom_id().items()}
        self._check()
        _write_json(self._record(batch), batch.model_dump())
        try:
            batch.id = self._request(batch, lambda api: api.submit(batch.name, bodies))
        except Refusal as refusal:
            if refusal.status < 500 or refusal.throttles:
                self._record(batch).unlink()
                self._refused(batch, refusal)
        except CallFailed:
            # It may have arrived all the same, so `collect` looks for it.
            self._sleep(4 * self._pool.spec.patience.first_wait)
        else:
            _write_json(self._record(batch), batch.model_dump())

    def _wait_or_find(self, batch: BatchRecord) -> EndedBatch:
        """Wait for the batch. One without an id is looked for, and is empty if it never arrived."""
        if batch.id:
            return self._wait(batch, batch.id)
        size = len(batch.requests)
        for id in self._patiently(batch, lambda api: api.find(batch.name, size, batch.created)):
            ended = self._wait(batch, id)
            if ended.results.keys() & batch.by_custom_id().keys():
                batch.id = id
                return ended
        return EndedBatch()

    def _wait(self, batch: BatchRecord, id: str) -> EndedBatch:
        whose, started = f"{batch.model.provider}'s batch {id}", time.monotonic()
        wait = f"{whose} of {len(batch.requests):,} calls, which may take a day. "
        self.waiting_for = Message(
            wait, "It is safe to stop, and ", Resume("resume"), " to collect it"
        )
        while (ended := self._patiently(batch, lambda api: api.poll(id))) is None:
            self._sleep(min(0.2 + (time.monotonic() - started) / 8, LONGEST_POLL))
        return ended

    def _settle(self, batch: BatchRecord, ended: EndedBatch) -> None:
        """Journal the replies, remove the record, and see to the requests that got no reply."""
        unanswered = self._journal_replies(batch, ended)
        self._record(batch).unlink()
        if ended.refusal:
            return self._refused(batch, ended.refusal)
        if ended.cancelled and unanswered:
            cancelled = f"The batch {batch.id} was cancelled. "
            raise Stopped(cancelled, Resume(), " to ask for what it lacks.")
        requests = {request.key: request for request in batch.requests}
        failures = dict.fromkeys(requests) | {r.key: self._failure(r, why) for r, why in unanswered}
        self._pool.blame_rejections(
            batch.model, failures, lambda k, r: self._journal(requests[k], r)
        )
        every = (self.outcomes() | failures).items()
        plain = {key: [isinstance(each, Overflow), each and str(each)] for key, each in every}
        return _write_json(self._outcomes, plain)

    def _journal_replies(
        self, batch: BatchRecord, ended: EndedBatch
    ) -> list[tuple[PostedCall, Refusal | None]]:
        """Returns the requests that got none. A reply that is already journalled is passed over."""
        client, unanswered = self._pool.prepare(batch.model).client, []
        rows = journalled({self._folder.journal(r.row.stage, r.unit) for r in batch.requests})
        known = {(r.run, r.question_id, r.part, r.request) for r in rows if r.batch == batch.id}
        for id, request in batch.by_custom_id().items():
            result, row = ended.results.get(id), request.row
            if not (reply := client.read(result, request.prompt, request.body, 0)):
                unanswered.append((request, result if isinstance(result, Refusal) else None))
            elif (row.run, row.question_id, row.part, row.request) not in known:
                self._journal(request, reply, batch.id)
        return unanswered

    def _journal(self, request: PostedCall, reply: Reply, batch_id: str | None = None) -> None:
        row = replace(with_reply(request.row, reply), batch=batch_id)
        Journal(self._folder.journal(row.stage, request.unit)).append(row)
        self._guard.spend(row)

    def _failure(self, request: PostedCall, refusal: Refusal | None) -> CallFailed | None:
        """None if the request has a reply after all, or goes into the next batch."""
        name, client = request.model.model, self._pool.prepare(request.model).client
        if refusal and not refusal.operator_error(name):
            if client.give_way(refusal, request.body, to_named_schema=True):
                return None
            if refusal.may_be_about_cap(client.cap):
                # Only a direct call can try lower caps at once. If it is refused too, it is free.
                result = self._pool.ask(
                    request.model, request.prompt, partial(self._journal, request)
                )
                return result if isinstance(result, CallFailed) else None
        expired = CallFailed(f"{name}: no reply in {ROUNDS} batches.", retry=True)
        failure = refusal.failure(name) if refusal else expired
        if not isinstance(failure, CallFailed):
            raise failure
        self._rounds[request.key] += 1
        return None if failure.retry and self._rounds[request.key] < ROUNDS else failure

    def _refused(self, batch: BatchRecord, refusal: Refusal) -> None:
        """A refused batch is split if it is too large, or else waits for room in the queue."""
        name, calls = batch.model.model, len(batch.requests)
        if error := refusal.operator_error(name):
            raise error
        room = 0.0
        if stated := re.search(r"limit: ([\d,]+) enqueued tokens", refusal.labels):
            room = self._room[batch.model] = USABLE_SHARE * int(stated[1].replace(",", ""))
        if refusal.throttles or sum(request.tokens for request in batch.requests) <= room:
            self._no_room = refusal
        elif calls == 1 or not (refusal.status == 413 or refusal.speaks_of("batch size")):
            advice = Message("Mend this, or leave out ", Option("--batch"))
            raise refusal.blame(name, "its batch was refused", advice)
        elif not stated:
            self._most_requests = min(self._most_requests, calls // 2)

    def _wait_for_room(self, refusal: Refusal) -> None:
        self._full_since = self._full_since or time.monotonic()
        if (waited := time.monotonic() - self._full_since) > LONGEST_WAIT_FOR_ROOM:
            full = f"The batch queue has been full for a day: {refusal.message} "
            raise Stopped(full, Resume(), " once it has room.")
        self.waiting_for = "room in the provider's batch queue"
        self._sleep(min(4 * self._pool.spec.patience.first_wait + waited, LONGEST_PAUSE_FOR_ROOM))
        self.waiting_for = None

    def _request(self, batch: BatchRecord, send: Callable[[BatchApi], Awaitable[T]]) -> T:
        connection = self._pool.prepare(batch.model).client.connection
        request = connection.request(partial(send, batch_api(connection)))
        return self._pool.loop.run(request, self._check)

    def _patiently(self, batch: BatchRecord, send: Callable[[BatchApi], Awaitable[T]]) -> T:
        """Repeat a request about a submitted batch through an outage."""

        def once() -> T:
            try:
                return self._request(batch, send)
            except Refusal as refusal:
                failure = refusal.failure("The batch API")
                if isinstance(failure, CallFailed) and failure.retry:
                    raise failure from None
                advice = (
                    f"Use the key that submitted it, or delete {self._record(batch)} to pay again"
                )
                raise refusal.blame(
                    batch.model.model, "its batch can't be collected", advice
                ) from None

        try:
            return Retrying(**outage_policy(self._pool.spec.patience), sleep=self._sleep)(once)
        except CallFailed as failure:
            on_record = f"{failure} What was submitted is on record. "
            raise Stopped(on_record, Resume(), " to collect it.") from None

    def _record(self, batch: BatchRecord) -> Path:
        return self._folder.path / "batches" / f"{batch.name}.json"

    def _check(self) -> None:
        self._guard.check_running()
        self._callers_check()

    def _sleep(self, seconds: float) -> None:
        sleep_checking(seconds, self._check)


def _write_json(path: Path, value: object) -> None:
    """Not pydantic's JSON, which refuses the half of a surrogate pair that a prompt may hold."""
    write_atomically(path, json.dumps(value).encode())
