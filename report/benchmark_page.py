"""The page of a benchmark. To add a section, write a function and name it in `benchmark_page`."""

from collections.abc import Callable, Iterator
from functools import partial

from ..core.text import plural
from ..scoring.summary import Panel, Recommendation, Summary
from . import benchmark_charts as charts
from . import benchmark_tables as tables
from . import change_sections, cost_sections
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


def benchmark_page(s: Summary, browse: Callable[[Summary], object] = lambda _: None) -> Page:
    """`browse` gives the data of the question browser, which only a trial's folder has."""
    imported: list[Block] = [tables.imported(s), Notes(list(_publishers_claims(s)))]
    advice = cost_sections.advice_blocks(s, s.recommendation) if s.recommendation else []
    sections = [
        s.leaderboard and _leaderboard(s),
        Section("Imported answers", imported, "imported", also_in=TERMINAL),
        Section("Which to take", advice, "recommendation", "Which to take", also_in=TERMINAL),
        s.panel and _judges(s, s.panel),
        warnings_section(s.warnings),
        Section("Sweeps", list(charts.sweeps(s)), "sweeps"),
        change_sections.outdated(s),
        s.lengths and change_sections.lengths(s),
        _context(s),
        _differences(s),
        _categories(s),
        _runs(s),
        _blame(s),
        _metrics(s),
        cost_sections.cost(s),
        cost_sections.payback(s),
        cost_sections.latency(s),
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
    main = Section("", cost_sections.advice_blocks(s, advice, on_one_sheet), also_in=TERMINAL)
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
