"""What an adapter wrote, under the ids that the service cites in its results."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from ....core.language.context import one_line
from ....core.records import Memory


class Ledger:
    """A file in the store's folder, since another process may do the searching."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "ledger.jsonl"

    def record(self, written: Mapping[str, Memory]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            for key, memory in written.items():
                date = memory.date and memory.date.isoformat()
                print(
                    json.dumps([key, memory.text, memory.source_ids, date, memory.speaker]),
                    file=file,
                )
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
        found: dict[str, list[Memory]] = {}
        for memory in self.entries.values():
            found.setdefault(one_line(memory.text), []).append(memory)
        return found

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
