"""The stages of `rank` after ingest: wait for every fact, then ask the gold queries."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

from ..core.errors import CallFailed
from ..core.records import Memory, Question
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.store_records import Stores
from ..trial.attempt.store_session import StoreSession, clear_up, error_type_of
from ..trial.folder.folder import Unit
from ..trial.folder.shards import Stamp, read_shard, write_shard
from ..trial.stage import Outcome
from .fact_records import CORPUS, Gold, GoldAnswer, RankRow, WriteRow, blinded, read_material
from .fact_watch import Attribution, FactWatch
from .patterns import BadPattern, facts_giving, finds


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
    stores = Stores(attempt, unit)
    rows = list(_ask_all(stores))
    failed = [row for row in rows if row.error_type not in (None, "bad_pattern")]
    writes = read_shard(attempt.folder.shard("visibility", unit), WriteRow)
    retryable = len(failed) + sum(write.outcome == "unchecked" for write in writes)
    stamp = Stamp(attempt.checklist.key("rank", unit), failed=retryable)
    write_shard(attempt.folder.shard("rank", unit), RankRow, rows, stamp)
    clear_up(stores)
    return Outcome.of([CallFailed(row.error_message or "") for row in failed], "of its searches")


def _ask_all(stores: Stores) -> Iterator[RankRow]:
    material, record = read_material(stores.attempt.folder), stores.latest()[CORPUS]
    corpus, adapter, k = material.corpus, stores.adapter(), material.k
    assert corpus
    known, attribution, bad = (
        blinded(corpus.facts),
        Attribution(corpus.facts),
        dict[str, BadPattern](),
    )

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
