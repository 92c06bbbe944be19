"""The retrieve stage: search each store at every budget, cut to fit, then drop the store.

A system that answers by itself is asked here too, while its store is open, and so is a reader with
tools. A question in mid-history is searched for earlier, during the ingest, by `CutOffs`.
"""

import time
from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial

from ..core.digest import slug
from ..core.errors import CallFailed, Stopped, TimedOut
from ..core.reasoning import without_reasoning
from ..core.records import Conversation
from ..core.remedy import Resume
from ..core.rows import ErrorType, QuestionRow, RetrieveRow
from ..trial.attempt.attempt import Attempt, RowsByTier
from ..trial.attempt.context_rows import ContextRows
from ..trial.attempt.store_records import OWN_ANSWERS, StoreRecord, Stores
from ..trial.attempt.store_session import StoreSession, clear_up, error_type_of
from ..trial.folder.folder import Unit
from ..trial.folder.journal import SavedResults
from ..trial.folder.shards import Stamp, read_if_intact, write_shard
from ..trial.stage import Outcome, Searches, by_system, conversations_of
from .answer import ToolReading


def retrieve(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    stores = Stores(attempt, unit)
    found = attempt.first_tries.pop(unit, defaultdict(dict))
    lacking = _lacking(attempt.checklist.searches_left(unit), found)
    failures: list[CallFailed] = []
    for conversation_id, own in by_conversation(lacking).items():
        failures += _search_conversation(stores, conversation_id, own, found, is_second_try)
    outcome = Outcome.of(failures, "of its searches")
    if outcome.retry and not is_second_try:
        attempt.first_tries[unit] = found
        return outcome
    for tier, rows in found.items():
        _save(attempt, tier, rows)
    if not attempt.checklist.awaits_reader(unit):
        clear_up(stores)
    elif not stores.are_in_memory:
        # The stores stay for a resume, but their servers need not.
        attempt.close_stores(unit)
    return outcome


def _save(attempt: Attempt, tier: Unit, new: dict[str, RetrieveRow]) -> None:
    old = {row.question_id: row for row in attempt.checklist.rows("retrieve", tier, RetrieveRow)}
    for id in old.keys() & new.keys():
        new[id].retried = True
    rows = old | new
    ordered = [rows[question.question_id] for question in attempt.groups[tier.group]]
    attempt.checklist.save("retrieve", tier, RetrieveRow, ordered)


def _search_conversation(
    stores: Stores, conversation_id: str, searches: Searches, found: RowsByTier, is_second_try: bool
) -> list[CallFailed]:
    """Add the rows of one conversation to `found`, and return the failures among them."""
    record = stores.latest()[conversation_id]
    early, failures = _found_early(stores, record), []
    at_end: Searches = {}
    for tier, question in ((tier, q) for tier, questions in searches.items() for q in questions):
        id = question.question_id
        if row := early.get((tier, id)):
            found[tier][id] = row
            failures += [CallFailed(row.error_message or "")] if row.error_type else []
        elif record.row.outcome == "failed":
            found[tier][id] = _failed_row(tier, id, record.row.error_type, record.row.error_message)
        elif question.after:
            lost = f"{stores.early_rows(record)} is missing or damaged. "
            raise Stopped(lost, Resume(), " to fill a new store.")
        else:
            at_end.setdefault(tier, []).append(question)
    if not at_end:
        return failures
    contexts = ContextRows(stores.attempt, stores.attempt.conversations.read(conversation_id))
    before = replace(record.row)
    failures += _search(stores, record, contexts, at_end, found, is_second_try)
    if record.row != before or record.row.searched_version:
        stores.save(record)
        stores.save_shard(rewrite=True)
    return failures


def _search(
    stores: Stores,
    record: StoreRecord,
    contexts: ContextRows,
    searches: Searches,
    found: RowsByTier,
    is_second_try: bool,
) -> list[CallFailed]:
    """Search the store as it is now, for each entry. Adds to `found`, and returns the failures."""
    failures = []
    for label, own in by_system(searches).items():
        with _Searching(stores, record, "retrieve", stores.adapter(label)) as store:
            failures += store.search_all(own, contexts, found, is_second_try)
    return failures


class _Searching(StoreSession):
    """The session in which one entry searches a store."""

    def search_all(
        self, searches: Searches, contexts: ContextRows, found: RowsByTier, is_second_try: bool
    ) -> list[CallFailed]:
        attempt, entry = self.attempt, self.adapter.spec
        questions = [question for each in searches.values() for question in each]
        self._contexts, self._is_second_try, self._planned = contexts, is_second_try, len(questions)
        self._failures: list[CallFailed] = []
        self._started, self._has_answered = time.monotonic(), False
        contexts.note_listing(None)
        if not entry.own_reader and any(question.evidence_ids for question in questions):
            # What the store holds serves only to lay blame, so a failure costs no score.
            with suppress(CallFailed):
                contexts.note_listing(self.memories())
        # A reranker takes long, and lets other threads run meanwhile.
        only_computes = self.system.instant and not entry.rerank
        only_computes &= not attempt.spec.tool_calls_of(entry)
        for tier, own in searches.items():
            with attempt.computing if only_computes else nullcontext():
                found[tier] |= self._rows(tier, own)
        if self._has_answered:
            self._describe_again()
        return self._failures

    def _rows(self, tier: Unit, questions: list[QuestionRow]) -> dict[str, RetrieveRow]:
        attempt, entry, results, rows = self.attempt, self.adapter.spec, [], {}
        own_answers = SavedResults(self.stores.path / OWN_ANSWERS.format(slug(tier.system)))
        reading = ToolReading(attempt, self, tier) if attempt.spec.tool_calls_of(entry) else None

        def note(id: str, failure: CallFailed | None) -> None:
            self._count(failure)
            if failure:
                rows[id] = _failed_row(tier, id, error_type_of(failure), str(failure))

        for asked in questions:
            question = asked.as_question()
            query = self._contexts.blinded.query(entry, question, tier.budget, entry.top_k)
            try:
                self.begin_question(question.id, tier.budget)
                if reading:
                    reading.add(asked, query)
                    continue
                if entry.own_reader:
                    text, seconds = own_answers.once(question.id, partial(self.answer, query))
                    row = rows[question.id] = RetrieveRow(**tier.whose(question.id))
                    row.own_answer, row.retrieve_seconds = without_reasoning(text), seconds
                    if attempt.protocol.is_error(question, row.own_answer):
                        row.error_type, row.error_message = "system_error", row.own_answer
                else:
                    results.append((question, self.search(query)))
                note(question.id, None)
            except CallFailed as error:
                note(question.id, error)
        if not reading:
            return rows | self._contexts.rows(tier, results)
        for id, failure in reading.read(self._is_second_try).items():
            note(id, failure)
        return rows | reading.rows(self._contexts, self._failures)

    def _count(self, failure: CallFailed | None) -> None:
        """Tell the breaker of a store that has never answered, and hangs or always fails."""
        if failure is None:
            self.health.searches.succeeded()
            self._has_answered = True
            return
        self._failures.append(failure)
        first, conversation = self._failures[0], self.record.row.conversation_id
        is_over = isinstance(failure, TimedOut) or len(self._failures) >= self._planned
        # On a second try the questions themselves may be at fault, so that never counts.
        if is_over and first.retry and not (self._has_answered or self._is_second_try):
            self.health.searches.failed(str(first), self._started, conversation)

    def _describe_again(self) -> None:
        """A system may call its model only to search, or have been upgraded since the ingest."""
        row, self.waits_out_outages = self.record.row, False
        row.metered |= self.record.meters_by_route and bool(self.meter.requested)
        with suppress(CallFailed):
            if (version := self.about().version) not in (None, row.version):
                row.searched_version = version


class CutOffs:
    """The pauses in one store's ingest, in which the questions in mid-history are searched for.

    A filled store has run ahead of those questions, so their rows wait in a file beside the store's
    record until the retrieve stage takes them. If one is lacking, only a new store can give it.

    Every cut-off of the trial is a pause, whichever of the `searches` are still wanted, so that a
    store is always filled in the same way.
    """

    def __init__(
        self, stores: Stores, record: StoreRecord, conversation: Conversation, searches: Searches
    ) -> None:
        self._stores, self._record, self._conversation = stores, record, conversation
        self._searches = searches
        group = stores.attempt.groups[stores.unit.group]
        self.turns = {q.after for q in group if q.after and q.conversation_id == conversation.id}
        self._found: RowsByTier = defaultdict(dict)

    def search(self, turn: str) -> None:
        """Search for the questions that follow this turn. A second try can only be made now."""
        due = {tier: [q for q in rows if q.after == turn] for tier, rows in self._searches.items()}
        search = partial(_search, self._stores, self._record, self._contexts)
        if any(failure.retry for failure in search(due, self._found, is_second_try=False)):
            search(_lacking(due, self._found), self._found, is_second_try=True)

    def save(self) -> None:
        if rows := [row for own in self._found.values() for row in own.values()]:
            write_shard(self._stores.early_rows(self._record), RetrieveRow, rows, Stamp(""))

    @cached_property
    def _contexts(self) -> ContextRows:
        return ContextRows(self._stores.attempt, self._conversation)


def has_run_ahead(stores: Stores, record: StoreRecord, searches: Searches) -> bool:
    """Whether a filled store is past the cut-off of a search that it did not make."""
    wanted = [(t, q.question_id) for t, rows in searches.items() for q in rows if q.after]
    found = _found_early(stores, record) if wanted else {}
    if not stores.is_of_this_attempt(record):
        found = {key: r for key, r in found.items() if not stores.attempt.checklist.is_redone(r)}
    return any(key not in found for key in wanted)


def _found_early(stores: Stores, record: StoreRecord) -> dict[tuple[Unit, str], RetrieveRow]:
    """What a store gave at its cut-offs, by tier and question id."""
    rows = read_if_intact(stores.early_rows(record), RetrieveRow)
    return {
        (replace(stores.unit, system=row.system, budget=row.budget), row.question_id): row
        for row in rows
    }


def by_conversation(searches: Searches) -> dict[str, Searches]:
    return {
        id: {t: [row for row in rows if row.conversation_id == id] for t, rows in searches.items()}
        for id in conversations_of(searches)
    }


def _lacking(searches: Searches, found: RowsByTier) -> Searches:
    """Those that have not been made yet, or have failed."""
    done = {t: {id for id, row in found[t].items() if not row.error_type} for t in searches}
    return {t: [q for q in rows if q.question_id not in done[t]] for t, rows in searches.items()}


def _failed_row(tier: Unit, id: str, kind: ErrorType | None, why: str | None) -> RetrieveRow:
    return RetrieveRow(**tier.whose(id), error_type=kind, error_message=why)
