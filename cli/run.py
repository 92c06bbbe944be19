"""`memtrial run` and `memtrial plan`, which take the same arguments."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Context, Option

from ..core.errors import InputError
from ..core.options import OPTIONS
from . import options as o


@o.takes(*OPTIONS)
def run(
    context: Context,
    source: o.Source = None,
    output: o.Output = None,
    retry_failed: o.RetryFailed = False,
    json: o.Json = False,
    from_: Annotated[
        list[Path] | None,
        Option("--from", metavar="DIR", help="Carry over the rows of DIR's unchanged systems."),
    ] = None,
    **options: object,
) -> None:
    from ..deployments.connection import head_start

    if context.info_name == "run":
        context.with_resource(head_start())

    from ..trial.commands.carry_over import carry_over
    from ..trial.setup.prepare import new_folder, prepare
    from ..trial.setup.request import read_request
    from .plan import print_plan
    from .progress import run_and_report

    request, folder = read_request(source, options), output or new_folder()
    if from_:
        if from_[1:]:
            raise InputError("--from takes one folder.")
        if context.info_name == "plan" and not (folder / "trial.json").exists():
            folder = Path(context.with_resource(TemporaryDirectory()))
        carry_over(from_[0], request, folder)
    if context.info_name == "plan":
        print_plan(request, folder, retry_failed, json)
    else:
        parameters = options | {"spec": source, "output": folder, "retry_failed": retry_failed}
        run_and_report("benchmark", parameters, prepare(request, folder, retry_failed), json)
