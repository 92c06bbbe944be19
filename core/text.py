"""Reading a user's text file, however it was saved."""

import codecs
from pathlib import Path

from .errors import InputError

MAX_BYTES = 16 * 2**20


def detect_encoding(head: bytes) -> str:
    """The Unicode encoding that a file's first bytes point to."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head[:2]:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_text(path: Path) -> str:
    """A small file such as a spec or a prompt, with Unix line ends."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MB.")
    try:
        text = content.decode(detect_encoding(content))
    except UnicodeError:
        try:
            text = content.decode("cp1252")
        except UnicodeError:
            raise InputError(f"{path}: not a text file. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def storable(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 and Parquet cannot."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
