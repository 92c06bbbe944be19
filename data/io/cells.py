"""A spreadsheet's cell: what it shows, and keeping its text from being run as a formula."""

import re
from dataclasses import dataclass
from datetime import timedelta

# Text that already has an apostrophe there gets one more, so that taking one off is always right.
_LIKE_A_FORMULA = re.compile(r"['\s]*[=+@-]")
# openpyxl's names for no format, and for the two that follow the viewer's regional settings.
_UNFORMATTED = ("general", "@", "mm-dd-yy", "m/d/yy h:mm")
_DOT_IN_A_DATE = re.compile(r"(?i)(?<=[dmy])\.")


@dataclass(frozen=True, slots=True)
class Formatted:
    """A number or a date, and the text that its cell shows."""

    value: object
    shown: str


def formatted(value: object, number_format: str) -> object:
    """The value with what it shows, or the bare value if its format shows nothing of use."""
    from xlfmt import format_value

    if value is None or isinstance(value, str | bool) or number_format.lower() in _UNFORMATTED:
        return value
    number = value / timedelta(days=1) if isinstance(value, timedelta) else value
    try:
        # xlfmt takes a bare dot for a decimal point, and leaves it out of a date.
        shown = str(format_value(number, _DOT_IN_A_DATE.sub(r"\\.", number_format)))
    except (ArithmeticError, ValueError):
        return value
    return Formatted(value, " ".join(shown.split())) if shown.strip("# ") else value


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _LIKE_A_FORMULA.match(text) else text
