"""The protocols as they are defined: which questions count, the graders, and the prompts.

A prompt is a Jinja template, or a published one. That is read from the syntax tree of a pinned
file, and nothing in it is executed.
"""

import ast
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from string import ascii_uppercase

from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import BaseModel

from ...core.context import MONTHS, spell_date
from ...core.digest import digest
from ...core.errors import InputError, suggest
from ...core.records import Prompt
from ...core.settings import variable
from ...core.text import at_home, bundled
from ...data.io.downloads import Pin, fetch, pinned
from ...data.io.files import sha256_of

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DATED = re.compile(rf"\[(\d\d?) ({'|'.join(MONTHS)}) (\d{{1,4}})( \d\d:\d\d)?\]")
# For each role, the variables that a template must use, and the others that it may.
_VARIABLES = {
    "reader": (("question", "context"), ("date", "last_date", "speakers")),
    "closed_book": (("question",), ("date",)),
    "judge": (("prediction",), ("question", "reference", "category", "date", "rubric")),
}
_TAG = re.compile(r"<(?=[\s/]*(?:question|reference|answer|memories)\b)", re.IGNORECASE)
_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
# Keeps quoted text from closing the tag around it and going on as if it were the prompt.
_JINJA.filters["sealed"] = lambda text: _TAG.sub("&lt;", text)


class Sampling(BaseModel, frozen=True, extra="forbid"):
    """A reader's or judge's token cap, and the model that upstream used. All use temperature 0."""

    max_tokens: int | None = None
    model: str | None = None


class Definition(BaseModel, frozen=True, extra="forbid"):
    """`prompts` maps a prompt's name to a file in prompts/, or to a published prompt.

    The names are reader, judge, refusal_judge, and `judge.CATEGORY` for a category's own judge.
    A grader may ask for others.
    """

    summary: str
    prompts: dict[str, str]
    # The name of the grader, and of those for single categories.
    metric: str = "judge"
    metrics: dict[str, str] = {}
    # The graders that the judge's prompts are written for.
    prompted: tuple[str, ...] = ("judge",)
    # What a question's choices are lettered with.
    letters: str = ascii_uppercase
    counts_unanswerable: bool = True
    # The judges reply with those words, and not with CORRECT or REFUSAL.
    says_yes_or_no: bool = False
    reader: Sampling = Sampling()
    judge: Sampling = Sampling()
    # The judge's token cap leaves room for the verdict, and is meant to cut what follows.
    verdict_comes_first: bool = False
    # The reader's answer is what follows the last occurrence of this.
    answer_marker: str | None = None
    # F1 and BLEU-1 are LoCoMo's, whatever the benchmark.
    has_locomo_formulas: bool = False
    # Each is a sentence, or a list of them.
    departures: tuple[str | tuple[str, ...], ...] = ()
    # Choices are read by PersonaMem's own rule, which takes the article "a" for a choice.
    has_letter_rule: bool = False
    # The published protocol whose scorer this one corrects.
    corrects: str | None = None
    # Definitions that take this one's place on a dataset format.
    variants: dict[str, "Definition"] = {}


TABLE = bundled("scoring/protocols/protocols.yaml")
PROTOCOLS = {name: Definition(**fields) for name, fields in TABLE["protocols"].items()}


@dataclass(frozen=True, slots=True)
class Slots:
    """What a prompt is filled with. A reader's has no reference; a judge's has no context."""

    question: str
    context: str = ""
    date: datetime | None = None
    last_date: datetime | None = None
    speakers: tuple[str, ...] = ()
    reference: str = ""
    prediction: str = ""
    category: str = ""
    rubric: tuple[str, ...] = ()


Render = Callable[[Slots], Prompt]


class Template:
    """A prompt in Jinja, ours or the user's. It is checked before anything is spent."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
        required, optional = _VARIABLES.get(name, _VARIABLES["judge"])
        self._variables = required + optional
        try:
            used = meta.find_undeclared_variables(_JINJA.parse(text))
            self._template = _JINJA.from_string(text)
        except TemplateSyntaxError as error:
            raise InputError(f"prompts.{name}, line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError):
            raise InputError(f"prompts.{name}: the template is nested too deeply.") from None
        for slot in sorted(used.difference(self._variables)):
            hint = suggest(slot, self._variables) or f" Known: {', '.join(self._variables)}."
            raise InputError(f'prompts.{name}: unknown variable "{slot}".{hint}')
        for slot in required:
            if slot not in used:
                raise InputError(f"prompts.{name}: the template must use {{{{ {slot} }}}}.")
        day = datetime(2024, 1, 1)
        self._render(Slots("Who?", "Ann: I did.", day, day, ("Ann", "Ben"), "Ann", "Ben", "any"))

    def load(self) -> Render:
        return self._render

    def _render(self, slots: Slots) -> Prompt:
        values = {name: getattr(slots, name) for name in self._variables}
        for name in values.keys() & {"date", "last_date"}:
            values[name] = spell_date(values[name]) if values[name] else ""
        try:
            return Prompt(self._template.render(values))
        except Exception as error:  # A template can raise whatever its expressions can.
            raise InputError(f"prompts.{self.name}: could not be filled in: {error}.") from None


@dataclass(frozen=True)
class Upstream:
    """A published prompt: a template, perhaps after a system message.

    `holders` names their variables, and which string assigned to each is meant, in source order.
    `tags` gives the slot for each <name> in the template. Without them, `fill` is one of `_FILLS`.
    """

    pin: Pin
    holders: Mapping[str, int]
    tags: Mapping[str, str] | None = None
    fill: str = "formatted"
    json: bool = False

    @property
    def digest(self) -> str:
        return digest(self.pin.sha256, tuple(self.holders.items()))

    def load(self) -> Render:
        tree = ast.parse(_locate(self.pin).read_bytes())
        *first, template = (_assigned(tree, *holder) for holder in self.holders.items())
        system = first[0] if first else None
        fill = partial(_tagged, self.tags) if self.tags else _FILLS[self.fill]
        return lambda slots: Prompt(fill(template, slots), system, json=self.json)


def _locate(pin: Pin) -> Path:
    if named := variable("MEMTRIAL_PROMPTS_DIR"):
        place = at_home(named)
        if not place.exists():
            raise InputError(f"MEMTRIAL_PROMPTS_DIR names {place}, which does not exist.")
        if (place / pin.filename).is_file():
            return fetch(pin, place / pin.filename)
        # Also under upstream's own name, at any depth, so that a clone of the repository works.
        for path in [place] if place.is_file() else place.rglob(pin.url.rpartition("/")[2]):
            if path.is_file() and sha256_of(path) == pin.sha256:
                return path
    try:
        return fetch(pin)
    except InputError as error:
        raise InputError(f"{error} A folder named in MEMTRIAL_PROMPTS_DIR works too.") from None


def _assigned(tree: ast.Module, name: str, index: int) -> str:
    strings = sorted(
        (node.lineno, text)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        and any(isinstance(target, ast.Name) and target.id == name for target in node.targets)
        and (text := _text_of(node.value)) is not None
    )
    return strings[index][1]


def _text_of(node: ast.expr) -> str | None:
    """A string, or a chat message's content. An f-string's {name} becomes the slot <name>."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Dict(keys=[_, ast.Constant(value="content")], values=[_, content]):
            return _text_of(content)
        case ast.JoinedStr(values=pieces):
            return "".join(
                f"<{ast.unparse(each.value)}>"
                if isinstance(each, ast.FormattedValue)
                else _text_of(each) or ""
                for each in pieces
            )
    return None


def _tagged(tags: Mapping[str, str], template: str, slots: Slots) -> str:
    """Fill each <name> in one pass, so that a tag in an answer stays text."""
    return re.sub(f"<({'|'.join(tags)})>", lambda tag: getattr(slots, tags[tag[1]]), template)


def _formatted(template: str, slots: Slots) -> str:
    """Fill a format string. Each upstream has its own names for the slots, or only an order."""
    names = {"question": slots.question, "context": slots.context}
    names |= dict.fromkeys(("answer", "gold_answer", "reference_answer"), slots.reference)
    names |= dict.fromkeys(("response", "generated_answer"), slots.prediction)
    names["key_memory_points"] = "\n".join(slots.rubric)
    return template.format(slots.question, slots.reference, slots.prediction, **names)


def _mem0_reader(template: str, slots: Slots) -> str:
    values = {
        "speaker_1_user_id": " and ".join(slots.speakers) or "(all)",
        "speaker_1_memories": slots.context or "[]",
        "speaker_2_user_id": "(none)",
        "speaker_2_memories": "[]",
        "question": slots.question,
    }
    return re.sub(r"\{\{\s*(\w+)\s*\}\}", lambda slot: values[slot[1]], template)


def _mem0_2026_reader(template: str, slots: Slots) -> str:
    return template.format(
        memories="\n".join(sorted(slots.context.split("\n"), key=_date_of)) or "(none)",
        question=slots.question,
        reference_date=_day(slots.last_date or slots.date),
        question_date=_day(slots.date or slots.last_date),
    )


def _mem0_2026_judge(template: str, slots: Slots) -> str:
    if slots.category == "open_domain":
        slots = replace(slots, reference=slots.reference.partition(";")[0].strip())
    plain = template.format(evidence_section="", evidence_rule="", evidence_wrong_clause="")
    return _formatted(plain, slots)


def _longmemeval_reader(template: str, slots: Slots) -> str:
    date = slots.date or slots.last_date
    today = f"{date:%Y/%m/%d} ({_WEEKDAYS[date.weekday()][:3]}) {date:%H:%M}" if date else "unknown"
    return template.format(slots.context, today, slots.question)


def _day(date: datetime | None) -> str:
    if date is None:
        return "an unknown date"
    return f"{_WEEKDAYS[date.weekday()]}, {MONTHS[date.month - 1]} {date.day:02}, {date.year}"


def _date_of(line: str) -> tuple[int, int, int, str]:
    if date := _DATED.match(line):
        return int(date[3]), MONTHS.index(date[2]), int(date[1]), date[4] or ""
    return 0, 0, 0, ""


_FILLS = {
    "formatted": _formatted,
    "mem0_reader": _mem0_reader,
    "mem0_2026_reader": _mem0_2026_reader,
    "mem0_2026_judge": _mem0_2026_judge,
    "longmemeval_reader": _longmemeval_reader,
}
PROMPTS = {
    name: Upstream(pinned(fields.pop("file")), **fields)
    for name, fields in TABLE["published"].items()
}
