"""The counts behind a summary, as the queries of the same names return them."""

from .summary import Entry, Part

MAX_FAILED = 0.05


class Tally(Entry):
    """An entry's rows over all runs. `errors` are the system's own, by type."""

    runs: int
    rows: int
    completed: int
    scored: int
    correct: float
    reader_failed: int
    errors: dict[str, int]
    an_error: str | None
    blame: dict[str, int]
    errors_as_answers: int
    # Rows on which word overlap cannot tell whether the evidence, or its chat session, arrived.
    evidence_unknown: int
    session_unknown: int
    retried: int
    prompt_cut: int
    reply_cut: int
    kept_scores: int
    extractive: int
    over_budget: int
    retrieved: int
    returned_any: int
    mean_tokens: float | None
    max_tokens: int | None
    mean_memories: float | None
    fewest_returned: int | None
    most_returned: int | None
    retrieve_p50: float | None
    retrieve_p95: float | None
    reader_p50: float | None
    repeated_runs: int
    # A digest of the completed questions, for each way that they differ between runs.
    question_sets: list[str]

    @property
    def outage(self) -> str | None:
        """Why this entry's figure says more about failures than about memory."""
        for who, failed in (("", sum(self.errors.values())), ("the reader ", self.reader_failed)):
            if failed > MAX_FAILED * self.rows:
                return f"{who}failed on {failed / self.rows:.1%} of its rows"
        return None


class SystemTally(Part):
    """`filled` and `attempted` count conversations over all runs."""

    system: str
    rewrites: bool
    metered: bool
    filled: int
    attempted: int
    ingest_seconds: float | None
    settle_seconds: float | None
    version: str | None
    mode: str | None
    handicaps: list[str]
    writes_sampled: int
    writes_missed: list[str]
    undropped: int
    a_drop_error: str | None
    # Searches that returned another conversation's turns, and more than `top_k` memories.
    leaks: int
    over_top_k: int
    # Memories of conversations with dates: all, those with a date, and those with the trial's.
    datable: int
    dated: int
    dated_today: int


class History(Part):
    """The size of one conversation."""

    tokens: int
    turns: int


class Adjustment(Part):
    """Calls that differed from a model's recorded settings in one way."""

    model: str
    change: str
    calls: int


class CallTally(Entry):
    stage: str
    model: str
    waste: bool
    shared: bool
    carried: bool = False
    calls: int
    input_tokens: int | None
    output_tokens: int | None
    dollars: float | None
