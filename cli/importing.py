"""`memtrial import`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options as o
from .report import report


@o.takes(
    "limit",
    "offset",
    "questions",
    "categories",
    "reader",
    "judge",
    "protocol",
    "concurrency",
    "max_cost",
)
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
    json: o.Json = False,
    **options: object,
) -> None:
    """Score answers or contexts that were made elsewhere.

    Each row has a question_id or the question, and a hypothesis or a context; run, score and
    error are optional.
    """
    from ..tasks.inline import score_inline
    from ..trial.commands.importing import prepare_import
    from ..trial.setup.prepare import new_folder
    from .progress import run_and_report

    options |= {"dataset": dataset} if dataset else {}
    folder = output or new_folder()
    with prepare_import(file, system, folder, options, keep_scores) as attempt:
        if attempt.spec.reader or attempt.spec.judge:
            run_and_report("benchmark", {"output": folder}, nullcontext(attempt), json)
            return
        score_inline(attempt)
    report(folder, json)
