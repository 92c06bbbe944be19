"""The data of the question browser: three gzipped blocks, which `templates/browser.js` reads.

`rows` is JSON. Its columns have a slot for each question, run and entry, nested in that order.
`lines` has each distinct line of the contexts, once. `contexts` is 32-bit integers: for
each slot where its line numbers start, then for each slot how many there are (-1 if the context is
not held), then the line numbers. Only `rows` is unpacked when the page opens.
"""

import base64
import gzip
import json
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from ..scoring.summary import Summary
from ..scoring.views import Connection
from . import wording as w

MOST_ROWS = 50_000
# In characters: all the contexts that are read, their distinct lines, and one answer or reply.
MOST_CONTEXT = 600_000_000
MOST_LINES = 16_000_000
LONGEST_TEXT = 2_000

_SLOT = "(number * $runs + run - 1) * $entries + entry"
_QUESTIONS = """
CREATE OR REPLACE TEMP TABLE browsed AS
SELECT place // $step AS number, *
FROM (SELECT row_number() OVER (ORDER BY position) - 1 AS place, * FROM questions)
WHERE place % $step = 0
"""
_ROWS = f"""
SELECT {_SLOT} AS slot, score, metric, blame, context_tokens AS tokens,
       coalesce(evidence_recall, evidence_recall_estimate) AS recall,
       prediction AS answer, judge_reply AS reply,
       nullif(concat_ws(': ', error_type, error_message), '') AS error
FROM rows JOIN (SELECT position, number FROM browsed) USING (position)
WHERE run <= $runs
"""
# A context belongs to the first slot that has it. For each distinct line: its places in those
# slots, and the slots that share each context that begins with it.
_LINES = f"""
WITH contexts AS (
    SELECT list_sort(list({_SLOT})) AS slots, string_split(context, chr(10)) AS lines
    FROM retrievals JOIN browsed USING (question_id)
    JOIN (SELECT entry, system AS s, budget AS b, run AS r FROM expected)
        ON (system = s AND budget IS NOT DISTINCT FROM b AND run = r)
    WHERE run <= $runs AND number % $step = 0 AND context IS NOT NULL
    GROUP BY context
), lines AS (
    SELECT slots, unnest(lines) AS line, unnest(range(len(lines))) AS place FROM contexts
)
SELECT line, list((slots[1] << 32) + place) AS places, list(slots) FILTER (place = 0) AS sharers
FROM lines GROUP BY line ORDER BY line
"""


@dataclass(frozen=True)
class Browser:
    """`holds` states the selection. The lists are the choices of the filters."""

    holds: str
    categories: list[str]
    systems: list[str]
    budgets: list[str]
    entries: list[str]
    runs: int
    data: dict[str, Markup]


def runs_held(summary: Summary) -> int:
    """The browser reads no later run."""
    in_a_run = sum(line.expected for line in summary.coverage if line.run == 1)
    return min(max(MOST_ROWS // in_a_run, 1), max(line.run for line in summary.coverage))


def browse(summary: Summary, connection: Connection) -> Browser:
    """Whole runs are left out before questions are, and contexts before answers."""
    entries = [line for line in summary.coverage if line.run == 1]
    runs, all_runs = runs_held(summary), max(line.run for line in summary.coverage)
    step = ceil(summary.questions / max(MOST_ROWS // len(entries), 1))
    connection.execute(_QUESTIONS, {"step": step})
    questions = connection.sql("FROM browsed ORDER BY number").to_arrow_table().to_pylist()
    shape = {"runs": runs, "entries": len(entries)}
    slots = len(questions) * runs * len(entries)
    rows = _read_rows(connection, shape, slots)

    context_step = max(ceil(4 * sum(filter(None, rows["tokens"])) / MOST_CONTEXT), 1)
    lines, context_step = _read_lines(connection, shape, context_step, len(questions))

    categories = sorted({question["category"] for question in questions})
    systems = [each.system for each in summary.systems]
    rewriters = {each.system for each in summary.systems if each.rewrites}
    budgets = {
        e.key: w.budget_name(summary, e) for e in sorted(entries, key=lambda e: -(e.budget or 0))
    }
    choices = [name for name in dict.fromkeys(budgets.values()) if name != w.NOTHING]
    document = {
        "questions": [_question(question, categories) for question in questions],
        "entries": [
            {
                "name": w.printable(w.entry_name(each)),
                "system": systems.index(each.system),
                "budget": choices.index(name) if (name := budgets[each.key]) in choices else None,
                "estimate": each.system in rewriters,
            }
            for each in entries
        ],
        "runs": runs,
        "rows": rows,
        "causes": w.CAUSES,
    }
    return Browser(
        holds=_holds(runs, all_runs, step, None if lines is None else step * context_step),
        categories=categories,
        systems=systems,
        budgets=choices,
        entries=[w.entry_name(each) for each in entries],
        runs=runs,
        data={
            "rows": _pack(json.dumps(document, separators=(",", ":")).encode()),
            "lines": _pack("\n".join(lines["line"].to_pylist() if lines else ()).encode()),
            "contexts": _pack(_number_contexts(lines, slots)),
        },
    )


def _question(row: dict[str, Any], categories: list[str]) -> dict[str, Any]:
    same = {name: row[name] for name in ("category", "reference", "evidence", "unanswerable")}
    number = categories.index(row["category"])
    return {"id": row["question_id"], "text": row["question"], "category_number": number, **same}


def _read_rows(connection: Connection, shape: dict[str, int], slots: int) -> dict[str, list[Any]]:
    table = connection.sql(_ROWS, params=shape).to_arrow_table()
    # A system that was imported with fewer runs leaves slots empty.
    places = np.full(slots, -1)
    places[table["slot"].to_numpy()] = np.arange(len(table))
    table = table.drop_columns("slot").take(pa.array(places, mask=places < 0))
    rows: dict[str, list[Any]] = table.to_pydict()
    for name in ("answer", "reply", "error"):
        rows[name] = [t if not t or len(t) <= LONGEST_TEXT else _cut(t) for t in rows[name]]
    return rows


def _cut(text: str) -> str:
    return f"{text[:LONGEST_TEXT]} […and {len(text) - LONGEST_TEXT:,} more characters]"


def _read_lines(
    connection: Connection, shape: dict[str, int], step: int, questions: int
) -> tuple[pa.Table | None, int]:
    """The lines of every `step`th question, or of fewer if they are too many."""
    # DuckDB can't see that the retrievals are large, and would copy them all to build a join.
    connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    try:
        while True:
            table = connection.sql(_LINES, params=shape | {"step": step}).to_arrow_table()
            if (size := table["line"].nbytes) <= MOST_LINES:
                return table, step
            if step >= questions:
                return None, step
            step *= ceil(size / MOST_LINES)
    finally:
        connection.execute("RESET disabled_optimizers")


def _number_contexts(lines: pa.Table | None, slots: int) -> bytes:
    starts, lengths, numbers = np.zeros(slots), np.full(slots, -1), np.zeros(0)
    if lines:
        places = lines["places"].combine_chunks()
        keys = places.flatten().to_numpy()
        numbers = pc.list_parent_indices(places).to_numpy()[np.argsort(keys)]
        counts = np.bincount(keys >> 32, minlength=slots)
        sharers = lines["sharers"].combine_chunks().flatten()
        sharing = sharers.flatten().to_numpy()
        owners = pc.list_element(sharers, 0).take(pc.list_parent_indices(sharers)).to_numpy()
        starts[sharing], lengths[sharing] = (counts.cumsum() - counts)[owners], counts[owners]
    return np.concatenate([starts, lengths, numbers]).astype("<i4").tobytes()


def _pack(content: bytes) -> Markup:
    """Base64, so that no text can end the element that holds it."""
    return Markup(base64.b64encode(gzip.compress(content, 1, mtime=0)).decode())


def _holds(runs: int, all_runs: int, step: int, context_step: int | None) -> str:
    text = (
        "This page holds every question"
        if step == 1
        else f"This page holds one question in {step:,}"
    )
    if runs < all_runs:
        text += f" of {'the first run' if runs == 1 else f'the first {runs} runs'} of {all_runs}"
    if context_step != step:
        some = (
            f"the contexts of one question in {context_step:,}" if context_step else "no contexts"
        )
        text += f", with {some}"
    whole = (runs, step, context_step) == (all_runs, 1, 1)
    return f"{text}." if whole else f"{text}, to stay small. memtrial export gives every row."
