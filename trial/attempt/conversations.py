"""The conversations that an attempt ingests, and telling when a memory comes from another one."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from ...core.context import one_line
from ...core.digest import slug
from ...core.records import Conversation, Memory
from ...core.words import terms

# Anyone might say a shorter phrase, such as "Thanks a lot!".
FEWEST_CHARACTERS = 16
FEWEST_TERMS = 3
# A turn is known by the longest phrase among this many of its first characters.
READ_CHARACTERS = 500

# The end of a sentence, or of what a store puts around a turn, such as `[8 May] Ann: `.
_PHRASE_END = re.compile(r'[\n.!?:|"<>()\[\]。！？：।؟—]| - ')
_CONVERSATION = TypeAdapter(Conversation)


@dataclass(frozen=True)
class Conversations:
    """The conversations to ingest, copied to a folder where any worker can read them singly."""

    folder: Path

    def save(self, conversation: Conversation) -> None:
        self._path(conversation.id).write_bytes(_CONVERSATION.dump_json(conversation))

    def read(self, id: str) -> Conversation:
        return _CONVERSATION.validate_json(self._path(id).read_bytes())

    def have_phrase(self, phrase: str) -> bool:
        """Whether one of their turns is known by this phrase."""
        place = self._fingerprints.searchsorted(wanted := hash(phrase))
        return bool(place < len(self._fingerprints) and self._fingerprints[place] == wanted)

    @cached_property
    def _fingerprints(self) -> np.ndarray:
        """Eight bytes for each turn, which hold only within this process. Read once, and singly."""
        paths = self.folder.glob("conversation-*.json")
        conversations = (_CONVERSATION.validate_json(path.read_bytes()) for path in paths)
        turns = (turn for each in conversations for chat in each.sessions for turn in chat.turns)
        longest = (max(_PHRASE_END.split(turn.text[:READ_CHARACTERS]), key=len) for turn in turns)
        return np.unique(np.fromiter(map(hash, map(one_line, longest)), np.int64))

    def _path(self, id: str) -> Path:
        return self.folder / f"conversation-{slug(id)}.json"


class Leaks:
    """Tells whether a memory of one conversation repeats a turn of another.

    Only text can tell: every conversation has the same neutral turn ids, and histories may share
    whole chat sessions. The others are read only for a memory that is not one of its own turns.
    """

    def __init__(self, conversation: Conversation, everyone: Conversations) -> None:
        turns = [turn for session in conversation.sessions for turn in session.turns]
        # Some systems echo the question.
        self._own = {turn.text for turn in turns} | {each.text for each in conversation.questions}
        self._speakers = {turn.speaker for turn in turns}
        self._everyone = everyone

    def is_foreign(self, memory: Memory) -> bool:
        """Whether it has a phrase of some conversation's turn that this one cannot account for."""
        phrases = [] if memory.text in self._own else _phrases(memory.text)
        return not all(map(self._could_be_own, filter(self._everyone.have_phrase, phrases)))

    def _could_be_own(self, phrase: str) -> bool:
        if phrase in self._own_phrases:
            return True
        words = set(terms(phrase)).difference(terms(" ".join(self._speakers)))
        return len(words) < FEWEST_TERMS or any(map(words.issubset, self._own_terms))

    @cached_property
    def _own_phrases(self) -> set[str]:
        return {phrase for text in self._own for phrase in _phrases(text)}

    @cached_property
    def _own_terms(self) -> list[frozenset[str]]:
        return [frozenset(terms(text)) for text in self._own]


def _phrases(text: str) -> list[str]:
    phrases = map(one_line, _PHRASE_END.split(text))
    return [phrase for phrase in phrases if len(phrase) >= FEWEST_CHARACTERS]
