"""The stages of `rank` and `probe` after ingest.

`rank` waits for every fact, and then asks the gold queries. `probe` looks for fabrication, leaks
between stores, data after a drop, and writes that are lost among several writers.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any

from ..core.errors import CallFailed
from ..core.records import Memory, Query, Question
from ..core.retry import GivenUp
from ..core.rows import StageName
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.store_records import Stores
from ..trial.attempt.store_session import OWN_TEXT_HITS, StoreSession, clear_up, error_type_of
from ..trial.folder.folder import Unit
from ..trial.folder.shards import Stamp, read_shard, write_shard
from ..trial.stage import Outcome
from .fact_records import (
    CORPUS,
    GUILTY,
    SPEAKER,
    Check,
    Fact,
    Gold,
    GoldAnswer,
    Phase,
    Probe,
    ProbeRow,
    RankRow,
    SearchRow,
    WriteRow,
    blinded,
    read_material,
)
from .fact_watch import Attribution, FactWatch
from .patterns import BadPattern, affirmed, compiled, facts_giving, finds, sentences

# A store that merges facts may never show them one by one, so they are not waited for as long.
SHARE_OF_RECALL_TIMEOUT = 1 / 6
UNPROVED = (
    "some writes were not found, but that proves no loss: the searches failed, or also miss "
    "writes in a store that had one client"
)
Rows = Sequence[SearchRow]


def visibility(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    stores, corpus = Stores(attempt, unit), read_material(attempt.folder).corpus
    assert corpus
    record = stores.latest()[CORPUS]
    # Its ranks would be those of another store.
    attempt.folder.shard("rank", unit).unlink(missing_ok=True)
    rows = []
    if record.row.outcome == "filled":
        with StoreSession(stores, record, "visibility") as store:
            watch = FactWatch(store, corpus.facts)
            watch.wait_for(corpus.facts, attempt.spec.patience.recall_timeout)
        # A store that rewrites may drop a stale fact, if it has the current one.
        replaced = {
            id
            for gold in corpus.gold
            if gold.stale and watch.rewrites
            if not watch.seen.keys().isdisjoint(facts_giving(gold.answer, corpus.facts))
            for id in gold.stale.ids
        }
        for fact in corpus.facts:
            row = WriteRow(system=unit.system, fact_id=fact.id, fact=fact.text, outcome="visible")
            if fact.id in watch.seen:
                row.seconds = (record.row.settle_seconds or 0) + watch.seen[fact.id]
            elif fact.id in watch.unchecked:
                row.outcome = "unchecked"
            else:
                row.outcome = "replaced" if fact.id in replaced else "lost"
            rows.append(row)
    write_shard(attempt.folder.shard("visibility", unit), WriteRow, rows, Stamp(record.row.store))
    return Outcome()


def rank(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    rows = list(_ask_all(stores := Stores(attempt, unit)))
    failed = [row for row in rows if row.error_type not in (None, "bad_pattern")]
    writes = read_shard(attempt.folder.shard("visibility", unit), WriteRow)
    unchecked = sum(write.outcome == "unchecked" for write in writes)
    return _save(stores, "rank", rows, failed, unchecked)


def probe(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    [chosen] = (each for each in read_material(attempt.folder).probes if each.name == unit.group)
    rows = _Probing(stores := Stores(attempt, unit), chosen).run()
    return _save(stores, "probe", rows, [row for row in rows if row.error_type])


def _save(stores: Stores, stage: StageName, rows: Rows, failed: Rows, more: int = 0) -> Outcome:
    """Write the shard and drop the stores. `more` counts what else is worth a retry."""
    stamp = Stamp(stores.attempt.checklist.key(stage, stores.unit), failed=len(failed) + more)
    write_shard(stores.attempt.folder.shard(stage, stores.unit), type(rows[0]), rows, stamp)
    clear_up(stores)
    return Outcome.of([CallFailed(row.error_message or "") for row in failed], "of its searches")


def _ask_all(stores: Stores) -> Iterator[RankRow]:
    material, record = read_material(stores.attempt.folder), stores.latest()[CORPUS]
    corpus, adapter, k = material.corpus, stores.adapter(), material.k
    assert corpus
    known, attribution = blinded(corpus.facts), Attribution(corpus.facts)
    bad: dict[str, BadPattern] = {}

    def ranks(answer: GoldAnswer, hits: Sequence[Memory]) -> set[int]:
        if answer.pattern:
            return {place for place, hit in enumerate(hits, 1) if finds(answer.pattern, hit.text)}
        cites = any(hit.source_ids for hit in hits)
        sources = (hit.source_ids if cites else attribution.sources(hit.text) for hit in hits)
        return {place for place, ids in enumerate(sources, 1) if set(ids) & set(answer.ids)}

    def ask(gold: Gold, row: RankRow) -> None:
        if gold.id in bad:
            raise bad[gold.id]
        told = adapter.spec.traits.delivers == "evidence"
        evidence = facts_giving(gold.answer, corpus.facts) if told else ()
        question = Question(gold.id, gold.query, "", "", evidence)
        store.begin_question(gold.id)
        query = known.query(adapter.spec, question, None, adapter.spec.top_k or k)
        found, row.seconds, _ = store.search(query)
        hits = list(map(known.reveal, found[:k]))
        row.hits, row.hit_ids = [h.text for h in hits], [" ".join(h.source_ids) for h in hits]
        current = ranks(gold.answer, hits)
        # "It moved from Monday to Wednesday" is the current fact.
        stale = ranks(gold.stale, hits) - current if gold.stale else ()
        row.rank, row.stale_rank = min(current, default=None), min(stale, default=None)

    with StoreSession(stores, record, "rank", adapter) as store:
        for repeat, gold in product(range(1, material.repeat + 1), corpus.gold):
            asked = partial(RankRow, question_id=gold.id, question=gold.query, repeat=repeat)
            row = asked(system=stores.unit.system, reference=str(gold.answer))
            row.error_type, row.error_message = record.row.error_type, record.row.error_message
            try:
                if not row.error_type:
                    ask(gold, row)
            except BadPattern as error:
                bad[gold.id], row.error_type, row.error_message = error, "bad_pattern", str(error)
            except CallFailed as error:
                row.error_type, row.error_message = error_type_of(error), str(error)
            yield row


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
            for part in store.handles:
                store.open(part)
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
