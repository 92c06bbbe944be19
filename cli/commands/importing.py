"""`memtrial import`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...core.errors import InputError
from .. import options as o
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
    "panel",
    "batch",
    *o.RATE_LIMITS,
)
def import_(
    file: Annotated[
        Path | None,
        Argument(metavar="FILE", help="JSONL, JSON, CSV or xlsx rows, or a harness's results."),
    ] = None,
    system: Annotated[
        str | None, Option("-s", "--system", metavar="NAME", help="The name that the report shows.")
    ] = None,
    published: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Instead of a file: see memtrial list published. Repeatable."),
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Where the questions come from.")
    ] = None,
    output: o.Output = None,
    keep_scores: Annotated[
        bool, Option("--keep-scores", help="Keep the file's verdicts instead of judging.")
    ] = False,
    top_k: Annotated[
        int | None, Option(min=1, metavar="N", help="Of Mem0's results, those from N memories.")
    ] = None,
    claimed: Annotated[
        float | None,
        Option(metavar="X", help="The score that the file's publisher states."),
    ] = None,
    claimed_by: Annotated[
        str | None, Option(metavar="SOURCE", help="Where it is stated, such as an address.")
    ] = None,
    json: o.Json = False,
    **options: object,
) -> None:
    """Score answers or contexts that were made elsewhere.

    Each row has a question_id or the question, and a hypothesis or a context; run, score and
    error are optional. Published answers keep their publisher's verdicts unless a judge is named.
    """
    from ...core.metadata import Claim
    from ...tasks.inline import score_inline
    from ...trial.commands.importing import Source, prepare_import, published_sources
    from ...trial.setup.prepare import new_folder
    from ..progress import run_and_report

    options |= {"dataset": dataset} if dataset else {}
    folder = output or new_folder()
    if bool(file) == bool(published):
        raise InputError("Name either a FILE, or --published NAME (see memtrial list published).")
    if (claimed is None) == bool(claimed_by) or (claimed_by and published):
        raise InputError("--claimed and --claimed-by go together, and with a FILE.")
    if claimed is not None and not 0 <= claimed <= 1:
        raise InputError(f"--claimed is {claimed:g}. Scores run from 0 to 1: write 92.5% as 0.925.")
    if file and system is None:
        raise InputError("Give the name that the report should show, with --system.")
    if system is not None and len(set(published or ())) > 1:
        raise InputError("--system names one system. Leave it out, or import one at a time.")
    claim = Claim(score=claimed or 0, source=claimed_by) if claimed_by else None
    found = (
        [Source(file, "", claim=claim)]
        if file
        else published_sources(published or (), folder, options)
    )
    sources = [replace(s, label=s.label if system is None else system, top_k=top_k) for s in found]
    keep_scores = keep_scores or bool(published and "judge" not in options)
    with prepare_import(sources, folder, options, keep_scores) as attempt:
        if attempt.spec.reader or attempt.spec.judge:
            run_and_report("benchmark", {"output": folder}, nullcontext(attempt), json)
            return
        score_inline(attempt)
    report(folder, json)
