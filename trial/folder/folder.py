"""A results folder: where its shards and journals are, its metadata, and who may write to it."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from ...core.computing import grouped
from ...core.digest import slug
from ...core.errors import InputError
from ...core.metadata import FORMAT_VERSION, KindName, Metadata
from ...core.remedy import Option
from ...core.rows import QuestionRow, StageName
from ...core.spec import Spec
from .shards import Stamp, read_shard, read_stamp, write_atomically, write_shard
from .upgrade import upgrade

R = TypeVar("R")
_OWN_NAMES = (
    *(*get_args(StageName), "calls", "batches", "stores", "work", "earlier", "questions.parquet"),
    *("views.sql", "reproduce.yaml", "material.json", "chart.svg", "recommendation.html", "steps"),
)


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

    def whose(self, question_id: str) -> dict[str, Any]:
        """The fields that say whose row a question's is."""
        fields = {"system": self.system, "budget": self.budget, "run": self.run}
        return fields | {"question_id": question_id}


def units(spec: Spec, groups: Collection[str]) -> Iterator[Unit]:
    """Every system, run and group: what is ingested together. These have no budget."""
    for system in spec.systems:
        for run in spec.runs_of(system):
            yield from (Unit(system.label, run, group) for group in groups)


def tiers(spec: Spec, unit: Unit) -> list[Unit]:
    """The unit at each of its system's budgets: what is retrieved, answered and judged."""
    return [replace(unit, budget=budget) for budget in spec.budgets_of(spec.system(unit.system))]


def by_group(questions: Iterable[QuestionRow]) -> dict[str, list[QuestionRow]]:
    return grouped(questions, lambda row: row.group_id)


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def shown(self) -> Path:
        """The path for messages and reports: relative, if it lies in the working folder."""
        here = Path.cwd()
        return self.path.relative_to(here) if self.path.is_relative_to(here) else self.path

    def shard(self, stage: StageName, unit: Unit) -> Path:
        return self.path / stage / f"{unit.stem}.parquet"

    def journal(self, stage: StageName, unit: Unit) -> Path:
        return self.path / "calls" / stage / f"{unit.stem}.jsonl"

    def earlier_replies(self, stage: StageName, unit: Unit) -> Path:
        """What earlier trials were told about the unit's questions, for any system to use."""
        return self.path / "earlier" / f"{stage}_{slug(unit.group)}_run{unit.run}.jsonl"

    def stamps(self, stage: StageName) -> dict[str, Stamp]:
        """Those of the stage's intact shards, by the file's stem."""
        paths = sorted((self.path / stage).glob("*.parquet"))
        return {path.stem: stamp for path in paths if (stamp := read_stamp(path))}

    def shards(self, stage: StageName) -> list[Path]:
        """The stage's intact shards."""
        return [self.path / stage / f"{stem}.parquet" for stem in self.stamps(stage)]

    def rows(self, stage: StageName, kind: type[R]) -> Iterator[R]:
        """The rows of all the stage's intact shards, whatever their keys."""
        return (row for path in self.shards(stage) for row in read_shard(path, kind))

    def journals(self, stage: StageName | None = None) -> list[Path]:
        return sorted((self.path / "calls").glob(f"{stage or '*'}/*.jsonl"))

    def batches(self) -> list[Path]:
        """The records of the batches that are still to be collected."""
        return sorted((self.path / "batches").glob("*.json"))

    def reports(self) -> list[Path]:
        return [self.path / f"report.{kind}" for kind in ("json", "md", "html")]

    def was_verified(self) -> bool | None:
        """As of the last report. None if there is none."""
        try:
            return bool(json.loads((self.path / "report.json").read_bytes())["verified"])
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def check_vacant(self) -> None:
        """A new trial may share a folder with other files, but overwrites none."""
        advice = "Choose another folder with ", Option("-o"), "."
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. ", *advice)
        for path in filter(Path.exists, (*map(self.path.joinpath, _OWN_NAMES), *self.reports())):
            holds = f"{self.path} is not a trial, but holds {path.name}"
            raise InputError(f"{holds}, which a trial would overwrite. ", *advice)

    def is_trial(self) -> bool:
        return (self.path / "trial.json").exists()

    def metadata(self, kind: KindName | None = "benchmark") -> Metadata:
        """Refuses a trial of another kind, unless `kind` is None."""
        metadata = self._metadata()
        if kind not in (None, metadata.kind):
            raise InputError(
                f"{self.path} was made by memtrial {metadata.command}, and this command can't use "
                "it. Choose another folder, or go on with that. ",
                metadata.how_to_finish(self.path),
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
            return upgrade(content, (self.path / "calls").glob("*/*.jsonl"))
        except ValidationError as error:
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (ValueError, KeyError, TypeError, RecursionError):
            reason = "it is not the JSON that memtrial wrote"
        raise InputError(f"{path} is damaged ({reason}). Restore it from a copy.")

    def save_metadata(self, metadata: Metadata) -> None:
        write_atomically(self.path / "trial.json", metadata.model_dump_json(indent=2).encode())

    def has_questions(self) -> bool:
        return read_stamp(self.path / "questions.parquet") is not None

    def questions_file(self) -> Path:
        path = self.path / "questions.parquet"
        if not self.has_questions():
            resume = self.metadata(None).how_to_finish(self.path)
            raise InputError(f"{path} is missing or damaged. ", resume)
        return path

    def questions(self) -> list[QuestionRow]:
        return read_shard(self.questions_file(), QuestionRow)

    def save_questions(self, questions: Sequence[QuestionRow]) -> None:
        write_shard(self.path / "questions.parquet", QuestionRow, questions, Stamp())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only writer. The system releases the lock if the process dies."""
        from filelock import FileLock, Timeout

        # An attempt that was stopped is only bringing in its last replies, so it is waited for.
        marks = {path.name for path in self.path.glob("work/*/*")}
        patience = 30 if "spent" in marks and "running" not in marks else 0
        try:
            held = FileLock(self.path / ".lock").acquire(timeout=patience)
        except Timeout:
            raise InputError(
                f"{self.path} is being written by another memtrial process. "
                "Wait for it to end, or choose another folder."
            ) from None
        with held:
            yield
