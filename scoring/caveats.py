"""What a reader must know before quoting a figure: labels beside the stamp, and warnings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf
from statistics import fmean

from ..core.remedy import AskAgain, Command, Message, Option
from ..core.spec import Spec
from ..core.text import plural, some
from ..data.datasets.own_format import generated_label
from .aggregate import Aggregate
from .prices import price_of, prices_of
from .queries import MAX_FAILED, SystemTally, Tally, named
from .summary import Standing, entry_name

MOST_QUOTED = 240
# A subset with fewer questions than this shows that a trial runs, and little more.
SMOKE = 100
_CHECK_READER = "Check that the reader can call tools."
_SEARCHED = ("matches", "everything")
# A closed-book score this far above chance is more than guessing usually gives.
MEMORISED = 0.2
# Shares of a budget, and of a system's memories, that are next to nothing.
TINY_FILL = 0.05
FEW_MEMORIES = 0.1
# What memtrial chose gives way to a server as a matter of course, so these are no warning.
_ORDINARY_CHANGES = {
    "no schema": "refused structured output, so {calls} went without it",
    "no temperature": "refused a temperature of 0, so {calls} went at its default",
    "reasoning cap": "reasons or writes at length, so {calls} had the higher {change}",
}


def failures(trial: Aggregate) -> str | None:
    """The systems' own zeros in a phrase, for the stamp's line."""
    failed = [
        f"{entry_name(tally)} failed on {tally.failed:,} of {tally.rows:,} rows"
        + (" and is unranked" if tally.outage else "")
        for tally in trial.tallies
        if tally.failed
    ]
    hint = Message(", scored 0 (see ", Option("--retry-failed"), ")")
    return some(failed) + hint if failed else None


def labels(trial: Aggregate) -> Iterator[str]:
    """Short qualifiers for beside the stamp."""
    metadata, tallies = trial.metadata, trial.tallies
    spec, dataset = metadata.spec, metadata.dataset
    conversations, questions = trial.conversations, trial.questions
    if failed := failures(trial):
        yield failed
    if spec.set_aside:
        yield f"{plural(len(spec.set_aside), 'question')} set aside"
    if fallback := trial.irregular["fallback"]:
        yield f"{plural(len(fallback), 'row')} judged by a fallback judge"
    if by_user := trial.irregular["own"]:
        yield f"{plural(len(by_user), 'row')} judged by the user"
    if generated := generated_label(dataset.note):
        yield generated
    if any(tally.runs == 1 for tally in tallies):
        every = all(tally.runs == 1 for tally in tallies)
        yield "directional: one run" + ("" if every else " for some systems")
    # All the questions that rank a trial, such as LoCoMo's answerable ones, are no mere sample.
    roll_ups = {each.name for each in trial.benchmark.headline}
    some_categories = spec.categories and roll_ups.isdisjoint(spec.categories)
    narrowed = conversations < dataset.conversations or spec.questions or some_categories
    if (settling := metadata.settling) and (settling.outcome or conversations < settling.looks[-1]):
        yield f"until settled: {conversations:,} of {settling.looks[-1]:,} conversations"
    elif narrowed and questions < dataset.questions:
        size = "smoke" if questions < SMOKE else "subset"
        yield f"{size}: {questions:,} of {dataset.questions:,} questions"
    if "vendor" in spec.budgets:
        yield "vendor budgets: not an equal-cost comparison"
    if any(system.traits.imported for system in spec.systems):
        yield "imported: no budget enforced"
    if own := [system.label for system in spec.systems if system.own_reader]:
        yield f"own reader, no budget: {some(own)}"
    if agents := [system.label for system in spec.systems if spec.tool_calls_of(system)]:
        yield f"up to {plural(spec.max_tool_calls, 'tool call')}: {some(agents)}"
    if any(tally.extractive for tally in tallies):
        yield "extractive reader: no model answered"
    if any(tally.kept_scores for tally in tallies):
        yield "judge not verified"
    if metadata.replay_of:
        yield "replay of stored answers or contexts"


def warnings(trial: Aggregate, board: Sequence[Standing], chance: float | None) -> Iterator[str]:
    """The warnings, in the order to show them. `board` is empty if no figures are shown."""
    yield from _about_the_design(trial)
    for tally in trial.tallies:
        yield from _about_entry(tally, trial.spec)
    for system in trial.spec.systems:
        yield from _about_system(trial, system.label, trial.systems[system.label])
    yield from _about_calls(trial)
    yield from _about_searches(trial)
    yield from _about_reader(trial, board, chance)
    yield from _finished_otherwise(trial)


def departures(trial: Aggregate) -> Iterator[str]:
    """The ordinary ways in which calls differed from the recorded settings."""
    for each in trial.query("adjustments"):
        if wording := _ORDINARY_CHANGES.get(each["kind"]):
            calls = plural(each["calls"], "call")
            yield f"{each['model']} {wording.format(calls=calls, change=each['change'])}."


def _about_the_design(trial: Aggregate) -> Iterator[str]:
    metadata, spec = trial.metadata, trial.spec
    if trial.conversations == 1:
        yield "With one conversation, no interval across conversations exists."
    if metadata.former:
        yield Message(
            "An earlier release's rules scored this trial, and they took some wrong answers and "
            "error messages for answers. For today's, use ",
            *(Command("rescore", "DIR"), " with ", Option("-o"), " NEW."),
        )
    if settling := metadata.settling:
        yield settling.outcome or "The ranking is not known to be settled. Resume to look again."
    # OpenRouter puts the maker before a model's name.
    judges = {model.name.rpartition("/")[2] for model in spec.judges}
    if spec.reader and spec.reader.name.rpartition("/")[2] in judges:
        yield (
            f"The reader and the judge are the same model, {spec.reader.name}, which may "
            "favour its own answers."
        )
    for label, count in Counter(each.sweep_of for each in spec.systems).items():
        if label and count > 1:
            yield (
                f"{label} was tried with {count} settings on the same questions, so the best of "
                "them is flattered. Before you quote it, run that setting alone on other "
                "conversations."
            )
    if upgrades := {
        f"{name} {version} (at first {metadata.packages[name]})"
        for attempt in metadata.attempts
        for name, version in attempt.packages.items()
        if metadata.packages.get(name, version) != version
    }:
        yield f"The trial was resumed with other software: {', '.join(sorted(upgrades))}."


def _about_system(trial: Aggregate, label: str, system: SystemTally) -> Iterator[str]:
    yield from (f"{label}: {handicap}" for handicap in system.handicaps)
    own = [tally for tally in trial.tallies if tally.system == label]
    # Paraphrases without sources can't be recognised, even by a search for their own turn.
    untraced = any(tally.session_unknown > MAX_FAILED * tally.rows for tally in own)
    if (missed := system.writes_missed) and not (system.rewrites and untraced):
        yield (
            f"{label} may have lost writes: {len(missed):,} of {system.writes_sampled:,} "
            "sampled turns could not be recalled by their own text after the ingest "
            f"({some(list(dict.fromkeys(missed)))}). Check it with memtrial rank."
        )
    if system.rewrites and not system.leaks:
        yield f"{label} rewrites text, so its evidence recall and its blame are estimates."
    if system.undropped:
        yield (
            f"{label} could not drop {system.undropped:,} of its stores, which may still hold "
            "the conversations. Run memtrial clean on this folder. One of the errors: "
            f"{shortened(system.a_drop_error or '')}"
        )
    whole = all(tally.completed == tally.rows for tally in own)
    stores = trial.conversations * own[0].runs
    given = trial.spec.system(label).given
    if whole and not given and system.attempted < stores:
        yield f"{label}: an ingest record is missing or damaged, so its ingest cost is unknown."


def _about_calls(trial: Aggregate) -> Iterator[str]:
    if cut := sum(tally.prompt_cut for tally in trial.tallies):
        yield (
            f"On {cut:,} rows the provider counted far fewer prompt tokens than were sent: it "
            "cut the prompt. Raise the model's context window."
        )
    if cut := sum(tally.reply_cut for tally in trial.tallies):
        yield (
            f"On {cut:,} rows the reader reached its token cap, and the part that it had "
            "written was scored. Raise its max_tokens."
        )
    if retried := sum(tally.retried for tally in trial.tallies):
        flag = Option("--retry-failed")
        yield Message(f"{retried:,} rows were retried after a system's failure (", flag, ").")
    for model in sorted({call.model for call in trial.calls if call.dollars is None}):
        if price_of(model, prices_of(trial.metadata)):
            yield f"Some calls to {model} reported no token counts, so their cost is unknown."
        else:
            yield f"The price of {model} is unknown. Set it under prices in the spec."
    if changes := [
        f"{each['change']} ({each['model']}, {plural(each['calls'], 'call')})"
        for each in trial.query("adjustments")
        if each["kind"] not in _ORDINARY_CHANGES
    ]:
        yield f"Servers refused the recorded settings, so calls were changed: {some(changes)}."


def _about_searches(trial: Aggregate) -> Iterator[str]:
    """Results that pass every gate and still may not measure memory."""
    # The tokens and turns of each conversation, if the folder has recorded them.
    spec, histories = trial.spec, trial.query("histories")
    searching = [system for system in spec.systems if system.traits.takes_budget]
    of_all = f"of {len(histories):,} conversations"
    most_turns = max((system.top_k or inf for system in searching), default=0)
    for budget in (each for each in spec.budgets if each != "vendor"):
        if held := sum(h["tokens"] <= budget and h["turns"] <= most_turns for h in histories):
            yield (
                f"The budget of {budget:,} tokens holds the whole history in {held:,} {of_all}, "
                "so a system can return everything and its search is not tested. Lower the budget."
            )
    for system in searching:
        if held := sum(each["turns"] <= (system.top_k or 0) for each in histories):
            yield (
                f"{system.label}: top_k {system.top_k:,} holds the whole history in {held:,} "
                f"{of_all}, so it leaves no turn out. Lower it."
            )
        yield from _about_memories(trial.systems[system.label], system.top_k)
    has_evidence = any(metric.startswith("evidence") for _, metric, _ in trial.scores)
    for tally in (each for each in trial.tallies if each.retrieved):
        system = spec.system(tally.system)
        if system.traits.delivers == "evidence" and not has_evidence:
            yield f"No question names its evidence, so {system.label} had no context at all."
        elif system in searching and histories and not spec.tool_calls_of(system):
            yield from _about_size(tally, system.top_k, fmean(each["tokens"] for each in histories))


def _finished_otherwise(trial: Aggregate) -> Iterator[str]:
    """The rows that were set aside, or judged by someone other than the trial's judge."""
    if aside := trial.spec.set_aside:
        yield f"Set aside for every system: {plural(len(aside), 'question')} ({some(aside)})."
    fallback = trial.irregular["fallback"]
    for judge in dict.fromkeys(row.judge for row in fallback):
        rows = [row for row in fallback if row.judge == judge]
        yield f"The fallback judge {judge} judged {plural(len(rows), 'row')}: {named(rows)}."
    if own := trial.irregular["own"]:
        yield f"The user's own verdict stands for {plural(len(own), 'row')}: {named(own)}."


def _about_entry(tally: Tally, spec: Spec) -> Iterator[str]:
    name, system = entry_name(tally), spec.system(tally.system)
    outcome = " It is shown, unranked." if tally.outage else ""
    if failed := tally.failed:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(tally.errors.items()))
        again = "" if system.given else Message(" ", AskAgain())
        example = f" One of the errors: {shortened(tally.an_error)}" if tally.an_error else ""
        what = f"{name} failed on {failed:,} of {tally.rows:,} rows ({kinds}), scored 0."
        yield Message(what, outcome, again, example)
    if tally.reader_failed:
        yield (
            f"The reader failed on {tally.reader_failed:,} of the {tally.rows:,} rows of {name}, "
            f"scored 0. Resuming asks again.{outcome}"
        )
    if tally.retrieved and not tally.returned_any and system.traits.delivers in _SEARCHED:
        advice = _CHECK_READER if spec.tool_calls_of(system) else "Try it with memtrial check."
        yield f"{name} returned nothing for every question. {advice}"
    if tally.evidence_unknown:
        yield (
            f"{name}: evidence recall and blame are unknown on {tally.evidence_unknown:,} of "
            f"{tally.rows:,} rows, where word overlap cannot follow its paraphrases. They count as "
            "0 up to 5% of a figure's rows; beyond that the figure is unknown. Name each memory's "
            "turns in source_ids."
        )
    if tally.kept_scores:
        yield f"{name} keeps the scores that it was imported with: judge not verified."
    if tally.repeated_runs and system.traits.imported and system.given != "contexts":
        yield (
            f"The runs of {name} repeat the same answers, so their spread shows the judge's "
            "variation only."
        )


def _about_memories(tally: SystemTally, k: int | None) -> Iterator[str]:
    name = tally.system
    if k and tally.over_top_k:
        yield (
            f"{name} ignores top_k: {tally.over_top_k:,} searches returned more than {k:,} "
            f"memories. memtrial kept the first {k:,}."
        )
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


def _about_size(tally: Tally, k: int | None, history: float) -> Iterator[str]:
    """`k` is the system's top_k, and `history` the tokens of an average conversation."""
    name = entry_name(tally)
    tokens, returned = tally.mean_tokens or 0, tally.most_returned or 0
    if not tally.budget and not k and tokens >= int(history):
        yield f"{name} returned as much as the whole history, so its search is not tested."
    if not tally.returned_any or tokens >= history / 2 or (k and returned >= k):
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


def _about_reader(
    trial: Aggregate, board: Sequence[Standing], chance: float | None
) -> Iterator[str]:
    """Where the reader's answers say little about memory."""
    if trial.extractive and trial.unanswerable:
        yield (
            "The extractive reader never declines, so its score on adversarial or "
            "unanswerable questions is meaningless."
        )
    # Only a published benchmark has a credit.
    is_public = bool(trial.benchmark.note)
    cause = "may have memorised this public dataset" if is_public else "can guess these answers"
    for line in board:
        closed_book = trial.spec.system(line.system).traits.closed_book
        if closed_book and (line.mean or 0) >= (chance or 0) + MEMORISED:
            yield (
                f"{line.system} scores {line.mean:.3f} without any context, so the reader {cause}. "
                "That much of each system's score says nothing about its memory."
            )


def shortened(text: str) -> str:
    """A long text without its middle, because the end of an error says where it was raised."""
    half = MOST_QUOTED // 2
    return text if len(text) <= MOST_QUOTED else f"{text[:half]}…{text[-half:]}"
