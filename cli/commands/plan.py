"""Printing a plan."""

from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...core.wording import money
from ...report.wording import duration, plural
from ...trial.commands.plan import CALL_SECONDS, plan
from ...trial.setup.request import Request
from ..streams import printing_result, write_data


def print_plan(request: Request, folder: Path, retry_failed: bool, json: bool) -> None:
    planned = plan(request, folder, retry_failed)
    if json:
        write_data(planned.model_dump_json(indent=2) + "\n")
        return
    with printing_result() as output:
        console = Console(file=output, highlight=False, markup=False)
    console.print(
        f"{plural(planned.questions, 'question')} in "
        f"{plural(planned.conversations, 'conversation')}: {plural(planned.rows, 'row')}. "
        "Still to do:\n"
    )
    systems = _table("system", "stores to fill", "tokens to ingest", "searches", "ingest cost")
    for s in planned.systems:
        figures = (f"{n:,}" for n in (s.stores, s.tokens, s.searches))
        systems.add_row(Text(s.system), *figures, money(s.dollars))
    models = _table("model", "calls", "tokens in", "tokens out", "cost")
    for m in planned.models:
        figures = (f"{n:,}" for n in (m.calls, m.input_tokens, m.output_tokens))
        models.add_row(Text(f"{m.role} {m.model}"), *figures, money(m.dollars))
    for table in (systems, models):
        if table.rows:
            console.print(table, "")
    known = sum(s.dollars or 0 for s in planned.systems) + sum(
        m.dollars or 0 for m in planned.models
    )
    cost = money(known) + (" plus what is unknown" if planned.dollars is None else "")
    time = (
        "in batches, which may take a day"
        if planned.batch
        else f"about {duration(planned.seconds)}"
    )
    console.print(f"{planned.calls:,} reader and judge calls, {time}. Cost: {cost}.")
    if planned.first_look:
        console.print(
            f"That is the most. It may be settled after {planned.first_look:,} conversations."
        )
    console.print(
        f"Tokens are estimated. A call is taken to last {CALL_SECONDS:g} s, and a system's "
        "own cost is unknown, until the folder holds calls to measure. Equal prompts and caching "
        "can make it less. The time allows for rate limits only if you state them."
    )


def _table(first: str, *figures: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for name in figures:
        table.add_column(name, justify="right", no_wrap=True)
    return table
