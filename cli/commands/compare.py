"""memtrial compare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ...core.errors import InputError
from ..options import Json
from ..streams import write_data


def compare(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Results folders. The first is the baseline.")
    ],
    json: Json = False,
    fail_on_regression: Annotated[
        bool,
        Option(
            "--fail-on-regression",
            help="Exit 1 on a significant drop, an outage, or if it can't tell.",
        ),
    ] = False,
    min_drop: Annotated[
        float, Option(metavar="SHARE", help="A regression must also exceed this, such as 0.02.")
    ] = 0.0,
    force: Annotated[
        bool, Option("--force", help="Compare across datasets, readers, judges or protocols.")
    ] = False,
    markdown: Annotated[
        bool, Option("--markdown", help="Print a short comment for a pull request.")
    ] = False,
) -> None:
    """Compare the systems of one trial, or trials with the first."""
    from ...kinds import compare_trials
    from ...report.formats.comment import render_comment
    from ...report.formats.terminal import print_comparison

    if json and markdown:
        raise InputError("Choose one of --json and --markdown.")
    comparison = compare_trials(folders, force, min_drop)
    if json:
        write_data(comparison.model_dump_json(indent=2) + "\n")
    elif markdown:
        write_data(render_comment(comparison))
    else:
        print_comparison(comparison)
    raise Exit(1 if comparison.unverified or (fail_on_regression and comparison.fails) else 0)
