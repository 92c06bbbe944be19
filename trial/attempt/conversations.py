"""The conversations that an attempt ingests, copied to where any worker can read them singly."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from ...core.digest import slug
from ...core.records import Conversation
from .leaks import Fingerprints

_CONVERSATION = TypeAdapter(Conversation)


@dataclass(frozen=True)
class Conversations:
    folder: Path

    def save(self, conversation: Conversation) -> None:
        self._path(conversation.id).write_bytes(_CONVERSATION.dump_json(conversation))

    def read(self, id: str) -> Conversation:
        return _CONVERSATION.validate_json(self._path(id).read_bytes())

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """Of the turns of all of them. They are read once, and one at a time."""
        paths = self.folder.glob("conversation-*.json")
        return Fingerprints(_CONVERSATION.validate_json(path.read_bytes()) for path in paths)

    def _path(self, id: str) -> Path:
        return self.folder / f"conversation-{slug(id)}.json"
