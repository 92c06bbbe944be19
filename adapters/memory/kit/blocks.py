"""Services that answer a search with one block of text."""

from collections.abc import Mapping

from ....core.language.context import one_line
from ....core.records import Memory


def block_memories(block: str, sources: Mapping[str, tuple[str, ...]]) -> list[Memory]:
    """A memory per line, as the service wrote it. `sources` gives the ids behind a known text."""
    known = {one_line(text): ids for text, ids in sources.items() if text.strip()}
    memories = []
    for line in filter(None, map(one_line, block.splitlines())):
        cited = (id for text, ids in known.items() if text in line for id in ids)
        memories.append(Memory(line, tuple(dict.fromkeys(cited))))
    return memories
