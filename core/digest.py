"""Digests for cache keys, and file names that are safe whatever an id holds."""

import hashlib
import json
import re


def digest(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def slug(name: str) -> str:
    """A readable file name. Two names never share one, even where case is ignored."""
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return readable if readable == name and name else f"{readable}~{digest(name)[:12]}"
