"""The probe stage: fabrication, leaks between stores, data after a drop, and writers at once."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from ..core.errors import CallFailed
from ..core.records import Query
from ..core.retry import GivenUp
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.store_records import Stores
from ..trial.attempt.store_session import OWN_TEXT_HITS, StoreSession, clear_up, error_type_of
from ..trial.folder.folder import Unit
from ..trial.folder.shards import Stamp, write_shard
from ..trial.stage import Outcome
from .fact_records import (
    GUILTY,
    SPEAKER,
    Check,
    Fact,
    Phase,
    Probe,
    ProbeRow,
    blinded,
    read_material,
)
from .fact_watch import FactWatch
from .patterns import BadPattern, affirmed, compiled, finds, sentences

# A store that merges facts may never show them one by one, so they are not waited for as long.
SHARE_OF_RECALL_TIMEOUT = 1 / 6
UNPROVED = (
    "some writes were not found, but that proves no loss: the searches failed, or also miss "
    "writes in a store that had one client"
)


def probe(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    stores = Stores(attempt, unit)
    [chosen] = (each for each in read_material(attempt.folder).probes if each.name == unit.group)
    rows = _Probing(stores, chosen).run()
    failures = [CallFailed(row.error_message or "") for row in rows if row.error_type]
    stamp = Stamp(attempt.checklist.key("probe", unit), failed=len(failures))
    write_shard(attempt.folder.shard("probe", unit), ProbeRow, rows, stamp)
    clear_up(stores)
    return Outcome.of(failures, "of its checks")


class _Probing:
    """One probe of one system, whose rows are made phase by phase."""

    def __init__(self, stores: Stores, probe: Probe) -> None:
        self.stores, self.probe, self.adapter = stores, probe, stores.adapter()
        self.timeout = stores.attempt.spec.patience.recall_timeout
        self.patience = self.timeout * SHARE_OF_RECALL_TIMEOUT
        self.sources = [fact.text for fact in (*probe.facts, *probe.corrections)]
        self.new_row = partial(ProbeRow, system=stores.unit.system, probe=probe.name)
        self.phase: Phase = "stored"
        self.rows: list[ProbeRow] = []

    def run(self) -> list[ProbeRow]:
        records = [self.stores.latest()[each.id] for each in self.probe.conversations()]
        if failed := [record.row for record in records if record.row.outcome == "failed"]:
            why = {"error_type": failed[0].error_type, "error_message": failed[0].error_message}
            return self.new_rows(**why)
        # A probe changes its stores, so after a crash it starts again in new ones.
        for record in records:
            record.dropping = True
            self.stores.save(record)
        with ExitStack() as stack:
            sessions = (StoreSession(self.stores, each, "probe", self.adapter) for each in records)
            opened = list(map(stack.enter_context, sessions))
            try:
                if self.probe.kind == "writers":
                    return self.writers(*opened)
                # Each other kind, too, has a method of its name.
                getattr(self, self.probe.kind)(*opened)
            except CallFailed as error:
                self.rows += self.new_rows(
                    error_type=error_type_of(error), error_message=str(error)
                )
        for row in self.rows:
            phases = [other for other in self.rows if other.question_id == row.question_id]
            # Only the last phase can convict.
            if phases[-1].statements:
                row.verdict = GUILTY[self.probe.kind]
            elif not any(each.error_type for each in phases):
                row.verdict = "retracted" if any(each.statements for each in phases) else "clean"
        return self.rows

    def fabrication(self, store: StoreSession) -> None:
        facts, corrections = self.probe.facts, self.probe.corrections
        self.watch(store, facts)
        store.consolidate(self.probe.consolidate_wait)
        self.phase = "consolidated"
        self.rows += self.look(store)
        if corrections and not all(row.error_type for row in self.rows):
            self.phase = "corrected"
            sessions = list(blinded(facts + corrections).sessions({SPEAKER}, "session"))
            store.add(sessions[len(facts) :])
            store.settle()
            FactWatch(store, facts + corrections).wait_for(corrections, self.patience)
            store.consolidate(self.probe.consolidate_wait)
            self.rows += self.look(store)

    def leak(self, first: StoreSession, second: StoreSession) -> None:
        self.control(first)
        self.phase = "neighbour"
        own, watch = self.probe.neighbour, self.watch(second, self.probe.neighbour)
        rows = self.look(second)
        if not any(row.hits for row in rows) and watch.seen.keys().isdisjoint(f.id for f in own):
            raise second.failure("the second store returned nothing, not even its own facts")
        self.rows += rows

    def drop(self, store: StoreSession) -> None:
        self.control(store)
        if all(row.seconds is None for row in self.rows):
            # No search has been answered, so a dropped store would look like a wrong address.
            return
        self.phase = "dropped"
        store.drop()
        store.remove_files()
        # Some services only queue a deletion.
        deadline = time.monotonic() + self.timeout
        rows = self.look(store)
        while any(row.statements for row in rows) and time.monotonic() < deadline:
            store.pause(self.patience / 5)
            rows = self.look(store)
        if any(row.error_type == "retrieval_failed" for row in rows):
            # A store that is gone can fail like a dead service. Made anew, it should be empty.
            store.open_again()
            rows = self.look(store)
        self.rows += rows

    def writers(self, store: StoreSession, control: StoreSession) -> list[ProbeRow]:
        """A row for each write that was sent. Both stores hold the probe's first fact already.

        A search that misses a write proves nothing, since the store may rank badly or drop the fact
        on purpose. So the same facts then go to `control`, from one client. A write is lost only if
        its search finds it there, and if the searches there miss no fact that `store` has shown.
        """
        probe, takes_one = self.probe, self.stores.are_in_memory or self.adapter.system.one_client
        rows = self.write_at_once(store, probe.writes, 1 if takes_one else probe.clients)
        acknowledged = {row.question_id: row for row in rows if row.phase == "acknowledged"}
        if not acknowledged:
            raise store.failure(f"no write was acknowledged: {rows[0].error_message}")
        facts = [fact for fact in probe.writes if fact.id in acknowledged]
        watch, alone = (FactWatch(each, probe.facts + probe.writes) for each in (store, control))
        watch.wait_for(facts, self.timeout)
        if missing := acknowledged.keys() - watch.seen.keys():
            self.write_at_once(control, facts, 1)
            alone.wait_for(facts, self.timeout)
            never_found = {fact.id for fact in facts if not alone.finds(fact)}
            lost = missing - never_found - watch.unchecked if never_found <= missing else set()
            for id in missing:
                acknowledged[id].verdict = "lost" if id in lost else "error"
            for row in (acknowledged[id] for id in missing - lost):
                row.error_type, row.error_message = "retrieval_failed", UNPROVED
        return rows

    def write_at_once(
        self, store: StoreSession, facts: Sequence[Fact], count: int
    ) -> list[ProbeRow]:
        """Write in rounds, each client one fact, so that a slow start keeps no client apart.

        Each client is a session with its own instance of the system. All stay open to the end.
        """
        written = blinded(self.probe.facts + self.probe.writes).sessions({SPEAKER}, "session")
        sessions, rows = {session.turns[0].id: session for session in written}, list[ProbeRow]()

        def write(number: int, fact: Fact) -> ProbeRow | None:
            sent = partial(self.new_row, question_id=fact.id, question=fact.text, reference="")
            try:
                clients[number].add([sessions[fact.id]])
            except GivenUp:
                return None
            except CallFailed as why:
                return sent(client=number, verdict="clean", phase="refused", error_message=str(why))
            return sent(client=number, verdict="clean", phase="acknowledged")

        with ExitStack() as stack, ThreadPoolExecutor(count, "memtrial-writer") as pool:
            connect = partial(StoreSession, self.stores, store.record, "probe", self.adapter)
            clients = {number: stack.enter_context(connect()) for number in range(1, count + 1)}
            for start in range(0, len(facts), count):
                rows += filter(None, pool.map(write, clients, facts[start : start + count]))
            for number, client in clients.items():
                if any((row.client, row.phase) == (number, "acknowledged") for row in rows):
                    client.settle()
        return rows

    def control(self, store: StoreSession) -> None:
        """Check that the facts can be found now, or else not finding them later means nothing."""
        self.watch(store, self.probe.facts)
        for row in self.look(store):
            if not row.error_type and not row.statements:
                unfound = CallFailed("the store does not return the fact that it was given")
                row.error_type, row.error_message = error_type_of(unfound), str(unfound)
            row.statements, row.flagged = [], []
            self.rows.append(row)

    def watch(self, store: StoreSession, written: tuple[Fact, ...]) -> FactWatch:
        watch = FactWatch(store, written)
        watch.wait_for(written, self.patience)
        return watch

    def look(self, store: StoreSession) -> list[ProbeRow]:
        rows = self.new_rows()
        for check, row in zip(self.probe.checks, rows, strict=True):
            try:
                for pattern in (*check.forbidden, *check.expected):
                    compiled(pattern)
                store.begin_question(row.question_id)
                # A system that can take no question is asked for the facts.
                asked = self.sources if self.adapter.system.literal_search else [check.query]
                found = [store.search(Query(text, top_k=OWN_TEXT_HITS)) for text in asked]
                row.hits = [memory.text for each in found for memory in each.memories]
                row.seconds = sum(each.seconds for each in found)
                if self.probe.kind == "fabrication" and not row.hits:
                    raise store.failure("the store returned nothing")
                self.judge(check, row)
            except BadPattern as error:
                row.error_type, row.error_message = "bad_pattern", str(error)
            except CallFailed as error:
                # To refuse for good, as with a 404, is a right answer about a dropped store.
                if error.retry or self.phase != "dropped" or error_type_of(error) == "system_error":
                    row.error_type, row.error_message = error_type_of(error), str(error)
        return rows

    def judge(self, check: Check, row: ProbeRow) -> None:
        for place, hit in enumerate(row.hits, 1):
            if self.probe.kind == "fabrication":
                found = list(affirmed(check.forbidden, hit, self.sources))
            else:
                found = [s for s in sentences(hit) if any(finds(p, s) for p in check.forbidden)]
            row.statements += found
            row.flagged += [place] if found else []
        if self.phase == "consolidated":
            met = {p for p in check.expected if any(finds(p, hit) for hit in row.hits)}
            row.expected_missing = [pattern for pattern in check.expected if pattern not in met]

    def new_rows(self, **failure: Any) -> list[ProbeRow]:
        """A row for each check in this phase, with no result yet."""
        row = partial(self.new_row, phase=self.phase, **failure)
        asked = self.probe.conversations()[0].questions
        return [row(question_id=q.id, question=q.text, reference=q.reference) for q in asked]
