"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["PASS", "PARTIAL", "FAIL"]


@dataclass(frozen=True)
class Finding:
    """`name` is a step, or "warning" for a handicap, which passes."""

    name: str
    status: Status
    detail: str


@dataclass(frozen=True)
class Verdict:
    """What one step found. A warning names something that will cost score in a trial."""

    status: Status
    detail: str
    warnings: tuple[str, ...] = ()


def worst(findings: list[Finding]) -> Status:
    order: list[Status] = ["PASS", "PARTIAL", "FAIL"]
    return max((finding.status for finding in findings), key=order.index, default="PASS")
