"""What a reader must know before quoting a figure: labels beside the stamp, and warnings."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ..core.metadata import Metadata
from ..core.spec import Spec
from ..core.wording import some
from ..data.datasets.own.note import generated_label
from ..data.datasets.registry import benchmark_of
from .pricing.prices import price_of, prices_of
from .summary import Standing, entry_name
from .tallies import MAX_FAILED, Adjustment, CallTally, SystemTally, Tally

MOST_QUOTED = 240
# A subset with fewer questions than this shows that a trial runs, and little more.
SMOKE = 100
_SEARCHED = ("matches", "everything")
# A closed-book score this far above chance is more than guessing usually gives.
MEMORISED = 0.2
# What memtrial chose gives way to a server as a matter of course, so these are no warning.
_ORDINARY_CHANGES = {
    "no schema": "refused structured output, so {calls} went without it",
    "no temperature": "refused a temperature of 0, so {calls} went at its default",
    "reasoning cap": "reasons before it answers, so {calls} had the higher {change}",
}


def labels(
    metadata: Metadata, tallies: Sequence[Tally], conversations: int, questions: int
) -> Iterator[str]:
    spec, dataset = metadata.spec, metadata.dataset
    if generated := generated_label(dataset.note):
        yield generated
    if any(tally.runs == 1 for tally in tallies):
        every = all(tally.runs == 1 for tally in tallies)
        yield "directional: one run" + ("" if every else " for some systems")
    # All the questions that rank a trial, such as LoCoMo's answerable ones, are no mere sample.
    roll_ups = {each.name for each in benchmark_of(dataset).headline}
    some_categories = spec.categories and roll_ups.isdisjoint(spec.categories)
    narrowed = conversations < dataset.conversations or spec.questions or some_categories
    if (settling := metadata.settling) and settling.outcome:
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
    if any(tally.extractive for tally in tallies):
        yield "extractive reader: no model answered"
    if any(tally.kept_scores for tally in tallies):
        yield "judge not verified"
    if metadata.replay_of:
        yield "replay of stored answers or contexts"


def warnings(
    metadata: Metadata,
    tallies: Sequence[Tally],
    systems: Mapping[str, SystemTally],
    calls: Sequence[CallTally],
    conversations: int,
) -> Iterator[str]:
    spec = metadata.spec
    if conversations == 1:
        yield "With one conversation, no interval across conversations exists, and no test."
    if metadata.settling and metadata.settling.outcome:
        yield metadata.settling.outcome
    judges = {_model(model.name) for model in spec.judges}
    if spec.reader and _model(spec.reader.name) in judges:
        yield (
            f"The reader and the judge are the same model, {spec.reader.name}, which may favour "
            "its own answers."
        )
    for tally in tallies:
        yield from _about_entry(tally, metadata)
    for label, system in systems.items():
        yield from (f"{label}: {handicap}" for handicap in system.handicaps)
        own = [tally for tally in tallies if tally.system == label]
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
        stores = conversations * own[0].runs
        if whole and not spec.system(label).given and system.attempted < stores:
            yield f"{label}: an ingest record is missing or damaged, so its ingest cost is unknown."
    if cut := sum(tally.prompt_cut for tally in tallies):
        yield (
            f"On {cut:,} rows the provider counted far fewer prompt tokens than were sent: it cut "
            "the prompt. Raise the model's context window."
        )
    if cut := sum(tally.reply_cut for tally in tallies):
        yield (
            f"On {cut:,} rows the reader reached its token cap, and the part that it had written "
            "was scored. Raise its max_tokens."
        )
    if retried := sum(tally.retried for tally in tallies):
        yield f"{retried:,} rows were retried after a system's failure (--retry-failed)."
    for model in sorted({call.model for call in calls if call.dollars is None}):
        if price_of(model, prices_of(metadata, [model])):
            yield f"Some calls to {model} reported no token counts, so their cost is unknown."
        else:
            yield f"The price of {model} is unknown. Set it under prices in the spec."


def without_evidence(metadata: Metadata, tallies: Sequence[Tally]) -> Iterator[str]:
    """For a trial in which no question has evidence."""
    for tally in tallies:
        if tally.retrieved and metadata.spec.system(tally.system).traits.delivers == "evidence":
            yield f"No question names its evidence, so {tally.system} had no context at all."


def memorised(metadata: Metadata, board: Sequence[Standing], chance: float | None) -> Iterator[str]:
    """Whether the reader answers well without any memory."""
    sources = benchmark_of(metadata.dataset).datasets.values()
    is_public = any(isinstance(source.place, str) for source in sources)
    cause = "may have memorised this public dataset" if is_public else "can guess these answers"
    for line in board:
        closed_book = metadata.spec.system(line.system).traits.closed_book
        if closed_book and (line.mean or 0) >= (chance or 0) + MEMORISED:
            yield (
                f"{line.system} scores {line.mean:.3f} without any context, so the reader {cause}. "
                "That much of each system's score says nothing about its memory."
            )


def adjustments(found: Sequence[Adjustment]) -> tuple[list[str], list[str]]:
    """How calls differed from the recorded settings: a warning, and notes among the departures."""
    changes: list[str] = []
    notes: list[str] = []
    for each in found:
        calls = f"{each.calls:,} call{'s' * (each.calls > 1)}"
        if wording := _ORDINARY_CHANGES.get(each.change.rstrip(" 0123456789")):
            notes.append(f"{each.model} {wording.format(calls=calls, change=each.change)}.")
        else:
            changes.append(f"{each.change} ({each.model}, {calls})")
    warning = f"Servers refused the recorded settings, so calls were changed: {some(changes)}."
    return [warning] if changes else [], notes


def _about_entry(tally: Tally, metadata: Metadata) -> Iterator[str]:
    name, system = entry_name(tally), metadata.spec.system(tally.system)
    outcome = " It is shown, unranked." if tally.outage else ""
    if failed := sum(tally.errors.values()):
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(tally.errors.items()))
        again = "" if system.given else " Resume with --retry-failed to ask again."
        example = f" One of the errors: {shortened(tally.an_error)}" if tally.an_error else ""
        yield (
            f"{name} failed on {failed:,} of {tally.rows:,} rows ({kinds}), scored 0."
            f"{outcome}{again}{example}"
        )
    if tally.reader_failed:
        yield (
            f"The reader failed on {tally.reader_failed:,} of the {tally.rows:,} rows of {name}, "
            f"scored 0. Resuming asks again.{outcome}"
        )
    if tally.retrieved and not tally.returned_any and system.traits.delivers in _SEARCHED:
        yield f"{name} returned nothing for every question. Try it with memtrial check."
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


def shortened(text: str) -> str:
    """Without its middle, because the end of an error says where it was raised."""
    half = MOST_QUOTED // 2
    return text if len(text) <= MOST_QUOTED else f"{text[:half]}…{text[-half:]}"


def _model(name: str) -> str:
    """OpenRouter puts the maker before the name."""
    return name.rpartition("/")[2]


def flattered(spec: Spec) -> Iterator[str]:
    """The best of many tries on the same questions owes part of its lead to luck."""
    for label, count in Counter(each.sweep_of for each in spec.systems).items():
        if label and count > 1:
            yield (
                f"{label} was tried with {count} settings on the same questions, so the best of "
                "them is flattered. Before you quote it, run that setting alone on other "
                "conversations."
            )
