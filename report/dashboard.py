"""The report's main charts as one picture, for a slide or a README."""

import textwrap
from pathlib import Path

from ..core.errors import InputError
from ..scoring.summary import Summary
from . import charts_trial
from .html_base import render


def render_dashboard(summary: Summary, path: Path) -> bytes:
    """A PNG or an SVG, as `path` ends."""
    svg = render("dashboard.svg", s=summary, shown=charts_trial, wrap=textwrap.wrap)
    return as_picture(svg, path)


def check_ending(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"{path}: a dashboard is a .png or an .svg file. Name one of those.")


def as_picture(svg: str, path: Path) -> bytes:
    check_ending(path)
    if path.suffix.lower() == ".svg":
        return svg.strip().encode()
    import vl_convert

    return vl_convert.svg_to_png(svg.strip(), scale=2)
