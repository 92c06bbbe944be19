"""The embedding baseline: turns ranked by their cosine similarity to the question."""

import base64
import json
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from ....core.language.context import as_memories, render
from ....core.records import ChatSession
from ...models.encoders import embeddings
from ...models.encoders.embeddings import EndpointEmbedder, LocalEmbedder, Pooling, Vectors
from ..contract import About, Options, SearchOnly
from ..kit.http import connect
from ..kit.splitting import split_text
from .bm25 import BM25, Scores

# About the 256 tokens that small embedding models are trained on.
PIECE_CHARACTERS = 1000


class DenseOptions(Options):
    # A prefix usually ends in a space.
    model_config = ConfigDict(str_strip_whitespace=False)

    embedder: str = Field("Xenova/all-MiniLM-L6-v2", min_length=1)
    pooling: Pooling = "mean"
    query_prefix: SearchOnly[str] = ""
    turn_prefix: str = ""


class Dense(BM25):
    """A long turn is embedded in pieces, and scores as its best piece."""

    Options = DenseOptions
    instant = False

    @classmethod
    def check_setup(cls, options: DenseOptions) -> None:
        embeddings.check_setup(options.embedder)

    @classmethod
    def inner_models(cls, options: DenseOptions) -> tuple[str, ...]:
        return (options.embedder,) if embeddings.hosted(options.embedder) else ()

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

    def drop(self) -> None:
        (self.store.path / "vectors.jsonl").unlink(missing_ok=True)
        super().drop()

    def close(self) -> None:
        if "_embedder" in vars(self):
            self._embedder.close()

    @cached_property
    def _embedder(self) -> LocalEmbedder | EndpointEmbedder:
        options = self.store.options
        if model := embeddings.hosted(options.embedder):
            http = connect(base_url=self.store.meter.route(model.model))
            return EndpointEmbedder(model, http, self.store.retried)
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
