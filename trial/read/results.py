"""A results folder of any kind, open for reading. Shared code uses one, and never asks which."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO, Any, ClassVar, Generic, TypeVar

import duckdb
import pyarrow as pa

from ...core.errors import InputError
from ...core.metadata import KindName
from ...core.remedy import for_a_saved_report, worded_summary
from ...core.text import at_home
from ...report.markdown import render_markdown
from ...report.page import AnySummary, Format, Page
from ...report.searches import Frame
from ...report.wording import printable
from ...scoring.comparison import Comparison, Side, compare
from ...scoring.gates import Figure
from ...scoring.queries import Connection
from ..folder.folder import Folder
from ..folder.shards import replacing, write_atomically

Place = str | PathLike[str]
S = TypeVar("S", bound=AnySummary)


@dataclass(frozen=True)
class RowFilter:
    """Some of a trial's rows. None stands for all; the budget is a number or "vendor"."""

    system: str | None = None
    budget: int | str | None = None
    run: int | None = None


class Results(ABC, Generic[S]):
    """Each kind gives its rows, its summary, and that as a `Page`. The formats follow from there.

    Jinja and rich are imported where they are used, since reading rows needs neither.
    """

    # In a list of trials: how one of this kind is named, and the word for a failed gate.
    title: ClassVar[str]
    unverified: ClassVar[str] = "failed"

    def __init__(self, path: Place, kind: KindName | None = None) -> None:
        self.path = at_home(path)
        self._folder = Folder(self.path.absolute())
        self.metadata = Folder(self.path).metadata(kind)

    @abstractmethod
    def summary(self, allow_incomplete: bool = False, errata: Place | None = None) -> S: ...
    @abstractmethod
    def sql(self, query: str) -> pa.Table: ...
    @abstractmethod
    def export(self, format: str, file: IO[bytes], only: RowFilter) -> None: ...
    @abstractmethod
    def frames(self) -> list[Frame]:
        """What `memtrial replay` steps through."""

    @abstractmethod
    def as_page(self, summary: S, errata: Place | None = None) -> Page:
        """Lay out a summary. `errata` is the file that it was made with."""

    def as_side(self, baseline: Side | None) -> Side:
        """What `compare` takes of it. The first folder of a comparison has no `baseline`."""
        kind = self.metadata.kind
        raise InputError(f"{self.path} was made by memtrial {kind}, and has no figure to compare.")

    def figures(self, summary: S) -> list[Figure]:
        """What `--fail-under` applies to."""
        raise InputError(f"memtrial {self.metadata.command} gives no figure for --fail-under.")

    def markdown(self, summary: S) -> str:
        return render_markdown(self.as_page(summary))

    def picture(self, summary: S, path: Path) -> bytes:
        """The main charts as a PNG or an SVG, as `path` ends."""
        from ...report.html import render_picture

        return render_picture(self.as_page(summary), path)

    def write_report(self, summary: S, errata: Place | None = None) -> None:
        """Write the summary as Markdown, HTML and JSON. `errata` is the file it was made with."""
        from ...report.html import render_html

        page = self.as_page(worded_summary(summary, for_a_saved_report), errata)
        path = self._folder.path / self.report_path(summary).name
        # The quick one first, so that a read-only folder is found before the HTML is drawn.
        write_atomically(path.with_suffix(".md"), render_markdown(page).encode())
        write_atomically(path, render_html(page).encode())
        # Last, so that it is current only when all the others are.
        write_atomically(path.with_suffix(".json"), as_json(summary).encode())

    def has_report(self, summary: S) -> bool:
        """Whether the folder's report is already this summary's."""
        return False

    def report_path(self, summary: S) -> Path:
        return self.path / "report.html"

    def __repr__(self) -> str:
        labels = ", ".join(system.label for system in self.metadata.spec.systems)
        dataset = self.metadata.dataset.name
        return printable(f"<{type(self).__name__} {self.path}: {labels} on {dataset}>")

    def __str__(self) -> str:
        from ...report.terminal import glance_text

        return glance_text(self.as_page(self.summary()))

    def _repr_html_(self) -> str:
        """The page in brief. It has no style or script, so it changes nothing in a notebook."""
        from ...report.html import render

        page = self.as_page(self.summary())
        return render("glance.html", page=page, tables=page.tables_in(Format.GLANCE))


def compare_results(
    folders: Sequence[Results[Any]], force: bool = False, min_drop: float = 0.0
) -> Comparison:
    """Compare folders of one kind with the first. Given one, compare its systems."""
    baseline = folders[0].as_side(None)
    return compare([baseline, *(each.as_side(baseline) for each in folders[1:])], force, min_drop)


def as_json(summary: AnySummary) -> str:
    return summary.model_dump_json(indent=2) + "\n"


def run_query(connection: Connection, query: str, views: list[str]) -> pa.Table:
    if not query.strip():
        raise InputError('the query is empty. Try "FROM rows LIMIT 5".')
    try:
        result = connection.sql(query)
        return pa.table({}) if result is None else result.to_arrow_table()
    except duckdb.Error as error:
        raise InputError(f"{str(error).rstrip()}\nThe views are {', '.join(views)}.") from None


def export_to(trial: Results[Any], format: str, path: Path, only: RowFilter) -> None:
    """Export a trial's rows to a file. An export that fails leaves an existing file as it was."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file after -o.")
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            return trial.export(format, file, only)
    path, home = path.resolve(), trial.path.resolve()
    own = path.name in ("trial.json", "material.json") or path.suffix == ".parquet"
    own = own or home / "calls" in path.parents
    if own and home in path.parents:
        raise InputError(f"{path} belongs to the trial. Name another file after -o.")
    try:
        with replacing(path) as file:
            trial.export(format, file, only)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    return None
