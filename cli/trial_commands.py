"""The commands that make trials and datasets: run, rescore, import, rank, generate and the like."""
# ruff: noqa: B008

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from typer import Argument, Context, Exit

from ..core.errors import InputError, MemtrialError
from ..core.remedy import Command
from ..core.spec.options import GENERATE, MODELS, PROBE, RANK, RESCORE, RUN, SPENDING, of_spec
from ..core.text import at_home, plural
from . import options as o
from .options import option, switch
from .process import interrupt_on_sigterm, write_json
from .result_commands import save_and_print


@o.takes(RUN)
def run(context: Context, *, json: o.Json = False, **fields: Any) -> None:
    from ..deployments.connection import head_start

    if context.info_name == "run":
        head_start()

    from ..flows.beginning import benchmark_request
    from ..trial.setup.prepare import prepare
    from .progress import print_plan, run_and_report

    asked = benchmark_request(fields), _with_output(fields)["output"], fields["retry_failed"]
    if context.info_name == "plan":
        print_plan(*asked, json)
    else:
        run_and_report("benchmark", fields, prepare(*asked), json, asked[0].sources)


def _with_output(fields: dict[str, Any]) -> dict[str, Any]:
    """Set the field `output` to a new folder, unless it names one."""
    from ..trial.setup.prepare import new_folder

    fields["output"] = fields["output"] or new_folder()
    return fields


@o.takes(RESCORE)
def rescore(*, json: o.Json = False, **fields: Any) -> None:
    """Judge what is unjudged, or replay a trial with other models.

    With a new judge or protocol, the stored answers are replayed into NEW; with a new reader, the
    stored contexts. No memory system is needed, and DIR is left as it is.
    """
    from ..flows.beginning import begin_rescore
    from .progress import run_and_report

    run_and_report("rescore", fields, begin_rescore(fields), json)


@o.takes(of_spec("limit", "offset", "questions", "categories") | MODELS | SPENDING)
def import_(
    file: Path | None = Argument(None, help="JSONL, JSON, CSV or xlsx, or a harness's results."),
    system: str | None = option("NAME", "The name that the report shows.", *o.SYSTEM),
    published: list[str] | None = option("NAME", "Repeatable. See memtrial list published."),
    dataset: str | None = option("NAME|FILE", "Where the questions come from."),
    output: o.Output = None,
    keep_scores: bool = switch("--keep-scores", "Keep the file's verdicts instead of judging."),
    top_k: int | None = option("N", "Of Mem0's results, those from N memories.", min=1),
    claimed: float | None = option("X", "The score that the file's publisher states."),
    claimed_by: str | None = option("SOURCE", "Where it is stated, such as an address."),
    json: o.Json = False,
    **options: object,
) -> None:
    """Score answers or contexts that were made elsewhere.

    Each row has a question_id or the question, and a hypothesis or a context; run, score and
    error are optional. Published answers keep their publisher's verdicts unless a judge is named.
    """
    from ..core.metadata import Claim
    from ..data.harness_results import FileToImport
    from ..tasks.steps import run_inline
    from ..trial.commands.importing import prepare_import, published_sources
    from ..trial.setup.prepare import new_folder
    from .progress import run_and_report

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
        [FileToImport(file, "", claim=claim)]
        if file
        else published_sources(published or (), folder, options)
    )
    sources = [replace(s, label=s.label if system is None else system, top_k=top_k) for s in found]
    keep_scores = keep_scores or bool(published and "judge" not in options)
    with prepare_import(sources, folder, options, keep_scores) as attempt:
        if attempt.spec.reader or attempt.spec.judge:
            run_and_report("benchmark", {"output": folder}, nullcontext(attempt), json)
            return
        run_inline(attempt)
    _report(folder, json)


@o.takes(RANK)
def rank(
    *,
    chart: Path | None = option("FILE", "Also draw the charts, as .png or .svg."),
    json: o.Json = False,
    **fields: Any,
) -> None:
    """Store facts, check that none is lost, and see where the right one ranks.

    Several systems give an A/B with a paired test. With no argument: bm25 on the bundled facts.
    """
    from ..flows.beginning import begin_rank
    from ..report.html import check_ending
    from .progress import run_with_progress

    if chart:
        check_ending(chart)
    _report(run_with_progress("rank", fields, begin_rank(_with_output(fields))), json, chart)


@o.takes(PROBE)
def probe(*, json: o.Json = False, **fields: Any) -> None:
    """See whether a store invents statements, retracts them, leaks, or keeps dropped data."""
    from ..flows.beginning import begin_probe
    from .progress import run_with_progress

    _report(run_with_progress("probe", fields, begin_probe(_with_output(fields))), json)


def _report(folder: Path, json: bool, chart: Path | None = None) -> None:
    from ..kinds import open_results

    trial = open_results(folder)
    save_and_print(trial, summary := trial.summary(), "json" if json else "terminal", chart)
    raise Exit(0 if summary.verified else 1)


@o.takes(GENERATE)
def generate(*, json: o.Json = False, **fields: Any) -> None:
    """Write a dataset of checked questions from chat logs. The same command resumes it."""
    from ..generating.generation import begin_generation, plan_only, read_options
    from ..generating.summary import NOTHING_KEPT, describe_plan, describe_summary

    only_plans = fields.pop("plan")
    request, settings = read_options(fields | {"output": str(fields["output"])})
    if only_plans:
        planned = plan_only(request, settings)
        write_json(planned) if json else print(describe_plan(planned))
        return

    from ..deployments.connection import head_start
    from ..deployments.local import run_flow
    from .progress import showing_progress

    interrupt_on_sigterm()
    head_start()
    with begin_generation(request, settings) as generation, showing_progress() as show:
        print(describe_plan(generation.plan), file=sys.stderr)
        run_flow("generate", fields, generation, generation.how_to_resume, show)
    summary = generation.summary
    assert summary
    if json:
        write_json(summary)
    else:
        print(describe_summary(summary))
    if not summary.kept:
        raise MemtrialError(NOTHING_KEPT)
    print(f"Next: {Command.to_try(summary.output)}", file=sys.stderr)


def synthesize(
    output: Path = option("FILE", "The dataset: .jsonl or .json.", "-o", "--output", default=...),
    seed: int = option("N", "The same seed gives the same bytes.", default=0),
    people: int = option("N", "Each has a history.", default=10, min=1),
    tokens: list[int] = option("N", "A history's length. Repeatable.", default=[10_000, 100_000]),
) -> None:
    """Write a dataset whose facts change over time, with exact answers. It needs no key."""
    from ..generating import synthesis

    written = synthesis.synthesize(at_home(output), seed, people, tokens)
    print(f"Wrote {plural(written, 'conversation')}. Next: {Command.to_try(output)}")
