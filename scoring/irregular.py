"""What did not go the plain way in a trial: rows left open, or finished or brought in otherwise."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ..core.metadata import Metadata
from ..core.wording import some
from .summary import Entry, entry_name
from .tallies import Tally
from .views import Connection, query, read_sql

RowKind = Literal["own", "unanswered", "unjudged", "fallback"]


class IrregularRow(Entry):
    question_id: str
    judge: str | None
    error_message: str | None
    kind: RowKind


class Irregular:
    def __init__(self, connection: Connection, metadata: Metadata) -> None:
        self._metadata, spec = metadata, metadata.spec
        judge = spec.judge.model if spec.judge and spec.fallback_judge else None
        judges = {"judge": judge, "fallback": spec.fallback_judge and spec.fallback_judge.model}
        table = connection.sql(read_sql("irregular"), params=judges).to_arrow_table()
        self._rows = [IrregularRow(**row) for row in table.to_pylist()]
        self.mixed_versions: dict[str, list[str]] = {
            row["system"]: row["versions"] for row in query(connection, "versions")
        }

    def rows(self, kind: RowKind) -> list[IrregularRow]:
        return [row for row in self._rows if row.kind == kind]

    def labels(self) -> Iterator[str]:
        """For beside the stamp."""
        if aside := self._metadata.spec.set_aside:
            yield f"{_counted(aside, 'question')} set aside"
        if fallback := self.rows("fallback"):
            yield f"{_counted(fallback, 'row')} judged by a fallback judge"
        if own := self.rows("own"):
            yield f"{_counted(own, 'row')} judged by the user"

    def warnings(self) -> Iterator[str]:
        metadata, fallback = self._metadata, self.rows("fallback")
        if aside := metadata.spec.set_aside:
            yield f"Set aside for every system: {_counted(aside, 'question')} ({some(aside)})."
        for judge in dict.fromkeys(row.judge for row in fallback):
            rows = [row for row in fallback if row.judge == judge]
            yield f"The fallback judge {judge} judged {_counted(rows, 'row')}: {named(rows)}."
        if own := self.rows("own"):
            yield f"The user's own verdict stands for {_counted(own, 'row')}: {named(own)}."
        yield from _upgrades(metadata)


def failures(tallies: Sequence[Tally]) -> str | None:
    """The systems' own zeros in a phrase, for the stamp's line."""
    failed = [
        f"{entry_name(tally)} failed on {count:,} of {tally.rows:,} rows"
        + (" and is unranked" if tally.outage else "")
        for tally in tallies
        if (count := sum(tally.errors.values()))
    ]
    return f"{some(failed)}, scored 0 (see --retry-failed)" if failed else None


def named(rows: Sequence[IrregularRow]) -> str:
    return some(list(dict.fromkeys(f"{row.question_id} of {entry_name(row)}" for row in rows)))


def _upgrades(metadata: Metadata) -> Iterator[str]:
    changes = {
        f"{name} {version} (at first {first})"
        for attempt in metadata.attempts
        for name, version in attempt.packages.items()
        if (first := metadata.packages.get(name, version)) != version
    }
    if changes:
        yield f"The trial was resumed with other software: {', '.join(sorted(changes))}."


def _counted(things: Sequence[object], noun: str) -> str:
    return f"{len(things):,} {noun}{'' if len(things) == 1 else 's'}"
