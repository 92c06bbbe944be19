"""`memtrial rescore`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import options as o


def rescore(
    folder: o.Folder,
    judge: o.Judge = None,
    protocol: o.Protocol = None,
    reader: o.Reader = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="NEW", help="A new folder to replay into.")
    ] = None,
    concurrency: o.Concurrency = None,
    max_cost: o.MaxCost = None,
    json: o.Json = False,
) -> None:
    """Judge what is unjudged, or replay a trial with other models.

    With a new judge or protocol, the stored answers are replayed into NEW; with a new reader, the
    stored contexts. No memory system is needed, and DIR is left as it is.
    """
    from ..trial.commands.rescore import prepare_rescore
    from ..trial.setup.request import given
    from .progress import run_and_report

    options = given(
        judge=judge, protocol=protocol, reader=reader, concurrency=concurrency, max_cost=max_cost
    )
    run_and_report(prepare_rescore(folder, options, output), "rescore", json)
