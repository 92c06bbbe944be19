"""The protocols: which questions count, the prompts, and the metric for each category."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .verdict import CORRECTNESS, REFUSAL, Labels


@dataclass(frozen=True)
class Sampling:
    """What a protocol sends to a reader or judge. `model` is the one that upstream used."""

    temperature: float | None = 0.0
    max_tokens: int | None = None
    model: str | None = None


@dataclass(frozen=True)
class Definition:
    """`prompts` maps a prompt's name to a file in prompts/, or to a key of `data.upstream.PROMPTS`.

    The names are reader, judge, refusal_judge, and `judge.CATEGORY` for a category's own judge.
    """

    summary: str
    prompts: Mapping[str, str]
    metric: str = "judge"
    metrics: Mapping[str, str] = field(default_factory=dict)
    counts_unanswerable: bool = True
    labels: Labels = CORRECTNESS
    refusal_labels: Labels = REFUSAL
    reader: Sampling = Sampling()
    judge: Sampling = Sampling()
    # The reader's answer is what follows the last occurrence of this.
    answer_marker: str | None = None
    departures: tuple[str, ...] = ()
    # Definitions that take this one's place on a dataset format.
    variants: Mapping[str, "Definition"] = field(default_factory=dict)


_OWN = {"reader": "reader.jinja", "judge": "strict.jinja", "refusal_judge": "refusal.jinja"}

PROTOCOLS: dict[str, Definition] = {
    "strict": Definition(
        "A judge that wants the reference's fact, as precisely as the reference gives it.", _OWN
    ),
    "permissive": Definition(
        "A judge that accepts the gist of the reference.", _OWN | {"judge": "permissive.jinja"}
    ),
    "mixed": Definition(
        "The official F1 for single-hop questions, and the strict judge for the rest.",
        _OWN,
        metrics={"single_hop": "f1"},
    ),
    "locomo": Definition(
        "The official LoCoMo scorer alone: F1, and two fixed phrases for adversarial questions.",
        _OWN,
        metric="f1",
        departures=(
            "The reader's prompt is memtrial's own and the same for every category. Upstream adds "
            "a hint to temporal questions and asks adversarial ones as a choice of two.",
            "Scores are not rounded. Upstream rounds each to three decimals.",
            "Ranks leave out adversarial questions. Upstream's figure is the one called overall.",
        ),
    ),
}
