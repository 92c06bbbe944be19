"""The data of the question browser: three gzipped blocks, which `templates/browser.js` reads.

`rows` is JSON. Its columns have a slot for each question, run and entry, nested in that order.
`lines` has each distinct line of the contexts, once. `contexts` is 32-bit integers: for
each slot where its line numbers start, then for each slot how many there are (-1 if the context is
not held), then the line numbers. Only `rows` is unpacked when the page opens.
"""

import base64
import gzip
import json
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from math import ceil
from typing import Any

import numpy as np
from markupsafe import Markup

from ..scoring.queries import Connection, read_sql
from ..scoring.summary import Coverage, Summary
from . import wording as w
from .searches import RANK_COLUMNS, SCORED_BY, Explainer, describe_ranks

MOST_ROWS = 50_000
# In characters: all the contexts that are read, their distinct lines, and one answer or reply.
MOST_CONTEXT = 600_000_000
MOST_LINES = 16_000_000
LONGEST_TEXT = 2_000

# For a system, budget and run: each context, as UTF-8, with the ids of the questions that share it.
Contexts = Callable[[str, int | None, int], Iterable[tuple[bytes, list[str]]]]
_TEXTS = {"answer": "prediction", "reply": "judge_reply", "error": "error"}


def browse(
    summary: Summary, connection: Connection, contexts: Contexts, explainer: Explainer
) -> dict[str, object]:
    """The choices of the filters, what the page `holds` in a sentence, and the three `blocks`.

    Whole runs are left out before questions are, and contexts before answers.
    """
    entries = [line for line in summary.coverage if line.run == 1]
    all_runs = max(line.run for line in summary.coverage)
    runs = min(max(MOST_ROWS // (summary.questions * len(entries)), 1), all_runs)
    step = ceil(summary.questions / max(MOST_ROWS // len(entries), 1))
    fields = "question_id AS id, question AS text, category, reference, evidence, unanswerable"
    asked = connection.sql(f"SELECT {fields}, alternatives FROM questions ORDER BY position")
    questions = asked.to_arrow_table().to_pylist()[::step]
    ids = [question["id"] for question in questions]
    sizes = {"runs": runs, "entries": len(entries), "step": step, "by_recall": summary.by_recall}
    found = connection.sql(read_sql("browsed").format(ranks=RANK_COLUMNS), params=sizes)
    rows = _columns(found.to_arrow_table().to_pylist(), len(ids) * runs * len(entries), explainer)

    keys = [entry.key for entry in entries]
    kept = (line for line in summary.coverage if line.run <= runs)
    passes = {(line.run - 1) * len(keys) + keys.index(line.key): line for line in kept}
    context_step = max(ceil(4 * sum(filter(None, rows["tokens"])) / MOST_CONTEXT), 1)
    while True:
        held = {id: n for n, id in enumerate(ids) if context_step and n % context_step == 0}
        lines, numbers = _number_lines(contexts, passes, held, (len(ids), runs * len(keys)))
        if not held or len(lines) <= MOST_LINES:
            break
        # 0 stands for no contexts at all.
        context_step *= ceil(len(lines) / MOST_LINES) if context_step < len(ids) else 0

    rewriters = {each.system for each in summary.systems if each.rewrites}
    budgets = (w.budget_name(summary, e) for e in sorted(entries, key=lambda e: -(e.budget or 0)))
    choices = {
        "categories": sorted({question["category"] for question in questions}),
        "systems": [each.system for each in summary.systems],
        "budgets": [name for name in dict.fromkeys(budgets) if name != w.NOTHING],
    }
    described = [
        {
            "name": w.printable(w.full_name(summary, each)),
            "system": each.system,
            "budget": w.budget_name(summary, each),
            "runs": sum(line.key == each.key for line in summary.coverage),
            "estimate": each.system in rewriters,
        }
        for each in entries
    ]
    document = {"questions": questions, "entries": described, "runs": runs, "rows": rows, **choices}
    document |= {"causes": w.CAUSES, "by_recall": summary.by_recall, "scored_by": SCORED_BY}
    as_json = json.dumps(document, separators=(",", ":")).encode()
    blocks = {"rows": _pack(as_json), "lines": _pack(lines), "contexts": _pack(numbers)}
    return document | {"holds": _holds(runs, all_runs, step, step * context_step), "blocks": blocks}


def _columns(rows: list[dict[str, Any]], slots: int, explainer: Explainer) -> dict[str, list[Any]]:
    """A system that was imported with fewer runs leaves slots empty."""
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * slots)
    for row in rows:
        row["ranks"] = describe_ranks(row["ranks"])
        row["reasons"] = [each._replace(why=_cut(each.why)) for each in explainer.reasons(row)]
        row |= {name: (text := row.pop(own)) and _cut(text) for name, own in _TEXTS.items()}
        row["reply"] = None if row["reasons"] else row["reply"]
        slot = row.pop("slot")
        del row["question_id"], row["votes"]
        for name, value in row.items():
            columns[name][slot] = value
    return columns


def _cut(text: str) -> str:
    more = len(text) - LONGEST_TEXT
    return f"{text[:LONGEST_TEXT]} […and {more:,} more characters]" if more > 0 else text


def _number_lines(
    contexts: Contexts,
    passes: Mapping[int, Coverage],
    held: Mapping[str, int],
    shape: tuple[int, int],
) -> tuple[bytes, bytes]:
    """The blocks `lines` and `contexts`. Slots have a row per question and a column per pass."""
    starts, lengths, numbers = np.zeros(shape), np.full(shape, -1), array("i")
    lines: dict[bytes, int] = defaultdict(count().__next__)
    for column, line in passes.items():
        for context, ids in contexts(line.system, line.budget, line.run):
            if sharers := [held[id] for id in ids if id in held]:
                start = len(numbers)
                numbers.extend(map(lines.__getitem__, context.split(b"\n")))
                for row in sharers:
                    starts[row, column], lengths[row, column] = start, len(numbers) - start
    # Sorted, a line that the budget cut lies beside the whole one, and gzip finds it.
    ordered = sorted(lines)
    places = np.argsort([lines[line] for line in ordered])[np.asarray(numbers)]
    block = np.concatenate([starts, lengths, places], axis=None, dtype="<i4", casting="unsafe")
    return b"\n".join(ordered), block.tobytes()


def _pack(content: bytes) -> Markup:
    """Base64, so that no text can end the element that holds it."""
    return Markup(base64.b64encode(gzip.compress(content, 1, mtime=0)).decode())


def _holds(runs: int, all_runs: int, step: int, context_step: int) -> str:
    text = f"This page holds {'every question' if step == 1 else f'one question in {step:,}'}"
    if runs < all_runs:
        text += f" of {'the first run' if runs == 1 else f'the first {runs} runs'} of {all_runs}"
    if context_step != step:
        some = f"the contexts of one question in {context_step:,}"
        text += f", with {some if context_step else 'no contexts'}"
    whole = (runs, step, context_step) == (all_runs, 1, 1)
    return f"{text}." if whole else f"{text}, to stay small. memtrial export gives every row."
