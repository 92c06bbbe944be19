"""Turning what a search returned into a row.

The budget is enforced, the evidence is measured, and the memories that carry a date or that leak
from another conversation are counted.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, Literal

from ...adapters.memory.driver import Hits
from ...core.computing import Memo
from ...core.context import Context, fit
from ...core.records import Conversation, Memory, Question
from ...core.rows import RetrieveRow
from ...scoring.evidence import Evidence
from ..folder.folder import Unit
from .attempt import Attempt
from .blinding import Blinded
from .conversations import Leaks

# Dates are naive, and a store's clock may be in any time zone.
SLACK = timedelta(days=1)


class ContextRows:
    """Makes the rows of one conversation."""

    def __init__(self, attempt: Attempt, conversation: Conversation) -> None:
        self._computing = attempt.computing
        with self._computing:
            self.blinded, self._evidence = Blinded(conversation), Evidence(conversation)
            self._revealed = Memo(self.blinded.reveal)
            self._leaked = Memo(Leaks(conversation, attempt.conversations).is_foreign)
            self._dating = Memo(self._how_dated)
        self._dates = {session.date for session in conversation.sessions if session.date}
        years = "|".join({str(date.year) for date in self._dates})
        self._year = re.compile(rf"(?<!\d)(?:{years})(?!\d)")
        self._trial_began = attempt.metadata.created.replace(tzinfo=None)

    def note_listing(self, listing: list[Memory] | None) -> None:
        """Note all that the store holds for the searches that follow, if that is known."""
        with self._computing:
            self._listing = None if listing is None else self._revealed.map(listing)
        self._stored: dict[str, dict[str, Any]] = {}

    def rows(self, unit: Unit, results: Iterable[tuple[Question, Hits]]) -> dict[str, RetrieveRow]:
        rows = {}
        with self._computing:
            # Some systems return the same for every question.
            for returned, same in groupby(results, lambda result: result[1].memories):
                memories = self._revealed.map(returned)
                context = fit(memories, unit.budget)
                counts = self._counts(memories)
                for question, (_, seconds, over_top_k) in same:
                    row = context_row(unit, question, memories, context, self._evidence)
                    stored = self._stored_evidence(question)
                    rows[question.id] = replace(
                        row, retrieve_seconds=seconds, over_top_k=over_top_k, **stored, **counts
                    )
        return rows

    def _counts(self, memories: list[Memory]) -> dict[str, Any]:
        counts = {"memories_leaked": sum(self._leaked.map(memories))}
        if self._dates:
            dates = self._dating.map(memories)
            counts["memories_dated"] = len(dates) - dates.count("undated")
            counts["memories_dated_today"] = dates.count("today")
        return counts

    def _how_dated(self, memory: Memory) -> Literal["dated", "today", "undated"]:
        """A store may write the date into the text. "today" is any day that the trial ran."""
        if (date := memory.date) is None:
            return "dated" if self._year.search(memory.text) else "undated"
        recent = self._trial_began - SLACK <= date <= datetime.now() + SLACK
        return "today" if recent and all(abs(date - d) > SLACK for d in self._dates) else "dated"

    def _stored_evidence(self, question: Question) -> dict[str, Any]:
        if self._listing is not None and question.id not in self._stored:
            self._stored[question.id] = self._evidence.stored(question, self._listing)
        return self._stored.get(question.id, {})


def context_row(
    unit: Unit, question: Question, memories: Sequence[Memory], context: Context, evidence: Evidence
) -> RetrieveRow:
    """`context` is what `fit` made of `memories`, whose source ids are the dataset's own."""
    figures: dict[str, Any] = evidence.figures(question, memories, context)
    return RetrieveRow(
        **unit.whose(question.id),
        context=context.text,
        context_tokens=context.tokens,
        memories=context.delivered,
        memories_returned=len(memories),
        **figures,
    )
