"""One attempt at one call, through the provider's SDK."""

import asyncio
import json
import time
from importlib import import_module
from typing import Any

from ...core.errors import CallFailed, TimedOut
from ...core.records import Prompt, Reply
from ...core.spec import ModelSpec
from .providers import (
    ANTHROPIC_SAMPLING_VERSION,
    endpoint,
    reasons_like_openai,
    settings_sent,
    unreachable,
)
from .refusals import Refusal
from .replies import dig, parse_json, read_reply

CONNECT_SECONDS = 10


class Client:
    """Sends ready JSON through the SDK's `post`: its typed methods cost far more CPU a call."""

    def __init__(self, model: ModelSpec, connections: int) -> None:
        import httpx2

        at = endpoint(model)
        self.model = model
        self.base_url = at.base_url
        self._anthropic = model.provider == "anthropic"
        self._sdk = import_module("anthropic" if self._anthropic else "openai")
        self._response_type = httpx2.Response
        self._settings, self._headers = _request_settings(model)
        limits = httpx2.Limits(max_connections=connections)
        self._client = (self._sdk.AsyncAnthropic if self._anthropic else self._sdk.AsyncOpenAI)(
            api_key=at.key,
            base_url=at.base_url,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            http_client=self._sdk.DefaultAioHttpClient(limits=limits),
            **({"open_telemetry": False} if self._anthropic else {}),
        )

    async def send(self, prompt: Prompt, timeout: float) -> Reply:
        name, started = self.model.model, time.monotonic()
        try:
            async with asyncio.timeout(timeout):
                response = await self._client.post(
                    "/v1/messages" if self._anthropic else "/chat/completions",
                    cast_to=self._response_type,
                    content=json.dumps(self._body(prompt)).encode(),
                    options={"headers": self._headers},
                )
        except TimeoutError:
            advice = "If the model is that slow, raise patience.model_timeout."
            raise TimedOut(f"{name}: no reply in {timeout:g} s. {advice}", retry=True) from None
        except self._sdk.APIStatusError as error:
            response = error.response
        except Exception as error:
            # Besides their own connection errors, the SDKs let some of aiohttp's through.
            raise unreachable(name, self.base_url, error.__cause__ or error) from None
        if response.is_success:
            body = parse_json(response.content)
            if reply := read_reply(body, prompt, name, time.monotonic() - started):
                return reply
            if not (dig(body, "error") or dig(body, "choices", 0, "error")):
                raise CallFailed(f"{name}: the reply could not be read.", retry=True)
        raise Refusal.read(response.status_code, response.content).failure(name, response.headers)

    def _body(self, prompt: Prompt) -> dict[str, Any]:
        messages = [{"role": "user", "content": prompt.user}]
        body = self._settings | {"messages": messages}
        if prompt.system and self._anthropic:
            body["system"] = prompt.system
        elif prompt.system:
            messages.insert(0, {"role": "system", "content": prompt.system})
        # OpenAI refuses JSON mode for a prompt that does not ask for JSON.
        if (
            prompt.json
            and not self._anthropic
            and "json" in f"{prompt.system} {prompt.user}".lower()
        ):
            body["response_format"] = {"type": "json_object"}
        return body

    async def close(self) -> None:
        await self._client.close()


def _request_settings(model: ModelSpec) -> tuple[dict[str, Any], dict[str, str]]:
    """`settings_sent` in the provider's spelling, and the headers that they need."""
    body: dict[str, Any] = settings_sent(model) | {"model": model.name}
    headers = {"Content-Type": "application/json"}
    if model.provider == "anthropic":
        if "temperature" in body:
            headers["anthropic-version"] = ANTHROPIC_SAMPLING_VERSION
        if "reasoning_effort" in body:
            body["output_config"] = {"effort": body.pop("reasoning_effort")}
    elif model.provider == "openai" and reasons_like_openai(model):
        # Only here: Ollama and other compatible servers ignore the newer name.
        body["max_completion_tokens"] = body.pop("max_tokens")
    return body, headers
