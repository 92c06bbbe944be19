"""Models that turn text into vectors or scores, for searching.

An embedder is a local ONNX model or an OpenAI-compatible endpoint. A reranker is a local
cross-encoder, which reads the query and a memory together.
"""

import hashlib
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...core.context import render
from ...core.errors import CallFailed, OperatorError, needs_extra
from ...core.host import HostChanges
from ...core.records import Memory
from ...core.settings import redact, ssl_context
from ...core.spec.parts import PROVIDER_NAME, ModelSpec
from ...core.text import at_home, storable
from . import look_up
from .replies import Refusal

Vectors = NDArray[np.float32]
Pooling = Literal["mean", "cls"]
TEXTS_PER_REQUEST = 64
PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub")
MAX_TOKENS = 512
_loading = threading.Lock()


class LocalModel:
    """Runs one text at a time, so that a result never depends on what shared its batch."""

    def __init__(self, name: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        tokenizer = Tokenizer.from_file(_find(name, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        weights = _find(name, "onnx/model.onnx")
        with weights.open("rb") as file:
            self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        options = onnxruntime.SessionOptions()
        # Idle threads would otherwise spin, and take the cores from the rest of the trial.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]

    def run(self, text: str | tuple[str, str]) -> NDArray[np.float32]:
        """The model's first output for a text, or for a pair of texts."""
        encoding = self._tokenizer.encode(text)
        known = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        inputs = {name: np.array([known[name]], dtype=np.int64) for name in self._inputs}
        return np.asarray(self._session.run(None, inputs)[0][0], dtype=np.float32)


def load_local_model(name: str) -> LocalModel:
    """The model, downloaded if need be and loaded once per process."""
    with _loading:
        return _load(name)


@cache
def _load(name: str) -> LocalModel:
    if not all(map(find_spec, PACKAGES)):
        raise needs_extra(name, "local")
    from huggingface_hub import constants

    # ONNX Runtime and the Hub's downloader read these variables once, as they start, and have no
    # other switch that comes in time. The Hub's client keeps its own copy of the second.
    was_disabled, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        with HostChanges({"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}):
            model = LocalModel(name)
        model.run("A first text shows whether the model takes what we have to give.")
    except Exception as error:
        reason = " ".join(redact(f"{type(error).__name__}: {error}").split())[:300].rstrip(".")
        raise OperatorError(
            f"{name} could not be loaded: {reason}. Name a folder or a Hugging Face model "
            "that has tokenizer.json and onnx/model.onnx."
        ) from None
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled
    return model


def _find(name: str, file: str) -> Path:
    folder = at_home(name)
    if folder.is_dir():
        return folder / file if (folder / file).is_file() else folder / Path(file).name
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cached copy first: it needs no network, and does not change in the middle of a trial.
    cached = try_to_load_from_cache(name, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))


def hosted_model(embedder: str) -> ModelSpec | None:
    """The model behind PROVIDER:MODEL. Any other name is that of a local model."""
    provider, _, name = embedder.partition(":")
    if not (name and PROVIDER_NAME.fullmatch(provider)):
        return None
    return ModelSpec.parse(embedder, "embedder")


def check_embedder(embedder: str) -> None:
    """A local model is downloaded and loaded now, so that a wrong name stops the trial early."""
    if (model := hosted_model(embedder)) is None:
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


class EndpointEmbedder:
    """`address` is the meter's for the model, and `retried` repeats a request that failed."""

    def __init__(
        self, model: ModelSpec, address: str, retried: Callable[[Callable[[], Vectors]], Vectors]
    ) -> None:
        import openai

        self.description = model.model
        self._model, self._retried = model, retried
        http = openai.DefaultHttpxClient(verify=ssl_context(), trust_env=False)
        # The meter has the real key, and the harness has its own, shorter timeouts.
        self._sdk = openai.OpenAI(
            api_key="any", base_url=address, max_retries=0, timeout=3600, http_client=http
        )

    def embed(self, texts: Sequence[str]) -> Vectors:
        texts = [storable(text) or " " for text in texts]
        starts = range(0, len(texts), TEXTS_PER_REQUEST)
        chunks = (texts[at : at + TEXTS_PER_REQUEST] for at in starts)
        return np.concatenate([self._retried(partial(self._request, chunk)) for chunk in chunks])

    def _request(self, texts: list[str]) -> Vectors:
        import openai

        name = self._model.model
        try:
            rows = self._sdk.embeddings.create(model=self._model.name, input=texts).data
            vectors = _normalised(
                [row.embedding for row in sorted(rows, key=lambda r: r.index or 0)]
            )
        except openai.APIStatusError as error:
            raise Refusal.of(error.response).failure(name) from None
        except (AttributeError, TypeError, ValueError):
            vectors = None
        if vectors is None or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise CallFailed(f"{name}: the reply does not hold a vector for each text.", retry=True)
        return vectors

    def close(self) -> None:
        self._sdk.close()


def _normalised(rows: list[Any]) -> Vectors:
    vectors = np.array(rows, dtype=np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors


def check_reranker(model: str) -> None:
    """Download and load the model now, so that a wrong name stops the trial before it starts."""
    if load_local_model(model).run(("query", "memory")).shape != (1,):
        raise OperatorError(
            f"{model} is not a cross-encoder: it gives no single score for a pair of texts. "
            "Name one such as cross-encoder/ms-marco-MiniLM-L6-v2."
        )


def reranked(model: str, query: str, memories: Sequence[Memory]) -> list[Memory]:
    """The same memories, best first. Ties keep the system's order."""
    encoder, query = load_local_model(model), storable(query)
    return sorted(memories, key=lambda memory: -encoder.run((query, render(memory))).item())
