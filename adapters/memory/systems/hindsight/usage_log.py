"""Hindsight's log of a bank's model calls, taken into the meter once each."""

from collections.abc import Iterable
from itertools import count

from filelock import FileLock
from hindsight_client import Hindsight
from hindsight_client_api.api.llm_traces_api import LLMTracesApi
from hindsight_client_api.exceptions import ForbiddenException, NotFoundException
from hindsight_client_api.models.llm_request_entry import LLMRequestEntry

from .....core.records import Usage
from ...contract import Store

PAGE = 100
# These run on the server's own hardware, so nobody bills them.
UNBILLED = ("local", "onnx", "tei", "rrf", "flashrank", "jina-mlx")


class RequestLog:
    """The ids already counted are kept in the store's folder, where every instance sees them."""

    def __init__(self, client: Hindsight, store: Store) -> None:
        self._api = LLMTracesApi(client.banks.api_client)
        self._store = store

    async def read(
        self, operation: str | None = None, newest: int | None = None
    ) -> list[LLMRequestEntry]:
        """Oldest first. Nothing if the bank is gone, or the server does not show its log."""
        entries: dict[str, LLMRequestEntry] = {}
        for offset in count(0, PAGE):
            try:
                page = await self._api.list_llm_requests(
                    self._store.name, operation=operation, limit=newest or PAGE, offset=offset
                )
            except (ForbiddenException, NotFoundException):
                break
            for entry in page.items:
                entry.input = entry.output = None
                entries[entry.id] = entry
            if newest or offset + PAGE >= page.total:
                break
        return list(entries.values())[::-1]

    def count(self, entries: Iterable[LLMRequestEntry]) -> None:
        """Record the entries not yet counted."""
        path = self._store.path / "counted-calls"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")), path.open("a+", encoding="utf-8") as file:
            file.seek(0)
            counted = set(file.read().split())
            for entry in (entry for entry in entries if entry.id not in counted):
                # Noted first, since a meter that stops the trial has recorded the call.
                print(entry.id, file=file, flush=True)
                if usage := _usage(entry):
                    self._store.meter.record(usage)


def is_whole(entries: list[LLMRequestEntry]) -> bool:
    """Whether the log of an ingest shows no sign of calls left out.

    A server can be told to log some scopes only. Of the tries at a reply that it could not parse,
    it logs the last.
    """
    scopes = {entry.scope for entry in entries}
    unparsed = any(entry.status != "success" and entry.output_tokens for entry in entries)
    return {"retain_extract_facts", "embedding_query"} <= scopes and not unparsed


def _usage(entry: LLMRequestEntry) -> Usage | None:
    if entry.provider in UNBILLED or (entry.status != "success" and not entry.total_tokens):
        return None
    reads_only = (entry.scope or "").startswith(("embedding_", "rerank"))
    # The log has null for a count of 0, and leaves reasoning out of the output.
    written = (entry.output_tokens or 0) + (entry.thoughts_tokens or 0)
    return Usage(
        model=f"{entry.provider}:{entry.model}",
        input_tokens=entry.input_tokens,
        output_tokens=None if entry.input_tokens is None else written,
        cached_tokens=entry.cached_tokens or 0,
        seconds=(entry.duration_ms or 0) / 1000,
        kind="embedding" if reads_only else "chat",
    )
