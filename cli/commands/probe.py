"""memtrial probe"""

from typing import Annotated

from typer import Option

from .. import options as o
from .report import report


@o.takes("systems", "max_cost")
def probe(
    source: o.SystemsSpec = None,
    probes: Annotated[
        list[str] | None,
        Option("--probe", metavar="FILE|NAME", help="Repeatable. [default: all bundled probes]"),
    ] = None,
    wait: o.Wait = None,
    output: o.Output = None,
    retry_failed: o.RetryFailed = False,
    json: o.Json = False,
    **options: object,
) -> None:
    """See whether a store invents statements, retracts them, leaks, or keeps dropped data."""
    from ...probes.prepare import read_systems
    from ...probes.probe.prepare import prepare_probe
    from ...trial.setup.prepare import new_folder
    from ..progress import run_with_progress

    request = read_systems(source, options, wait)
    folder = output or new_folder()
    form = {"spec": source, "wait": wait, "output": folder, "retry_failed": retry_failed}
    prepared = prepare_probe(request, folder, probes or (), retry_failed)
    run_with_progress("probe", options | {"probes": probes} | form, prepared)
    report(folder, json)
