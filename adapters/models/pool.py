"""Sending prompts to models: many at once, paced, retried, and stopped together."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from ...core.context import count_tokens
from ...core.errors import (
    CallFailed,
    OperatorError,
    Overflow,
    Rejected,
    Stopped,
    Throttled,
    TimedOut,
)
from ...core.records import Prompt, Reply
from ...core.retry import POLL, Breaker, policy, retried
from ...core.spec import ModelSpec, Spec
from .client import NEEDS_MORE_ROOM, Billed, ModelClient
from .connection import BackgroundLoop, Connection, closed_error
from .look_up import check_setup
from .pacing import Limiter, Ticket
from .providers import provider_named

K = TypeVar("K", bound=Hashable)
Result = Reply | CallFailed
# After so many refusals in a row, a plain prompt shows whether every call is refused.
REJECTED_IN_A_ROW = 3
PLAIN_PROMPT = Prompt("Reply with the word OK.")
SECONDS_FOR_A_SILENT_MODEL = 10
# Unless the user has set a timeout: for a model that has outlasted the default, and for Ollama.
SECONDS_FOR_A_SLOW_MODEL = 300
SECONDS_FOR_OLLAMA = 900
SMALLEST_WINDOW = 1000
# " the" is one token in every vocabulary.
SOME_MORE_TOKENS = " the" * 16
WINDOW_CHECK = "this call checked whether the server reads the whole prompt"


class ModelPool:
    """Shared by the threads that call models. The meter works on its `loop` and limiters too.

    `processes` says how many processes have a pool each, and so share the providers' limits.
    `check` is given the model before each try. The try is made, and its reply billed, inside
    `sending`, which is also given the prompt's tokens and the token cap.

    What these raise, or any `OperatorError`, is the pool's `error`. No call is sent after that.
    """

    def __init__(
        self,
        spec: Spec,
        processes: Callable[[], int] = lambda: 1,
        check: Callable[[str], None] = lambda model: None,
        sending: Callable[[str, int, int], AbstractContextManager[None]] = lambda *_: nullcontext(),
    ) -> None:
        self.spec, self._processes, self.check, self.sending = spec, processes, check, sending
        self.loop = BackgroundLoop()
        self.error: Exception | None = None
        self.tasks: set[asyncio.Task[Result]] = set()
        self._limiters: dict[str, Limiter] = {}
        self._lock = threading.Lock()
        self._models: dict[ModelSpec, PooledModel] = {}

    def limiter(self, provider: str) -> Limiter:
        """For use on the loop. It is made at the first call, when the processes are known."""
        if provider not in self._limiters:
            limits, patience = self.spec.limits_of(provider), self.spec.patience
            self._limiters[provider] = Limiter(provider, limits, patience, self._processes())
        return self._limiters[provider]

    def waiting_for(self) -> str | None:
        """Why calls are held back, if any are."""
        for provider, limiter in list(self._limiters.items()):
            if limiter.waiting_for or limiter.slots.is_narrowed:
                return limiter.waiting_for or f"{provider}, whose server queues the calls"
        return None

    def prepare(self, model: ModelSpec) -> "PooledModel":
        """Import the model's SDK now, which takes a second, and not at its first call."""
        with self._lock:
            if model not in self._models:
                check_setup(model)
                self._models[model] = PooledModel(model, self)
            return self._models[model]

    def ask(self, model: ModelSpec, prompt: Prompt, billed: Billed) -> Result:
        """Make a single call."""
        return Calls[int](self, model, lambda _, reply: billed(reply)).exchange({0: prompt})[0]

    def blame_rejections(
        self, model: ModelSpec, results: Mapping[K, object], billed: Callable[[K, Reply], None]
    ) -> None:
        """Raise `OperatorError` if the calls among `results` were not refused for their prompts.

        Providers refuse a disabled account with the status and code of a bad prompt. If the model
        does answer a plain prompt, that is billed as a useless reply to the first refused call.
        """
        if not (results and all(isinstance(each, Rejected) for each in results.values())):
            return
        self._models[model].rejected += len(results)
        if self._models[model].rejected >= REJECTED_IN_A_ROW:
            name, why = next(iter(results.items()))
            useless = partial(replace, text="", error=str(why))
            plain = self.ask(model, PLAIN_PROMPT, lambda reply: billed(name, useless(reply)))
            if isinstance(plain, Rejected):
                advice = "Check the account, and the model's name and region."
                raise OperatorError(f"Every call is refused, whatever its prompt. {plain} {advice}")

    def close(self) -> None:
        """Cancel every call, also those in flight. Not for use on the loop."""
        self.error = self.error or closed_error()
        if self._models:
            # The pool may have been closed before.
            with suppress(Stopped):
                self.loop.run(self._close())
        self.loop.close()

    async def _close(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        for model in list(self._models.values()):
            await model.client.connection.close()


class Calls(Generic[K]):
    """One caller's calls to one model. `billed` runs on the loop, before the slot is released."""

    def __init__(
        self, pool: ModelPool, model: ModelSpec, billed: Callable[[K, Reply], None]
    ) -> None:
        self._pool, self._model, self._billed = pool, model, billed
        self.running: set[K] = set()
        self.results: dict[K, Result] = {}
        self._ended: asyncio.Queue[tuple[K, asyncio.Task[Result]]] = asyncio.Queue()

    def stop(self, error: Exception) -> None:
        """Send no more, and wait until the calls in flight have been billed."""
        self._pool.error = self._pool.error or error
        if self.running:
            with suppress(Exception):
                self.exchange({})

    def exchange(
        self, prompts: Mapping[K, Prompt], until_first: bool = False, seconds: float | None = None
    ) -> dict[K, Result]:
        """Start these calls, wait for all that are running, and return those that have ended.

        The pool's `error` is raised once the calls in flight have been billed.
        """
        model = self._pool.prepare(self._model)
        return self._pool.loop.run(self._exchange(model, prompts, until_first, seconds))

    async def _exchange(
        self,
        model: "PooledModel",
        prompts: Mapping[K, Prompt],
        until_first: bool,
        seconds: float | None,
    ) -> dict[K, Result]:
        # One call writes what the prompts have in common to the cache, and the others read it.
        writer = None
        ended: dict[K, asyncio.Task[Result]] = {}
        for name, prompt in prompts.items():
            task = asyncio.create_task(model.call(prompt, partial(self._billed, name), writer))
            task.add_done_callback(partial(self._end, name))
            self._pool.tasks.add(task)
            self.running.add(name)
            writer = writer or (task if prompt.common else None)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.running and not (until_first and ended and self._ended.empty()):
                    name, ended[name] = await self._ended.get()
                    self.running.remove(name)
        if error := self._pool.error:
            while self.running:
                self.running.remove((await self._ended.get())[0])
            raise error
        self.results |= (results := {name: task.result() for name, task in ended.items()})
        return results

    def _end(self, name: K, task: "asyncio.Task[Result]") -> None:
        self._pool.tasks.remove(task)
        self._ended.put_nowait((name, task))


class PooledModel:
    """A model's client, and what its calls have shown of its health. It works on the loop."""

    def __init__(self, model: ModelSpec, pool: ModelPool) -> None:
        connection = Connection(model, pool.spec.limits_of(model.provider).concurrency)
        self.client, self._model, self._pool = ModelClient(connection), model, pool
        self._breaker, self._window = Breaker(model.model), _Window(connection)
        self._patience = patience = pool.spec.patience
        self._policy = policy(patience, self._breaker, fewest_tries=2)
        is_slow = model.provider == "ollama" and patience.model_timeout is None
        self._timeout = SECONDS_FOR_OLLAMA if is_slow else patience.model_seconds
        # How many calls in a row have been `Rejected`.
        self.rejected = 0
        self._silent = False
        self._slowest = self._last_reply = 0.0

    async def call(self, prompt: Prompt, billed: Billed, after: asyncio.Task[Any] | None) -> Result:
        """It is cancelled if the pool has an error, or gets one from this call."""
        if after:
            await asyncio.wait([after])
        limiter = self._pool.limiter(self._model.provider)
        # The slot is kept between tries, so a provider that fails gets fewer calls.
        async with limiter.slots.slot(urgent=False):
            started, send = time.monotonic(), partial(self._try, prompt, limiter, billed)
            try:
                reply = await retried(self._policy, send, self._pause)
                if reply.error == NEEDS_MORE_ROOM:
                    reply = await retried(self._policy, send, self._pause)
            except CallFailed as failure:
                # A prompt that was refused, or a call that was never sent, says nothing of health.
                if failure.retry or isinstance(failure, TimedOut):
                    self._breaker.failed(str(failure), started)
                return failure
            except Exception as error:
                self._pool.error = self._pool.error or error
                raise asyncio.CancelledError from error
        self._breaker.succeeded()
        return reply

    async def _try(self, prompt: Prompt, limiter: Limiter, billed: Billed) -> Reply:
        name, tools = self._model.model, f"{prompt.tools or ''}{prompt.tool_results}"
        tokens = count_tokens(f"{prompt.system or ''}{prompt.user}{tools}")
        # Being throttled uses up no try.
        while True:
            self._breaker.check()
            ticket = await limiter.admit(name, tokens, self.client.cap, self._check)
            try:
                with self._pool.sending(name, tokens, self.client.cap):
                    send = partial(self._send, limiter, ticket, billed)
                    return await self._window.checked(prompt, tokens, send, billed)
            except Throttled as refusal:
                limiter.throttled(ticket, refusal)

    async def _send(
        self, limiter: Limiter, ticket: Ticket, billed: Billed, prompt: Prompt
    ) -> Reply:
        timeout = full = self._timeout
        if self._silent:
            # Nothing came back for a whole timeout: waiting as long for every further call
            # would take many minutes to give the model up.
            timeout = min(timeout, max(SECONDS_FOR_A_SILENT_MODEL, 2 * self._slowest))
        try:
            async with limiter.slots.timeout(timeout, slow=self._patience.model_seconds):
                reply = await self.client.send(
                    prompt, partial(limiter.read_headers, ticket), billed
                )
        except TimeoutError:
            if self._patience.model_timeout is None and full < SECONDS_FOR_A_SLOW_MODEL:
                self._timeout = SECONDS_FOR_A_SLOW_MODEL
            else:
                self._silent = self._last_reply < ticket.started
            advice = "If the model is that slow, raise patience.model_timeout."
            late = f"{ticket.model}: no reply in {timeout:g} s. {advice}"
            raise TimedOut(late, retry=timeout == full).unanswered() from None
        self._silent, self._last_reply, self.rejected = False, time.monotonic(), 0
        self._slowest = max(self._slowest, reply.usage.seconds)
        limiter.used(ticket, reply.usage)
        return reply

    def _check(self) -> None:
        if self._pool.error:
            raise asyncio.CancelledError
        self._pool.check(self._model.model)

    async def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._check()
            await asyncio.sleep(min(POLL, left))


class _Window:
    """Finds out whether a model's server has read the whole of a prompt.

    Ollama and other servers cut a prompt that is too long, and send no error. A large cut shows in
    the tokens that they report: see `was_cut`. A small one looks like another tokenizer's count,
    so a count that may be a window's is checked with a slightly longer prompt.
    """

    def __init__(self, connection: Connection) -> None:
        is_openai = connection.at.base_url.startswith("https://api.openai.com/")
        self._may_cut = provider_named(connection.model.provider).may_cut_prompts and not is_openai
        # The highest count that it has reported, and our own count of the first such prompt.
        self._highest = 0, 0
        # By reported count and our own count's power of two: Ollama cuts to half of its window.
        self._is_cut: dict[tuple[int, int], bool] = {}
        self._lock = asyncio.Lock()

    async def checked(
        self,
        prompt: Prompt,
        tokens: int,
        send: Callable[[Prompt], Awaitable[Reply]],
        billed: Billed,
    ) -> Reply:
        """Send a prompt of so many `tokens`. Its reply is billed once `prompt_cut` is known."""
        reply = await send(prompt)
        read = reply.usage.input_tokens or 0
        if self._may_cut and not reply.prompt_cut and self._may_be_window(read, tokens):
            key = read, tokens.bit_length()
            try:
                async with self._lock:
                    if key not in self._is_cut:
                        longer = await send(replace(prompt, user=prompt.user + SOME_MORE_TOKENS))
                        billed(replace(longer, error=WINDOW_CHECK, prompt_cut=False))
                        self._is_cut[key] = (longer.usage.input_tokens or read) <= read
            except Overflow:
                # A server that refuses a long prompt has not cut a shorter one.
                self._is_cut[key] = False
            except BaseException:
                billed(replace(reply, error="the server may have read only a part of the prompt"))
                raise
            reply = replace(reply, prompt_cut=self._is_cut[key])
        billed(reply)
        return reply

    def _may_be_window(self, read: int, tokens: int) -> bool:
        """A round number, or the highest count, reported again for a prompt of another size."""
        if read > self._highest[0]:
            self._highest = read, tokens
        is_stuck = read == self._highest[0] and abs(tokens - self._highest[1]) > tokens / 20
        is_round = min(read % 512, -read % 512) <= 2 or read % 500 == 0
        return read >= SMALLEST_WINDOW and (is_round or is_stuck)
