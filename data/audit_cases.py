"""Answers known to be wrong or right, for auditing a judge."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from ..core.context import MONTHS
from ..core.errors import InputError
from ..core.records import Question
from .datasets.locomo import LOCOMO, category_of
from .io.downloads import fetch, pinned
from .io.files import sha256_of
from .io.jsonfile import read_object

BUNDLED = "bundled"
# Both sets have its categories.
BENCHMARK = LOCOMO
KINDS = ("vague", "specific", "right")

PINS = {kind: pinned(f"wrong-{kind}.json") for kind in ("vague", "specific")}

_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_MONTH = "|".join(MONTHS)
_DAY_FIRST = re.compile(rf"\b(\d\d?) ({_MONTH}),? (\d{{4}})\b")
_MONTH_FIRST = re.compile(rf"\b({_MONTH}) (\d\d?),? (\d{{4}})\b")
_RANGE = re.compile(r"\d\s*(?:[-–,]|and|to|or)\s*\d\d?\b")
_UNIT = re.compile(r"(?!hundred|thousand|million|dozen|quarter|third|half)[a-z]*\.?")
_NO_ITEM = re.compile(r"[\d;:()\"]|\b(?:and|or|but|then|yes|no)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    """One answer. `conversation` is None where the questions are independent of each other."""

    kind: str
    question: Question
    answer: str
    conversation: str | None = None


@dataclass(frozen=True)
class Cases:
    name: str
    note: str
    cases: list[Case]


def load_cases(data: str | None) -> Cases:
    """The sets in the folder `data`; else the pinned ones; else, offline, the bundled set."""
    if data == BUNDLED:
        return _bundled("")
    if data is not None:
        return _published({kind: Path(data, pin.filename) for kind, pin in PINS.items()})
    try:
        paths = {kind: fetch(pin) for kind, pin in PINS.items()}
    except InputError as error:
        return _bundled(f" It stands in for the locomo-audit sets: {error}")
    return _published(paths)


def _bundled(reason: str) -> Cases:
    content = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    cases = [
        Case(kind, Question(str(n), row["question"], row["reference"], row["category"]), row[kind])
        for kind in KINDS
        for n, row in enumerate(content["questions"])
    ]
    note = "The bundled set is small, model-written and model-labelled."
    return Cases(BUNDLED, note + reason, cases)


def _published(paths: dict[str, Path]) -> Cases:
    cases = [case for kind, path in paths.items() for case in _read(kind, path)]
    for case in {case.question.id: case for case in cases}.values():
        said = f"Going by what was said in their conversations: {reword(case.question).rstrip('.')}"
        cases.append(Case("right", case.question, f"{said}.", case.conversation))
    note = "Right answers are the references, put in a sentence and reworded by rule."
    if any(sha256_of(path) != PINS[kind].sha256 for kind, path in paths.items()):
        return Cases("custom", f"These are not the pinned locomo-audit files. {note}", cases)
    credit = "Wrong answers by dial481/locomo-audit, questions from LoCoMo; both CC BY-NC 4.0."
    return Cases("locomo-audit", f"{credit} {note}", cases)


def _read(kind: str, path: Path) -> list[Case]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Fetch {PINS[kind].url} and save it there.")
    results = read_object(path).row("detailed_results")
    places: dict[str, str] = {}
    cases = []
    for conversation in results.fields:
        for row in results.rows(conversation):
            row.claim("question", id := row.id("question_id"), places)
            asked, reference, answer = (
                row.text(name, required=True)
                for name in ("question", "golden_answer", "generated_answer")
            )
            question = Question(id, asked, reference, category_of(row))
            cases.append(Case(kind, question, answer, conversation))
    if not cases:
        raise InputError(f"{path} holds no answers.")
    return cases


def reword(question: Question) -> str:
    """The reference in other words, where a rule can do that without changing its meaning."""
    text = question.reference.strip()
    if not _RANGE.search(text):
        if _DAY_FIRST.search(text):
            return _DAY_FIRST.sub(r"\2 \1, \3", text)
        if _MONTH_FIRST.search(text):
            return _MONTH_FIRST.sub(r"\2 \1 \3", text)
    if question.text.lower().startswith(("how many", "how long")):
        first, space, rest = text.partition(" ")
        for number, word in enumerate(_NUMBERS):
            if first.lower() in (word, str(number)) and _UNIT.fullmatch(rest):
                return (word if first.isdigit() else str(number)) + space + rest
    items = [item.strip() for item in text.rstrip(".").split(",")]
    # Two items may be a town and its country, and a long one may be a clause.
    is_list = len(items) > 2 and all(0 < len(item.split()) <= 3 for item in items)
    if is_list and not _NO_ITEM.search(text) and "order" not in question.text:
        return f"{', '.join(reversed(items[1:]))} and {items[0]}"
    return text
