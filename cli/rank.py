"""memtrial rank"""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import options as o


def rank(
    source: o.SystemsSpec = None,
    systems: o.Systems = None,
    corpus: Annotated[
        Path | None, Option(metavar="FILE", help="The facts. [default: the bundled ones]")
    ] = None,
    gold: Annotated[Path | None, Option(metavar="FILE", help="The queries and answers.")] = None,
    k: Annotated[int | None, Option("-k", metavar="N", help="Hits a query. [default: 10]")] = None,
    repeat: Annotated[
        int | None, Option(metavar="N", help="Ask every query N times, on one ingest.")
    ] = None,
    wait: o.Wait = None,
    chart: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw the charts, as .png or .svg.")
    ] = None,
    output: o.Output = None,
    max_cost: o.MaxCost = None,
    retry_failed: o.RetryFailed = False,
    json: o.Json = False,
) -> None:
    """Store facts, check that none is lost, and see where the right one ranks.

    Several systems give an A/B with a paired test. With no argument: bm25 on the bundled facts.
    """
    from ..probes.prepare import prepare_rank, read_systems
    from ..report.dashboard import check_ending
    from ..trial.setup.prepare import new_folder
    from ..trial.setup.request import given
    from .findings import report_findings
    from .progress import run_with_progress

    if chart:
        check_ending(chart)
    request = read_systems(source, given(systems=systems, max_cost=max_cost), wait)
    folder = output or new_folder()
    run_with_progress(prepare_rank(request, folder, corpus, gold, k, repeat, retry_failed), "rank")
    report_findings(folder, json, chart=chart)
