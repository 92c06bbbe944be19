"""What `rest` and `mcp` share: requests that a spec maps with placeholders, and fields of replies.

In a template, `{name}` is filled in. As a whole value it keeps its JSON type, and as
`{name?}` its key is left out if it is null.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import Field, JsonValue

from ....core.digest import digest
from ....core.errors import CallFailed, suggest
from ....core.records import ChatSession, Memory, Query
from ....core.spec import Checked, Count
from ...models.replies import dig
from ..contract import Options, SearchOnly
from ..data_files import strings_in
from .results import Ledger
from .service import expect, from_wire
from .splitting import batches, date_prefix, line

_PLACEHOLDER = re.compile(r"\{(\w+)\??\}")
_DOCUMENT: JsonValue = {name: f"{{{name}}}" for name in ("id", "text", "speaker", "timestamp")}
_TIMES = {"timestamp", "unix_time", "unix_ms"}
_OF_A_DOCUMENT = {"store", "id", "text", "line", "speaker", "role", "session", *_TIMES}
_OF_A_BATCH = {"store", "documents", "session", "request", *_TIMES}
_OF_A_QUERY = {"store", "query", "limit", "budget", *_TIMES}


class Fields(Checked):
    """Dotted paths: `results` within the reply, the others within one result."""

    results: str = "results"
    text: str = "text"
    source_ids: str = "source_ids"
    timestamp: str = "timestamp"
    speaker: str = "speaker"

    def memories(self, reply: object) -> list[Memory]:
        results = pick(reply, self.results)
        if not isinstance(results, list):
            raise CallFailed(f'the search reply has no list at "{self.results}"')
        return [self.memory(result) for result in results]

    def memory(self, result: object) -> Memory:
        text, ids = pick(result, self.text), pick(result, self.source_ids)
        if not isinstance(text, str):
            raise CallFailed(f'a search result has no text at "{self.text}"')
        ids = [] if ids is None else ids if isinstance(ids, list) else [ids]
        ids = expect(list[str | int], ids, f'"{self.source_ids}" of a search result')
        return Memory(
            text,
            tuple(map(str, ids)),
            from_wire(pick(result, self.timestamp)),
            expect(str, pick(result, self.speaker) or "", f'"{self.speaker}"') or None,
        )


class MappedOptions(Options):
    """The options of a mapping that do not depend on how a request is sent."""

    document: JsonValue = Field(_DOCUMENT)
    batch_size: Count = 100
    batch_words: Count | None = None
    vendor_limit: SearchOnly[Count] = 10
    max_limit: SearchOnly[Count | None] = None
    hide_later_dates: SearchOnly[bool] = False

    def check_placeholders(self, used: Mapping[str, set[str]], in_store: Collection[str]) -> None:
        """`used` has the placeholders of each request. Those `in_store` must name the store."""
        batched = "documents" in used.get("add", ())
        allowed = {"add": _OF_A_BATCH if batched else _OF_A_DOCUMENT, "search": _OF_A_QUERY}
        for name, words in used.items():
            refuse_unknown(name, words, allowed.get(name, {"store"}))
        refuse_unknown("document", placeholders(self.document), _OF_A_DOCUMENT)
        for name, words in used.items():
            if name == "add" and batched:
                words = words | placeholders(self.document)
            # Without {store} it would mix conversations, or delete what is not this trial's.
            if name in in_store and "store" not in words:
                raise ValueError(f"{name} must use {{store}}")
            if name == "add" and not words & {"text", "line"}:
                raise ValueError("add must use {text} or {line}")
            if name == "search" and "query" not in words:
                raise ValueError("search must use {query}")

    def add_values(self, store: str, session: ChatSession, used: set[str]) -> list[dict[str, Any]]:
        """The values for each request of an `add` that has the `used` placeholders."""
        shared = {"store": store, "session": session.id, **_times(session.date)}
        turns = [
            {"id": turn.id, "text": turn.text, "speaker": turn.speaker, "role": turn.role}
            | {"line": date_prefix(session.date) + line(turn), **shared}
            for turn in session.turns
        ]
        if "documents" not in used:
            return turns
        groups = batches(turns, self.batch_size, self.batch_words, lambda t: len(t["line"].split()))
        return [
            shared
            | {"documents": [fill(self.document, t) for t in group], "request": digest(group)}
            for group in groups
        ]

    def search_values(self, query: Query) -> dict[str, Any]:
        limit = query.limit or self.vendor_limit
        limit = min(limit, self.max_limit or limit)
        return {"query": query.text, "limit": limit, "budget": query.budget, **_times(query.date)}

    def attributed(self, found: Iterable[Memory], ledger: Ledger) -> list[Memory]:
        """Search results, with the dates and speakers that the reader is to see."""
        if self.hide_later_dates:
            # The service's clock may be in any time zone.
            latest = ledger.last_date and ledger.last_date + timedelta(days=1)
            found = (
                m if m.date and latest and m.date <= latest else replace(m, date=None)
                for m in found
            )
        return list(map(ledger.attribute, found))


def _times(date: datetime | None) -> dict[str, Any]:
    seconds = int(date.replace(tzinfo=UTC).timestamp()) if date else None
    iso = date and date.isoformat()
    return {"timestamp": iso, "unix_time": seconds, "unix_ms": seconds and 1000 * seconds}


def placeholders(template: object) -> set[str]:
    return {name for text in strings_in(template) for name in _PLACEHOLDER.findall(text)}


def refuse_unknown(name: str, used: set[str], known: set[str]) -> None:
    for word in sorted(used - known):
        hint = suggest(word, known) or f" Known: {', '.join(sorted(known))}."
        raise ValueError(f"{name} cannot use {{{word}}}.{hint}")


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(template, dict):
        filled = {key: fill(part, values) for key, part in template.items()}
        return {k: v for k, v in filled.items() if v is not None or str(template[k])[-2:] != "?}"}
    if isinstance(template, list | tuple):
        return [fill(part, values) for part in template]
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        return values[whole[1]]
    return _PLACEHOLDER.sub(lambda at: "" if (v := values[at[1]]) is None else str(v), template)


def pick(value: Any, path: str) -> Any:
    """What lies at a dotted path, or None. The empty path is the value itself."""
    return dig(value, *filter(None, path.split(".")))


def has_settled(reply: object, field: str, equals: JsonValue) -> bool:
    if (found := pick(reply, field)) is None:
        raise CallFailed(f'the status reply has no "{field}"')
    return bool(found == equals)
