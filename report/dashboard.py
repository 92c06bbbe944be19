"""The report's main charts as one picture, for a slide or a README."""

from pathlib import Path

from ..core.errors import InputError
from ..scoring.summary import Summary
from .drawing import charts_trial
from .html_base import render


def render_dashboard(summary: Summary, path: Path) -> bytes:
    """A PNG or an SVG, as `path` ends."""
    svg = render("dashboard.svg", s=summary, shown=charts_trial)
    return as_picture(svg, path)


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
