"""Warnings about results that pass every gate and still may not measure memory."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from ..core.spec import Spec, SystemSpec
from .summary import entry_name
from .tallies import History, SystemTally, Tally

# Shares of a budget, and of a system's memories, that are next to nothing.
TINY_FILL = 0.05
FEW_MEMORIES = 0.1


def warnings(
    spec: Spec,
    tallies: Sequence[Tally],
    systems: Mapping[str, SystemTally],
    histories: Sequence[History],
) -> Iterator[str]:
    """`histories` is empty for a folder that did not record their sizes."""
    searching = [system for system in spec.systems if system.traits.takes_budget]
    yield from _about_budgets(spec, searching, histories)
    for system in searching:
        yield from _about_top_k(system, systems[system.label], histories)
        yield from _about_memories(systems[system.label])
    for tally in tallies:
        if count := tally.errors_as_answers:
            yield (
                f"{entry_name(tally)}: {count:,} of {tally.rows:,} answers look like error "
                "messages, and were scored as answers. Its figure understates what it remembers."
            )
        system = spec.system(tally.system)
        if system in searching and histories and tally.returned_any:
            yield from _about_size(tally, system, histories)


def _about_budgets(
    spec: Spec, searching: Sequence[SystemSpec], histories: Sequence[History]
) -> Iterator[str]:
    for budget in (each for each in spec.budgets if each != "vendor"):
        held = sum(
            history.tokens <= budget
            and any(not system.top_k or system.top_k >= history.turns for system in searching)
            for history in histories
        )
        if held:
            yield (
                f"The budget of {budget:,} tokens holds the whole history {_of(held, histories)}, "
                "so a system can return everything and its search is not tested. Lower the budget."
            )


def _about_top_k(
    system: SystemSpec, tally: SystemTally, histories: Sequence[History]
) -> Iterator[str]:
    if not (k := system.top_k):
        return
    if held := sum(history.turns <= k for history in histories):
        yield (
            f"{system.label}: top_k {k:,} holds the whole history {_of(held, histories)}, so it "
            "leaves no turn out. Lower it."
        )
    if tally.over_top_k:
        yield (
            f"{system.label} ignores top_k: {tally.over_top_k:,} searches returned more than "
            f"{k:,} memories. memtrial kept the first {k:,}."
        )


def _about_memories(tally: SystemTally) -> Iterator[str]:
    name = tally.system
    if tally.leaks:
        yield (
            f"{name} returned another conversation's turns in {tally.leaks:,} searches: its stores "
            "leak into each other. It is shown, unranked. Try it with memtrial check."
        )
    if tally.dated < FEW_MEMORIES * tally.datable:
        yield (
            f"{name} returned no dates on {tally.datable - tally.dated:,} of {tally.datable:,} "
            "memories, although the conversations are dated, so the reader cannot tell when "
            "things happened. Set Memory.date."
        )
    if tally.dated_today > FEW_MEMORIES * tally.datable:
        yield (
            f"{name} put today's date, the day of the trial, on {tally.dated_today:,} of "
            f"{tally.datable:,} memories, which misleads the reader. Give the store each chat "
            "session's own date."
        )


def _about_size(tally: Tally, system: SystemSpec, histories: Sequence[History]) -> Iterator[str]:
    name, k = entry_name(tally), system.top_k
    tokens, returned = tally.mean_tokens or 0, tally.most_returned or 0
    history = fmean(each.tokens for each in histories)
    if not tally.budget and not k and tokens >= int(history):
        yield f"{name} returned as much as the whole history, so its search is not tested."
    if tokens >= history / 2 or (k and returned >= k):
        return
    if tally.budget and tokens < TINY_FILL * tally.budget:
        yield (
            f"{name} filled only {tokens:,.0f} of the {tally.budget:,} tokens of its budget on "
            "average. Check that it returns whole memories, and as many as Query.limit asks for."
        )
    if k and tally.retrieved > 1 and tally.fewest_returned == returned:
        yield (
            f"{name} may ignore top_k: it was asked for {k:,} memories and returned {returned:,} "
            "every time."
        )


def _of(count: int, histories: Sequence[History]) -> str:
    return f"in {count:,} of {len(histories):,} conversations"
