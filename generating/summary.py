"""What `generate` says: before it calls a model, and when it has ended."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from ..core.text import for_terminal
from ..data.logs.reading import Found
from ..report.wording import money, plural
from .drafts import REASONS
from .estimate import Estimate

NOTHING_KEPT = "No question passed the checks, so no dataset was written. Try a stronger writer."


class Plan(BaseModel):
    """`sent_to` has each model's address. `paid_calls` are those that the folder has replies to."""

    found: Found
    questions: int
    tries: int
    estimate: Estimate
    sent_to: dict[str, str]
    paid_calls: int


class Tally(BaseModel):
    drafted: int
    kept: int


class Summary(BaseModel):
    """`calls` and `dollars` are all that the folder has paid for. No question kept, no `output`."""

    plan: Plan
    output: Path | None
    folder: Path
    note: str
    conversations: int
    drafted: int
    kept: int
    categories: dict[str, Tally]
    rejected: dict[str, int]
    calls: int
    dollars: float | None


def describe_plan(plan: Plan) -> str:
    return "\n".join(map(for_terminal, (*_found(plan.found), *_cost(plan))))


def describe_summary(summary: Summary) -> str:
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
    lines.append(f"Paid for: {plural(summary.calls, 'call')}, {money(summary.dollars)}.")
    if summary.output:
        lines += [summary.note, f"Dataset: {summary.output}"]
    return "\n".join(map(for_terminal, lines))


def _found(found: Found) -> Iterator[str]:
    yield f"Read {_counts(found.records)}."
    whose = "user" if found.names_users else "chat"
    some = f"A sample of {found.conversations:,} of " * (found.conversations < found.users)
    span = f", {found.first_date:%Y-%m-%d} to {found.last_date:%Y-%m-%d}" if found.last_date else ""
    yield (
        f"{some}{plural(found.users, whose)}: {plural(found.sessions, 'session')}, "
        f"{plural(found.turns, 'turn')}, about {found.tokens:,} tokens{span}."
    )
    if found.left_out:
        yield f"Left out: {_counts(found.left_out)}."
    if found.files_left_out:
        yield f"Left out, as no chat logs: {', '.join(found.files_left_out[:20])}."
    if not found.names_users:
        yield (
            "No record names its user, so each chat is a conversation of its own. "
            "Name the field with --user-field, or add --one-user."
        )
    if found.undated_sessions:
        yield (
            f"Sessions without a date: {found.undated_sessions:,}. Questions about time need "
            "dates. If the log has them, name their field with --date-field."
        )


def _cost(plan: Plan) -> Iterator[str]:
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
    if plan.paid_calls:
        yield f"Replies that are already paid for and are used where they fit: {plan.paid_calls:,}."
    for model, address in plan.sent_to.items():
        yield f"The text of these conversations will be sent to {model} at {address}."


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
