"""Noticing what the mem0 library loses without raising an error."""

import json
import logging
import threading
from typing import Any

from .....core.errors import CallFailed


def extracted_texts(reply: Any) -> list[str]:
    """mem0 takes an empty, cut-off or unparsable reply to mean "nothing worth remembering"."""
    from mem0.memory.utils import extract_json, remove_code_blocks

    choice = reply.choices[0] if getattr(reply, "choices", None) else None
    if choice and choice.finish_reason == "length":
        raise CallFailed("mem0's extraction hit its token cap. Raise options.model.max_tokens.")
    text = remove_code_blocks((choice and choice.message.content) or "")
    for candidate in (text, extract_json(text)):
        try:
            texts = [memory["text"] for memory in json.loads(candidate, strict=False)["memory"]]
        except (ValueError, KeyError, TypeError):
            continue
        if all(isinstance(each, str) for each in texts):
            return [each for each in texts if each]
    raise CallFailed(f"mem0's extraction is not a list of memories: {text[:100]!r}", retry=True)


def require_stored(memory: Any, scope: dict[str, str], texts: list[str], added: Any) -> None:
    """Read back what was extracted. `added` is the result of `add`, which leaves out duplicates."""
    read_back = filter(None, (memory.get(result["id"]) for result in added["results"]))
    if missing := set(texts) - {each["memory"] for each in read_back}:
        held = memory.get_all(filters=scope, top_k=10**6)["results"]
        if lost := sorted(missing - {each["memory"] for each in held}):
            raise CallFailed(f"mem0 lost a memory that it had extracted: {lost[0][:100]!r}")


class _Complaints(threading.local):
    def __init__(self) -> None:
        self.messages: list[str] = []


class _Listener(logging.Handler):
    """Entity links can't be read back. In a write or a search, mem0 warns only of a loss."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "mem0.memory.main" and record.levelno >= logging.WARNING:
            complaints.messages.append(record.getMessage())


complaints = _Complaints()
listener = _Listener()
