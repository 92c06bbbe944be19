"""memtrial replay"""

import sys

from ...core.errors import InputError, needs_extra
from ..options import Folder


def replay(folder: Folder) -> None:
    """Step through a trial in the terminal: query, hits, answer, verdict and latency."""
    from ...kinds import open_results

    if not (frames := open_results(folder).frames()):
        raise InputError(f"{folder} has no finished rows yet. See: memtrial report {folder}")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(f"replay needs a terminal. For the rows as data: memtrial export {folder}")
    try:
        from ...report.replay import Replay
    except ImportError:
        raise needs_extra("replay", "replay") from None
    Replay(frames).run()
