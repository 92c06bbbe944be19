"""Whose store it is, for a service whose memories speak of "the user"."""

from dataclasses import replace
from pathlib import Path

from ....core.records import ChatSession, Memory


class Owner:
    """The one speaker with the role `user`. Kept in a file, since another process may search."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "users.txt"
        known = self._path.read_text(encoding="utf-8") if self._path.exists() else ""
        self._users = set(known.splitlines())

    def note(self, session: ChatSession) -> None:
        users = {" ".join(turn.speaker.split()) for turn in session.turns if turn.role == "user"}
        if new := users - self._users - {""}:
            with self._path.open("a", encoding="utf-8") as file:
                print(*new, sep="\n", file=file)
            self._users |= new

    @property
    def name(self) -> str | None:
        """None if there are several users, or if the user has no other name."""
        [name] = self._users if len(self._users) == 1 else ["user"]
        return None if name.lower() == "user" else name

    def label(self, memory: Memory) -> Memory:
        """With a store for each speaker, the reader could not tell their memories apart."""
        name = self.name
        if name is None or name in memory.text:
            return memory
        return replace(memory, speaker=f"{name}'s memory")
