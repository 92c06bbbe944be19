"""`--from`: beginning a trial from earlier ones.

This decides the new trial's spec and questions, and which systems are still those that made the
earlier rows. `derive` then makes the folder, and from there on the request is only a resume.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

from ...core.conditions import FORMAT, SCORING_RULES, SELECTION, TOKEN_COUNT
from ...core.context import ENCODING
from ...core.errors import InputError, log, suggest
from ...core.metadata import FORMAT_VERSION, CarriedFrom
from ...core.remedy import Message, Option
from ...core.spec import Spec, SystemSpec
from ...data.datasets import open_dataset
from ...data.datasets.benchmark import benchmark_of
from ...scoring.protocols.protocol import load_protocol
from ..attempt.adapter import load_adapter
from ..folder.folder import Folder
from .derive import EarlierTrial, Holders, carry_over, changed_spec, inherit
from .entries import as_recorded, fill_in_entries
from .provenance import new_metadata, protocol_info, record_models
from .request import Request
from .resolve import Resolved, is_dataset_edited, overrides, require_scored_alike, require_unedited
from .selection import arranged, select


@contextmanager
def begun_from(request: Request, path: Path) -> Iterator[Request]:
    """Begin the trial in `path` from the request's sources, and give the request that resumes it.

    If no attempt then begins, as when a key is missing, the folder is left as it was found.
    """
    if not request.sources:
        yield request
        return
    unique = {each.resolve(): each for each in request.sources}
    folder, sources = Folder(path), [_open(each, path) for each in unique.values()]
    with request.loader, ExitStack() as stack:
        if not folder.is_trial():
            stack.enter_context(_new_folder(sources, request, folder))
        metadata = folder.metadata()
        advice = Message("Choose a new folder with ", Option("-o"), ".")
        if [each.trial for each in metadata.carried_from] != [s.metadata.id for s in sources]:
            raise InputError(f"{path} holds another trial. ", advice)
        for label in request.redo:
            if any(label in each.systems for each in metadata.carried_from):
                raise InputError(f"{path} has already carried {label} over. ", advice)
        if not request.whole:
            names = {each.name for each in request.systems}
            meant = _meant(request, metadata.spec.systems)
            systems = tuple(each for each in meant if each.name in names)
            request = replace(request, spec=request.spec.model_copy(update={"systems": systems}))
        yield replace(request, sources=(), redo=())


def _open(source: Path, new: Path) -> EarlierTrial:
    trial = EarlierTrial(source)
    if new.resolve().is_relative_to(source.resolve()):
        raise InputError(
            *(Option("--from"), f" never writes to {source}. Choose a folder outside it with "),
            *(Option("-o"), ", or leave ", Option("--from"), " out to resume it."),
        )
    if trial.folder.batches():
        raise InputError(
            f"{source} waits for a batch, whose calls would be paid for again. ",
            trial.metadata.how_to_finish(source),
        )
    return trial


@contextmanager
def _new_folder(sources: list[EarlierTrial], request: Request, folder: Folder) -> Iterator[None]:
    """The copy is made aside, so that a crash in the middle leaves no half of a trial."""
    folder.check_vacant()
    _require_comparable(sources, request)
    trial = _new_trial(sources, request, folder)
    holders = _hold_what_is_unchanged(trial, sources, request)
    made, is_new = list[Path](), not folder.path.exists()
    try:
        with folder.lock(), TemporaryDirectory(prefix=".carrying-", dir=folder.path) as aside:
            folder.check_vacant()
            carry_over(replace(trial, folder=Folder(Path(aside))), sources, holders)
            for each in sorted(Path(aside).iterdir(), key=lambda each: each.name == "trial.json"):
                made.append(each.rename(folder.path / each.name))
        yield
    finally:
        if not (folder.is_trial() and folder.metadata().attempts):
            for each in reversed(made):
                shutil.rmtree(each) if each.is_dir() else each.unlink()
            if is_new and [each.name for each in folder.path.glob("*")] == [".lock"]:
                shutil.rmtree(folder.path)


def _require_comparable(sources: Sequence[EarlierTrial], request: Request) -> None:
    """Trials may differ only in what the request settles."""
    # The selection is compared by the questions that it gave, and the rest is made anew.
    ignored = (*SELECTION, "margin", FORMAT, TOKEN_COUNT, SCORING_RULES)
    lines = {
        each.name: f"\n  {each.name}: {each.before} in {one}, {each.after} in {other}"
        for one, other in combinations(sources, 2)
        for each in one.conditions.differences(other.conditions)
        if each.applies and not each.system and each.name not in ignored
        if not any(map(request.sets, each.before.keys))
    }
    advice = "Give the option that they differ in, and what does not match it is done again."
    if lines.keys() == {"selected questions"} and all(s.spec.until_settled for s in sources):
        advice = "Each stopped where its own ranking was settled. To measure each system as far "
        advice += Message("as one ranking needs, add ", Option("--until-settled"), ".")
    if lines:
        found = f"These trials are not comparable:{''.join(lines.values())}\n"
        raise InputError(found, advice, " memtrial plan says what that costs.")


def _new_trial(sources: Sequence[EarlierTrial], request: Request, folder: Folder) -> Resolved:
    """The dataset is read only if the questions may not be those of the first source."""
    spec, first = _merged_spec(sources, request), sources[0].metadata
    if request.sets("dataset"):
        is_same = open_dataset(spec.dataset).sha256 == first.dataset.sha256
    else:
        for source in sources if sources[1:] else ():
            require_unedited(source.folder, source.metadata)
        is_same = len(sources) > 1 or not is_dataset_edited(first)
    # An older release may have read the same files differently.
    made = {(each.metadata.begun_in_format, each.metadata.token_count) for each in sources}
    is_read_alike = is_same and made == {(FORMAT_VERSION, ENCODING)}
    dataset = None if is_read_alike else open_dataset(spec.dataset)
    protocol = load_protocol(spec, dataset.benchmark if dataset else benchmark_of(first.dataset))
    metadata = new_metadata("benchmark", spec, first.dataset, protocol_info(protocol))
    if dataset or sources[0].differences(metadata) & {*SELECTION, "protocol"}:
        dataset = dataset or open_dataset(spec.dataset)
        metadata.dataset, rows, _ = select(dataset, spec, protocol.counts)
        return Resolved(folder, metadata, arranged(rows, metadata))
    metadata.groups, metadata.settling = first.groups, first.settling
    return Resolved(folder, metadata, sources[0].questions)


def _merged_spec(sources: Sequence[EarlierTrial], request: Request) -> Spec:
    """Each key comes from the request, or else from the first source that it matters to."""
    fields = dict(sources[0].spec)
    for source in reversed(sources):
        named = source.conditions.named
        keys = named.keys() & {"reader", "budgets", "runs", "fallback_judge"}
        fields |= {key: getattr(source.spec, key) for key in keys if named[key].applies}
        fields |= {key: fields[key] | getattr(source.spec, key) for key in ("prices", "fees")}
    fields["set_aside"] = tuple(dict.fromkeys(id for each in sources for id in each.spec.set_aside))
    caps = (each.spec.max_cost for each in sources if each.spec.max_cost is not None)
    fields["max_cost"] = min(caps, default=None)
    systems = _chosen_entries(sources, request)
    labels = [each.label for each in systems]
    for label in sorted(set(request.redo) - set(labels)):
        hint = suggest(label, labels)
        raise InputError(Option("--redo"), f': no system is labelled "{label}".{hint}')
    require_scored_alike(systems)
    fields["fees"] = {label: fees for label, fees in fields["fees"].items() if label in labels}
    old = sources[0].spec.model_copy(update=fields)
    return changed_spec(sources[0].metadata, old, overrides(old, request) | {"systems": systems})


def _chosen_entries(sources: Sequence[EarlierTrial], request: Request) -> tuple[SystemSpec, ...]:
    """The request's systems, or else the sources', with what was left open in them open again.

    A request that names only the user's own adapters among them does so to allow their code to
    run, and so keeps the others.
    """
    held: dict[str, SystemSpec] = {}
    for source in sources:
        for entry in source.spec.systems:
            left_open = dict.fromkeys(map(str, source.metadata.recommended.get(entry.label, ())))
            held.setdefault(entry.label, entry.model_copy(update=left_open))
    if request.whole:
        return request.systems
    chosen = _meant(request, list(held.values()))
    if all(each.name in request.loader.named and each.label in held for each in chosen):
        return tuple((held | {each.label: each for each in chosen}).values())
    return chosen


def _meant(request: Request, held: Sequence[SystemSpec]) -> tuple[SystemSpec, ...]:
    """The request's entries. A bare name stands for those `held` with that adapter or label."""
    meant: list[SystemSpec] = []
    for asked in request.systems:
        name, bare = asked.name, held if asked.model_fields_set == {"name"} else ()
        same = [each for each in bare if each.name == name]
        moved = [each for each in bare if Path(each.name).name == Path(name).name]
        renamed = [each.model_copy(update={"name": name}) for each in same or moved]
        meant += renamed or [each for each in bare if each.label == name] or [asked]
    return tuple({each.label: each for each in meant}.values())


def _hold_what_is_unchanged(
    trial: Resolved, sources: Sequence[EarlierTrial], request: Request
) -> Holders:
    """Find whose rows each source can give, and complete the trial's metadata with that."""
    metadata, holders, systems = trial.metadata, Holders(), []
    for entry in metadata.spec.systems:
        own = [each for each in sources if entry.label in each.systems]
        own = [each for each in own if "dataset" not in each.differences(metadata)]
        _require_one_meaning(entry.label, own)
        if own := [each for each in own if _holds(entry, each, request, len(sources) > 1)]:
            holders[entry.label] = own
        # A system that was replayed is run again if its rows do not hold.
        is_kept = own or entry.traits.imported
        systems.append(entry if is_kept else entry.model_copy(update={"given": None}))
    ids = {row.question_id for row in trial.questions}
    aside = tuple(id for id in metadata.spec.set_aside if id in ids)
    metadata.spec = metadata.spec.model_copy(update={"systems": tuple(systems), "set_aside": aside})
    held = {label: own[0].systems[label].entry for label, own in holders.items()}
    fill_in_entries(metadata, held, trial.questions, request.loader)
    _note_sources(trial, sources, holders)
    return holders


def _note_sources(trial: Resolved, sources: Sequence[EarlierTrial], holders: Holders) -> None:
    metadata, first = trial.metadata, sources[0].metadata
    ids = {row.question_id for row in trial.questions}
    for source in reversed(sources):
        old, has_any = source.metadata, any(row.question_id in ids for row in source.questions)
        if "dataset" in source.differences(metadata):
            log.warning("The dataset differs from that of %s, so its rows are not used.", source)
        labels = [label for label, own in holders.items() if has_any and source in own]
        inherit(metadata, old, labels)
        name = source.folder.path.resolve().name
        note = CarriedFrom(trial=old.id, name=name, created=old.created, systems=labels)
        metadata.carried_from.insert(0, note)
    if all(each.given for each in metadata.spec.systems):
        metadata.replay_of = first.replay_of
    if metadata.settling and not metadata.replay_of:
        metadata.settling = metadata.settling.model_copy(update={"outcome": None})
    # A replay's reader may have answered under another protocol.
    if metadata.replay_of and metadata.spec.reader == first.spec.reader:
        metadata.models, changed = dict(first.models), sources[0].differences(metadata)
        if not any(name.startswith(("protocol", "prompts", "metrics")) for name in changed):
            metadata.protocol.departures = first.protocol.departures
    record_models(metadata, trial.protocol)


def _require_one_meaning(label: str, holders: Sequence[EarlierTrial]) -> None:
    for one, other in combinations(holders, 2):
        ours, theirs = one.systems[label], other.systems[label]
        reasons = [
            f"they differ in {each}" for each in ours.conditions.differences(theirs.conditions)
        ]
        if ours.entry.given and one.metadata.id != other.metadata.id:
            reasons.append("each has rows that were made elsewhere")
        if reasons:
            raise InputError(
                f'"{label}" is one system in {one} and another in {other}: {reasons[0]}. Leave it ',
                Message("out with ", Option("-s"), ", or set the two side by side with "),
                "memtrial compare.",
            )


def _holds(entry: SystemSpec, source: EarlierTrial, request: Request, is_merge: bool) -> bool:
    """Whether the source's rows are this system's."""
    label, known = entry.label, source.systems[entry.label]
    is_named = any(each.name == entry.name for each in request.systems)
    if label in request.redo or as_recorded(entry, known.entry).identity != known.entry.identity:
        return False
    if source.metadata.token_count != ENCODING and any(source.spec.budgets_of(known.entry)):
        log.info("%s is searched anew where its budget binds: tokens are now counted.", label)
        if entry.given:
            return False
    if entry.given and (entry.traits.imported or not is_named):
        return True
    if known.is_mixed or "filled" not in known.outcomes:
        return False
    if source.metadata.unrecorded.other_reading:
        change: str | None = "its dataset may now be read differently"
    elif is_merge and not is_named:
        # Several trials are put side by side as they were, whatever has become of their code.
        return True
    else:
        try:
            adapter = load_adapter(as_recorded(entry, known.entry), request.loader)
        except InputError:
            # A system that is carried over needs no package, if its files can be read.
            if entry.name in request.loader.named or known.has_hidden_code(entry):
                raise
            adapter = None
        change = known.change(entry, adapter)
        if not change and is_named and known.hides_version(adapter):
            log.warning("%s is measured anew: it does not say what version it is now.", label)
            return False
    if change:
        log.info("%s is measured anew: %s.", label, change)
    return not change
