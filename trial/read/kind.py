"""A kind of trial: benchmark, rank or probe. Shared code uses one, and never asks which."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO, Any, Generic, Protocol, TypeVar

import duckdb
import pyarrow as pa

from ...core.errors import InputError
from ...core.metadata import KindName, Metadata
from ...core.rows import Stage
from ...report.glance import Glance
from ...report.replay_frame import Frame
from ...report.tables.grids import Grid
from ...report.wording import printable
from ...scoring.decisions.threshold import Figure
from ...scoring.summary import Gate
from ...scoring.views import Connection

Place = str | PathLike[str]


class AnySummary(Protocol):
    @property
    def verified(self) -> bool: ...
    @property
    def verdict(self) -> str: ...
    @property
    def gates(self) -> Sequence[Gate]: ...
    @property
    def stamp(self) -> str: ...
    @property
    def warnings(self) -> Sequence[str]: ...
    def model_dump_json(self, *, indent: int) -> str: ...


S = TypeVar("S", bound=AnySummary)


@dataclass(frozen=True)
class RowFilter:
    """Some of a trial's rows. None stands for all; the budget is a number or "vendor"."""

    system: str | None = None
    budget: int | str | None = None
    run: int | None = None


class Results(ABC, Generic[S]):
    """A results folder that is open for reading: its rows, its summary, and that in each format."""

    path: Path
    metadata: Metadata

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
    def write_report(self, summary: S, errata: Place | None = None) -> None: ...
    @abstractmethod
    def show(self, summary: S) -> None:
        """Print it for a terminal."""

    @abstractmethod
    def markdown(self, summary: S) -> str: ...
    @abstractmethod
    def picture(self, summary: S, path: Path) -> bytes:
        """The main charts as a PNG or an SVG, as `path` ends."""

    @abstractmethod
    def glance(self) -> Glance:
        """The summary in brief."""

    def __repr__(self) -> str:
        labels = ", ".join(system.label for system in self.metadata.spec.systems)
        dataset = self.metadata.dataset.name
        return printable(f"<{type(self).__name__} {self.path}: {labels} on {dataset}>")

    def __str__(self) -> str:
        return self.glance().text()

    def _repr_html_(self) -> str:
        return self.glance().html()

    def figures(self, summary: S) -> list[Figure]:
        """What `--fail-under` applies to."""
        raise InputError(f"memtrial {self.metadata.command} gives no figure for --fail-under.")

    @abstractmethod
    def main_grids(self, summary: S) -> list[Grid]:
        """The tables that say how the trial came out, for a log."""

    def artifacts(self, summary: S) -> dict[str, str | list[dict[str, str]]]:
        """Markdown and tables for Prefect's UI, by key."""
        return {self.metadata.kind: self.markdown(summary)}

    def has_report(self, summary: S) -> bool:
        """Whether the folder's report is already this summary's."""
        return False

    def report_path(self, summary: S) -> Path:
        return self.path / "report.html"


@dataclass(frozen=True)
class Kind:
    """`stages` are in the order in which they run. `results` opens a folder of this kind.

    In a list of trials, `title` names one, and `unverified` is the word for a failed gate.
    """

    name: KindName
    stages: tuple[Stage, ...]
    results: Callable[[Place], Results[Any]]
    title: str
    unverified: str = "failed"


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
