"""Dates on the wire. Datasets name no time zone, so they go out as UTC and come back from it."""

from datetime import UTC, datetime

from ....core.errors import CallFailed


def to_wire(date: datetime | None) -> str | None:
    """RFC 3339, which needs a zone."""
    return f"{date.isoformat()}Z" if date else None


def from_wire(value: object) -> datetime | None:
    """A date from ISO 8601 text, Unix seconds or milliseconds, or a `datetime`."""
    if value is None or value == "":
        return None
    try:
        if isinstance(value, int | float) and not isinstance(value, bool):
            value = datetime.fromtimestamp(value / 1000 if abs(value) > 1e11 else value, UTC)
        date = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        return date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date
    except (ValueError, OverflowError, OSError):
        raise CallFailed(f"the reply's date {str(value)[:40]!r} is not ISO 8601") from None
