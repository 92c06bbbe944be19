"""Reading a user's text file, however it was saved."""

import codecs
import re
from os import PathLike
from os.path import expanduser
from pathlib import Path

from .errors import InputError

MAX_BYTES = 16 * 2**20
# Bytes that Windows-1252 lacks, whole words of another script, or UTF-8 mixed in.
_NOT_WESTERN = re.compile(
    rb"[\0\x81\x8d\x8f\x90\x9d]|[\xa1-\xff]{4}|\xc3[\x80-\xbf]|\xe2\x80|\xef\xbb\xbf"
)


def detect_encoding(head: bytes) -> str:
    """The Unicode encoding that a file's first bytes point to."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head[:2]:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def encoding_of(content: bytes, path: Path) -> str:
    """Unicode, or else Windows-1252 if it reads as Western text. `content` may be just the head."""
    encoding = detect_encoding(content)
    try:
        codecs.getincrementaldecoder(encoding)().decode(content, final=len(content) < MAX_BYTES)
    except UnicodeError:
        if encoding != "utf-8-sig" or _NOT_WESTERN.search(content):
            raise InputError(f"{path}: not text in a known encoding. Save it as UTF-8.") from None
        return "cp1252"
    return encoding


def read_text(path: Path) -> str:
    """A small file such as a spec or a prompt, with Unix line ends."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MB.")
    text = content.decode(encoding_of(content, path), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def at_home(path: str | PathLike[str]) -> Path:
    """Expand a leading `~`. Unlike pathlib, leave a name such as Excel's `~$turns.xlsx` alone."""
    return Path(expanduser(path))  # noqa: PTH111


def storable(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 and Parquet cannot."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def for_terminal(text: str, stand_in: str = " ") -> str:
    """A server's error message or a file's name must not steer the terminal."""
    return "".join(character if character.isprintable() else stand_in for character in text)
