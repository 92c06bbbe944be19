"""The one way in which a stage reaches a system: open a store, fill it, wait, search and drop it.

Every call comes out as one of three things:

    a result
    CallFailed                 The system's failure, which the stage may score.
    OperatorError or Stopped   The operator's, which ends the stage with nothing scored.

A system may swallow a model call that the operator's provider refused, and return less than it
should. So leaving the `with` block may raise too, and a stage saves its rows only after that.
"""

import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, Self

from ...adapters.memory.contract import System
from ...adapters.memory.driver import Driver, Hits
from ...adapters.memory.faults import traceback_text
from ...adapters.memory.kit.service import Service
from ...adapters.memory.kit.tools import Search
from ...core.digest import digest, slug
from ...core.errors import BadCall, CallFailed, InputError, OperatorError, Stopped, TimedOut
from ...core.records import ChatSession, Memory, Query, Tool, Turn, Usage
from ...core.remedy import Resume
from ...core.retry import GivenUp
from ...core.rows import CallRow, ErrorType, StageName
from ...core.settings import redact
from ..folder.journal import Journal, with_usage
from ..folder.shards import write_atomically
from .adapter import Adapter
from .attempt import OpenStore
from .store_records import OWN_ANSWERS, StoreRecord, Stores

OWN_TEXT_HITS = 20
# Some services refuse a longer query.
QUERY_CHARACTERS = 400
_PLAIN = ChatSession("D1", datetime(2024, 1, 1), (Turn("D1:1", "User", "Hello."),))
_REQUESTS = {"add": "write", "search": "search", "answer": "question"}


class StoreSession(Driver):
    """A store in use by one stage. The model calls that its system makes are journalled.

    `adapter` is that of the entry that uses the store, by default the one that fills it. A `brief`
    session is for calls that cost no score: each gets one short try, and a failure may be
    anybody's. That also holds for a failure in a session `to_drop`, which the cost cap lets pass.
    """

    def __init__(
        self,
        stores: Stores,
        record: StoreRecord,
        stage: StageName,
        adapter: Adapter | None = None,
        *,
        brief: bool = False,
        to_drop: bool = False,
    ) -> None:
        self.stores, self.record, self.attempt = stores, record, stores.attempt
        self.adapter = adapter = adapter or stores.adapter()
        label, row, patience = adapter.spec.label, record.row, self.attempt.spec.patience
        kept = _kept_open(stores, record, adapter)
        self._open = kept or OpenStore(self.attempt.models)
        store = stores.path, record.parts, self._open.meter
        super().__init__(label, adapter.system, adapter.options, *store, patience)
        self.instances, self.is_kept_open = self._open.instances, bool(kept)
        self.health, self.waits_out_outages = self.attempt.health[label], True
        if brief:
            self.be_brief()
        self._is_scored = not (brief or to_drop)
        guard = self.attempt.guard
        self._check_guard = guard.check_running if to_drop else guard.check
        self.call_row = CallRow(
            stage=stage,
            system=label,
            run=row.run,
            conversation_id=row.conversation_id,
            store=row.store,
            model="",
        )
        unit = replace(stores.unit, system=label, budget=None)
        self.journal = Journal(self.attempt.folder.journal(stage, unit))
        self._open.recorders.append(self._journal_call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._is_scored and (error is None or isinstance(error, CallFailed)):
                self.check_meter()
        finally:
            if not self.is_kept_open:
                self._open.close()
            # The first stays, for a call that is still in flight.
            elif self._open.recorders[1:]:
                self._open.recorders.pop()

    # Writing

    def open(self, part: str) -> None:
        """Create a part. It is on record before the system hears of it."""
        self.handles.setdefault(part, {})
        self.stores.save(self.record)
        super().open(part)
        if self.handles[part]:
            self.stores.save(self.record)

    def add(self, sessions: Iterable[ChatSession]) -> None:
        """Write more chat sessions to a filled store."""
        for session in sessions:
            self.call_each("add", session)

    def consolidate(self, pause: float) -> None:
        """Let the system merge its memories. Work in the background gets `pause` seconds more."""
        self.call_each("consolidate")
        self.pause(0 if self.system.files_only else pause)
        self.settle()

    # Searching

    def begin_question(self, question_id: str, budget: int | None = None) -> None:
        """Charge the next calls to this question. It fails if the system has been given up."""
        # Some systems report their calls only when closed.
        if self.call_row.question_id is not None and budget != self.call_row.budget:
            self.release()
        self.call_row.budget, self.call_row.question_id = budget, question_id
        if self.health.searches.is_open:
            self._check_operators_side()
            self.health.searches.check()

    def search(self, query: Query) -> Hits:
        """The memories for a question, as the entry's reranker and `top_k` order and cut them."""
        spec = self.adapter.spec
        with self.doubting_address("search"):
            memories, seconds, over_top_k = super().search(query)
            if spec.rerank:
                from ...adapters.models.encoders import reranked

                started = time.perf_counter()
                memories = reranked(spec.rerank, query.text, memories)
                seconds += time.perf_counter() - started
        return Hits(memories[: spec.top_k], seconds, over_top_k)

    def reading_tools(self) -> list[Tool]:
        """What a reader may call: the system's own tools, or else its search."""
        if self.system.reading_tools is System.reading_tools:
            return [Search.tool()]
        return list(self.call(next(iter(self.handles)), "reading_tools")[0])

    def read_with(self, name: str, arguments: dict[str, Any], query: Query) -> Hits | BadCall:
        """Make a reader's call. `query` is the search that the question gets without tools.

        A call that fails is the reader's mistake if the system can serve that search.
        """
        found: Hits | BadCall
        try:
            if self.system.reading_tools is System.reading_tools:
                asked = Search.of(arguments)
                found = self.search(replace(query, text=asked.query))
                found = found._replace(memories=found.memories[: asked.limit])
            else:
                with self.doubting_address("search"):
                    found = self.call_tool("call_reading_tool", self.handles, name, arguments)
        except (TimedOut, GivenUp):
            raise
        except (BadCall, CallFailed) as error:
            if isinstance(error, CallFailed):
                self.search(query)
            found = BadCall(str(error))
        # The result is saved at once.
        self.check_meter()
        return found

    def answer(self, query: Query) -> tuple[str, float]:
        """The system's own answer and its seconds. It can be saved at once."""
        with self.doubting_address("answer"):
            answer = super().answer(query)
        self.check_meter()
        return answer

    def look_for(self, text: str) -> list[Memory]:
        """Search for something that was written, by its own text, to see whether it was kept.

        A store that a search would change is listed instead.
        """
        if self.system.changed_by_search and (held := self.memories()) is not None:
            return held
        # An earlier attempt's store may be gone, and then answers as a wrong address does.
        must_exist = self._is_scored and self.stores.is_of_this_attempt(self.record)
        with self.doubting_address("search" if must_exist else None):
            hits = super().search(Query(text[:QUERY_CHARACTERS], top_k=OWN_TEXT_HITS))
        self.check_meter()
        return hits.memories

    # Whose fault a failure is

    def call(self, part: str, method: str, *args: Any) -> tuple[Any, float]:
        """Every call to the system passes here, and fails only if that is the system's fault."""
        try:
            return super().call(part, method, *args)
        except CallFailed:
            if self._is_scored:
                self._check_operators_side()
            raise

    def failure(self, message: str) -> CallFailed:
        """The failure to raise for a result that is wrong, unless the operator has caused that."""
        self._check_operators_side()
        return CallFailed(message)

    @contextmanager
    def doubting_address(self, method: str | None) -> Iterator[None]:
        """Let a failure pass only if the system is known to be reachable with this method."""
        try:
            yield
        except CallFailed as failure:
            # A breaker or a reranker fails without a call to the system.
            self._check_operators_side()
            if method and not isinstance(failure, GivenUp):
                self._require_an_answer(method, failure)
            raise

    def check(self) -> None:
        if error := self.meter.operator_error or self.meter.stopped:
            raise error
        self._check_guard()

    def check_meter(self) -> None:
        """Raise what went wrong with the system's model calls, which it may have swallowed.

        A system may still repeat such a call, so this is not asked after every call that succeeds.
        """
        if error := self.meter.stopped or self.meter.unresolved_refusal() or self.meter.lost_call():
            raise error

    def on_crash(self, message: str, error: BaseException) -> None:
        """Save one traceback for each line that raises, which is how such a message ends."""
        kind, place = message.partition(":")[0], message.rpartition(" (")[2]
        name = f"{slug(self.label)}-{digest(kind, place)[:8]}.txt"
        with suppress(OSError):
            if not (path := self.attempt.folder.path / "errors" / name).exists():
                write_atomically(path, traceback_text(error).encode())

    def _check_operators_side(self) -> None:
        self.check_meter()
        self._check_guard()

    def _require_an_answer(self, method: str, failure: CallFailed) -> None:
        """Stop the trial if the system's service has never answered: its address is then wrong.

        One plain request tells that from a service that only this input is too much for. A write
        goes only to a store whose ingest has failed, and which is never searched.
        """
        answered = self.health.answered
        access = self.system.access if issubclass(self.system, Service) else None
        over_network = failure.sign != "crash" and not isinstance(failure, TimedOut)
        # A search that has not found its service. One that has taken writes may be down instead.
        unreached = ["no_route", "unreachable"] + ([] if answered else ["unavailable"])
        is_in_doubt = (access or over_network) and (method == "add" or failure.sign in unreached)
        if method in answered or not is_in_doubt:
            return
        request = _PLAIN if method == "add" else Query(_PLAIN.turns[0].text, top_k=1)
        with suppress(CallFailed):
            self.call([*self.handles][-1], method, request)
            return
        at = f" at {redact(access.url)}" if access else ""
        where = f" Check {access.url_variable}." if access else ""
        raise OperatorError(
            f"{self.label} has not accepted any {_REQUESTS[method]}{at}: "
            f"{str(failure).rstrip('.')}.{where} Nothing was scored for it. Mend this and ",
            Resume("resume"),
            ".",
        )

    def _journal_call(self, usage: Usage) -> None:
        call = with_usage(self.call_row, usage)
        self.journal.append(call)
        self.attempt.guard.spend(call)


def _kept_open(stores: Stores, record: StoreRecord, adapter: Adapter) -> OpenStore | None:
    """The instances that outlast a session, of a store that lives in them or is slow to start."""
    attempt, name = stores.attempt, record.row.store
    if stores.are_in_memory:
        if record.parts and not (name in stores.open or record.dropping):
            lost = f"A store of {record.row.system} was lost with its process. "
            raise Stopped(lost, Resume(), " to fill it again.")
    else:
        # A probe has several clients at once, and Dask may give the next stage to another worker.
        has_one_client = attempt.metadata.kind != "probe" and not attempt.terms.workers
        as_filled = adapter.spec.options == attempt.spec.system(stores.unit.system).options
        stays_open = adapter.system.stays_open and has_one_client and as_filled
        # So a task has one server running at a time.
        for other, store in stores.open.items():
            if other != name or not stays_open:
                store.close()
        if not stays_open:
            return None
    return stores.open.setdefault(name, OpenStore(attempt.models))


def error_type_of(failure: CallFailed) -> ErrorType:
    """The `error_type` of the row of a search that failed."""
    if isinstance(failure, GivenUp):
        return "system_error"
    return "timeout" if isinstance(failure, TimedOut) else "retrieval_failed"


def clear_up(stores: Stores) -> None:
    """Once the searches are in their shard, remove what only served them. It can be repeated."""
    stores.save_shard()
    for path in stores.path.glob(OWN_ANSWERS.format("*")):
        path.unlink()
    # A missing key or adapter file costs no result.
    with suppress(InputError):
        for record in stores.left_to_drop():
            drop_store(stores, record, stores.adapter())
    stores.attempt.close_stores(stores.unit)


def drop_store(stores: Stores, record: StoreRecord, adapter: Adapter) -> CallFailed | None:
    """Drop a store and its files. One that can't be dropped stays on record for `clean`."""
    health, failure = stores.attempt.health[stores.unit.system], None
    # So that a dead service is not waited for twice.
    brief = record.row.outcome != "filled" or health.ingests.is_open or health.searches.is_open
    try:
        if not adapter.system.deletes:
            raise CallFailed(f"{stores.unit.system} offers no way to delete a store. Do it there.")
        record.dropping = True
        stores.save(record)
        with StoreSession(stores, record, "ingest", adapter, brief=brief, to_drop=True) as store:
            store.is_kept_open = False
            store.drop()
    except CallFailed as error:
        failure = error
    record.dropped, record.row.drop_error = not failure, str(failure) if failure else None
    stores.save(record)
    if record.dropped:
        stores.early_rows(record).unlink(missing_ok=True)
        for part in record.parts:
            shutil.rmtree(stores.path / part, ignore_errors=True)
    stores.save_shard()
    return failure
