"""Merging rankings that share no score."""

from collections.abc import Iterable
from itertools import chain, zip_longest

from ....core.records import Memory


def take_turns(rankings: Iterable[Iterable[Memory]]) -> list[Memory]:
    """The first of each ranking, then the second of each, and so on."""
    return [memory for memory in chain(*zip_longest(*rankings)) if memory is not None]
