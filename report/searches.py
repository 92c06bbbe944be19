"""What the replay, the question browser and the exports show of one row, beside its columns."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, NamedTuple

from ..core.records import Question
from ..core.spec import OWN_VERDICT
from ..core.text import plural, some
from ..scoring.graders import GRADERS, WHOLE, Answer, Grader, Reason
from ..scoring.summary import key_name
from .wording import METRICS

# What a score is, by the metric of its row.
SCORED_BY = {name: each.rule.format(name=METRICS.get(name, name)) for name, each in GRADERS.items()}
SCORED_BY |= {"imported": "as given in the imported file", OWN_VERDICT: "by your own verdict"}
SCORED_BY["system_failed"] = "because of the error"
# What `describe_ranks` reads of the view `rows`.
RANK_COLUMNS = """
{'ranks': evidence_ranks, 'turns': len(rows.evidence), 'returned': evidence_returned,
 'delivered': coalesce(evidence_recall, evidence_recall_estimate), 'estimate': blame_is_estimate,
 'memories': memories, 'memories_returned': memories_returned, 'retrieved': retrieved}
"""
# What stands before the reply to each part, in a row's `judge_reply`.
_PART_NAME = re.compile(r"(?:^|\n)([a-z]+ \d+(?:, [a-z]+ \d+)?): ")


class Hit(NamedTuple):
    """`mark` is answer, evidence, call, stale, forbidden or nothing."""

    text: str
    mark: str = ""


@dataclass(frozen=True)
class Frame:
    """One search in the replay, whatever kind of trial made it.

    `hits` is called when the frame is shown. `details` are labelled lines under the query.
    """

    system: str
    place: str
    query: str
    details: Mapping[str, str]
    verdict: str
    miss: bool
    seconds: float | None = None
    error: str | None = None
    hits: Callable[[], Iterable[Hit]] = tuple


@dataclass(frozen=True)
class Explainer:
    """Gives the reasons for the score of a row of the view `rows`, as its grader shows them."""

    grader_of: Callable[[Question], Grader]
    questions: Mapping[str, Question]

    def reasons(self, row: Mapping[str, Any]) -> list[Reason]:
        if row["metric"] not in GRADERS:
            return []
        question, answer = self.questions[row["question_id"]], Answer(row["prediction"] or "")
        said = row["judge_reply"] or "", dict(row["votes"] or ())
        return list(reasons_for(self.grader_of(question), question, answer, *said))

    def lines(self, row: Mapping[str, Any]) -> list[str]:
        """The same in plain text, after the score and what it is."""
        if row["score"] is None:
            return []
        lines = [f"{row['score']:.3g}, {SCORED_BY.get(row['metric'], row['metric'])}"]
        for subject, outcome, _, why in self.reasons(row) or [Reason(row["judge_reply"] or "")]:
            said = " — ".join(filter(None, (subject, why)))
            lines += [f"[{outcome}] {said}" if outcome else said] if said else []
        return lines


def reasons_for(
    grader: Grader, question: Question, answer: Answer, reply: str, votes: Mapping[str, float]
) -> Iterable[Reason]:
    """The account of a row's score. `reply` has each judge of a panel in turn, part by part."""
    for judge, following in pairwise([*(votes or [""]), None]):
        own, _, reply = reply.partition(f"\n{following}: ") if following else (reply, "", "")
        own = own.removeprefix(f"{judge}: ") if judge else own
        _, *parts = _PART_NAME.split(own)
        replies = defaultdict(str, zip(parts[::2], parts[1::2], strict=True))
        reasons = list(grader.explain(question, answer, replies | {WHOLE: own}))
        if judge:
            yield Reason(
                f"Judge {judge}", f"{votes[judge]:.3g}", votes[judge], "" if reasons else own
            )
        yield from reasons


def benchmark_frame(
    row: Mapping[str, Any], contexts: Callable[..., Mapping[str, bytes]], explainer: Explainer
) -> Frame:
    """`contexts` is given a system, a budget and a run, and has each context by its question."""

    def hits() -> Iterator[Hit]:
        held = contexts(row["system"], row["budget"], row["run"])
        lines = iter(held.get(row["question_id"], b"").decode().split("\n"))
        for call, count in json.loads(row["tool_log"] or "[]") or [("", None)]:
            yield from [Hit(call, "call")] if call else ()
            for line in filter(None, islice(lines, count)):
                yield Hit(line, "evidence" * any(turn in line for turn in row["evidence"]))

    score, (rule, *reasons) = row["score"], explainer.lines(row) or [""]
    details = {"expected": row["reference"], "answer": row["prediction"] or "(none)"}
    details |= {"evidence": describe_ranks(row["ranks"]) or "", "reasons": "\n".join(reasons)}
    blame = row["blame"] and f". Blame: {row['blame'].replace('_', ' ')}"
    verdict = "not judged" if score is None else f"score {rule}{blame or ''}"
    whose = key_name((row["system"], row["budget"])), f"{row['question_id']}, run {row['run']}"
    miss, seconds = score is None or score < 0.5, row["retrieve_seconds"]
    query, error = row["question"], row["error_message"]
    return Frame(*whose, query, details, verdict, miss, seconds, error, hits)


def describe_ranks(row: Mapping[str, Any] | None) -> str | None:
    """Say where a question's evidence ranked in what a system returned.

    None if there is no evidence, or no search whose result could hold it.
    """
    if not (row and (turns := row["turns"]) and row["retrieved"]):
        return None
    parts, delivered = [], round((row["delivered"] or 0) * turns)
    if (ranks := row["ranks"]) is not None:
        found = sorted(filter(None, ranks))
        arrived = sum(rank <= row["memories"] for rank in found)
        # The budget may have cut the last memory short, before the evidence in it.
        arrived = arrived if row["delivered"] is None else min(arrived, delivered)
        for group, fate in ((found[:arrived], "delivered"), (found[arrived:], "cut by the budget")):
            if group:
                parts.append(f"rank{'s' * (len(group) > 1)} {some([*map(str, group)])}, {fate}")
        counts = {"not returned": ranks.count(0), "unknown": ranks.count(None)}
    elif row["estimate"] or row["returned"] is not None:
        # An older folder recorded only how much of the evidence was returned, and delivered.
        returned = delivered if row["returned"] is None else round(row["returned"] * turns)
        beyond = "returned" if row["delivered"] is None else "cut by the budget"
        counts = {"delivered, rank not recorded": delivered}
        counts[f"{beyond}, rank not recorded"] = returned - delivered
        counts["unknown" if row["returned"] is None else "not returned"] = turns - returned
    else:
        return None
    parts += [f if n == turns else f"{plural(n, 'turn')} {f}" for f, n in counts.items() if n > 0]
    memories = f"memories: {row['memories_returned']:,} returned, {row['memories']:,} delivered"
    return f"{'; '.join(parts)} ({'an estimate; ' * row['estimate']}{memories})"
