"""Reading what a provider sends back, trusting no field to be there.

A reply gives its text and usage. A `Refusal` says whose fault an error is: the operator's, one
prompt's, or a passing one.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self

from ...core.errors import CallFailed, OperatorError, Overflow, Rejected, Throttled
from ...core.reasoning import echoes_marker, readings
from ...core.records import Prompt, Reply, ToolCall, Usage
from ...core.remedy import SetKey
from ...core.retry import is_transient, retry_after
from ...core.settings import redact
from ...core.text import storable
from .providers import provider_named, table

if TYPE_CHECKING:
    import httpx2

CAPPED = ("length", "max_tokens", "model_context_window_exceeded")
BROKEN_OFF = ("content_filter", "refusal", "error", "schema_enforcement_failed")
# For scripts that spaces do not divide into tokens: the fewest tokens that a character takes.
DENSE_SCRIPTS = {
    r"[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]": 0.45,  # Han
    r"[\uac00-\ud7af]": 0.4,  # Hangul
    r"[\u3001-\u30ff\uff00-\uffef]": 0.25,  # Kana, and wide punctuation
    r"[\u0e00-\u109f\u1780-\u17ff]": 0.16,  # Thai, Lao, Tibetan, Burmese and Khmer
}
SHORTEST_CUT_BYTES = 1024
# Compatible servers put their reasoning under these names. Some refuse their other fields back.
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")


def parse_json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def dig(value: Any, *path: str | int) -> Any:
    """What lies at a path in JSON, or None."""
    for step in path:
        if isinstance(value, list) and str(step).isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def read_usage(
    usage: Any, model: str, seconds: float, kind: Literal["chat", "embedding"] = "chat"
) -> Usage:
    # The names are those of OpenAI's chat route, or else of its responses and of Anthropic.
    details = dig(usage, "prompt_tokens_details") or dig(usage, "input_tokens_details")
    read = _count(usage, "prompt_tokens", "input_tokens")
    written = _count(usage, "completion_tokens", "output_tokens")
    cached = _count(details, "cached_tokens")
    stored = _count(details, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens")
    # Anthropic leaves cached tokens out of the prompt's. So does a gateway whose figures allow no
    # other reading, though OpenAI's protocol includes them.
    is_apart = _count(usage, "prompt_tokens") is None and cached is None
    cached = cached or _count(usage, "cache_read_input_tokens") or 0
    if read is not None and (is_apart or cached + (stored or 0) > read):
        read += cached + (stored or 0)
    if not read:
        # No prompt has 0 tokens: servers that do not count send zeros.
        return Usage(model, None, written or None, 0, seconds, kind, 0, _charged(usage, model))
    if (total := _count(usage, "total_tokens") or 0) > read + (written or 0):
        # Gemini and Grok bill their thinking as output, and show it only in the total.
        written = total - read
    written = 0 if kind == "embedding" else written
    return Usage(model, read, written, cached, seconds, kind, stored or 0, _charged(usage, model))


def _count(figures: Any, *names: str) -> int | None:
    for name in names if isinstance(figures, dict) else ():
        if type(count := figures.get(name)) is int and 0 <= count < 2**31:
            return count
    return None


def _charged(usage: Any, model: str) -> float | None:
    """OpenRouter says what it charged. With the user's own key, the maker's bill comes on top."""
    parts = [dig(usage, "cost")]
    if dig(usage, "is_byok"):
        parts.append(dig(usage, "cost_details", "upstream_inference_cost"))
    known = all(type(part) in (int, float) and 0 <= part < 1e6 for part in parts)
    return float(sum(parts)) if known and model.startswith("openrouter:") else None


def shows_reasoning(body: Any) -> bool:
    """Whether the model reasoned before it replied."""
    message = dig(body, "choices", 0, "message")
    apart = dig(message, "reasoning_content") or dig(message, "reasoning")
    hidden = dig(body, "usage", "completion_tokens_details", "reasoning_tokens")
    return bool(apart or hidden or dig(body, "content", 0, "type") == "thinking")


def read_reply(body: Any, prompt: Prompt, model: str, seconds: float) -> Reply | None:
    """None when the body is no reply and shows no sign of having been billed."""
    usage = read_usage(dig(body, "usage"), model, seconds)
    choice = dig(body, "choices", 0)
    content = dig(choice, "message", "content") or dig(body, "content")
    ended = dig(choice, "finish_reason") or dig(body, "stop_reason")
    if isinstance(content, list):
        blocks = (dig(block, "text") for block in content if dig(block, "type") == "text")
        content = "".join(block for block in blocks if isinstance(block, str))
    content = storable(content.strip()) if isinstance(content, str) else ""
    # A reply with several readings stays whole, so that a verdict can be checked against each.
    answers = readings(content)
    text = answers[0] if len(answers) == 1 else content
    if dig(body, "error") or dig(choice, "error"):
        ended = "error"
    calls = _with_calls(dig(choice, "message"), dig(body, "content")) if prompt.tools else None
    if usage.input_tokens is None and (ended == "error" or not (text or ended or calls)):
        return None
    error = None
    if ended in BROKEN_OFF:
        error = f"{model} broke off its reply: {ended}"
    elif (calls or not answers[0]) and ended in CAPPED:
        error = f"{model} used up its token cap before it answered. Raise its max_tokens."
    elif calls or prompt.may_be_silent:
        is_stubborn = prompt.must_answer and not prompt.may_be_silent
        error = f"{model} called a tool when it had to answer" if is_stubborn else None
    elif echoes_marker(content, prompt.user + prompt.tool_results):
        error = f"{model} may have copied the end of its reasoning from the prompt"
    elif not answers[0]:
        error = redact(f"{model} sent no text: {dig(choice, 'message', 'refusal') or ended}")[:300]
    is_cut, message = was_cut(prompt, usage.input_tokens), None if prompt.must_answer else calls
    return Reply(text, usage, error, is_cut, ended in CAPPED, message=message)


def _with_calls(message: Any, blocks: Any) -> str | None:
    """OpenAI's `message` or Anthropic's `blocks` as JSON, if they call a tool.

    The next step passes that back. Providers check that its reasoning comes back unchanged.
    """
    if calls := _objects(dig(message, "tool_calls")):
        kept = {name: message[name] for name in _REASONING if message.get(name)}
        kept |= {"content": message.get("content"), "tool_calls": calls}
    elif any(block.get("type") == "tool_use" for block in _objects(blocks)):
        # Anthropic sends empty text blocks, and refuses them.
        kept = {"content": [b for b in _objects(blocks) if str(b.get("text", ".")).strip()]}
    else:
        return None
    return json.dumps({"role": "assistant"} | kept)


def calls_in(message: str) -> list[ToolCall]:
    """Those of a reply's `message`, in either protocol."""
    said, calls = json.loads(message), []
    uses = said.get("tool_calls") or (b for b in said["content"] if b.get("type") == "tool_use")
    for number, use in enumerate(uses):
        name = dig(use, "function", "name") or use.get("name")
        arguments = _arguments(dig(use, "function", "arguments") or use.get("input") or {})
        calls.append(ToolCall(str(use.get("id") or f"call_{number}"), str(name), arguments))
    return calls


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _arguments(given: object) -> dict[str, Any] | None:
    """None unless they are a JSON object that can be sent on: without NaN or half a character."""
    with suppress(ValueError, RecursionError):
        value = json.loads(given) if isinstance(given, str) else given
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
        return value if isinstance(value, dict) else None
    return None


def was_cut(prompt: Prompt, reported: int | None) -> bool:
    """Whether the provider read fewer tokens than the prompt can have under any tokenizer."""
    text = f"{prompt.system or ''} {prompt.user}{prompt.tool_results}"
    size = len(text.encode(errors="replace"))
    if reported is None or size < SHORTEST_CUT_BYTES:
        return False
    # A fifth of the bytes is never less than the fewest tokens, and far quicker to count.
    return reported < size / 5 and reported < fewest_tokens(text)


def fewest_tokens(text: str) -> float:
    """A word takes a token, unless the words are very short or the script has no spaces."""
    tokens = 0.0
    if not text.isascii():
        # A run of one character, as in laughter, packs into few tokens.
        text = re.sub(r"([^\x00-\x7f])\1+", r"\1", text)
        for script, per_character in DENSE_SCRIPTS.items():
            text, characters = re.subn(script, "", text)
            tokens += characters * per_character
    return tokens + min(len(text.split()), len(text) / 5)


class Refusal(Exception):
    """A provider's error reply. `labels` holds its message and codes, in lower case."""

    def __init__(self, status: int, content: bytes, headers: Mapping[str, str] = {}) -> None:
        body = parse_json(content)
        body = dig(body, 0) or body
        error: Any = dig(body, "error") or dig(body, "choices", 0, "error") or body
        if status < 300:
            # OpenRouter has sent its 200 by the time that the model fails.
            status = code if isinstance(code := dig(error, "code"), int) and code >= 400 else 502
        message = error if isinstance(error, str) else dig(error, "message")
        message = str(message or content.decode(errors="replace"))
        if raw := dig(error, "metadata", "raw"):
            # OpenRouter's own message only says that the model's host returned an error.
            message += f": {raw}"
        codes = [dig(error, *path) for path in table("refusals")["codes"]]
        self.labels = " ".join(str(label) for label in (message[:2000], *codes) if label).lower()
        self.status, self.wait = status, retry_after(headers)
        self.message = " ".join(redact(message).split())[:300]

    @classmethod
    def of(cls, response: "httpx2.Response") -> Self:
        return cls(response.status_code, response.content, response.headers)

    def speaks_of(self, topic: str) -> bool:
        """Whether it has one of the phrases that refusals.yaml lists under `topic`."""
        return bool(re.search("|".join(table("refusals")[topic]), self.labels))

    @property
    def exceeds_rate_limit(self) -> bool:
        """The request alone is more than the account may send, so waiting does not help."""
        too_large = self.status == 413 or "request too large" in self.labels
        return too_large and (self.status == 429 or self.speaks_of("rate limit"))

    @property
    def exceeds_window(self) -> bool:
        """The prompt, perhaps only with its token cap, is more than the model takes."""
        too_long = self.status in (400, 422, 500) and self.speaks_of("too long")
        return (self.status == 413 or too_long) and not self.speaks_of("rate limit")

    @property
    def names_cap(self) -> bool:
        return self.status in (400, 422, 500) and self.speaks_of("token cap")

    @property
    def throttles(self) -> bool:
        """Fewer calls would help: a rate limit, an overloaded model, or credit that is held."""
        if self.status == 402:
            return self.wait is not None or self.speaks_of("credit held")
        return self.status in (429, 529) or self.speaks_of("rate limit")

    def may_be_about_cap(self, cap: int) -> bool:
        """A full window counts too, unless the server blames the prompt and has room for `cap`."""
        sizes = [int(size) for size in re.findall(r"\b(\d{3,9}) tokens", self.labels)]
        prompt_alone = self.speaks_of("the prompt") and not self.speaks_of("the reply")
        fills_window = self.exceeds_window and not (prompt_alone and all(n > cap for n in sizes))
        return self.exceeds_rate_limit or self.names_cap or fills_window

    @property
    def may_be_about_schema(self) -> bool:
        """Servers word this in any way, so every bad request that has no other cause counts."""
        too_large = self.exceeds_rate_limit or self.exceeds_window or self.names_cap
        is_bad = self.status in (400, 415, 422, 501) or self.speaks_of("schema")
        return is_bad and not (too_large or self.speaks_of("moderated"))

    def operator_error(self, model: str) -> OperatorError | None:
        """A bad key, an unknown model or an empty account."""
        status, speaks_of = self.status, self.speaks_of
        if status == 402 and self.throttles:
            return None
        if status == 402 or (status == 403 and speaks_of("money")) or speaks_of("empty account"):
            advice = "Add credit or raise its limit"
            return self.blame(model, "the account is out of credit", advice)
        if status in (404, 405) or (status < 500 and speaks_of("unknown model")):
            return self.blame(model, "the model was not found", "Check its name and the base URL")
        is_denied = status == 403 and not speaks_of("moderated")
        if status == 401 or is_denied or (status == 400 and speaks_of("bad key")):
            variable = provider_named(model.partition(":")[0]).keys[0]
            aws = ", or your AWS credentials and model access" * model.startswith("bedrock:")
            refused = self.blame(model, "the key was refused", f"Check {variable}{aws}")
            return OperatorError(refused, " ", SetKey(variable))
        if status == 400 and "failed_precondition" in self.labels:
            return self.blame(model, "the account was refused", "Check its billing and region")
        return None

    def failure(self, model: str) -> OperatorError | CallFailed:
        text = f"{model}: HTTP {self.status}: {self.message}"
        if error := self.operator_error(model):
            return error
        if self.exceeds_rate_limit:
            cause = "one request is more than the account's rate limit allows"
            return self.blame(model, cause, "Raise the limit, or lower max_tokens or the budget")
        if self.exceeds_window:
            return Overflow(text)
        if self.speaks_of("no tools"):
            return self.blame(model, "it takes no tools", "Use a model and a server that do")
        if self.status in (400, 422) and (self.names_cap or self.speaks_of("setting")):
            return self.blame(model, "a setting was refused", "Change the model's settings")
        if self.throttles or is_transient(self.status):
            return (Throttled if self.throttles else CallFailed)(text, retry=True, wait=self.wait)
        return CallFailed(text) if self.speaks_of("moderated") else Rejected(text)

    def blame(self, model: str, cause: str, advice: str) -> OperatorError:
        problem = f"{model}: {cause} (HTTP {self.status}: {self.message}). "
        return OperatorError(problem, advice, ".")
