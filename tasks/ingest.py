"""The ingest stage: fill a fresh store for each conversation that still has to be searched."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from ..adapters.memory.contract import About, System
from ..adapters.memory.driver import Unsettled
from ..core.context import one_line
from ..core.errors import CallFailed, Stopped, TimedOut
from ..core.reasoning import without_reasoning
from ..core.records import ChatSession, Conversation, Memory, Turn
from ..core.remedy import Resume
from ..core.retry import GivenUp
from ..core.rows import CallRow
from ..core.settings import redact
from ..core.words import terms
from ..scoring.evidence import FEWEST_SHARED, OVERLAP, Evidence
from ..trial.attempt.adapter import Adapter, changed_system, versions_differ
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.blinding import Blinded
from ..trial.attempt.models import Caller, ModelRequest
from ..trial.attempt.store_records import Description, StoreRecord, Stores
from ..trial.attempt.store_session import StoreSession, drop_store
from ..trial.attempt.tool_loop import Dialogue, hold_dialogues
from ..trial.folder.folder import Unit
from ..trial.stage import CACHED, Outcome, Searches, by_system
from .retrieve import CutOffs, by_conversation, has_run_ahead

ONE_STORE = (
    "ran with one store. Between two people it should have one for each, or it may lose one."
)
NO_QUESTION = "was searched with whole questions, for which it finds nothing. It needs --tools."
# A model that writes a chat session has so many calls, and one more for each turn.
SPARE_WRITING_CALLS = 8
SAMPLED_STORES = 10
SAMPLED_TURNS = 5


def ingest(attempt: Attempt, unit: Unit, is_second_try: bool, of_facts: bool = False) -> Outcome:
    stores = Stores(attempt, unit)
    searches, latest = by_conversation(attempt.checklist.searches_left(unit)), stores.latest()
    wanted = [id for id, own in searches.items() if not _will_do(stores, latest.get(id), own)]
    failures = []
    try:
        for id in wanted:
            record = latest.get(id)
            if not (record and _finish_filling(stores, record, searches[id])):
                record = latest[id] = _replacement(stores, id)
                conversation = attempt.conversations.read(id)
                cut_offs = CutOffs(stores, record, conversation, searches[id])
                with _Filling(stores, record, "ingest") as store:
                    failure = store.fill(Blinded(conversation, of_facts), cut_offs, is_second_try)
                failures += [failure] if failure else []
                cut_offs.save()
                stores.save(record)
            if record.row.outcome == "filled" and not of_facts:
                _sample_writes(stores, record)
        for id, own in searches.items():
            _describe_for_other_entries(stores, latest[id], by_system(own))
    finally:
        written = stores.save_shard()
    return Outcome.of(failures, "of its ingests") if wanted or written else CACHED


# For `rank` and `probe`. A fact's id gives nothing away, so a system sees it. Their later stages
# look for every fact, so no writes are sampled.
ingest_facts = partial(ingest, of_facts=True)


def _will_do(stores: Stores, record: StoreRecord | None, searches: Searches) -> bool:
    """Whether a store that is on record can serve these searches."""
    if not (record and stores.is_ready(record)) or has_run_ahead(stores, record, searches):
        return False
    is_searched = any(not row.after for rows in searches.values() for row in rows)
    return not (is_searched and _has_vanished(stores, record))


def _replacement(stores: Stores, conversation_id: str) -> StoreRecord:
    """Drop a conversation's earlier stores and name a new one. A half-filled one is never used."""
    for old in stores.records():
        if old.row.conversation_id == conversation_id and not old.dropped:
            drop_store(stores, old, stores.adapter())
    return stores.new(conversation_id)


def _finish_filling(stores: Stores, record: StoreRecord, searches: Searches) -> bool:
    """Go on waiting for a store that has all its turns. False if only a new one will do.

    The time that its ingest took is then unknown.
    """
    if not stores.is_settling(record) or has_run_ahead(stores, record, searches):
        return False
    row = record.row
    with _Filling(stores, record, "ingest") as store:
        try:
            store.settle()
        except CallFailed as error:
            # What worked on it may have died with the last attempt, which is no fault of its own.
            return isinstance(error, Unsettled) and row.outcome == "failed"
        backlog_is_empty = all(each.store.backlog == 0 for each in store.instances.values())
        store.describe([])
    # A new instance may say that it has settled only because it knows nothing of the writes. One
    # that reports an empty backlog has asked its service, and is believed.
    if _has_vanished(stores, record) if backlog_is_empty else not _holds_the_end(stores, record):
        return False
    row.outcome, row.error_type, row.error_message, row.drop_error = "filled", None, None, None
    stores.save(record)
    return True


class _Filling(StoreSession):
    """The session in which a store is written, waited for and described."""

    def fill(self, blinded: Blinded, cut_offs: CutOffs, is_second_try: bool) -> CallFailed | None:
        """Fill a new store and note in its record how that ended. Returns the system's failure."""
        record, row, started = self.record, self.record.row, time.monotonic()
        row.verbatim = self.system.verbatim
        try:
            with self.doubting_address("add"):
                self._refuse_if_given_up()
                self._write_history(blinded, cut_offs)
        except CallFailed as error:
            row.outcome, row.error_message = "failed", str(error)
            row.error_type = "timeout" if isinstance(error, TimedOut) else "ingest_failed"
            record.written = record.written and isinstance(error, Unsettled)
            if record.written:
                row.drop_error = "It is kept, so that --retry-failed can go on waiting for it."
            if not is_second_try and not isinstance(error, GivenUp):
                # Only a timeout was failing all along; a long ingest may fail at its very end.
                since = started if isinstance(error, TimedOut) else time.monotonic()
                self.health.ingests.failed(str(error), since, row.conversation_id)
            return error
        row.outcome = "filled"
        self.health.ingests.succeeded()
        return None

    def describe(self, abouts: list[About]) -> None:
        """Add what each part says of itself to `abouts`, and note them all in the record."""
        for part in self.handles:
            try:
                abouts.append(self.about(part))
            # A store that is filled is not lost for want of its description.
            except CallFailed as failure:
                unknown = f"Its version is unknown, because about() failed: {failure}"
                abouts.append(About(warnings=(unknown,)))
        record, row, first = self.record, self.record.row, abouts[0]
        row.version = first.version or self.adapter.code.file_version
        earlier = self.attempt.terms.versions.get(row.system)
        if earlier and row.version and row.version not in earlier:
            change = versions_differ(earlier, row.version)
            raise changed_system(self.attempt.folder, row.system, change)
        row.mode, row.stand_in = first.mode, first.stand_in
        row.start_seconds, row.tool_tokens = first.start_seconds, first.tool_tokens
        said = {about.metered for about in abouts}
        record.meters_by_route = None in said and False not in said
        row.metered = said == {True} or (record.meters_by_route and bool(self.meter.requested))
        row.warnings = list(dict.fromkeys(redact(text) for a in abouts for text in a.warnings))

    def about(self, part: str | None = None) -> About:
        """With the handicaps that come from the way in which the entry uses its system."""
        about, entry, attempt = super().about(part), self.adapter.spec, self.attempt
        has_queries = attempt.spec.tool_calls_of(entry) or attempt.metadata.kind == "probe"
        applies = {
            ONE_STORE: (entry.stores, self.system.stores) == ("one", "per-speaker"),
            NO_QUESTION: self.system.literal_search and not has_queries,
        }
        return replace(about, warnings=(*about.warnings, *filter(applies.get, applies)))

    def _refuse_if_given_up(self) -> None:
        """Raise `GivenUp` if the system has been, or every entry that would search the store."""
        self.health.ingests.check()
        tiers = self.attempt.checklist.tiers(self.stores.unit)
        if all(self.attempt.health[tier.system].searches.is_open for tier in tiers):
            self.health.searches.check()

    def _write_history(self, blinded: Blinded, cut_offs: CutOffs) -> None:
        """At each cut-off the store is left to settle, and is searched."""
        row, writing, settling = self.record.row, 0.0, 0.0
        abouts: list[About] = []
        for after, adds in blinded.stretches(self.adapter, row.store, cut_offs.turns):
            writing += sum(self._write(part, sessions) for part, sessions in adds.items())
            # A later attempt can take over the last wait, unless the store needs this process.
            needs_process = self.meter.has_routes or self.is_kept_open
            if not (after or needs_process or self.system.settled is System.settled):
                self.check_meter()
                cut_offs.save()
                self.record.written = True
                self.stores.save(self.record)
            settling += self.settle()
            self.describe(abouts)
            if after:
                self.release()
                self.check_meter()
                cut_offs.search(after)
        row.settle_seconds, row.seconds = settling, writing + settling

    def _write(self, part: str, sessions: Iterable[ChatSession]) -> float:
        """Add to one part of the store, which is opened first if it is new. Returns the seconds."""
        before, thinking = self.seconds, 0.0
        if part not in self.handles:
            self.open(part)
        for session in sessions:
            if self.adapter.spec.is_written_by_model:
                thinking += self._have_written(part, session)
            else:
                self.call(part, "add", session)
            self.record.row.turns += len(session.turns)
        return self.seconds - before + thinking

    def _have_written(self, part: str, session: ChatSession) -> float:
        """Let the reader's model write a chat session. Returns the seconds of its replies.

        The tools are really called on a resume too, because the store is then a new one.
        """
        attempt, budget = self.attempt, self.attempt.spec.budgets_of(self.adapter.spec)[0]
        assert attempt.protocol.reader
        # The reader's token cap is meant for short answers.
        model = attempt.protocol.reader.model_copy(update={"max_tokens": None})
        dialogue = Dialogue(
            self.call(part, "writing_prompt", session, budget)[0],
            lambda name, arguments, _: self.call_tool("call_writing_tool", [part], name, arguments),
            SPARE_WRITING_CALLS + len(session.turns),
        )
        request = ModelRequest(Caller(self.journal, self.call_row), model, {})
        hold_dialogues(attempt.models, request, {("", f"{session.id} "): dialogue})
        if dialogue.system_failure:
            raise dialogue.system_failure
        if not isinstance(reply := dialogue.reply, CallRow) or reply.error:
            why = (reply.error or "" if isinstance(reply, CallRow) else str(reply)).rstrip(". ")
            failed = f"The model that writes {self.label} failed: {why}. Nothing was scored: "
            raise Stopped(failed, Resume("resume"), ".")
        self.call(part, "keep_writing", session, budget, without_reasoning(reply.reply or ""))
        return dialogue.model_seconds


def _describe_for_other_entries(stores: Stores, record: StoreRecord, labels: Iterable[str]) -> None:
    """Add to a store's record the entries that search it without having filled it."""
    if new := [each for each in labels if each not in (record.row.system, *record.sharers)]:
        record.sharers |= {label: _description(stores, record, label) for label in new}
        stores.save(record)


def _description(stores: Stores, record: StoreRecord, label: str) -> Description:
    """An entry's mode and warnings: those of the ingest, as its own options change them."""

    def about(label: str) -> About:
        with _Filling(stores, record, "visibility", stores.adapter(label), brief=True) as store:
            return store.about()

    row = record.row
    as_filled = Description(mode=row.mode, warnings=row.warnings)
    ways = [(each.options, each.spec.tools) for each in (stores.adapter(label), stores.adapter())]
    if row.outcome != "filled" or ways[0] == ways[1]:
        return as_filled
    try:
        of_ingest, own = about(row.system), about(label)
    except CallFailed:
        return as_filled
    gone = {redact(text) for text in of_ingest.warnings if text not in own.warnings}
    added = [redact(text) for text in own.warnings if text not in of_ingest.warnings]
    mode = row.mode if own.mode == of_ingest.mode else own.mode
    return Description(mode=mode, warnings=[w for w in row.warnings if w not in gone] + added)


# Spot checks of a filled store: can the turns that it acknowledged be recalled?


def _sample_writes(stores: Stores, record: StoreRecord) -> None:
    """Look once for a few turns, in the first few stores.

    It is outside the ingest's time and cost, waits for nothing, and a failed search ends it.
    """
    attempt, verbatim, row = stores.attempt, stores.adapter().system.verbatim, record.row
    firsts = (rows[0].conversation_id for rows in islice(attempt.groups.values(), SAMPLED_STORES))
    if not _is_worth_checking(stores.adapter()) or row.conversation_id not in firsts:
        return
    conversation = attempt.conversations.read(row.conversation_id)
    blinded, missed, unsourced = Blinded(conversation), [], set[Memory]()
    with StoreSession(stores, record, "visibility", brief=True) as store, suppress(CallFailed):
        for session, turn in _sampled(conversation):
            if len(set(terms(turn.text))) >= FEWEST_SHARED:
                found = list(map(blinded.reveal, store.look_for(turn.text)))
                row.writes_sampled += 1
                unsourced.update(memory for memory in found if not memory.source_ids)
                if not _recalls(found, turn, session, verbatim):
                    missed.append(f"{conversation.id} {turn.id}")
    # A memory that could be any turn in other words may be the missing one.
    if missed and not verbatim and any(map(Evidence(conversation).is_untraced, unsourced)):
        row.writes_sampled -= len(missed)
    else:
        row.writes_missed += missed
    stores.save(record)


def _has_vanished(stores: Stores, record: StoreRecord) -> bool:
    """Whether a store that an earlier attempt filled now holds nothing, as after a restart."""
    if not _is_worth_checking(stores.adapter()) or stores.is_of_this_attempt(record):
        return False
    sampled = _sampled(stores.attempt.conversations.read(record.row.conversation_id))
    with StoreSession(stores, record, "visibility") as store:
        try:
            return not any(store.look_for(turn.text) for _, turn in sampled)
        except CallFailed as failure:
            return failure.sign in ("crash", "refused", "no_route")


def _holds_the_end(stores: Stores, record: StoreRecord) -> bool:
    """Whether a search finds the last chat session that was written to a store."""
    conversation, found = stores.attempt.conversations.read(record.row.conversation_id), []
    if not (sampled := _sampled(conversation)) or not stores.adapter().system.can_search():
        return False
    last, turn = sampled[-1]
    with StoreSession(stores, record, "visibility") as store, suppress(CallFailed):
        found = list(map(Blinded(conversation).reveal, store.look_for(turn.text)))
    if cited := {id for memory in found for id in memory.source_ids}:
        return not cited.isdisjoint([last.id, *(each.id for each in last.turns)])
    return any(one_line(turn.text) in one_line(memory.text) for memory in found)


def _is_worth_checking(adapter: Adapter) -> bool:
    """Local files lose no write, a model may skip any turn, and looking for one takes `search`."""
    system = adapter.system
    return system.can_search() and not (system.files_only or adapter.spec.model_writes)


def _sampled(conversation: Conversation) -> list[tuple[ChatSession, Turn]]:
    """A few chat sessions, from the first to the last, each with its turn of the most terms."""
    spoken = [session for session in conversation.sessions if session.turns]
    places = {round(n * (len(spoken) - 1) / (SAMPLED_TURNS - 1)) for n in range(SAMPLED_TURNS)}
    sampled = (session for place, session in enumerate(spoken) if place in places)
    return [(each, max(each.turns, key=lambda t: len(set(terms(t.text))))) for each in sampled]


def _recalls(found: list[Memory], turn: Turn, session: ChatSession, verbatim: bool | None) -> bool:
    """Whether the turn is among what was found.

    A store that extracts may rightly skip a turn, so any trace of its chat session will do.
    """
    if any(one_line(turn.text) in one_line(memory.text) for memory in found):
        return True
    spoken = {one_line(other.text) for other in session.turns}
    quotes = verbatim or any(one_line(memory.text) in spoken for memory in found)
    turns = (turn,) if quotes else session.turns
    if cited := {id for memory in found for id in memory.source_ids}:
        return not cited.isdisjoint([session.id, *(each.id for each in turns)])
    held = [set(terms(memory.text)) for memory in found]
    return any(
        len(own & other) >= max(FEWEST_SHARED, OVERLAP * min(len(own), len(other)))
        for own in (set(terms(each.text)) for each in turns)
        for other in held
    )
