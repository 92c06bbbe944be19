"""Saving the shards that later stages depend on."""

from collections.abc import Sequence

from ...core.digest import digest
from ...core.rows import AnswerRow, RetrieveRow, Stage
from .layout import Folder, Unit
from .shards import Stamp, read_stamp, write_shard


def save_contexts(
    folder: Folder, unit: Unit, rows: Sequence[RetrieveRow], key: str = "", missing: int = 0
) -> Stamp:
    contexts = {context: digest(context) for context in {row.context for row in rows}}
    content = [
        (
            row.question_id,
            row.own_answer or contexts[row.context],
            row.error_type,
            row.error_message,
        )
        for row in rows
    ]
    failed = sum(row.error_type is not None for row in rows)
    stamp = Stamp(key, "", digest(content), failed, missing)
    _remove_outdated(folder, unit, stamp, "answer", "judge")
    write_shard(folder.shard("retrieve", unit), RetrieveRow, rows, stamp)
    return stamp


def save_answers(
    folder: Folder, unit: Unit, rows: Sequence[AnswerRow], key: str = "", upstream: str = ""
) -> Stamp:
    content = [
        (row.question_id, row.prediction, row.imported_score, row.error_type, row.error_message)
        for row in rows
    ]
    failed = sum(row.error_type == "answer_failed" for row in rows)
    stamp = Stamp(key, upstream, digest(content), failed)
    _remove_outdated(folder, unit, stamp, "judge")
    write_shard(folder.shard("answer", unit), AnswerRow, rows, stamp)
    return stamp


def _remove_outdated(folder: Folder, unit: Unit, stamp: Stamp, *later: Stage) -> None:
    """Remove the later shards that were made from other rows, so that nothing joins the two.

    They are rebuilt from the journals, at no cost for the rows that stay the same.
    """
    following = read_stamp(folder.shard(later[0], unit))
    if following is None or following.upstream != stamp.digest:
        for stage in reversed(later):
            folder.shard(stage, unit).unlink(missing_ok=True)
