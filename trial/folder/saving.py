"""What the stages have in common: an outcome, and saving a shard that others depend on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ...core.errors import CallFailed
from ...core.rows import Row, Stage
from .layout import Folder, Unit
from .shards import Stamp, read_stamp, write_shard

R = TypeVar("R", bound=Row)
_LATER: dict[Stage, tuple[Stage, ...]] = {
    "retrieve": ("answer", "judge"),
    "answer": ("judge",),
    "judge": (),
}


@dataclass(frozen=True)
class Outcome:
    """`retry`: some of the failures may pass, so the task should run once more."""

    cached: bool = False
    failure: str | None = None
    retry: bool = False

    @classmethod
    def of(cls, failures: Sequence[CallFailed], what: str) -> "Outcome":
        if not failures:
            return cls()
        message = f"{len(failures)} {what} failed: {failures[0]}"
        return cls(failure=message, retry=any(failure.retry for failure in failures))


CACHED = Outcome(cached=True)


def whose(unit: Unit, question_id: str) -> dict[str, Any]:
    """The fields that place a row."""
    return {
        "system": unit.system,
        "budget": unit.budget,
        "run": unit.run,
        "question_id": question_id,
    }


def save(
    folder: Folder, stage: Stage, unit: Unit, kind: type[R], rows: Sequence[R], stamp: Stamp
) -> None:
    """First remove the later shards that these rows outdate, so that no report mixes the two.

    They are rebuilt from the journals, at no cost for the rows that stay the same.
    """
    if later := _LATER[stage]:
        following = read_stamp(folder.shard(later[0], unit))
        if following is None or following.upstream != stamp.digest:
            for outdated in reversed(later):
                folder.shard(outdated, unit).unlink(missing_ok=True)
    write_shard(folder.shard(stage, unit), kind, rows, stamp)
