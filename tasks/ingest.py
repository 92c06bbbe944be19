"""The ingest stage: fill a fresh store for each conversation that still has to be searched."""

import time
from collections.abc import Callable

from ..adapters.memory.contract import About
from ..core.errors import CallFailed, TimedOut
from ..core.records import Conversation
from ..core.retry import GivenUp
from ..core.settings import redact
from ..trial.attempt.adapter import Adapter, changed_system, versions_differ
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.blinding import Blinded
from ..trial.attempt.stores import OpenStore, StoreRecord, Stores
from ..trial.folder.layout import Unit
from ..trial.status import conversations_of
from .lost_writes import has_vanished, sample_writes
from .outcome import CACHED, Outcome


def ingest(attempt: Attempt, unit: Unit, again: bool = False) -> Outcome:
    return fill_stores(Stores(attempt, unit), again, Blinded, sample_writes)


def fill_stores(
    stores: Stores,
    again: bool,
    blind: Callable[[Conversation], Blinded],
    once_filled: Callable[[Stores, StoreRecord], None] = lambda stores, record: None,
) -> Outcome:
    """`blind` gives what a system may see of a conversation."""
    attempt = stores.attempt
    lacking = attempt.checklist.searches_left(stores.unit)
    ready = {id: record for id, record in stores.latest().items() if stores.is_ready(record)}
    wanted = [
        id for id in conversations_of(lacking) if id not in ready or has_vanished(stores, ready[id])
    ]
    failures = []
    try:
        for conversation_id in wanted:
            adapter = stores.adapter()
            # A store that was left half filled is never searched.
            for old in stores.records():
                if old.row.conversation_id == conversation_id and not old.dropped:
                    stores.drop(adapter, old)
            record = stores.new(conversation_id)
            blinded = blind(attempt.conversations.read(conversation_id))
            if failure := _ingest_one(stores, adapter, record, blinded, again):
                failures.append(failure)
            else:
                once_filled(stores, record)
    finally:
        written = stores.save_shard()
    return Outcome.of(failures, "of its ingests") if wanted or written else CACHED


def _ingest_one(
    stores: Stores, adapter: Adapter, record: StoreRecord, blinded: Blinded, again: bool
) -> CallFailed | None:
    attempt, row = stores.attempt, record.row
    breaker = attempt.health.ingests[row.system]
    row.verbatim = adapter.system.verbatim
    failure = None
    started = time.monotonic()
    with OpenStore(stores, adapter, record, "ingest", attempt.guard.check) as store:
        try:
            breaker.check()
            attempt.health.searches[row.system].check()
            _fill(stores, store, blinded)
            row.outcome = "filled"
            breaker.succeeded()
        except CallFailed as error:
            failure = error
            store.check()
            if not isinstance(error, GivenUp):
                store.require_an_answer("add", error)
            row.outcome, row.error_message = "failed", str(error)
            row.error_type = "timeout" if isinstance(error, TimedOut) else "ingest_failed"
            if not again and not isinstance(error, GivenUp):
                # Only a timeout was failing all along; a long ingest may fail at its very end.
                since = started if isinstance(error, TimedOut) else time.monotonic()
                breaker.failed(str(error), since, row.conversation_id)
        store.check_meter()
    stores.save(record)
    return failure


def _fill(stores: Stores, store: OpenStore, blinded: Blinded) -> None:
    record, row = store.record, store.record.row
    spec, system = store.adapter.spec, store.adapter.system
    users = {row.store: blinded.users(spec.roles or system.roles)}
    if spec.stores == "per-speaker":
        users = {f"{row.store}-{n}": {name} for n, name in enumerate(blinded.speakers, 1)}
    for part, speakers in users.items():
        record.parts[part] = {}
        stores.save(record)
        if handle := store.driver(part).open():
            record.parts[part] = handle
            stores.save(record)
        for session in blinded.sessions(speakers, spec.unit or system.unit):
            store.driver(part).add(session)
            row.turns += len(session.turns)
    writing = sum(store.driver(part).seconds for part in users)
    row.settle_seconds = sum(store.driver(part).settle() for part in users)
    row.seconds = writing + row.settle_seconds
    abouts = [_about(store, part) for part in users]
    row.version = abouts[0].version or store.adapter.file_version
    earlier = stores.attempt.terms.versions.get(row.system)
    if earlier and row.version and row.version not in earlier:
        raise changed_system(
            stores.attempt.folder, row.system, versions_differ(earlier, row.version)
        )
    row.mode = abouts[0].mode
    row.metered = all(about.metered for about in abouts)
    row.warnings = list(dict.fromkeys(redact(text) for about in abouts for text in about.warnings))


def _about(store: OpenStore, part: str) -> About:
    """A store that is filled is not lost for want of its description."""
    try:
        return store.driver(part).about()
    except CallFailed as failure:
        store.check()
        return About(warnings=(f"Its version is unknown, because about() failed: {failure}",))
