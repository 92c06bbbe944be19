"""What a run costs, when an ingest has paid for itself, and which system suits a workload."""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil, floor
from operator import sub
from typing import Literal, NamedTuple

from ..core.spec import Fees, Spec, Workload
from ..core.text import money, some
from .aggregate import Aggregate
from .leaderboard import LARGE_DROP, OVER_QUESTIONS
from .prices import total
from .queries import Tally
from .summary import BreakEven, Candidate, Cost, Pair, Recommendation, Spend, entry_name, level_name

_NOTHING = {"calls": None, "input_tokens": None, "output_tokens": None, "dollars": None}
NOT_METERED = Spend.model_validate(_NOTHING | {"note": "not metered"})
_STATE_FEES = "State a hosted system's fees, or a model's price, in the spec"


def spend(calls: Iterable[Spend], runs: int = 1) -> Spend:
    calls = list(calls)
    sums = {name: _per(total(getattr(c, name) for c in calls), runs) for name in _NOTHING}
    return Spend.model_validate(sums | {"note": "unknown" if None in sums.values() else None})


def cost_of(tally: Tally, facts: Aggregate) -> Cost:
    own = [call for call in facts.calls if call.system == tally.system and not call.waste]
    system, entry = facts.systems[tally.system], facts.spec.system(tally.system)
    given, imported = entry.given, entry.traits.imported

    def stage(name: str, metered: bool) -> Spend:
        made = (c for c in own if c.stage == name and (name == "ingest" or c.key == tally.key))
        return spend(made, tally.runs) if metered else NOT_METERED

    # A rescored trial holds the calls that made its rows. What was imported has none.
    ingest = stage("ingest", system.metered)
    if not imported and system.attempted < facts.conversations * tally.runs:
        ingest = NOT_METERED.model_copy(update={"note": "unknown"})
    retrieve = stage("retrieve", system.metered)
    was_read = not imported or given == "contexts" or any(c.stage == "answer" for c in own)
    reader = stage("answer", was_read)
    stores, questions = system.filled / tally.runs, tally.completed / tally.runs
    query_dollars, correct = total([retrieve.dollars, reader.dollars]), tally.correct / tally.runs
    return Cost(
        system=tally.system,
        budget=tally.budget,
        ingest=ingest,
        retrieve=retrieve,
        reader=reader,
        judge=stage("judge", given != "scores"),
        accuracy=_per(tally.correct, tally.scored),
        ingest_tokens_per_conversation=_per(ingest.tokens, stores),
        ingest_dollars_per_conversation=_per(ingest.dollars, stores),
        query_tokens_per_question=_per(total([retrieve.tokens, reader.tokens]), questions),
        query_dollars_per_question=_per(query_dollars, questions),
        dollars_per_correct=_per(total([ingest.dollars, query_dollars]), correct),
    )


def break_even(
    ingest: float | None, query: float | None, baseline_query: float | None
) -> int | Literal["never", "unknown"]:
    """The least n for which ingest + n * query is no more than n * baseline_query."""
    if ingest is None or query is None or baseline_query is None:
        return "unknown"
    if query > baseline_query or (query == baseline_query and ingest > 0):
        return "never"
    return max(ceil(round(ingest / (baseline_query - query), 9)), 1) if ingest else 1


def break_evens(costs: Sequence[Cost], spec: Spec) -> list[BreakEven]:
    """Each entry that pays to ingest, against the whole history and the free ones at its budget."""
    free = [c for c in costs if c.ingest.calls == 0 and c.query_tokens_per_question]
    return [
        BreakEven(
            system=cost.system,
            budget=cost.budget,
            baseline=baseline.system,
            baseline_budget=baseline.budget,
            by_tokens=break_even(
                cost.ingest_tokens_per_conversation,
                cost.query_tokens_per_question,
                baseline.query_tokens_per_question,
            ),
            by_dollars_per_correct=_by_dollars(cost, baseline),
        )
        for cost in costs
        if cost.ingest.calls
        for baseline in free
        if (traits := spec.system(baseline.system).traits).practical
        and (traits.delivers == "everything" or baseline.budget == cost.budget)
    ]


def _by_dollars(cost: Cost, baseline: Cost) -> int | Literal["never", "unknown"]:
    if cost.accuracy == 0:
        return "never"
    if baseline.accuracy == 0 and cost.accuracy:
        return 1
    return break_even(
        _per(cost.ingest_dollars_per_conversation, cost.accuracy),
        _per(cost.query_dollars_per_question, cost.accuracy),
        _per(baseline.query_dollars_per_question, baseline.accuracy),
    )


def _per(amount: float | None, count: float | None) -> float | None:
    return amount / count if amount is not None and count else None


class _Rates(NamedTuple):
    """Dollars for a month, for ingesting a conversation, and for answering a question."""

    month: float
    conversation: float
    question: float

    def monthly(self, conversations: float, questions: float) -> float:
        return self.month + conversations * (self.conversation + questions * self.question)


def recommend(trial: Aggregate, load: Workload) -> Recommendation:
    """Of several lengths, it goes by the first that reaches the workload's, or else the longest."""
    if trial.failed_gates:
        reason = f"{trial.verdict} {trial.failed_gates[0].detail}"
        return Recommendation(workload=load, reason=reason)
    if not (parts := trial.unbatched.by_length):
        return _choose(trial.unbatched, load)
    if not (long_enough := [n for n in parts if n >= (load.length or max(parts))]):
        reason = f"Could not tell: the longest history measured has {max(parts):,} tokens."
        return Recommendation(workload=load, reason=reason)
    advice = _choose(parts[long_enough[0]], load)
    note = f"The scores, times and dollars are those of histories of {long_enough[0]:,} tokens."
    note += "" if load.length else " Give yours with --length."
    return advice.model_copy(update={"notes": [note, *advice.notes]})


def _choose(trial: Aggregate, load: Workload) -> Recommendation:
    """The cheapest entry within the limits that is not shown to be worse than the best."""
    tallies = {tally.key: tally for tally in trial.tallies}
    rates = {key: _rates(tally, trial) for key, tally in tallies.items()}
    ranked = [line for line in trial.ranking[0] if line.rank]
    candidates = [_candidate(tallies[s.key], s.mean, rates[s.key], load) for s in ranked]

    def undecided(reason: str) -> Recommendation:
        return Recommendation(workload=load, reason=reason, candidates=candidates)

    if not (eligible := [each for each in candidates if not each.excluded]):
        return undecided(_none_fits(candidates) if ranked else trial.verdict)
    best = max(eligible, key=lambda each: each.score)
    others = [e.key for e in eligible if e is not best and trial.sample.difference(best.key, e.key)]
    pairs = dict(zip(others, trial.sample.test((best.key, key) for key in others), strict=True))
    candidates = [_against(best, each, pairs.get(each.key)) for each in candidates]
    contenders = [each for each in candidates if not each.excluded]
    priced = [each for each in contenders if each.monthly_dollars is not None]
    if not priced and contenders[1:]:
        tied = f"{some([entry_name(each) for each in contenders])} can't be told apart"
        return undecided(f"{tied}, and their costs are unknown. {_STATE_FEES}.")
    choice = min(priced or contenders, key=lambda each: (each.monthly_dollars or 0, -each.score))
    gap = best.score - choice.score
    if gap >= LARGE_DROP or (gap and choice.ci_low is None):
        return undecided(
            f"Could not tell: {entry_name(choice)} costs less than {entry_name(best)} and scores "
            f"{gap:.3f} less, but the trial is too small to test that. Run it on more "
            "conversations: at least six, and better twenty or more."
        )
    scope = f" {OVER_QUESTIONS}" * any(pair.over_questions for pair in pairs.values())
    rivals = {entry_name(e): r for e in priced if e is not choice and (r := rates[e.key])}
    flip = _flip(own, rivals, load) if (own := rates[choice.key]) else "its cost is unknown"
    return Recommendation(
        workload=load,
        choice=choice.system,
        budget=choice.budget,
        reason=f"{_why(choice, best, contenders)} {_risk(choice, trial)}; {flip}.{scope}",
        candidates=candidates,
        notes=_notes(trial, choice, candidates),
    )


def _rates(tally: Tally, trial: Aggregate) -> _Rates | None:
    """Stated fees come on top of what was metered, and stand in for what was not."""
    cost, fees = cost_of(tally, trial), trial.spec.fees.get(tally.system)
    ingest, query = cost.ingest_dollars_per_conversation, cost.query_dollars_per_question
    if fees and cost.ingest.note == "not metered" and cost.reader.dollars is not None:
        ingest, query = 0, cost.reader.dollars / trial.questions
    if ingest is None or query is None:
        return None
    fees = fees or Fees()
    return _Rates(fees.per_month, ingest + fees.per_conversation, query + fees.per_question)


def _candidate(tally: Tally, mean: float | None, rates: _Rates | None, load: Workload) -> Candidate:
    seconds = tally.retrieve_p95
    dollars = rates.monthly(load.conversations, load.questions) if rates else None
    limits = ("latency", seconds, load.max_latency), ("monthly cost", dollars, load.max_monthly)
    broken = (
        f"its {name} is {'unknown' if value is None else 'over the limit'}"
        for name, value, limit in limits
        if limit is not None and (value is None or value > limit)
    )
    excluded = next(broken, None)
    return Candidate(**dict(tally), score=mean, monthly_dollars=dollars, excluded=excluded)


def _against(best: Candidate, candidate: Candidate, pair: Pair | None) -> Candidate:
    """With its paired difference from the best, if it was tested."""
    if pair is None:
        return candidate
    figures = pair.model_dump(include={"difference", "ci_low", "ci_high"})
    worse = f"it is worse than {entry_name(best)}" if pair.significant else None
    return candidate.model_copy(update=figures | {"excluded": worse})


def _none_fits(candidates: Sequence[Candidate]) -> str:
    why = some([f"{entry_name(each)}: {each.excluded}" for each in candidates])
    needs = [
        f"--max-latency {ceil(each.retrieve_p95 * 1000) / 1000:g} and --max-monthly "
        f"{ceil(each.monthly_dollars):d} would admit {entry_name(each)}"
        for each in sorted(candidates, key=lambda each: each.monthly_dollars or 0)
        if each.retrieve_p95 is not None and each.monthly_dollars is not None
    ]
    return f"No ranked system meets the limits ({why}). {needs[0] if needs else _STATE_FEES}."


def _why(choice: Candidate, best: Candidate, contenders: Sequence[Candidate]) -> str:
    name, dollars = entry_name(choice), choice.monthly_dollars
    price = "at a cost that is unknown" if dollars is None else f"at about {money(dollars)} a month"
    others = [each for each in contenders if each is not choice]
    if choice.score < best.score:
        scores = f"{choice.score:.3f} against {best.score:.3f}"
        return (
            f"Take {name}: {price}, it is the cheapest within your limits that is not shown to be "
            f"worse than the best, {entry_name(best)} ({scores})."
        )
    tied = some([entry_name(each) for each in others if each.score == best.score])
    lead = f"ties with {tied} for the best score" if tied else "scores highest"
    rest = "no other is known to cost less" if others else "no other is as good"
    return f"Take {name}: {price}, it {lead} within your limits ({best.score:.3f}), and {rest}."


def _risk(choice: Candidate, trial: Aggregate) -> str:
    if choice.ci_low is None or choice.ci_high is None:
        return f"It gives up no measured {trial.headline.title}"
    return (
        f"It may give up as much as {max(-choice.ci_low, 0):z.3f} of {trial.headline.title} "
        f"({level_name(1 - trial.alpha)} interval {choice.ci_low:+z.3f} to {choice.ci_high:+z.3f})"
    )


def _flip(own: _Rates, rivals: dict[str, _Rates], load: Workload) -> str:
    """The nearest volume at which a rival that is as good becomes cheaper, or the limit binds."""
    n, q, flips = load.conversations, load.questions, []
    for name, rival in rivals.items():
        extra = _Rates(*map(sub, rival, own))
        lines = (
            (q, "questions a conversation", extra.monthly(n, 0), n * extra.question),
            (n, "conversations a month", extra.month, extra.conversation + q * extra.question),
        )
        for now, unit, start, slope in lines:
            # The rival costs start + slope * volume more.
            if slope and (even := round(-start / slope, 9)) > (1 if slope > 0 else 0):
                at = f"from {floor(even) + 1:,}" if slope < 0 else f"up to {ceil(even) - 1:,}"
                flips.append((max(even / now, now / even), f"{name} would be cheaper {at} {unit}"))
    if load.max_monthly is not None and (each := own.conversation + q * own.question):
        most = floor((load.max_monthly - own.month) / each)
        flips.append((most / n, f"it would pass your limit above {most:,} conversations a month"))
    return min(flips)[1] if flips else "no change in volume would flip the choice"


def _notes(trial: Aggregate, choice: Candidate, candidates: Sequence[Candidate]) -> Iterator[str]:
    unpriced = [
        entry_name(each)
        for each in candidates
        if each.monthly_dollars is None and "worse" not in (each.excluded or "")
    ]
    if unpriced:
        yield f"An unknown cost is never the cheapest: {some(unpriced)}. {_STATE_FEES}."
    margin = trial.spec.margin
    if choice.ci_low is not None and choice.ci_high is not None and -choice.ci_low > margin:
        times = ((choice.ci_high - choice.ci_low) / 2 / margin) ** 2
        if times > 1:
            yield (
                f"About {ceil(times * trial.conversations):,} conversations, instead of "
                f"{trial.conversations:,}, would measure that difference to within {margin:g}."
            )
    if not trial.spec.reader:
        yield "No model answered in this trial, so the dollars leave out a reader's calls."
    yield "The dollars hold for conversations of this trial's length, without your own servers."
