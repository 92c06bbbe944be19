"""`memtrial rescore`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import options as o


@o.takes("judge", "protocol", "reader", "concurrency", "max_cost")
def rescore(
    folder: o.Folder,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="NEW", help="A new folder to replay into.")
    ] = None,
    json: o.Json = False,
    **options: object,
) -> None:
    """Judge what is unjudged, or replay a trial with other models.

    With a new judge or protocol, the stored answers are replayed into NEW; with a new reader, the
    stored contexts. No memory system is needed, and DIR is left as it is.
    """
    from ..trial.commands.rescore import prepare_rescore
    from .progress import run_and_report

    parameters = options | {"folder": folder, "output": output}
    run_and_report("rescore", parameters, prepare_rescore(folder, options, output), json)
