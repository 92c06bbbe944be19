"""The stores that a trial has made, and the record of each."""

import re
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ...core.digest import digest, slug
from ...core.errors import InputError
from ...core.rows import IngestRow
from ..folder.folder import Unit
from ..folder.shards import Stamp, read_shard, read_stamp, write_atomically, write_shard
from .adapter import Adapter, load_adapter
from .attempt import Attempt, OpenStore

# The file in which an entry's own answers wait for their shard.
OWN_ANSWERS = "answers-{}.jsonl"


class Description(BaseModel):
    """What `about()` says with one entry's options."""

    mode: str | None
    warnings: list[str]


class StoreRecord(BaseModel):
    """What is known of one store. It is saved before the first write.

    `parts` maps names to handles: one, or one for each speaker.
    `dropping` is saved before the first delete, which may take effect though it seems to fail.
    A store that is `written` has all its turns, and a later attempt can go on waiting for it.
    """

    row: IngestRow
    parts: dict[str, dict[str, Any]] = {}
    created: datetime
    written: bool = False
    # The system has not said whether it is metered, so a call through the meter shows that it is.
    meters_by_route: bool = False
    # The other entries that search it, by label.
    sharers: dict[str, Description] = {}
    dropping: bool = False
    dropped: bool = False


@dataclass(frozen=True)
class Stores:
    """The stores of one system, run and group."""

    attempt: Attempt
    unit: Unit

    @property
    def path(self) -> Path:
        """Their folder. A system sees it, and a conversation's id can give an answer away."""
        unnamed = replace(self.unit, group=digest(self.unit.group)[:16])
        return self.attempt.folder.path / "stores" / unnamed.stem

    @property
    def are_in_memory(self) -> bool:
        return self.unit.system in self.attempt.terms.in_memory

    @property
    def open(self) -> dict[str, OpenStore]:
        """Those that stay open from one stage to the next, by name."""
        return self.attempt.open_stores.setdefault(self.unit, {})

    def adapter(self, label: str | None = None) -> Adapter:
        """The adapter of the entry that fills them, or of another that searches them."""
        system = self.attempt.spec.system(label or self.unit.system)
        adapter = load_adapter(system, self.attempt.loader)
        # A Dask worker may find other files.
        if self.attempt.metadata.code.get(system.label) not in (None, adapter.code.digests):
            raise InputError(f"The code of {system.label} is not what the trial began with.")
        return adapter

    def records(self) -> list[StoreRecord]:
        """The records, oldest first, without any that names a store this trial didn't make."""
        own = re.compile(rf"memtrial-{slug(self.attempt.metadata.id)}-r\d+-[0-9a-f]{{12}}(-\d+)?")
        records = []
        for path in self.path.glob("*.json"):
            with suppress(ValidationError):
                record = StoreRecord.model_validate_json(path.read_bytes())
                if all(map(own.fullmatch, (record.row.store, *record.parts))):
                    records.append(record)
        return sorted(records, key=lambda record: record.created)

    def latest(self) -> dict[str, StoreRecord]:
        return {record.row.conversation_id: record for record in self.records()}

    def left_to_drop(self) -> list[StoreRecord]:
        """The stores to drop. One that has not settled is kept, for a retry to go on waiting."""
        if self.attempt.spec.keep_stores and not self.are_in_memory:
            return []
        return [each for each in self.records() if not (each.dropped or self.is_settling(each))]

    def is_ready(self, record: StoreRecord) -> bool:
        return record.row.outcome == "filled" and self._exists(record)

    def is_settling(self, record: StoreRecord) -> bool:
        return record.written and record.row.outcome != "filled" and self._exists(record)

    def _exists(self, record: StoreRecord) -> bool:
        if record.dropping or (self.are_in_memory and record.row.store not in self.open):
            return False
        return all((self.path / part).is_dir() for part in record.parts)

    def is_of_this_attempt(self, record: StoreRecord) -> bool:
        return record.created > self.attempt.metadata.attempts[-1].started

    def early_rows(self, record: StoreRecord) -> Path:
        """The file of the searches that were made in mid-history."""
        return self.path / f"{record.row.store}.parquet"

    def new(self, conversation_id: str) -> StoreRecord:
        name = f"memtrial-{slug(self.attempt.metadata.id)}-r{self.unit.run}-{uuid.uuid4().hex[:12]}"
        row = IngestRow(
            system=self.unit.system,
            run=self.unit.run,
            conversation_id=conversation_id,
            store=name,
            outcome="interrupted",
        )
        return StoreRecord(row=row, created=datetime.now(UTC))

    def save(self, record: StoreRecord) -> None:
        write_atomically(self.path / f"{record.row.store}.json", record.model_dump_json().encode())

    def save_shard(self, rewrite: bool = False) -> bool:
        """List the records in the ingest shard, so that a lost one is rebuilt without an ingest.

        Each entry that shares a store lists it too, and so is charged for it.
        """
        rows: dict[str, list[IngestRow]] = defaultdict(list)
        for record in self.records():
            rows[record.row.system].append(record.row)
            for label, said in record.sharers.items():
                rows[label].append(replace(record.row, system=label, drop_error=None, **dict(said)))
        written = [self._save_rows(label, own, rewrite) for label, own in rows.items()]
        return any(written)

    def _save_rows(self, label: str, rows: list[IngestRow], rewrite: bool) -> bool:
        path = self.attempt.folder.shard("ingest", replace(self.unit, system=label))
        key = digest(
            [(r.store, r.outcome, *filter(None, (r.searched_version, r.drop_error))) for r in rows]
        )
        stamp = read_stamp(path)
        if stamp and stamp.key == key and not rewrite:
            return False
        if stamp:
            # A row outlives its record, which stays behind if a folder is passed on without stores.
            recorded = {row.store for row in rows}
            rows = [row for row in read_shard(path, IngestRow) if row.store not in recorded] + rows
        write_shard(path, IngestRow, rows, Stamp(key=key))
        return True
