"""Rendering the templates. A page extends `base.html` and takes its macros from `parts.html`."""

import re
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from . import wording
from .drawing import charts, lettering

_TEMPLATES = Path(__file__).parent / "templates"
# UTF-8 cannot hold the first, nor XML the others.
_NOT_TEXT = re.compile("[\ud800-\udfff\ufffe\uffff]")


def render(template: str, folder: Path = _TEMPLATES, /, **values: object) -> str:
    """Every value is escaped, and shown on one line with its control characters spelled out."""
    return _environment(folder).get_template(template).render(values)


@cache
def _environment(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([folder, _TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(w=wording, charts=charts, lettering=lettering, asset=_asset)
    return environment


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _NOT_TEXT.sub("\ufffd", wording.printable(value))
    return value


def _asset(name: str) -> Markup:
    """A style sheet or script of our own, as it is."""
    return Markup((_TEMPLATES / name).read_text(encoding="utf-8"))
