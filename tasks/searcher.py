"""Searching one conversation's store for its questions, at every budget."""

import time
from contextlib import nullcontext, suppress

from ..core.computing import computing, give_way
from ..core.errors import CallFailed, TimedOut
from ..core.records import Conversation, Memory
from ..core.rows import ErrorType, QuestionRow, RetrieveRow
from ..trial.attempt.blinding import Blinded
from ..trial.attempt.contexts import Contexts, Result
from ..trial.attempt.open_store import OpenStore
from ..trial.attempt.searching import checked_search, error_type_of
from ..trial.attempt.stores import StoreRecord, Stores
from ..trial.folder.layout import Unit
from ..trial.status import Searches
from .own_answers import OwnAnswers

# Rows by the unit at each budget, and by question id.
Found = dict[Unit, dict[str, RetrieveRow]]


class Searcher:
    """Makes that many `searches` of a store, and tells the breaker if the store is lost."""

    def __init__(
        self, stores: Stores, record: StoreRecord, conversation: Conversation, searches: int
    ) -> None:
        self.failures: list[CallFailed] = []
        self._stores, self._record, self._searches = stores, record, searches
        self._breaker = stores.attempt.health.searches[record.row.system]
        self._started, self._has_answered = time.monotonic(), False
        self._blinded = Blinded(conversation)
        self._contexts = Contexts(stores.attempt, conversation, self._blinded)

    def search(self, searches: Searches, again: bool) -> Found:
        """Open the store as it is now, with new instances of the system, and close it again."""
        stores, found = self._stores, {}
        check = stores.attempt.guard.check
        with OpenStore(stores, stores.adapter(), self._record, "retrieve", check) as store:
            cited = any(question.evidence_ids for each in searches.values() for question in each)
            is_listed = cited and not store.adapter.spec.own_reader
            self._contexts.note_listing(_listing(store) if is_listed else None)
            for tier, questions in searches.items():
                with computing if store.adapter.system.instant else nullcontext():
                    found[tier] = self._rows(store, tier, questions, again)
            if self._has_answered:
                store.note_after_searches()
            store.check_meter()
        return found

    def _rows(
        self, store: OpenStore, tier: Unit, questions: list[QuestionRow], again: bool
    ) -> dict[str, RetrieveRow]:
        spec, results, rows = store.adapter.spec, [], {}
        own_answers = OwnAnswers(self._stores) if spec.own_reader else None
        for question in map(QuestionRow.as_question, questions):
            give_way()
            store.attribute(tier.budget, question.id)
            query = self._blinded.query(spec, question, tier.budget, spec.top_k)
            try:
                self._breaker.check()
                if own_answers:
                    rows[question.id] = own_answers.row(store, question.id, query)
                else:
                    results.append(Result(question, *checked_search(store, query)))
                self._breaker.succeeded()
                self._has_answered = True
            except CallFailed as error:
                store.check()
                store.require_an_answer("answer" if own_answers else "search", error)
                rows[question.id] = failed_row(tier, question.id, error_type_of(error), str(error))
                self.failures.append(error)
                # On a second try the questions themselves may be at fault, so that never counts.
                if not again and self._store_is_lost():
                    conversation_id = store.record.row.conversation_id
                    self._breaker.failed(str(self.failures[0]), self._started, conversation_id)
        return rows | self._contexts.rows(tier, results)

    def _store_is_lost(self) -> bool:
        """It has never answered, and has hung or failed every search."""
        if self._has_answered or not self.failures[0].retry:
            return False
        return isinstance(self.failures[-1], TimedOut) or len(self.failures) >= self._searches


def of_conversation(searches: Searches, id: str) -> Searches:
    return {t: [row for row in rows if row.conversation_id == id] for t, rows in searches.items()}


def failed_in(found: Found, questions: list[QuestionRow]) -> Searches:
    """Those of the questions whose search failed, at each budget."""
    return {
        tier: [q for q in questions if q.question_id in rows and rows[q.question_id].error_type]
        for tier, rows in found.items()
    }


def failed_row(
    unit: Unit, question_id: str, kind: ErrorType | None, why: str | None
) -> RetrieveRow:
    return RetrieveRow(**unit.whose(question_id), error_type=kind, error_message=why)


def _listing(store: OpenStore) -> list[Memory] | None:
    """What the store holds serves only to lay blame, so failing to list it costs no score."""
    with suppress(CallFailed):
        parts = [store.driver(part).memories() for part in store.record.parts]
        if None not in parts:
            return [memory for part in parts for memory in part or ()]
    return None
