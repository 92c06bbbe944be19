"""Calling a system for one store, with the harness's timeouts, retries and timing.

A store has one part, or one for each speaker. Each part has an instance of the system, and each
instance has a thread of its own, so that a call that hangs can be left behind.
"""

import asyncio
import inspect
import json
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from datetime import datetime
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar, cast

from pydantic import TypeAdapter, ValidationError
from tenacity import Retrying

from ...core.computing import Memo
from ...core.errors import BadCall, CallFailed, InputError, MemtrialError, TimedOut
from ...core.records import Memory, Query
from ...core.retry import POLL, Breaker, policy, sleep_checking
from ...core.spec import Patience
from ...core.text import storable
from ..meter import StoreMeter
from .contract import EXTRACTION_TIMEOUT, About, Options, Store, System
from .faults import Health, classify, has_lost_its_connection
from .kit.results import take_turns

T = TypeVar("T")
CLOSE_TIMEOUT = 30
# Seconds for the one try of a call that costs no score if it fails.
BRIEF_TIMEOUT = 15
# For timeouts and outages, a call of a tool is a search or a write like any other.
_COUNTS_AS = {"reading_tools": "about", "call_reading_tool": "search", "call_writing_tool": "add"}
_ABOUT = TypeAdapter(About)
# What a method has returned, and the seconds that it took.
_Result = tuple[Any, float]


class Hits(NamedTuple):
    """What a search returned. `over_top_k` says that a part returned more than was asked for."""

    memories: list[Memory]
    seconds: float
    over_top_k: bool


class Unsettled(TimedOut):
    """Everything was written, but the service has not finished with it."""


class Instance:
    """An instance of a system, which is made at the first call, and the thread that runs it.

    An `instant` system runs on the caller's thread.
    """

    def __init__(self, system: type[System], store: Store, made: System | None = None) -> None:
        self._system, self.store, self._made = system, store, made
        self._runner = asyncio.Runner()
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._last_call: Future[_Result] | None = None
        if not system.instant:
            threading.Thread(target=self._serve, name="memtrial-store", daemon=True).start()

    def submit(self, method: str, *args: Any) -> Future[_Result]:
        future = self._last_call = Future()
        if self._system.instant:
            # On the caller's own thread, Ctrl-C is the caller's.
            self._perform(method, args, future, (Exception, SystemExit, asyncio.CancelledError))
        else:
            self._calls.put(partial(self._perform, method, args, future, BaseException))
        return future

    def on_new_thread(self) -> "Instance":
        """The same instance, without the call that is stuck."""
        self._calls.put(None)
        return Instance(self._system, self.store, self._made)

    def close(self) -> None:
        """Close the instance, without waiting for one that is stuck."""
        if is_stuck := self._last_call and not self._last_call.done():
            self.store.abandon()
        closed = self.submit("close")
        self._calls.put(None)
        wait([closed], timeout=0 if is_stuck else CLOSE_TIMEOUT)

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
        self._runner.close()

    def _perform(self, method: str, args: Any, future: Future[_Result], caught: Any) -> None:
        try:
            if self._made is None and method != "close":
                self._made = self._system(self.store)
            started = time.perf_counter()
            value = getattr(self._made, method)(*args) if self._made is not None else None
            if inspect.isawaitable(value) or inspect.isasyncgen(value):
                value = self._runner.run(_resolve(value))
            if isinstance(value, Iterator):
                value = list(value)
            future.set_result((value, time.perf_counter() - started))
        except caught as error:
            future.set_exception(error)


async def _resolve(value: Any) -> Any:
    return [item async for item in value] if inspect.isasyncgen(value) else await value


class Driver:
    """Calls a system for one store. A trial's sessions and a check's stores are both built on it.

    `handles` has the parts that may exist, by name, and each keeps its files under `folder`.
    A method that fails raises `CallFailed`, or a `MemtrialError` that should stop the trial.
    """

    def __init__(
        self,
        label: str,
        system: type[System],
        options: Options,
        folder: Path,
        handles: dict[str, dict[str, Any]],
        meter: StoreMeter,
        patience: Patience,
    ) -> None:
        self.label, self.system, self.options = label, system, options
        self.folder, self.handles, self.meter, self.patience = folder, handles, meter, patience
        self.instances: dict[str, Instance] = {}
        self.is_kept_open = system.in_memory is True
        self.health, self.waits_out_outages = Health(label, patience), False
        # The time inside the system's methods, without the harness's waits.
        self.seconds = 0.0
        self._breaker, self._cleaned = Breaker(label), Memo(_cleaned)
        self._last_request_at = self._paused = 0.0
        self._was_disconnected = False

    def be_brief(self) -> None:
        """Give each call from now on one short try."""
        timeout = min(self.patience.search_timeout, BRIEF_TIMEOUT)
        self.patience = self.patience.model_copy(update={"attempts": 1, "search_timeout": timeout})
        self.waits_out_outages = False

    def open(self, part: str) -> None:
        (self.folder / part).mkdir(parents=True, exist_ok=True)
        # Noted first, so that a part whose `open` fails half way is dropped too.
        self.handles.setdefault(part, {})
        returned = self.call(part, "open")[0] or {}
        try:
            handle = dict(json.loads(json.dumps(dict(returned))))
        except (TypeError, ValueError):
            raise CallFailed("open() must return a dict that JSON can hold, or None") from None
        self.handles[part] = self.instance(part).store.handle = handle

    def settle(self) -> float:
        """Wait until every part has settled, and return the seconds that it took."""
        started = time.monotonic()
        for part in self.handles:
            try:
                self._wait_until_settled(part)
            finally:
                self.health.backlogs.pop(part, None)
        return time.monotonic() - started

    def search(self, query: Query) -> Hits:
        results = self.call_each("search", query)
        rankings = [self._checked(found, "search") for found, _ in results]
        # Scores of different parts can't be compared, so their ranks take turns.
        memories = list(dict.fromkeys(take_turns(rankings))) if rankings[1:] else rankings[0]
        over_top_k = any(query.top_k and len(found) > query.top_k for found in rankings)
        return Hits(memories, sum(seconds for _, seconds in results), over_top_k)

    def answer(self, query: Query) -> tuple[str, float]:
        """The answer and seconds of a system that answers by itself. It has only one part."""
        [(text, seconds)] = self.call_each("answer", query)
        if not isinstance(text, str):
            raise CallFailed(f"answer() returned {type(text).__name__}, not text")
        return storable(text), seconds

    def call_tool(
        self, method: str, parts: Iterable[str], name: str, arguments: dict[str, Any]
    ) -> Hits | BadCall:
        """What a reading or a writing tool returns for these parts, as one result."""
        memories, total = [], 0.0
        for found, seconds in (self.call(part, method, name, arguments) for part in parts):
            if isinstance(found, BadCall):
                return found
            memories += self._checked(found, method)
            total += seconds
        return Hits(memories, total, False)

    def memories(self) -> list[Memory] | None:
        """All that the store holds, or None if the system cannot tell."""
        listed = [found for found, _ in self.call_each("memories")]
        if any(found is None for found in listed):
            return None
        return [memory for found in listed for memory in self._checked(found, "memories")]

    def about(self, part: str | None = None) -> About:
        """What a part says of the system, by default the first."""
        about = self.call(part or next(iter(self.handles)), "about")[0]
        try:
            _ABOUT.validate_python(vars(about) if isinstance(about, About) else None)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "it is not one"
            wrong = f"{self.label}: about() must return a memtrial.About ({problem})."
            raise InputError(wrong) from None
        return cast(About, about)

    def drop(self) -> None:
        self.call_each("drop")

    def remove_files(self) -> None:
        """Leave of a dropped store what a trial leaves, so that it can be searched for remains."""
        self.close()
        for part in self.handles:
            shutil.rmtree(self.folder / part, ignore_errors=True)
            (self.folder / part).mkdir(exist_ok=True)
        # A store that is gone may fail like a service that is down.
        self.waits_out_outages = False

    def close(self) -> None:
        """Close the instances. The next call gets new ones."""
        while self.instances:
            self.instances.popitem()[1].close()

    def release(self) -> None:
        """Close the instances, unless they are to stay, as those of a store in memory are."""
        if not self.is_kept_open:
            self.close()

    def call_each(self, method: str, *args: Any) -> list[_Result]:
        return [self.call(part, method, *args) for part in self.handles]

    def call(self, part: str, method: str, *args: Any) -> _Result:
        """What a method returns for one part, and the seconds that the successful try took."""
        self._breaker.check()
        started, kind = time.monotonic(), _COUNTS_AS.get(method, method)
        try:
            result = self._repeated(kind, (method, args), partial(self._try, part, method, args))
        except CallFailed as error:
            # A refusal of one request says nothing about the next.
            if error.retry:
                self._breaker.failed(str(error), started)
            raise
        self._breaker.succeeded()
        self.seconds += result[1]
        return result

    def instance(self, part: str) -> Instance:
        if part not in self.instances:
            place = part, self.folder / part, self.options, self.handles[part]
            store = Store(*place, self.meter, partial(self._retried, part))
            self.instances[part] = Instance(self.system, store)
        return self.instances[part]

    def pause(self, seconds: float) -> None:
        """Sleep, unless `check` ends that. It counts towards no call's time or timeout."""
        self._paused += seconds
        sleep_checking(seconds, self.check)

    def check(self) -> None:
        """Is polled during a call, which it ends by raising."""

    def on_crash(self, message: str, error: BaseException) -> None:
        """Is told of each of the adapter's own exceptions."""

    def _wait_until_settled(self, part: str) -> None:
        """The deadline starts again whenever one of the system's backlogs shrinks."""
        started = time.monotonic()
        while True:
            said = self.call(part, "settled")[0]
            self.health.note_backlog(part, self.instance(part).store.backlog)
            # One that waits by itself returns None.
            if said is None or said:
                return
            now, since = time.monotonic(), max(started, self.health.backlog_shrank_at)
            if now - since > self.patience.settle_timeout:
                late = f"not settled after {now - started:.0f} s (patience.settle_timeout)"
                raise Unsettled(late)
            self.pause(min(0.05 + (now - started) / 4, 5))

    def _checked(self, found: object, method: str) -> list[Memory]:
        if not isinstance(found, Iterable) or isinstance(found, str | dict):
            raise CallFailed(f"{method}() returned {type(found).__name__}, not a list of Memory")
        try:
            return list(filter(None, self._cleaned.map(found)))
        except ValueError as error:
            raise CallFailed(f"{method}() {error}") from None

    def _repeated(self, kind: str, request: object, once: Callable[[], T]) -> T:
        """Try again what may pass, and then wait out an outage, if a failure would cost score."""
        tries = partial(Retrying(**policy(self.patience, self._breaker), sleep=self.pause), once)
        if self.waits_out_outages and kind not in ("memories", "drop"):
            return self.health.persist(kind, request, tries, self.pause)
        return tries()

    def _try(self, part: str, method: str, args: tuple[Any, ...]) -> _Result:
        self.check()
        instance, kind = self.instance(part), _COUNTS_AS.get(method, method)
        # An instance that is kept may have been made for another driver.
        instance.store.retried = partial(self._retried, part)
        setting, timeout = self._timeout(kind)
        started, excused = time.monotonic(), self._excused(instance)
        future = instance.submit(method, *args)
        while not (future.done() or wait([future], min(POLL, timeout)).done):
            self.check()
            began = started + self._excused(instance) - excused
            # A write of many requests is late when one of them is.
            renewed = min(self._last_request_at, began + self.patience.settle_timeout)
            if time.monotonic() - max(began, renewed if method == "add" else 0) > timeout:
                advice = f"If the system is that slow, raise patience.{setting}."
                late = TimedOut(f"{kind} took more than {timeout:g} s. {advice}", retry=True)
                # The write may still land, so this store can't be trusted with it again.
                late.final = kind == "add"
                failure = self._classified(late, part)
                self._replace_instance(part)
                raise failure
        if (error := future.exception()) is not None:
            failure = self._classified(error, part)
            if has_lost_its_connection(failure, error, self.system):
                # One that writes may hold what it has not sent yet, so it first gets another try.
                if self._was_disconnected or kind in ("search", "answer"):
                    self._replace_instance(part)
                self._was_disconnected = True
            raise failure from None
        value, seconds = future.result()
        self._was_disconnected = False
        return value, max(seconds - (self._excused(instance) - excused), 0)

    def _retried(self, part: str, request: Callable[[], T]) -> T:
        def once() -> T:
            self.check()
            self._last_request_at = time.monotonic()
            try:
                return request()
            except MemtrialError:
                raise
            except Exception as error:
                raise self._classified(error, part) from None

        try:
            return self._repeated("add", request, once)
        except CallFailed as error:
            error.final = True
            raise

    def _replace_instance(self, part: str) -> None:
        """Give up an instance that is stuck or cut off. A store in memory can only go on in it."""
        if self.system.in_memory is True:
            self.instances[part] = self.instances[part].on_new_thread()
        else:
            self.instances.pop(part).close()

    def _timeout(self, kind: str) -> tuple[str, float]:
        """The setting that limits a kind of call, and its seconds."""
        if kind == "answer":
            return "answer_timeout", self.patience.answer_timeout
        if kind in ("open", "search", "about", "drop"):
            return "search_timeout", self.patience.search_timeout
        may_extract = kind in ("settled", "consolidate")
        usual = EXTRACTION_TIMEOUT if may_extract else self.system.add_timeout
        return "add_timeout", self.patience.add_timeout or usual

    def _excused(self, instance: Instance) -> float:
        """The seconds so far in which the system started up, or waited for the harness."""
        return self._paused + instance.store.starting.seconds + self.meter.waiting.seconds

    def _classified(self, error: BaseException, part: str) -> CallFailed | MemtrialError:
        failure = classify(error, self.system, self.label, self.meter, self.folder / part)
        if failure is not error and getattr(failure, "sign", "crash") == "crash":
            self.on_crash(str(failure), error)
        return failure


def _cleaned(memory: object) -> Memory | None:
    """The memory in a form that can be stored, or None if it has no text."""
    if not isinstance(memory, Memory) or not isinstance(memory.text, str):
        raise ValueError("must return memtrial.Memory objects that hold text")
    text, ids, date, speaker = memory.text, memory.source_ids, memory.date, memory.speaker
    if not (date is None or isinstance(date, datetime)):
        raise ValueError(f"returned a date that is not a datetime: {date!r:.40}")
    if not text or text.isspace():
        return None
    plain_speaker = speaker is None or (isinstance(speaker, str) and speaker.isascii())
    plain_ids = type(ids) is tuple and all(type(id) is str for id in ids)
    if plain_ids and text.isascii() and plain_speaker and not (date and date.tzinfo):
        return memory
    return Memory(
        storable(text),
        tuple(map(str, ids)) if isinstance(ids, list | tuple | set) else (str(ids),) if ids else (),
        date and date.replace(tzinfo=None),
        speaker and storable(str(speaker)),
    )
