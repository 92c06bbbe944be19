"""Text that comes in and goes out: opening a user's file, making text safe, and shared phrases."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import IO, Any, TextIO, cast

from .errors import InputError

MAX_CHARACTERS = 16_000_000
_AS_UTF8 = 'Save it as UTF-8 (in Excel, as "CSV UTF-8").'
_SAMPLED_BYTES = 4_000_000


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
    """Open a file as text with Unix line ends."""
    with open_bytes(path) as file:
        status = path.stat()
        encoding = _encoding_of(path, (status.st_ino, status.st_size, status.st_mtime_ns))
        try:
            with io.TextIOWrapper(file, encoding) as text:
                yield text
        except UnicodeError:
            raise InputError(f"{path}: its encoding is mixed or cut. {_AS_UTF8}") from None


def read_text(path: Path) -> str:
    """Read a small file such as a spec or a prompt."""
    with open_text(path) as file:
        if len(text := file.read(MAX_CHARACTERS + 1)) > MAX_CHARACTERS:
            raise InputError(f"{path}: over the limit of {MAX_CHARACTERS:,} characters.")
    return text


@cache
def bundled(path: str) -> Any:
    """The data in one of memtrial's own YAML files, by its path in the package."""
    import yaml

    return yaml.safe_load((Path(__file__).parents[1] / path).read_bytes())


@lru_cache(maxsize=1024)
def _encoding_of(path: Path, version: object) -> str:
    """Detect a file's encoding. `version` is there so that a changed file is detected anew."""
    with open_bytes(path) as file:
        sample = file.read(_SAMPLED_BYTES)
    with suppress(UnicodeError):
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(sample):
            return "utf-8-sig"

    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, encoding_era=era, max_bytes=len(sample), prefer_superset=True
    )
    # Confidence is high for any English text, whatever becomes of its few accents. So chardet is
    # sure only if every guess that is half as likely as its best gives the same text.
    best = guesses[0]["confidence"]
    likely = [each["encoding"] or "" for each in guesses if each["confidence"] >= best / 2]
    if best < 0.05 or "" in likely or len({sample.decode(each, "replace") for each in likely}) > 1:
        raise InputError(f"{path} is not UTF-8, and its encoding is not certain. {_AS_UTF8}")
    return likely[0]


def at_home(path: str | PathLike[str]) -> Path:
    """Expand a leading `~`. Unlike pathlib, leave a name such as Excel's `~$turns.xlsx` alone."""
    return Path(expanduser(path))  # noqa: PTH111


def storable(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 and Parquet cannot."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def for_terminal(text: str, stand_in: str = " ") -> str:
    """A server's error message or a file's name must not steer the terminal."""
    return "".join(character if character.isprintable() else stand_in for character in text)


def money(dollars: float | None) -> str:
    """Cents, or three significant digits below a dollar, so that no cost reads as zero."""
    if dollars is None:
        return "unknown"
    if not 0 < dollars < 1:
        return f"${dollars:,.2f}" if dollars else "$0"
    return f"${dollars:.{2 - int(f'{dollars:.2e}'.partition('e')[2])}f}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
