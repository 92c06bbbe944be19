"""How each system has fared in an attempt: its outages, and whether to give it up."""

from pathlib import Path

from ...adapters.memory.availability import Availability
from ...adapters.memory.backlogs import Backlogs
from ...core.digest import slug
from ...core.retry import Breaker
from ...core.spec import Spec

STORES_LOST = 5


class Health:
    """A system that loses one conversation after another opens the breaker of that stage."""

    def __init__(self, spec: Spec, work: Path) -> None:
        labels, self._work = [system.label for system in spec.systems], work
        self.ingests = {label: Breaker(label, STORES_LOST) for label in labels}
        self.searches = {label: Breaker(label, STORES_LOST) for label in labels}
        self.backlogs = {label: Backlogs() for label in labels}
        self.availability = {
            label: Availability(label, spec.patience.outage_seconds, self._mark(label).touch)
            for label in labels
        }

    def waiting_for(self) -> str | None:
        """The backlogs that systems have reported, in words."""
        owed = {label: each.total for label, each in self.backlogs.items()}
        return ", ".join(f"{label}'s backlog of {n:,}" for label, n in owed.items() if n) or None

    def has_given_up(self, system: str) -> bool:
        return self.ingests[system].is_open or self.searches[system].is_open

    def has_answered(self, system: str) -> bool:
        """In any process."""
        return self._mark(system).exists()

    def _mark(self, system: str) -> Path:
        return self._work / f"answered-{slug(system)}"
