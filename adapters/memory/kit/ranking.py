"""Rankings: merging those that share no score, and doubting one that is empty."""

from collections.abc import Iterable
from itertools import chain, islice, zip_longest

from ....core.errors import CallFailed
from ....core.records import Memory


def take_turns(rankings: Iterable[Iterable[Memory]]) -> list[Memory]:
    """The first of each ranking, then the second of each, and so on."""
    return [memory for memory in chain(*zip_longest(*rankings)) if memory is not None]


def mix_in(extras: Iterable[Memory], ranking: Iterable[Memory], every: int) -> list[Memory]:
    """One of the extras after every so many of the ranking, so that any cut keeps their ratio."""
    left, mixed = iter(extras), []
    for place, memory in enumerate(ranking, 1):
        mixed += [memory, *islice(left, place % every == 0)]
    return [*mixed, *left]


def swallowed_search(service: str) -> CallFailed:
    """For a server that answers its own error with no results. It counts like an HTTP 500."""
    reason = f"{service} found nothing in a store that holds memories. See the server's log."
    failure = CallFailed(reason, retry=True)
    failure.sign = "error"
    return failure
