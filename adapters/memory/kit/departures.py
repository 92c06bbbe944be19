"""Telling the report where a system was not run as its vendor runs it."""


def departures(*differences: str | bool | None) -> tuple[str, ...]:
    """A warning for `About` that names those of the `differences` that are text, if any is."""
    named = "; ".join(each for each in differences if isinstance(each, str))
    return (f"differs from its vendor's own benchmark: {named}",) if named else ()
