"""The addresses at which `memtrial serve` shows reports. Only a linked folder has any."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from prefect.settings import get_current_settings

from ...core.digest import digest
from ...trial.folder.shards import write_atomically

# A linked folder's own pages, and the report of each night beside a history.
_PAGE = re.compile(r"/([0-9a-f]{16})/(history\.html|(?:[^/]+/)?report\.html)")


def address_file() -> Path:
    return _links() / "address"


def link_to(page: Path) -> str | None:
    """Allow the page to be served, and give its address. None unless `serve` has run here."""
    try:
        address = address_file().read_text(encoding="utf-8")
        folder = page.parent.resolve()
        key = digest(folder)[:16]
        write_atomically(_links() / key, os.fsencode(folder))
    except OSError:
        return None
    return f"{address}/{key}/{page.name}"


def page_at(url_path: str) -> Path:
    """The file for an address. Raises OSError or ValueError for all but a linked folder's pages."""
    if found := _PAGE.fullmatch(unquote(url_path)):
        page = Path(os.fsdecode((_links() / found[1]).read_bytes())) / found[2]
        # Neither ".." nor a symbolic link may lead elsewhere.
        if page.resolve() == page:
            return page
    raise FileNotFoundError(url_path)


def _links() -> Path:
    return get_current_settings().home / "memtrial-reports"
