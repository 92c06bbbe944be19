"""Spot checks of a filled store: can the turns that it acknowledged be recalled?"""

from contextlib import suppress
from itertools import islice

from ..core.context import one_line
from ..core.errors import CallFailed
from ..core.records import ChatSession, Conversation, Memory, Turn
from ..core.words import terms
from ..scoring.evidence import FEWEST_SHARED, OVERLAP, Evidence
from ..trial.attempt.adapter import Adapter
from ..trial.attempt.blinding import Blinded
from ..trial.attempt.store_records import StoreRecord, Stores
from ..trial.attempt.store_session import StoreSession

SAMPLED_STORES = 10
SAMPLED_TURNS = 5


def sample_writes(stores: Stores, record: StoreRecord) -> None:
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


def has_vanished(stores: Stores, record: StoreRecord) -> bool:
    """Whether a store that an earlier attempt filled now holds nothing, as after a restart."""
    if not _is_worth_checking(stores.adapter()) or stores.is_of_this_attempt(record):
        return False
    sampled = _sampled(stores.attempt.conversations.read(record.row.conversation_id))
    with StoreSession(stores, record, "visibility") as store:
        try:
            return not any(store.look_for(turn.text) for _, turn in sampled)
        except CallFailed as failure:
            return failure.sign in ("crash", "refused", "no_route")


def holds_last_session(stores: Stores, record: StoreRecord) -> bool:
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
