"""A comparison in a terminal, and as a comment on a pull request that always stays short."""

from collections.abc import Iterator, Sequence

from rich.console import Console

from ..core.text import plural
from ..scoring.comparison import Comparison, Regression
from ..scoring.summary import level_name
from . import wording as w
from .markdown import escape, render_block
from .page import Block, Notes, Paragraph, Table
from .terminal import print_blocks

# The most of each that a comment shows. Of flips, also a terminal shows only so many of a pair.
_PAIRS, _PAIRS_WITH_FLIPS, _FLIPS, _NOTES = 20, 5, 5, 6
_LOSSES_OF_A_REGRESSION = 25
# In characters of Markdown.
_NAME, _QUESTION, _SENTENCE, _VERDICT = 60, 160, 300, 1000


def print_comparison(comparison: Comparison, console: Console | None = None) -> None:
    print_blocks(console or Console(), _blocks(comparison, is_comment=False))


def render_comment(comparison: Comparison) -> str:
    outcome = "could not tell" if comparison.fails else "no regression found"
    if comparison.regressions:
        outcome = plural(len(comparison.regressions), "regression")
    parts = map(render_block, _blocks(comparison, is_comment=True))
    return "\n\n".join([f"### memtrial: {outcome}", *filter(None, parts)]) + "\n"


def _blocks(comparison: Comparison, is_comment: bool) -> Iterator[Block]:
    """If not all pairs fit a comment, it has the regressions and then the largest differences."""

    def clip(text: str, most: int) -> str:
        """In a comment, the start of the text that has so many characters once it is escaped."""
        end = min(len(text), most) if is_comment else len(text)
        while is_comment and len(escape(text[:end])) > most:
            end = end * 9 // 10
        return text if end == len(text) else f"{text[:end]}…"

    def name(a: str, b: str) -> str:
        return " -> ".join(clip(each, _NAME) for each in dict.fromkeys((a, b)))

    if comparison.stamp:
        yield Paragraph(clip(comparison.stamp, _VERDICT), "alarm")
    yield Paragraph(clip(comparison.verdict, _VERDICT), "" if is_comment else "strong")
    pairs, moved = comparison.pairs, comparison.moved()
    notes = [f"Outage: {line}" for line in comparison.outages]
    notes += [f"Warning: {line}" for line in comparison.warnings]
    limits, whole = (_PAIRS, _PAIRS_WITH_FLIPS, _NOTES), (len(pairs), len(moved), len(notes))
    most_pairs, most_moved, most_notes = limits if is_comment else whole

    by_weight = sorted(pairs, key=lambda p: (not comparison.is_regression(p), -abs(p.difference)))
    header = ["system", "budget", "before", "after", "change"]
    # A terminal has no room for the finding.
    header += [f"{level_name(comparison.level)} interval", "p (Holm)", *["finding"] * is_comment]
    for trials, group in comparison.by_trials().items():
        rows = []
        for p in (pair for pair in group if pair in by_weight[:most_pairs]):
            whose = name(p.a, p.b) + (f" ({p.metric}, lower is better)" if p.metric else "")
            finding = "regression" if comparison.is_regression(p) else "significant" * p.significant
            figures = w.share(p.mean_a), w.share(p.mean_b), *w.tested(p)
            rows.append([whose, str(p.budget or w.NOTHING), *figures, *[finding] * is_comment])
        if rows:
            yield from (Paragraph(name(*trials), "strong"), Table("", header, rows))
    yield from _more(pairs, most_pairs, "Pairs")

    for pair in moved[:most_moved]:
        fell = isinstance(pair, Regression) and f"Regression: {pair.describe()}"
        yield Paragraph(clip(fell or f"{pair.name}.", _SENTENCE), "alarm" if fell else "strong")
        counts = f"{len(pair.lost):,} lost, {len(pair.gained):,} gained"
        yield Paragraph(f"Questions that flipped: {counts}.")
        lost = pair.lost[: _LOSSES_OF_A_REGRESSION if fell and not is_comment else _FLIPS]
        lines = [
            f"{'Lost' if flip.b < flip.a else 'Gained'} {clip(flip.question_id, _NAME)} "
            f"({flip.a:.2f} to {flip.b:.2f}): {clip(flip.question, _QUESTION)}"
            for flip in (*lost, *pair.gained[:_FLIPS])
        ]
        yield Notes(lines)
        yield from _more(pair.flipped, len(lines), "Questions")
    yield from _more(moved, most_moved, "Pairs with flipped questions")
    yield from (Paragraph(clip(note, _SENTENCE), "warning") for note in notes[:most_notes])
    yield from _more(notes, most_notes, "Notes")


def _more(items: Sequence[object], shown: int, what: str) -> Iterator[Paragraph]:
    if (left := len(items) - shown) > 0:
        yield Paragraph(f"{what} not shown: {left:,}. memtrial compare --json has them.")
