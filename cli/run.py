"""`memtrial run` and `memtrial plan`, which take the same arguments."""

from typing import Annotated

from typer import Context, Option

from . import options as o


def run(
    context: Context,
    source: o.Source = None,
    output: o.Output = None,
    dataset: o.Dataset = None,
    systems: o.Systems = None,
    budgets: o.Budgets = None,
    runs: o.Runs = None,
    limit: o.Limit = None,
    offset: o.Offset = None,
    questions: o.Questions = None,
    categories: o.Categories = None,
    reader: o.Reader = None,
    judge: o.Judge = None,
    protocol: o.Protocol = None,
    concurrency: o.Concurrency = None,
    max_cost: o.MaxCost = None,
    dask: Annotated[
        str | None, Option(metavar="ADDRESS|local", help="Run the tasks on a Dask cluster.")
    ] = None,
    retry_failed: o.RetryFailed = False,
    json: o.Json = False,
) -> None:
    from ..deployments.connection import head_start

    if context.info_name == "run":
        context.with_resource(head_start())

    from ..trial.setup.prepare import new_folder, prepare
    from ..trial.setup.request import given, read_request
    from .plan import print_plan
    from .progress import run_and_report

    options = given(
        dataset=dataset,
        systems=systems,
        budgets=budgets,
        runs=runs,
        limit=limit,
        offset=offset,
        questions=questions,
        categories=categories,
        reader=reader,
        judge=judge,
        protocol=protocol,
        concurrency=concurrency,
        max_cost=max_cost,
        dask=dask,
    )
    request, folder = read_request(source, options), output or new_folder()
    if context.info_name == "plan":
        print_plan(request, folder, retry_failed, json)
    else:
        run_and_report(prepare(request, folder, retry_failed), "benchmark", json)
