"""A summary laid out as sections of text, tables and charts, which each format only renders.

HTML and Markdown show every section. All text in a page is plain: each format escapes it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Literal

from ..core.metadata import Metadata
from ..scoring.summary import AnySummary as AnySummary
from ..scoring.summary import Gate
from . import wording as w
from .charts import Plot


class Format(Flag):
    """The formats that show only some sections, and of those only the blocks that they can.

    `GLANCE` is a trial as `print` and a notebook show it, and `LOG` a run's log in Prefect.
    """

    NONE = 0
    TERMINAL = auto()
    LOG = auto()
    GLANCE = auto()
    LATEX = auto()
    PICTURE = auto()


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["", "quiet", "strong", "warning", "alarm"] = ""


@dataclass(frozen=True)
class Notes:
    """A list of remarks."""

    lines: Sequence[str]

    def __bool__(self) -> bool:
        return bool(self.lines)


@dataclass(frozen=True)
class Table:
    """The first `keys` columns say whose row it is; the rest are figures.

    `notes` explain its terms. A terminal leaves them out, shows only the `brief_rows` if there are
    any, and does not show a `folded` table, which in HTML opens with a click. `tones` gives a CSS
    class to cells by their text. `artifact` is its key in Prefect's UI.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    keys: int = 2
    notes: Sequence[str] = ()
    brief_rows: Sequence[list[str]] = ()
    folded: bool = False
    tones: Mapping[str, str] = field(default_factory=dict)
    artifact: str = ""

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class Code:
    """Lines to copy as they are. With a title, HTML folds them under it and Markdown omits them."""

    lines: Sequence[str]
    title: str = ""


@dataclass(frozen=True)
class Facts:
    """Each of `gates` with its outcome, and then named values."""

    values: Sequence[tuple[str, str]] = ()
    gates: Sequence[Gate] = ()


@dataclass(frozen=True)
class Drawing:
    """A block with a template of its own, such as a table with bars in it or the question browser.

    `template` ends in .html for a page, and in .svg for a picture. It is not drawn without `data`,
    which may be a function if it is costly. Formats that can't draw show the blocks of `as_text`.
    """

    template: str
    data: object
    as_text: Sequence["Block"] = ()


Block = Paragraph | Notes | Table | Code | Facts | Plot | Drawing


@dataclass(frozen=True)
class Section:
    """Blocks that belong together. Empty ones are left out, and so is a section without any.

    In HTML, one with an `id` has a link in the navigation, which reads as `link` or else as the id.
    """

    title: str
    blocks: Sequence[Block | None]
    id: str = ""
    link: str = ""
    subtitle: str = ""
    introduction: str = ""
    also_in: Format = Format.NONE

    @property
    def heading(self) -> str:
        return ": ".join(filter(None, (self.title, self.subtitle)))

    def text_lines(self) -> Iterator[str]:
        """What its paragraphs and notes say."""
        for block in self.text_blocks():
            if isinstance(block, Paragraph | Notes):
                yield from block.lines if isinstance(block, Notes) else [block.text]

    def text_blocks(self) -> Iterator[Block]:
        """The blocks for a format that can't draw."""
        for block in filter(None, self.blocks):
            if isinstance(block, Drawing):
                yield from filter(None, block.as_text)
            elif not isinstance(block, Plot):
                yield block


@dataclass(frozen=True)
class Page:
    """Every format opens with the stamp, the verdict, the setting and any gate that failed.

    `name` is report, rank, probe or recommendation. `failures` is the one of the `labels` that
    counts the rows on which systems failed. A terminal ends with `closing_notes` and the warnings.
    """

    name: str
    summary: AnySummary
    setting: str
    sections: Sequence[Section]
    labels: Sequence[str] = ()
    failures: str | None = None
    closing_notes: Sequence[str] = ()

    @property
    def stamp_line(self) -> str:
        return " · ".join([self.summary.stamp, *self.labels])

    @property
    def failed_gates(self) -> list[str]:
        return [f"{gate.name}: {gate.detail}" for gate in self.summary.gates if not gate.passed]

    @property
    def warning_lines(self) -> list[str]:
        return [f"Warning: {warning}" for warning in self.summary.warnings]

    @property
    def glance_notes(self) -> list[str]:
        """What stands under the table at a glance."""
        notes = (line for each in self.sections_in(Format.GLANCE) for line in each.text_lines())
        return [*self.failed_gates, *notes, *self.warning_lines]

    def sections_in(self, format: Format) -> list[Section]:
        return [section for section in self.sections if format in section.also_in]

    def tables_in(self, format: Format = Format.NONE) -> list[Table]:
        """The tables of that format's sections, or of all."""
        blocks = (b for section in self.sections_in(format) for b in section.text_blocks())
        return [block for block in blocks if isinstance(block, Table)]


def warnings_section(warnings: Sequence[str]) -> Section:
    return Section("Before you quote it", [Notes(warnings)], "warnings")


def recorded_facts(metadata: Metadata) -> Iterator[tuple[str, str]]:
    """What the record of every kind of trial begins with."""
    dataset = metadata.dataset
    replay = f", a replay of {metadata.replay_of}" if metadata.replay_of else ""
    yield "Trial", f"{metadata.id}, started {metadata.created:%Y-%m-%d %H:%M %Z}{replay}"
    yield "Dataset", f"{dataset.name}, SHA-256 {dataset.sha256}. {dataset.note}"
    yield "Versions", w.listed(metadata.packages)
    if metadata.git_commit:
        yield "Commit", metadata.git_commit
