"""OpenAI's and Anthropic's batch APIs behind one small interface."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

import httpx2

from ...core.errors import CallFailed
from .bodies import Body
from .connection import Connection, unreachable
from .refusals import Refusal
from .replies import dig, parse_json

# Below both providers' limits: 50,000 requests and 200 MB, and 100,000 requests and 256 MB.
MOST_REQUESTS = 50_000
MOST_BYTES = 90 * 2**20
# How far this machine's clock may be ahead of the provider's.
CLOCK_SECONDS = 3600
_TIMEOUT = 600


class Refused(Exception):
    """The provider answered a request about a batch with an error."""

    def __init__(self, refusal: Refusal, headers: Mapping[str, str]) -> None:
        self.refusal, self.headers = refusal, headers


@dataclass(frozen=True)
class Ended:
    """A batch's results by custom id: a reply's body, or its refusal. Expired ones are left out.

    `refusal` is that of the batch as a whole.
    """

    results: dict[str, Body | Refusal] = field(default_factory=dict)
    refusal: Refusal | None = None
    cancelled: bool = False


class BatchApi(ABC):
    """Every method raises `Refused`, or `CallFailed` if no answer came."""

    route: str
    _after: str

    def __init__(self, connection: Connection, headers: Mapping[str, str]) -> None:
        self.connection, self._headers = connection, headers

    @abstractmethod
    async def submit(self, name: str, bodies: Mapping[str, Body]) -> str:
        """The provider's id of the new batch."""

    @abstractmethod
    async def find(self, name: str, size: int, since: float) -> list[str]:
        """The ids of the batches that may be one whose submission was not seen to end."""

    @abstractmethod
    async def poll(self, id: str) -> Ended | None:
        """None while it runs."""

    async def _listed(self, since: float) -> AsyncIterator[Body]:
        """Newest first."""
        query: dict[str, object] = {"limit": 100}
        while True:
            page = await self._json(self._get(self.route, query))
            for batch in page.get("data") or ():
                made = batch["created_at"]
                made = datetime.fromisoformat(made).timestamp() if isinstance(made, str) else made
                if made < since - CLOCK_SECONDS:
                    return
                yield batch
            if not (page.get("has_more") and page["data"]):
                return
            query[self._after] = page["data"][-1]["id"]

    async def _batch(self, id: str) -> Body:
        return await self._json(self._get(f"{self.route}/{quote(id, safe='')}"))

    async def _create(self, body: Body) -> str:
        return await self._id_of(self.connection.post(self.route, body, self._headers))

    async def _id_of(self, request: Awaitable[httpx2.Response]) -> str:
        if not isinstance(id := (await self._json(request)).get("id"), str):
            raise CallFailed(f"{self.connection.model.model}: the reply has no id.", retry=True)
        return id

    async def _lines(self, route: str) -> list[Body]:
        lines = (await self._checked(self._get(route))).content.splitlines()
        found = [parse_json(line) for line in lines if line.strip()]
        if not all(isinstance(dig(each, "custom_id"), str) for each in found):
            raise CallFailed(f"{self.connection.model.model}: results were cut short.", retry=True)
        return found

    async def _get(self, route: str, query: Mapping[str, object] = {}) -> httpx2.Response:
        options = {"params": query, "timeout": _TIMEOUT}
        response: httpx2.Response = await self.connection.sdk.get(
            route, cast_to=httpx2.Response, options=options
        )
        return response

    async def _json(self, request: Awaitable[httpx2.Response]) -> Body:
        if not isinstance(body := parse_json((await self._checked(request)).content), dict):
            raise CallFailed(f"{self.connection.model.model}: unreadable reply.", retry=True)
        return body

    async def _checked(self, request: Awaitable[httpx2.Response]) -> httpx2.Response:
        try:
            response = await request
        except CallFailed:
            raise
        except Exception as error:
            if not isinstance(found := getattr(error, "response", None), httpx2.Response):
                raise unreachable(
                    self.connection.model.model, self.connection.at.base_url, error
                ) from None
            response = found
        if not response.is_success:
            raise Refused(Refusal.read(response.status_code, response.content), response.headers)
        return response


class OpenAiBatches(BatchApi):
    route, _after = "/batches", "after"
    _ENDPOINT = "/v1/chat/completions"

    async def submit(self, name: str, bodies: Mapping[str, Body]) -> str:
        lines = (
            json.dumps({"custom_id": id, "method": "POST", "url": self._ENDPOINT, "body": body})
            for id, body in bodies.items()
        )
        file = await self._id_of(self._upload(f"memtrial-{name}.jsonl", "\n".join(lines).encode()))
        window = {"endpoint": self._ENDPOINT, "completion_window": "24h"}
        return await self._create({"input_file_id": file, **window, "metadata": {"memtrial": name}})

    async def find(self, name: str, size: int, since: float) -> list[str]:
        listed = self._listed(since)
        return [each["id"] async for each in listed if dig(each, "metadata", "memtrial") == name]

    async def poll(self, id: str) -> Ended | None:
        batch = await self._batch(id)
        if batch.get("status") == "failed":
            return Ended(refusal=_refusal(400, dig(batch, "errors", "data", 0)))
        if batch.get("status") not in ("completed", "expired", "cancelled"):
            return None
        results: dict[str, Body | Refusal] = {}
        for file in filter(None, (batch.get("output_file_id"), batch.get("error_file_id"))):
            for line in await self._lines(f"/files/{quote(file, safe='')}/content"):
                if status := dig(line, "response", "status_code"):
                    body = line["response"].get("body")
                    results[line["custom_id"]] = body if status == 200 else _refusal(status, body)
        return Ended(results, cancelled=batch["status"] == "cancelled")

    async def _upload(self, name: str, content: bytes) -> httpx2.Response:
        files = self.connection.sdk.files.with_raw_response
        raw = await files.create(file=(name, content), purpose="batch", timeout=_TIMEOUT)
        await raw.http_response.aread()
        response: httpx2.Response = raw.http_response
        return response


class AnthropicBatches(BatchApi):
    route, _after = "/v1/messages/batches", "after_id"

    async def submit(self, name: str, bodies: Mapping[str, Body]) -> str:
        requests = [{"custom_id": id, "params": body} for id, body in bodies.items()]
        return await self._create({"requests": requests})

    async def find(self, name: str, size: int, since: float) -> list[str]:
        """A batch has no name here, so only the ids in its results can confirm it."""
        listed = self._listed(since)
        return [each["id"] async for each in listed if sum(each["request_counts"].values()) == size]

    async def poll(self, id: str) -> Ended | None:
        batch = await self._batch(id)
        if batch.get("processing_status") != "ended":
            return None
        results: dict[str, Body | Refusal] = {}
        for line in await self._lines(f"{self.route}/{quote(id, safe='')}/results"):
            if (kind := dig(line, "result", "type")) == "succeeded":
                results[line["custom_id"]] = line["result"].get("message")
            elif kind == "errored":
                error = line["result"].get("error")
                status = _STATUSES.get(dig(error, "error", "type"), 500)
                results[line["custom_id"]] = _refusal(status, error)
        return Ended(results, cancelled=bool(batch.get("cancel_initiated_at")))


_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}


def batch_api(connection: Connection, headers: Mapping[str, str]) -> BatchApi:
    kind = AnthropicBatches if connection.at.speaks == "anthropic" else OpenAiBatches
    return kind(connection, headers)


def _refusal(status: int, body: Any) -> Refusal:
    return Refusal.read(status, json.dumps(body).encode())
