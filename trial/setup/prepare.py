"""Beginning an attempt: every cheap check first, and only then the folder is written."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from ...adapters.memory.data_files import named_in
from ...adapters.memory.kit.service import Service
from ...adapters.memory.registry import BUILT_IN
from ...adapters.memory.systems.baselines import SHIPPED_LIMIT
from ...adapters.models.look_up import check_before_trial, check_setup, require_batches
from ...adapters.models.pacing import require_room
from ...core.context import count_tokens
from ...core.errors import InputError, log
from ...core.metadata import FORMAT_VERSION
from ...core.rows import QuestionRow, StageName
from ...core.spec import SystemSpec
from ...scoring.prices import prices_of, record_prices, require_prices
from ..attempt.adapter import Adapter, changed_system, load_adapter
from ..attempt.attempt import Attempt, Terms, begin_attempt
from ..folder.folder import Folder
from ..stage import Checklist, by_system, conversations_of, stage_names
from .entries import forget_own_output, recorded_systems, require_usable
from .from_trials import begun_from
from .provenance import this_attempt
from .request import Request
from .resolve import Resolved, require_current, resolve

# What a turn is taken to hold, before any has been retrieved.
TURN_TOKENS = 45


def new_folder(now: datetime | None = None, mark: str = "") -> Path:
    """A name under `results/` that sorts by time."""
    when = (now or datetime.now(UTC)).astimezone(UTC)
    return Path("results") / f"{when:%Y-%m-%d-%H%M%S}-{mark or uuid.uuid4().hex[:4]}"


@contextmanager
def prepare(request: Request, path: Path, retry_failed: bool = False) -> Iterator[Attempt]:
    """Start the trial in `path`, or resume or extend the one that is there."""
    folder, terms = Folder(path), Terms(stages=stage_names("benchmark"), retry_failed=retry_failed)
    with (
        begun_from(request, path) as resume,
        begin(folder, resume, lambda: resolve(resume, folder, retry_failed), terms) as attempt,
    ):
        yield attempt


@contextmanager
def begin(
    folder: Folder,
    request: Request,
    resolver: Callable[[], Resolved],
    terms: Terms,
    fill: Callable[[Resolved], None] | None = None,
) -> Iterator[Attempt]:
    """Begin an attempt at the trial that `resolver` makes of the request.

    `fill` writes shards that were made elsewhere, once the checks have passed.
    """
    with request.loader, ExitStack() as stack:
        if existed := folder.is_trial():
            stack.enter_context(folder.lock())
        trial = resolver()
        checklist = trial.checklist(terms.stages, terms.retry_failed)
        terms.adapter_files, terms.fillers = trial.loader.named, dict(checklist.fillers)
        with_work = require_current(trial, checklist)
        ingests = "ingest" in terms.stages
        needed = _check_systems(trial, request, checklist, terms) if ingests else set()
        conversations = trial.conversations() if needed else ()
        if with_work and trial.metadata.kind == "benchmark":
            # Later, loading the vocabulary would be timed as a system's latency.
            count_tokens("")
        if "judge" in terms.stages:
            _check_models(trial, with_work)

        if not existed:
            stack.enter_context(folder.lock())
            if folder.is_trial():
                raise InputError(f"{folder.path} was just started by another memtrial process.")
        _save(trial, existed)
        if needed:
            stack.callback(forget_own_output, folder)
        if fill:
            fill(trial)
            # The new rows may need a model that had no work left.
            require_current(trial, checklist)
        attempt = stack.enter_context(begin_attempt(folder, terms, trial.loader))
        for conversation in conversations:
            if conversation.id in needed:
                attempt.conversations.save(conversation)
        yield attempt


def _check_systems(
    trial: Resolved, request: Request, checklist: Checklist, terms: Terms
) -> set[str]:
    """Check the systems, note in `terms` what was learnt, and return the conversations needed."""
    metadata, recorded = trial.metadata, recorded_systems(trial.folder, trial.metadata)
    needed: dict[str, set[str]] = {label: set() for label in recorded}
    for unit in checklist.units():
        for label, searches in by_system(checklist.searches_left(unit)).items():
            needed[label].update(conversations_of(searches))
            needed[unit.system].update(needed[label])
    for label, known in recorded.items():
        system, adapter = known.entry, None
        if system.given:
            continue
        if needed[label] or system.name in trial.loader.named:
            adapter = load_adapter(system, trial.loader)
        elif any(each.label == label for each in request.systems):
            # A finished trial needs no package or key.
            with suppress(InputError):
                adapter = load_adapter(system, trial.loader)
        if adapter and needed[label]:
            _check_adapter(adapter, trial, terms)
            metadata.code |= {label: adapter.code.digests} if adapter.code.digests else {}
        # A system that has never filled a store may be mended, if its failures are tried again.
        if known.outcomes & ({"filled"} if terms.retry_failed else {"filled", "failed"}):
            # Several trials were put side by side as they were, whatever has become of their code.
            is_record = len(metadata.carried_from) > 1 and adapter is None
            if (change := known.change(system, adapter)) and not is_record:
                raise changed_system(trial.folder, label, change)
            known.say_how_old(change)
        elif adapter and needed[label]:
            metadata.measured[label] = datetime.now(UTC)
            metadata.data_files[label] = named_in(system.options) | adapter.code.data
        terms.versions[label] = known.versions
    return set().union(*needed.values())


def _check_adapter(adapter: Adapter, trial: Resolved, terms: Terms) -> None:
    """Check a system that has work left, and note in `terms` how that is to be run."""
    spec, entry, system = trial.metadata.spec, adapter.spec, adapter.system
    require_usable(adapter, spec)
    adapter.check_setup()
    _price(trial, system.inner_models(adapter.options))
    adapter.look_up_models()
    asks_model = spec.tool_calls_of(entry) or entry.is_written_by_model
    if asks_model and spec.batch:
        log.warning("The model's steps for %s can't be batched: each needs the last.", entry.label)
    if system.in_memory is True:
        terms.in_memory += (entry.label,)
    if system.instant and entry.name in BUILT_IN and not (entry.rerank or asks_model):
        terms.computing += (entry.label,)
    if (issubclass(system, Service) or system.stays_open) and entry.label not in terms.fillers:
        terms.services += (entry.label,)


def _check_models(trial: Resolved, with_work: Sequence[StageName]) -> None:
    """Check the models that will be asked. A finished trial needs no key."""
    spec, protocol = trial.metadata.spec, trial.protocol
    readers = [protocol.reader] if protocol.reader and "answer" in with_work else []
    judges = [protocol.judge, *protocol.panel] if protocol.judge and "judge" in with_work else []
    asked = readers + judges + ([spec.fallback_judge] if judges and spec.fallback_judge else [])
    for model in asked:
        check_setup(model)
        if spec.batch:
            require_batches(model)
    if readers:
        require_prompts_fit(trial)
    _price(trial, [model.model for model in asked])
    protocol.prepare(["reader"] if readers else [])
    protocol.prepare(["judge"] if judges else [])
    for model in asked:
        check_before_trial(model)


def _price(trial: Resolved, models: Sequence[str]) -> None:
    record_prices(trial.metadata, models)
    require_prices(models, prices_of(trial.metadata), trial.metadata.spec.max_cost)


def _save(trial: Resolved, existed: bool) -> None:
    folder = trial.folder
    # What is written from here on is of today's format, which an older memtrial must refuse.
    trial.metadata.format_version = FORMAT_VERSION
    if existed and folder.metadata(None).spec != trial.metadata.spec:
        # A report of other work than the spec now asks for must not outlive a crash.
        for report in folder.reports():
            report.unlink(missing_ok=True)
    trial.metadata.attempts = [*trial.metadata.attempts, this_attempt()]
    intact = folder.has_questions()
    if intact and len(folder.questions()) < len(trial.questions):
        # First, so that after a crash the new questions show as missing.
        folder.save_questions(trial.questions)
    folder.save_metadata(trial.metadata)
    if not intact:
        folder.save_questions(trial.questions)


def context_tokens(system: SystemSpec, budget: int | None, question: QuestionRow) -> int:
    """Assumes that a system fills its budget, as far as the question's history allows."""
    history = question.history_tokens or 0
    evidence = count_tokens("\n".join(question.evidence))
    fixed = {"nothing": 0, "answers": 0, "everything": history, "evidence": evidence}
    memories = system.top_k or (None if budget else SHIPPED_LIMIT)
    most = memories * TURN_TOKENS if memories else history
    return fixed.get(system.traits.delivers, min(budget or history, history, most))


def require_prompts_fit(trial: Resolved) -> None:
    """Refuse a stated token limit that the reader's largest prompt would exceed by itself."""
    spec, reader = trial.metadata.spec, trial.protocol.reader
    if not reader or spec.batch or not spec.limits_of(reader.provider).tokens_per_minute:
        return
    row = max(trial.questions, key=lambda row: row.history_tokens or 0)
    contexts = (
        context_tokens(system, budget, row)
        for system in spec.systems
        for budget in spec.budgets_of(system)
        if not system.given
    )
    prompt = trial.protocol.prompt_for(row, "")
    tokens = count_tokens((prompt.system or "") + prompt.user) + max(contexts, default=0)
    require_room(reader.provider, spec.limits_of(reader.provider), tokens)
