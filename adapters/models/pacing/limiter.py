"""A provider's one limiter, which the reader, the judge and the meter share."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ....core.errors import OperatorError, Stopped, Throttled
from ....core.records import Usage
from ....core.retry import LONGEST_WAIT
from ....core.spec import Limits, Patience, Spec
from ....core.text import for_terminal
from .rates import Announced, Learned, Stated
from .slots import Slots

POLL = 0.25
SECONDS_BETWEEN_NOTICES = 60
log = logging.getLogger("memtrial")


@dataclass(frozen=True)
class Ticket:
    """A call that has been let through. `taken` is all that its model had been sent by then."""

    model: str
    amounts: Mapping[str, int]
    taken: Mapping[str, int]
    started: float


class Limiter:
    """Used only on the models' loop. `processes` have one each, and so share the limits.

    `waiting_for` says why the next call is held back, while it is.
    """

    def __init__(self, provider: str, limits: Limits, patience: Patience, processes: int) -> None:
        self.slots = Slots(max(1, (limits.concurrency or 1) // processes))
        self.waiting_for: str | None = None
        self._provider, self._limits, self._patience = provider, limits, patience
        stated = {"requests": limits.requests_per_minute, "tokens": limits.tokens_per_minute}
        self._stated = {kind: Stated(n, processes) for kind, n in stated.items() if n}
        # By model and kind, because a provider's headers speak of the model that was called.
        self._announced: dict[tuple[str, str], Announced] = {}
        self._taken: Counter[tuple[str, str]] = Counter()
        self._learned = Learned(patience.first_wait / 2)
        # When it refused since its last reply.
        self._refused_at: list[float] = []
        self._reply_tokens: dict[str, int] = {}
        self._turnstile = asyncio.Lock()
        self._noticed_at = -float("inf")

    async def admit(self, model: str, tokens: int, check: Callable[[], None]) -> Ticket:
        """Wait until a prompt of this size may be sent. `check` ends the wait by raising."""
        require_room(self._provider, self._limits, tokens)
        amounts = {"requests": 1, "tokens": tokens + self._reply_tokens.get(model, 0)}
        async with self._turnstile:
            # One start per turn of the loop. Calls that start together are all built before any
            # is sent, come back together, and so hold each other up in every round.
            await asyncio.sleep(0)
            try:
                while True:
                    check()
                    free_at, reason = max(self._waits(model, amounts))
                    if (now := time.monotonic()) >= free_at:
                        break
                    self.waiting_for = reason
                    await asyncio.sleep(min(free_at - now, POLL))
            finally:
                self.waiting_for = None
            for kind, stated in self._stated.items():
                stated.take(amounts[kind], now)
            self._learned.take(amounts["tokens"], now)
            self._taken.update({(model, kind): amount for kind, amount in amounts.items()})
            return Ticket(model, amounts, {k: self._taken[model, k] for k in amounts}, now)

    def read_headers(self, ticket: Ticket, headers: Mapping[str, str]) -> None:
        for kind, taken in ticket.taken.items():
            known = self._announced.get((ticket.model, kind))
            announced = Announced.read(headers, kind, ticket.started, taken)
            if announced and (known is None or known.at <= ticket.started):
                self._announced[ticket.model, kind] = announced

    def used(self, ticket: Ticket, usage: Usage) -> None:
        self._refused_at.clear()
        self._reply_tokens[ticket.model] = usage.output_tokens or 0
        if usage.input_tokens and (stated := self._stated.get("tokens")):
            stated.correct(
                ticket.amounts["tokens"], usage.input_tokens + (usage.output_tokens or 0)
            )

    def throttled(self, ticket: Ticket, refusal: Throttled) -> None:
        """Slow down. Raises `Stopped` once the provider has let nothing through for too long."""
        now, patience, refused_at = time.monotonic(), self._patience, self._refused_at
        too_long = (refusal.wait or 0) > max(patience.outage_seconds, LONGEST_WAIT)
        if self._learned.refuse(ticket.amounts["tokens"], ticket.started, refusal.wait, now):
            refused_at.append(now)
        tried_enough = len(refused_at) >= 2 * patience.attempts
        if too_long or (tried_enough and now - refused_at[0] >= patience.outage_seconds):
            again = f" It asks for a wait of {refusal.wait:,.0f} s." if too_long else ""
            raise Stopped(
                f"The model provider {self._provider} lets no call through: {refusal}{again} "
                "Nothing was scored for that. Resume later, or raise patience.outage_timeout."
            )
        if now - self._noticed_at > SECONDS_BETWEEN_NOTICES:
            self._noticed_at = now
            log.warning("Waiting for a rate limit: %s", for_terminal(str(refusal)[:200]))

    def _waits(self, model: str, amounts: Mapping[str, int]) -> list[tuple[float, str]]:
        limit = f"the rate limit of {self._provider}"
        waits = [(self._learned.free_at(amounts["tokens"]), limit)]
        for kind, amount in amounts.items():
            if stated := self._stated.get(kind):
                waits.append((stated.free_at, f"{limit} ({kind}, as you stated it)"))
            if announced := self._announced.get((model, kind)):
                free_at = announced.free_at(amount, self._taken[model, kind])
                waits.append((free_at, f"{limit} ({kind}, from its headers)"))
        return waits


class Limiters:
    """One for each provider, made on first use. `processes` is asked then."""

    def __init__(self, spec: Spec, processes: Callable[[], int] = lambda: 1) -> None:
        self.spec, self._processes = spec, processes
        self._by_provider: dict[str, Limiter] = {}

    def of(self, provider: str) -> Limiter:
        if provider not in self._by_provider:
            limits, patience = self.spec.limits_of(provider), self.spec.patience
            self._by_provider[provider] = Limiter(provider, limits, patience, self._processes())
        return self._by_provider[provider]

    def waiting_for(self) -> str | None:
        """From any thread: why calls are held back, if any are."""
        for provider, limiter in list(self._by_provider.items()):
            if limiter.waiting_for or limiter.slots.is_narrowed:
                return limiter.waiting_for or f"{provider}, whose server queues the calls"
        return None


def require_room(provider: str, limits: Limits, tokens: int) -> None:
    if limits.tokens_per_minute and tokens > limits.tokens_per_minute:
        raise OperatorError(
            f"A prompt of about {tokens:,} tokens is more than the limit of "
            f"{limits.tokens_per_minute:,} tokens a minute that is stated for {provider}, so it "
            "could never be sent. Raise the limit, or choose a smaller budget."
        )
