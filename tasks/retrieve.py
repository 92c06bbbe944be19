"""The retrieve stage: search each store at every budget, cut to fit, then drop the store."""

import time
from contextlib import nullcontext, suppress
from weakref import WeakKeyDictionary

from ..core.computing import computing, give_way
from ..core.errors import CallFailed, TimedOut
from ..core.records import Memory
from ..core.rows import ErrorType, QuestionRow, RetrieveRow
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.blinding import Blinded
from ..trial.attempt.contexts import Contexts, Result
from ..trial.attempt.searching import checked_search, error_type_of
from ..trial.attempt.stores import OpenStore, Stores
from ..trial.folder.layout import Unit
from ..trial.folder.saving import save_contexts
from ..trial.status import Searches, conversations_of
from .outcome import CACHED, Outcome

# Rows by the unit at each budget, and by question id.
Found = dict[Unit, dict[str, RetrieveRow]]
# What a task has found, until its second try. Saved at once, its failures would stand if the trial
# stopped before that try.
_first_tries: WeakKeyDictionary[Attempt, dict[Unit, Found]] = WeakKeyDictionary()


def retrieve(attempt: Attempt, unit: Unit, again: bool = False) -> Outcome:
    stores, first_tries = Stores(attempt, unit), _first_tries.setdefault(attempt, {})
    if found := first_tries.pop(unit, {}):
        lacking = {
            tier: _failed_in(rows, attempt.groups[unit.group]) for tier, rows in found.items()
        }
    else:
        lacking = attempt.checklist.searches_left(unit)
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
        first_tries[unit] = found
        return outcome
    for tier, rows in found.items():
        _save(attempt, tier, rows)
    stores.drop_unless_kept()
    return outcome


def _failed_in(rows: dict[str, RetrieveRow], questions: list[QuestionRow]) -> list[QuestionRow]:
    failed = {id for id, row in rows.items() if row.error_type}
    return [question for question in questions if question.question_id in failed]


def _save(attempt: Attempt, tier: Unit, new: dict[str, RetrieveRow]) -> None:
    old = {row.question_id: row for row in attempt.checklist.rows("retrieve", tier, RetrieveRow)}
    for id in old.keys() & new.keys():
        new[id].retried = True
    rows = old | new
    ordered = [rows[question.question_id] for question in attempt.groups[tier.group]]
    save_contexts(attempt.folder, tier, ordered, attempt.checklist.key("retrieve", tier))


def _search_conversation(
    stores: Stores, conversation_id: str, searches: Searches, found: Found, again: bool
) -> list[CallFailed]:
    attempt, record = stores.attempt, stores.latest()[conversation_id]
    if record.row.outcome == "failed":
        why = record.row.error_type, record.row.error_message
        for tier, questions in searches.items():
            found[tier] |= {q.question_id: _failed(tier, q.question_id, *why) for q in questions}
        return []
    with OpenStore(stores, stores.adapter(), record, "retrieve", attempt.guard.check) as store:
        searcher = _Searcher(attempt, store, sum(map(len, searches.values())), again)
        for tier, questions in searches.items():
            with computing if store.adapter.system.instant else nullcontext():
                found[tier] |= searcher.rows(tier, questions)
        if searcher.has_answered:
            store.note_version()
        store.check_meter()
    if record.row.searched_version:
        stores.save(record)
        stores.save_shard()
    return searcher.failures


class _Searcher:
    """Makes the `searches` of one store, and tells its system's breaker if the store is lost."""

    def __init__(self, attempt: Attempt, store: OpenStore, searches: int, again: bool) -> None:
        self.failures: list[CallFailed] = []
        self._store, self._searches, self._again = store, searches, again
        self._breaker = attempt.health.searches[store.record.row.system]
        self._started, self.has_answered = time.monotonic(), False
        conversation = attempt.conversations.read(store.record.row.conversation_id)
        self._blinded = Blinded(conversation)
        self._contexts = Contexts(attempt, conversation, self._blinded, _listing(store))

    def rows(self, tier: Unit, questions: list[QuestionRow]) -> dict[str, RetrieveRow]:
        store, spec, results, failed = self._store, self._store.adapter.spec, [], {}
        for question in map(QuestionRow.as_question, questions):
            give_way()
            store.attribute(tier.budget, question.id)
            query = self._blinded.query(spec, question, tier.budget, spec.top_k)
            try:
                self._breaker.check()
                results.append(Result(question, *checked_search(store, query)))
                self._breaker.succeeded()
                self.has_answered = True
            except CallFailed as error:
                store.check()
                store.require_an_answer("search", error)
                failed[question.id] = _failed(tier, question.id, error_type_of(error), str(error))
                self.failures.append(error)
                if self._store_is_lost():
                    conversation_id = store.record.row.conversation_id
                    self._breaker.failed(str(self.failures[0]), self._started, conversation_id)
        return failed | self._contexts.rows(tier, results)

    def _store_is_lost(self) -> bool:
        """It has never answered, and has hung or failed every search.

        On a task's second try the questions themselves may be at fault, so that never counts.
        """
        if self.has_answered or self._again or not self.failures[0].retry:
            return False
        return isinstance(self.failures[-1], TimedOut) or len(self.failures) == self._searches


def _listing(store: OpenStore) -> list[Memory] | None:
    """What the store holds serves only to lay blame, so failing to list it costs no score."""
    with suppress(CallFailed):
        parts = [store.driver(part).memories() for part in store.record.parts]
        if None not in parts:
            return [memory for part in parts for memory in part or ()]
    return None


def _failed(unit: Unit, question_id: str, kind: ErrorType | None, why: str | None) -> RetrieveRow:
    return RetrieveRow(**unit.whose(question_id), error_type=kind, error_message=why)
