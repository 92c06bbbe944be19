"""A trial's entries, seen through their adapters.

Whether a system is still the one that made a folder's rows, what its adapter recommends where the
user left a choice open, and which entries can share an ingest.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

from ...adapters.memory.contract import System, search_only
from ...adapters.memory.data_files import named_in
from ...adapters.memory.loader import SystemLoader
from ...adapters.memory.registry import BUILT_IN, is_file, is_module, read_code
from ...core.computing import grouped
from ...core.conditions import Conditions, edited_files
from ...core.errors import InputError, log
from ...core.metadata import Metadata, Recommendable
from ...core.remedy import Command, Message, Option
from ...core.rows import IngestRow, QuestionRow
from ...core.spec import Spec, SystemSpec
from ...data.datasets.benchmark import ASSISTANT, PROMPT
from ..attempt.adapter import Adapter, load_adapter, reported_version, versions_differ
from ..folder.folder import Folder

RECORDED: tuple[Recommendable, ...] = get_args(Recommendable)


class RecordedSystem:
    """What a folder has recorded of one system."""

    def __init__(
        self, folder: Folder, metadata: Metadata, entry: SystemSpec, ingests: list[IngestRow]
    ) -> None:
        self._folder, self._metadata, self._ingests = folder, metadata, ingests
        self.entry, self.outcomes = entry, {row.outcome for row in ingests}
        self.versions = sorted({r.version for r in ingests if r.version and r.outcome == "filled"})
        self.is_mixed = len(self.versions) > 1 or any(row.searched_version for row in ingests)
        # For a system that reports none, an ingest records a digest of its file instead.
        self._reports_versions = not all(each.startswith("file ") for each in self.versions)
        code, data = metadata.code.get(entry.label), metadata.data_files.get(entry.label, {})
        self._code = code or {}
        self.conditions = Conditions.of_system(entry, code, self.versions, data)

    def change(self, system: SystemSpec, adapter: Adapter | None) -> str | None:
        """What has changed, in words. Without `adapter` nothing is run, so only files are read."""
        if adapter:
            code, version = adapter.code.digests, adapter.code.file_version
        else:
            # What an adapter adds to sys.path is found only once it has run.
            on_disk = read_code(system.name)
            code = {name: on_disk.digests.get(name, old) for name, old in self._code.items()}
            version = on_disk.file_version
        version = self._version_now(adapter) if self._reports_versions else version
        # Rows of two versions fail a gate. Either of the two is no further change.
        versions = [version] if version and version not in self.versions else []
        now = Conditions.of_system(self.entry, code, versions, _data_now(system, self._metadata))
        for difference in self.conditions.differences(now):
            if difference.name == "version" and self._reports_versions:
                return versions_differ(self.versions, str(version))
            edited = edited_files(difference) or [Path(system.name).name.rpartition(":")[0]]
            return f"{', '.join(edited)} {'were' if edited[1:] else 'was'} edited"
        return None

    def has_hidden_code(self, system: SystemSpec) -> bool:
        """Whether some of its code is gone, or can be found only by running it."""
        return bool(self._code.keys() - read_code(system.name).digests)

    def hides_version(self, adapter: Adapter | None) -> bool:
        """Whether it has reported a version, and now can't without a store."""
        return self._reports_versions and not self._version_now(adapter)

    def _version_now(self, adapter: Adapter | None) -> str | None:
        return reported_version(adapter, self._ingests[-1].store) if adapter else None

    def say_how_old(self, change: str | None) -> None:
        """Only of a baseline can we know that it is still what made its rows."""
        label, name, metadata = self.entry.label, self.entry.name, self._metadata
        if name in BUILT_IN and "baselines:" in BUILT_IN[name].target:
            return
        how = Message("choose a new folder with ", Option("-o"), ".")
        if metadata.kind == "benchmark":
            named = metadata.named_by or [("-s", name)] * (is_file(name) or is_module(name))
            anew = ("--from", str(self._folder.shown)), ("--redo", label), *named
            how = Message("run: ", Command("run", "NEW", anew))
        log.warning(
            "The rows of %s are from %s, and are kept%s. To measure it as it is now, %s",
            *(label, f"{metadata.measured.get(label, metadata.created):%Y-%m-%d %H:%M} UTC"),
            *(f", though {change} since" if change else "", how),
        )


def recorded_systems(folder: Folder, metadata: Metadata) -> dict[str, RecordedSystem]:
    """By label."""
    ingests = grouped(folder.rows("ingest", IngestRow), lambda row: row.system)
    entries = metadata.spec_as_run.systems
    return {s.label: RecordedSystem(folder, metadata, s, ingests.get(s.label, [])) for s in entries}


def _data_now(system: SystemSpec, metadata: Metadata) -> dict[str, str]:
    """The digests today of the data files that are recorded for it."""
    recorded = metadata.data_files.get(system.label)
    return named_in(list(recorded)) | read_code(system.name).data if recorded else {}


def forget_own_output(folder: Folder) -> None:
    """A file that changed during an attempt is one that its system writes, such as a cache."""
    metadata = folder.metadata(None)
    for system in metadata.spec.systems:
        files, now = metadata.data_files.get(system.label, {}), _data_now(system, metadata)
        if written := [name for name in files if now.get(name, files[name]) != files[name]]:
            metadata.data_files[system.label] = {n: files[n] for n in files if n not in written}
            folder.save_metadata(metadata)


def as_recorded(asked: SystemSpec, recorded: SystemSpec) -> SystemSpec:
    """An entry that is given again, with what it left open as the folder has it."""
    unset = (name for name in RECORDED if getattr(asked, name) is None)
    return asked.model_copy(update={name: getattr(recorded, name) for name in unset})


def fill_in_entries(
    metadata: Metadata,
    held: Mapping[str, SystemSpec],
    questions: Sequence[QuestionRow],
    loader: SystemLoader,
) -> None:
    """Settle what the entries left open: as in those `held`, or else as the adapter recommends."""
    systems = []
    for asked in metadata.spec.systems:
        if asked.given or asked.label in held:
            entry = as_recorded(asked, held.get(asked.label, asked))
        else:
            entry = _as_recommended(asked, load_adapter(asked, loader).system, questions)
        if keys := [key for key in RECORDED if getattr(asked, key) != getattr(entry, key)]:
            metadata.recommended[entry.label] = keys
        systems.append(entry)
    metadata.spec = metadata.spec.model_copy(update={"systems": tuple(systems)})


def _as_recommended(
    entry: SystemSpec, system: type[System], questions: Sequence[QuestionRow]
) -> SystemSpec:
    entry = with_own_reader(entry, system)
    if entry.own_reader and any(question.choices for question in questions):
        raise InputError(
            f"{entry.label} answers by itself, but these questions have choices, which no system "
            "may see. Set own_reader: false in its entry to measure its search."
        )
    if entry.own_reader or entry.stores or system.stores != "per-speaker":
        return entry
    no_people = {*ASSISTANT, *PROMPT}
    people = max(sum(name.lower() not in no_people for name in row.speakers) for row in questions)
    return entry.model_copy(update={"stores": "per-speaker"}) if people > 1 else entry


def require_usable(adapter: Adapter, spec: Spec) -> None:
    """Refuse an entry that can't be searched, or written, in the way that the spec asks for."""
    entry, system, label = adapter.spec, adapter.system, adapter.spec.label
    has_tools = spec.tool_calls_of(entry)
    if entry.traits.needs_tools and not has_tools:
        needs = f"{label} has no search of its own: the reader greps and reads it. "
        raise InputError(needs, "Use memtrial run with ", Option("--tools"), ".")
    if entry.tools and not has_tools:
        raise InputError(f"{label} is not searched, so leave tools out of its entry.")
    if (has_tools or entry.is_written_by_model) and not spec.reader:
        job = "call its tools" if has_tools else "write it"
        raise InputError(f"{label} needs a model to {job}. Give run one with ", Option("--reader"))
    if has_tools and system.changed_by_search:
        raise InputError(f"A search changes {label}'s store, so set tools: false in its entry.")
    has_own = system.reading_tools is not System.reading_tools
    if has_tools and has_own and (entry.top_k or entry.rerank):
        raise InputError(f"{label} has tools of its own, to which top_k and rerank don't apply.")
    if entry.model_writes and system.writing_prompt is System.writing_prompt:
        raise InputError(f"{label} has no writing tools, so leave model_writes out of its entry.")
    if not (entry.own_reader or system.can_search()):
        raise InputError(f"{label} has no search(query), which this command measures.")
    if (entry.traits.is_summary or system.changed_by_search) and len(spec.budgets_of(entry)) > 1:
        raise InputError(f"{label}'s store depends on the budget, so give its trial one budget.")


def with_own_reader(entry: SystemSpec, system: type[System]) -> SystemSpec:
    """The entry, with `own_reader` set if the system is to answer by itself."""
    answers = system.answers_itself() if entry.own_reader is None else entry.own_reader
    if not (system.answers_itself() if answers else system.can_search()):
        method = "answer(query)" if answers else "search(query)"
        raise InputError(f"{entry.label} has no {method}. Leave own_reader out of its entry.")
    if not answers:
        return entry
    if entry.rerank or entry.stores == "per-speaker":
        raise InputError(
            f"{entry.label} answers by itself, so it has one store and nothing to rerank. Leave "
            "stores and rerank out of its entry, or set own_reader: false."
        )
    return entry.model_copy(update={"own_reader": True})


def find_fillers(metadata: Metadata, loader: SystemLoader) -> dict[str, str]:
    """By label: the earlier entry whose stores it searches.

    Two entries that differ in nothing are there to show noise, so each has stores of its own. So
    has one that an older release began, which may already have filled them.
    """
    older = metadata.unrecorded.entries
    entries = [each for each in metadata.spec.systems if not (each.given or each.label in older)]
    names = [each.name for each in entries]
    families: list[list[Adapter]] = []
    for entry in (each for each in entries if names.count(each.name) > 1):
        # One that can't be loaded is refused later, if it has work left.
        with suppress(InputError):
            adapter = load_adapter(entry, loader)
            if family := next((each for each in families if _can_join(adapter, each)), None):
                family.append(adapter)
            else:
                families.append([adapter])
    return {each.spec.label: first.spec.label for first, *rest in families for each in rest}


def _can_join(adapter: Adapter, family: list[Adapter]) -> bool:
    fills_alike = _filling(adapter) == _filling(family[0]) and not adapter.system.changed_by_search
    return fills_alike and all(_searching(adapter) != _searching(each) for each in family)


def _filling(adapter: Adapter) -> tuple[object, ...]:
    """An instance that is kept in memory was made with one entry's options, and keeps them."""
    entry = adapter.spec
    apart = set() if adapter.system.in_memory is True else search_only(adapter.options)
    options = {name: value for name, value in adapter.options if name not in apart}
    knobs = entry.roles, entry.unit, entry.stores or "one", bool(entry.own_reader)
    # A model that writes is given the reading tools too.
    return entry.name, knobs, adapter.options if entry.model_writes else options


def _searching(adapter: Adapter) -> tuple[object, ...]:
    return adapter.spec.top_k, adapter.spec.rerank, adapter.spec.tools, adapter.options
