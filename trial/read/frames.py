"""Any trial's rows as the frames that `memtrial replay` steps through."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ...core.rows import RetrieveRow
from ...probes.results import FactTrial
from ...probes.rows import ProbeRow, RankRow, SearchRow
from ...report.replay_frame import Frame, Hit
from ...scoring.summary import key_name
from ..folder.layout import Folder, Unit
from ..folder.shards import read_shard, read_stamp
from .trial import open_any

_ROWS = """
SELECT system, budget, run, group_id, question_id, rows.question, rows.reference, prediction, score,
       metric, blame, error_message, rows.evidence, retrieve_seconds
FROM rows JOIN questions USING (question_id) WHERE completed ORDER BY entry, run, rows.position
"""


def read_frames(path: Path) -> list[Frame]:
    trial = open_any(path)
    if isinstance(trial, FactTrial):
        return [*map(_ranked, trial.ranks), *_lost(trial), *map(_probed, trial.probes)]
    contexts = _Contexts(Folder(trial.path))
    return [_answered(row, contexts) for row in trial.sql(_ROWS).to_pylist()]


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
        facts={"expected": row["reference"], "answer": row["prediction"] or "(none)"},
        verdict=": ".join(filter(None, (verdict, (row["blame"] or "").replace("_", " ")))),
        miss=score is None or score < 0.5,
        seconds=row["retrieve_seconds"],
        error=row["error_message"],
        hits=partial(contexts.hits, row),
    )


def _ranked(row: RankRow) -> Frame:
    verdict = "error" if row.error_type else f"rank {row.rank}" if row.rank else "not found"
    marks = {row.stale_rank or 0: "stale", row.rank or 0: "answer"}
    place = f"{row.question_id}, repeat {row.repeat}"
    return _searched(row, place, {"expected": row.reference}, verdict, row.rank != 1, marks)


def _probed(row: ProbeRow) -> Frame:
    facts = {"forbidden": row.reference, "stated": " ".join(row.statements)}
    marks = dict.fromkeys(row.flagged, "forbidden")
    miss = bool(row.statements or row.error_type)
    return _searched(row, f"{row.question_id}, {row.phase}", facts, row.verdict, miss, marks)


def _searched(
    row: SearchRow,
    place: str,
    facts: dict[str, str],
    verdict: str,
    miss: bool,
    marks: dict[int, str],
) -> Frame:
    def hits() -> list[Hit]:
        return [Hit(text, marks.get(rank, "")) for rank, text in enumerate(row.hits, 1)]

    return Frame(
        row.system, place, row.question, facts, verdict, miss, row.seconds, row.error_message, hits
    )


def _lost(trial: FactTrial) -> Iterator[Frame]:
    for row in trial.writes:
        if row.outcome in ("lost", "unchecked"):
            yield Frame(row.system, row.fact_id, row.fact, {}, f"{row.outcome} write", miss=True)
