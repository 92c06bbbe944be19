"""What the summaries of `rank` and `probe` share."""

from collections.abc import Iterator, Sequence

from ..core.metadata import Metadata
from ..core.rows import IngestRow
from ..core.wording import some
from ..scoring.gates import versions_gate
from ..scoring.summary import Gate, Part, Spend


class StoreSummary(Part):
    """Its JSON is what `--json` prints. The figures are there even when a gate fails."""

    verified: bool
    verdict: str
    gates: list[Gate]
    warnings: list[str]
    # The model calls that the systems made, where they could be metered.
    spent: Spend
    metadata: Metadata

    @property
    def stamp(self) -> str:
        return "VERIFIED" if self.verified else "VERIFICATION FAILED"


def gate(name: str, faults: Sequence[str], if_none: str, remedy: str = "") -> Gate:
    detail = " ".join([*faults, remedy]).strip() if faults else if_none
    return Gate(name=name, passed=not faults, detail=detail)


def coverage_gate(missing: Sequence[str], resume: str) -> Gate:
    faults = [f"Rows are missing for {some(missing)}."] if missing else []
    return gate("coverage", faults, "Every expected row is there.", f"Run: {resume}")


def version_gates(ingests: Sequence[IngestRow]) -> list[Gate]:
    """A failed gate, if a system's version changed between its stores."""
    versions: dict[str, set[str]] = {}
    for row in ingests:
        versions.setdefault(row.system, set()).update(filter(None, [row.version]))
    mixed = {system: sorted(own) for system, own in versions.items() if len(own) > 1}
    return [versions_gate(mixed)] if mixed else []


def handicaps(ingests: Sequence[IngestRow]) -> Iterator[str]:
    yield from dict.fromkeys(f"{row.system}: {text}" for row in ingests for text in row.warnings)
