"""Finding data files, hashing them, and telling their format by content."""

import hashlib
from pathlib import Path
from typing import Literal

from ...core.errors import InputError
from ...core.text import open_bytes, open_text

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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
    if head.startswith("```"):
        raise InputError(f"{path} is inside a Markdown code fence. Remove the lines with ```.")
    return "json" if head.startswith(("{", "[", "//", "/*")) else "csv"


def data_files(folder: Path) -> list[Path]:
    """A folder's data files by name, without hidden ones and a spreadsheet's lock files."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson", ".gz", ".csv", ".tsv", ".xlsx")
        and not path.name.startswith((".", "~$"))
        and path.is_file()
    )
