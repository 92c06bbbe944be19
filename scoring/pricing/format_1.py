"""The prices that format 1 used and did not record, so that its folders keep their figures."""

from ...core.spec import ListPrice

# The day on which they were read from the price table of LiteLLM 1.114.2.
DATED = "2026-12-25"
# Dollars per million input, output and cached input tokens.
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
    f"{provider}:{name}": ListPrice(input=price[0], output=price[1], cached_input=price[2])
    for provider, models in _SHEET.items()
    for names, price in models.items()
    for name in names.split()
}
