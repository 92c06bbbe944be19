"""memtrial rank"""

from pathlib import Path
from typing import Annotated

from typer import Option

from .. import options as o
from .report import report


@o.takes("systems", "max_cost")
def rank(
    source: o.SystemsSpec = None,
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
    retry_failed: o.RetryFailed = False,
    json: o.Json = False,
    **options: object,
) -> None:
    """Store facts, check that none is lost, and see where the right one ranks.

    Several systems give an A/B with a paired test. With no argument: bm25 on the bundled facts.
    """
    from ...probes.prepare import read_systems
    from ...probes.rank.prepare import prepare_rank
    from ...report.dashboard import check_ending
    from ...trial.setup.prepare import new_folder
    from ..progress import run_with_progress

    if chart:
        check_ending(chart)
    request = read_systems(source, options, wait)
    folder = output or new_folder()
    material = {"corpus": corpus, "gold": gold, "k": k, "repeat": repeat}
    form = {"spec": source, "wait": wait, "output": folder, "retry_failed": retry_failed}
    prepared = prepare_rank(request, folder, corpus, gold, k, repeat, retry_failed)
    run_with_progress("rank", options | material | form, prepared)
    report(folder, json, dashboard=chart)
