"""The sections on what a system costs in money and time, and on which to take."""

from ..core.text import plural
from ..scoring.summary import EntryFigures, Recommendation, Summary
from . import benchmark_charts as charts
from . import benchmark_tables as tables
from . import wording as w
from .page import Block, Drawing, Format, Notes, Paragraph, Section, Table

# So many candidates fit on a sheet of paper, even if their labels take several lines.
_ON_ONE_SHEET = 12


def cost(s: Summary) -> Section | None:
    if not (s.cost and s.has_calls):
        return None
    dollars, tokens = [], []
    for e in s.cost:
        stages = w.spend_dollars(e.ingest), w.spend_dollars(e.retrieve, e.reader)
        each = w.NOTHING if e.dollars_per_correct is None else w.money(e.dollars_per_correct)
        dollars.append([*w.whose(s, e), *stages, w.spend_dollars(e.judge), each])
        spends = e.ingest, e.retrieve, e.reader, e.judge
        counts = ((n.note or "unknown") if n.tokens is None else w.count(n.tokens) for n in spends)
        tokens.append([*w.whose(s, e), *counts])
    first = ["system", "budget", "ingest"]
    blocks = [
        charts.against_cost(s),
        Table("Cost of one run", [*first, "query", "judge", "per correct"], dollars),
        Table("Tokens of one run", [*first, "retrieve", "reader", "judge"], tokens, folded=True),
    ]
    also_in = Format.TERMINAL | Format.PICTURE
    return Section("Cost", blocks, "cost", introduction=w.spending(s), also_in=also_in)


def payback(s: Summary) -> Section:
    about = (
        "A conversation is ingested once and then asked many questions. The more there are, the "
        "less the ingest weighs on each. The judge's cost is left out, and correct answers are "
        "counted over all categories."
    )
    if s.reader == "extractive":
        about += (
            " No model answered in this trial, so the cost of a reader is missing and the count of "
            "correct answers says little."
        )
    rows = [
        [*w.whose(s, e), e.baseline, str(e.by_tokens), str(e.by_dollars_per_correct)]
        for e in s.break_even
    ]
    header = ["system", "budget", "against", "by tokens", "by dollars per correct"]
    table = Table("Questions about one conversation that pay back its ingest", header, rows, keys=3)
    title, blocks = "When ingest pays itself back", [Drawing("payback", _slider(s), [table])]
    return Section(title, blocks, "payback", introduction=about, also_in=Format.TERMINAL)


def _slider(s: Summary) -> dict[str, object] | None:
    """What the payback slider computes with: the cost of an ingest and of a question."""

    def budget(entry: EntryFigures) -> str:
        """Empty for an entry that takes none, which is shown at every budget."""
        return w.budget_name(s, entry).replace(w.NOTHING, "")

    costs = [c for c in s.cost if s.metadata.spec.system(c.system).traits.practical]
    if not any(c.query_tokens_per_question or c.ingest_tokens_per_conversation for c in costs):
        return None
    names, colours = {c.key: w.printable(w.full_name(s, c)) for c in s.cost}, charts.styles(s)
    entries = [
        {**c.model_dump(), "name": names[c.key], "budget": budget(c), "colour": colours[c.system]}
        for c in sorted(costs, key=lambda cost: -(cost.budget or 0))
    ]
    findings = [(e, budget(e), names[e.baseline, e.baseline_budget]) for e in s.break_even]
    priced = any(c.query_dollars_per_question or c.ingest_dollars_per_conversation for c in costs)
    return {"entries": entries, "findings": findings, "priced": priced}


def latency(s: Summary) -> Section:
    about = (
        "Without time queued in the harness. Half of the searches took no longer than p50, and 19 "
        "in 20 no longer than p95. Ingest and settling are means for one conversation."
    )
    drawing = Drawing("latency", charts.keyed(s.latency), [tables.latency(s)])
    return Section("Latency", [drawing], "latency", introduction=about)


def advice_blocks(s: Summary, advice: Recommendation, on_one_sheet: bool = False) -> list[Block]:
    load, choice = advice.workload, (advice.choice, advice.budget)
    workload = f"For {plural(load.conversations, 'conversation')} a month with {load.questions:g}"
    workload += f" question{'s' * (load.questions != 1)} each"
    if load.max_latency is not None:
        workload += f", 19 searches in 20 within {w.seconds(load.max_latency)}"
    if load.max_monthly is not None:
        workload += f", at most {w.money(load.max_monthly)} a month"
    ranked = sorted(advice.candidates, key=lambda e: (e.key != choice, bool(e.excluded), -e.score))
    rows, most = [], _ON_ONE_SHEET if on_one_sheet else None
    for each in sorted(ranked[:most], key=lambda each: -each.score):
        finding = "chosen" if each.key == choice else each.excluded or "not shown to be worse"
        score = w.share(each.score), w.signed_interval(each.ci_low, each.ci_high)
        price = w.seconds(each.retrieve_p95), w.money(each.monthly_dollars)
        rows.append([*w.whose(s, each), finding, *score, *price])
    header = ["system", "budget", "finding", s.headline.metric.rpartition("_")[2]]
    header += ["against the best", "search p95", "a month"]
    notes = [
        f"Against the best is the {s.level_name} interval of the difference from the best entry "
        "within your limits. A finding allows for the number of comparisons, so it can be more "
        "cautious than its interval. 19 searches in 20 took no longer than p95."
    ]
    if len(rows) < len(ranked):
        notes.append(f"These are {len(rows)} of {len(ranked)}. memtrial recommend prints all.")
    table = Table("Candidates", header, rows, keys=3, notes=notes, tones={"chosen": "chosen"})
    opening = Paragraph(f"{workload}.", "quiet"), Paragraph(advice.reason, "strong")
    return [*opening, table, Notes(advice.notes)]
