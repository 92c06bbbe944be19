"""Reading text and usage from OpenAI's and Anthropic's replies, trusting no field to be there."""

import json
import re
from typing import Any, Literal

from ...core.language.reasoning import echoes_marker, readings
from ...core.records import Prompt, Reply, Usage
from ...core.settings import redact
from ...core.text import storable

CAPPED = ("length", "max_tokens", "model_context_window_exceeded")
BROKEN_OFF = ("content_filter", "refusal", "error")
# For scripts that spaces do not divide into tokens: the fewest tokens that a character takes.
DENSE_SCRIPTS = {
    # Han
    re.compile(r"[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"): 0.45,
    # Hangul
    re.compile(r"[\uac00-\ud7af]"): 0.4,
    # Kana, and wide punctuation
    re.compile(r"[\u3001-\u30ff\uff00-\uffef]"): 0.25,
    # Thai, Lao, Tibetan, Burmese and Khmer
    re.compile(r"[\u0e00-\u109f\u1780-\u17ff]"): 0.16,
}
SHORTEST_CUT_BYTES = 1024


def parse_json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def dig(value: Any, *path: str | int) -> Any:
    """What lies at a path in JSON, or None."""
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def read_usage(
    usage: Any, model: str, seconds: float, kind: Literal["chat", "embedding"] = "chat"
) -> Usage:
    def count(*paths: str) -> int | None:
        found = (dig(usage, *path.split(".")) for path in paths)
        return next((n for n in found if type(n) is int and 0 <= n < 2**31), None)

    read = count("prompt_tokens", "input_tokens")
    written = count("completion_tokens", "output_tokens")
    cached = count("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens")
    stored = count(
        *(f"{part}_tokens_details.cache_write_tokens" for part in ("prompt", "input")),
        "cache_creation_input_tokens",
    )
    if read is not None and count("prompt_tokens") is None and cached is None:
        # Anthropic leaves cached tokens out of `input_tokens`; OpenAI includes them.
        cached = count("cache_read_input_tokens") or 0
        read += cached + (stored or 0)
    if not read:
        # No prompt has 0 tokens: servers that do not count send zeros.
        return Usage(model, None, written or None, 0, seconds, kind, 0, _charged(usage, model))
    if (total := count("total_tokens") or 0) > read + (written or 0):
        # Gemini and Grok bill their thinking as output, and show it only in the total.
        written = total - read
    written = 0 if kind == "embedding" else written
    cached = min(cached or 0, read)
    stored = min(stored or 0, read - cached)
    return Usage(model, read, written, cached, seconds, kind, stored, _charged(usage, model))


def _charged(usage: Any, model: str) -> float | None:
    """OpenRouter says what it charged. With the user's own key, the maker's bill comes on top."""
    parts = [dig(usage, "cost")]
    if dig(usage, "is_byok"):
        parts.append(dig(usage, "cost_details", "upstream_inference_cost"))
    known = all(type(part) in (int, float) and 0 <= part < 1e6 for part in parts)
    return float(sum(parts)) if known and model.startswith("openrouter:") else None


def shows_reasoning(body: Any, reply: Reply) -> bool:
    """Whether the model reasoned first. A cap that ran out before any text shows it too."""
    message = dig(body, "choices", 0, "message")
    return bool(
        dig(message, "reasoning_content")
        or dig(message, "reasoning")
        or dig(body, "usage", "completion_tokens_details", "reasoning_tokens")
        or dig(body, "content", 0, "type") == "thinking"
        or (reply.reply_cut and not readings(reply.text)[0])
    )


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
    if usage.input_tokens is None and (ended == "error" or not (text or ended)):
        return None
    error = None
    if ended in BROKEN_OFF:
        error = f"{model} broke off its reply: {ended}"
    elif not answers[0] and ended in CAPPED:
        error = f"{model} used up its token cap before it answered. Raise its max_tokens."
    elif echoes_marker(content, prompt.user):
        error = f"{model} may have copied the end of its reasoning from the prompt"
    elif not answers[0]:
        error = redact(f"{model} sent no text: {dig(choice, 'message', 'refusal') or ended}")[:300]
    return Reply(text, usage, error, was_cut(prompt, usage.input_tokens), ended in CAPPED)


def was_cut(prompt: Prompt, reported: int | None) -> bool:
    """Whether the provider read fewer tokens than the prompt can have under any tokenizer."""
    text = f"{prompt.system or ''} {prompt.user}"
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
            text, characters = script.subn("", text)
            tokens += characters * per_character
    return tokens + min(len(text.split()), len(text) / 5)
