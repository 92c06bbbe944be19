"""Files that are downloaded once and checked against a pinned SHA-256."""

import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError
from ...core.settings import cache_folder, redact, ssl_context, variable
from ...core.text import bundled
from .files import sha256_of, sha256_of_all


@dataclass(frozen=True)
class Pin:
    """`filename` names the file in the cache and on a mirror."""

    url: str
    sha256: str
    filename: str


def pinned(filename: str) -> Pin:
    """The entry of pins.yaml."""
    return Pin(filename=filename, **bundled("data/io/pins.yaml")[filename])


def fetch(pin: Pin, path: Path | None = None) -> Path:
    """The pinned file: `path` if it is given, otherwise the cached copy, downloaded if need be."""
    if path is not None:
        if (found := sha256_of(path)) != pin.sha256:
            raise InputError(
                f"{path} is not the pinned file: its SHA-256 is {found}, not {pin.sha256}. "
                f"Fetch {pin.url}"
            )
        return path
    return _cached(pin, lambda file: sha256_of(file) == pin.sha256)


def fetch_folder(pin: Pin, inside: str) -> list[Path]:
    """The files of one folder of a .tar.gz, by path. They are unpacked into the cache if need be.

    The SHA-256 is that of the files, since GitHub may compress the same commit to other bytes.
    """
    folder = cache_folder() / pin.sha256

    def pinned_files(place: Path) -> list[Path]:
        files = sorted(filter(Path.is_file, place.rglob("[!.]*")))
        return files if sha256_of_all(list(map(sha256_of, files))) == pin.sha256 else []

    def unpacks(archive: Path) -> bool:
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _unpack(archive, inside, arriving := Path(scratch, "files").resolve())
            if pinned_files(arriving):
                with suppress(OSError):  # Another process may have been quicker.
                    arriving.rename(folder)
        return folder.is_dir()

    if files := pinned_files(folder):
        return files
    shutil.rmtree(folder, ignore_errors=True)
    _cached(pin, unpacks)
    if not (files := pinned_files(folder)):
        raise InputError(f"{folder} is damaged, and could not be replaced. Delete it.")
    return files


def _unpack(archive: Path, inside: str, to: Path) -> None:
    """Writes only plain files, and only below `to`. A damaged archive gives what it can."""
    with suppress(tarfile.TarError), tarfile.open(archive, "r|*") as tar:
        for member in tar:
            path = (to / member.name.partition(f"/{inside}/")[2]).resolve()
            if to in path.parents and member.isfile() and (file := tar.extractfile(member)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.read())


def _cached(pin: Pin, is_pinned: Callable[[Path], bool]) -> Path:
    """A file appears in the cache only once it is whole and has the right hash."""
    cached = cache_folder() / pin.filename
    if cached.is_file() and is_pinned(cached):
        return cached

    import httpx

    mirror = variable("MEMTRIAL_MIRROR_URL")
    url = f"{mirror.rstrip('/')}/{pin.filename}" if mirror else pin.url
    print(f"Downloading {pin.filename} to {cached.parent}", file=sys.stderr)
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        request = httpx.stream("GET", url, verify=ssl_context(), follow_redirects=True, timeout=30)
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch, request as reply:
            if not reply.is_success:
                raise ValueError(f"HTTP {reply.status_code}")
            with (arriving := Path(scratch, pin.filename)).open("wb") as file:
                file.writelines(reply.iter_bytes(2**20))
            if not is_pinned(arriving):
                raise ValueError("what arrived does not have the pinned SHA-256")
            return arriving.replace(cached)
    except (OSError, ValueError, httpx.HTTPError, httpx.InvalidURL) as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        stale = "The copy that is there has another SHA-256. " if cached.exists() else ""
        raise InputError(
            redact(f"could not download {url} ({reason}). ")
            + f"Fetch {pin.url} and save it as {cached}. {stale}".rstrip()
        ) from None
