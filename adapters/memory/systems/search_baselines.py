"""Baselines that rank turns: by keywords, by embeddings, or by both.

They are apart from `baselines`, which set-up imports, because bm25s is slow to import.
"""

import base64
import json
from dataclasses import replace
from functools import cached_property
from typing import Any

import bm25s
import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from ....core.context import as_memories, render
from ....core.records import ChatSession, Memory, Query
from ....core.words import terms
from ...models.encoders import (
    EndpointEmbedder,
    LocalEmbedder,
    Pooling,
    Vectors,
    check_embedder,
    hosted_model,
)
from ..contract import About, Options, SearchOnly
from ..kit.splitting import split_text
from .baselines import SHIPPED_LIMIT, TurnStore

Scores = NDArray[np.float64]
# What a turn gains from the turns one and two places away, and from its chat session's best turn.
NEIGHBOUR_SHARES = (0.4, 0.2)
SESSION_SHARE = 0.5
# About the 256 tokens that small embedding models are trained on.
PIECE_CHARACTERS = 1000


class BM25(TurnStore):
    """Keyword search over turns as the reader sees them, so a date or a speaker can match too."""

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
    """BM25 helped by each turn's surroundings.

    An answer often shares no word with the question, but the turn that prompted it does.
    """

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


class DenseOptions(Options):
    # A prefix usually ends in a space.
    model_config = ConfigDict(str_strip_whitespace=False)

    embedder: str = Field("Xenova/all-MiniLM-L6-v2", min_length=1)
    pooling: Pooling = "mean"
    query_prefix: SearchOnly[str] = ""
    turn_prefix: str = ""


class Dense(BM25):
    """Cosine similarity. A long turn is embedded in pieces, and scores as its best piece."""

    Options = DenseOptions
    instant = False

    @classmethod
    def check_setup(cls, options: DenseOptions) -> None:
        check_embedder(options.embedder)

    @classmethod
    def inner_models(cls, options: DenseOptions) -> tuple[str, ...]:
        return (options.embedder,) if hosted_model(options.embedder) else ()

    def add(self, session: ChatSession) -> None:
        pieces = [
            (turn.source_ids[0], render(replace(turn, text=piece)))
            for turn in as_memories([session])
            for piece in split_text(turn.text, PIECE_CHARACTERS)
        ]
        if not pieces:
            return
        prefix = self.store.options.turn_prefix
        vectors = self._embedder.embed([prefix + text for _, text in pieces])
        packed = base64.b64encode(vectors.astype("<f4").tobytes()).decode()
        with (self.store.path / "vectors.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps([[id for id, _ in pieces], packed]) + "\n")
        super().add(session)

    def scores(self, text: str) -> Scores:
        owners, vectors = self._pieces
        query = self._embedder.embed([self.store.options.query_prefix + text])[0]
        best = np.full(len(self.turns), -1.0)
        # Not `@`: BLAS threads spin after each product, on cores that the trial needs.
        np.maximum.at(best, owners, np.einsum("ij,j->i", vectors, query))
        return best

    def about(self) -> About:
        return replace(super().about(), mode=self._embedder.description)

    def close(self) -> None:
        if isinstance(embedder := vars(self).get("_embedder"), EndpointEmbedder):
            embedder.close()

    @cached_property
    def _embedder(self) -> LocalEmbedder | EndpointEmbedder:
        options = self.store.options
        if model := hosted_model(options.embedder):
            return EndpointEmbedder(model, self.store.meter.route(model.model), self.store.retried)
        return LocalEmbedder(options.embedder, options.pooling)

    @cached_property
    def _pieces(self) -> tuple[NDArray[np.intp], Vectors]:
        """For each piece, the place of its turn and its vector."""
        places = {turn.source_ids[0]: at for at, turn in enumerate(self.turns)}
        owners, vectors = [], []
        for line in (self.store.path / "vectors.jsonl").read_bytes().splitlines():
            ids, packed = json.loads(line)
            owners += [places[id] for id in ids]
            vectors.append(np.frombuffer(base64.b64decode(packed), "<f4").reshape(len(ids), -1))
        return np.array(owners), np.concatenate(vectors)


class Hybrid(Dense, BM25Context):
    """Keywords and embeddings together, helped by each turn's surroundings."""

    def scores(self, text: str) -> Scores:
        keywords, meaning = BM25.scores(self, text), Dense.scores(self, text)
        return self.in_context(_standardised(keywords) + _standardised(meaning))


def _standardised(scores: Scores) -> Scores:
    """In standard deviations from the mean, so that two kinds of score can be added."""
    standardised: Scores = (scores - scores.mean()) / (scores.std() or 1)
    return standardised
