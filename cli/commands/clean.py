"""`memtrial clean`."""

import sys
from collections import Counter
from typing import Annotated

import typer

from .. import options as o
from ..streams import printing_result


def clean(
    folder: o.Folder,
    systems: Annotated[
        list[str] | None,
        typer.Option(
            "-s", "--system", metavar="FILE:CLASS", help="An adapter file or module to trust."
        ),
    ] = None,
) -> None:
    """Drop the stores that a trial kept or left behind. Its results stay."""
    from ...trial.commands.clean import clean

    outcomes = Counter(failure and str(failure) for _, failure in clean(folder, systems or ()))
    with printing_result():
        print(f"Dropped {outcomes.pop(None, 0)} stores.")
    for reason, count in outcomes.items():
        print(f"{count} could not be dropped: {reason}", file=sys.stderr)
    raise typer.Exit(1 if outcomes else 0)
