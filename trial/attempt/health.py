"""Giving up a system that loses one conversation after another."""

from collections.abc import Iterable

from ...core.retry import Breaker

STORES_LOST = 5


class Health:
    """A breaker for each system's ingests, and one for its searches."""

    def __init__(self, systems: Iterable[str]) -> None:
        self.ingests = {system: Breaker(system, STORES_LOST) for system in systems}
        self.searches = {system: Breaker(system, STORES_LOST) for system in self.ingests}

    def has_given_up(self, system: str) -> bool:
        return self.ingests[system].is_open or self.searches[system].is_open
