"""The results folder: where everything is, and who may write to it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from ...core.digest import slug
from ...core.errors import InputError
from ...core.metadata import FORMAT_VERSION, Kind, Metadata
from ...core.rows import QuestionRow, Stage
from ...core.spec import Spec
from ...probes.records import Material
from .shards import Stamp, read_shard, read_stamp, write_atomically, write_shard


@dataclass(frozen=True)
class Unit:
    """The work of one shard. A group is one conversation, or several with few questions."""

    system: str
    run: int
    group: str
    budget: int | None = None

    @property
    def stem(self) -> str:
        return f"{slug(self.system)}_{slug(self.group)}_{self.budget or 'any'}_run{self.run}"


def units(spec: Spec, groups: Sequence[str]) -> Iterator[Unit]:
    """Every unit that the retrieve, answer and judge stages must write."""
    for system in spec.systems:
        for run in spec.runs_of(system):
            for group in groups:
                for budget in spec.budgets_of(system):
                    yield Unit(system.label, run, group, budget)


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def shown(self) -> Path:
        """The path for messages and reports: relative, if it lies in the working folder."""
        here = Path.cwd()
        return self.path.relative_to(here) if self.path.is_relative_to(here) else self.path

    def shard(self, stage: Stage, unit: Unit) -> Path:
        return self.path / stage / f"{unit.stem}.parquet"

    def journal(self, stage: Stage, unit: Unit) -> Path:
        return self.path / "calls" / stage / f"{unit.stem}.jsonl"

    def shards(self, stage: Stage) -> list[Path]:
        """The stage's intact shards."""
        return [path for path in sorted((self.path / stage).glob("*.parquet")) if read_stamp(path)]

    def journals(self, stage: Stage | None = None) -> list[Path]:
        return sorted((self.path / "calls").glob(f"{stage or '*'}/*.jsonl"))

    def reports(self) -> list[Path]:
        return [self.path / f"report.{kind}" for kind in ("json", "md", "html")]

    def status(self) -> str:
        """As of the last report."""
        try:
            verified = json.loads((self.path / "report.json").read_bytes())["verified"]
        except (OSError, ValueError, KeyError, TypeError):
            return "unfinished"
        failed = "incomplete" if self.metadata(None).kind == "benchmark" else "failed"
        return "verified" if verified else failed

    def check_vacant(self) -> None:
        """A new trial may share a folder with other files, but overwrites none."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose a folder with -o.")
        own = (
            *get_args(Stage),
            "calls",
            "stores",
            "work",
            "questions.parquet",
            "views.sql",
            "reproduce.yaml",
        )
        facts = ("material.json", "chart.svg")
        for path in (*(self.path / name for name in (*own, *facts)), *self.reports()):
            if path.exists():
                raise InputError(
                    f"{self.path} is not a trial, but holds {path.name}, which a trial would "
                    "overwrite. Choose another folder with -o."
                )

    def is_trial(self) -> bool:
        return (self.path / "trial.json").exists()

    def metadata(self, kind: Kind | None = "benchmark") -> Metadata:
        """Refuses a trial of another kind, unless `kind` is None."""
        metadata = self._metadata()
        if kind not in (None, metadata.kind):
            raise InputError(
                f"{self.path} was made by memtrial {metadata.command}, and this command can't use "
                f"it. Choose another folder, or run: memtrial {metadata.command} -o {self.path}"
            )
        return metadata

    def _metadata(self) -> Metadata:
        path = self.path / "trial.json"
        if not self.is_trial():
            reason = "it has no trial.json" if self.path.is_dir() else "no such folder"
            raise InputError(f"{self.path} is not a trial: {reason}.")
        try:
            content = json.loads(path.read_bytes())
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format version {version}, and this memtrial reads up to "
                    f"{FORMAT_VERSION}. Upgrade memtrial."
                )
            return Metadata.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (ValueError, KeyError, TypeError, RecursionError):
            reason = "it is not the JSON that memtrial wrote"
        raise InputError(f"{path} is damaged ({reason}). Restore it from a copy.")

    def save_metadata(self, metadata: Metadata) -> None:
        write_atomically(self.path / "trial.json", metadata.model_dump_json(indent=2).encode())

    def material(self) -> Material:
        """The facts and queries of `rank`, or the probes of `probe`."""
        path = self.path / "material.json"
        with suppress(FileNotFoundError, ValidationError):
            material = Material.model_validate_json(path.read_bytes())
            if material.sha256 == self.metadata(None).dataset.sha256:
                return material
        raise InputError(f"{path} is missing or changed. Restore it, or start in a new folder.")

    def save_material(self, material: Material) -> None:
        write_atomically(self.path / "material.json", material.model_dump_json().encode())

    def questions_file(self) -> Path:
        path = self.path / "questions.parquet"
        if not read_stamp(path):
            resume = f"memtrial {self.metadata(None).command} -o {self.path}"
            raise InputError(f"{path} is missing or damaged. Run: {resume}")
        return path

    def questions(self) -> list[QuestionRow]:
        return read_shard(self.questions_file(), QuestionRow)

    def save_questions(self, questions: Sequence[QuestionRow]) -> None:
        write_shard(self.path / "questions.parquet", QuestionRow, questions, Stamp())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only writer. The system releases the lock if the process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"{self.path} is being written by another memtrial process. "
                "Wait for it to end, or choose another folder."
            ) from None
        try:
            yield
        finally:
            lock.release()
