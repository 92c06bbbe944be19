"""The larger tables of a benchmark's summary, as plain text cells that every format shares."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..core.text import plural
from ..scoring.graders import FIGURES
from ..scoring.metrics import METRICS
from ..scoring.summary import EntryFigures, Mean, Summary
from . import wording as w
from .page import Table

_IMPORTED_COLUMNS = {
    "stated": "Stated is the publisher's own figure.",
    "without errata": "Without errata leaves out the questions whose answer key is wrong.",
    "words": "Words is the mean length of an answer.",
}


class Scores:
    """A summary's scores by entry, metric and category, for a table that looks up many."""

    def __init__(self, summary: Summary) -> None:
        self._scores = {(s.key, s.metric, s.category): s for s in summary.scores}
        self._rewriters = {each.system for each in summary.systems if each.rewrites}
        # The extractive reader's score on questions that have no answer means nothing.
        self._meaningless = summary.unanswerable if summary.reader == "extractive" else []

    def find(self, entry: EntryFigures, metric: str, category: str) -> Mean | None:
        """The estimate where there is one, and else the score."""
        estimate = self._scores.get((entry.key, f"{metric}_estimate", category))
        return estimate or self._scores.get((entry.key, metric, category))

    def text(self, entry: EntryFigures, metric: str, category: str) -> str:
        """A mean. An estimate is marked ~, and a meaningless score is n/a."""
        if category in self._meaningless and metric not in w.EVIDENCE:
            return "n/a"
        if (score := self.find(entry, metric, category)) is None:
            return w.NOTHING
        if score.mean is None:
            return "unknown"
        return "~" * (entry.system in self._rewriters and metric in w.EVIDENCE) + w.share(
            score.mean
        )


@dataclass(frozen=True, kw_only=True)
class ScoreTable(Table):
    """A row for each line of the leaderboard. HTML shades a cell by its entry in `scores`."""

    scores: list[list[Mean | None]]


def _filled(columns: Mapping[str, list[str]]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of the columns that hold something."""
    kept = {name: cells for name, cells in columns.items() if set(cells) - {w.NOTHING}}
    return list(kept), [list(row) for row in zip(*kept.values(), strict=True)]


def leaderboard(s: Summary) -> Table:
    def figures(category: str) -> list[object]:
        return [(each.n, each.mean, each.ci_low) for each in s.scores if each.category == category]

    metric, category = s.headline.metric, s.headline.category
    board, scores, beside = s.leaderboard, Scores(s), {"score": ("score", category)}
    if metric == "score":
        # A roll-up of the same questions would only repeat the headline.
        others = (n for n in (*s.roll_ups, *s.unanswerable) if figures(n) != figures(category))
        beside = {w.category_name(name): ("score", name) for name in others}
        beside |= {w.METRICS[name]: (name, category) for name in FIGURES}
        beside["recall"] = ("evidence_recall", category)
    beside["session recall"] = ("session_recall", category)
    tokens = {size.key: size.mean_tokens for size in s.context}
    columns = {"official": [w.share(each.official) for each in board]}
    columns |= {name: [scores.text(each, *what) for each in board] for name, what in beside.items()}
    names, cells = _filled(columns | {"tokens": [w.count(tokens.get(e.key)) for e in board]})
    rows = []
    for each, further in zip(board, cells or [[]] * len(board), strict=True):
        headline = scores.text(each, metric, category), w.interval(each.ci_low, each.ci_high)
        rows.append([w.rank_name(s, each), *w.whose(s, each), *headline, *further])
    if s.chance is not None and metric == "score":
        blanks = [w.NOTHING] * (1 + len(names))
        rows.append(["ref", "chance", w.NOTHING, w.share(s.chance), *blanks])
    header = ["rank", "system", "budget", metric.rpartition("_")[2], f"{s.level_name} interval"]
    return Table(
        f"Leaderboard: {s.headline.title}", header + names, rows, 3, artifact="leaderboard"
    )


def leaderboard_notes(s: Summary) -> Iterator[str]:
    """How to read the leaderboard."""
    entries = s.metadata.spec.systems
    if sum(standing.rank is not None for standing in s.leaderboard) > 1:
        yield "Ranks count within a budget. Systems that can't be told apart share a rank."
    if lines := [f"{e.label} {meaning}" for e in entries if (meaning := e.traits.reference_line)]:
        yield f"Reference lines are not ranked: {', '.join(lines)}."
    if own := [each.label for each in entries if each.own_reader]:
        yield (
            f"Answered with their own reader and no budget: {', '.join(own)}. Their search time "
            "and search cost are those of answering."
        )
    if s.lengths:
        yield "These figures pool all lengths of history. The table by length has each."
    if s.chance is not None:
        yield f"Chance is {w.share(s.chance)}: what guessing among the choices scores."
    if any(score.metric == "fama" for score in s.scores):
        yield (
            "FAMA's floor is above zero: an answer that recalls nothing passes the checks that ask "
            "it to avoid something. The reference line none measures that floor."
        )
    if not s.verified:
        yield "These figures cover only the rows that have a score."
    for standing in s.leaderboard:
        if s.verified and standing.unranked and not standing.reference:
            yield f"{w.entry_name(standing)} is unranked: {standing.unranked}."
    if any(score.metric.endswith("_estimate") for score in s.scores):
        yield "~ marks an estimate, from source ids or word overlap."
    for each in s.metadata.carried_from:
        results = f"the results of {', '.join(each.systems)}, and" if each.systems else "only"
        source = f"{each.name} (trial {each.trial}, {each.created:%Y-%m-%d})"
        yield f"Carried over from {source}: {results} the replies to prompts that have not changed."
    if s.errata:
        yield (
            f"Left out: {plural(s.errata.left_out, 'question')} with a wrong answer key, "
            f"according to {s.errata.credit}. The official figure includes them."
        )


def categories(s: Summary) -> ScoreTable:
    """The dataset's own, if it has several. A rubric's mean is added if it is not the score."""
    metric, columns = s.headline.metric, {}
    own = [name for name in s.categories if name not in s.roll_ups]
    rubrics = (each for each in s.scores if metric == "score" and each.metric == "rubric_mean")
    means = {(each.key, each.category): each.mean for each in s.scores if each.metric == "score"}
    differing = {e.category for e in rubrics if e.mean != means.get((e.key, e.category))}
    for category in own if own[1:] else ():
        columns[w.category_name(category)] = metric, category
        if category in differing:
            columns[f"{w.category_name(category)}: rubric mean"] = "rubric_mean", category
    return _score_table(s, f"By category: {w.METRICS[metric]}", columns)


def metrics(s: Summary) -> ScoreTable:
    category = s.headline.category
    columns = {w.METRICS[name]: (name, category) for name in ("score", *METRICS, *w.EVIDENCE)}
    return _score_table(s, f"Score beside other metrics: {w.category_name(category)}", columns)


def _score_table(s: Summary, title: str, columns: Mapping[str, tuple[str, str]]) -> ScoreTable:
    """`columns` gives the metric and the category under each heading."""
    scores, board = Scores(s), s.leaderboard
    names, cells = _filled({n: [scores.text(e, *of) for e in board] for n, of in columns.items()})
    rows = [[*w.whose(s, each), *row] for each, row in zip(board, cells, strict=False)]
    behind = [[scores.find(each, *columns[name]) for name in names] for each in board]
    return ScoreTable(title, ["system", "budget", *names], rows, scores=behind)


def imported(s: Summary) -> Table:
    """The answers that were made elsewhere."""
    category, scores, lines = s.headline.category, Scores(s), s.imported
    stated = (s.metadata.claims.get(line.system) for line in lines)
    columns = {
        "system": [line.system for line in lines],
        "score": [scores.text(line, "score", category) for line in lines],
        "stated": [w.share(claim.score if claim else None) for claim in stated],
        "without errata": [w.share(line.without_errata) for line in lines],
        "F1": [scores.text(line, "f1", category) for line in lines],
        "words": [f"{line.words:,.1f}" for line in lines],
    }
    header, rows = _filled(columns)
    notes = [text for name, text in _IMPORTED_COLUMNS.items() if name in header]
    return Table("Imported answers", header, rows, keys=1, notes=notes)


def latency(s: Summary) -> Table:
    columns = {"retrieve p50": "retrieve_p50", "retrieve p95": "retrieve_p95"}
    columns |= {"ingest": "ingest_seconds", "settling": "settle_seconds"}
    if any(line.start_seconds for line in s.latency):
        columns["start-up"] = "start_seconds"
    rows = [w.whose(s, e) + [w.seconds(getattr(e, n)) for n in columns.values()] for e in s.latency]
    return Table("Latency", ["system", "budget", *columns], rows)


def systems(s: Summary) -> Table:
    has_tools = any(each.tool_tokens for each in s.systems)
    rows = []
    for each in s.systems:
        knobs = json.dumps(each.knobs, ensure_ascii=False) if each.knobs else w.NOTHING
        about = each.system, each.name, each.version or w.NOTHING, each.mode or w.NOTHING
        rows.append([*about, knobs, *[w.count(each.tool_tokens)] * has_tools])
    header = ["system", "adapter", "version", "mode", "knobs", *["tokens of tools"] * has_tools]
    return Table("Systems", header, rows, keys=5, folded=True)
