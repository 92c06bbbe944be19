"""`memtrial run` and `memtrial plan`, which take the same arguments."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from ...core.spec.options import OPTIONS
from .. import options as o

_FROM = "Begin from this trial, and carry over all that still holds. Repeatable."
_REDO = "With --from: measure this system anew, though it seems unchanged. Repeatable."


@o.takes(*OPTIONS)
def run(
    context: Context,
    source: o.Source = None,
    output: o.Output = None,
    retry_failed: o.RetryFailed = False,
    json: o.Json = False,
    from_: Annotated[list[Path] | None, Option("--from", metavar="DIR", help=_FROM)] = None,
    redo: Annotated[list[str] | None, Option(metavar="LABEL", help=_REDO)] = None,
    **options: object,
) -> None:
    from ...deployments.connection import head_start

    if context.info_name == "run":
        context.with_resource(head_start())

    from ...trial.carrying.beginning import prepare_from
    from ...trial.setup.prepare import new_folder
    from ...trial.setup.request import read_request
    from ..progress import run_and_report
    from .plan import print_plan

    request = read_request(source, options | {"from": from_, "redo": redo})
    folder = output or new_folder()
    if context.info_name == "plan":
        print_plan(request, folder, retry_failed, json)
        return
    parameters = options | {"spec": source, "output": folder, "retry_failed": retry_failed}
    parameters |= {"from_folders": [str(path) for path in from_ or ()], "redo": redo}
    prepared = prepare_from(request, folder, retry_failed)
    run_and_report("benchmark", parameters, prepared, json, request.sources)
