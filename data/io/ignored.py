"""The fields of a user's file that nothing read."""

import logging
from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache

from ...core.errors import InputError
from ...core.wording import some
from .fields import Asked, Row, quoted

log = logging.getLogger("memtrial")
MOST_NAMED = 20


class Ignored:
    """Gathers them from records that have been read. `expected` are patterns of names to pass."""

    def __init__(self, *expected: str) -> None:
        self._expected = expected
        self._names: dict[str, None] = {}
        self._misspelt: InputError | None = None

    def note(self, records: Row | list[Row]) -> None:
        for row in rows_read(records):
            for name, meant in _unread(tuple(row.fields), row.asked, self._expected):
                if row.is_blank(name):
                    continue
                written = quoted(row.as_written(name)) if name else "one without a name"
                self._names[written] = None
                if meant and not self._misspelt:
                    self._misspelt = row.error(
                        f'{written} is not a field that memtrial reads. Did you mean "{meant}"? '
                        "Correct it, or give it a name that is less alike."
                    )

    def report(self, source: object) -> None:
        """Refuse a misspelt field, and name the others in one warning."""
        if self._misspelt:
            raise self._misspelt
        if names := list(self._names):
            listed = some(names, MOST_NAMED)
            log.warning("%s: these columns or fields were ignored: %s.", source, listed)


def rows_read(value: object) -> Iterator[Row]:
    """The rows in a value, and those within them in fields that were read."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += reversed(value)
        elif isinstance(value, Row):
            yield value
            inner = (value.fields[name] for name in reversed(fields_read(value)))
            pending += (each for each in inner if isinstance(each, list | Row))


def fields_read(row: Row) -> tuple[str, ...]:
    return _read(tuple(row.fields), row.asked)


@lru_cache(maxsize=1024)
def _read(fields: tuple[str, ...], asked: Asked) -> tuple[str, ...]:
    found = {next((name for name in names if name in fields), None) for names in asked}
    return tuple(name for name in fields if name in found)


@lru_cache(maxsize=1024)
def _unread(
    fields: tuple[str, ...], asked: Asked, expected: tuple[str, ...]
) -> tuple[tuple[str, str | None], ...]:
    """Each field that was not read, with the missing one of which it is a misspelling, if any."""
    read = set(_read(fields, asked))
    missing = sorted(name for names in asked if read.isdisjoint(names) for name in names)
    return tuple(
        (name, _meant(name, missing))
        for name in fields
        if name not in read and not any(fnmatchcase(name, pattern) for pattern in expected)
    )


def _meant(name: str, missing: list[str]) -> str | None:
    """A name that is about one letter away. Short words are too often alike by chance."""
    alike = [each for each in missing if len(each) > 4 and abs(len(each) - len(name)) <= 1]
    return next(iter(get_close_matches(name, alike, n=1, cutoff=0.85)), None)
