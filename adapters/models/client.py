"""What a model is sent, and one try at sending it.

Where a server refuses a setting that memtrial chose, and the user did not, later requests give way.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...core.errors import CallFailed
from ...core.records import Prompt, Reply, Usage
from ...core.spec import ModelSpec
from .connection import Connection
from .pacing import COUNTS_THE_CAP
from .replies import Refusal, calls_in, dig, parse_json, read_reply, shows_reasoning

Settings = dict[str, str | float | int]
Body = dict[str, Any]
Billed = Callable[[Reply], None]
OnHeaders = Callable[[Mapping[str, str]], None]

# The last version of Bedrock's API for Claude that takes a temperature.
BEDROCK_SAMPLING_VERSION = "bedrock-2023-05-31"
TOKEN_CAP = 2048
# Hidden reasoning counts against the cap, and has been seen to use up 4,000 tokens.
REASONING_TOKEN_CAP = 16384
# So many replies show how much of that cap a model needs.
REPLIES_TO_FIT_CAP = 8
# The least that OpenAI takes. A prompt that leaves less room does not fit the model.
SMALLEST_CAP = 16
# Below this a cap is likely to cut a reply, so each prompt must be refused for itself.
SMALLEST_SHARED_CAP = 1024
NEEDS_MORE_ROOM = "it used up the default token cap, so it was asked again with a higher one"

# Names give only the first guess, which saves a refusal or a reply that is cut.
OPENAI_REASONING = re.compile(r"(^|/)(o\d|gpt-[5-9])")
_TAKES_NO_TEMPERATURE = re.compile(r"(^|/)(o\d|gpt-5(?![.\d]))|claude")
_OTHER_REASONING = re.compile(
    r"claude-[a-z]+-[5-9]|gemini-(2\.5|[3-9])|grok-[3-9]|deepseek-r|qwen[3-9]|qwq|gpt-oss"
    r"|magistral|think|reason"
)
_CHARGES_FOR_WRITES = re.compile(r"gpt-(5\.[6-9]|[6-9])")


def reasons_like_openai(model: ModelSpec) -> bool:
    asked = model.provider == "openai" and model.reasoning_effort is not None
    return asked or bool(OPENAI_REASONING.search(model.name.lower()))


def settings_sent(model: ModelSpec) -> Settings:
    """PROVIDER:MODEL, and every setting with which its calls are first sent."""
    name = model.name.lower()
    reasons = reasons_like_openai(model) or model.reasoning_effort or _OTHER_REASONING.search(name)
    takes_zero = not (model.provider == "anthropic" or _TAKES_NO_TEMPERATURE.search(name))
    settings: dict[str, str | float | int | None] = {
        "model": model.model,
        "max_tokens": model.max_tokens or (REASONING_TOKEN_CAP if reasons else TOKEN_CAP),
        "temperature": 0.0 if model.temperature is None and takes_zero else model.temperature,
        "reasoning_effort": model.reasoning_effort,
        "seed": model.seed,
    }
    return {setting: value for setting, value in settings.items() if value is not None}


class ModelClient:
    """Sends one model its prompts. `cap` is the token cap that a call is now first sent with."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.model = connection, connection.model
        model, self._settings = self.model, settings_sent(self.model) | {"model": self.model.name}
        self.cap = self._recorded_cap = int(self._settings.pop("max_tokens"))
        self._is_claude = connection.at.speaks == "anthropic"
        self._is_openais = model.provider in ("openai", "azure")
        # Ollama and other compatible servers ignore the newer name.
        self._cap_names = ["max_tokens", "max_completion_tokens"]
        if self._is_openais and OPENAI_REASONING.search(model.name.lower()):
            self._cap_names.reverse()
        self._caches_by_itself = self._is_openais and bool(_CHARGES_FOR_WRITES.match(model.name))
        # Which of our choices the server has refused: temperature, cap name, schema or caching.
        self._refused: set[str] = set()
        # By cap: the length of the shortest prompt with which it was refused.
        self._refused_from: dict[int, int] = {}
        is_ours = model.max_tokens is None and self.cap == REASONING_TOKEN_CAP
        self._fits_cap = is_ours and model.provider in COUNTS_THE_CAP
        self._replies = self._longest_reply = 0

    async def send(self, prompt: Prompt, on_headers: OnHeaders, billed: Billed) -> Reply:
        """A refusal is not billed, so a lower token cap is tried in the same attempt.

        `billed` is given a reply that only shows that the cap which the user set does not fit.
        """
        name, cap_is_set, first = self.model.model, self.model.max_tokens is not None, self.cap
        refusal, cause = None, f"the setting max_tokens {first} was refused"
        length = len(prompt.user) + len(prompt.system or "") + len(prompt.tool_results)
        for cap in self._caps_to_try(length):
            try:
                reply = await self._send_with_cap(prompt, cap, on_headers)
            except Refusal as error:
                refusal = error
                if refusal.operator_error(name) or not refusal.may_be_about_cap(cap):
                    break
                if cap_is_set and (refusal.names_cap or refusal.exceeds_rate_limit):
                    raise refusal.blame(name, cause, "Lower it in the spec") from None
                continue
            if refusal and cap_is_set:
                billed(replace(_lowered(reply, cap), error=cause))
                raise refusal.blame(name, cause, "Lower it in the spec")
            self._fit_cap(reply.usage)
            return reply if cap == first else _lowered(reply, cap)
        assert refusal
        raise refusal.failure(name)

    def body(self, prompt: Prompt, cap: int, with_schema: bool = True) -> Body:
        """A request in the model's protocol, without the choices that its server has refused."""
        body: Body = self._settings | {self._cap_names["cap name" in self._refused]: cap}
        if "temperature" in self._refused:
            del body["temperature"]
        if self._is_claude and self.model.provider == "bedrock" and "temperature" in body:
            body["anthropic_version"] = BEDROCK_SAMPLING_VERSION
        body["messages"] = [{"role": "user", "content": prompt.user}]
        if "caching" not in self._refused:
            self._mark_cache(body, prompt)
        with_schema = with_schema and bool(prompt.verdicts) and "schema" not in self._refused
        schema = _schema(prompt) if with_schema else None
        (_as_anthropic if self._is_claude else _as_openai)(body, prompt, schema)
        if prompt.must_answer and self.model.provider == "ollama":
            # It ignores `tool_choice`.
            del body["tools"], body["tool_choice"]
        return body

    def give_way(self, refusal: Refusal, body: Body, to_named_schema: bool = False) -> bool:
        """Whether the refusal is of a choice of ours, which later bodies then do without.

        `to_named_schema` is for a batch, where no call can try at once whether that is the cause.
        """
        labels, speaks_of = refusal.labels, refusal.speaks_of
        if refusal.status not in (400, 422):
            return False
        if "temperature" in labels and "temperature" in body and self.model.temperature is None:
            self._refused.add("temperature")
        elif self._cap_names[0] in body and refusal.names_cap and speaks_of("unknown field"):
            self._refused.add("cap name")
        elif to_named_schema and _has_schema(body) and speaks_of("schema"):
            self._refused.add("schema")
        elif "cach" in labels and _has_cache_marks(body):
            self._refused.add("caching")
        else:
            return False
        return True

    def read(self, content: Any, prompt: Prompt, body: Body, seconds: float) -> Reply | None:
        """The reply to `body`, if it is one. One that reasons, or is cut, raises a default cap."""
        if (reply := read_reply(content, prompt, self.model.model, seconds)) is None:
            return None
        # An Azure deployment's name does not say which model it is, but its usage does.
        self._caches_by_itself |= self._is_openais and reply.usage.cache_write_tokens > 0
        cap = body.get("max_tokens") or body["max_completion_tokens"]
        changes = {
            "no temperature": "temperature" in self._settings and "temperature" not in body,
            "no schema": prompt.verdicts and not _has_schema(body),
            f"reasoning cap {cap}": cap == REASONING_TOKEN_CAP != self._recorded_cap,
        }
        if any(changes.values()):
            reply = replace(reply, adjusted=", ".join(filter(changes.get, changes)))
        is_low_default = self.model.max_tokens is None and cap == self._recorded_cap == TOKEN_CAP
        if is_low_default and (reply.reply_cut or shows_reasoning(content)):
            if self.cap == cap:
                self.cap, self._refused_from = REASONING_TOKEN_CAP, {}
        elif self._fits_cap and reply.reply_cut and cap < REASONING_TOKEN_CAP:
            self.cap = self._longest_reply = REASONING_TOKEN_CAP
        else:
            return reply
        return replace(reply, error=NEEDS_MORE_ROOM) if reply.reply_cut else reply

    def _mark_cache(self, body: Body, prompt: Prompt) -> None:
        if self._caches_by_itself:
            # Otherwise every prompt is written to the cache, at a surcharge.
            body["prompt_cache_options"] = {"mode": "explicit"}
            mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
        elif self._is_claude or self.model.model.startswith("openrouter:anthropic/"):
            mark = {"cache_control": {"type": "ephemeral"}}
        else:
            return
        if prompt.common:
            common, own = prompt.user[: prompt.common], prompt.user[prompt.common :]
            blocks = [{"type": "text", "text": common, **mark}, {"type": "text", "text": own}]
            body["messages"][0]["content"] = blocks

    def _fit_cap(self, usage: Usage) -> None:
        """Where the cap counts against the rate limit, keep it to four times the longest reply."""
        self._replies += 1
        self._longest_reply = max(self._longest_reply, usage.output_tokens or REASONING_TOKEN_CAP)
        if self._fits_cap and self._replies >= REPLIES_TO_FIT_CAP:
            roomy = 4 << self._longest_reply.bit_length()
            self.cap = min(max(roomy, TOKEN_CAP), REASONING_TOKEN_CAP)

    def _caps_to_try(self, length: int) -> Iterator[int]:
        """Highest first, for a prompt of this length. Take the next only if the last was refused.

        A refused cap is not sent again with a prompt that is as long, or longer. A shorter prompt
        still gets it: one system's long contexts must not cut another's answers. After a cap that
        the user set, the smallest shows whether the prompt alone fits.
        """
        cap, smallest, refused_from = self.cap, min(self.cap, SMALLEST_CAP), self._refused_from
        while cap > SMALLEST_CAP:
            if self.model.max_tokens is not None:
                yield cap
                break
            shared = cap > SMALLEST_SHARED_CAP
            if not shared or length < refused_from.get(cap, length + 1):
                yield cap
                refused_from[cap] = min(length, refused_from.get(cap, length))
            cap //= 2 if shared else 4
        yield smallest

    async def _send_with_cap(self, prompt: Prompt, cap: int, on_headers: OnHeaders) -> Reply:
        """A schema is given up for the model once a call that was refused works without it."""
        with_schema = True
        while True:
            body, started = self.body(prompt, cap, with_schema), time.monotonic()
            response = await self.connection.post(self.connection.chat_route, body)
            on_headers(response.headers)
            if response.is_success:
                content = parse_json(response.content)
                if reply := self.read(content, prompt, body, time.monotonic() - started):
                    self._refused.update(() if with_schema else ("schema",))
                    return reply
                if not (dig(content, "error") or dig(content, "choices", 0, "error")):
                    unread = f"{self.model.model}: the reply could not be read."
                    raise CallFailed(unread, retry=True).unanswered()
            if not self.give_way(refusal := Refusal.of(response), body):
                if not (_has_schema(body) and refusal.may_be_about_schema):
                    raise refusal
                with_schema = False


def _lowered(reply: Reply, cap: int) -> Reply:
    """A reply that our own lower cap cut is no answer: it would count against the system."""
    cut = f"{reply.usage.model} had room for only {cap} tokens of its reply, which was too few."
    return replace(
        reply,
        adjusted=", ".join(filter(None, (f"max_tokens {cap}", reply.adjusted))),
        error=cut if reply.reply_cut else reply.error,
    )


def _as_openai(body: Body, prompt: Prompt, schema: Body | None) -> None:
    if prompt.system:
        body["messages"].insert(0, {"role": "system", "content": prompt.system})
    if schema:
        named = {"name": "verdict", "strict": True, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    # OpenAI refuses JSON mode for a prompt that does not ask for JSON.
    elif prompt.json and "json" in f"{prompt.system} {prompt.user}".lower():
        body["response_format"] = {"type": "json_object"}
    if prompt.tools:
        body["tools"] = [{"type": "function", "function": tool._asdict()} for tool in prompt.tools]
    if prompt.must_answer:
        body["tool_choice"] = "none"
    for step in prompt.steps:
        body["messages"].append(message := json.loads(step.message))
        # Local servers parse the arguments of earlier calls, and refuse any that are not JSON.
        for sent, call in zip(message["tool_calls"], calls_in(step.message), strict=True):
            arguments = json.dumps(call.arguments or {}, ensure_ascii=False)
            sent.pop("index", None)
            sent.update(id=call.id, type="function")
            sent["function"] = {"name": call.name, "arguments": arguments}
        for id, text, _ in step.results:
            body["messages"].append({"role": "tool", "tool_call_id": id, "content": text})


def _as_anthropic(body: Body, prompt: Prompt, schema: Body | None) -> None:
    if prompt.system:
        body["system"] = prompt.system
    if "reasoning_effort" in body:
        body["output_config"] = {"effort": body.pop("reasoning_effort")}
    if schema:
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    # The tools stay to the end, because a signature holds for all that came before it.
    for name, description, parameters in prompt.tools:
        tool = {"name": name, "description": description, "input_schema": parameters}
        body.setdefault("tools", []).append(tool)
    if prompt.must_answer:
        body["tool_choice"] = {"type": "none"}
    for step in prompt.steps:
        results = [
            {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error}
            for id, text, is_error in step.results
        ]
        body["messages"] += [json.loads(step.message), {"role": "user", "content": results}]


def _schema(prompt: Prompt) -> Body:
    return {
        "type": "object",
        "properties": {"verdict": {"type": "string", "enum": list(prompt.verdicts)}},
        "required": ["verdict"],
        "additionalProperties": False,
    }


def _has_schema(body: Body) -> bool:
    return bool(dig(body, "response_format", "json_schema") or dig(body, "output_config", "format"))


def _has_cache_marks(body: Body) -> bool:
    first = next(message for message in body["messages"] if message["role"] == "user")
    return "prompt_cache_options" in body or isinstance(first["content"], list)
