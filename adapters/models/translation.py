"""OpenAI's protocol for a model that speaks another, so that a system can use any provider."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ...core.errors import OperatorError
from .bodies import REASONING_TOKEN_CAP, Body
from .connection import Connection
from .replies import dig, parse_json, read_usage

if TYPE_CHECKING:
    import httpx2

_FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter"}


async def post_as_openai(connection: Connection, route: str, body: Body) -> "httpx2.Response":
    model = connection.model
    body |= {"model": model.name}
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
    if not (response.is_success and isinstance(dig(reply, "content"), list)):
        return response
    return _with_body(response, _as_completion(reply))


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
