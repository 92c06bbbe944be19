"""Beginning an attempt: every cheap check first, and only then the folder is written."""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from ...adapters.models.providers import check_model, check_setup
from ...core.errors import CallFailed, InputError
from ...core.rows import IngestRow, Stage
from ..attempt.adapter import Adapter, load_adapter
from ..attempt.attempt import Attempt, Terms
from ..attempt.guard import require_prices
from ..folder.layout import Folder, Unit, units
from ..folder.shards import read_shard, read_stamp
from ..status import conversations_of, pending
from .request import Request
from .resolve import Resolved, check_same_dataset, resolve

log = logging.getLogger("memtrial")
Role = Literal["reader", "judge"]


def new_folder(now: datetime | None = None, mark: str = "") -> Path:
    """A name under `results/` that sorts by time."""
    when = (now or datetime.now(UTC)).astimezone(UTC)
    return Path("results") / f"{when:%Y-%m-%d-%H%M%S}-{mark or uuid.uuid4().hex[:4]}"


@contextmanager
def prepare(request: Request, path: Path, retry_failed: bool = False) -> Iterator[Attempt]:
    """Start the trial in `path`, or resume or extend the one that is there."""
    folder = Folder(path)
    with begin(
        folder, lambda: resolve(request, folder), Terms(retry_failed=retry_failed)
    ) as attempt:
        yield attempt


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
        conversations = _check_systems(trial, terms) if "ingest" in terms.stages else set()
        if conversations and existed and trial.metadata.kind == "benchmark":
            check_same_dataset(folder, trial.metadata)
        _check_models(trial, terms, bool(conversations))
        if not existed:
            stack.enter_context(folder.lock())
            if folder.is_trial():
                raise InputError(f"{folder.path} was just started by another memtrial process.")
        _save(trial, existed)
        fill(trial)
        attempt = stack.enter_context(Attempt.begin(folder, terms))
        attempt.stage_conversations(conversations, trial.kept)
        yield attempt


def _check_systems(trial: Resolved, terms: Terms) -> set[str]:
    """Check the systems that have work left, and return the conversations that they need."""
    spec, needed = trial.metadata.spec, set()
    for system in spec.systems:
        own = {
            conversation
            for run in spec.runs_of(system)
            for group, questions in trial.groups.items()
            for conversation in conversations_of(
                pending(
                    trial.folder,
                    trial.metadata,
                    Unit(system.label, run, group),
                    questions,
                    terms.retry_failed,
                )
            )
        }
        if system.name in terms.adapter_files:
            _warn_if_edited(trial, load_adapter(system, terms.adapter_files))
        if own:
            adapter = load_adapter(system, terms.adapter_files)
            adapter.check_setup()
            if spec.max_cost is not None:
                require_prices(adapter.system.inner_models(adapter.options), spec.prices)
        needed |= own
    return needed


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


def _check_models(trial: Resolved, terms: Terms, retrieving: bool) -> None:
    """A finished trial needs no key."""
    spec, protocol = trial.metadata.spec, trial.protocol
    reading = "answer" in terms.stages and (retrieving or _unfinished(trial, "answer"))
    roles: dict[Role, bool] = {"reader": reading, "judge": reading or _unfinished(trial, "judge")}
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


def _unfinished(trial: Resolved, stage: Stage) -> bool:
    spec = trial.metadata.spec
    for unit in units(spec, list(trial.groups)):
        given = spec.system(unit.system).given
        if stage == "judge" or given in (None, "contexts"):
            stamp = read_stamp(trial.folder.shard(stage, unit))
            if stamp is None or stamp.failed:
                return True
    return False


def _save(trial: Resolved, existed: bool) -> None:
    folder = trial.folder
    if not existed or folder.metadata(None) != trial.metadata:
        # A report of less work than the spec now asks for must not outlive a crash.
        for report in folder.reports():
            report.unlink(missing_ok=True)
        folder.save_metadata(trial.metadata)
    if read_stamp(folder.path / "questions.parquet") is None:
        folder.save_questions(trial.questions)
