"""Every reader and judge call of a trial: one limit per provider, retries, and stopping."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tenacity import AsyncRetrying

from ...core.errors import CallFailed, Stopped, TimedOut
from ...core.records import Prompt, Reply
from ...core.retry import Breaker, policy
from ...core.spec import ModelSpec, Patience
from .client import CapRefused, Client
from .loop import background_loop
from .providers import check_setup

K = TypeVar("K", bound=Hashable)
SECONDS_FOR_A_SILENT_MODEL = 10


class _Model:
    """A model's client, and what its calls have shown of its health."""

    def __init__(self, client: Client, patience: Patience) -> None:
        self.client = client
        self.breaker = Breaker(client.model.model)
        self.policy = policy(patience, self.breaker)
        self._timeout = patience.model_timeout
        self._silent = False
        self._slowest = self._last_reply = 0.0

    async def send(self, prompt: Prompt) -> Reply:
        started, timeout = time.monotonic(), self._timeout
        if self._silent:
            # Nothing came back for a whole timeout: waiting as long for every further call
            # would take many minutes to give the model up.
            timeout = min(timeout, max(SECONDS_FOR_A_SILENT_MODEL, 2 * self._slowest))
        try:
            reply = await self.client.send(prompt, timeout)
        except TimedOut as error:
            self._silent = self._last_reply < started
            error.retry = timeout == self._timeout
            raise
        self._silent, self._last_reply = False, time.monotonic()
        self._slowest = max(self._slowest, reply.usage.seconds)
        return reply


@dataclass(eq=False)
class _Batch:
    """The calls of one `ask`. Touched only on the loop until they have all ended."""

    before: Callable[[], None]
    billed: Callable[[Any, Reply], None]
    results: dict[Any, Reply | CallFailed] = field(default_factory=dict)
    tasks: dict[Any, asyncio.Task[None]] = field(default_factory=dict)
    in_flight: set[Any] = field(default_factory=set)
    error: BaseException | None = None

    def halt(self, error: BaseException) -> None:
        """End the calls that wait for a slot or a retry. Those in flight are paid, and go on."""
        if self.error is None:
            self.error = error
            for name in self.tasks.keys() - self.in_flight:
                self.tasks[name].cancel()

    def leave_if_halted(self) -> None:
        if self.error:
            raise asyncio.CancelledError


class ModelPool:
    """Shared by all the task threads of a trial. Slots are given out first come, first served."""

    def __init__(self, concurrency: int, patience: Patience) -> None:
        self._concurrency = concurrency
        self._patience = patience
        self._loop = background_loop("models")
        self._lock = threading.Lock()
        self._models: dict[ModelSpec, _Model] = {}
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(concurrency)
        )
        self._turnstile = asyncio.Lock()
        self._batches: set[_Batch] = set()
        self._error: BaseException | None = None

    def prepare(self, model: ModelSpec) -> None:
        """Import the model's SDK now, which takes a second, and not at its first call."""
        with self._lock:
            if model not in self._models:
                check_setup(model)
                self._models[model] = _Model(Client(model, self._concurrency), self._patience)

    def ask(
        self,
        model: ModelSpec,
        prompts: Mapping[K, Prompt],
        *,
        before: Callable[[], None],
        billed: Callable[[K, Reply], None],
    ) -> dict[K, Reply | CallFailed]:
        """A reply or a failure for each prompt. Both callbacks run on the loop: keep them short.

        What `before` raises ends this `ask`. An `OperatorError`, or what `billed` raises, ends
        every `ask` of the pool. Either is raised once the calls in flight have been billed.
        """
        if not prompts:
            return {}
        self.prepare(model)
        batch = _Batch(before, billed)
        try:
            asyncio.run_coroutine_threadsafe(self._run(model, prompts, batch), self._loop).result()
        except BaseException as interruption:
            self._loop.call_soon_threadsafe(batch.halt, interruption)
            raise
        if batch.error:
            raise batch.error
        return {name: batch.results[name] for name in prompts}

    def close(self) -> None:
        """Cancel every call, also those in flight. Not for use inside `before` or `billed`."""
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()

    async def _close(self) -> None:
        self._halt(Stopped("The trial was stopped. Run the same command again to resume it."))
        tasks = [task for batch in self._batches for task in batch.tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for model in list(self._models.values()):
            await model.client.close()

    def _halt(self, error: BaseException) -> None:
        self._error = self._error or error
        for batch in self._batches:
            batch.halt(error)

    async def _run(self, model: ModelSpec, prompts: Mapping[Any, Prompt], batch: _Batch) -> None:
        if self._error:
            return batch.halt(self._error)
        self._batches.add(batch)
        for name, prompt in prompts.items():
            batch.tasks[name] = asyncio.create_task(self._call(model, name, prompt, batch))
        await asyncio.wait(batch.tasks.values())
        return self._batches.remove(batch)

    async def _call(self, spec: ModelSpec, name: Hashable, prompt: Prompt, batch: _Batch) -> None:
        # The slot is kept between attempts, so a provider that asks us to wait gets fewer calls.
        async with self._slots[spec.provider]:
            # One start per turn of the loop. Calls that start together are all built before any
            # is sent, come back together, and so hold each other up in every round.
            async with self._turnstile:
                await asyncio.sleep(0)
            try:
                result = await self._retry(self._models[spec], name, prompt, batch)
                if isinstance(result, Reply):
                    batch.billed(name, result)
                batch.results[name] = result
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                self._halt(error)

    async def _retry(
        self, model: _Model, name: Hashable, prompt: Prompt, batch: _Batch
    ) -> Reply | CallFailed:
        async def attempt() -> Reply:
            try:
                batch.before()
            except BaseException as error:
                batch.halt(error)
            batch.leave_if_halted()
            model.breaker.check()
            batch.in_flight.add(name)
            try:
                return await model.send(prompt)
            except CapRefused as error:
                if error.reply:
                    batch.billed(name, error.reply)
                raise
            except CallFailed:
                batch.leave_if_halted()
                raise
            finally:
                batch.in_flight.remove(name)

        started = time.monotonic()
        try:
            reply: Reply = await AsyncRetrying(**model.policy)(attempt)
        except CallFailed as failure:
            # A prompt that was refused, or a call that was never sent, says nothing of the model.
            if failure.retry or isinstance(failure, TimedOut):
                model.breaker.failed(str(failure), started)
            return failure
        model.breaker.succeeded()
        return reply
