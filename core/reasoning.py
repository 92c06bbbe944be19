"""Telling a model's answer from the reasoning that some servers leave in its reply."""

import re

from .text import bundled

_TABLE = bundled("core/reasoning.yaml")
_OPENS, _CLOSES = ("|".join(patterns) for patterns in zip(*_TABLE["forms"], strict=True))
_MARKER = re.compile(f"(?i)(?P<opens>{_OPENS})|{_CLOSES}".replace("NAME", _TABLE["name"]))
# What the same models put around the answer.
_WRAPPING = re.compile(
    r"\A\s*<(?:answer|response)>|</(?:answer|response)>\s*\Z|\[END FINAL RESPONSE\]"
    r"|<\|(?:(?:begin|end)_of_(?:solution|box)|(?:START|END)_RESPONSE|return|end)\|>"
)
_QUOTATION = re.compile(
    r"""```.*?```|`[^`\n]+`|"(?:\\.|[^"\\\n])*"|“[^“”\n]*”|(?<!\w)'[^'\n]*'(?!\w)|^>[^\n]*""",
    re.DOTALL | re.MULTILINE,
)


def without_reasoning(reply: str) -> str:
    """The answer in a reply. Empty if the reply ends before its reasoning does."""
    return readings(reply)[0]


def readings(reply: str) -> list[str]:
    """What the answer may be, likeliest first.

    Only reasoning that begins a reply is sure to be reasoning. A later marker may be ordinary
    text, so it gives a second reading in which it stays.
    """
    reply = reply.strip()
    kept, sure, at, is_open = "", reply, 0, False
    for marker in _markers(reply):
        if not marker["opens"]:
            # Without an opening marker, the chat template has opened the reasoning.
            kept = kept if is_open else ""
            if sure is reply and not kept.strip():
                sure = reply[marker.end() :]
            at, is_open = marker.end(), False
        elif not is_open:
            kept, at, is_open = kept + reply[at : marker.start()], marker.start(), True
    if is_open and not kept.strip():
        return [""]
    found = (
        text if text == reply else _WRAPPING.sub("", text) for text in (kept + reply[at:], sure)
    )
    return list(dict.fromkeys(text.strip() for text in found))


def echoes_marker(reply: str, prompt: str) -> bool:
    """Whether the end of the reasoning, with the words after it, may be copied from the prompt."""
    ends = [marker for marker in _markers(reply) if not marker["opens"]]
    if not ends or not (words := re.match(r"\W*(\w[\w ]*)", reply[ends[-1].end() :])):
        return False
    return bool(re.search(rf"{re.escape(ends[-1][0])}\W*{re.escape(words[1].strip())}", prompt))


def _markers(reply: str) -> list[re.Match[str]]:
    """A marker in a quotation is text, unless it is all that can close a reply's first marker."""
    found = list(_MARKER.finditer(reply))
    quoted = [quotation.span() for quotation in _QUOTATION.finditer(reply)] if found else []
    own = [m for m in found if not any(start < m.start() < end for start, end in quoted)]
    # A stray quotation mark in the reasoning pairs up with one in the answer.
    unclosed = own and own[0].start() == 0 and all(marker["opens"] for marker in own)
    return found if unclosed else own
