"""Where the meter sends a request on: to an address as it came, or to a model through its SDK.

A model takes OpenAI's protocol whatever its provider speaks, so that a system can use any provider.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from ..core.errors import OperatorError
from ..core.settings import redact, ssl_context
from ..core.spec import ModelSpec
from .models.client import REASONING_TOKEN_CAP, Body
from .models.connection import CONNECT_SECONDS, Connection, no_reply
from .models.providers import providers_at
from .models.replies import dig, parse_json, read_usage

if TYPE_CHECKING:
    import httpx2
    from aiohttp import web

_FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter"}


@dataclass(frozen=True, eq=False)
class MeteredRequest:
    """What is passed on of a system's `incoming` request."""

    method: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    body: bytes
    incoming: "web.Request"

    @property
    def is_abandoned(self) -> bool:
        """Whether the system has stopped waiting for the reply."""
        return self.incoming.transport is None or self.incoming.transport.is_closing()


class ToAddress:
    """Passes a request on unchanged. `path` is how the address for the system ends."""

    def __init__(self, base_url: str) -> None:
        import httpx2

        # The SDKs' transport. With 16 calls in flight, httpx's takes over twice the CPU for each.
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None),
            verify=ssl_context(),
        )
        self.base_url, self._base = base_url, urlsplit(base_url)
        self.path = self._base.path
        self._providers = providers_at(base_url.partition("?")[0])

    def provider(self, request: MeteredRequest) -> tuple[str, str]:
        """Whose prices hold, and whose limits.

        An address that is no provider's goes by its protocol, and has limits of its own.
        """
        protocol = "anthropic" if request.path.endswith("/messages") else "openai"
        others = (name for name in self._providers if name not in ("openai", "anthropic"))
        name = next(others, protocol)
        return name, name if self._providers else self._base.netloc.rpartition("@")[2]

    async def send(self, request: MeteredRequest) -> "httpx2.Response":
        import httpx2

        query = "&".join(filter(None, (self._base.query, request.query)))
        target = self._base._replace(path=request.path, query=query).geturl()
        try:
            return await self._http.request(
                request.method, target, content=request.body, headers=request.headers
            )
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise no_reply(redact(f"no reply from {self.base_url}: {error!r}"), error) from None

    async def close(self) -> None:
        await self._http.aclose()


class ToModel:
    """Takes OpenAI's protocol with any key, whatever the model's provider speaks."""

    path = "/v1"

    def __init__(self, model: ModelSpec) -> None:
        self._connection = Connection(model)
        self.base_url = self._connection.at.base_url

    def provider(self, request: MeteredRequest) -> tuple[str, str]:
        return (self._connection.model.provider,) * 2

    async def send(self, request: MeteredRequest) -> "httpx2.Response":
        import httpx2

        if request.method != "POST" or not isinstance(body := parse_json(request.body), dict):
            return httpx2.Response(405, json={"error": {"message": "only JSON can be posted here"}})
        connection, model = self._connection, self._connection.model
        route, body = request.path.removeprefix(self.path), body | {"model": model.name}
        if connection.at.speaks == "openai":
            return await connection.post(route, body)
        if route == "/embeddings" and model.provider == "bedrock":
            return await _embed_on_bedrock(connection, body)
        if route != "/chat/completions" or body.get("tools") or body.get("stream"):
            raise OperatorError(
                f"{model.model} can serve a system only plain chat, without tools, streams or "
                "embeddings. Give the system a model of another provider."
            )
        response = await connection.post(connection.chat_route, _as_message_request(body))
        reply = parse_json(response.content)
        is_message = response.is_success and isinstance(dig(reply, "content"), list)
        return _with_body(response, _as_completion(reply)) if is_message else response

    async def close(self) -> None:
        await self._connection.close()


# The `send` of either raises `CallFailed` if there is no response.
Route = ToAddress | ToModel


def _as_message_request(body: Body) -> Body:
    """Anthropic's API takes no sampling settings, and has no plain JSON mode."""
    instructs = ("system", "developer")
    messages = [{"role": each["role"], "content": each["content"]} for each in body["messages"]]
    cap = body.get("max_tokens") or body.get("max_completion_tokens") or REASONING_TOKEN_CAP
    request: Body = {"model": body["model"], "max_tokens": cap}
    request["messages"] = [each for each in messages if each["role"] not in instructs]
    if system := [each["content"] for each in messages if each["role"] in instructs]:
        request["system"] = "\n\n".join(map(_text, system))
    if schema := dig(body, "response_format", "json_schema", "schema"):
        request["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return request


def _as_completion(reply: Body) -> Body:
    used = read_usage(reply.get("usage"), "", 0)
    message = {"role": "assistant", "content": _text(reply["content"])}
    ended = _FINISH_REASONS.get(reply.get("stop_reason", ""), "stop")
    cache = {"cached_tokens": used.cached_tokens, "cache_write_tokens": used.cache_write_tokens}
    return {
        **{name: reply.get(name) for name in ("id", "model")},
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": ended}],
        "usage": {
            "prompt_tokens": used.input_tokens,
            "completion_tokens": used.output_tokens,
            "prompt_tokens_details": cache,
        },
    }


async def _embed_on_bedrock(connection: Connection, body: Body) -> "httpx2.Response":
    """Amazon's Titan models take one text to a request."""
    name, texts = connection.model.name, body["input"]
    if "titan" not in name:
        raise OperatorError(f"bedrock:{name}: of Bedrock's embedding models, only Titan is served.")
    route = f"/model/{quote(name, safe=':')}/invoke"
    size = {"dimensions": body["dimensions"]} if body.get("dimensions") else {}
    data, tokens = [], 0
    for index, text in enumerate([texts] if isinstance(texts, str) else texts):
        response = await connection.post(route, {"inputText": text, **size})
        if not (response.is_success and dig(reply := parse_json(response.content), "embedding")):
            return response
        data.append({"object": "embedding", "index": index, "embedding": reply["embedding"]})
        tokens += reply.get("inputTextTokenCount", 0)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return _with_body(response, {"object": "list", "model": name, "data": data, "usage": usage})


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _with_body(response: "httpx2.Response", body: Body) -> "httpx2.Response":
    limits = {name: value for name, value in response.headers.items() if "ratelimit" in name}
    return type(response)(200, json=body, headers=limits)
