"""A prompt written in Jinja: one of memtrial's own, or the user's."""

import hashlib
import re
from datetime import datetime

from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...core.errors import InputError, suggest
from ...core.language.context import spell_date
from ...core.records import Prompt
from .upstream import Render, Slots

VARIABLES = {
    "reader": ("question", "context", "date", "last_date", "speakers"),
    "closed_book": ("question", "date"),
    "judge": ("question", "reference", "prediction", "category", "date", "rubric"),
}
REQUIRED = {
    "reader": ("question", "context"),
    "closed_book": ("question",),
    "judge": ("prediction",),
}

_TAG = re.compile(r"<(?=[\s/]*(?:question|reference|answer|memories)\b)", re.IGNORECASE)
_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
# Keeps quoted text from closing the tag around it and going on as if it were the prompt.
_JINJA.filters["sealed"] = lambda text: _TAG.sub("&lt;", text)


class Template:
    """Checked when it is made, so that a mistake shows before anything is spent."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
        role = name if name in VARIABLES else "judge"
        self._variables = VARIABLES[role]
        try:
            used = meta.find_undeclared_variables(_JINJA.parse(text))
            self._template = _JINJA.from_string(text)
        except TemplateSyntaxError as error:
            raise InputError(f"prompts.{name}, line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError):
            raise InputError(f"prompts.{name}: the template is nested too deeply.") from None
        for variable in sorted(used.difference(self._variables)):
            hint = suggest(variable, self._variables) or f" Known: {', '.join(self._variables)}."
            raise InputError(f'prompts.{name}: unknown variable "{variable}".{hint}')
        for variable in REQUIRED[role]:
            if variable not in used:
                raise InputError(f"prompts.{name}: the template must use {{{{ {variable} }}}}.")
        day = datetime(2024, 1, 1)
        self._render(Slots("Who?", "Ann: I did.", day, day, ("Ann", "Ben"), "Ann", "Ben", "any"))

    def load(self) -> Render:
        return self._render

    def _render(self, slots: Slots) -> Prompt:
        values = {name: getattr(slots, name) for name in self._variables}
        for name in values.keys() & {"date", "last_date"}:
            values[name] = spell_date(values[name]) if values[name] else ""
        try:
            return Prompt(self._template.render(values))
        except Exception as error:  # A template can raise whatever its expressions can.
            raise InputError(f"prompts.{self.name}: could not be filled in: {error}.") from None
