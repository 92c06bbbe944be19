"""Sentences, names and number formats that every report shares. They return plain text."""

import re
from collections.abc import Mapping

import regex

from ..core.text import money as money
from ..core.text import plural
from ..scoring.graders import FIGURES
from ..scoring.metrics import METRICS as FORMULAS
from ..scoring.summary import Cause, EntryFigures, Pair, Spend, Standing, Summary
from ..scoring.summary import entry_name as entry_name

NOTHING = "–"
EVIDENCE = ("evidence_recall", "evidence_hit", "evidence_all", "session_recall")
METRICS = {each: each.replace("_", " ") for each in ("score", *FORMULAS, *EVIDENCE, *FIGURES)}
METRICS |= {"f1": "F1", "exact": "exact match", "bleu1": "BLEU-1", "evidence_all": "all evidence"}
# Each cause's name, and what it means.
CAUSES: dict[Cause, tuple[str, str]] = {
    "system_failed": ("system failed", "The system or the reader gave an error."),
    "not_stored": ("not stored", "The evidence is missing from the store's own listing."),
    "not_retrieved": ("not retrieved", "The search did not return all of the evidence."),
    "cut_by_budget": ("cut by budget", "The search returned it, but ranked it too low to fit."),
    "reader_missed": ("reader missed it", "All of the evidence reached the reader."),
    "not_declined": ("did not decline", "The question has no answer, and one was given."),
    "wrong_key": ("wrong answer key", "The errata list the reference as wrong."),
    "unknown": ("unknown", "There is no evidence or context to tell by."),
}
# Control characters and those that reorder text could repaint a terminal or disguise a name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_RIGHT_TO_LEFT = r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]"
_BEFORE_A_FIGURE = regex.compile(
    rf"{_RIGHT_TO_LEFT}\p{{M}}*(?=[,:]? +[(~+–-]?\d++(?:[.,]\d+)*+(?! ?{_RIGHT_TO_LEFT}))"
)


def in_reading_order(text: str) -> str:
    """Keep a figure to the right of the Arabic or Hebrew name before it, with an unseen mark."""
    return text if text.isascii() else _BEFORE_A_FIGURE.sub("\\g<0>\u200e", text)


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def share(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.3f}"


def signed(value: float | None) -> str:
    return NOTHING if value is None else f"{value:+z.3f}"


def interval(low: float | None, high: float | None) -> str:
    return NOTHING if low is None else f"{share(low)}–{share(high)}"


def signed_interval(low: float | None, high: float | None) -> str:
    return NOTHING if low is None else f"{signed(low)} to {signed(high)}"


def p_value(p: float | None) -> str:
    return NOTHING if p is None else "<0.0001" if p < 0.0001 else f"{p:.4f}"


def tested(pair: Pair) -> list[str]:
    """The cells of a paired difference: its size, its interval and its adjusted p."""
    ends = signed_interval(pair.ci_low, pair.ci_high)
    return [signed(pair.difference), ends, p_value(pair.p_adjusted)]


def count(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.0f}"


def seconds(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.1f} s" if value >= 1 else f"{value * 1000:.{0 if value >= 0.01 else 1}f} ms"


def duration(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"


def listed(values: Mapping[str, object]) -> str:
    """Each name with its value, as in "duckdb 2.0.1, prefect 3.9.8"."""
    return ", ".join(f"{name} {value}" for name, value in values.items())


def spend_dollars(*spends: Spend) -> str:
    unknown = [spend.note or "unknown" for spend in spends if spend.dollars is None]
    return unknown[0] if unknown else money(sum(spend.dollars or 0 for spend in spends))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def category_name(category: str) -> str:
    return category.replace("_", "-")


def budget_name(summary: Summary, entry: EntryFigures) -> str:
    spec = summary.metadata.spec
    system = spec.system(entry.system)
    shipped = "vendor" in spec.budgets and system.traits.takes_budget
    return str(entry.budget or ("vendor" if shipped else NOTHING))


def full_name(summary: Summary, entry: EntryFigures) -> str:
    """With its budget, also where that is the vendor's."""
    vendor = budget_name(summary, entry) == "vendor"
    return f"{entry.system} at vendor budget" if vendor else entry_name(entry)


def whose(summary: Summary, entry: EntryFigures) -> list[str]:
    """The cells under the headings system and budget."""
    return [entry.system, budget_name(summary, entry)]


def blame_title(summary: Summary) -> str:
    return "Why evidence was missed" if summary.by_recall else "Why answers were wrong"


def miss_name(summary: Summary) -> str:
    """What a row that falls short is called."""
    return "missed" if summary.by_recall else "wrong"


def rank_name(summary: Summary, standing: Standing) -> str:
    if standing.rank is None:
        return "ref" if standing.reference else NOTHING
    place = (standing.budget, standing.rank)
    shared = sum((other.budget, other.rank) == place for other in summary.leaderboard) > 1
    return f"{standing.rank}{'=' * shared}"


def setting(summary: Summary) -> str:
    """What was run, in a sentence."""
    metadata = summary.metadata
    runs = max(line.run for line in summary.coverage)
    return (
        f"{metadata.dataset.name}: {plural(summary.questions, 'question')} in "
        f"{plural(summary.conversations, 'conversation')}, {plural(runs, 'run')}. Reader: "
        f"{summary.reader}. Judge: {summary.judge}. Protocol: {metadata.protocol.name}."
    )


def spending(summary: Summary) -> str:
    """All that was paid for, in a sentence or two."""
    spent, waste = summary.spent, summary.waste
    text = f"Metered in all: {plural(int(spent.calls or 0), 'call')}, {_cost(spent)}"
    if waste.calls:
        text += f", of which waste: {plural(int(waste.calls), 'call')}, {_cost(waste)}"
    if summary.metadata.replay_of:
        text += ", counting the original trial's calls that made what is replayed"
    text += perhaps_billed(summary.abandoned)
    if shared := summary.shared.calls:
        text += f". Sharing equal prompts and ingests saved {plural(int(shared), 'call')}"
    if carried := summary.carried.calls:
        text += f". Carried over and not paid for again: {plural(int(carried), 'call')}, "
        text += _cost(summary.carried)
    if shared or carried:
        text += ". Each system's own cost includes those"
    own = ", or the spec's" if summary.metadata.spec.prices else ""
    return f"{text}. List prices of {summary.prices_dated}{own}."


def perhaps_billed(abandoned: Spend) -> str:
    """What follows a statement of what was paid, if any calls were abandoned."""
    if not abandoned.calls:
        return ""
    most = "" if abandoned.dollars is None else f", for up to {money(abandoned.dollars)}"
    return f"; {plural(int(abandoned.calls), 'more call')} got no reply and may be billed{most}"


def _cost(spend: Spend) -> str:
    return "cost unknown" if spend.dollars is None else money(spend.dollars)
