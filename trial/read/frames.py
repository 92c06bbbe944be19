"""A benchmark's rows as the frames that `memtrial replay` steps through."""

from functools import partial
from typing import Any

from ...core.rows import RetrieveRow
from ...report.evidence_ranks import RANK_COLUMNS, describe_ranks
from ...report.replay_frame import Frame, Hit
from ...scoring.summary import key_name
from ...scoring.views import Connection
from ..folder.layout import Folder, Unit
from ..folder.shards import read_shard, read_stamp

_ROWS = f"""
SELECT system, budget, run, group_id, question_id, rows.question, rows.reference, prediction, score,
       metric, blame, error_message, rows.evidence, retrieve_seconds, {RANK_COLUMNS} AS ranks
FROM rows JOIN questions USING (question_id) WHERE completed ORDER BY entry, run, rows.position
"""


def read_frames(folder: Folder, connection: Connection) -> list[Frame]:
    contexts = _Contexts(folder)
    return [_answered(row, contexts) for row in connection.sql(_ROWS).to_arrow_table().to_pylist()]


class _Contexts:
    """A large trial's contexts don't fit in memory, so only the last shard read is kept."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._unit: Unit | None = None
        self._texts: dict[str, str] = {}

    def hits(self, row: dict[str, Any]) -> list[Hit]:
        unit = Unit(row["system"], row["run"], row["group_id"], row["budget"])
        if unit != self._unit:
            path = self._folder.shard("retrieve", unit)
            rows = read_shard(path, RetrieveRow) if read_stamp(path) else []
            self._unit, self._texts = unit, {each.question_id: each.context for each in rows}
        lines = filter(None, self._texts.get(row["question_id"], "").split("\n"))
        return [
            Hit(line, "evidence" if any(turn in line for turn in row["evidence"]) else "")
            for line in lines
        ]


def _answered(row: dict[str, Any], contexts: _Contexts) -> Frame:
    score = row["score"]
    verdict = "not judged" if score is None else f"score {score:.2f} ({row['metric']})"
    return Frame(
        system=key_name((row["system"], row["budget"])),
        place=f"{row['question_id']}, run {row['run']}",
        query=row["question"],
        details={
            "expected": row["reference"],
            "answer": row["prediction"] or "(none)",
            "evidence": describe_ranks(row["ranks"]) or "",
        },
        verdict=": ".join(filter(None, (verdict, (row["blame"] or "").replace("_", " ")))),
        miss=score is None or score < 0.5,
        seconds=row["retrieve_seconds"],
        error=row["error_message"],
        hits=partial(contexts.hits, row),
    )
