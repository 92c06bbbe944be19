"""A comparison as a comment on a pull request: Markdown that stays short however large it is."""

from collections.abc import Sequence

from ...scoring.decisions.comparison import Comparison, Regression, TrialPair
from ...scoring.summary import level_name
from .. import wording as w
from ..tables.grids import Grid
from .markdown import bullets, escape, table_lines

_PAIRS = 20
_PAIRS_WITH_FLIPS = 5
_FLIPS = 5
_NOTES = 6
# In characters of Markdown.
_NAME, _QUESTION, _SENTENCE, _VERDICT = 60, 160, 300, 1000


def render_comment(comparison: Comparison) -> str:
    moved = comparison.moved()
    notes = [f"Outage: {line}" for line in comparison.outages]
    notes += [f"Warning: {line}" for line in comparison.warnings]
    blocks = [
        f"### memtrial: {_outcome(comparison)}",
        comparison.stamp and f"**{escape(_clip(comparison.stamp, _VERDICT))}**",
        escape(_clip(comparison.verdict, _VERDICT)),
        *_tables(comparison),
        *map(_flips, moved[:_PAIRS_WITH_FLIPS]),
        _more(moved, _PAIRS_WITH_FLIPS, "Pairs with flipped questions"),
        notes and "**Notes**",
        bullets(_clip(note, _SENTENCE) for note in notes[:_NOTES]),
        _more(notes, _NOTES, "Notes"),
    ]
    return "\n\n".join(str(block) for block in blocks if block) + "\n"


def _outcome(comparison: Comparison) -> str:
    if comparison.regressions:
        return w.plural(len(comparison.regressions), "regression")
    return "could not tell" if comparison.fails else "no regression found"


def _tables(comparison: Comparison) -> list[str]:
    """If not all pairs fit: the regressions, and then the largest differences."""
    pairs = comparison.pairs
    by_weight = sorted(pairs, key=lambda p: (not comparison.is_regression(p), -abs(p.difference)))
    shown = {id(pair) for pair in by_weight[:_PAIRS]}
    interval = f"{level_name(comparison.level)} interval"
    header = ["system", "budget", "before", "after", "change", interval, "p (Holm)", ""]
    blocks = []
    for (a, b), group in comparison.by_trials().items():
        if rows := [_row(pair, comparison) for pair in group if id(pair) in shown]:
            title = _clip(a, _NAME) + (f" → {_clip(b, _NAME)}" if a != b else "")
            blocks += [f"**{escape(title)}**", table_lines(Grid(title, header, rows))]
    return [*blocks, _more(pairs, _PAIRS, "Pairs")]


def _row(pair: TrialPair, comparison: Comparison) -> list[str]:
    finding = "significant" * pair.significant
    return [
        " → ".join(_clip(name, _NAME) for name in dict.fromkeys((pair.a, pair.b))),
        str(pair.budget or w.NOTHING),
        *(w.share(pair.mean_a), w.share(pair.mean_b), w.signed(pair.difference)),
        *(w.signed_interval(pair.ci_low, pair.ci_high), w.p_value(pair.p_adjusted)),
        "regression" if comparison.is_regression(pair) else finding,
    ]


def _flips(pair: TrialPair) -> str:
    lost, gained = pair.lost, pair.gained
    title = f"Regression: {pair.describe()}" if isinstance(pair, Regression) else f"{pair.name}."
    shown = [*lost[:_FLIPS], *gained[:_FLIPS]]
    counts = f"Questions that flipped: {len(lost):,} lost, {len(gained):,} gained"
    counts += f"; {len(shown)} are shown." if len(shown) < len(pair.flipped) else "."
    lines = (
        f"{'Lost' if flip.b < flip.a else 'Gained'} {_clip(flip.question_id, _NAME)} "
        f"({flip.a:.2f} to {flip.b:.2f}): {_clip(flip.question, _QUESTION)}"
        for flip in shown
    )
    return f"**{escape(_clip(title, _SENTENCE))}** {counts}\n\n{bullets(lines)}".rstrip()


def _more(items: Sequence[object], shown: int, what: str) -> str:
    left = len(items) - shown
    return f"{what} not shown: {left:,}. `memtrial compare --json` has them." if left > 0 else ""


def _clip(text: str, most: int) -> str:
    """The start of the text that, once it is escaped, has at most that many characters."""
    end = min(len(text), most)
    while len(escape(text[:end])) > most:
        end = end * 9 // 10
    return text if end == len(text) else f"{text[:end]}…"
