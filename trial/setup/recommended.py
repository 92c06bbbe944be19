"""Writing an adapter's recommendations into its entry, where they change what a trial is.

A report loads no adapter, and a resume must go on as the trial began.
"""

from collections.abc import Collection, Sequence
from typing import get_args

from ...adapters.memory.contract import System
from ...core.errors import InputError
from ...core.metadata import Recommendable
from ...core.rows import QuestionRow
from ...core.spec import Spec, SystemSpec
from ...data.speakers import ASSISTANT, PROMPT
from ..attempt.adapter import load_adapter

RECORDED: tuple[Recommendable, ...] = get_args(Recommendable)


def as_recorded(asked: SystemSpec, recorded: SystemSpec) -> SystemSpec:
    """An entry that is given again, with what it left open as the folder has it."""
    unset = (name for name in RECORDED if getattr(asked, name) is None)
    return asked.model_copy(update={name: getattr(recorded, name) for name in unset})


def with_recommendations(
    spec: Spec, begun: Collection[str], questions: Sequence[QuestionRow], files: Collection[str]
) -> Spec:
    """`begun` are the labels that the trial already has, and `files` the adapters it may load."""
    systems = tuple(
        system if system.given or system.label in begun else _filled_in(system, questions, files)
        for system in spec.systems
    )
    return spec.model_copy(update={"systems": systems})


def recommended_keys(asked: Spec, recorded: Spec) -> dict[str, list[Recommendable]]:
    """By label, the keys that were left open and have been filled in."""
    found = {
        one.label: [key for key in RECORDED if getattr(one, key) != getattr(other, key)]
        for one, other in zip(asked.systems, recorded.systems, strict=True)
    }
    return {label: keys for label, keys in found.items() if keys}


def with_own_reader(entry: SystemSpec, system: type[System]) -> SystemSpec:
    """The entry, with `own_reader` set if the system is to answer by itself."""
    answers = system.answers_itself() if entry.own_reader is None else entry.own_reader
    if not (system.answers_itself() if answers else system.can_search()):
        method = "answer(query)" if answers else "search(query)"
        raise InputError(f"{entry.label} has no {method}. Leave own_reader out of its entry.")
    if not answers:
        return entry
    if entry.rerank or entry.stores == "per-speaker":
        raise InputError(
            f"{entry.label} answers by itself, so it has one store and nothing to rerank. Leave "
            "stores and rerank out of its entry, or set own_reader: false."
        )
    return entry.model_copy(update={"own_reader": True})


def _filled_in(
    entry: SystemSpec, questions: Sequence[QuestionRow], files: Collection[str]
) -> SystemSpec:
    system = load_adapter(entry, files, afresh=True).system
    entry = with_own_reader(entry, system)
    if entry.own_reader:
        _require_no_choices(entry, questions)
    elif entry.stores is None and system.stores == "per-speaker" and _between_people(questions):
        return entry.model_copy(update={"stores": "per-speaker"})
    return entry


def _require_no_choices(entry: SystemSpec, questions: Sequence[QuestionRow]) -> None:
    if any(question.choices for question in questions):
        raise InputError(
            f"{entry.label} answers by itself, but these questions have choices, which no system "
            "may see. Set own_reader: false in its entry to measure its search."
        )


def _between_people(questions: Sequence[QuestionRow]) -> bool:
    """Whether any conversation has two speakers who are neither an assistant nor its prompt."""
    others = {*ASSISTANT, *PROMPT}
    return any(sum(name.lower() not in others for name in row.speakers) > 1 for row in questions)
