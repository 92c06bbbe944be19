"""A text model run on this machine by ONNX Runtime, from a folder or the Hugging Face Hub."""

import hashlib
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ....core.errors import OperatorError, needs_extra
from ....core.settings import redact, switch_telemetry_off
from ....core.text import at_home

PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub")
MAX_TOKENS = 512
_loading = threading.Lock()


class LocalModel:
    """Runs one text at a time, so that a result never depends on what shared its batch."""

    def __init__(self, name: str) -> None:
        # ONNX Runtime reports to its maker unless this is set before it is imported.
        switch_telemetry_off()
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
    try:
        model = LocalModel(name)
        model.run("A first text shows whether the model takes what we have to give.")
    except Exception as error:
        reason = " ".join(redact(f"{type(error).__name__}: {error}").split())[:300].rstrip(".")
        raise OperatorError(
            f"{name} could not be loaded: {reason}. Name a folder or a Hugging Face model "
            "that has tokenizer.json and onnx/model.onnx."
        ) from None
    return model


def _find(name: str, file: str) -> Path:
    folder = at_home(name)
    if folder.is_dir():
        return folder / file if (folder / file).is_file() else folder / Path(file).name
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cached copy first: it needs no network, and does not change in the middle of a trial.
    cached = try_to_load_from_cache(name, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
