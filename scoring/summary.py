"""The summary of a trial. It is computed once; every format only renders it.

Its JSON is `report --json`. An entry is a system at a budget; `budget` is None for `vendor` and for
a system that takes none. Scores and shares lie in 0..1, and None always means "no figure", never 0.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, JsonValue, PlainSerializer, WrapValidator

from ..core.metadata import Metadata
from ..core.remedy import Message
from ..core.spec import Workload

Key = tuple[str, int | None]
# Text that keeps its remedies, if it is a `Message`. It is dumped as a plain string.
Advised = Annotated[
    str,
    WrapValidator(lambda text, check: text if isinstance(text, Message) else check(text)),
    PlainSerializer(str, str),
]
# The metrics for which lower is better.
OUTDATED = ("stale_context", "forgotten_context")
Cause = Literal[
    "system_failed",
    "not_stored",
    "not_retrieved",
    "cut_by_budget",
    "reader_missed",
    "not_declined",
    "wrong_key",
    "unknown",
]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class EntryFigures(Part):
    system: str
    budget: int | None

    @property
    def key(self) -> Key:
        return self.system, self.budget


def key_name(key: Key) -> str:
    system, budget = key
    return f"{system} at {budget}" if budget else system


def level_name(level: float) -> str:
    return f"{100 * level:.4g}%"


def entry_name(entry: EntryFigures) -> str:
    return key_name(entry.key)


class Gate(Part):
    """A failed gate's `detail` ends with the remedy."""

    name: str
    passed: bool
    detail: Advised


class Coverage(EntryFigures):
    """`completed` rows reached the judge stage; `scored` ones, failures included, have a score."""

    run: int
    expected: int
    completed: int
    scored: int
    failed: int
    judge_failed: int


class Mean(EntryFigures):
    """One figure of one entry, over its questions and runs.

    `metric` is score, f1, exact, bleu1, evidence_recall, evidence_hit, evidence_all,
    session_recall, or a grader's further figure, such as rubric_mean. For a system that rewrites
    text the evidence metrics have no mean, and each has a twin that ends in _estimate. A figure
    that is unknown has no mean either."""

    metric: str
    category: str
    n: int
    runs: int
    by_run: list[float]
    mean: float | None = None
    stddev: float | None
    ci_low: float | None = None
    ci_high: float | None = None


class Headline(Part):
    """The metric and category that rank this trial, and their name in a sentence."""

    metric: str
    category: str
    title: str


class Standing(EntryFigures):
    """A line of the leaderboard: by budget, best first, with the reference lines last.

    Ranks count within a budget, and systems that cannot be told apart share one. `unranked` says
    why `rank` is None. With `estimate`, the figure is evidence_recall_estimate. When errata are
    left out, `official` is the mean with them.
    """

    rank: int | None = None
    unranked: str | None = None
    reference: bool = False
    estimate: bool = False
    mean: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    official: float | None = None


class Pair(Part):
    """b minus a on the same questions.

    With `over_questions`, the interval and p hold for these conversations only. `metric` is None
    for the headline's.
    """

    a: str
    b: str
    budget: int | None
    difference: float
    ci_low: float | None
    ci_high: float | None
    p: float | None
    p_adjusted: float | None
    n: int
    significant: bool
    over_questions: bool = False
    metric: str | None = None

    @property
    def loser(self) -> str | None:
        """The system whose figure is significantly lower, if either's is."""
        return (self.a if self.difference > 0 else self.b) if self.significant else None

    def rival_of(self, system: str) -> str:
        return self.a if system == self.b else self.b


class Interval(Part):
    mean: float
    ci_low: float | None
    ci_high: float | None


class AtLength(Standing):
    """A standing on the histories of one length. It is significantly `behind` those systems.

    The times and dollars are the means of one search, and of one conversation's ingest.
    """

    length: int
    behind: list[str]
    stale_context: Mean | None
    retrieve_seconds: Interval | None
    ingest_seconds: Interval | None
    ingest_dollars: Interval | None


class Detectable(Part):
    """The smallest true difference that a test at this budget would show 4 times in 5.

    `with_endless_runs` is what is left of it without noise between runs; that takes two runs to
    know. `advice` says all this in a sentence.
    """

    budget: int | None
    difference: float
    with_endless_runs: float | None
    advice: str


class ContextSize(EntryFigures):
    """Measured on what reached the reader, in tokens."""

    mean_tokens: float
    max_tokens: int
    mean_memories: float


class Blame(EntryFigures):
    """Rows, over all runs, that scored below one half, by cause. Every cause is a key.

    In `evidence_blame`, they are the headline's rows whose evidence did not all reach the reader.
    """

    rows: int
    wrong: int
    causes: dict[Cause, int]
    estimate: bool


class Agreement(Part):
    """Word overlap against exact evidence recall, on the rows of systems that quote."""

    rows: int
    same: float
    exact_mean: float
    estimate_mean: float


class Spend(Part):
    """`note` says why figures are None: the calls were not metered, or a price or count is not
    known."""

    calls: float | None = 0
    input_tokens: float | None = 0
    output_tokens: float | None = 0
    dollars: float | None = 0
    note: Literal["not metered", "unknown"] | None = None

    @property
    def tokens(self) -> float | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens


class Cost(EntryFigures):
    """What one run costs, without waste. One ingest serves every budget, and each shows it.

    A query is `retrieve` (the system's own calls) and `reader`. `accuracy` is the overall score.
    After n questions about one conversation, a correct answer has cost
    (ingest_dollars_per_conversation + n * query_dollars_per_question) / (n * accuracy).
    """

    ingest: Spend
    retrieve: Spend
    reader: Spend
    judge: Spend
    accuracy: float | None
    ingest_tokens_per_conversation: float | None
    ingest_dollars_per_conversation: float | None
    query_tokens_per_question: float | None
    query_dollars_per_question: float | None
    dollars_per_correct: float | None


class BreakEven(EntryFigures):
    """How many questions about one conversation pay back its ingest, against a baseline."""

    baseline: str
    baseline_budget: int | None
    by_tokens: int | Literal["never", "unknown"]
    by_dollars_per_correct: int | Literal["never", "unknown"]


class Latency(EntryFigures):
    """In seconds, without time queued in the harness. Ingest is the mean for a conversation."""

    retrieve_p50: float | None
    retrieve_p95: float | None
    reader_p50: float | None
    ingest_seconds: float | None
    settle_seconds: float | None
    start_seconds: float | None = None


class SystemInfo(Part):
    """`system` is the label and `name` the adapter. `knobs` holds what the spec sets."""

    system: str
    name: str
    reference: bool
    given: str | None
    version: str | None
    mode: str | None
    knobs: dict[str, JsonValue]
    rewrites: bool
    metered: bool
    handicaps: list[str]
    tool_tokens: int | None = None


class ImportedAnswers(EntryFigures):
    """On the headline's questions: the mean length of an answer, and the score without the errata
    that were recorded with the import. `metadata.claims` has what the publisher states."""

    words: float
    without_errata: float | None


class ErrataNote(Part):
    """The scores leave out `left_out` questions whose answer key is known to be wrong."""

    left_out: int
    credit: str


class JudgeAlone(Part):
    """The ranking under one judge, and how it agrees with the user on right and wrong."""

    judge: str
    leaderboard: list[Standing]
    user_rows: int
    user_agreement: float | None
    user_kappa: float | None


class Panel(Part):
    """Of the `rows` that every judge scored, they `split` on whether the answer is right."""

    judges: list[JudgeAlone]
    rows: int
    split: int
    kappa: float | None


class Candidate(EntryFigures):
    """A ranked entry under a workload. `difference` is from the best that meets the limits."""

    score: float
    retrieve_p95: float | None
    monthly_dollars: float | None
    excluded: str | None
    difference: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


class Recommendation(Part):
    """`choice` is a system's label, or None if the trial can't decide."""

    workload: Workload
    choice: str | None = None
    budget: int | None = None
    reason: str
    candidates: list[Candidate] = []
    notes: list[str] = []


class AnySummary(Part):
    """What the summary of every kind of trial has."""

    verified: bool
    # VERIFIED, or words that end in VERIFICATION FAILED.
    stamp: str
    verdict: Advised
    gates: list[Gate]
    warnings: list[Advised]
    # Every call that was paid for.
    spent: Spend
    # The calls that were sent and got no reply. `dollars` is the most that they can have cost.
    abandoned: Spend = Spend()
    metadata: Metadata


class Summary(AnySummary):
    """When a gate fails, everything from `scores` to `latency` is empty unless incomplete
    figures were asked for; then they are there, and nothing has a rank."""

    coverage: list[Coverage]

    scores: list[Mean] = []
    leaderboard: list[Standing] = []
    pairs: list[Pair] = []
    # The pairs for the metrics of `OUTDATED`.
    outdated_pairs: list[Pair] = []
    lengths: list[AtLength] = []
    detectable: list[Detectable] = []
    context: list[ContextSize] = []
    blame: list[Blame] = []
    # Only where evidence recall is the headline.
    evidence_blame: list[Blame] = []
    agreement: Agreement | None = None
    cost: list[Cost] = []
    break_even: list[BreakEven] = []
    imported: list[ImportedAnswers] = []
    # What guessing scores on the headline's questions, if they are multiple choice.
    chance: float | None = None
    latency: list[Latency] = []
    panel: Panel | None = None
    # If the spec gives a workload.
    recommendation: Recommendation | None = None

    # The rows that systems failed on, in a phrase. It is also the first of the `labels`.
    failures: Advised | None = None
    # Short qualifiers that belong beside the stamp, such as "directional: one run".
    labels: list[Advised]
    headline: Headline
    # In the order to show them: the roll-ups, then the dataset's own.
    categories: list[str]
    # Those of them that are roll-ups, and those in which every question is unanswerable.
    roll_ups: list[str] = []
    unanswerable: list[str] = []
    conversations: int
    questions: int
    reader: str
    judge: str
    # The part of `spent` that served no row.
    waste: Spend
    # The calls that were not made, because another entry had the same prompt or ingest, and those
    # that an earlier trial paid for. Each entry's cost has both.
    shared: Spend = Spend()
    carried: Spend = Spend()
    # That of the intervals. A trial that looked at its ranking several times has a higher one.
    level: float = 0.95
    prices_dated: str
    retried: int
    errata: ErrataNote | None = None
    systems: list[SystemInfo]
    departures: list[str]
    reproduce: str

    @property
    def level_name(self) -> str:
        return level_name(self.level)

    @property
    def by_recall(self) -> bool:
        """Whether evidence recall ranks the trial, and not the score of its answers."""
        return self.headline.metric == "evidence_recall"

    @property
    def headline_blame(self) -> list[Blame]:
        """The blame that explains the ranked figure."""
        return self.evidence_blame if self.by_recall else self.blame

    @property
    def has_calls(self) -> bool:
        """Whether any model call is behind its rows."""
        return any(each.calls for each in (self.spent, self.abandoned, self.shared, self.carried))

    def score(self, key: Key, metric: str, category: str) -> Mean | None:
        wanted = (key, metric, category)
        return next((s for s in self.scores if (s.key, s.metric, s.category) == wanted), None)
