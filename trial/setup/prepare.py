"""Beginning an attempt: every cheap check first, and only then the folder is written."""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from ...adapters.models.providers import check_model, check_setup
from ...core.errors import CallFailed, InputError
from ...core.metadata import FORMAT_VERSION
from ...core.rows import IngestRow, Stage
from ...scoring.prices import require_prices
from ..attempt.adapter import Adapter, load_adapter
from ..attempt.attempt import Attempt, Terms
from ..attempt.lifecycle import begin_attempt
from ..folder.layout import Folder
from ..folder.shards import read_shard, read_stamp
from ..read.trial import BENCHMARK
from ..status import Checklist, conversations_of
from .request import Request
from .resolve import Resolved, resolve

log = logging.getLogger("memtrial")
Role = Literal["reader", "judge"]


def new_folder(now: datetime | None = None, mark: str = "") -> Path:
    """A name under `results/` that sorts by time."""
    when = (now or datetime.now(UTC)).astimezone(UTC)
    return Path("results") / f"{when:%Y-%m-%d-%H%M%S}-{mark or uuid.uuid4().hex[:4]}"


def prepare(
    request: Request, path: Path, retry_failed: bool = False
) -> AbstractContextManager[Attempt]:
    """Start the trial in `path`, or resume or extend the one that is there."""
    folder, terms = Folder(path), Terms(stages=BENCHMARK.stages, retry_failed=retry_failed)
    return begin(folder, lambda: resolve(request, folder), terms)


@contextmanager
def begin(
    folder: Folder,
    resolver: Callable[[], Resolved],
    terms: Terms,
    fill: Callable[[Resolved], None] = lambda trial: None,
) -> Iterator[Attempt]:
    """`fill` writes shards that were made elsewhere, once the checks have passed."""
    with ExitStack() as stack:
        if existed := folder.is_trial():
            stack.enter_context(folder.lock())
        trial = resolver()
        terms = terms.model_copy(update={"adapter_files": trial.adapter_files})
        checklist = Checklist(
            folder, trial.metadata, trial.groups, terms.stages, terms.retry_failed
        )
        needed = _check_systems(trial, checklist)
        conversations = trial.conversations() if needed else ()
        if "judge" in terms.stages:
            _check_models(trial, checklist, bool(needed))

        if not existed:
            stack.enter_context(folder.lock())
            if folder.is_trial():
                raise InputError(f"{folder.path} was just started by another memtrial process.")
        _save(trial, existed)
        fill(trial)
        attempt = stack.enter_context(begin_attempt(folder, terms))
        for conversation in conversations:
            if conversation.id in needed:
                attempt.conversations.save(conversation)
        yield attempt


def _check_systems(trial: Resolved, checklist: Checklist) -> set[str]:
    """Check the systems that have work left, and return the conversations that they need."""
    spec = trial.metadata.spec
    needed: dict[str, set[str]] = {system.label: set() for system in spec.systems}
    for unit in checklist.units():
        needed[unit.system].update(conversations_of(checklist.searches_left(unit)))
    for system in spec.systems:
        if system.name in trial.adapter_files:
            _warn_if_edited(trial, load_adapter(system, trial.adapter_files))
        if needed[system.label]:
            adapter = load_adapter(system, trial.adapter_files)
            adapter.check_setup()
            if spec.max_cost is not None:
                require_prices(adapter.system.inner_models(adapter.options), spec.prices)
    return set().union(*needed.values())


def _warn_if_edited(trial: Resolved, adapter: Adapter) -> None:
    """Not refused: mending an adapter and then retrying its failures is how one gets written."""
    label, now = adapter.spec.label, adapter.file_version()
    rows = (row for path in trial.folder.shards("ingest") for row in read_shard(path, IngestRow))
    versions = {row.version or "" for row in rows if row.system == label}
    if any(version.startswith("file ") and version != now for version in versions):
        log.warning(
            "%s has changed since it made results in %s. They are kept; to measure it as it is "
            "now, choose a new folder or label.",
            adapter.spec.name,
            trial.folder.path,
        )


def _check_models(trial: Resolved, checklist: Checklist, retrieving: bool) -> None:
    """Check the models that will be asked. A finished trial needs no key."""

    def has_work(stage: Stage) -> bool:
        included = (tier for tier in checklist.all_tiers() if checklist.includes(stage, tier))
        return any(checklist.status(stage, tier) != "done" for tier in included)

    spec, protocol = trial.metadata.spec, trial.protocol
    reading = retrieving or has_work("answer")
    roles: dict[Role, bool] = {"reader": reading, "judge": reading or has_work("judge")}
    models = {role: model for role in roles if roles[role] and (model := getattr(protocol, role))}
    for model in models.values():
        check_setup(model)
    if spec.max_cost is not None:
        require_prices((model.model for model in models.values()), spec.prices)
    protocol.prepare(list(models))
    for model in models.values():
        try:
            check_model(model)
        except CallFailed as outage:
            log.warning("%s", outage)


def _save(trial: Resolved, existed: bool) -> None:
    folder = trial.folder
    # What is written from here on is of today's format, which an older memtrial must refuse.
    trial.metadata.format_version = FORMAT_VERSION
    if not existed or folder.metadata(None) != trial.metadata:
        # A report of less work than the spec now asks for must not outlive a crash.
        for report in folder.reports():
            report.unlink(missing_ok=True)
        folder.save_metadata(trial.metadata)
    if read_stamp(folder.path / "questions.parquet") is None:
        folder.save_questions(trial.questions)
