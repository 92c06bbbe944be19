"""`memtrial import`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options as o
from .report import report


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="JSONL, JSON, CSV or xlsx rows.")],
    system: Annotated[
        str, Option("-s", "--system", metavar="NAME", help="The name that the report shows.")
    ],
    dataset: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Where the questions come from.")
    ] = None,
    output: o.Output = None,
    keep_scores: Annotated[
        bool, Option("--keep-scores", help="Keep the file's verdicts instead of judging.")
    ] = False,
    limit: o.Limit = None,
    offset: o.Offset = None,
    questions: o.Questions = None,
    categories: o.Categories = None,
    reader: o.Reader = None,
    judge: o.Judge = None,
    protocol: o.Protocol = None,
    concurrency: o.Concurrency = None,
    max_cost: o.MaxCost = None,
    json: o.Json = False,
) -> None:
    """Score answers or contexts that were made elsewhere.

    Each row has a question_id, and a hypothesis or a context; run and score are optional.
    """
    from ..flows.engine.lanes import work_through
    from ..trial.commands.importing import prepare_import
    from ..trial.setup.prepare import new_folder
    from ..trial.setup.request import given
    from .progress import run_and_report

    options = given(
        dataset=dataset,
        limit=limit,
        offset=offset,
        questions=questions,
        categories=categories,
        reader=reader,
        judge=judge,
        protocol=protocol,
        concurrency=concurrency,
        max_cost=max_cost,
    )
    folder = output or new_folder()
    with prepare_import(file, system, folder, options, keep_scores) as attempt:
        if attempt.spec.reader or attempt.spec.judge:
            run_and_report(nullcontext(attempt), "import", json)
            return
        # With no call to retry or to pay for, Prefect's start-up would be most of the wait.
        work_through(attempt)
    report(folder, json)
