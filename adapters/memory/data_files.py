"""The prompts, settings and other files that a system's code or options name, as digests."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# A larger file, such as a model's weights, is known by its size and its beginning.
MOST_BYTES_READ = 1 << 24
_FILE_NAME = re.compile(r"[^\n\0]{1,250}\.\w{1,12}")
_FOLDER_NAME = re.compile(r"[\w./-]{0,100}\w/?")
_PROMPTS = re.compile(r"(prompt|template)s?$", re.IGNORECASE)
# Code has digests of its own, a key may be rotated, and the rest is what programs write.
_NO_DATA = re.compile(
    r"(\A|[^a-z])(env|keys?|token|secrets?|credentials)(\.|$)|\.(py|pem|log|db|sqlite3?|lock)$",
    re.IGNORECASE,
)


def named_in_code(modules: Iterable[Path]) -> dict[str, str]:
    """A module from elsewhere may name this folder's files for quite another job."""
    found: dict[str, str] = {}
    for module in modules:
        with suppress(SyntaxError, ValueError):  # A compiled extension.
            nodes = ast.walk(ast.parse(module.read_bytes()))
            constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
            if module.resolve().is_relative_to(Path.cwd()):
                found |= named_in(constants)
            found |= named_in(constants, module.parent)
    return found


def named_in(values: object, base: Path = Path()) -> dict[str, str]:
    """By its path from `base`, each file that a string in `values` names.

    A path may be in two strings, as in `HERE / "data" / "words.txt"`. All that is in a folder of
    prompts counts, since those names are often computed.
    """
    texts, found = set(strings_in(values)), {}
    names = [text for text in texts if _FILE_NAME.fullmatch(text)]
    folders = [t for t in texts if _FOLDER_NAME.fullmatch(t) and os.path.isdir(base / t)]  # noqa: PTH112
    paths = [Path(folder, name) for folder in ("", *folders) for name in names]
    for folder in (each for each in folders if _PROMPTS.search(each.rstrip("/"))):
        paths += (Path(folder, each.name) for each in (base / folder).glob("[!.]*"))
    for path in paths:
        with suppress(OSError):
            if not _NO_DATA.search(path.name) and (base / path).is_file():
                found[path.as_posix()] = _digest(base / path)
    return found


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        content = b"%d %b" % (path.stat().st_size, file.read(MOST_BYTES_READ))
    return hashlib.sha256(content).hexdigest()[:16]
