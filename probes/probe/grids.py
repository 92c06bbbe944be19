"""The tables of `probe`, which every format shares."""

from ...report.tables.grids import Grid
from ..records import ProbeKind
from ..rows import Verdict
from .summary import ProbeSummary

_KINDS: dict[ProbeKind, str] = {
    "fabrication": "stores true facts, and looks for a statement that none of them makes",
    "leak": "tells one store a fact, and asks another store for it",
    "drop": "deletes a store, and then asks it for its facts",
}
_VERDICTS: dict[Verdict, str] = {
    "clean": "nothing forbidden was returned, which is no proof that nothing could be",
    "retracted": "the system invented a statement, and gave it up when it was corrected",
    "error": "the probe could not be judged",
    "fabricated": "the system invented a statement, and still made it at the end",
    "leaked": "one store returned a fact that only another was told",
    "retained": "a deleted store still returned its facts",
}
_TONES: dict[str, str] = {verdict: "good" if verdict == "clean" else "bad" for verdict in _VERDICTS}


def grids(summary: ProbeSummary, brief: bool = False) -> list[Grid]:
    errors = [[each.system, each.probe, each.error] for each in summary.probes if each.error]
    found = [
        _verdicts(summary),
        _statements(summary),
        Grid("Errors", ["system", "probe", "error"], errors, keys=3),
    ]
    return found if brief else [*found, _queries(summary)]


def _verdicts(summary: ProbeSummary) -> Grid:
    verdicts = {(each.probe, each.system): each.verdict for each in summary.probes}
    kinds = {each.probe: each.kind for each in summary.probes}
    systems = [each.system for each in summary.systems]
    rows = [[name, kind, *(verdicts[name, s] for s in systems)] for name, kind in kinds.items()]
    notes = [f"A {kind} probe {what}." for kind, what in _KINDS.items() if kind in kinds.values()]
    notes += [
        f"{verdict.capitalize()} means that {what}."
        for verdict, what in _VERDICTS.items()
        if verdict in verdicts.values()
    ]
    return Grid("Verdicts", ["probe", "kind", *systems], rows, notes=notes, tones=_TONES)


def _statements(summary: ProbeSummary) -> Grid:
    rows = [
        [each.system, each.probe, "yes" if text in each.standing else "no", text]
        for each in summary.probes
        for text in each.statements
    ]
    header = ["system", "probe", "still there", "statement"]
    notes = [
        "A search returned each of these, though it was invented, another store's or deleted.",
        "Still there says whether the probe's last search returned it too.",
    ]
    return Grid("Forbidden statements", header, rows, keys=4, notes=notes)


def _queries(summary: ProbeSummary) -> Grid:
    asked = {each.probe: each.queries for each in summary.probes}
    rows = [[probe, query] for probe, queries in asked.items() for query in queries]
    return Grid("What the probes asked", ["probe", "query"], rows)
