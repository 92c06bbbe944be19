"""Rankings: merging those that share no score, and doubting one that is empty."""

from collections.abc import Iterable
from itertools import chain, zip_longest

from ....core.errors import CallFailed
from ....core.records import Memory


def take_turns(rankings: Iterable[Iterable[Memory]]) -> list[Memory]:
    """The first of each ranking, then the second of each, and so on."""
    return [memory for memory in chain(*zip_longest(*rankings)) if memory is not None]


def swallowed_search(service: str) -> CallFailed:
    """For a server that answers its own error with no results. It counts like an HTTP 500."""
    reason = f"{service} found nothing in a store that holds memories. See the server's log."
    failure = CallFailed(reason, retry=True)
    failure.sign = "error"
    return failure
