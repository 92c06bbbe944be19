"""Opening a user's data file, whatever its name, compression and encoding."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, TextIO, cast

from ...core.errors import InputError
from ...core.text import MAX_BYTES, encoding_of

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Name a file on disk.")
        with path.open("rb") as file:
            gzipped = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if gzipped else file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: the gzip file is damaged or cut short.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with open_bytes(path) as file:
        encoding = encoding_of(file.read(MAX_BYTES), path)
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding) as text:
                yield text
        except UnicodeError:
            raise InputError(f"{path}: its encoding is mixed or cut. Save it as UTF-8.") from None


def sha256_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def kind_of(path: Path) -> Literal["json", "workbook", "csv"]:
    with open_bytes(path) as file:
        if file.read(4) in _WORKBOOKS:
            return "workbook"
    with open_text(path) as text:
        head = text.read(2**16).lstrip("\ufeff \t\n")
    if not head:
        raise InputError(f"{path} is empty.")
    if head.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run: git lfs pull")
    return "json" if head.startswith(("{", "[", "//", "/*", "```json")) else "csv"


def data_files(folder: Path) -> list[Path]:
    """A folder's data files by name, without hidden ones and a spreadsheet's lock files."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson", ".gz", ".csv", ".tsv", ".xlsx")
        and not path.name.startswith((".", "~$"))
        and path.is_file()
    )
