"""Reading one field of a judge's reply that was asked for as JSON."""

import re

from ...core.language.reasoning import readings
from .verdict import LONGEST_REPLY

_MARKS = r"""[\s"'*`]*"""
# A string that is a value explains the verdict, and may quote an answer that imitates one.
_EXPLANATION = re.compile(r"""("reason\w*"\s*:\s*)"(?:[^"\\]|\\.)*\"""", re.IGNORECASE | re.DOTALL)


def stated(reply: str, field: str, value: str) -> set[str]:
    """Each value that the reply gives the field, in lower case. Only a single one is a verdict.

    `value` is a pattern. A value counts only if nothing qualifies it, as in "0.5 or 1". A reply
    that is nothing but a value counts too.
    """
    alone = rf"{_MARKS}({value}){_MARKS}\.?"
    as_field = rf"\b{field}{_MARKS}:{_MARKS}(?:({value})[\"'*` \t]*(?:,(?!\d)|[}}\r\n]|\.?\Z))?"
    found: set[str] = set()
    for text in readings(reply) if len(reply) <= LONGEST_REPLY else ():
        text = _EXPLANATION.sub(r"\1null", text).lower()
        whole = re.fullmatch(alone, text)
        found.update([whole[1]] if whole else re.findall(as_field, text))
    return set() if "" in found else found
