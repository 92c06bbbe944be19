"""The page of a benchmark. To add a section, write a function and name it in `benchmark_page`."""

from collections.abc import Callable, Iterator
from functools import partial

from ..core.computing import grouped
from ..core.text import plural
from ..scoring.summary import OUTDATED, EntryFigures, Mean, Panel, Recommendation, Summary
from . import benchmark_charts as charts
from . import benchmark_tables as tables
from . import wording as w
from .page import (
    Block,
    Code,
    Drawing,
    Facts,
    Format,
    Notes,
    Page,
    Paragraph,
    Section,
    Table,
    recorded_facts,
    warnings_section,
)

TERMINAL = Format.TERMINAL
# So many candidates fit on a sheet of paper, even if their labels take several lines.
_ON_ONE_SHEET = 12


def benchmark_page(s: Summary, browse: Callable[[Summary], object] = lambda _: None) -> Page:
    """`browse` gives the data of the question browser, which only a trial's folder has."""
    imported: list[Block] = [tables.imported(s), Notes(list(_publishers_claims(s)))]
    advice = _advice_blocks(s, s.recommendation) if s.recommendation else []
    sections = [
        s.leaderboard and _leaderboard(s),
        Section("Imported answers", imported, "imported", also_in=TERMINAL),
        Section("Which to take", advice, "recommendation", "Which to take", also_in=TERMINAL),
        s.panel and _judges(s, s.panel),
        warnings_section(s.warnings),
        Section("Sweeps", list(charts.sweeps(s)), "sweeps"),
        _outdated(s),
        s.lengths and _lengths(s),
        _context(s),
        _differences(s),
        _categories(s),
        _runs(s),
        _blame(s),
        _metrics(s),
        _cost(s),
        _payback(s),
        _latency(s),
        Section("The questions", [Drawing("browser", partial(browse, s))], "questions"),
        _coverage(s),
        _record(s),
    ]
    closing = [w.spending(s)] if s.has_calls else []
    closing += [f"Departs from upstream: {departure}" for departure in s.departures]
    shown = [section for section in sections if isinstance(section, Section)]
    return Page("report", s, w.setting(s), shown, s.labels, s.failures, closing)


def recommendation_page(s: Summary, advice: Recommendation, on_one_sheet: bool = False) -> Page:
    """The page that says which system to take."""
    chosen = [each for each in advice.candidates if each.key == (advice.choice, advice.budget)]
    verdict = f"Take {w.full_name(s, chosen[0])}" if chosen else "This trial can't decide"
    notes = [w.setting(s)]
    if s.warnings:
        count = plural(len(s.warnings), "warning")
        notes.append(f"The full report has {count} to read before quoting a figure.")
    main = Section("", _advice_blocks(s, advice, on_one_sheet), also_in=TERMINAL)
    opening = s.model_copy(update={"verdict": verdict, "gates": []})
    return Page("recommendation", opening, "", [main, Section("", [Notes(notes)])], s.labels)


def _leaderboard(s: Summary) -> Section:
    title = "Leaderboard" if s.verified else "Incomplete figures, not a ranking"
    notes = Notes([*tables.leaderboard_notes(s), *(each.advice for each in s.detectable[-1:])])
    drawing = Drawing("leaderboard", title, [tables.leaderboard(s), notes])
    return Section(title, [drawing], "leaderboard", "", s.headline.title, also_in=~Format.NONE)


def _publishers_claims(s: Summary) -> Iterator[str]:
    """What the publishers of imported answers state, and why their figures may not compare."""
    claims = {e.system: claim for e in s.imported if (claim := s.metadata.claims.get(e.system))}
    for label, claim in claims.items():
        models = claim.reader and f" Its reader was {claim.reader}, and its judge {claim.judge}."
        yield f"{label}: {claim.source} states {claim.score:.3f}.{models} {claim.note}".strip()
    if len({claim.reader for claim in claims.values()} - {""}) > 1:
        yield "Readers differ between the rows, so this compares more than memory systems."
    if s.judge == "imported" and len({claim.judge for claim in claims.values()} - {""}) > 1:
        command = "memtrial rescore FOLDER --judge MODEL -o NEW"
        yield f"Judges differ too. To judge all the answers again with one, run: {command}"
    if s.imported and (errata := s.metadata.errata):
        wrong = plural(len(errata.question_ids), "question")
        yield f"The errata are {wrong} with a wrong key, according to {errata.credit}."


def _judges(s: Summary, panel: Panel) -> Section:
    """How far the judges agree with each other and with the user, and the ranking under each."""

    def kappa(value: float | None) -> str:
        return f"kappa {'undefined' if value is None else f'{value:.2f}'}"

    lines = []
    if (judges := len(panel.judges)) > 1:
        rule, name = "majority" if judges % 2 else "mean", "Cohen" if judges == 2 else "Fleiss"
        split = f"They split on {panel.split:,} of {plural(panel.rows, 'row')}"
        alike = f"{name}'s {kappa(panel.kappa)}"
        lines = [f"A score is the {rule} of {judges} judges. {split} ({alike})."]
    lines += [
        f"{each.judge} agrees with your own verdicts on {each.user_agreement:.1%} of "
        f"{plural(each.user_rows, 'row')} (Cohen's {kappa(each.user_kappa)})."
        for each in panel.judges
        if each.user_agreement is not None
    ]
    columns = {}
    for each in filter(lambda each: each.leaderboard, panel.judges):
        alone = s.model_copy(update={"leaderboard": each.leaderboard})
        cells = {e.key: f"{w.share(e.mean)} ({w.rank_name(alone, e)})" for e in each.leaderboard}
        columns[each.judge] = cells
    rows = [
        w.whose(s, line) + [cells.get(line.key, w.NOTHING) for cells in columns.values()]
        for line in (s.leaderboard if columns else ())
    ]
    note = "Kappa is 1 if the judges always agree, and 0 if they agree no more than by chance."
    title, header = "Score and rank under each judge alone", ["system", "budget", *columns]
    link, table = Drawing("split", panel.split), Table(title, header, rows, notes=[note])
    return Section("The judges", [*map(Paragraph, lines), link, table], "judges", also_in=TERMINAL)


def _context(s: Summary) -> Section:
    plot = charts.against_context(s)
    about = "The size is measured on what reached the reader, which can be less than the budget."
    title = plot.title if plot else ""
    return Section(title, [plot], "context", introduction=about, also_in=Format.PICTURE)


def _differences(s: Summary) -> Section:
    about = (
        "Two systems are compared on the same questions, so their difference can be clear even "
        "where their own intervals overlap. The p-values are Holm-adjusted within a budget; the "
        "intervals are not."
    )
    rows = [[p.a, p.b, str(p.budget or w.NOTHING), *w.tested(p)] for p in s.pairs]
    header = ["a", "b", "budget", "b - a", f"{s.level_name} interval", "p (Holm)"]
    table, notes = Table("Paired differences", header, rows, 3), [e.advice for e in s.detectable]
    drawing = Drawing("differences", s.pairs or s.detectable, [table, Notes(notes)])
    return Section("How sure the differences are", [drawing], "differences", introduction=about)


def _categories(s: Summary) -> Section:
    table, metric = tables.categories(s), w.METRICS[s.headline.metric]
    blocks, also_in = [Drawing("heat", table, [table])], TERMINAL | Format.LATEX
    return Section("By category", blocks, "categories", subtitle=metric, also_in=also_in)


def _runs(s: Summary) -> Section:
    about, scores = "Each run is one independent pass, from ingest to verdict.", tables.Scores(s)
    found = (scores.find(each, s.headline.metric, s.headline.category) for each in s.leaderboard)
    spreads = [score for score in found if score and len(score.by_run) > 1]
    rows = []
    for each in spreads:
        mean, *ends = map(w.share, (each.mean, min(each.by_run), max(each.by_run)))
        rows.append([*w.whose(s, each), str(each.runs), mean, f"{each.stddev:.4f}", *ends])
    header = ["system", "budget", "runs", "mean", "stddev", "lowest", "highest"]
    table = Table("Spread between runs", header, rows)
    blocks = [Drawing("runs", charts.keyed(spreads), [table])]
    return Section(table.title, blocks, "runs", "", s.headline.title, about, TERMINAL)


def _blame(s: Summary) -> Section | None:
    if not (causes := charts.causes(s)):
        return None
    about = (
        "An answer is wrong if it scores below one half. This covers every scored answer, in all "
        "categories and runs."
    )
    if s.by_recall:
        which = f"{w.category_name(s.headline.category)} question".removeprefix("overall ")
        about = (
            "Evidence recall ranks this trial, so a question counts as missed if any of its "
            f"evidence did not reach the reader, whatever the answer. This covers every {which} "
            "with evidence, in all runs."
        )
    elif s.reader == "extractive":
        about += " The extractive reader is no model: what it misses says little about a system."
    notes = []
    if (same := s.agreement) and any(each.estimate for each in s.headline_blame):
        notes.append(
            "For a system that rewrites text, causes are estimated from source ids or word "
            f"overlap. On {plural(same.rows, 'row')} of systems that quote, word overlap and the "
            f"exact figure agree {same.same:.1%} of the time on whether all evidence was delivered "
            f"(mean recall {same.estimate_mean:.3f} against an exact {same.exact_mean:.3f})."
        )
    rows = []
    for each in s.headline_blame:
        counts = ("~" * each.estimate + w.count(each.causes[cause]) for cause in causes)
        rows.append([*w.whose(s, each), w.count(each.wrong), *counts])
    header = ["system", "budget", w.miss_name(s), *(w.CAUSES[cause][0] for cause in causes)]
    table = Table(f"{w.blame_title(s)}: rows over all runs", header, rows, folded=True)
    blocks: list[Block] = [Drawing("blame", causes), Notes(notes), table]
    return Section(w.blame_title(s), blocks, "blame", introduction=about)


def _metrics(s: Summary) -> Section:
    about = (
        f"Judge: {s.judge}. F1, exact match and BLEU-1 compare words with the reference and need "
        "no judge. Recall needs no reader either. Evidence hit is the share of questions for which "
        "any of the evidence arrived, and all evidence the share for which all of it did."
    )
    table, category = tables.metrics(s), w.category_name(s.headline.category)
    blocks = [Drawing("heat", table, [table])]
    return Section("Score beside other metrics", blocks, "metrics", "", category, about)


def _coverage(s: Summary) -> Section:
    counts = ["run", "expected", "completed", "scored", "failed", "judge_failed"]
    total = {name: sum(getattr(line, name) for line in s.coverage) for name in counts}
    about = f"{total['scored']:,} of {total['expected']:,} expected rows have a score."
    if total["failed"]:
        about += f" A failure scores 0, on {plural(total['failed'], 'row')}."
    if total["judge_failed"]:
        about += f" The verdict is missing on {plural(total['judge_failed'], 'row')}."
    header = ["system", "budget", *(name.replace("_", " ") for name in counts)]
    rows = {c: w.whose(s, c) + [w.count(getattr(c, name)) for name in counts] for c in s.coverage}
    amiss = [rows[c] for c in rows if c.failed or not c.scored == c.completed == c.expected]
    blocks: list[Block] = [
        Facts(gates=s.gates),
        Table("Coverage where rows are missing or failed", header, amiss),
        Table("Coverage", header, list(rows.values()), folded=True, artifact="coverage"),
    ]
    return Section("Coverage and gates", blocks, "coverage", introduction=about, also_in=TERMINAL)


def _record(s: Summary) -> Section:
    metadata, protocol = s.metadata, s.metadata.protocol
    prompts = (f"{name} prompt {digest[:12]}" for name, digest in protocol.prompt_hashes.items())
    facts = [
        *recorded_facts(metadata),
        ("Protocol", ", ".join([protocol.name, *prompts])),
        ("Token count", metadata.token_count),
        *(("Departs from upstream", departure) for departure in s.departures),
        *((f"Sent to the {role}", w.listed(sent)) for role, sent in metadata.models.items()),
    ]
    # Otherwise the section on cost says it.
    if s.has_calls and not s.cost:
        facts.append(("Spent", w.spending(s)))
    spec = Code(metadata.spec.model_dump_json(indent=2).split("\n"), "The whole spec")
    blocks: list[Block] = [Code([s.reproduce]), Facts(facts), tables.systems(s), spec]
    return Section("Reproduce it", blocks, "record", "Reproduce")


def _outdated(s: Summary) -> Section | None:
    if not (metrics := [m for m in OUTDATED if any(score.metric == m for score in s.scores)]):
        return None
    names, interval = [name.replace("_", " ") for name in metrics], f"{s.level_name} interval"
    rows, scores, category = [], tables.Scores(s), s.headline.category
    for line in s.leaderboard:
        cells = [cell for m in metrics for cell in _cells(s.score(line.key, m, "overall"))]
        rows.append([*w.whose(s, line), *cells, scores.text(line, "evidence_recall", category)])
    header = ["system", "budget", *(cell for n in names for cell in (n, interval)), "recall"]
    pairs = [[p.metric or "", p.a, p.b, w.count(p.budget), *w.tested(p)] for p in s.outdated_pairs]
    tested = ["metric", "a", "b", "budget", "b - a", interval, "p (Holm)"]
    about = (
        "Stale is the share of the questions on a changed fact whose context had the old turn and "
        "not the current one. Forgotten is the share of those on a withdrawn fact whose context "
        "still had it. A system that returns nothing has 0 of both, so read them beside recall."
    )
    blocks = [
        Table("Outdated memories: lower is better", header, rows),
        Table("Paired differences in outdated memories", tested, pairs, keys=4, folded=True),
    ]
    also_in = TERMINAL | Format.LOG
    return Section("Outdated memories", blocks, "outdated", "", "lower is better", about, also_in)


def _cells(score: Mean | None) -> list[str]:
    if score is None or score.mean is None:
        return ["unknown", w.NOTHING]
    return [w.share(score.mean), w.interval(score.ci_low, score.ci_high)]


def _lengths(s: Summary) -> Section:
    curves = grouped(s.lengths, lambda each: each.key)
    rows, notes = [], []
    for curve in curves.values():
        for e in curve:
            score = "~" * e.estimate + w.share(e.mean), w.interval(e.ci_low, e.ci_high)
            stale = _cells(e.stale_context)[0] if e.stale_context else w.NOTHING
            times = (t.mean if t else None for t in (e.retrieve_seconds, e.ingest_seconds))
            rows.append([*w.whose(s, e), w.count(e.length), *score, stale, *map(w.seconds, times)])
        if first := next((each for each in curve if each.behind), None):
            ahead = f"{', '.join(first.behind)} with a history of {first.length:,} tokens"
            notes.append(f"{charts.curve_name(s, first)} first falls behind {ahead}.")
        elif all(each.rank for each in curve):
            notes.append(
                f"{charts.curve_name(s, curve[0])} is not shown to be behind at any length."
            )
    header = ["system", "budget", "length", s.headline.metric.rpartition("_")[2]]
    header += [f"{s.level_name} interval", "stale", "search", "ingest"]
    blocks: list[Block] = [*charts.against_length(s, curves.values())]
    blocks += [Table("By length of history", header, rows, keys=3)]
    blocks.insert(1, Notes(notes))
    about = "The same questions, after histories of several lengths in tokens."
    also_in = TERMINAL | Format.PICTURE
    return Section("By length", blocks, "lengths", "Length", introduction=about, also_in=also_in)


def _cost(s: Summary) -> Section | None:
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
    also_in = TERMINAL | Format.PICTURE
    return Section("Cost", blocks, "cost", introduction=w.spending(s), also_in=also_in)


def _payback(s: Summary) -> Section:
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
    return Section(title, blocks, "payback", introduction=about, also_in=TERMINAL)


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


def _latency(s: Summary) -> Section:
    about = (
        "Without time queued in the harness. Half of the searches took no longer than p50, and 19 "
        "in 20 no longer than p95. Ingest and settling are means for one conversation."
    )
    drawing = Drawing("latency", charts.keyed(s.latency), [tables.latency(s)])
    return Section("Latency", [drawing], "latency", introduction=about)


def _advice_blocks(s: Summary, advice: Recommendation, on_one_sheet: bool = False) -> list[Block]:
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
