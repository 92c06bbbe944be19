"""Texts as unit vectors, from a local ONNX model or an OpenAI-compatible endpoint."""

import base64
from collections.abc import Callable, Sequence
from typing import Any, Literal

import httpx
import numpy as np
from numpy.typing import NDArray

from ....core.errors import CallFailed, OperatorError
from ....core.spec import PROVIDER_NAME, ModelSpec
from ....core.text import storable
from .. import look_up
from ..refusals import Refusal
from ..replies import dig, parse_json
from .local_model import load_local_model

Vectors = NDArray[np.float32]
Pooling = Literal["mean", "cls"]
TEXTS_PER_REQUEST = 64


def hosted(embedder: str) -> ModelSpec | None:
    """The model behind PROVIDER:MODEL. Any other name is that of a local model."""
    provider, _, name = embedder.partition(":")
    if not (name and PROVIDER_NAME.fullmatch(provider)):
        return None
    return ModelSpec.parse(embedder, "embedder")


def check_setup(embedder: str) -> None:
    """A local model is downloaded and loaded now, so that a wrong name stops the trial early."""
    if (model := hosted(embedder)) is None:
        if load_local_model(embedder).run("text").size == 1:
            raise OperatorError(f"{embedder} gives a score, not an embedding. Name another model.")
    elif model.provider == "anthropic":
        raise OperatorError(f"{embedder}: Anthropic has no embeddings. Name another provider.")
    else:
        look_up.check_setup(model)


class LocalEmbedder:
    def __init__(self, name: str, pooling: Pooling) -> None:
        self._model = load_local_model(name)
        self._pooling = pooling
        self.description = f"{name} (weights {self._model.sha256[:12]})"

    def embed(self, texts: Sequence[str]) -> Vectors:
        return _normalised([self._pool(self._model.run(storable(text))) for text in texts])

    def _pool(self, output: Vectors) -> Any:
        if output.ndim == 1:
            return output
        return output.mean(axis=0) if self._pooling == "mean" else output[0]

    def close(self) -> None:
        pass


class EndpointEmbedder:
    """`http` leads to the model's provider, and `retried` repeats a request that failed."""

    def __init__(
        self,
        model: ModelSpec,
        http: httpx.Client,
        retried: Callable[[Callable[[], Vectors]], Vectors],
    ) -> None:
        self.description = model.model
        self._model, self._http, self._retried = model, http, retried

    def embed(self, texts: Sequence[str]) -> Vectors:
        starts = range(0, len(texts), TEXTS_PER_REQUEST)
        return np.concatenate([self._batch(texts[at : at + TEXTS_PER_REQUEST]) for at in starts])

    def _batch(self, texts: Sequence[str]) -> Vectors:
        return self._retried(lambda: self._request([storable(text) or " " for text in texts]))

    def _request(self, texts: list[str]) -> Vectors:
        name = self._model.model
        body = {"model": self._model.name, "input": texts, "encoding_format": "base64"}
        response = self._http.post("embeddings", json=body)
        reply = parse_json(response.content)
        if not response.is_success or dig(reply, "error"):
            refusal = Refusal.read(response.status_code, response.content)
            raise refusal.failure(name, response.headers)
        try:
            rows = sorted(reply["data"], key=lambda row: row.get("index", 0))
            vectors = _normalised([_decoded(row["embedding"]) for row in rows])
        except (AttributeError, LookupError, TypeError, ValueError):
            vectors = None
        if vectors is None or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise CallFailed(f"{name}: the reply does not hold a vector for each text.", retry=True)
        return vectors

    def close(self) -> None:
        self._http.close()


def _decoded(embedding: Any) -> Any:
    """Some servers send numbers although base64 was asked for."""
    if isinstance(embedding, str):
        return np.frombuffer(base64.b64decode(embedding), dtype="<f4")
    return embedding


def _normalised(rows: list[Any]) -> Vectors:
    vectors = np.array(rows, dtype=np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors
