"""One record of a user's file: a JSON object or a table's row, which knows where it stands."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from difflib import get_close_matches
from functools import lru_cache

from ...core.errors import InputError
from ...core.text import storable
from .cells import Formatted

# The fields that a row was asked for, each with the names that it may go by.
Asked = frozenset[tuple[str, ...]]
_REPEATED = object()
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
MAX_ID = 500


@lru_cache(maxsize=1024)
def field_name(written: str) -> str:
    """`Question ID`, `questionId` and `question-id` are all `question_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", written)
    return re.sub(r"[\W_]+", "_", words.casefold()).strip("_")


def quoted(value: object) -> str:
    """A value as a message shows it: short, on one line, and harmless to a terminal."""
    text = "".join(each if each.isprintable() else " " for each in str(value)[:81])
    return f'"{text[:80]}…"' if len(text) > 80 else f'"{text}"'


@lru_cache(maxsize=1024)
def _also(asked: Asked, names: tuple[str, ...]) -> Asked:
    """Cached so that the rows of a large file share their sets."""
    return asked | {names}


@dataclass(slots=True)
class Row:
    """Each getter takes a field's name and then its other spellings. Nested objects are rows.

    `written` are the names as the file spells them. A `short` row has fewer cells than its header.
    """

    place: str
    fields: dict[str, object]
    written: Sequence[str] = ()
    short: bool = False
    asked: Asked = frozenset()

    def put(self, written: str, value: object) -> None:
        # A repeated field is an error only if it is one that we read.
        name = field_name(written)
        self.fields[name] = _REPEATED if name in self.fields else value

    def error(self, message: str) -> InputError:
        if self.short:
            message += (
                " The row has fewer cells than the header. "
                "Put text that spans lines in double quotes."
            )
        return InputError(f"{self.place}: {message}")

    def as_written(self, name: str) -> str:
        return next((each for each in self.written if field_name(each) == name), name)

    def is_blank(self, name: str) -> bool:
        value = self.fields.get(name)
        if isinstance(value, Row):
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
        return any(name in self.fields for name in names)

    def require(self, *names: str) -> None:
        if not self.has(*names):
            near = get_close_matches(names[0], list(self.fields)[:100], n=1, cutoff=0.85)
            hint = f" Is {quoted(near[0])} a misspelling?" if near else ""
            raise self.error(f'"{names[0]}" is missing.{hint}')

    def name_of(self, *names: str) -> str:
        """The name that a getter would find, or else the first. It does not count as reading."""
        return next((name for name in names if name in self.fields), names[0])

    def get(self, *names: str) -> object:
        self.asked = _also(self.asked, names)
        for name in names:
            if name in self.fields:
                if self.fields[name] is _REPEATED:
                    raise self.error(f'"{name}" is given twice. Keep one.')
                return self.fields[name]
        return None

    def text(self, *names: str, required: bool = False) -> str:
        """Without outer space. Empty if the field is absent, null or blank."""
        text = self.as_text(self.get(*names), names[0])
        if required and not text:
            self.require(*names)
            raise self.error(f'"{names[0]}" is empty.')
        return text

    def unformatted(self, *names: str) -> str:
        """The same as `text`, but a workbook's number or date in full, whatever its cell shows."""
        value = self.get(*names)
        return self.as_text(value.value if isinstance(value, Formatted) else value, names[0])

    def id(self, *names: str, default: str | None = None) -> str:
        text = self.text(*names, required=default is None).translate(_INVISIBLE).strip()
        if len(text) > MAX_ID:
            raise self.error(f'"{names[0]}" is longer than the limit of {MAX_ID} characters.')
        if not text and default is None:
            raise self.error(f'"{names[0]}" is empty.')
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
            self.require(*names)
            raise self.error(f'"{names[0]}" is empty.')
        return answers or [""]

    def rows(self, *names: str) -> list["Row"]:
        return self.as_rows(self.items(*names), names[0])

    def as_rows(self, value: object, name: str) -> list["Row"]:
        if not isinstance(value, list) or not all(isinstance(item, Row) for item in value):
            raise self.error(f'"{name}" must be a list of objects.')
        return value

    def as_text(self, value: object, name: str) -> str:
        if isinstance(value, str):
            return storable(value).replace("\r\n", "\n").strip()
        if isinstance(value, Formatted):
            return value.shown
        if isinstance(value, list | Row):
            kind = "a list" if isinstance(value, list) else "an object"
            raise self.error(f'"{name}" must be text or a number, not {kind}.')
        # Spreadsheets hold whole numbers as floats, and days as their midnight.
        if isinstance(value, Decimal):
            return str(value).removesuffix(".0")
        if isinstance(value, float):
            return f"{value:.15g}"
        if isinstance(value, datetime) and value.time() == time():
            return value.date().isoformat()
        return "" if value is None else str(value)
