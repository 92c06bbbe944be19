"""A question's cut-off: the last turn that has been spoken when it is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...core.records import Conversation, Question
from ..io.fields import Row, quoted


def with_cut_off(
    question: Question, written: Sequence[str], places: Mapping[str, int], record: Row
) -> Question:
    """Check a cut-off. One at a turn that no system sees moves to the turn before it.

    `written` are the ids of the file's turns, and `places` the order of those that systems see.
    """
    if (after := question.after) is None:
        return question
    asked = f"question {quoted(question.id)} is asked after {quoted(after)}"
    if after not in places:
        if after not in written:
            raise record.error(f"{asked}, but its conversation has no such turn.")
        earlier = reversed(written[: written.index(after)])
        if (after := next((turn for turn in earlier if turn in places), None)) is None:
            raise record.error(f"{asked}, when nothing has been said yet. Name a later turn.")
    for turn in question.evidence:
        if places[turn] > places[after]:
            raise record.error(
                f"{asked}, but its evidence {quoted(turn)} comes later, so no system could know "
                "the answer. Correct one of the two."
            )
    return replace(question, after=after)


def history_until(conversation: Conversation, after: str | None) -> Conversation:
    """The conversation up to and with that turn. None stands for its end."""
    for s, session in enumerate(conversation.sessions if after else ()):
        for t, turn in enumerate(session.turns, 1):
            if turn.id == after:
                last = replace(session, turns=session.turns[:t])
                return replace(conversation, sessions=(*conversation.sessions[:s], last))
    return conversation
