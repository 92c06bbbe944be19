"""The parts of a spec that move no score: prices, limits, patience and a workload."""

from typing import Annotated

from pydantic import (
    Field,
)

from .checked import Checked, Count


class Price(Checked):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(0, ge=0)
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class TieredPrice(Price):
    """Each of the `tiers` holds for the whole of a call with more input tokens than that."""

    tiers: dict[int, Price] = {}


class ListPrice(TieredPrice):
    """A published price."""

    batch: TieredPrice | None = None


class Limits(Checked):
    """What an account may send to one provider."""

    tokens_per_minute: Count | None = None
    requests_per_minute: Count | None = None
    concurrency: Annotated[Count, Field(le=4096)] | None = None


class Workload(Checked):
    """A month in production: its conversations, the questions about each, and what it must meet."""

    conversations: Count
    questions: float = Field(gt=0)
    # Seconds, for the 95th percentile of the searches.
    max_latency: float | None = Field(None, gt=0)
    max_monthly: float | None = Field(None, ge=0)


class Fees(Checked):
    """What a hosted system charges, in US dollars."""

    per_month: float = Field(0, ge=0)
    per_conversation: float = Field(0, ge=0)
    per_question: float = Field(0, ge=0)


class Patience(Checked):
    """How long a call may take and how often it is tried. Times are in seconds."""

    attempts: Count = 5
    first_wait: float = Field(0.5, ge=0)
    model_timeout: float = Field(90, gt=0)
    search_timeout: float = Field(60, gt=0)
    # None: what the adapter asks for.
    add_timeout: float | None = Field(None, gt=0)
    settle_timeout: float = Field(3600, gt=0)
    recall_timeout: float = Field(30, ge=0)
    outage_timeout: float | None = Field(None, ge=0)
    answer_timeout: float = Field(300, gt=0)

    @property
    def outage_seconds(self) -> float:
        """How long an outage is waited out. Unless set, it follows the retries: 300 by default."""
        if self.outage_timeout is not None:
            return self.outage_timeout
        return 600 * self.first_wait if self.attempts > 1 else 0
