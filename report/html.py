"""The report as one page that needs nothing but itself."""

from typing import Any

from ..scoring.summary import Cause, Entry, Recommendation, Summary
from ..scoring.views import Connection
from . import wording as w
from .browser import Contexts, browse
from .drawing import charts_trial, sweep_plots
from .html_base import render
from .tables import decisions, grids, imported

MEANINGS: dict[Cause, str] = {
    "system_failed": "The system or the reader gave an error.",
    "not_stored": "The evidence is missing from the store's own listing.",
    "not_retrieved": "The search did not return all of the evidence.",
    "cut_by_budget": "The search returned it, but ranked it too low to fit.",
    "reader_missed": "All of the evidence reached the reader.",
    "not_declined": "The question has no answer, and one was given.",
    "wrong_key": "The errata list the reference as wrong.",
    "unknown": "There is no evidence or context to tell by.",
}


def render_html(summary: Summary, connection: Connection, contexts: Contexts) -> str:
    """The trial's views and contexts fill the question browser."""
    return render(
        "report.html",
        s=summary,
        shown=charts_trial,
        grids=grids,
        decisions=decisions,
        imported=imported,
        sweeps=list(sweep_plots.plots(summary)),
        meanings=MEANINGS,
        payback=_payback(summary),
        browser=browse(summary, connection, contexts),
    )


def render_recommendation(summary: Summary, advice: Recommendation) -> str:
    """One page to print."""
    return render("recommendation.html", s=summary, advice=advice, decisions=decisions)


def _payback(summary: Summary) -> dict[str, Any] | None:
    """What the slider computes with: the cost of an ingest and of a question."""
    spec = summary.metadata.spec
    costs = [c for c in summary.cost if spec.system(c.system).traits.practical]
    if not any(c.query_tokens_per_question or c.ingest_tokens_per_conversation for c in costs):
        return None
    styles = charts_trial.styles(summary)
    entries = [
        {
            "name": w.printable(w.full_name(summary, cost)),
            "budget": _budget(summary, cost),
            "colour": styles[cost.system],
            "accuracy": cost.accuracy,
            "dollars": [cost.ingest_dollars_per_conversation, cost.query_dollars_per_question],
            "tokens": [cost.ingest_tokens_per_conversation, cost.query_tokens_per_question],
            "unknown": cost.ingest.note or cost.retrieve.note or cost.reader.note or "unknown",
        }
        for cost in costs
    ]
    largest_first = sorted(costs, key=lambda cost: -(cost.budget or 0))
    budgets = dict.fromkeys(_budget(summary, cost) for cost in largest_first)
    names = {cost.key: w.full_name(summary, cost) for cost in summary.cost}
    return {
        "entries": entries,
        "budgets": list(filter(None, budgets)),
        "findings": [
            (e, _budget(summary, e), names[e.key], names[e.baseline, e.baseline_budget])
            for e in summary.break_even
        ],
        "priced": any(
            cost.query_dollars_per_question or cost.ingest_dollars_per_conversation
            for cost in costs
        ),
        "questions": max(round(summary.questions / summary.conversations), 1),
    }


def _budget(summary: Summary, entry: Entry) -> str:
    """Empty for an entry that takes none, which is shown at every budget."""
    return w.budget_name(summary, entry).replace(w.NOTHING, "")
