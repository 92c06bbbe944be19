"""The instances behind one store, and the meter whose addresses they hold."""

from collections.abc import Callable

from ...adapters.memory.instance import Instance
from ...adapters.meter import StoreMeter
from ...adapters.models.pacing.limiter import Limiters
from ...core.records import Usage
from ...core.spec import Patience


class Instances:
    """They last for one stage, or for a store in memory until it is dropped.

    A call is recorded by the last of the `recorders`, which is that of the stage at work.
    """

    def __init__(self, before: Callable[[], None], patience: Patience, limiters: Limiters) -> None:
        self.recorders: list[Callable[[Usage], None]] = []
        self.meter = StoreMeter(lambda usage: self.recorders[-1](usage), before, patience, limiters)
        self.by_part: dict[str, Instance] = {}

    def close(self) -> None:
        for instance in self.by_part.values():
            instance.close()
        self.meter.close()
