"""memtrial probe"""

from typing import Annotated

from typer import Option

from . import options as o


def probe(
    source: o.SystemsSpec = None,
    systems: o.Systems = None,
    probes: Annotated[
        list[str] | None,
        Option("--probe", metavar="FILE|NAME", help="Repeatable. [default: all bundled probes]"),
    ] = None,
    wait: o.Wait = None,
    output: o.Output = None,
    max_cost: o.MaxCost = None,
    retry_failed: o.RetryFailed = False,
    json: o.Json = False,
) -> None:
    """See whether a store invents statements, retracts them, leaks, or keeps dropped data."""
    from ..probes.prepare import prepare_probe, read_systems
    from ..trial.setup.prepare import new_folder
    from ..trial.setup.request import given
    from .findings import report_findings
    from .progress import run_with_progress

    request = read_systems(source, given(systems=systems, max_cost=max_cost), wait)
    folder = output or new_folder()
    run_with_progress(prepare_probe(request, folder, probes or (), retry_failed), "probe")
    report_findings(folder, json)
