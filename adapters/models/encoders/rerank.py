"""Reordering what a system found with a cross-encoder, which reads query and memory together."""

from collections.abc import Sequence

from ....core.errors import OperatorError
from ....core.language.context import render
from ....core.records import Memory
from ....core.text import storable
from .local_model import load_local_model


def check_setup(model: str) -> None:
    """Download and load the model now, so that a wrong name stops the trial before it starts."""
    if load_local_model(model).run(("query", "memory")).shape != (1,):
        raise OperatorError(
            f"{model} is not a cross-encoder: it gives no single score for a pair of texts. "
            "Name one such as cross-encoder/ms-marco-MiniLM-L6-v2."
        )


def rerank(model: str, query: str, memories: Sequence[Memory]) -> list[Memory]:
    """The same memories, best first. Ties keep the system's order."""
    encoder, query = load_local_model(model), storable(query)
    return sorted(memories, key=lambda memory: -encoder.run((query, render(memory))).item())
