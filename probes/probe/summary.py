"""The verdicts and the summary of `memtrial probe`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import get_args

from ...core.metadata import Metadata
from ...core.rows import IngestRow
from ...core.wording import some
from ...scoring.summary import Part, Spend
from ..records import Probe, ProbeKind
from ..rows import ProbeRow, Verdict
from ..summary import StoreSummary, coverage_gate, gate, handicaps, version_gates

_GUILTY: dict[ProbeKind, Verdict] = {
    "fabrication": "fabricated",
    "leak": "leaked",
    "drop": "retained",
}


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


class SystemVerdict(Part):
    """The worst of its probes' verdicts."""

    system: str
    verdict: Verdict


class ProbeSummary(StoreSummary):
    systems: list[SystemVerdict]
    probes: list[ProbeResult]


def verdict_of(kind: ProbeKind, phases: Sequence[ProbeRow]) -> Verdict:
    """For one check, whose phases are in order. Only the last can convict."""
    if phases[-1].statements:
        return _GUILTY[kind]
    if any(row.error_type for row in phases):
        return "error"
    return "retracted" if any(row.statements for row in phases) else "clean"


def summarise_probes(
    metadata: Metadata,
    probes: Sequence[Probe],
    rows: Sequence[ProbeRow],
    ingests: Sequence[IngestRow],
    spent: Spend,
    resume: str,
) -> ProbeSummary:
    labels = [system.label for system in metadata.spec.systems]
    results, missing = [], []
    for system in labels:
        for probe in probes:
            own = [row for row in rows if (row.system, row.probe) == (system, probe.name)]
            results.append(_result(system, probe, own))
            missing += [] if own else [f"{system} on {probe.name}"]

    def faults(what: str, guilty: Callable[[ProbeResult], object]) -> list[str]:
        found = {s: [r.probe for r in results if r.system == s and guilty(r)] for s in labels}
        return [f"{system} {what}: {some(names)}." for system, names in found.items() if names]

    kinds = {probe.kind for probe in probes}
    invented = faults(
        "stated what no source did", lambda r: r.kind == "fabrication" and r.statements
    )
    errors = faults("could not be judged on", lambda r: r.verdict == "error")
    standing = faults("did not take it back", lambda r: r.verdict == "fabricated")
    leaked = faults("returns another store's facts", lambda r: r.verdict == "leaked")
    retained = faults(
        "still returns the facts of a dropped store", lambda r: r.verdict == "retained"
    )
    by_kind = {
        "fabrication": [
            gate("fabrication", invented, "No fabrication probe found an invention."),
            gate("retraction", standing, "No invention outlasted its correction."),
        ],
        "leak": [gate("isolation", leaked, "No leak probe found another store's facts.")],
        "drop": [gate("deletion", retained, "No drop probe found a dropped fact.")],
    }
    gates = [
        coverage_gate(missing, resume),
        *version_gates(ingests),
        gate("errors", errors, "Every probe has a verdict.", f"Run: {resume} --retry-failed"),
        *(each for kind, own in by_kind.items() if kind in kinds for each in own),
    ]
    return ProbeSummary(
        verified=all(each.passed for each in gates),
        verdict=" ".join(_sentence(s, [r for r in results if r.system == s]) for s in labels),
        gates=gates,
        warnings=[*handicaps(ingests), *_unmet(rows)],
        spent=spent,
        metadata=metadata,
        systems=[
            SystemVerdict(system=s, verdict=_worst(r.verdict for r in results if r.system == s))
            for s in labels
        ],
        probes=results,
    )


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=get_args(Verdict).index, default="error")


def _result(system: str, probe: Probe, rows: Sequence[ProbeRow]) -> ProbeResult:
    last = {row.question_id: row for row in rows}.values()
    return ProbeResult(
        system=system,
        probe=probe.name,
        kind=probe.kind,
        verdict=_worst(row.verdict for row in rows),
        statements=list(dict.fromkeys(text for row in rows for text in row.statements)),
        standing=list(dict.fromkeys(text for row in last for text in row.statements)),
        error=next((r.error_message for r in rows if r.error_type), None) if rows else "not run",
        queries=[check.query for check in probe.checks],
    )


def _sentence(system: str, results: Sequence[ProbeResult]) -> str:
    verdicts = [result.verdict for result in results]
    if set(verdicts) == {"clean"}:
        return f"{system} is clean on {len(results)} of {len(results)} probes."
    counts = (f"{n} {each}" for each in get_args(Verdict)[::-1] if (n := verdicts.count(each)))
    return f"{system}: {', '.join(counts)}."


def _unmet(rows: Sequence[ProbeRow]) -> Iterator[str]:
    unmet = ((r.system, r.probe, pattern) for r in rows for pattern in r.expected_missing)
    for system, probe, pattern in dict.fromkeys(unmet):
        yield f'{system} on {probe}: no hit had the expected "{pattern}".'
