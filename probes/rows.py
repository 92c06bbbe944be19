"""The rows that `rank` and `probe` write."""

from dataclasses import dataclass, field
from typing import Literal

from ..core.rows import ErrorType

Verdict = Literal["clean", "retracted", "error", "fabricated", "leaked", "retained"]
Phase = Literal["stored", "consolidated", "corrected", "neighbour", "dropped"]


@dataclass(slots=True, kw_only=True)
class WriteRow:
    """One acknowledged fact. `seconds` is the wait from the last write until it was recalled.

    `replaced`: a store that rewrites kept only the newer fact. `unchecked`: its searches failed.
    """

    system: str
    fact_id: str
    fact: str
    outcome: Literal["visible", "lost", "replaced", "unchecked"]
    seconds: float | None = None


@dataclass(slots=True, kw_only=True)
class SearchRow:
    """One search. `hit_ids` names the facts that each hit cites, if it does."""

    system: str
    question_id: str
    question: str
    reference: str
    hits: list[str] = field(default_factory=list)
    hit_ids: list[str] = field(default_factory=list)
    seconds: float | None = None
    error_type: ErrorType | Literal["bad_pattern"] | None = None
    error_message: str | None = None


@dataclass(slots=True, kw_only=True)
class RankRow(SearchRow):
    """Ranks count from 1. None is a miss."""

    repeat: int
    rank: int | None = None
    stale_rank: int | None = None


@dataclass(slots=True, kw_only=True)
class ProbeRow(SearchRow):
    """One check in one phase. `statements` are the sentences that a forbidden pattern found, in
    the hits whose ranks are `flagged`. `verdict` is the check's, over all its phases."""

    probe: str
    phase: Phase
    statements: list[str] = field(default_factory=list)
    flagged: list[int] = field(default_factory=list)
    expected_missing: list[str] = field(default_factory=list)
    verdict: Verdict = "error"
