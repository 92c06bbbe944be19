"""Dates as people and programs write them. None is guessed.

A date keeps its time zone while a file is put in order, and loses it in `as_shown`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cached_property, lru_cache
from typing import TypeVar
from zoneinfo import ZoneInfo

from dateutil import parser

from .fields import Formatted, InputRow, quoted

# The names that a date's field goes by. Of several, the first is read.
DATE = (
    *("date", "timestamp", "datetime", "date_time", "session_date", "question_date"),
    *("created_at", "created", "created_on", "create_time", "created_time", "creation_date"),
    *("sent_at", "sent", "sent_on", "sent_date", "date_sent", "message_date", "time_stamp"),
    *("started_at", "start_time", "asked_at", "time", "ts"),
)
ZONE = ("timezone", "time_zone", "tz", "user_timezone", "user_time_zone", "user_tz", "utc_offset")
_NO_DAY = re.compile(r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?|\d{1,4}(\.\d+)?|true|false")
# Not 24-01-05, where the year could as well come first.
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?) ?([./-]) ?(\d\d?) ?\2 ?(\d{4}|(?<!-)\d\d)(?!\d)")
_MONTH = re.compile(r"\d{4}-\d\d-\d\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.I)
_YEAR_FIRST = re.compile(r"(\d{4}) ?[./年년-] ?(\d\d?) ?[./月월-] ?(\d\d?)[日일.]?")
# A weekday, or a zone's name in words, as JavaScript adds it.
_REMARK = re.compile(r"\([^()]*\)|[\[\]]")
_OFFSET = r"(?:UTC|GMT)? ?([+-])(\d\d?):?([0-5]\d)?"
_TIME_AND_ZONE = re.compile(
    r"(?P<time>(?:\d:\d\d|T\d{4})(?::?\d\d)?(?:[.,]\d+)?(?i: ?[ap]m\b)?) ?"
    rf"(?P<offset>{_OFFSET}(?![\d/-])|Z\b)? ?"
    r"(?P<name>[A-Z][a-z]+/[\w/+-]+|(?:UTC|GMT|[A-Z]{1,3}[SD]T|[CEW]ET)\b)?"
)
# Hours from UTC. CST, IST and BST each stand for several zones, so they are not here.
_ABBREVIATIONS = {"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4}
_ABBREVIATIONS |= {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_Item = TypeVar("_Item")


class Dates:
    """Reads the dates of one file.

    01/02/2024 takes its order from the file's other dates, such as 13/02/2024. `records` gives
    those or the rows that hold them, and is called only if one is ambiguous.
    """

    def __init__(self, records: Callable[[], Iterable[InputRow | str]] = tuple) -> None:
        self._records = records
        # Whether any row's own date so far was in a zone other than UTC.
        self.has_zones = False

    @cached_property
    def _orders(self) -> set[bool]:
        written = (text for record in self._records() for text in dates_in(record))
        return {orders[0] for text in written if len(orders := _orders_of(text)) == 1}

    def read(self, row: InputRow, *names: str) -> datetime | None:
        return self.parse(row.unformatted(*names), row)

    def of(self, row: InputRow, *around: InputRow) -> datetime | None:
        """The row's own date, in the zone that it names or else one of the rows `around` it does.

        A mere time of day or count of seconds is no date, and stays unread.
        """
        name = row.name_of(*DATE) or DATE[0]
        value = row.fields.get(name)
        value = value.value if isinstance(value, Formatted) else value
        if "date" not in name and _NO_DAY.fullmatch(str(value).strip()):
            return None
        when = in_zone(self.read(row, *DATE), zone_of(row, *around))
        self.has_zones |= bool(when and when.utcoffset())
        return when

    def parse(self, text: str, row: InputRow) -> datetime | None:
        if not text:
            return None
        orders = _orders_of(text)
        if len(orders) == 2:
            if len(self._orders) != 1:
                raise row.error(
                    f"the date {quoted(text)} is ambiguous: day or month could come first. "
                    "Write dates as YYYY-MM-DD."
                )
            orders = tuple(self._orders)
        try:
            return _parse(text, day_first=orders == (True,))
        except (ValueError, ArithmeticError):
            raise row.error(
                f"{quoted(text)} is not a date with a year, month and day. "
                "Write it as YYYY-MM-DD or YYYY-MM-DD HH:MM."
            ) from None


def zone_named(name: str) -> tzinfo | None:
    """The zone of a name such as Europe/Paris or CET, or of an offset such as +02:00."""
    if name in ("Z", "UTC", "GMT"):
        return UTC
    if name in _ABBREVIATIONS:
        return timezone(timedelta(hours=_ABBREVIATIONS[name]), name)
    try:
        if offset := re.fullmatch(_OFFSET, name):
            sign, hours, minutes = offset.groups("0")
            return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)), name)
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def zone_of(*rows: InputRow | None) -> tzinfo | None:
    """The user's time zone, from the first of the rows that has a field for it."""
    for row in filter(None, rows):
        if name := row.has(*ZONE) and row.text(*ZONE):
            if zone := zone_named(name):
                return zone
            raise row.error(f"{quoted(name)} is not a time zone such as Europe/Paris or +02:00.")
    return None


def in_zone(when: datetime | None, zone: tzinfo | None) -> datetime | None:
    """A time without a zone is taken to be in this one already."""
    if not (when and zone):
        return when
    # In the years 1 and 9999, which exports write for "no date", converting can overflow.
    is_convertible = when.tzinfo and datetime.min.year < when.year < datetime.max.year
    return when.astimezone(zone) if is_convertible else when.replace(tzinfo=zone)


def by_day(
    turns: Sequence[tuple[_Item, str, str, datetime | None]], start: datetime | None = None
) -> Iterator[tuple[str, datetime | None, list[_Item]]]:
    """Turns, each with its chat, speaker and time, as sessions: a name, a start and the turns.

    A session is one chat on one day of the user's. An undated turn stays on the day of the one
    before it, or of `start`. The user is the first whose time has a zone other than UTC, which says
    nothing of where one is. Give the assistant no name, so that its server's zone is never taken.
    """
    zoned = ((who, when.tzinfo) for *_, who, when in turns if who and when and when.tzinfo)
    user, zone = next((pair for pair in zoned if pair[1] is not UTC), ("", UTC))
    first_day = start.date() if start else None
    days: dict[str, date | None] = {}
    sessions: dict[tuple[str, date | None], tuple[datetime | None, list[_Item]]] = {}
    for turn, chat, who, when in turns:
        if when and when.tzinfo:
            zone = when.tzinfo if user and who == user and when.tzinfo is not UTC else zone
            when = in_zone(when, zone)
        day = days[chat] = when.date() if when else days.get(chat, first_day)
        sessions.setdefault((chat, day), (start if day == first_day else when, []))[1].append(turn)
    parts: Counter[str] = Counter()
    for (chat, _), session in sessions.items():
        parts[chat] += 1
        yield f"{chat}#{parts[chat]}" if chat and parts[chat] > 1 else chat, *session


def instant(when: datetime) -> float:
    """What to sort by. A time without a zone counts as UTC."""
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()


def oldest_first(items: Iterable[_Item], date: Callable[[_Item], datetime | None]) -> list[_Item]:
    """An item without a date stays behind the one before it."""
    last = datetime.min
    dated = [(instant(last := date(item) or last), item) for item in items]
    return [item for _, item in sorted(dated, key=lambda pair: pair[0])]


def as_shown(when: datetime | None) -> datetime | None:
    """The time on the speaker's clock, by which "yesterday" in a chat goes."""
    return when and when.replace(tzinfo=None)


def dates_in(value: object, name: str = "date") -> Iterator[str]:
    """Every text in a record that may be a date, for `Dates` to take the order from."""
    if isinstance(value, InputRow):
        for key, item in value.fields.items():
            yield from dates_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from dates_in(item, name)
    elif isinstance(value, str) and (name in DATE or "date" in name or "time" in name):
        yield value


def _orders_of(text: str) -> tuple[bool, ...]:
    """The values of "day first" under which a date in digits makes sense, if it matters."""
    match = _DAY_AND_MONTH.search(text[:100])
    if not match or (first := int(match[1])) == (second := int(match[3])):
        return ()
    return (True,) if first > 12 else (False,) if second > 12 else (True, False)


@lru_cache(maxsize=4096)
def _parse(text: str, day_first: bool) -> datetime:
    if len(text) > 100:
        raise ValueError(text)
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # A spreadsheet's count of days.
        seconds = round(float(text.replace(",", ".")) * 86400)
        return datetime(1899, 12, 30) + timedelta(seconds=seconds)
    if unix := re.fullmatch(r"(?:\d{9}|\d{10}((?:\d{3}){0,3}))(\.\d+)?", text):
        # Seconds, or their thousandths, millionths or billionths.
        return datetime.fromtimestamp(float(text) / 10 ** len(unix[1] or ""), UTC)
    text = " ".join(_REMARK.sub(" ", text).split())
    if not (found := _TIME_AND_ZONE.search(text)):
        return _without_zone(re.sub(r" ?(Z|UTC|GMT)$", "", text), day_first)
    when = _without_zone(f"{text[: found.end('time')]} {text[found.end() :]}".strip(), day_first)
    return when.replace(tzinfo=zone_named(found["offset"] or found["name"] or ""))


def _without_zone(text: str, day_first: bool) -> datetime:
    text = _YEAR_FIRST.sub(lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", text, count=1)
    try:
        return datetime.fromisoformat(text).replace(tzinfo=None)
    except ValueError:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            # dateutil would read 2024-13-01 as the 13th of January.
            datetime.fromisoformat(text[:10])
    if not (_DAY_AND_MONTH.search(text) or _MONTH.search(text)):
        # Neither an order that we know nor a month's name: dateutil would guess.
        raise ValueError(text)
    # dateutil fills what is missing from a default, so a whole date is the same under two.
    one, other = (
        parser.parse(text, default=default, dayfirst=day_first, ignoretz=True)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one != other:
        raise ValueError(text)
    return one
