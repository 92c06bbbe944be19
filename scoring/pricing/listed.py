"""List prices from the table that comes with genai-prices. Its update service is never called."""

from datetime import UTC, datetime
from functools import cache
from typing import Any

from ...core.spec import ListPrice, Price, TieredPrice

# Its names for our providers. A named endpoint is found if it has the same name there.
_PROVIDERS = {"gemini": "google", "bedrock": "aws"}
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


@cache
def list_price(provider: str, name: str) -> ListPrice | None:
    from genai_prices.data import providers

    found = next(
        (each for each in providers if each.id == _PROVIDERS.get(provider, provider)), None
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
