"""A page as HTML that needs nothing but itself, or as one picture. Every value is escaped.

`templates/page.html` lays out a page, and `parts.html` has a macro for each kind of block.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..core.errors import InputError
from . import benchmark_charts, charts, wording
from .page import Block, Drawing, Format, Page, Section

_TEMPLATES = Path(__file__).parent / "templates"
# UTF-8 cannot hold the first, nor XML the others.
_NOT_TEXT = re.compile("[\ud800-\udfff\ufffe\uffff]")


def render_html(page: Page) -> str:
    sections = [(each, blocks) for each in page.sections if (blocks := [*_drawn(page, each)])]
    return render("page.html", page=page, sections=sections)


def render_picture(page: Page, path: Path) -> bytes:
    """The page's main charts as a PNG or an SVG, as `path` ends."""
    blocks = [block for section in page.sections_in(Format.PICTURE) for block in section.blocks]
    return as_picture(render("picture.svg", page=page, blocks=blocks), path)


def check_ending(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"{path}: a dashboard is a .png or an .svg file. Name one of those.")


def as_picture(svg: str, path: Path) -> bytes:
    check_ending(path)
    if path.suffix.lower() == ".svg":
        return svg.strip().encode()
    from font_source_sans_pro import font_files_ttf
    from resvg_py import svg_to_bytes

    # resvg has no font of its own, and on a machine without any it would leave out all text.
    fonts = [font_files_ttf[name] for name in ("SourceSansPro", "SourceSansProBold")]
    return svg_to_bytes(svg.strip(), zoom=2, font_files=fonts)


def render(template: str, /, **values: object) -> str:
    """Every value is escaped, and shown on one line with its control characters spelled out."""
    return _environment().get_template(template).render(values)


def _drawn(page: Page, section: Section) -> Iterator[Block | Markup]:
    """The blocks, with each drawing rendered, or left out if it has nothing to draw."""
    for block in filter(None, section.blocks):
        if not isinstance(block, Drawing):
            yield block
        elif data := block.data() if callable(block.data) else block.data:
            values = {"s": page.summary, "data": data, "as_text": block.as_text}
            yield Markup(render(f"{block.template}.html", **values))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    modules = {"w": wording, "charts": charts, "shown": benchmark_charts}
    environment.globals.update(modules, asset=_asset, render=render)
    return environment


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _NOT_TEXT.sub("\ufffd", wording.in_reading_order(wording.printable(value)))
    return value


def _asset(name: str) -> Markup:
    """A style sheet or script of our own, as it is."""
    return Markup((_TEMPLATES / name).read_text(encoding="utf-8"))
