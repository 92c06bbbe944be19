"""The stores that a trial has made: a record of each, opening one, and dropping it."""

import re
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from ...adapters.memory.driver import Driver, sleep_checking
from ...adapters.memory.kit.service import Service
from ...adapters.meter import StoreMeter
from ...core.digest import digest, slug
from ...core.errors import CallFailed, InputError, OperatorError, TimedOut
from ...core.records import ChatSession, Query, Turn, Usage
from ...core.retry import Breaker
from ...core.rows import CallRow, IngestRow, Stage
from ...core.settings import redact
from ..folder.journal import Journal, with_usage
from ..folder.layout import Unit
from ..folder.shards import Stamp, read_shard, read_stamp, write_atomically, write_shard
from .adapter import Adapter, load_adapter
from .attempt import Attempt

# Seconds for the one try of a call that costs no score if it fails.
BRIEF_TIMEOUT = 15
_PLAIN = ChatSession("D1", datetime(2024, 1, 1), (Turn("D1:1", "User", "Hello."),))
# The signs of a search that has not found its service: before any write was accepted, and after.
_UNREACHED = {False: ("no_route", "unreachable", "unavailable"), True: ("no_route", "unreachable")}


class StoreRecord(BaseModel):
    """Saved before the first write. `parts` maps names to handles: one, or one per speaker.

    `dropping` is saved before the first delete, which may take effect though it seems to fail.
    """

    row: IngestRow
    parts: dict[str, dict[str, Any]] = {}
    created: datetime
    dropping: bool = False
    dropped: bool = False


@dataclass(frozen=True)
class Stores:
    """The stores of one system, run and group."""

    attempt: Attempt
    unit: Unit

    @property
    def path(self) -> Path:
        """A system sees this path, and a conversation's id can give its answer away."""
        unnamed = replace(self.unit, group=digest(self.unit.group)[:16])
        return self.attempt.folder.path / "stores" / unnamed.stem

    def adapter(self) -> Adapter:
        system = self.attempt.spec.system(self.unit.system)
        adapter = load_adapter(system, self.attempt.terms.adapter_files)
        # A Dask worker may hold the code of an earlier trial, or find other files.
        code = self.attempt.metadata.code.get(system.label)
        if code not in (None, adapter.code):
            adapter = load_adapter(system, self.attempt.terms.adapter_files, afresh=True)
            if code != adapter.code:
                raise InputError(f"The code of {system.label} is not what the trial began with.")
        return adapter

    def records(self) -> list[StoreRecord]:
        """Oldest first. A record that names a store which this trial didn't make is ignored."""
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

    def is_ready(self, record: StoreRecord) -> bool:
        on_disk = all((self.path / part).is_dir() for part in record.parts)
        return record.row.outcome == "filled" and not record.dropping and on_disk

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

    def save_shard(self) -> bool:
        """List the records in the ingest shard, so that a lost one is rebuilt without an ingest."""
        rows = [record.row for record in self.records()]
        path = self.attempt.folder.shard("ingest", self.unit)
        key = digest(
            [(r.store, r.outcome, *filter(None, (r.searched_version, r.drop_error))) for r in rows]
        )
        stamp = read_stamp(path)
        if not rows or (stamp and stamp.key == key):
            return False
        if stamp:
            # A row outlives its record, which stays behind if a folder is passed on without stores.
            recorded = {row.store for row in rows}
            rows = [row for row in read_shard(path, IngestRow) if row.store not in recorded] + rows
        write_shard(path, IngestRow, rows, Stamp(key=key))
        return True

    def drop(self, adapter: Adapter, record: StoreRecord) -> CallFailed | None:
        """A store that can't be dropped stays on record for `memtrial clean`."""
        failure = self._drop(adapter, record)
        record.row.drop_error = str(failure) if failure else None
        self.save(record)
        self.save_shard()
        return failure

    def _drop(self, adapter: Adapter, record: StoreRecord) -> CallFailed | None:
        if not adapter.system.deletes:
            return CallFailed(f"{record.row.system} offers no way to delete a store. Do it there.")
        # So that a dead service is not waited for twice.
        once = record.row.outcome != "filled" or self.attempt.health.has_given_up(record.row.system)
        record.dropping = True
        self.save(record)
        with OpenStore(
            self, adapter, record, "ingest", self.attempt.guard.check_running, once
        ) as store:
            try:
                for part in record.parts:
                    store.driver(part).drop()
            except CallFailed as error:
                return error
        record.dropped = True
        self.save(record)
        self.early_rows(record).unlink(missing_ok=True)
        for part in record.parts:
            shutil.rmtree(self.path / part, ignore_errors=True)
        return None

    def drop_unless_kept(self) -> None:
        """A missing key or adapter file costs no result: the store stays on record for `clean`."""
        with suppress(InputError):
            for record in self.left_to_drop():
                self.drop(self.adapter(), record)

    def left_to_drop(self) -> list[StoreRecord]:
        keep = self.attempt.spec.keep_stores
        return [] if keep else [record for record in self.records() if not record.dropped]


class OpenStore:
    """A store in use, with its meter. The system's own calls are journalled like `call`."""

    def __init__(
        self,
        stores: Stores,
        adapter: Adapter,
        record: StoreRecord,
        stage: Stage,
        check: Callable[[], None],
        once: bool = False,
    ) -> None:
        attempt, row = stores.attempt, record.row
        self.adapter, self.record = adapter, record
        self.call = CallRow(
            stage=stage,
            system=row.system,
            run=row.run,
            conversation_id=row.conversation_id,
            store=row.store,
            model="",
        )
        self.breaker = Breaker(row.system)
        self._path, self._guard, self._check = stores.path, attempt.guard, check
        patience = attempt.spec.patience
        brief = {"attempts": 1, "search_timeout": min(patience.search_timeout, BRIEF_TIMEOUT)}
        self._patience = patience.model_copy(update=brief if once else {})
        self._journal = Journal(attempt.folder.journal(stage, replace(stores.unit, budget=None)))
        self._meter = StoreMeter(
            self._record, attempt.guard.check, patience, attempt.models.limiters
        )
        self._availability = None if once else attempt.health.availability[row.system]
        self._errors = attempt.folder.path / "errors"
        self._drivers: dict[str, Driver] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self._meter.close()

    def release(self) -> None:
        """Close the system's instances. The next call gets new ones."""
        for driver in self._drivers.values():
            driver.close()

    def driver(self, part: str) -> Driver:
        if part not in self._drivers:
            self._drivers[part] = Driver(
                self.adapter.system,
                name=part,
                path=self._path / part,
                options=self.adapter.options,
                meter=self._meter,
                handle=self.record.parts[part],
                patience=self._patience,
                breaker=self.breaker,
                check=self._check_during_call,
                availability=self._availability,
                on_crash=self._keep_traceback,
            )
        return self._drivers[part]

    def attribute(self, budget: int | None, question_id: str) -> None:
        """Say whom the next calls serve. Some systems report their calls only when closed."""
        if self.call.question_id is not None and budget != self.call.budget:
            self.release()
        self.call.budget, self.call.question_id = budget, question_id

    def check(self) -> None:
        """Called after a failure: one that the operator or a stop caused is nobody's score."""
        self.check_meter()
        self._check()

    def check_meter(self) -> None:
        """Called after a step, because a system may swallow a model call that was refused."""
        meter = self._meter
        if error := meter.stopped or meter.unresolved_refusal() or meter.lost_call():
            raise error

    def require_an_answer(self, method: str, failure: CallFailed) -> None:
        """Stop the trial if the system's service has never answered: its address is then wrong.

        One plain request tells that from a service that only this input is too much for. A write
        goes only to a store whose ingest has failed, and which is never searched.
        """
        answered = self._availability.answered if self._availability else {method: 0}
        system, label = self.adapter.system, self.record.row.system
        is_service = issubclass(system, Service)
        over_network = failure.sign != "crash" and not isinstance(failure, TimedOut)
        if method in answered or not (is_service or over_network):
            return
        if method == "search" and failure.sign not in _UNREACHED[bool(answered)]:
            return
        driver = self.driver(next(reversed(self.record.parts)))
        with suppress(CallFailed):
            if method == "search":
                driver.search(Query(_PLAIN.turns[0].text, top_k=1))
            else:
                driver.add(_PLAIN)
            return
        self.check()
        at = f" at {redact(system.access.url)}" if issubclass(system, Service) else ""
        where = f" Check {system.access.url_variable}." if issubclass(system, Service) else ""
        raise OperatorError(
            f"{label} has not accepted any {'search' if method == 'search' else 'write'}{at}: "
            f"{str(failure).rstrip('.')}.{where} Nothing was scored for it. Mend this and resume."
        )

    def note_version(self) -> None:
        """After the searches: a service may have been upgraded since the store was filled."""
        row = self.record.row
        with suppress(CallFailed):
            driver = self.driver(next(iter(self.record.parts)))
            driver.availability = None
            if (version := driver.about().version) not in (None, row.version):
                row.searched_version = version

    def pause(self, seconds: float) -> None:
        sleep_checking(seconds, self._check_during_call)

    def _check_during_call(self) -> None:
        if error := self._meter.operator_error or self._meter.stopped:
            raise error
        self._check()

    def _keep_traceback(self, message: str, traceback: str) -> None:
        """One file for each line that raises, which is how such a message ends."""
        kind, place = message.partition(":")[0], message.rpartition(" (")[2]
        path = self._errors / f"{slug(self.record.row.system)}-{digest(kind, place)[:8]}.txt"
        with suppress(OSError):
            if not path.exists():
                write_atomically(path, traceback.encode())

    def _record(self, usage: Usage) -> None:
        call = with_usage(self.call, usage)
        self._journal.append(call)
        self._guard.spend(call)
