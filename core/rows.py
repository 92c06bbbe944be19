"""The rows of a results folder. Each class is the schema of one kind of file."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self

from .records import AnswerType, Question

StageName = Literal["ingest", "retrieve", "answer", "judge", "visibility", "rank", "probe"]
ErrorType = Literal["ingest_failed", "retrieval_failed", "answer_failed", "timeout", "system_error"]
# By field of a question: its column, which is mostly named alike.
_RENAMED = {"id": "question_id", "text": "question", "evidence": "evidence_ids"}
_COLUMNS = {each.name: _RENAMED.get(each.name, each.name) for each in fields(Question)}


@dataclass(slots=True, kw_only=True)
class QuestionRow:
    """A selected question, in dataset order. `evidence` holds its turns as a reader sees them."""

    position: int
    group_id: str
    conversation_id: str
    question_id: str
    category: str
    question: str
    reference: str
    date: datetime | None = None
    unanswerable: bool = False
    evidence_ids: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    # Of the conversation. Some published reader prompts need them.
    speakers: list[str] = field(default_factory=list)
    last_date: datetime | None = None
    alternatives: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    rubric: list[str] = field(default_factory=list)
    after: str | None = None
    is_list: bool = False
    # The size of the history before it, as a reader would see it. None if it was not recorded.
    history_tokens: int | None = None
    history_turns: int | None = None
    superseded: list[str] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)
    outdated_values: list[str] = field(default_factory=list)
    graded_as: AnswerType | None = None
    forgetting_checks: list[str] = field(default_factory=list)
    # Of the conversation.
    person: str | None = None
    length: int | None = None

    @classmethod
    def of(cls, question: Question, **others: Any) -> Self:
        """`others` are the columns that a question does not have."""
        own = {column: getattr(question, name) for name, column in _COLUMNS.items()}
        own |= {column: list(value) for column, value in own.items() if isinstance(value, tuple)}
        return cls(**own | others)

    def as_question(self) -> Question:
        own = {name: getattr(self, column) for name, column in _COLUMNS.items()}
        own |= {name: tuple(value) for name, value in own.items() if isinstance(value, list)}
        return Question(**own)


@dataclass(slots=True, kw_only=True)
class IngestRow:
    """One attempt to fill one store. An `interrupted` one is waste."""

    system: str
    run: int
    conversation_id: str
    store: str
    outcome: Literal["filled", "failed", "interrupted"]
    turns: int = 0
    seconds: float | None = None
    settle_seconds: float | None = None
    version: str | None = None
    mode: str | None = None
    warnings: list[str] = field(default_factory=list)
    # The adapter's word on whether it returns turns word for word; None if it does not say.
    verbatim: bool | None = None
    # False: the system may call models that memtrial cannot see, so its cost is not 0.
    metered: bool = False
    # How many turns were searched for straight after the ingest, and those that did not come back.
    writes_sampled: int = 0
    writes_missed: list[str] = field(default_factory=list)
    # The system's version once it was searched, if that is another.
    searched_version: str | None = None
    # Why the store is still there, if dropping it failed.
    drop_error: str | None = None
    error_type: ErrorType | None = None
    error_message: str | None = None
    # As `About` has them. The start is no part of `seconds`.
    start_seconds: float | None = None
    tool_tokens: int | None = None
    stand_in: str | None = None


@dataclass(slots=True, kw_only=True)
class Row:
    """One question for one system, budget and run. A failure is carried to the later stages."""

    system: str
    budget: int | None
    run: int
    question_id: str
    error_type: ErrorType | None = None
    error_message: str | None = None


@dataclass(slots=True, kw_only=True)
class RetrieveRow(Row):
    """What reached the reader.

    The evidence figures are shares of the question's evidence turns: null if it has none, and
    after a failure. `delivered` is within the budget, `returned` is before the cut, and `stored`
    is in the store's own listing, if it has one. The plain figures look for the turn's whole
    text; the estimates use source ids where memories have them, and otherwise word overlap.
    The estimates and `session_recall` are also null where overlap cannot tell.
    """

    context: str = ""
    context_tokens: int = 0
    memories: int = 0
    memories_returned: int = 0
    # Of the memories returned, those that repeat the conversation word for word.
    memories_quoted: int = 0
    evidence_delivered: float | None = None
    evidence_returned: float | None = None
    evidence_stored: float | None = None
    evidence_delivered_estimate: float | None = None
    evidence_returned_estimate: float | None = None
    evidence_stored_estimate: float | None = None
    # The delivered estimate by word overlap alone, to measure it against the exact figure.
    evidence_overlap: float | None = None
    # The share of the chat sessions with evidence that have a turn in the context.
    session_recall: float | None = None
    retrieve_seconds: float | None = None
    retried: bool = False
    # Of the memories returned: those that repeat another conversation, those with a date, and
    # those whose date is the trial's own. The last two are null if the conversation has no dates.
    memories_leaked: int | None = None
    memories_dated: int | None = None
    memories_dated_today: int | None = None
    # Whether the system returned more than its `top_k`, before the harness cut the rest.
    over_top_k: bool = False
    # From a system with its own reader, which delivers no context, or from a reader with tools.
    own_answer: str | None = None
    # For each evidence turn, the rank of the first memory returned that holds it, counted from 1.
    # It is 0 if none does, and null where overlap cannot tell. None if they were not recorded.
    evidence_ranks: list[int] | None = None
    evidence_ranks_estimate: list[int | None] | None = None
    # 1 or 0. Null if the question marks no such turn, or if it can't be told.
    stale_context: float | None = None
    forgotten_context: float | None = None
    # With tools: how many the reader called, and as JSON each call with its lines of the context.
    tool_calls: int | None = None
    tool_log: str | None = None


@dataclass(slots=True, kw_only=True)
class AnswerRow(Row):
    """`reader` is PROVIDER:MODEL, `extractive`, `imported`, or `own` for the system's."""

    prediction: str | None = None
    reader: str | None = None
    reader_input_tokens: int | None = None
    reader_output_tokens: int | None = None
    reader_seconds: float | None = None
    prompt_cut: bool = False
    reply_cut: bool = False
    imported_score: float | None = None


@dataclass(slots=True, kw_only=True)
class JudgeRow(Row):
    """`metric` names the grader, or is `system_failed` (score 0) or `judge_failed` (null).

    Where a grader makes several calls, `parts` holds the value of each, and the judge's replies,
    tokens and seconds are those of all of them. It also holds a grader's further figures.
    """

    score: float | None
    metric: str
    # Every metric that needs no model, by name.
    metrics: dict[str, float] = field(default_factory=dict)
    judge: str | None = None
    judge_reply: str | None = None
    judge_input_tokens: int | None = None
    judge_output_tokens: int | None = None
    judge_seconds: float | None = None
    parts: dict[str, float] = field(default_factory=dict)
    # With a panel: the score that each judge gave.
    votes: dict[str, float] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class CallRow:
    """One billed model call: a line of a journal in `calls/`.

    In the stages `answer` and `judge` the harness made it, and `request` is a digest of the model,
    its settings and the prompt. In the others a system did, for `store`.
    """

    stage: StageName
    system: str
    budget: int | None = None
    run: int
    conversation_id: str
    question_id: str | None = None
    store: str | None = None
    model: str
    kind: Literal["chat", "embedding"] = "chat"
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    seconds: float = 0.0
    request: str | None = None
    reply: str | None = None
    # Why the reply is of no use. It was paid for, and resuming asks again.
    error: str | None = None
    prompt_cut: bool = False
    reply_cut: bool = False
    # Which of a grader's calls, or of a tool loop's steps, this is. None if there is only one.
    part: str | None = None
    # How the call differed from the model's recorded settings, because its server refused those.
    adjusted: str | None = None
    # Of the input tokens, those that were written to the provider's cache.
    cache_write_tokens: int = 0
    # What the provider says that it charged, if it says.
    billed_dollars: float | None = None
    # The provider's id of the batch that the call was part of.
    batch: str | None = None
    # A copy of the call that another system or budget made with the same prompt. Not paid again.
    shared: bool = False
    # A shared call that an earlier trial paid for.
    carried: bool = False
    # As `Reply` has it.
    message: str | None = None
