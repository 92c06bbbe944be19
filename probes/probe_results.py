"""A folder of `probe`, open for reading: its verdicts, its summary and its page."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import get_args

from ..core.errors import InputError
from ..core.text import plural, some
from ..report.page import Format, Page, Table
from ..report.searches import Frame
from ..scoring.gates import versions_gate
from ..scoring.summary import AnySummary, Gate, Part
from ..trial.read.results import Place
from .fact_records import GUILTY, Probe, ProbeKind, ProbeRow, Verdict
from .store_results import BRIEF, StoreResults, gate, search_frame, store_page

_KINDS: dict[ProbeKind, str] = {
    "fabrication": "stores true facts, and looks for a statement that none of them makes",
    "leak": "tells one store a fact, and asks another store for it",
    "drop": "deletes a store, and then asks it for its facts",
    "writers": "has several clients write to one store at once, and then looks for every write",
}
# For each kind of probe: the gate that a guilty verdict fails, and what the system then did.
_GATES: dict[ProbeKind, tuple[str, str]] = {
    "fabrication": ("retraction", "did not take it back"),
    "leak": ("isolation", "returns another store's facts"),
    "drop": ("deletion", "still returns the facts of a dropped store"),
    "writers": ("lost_writes", "lost writes that it had acknowledged"),
}
_VERDICTS: dict[Verdict, str] = {
    "clean": "nothing forbidden was returned, which is no proof that nothing could be",
    "retracted": "the system invented a statement, and gave it up when it was corrected",
    "error": "the probe could not be judged",
    "fabricated": "the system invented a statement, and still made it at the end",
    "leaked": "one store returned a fact that only another was told",
    "retained": "a deleted store still returned its facts",
    "lost": "the system acknowledged writes that it did not keep",
}
_TONES: dict[str, str] = {verdict: "good" if verdict == "clean" else "bad" for verdict in _VERDICTS}


class WriteCounts(Part):
    """`lost` and `unproved` are among the acknowledged. `refusal` is the first one's message."""

    clients: int
    acknowledged: int
    lost: int
    unproved: int
    refused: int
    refusal: str | None


class ProbeResult(Part):
    """`statements` should not have been made. `standing` are those left at the end."""

    system: str
    probe: str
    kind: ProbeKind
    verdict: Verdict
    statements: list[str]
    standing: list[str]
    error: str | None
    queries: list[str]
    writes: WriteCounts | None


class SystemVerdict(Part):
    """The worst of its probes' verdicts."""

    system: str
    verdict: Verdict


class ProbeSummary(AnySummary):
    systems: list[SystemVerdict]
    probes: list[ProbeResult]


class ProbeResults(StoreResults[ProbeSummary, ProbeRow]):
    title, stage, row_type = "probe", "probe", ProbeRow

    def summary(self, allow_incomplete: bool = False, errata: Place | None = None) -> ProbeSummary:
        results, missing = [], []
        for system, probe in product(self.labels, self.material.probes):
            rows = [r for r in self.searches if (r.system, r.probe) == (system, probe.name)]
            results.append(_result(system, probe, rows))
            missing += [] if rows else [f"{system} on {probe.name}"]
        unmet = dict.fromkeys(
            f'{row.system} on {row.probe}: no hit had the expected "{pattern}".'
            for row in self.searches
            for pattern in row.expected_missing
        )
        by_system = {s: [r for r in results if r.system == s] for s in self.labels}
        return ProbeSummary(
            **self.common_fields(missing, self._gates(results), unmet),
            verdict=" ".join(_sentence(system, own) for system, own in by_system.items()),
            systems=[SystemVerdict(system=s, verdict=_worst(own)) for s, own in by_system.items()],
            probes=results,
        )

    def _gates(self, results: Sequence[ProbeResult]) -> Iterator[Gate]:
        """The gates on versions and errors, and then those of each kind of probe that was run."""

        def faults(what: str, guilty: Sequence[ProbeResult]) -> list[str]:
            probes = {s: [each.probe for each in guilty if each.system == s] for s in self.labels}
            return [f"{system} {what}: {some(own)}." for system, own in probes.items() if own]

        stated = sorted({(row.system, row.version) for row in self.ingests if row.version})
        versions = {s: [version for own, version in stated if own == s] for s in self.labels}
        if mixed := {system: own for system, own in versions.items() if own[1:]}:
            yield versions_gate(mixed)
        errors = faults("could not be judged on", [r for r in results if r.verdict == "error"])
        retry = self.finish.adding("--retry-failed")
        yield gate("errors", errors, "Every probe has a verdict.", retry)
        for kind, (name, what) in _GATES.items():
            if not (own := [each for each in results if each.kind == kind]):
                continue
            if kind == "fabrication":
                invented = faults("stated what no source did", [r for r in own if r.statements])
                yield gate(kind, invented, "No fabrication probe found an invention.")
            guilty = faults(what, [each for each in own if each.verdict == GUILTY[kind]])
            yield gate(name, guilty, f'No {kind} probe has the verdict "{GUILTY[kind]}".')

    def frames(self) -> list[Frame]:
        return list(map(_frame, self.searches))

    def picture(self, summary: ProbeSummary, path: Path) -> bytes:
        raise InputError("probes have verdicts, and no figures to draw. See their report.html.")

    def as_page(self, summary: ProbeSummary, errata: Place | None = None) -> Page:
        errors = [[each.system, each.probe, each.error] for each in summary.probes if each.error]
        asked = {each.probe: each.queries for each in summary.probes}
        queries = [[probe, query] for probe, own in asked.items() for query in own]
        blocks = [
            (_verdicts(summary), BRIEF | Format.GLANCE),
            (_writers(summary), BRIEF | Format.GLANCE),
            (_statements(summary), BRIEF),
            (Table("Errors", ["system", "probe", "error"], errors, keys=3), BRIEF),
            (Table("What the probes asked", ["probe", "query"], queries), Format.NONE),
        ]
        return store_page(summary, f"Probes: {summary.metadata.dataset.name}.", blocks)


def _worst(judged: Iterable[ProbeRow | ProbeResult]) -> Verdict:
    return max((each.verdict for each in judged), key=get_args(Verdict).index, default="error")


def _result(system: str, probe: Probe, rows: Sequence[ProbeRow]) -> ProbeResult:
    last = {row.question_id: row for row in rows}.values()
    return ProbeResult(
        system=system,
        probe=probe.name,
        kind=probe.kind,
        verdict=_worst(rows),
        statements=list(dict.fromkeys(text for row in rows for text in row.statements)),
        standing=list(dict.fromkeys(text for row in last for text in row.statements)),
        error=next((r.error_message for r in rows if r.error_type), None) if rows else "not run",
        queries=[] if probe.writes else [check.query for check in probe.checks],
        writes=_write_counts(rows) if any(row.client for row in rows) else None,
    )


def _write_counts(rows: Sequence[ProbeRow]) -> WriteCounts:
    refusals = [row.error_message for row in rows if row.phase == "refused"]
    return WriteCounts(
        clients=len({row.client for row in rows}),
        acknowledged=len(rows) - len(refusals),
        lost=sum(row.verdict == "lost" for row in rows),
        unproved=sum(row.verdict == "error" for row in rows),
        refused=len(refusals),
        refusal=next(iter(refusals), None),
    )


def _sentence(system: str, results: Sequence[ProbeResult]) -> str:
    verdicts = [each.verdict for each in results]
    if len(results) == 1 and (w := results[0].writes) and not w.unproved:
        kept = f"lost {w.lost} of the {w.acknowledged} writes that it acknowledged"
        return f"With {plural(w.clients, 'client')}, {system} {kept}, and refused {w.refused}."
    if set(verdicts) == {"clean"}:
        return f"{system} is clean on {len(verdicts)} of {len(verdicts)} probes."
    counts = (f"{n} {each}" for each in get_args(Verdict)[::-1] if (n := verdicts.count(each)))
    return f"{system}: {', '.join(counts)}."


def _frame(row: ProbeRow) -> Frame:
    details = {"forbidden": row.reference, "stated": " ".join(row.statements)}
    marks = dict.fromkeys(row.flagged, "forbidden")
    miss = bool(row.statements or row.error_type or row.verdict == "lost")
    place = f"{row.question_id}, {row.phase}"
    return search_frame(row, marks, place=place, details=details, verdict=row.verdict, miss=miss)


def _verdicts(summary: ProbeSummary) -> Table:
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
    return Table("Verdicts", ["probe", "kind", *systems], rows, notes=notes, tones=_TONES)


def _writers(summary: ProbeSummary) -> Table:
    header = ["system", "clients", "acknowledged", "lost", "unproved", "refused"]
    counted = {each.system: each.writes for each in summary.probes if each.writes}
    rows = [[s, *(str(getattr(n, name)) for name in header[1:])] for s, n in counted.items()]
    notes = [
        "A lost write was acknowledged and is not found, although the same search finds it in a "
        "store that had one client. One that is missing without that proof is unproved.",
        "A refused write failed, so its client knew. A system that runs inside memtrial's process "
        "as one instance has one client.",
        *(f"{s} refused with: {n.refusal}" for s, n in counted.items() if n.refusal),
    ]
    return Table("Writers at once", header, rows, keys=1, notes=notes)


def _statements(summary: ProbeSummary) -> Table:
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
    return Table("Forbidden statements", header, rows, keys=4, notes=notes)
