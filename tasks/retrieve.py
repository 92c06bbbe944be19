"""The retrieve stage: search each store at every budget, cut to fit, then drop the store."""

import time
from contextlib import nullcontext, suppress
from itertools import chain, zip_longest

from ..core.computing import computing, give_way
from ..core.errors import CallFailed, InputError, TimedOut
from ..core.records import Memory, Query, Question
from ..core.retry import GivenUp
from ..core.rows import ErrorType, QuestionRow, RetrieveRow
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.blinding import Blinded
from ..trial.attempt.contexts import Contexts, Result, save_contexts
from ..trial.attempt.stores import OpenStore, Stores
from ..trial.folder.layout import Unit
from ..trial.folder.saving import CACHED, Outcome, whose
from ..trial.status import conversations_of, pending, retrieve_key, saved_rows

Tiers = dict[Unit, list[QuestionRow]]
Found = dict[Unit, dict[str, RetrieveRow]]


def retrieve(attempt: Attempt, unit: Unit, again: bool = False) -> Outcome:
    folder, metadata, questions = attempt.folder, attempt.metadata, attempt.groups[unit.group]
    stores = Stores(attempt, unit)
    if found := attempt.first_tries.pop(unit, {}):
        failed = {tier: {id for id in rows if rows[id].error_type} for tier, rows in found.items()}
        lacking = {
            tier: [row for row in questions if row.question_id in ids]
            for tier, ids in failed.items()
        }
    else:
        lacking = pending(folder, metadata, unit, questions, attempt.terms.retry_failed)
        found = {tier: {} for tier in lacking}
    failures: list[CallFailed] = []
    for conversation_id in conversations_of(lacking):
        own = {
            tier: [row for row in rows if row.conversation_id == conversation_id]
            for tier, rows in lacking.items()
        }
        failures += _search_conversation(stores, conversation_id, own, found, again)
    outcome = Outcome.of(failures, "of its searches") if lacking else CACHED
    if outcome.retry and not again:
        # Saved now, these failures would stand if the trial stopped before their second try.
        attempt.first_tries[unit] = found
        return outcome
    for tier, new in found.items():
        old = {row.question_id: row for row in saved_rows(folder, metadata, tier)}
        for id in old.keys() & new.keys():
            new[id].retried = True
        rows = old | new
        ordered = [rows[question.question_id] for question in questions]
        save_contexts(folder, tier, ordered, retrieve_key(metadata, tier))
    drop_unless_kept(stores)
    return outcome


def _search_conversation(
    stores: Stores, conversation_id: str, tiers: Tiers, found: Found, again: bool
) -> list[CallFailed]:
    attempt, record = stores.attempt, stores.latest()[conversation_id]
    asked = {tier: [row.as_question() for row in rows] for tier, rows in tiers.items()}
    if record.row.outcome == "failed":
        why = record.row.error_type, record.row.error_message
        for tier, questions in asked.items():
            found[tier] |= {question.id: _failed(tier, question, *why) for question in questions}
        return []

    conversation = attempt.conversation(conversation_id)
    blinded = Blinded(conversation)
    adapter = stores.adapter()
    breaker = attempt.breakers[stores.unit.system, "retrieve"]
    failures, started, worked = [], time.monotonic(), False
    with OpenStore(stores, adapter, record, "retrieve", attempt.guard.check) as store:
        contexts = Contexts(conversation, blinded, _listing(store))
        for tier, questions in asked.items():
            with computing if adapter.system.instant else nullcontext():
                results = []
                for question in questions:
                    give_way()
                    store.attribute(tier.budget, question.id)
                    query = blinded.query(adapter.system, question, tier.budget, adapter.spec.top_k)
                    try:
                        breaker.check()
                        results.append(Result(question, *search(store, query)))
                        breaker.succeeded()
                        worked = True
                    except CallFailed as error:
                        store.check()
                        failures.append(error)
                        kind = error_type_of(error)
                        found[tier][question.id] = _failed(tier, question, kind, str(error))
                        # A store that has only ever hung counts as lost at once.
                        lost = kind == "timeout" or len(failures) == sum(map(len, asked.values()))
                        # The second time, the questions themselves may be at fault.
                        if lost and not worked and failures[0].retry and not again:
                            breaker.failed(str(failures[0]), started, conversation_id)
                found[tier] |= contexts.rows(tier, results)
        store.check_meter()
    return failures


def search(store: OpenStore, query: Query) -> tuple[list[Memory], float]:
    spec = store.adapter.spec
    results = [store.driver(part).search(query) for part in store.record.parts]
    memories, seconds = results[0][0], sum(seconds for _, seconds in results)
    if len(results) > 1:
        # Scores of different stores can't be compared, so their ranks take turns.
        in_turn = chain.from_iterable(zip_longest(*(found for found, _ in results)))
        memories = list(dict.fromkeys(filter(None, in_turn)))
    if spec.rerank:
        from ..adapters.models.rerank import rerank

        started = time.perf_counter()
        memories = rerank(spec.rerank, query.text, memories)
        seconds += time.perf_counter() - started
    return memories[: spec.top_k], seconds


def _listing(store: OpenStore) -> list[Memory] | None:
    """What the store holds serves only to lay blame, so failing to list it costs no score."""
    with suppress(CallFailed):
        parts = [store.driver(part).memories() for part in store.record.parts]
        if None not in parts:
            return [memory for part in parts for memory in part or ()]
    return None


def error_type_of(error: CallFailed) -> ErrorType:
    if isinstance(error, GivenUp):
        return "system_error"
    return "timeout" if isinstance(error, TimedOut) else "retrieval_failed"


def _failed(unit: Unit, question: Question, kind: ErrorType | None, why: str | None) -> RetrieveRow:
    return RetrieveRow(**whose(unit, question.id), error_type=kind, error_message=why)


def drop_unless_kept(stores: Stores) -> None:
    """A missing key or adapter file costs no result: the store stays on record for `clean`."""
    if stores.attempt.spec.keep_stores:
        return
    with suppress(InputError):
        for record in stores.records():
            if not record.dropped:
                stores.drop(stores.adapter(), record)
