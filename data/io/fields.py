"""One record of a user's file: a JSON object or a table's row, which knows where it stands.

A row remembers which fields it was asked for, so that those that nothing read can be reported.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NoReturn

from ...core.errors import InputError, log
from ...core.remedy import Remedy
from ...core.text import for_terminal, some, storable

_REPEATED = object()
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
MAX_ID = 500
MOST_NAMED = 20


@dataclass(frozen=True, slots=True)
class Formatted:
    """A number or a date, and the text that its cell shows."""

    value: object
    shown: str


@lru_cache(maxsize=1024)
def field_name(written: str) -> str:
    """`Question ID`, `questionId` and `question-id` are all `question_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", written)
    return re.sub(r"[\W_]+", "_", words.casefold()).strip("_")


def quoted(value: object) -> str:
    """A value as a message shows it: short, on one line, and harmless to a terminal."""
    text = for_terminal(str(value)[:81])
    return f'"{text[:80]}…"' if len(text) > 80 else f'"{text}"'


@dataclass(slots=True)
class InputRow:
    """Each getter takes a field's name and then its other spellings. Nested objects are rows.

    `written` are the names as the file spells them. `read` are the fields that a getter has found,
    and `missed` the names of those that it has not.
    """

    place: str
    fields: dict[str, object]
    written: Sequence[str] = ()
    read: tuple[str, ...] = ()
    missed: tuple[tuple[str, ...], ...] = ()

    def put(self, written: str, value: object) -> None:
        # A repeated field is an error only if it is one that we read.
        name = field_name(written)
        self.fields[name] = _REPEATED if name in self.fields else value

    def error(self, *parts: str | Remedy) -> InputError:
        return InputError(f"{self.place}: ", *parts)

    def is_blank(self, name: str) -> bool:
        value = self.fields.get(name)
        if isinstance(value, InputRow):
            return not value.fields
        return not value.strip() if isinstance(value, str) else value in (None, [])

    def claim(self, kind: str, name: str, places: dict[str, str]) -> None:
        """Note in `places` that this row has the id `name`, which no other may have."""
        if name in places:
            raise self.error(
                f"the {kind} id {quoted(name)} is repeated (first at {places[name]}). "
                f"Give each {kind} an id of its own."
            )
        places[name] = self.place

    def has(self, *names: str) -> bool:
        return not self.fields.keys().isdisjoint(names)

    def filled(self, *names: str) -> str | None:
        """The first of the fields that holds something. It does not count as reading."""
        return next((n for n in names if n in self.fields and not self.is_blank(n)), None)

    def require(self, *names: str) -> None:
        if not self.has(*names):
            near = get_close_matches(names[0], list(self.fields)[:100], n=1, cutoff=0.85)
            hint = f" Is {quoted(near[0])} a misspelling?" if near else ""
            raise self.error(f'"{names[0]}" is missing.{hint}')

    def name_of(self, *names: str) -> str:
        """The name that a getter would find, or else an empty one. It does not count as reading."""
        return next(filter(self.fields.__contains__, names), "")

    def get(self, *names: str) -> object:
        for name in names:
            if name in self.fields:
                if self.fields[name] is _REPEATED:
                    raise self.error(f'"{name}" is given twice. Keep one.')
                self.read += (name,)
                return self.fields[name]
        self.missed += (names,)
        return None

    def text(self, *names: str, required: bool = False) -> str:
        """The text without outer space. Empty if the field is absent, null or blank."""
        text = self.as_text(self.get(*names), names[0])
        if required and not text:
            self._refuse_empty(names)
        return text

    def unformatted(self, *names: str) -> str:
        """The same as `text`, but a workbook's number or date in full, whatever its cell shows."""
        value = self.get(*names)
        return self.as_text(value.value if isinstance(value, Formatted) else value, names[0])

    def id(self, *names: str, default: str | None = None) -> str:
        text = self.text(*names).translate(_INVISIBLE).strip()
        if len(text) > MAX_ID:
            raise self.error(f'"{names[0]}" is longer than the limit of {MAX_ID} characters.')
        if not text and default is None:
            self._refuse_empty(names)
        return unicodedata.normalize("NFC", text or default or "")

    def number(self, *names: str) -> float | None:
        """Takes a decimal comma and a percent sign too, and reads true and false as 1 and 0."""
        text = self.unformatted(*names).lower()
        if not text or text in _TRUTH:
            return float(_TRUTH[text]) if text else None
        try:
            number = float(text.removesuffix("%").replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self.error(f'"{names[0]}" is {quoted(text)}, which is not a number.')
        return number / 100 if text.endswith("%") else number

    def score(self, *names: str) -> float | None:
        if (score := self.number(*names)) is not None and not 0 <= score <= 1:
            raise self.error(f'"{self.name_of(*names)}" is {score:g}. Scores run from 0 to 1.')
        return score

    def flag(self, *names: str) -> bool:
        text = self.unformatted(*names).lower()
        if text and text not in _TRUTH:
            raise self.error(f'"{names[0]}" is {quoted(text)}. Write true or false.')
        return _TRUTH.get(text, False)

    def items(self, *names: str) -> list[object]:
        """A list. Nothing is an empty one, and a single value is a list of one."""
        value = self.get(*names)
        return value if isinstance(value, list) else [] if value in (None, "") else [value]

    def texts(self, *names: str) -> list[str]:
        return [self.as_text(item, names[0]) for item in self.items(*names)]

    def answers(self, *names: str, required: bool = False) -> list[str]:
        """The accepted answers, from one text or a list. Without any, one that is empty."""
        answers = list(dict.fromkeys(filter(None, self.texts(*names))))
        if required and not answers:
            self._refuse_empty(names)
        return answers or [""]

    def row(self, name: str) -> "InputRow":
        """The object in a field."""
        self.require(name)
        if not isinstance(value := self.get(name), InputRow):
            raise self.error(f'"{name}" must be an object.')
        return value

    def rows(self, *names: str) -> list["InputRow"]:
        return self.as_rows(self.items(*names), names[0])

    def as_rows(self, value: object, name: str) -> list["InputRow"]:
        if not isinstance(value, list) or not all(isinstance(item, InputRow) for item in value):
            raise self.error(f'"{name}" must be a list of objects.')
        return value

    def as_text(self, value: object, name: str) -> str:
        if isinstance(value, str):
            return storable(value).replace("\r\n", "\n").strip()
        if isinstance(value, Formatted):
            return value.shown
        if isinstance(value, list | InputRow):
            kind = "a list" if isinstance(value, list) else "an object"
            raise self.error(f'"{name}" must be text or a number, not {kind}.')
        if isinstance(value, Decimal):
            # str() gives 1E-7 for 0.0000001. The bound keeps 1e-999999999 from being spelt out.
            is_small = -100 < value.adjusted() < 0
            return (f"{value:f}" if is_small else str(value)).removesuffix(".0")
        # Spreadsheets hold whole numbers as floats, and days as their midnight.
        if isinstance(value, float):
            return f"{value:.15g}"
        if isinstance(value, datetime) and value.time() == time():
            return value.date().isoformat()
        return "" if value is None else str(value)

    def _refuse_empty(self, names: tuple[str, ...]) -> NoReturn:
        self.require(*names)
        raise self.error(f'"{names[0]}" is empty.')


class Ignored:
    """Gathers the fields that nothing read, except those that match an `expected` pattern."""

    def __init__(self, *expected: str) -> None:
        self._expected = expected
        self._names: dict[str, None] = {}
        self._misspelt: InputError | None = None

    def note(self, value: object) -> None:
        """Go through the rows in a value, and those within them in fields that were read."""
        if isinstance(value, list):
            for item in value:
                self.note(item)
        elif isinstance(value, InputRow):
            for name, within in value.fields.items():
                if name in value.read:
                    self.note(within)
                elif not (_is_expected(name, self._expected) or value.is_blank(name)):
                    self._add(value, name)

    def report(self, source: object) -> None:
        """Refuse a misspelt field, and name the others in one warning."""
        if self._misspelt:
            raise self._misspelt
        if names := list(self._names):
            listed = some(names, MOST_NAMED)
            log.warning("%s: these columns or fields were ignored: %s.", source, listed)

    def _add(self, row: InputRow, name: str) -> None:
        spelt = next((each for each in row.written if field_name(each) == name), name)
        written = quoted(spelt) if name else "one without a name"
        self._names[written] = None
        if not self._misspelt and (meant := _meant(name, row.missed)):
            self._misspelt = row.error(
                f'{written} is not a field that memtrial reads. Did you mean "{meant}"? '
                "Correct it, or give it a name that is less alike."
            )


@lru_cache(maxsize=1024)
def _is_expected(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@lru_cache(maxsize=1024)
def _meant(name: str, missed: tuple[tuple[str, ...], ...]) -> str | None:
    """A missing name that is about one letter away. Short words are too often alike by chance."""
    alike = [n for names in missed for n in names if len(n) > 4 and abs(len(n) - len(name)) <= 1]
    return next(iter(get_close_matches(name, alike, n=1, cutoff=0.85)), None)
