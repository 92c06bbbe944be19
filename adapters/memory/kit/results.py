"""What an adapter hands back: memories with their sources, owner and order, and warnings."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path

from ....core.computing import grouped
from ....core.context import one_line
from ....core.errors import CallFailed
from ....core.records import ChatSession, Memory
from ..contract import Options


class Ledger:
    """What an adapter wrote, under the ids that the service cites in its results.

    It is a file in the store's folder, since another process may do the searching.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "ledger.jsonl"

    def record(self, written: Mapping[str, Memory]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            for key, memory in written.items():
                date = memory.date and memory.date.isoformat()
                entry = [key, memory.text, memory.source_ids, date, memory.speaker]
                print(json.dumps(entry), file=file)
        for stale in ("entries", "_by_text"):
            vars(self).pop(stale, None)

    @cached_property
    def entries(self) -> dict[str, Memory]:
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        return {
            key: Memory(text, tuple(ids), date and datetime.fromisoformat(date), speaker)
            for key, text, ids, date, speaker in map(json.loads, lines)
        }

    @cached_property
    def _by_text(self) -> dict[str, list[Memory]]:
        return grouped(self.entries.values(), lambda memory: one_line(memory.text))

    @property
    def last_date(self) -> datetime | None:
        return max((memory.date for memory in self.entries.values() if memory.date), default=None)

    def source_ids(self, keys: Iterable[str] | None) -> tuple[str, ...]:
        """The turns or chat sessions behind the service's ids."""
        cited = (self.entries[key] for key in keys or () if key in self.entries)
        return tuple(dict.fromkeys(id for memory in cited for id in memory.source_ids))

    def attribute(self, memory: Memory) -> Memory:
        """Fill in a result's date and speaker from its source, where there is no doubt.

        The source is what the result cites, or else the entry that it repeats. Only a quotation
        gets a speaker: a rewritten fact is not something that the speaker said.
        """
        text = one_line(memory.text)
        sources = [self.entries.get(key) for key in memory.source_ids] or self._by_text.get(text)
        if not sources or not all(sources):
            return memory
        known = [source for source in sources if source]
        dates = {source.date for source in known}
        quoted = len(known) == 1 and text in one_line(known[0].text)
        return replace(
            memory,
            date=memory.date or (dates.pop() if len(dates) == 1 else None),
            speaker=memory.speaker or (known[0].speaker if quoted else None),
        )


class Owner:
    """Whose store it is, for a service whose memories speak of "the user".

    That is the one speaker with the role `user`. A file keeps it, as another process may search.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "users.txt"
        known = self._path.read_text(encoding="utf-8") if self._path.exists() else ""
        self.users = set(known.splitlines())

    def note(self, session: ChatSession) -> None:
        users = {" ".join(turn.speaker.split()) for turn in session.turns if turn.role == "user"}
        if new := users - self.users - {""}:
            with self._path.open("a", encoding="utf-8") as file:
                print(*new, sep="\n", file=file)
            self.users |= new

    @property
    def name(self) -> str | None:
        """None if there are several users, or if the user has no other name."""
        [name] = self.users if len(self.users) == 1 else ["user"]
        return None if name.lower() == "user" else name

    def label(self, memory: Memory) -> Memory:
        """Name the owner, or the reader could not tell two speakers' stores apart."""
        name = self.name
        if name is None or name in memory.text:
            return memory
        return replace(memory, speaker=f"{name}'s memory")


def block_memories(block: str, sources: Mapping[str, tuple[str, ...]]) -> list[Memory]:
    """A memory for each line of a block of text. `sources` gives the ids behind a known text."""
    known = {one_line(text): ids for text, ids in sources.items() if text.strip()}
    memories = []
    for line in filter(None, map(one_line, block.splitlines())):
        cited = (id for text, ids in known.items() if text in line for id in ids)
        memories.append(Memory(line, tuple(dict.fromkeys(cited))))
    return memories


def take_turns(rankings: Iterable[Iterable[Memory]]) -> list[Memory]:
    """Merge rankings that share no score: the first of each, then the second, and so on."""
    return [memory for memory in chain(*zip_longest(*rankings)) if memory is not None]


def mix_in(extras: Iterable[Memory], ranking: Iterable[Memory], every: int) -> list[Memory]:
    """One of the extras after every so many of the ranking, so that any cut keeps their ratio."""
    left, mixed = iter(extras), []
    for place, memory in enumerate(ranking, 1):
        mixed += [memory, *islice(left, place % every == 0)]
    return [*mixed, *left]


def swallowed_search(service: str) -> CallFailed:
    """The failure of a server that answers its own error with no results, like an HTTP 500."""
    reason = f"{service} found nothing in a store that holds memories. See the server's log."
    return CallFailed(reason, retry=True, sign="error")


def applicable(*texts: object) -> tuple[str, ...]:
    """Those that are text, so that each can be written `condition and "text"`."""
    return tuple(text for text in texts if isinstance(text, str))


def departures(*differences: object) -> str | None:
    """A warning that names the `applicable` ways in which a run is not like the vendor's own."""
    named = "; ".join(applicable(*differences))
    return f"differs from its vendor's own benchmark: {named}" if named else None


def changed(options: Options, *names: str) -> str | None:
    """Those of these options that are not at their defaults, as a spec would write them."""
    given = options.model_dump(include=set(names), exclude_defaults=True)
    return ", ".join(f"{name}: {json.dumps(value)}" for name, value in given.items()) or None
