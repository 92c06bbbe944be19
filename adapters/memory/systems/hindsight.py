"""A Hindsight server: a bank for each store, and a document for each chat session."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count
from typing import Literal

import hindsight_client
from filelock import FileLock
from hindsight_client_api.api.llm_traces_api import LLMTracesApi
from hindsight_client_api.exceptions import ApiException, ForbiddenException, NotFoundException
from hindsight_client_api.models.llm_request_entry import LLMRequestEntry
from hindsight_client_api.models.recall_response import RecallResponse
from hindsight_client_api.models.recall_result import RecallResult

from ....core.context import spell_date
from ....core.errors import CallFailed
from ....core.records import ChatSession, Memory, Query, Usage
from ..contract import EXTRACTION_TIMEOUT, About, Options, SearchOnly, Store
from ..kit.results import applicable, changed, departures
from ..kit.service import Access, Service, from_wire, present, to_wire
from ..kit.splitting import line, split_turns

# The server extracts from chunks of 3,000 characters, and each should name its speaker.
LINE_CHARACTERS = 2900
# The server reads 500 tokens of a query, and its benchmark sends so many characters.
QUERY_TOKENS = 500
QUERY_CHARACTERS = 1900
# It writes its request log every half second.
LOG_DELAY = 0.8
PAGE = 100
# These run on the server's own hardware, so nobody bills them.
UNBILLED = ("local", "onnx", "tei", "rrf", "flashrank", "jina-mlx")
NO_RERANKER = "ran without its reranking model: see HINDSIGHT_API_RERANKER_PROVIDER"
UNCONSOLIDATED = "left facts unconsolidated, so observations are missing: see its log"


class HindsightOptions(Options):
    effort: SearchOnly[Literal["low", "mid", "high"]] = "high"
    chunks: SearchOnly[bool] = True
    event_dates: SearchOnly[bool] = True


class Hindsight(Service[HindsightOptions, hindsight_client.Hindsight]):
    access = Access("hindsight", "HINDSIGHT_API_URL", "HINDSIGHT_API_KEY")
    Options = HindsightOptions
    add_timeout = EXTRACTION_TIMEOUT
    provider_refused = f"{Service.provider_refused}|provider authentication|HTTP 40[124]"
    provider_down = rf"{Service.provider_down}|HTTP (408|429|5\d\d)"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._log = RequestLog(self.client, store)
        # What this instance has done since it last read the whole log.
        self._wrote = self._recalled = False
        # The results of the latest search that found any.
        self._results: list[RecallResult] = []

    def connect(self) -> hindsight_client.Hindsight:
        url, key = self.access.url, self.access.key
        return hindsight_client.Hindsight(url, api_key=key, timeout=3600, max_attempts=1)

    async def open(self) -> None:
        await self.client.acreate_bank(self.store.name)

    async def add(self, session: ChatSession) -> None:
        speakers = dict.fromkeys(turn.speaker for turn in session.turns if turn.speaker)
        item = {
            "content": "\n".join(map(line, split_turns(session.turns, LINE_CHARACTERS))),
            # Without a timestamp the server assumes today.
            "timestamp": to_wire(session.date) or "unset",
            "context": f"A conversation. Speaking: {', '.join(speakers)}" if speakers else None,
            # A document is replaced when its id is used again, so a retry stores nothing twice.
            "document_id": session.id,
        }
        self._wrote = True
        if not (await self.client.aretain_batch(self.store.name, [item])).success:
            raise CallFailed(f"hindsight did not retain {session.id}")
        turns = tuple(turn.id for turn in session.turns)
        self.ledger.record({session.id: Memory("", turns, session.date)})
        # Lets a cost cap see the spending as it grows. What this misses is counted later.
        with suppress(ApiException, OSError):
            self._log.count(await self._log.read(newest=25))

    async def settled(self) -> bool:
        if not await self._idle():
            return False
        # One round of consolidation queues the next, and the log lags behind both.
        await asyncio.sleep(LOG_DELAY)
        return await self._idle()

    async def search(self, query: Query) -> list[Memory]:
        reply = await self._recall(query)
        self._results = reply.results or self._results
        chunks, found = dict(reply.chunks or {}), []
        for result in reply.results:
            text = result.text + (_occurred(result) if self.options.event_dates else "")
            # As in its benchmark, a chunk follows the first fact that was drawn from it.
            if chunk := chunks.pop(result.chunk_id or "", None):
                text += f" Source: {chunk.text}"
            found.append(self._memory(text, result.document_id, result.mentioned_at))
        return found

    async def memories(self) -> list[Memory]:
        found: list[Memory] = []
        for offset in count(0, PAGE):
            page = await self.client.alist_memories(self.store.name, limit=PAGE, offset=offset)
            found += [self._memory(m.text or "", m.document_id, m.mentioned_at) for m in page.items]
            if offset + PAGE >= page.total:
                break
        return found

    async def consolidate(self) -> None:
        self._wrote = True
        await self.client.banks.trigger_consolidation(self.store.name)

    async def about(self) -> About:
        server = await self.client.aget_version()
        # Only the scores of a result show whether the server reranks.
        if not self._results:
            for item in (await self.client.alist_memories(self.store.name, limit=1)).items:
                await self.search(Query((item.text or "")[:200]))
        not_reranked = any(each.scores and each.scores.reranker is None for each in self._results)
        await asyncio.sleep(LOG_DELAY)
        entries = await self._log.read()
        self._log.count(entries)
        self._wrote = self._recalled = False
        models = sorted({f"{entry.provider}:{entry.model}" for entry in entries})
        stats = await self.client.banks.get_agent_stats(self.store.name, refresh=True)
        left = stats.failed_operations or stats.failed_consolidation or stats.pending_consolidation
        options = self.options
        differences = departures(
            "observations are on, as the server ships",
            "smaller limits than its 32,768 tokens each of facts and chunks",
            changed(options, "effort", "chunks", "event_dates"),
        )
        mode = applicable(f"effort {options.effort}", options.chunks and "chunks", *models)
        warnings = applicable(differences, not_reranked and NO_RERANKER, left and UNCONSOLIDATED)
        return About(server.api_version, ", ".join(mode), warnings, metered=_is_complete(entries))

    async def drop(self) -> None:
        # The log goes with the bank, and an instance that was killed has left calls in it.
        await self._catch_up()
        self._log.count(await self._log.read())
        with suppress(NotFoundException):
            await self.client.adelete_bank(self.store.name)

    async def close(self) -> None:
        try:
            await self._catch_up()
        finally:
            await self.client.aclose()  # type: ignore[no-untyped-call]

    async def _catch_up(self) -> None:
        """Count the calls not yet counted. Waiting for the log in `search` would be timed."""
        if self._wrote or self._recalled:
            await asyncio.sleep(LOG_DELAY)
            self._log.count(await self._log.read(None if self._wrote else "recall"))
            self._wrote = self._recalled = False

    async def _idle(self) -> bool:
        stats = await self.client.banks.get_agent_stats(self.store.name, refresh=True)
        operations = stats.operations_by_status or {}
        self.store.backlog = (stats.pending_operations or 0) + operations.get("processing", 0)
        return not self.store.backlog

    async def _recall(self, query: Query) -> RecallResponse:
        self._recalled = True
        try:
            return await self.client.arecall(
                self.store.name,
                query.text,
                budget=self.options.effort,
                include_chunks=self.options.chunks,
                # Relative dates and recency are otherwise reckoned from today.
                query_timestamp=to_wire(query.date or self.ledger.last_date),
                **present(
                    # Its tokens can be shorter than four characters, so ask for twice as many.
                    max_tokens=query.budget and 2 * query.budget,
                    # Its benchmark gives chunks as much room as facts.
                    max_chunk_tokens=query.budget and -(-query.budget // 2),
                ),
            )
        except ApiException as error:
            # Server 1.2.0 cuts a long query itself, and earlier ones refuse it.
            if error.status != 400 or len(query.text) <= QUERY_TOKENS:
                raise
        shorter = query.text[: min(QUERY_CHARACTERS, len(query.text) * 3 // 4)]
        return await self._recall(replace(query, text=shorter))

    def _memory(self, text: str, document: str | None, mentioned_at: object) -> Memory:
        if source := self.ledger.entries.get(document or ""):
            return Memory(text, source.source_ids, source.date)
        # An observation has no document, and is dated today if its facts have no date.
        date, last = from_wire(mentioned_at), self.ledger.last_date
        known = date and last and date < last + timedelta(hours=1)
        return Memory(text, date=date if known else None)


def _occurred(result: RecallResult) -> str:
    """The day or days on which it happened, where `mentioned_at` is when it was said."""
    dates = filter(None, map(from_wire, (result.occurred_start, result.occurred_end)))
    days = dict.fromkeys(spell_date(date.replace(hour=0, minute=0)) for date in dates)
    return f" (occurred {' to '.join(days)})" if days else ""


class RequestLog:
    """The server's log of a bank's model calls, each of which is taken into the meter once.

    The ids already counted are kept in the store's folder, where every instance sees them.
    """

    def __init__(self, client: hindsight_client.Hindsight, store: Store) -> None:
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


def _is_complete(entries: list[LLMRequestEntry]) -> bool:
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
