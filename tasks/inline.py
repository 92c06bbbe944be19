"""Scoring imported rows without Prefect, whose start-up would be most of the wait."""

from ..trial.attempt.attempt import Attempt
from ..trial.attempt.lifecycle import finish
from .answer import answer
from .judge import judge


def score_inline(attempt: Attempt) -> None:
    """For an attempt that asks no model, and so has nothing to retry or to pay for."""
    for tier in attempt.checklist.all_tiers():
        if attempt.checklist.includes("answer", tier):
            answer(attempt, tier)
        judge(attempt, tier)
    finish(attempt)
