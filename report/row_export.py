"""Exports: JSON lines, CSV and the workbook. Rows are written as they stream by, never all held."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from math import isfinite
from typing import IO, Any

import pyarrow as pa

from ..core.text import plural
from ..data.io.files import escape_formula
from ..scoring.summary import Part, Summary
from .benchmark_page import benchmark_page
from .page import Format
from .searches import Explainer

# Excel's limits. It counts a cell's length in UTF-16 units, and a sheet's rows with the header.
LONGEST_CELL = 32_767
MOST_ROWS = 1_048_576
_CUT = " […cut]"
_WIDE = {"question", "reference", "prediction", "context", "evidence", "detail", "advice"}
_WIDE |= {"judge_reply", "score_reasons"}
_TABLES = (
    *("leaderboard", "scores", "pairs", "detectable", "context", "blame", "evidence_blame"),
    *("cost", "break_even", "latency", "coverage", "gates", "systems", "outdated_pairs"),
)


def write_jsonl(rows: pa.RecordBatchReader, file: IO[bytes]) -> None:
    for row in _records(rows):
        # JSON has no NaN or Infinity.
        row |= {name: None for name, v in row.items() if isinstance(v, float) and not isfinite(v)}
        file.write(json.dumps(row, default=str).encode() + b"\n")


def write_longmemeval(rows: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """The official scorer averages over the lines it is given, so a failure gets an empty one."""
    for row in _records(rows):
        line = {"question_id": row["question_id"], "hypothesis": row["prediction"] or ""}
        file.write(json.dumps(line).encode() + b"\n")


def write_csv(rows: pa.RecordBatchReader, file: IO[bytes]) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        writer = csv.writer(text)
        writer.writerow(map(_cell, rows.schema.names))
        writer.writerows(map(_cell, line) for line in _lines(rows))
    finally:
        text.detach()


def with_reasons(rows: pa.RecordBatchReader, explainer: Explainer) -> pa.RecordBatchReader:
    """A benchmark's rows with a last column that accounts for each score."""
    field = pa.field("score_reasons", pa.string())

    def explained(batch: pa.RecordBatch) -> pa.RecordBatch:
        read = batch.drop_columns(["context", "evidence"])
        return batch.append_column(field, ["\n".join(explainer.lines(r)) for r in read.to_pylist()])

    return pa.RecordBatchReader.from_batches(rows.schema.append(field), map(explained, rows))


WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "longmemeval": write_longmemeval}


def _records(rows: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    return (row for batch in rows for row in batch.to_pylist())


def _lines(rows: pa.RecordBatchReader) -> Iterator[tuple[object, ...]]:
    """Not as dicts, since the columns of a query may have the same name."""
    for batch in rows:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _joined(value: object) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)


def _cell(value: object) -> object:
    return escape_formula(_joined(value)) if isinstance(value, str | list) else value


def write_xlsx(summary: Summary, rows: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """Write the summary on a few sheets, with numbers as numbers, and then the rows.

    Rows that don't fit a sheet continue on the next. The first sheet says what was cut.
    """
    from xlsxwriter import Workbook

    def fill(sheet: Any, header: Sequence[str], lines: Iterable[Iterable[object]]) -> int:
        """Returns the number of cells that were cut."""
        for column, name in enumerate(header):
            sheet.write_string(0, column, name, bold)
            sheet.set_column(column, column, 45 if name in _WIDE else max(len(name) + 4, 14))
        sheet.freeze_panes(1, 0)
        cells = ((r, c, cell) for r, line in enumerate(lines, 1) for c, cell in enumerate(line))
        return sum(_write_cell(sheet, *each) for each in cells)

    with Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
        bold, first = book.add_format({"bold": True, "bottom": 1}), book.add_worksheet("summary")
        lines, sheets, cut = _lines(rows), 0, 0
        for name in _TABLES:
            if records := [_flat(part) for part in getattr(summary, name)]:
                cut += fill(book.add_worksheet(name), list(records[0]), map(dict.values, records))
        while (head := list(islice(lines, 1))) or not sheets:
            sheets += 1
            sheet = book.add_worksheet("rows" if sheets == 1 else f"rows {sheets}")
            cut += fill(sheet, rows.schema.names, chain(head, islice(lines, MOST_ROWS - 2)))
        fill(first, ["about", "value"], _about(summary, cut, sheets))
        first.set_column(1, 1, 110, book.add_format({"text_wrap": True, "valign": "top"}))


def _write_cell(sheet: Any, row: int, column: int, value: object) -> bool:
    """Returns whether it was cut. It never calls `write`, which takes text for a formula."""
    text = "" if value is None else _joined(value)
    is_long = len(text) > LONGEST_CELL // 2 and len(text.encode("utf-16-le")) > 2 * LONGEST_CELL
    if is_long:
        units = text.encode("utf-16-le")[: 2 * (LONGEST_CELL - len(_CUT))]
        text = units.decode("utf-16-le", "ignore") + _CUT
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, int | float) and isfinite(value):
        sheet.write_number(row, column, value)
    elif text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup, and write it unescaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif value is not None:
        sheet.write_string(row, column, text)
    return is_long


def _flat(part: Part) -> dict[str, object]:
    record: dict[str, object] = {}
    for name, value in part.model_dump().items():
        if name in ("knobs", "by_run"):
            record[name] = json.dumps(value, ensure_ascii=False)
        elif isinstance(value, dict):
            record |= {f"{name}.{key}": each for key, each in value.items()}
        else:
            record[name] = value
    return record


def _about(summary: Summary, cut: int, sheets: int) -> Iterator[tuple[str, str]]:
    page = benchmark_page(summary)
    yield from (("stamp", summary.stamp), ("verdict", summary.verdict), ("setting", page.setting))
    yield from (("label", label) for label in summary.labels)
    yield from (("failed gate", line) for line in page.failed_gates)
    for section in page.sections_in(Format.TERMINAL):
        yield from ((section.heading, line) for line in section.text_lines())
    yield from (("warning", warning) for warning in summary.warnings)
    yield from (("note", note) for note in page.closing_notes)
    if cut:
        limit = f"Excel's limit of {LONGEST_CELL:,} characters"
        yield "cut", f"{plural(cut, 'cell')} cut at {limit}. The jsonl export holds them whole."
    if sheets > 1:
        yield "rows", f"The rows fill {sheets} sheets, as Excel allows {MOST_ROWS:,} on each."
    yield from (("trial", summary.metadata.id), ("reproduce", summary.reproduce))
