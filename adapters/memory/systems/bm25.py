"""Keyword baselines: BM25 over turns, alone or helped by each turn's surroundings."""

from functools import cached_property
from typing import Any

import bm25s
import numpy as np
from numpy.typing import NDArray

from ....core.language.context import render
from ....core.language.words import terms
from ....core.records import Memory, Query
from .baselines import SHIPPED_LIMIT, TurnStore

Scores = NDArray[np.float64]
# What a turn gains from the turns one and two places away, and from its chat session's best turn.
NEIGHBOUR_SHARES = (0.4, 0.2)
SESSION_SHARE = 0.5


class BM25(TurnStore):
    """Indexes a turn as the reader sees it, so its date and speaker can match too."""

    def search(self, query: Query) -> list[Memory]:
        if not self.turns:
            return []
        order = np.argsort(-self.scores(query.text), kind="stable")
        return [self.turns[at] for at in order[: query.limit or SHIPPED_LIMIT].tolist()]

    def scores(self, text: str) -> Scores:
        """One score per turn."""
        known = [term for term in terms(text) if term in self._index.vocab_dict]
        if not known:
            return np.zeros(len(self.turns))
        return np.asarray(self._index.get_scores(known), dtype=np.float64)

    @cached_property
    def _index(self) -> Any:
        index = bm25s.BM25()
        # bm25s refuses a corpus without a single term.
        index.index([terms(render(turn)) or [" "] for turn in self.turns], show_progress=False)
        return index


class BM25Context(BM25):
    """An answer often shares no word with the question, but the turn that prompted it does."""

    def scores(self, text: str) -> Scores:
        return self.in_context(super().scores(text))

    def in_context(self, scores: Scores) -> Scores:
        best = np.zeros(self._sessions.max() + 1)
        np.maximum.at(best, self._sessions, scores)
        total: Scores = scores + SESSION_SHARE * best[self._sessions]
        for distance, share in enumerate(NEIGHBOUR_SHARES, 1):
            together = share * (self._sessions[distance:] == self._sessions[:-distance])
            total[distance:] += together * scores[:-distance]
            total[:-distance] += together * scores[distance:]
        return total

    @cached_property
    def _sessions(self) -> NDArray[np.intp]:
        """Each turn's chat session, as a number. Turn ids are `D<session>:<turn>`."""
        names = [turn.source_ids[0].partition(":")[0] for turn in self.turns]
        return np.unique(names, return_inverse=True)[1]
