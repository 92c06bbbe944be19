"""Submitting the posted calls as batches, waiting for them, and journalling their replies."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ...adapters.memory.driver import sleep_checking
from ...adapters.models import batch_api
from ...adapters.models.batch_api import BatchApi, Ended, Refused
from ...adapters.models.connection import Connection
from ...adapters.models.loop import background_loop
from ...adapters.models.refusals import Refusal
from ...core.errors import CallFailed, OperatorError, Stopped
from ...core.language.context import count_tokens
from ...core.records import Reply
from ...core.spec import ModelSpec
from ...scoring.pricing.prices import dollars, price_of, prices_of
from ..folder.journal import Journal, with_reply
from .attempt import Attempt
from .calls.submitted import Batch, Request

T = TypeVar("T")
# How often a request may come back from a batch without a reply, as when that expires.
ROUNDS = 3
LONGEST_POLL = 60


class Batches:
    """Works in the flow's own process, while no task runs. `check` ends a wait by raising."""

    def __init__(self, attempt: Attempt, check: Callable[[], None]) -> None:
        self._attempt, self._folder, self._also_check = attempt, attempt.folder, check
        self._apis: dict[ModelSpec, BatchApi] = {}
        self._failures: dict[str, CallFailed] = {}
        self._rounds: Counter[str] = Counter()
        self._longest_reply: dict[ModelSpec, int] = {}
        self._most_requests, self._one_at_a_time = batch_api.MOST_REQUESTS, False

    def send_posted(self) -> None:
        """One round. Whatever it leaves without a reply or a failure is posted again."""
        for requests in self._chunks():
            self._submit(Batch(requests=requests))
            if self._one_at_a_time:
                break
        self._attempt.outbox.empty()
        self.collect()

    def collect(self) -> None:
        """Wait for every batch that is outstanding, also from an earlier attempt."""
        try:
            for batch in Batch.outstanding(self._folder):
                ended = self._ended(batch)
                refused = self._journal_replies(batch, ended)
                batch.path(self._folder).unlink()
                self._settle(batch, ended, refused)
        finally:
            self._attempt.activity.waiting_for = None

    def _chunks(self) -> Iterator[list[Request]]:
        """By model, within the size limits, and in all no more than the cost cap allows."""
        guard, left = self._attempt.guard, self._attempt.guard.dollars_left
        prices, any_taken = prices_of(self._attempt.metadata), False
        chunks: dict[ModelSpec, list[Request]] = defaultdict(list)
        sizes: Counter[ModelSpec] = Counter()
        for call in self._attempt.outbox.take():
            model, client = call.model, self._attempt.models.pool.prepare(call.model)
            if price := price_of(model.model, prices):
                tokens = count_tokens(f"{call.prompt.system or ''}{call.prompt.user}")
                # Until a reply has been seen, each may be as long as its cap.
                reply = self._longest_reply.get(model, client.cap)
                left -= dollars(price, tokens, reply, batch=True)
            if not any_taken:
                guard.check(model.model)
            elif left < 0:
                break
            body, any_taken = client.bodies.build(call.prompt, client.cap), True
            size = len(json.dumps(body))
            too_many = len(chunks[model]) >= self._most_requests
            if chunks[model] and (too_many or sizes[model] + size > batch_api.MOST_BYTES):
                yield chunks.pop(model)
                sizes[model] = 0
            chunks[model].append(Request(**dict(call), body=body))
            sizes[model] += size
        yield from chunks.values()

    def _submit(self, batch: Batch) -> None:
        bodies = {id: request.body for id, request in batch.by_custom_id().items()}
        api = self._api(batch.model)
        batch.save(self._folder)
        try:
            batch.id = self._persist(partial(api.submit, batch.name, bodies), only_throttled=True)
        except Refused as error:
            if error.refusal.status < 500:
                batch.path(self._folder).unlink()
                self._split_or_stop(batch, error.refusal)
        except CallFailed:
            # It may have arrived all the same, so `collect` looks for it.
            sleep_checking(4 * self._attempt.spec.patience.first_wait, self._check)
        else:
            batch.save(self._folder)

    def _ended(self, batch: Batch) -> Ended:
        api, size = self._api(batch.model), len(batch.requests)
        try:
            if batch.id:
                return self._wait(batch, batch.id)
            for id in self._persist(partial(api.find, batch.name, size, batch.created)):
                ended = self._wait(batch, id)
                if ended.results.keys() & batch.by_custom_id().keys():
                    batch.id = id
                    return ended
        except Refused as error:
            remedy = (
                f"Use the key that submitted it, or delete {batch.path(self._folder)} to pay again"
            )
            cause = "its batch can't be collected"
            raise OperatorError(error.refusal.blame(batch.model.model, cause, remedy)) from None
        return Ended()

    def _wait(self, batch: Batch, id: str) -> Ended:
        provider, started = batch.model.provider, time.monotonic()
        self._attempt.activity.waiting_for = (
            f"{provider}'s batch {id} of {len(batch.requests):,} calls, which may take a day. "
            "It is safe to stop: the same command collects it"
        )
        while (ended := self._persist(partial(self._api(batch.model).poll, id))) is None:
            sleep_checking(min(0.2 + (time.monotonic() - started) / 8, LONGEST_POLL), self._check)
        return ended

    def _journal_replies(self, batch: Batch, ended: Ended) -> list[tuple[Request, Refusal | None]]:
        """Returns the requests that got none. A reply that is already journalled is passed over."""
        client, refused = self._attempt.models.pool.prepare(batch.model), []
        journals = {self._folder.journal(r.row.stage, r.unit) for r in batch.requests}
        rows = (row for path in journals for row in Journal(path).read() if row.batch == batch.id)
        known = {(row.run, row.question_id, row.part, row.request) for row in rows}
        for id, request in batch.by_custom_id().items():
            result, row = ended.results.get(id), request.row
            is_body = isinstance(result, dict)
            if not (reply := is_body and client.read(result, request.prompt, request.body, 0)):
                refused.append((request, result if isinstance(result, Refusal) else None))
            elif (row.run, row.question_id, row.part, row.request) not in known:
                self._journal(request, reply, batch.id)
        return refused

    def _journal(self, request: Request, reply: Reply, batch_id: str | None = None) -> None:
        row = replace(with_reply(request.row, reply), batch=batch_id)
        Journal(self._folder.journal(row.stage, request.unit)).append(row)
        self._attempt.guard.spend(row)
        longest = self._longest_reply.get(request.model, 0)
        self._longest_reply[request.model] = max(longest, row.output_tokens or 0)

    def _settle(
        self, batch: Batch, ended: Ended, refused: list[tuple[Request, Refusal | None]]
    ) -> None:
        if ended.refusal:
            return self._split_or_stop(batch, ended.refusal)
        if ended.cancelled and refused:
            raise Stopped(f"The batch {batch.id} was cancelled. Resume to ask for what it lacks.")
        for request, refusal in refused:
            if failure := self._failure(request, refusal):
                self._failures[request.key] = failure
        return self._attempt.outbox.save_failures(self._failures)

    def _failure(self, request: Request, refusal: Refusal | None) -> CallFailed | None:
        """None if the request has a reply after all, or goes into the next batch."""
        pool, name = self._attempt.models.pool, request.model.model
        client = pool.prepare(request.model)
        failure: Exception = CallFailed(f"{name}: no reply in {ROUNDS} batches.", retry=True)
        if refusal and not refusal.operator_error(name):
            if client.bodies.give_way(refusal, request.body, to_named_schema=True):
                return None
            if refusal.may_be_about_cap(client.cap):
                # Only a direct call can try lower caps at once. If it is refused too, it is free.
                result = pool.ask(
                    request.model,
                    {"": request.prompt},
                    before=partial(self._attempt.guard.check, name),
                    billed=lambda _, reply: self._journal(request, reply),
                )[""]
                return result if isinstance(result, CallFailed) else None
        if not isinstance(failure := refusal.failure(name, {}) if refusal else failure, CallFailed):
            raise failure
        self._rounds[request.key] += 1
        return None if failure.retry and self._rounds[request.key] < ROUNDS else failure

    def _split_or_stop(self, batch: Batch, refusal: Refusal) -> None:
        name = batch.model.model
        if not (refusal.is_about_a_batchs_size and batch.requests[1:]):
            blamed = refusal.blame(name, "its batch was refused", "Mend this, or leave out --batch")
            raise refusal.operator_error(name) or blamed
        self._most_requests = min(self._most_requests, len(batch.requests) // 2)
        # An account may have only so many tokens waiting, over all its batches.
        self._one_at_a_time |= "token" in refusal.labels

    def _persist(
        self, request: Callable[[], Coroutine[Any, Any, T]], only_throttled: bool = False
    ) -> T:
        """Repeat a request through an outage. A submission is repeated only if it was refused."""
        patience, tries, since = self._attempt.spec.patience, 0, 0.0
        while True:
            self._check()
            future = asyncio.run_coroutine_threadsafe(request(), background_loop())
            while not wait([future], timeout=0.2).done:
                self._check()
            try:
                return future.result()
            except Refused as error:
                failure = error.refusal.failure("The batch API", error.headers)
                passing = isinstance(failure, CallFailed) and failure.retry
                if not passing or (only_throttled and not error.refusal.throttles):
                    raise
            except CallFailed as error:
                if only_throttled:
                    raise
                failure = error
            tries, since = tries + 1, since or time.monotonic()
            if tries >= patience.attempts and time.monotonic() - since >= patience.outage_seconds:
                raise Stopped(f"{failure} What was submitted is on record. Resume to collect it.")
            sleep_checking(min(patience.first_wait * 2 ** min(tries, 9), LONGEST_POLL), self._check)

    def _api(self, model: ModelSpec) -> BatchApi:
        if model not in self._apis:
            headers = self._attempt.models.pool.prepare(model).bodies.headers
            self._apis[model] = batch_api.batch_api(Connection(model), headers)
        return self._apis[model]

    def _check(self) -> None:
        self._attempt.guard.check_running()
        self._also_check()
