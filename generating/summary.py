"""What `generate` says: its plan and estimated cost before any call, and its summary at the end."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import ceil
from pathlib import Path

from pydantic import BaseModel

from ..adapters.models.providers import endpoint
from ..core.errors import OperatorError
from ..core.records import Conversation
from ..core.remedy import Message, Option
from ..core.settings import redact
from ..core.spec import ModelSpec, Spec
from ..core.text import for_terminal, money, plural
from ..data.logs.user_sample import LogContents, Logs
from ..report.wording import perhaps_billed
from ..scoring.prices import dollars, price_of
from ..scoring.summary import Spend
from .drafting import QUESTIONS_PER_SEARCH, GenerateRequest
from .drafts import ACROSS_PASSAGES, REASONS, slots_of
from .masking import Masking
from .passages import Passages
from .saving import check_fits_workbook

# For each kind of call: the tokens of its prompt without the history, and of its reply.
WRITE, READ, GUESS, JUDGE, SEARCH = (400, 120), (350, 15), (90, 15), (400, 10), (200, 30)
TOKENS_PER_QUESTION = 35
NOTHING_KEPT = "No question passed the checks, so no dataset was written. Try a stronger writer."


class GenerationEstimate(BaseModel):
    """Of one draft for each question, with every check. `dollars` is None without a price."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = 0.0


class GenerationPlan(BaseModel):
    """`sent_to` has each model's address. `paid_calls` are those that the folder has replies to."""

    found: LogContents
    questions: int
    tries: int
    estimate: GenerationEstimate
    max_cost: float | None
    # By kind, how many different values get a stand-in. None if the text is sent as it is.
    masked: dict[str, int] | None
    sent_to: dict[str, str]
    paid_calls: int


class DraftTally(BaseModel):
    drafted: int
    kept: int


class GenerationSummary(BaseModel):
    """`calls` and `dollars` are all that the folder has paid for. No question kept, no `output`."""

    plan: GenerationPlan
    output: Path | None
    folder: Path
    note: str
    conversations: int
    drafted: int
    kept: int
    categories: dict[str, DraftTally]
    rejected: dict[str, int]
    calls: int
    dollars: float | None
    abandoned: Spend = Spend()


def make_plan(logs: Logs, request: GenerateRequest, spec: Spec, masking: Masking) -> GenerationPlan:
    if request.output.suffix.lower() == ".xlsx":
        check_fits_workbook(logs.found)
    total, paid, cap = GenerationEstimate(), request.paid(spec), spec.max_cost
    for user in logs.users:
        conversation = masking(logs.conversation(user))
        for model, history, (read, written) in _calls(conversation, user, request):
            total.calls += 1
            total.input_tokens += history + read
            total.output_tokens += written
            if total.dollars is None or (price := price_of(model.model, spec.prices)) is None:
                total.dollars = None
            else:
                total.dollars += dollars(price, history + read, written)
    if cap is None and total.dollars and None not in paid:
        # Hidden reasoning can cost many times the estimate.
        cap = ceil(sum(filter(None, paid)) + 2 * total.dollars * request.tries)
    return GenerationPlan(
        max_cost=cap,
        found=logs.found,
        questions=request.questions * len(logs.users),
        tries=request.tries,
        estimate=total,
        masked=Counter(masking.found.values()) if masking.is_on else None,
        sent_to={model.model: _address(model) for model in request.models},
        paid_calls=len(paid),
    )


def _calls(
    conversation: Conversation, user: str, request: GenerateRequest
) -> Iterator[tuple[ModelSpec, int, tuple[int, int]]]:
    """Each call's model, the tokens of history and questions in it, and its kind."""
    passages, checker = Passages(conversation, request.window), request.model_of_checks
    whole = min(request.window, sum(window.tokens for window in passages.windows))
    for slot in slots_of(conversation, user, request.questions):
        across = slot.category in ACROSS_PASSAGES
        yield request.writer, whole if across else slot.focus(passages, 0).tokens, WRITE
        if slot.category != "adversarial":
            yield from ((checker, 0, kind) for kind in (READ, JUDGE, GUESS, JUDGE))
    asked = TOKENS_PER_QUESTION * min(request.questions, QUESTIONS_PER_SEARCH)
    for _ in range(ceil(request.questions / QUESTIONS_PER_SEARCH)):
        yield from ((checker, window.tokens + asked, SEARCH) for window in passages.windows)


def _address(model: ModelSpec) -> str:
    with suppress(OperatorError):
        return redact(endpoint(model).base_url)
    return "its provider's address, once its key is set"


def describe_plan(plan: GenerationPlan) -> Message:
    lines = (*_found(plan.found), *_cost(plan))
    # A line with advice in it holds no text of the logs.
    first, *rest = (line if isinstance(line, Message) else for_terminal(line) for line in lines)
    return Message(first, *("\n" + line for line in rest))


def describe_summary(summary: GenerationSummary) -> str:
    share = f" ({summary.kept / summary.drafted:.0%})" if summary.drafted else ""
    lines = [
        f"Kept {summary.kept:,} of {plural(summary.drafted, 'draft')}{share}, in "
        f"{summary.conversations:,} of {plural(summary.plan.found.conversations, 'conversation')}.",
        "",
        f"{'Kind':<18}{'Drafted':>8}{'Kept':>8}",
        *(f"{name:<18}{t.drafted:>8,}{t.kept:>8,}" for name, t in summary.categories.items()),
        "",
    ]
    if summary.rejected:
        lines += [
            f"{'Rejected as':<18}{'Drafts':>8}",
            *(f"{name:<18}{n:>8,}  {REASONS[name]}" for name, n in summary.rejected.items()),
            f"Each is in {summary.folder / 'rejected.jsonl'}",
            "",
        ]
    paid = f"Paid for: {plural(summary.calls, 'call')}, {money(summary.dollars)}"
    lines.append(f"{paid}{perhaps_billed(summary.abandoned)}.")
    if summary.output:
        lines += [summary.note, f"Dataset: {summary.output}"]
    return "\n".join(map(for_terminal, lines))


def _found(found: LogContents) -> Iterator[str]:
    yield _counts("Read", found.records)
    whose = "user" if found.names_users else "chat"
    some = f"A sample of {found.conversations:,} of " * (found.conversations < found.users)
    span = f", {found.first_date:%Y-%m-%d} to {found.last_date:%Y-%m-%d}" if found.last_date else ""
    yield (
        f"{some}{plural(found.users, whose)}: {plural(found.sessions, 'session')}, "
        f"{plural(found.turns, 'turn')}, about {found.tokens:,} tokens{span}."
    )
    if found.left_out:
        yield _counts("Left out:", found.left_out)
    if found.files_left_out:
        yield f"Left out, as no chat logs: {', '.join(found.files_left_out[:20])}."
    if not found.names_users:
        alone = "No record names its user, so each chat is a conversation. Name the field with "
        yield Message(alone, Option("--user-field"), ", or add ", Option("--one-user"), ".")
    if found.undated_sessions:
        undated = f"Sessions without a date: {found.undated_sessions:,}. Questions about time need "
        yield Message(undated, "dates. Name their field with ", Option("--date-field"), ".")


def _cost(plan: GenerationPlan) -> Iterator[str]:
    estimate = plan.estimate
    cost = "an unknown price" if estimate.dollars is None else money(estimate.dollars)
    yield (
        f"Drafting and checking {plural(plan.questions, 'question')} takes up to about "
        f"{plural(estimate.calls, 'call')} and {estimate.input_tokens + estimate.output_tokens:,} "
        f"tokens, at {cost}, without any hidden reasoning."
    )
    if plan.tries > 1:
        most = f" ({money(estimate.dollars * plan.tries)})" if estimate.dollars else ""
        yield f"With new drafts for rejected ones it can be {plan.tries} times as much{most}."
    if plan.max_cost is not None:
        yield Message(f"The work stops at {money(plan.max_cost)}, by ", Option("--max-cost"), ".")
    if plan.paid_calls:
        yield f"Replies that are already paid for and are used where they fit: {plan.paid_calls:,}."
    if plan.masked is None:
        yield "Nothing is masked."
    else:
        kinds = _counts("Masked:", plan.masked) if plan.masked else "Found nothing to mask."
        yield f"{kinds} Names and postal addresses stay as they are."
    for model, address in plan.sent_to.items():
        yield f"The text of these conversations will be sent to {model} at {address}."


def _counts(lead_in: str, counts: Mapping[str, int]) -> Message:
    parts = [part for name, count in counts.items() for part in (", ", name, f" ({count:,})")]
    return Message(f"{lead_in} ", *parts[1:], ".")
