"""`run --from`: beginning a trial with the rows of another one's unchanged systems."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError
from ...core.former_defaults import as_begun
from ...core.metadata import CarriedOver, Metadata
from ...core.rows import AnswerRow, JudgeRow, RetrieveRow, Row, Stage
from ...core.spec import SystemSpec
from ..attempt.adapter import load_adapter
from ..folder.layout import Folder, Unit, by_group
from ..folder.shards import read_stamp, write_shard
from ..setup.identity import Identities
from ..setup.provenance import new_metadata
from ..setup.request import Request
from ..setup.resolve import resolve
from ..status import Checklist

log = logging.getLogger("memtrial")
_ROWS: dict[Stage, type[Row]] = {"retrieve": RetrieveRow, "answer": AnswerRow, "judge": JudgeRow}
_OVERRIDDEN = ("systems", "budgets", "runs")


def carry_over(source_path: Path, request: Request, path: Path) -> None:
    """Make `path` a trial that the request then resumes. The source is only read.

    The request may change the systems, budgets and runs, and what moves no score.
    """
    source, folder = Folder(source_path), Folder(path)
    old = source.metadata()
    if folder.is_trial():
        carried = folder.metadata().carried_over
        if carried is None or carried.trial != old.id:
            raise InputError(f"{path} holds another trial. Choose a new folder with -o.")
        return
    folder.check_vacant()
    typed = {name for name in _OVERRIDDEN if request.whole or name in request.spec.model_fields_set}
    others = request.spec.model_dump(exclude_unset=True, exclude=set(_OVERRIDDEN))
    same_work = old.spec.model_dump(include=set(_OVERRIDDEN))
    # This refuses any other change.
    trial = resolve(replace(request, spec=request.spec.parse(others | same_work, "")), source)
    spec = trial.metadata.spec.model_copy(update={n: getattr(request.spec, n) for n in typed})
    if imported := [system.label for system in spec.systems if system.given]:
        raise InputError(f"{imported[0]} was not run in {source_path}. Name the systems with -s.")

    known = Identities(source, old)
    kept = [system.label for system in spec.systems if _is_unchanged(system, old, known, request)]
    verdicts = tuple(each for each in spec.verdicts if each.system in kept)
    spec = spec.model_copy(update={"verdicts": verdicts})
    metadata = new_metadata("benchmark", spec, old.dataset, trial.metadata.protocol)
    metadata.models, metadata.begun_in_format = trial.metadata.models, old.begun_in_format
    metadata.carried_over = CarriedOver(trial=old.id, systems=kept)
    metadata.prices, metadata.groups = trial.metadata.prices, trial.metadata.groups
    metadata.format_1_systems = [label for label in old.format_1_systems if label in kept]
    metadata.settling = old.settling and old.settling.model_copy(update={"outcome": None})
    metadata.code = {label: code for label, code in old.code.items() if label in kept}

    groups = by_group(trial.questions)
    before, after = Checklist(source, old, groups, ()), Checklist(folder, metadata, groups, ())
    for unit in (unit for unit in after.units() if unit.system in kept):
        _copy_unit(unit, before, after)
    folder.save_questions(trial.questions)
    folder.save_metadata(metadata)


def _is_unchanged(system: SystemSpec, old: Metadata, known: Identities, request: Request) -> bool:
    if not any(other.identity == system.identity for other in old.spec.systems):
        return False
    if known.is_mixed(system.label) or "filled" not in known.outcomes(system.label):
        return False
    try:
        adapter = load_adapter(
            as_begun(old).system(system.label), request.adapter_files, afresh=True
        )
    except InputError:
        if known.cannot_confirm(system, None):
            raise
        adapter = None
    if known.change(system, adapter):
        return False
    if doubt := known.cannot_confirm(system, adapter):
        log.warning("%s does not say what version it is now, so it is measured anew.", system.label)
    return not doubt


def _copy_unit(unit: Unit, before: Checklist, after: Checklist) -> None:
    """Its ingest's record, and each tier's shards under the new trial's keys, with their calls."""
    tiers = [tier for tier in after.tiers(unit) if before.stamp("retrieve", tier)]
    source, folder = before.folder, after.folder
    files = [source.journal(stage, tier) for tier in tiers for stage in ("answer", "judge")]
    if tiers and read_stamp(ingest := source.shard("ingest", unit)):
        files += [ingest, *(source.journal(s, unit) for s in ("ingest", "visibility", "retrieve"))]
    for file in filter(Path.exists, files):
        copy = folder.path / file.relative_to(source.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    for tier in tiers:
        for stage, kind in _ROWS.items():
            if stamp := before.stamp(stage, tier):
                rows, key = before.rows(stage, tier, kind), after.key(stage, tier)
                write_shard(folder.shard(stage, tier), kind, rows, replace(stamp, key=key))
