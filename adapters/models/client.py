"""One attempt at one call through the provider's SDK, giving way where its server refuses."""

import asyncio
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from ...core.errors import CallFailed, OperatorError, TimedOut
from ...core.records import Prompt, Reply
from ...core.spec import ModelSpec
from .caps import Caps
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


class CapRefused(OperatorError):
    """The cap that the user set does not fit. `reply` is the billed call that showed it, if any."""

    reply: Reply | None = None


@dataclass(frozen=True)
class _Refused:
    refusal: Refusal
    headers: Mapping[str, str]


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
        self._cap_name = "max_tokens" if "max_tokens" in self._settings else "max_completion_tokens"
        self._cap: int = self._settings[self._cap_name]
        self._caps = Caps(self._cap, may_lower=model.max_tokens is None)
        self._takes_schema = True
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
        """A refusal is not billed, so a lower token cap is tried in the same attempt."""
        name, cap_is_set, last = self.model.model, self.model.max_tokens is not None, None
        for cap in self._caps.to_try(len(prompt.user) + len(prompt.system or "")):
            sent = await self._send_with_cap(prompt, cap, timeout)
            if isinstance(sent, Reply):
                if last and cap_is_set:
                    raise self._cap_refused(last.refusal, _lowered(sent, cap))
                return sent if cap == self._cap else _lowered(sent, cap)
            last, refusal = sent, sent.refusal
            if refusal.operator_error(name) or not refusal.may_be_about_cap(cap):
                break
            if cap_is_set and (refusal.names_cap or refusal.exceeds_rate_limit):
                raise self._cap_refused(refusal)
        assert last
        raise last.refusal.failure(name, last.headers)

    def _cap_refused(self, refusal: Refusal, reply: Reply | None = None) -> CapRefused:
        cause = f"the setting max_tokens {self._cap} was refused"
        error = CapRefused(refusal.blame(self.model.model, cause, "Lower it in the spec"))
        error.reply = reply and replace(reply, error=cause)
        return error

    async def _send_with_cap(self, prompt: Prompt, cap: int, timeout: float) -> Reply | _Refused:
        """A schema is given up for the model once a call that was refused works without it."""
        if not prompt.verdicts:
            return await self._post(prompt, cap, timeout)
        if self._takes_schema:
            sent = await self._post(prompt, cap, timeout)
            if isinstance(sent, Reply) or not sent.refusal.may_be_about_schema:
                return sent
        sent = await self._post(replace(prompt, verdicts=()), cap, timeout)
        if isinstance(sent, Reply):
            self._takes_schema = False
            return replace(sent, adjusted="no schema")
        return sent

    async def _post(self, prompt: Prompt, cap: int, timeout: float) -> Reply | _Refused:
        name, started = self.model.model, time.monotonic()
        try:
            async with asyncio.timeout(timeout):
                response = await self._client.post(
                    "/v1/messages" if self._anthropic else "/chat/completions",
                    cast_to=self._response_type,
                    content=json.dumps(self._body(prompt, cap)).encode(),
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
        return _Refused(Refusal.read(response.status_code, response.content), response.headers)

    def _body(self, prompt: Prompt, cap: int) -> dict[str, Any]:
        messages = [{"role": "user", "content": prompt.user}]
        body: dict[str, Any] = self._settings | {self._cap_name: cap, "messages": messages}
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
        if prompt.verdicts and self._anthropic:
            format = {"type": "json_schema", "schema": _schema(prompt)}
            body["output_config"] = body.get("output_config", {}) | {"format": format}
        elif prompt.verdicts:
            named = {"name": "verdict", "strict": True, "schema": _schema(prompt)}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return body

    async def close(self) -> None:
        await self._client.close()


def _schema(prompt: Prompt) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {"verdict": {"type": "string", "enum": list(prompt.verdicts)}},
        "required": ["verdict"],
        "additionalProperties": False,
    }


def _lowered(reply: Reply, cap: int) -> Reply:
    """A reply that our own lower cap cut is no answer: it would count against the system."""
    cut = f"{reply.usage.model} had room for only {cap} tokens of its reply, which was too few."
    return replace(
        reply,
        adjusted=", ".join(filter(None, (f"max_tokens {cap}", reply.adjusted))),
        error=cut if reply.reply_cut else reply.error,
    )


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
