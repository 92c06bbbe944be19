"""The prompts of `generate`, and the JSON in a reply to one."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..core.language.reasoning import without_reasoning
from ..core.records import Prompt

_TAG = re.compile(r"<(?=[\s/]*(?:passage|question|answer)\b)", re.IGNORECASE)
_JINJA = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "prompts"),
    undefined=StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)
# A log's text can't close the tag around it. The stand-in is no word, so quotes still match.
_JINJA.filters["sealed"] = lambda text: _TAG.sub("‹", text)


def prompt(name: str, **values: object) -> Prompt:
    return Prompt(_JINJA.get_template(f"{name}.jinja").render(values), json=name != "guess")


def json_in(reply: str) -> dict[str, Any] | None:
    """The first object in a reply, which may have a code fence or a sentence around it."""
    text = without_reasoning(reply)
    with suppress(ValueError, RecursionError):
        found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0]
        return found
    return None
