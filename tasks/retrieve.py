"""The retrieve stage: search each store at every budget, cut to fit, then drop the store.

A system that answers by itself is asked here too, while its store is open, and so is a reader with
tools. A question in mid-history is searched for earlier, during the ingest, by `CutOffs`.
"""

import json
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..core.digest import slug
from ..core.errors import CallFailed, Stopped, TimedOut
from ..core.reasoning import without_reasoning
from ..core.records import Conversation, Query
from ..core.remedy import Resume
from ..core.rows import ErrorType, QuestionRow, RetrieveRow
from ..trial.attempt.attempt import Attempt, RowsByTier
from ..trial.attempt.blinding import Blinded
from ..trial.attempt.context_rows import ContextRows
from ..trial.attempt.store_records import OWN_ANSWERS, StoreRecord, Stores
from ..trial.attempt.store_session import StoreSession, clear_up, error_type_of
from ..trial.folder.folder import Unit
from ..trial.folder.shards import Stamp, read_if_intact, write_shard
from ..trial.stage import Outcome, Searches, by_system, conversations_of
from .tool_reading import ToolReading


def retrieve(attempt: Attempt, unit: Unit, is_second_try: bool) -> Outcome:
    stores = Stores(attempt, unit)
    if found := attempt.first_tries.pop(unit, {}):
        lacking = _failed_in(found, attempt.groups[unit.group])
    else:
        lacking = attempt.checklist.searches_left(unit)
        found = {tier: {} for tier in lacking}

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
    conversation = stores.attempt.conversations.read(conversation_id)
    searcher = _Searcher(stores, record, conversation, at_end)
    before = replace(record.row)
    for tier, rows in searcher.search(at_end, is_second_try).items():
        found[tier] |= rows
    if record.row != before or record.row.searched_version:
        stores.save(record)
        stores.save_shard(rewrite=True)
    return failures + searcher.failures


@dataclass
class _SearchTally:
    """How one entry's `planned` searches of a store have gone so far."""

    planned: int
    failures: list[CallFailed] = field(default_factory=list)
    has_answered: bool = False
    started: float = field(default_factory=time.monotonic)

    @property
    def store_is_lost(self) -> bool:
        """Whether it has never answered, and has hung or failed every search."""
        if self.has_answered or not self.failures[0].retry:
            return False
        return isinstance(self.failures[-1], TimedOut) or len(self.failures) >= self.planned


class _Searcher:
    """Makes the `planned` searches of a store, and tells the breaker if the store is lost."""

    def __init__(
        self, stores: Stores, record: StoreRecord, conversation: Conversation, planned: Searches
    ) -> None:
        self.failures: list[CallFailed] = []
        self._stores, self._record = stores, record
        self._tallies = {
            label: _SearchTally(sum(map(len, own.values())))
            for label, own in by_system(planned).items()
        }
        self._blinded = Blinded(conversation)
        self._contexts = ContextRows(stores.attempt, conversation, self._blinded)

    def search(self, searches: Searches, is_second_try: bool) -> RowsByTier:
        """Search the store as it is now, in a session for each entry."""
        attempt, found = self._stores.attempt, RowsByTier({tier: {} for tier in searches})
        for label, own in by_system(searches).items():
            adapter, listing = self._stores.adapter(label), None
            with StoreSession(self._stores, self._record, "retrieve", adapter) as store:
                cited = any(question.evidence_ids for each in own.values() for question in each)
                # What the store holds serves only to lay blame, so a failure costs no score.
                with suppress(CallFailed):
                    listing = store.memories() if cited and not adapter.spec.own_reader else None
                self._contexts.note_listing(listing)
                # A reranker takes long, and lets other threads run meanwhile.
                only_computes = adapter.system.instant and not adapter.spec.rerank
                only_computes &= not attempt.spec.tool_calls_of(adapter.spec)
                for tier, questions in own.items():
                    with attempt.computing if only_computes else nullcontext():
                        found[tier] = self._rows(store, tier, questions, is_second_try)
                if self._tallies[label].has_answered:
                    _describe_again(store)
        return found

    def _rows(
        self, store: StoreSession, tier: Unit, questions: list[QuestionRow], is_second_try: bool
    ) -> dict[str, RetrieveRow]:
        attempt, spec, results, rows = self._stores.attempt, store.adapter.spec, [], {}
        own_answers = _OwnAnswers(self._stores, tier) if spec.own_reader else None
        reading = ToolReading(attempt, store, tier) if attempt.spec.tool_calls_of(spec) else None

        def note(id: str, failure: CallFailed | None) -> None:
            self._count(spec.label, failure, is_second_try)
            if failure:
                rows[id] = _failed_row(tier, id, error_type_of(failure), str(failure))

        for asked in questions:
            question = asked.as_question()
            query = self._blinded.query(spec, question, tier.budget, spec.top_k)
            try:
                store.begin_question(question.id, tier.budget)
                if reading:
                    reading.add(asked, query)
                    continue
                if own_answers:
                    row = rows[question.id] = own_answers.row(store, question.id, query)
                    if attempt.protocol.is_error(question, row.own_answer or ""):
                        row.error_type, row.error_message = "system_error", row.own_answer
                else:
                    results.append((question, store.search(query)))
                note(question.id, None)
            except CallFailed as error:
                note(question.id, error)
        if not reading:
            return rows | self._contexts.rows(tier, results)
        for id, failure in reading.read(is_second_try).items():
            note(id, failure)
        return rows | reading.rows(self._contexts, self.failures)

    def _count(self, label: str, failure: CallFailed | None, is_second_try: bool) -> None:
        """Note how the system has served one question."""
        tally, breaker = self._tallies[label], self._stores.attempt.health[label].searches
        if failure is None:
            breaker.succeeded()
            tally.has_answered = True
            return
        self.failures.append(failure)
        tally.failures.append(failure)
        # On a second try the questions themselves may be at fault, so that never counts.
        if not is_second_try and tally.store_is_lost:
            breaker.failed(str(tally.failures[0]), tally.started, self._record.row.conversation_id)


def _describe_again(store: StoreSession) -> None:
    """A system may call its model only to search, or have been upgraded since the ingest."""
    row, store.waits_out_outages = store.record.row, False
    row.metered |= store.record.meters_by_route and bool(store.meter.requested)
    with suppress(CallFailed):
        if (version := store.about().version) not in (None, row.version):
            row.searched_version = version


class _OwnAnswers:
    """A system's own answers. Each is saved as it arrives, so that a stop does not cost it."""

    def __init__(self, stores: Stores, tier: Unit) -> None:
        self._unit, self._path = tier, stores.path / OWN_ANSWERS.format(slug(tier.system))
        self._saved: dict[str, tuple[str, float]] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            # A crash may have cut the line short.
            with suppress(ValueError):
                question_id, text, seconds = json.loads(line)
                self._saved[question_id] = text, seconds

    def row(self, store: StoreSession, question_id: str, query: Query) -> RetrieveRow:
        if question_id not in self._saved:
            answer = self._saved[question_id] = store.answer(query)
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"\n{json.dumps([question_id, *answer])}")
        text, seconds = self._saved[question_id]
        whose = self._unit.whose(question_id)
        return RetrieveRow(**whose, own_answer=without_reasoning(text), retrieve_seconds=seconds)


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
        self._questions = [row for row in group if row.conversation_id == conversation.id]
        self.turns = {row.after for row in self._questions if row.after}
        self._rows: list[RetrieveRow] = []

    def search(self, turn: str) -> None:
        """Search for the questions that follow this turn. A second try can only be made now."""
        due = {tier: [q for q in rows if q.after == turn] for tier, rows in self._searches.items()}
        if not any(due.values()):
            return
        earlier = len(self._searcher.failures)
        found = self._searcher.search(due, is_second_try=False)
        if any(failure.retry for failure in self._searcher.failures[earlier:]):
            second = self._searcher.search(_failed_in(found, self._questions), is_second_try=True)
            found = {tier: rows | second[tier] for tier, rows in found.items()}
        self._rows += (row for rows in found.values() for row in rows.values())

    def save(self) -> None:
        if self._rows:
            write_shard(self._stores.early_rows(self._record), RetrieveRow, self._rows, Stamp(""))

    @cached_property
    def _searcher(self) -> _Searcher:
        early = {tier: [q for q in rows if q.after] for tier, rows in self._searches.items()}
        return _Searcher(self._stores, self._record, self._conversation, early)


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


def _failed_in(found: RowsByTier, questions: list[QuestionRow]) -> Searches:
    """Those of the questions whose search failed, at each budget."""
    return {
        tier: [q for q in questions if q.question_id in rows and rows[q.question_id].error_type]
        for tier, rows in found.items()
    }


def _failed_row(tier: Unit, id: str, kind: ErrorType | None, why: str | None) -> RetrieveRow:
    return RetrieveRow(**tier.whose(id), error_type=kind, error_message=why)
