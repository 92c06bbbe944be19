"""A page as Markdown, for a README or a pull request, and as artifacts for Prefect's UI."""

import re
from collections.abc import Iterable, Iterator

from . import wording as w
from .page import Block, Code, Facts, Notes, Page, Paragraph, Section, Table

# Inline markup, an underscore at the edge of a word, and what would become a link or a block.
_MARKUP = re.compile(
    r"[\\`*\[\]|]|(?<![^\W_])_|_(?![^\W_])|~(?![\d.,]+$)|\$(?![\d.,]+$)"
    r"|:(?=//)|(?<=www)\.|^[#+-](?!\d)"
)
# GitHub makes these a mention, an address, a reference or an emoji even after a backslash.
_LINKED = re.compile(
    r"(?<![A-Za-z0-9])@|@(?=[\w-]*\.)|(?:#|\bGH-)(?=\d)|(?<![A-Za-z0-9]):(?=[\w\\+-]+:)", re.I
)
_ZERO_WIDTH_SPACE = "&#8203;"
_ESCAPED_FIELD = re.compile(r"\\`(\w+)\\`")


def escape(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    text = _MARKUP.sub(r"\\\g<0>", w.in_reading_order(w.printable(text)).strip())
    text = re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _LINKED.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def render_markdown(page: Page) -> str:
    parts = [
        f"# memtrial {page.name}",
        f"**{escape(page.summary.verdict)}**",
        " · ".join([f"**{page.summary.stamp}**", *map(escape, page.labels)]),
        escape(page.setting),
        _bullets(page.failed_gates),
        *(part for section in page.sections for part in _section(section)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def artifacts(page: Page) -> dict[str, str | list[dict[str, str]]]:
    """The tables that have an artifact's key, as records, and then the whole page, by key."""
    tables = {
        table.artifact: [dict(zip(table.header, map(escape, r), strict=True)) for r in table.rows]
        for table in page.tables_in()
        if table.artifact
    }
    # In the UI a remedy names a form's field in backticks, and that stays code.
    return {**tables, page.name: _ESCAPED_FIELD.sub(r"`\1`", render_markdown(page))}


def _section(section: Section) -> Iterator[str]:
    if blocks := list(section.text_blocks()):
        yield from (f"## {escape(section.heading)}", escape(section.introduction))
    for block in blocks:
        if isinstance(block, Table) and block.title not in (section.title, section.heading):
            yield f"### {escape(block.title)}"
        yield render_block(block)


def render_block(block: Block) -> str:
    match block:
        case Paragraph(text, style):
            return f"**{escape(text)}**" if style in ("strong", "alarm") else escape(text)
        case Notes(lines):
            return _bullets(lines)
        case Table(_, header, rows, keys, notes):
            rule = ["---" if n < keys else "---:" for n in range(len(header))]
            cells = [map(escape, header), rule, *(map(escape, row) for row in rows)]
            table = "\n".join(f"| {' | '.join(row)} |" for row in cells)
            return f"{table}\n\n{_bullets(notes)}".strip()
        case Code(lines, title=""):
            return "\n".join(f"    {w.printable(line)}" for line in lines)
        case Facts(values, gates):
            outcomes = [(f"{g.name} {'passed' if g.passed else 'FAILED'}", g.detail) for g in gates]
            return _bullets(f"{name}: {value}" for name, value in (*outcomes, *values))
    return ""


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines if line)
