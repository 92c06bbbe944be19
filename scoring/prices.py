"""What a call costs. A model without a price has an unknown one, never a price of 0."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

from ..core.errors import InputError
from ..core.metadata import Metadata
from ..core.rows import CallRow
from ..core.spec.parts import PROVIDERS, ListPrice, Price, TieredPrice

N = TypeVar("N", int, float)
# By model. None says that it has no price, whatever today's list says.
Prices = Mapping[str, Price | None]
# Dollars per million input, output, cached and cache-written tokens.
Rates = tuple[float, float, float, float]
FREE = ListPrice(input=0, output=0)
# What a batch costs where no rate is listed for it, as a share of the ordinary price.
BATCH_SHARE = 0.5
# Other tokenizers count up to half as many tokens again as ours, and a cache write adds a quarter.
MOST_INPUT_SHARE = 2
# To choose between a batch and the cache: a reply's tokens, and the rates of an unpriced model.
_LIKELY_REPLY = 100
_USUAL_RATES = Price(input=1, output=5, cached_input=0.1, cache_write=1.25)
# genai-prices' names for our providers. A named endpoint is found by its own name.
_LISTED_PROVIDERS = {"gemini": "google", "bedrock": "aws"}
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


def price_of(model: str, prices: Prices) -> Price | None:
    """The price of PROVIDER:MODEL, or of a system's bare name. `prices` win over the list."""
    for spelling in spellings(model):
        if spelling in prices:
            return prices[spelling]
    return _listed(model)


def prices_of(metadata: Metadata) -> Prices:
    """A trial's prices: the spec's, and else those recorded."""
    own, recorded = metadata.spec.prices, metadata.prices
    return {m: p for m, p in recorded.items() if own.keys().isdisjoint(spellings(m))} | own


def record_prices(metadata: Metadata, models: Iterable[str]) -> None:
    """Note the list price of each model that has none yet, so that it does not drift."""
    for model in sorted(set(models)):
        metadata.prices[model] = metadata.prices.get(model) or _listed(model)


def require_prices(models: Iterable[str], prices: Prices, max_cost: float | None) -> None:
    for model in models if max_cost is not None else ():
        if price_of(model, prices) is None:
            raise InputError(
                f"A cost cap needs a price for {model}. Give it in a spec file, in dollars per "
                f'million tokens: prices: {{"{model}": {{input: 1.0, output: 5.0}}}}. '
                "A cap of inf lifts the cap."
            )


def tiers(price: Price, batch: bool) -> dict[int, Rates]:
    """The rates of a call with more than so many input tokens, lowest first."""
    share = BATCH_SHARE if batch else 1
    if batch and isinstance(price, ListPrice) and price.batch:
        price, share = price.batch, 1

    def rates(of: Price) -> Rates:
        read, write = (of.input if r is None else r for r in (of.cached_input, of.cache_write))
        return share * of.input, share * of.output, share * read, share * write

    higher = sorted(price.tiers.items()) if isinstance(price, TieredPrice) else []
    return {above: rates(each) for above, each in ((-1, price), *higher)}


def charge(rates: tuple[Any, ...], input: Any, output: Any, cached: Any, written: Any) -> Any:
    """The formula for a call's dollars. It takes numbers, or DuckDB's columns for the views."""
    fresh_rate, output_rate, cached_rate, write_rate = rates
    read = (input - cached - written) * fresh_rate + cached * cached_rate + written * write_rate
    return (read + output * output_rate) / 1_000_000


def dollars(
    price: Price,
    input_tokens: int,
    output_tokens: float,
    cached_tokens: int = 0,
    cache_write_tokens: int = 0,
    batch: bool = False,
) -> float:
    """The cost of one call. `input_tokens` includes those read from or written to the cache."""
    rates = [rates for above, rates in tiers(price, batch).items() if input_tokens > above][-1]
    cached = min(cached_tokens, input_tokens)
    written = min(cache_write_tokens, input_tokens - cached)
    return float(charge(rates, input_tokens, output_tokens, cached, written))


def most_dollars(
    model: str, prices: Prices, prompt_tokens: int, token_cap: int, batch: bool = False
) -> float | None:
    """The most that a call can cost, whatever its reply. `prompt_tokens` is memtrial's count."""
    price = price_of(model, prices)
    tokens = MOST_INPUT_SHARE * prompt_tokens
    return dollars(price, tokens, token_cap, batch=batch) if price else None


@dataclass(frozen=True)
class PromptSizes:
    """Prompts that one task sends: how many there are of each size, and how many tokens they share.

    A batch's calls run in any order, so only direct ones can count on the provider's cache.
    """

    model: str
    counts: Counter[int]
    common: int = 0

    def cost(self, price: Price, reply: float, batch: bool) -> float:
        """Call by call, because a long prompt may fall in a dearer tier."""
        # Of Claude's and Gemini's models, some cache nothing shorter.
        shortest = 4096 if "claude" in self.model or "gemini" in self.model else 1024
        common = self.common if self.common >= shortest and not batch else 0
        each = {size: dollars(price, size, reply, common, batch=batch) for size in self.counts}
        # The first call writes what the others read.
        first = min(self.counts)
        writing = dollars(price, first, reply, 0, common, batch) - each[first]
        return writing + sum(each[size] * count for size, count in self.counts.items())

    def is_cheaper_in_a_batch(self, prices: Prices) -> bool:
        price = price_of(self.model, prices) or _USUAL_RATES
        return self.cost(price, _LIKELY_REPLY, True) <= self.cost(price, _LIKELY_REPLY, False)


def is_the_users(price: Price | None) -> bool:
    """Only such a price wins over what the provider says that it charged."""
    return price is not None and not isinstance(price, ListPrice)


def cost_of_call(call: CallRow, prices: Prices) -> float | None:
    """None if its price is unknown, or if it is not free and its tokens were not counted."""
    price = price_of(call.model, prices)
    if call.billed_dollars is not None and not is_the_users(price):
        return call.billed_dollars
    if price is None:
        return None
    output = (call.output_tokens or 0) if call.kind == "embedding" else call.output_tokens
    if call.input_tokens is None or output is None:
        return None if price.input or price.output else 0.0
    cache = call.cached_tokens, call.cache_write_tokens
    return dollars(price, call.input_tokens, output, *cache, batch=bool(call.batch))


def total(figures: Iterable[N | None]) -> N | None:
    """The sum, or None if any figure is unknown."""
    every = list(figures)
    return None if None in every else sum(filter(None, every))


def spellings(model: str) -> list[str]:
    """The names under which a price may be listed for it, the most exact first."""
    provider, _, name = model.partition(":")
    if provider in PROVIDERS and name:
        return [model, name]
    return [model, *filter(None, [name]), *(f"{provider}:{model}" for provider in PROVIDERS)]


def _listed(model: str) -> ListPrice | None:
    provider, _, name = model.partition(":")
    if name:
        return FREE if provider == "ollama" else list_price(provider, name)
    makers = ("openai", "anthropic", "gemini")
    return next(filter(None, (list_price(maker, model) for maker in makers)), None)


@cache
def list_price(provider: str, name: str) -> ListPrice | None:
    """Look a model up in the table bundled with genai-prices. Nothing is fetched."""
    from genai_prices.data import providers

    found = next(
        (each for each in providers if each.id == _LISTED_PROVIDERS.get(provider, provider)), None
    )
    if not (found and (model := found.find_model(name.lower(), all_providers=providers))):
        return None
    now = datetime.now(UTC)
    direct, batch = (model.get_prices(now, how) for how in (None, {"processing": "batch"}))
    if direct.input_mtok is None:
        return None
    return ListPrice(**dict(_tiered(direct)), batch=_tiered(batch) if batch != direct else None)


def _tiered(price: Any) -> TieredPrice:
    rates = {
        ours: rate for ours, key in _RATES.items() if (rate := getattr(price, key)) is not None
    }
    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}

    def above(tokens: int) -> dict[str, Any]:
        return {name: float(_rate_above(rate, tokens)) for name, rate in rates.items()}

    tiers = {start: Price(**above(start)) for start in sorted(starts)}
    return TieredPrice(**above(-1), tiers=tiers)


def _rate_above(rate: Any, tokens: int) -> Any:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
    return reached[-1] if reached else getattr(rate, "base", rate)
