"""OpenAI's and Anthropic's batch APIs behind one small interface."""

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, cast
from urllib.parse import quote

from .client import Body
from .connection import Connection
from .providers import table
from .replies import Refusal, dig

# Below both providers' limits: 50,000 requests and 200 MB, and 100,000 requests and 256 MB.
MOST_REQUESTS = 50_000
MOST_BYTES = 90 * 2**20
# How far this machine's clock may be ahead of the provider's.
CLOCK_SECONDS = 3600
_TIMEOUT = 600


@dataclass(frozen=True)
class EndedBatch:
    """A batch's results by custom id: a reply's body, or its refusal. Expired ones are left out.

    `refusal` is that of the batch as a whole.
    """

    results: dict[str, Body | Refusal] = field(default_factory=dict)
    refusal: Refusal | None = None
    cancelled: bool = False


class OpenAiBatches:
    """The methods of both classes raise the SDK's errors, so they go through `Connection.request`.

    `submit` returns the provider's id. `find` returns the ids of the batches that may be one whose
    submission was not seen to end. `poll` returns None while a batch runs.
    """

    _ENDPOINT = "/v1/chat/completions"

    def __init__(self, sdk: Any) -> None:
        self._files, self.batches = sdk.files, sdk.batches

    async def submit(self, name: str, bodies: Mapping[str, Body]) -> str:
        lines = (
            json.dumps({"custom_id": id, "method": "POST", "url": self._ENDPOINT, "body": body})
            for id, body in bodies.items()
        )
        upload = (f"memtrial-{name}.jsonl", "\n".join(lines).encode())
        file = await self._files.create(file=upload, purpose="batch")
        batch = await self.batches.create(
            input_file_id=file.id,
            endpoint=self._ENDPOINT,
            completion_window="24h",
            metadata={"memtrial": name},
        )
        return cast(str, batch.id)

    async def find(self, name: str, size: int, since: float) -> list[str]:
        batches = _made_since(self.batches, since)
        return [each.id async for each in batches if dig(each.metadata, "memtrial") == name]

    async def poll(self, id: str) -> EndedBatch | None:
        batch = await self.batches.retrieve(id)
        if batch.status == "failed":
            return EndedBatch(refusal=_refusal(400, dig(batch.to_dict(), "errors", "data", 0)))
        if batch.status not in ("completed", "expired", "cancelled"):
            return None
        results: dict[str, Body | Refusal] = {}
        for file in filter(None, (batch.output_file_id, batch.error_file_id)):
            for line in _lines((await self._files.content(file)).content):
                if status := dig(line, "response", "status_code"):
                    body = line["response"].get("body")
                    results[line["custom_id"]] = body if status == 200 else _refusal(status, body)
        return EndedBatch(results, cancelled=batch.status == "cancelled")


class AnthropicBatches:
    _ROUTE = "/v1/messages/batches"

    def __init__(self, sdk: Any) -> None:
        self._sdk, self.batches = sdk, sdk.messages.batches

    async def submit(self, name: str, bodies: Mapping[str, Body]) -> str:
        # `batches.create` can't encode half of a surrogate pair, which a prompt may hold.
        requests = [{"custom_id": id, "params": body} for id, body in bodies.items()]
        content = json.dumps({"requests": requests}).encode()
        options = {"headers": {"Content-Type": "application/json"}}
        batch = await self._sdk.post(self._ROUTE, cast_to=object, content=content, options=options)
        return cast(str, batch["id"])

    async def find(self, name: str, size: int, since: float) -> list[str]:
        """A batch has no name here, so only the ids in its results can confirm it."""
        batches = _made_since(self.batches, since)
        return [b.id async for b in batches if sum(b.request_counts.to_dict().values()) == size]

    async def poll(self, id: str) -> EndedBatch | None:
        batch = await self.batches.retrieve(id)
        if batch.processing_status != "ended":
            return None
        # `batches.results` would take a gateway's key to whatever address the batch names.
        content = await self._sdk.get(f"{self._ROUTE}/{quote(id, safe='')}/results", cast_to=bytes)
        results: dict[str, Body | Refusal] = {}
        for line in _lines(content):
            if (kind := dig(line, "result", "type")) == "succeeded":
                results[line["custom_id"]] = line["result"].get("message")
            elif kind == "errored":
                error = line["result"].get("error")
                status = table("refusals")["statuses"].get(dig(error, "error", "type"), 500)
                results[line["custom_id"]] = _refusal(status, error)
        return EndedBatch(results, cancelled=bool(batch.cancel_initiated_at))


BatchApi = OpenAiBatches | AnthropicBatches


def batch_api(connection: Connection) -> BatchApi:
    sdk = connection.sdk.with_options(timeout=_TIMEOUT)
    return AnthropicBatches(sdk) if connection.at.speaks == "anthropic" else OpenAiBatches(sdk)


async def _made_since(batches: Any, since: float) -> AsyncIterator[Any]:
    async for batch in batches.list(limit=100):
        made = batch.created_at
        if (made.timestamp() if isinstance(made, datetime) else made) < since - CLOCK_SECONDS:
            return
        yield batch


def _lines(content: bytes) -> list[Any]:
    return [json.loads(line) for line in content.splitlines() if line.strip()]


def _refusal(status: int, body: Any) -> Refusal:
    return Refusal(status, json.dumps(body).encode())
