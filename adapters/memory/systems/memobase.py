"""Memobase: a user per store, with a profile and events.

Plain HTTP, because the SDK puts the question in the URL unescaped.
"""

import json
import re
from typing import Any, Literal
from uuid import NAMESPACE_URL, uuid5

from ....core.errors import CallFailed, OperatorError, Sign
from ....core.records import ChatSession, Memory, Query
from ....core.spec import Count
from ..contract import EXTRACTION_TIMEOUT, About, Options, SearchOnly
from ..kit.results import applicable, block_memories, changed, departures, take_turns
from ..kit.service import Access, Client, Service, expect, present
from ..kit.splitting import turn_batches

# The server drops, unannounced, whatever a flush holds beyond 16,384 tokens.
BLOB_CHARACTERS = 12_000
# The default frame tells the reader not to mention the memories.
BETWEEN = "\n=== events ===\n"
FRAME = "{profile_section}" + BETWEEN + "{event_section}"
FEW_EVENTS = "Memobase returns at most 60 events, so it may not fill a large budget."


class MemobaseOptions(Options):
    # None: the server's own 1,000 tokens, not filled up with events.
    vendor_tokens: SearchOnly[Count | None] = 3000
    order: SearchOnly[Literal["mixed", "profile-first"]] = "mixed"
    name_owner: bool = True


class Memobase(Service[MemobaseOptions, Client]):
    access = Access("memobase", "MEMOBASE_URL", "MEMOBASE_API_KEY", needs_key=True)
    Options = MemobaseOptions
    api_path = "/api/v1"
    add_timeout = EXTRACTION_TIMEOUT
    provider_refused = f"{Service.provider_refused}|Memobase token limit"
    # With 400, the provider has refused only that text.
    provider_down = r"Error in (llm_complete|get_embedding): (?!Error code: 400)"
    # It profiles the user, and not the other speaker.
    stores = "per-speaker"

    @property
    def user(self) -> str:
        return str(uuid5(NAMESPACE_URL, f"memtrial:{self.store.name}"))

    def open(self) -> dict[str, Any]:
        if self._send("GET", f"/users/{self.user}", missing_ok=True) is None:
            self._send("POST", "/users", {"id": self.user, "data": {"name": self.store.name}})
        return {"user": self.user}

    def add(self, session: ChatSession) -> None:
        self.owner.note(session)
        date = session.date and session.date.isoformat(" ", "minutes")
        for turns in turn_batches(session.turns, BLOB_CHARACTERS, overhead=40):
            messages = [
                present(role=turn.role, alias=turn.speaker, content=turn.text, created_at=date)
                for turn in turns
            ]
            blob = {"blob_type": "chat", "blob_data": {"messages": messages}}
            self.retried(self._send, "POST", f"/blobs/insert/{self.user}", blob, wait_process=True)
        self.retried(self._send, "POST", f"/users/buffer/{self.user}/chat", wait_process=True)
        # Such a store can't be mended. Left unfinished here, it is replaced by a resume.
        if self.retried(self._has_unembedded_events):
            raise OperatorError("Memobase's embedder failed, and events were lost. See its log.")

    def settled(self) -> bool:
        self.store.backlog = len(self._buffers("processing"))
        if self.store.backlog:
            return False
        if self._buffers("failed"):
            raise CallFailed("Memobase could not process a chat. See the server's log.")
        return True

    def _has_unembedded_events(self) -> bool:
        """Whether a search without a threshold misses some of the lines that were logged."""
        listed = self._send("GET", f"/users/event/{self.user}", topk=10**6)
        logs = (event["event_data"].get("event_tip") or "" for event in listed["events"])
        lines = sum(line.strip().startswith("-") for log in logs for line in log.split("\n"))
        everything: Any = {"query": "event", "topk": lines + 1, "similarity_threshold": -2}
        found = self._send("GET", f"/users/event_gist/search/{self.user}", **everything)
        return len(found["gists"]) < lines

    def search(self, query: Query) -> list[Memory]:
        tokens = query.budget or self.options.vendor_tokens
        reply = self._send(
            "GET",
            f"/users/context/{self.user}",
            chats_str=json.dumps([{"role": "user", "content": query.text}]),
            customize_context_prompt=FRAME,
            max_token_size=tokens,
            fill_window_with_events=True if tokens else None,
        )
        block = expect(str, reply, "Memobase", "context")
        profile, events = (
            [memory for memory in block_memories(section, {}) if memory.text != "-"]
            for section in block.partition(BETWEEN.strip())[::2]
        )
        # Two stores share a budget, and the first half of each one's context is all profile.
        found = take_turns((events, profile)) if self.options.order == "mixed" else profile + events
        return list(map(self.owner.label, found)) if self.options.name_owner else found

    def drop(self) -> None:
        self._send("DELETE", f"/users/{self.user}", missing_ok=True)

    def about(self) -> About:
        differences = departures(
            "the project's own profile topics, not ones written for LoCoMo",
            "a chat session processed whole, not at every 1,024 tokens",
            "no instructions to the reader around the context",
            self.options.order == "mixed" and "events and profile taking turns",
            changed(self.options, "vendor_tokens"),
        )
        mode = "profile and events, flushed after each write"
        return About(mode=mode, warnings=applicable(FEW_EVENTS, differences))

    def _buffers(self, status: str) -> list[str]:
        reply = self._send("GET", f"/users/buffer/capacity/{self.user}/chat", status=status)
        return expect(list[str], reply, "Memobase's buffers", "ids")

    def _send(
        self, method: str, path: str, body: object = None, missing_ok: bool = False, **params: Any
    ) -> Any:
        """Send a request and return its `data`. Memobase reports most errors inside a 200."""
        reply = self.client.request(method, path, body, params=present(**params))
        errno = expect(int, reply, "Memobase", "errno")
        if errno == 0 or (errno == 404 and missing_ok):
            return reply.get("data")
        message = f"Memobase answered {errno}: {reply.get('errmsg')}"
        # 501 is a server whose embedder is switched off.
        if errno in (401, 403, 501) or re.search(self.provider_refused, message):
            raise OperatorError(message)
        sign: Sign = "provider" if re.search(self.provider_down, message) else "crash"
        failure = CallFailed(message, retry=method != "POST" and errno >= 500, sign=sign)
        # A failed write has used up its buffer, so sending it again would seem to succeed.
        failure.final = method == "POST"
        raise failure
