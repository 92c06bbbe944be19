"""How Mem0's own benchmark uses it, for the library, the platform and the server alike."""

from .....core.records import Query
from .....core.spec import Count
from ...contract import Options, SearchOnly
from ...kit.departures import departures

BENCHMARKS_LIMIT = 200
DATE_IN_TEXT = "the date in the text and the instructions, not as a timestamp"


class SearchOptions(Options):
    # None leaves it to mem0.
    vendor_limit: SearchOnly[Count | None] = BENCHMARKS_LIMIT

    def limit(self, query: Query) -> int | None:
        return query.limit or self.vendor_limit

    def departures(self, *more: str | bool) -> tuple[str, ...]:
        return departures(
            "unless unit is set, two turns to a write, where its LoCoMo run sends one",
            self.vendor_limit != BENCHMARKS_LIMIT and "another count under the vendor budget",
            *more,
        )
