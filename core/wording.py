"""How an amount of money and a long list of names are written, in messages and reports alike."""

from collections.abc import Sequence


def money(dollars: float | None) -> str:
    """Cents, or three significant digits below a dollar, so that no cost reads as zero."""
    if dollars is None:
        return "unknown"
    if not 0 < dollars < 1:
        return f"${dollars:,.2f}" if dollars else "$0"
    return f"${dollars:.{2 - int(f'{dollars:.2e}'.partition('e')[2])}f}"


def some(names: Sequence[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
