"""List prices of models. A model that is not here has an unknown price, never a price of 0."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..core.errors import InputError
from ..core.rows import CallRow
from ..core.spec import PROVIDERS, Price

# The day on which they were read from the price table of LiteLLM 1.114.2.
PRICES_DATED = "2026-12-25"

# Dollars per million input, output and cached input tokens. Dated names are listed one by one,
# because a snapshot can cost more than its alias.
_SHEET: dict[str, dict[str, tuple[float, float, float | None]]] = {
    "openai": {
        "gpt-4o gpt-4o-2024-08-06 gpt-4o-2024-11-20": (2.5, 10, 1.25),
        "gpt-4o-2024-05-13": (5, 15, None),
        "gpt-4o-mini gpt-4o-mini-2024-07-18": (0.15, 0.6, 0.075),
        "gpt-4.1 gpt-4.1-2025-04-14": (2, 8, 0.5),
        "gpt-4.1-mini gpt-4.1-mini-2025-04-14": (0.4, 1.6, 0.1),
        "gpt-4.1-nano gpt-4.1-nano-2025-04-14": (0.1, 0.4, 0.025),
        "gpt-5 gpt-5-2025-08-07 gpt-5.1 gpt-5.1-2025-11-13": (1.25, 10, 0.125),
        "gpt-5-mini gpt-5-mini-2025-08-07": (0.25, 2, 0.025),
        "gpt-5-nano gpt-5-nano-2025-08-07": (0.05, 0.4, 0.005),
        "gpt-5.2 gpt-5.2-2025-12-11": (1.75, 14, 0.175),
        "gpt-5.4-mini gpt-5.4-mini-2026-03-17": (0.75, 4.5, 0.075),
        "gpt-5.4-nano gpt-5.4-nano-2026-03-17": (0.2, 1.25, 0.02),
        "o3 o3-2025-04-16": (2, 8, 0.5),
        "o4-mini o4-mini-2025-04-16": (1.1, 4.4, 0.275),
        "text-embedding-3-small": (0.02, 0, None),
        "text-embedding-3-large": (0.13, 0, None),
        "text-embedding-ada-002": (0.1, 0, None),
    },
    "anthropic": {
        "claude-haiku-4-5 claude-haiku-4-5-20251001": (1, 5, 0.1),
        "claude-sonnet-4-5 claude-sonnet-4-5-20250929 claude-sonnet-4-6": (3, 15, 0.3),
        "claude-sonnet-5": (2, 10, 0.2),
        "claude-opus-4-5 claude-opus-4-5-20251101 claude-opus-4-6": (5, 25, 0.5),
        "claude-opus-4-7 claude-opus-4-8 claude-opus-5": (5, 25, 0.5),
    },
}
PRICES = {
    f"{provider}:{name}": Price(input=price[0], output=price[1], cached_input=price[2])
    for provider, models in _SHEET.items()
    for names, price in models.items()
    for name in names.split()
}
FREE = Price(input=0, output=0)


def price_of(model: str, overrides: Mapping[str, Price]) -> Price | None:
    """The price of PROVIDER:MODEL, or of the bare name that a system sends inside itself."""
    provider, _, name = model.partition(":")
    if provider in PROVIDERS and name:
        spellings = [model, name]
    else:
        spellings = [model, *(f"{provider}:{model}" for provider in PROVIDERS)]
    for sheet in (overrides, PRICES):
        for spelling in spellings:
            if spelling in sheet:
                return sheet[spelling]
    return FREE if provider == "ollama" else None


def require_prices(models: Iterable[str], overrides: Mapping[str, Price]) -> None:
    for model in models:
        if price_of(model, overrides) is None:
            raise InputError(
                f"A cost cap needs a price for {model}. Give it in a spec file, in dollars per "
                f'million tokens: prices: {{"{model}": {{input: 1.0, output: 5.0}}}}'
            )


def rates(price: Price) -> tuple[float, float, float]:
    """Dollars per million input, output and cached input tokens."""
    cached = price.input if price.cached_input is None else price.cached_input
    return price.input, price.output, cached


def charge(rates: tuple[Any, ...], input_tokens: Any, output_tokens: Any, cached: Any) -> Any:
    """The formula for a call's dollars. It takes numbers, or DuckDB's columns for the views."""
    fresh_rate, output_rate, cached_rate = rates
    fresh = (input_tokens - cached) * fresh_rate
    return (fresh + cached * cached_rate + output_tokens * output_rate) / 1_000_000


def dollars(price: Price, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float:
    """`input_tokens` includes the cached ones."""
    return float(
        charge(rates(price), input_tokens, output_tokens, min(cached_tokens, input_tokens))
    )


def cost_of_call(call: CallRow, overrides: Mapping[str, Price]) -> float | None:
    """None if its price is unknown, or if it is not free and its tokens were not counted."""
    if (price := price_of(call.model, overrides)) is None:
        return None
    written = (call.output_tokens or 0) if call.kind == "embedding" else call.output_tokens
    if call.input_tokens is None or written is None:
        return None if price.input or price.output else 0.0
    return dollars(price, call.input_tokens, written, call.cached_tokens)
