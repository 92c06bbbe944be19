"""Files that are downloaded once and checked against a pinned SHA-256."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError
from ...core.settings import redact, variable
from ...core.text import at_home
from ...core.trust import ssl_context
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

    import httpx
    import pooch

    folder = at_home(variable("MEMTRIAL_CACHE_DIR") or pooch.os_cache("memtrial"))
    cached = folder / pin.filename
    if cached.is_file() and sha256_of(cached) == pin.sha256:
        return cached
    mirror = variable("MEMTRIAL_MIRROR_URL")
    url = f"{mirror.rstrip('/')}/{pin.filename}" if mirror else pin.url
    print(f"Downloading {pin.filename} to {folder}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, f"sha256:{pin.sha256}", pin.filename, folder, downloader=_download)
    except (OSError, ValueError, httpx.HTTPError, httpx.InvalidURL) as error:
        stale = "The copy that is there has another SHA-256. " if cached.exists() else ""
        raise InputError(
            redact(f"could not download {url} ({_reason(error)}). ")
            + f"Fetch {pin.url} and save it as {cached}. {stale}".rstrip()
        ) from None
    return cached


def _download(url: str, path: str, _pooch: object) -> None:
    """Through httpx, because pooch's own downloader has other certificates than the rest."""
    import httpx

    with (
        httpx.stream(
            "GET", url, verify=ssl_context(), follow_redirects=True, timeout=30
        ) as response,
        Path(path).open("wb") as file,
    ):
        file.writelines(response.raise_for_status().iter_bytes(2**20))


def _reason(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code}"
    if isinstance(error, ValueError):
        return "what arrived does not have the pinned SHA-256"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
