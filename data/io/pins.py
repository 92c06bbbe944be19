"""Files that are downloaded once and checked against a pinned SHA-256."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError
from ...core.settings import redact, variable
from ...core.text import at_home
from .files import sha256_of


@dataclass(frozen=True)
class Pin:
    """`filename` names the file in the cache and on a mirror, so no two pins may share one."""

    url: str
    sha256: str
    filename: str


def fetch(pin: Pin, path: Path | None = None) -> Path:
    """The pinned file: `path` if it is given, otherwise the cached copy, downloaded if need be."""
    if path is not None:
        if (found := sha256_of(path)) != pin.sha256:
            raise InputError(
                f"{path} is not the pinned file: its SHA-256 is {found}, not {pin.sha256}. "
                f"Fetch {pin.url}"
            )
        return path

    import pooch

    folder = at_home(variable("MEMTRIAL_CACHE_DIR") or pooch.os_cache("memtrial"))
    cached = folder / pin.filename
    if cached.is_file() and sha256_of(cached) == pin.sha256:
        return cached
    mirror = variable("MEMTRIAL_MIRROR_URL")
    url = f"{mirror.rstrip('/')}/{pin.filename}" if mirror else pin.url
    print(f"Downloading {pin.filename} to {folder}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=False, chunk_size=2**20, timeout=30)
    try:
        pooch.retrieve(url, f"sha256:{pin.sha256}", pin.filename, folder, downloader=downloader)
    except (OSError, ValueError) as error:
        stale = "The copy that is there has another SHA-256. " if cached.exists() else ""
        raise InputError(
            redact(f"could not download {url} ({_reason(error)}). ")
            + f"Fetch {pin.url} and save it as {cached}. {stale}".rstrip()
        ) from None
    return cached


def _reason(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code}"
    if not isinstance(error, OSError):
        return "what arrived does not have the pinned SHA-256"
    return error.strerror or type(error).__name__
