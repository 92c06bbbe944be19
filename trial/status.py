"""Which retrieval a trial still lacks. Ingest exists only to serve it."""

from dataclasses import replace

from ..core.digest import digest
from ..core.metadata import Metadata
from ..core.rows import QuestionRow, RetrieveRow, Stage
from .attempt.adapter import identity
from .folder.layout import Folder, Unit
from .folder.shards import read_shard, read_stamp


def retrieve_key(metadata: Metadata, unit: Unit) -> str:
    """Not tied to a store: a later ingest for another budget leaves this retrieval valid."""
    system = identity(metadata.spec.system(unit.system))
    return digest(metadata.id, unit.stem, metadata.dataset.sha256, system)


def saved_rows(folder: Folder, metadata: Metadata, unit: Unit) -> list[RetrieveRow]:
    path = folder.shard("retrieve", unit)
    stamp = read_stamp(path)
    return (
        read_shard(path, RetrieveRow) if stamp and stamp.key == retrieve_key(metadata, unit) else []
    )


def pending(
    folder: Folder,
    metadata: Metadata,
    unit: Unit,
    questions: list[QuestionRow],
    retry_failed: bool,
) -> dict[Unit, list[QuestionRow]]:
    """For one system, run and group: the questions still to be searched, by budget."""
    system = metadata.spec.system(unit.system)
    stage: Stage = "retrieve" if metadata.kind == "benchmark" else metadata.kind
    lacking = {}
    for budget in () if system.given else metadata.spec.budgets_of(system):
        tier = replace(unit, budget=budget)
        stamp = read_stamp(folder.shard(stage, tier))
        if stage == "rank" and not read_stamp(folder.shard("visibility", tier)):
            stamp = None
        if stamp is None or stamp.key != retrieve_key(metadata, tier):
            lacking[tier] = questions
        elif stamp.failed and retry_failed and stage != "retrieve":
            # A rank or a probe speaks of one store, so it is repeated as a whole.
            lacking[tier] = questions
        elif stamp.failed and retry_failed:
            failed = {
                row.question_id for row in saved_rows(folder, metadata, tier) if row.error_type
            }
            lacking[tier] = [question for question in questions if question.question_id in failed]
    return lacking


def conversations_of(lacking: dict[Unit, list[QuestionRow]]) -> list[str]:
    return list(dict.fromkeys(row.conversation_id for rows in lacking.values() for row in rows))
